"""Columns of a large kernel matrix, kept where they cost more to compute than to read again."""

import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm.programs import compiled
from jaxsvm.spaces import KernelSpace

SLAB = 256
COSTLY_WIDTH = 200

_multiply = compiled(lambda slab, c: [jnp.matmul(c, part, precision="highest") for part in slab])


class Columns:
    """Products with the kernel matrix of a space, which keep up to `memory` bytes of it."""

    def __init__(self, space: KernelSpace, dtype: np.dtype, memory: float) -> None:
        self.space, self._tiles = space, space.tiles(dtype)
        given = space.kernel.kind == "precomputed"
        costly = space.X.shape[1] >= COSTLY_WIDTH and isinstance(space.kernel.kind, str)
        self._room = (costly and not given) * int(
            memory / (SLAB * len(space.rows) * dtype.itemsize)
        )
        self._slabs: list[list[Array]] = []
        self._place = np.full(len(space.rows), -1)
        self._blocks = None if given else list(self._tiles.blocks(space.X, space.rows))

    def product(self, used: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Multiply coefficients (outputs, used rows) by the kernel, against all rows."""
        X, rows, tiles = self.space.X, self.space.rows, self._tiles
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
        for own in self._tiles.blocks(self.space.X, self.space.rows[new], SLAB):
            self._slabs.append([self._tiles.values(own, block) for block in self._blocks or ()])
