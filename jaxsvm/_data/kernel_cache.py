"""Products with a kernel matrix too large to hold, kept up to date as coefficients change."""

import jax
import numpy as np
from jax import Array

from jaxsvm._core.operators import product
from jaxsvm._data.dataset import Dataset
from jaxsvm._data.tiles import Block
from jaxsvm._runtime.programs import compiled

SLAB = 256
"""How many columns are kept in one piece."""


class KernelCache:
    """The kernel matrix of some rows, of whose columns it keeps up to `memory` bytes.

    Attributes:
        count: The number of rows.
        room: How many slabs of columns it can keep.
    """

    def __init__(self, dataset: Dataset, rows: np.ndarray, dtype: np.dtype, memory: float) -> None:
        self._X, self._rows, self._tiles = dataset.X, rows, dataset.tiles(dtype)
        self.count = len(rows)
        self.room = int(memory / (SLAB * len(rows) * dtype.itemsize))
        self._slabs: list[list[Array]] = []
        self._place = np.full(len(rows), -1)
        self._blocks = self.blocks(np.arange(len(rows)))

    def blocks(self, rows: np.ndarray) -> list[Block]:
        """Prepare some of the rows for `compute`."""
        return list(self._tiles.blocks(self._X, self._rows[rows]))

    def compute(self, coefficients: np.ndarray, blocks: list[Block]) -> np.ndarray:
        """Multiply coefficients (outputs, rows) by the kernel, against the rows of some blocks."""
        if not len(used := np.flatnonzero(coefficients.any(axis=0))):
            return np.zeros((len(coefficients), sum(block.count for block in blocks)))
        basis = self._tiles.basis(self._X, self._rows[used], coefficients[:, used])
        return self._tiles.product(basis, blocks)

    def product(self, coefficients: np.ndarray) -> np.ndarray:
        """Multiply coefficients by the whole matrix, and keep what columns there is room for."""
        new = np.flatnonzero(coefficients.any(axis=0) & (self._place < 0))
        self._keep(new[: SLAB * (self.room - len(self._slabs))])
        kept = self._place >= 0
        result = self.compute(coefficients * ~kept, self._blocks)
        spread = np.zeros((len(coefficients), SLAB * len(self._slabs)), self._tiles.dtype)
        spread[:, self._place[kept]] = coefficients[:, kept]
        for number, slab in enumerate(self._slabs):
            if (own := spread[:, number * SLAB : (number + 1) * SLAB]).any():
                own = jax.device_put(own)
                parts = jax.device_get([_multiply(own, part) for part in slab])
                result += np.hstack(parts)[:, : self.count]
        return result

    def _keep(self, new: np.ndarray) -> None:
        self._place[new] = SLAB * len(self._slabs) + np.arange(len(new))
        for own in self._tiles.blocks(self._X, self._rows[new], SLAB):
            self._slabs.append([self._tiles.values(own, block) for block in self._blocks])


class Scores:
    """A changing model's scores on all rows. After `shrink`, only some rows follow it.

    Attributes:
        values: Shape (outputs, rows). Those of shrunk rows are what they were at the time.
        active: The numbers of the rows that follow, or None for all.
    """

    def __init__(self, cache: KernelCache, outputs: int) -> None:
        shape = outputs, cache.count
        self._cache, self.values = cache, np.zeros(shape)
        self._model = self._left = np.zeros(shape), np.zeros(shape[0])
        self.active: np.ndarray | None = None
        self._blocks: list[Block] = []

    def follow(self, coefficients: np.ndarray, bias: np.ndarray) -> float:
        """Follow the model. Return the standard deviation of the scores' changes."""
        model = coefficients.astype(np.float64), bias.astype(np.float64)
        change, shift = (new - old for new, old in zip(model, self._model, strict=True))
        if self.active is None:
            self.values += (moves := self._cache.product(change) + shift[:, None])
        else:
            moves = self._cache.compute(change, self._blocks) + shift[:, None]
            self.values[:, self.active] += moves
        self._model = model
        return moves.std()

    def shrink(self, active: np.ndarray) -> None:
        """Leave all other rows behind."""
        self.active, self._left, self._blocks = active, self._model, self._cache.blocks(active)

    def unshrink(self) -> None:
        """Let the rows that were left behind catch up."""
        others = np.delete(np.arange(self.values.shape[1]), self.active)  # type: ignore[arg-type]
        change, shift = (new - old for new, old in zip(self._model, self._left, strict=True))
        self.values[:, others] += (
            self._cache.compute(change, self._cache.blocks(others)) + shift[:, None]
        )
        self.active = None


@compiled
@jax.default_matmul_precision("highest")
def _multiply(coefficients: Array, columns: Array) -> Array:
    return product("ka,ab->kb", coefficients, columns)
