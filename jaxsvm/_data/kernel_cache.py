"""Columns of a large kernel matrix, kept where they cost more to compute than to read again."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm._data.dataset import Dataset
from jaxsvm._runtime.programs import compiled

SLAB = 256
"""How many columns are kept in one piece."""

_multiply = compiled(lambda slab, c: [jnp.matmul(c, part, precision="highest") for part in slab])


class KernelCache:
    """Products with the kernel matrix of some rows, which keep up to `memory` bytes of it."""

    def __init__(self, dataset: Dataset, rows: np.ndarray, dtype: np.dtype, memory: float) -> None:
        self._X, self._rows, self._tiles = dataset.X, rows, dataset.tiles(dtype)
        self._room = int(memory / (SLAB * len(rows) * dtype.itemsize))
        self._slabs: list[list[Array]] = []
        self._place = np.full(len(rows), -1)
        given = dataset.kernel.kind == "precomputed"
        self._blocks = None if given else list(self._tiles.blocks(dataset.X, rows))

    def product(self, used: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Multiply coefficients (outputs, used rows) by the kernel, against all rows."""
        X, rows, tiles = self._X, self._rows, self._tiles
        self._keep(used[self._place[used] < 0][: SLAB * (self._room - len(self._slabs))])
        place, result = self._place[used], np.zeros((len(coefficients), len(rows)))
        if (place < 0).any():
            basis = tiles.basis(X, rows[used[place < 0]], coefficients[:, place < 0])
            result = tiles.product(basis, self._blocks or tiles.blocks(X, rows))
        spread = np.zeros((len(coefficients), SLAB * len(self._slabs)), tiles.dtype)
        spread[:, place[place >= 0]] = coefficients[:, place >= 0]
        for number, slab in enumerate(self._slabs):
            parts = _multiply(slab, spread[:, number * SLAB : (number + 1) * SLAB])
            result += np.concatenate(parts, axis=1)[:, : len(rows)]
        return result

    def _keep(self, new: np.ndarray) -> None:
        self._place[new] = SLAB * len(self._slabs) + np.arange(len(new))
        for own in self._tiles.blocks(self._X, self._rows[new], SLAB):
            self._slabs.append([self._tiles.values(own, block) for block in self._blocks or ()])
