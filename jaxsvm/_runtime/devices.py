"""Where arrays live and how much room they have. No solver knows about any of this.

Several devices are used in one of two ways. Either each holds all the data and its share of the
grid's cells, and they exchange nothing, or each holds a share of the rows and works on every cell.
"""

import numbers
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial, update_wrapper
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxsvm._core.pytrees import over_first_axis
from jaxsvm._runtime import limits
from jaxsvm._runtime.forks import check_not_forked
from jaxsvm._runtime.hosts import default_devices, exchange
from jaxsvm._runtime.isolation import adopted
from jaxsvm._runtime.precision import emulates_float64
from jaxsvm._runtime.programs import compiled

AXIS = "devices"
MOST_THREADS = 16
SLIGHT_BYTES = 2**17
"""A call moves an array of this size to a CPU device quicker than `jax.device_put` does."""
FAST_FLOAT64 = re.compile(r"\b(G?[PV]100S?|A100|A800|A30|H100|G?[HB]200|B100|Instinct)\b")
"""The data-centre cards. On others, float64 arithmetic is up to 64 times slower than float32."""


@dataclass(frozen=True)
class Placement:
    """Devices, and how they are used.

    Attributes:
        memory: The bytes that each may use.
        platform: What to plan for: "cpu", "gpu" or "tpu".
        split_rows: Whether the devices split the rows, or else the cells.
        named: Whether the user named them.
        cores: The host's cores that may be used.
        fast_float64: Whether they are GPUs whose float64 takes only twice as long as float32.
    """

    devices: tuple[Any, ...]
    memory: float
    platform: str
    split_rows: bool = False
    named: bool = False
    cores: int = min(limits.cores(), MOST_THREADS)
    fast_float64: bool = False

    @classmethod
    def choose(
        cls, devices: Sequence[Any] | Mesh | None, memory: float | None, X: Any
    ) -> Placement:
        """Use the devices that the user names, else those that hold X, else all local ones."""
        check_not_forked()
        named, spread, X = devices is not None, jax.process_count() > 1, adopted(X)
        resident = isinstance(X, jax.Array) and X.committed
        if isinstance(devices, Mesh):
            devices = list(devices.devices.flat)
        elif devices is None and resident:
            devices = list(X.sharding.addressable_devices_indices_map(X.shape))
        elif devices is None and spread:
            devices = jax.devices()
        elif devices is None:
            devices = default_devices()
        if (
            not isinstance(devices, Sequence)
            or not devices
            or not all(isinstance(d, jax.Device) for d in devices)
        ):
            raise ValueError(f"devices must be a list of JAX devices or a mesh, not {devices!r}")
        if isinstance(memory, np.ndarray | jax.Array) and memory.ndim == 0:
            memory = memory.item()
        if memory is not None and not (isinstance(memory, numbers.Real) and memory > 0):
            raise ValueError(f"memory must be a positive number of bytes, not {memory!r}")
        sharded = resident and not X.sharding.is_fully_replicated
        placement = cls(
            tuple(devices), float(memory or _capacity(devices)), devices[0].platform, sharded, named
        )
        placement = replace(placement, fast_float64=all(map(_has_fast_float64, devices)))
        if placement.across_hosts:  # all must reach the same decisions, and hold rows in order
            ordered = tuple(sorted(devices, key=lambda device: device.process_index))
            return replace(
                placement, devices=ordered, memory=float(min(exchange(placement.memory)))
            )
        return placement

    def __str__(self) -> str:
        shared = "rows" if self.split_rows else "cells"
        several = f" × {len(self.devices)}, which split the {shared}"
        return self.platform + several * (len(self.devices) > 1)

    @property
    def across_hosts(self) -> bool:
        return len({device.process_index for device in self.devices}) > 1

    @property
    def local_device(self) -> Any:
        return _local(self.devices)[0]

    @property
    def on_cpu(self) -> bool:
        return self.platform == "cpu"

    def threads(self, bytes_each: float) -> int:
        """Return how many threads may work side by side: on one CPU device, one for each core."""
        return (
            max(1, min(self.cores, int(self.memory / bytes_each)))
            if self._plain and self.on_cpu
            else 1
        )

    def for_thread(self, threads: int) -> Placement:
        """Return the share of one among so many threads."""
        return replace(self, memory=self.memory / threads, cores=self.cores // threads)

    @property
    def row_shares(self) -> int:
        return len(self.devices) if self.split_rows else 1

    @property
    def cell_shares(self) -> int:
        return 1 if self.split_rows else len(self.devices)

    def by_rows(self) -> Placement:
        """Split the rows over all the devices."""
        return replace(self, split_rows=len(self.devices) > 1)

    def by_cells(self, cells: int) -> Placement:
        """Split so many cells over the devices."""
        used = self.devices if self.across_hosts else self.devices[:cells]
        return replace(self, devices=used, split_rows=False)

    def alone(self) -> Placement:
        """Keep to one device of this process."""
        return replace(self, devices=(self.local_device,), split_rows=False)

    def with_precision(self, double: bool) -> Placement:
        """Move to the host's CPU where float64 is wanted and the devices have none."""
        if double and self.platform not in ("cpu", "gpu"):
            everywhere = jax.devices("cpu") if self.across_hosts else []
            hosts = {device.process_index: device for device in everywhere}
            devices = tuple(hosts.values()) or (host_device(),)
            return Placement(
                devices, _capacity(devices), "cpu", self.split_rows and self.across_hosts
            )
        return self

    def require(self, needed: float, what: str) -> None:
        """Refuse a job that cannot fit."""
        if needed > self.memory:
            raise MemoryError(
                f"{what} needs {needed / 1e6:,.1f} MB on each device, and the budget is "
                f"{self.memory / 1e6:,.1f} MB. Raise memory=, add devices or use fewer rows"
            )

    def put(self, tree: Any, row_axis: int | None = None) -> Any:
        """Place arrays that all cells share, split along `row_axis` if rows are split."""
        if self._plain and all(_slight(leaf) for leaf in jax.tree.leaves(tree)):
            return tree
        split = self.split_rows and row_axis is not None
        return self._put(tree, *([None] * (row_axis or 0) + [AXIS]) * split)

    def put_cells(self, tree: Any) -> Any:
        """Place arrays with one entry for each cell."""
        return tree if self._plain else self._put(tree, *[AXIS] * (self.cell_shares > 1))

    def put_own(self, rows: np.ndarray) -> jax.Array:
        """Join each process's own rows, equally many, into one array."""
        return jax.make_array_from_process_local_data(self._sharding(AXIS), rows)

    def over_cells(self, function: Callable[..., Any], work: str) -> Callable[..., Any]:
        """Compile `function(shared, cell)` for all cells. `work` is as for `compiled`."""
        return _over_cells(function, self._mesh if self.cell_shares > 1 else None, work)

    @property
    def _plain(self) -> bool:
        """Whether this is one CPU device, to which `jit` moves small arrays quickest by itself."""
        return len(self.devices) == 1 and self.on_cpu

    def _put(self, tree: Any, *axes: str | None) -> Any:
        sharding = self._sharding(*axes)
        if not self.across_hosts:
            return jax.device_put(tree, sharding, may_alias=True)
        return jax.tree.map(
            lambda x: jax.make_array_from_callback(
                np.shape(x), sharding, np.asarray(x).__getitem__
            ),
            tree,
        )

    @cached_property
    def _mesh(self) -> Mesh:
        return Mesh(np.array(self.devices), (AXIS,))

    def _sharding(self, *axes: str | None) -> Any:
        if len(self.devices) == 1:
            return self.devices[0]
        return NamedSharding(self._mesh, PartitionSpec(*axes))


@cache
def _over_cells(function: Callable[..., Any], mesh: Mesh | None, work: str) -> Callable[..., Any]:
    mapped = update_wrapper(partial(_mapped, function, mesh), function)
    return compiled(mapped, work)


def _mapped(function: Callable[..., Any], mesh: Mesh | None, shared: Any, cells: Any) -> Any:
    def mapped(shared: Any, cells: Any) -> Any:
        return over_first_axis(partial(function, shared), cells)

    if mesh is None:
        return mapped(shared, cells)
    # Each device runs its own loops, and never waits for another's cells.
    specs = PartitionSpec(), PartitionSpec(AXIS)
    split = jax.shard_map(mapped, mesh=mesh, in_specs=specs, out_specs=specs[1], check_vma=False)
    return split(shared, cells)


def host_device() -> Any:
    """Return this process's CPU, or its first device where `JAX_PLATFORMS` leaves the CPU out."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        device = jax.local_devices()[0]
    if emulates_float64(device):
        raise RuntimeError("a TPU leaves float64 to the host's CPU: set JAX_PLATFORMS=tpu,cpu")
    return device


def _has_fast_float64(device: Any) -> bool:
    return FAST_FLOAT64.search(device.device_kind) is not None


def _slight(leaf: Any) -> bool:
    return not isinstance(leaf, jax.Array) and np.asarray(leaf).nbytes <= SLIGHT_BYTES


def _local(devices: Sequence[Any]) -> list[Any]:
    return [device for device in devices if device.process_index == jax.process_index()]


def _capacity(devices: Sequence[Any]) -> float:
    """Return what each device can spare: most of what an accelerator has free, or half the host."""
    reports = [device.memory_stats() or {} for device in _local(devices)]
    if all(report.get("bytes_limit") for report in reports):
        return 0.9 * min(one["bytes_limit"] - one.get("bytes_in_use", 0) for one in reports)
    return limits.memory() / 2 / len(_local(devices))
