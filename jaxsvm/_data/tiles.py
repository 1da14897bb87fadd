"""Kernel values between rows on the host, computed in tiles that fit in a cache.

Every tile has one of very few shapes, so any number of rows compiles almost nothing.
"""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array, lax

from jaxsvm._core.kernels import FAR, Kernel, KernelRows
from jaxsvm._core.operators import Gram, Operator, product
from jaxsvm._core.pytrees import index, over_first_axis
from jaxsvm._data.blocks import (
    Matrix,
    aligned,
    as_floats,
    gather,
    in_parallel,
    row_squares,
    sample_mean,
)
from jaxsvm._data.padding import OCTAVES, STEADY, padded
from jaxsvm._runtime.devices import Placement
from jaxsvm._runtime.programs import compiled

TILE_BYTES = 2**26
SHORT_BLOCK, CPU_BLOCK, ACCELERATOR_BLOCK = 64, 2048, 8192
"""The rows in a block."""
REUSED_BYTES, STRIP = 2**24, 256
"""A larger array gets fresh memory from the system. It is filled by strips of so many rows."""
FEATURE_SECONDS = 2.5e-11
"""What a feature adds to the time of one value of a kernel."""
OUTPUT_SECONDS = 1e-3
"""What an output adds to the time of a typical product with a kernel matrix."""
TILES_IN_A_BLOCK = 8
"""A block of support vectors is read in so many tiles, so that little of it is padding."""


@dataclass(frozen=True)
class Block:
    """Rows in the form that a kernel reads, of which the first `count` are not padding."""

    rows: Any
    count: int


class _Picked(NamedTuple):
    """Some rows of a precomputed matrix, which are not copied until their columns are known."""

    X: Matrix
    rows: np.ndarray

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows), self.X.shape[1]


class Basis(NamedTuple):
    """Blocks of support vectors, each with coefficients of shape (rows, padded outputs)."""

    blocks: list[tuple[Block, Array]]
    outputs: int


@dataclass(frozen=True)
class Tiles:
    """A kernel on the rows of host matrices.

    Attributes:
        kernel: The kernel. For "precomputed", a row holds its values against all training rows.
        offset: What is subtracted from dense rows first, or None to keep sparse rows sparse.
        dtype: The precision. Calls must come under the matching `jax.enable_x64`.
        near: Whether no training row is `FAR` from the offset.
    """

    kernel: Kernel
    offset: np.ndarray | None
    dtype: np.dtype
    near: bool

    @classmethod
    def about(
        cls, kernel: Kernel, X: Matrix, centre: np.ndarray, squares: np.ndarray, dtype: np.dtype
    ) -> Self:
        """Return the tiles for training rows whose squared distances from a centre are given."""
        near = kernel.kind != "rbf" or bool(np.max(kernel.gamma) * squares.max(initial=0) <= FAR)
        if scipy.sparse.issparse(X) and not callable(kernel.kind):
            return cls(kernel, None, dtype, near)
        return cls(kernel, centre * near, dtype, near)  # differences need the rows as they are

    @classmethod
    def of(cls, kernel: Kernel, X: Matrix, dtype: np.dtype) -> Self:
        """Return the tiles for all the rows of X."""
        rows, centre = np.arange(X.shape[0]), np.zeros(X.shape[1])
        if kernel.kind != "rbf":
            return cls.about(kernel, X, centre, np.zeros(0), dtype)
        centre = centre if scipy.sparse.issparse(X) else sample_mean(X, rows)
        return cls.about(kernel, X, centre, row_squares(X, rows, centre), dtype)

    def gram(self, X: Matrix, rows: np.ndarray, placement: Placement) -> Array:
        """Return the kernel matrix of some rows of X."""
        if self.kernel.kind == "precomputed":
            given = X[np.ix_(rows, rows)]
            given = given.toarray() if scipy.sparse.issparse(given) else given
            return placement.put(given.astype(self.dtype, copy=False), row_axis=0)
        if self.offset is not None and not callable(self.kernel.kind):
            block = gather(X, rows, self.offset, self._width(X, len(rows) ** 2), self.dtype)
            alone = placement.on_cpu and len(placement.devices) == 1
            if alone and len(rows) ** 2 * self.dtype.itemsize > REUSED_BYTES:
                return placement.put(self._in_strips(placement.put(block)))
            sides = placement.put(block, row_axis=0), placement.put(block)
            return _matrix(self._numbers, *sides, near=self.near)
        matrix = aligned(np.zeros, (len(rows), len(rows)), self.dtype)
        blocks = list(self.blocks(X, rows, min(len(rows), self._longest(X))))
        starts = np.cumsum([0, *(block.count for block in blocks)])
        for i, a in enumerate(blocks):
            for j, b in list(enumerate(blocks))[0 if callable(self.kernel.kind) else i :]:
                tile = np.asarray(self.values(a, b))[: a.count, : b.count]
                matrix[starts[j] : starts[j + 1], starts[i] : starts[i + 1]] = tile.T
                matrix[starts[i] : starts[i + 1], starts[j] : starts[j + 1]] = tile
        return placement.put(matrix, row_axis=0)

    def grams(self, X: Matrix, rows: np.ndarray, placement: Placement) -> Operator:
        """Return the kernel matrices of several sets of rows, which has shape (sets, rows).

        The kernel's numbers may have an entry for each set. Those of many sets are left for the
        solver's program to compute, as fresh memory for each would cost more than its values.
        """
        numbers = jax.tree.map(lambda leaf: np.full(len(rows), leaf, self.dtype), self.kernel)
        if self.offset is None or not self._on_device or callable(self.kernel.kind):
            each = (replace(self, kernel=index(numbers, i)) for i in range(len(rows)))
            matrices = [one.gram(X, own, placement) for one, own in zip(each, rows, strict=True)]
            return Gram(placement.put(np.stack(matrices)))
        width = self._width(X, rows.size * rows.shape[1])
        block = gather(X, rows.ravel(), self.offset, width, self.dtype).reshape(*rows.shape, width)
        sets = KernelRows(numbers, placement.put(block), self.near)
        return sets if len(rows) > 1 else _stored(sets)

    def diagonal(self, X: Matrix, rows: np.ndarray) -> np.ndarray:
        """Return k(x, x) for some rows, where the kernel is a function or a given matrix."""
        if self.kernel.kind == "precomputed":
            return as_floats(X.diagonal())[rows]
        parts = [_diagonal(self.kernel, one.rows) for one in self.blocks(X, rows)]
        return np.concatenate(jax.device_get(parts))[: len(rows)]

    def blocks(self, X: Matrix, rows: np.ndarray, size: int | None = None) -> Iterator[Block]:
        """Yield some rows of X in blocks of one size. The last is padded."""
        size = size or self._size(X, len(rows))
        block: _Picked | scipy.sparse.csr_array | np.ndarray | Array
        for start in range(0, len(rows), size):
            chosen = np.resize(rows[start : start + size], size)
            if self.kernel.kind == "precomputed":
                block = _Picked(X, chosen)
            elif self.offset is None:
                block = scipy.sparse.csr_array(X[rows[start : start + size]], dtype=np.float64)
                block.resize(size, X.shape[1])
            else:
                block = gather(X, chosen, self.offset, self._width(X), self.dtype)
                block = jax.device_put(block, may_alias=True)
            yield Block(block, min(size, len(rows) - start))

    def basis(self, Z: Matrix, rows: np.ndarray, coefficients: np.ndarray) -> Basis:
        """Prepare some rows of Z, with coefficients of shape (outputs, rows), for `product`."""
        size, outputs = self._longest(Z), len(coefficients)
        if not self._on_device:  # where no loop skips the padding
            size = min(self._size(Z, len(rows)), CPU_BLOCK // TILES_IN_A_BLOCK)
        table = np.zeros((-(-len(rows) // size), size, padded(outputs, OUTPUT_SECONDS)), self.dtype)
        table.reshape(-1, table.shape[2])[: len(rows), :outputs] = coefficients.T
        blocks: Iterable[Block] = self.blocks(Z, rows, size)
        if self.kernel.kind == "precomputed":
            blocks = [Block(part, size) for part in np.resize(rows, table.shape[:2])]
        return Basis([*zip(blocks, map(jax.device_put, table), strict=True)], outputs)

    def product(self, basis: Basis, blocks: Iterable[Block]) -> np.ndarray:
        """Return Σⱼ cⱼ k(zⱼ, x) in float64 for the rows x of blocks, shape (outputs, rows)."""
        totals: list[tuple[Array | np.ndarray, int]] = []
        kernel, on_device = jax.device_put(self._numbers), self._on_device
        for block in blocks:
            total = np.zeros((block.rows.shape[0], basis.blocks[0][1].shape[1]), self.dtype)
            for other, coefficients in basis.blocks:
                if on_device:
                    sides = block.rows, other.rows, coefficients, np.int32(other.count)
                    total = _add_tiles(total, kernel, *sides, near=self.near)
                else:
                    total = _add_product(total, self.values(block, other), coefficients)
            if len(totals) > 1:
                jax.block_until_ready(totals[-2][0])  # so that few blocks are alive at once
            totals.append((total, block.count))
        parts = [np.asarray(total)[:count, : basis.outputs].T for total, count in totals]
        return np.concatenate(parts, axis=1, dtype=np.float64)

    def values(self, a: Block, b: Block) -> Any:
        """Return the kernel between two blocks. SciPy multiplies sparse rows."""
        A, B = a.rows, b.rows
        if self._on_device:
            return _matrix(self._numbers, A, B, near=self.near)
        if self.kernel.kind == "precomputed":
            return as_floats(A.X[np.ix_(A.rows, B)]).astype(self.dtype)
        parts = (A @ B.T).toarray(), A.power(2).sum(axis=1), B.power(2).sum(axis=1)
        values = _from_products(self._numbers, *(part.astype(self.dtype) for part in parts))
        if self.near:
            return values
        values, (far_a, far_b) = np.array(values), (self.kernel.gamma * s > FAR for s in parts[1:])
        others = B[far_b]
        for row in np.flatnonzero(far_a):
            differences = others - A[np.full(others.shape[0], row)]
            values[row, far_b] = np.exp(-self.kernel.gamma * differences.power(2).sum(axis=1))
        return values

    def _in_strips(self, rows: Array) -> np.ndarray:
        """Return the kernel matrix of rows in NumPy's memory, whose huge pages cost a fifth."""
        matrix, host = aligned(np.zeros, (len(rows), len(rows)), self.dtype), np.asarray(rows)

        def fill(strip: slice) -> None:
            with jax.enable_x64(self.dtype.itemsize > 4):
                matrix[strip] = _matrix(self._numbers, host[strip], rows, near=self.near)

        starts = np.minimum(np.arange(0, len(rows), STRIP), len(rows) - STRIP)
        in_parallel(fill, [slice(start, start + STRIP) for start in starts])
        return matrix

    @property
    def _on_device(self) -> bool:
        return self.offset is not None and self.kernel.kind != "precomputed"

    @property
    def _numbers(self) -> Kernel:
        return jax.tree.map(self.dtype.type, self.kernel)

    def _width(self, X: Matrix, values: float = math.inf) -> int:
        """Return the width of dense blocks, for computing so many of the kernel's values."""
        if callable(self.kernel.kind):  # zeros would change its values
            return X.shape[1]
        return -(-padded(X.shape[1], values * FEATURE_SECONDS, STEADY) // 8) * 8

    def _size(self, X: Matrix, count: int) -> int:
        """Return the rows in a block, for so many rows of X."""
        longest = self._longest(X)
        return min(longest, SHORT_BLOCK) if count <= longest // TILES_IN_A_BLOCK else longest

    def _longest(self, X: Matrix) -> int:
        """Return the most rows of X in a block."""
        if self.offset is None and self.kernel.kind != "precomputed":
            return CPU_BLOCK
        longest = CPU_BLOCK if jax.default_backend() == "cpu" else ACCELERATOR_BLOCK
        fitting = TILE_BYTES / (8 * X.shape[1])
        if callable(self.kernel.kind):  # a function may hold a whole row for each pair
            fitting = min(fitting, 2 * fitting**0.5)
        return OCTAVES.below(min(longest, fitting))


_matrix, _from_products = compiled(Kernel.matrix), compiled(Kernel.from_products)


@compiled
def _stored(sets: KernelRows) -> Gram:
    return over_first_axis(KernelRows.stored, sets)


@compiled
def _diagonal(kernel: Kernel, rows: Array) -> Array:
    return jax.vmap(lambda row: kernel.matrix(row[None], row[None])[0, 0])(rows)


@compiled
@jax.default_matmul_precision("highest")
def _add_product(total: Array, values: Array, coefficients: Array) -> Array:
    return total + product("ab,bk->ak", values, coefficients)


@compiled
def _add_tiles(
    total: Array, kernel: Kernel, X: Array, Z: Array, coefficients: Array, count: Array, near: bool
) -> Array:
    """Add the scores that the first `count` support vectors of a block give to the rows of X."""
    size = max(len(Z) // TILES_IN_A_BLOCK, min(len(Z), SHORT_BLOCK))

    squares = jnp.sum(X**2, axis=1), jnp.sum(Z**2, axis=1)

    def add(tile: Array, total: Array) -> Array:
        rows, own, lengths = (
            lax.dynamic_slice_in_dim(one, tile * size, size)
            for one in (Z, coefficients, squares[1])
        )
        if near and not callable(kernel.kind):
            lengths = lax.optimization_barrier(lengths)  # a slice fused in would keep exp scalar
            products = jnp.einsum("ad,bd->ab", X, rows, precision="highest")
            return _add_product(total, kernel.from_products(products, squares[0], lengths), own)
        return _add_product(total, kernel.matrix(X, rows), own)

    return lax.fori_loop(0, -(-count // size), add, total)
