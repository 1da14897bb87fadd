"""Dense rows that stay on an accelerator, so that passes over them run there."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from jaxsvm._data.padding import HALF_OCTAVES, LEAST_ROWS, with_zeros
from jaxsvm._runtime.devices import Placement
from jaxsvm._runtime.forks import started
from jaxsvm._runtime.hosts import default_devices
from jaxsvm._runtime.isolation import adopted
from jaxsvm._runtime.programs import compiled

SLIGHT_ENTRIES = 2**17
"""The host passes over so few numbers in far less time than a compile takes."""
MEMORY_SHARE = 1 / 4
"""Rows go up only if, as float64, they take at most this share of the budget."""
UPLOAD_PIECES = 32

Scaling = tuple[np.ndarray, np.ndarray] | None


@dataclass(frozen=True)
class Resident:
    """Some rows of an array on a device. Indexing picks rows, and moves none until `np.asarray`.

    Attributes:
        array: The rows as the user gave them, and any padding if they came from the host. It may be
            float64, which JAX would round outside `jax.enable_x64`: only `compute` reads it.
        placement: Its device is the `local_device` of this.
        host: The NumPy array that it is a copy of, if any.
        rows: The numbers of the rows that are picked.
        scaling: A shift and a factor, which are applied to rows as they are read.
    """

    array: Array
    placement: Placement
    host: np.ndarray | None
    rows: np.ndarray
    scaling: Scaling = None
    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.array.shape[1]

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float64) if self.scaling else self.array.dtype

    @property
    def quicker_on_host(self) -> bool:
        return self.host is not None and self.size <= SLIGHT_ENTRIES

    def __getitem__(self, rows: Any) -> Resident:
        return replace(self, rows=self.rows[rows])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if self.host is not None:
            return np.asarray(_read(self.host, self.rows, self.scaling), dtype)
        return np.asarray(self.padded().compute(None), dtype)[: len(self.rows)]

    def padded(self) -> Resident:
        """Repeat the rows up to one of a few numbers, so that like numbers share a program."""
        return replace(self, rows=np.resize(self.rows, _padded_rows(len(self.rows))))

    def compute(self, function: Callable[..., Any] | None, *arguments: Any, **static: Any) -> Any:
        """Return function(rows, *arguments, **static) on the device, with float64 at hand."""
        with jax.enable_x64(True):
            source = self.array, self.rows, self.scaling
            return _compute(source, arguments, function=function, **static)

    def gather(self, offset: np.ndarray, width: int, dtype: np.dtype) -> Array:
        """Return the rows less an offset on the device, with columns of zeros up to a width."""
        return self.compute(_centred, offset, width=width, dtype=dtype)


def hold(X: Any, placement: Placement) -> Any:
    """Put dense rows where passes over them are quickest. Those on several devices stay."""
    given = isinstance(X, jax.Array)
    if scipy.sparse.issparse(X) or (given and len(X.devices()) > 1) or placement.across_hosts:
        return X
    if placement.platform != "gpu":  # a CPU shares the host's memory, and a TPU has no float64
        return np.asarray(X) if placement.on_cpu else X
    device = placement.local_device
    if not (given and X.devices() == {device}):
        rows = len(X) if given else _padded_rows(len(X))
        fits = 8 * rows * X.shape[1] <= MEMORY_SHARE * placement.memory
        if not (fits and X.size > SLIGHT_ENTRIES and X.dtype.isnative and X.dtype.itemsize <= 8):
            return np.asarray(X)
    with jax.enable_x64(True):
        array = jax.device_put(X, device) if given else _upload(X, device)
    return Resident(array, placement, None if given else X, np.arange(len(X), dtype=np.int32))


def beside(X: Any, placement: Placement) -> Placement:
    """Return a placement whose budget leaves room for the copy that `hold` made of some rows."""
    copied = isinstance(X, Resident) and X.host is not None
    return replace(placement, memory=placement.memory - X.array.nbytes) if copied else placement


def as_array(X: Any) -> Any:
    """Return rows for code outside the package: `Resident` ones as the array that the user gave."""
    if not isinstance(X, Resident):
        return X
    given = X.array if X.host is None else X.host
    if X.scaling or not np.array_equal(X.rows, np.arange(len(given))):
        return X.compute(None) if X.host is None else np.asarray(X)
    return given


def predicting_placement(X: Any) -> Placement | None:
    """Return the device that holds some rows, else the default one, or None for the host.

    Rows on the host do not start JAX, which would take most of a GPU's memory.
    """
    if isinstance(X := adopted(X), jax.Array):
        return Placement.choose([*X.sharding.addressable_devices], None, None)
    if isinstance(X, np.ndarray) and X.size > SLIGHT_ENTRIES and started():
        return Placement.choose(default_devices(), None, None)
    return None


def _upload(X: np.ndarray, device: jax.Device) -> Array:
    """Copy rows to a device, with their padding.

    They go in pieces, which are copied side by side. The host pads only the last ones.
    """
    edges = np.linspace(0, _padded_rows(len(X)), UPLOAD_PIECES + 1).astype(int)
    pieces = [with_zeros(X[start:stop], stop - start, axis=0) for start, stop in pairwise(edges)]
    return _concatenate(jax.device_put(pieces, device))


@compiled
def _concatenate(pieces: list[Array]) -> Array:
    return jnp.concatenate(pieces)


def _padded_rows(count: int) -> int:
    return HALF_OCTAVES.above(max(count, LEAST_ROWS))


def _read(array: Any, rows: Any, scaling: Scaling) -> Any:
    return array[rows] if scaling is None else (array[rows] - scaling[0][None]) * scaling[1][None]


@compiled
def _compute(source: Any, arguments: Any, *, function: Any, **static: Any) -> Any:
    return _read(*source) if function is None else function(_read(*source), *arguments, **static)


def _centred(rows: Array, offset: Array, width: int, dtype: np.dtype) -> Array:
    return jnp.pad((rows - offset[None]).astype(dtype), ((0, 0), (0, width - rows.shape[1])))
