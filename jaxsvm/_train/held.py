"""Solutions whose large arrays are kept cell by cell, so that they can stay on an accelerator.

Such a leaf is a NumPy array of objects: a block for each cell, on the device or on the host. The
host picks and reorders cells as it does with any other leaf, and none of their numbers moves.
"""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm._core.pytrees import cast, index
from jaxsvm._runtime.devices import Placement
from jaxsvm._runtime.hosts import fetch
from jaxsvm._runtime.programs import compiled

LARGE = "weights", "multipliers", "coefficients", "scores"
"""The fields of a `Solution` that grow with the data."""


def in_blocks(leaf: Any) -> bool:
    return leaf is not None and leaf.dtype == object


def large_fields(solution: Any) -> dict[str, Any]:
    return {name: leaf for name in LARGE if (leaf := getattr(solution, name)) is not None}


def objects(blocks: list[Any]) -> np.ndarray:
    return np.fromiter(blocks, object, len(blocks))


def split(solutions: Any, cells: np.ndarray, hold: bool) -> Any:
    """Return some cells of a batch on the devices in blocks, which stay there if `hold`."""
    large = large_fields(solutions)
    small = replace(solutions, **dict.fromkeys(large))
    picked = [_pick(large, np.int32(cell)) for cell in cells]
    picked = picked if hold else fetch(picked)
    blocks = {name: objects([one[name] for one in picked]) for name in large}
    return replace(index(fetch(small), cells), **blocks)


def stacked(tree: Any, placement: Placement, dtype: Any = None) -> Any:
    """Put cells on the devices as a batch. Blocks are joined there, by default as the widest."""

    def uniform(blocks: np.ndarray) -> list[Array]:
        distinct = {id(block): block for block in blocks}
        wanted = dtype or np.result_type(*{block.dtype for block in blocks})
        for key, block in distinct.items():
            if isinstance(block, np.ndarray):
                distinct[key] = placement.put_cells(block.astype(wanted, copy=False))
            elif block.dtype != wanted:
                with jax.enable_x64(True):
                    distinct[key] = converted(block, dtype=wanted)
        return [distinct[id(block)] for block in blocks]

    leaves, structure = jax.tree.flatten(tree)
    if columns := {i: uniform(leaf) for i, leaf in enumerate(leaves) if in_blocks(leaf)}:
        joined = _stack(columns)
        leaves = [joined.get(i, leaf) for i, leaf in enumerate(leaves)]
    return placement.put_cells(jax.tree.unflatten(structure, leaves))


def put_beside(blocks: np.ndarray, arrays: Any) -> Any:
    """Put arrays on the device that holds some blocks."""
    return jax.device_put(arrays, blocks.flat[0].sharding)


def on_host(solutions: Any, names: Iterable[str] = LARGE) -> Any:
    """Return solutions in which these fields are plain NumPy arrays."""
    wanted = {name: leaf for name in names if in_blocks(leaf := getattr(solutions, name))}
    return replace(solutions, **{name: np.stack(fetch([*one])) for name, one in wanted.items()})


@dataclass(frozen=True)
class Held:
    """Values of shape (runs, outputs, rows) in blocks. Picking runs moves nothing.

    Attributes:
        blocks: Shape (runs, parts).
        columns: Each row's column in the blocks, or −1 for a row whose values are 0.
        levels: What is added to each run's values, shape (runs, 1, 1).
    """

    blocks: np.ndarray
    columns: np.ndarray
    levels: np.ndarray

    def __getitem__(self, runs: slice | list[int]) -> Self:
        return replace(self, blocks=self.blocks[runs], levels=self.levels[runs])

    def __add__(self, levels: np.ndarray) -> Self:
        return replace(self, levels=self.levels + levels)

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array([values_of(self, run) for run in range(len(self.blocks))], dtype)


def values_of(values: np.ndarray | Held, run: int) -> np.ndarray:
    """Return one run's values on the host, shape (outputs, rows)."""
    if not isinstance(values, Held):
        return values[run]
    joined = np.concatenate(fetch([*values.blocks[run]]), dtype=float)
    return in_order(joined, values.columns, values.levels[run])


def in_order(values: Any, columns: Any, level: Any) -> Any:
    """Return one run of `Held` from its joined blocks, in NumPy or JAX arrays."""
    return values.__array_namespace__().where(columns[None] >= 0, values[:, columns], 0) + level


_pick, converted = compiled(index), compiled(cast)


@compiled
def _stack(columns: dict[int, list[Array]]) -> dict[int, Array]:
    return {place: jnp.stack(blocks) for place, blocks in columns.items()}
