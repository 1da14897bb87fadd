"""Columns of a large kernel matrix, kept where they cost more to compute than to read again."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm.programs import compiled
from jaxsvm.spaces import KernelSpace

SLAB = 256
COSTLY_WIDTH = 200

_multiply = compiled(lambda a, b: jnp.matmul(a, b, precision="highest"))


class Columns:
    """Products with the kernel matrix of a space, which keep up to `memory` bytes of it."""

    def __init__(self, space: KernelSpace, dtype: np.dtype, memory: float) -> None:
        self.space, self._dtype = space, dtype
        costly = space.X.shape[1] >= COSTLY_WIDTH and isinstance(space.kernel.kind, str)
        costly &= space.kernel.kind != "precomputed"
        self._room = costly * int(memory / (SLAB * len(space.rows) * dtype.itemsize))
        self._slabs: list[Array] = []
        self._place = np.full(len(space.rows), -1)
        self._blocks: list[Any] = []

    def product(self, used: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Multiply coefficients (outputs, used rows) by the kernel, against all rows."""
        self._keep(used[self._place[used] < 0][: SLAB * (self._room - len(self._slabs))])
        place = self._place[used]
        result = self.space.product(used[place < 0], coefficients[:, place < 0], self._dtype)
        spread = np.zeros((len(coefficients), SLAB * len(self._slabs)), self._dtype)
        spread[:, place[place >= 0]] = coefficients[:, place >= 0]
        for number, slab in enumerate(self._slabs):
            part = _multiply(spread[:, number * SLAB : (number + 1) * SLAB], slab)
            result += np.asarray(part)[:, : result.shape[1]]
        return result

    def _keep(self, new: np.ndarray) -> None:
        X, rows, tiles = self.space.X, self.space.rows, self.space.tiles(self._dtype)
        self._place[new] = SLAB * len(self._slabs) + np.arange(len(new))
        for start in range(0, len(new), SLAB):
            self._blocks = self._blocks or tiles.blocks(X, rows)
            some = np.resize(rows[new[start : start + SLAB]], SLAB)
            self._slabs.append(tiles.slab(X, some, self._blocks))
