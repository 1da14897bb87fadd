"""The data as a linear map: explicit rows, or rows known by their inner products.

Weights have shape (outputs, features); scores and coefficients have shape (outputs, rows). With
the long axis last, `vmap` turns every product into one fast matrix product.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._core.pytrees import pytree, static


def product(subscripts: str, a: Array, b: Array) -> Array:
    """Like `jnp.einsum`. A CPU always has full precision, and is slower if asked for it."""
    einsum = partial(jnp.einsum, subscripts)
    return lax.platform_dependent(a, b, cpu=partial(einsum, precision="default"), default=einsum)


class Operator:
    """Rows X. A kernel's rows have no explicit features, and offer only X Xᵀ."""

    accurate: bool = False
    """Whether `adjoint` and `total` are accurate sums, which round far less than plain ones."""

    @property
    def width(self) -> int | None:
        """The number of explicit features, or None."""
        return None

    def inner(self, coefficients: Array) -> Array:
        """Return the coefficients times X Xᵀ."""
        return self.scores(self.adjoint(coefficients))

    def squared_norm(self, coefficients: Array) -> Array:
        """Return ‖Σ cᵢxᵢ‖². One product gives both it and its gradient."""
        fixed = lax.stop_gradient(coefficients)
        return jnp.sum(self.inner(fixed) * (2 * coefficients - fixed))

    def diagonal(self) -> Array:
        """Return the diagonal of X Xᵀ, shape (rows,)."""
        return self.squares(axis=1)

    def scores(self, weights: Array) -> Array:
        """Return W Xᵀ."""
        raise NotImplementedError

    def adjoint(self, coefficients: Array) -> Array:
        """Return Σ cᵢxᵢ for each output."""
        raise NotImplementedError

    def total(self, coefficients: Array) -> Array:
        """Return Σ cᵢ for each output."""
        return coefficients.sum(axis=1)

    def take(self, rows: Array) -> Operator:
        """Return the rows with these numbers."""
        raise NotImplementedError

    def dense(self) -> Array:
        """Return the rows as an array. Only small blocks are asked for this."""
        raise NotImplementedError

    def squares(self, axis: int, factors: Array | None = None) -> Array:
        """Return the sums of squares along an axis, with a factor for each term if given."""
        raise NotImplementedError


@pytree
class Dense(Operator):
    """Rows in one array, shape (rows, features)."""

    matrix: Array

    @property
    def width(self) -> int:
        return self.matrix.shape[-1]

    def scores(self, weights: Array) -> Array:
        return product("kd,nd->kn", weights, self.matrix)

    def adjoint(self, coefficients: Array) -> Array:
        return product("kn,nd->kd", coefficients, self.matrix)

    def take(self, rows: Array) -> Self:
        return replace(self, matrix=self.matrix[rows])

    def dense(self) -> Array:
        return self.matrix

    def squares(self, axis: int, factors: Array | None = None) -> Array:
        # Without the barrier XLA would store the squares, to share them between calls.
        squares = lax.optimization_barrier((self.matrix, axis, factors))[0] ** 2
        return jnp.sum(
            squares if factors is None else squares * jnp.expand_dims(factors, 1 - axis), axis
        )


@pytree
class Widened(Dense):
    """Float32 rows whose products are taken in float64, with a block of them widened at a time.

    Attributes:
        block_rows: The rows in a block. 0 widens each entry as it is read, which suits one vector.
        shards: The devices that the rows are split over. Each widens a block of its own.
    """

    block_rows: int = static()
    shards: int = static(default=1)

    def scores(self, weights: Array) -> Array:
        if not self.block_rows:
            return jnp.stack(
                [(self.matrix.astype(float) * one[None]).sum(axis=1) for one in weights]
            )

        def fill(start: Array, block: Array, fresh: Array, scores: Array) -> Array:
            part = Dense(block.reshape(-1, self.width)).scores(weights)
            part = part.reshape(len(weights), self.shards, -1)
            return lax.dynamic_update_slice_in_dim(scores, part, start, axis=2)

        blank = jnp.zeros((len(weights), self.shards, len(self.matrix) // self.shards))
        return self._fold(fill, blank).reshape(len(weights), -1)

    def adjoint(self, coefficients: Array) -> Array:
        if not self.block_rows:
            return jnp.stack(
                [
                    (lax.optimization_barrier(self.matrix).astype(float) * one[:, None]).sum(axis=0)
                    for one in coefficients
                ]
            )

        def add(start: Array, block: Array, fresh: Array, total: Array) -> Array:
            part = lax.dynamic_slice_in_dim(by_shard, start, len(fresh), axis=2) * fresh[None, None]
            return total + Dense(block.reshape(-1, self.width)).adjoint(part.reshape(len(part), -1))

        by_shard = coefficients.reshape(len(coefficients), self.shards, -1)
        return self._fold(add, jnp.zeros((len(coefficients), self.width)))

    def _fold(self, visit: Callable[..., Array], total: Array) -> Array:
        """Visit the blocks. The last overlaps the one before, and only its `fresh` rows are new."""
        matrix = self.matrix.reshape(self.shards, -1, self.width)
        rows = matrix.shape[1]
        size = min(self.block_rows, rows)

        def one(number: Array, total: Array) -> Array:
            start = jnp.minimum(number * size, rows - size)
            block = lax.dynamic_slice_in_dim(matrix, start, size, axis=1).astype(float)
            return visit(start, block, start + jnp.arange(size) >= number * size, total)

        return lax.fori_loop(0, -(-rows // size), one, total)


@pytree
class Gram(Operator):
    """A stored matrix of the rows' inner products, shape (rows, rows)."""

    matrix: Array

    def inner(self, coefficients: Array) -> Array:
        return product("kn,nd->kd", coefficients, self.matrix)

    def diagonal(self) -> Array:
        return jnp.diagonal(self.matrix)


@pytree
class Known(Operator):
    """Rows that are too large to hold, of which a certificate's products were taken beforehand.

    Attributes:
        products: The model's scores without the intercepts, shape (outputs, rows).
        pull: For explicit rows, the `adjoint` of the dual point's coefficients.
        sums: With it, their `total`.
    """

    products: Array
    pull: Array | None = None
    sums: Array | None = None
    accurate: bool = static(default=False)

    @property
    def width(self) -> int | None:
        return None if self.pull is None else self.pull.shape[-1]

    def inner(self, coefficients: Array) -> Array:
        return self.products

    def scores(self, weights: Array) -> Array:
        return self.products

    def adjoint(self, coefficients: Array) -> Any:
        return self.pull

    def total(self, coefficients: Array) -> Array:
        return super().total(coefficients) if self.sums is None else self.sums
