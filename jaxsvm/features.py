"""The data as a linear map: explicit rows, or rows known by their inner products.

Weights have shape (outputs, features); scores and coefficients have shape (outputs, rows). With
the long axis last, `vmap` turns every product into one fast matrix product.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Protocol, Self

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsvm.loops import at, folded, put
from jaxsvm.programs import compiled
from jaxsvm.pytrees import NOTHING, Leaf, pytree, static


class Rows:
    """What dense and sparse rows have in common."""

    matrix: Any

    @property
    def shape(self) -> tuple[int, int]:
        return self.matrix.shape

    def scores(self, weights: Array) -> Array:
        """Return W Xᵀ."""
        raise NotImplementedError

    def adjoint(self, coefficients: Array) -> Array:
        """Return Σ cᵢxᵢ for each output."""
        raise NotImplementedError

    def take(self, rows: Array) -> Self:
        """Return the rows with these numbers."""
        raise NotImplementedError

    def dense(self) -> Array:
        """Return the rows as an array. Only small blocks are asked for this."""
        raise NotImplementedError

    def squares(self, axis: int, factors: Array | None = None) -> Array:
        """Return the sum of squares along an axis, each times its factor if any are given."""
        raise NotImplementedError

    def block(self, rows: Array) -> "Block":
        """Return the rows with these numbers, to be visited one at a time."""
        raise NotImplementedError

    def inner(self, coefficients: Array) -> Array:
        """Return the coefficients times X Xᵀ, which is never formed."""
        return self.scores(self.adjoint(coefficients))

    def diagonal(self) -> Array:
        """Return the diagonal of X Xᵀ."""
        return self.squares(axis=1)


@pytree
class Dense(Rows):
    """Rows in one array."""

    matrix: Leaf

    def scores(self, weights: Array) -> Array:
        return jnp.einsum("kd,nd->kn", weights, self.matrix)

    def adjoint(self, coefficients: Array) -> Array:
        # Without the barrier XLA may transpose the left side, and miss its fast matrix kernel.
        return lax.optimization_barrier(coefficients) @ self.matrix

    def take(self, rows: Array) -> Self:
        return replace(self, matrix=self.matrix[rows])

    def dense(self) -> Array:
        return self.matrix

    def squares(self, axis: int, factors: Array | None = None) -> Array:
        # Without the barrier XLA would store the squares, to share them between the axes.
        squares = lax.optimization_barrier((self.matrix, axis, factors))[0] ** 2
        return jnp.sum(squares if factors is None else squares * factors[None], axis)

    def block(self, rows: Array) -> "DenseBlock":
        return DenseBlock(self.matrix, rows)


@pytree
class Widened(Rows):
    """Dense rows whose products are taken in float64, with only a block of them widened at a time.

    Attributes:
        block_rows: The rows in a block.
        shards: The devices that the rows are split over. Each widens a block of its own.
    """

    matrix: Leaf
    block_rows: int = static()
    shards: int = static(default=1)

    def scores(self, weights: Array) -> Array:
        def fill(start: Array, block: Array, fresh: Array, scores: Array) -> Array:
            part = jnp.einsum("kd,snd->ksn", weights, block)
            return lax.dynamic_update_slice_in_dim(scores, part, start, axis=2)

        blank = jnp.zeros((len(weights), self.shards, self.shape[0] // self.shards))
        return self._fold(fill, blank).reshape(len(weights), -1)

    def adjoint(self, coefficients: Array) -> Array:
        def add(start: Array, block: Array, fresh: Array, total: Array) -> Array:
            part = lax.dynamic_slice_in_dim(by_shard, start, len(fresh), axis=2) * fresh[None, None]
            return total + Dense(block.reshape(-1, self.shape[1])).adjoint(
                part.reshape(len(part), -1)
            )

        by_shard = coefficients.reshape(len(coefficients), self.shards, -1)
        return self._fold(add, jnp.zeros((len(coefficients), self.shape[1])))

    def _fold(self, visit: Callable[..., Array], total: Array) -> Array:
        """Visit the blocks. The last overlaps the one before, and only its `fresh` rows are new."""
        matrix = self.matrix.reshape(self.shards, -1, self.shape[1])
        rows = matrix.shape[1]
        size = min(self.block_rows, rows)

        def one(number: Array, total: Array) -> Array:
            start = jnp.minimum(number * size, rows - size)
            block = lax.dynamic_slice_in_dim(matrix, start, size, axis=1).astype(float)
            return visit(start, block, start + jnp.arange(size) >= number * size, total)

        return lax.fori_loop(0, -(-rows // size), one, total)


Terms = list[tuple[Leaf, int]]
"""Outputs, each with the sign that its score counts with."""


class Block(Protocol):
    """Some rows, known by their place among them."""

    def products(self, weights: Any, terms: Terms, place: Array) -> Array:
        """Return a short vector whose sum is a row's score, combined over the terms."""

    def add(self, weights: Any, output: Leaf, place: Array, coefficient: Array) -> Any:
        """Add a multiple of a row to one output's weights."""


@pytree
class DenseBlock:
    """The numbers of some dense rows. A copy of the rows would cost more than their visits."""

    matrix: Leaf
    rows: Leaf

    def products(self, weights: Array, terms: Terms, place: Array) -> Array:
        combined = sum(sign * at(weights, output) for output, sign in terms)
        return folded(jnp.add, combined * at(self.matrix, at(self.rows, place)))

    def add(self, weights: Array, output: Leaf, place: Array, coefficient: Array) -> Array:
        row = at(self.matrix, at(self.rows, place))
        return put(weights, at(weights, output) + coefficient * row, output)


@pytree
class Table:
    """A stored matrix of the rows' inner products."""

    matrix: Leaf

    def inner(self, coefficients: Array) -> Array:
        return coefficients @ self.matrix

    def diagonal(self) -> Array:
        return jnp.diagonal(self.matrix)


@pytree
class Remainder:
    """The part R = K − ZZᵀ of the inner products K that explicit features Z leave out.

    Attributes:
        source: What multiplies by the whole of K.
        largest: The largest diagonal entry of K, or NaN if K is plainly not a kernel matrix.
        ease: How far each row's multiplier may step, against the others: long rows step less.
        share: The trace of R over that of K.
    """

    source: Rows | Table
    largest: Leaf
    ease: Leaf = None
    share: Leaf = None


def split(source: Rows | Table, rank: int) -> tuple[Dense, Remainder]:
    """Split inner products into their leading directions and the rest.

    This is the Nyström approximation after one power step.
    Its accuracy only affects speed, as the remainder is exact.
    """
    features, remainder = _split(source, rank=rank)
    return features, replace(remainder, source=source)  # a program would return a copy of it


@compiled
@jax.default_matmul_precision("highest")
def _split(source: Rows | Table, *, rank: int) -> tuple[Dense, Remainder]:
    diagonal = source.diagonal()
    rows, dtype = len(diagonal), diagonal.dtype
    unit = diagonal.max().clip(min=jnp.finfo(dtype).tiny)
    if not rank:
        # One column of zeros, as jaxlib 0.11 crashes on empty arrays under `shard_map`.
        return Dense(jnp.zeros((rows, 1), dtype)), Remainder(NOTHING, diagonal.max())
    probes = jnp.eye(rows, dtype=dtype) if rank == rows else _probes(source, rank, rows, dtype)
    images = source.inner(probes)
    values, vectors = jnp.linalg.eigh(images @ probes.T)
    rounding = 16 * jnp.finfo(dtype).eps * values[-1]
    basis = images.T @ (vectors * jnp.where(values > rounding, values**-0.5, 0)[None])
    left_over = diagonal - jnp.sum(basis**2, axis=1)
    indefinite = jnp.minimum(values[0] / values[-1], left_over.min() / diagonal.max()) < -1e-3
    largest = jnp.where(indefinite, jnp.nan, diagonal.max())
    relative = (diagonal / unit).clip(min=jnp.finfo(dtype).eps)
    ease = 1 / jnp.maximum(relative, jnp.exp(jnp.log(relative).mean()) / 4)
    return Dense(basis), Remainder(NOTHING, largest, ease, left_over.sum() / diagonal.sum())


def _probes(source: Rows | Table, rank: int, rows: int, dtype: Any) -> Array:
    """Return orthonormal vectors that lean towards the leading directions."""
    if isinstance(source, Table):
        leaning = source.matrix[jnp.arange(rank) * (rows // rank)]
    else:
        noise = jnp.sin(jnp.arange(rank * rows, dtype=dtype).reshape(rank, rows) ** 2)
        leaning = source.inner(noise)
    return jnp.linalg.qr(leaning.T)[0].T
