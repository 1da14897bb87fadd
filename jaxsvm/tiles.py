"""Kernel values between rows on the host, computed in tiles that fit in a cache.

Every tile has one of very few shapes, so any number of rows compiles almost nothing.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array

from jaxsvm.blocks import Matrix, as_floats, gather
from jaxsvm.kernels import Kernel
from jaxsvm.placement import Placement
from jaxsvm.programs import compiled

TILE_BYTES = 2**26


@dataclass(frozen=True)
class Tiles:
    """A kernel on the rows of host matrices.

    Attributes:
        kernel: The kernel. For "precomputed", a row holds its values against all training rows.
        offset: What is subtracted from dense rows first, or None to keep sparse rows sparse.
        dtype: The precision. Calls must come under the matching `jax.enable_x64`.
    """

    kernel: Kernel
    offset: np.ndarray | None
    dtype: np.dtype

    def table(self, X: Matrix, rows: np.ndarray, placement: Placement, values: bool) -> Array:
        """Return the square table among some rows of X, or the kernel's values from it."""
        make = _values if values else _table
        if self.kernel.kind == "precomputed":
            given = X[np.ix_(rows, rows)]
            given = given.toarray() if scipy.sparse.issparse(given) else given
            return placement.put(given.astype(self.dtype, copy=False), row_axis=0)
        if self.offset is not None and not callable(self.kernel.kind):
            block = gather(X, rows, self.offset, X.shape[1], self.dtype)
            both = block, np.einsum("nd,nd->n", block, block)
            return make(self.kernel, placement.put(both, row_axis=0), placement.put(both))
        table = np.empty((len(rows), len(rows)), self.dtype)
        cuts = list(self._cuts(X, rows))
        for number, (down, chosen, height) in enumerate(cuts):
            block = self._block(X, chosen)
            for across, others, width in cuts[0 if callable(self.kernel.kind) else number :]:
                tile = np.asarray(make(self.kernel, *self._pair(block, self._block(X, others))))
                table[down, across] = tile[:height, :width]
                if not callable(self.kernel.kind):
                    table[across, down] = tile[:height, :width].T
        return placement.put(table, row_axis=0)

    def basis(
        self, Z: Matrix, rows: np.ndarray, coefficients: np.ndarray
    ) -> list[tuple[Any, Array]]:
        """Prepare some rows of Z, with coefficients of shape (outputs, rows), for `product`."""
        blocks = []
        for part, chosen, count in self._cuts(Z, rows, finer=8):  # short tiles waste less padding
            padded = np.zeros((len(coefficients), len(chosen)), self.dtype)
            padded[:, :count] = coefficients[:, part]
            block = chosen if self.kernel.kind == "precomputed" else self._block(Z, chosen)
            blocks.append((block, jax.device_put(padded)))
        return blocks

    def product(self, basis: list[tuple[Any, Array]], X: Matrix, rows: np.ndarray) -> np.ndarray:
        """Return Σⱼ cⱼ k(zⱼ, x) for some rows x of X, with shape (outputs, rows)."""
        results: list[tuple[Array, int]] = []
        kernel = jax.device_put(jax.tree.map(self.dtype.type, self.kernel))
        for _, chosen, count in self._cuts(X, rows):
            block = X[chosen] if self.kernel.kind == "precomputed" else self._block(X, chosen)
            total = jax.device_put(np.zeros((len(basis[0][1]), len(chosen)), self.dtype))
            for other, coefficients in basis:
                total = _accumulate(total, kernel, coefficients, *self._pair(other, block))
            if results:
                results[-1][0].block_until_ready()  # so that few blocks are alive at once
            results.append((total, count))
        return np.concatenate(
            [np.asarray(t, np.float64)[:, :count] for t, count in results], axis=1
        )

    def slab(self, X: Matrix, some: np.ndarray, blocks: list[Any]) -> Array:
        """Return the kernel's values between some rows of X and all of `blocks`, side by side."""
        kernel, own = jax.tree.map(self.dtype.type, self.kernel), self._block(X, some)
        return jnp.concatenate(
            [_values(kernel, *self._pair(own, block)) for block in blocks], axis=1
        )

    def blocks(self, X: Matrix, rows: np.ndarray) -> list[Any]:
        """Prepare rows for `slab`. The last block is padded."""
        return [self._block(X, chosen) for _, chosen, _ in self._cuts(X, rows)]

    def _longest(self, X: Matrix) -> int:
        if self.offset is None and self.kernel.kind != "precomputed":
            return 2048
        longest = 2048 if jax.default_backend() == "cpu" else 8192
        if callable(self.kernel.kind):  # a function may hold a whole row for each pair
            longest = min(longest, int((4 * TILE_BYTES / (8 * X.shape[1])) ** 0.5))
        return 2 ** int(np.log2(np.clip(TILE_BYTES // (8 * X.shape[1]), 1, max(longest, 1))))

    def _cuts(
        self, X: Matrix, rows: np.ndarray, finer: int = 1
    ) -> Iterator[tuple[slice, np.ndarray, int]]:
        longest = max(1, self._longest(X) // finer)
        size = min(longest, 64) if len(rows) <= longest // 4 else longest
        for start in range(0, len(rows), size):
            chosen = rows[start : start + size]
            yield slice(start, start + size), np.resize(chosen, size), len(chosen)

    def _block(self, X: Matrix, rows: np.ndarray) -> Any:
        if self.offset is None:
            return scipy.sparse.csr_array(X[rows], dtype=np.float64)
        block = gather(X, rows, self.offset, X.shape[1], self.dtype)
        return jax.device_put((block, np.einsum("nd,nd->n", block, block)), may_alias=True)

    def _pair(self, a: Any, b: Any) -> tuple[Any, ...]:
        """Return what `_table` needs. SciPy multiplies sparse rows, entry by stored entry."""
        if self.kernel.kind == "precomputed":
            return (as_floats(b[:, a]).T.astype(self.dtype),)
        if self.offset is not None:
            return a, b
        parts = (a @ b.T).toarray(), a.power(2).sum(axis=1), b.power(2).sum(axis=1)
        return tuple(part.astype(self.dtype) for part in parts)


@compiled
def _table(kernel: Kernel, *parts: Any) -> Array:
    if len(parts) == 1:
        return parts[0]
    if len(parts) == 3:
        return kernel.table_from_products(*parts)
    (A, squares_a), (B, squares_b) = parts
    return kernel.table(A, B, (squares_a, squares_b))


@compiled
def _values(kernel: Kernel, *parts: Any) -> Array:
    return kernel.values(_table(kernel, *parts))


@compiled
def _accumulate(total: Array, kernel: Kernel, coefficients: Array, *parts: Array) -> Array:
    return total + jnp.matmul(coefficients, _values(kernel, *parts), precision="highest")


def offset_for(kernel: Kernel, X: Matrix, centre: np.ndarray | None) -> np.ndarray | None:
    """Return the `offset` for X: its centre where one is given, and None where it stays sparse."""
    if scipy.sparse.issparse(X) and not callable(kernel.kind):
        return None
    return np.zeros(X.shape[1]) if centre is None else centre
