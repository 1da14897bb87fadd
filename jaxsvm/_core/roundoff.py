"""How far rounding can move a model's scores and a dual point's weights.

A sum of m products is off by at most m·u times the sum of their sizes, in whatever order it is
taken. Cauchy–Schwarz bounds those sizes from the length of every row.
"""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm._core.operators import Operator
from jaxsvm._core.pytrees import Scalar, pytree

UNIT = 1.01 * float(np.finfo(np.float64).eps) / 2
"""The unit round-off of float64, with room for the terms of higher order."""
HEAD_BITS = 26
"""The bits of each factor that an accurate sum multiplies without any rounding."""


def accurate_roundings(terms: Scalar) -> Scalar:
    """Bound the error of a sum from `_data/accurate.py`, in units of `UNIT`.

    The result rounds once. The rest is a plain sum over the two factors' tails, each of which is
    at most √terms × 2^(1 − HEAD_BITS) as long as its factor.
    """
    return 1 + terms**1.5 * 2.0 ** (2 - HEAD_BITS)


@pytree
class Magnitudes:
    """The sizes in the data that rounding scales with.

    Attributes:
        rows: The length of each row, with each feature in units of its `columns`. With a kernel,
            any lengths whose products bound its values. Shape (rows,).
        columns: The root mean square of each feature, or None with a kernel.
        error: The relative error of features as stored. With a kernel there is one for each row,
            and a value's is the sum of its two rows'.
        offset: The error that undoing the rows' centring gives the intercept: for a unit of each
            weight, or with a linear kernel for a unit of the weights' length.
        level: The error that undoing the targets' centring gives it.
        rounded_to: The eps of a lower precision that the model will be rounded to, or 0.
    """

    rows: Array
    columns: Array | None
    error: Scalar
    offset: Scalar = 0.0
    level: Scalar = 0.0
    rounded_to: Scalar = 0.0

    @classmethod
    @jax.default_matmul_precision("highest")
    def of(cls, operator: Operator) -> Self:
        """Measure every one of some explicit rows, which were rounded once to their precision."""
        sums = operator.squares(axis=0)
        limits = jnp.finfo(sums.dtype)
        rows = operator.squares(axis=1, factors=1 / (sums + limits.tiny**0.5))
        rows = jax.lax.optimization_barrier(rows)  # XLA would take a root at every partial sum
        columns = jnp.sqrt((sums + limits.tiny**0.5) / len(rows))  # the floor covers underflow
        return cls(jnp.sqrt(1 + rows * len(rows)), columns, jnp.asarray(limits.eps, sums.dtype))

    def linear_scores(self, weights: Array) -> Array:
        """Bound the float64 error of W Xᵀ for each row. Weights have shape (outputs, features)."""
        return (self.error + _terms(weights) * UNIT) * self._size(weights) * self.rows

    def kernel_scores(self, coefficients: Array) -> Array:
        """Bound the float64 error of c K for each row. Coefficients have shape (outputs, rows)."""
        own = (self.error + _terms(coefficients) * UNIT) * self.length(coefficients).max()
        errors = jnp.broadcast_to(self.error, self.rows.shape)
        return (own + self.length(coefficients * errors[None]).max()) * self.rows

    def handover(self, weights: Array | None, penalty: Array) -> Array:
        """Bound the error that the intercept gets on its way into the user's coordinates."""
        if weights is None:
            return self.offset * jnp.sqrt(2 * jnp.abs(penalty)) + self.level
        return jnp.abs(weights * jnp.reshape(self.offset, (1, -1))).sum(axis=1).max() + self.level

    def adjoint(self, coefficients: Array, stray: Array, accurate: bool) -> Array:
        """Bound the error of c X, where c may be off by `stray` in all. See `Operator.accurate`."""
        assert self.columns is not None
        sizes = jnp.linalg.norm(coefficients, axis=1, keepdims=True) * len(self.rows) ** 0.5
        terms = _terms(coefficients)
        roundings = 2 * (accurate_roundings(terms) if accurate else terms) + len(coefficients) + 1
        errors = (self.error + roundings * UNIT) * sizes + stray * self.rows.max()
        return errors * self.columns[None]

    def length(self, coefficients: Array) -> Array:
        """Bound the length of Σ cᵢxᵢ for each output."""
        return jnp.sum(jnp.abs(coefficients) * self.rows[None], axis=1)

    def typical(self, weights: Array | None, coefficients: Array) -> Array:
        """Estimate a score's usual error, over eps. This steers a solver, and proves nothing."""
        if weights is None:
            return jnp.linalg.norm(coefficients * self.rows[None]) * self.rows.mean() / 2
        return self._size(weights)

    def _size(self, weights: Array) -> Array:
        assert self.columns is not None
        return jnp.linalg.norm(weights * self.columns[None], axis=1).max()


def _terms(coefficients: Array) -> Array:
    return jnp.sum(coefficients != 0, axis=1, dtype=coefficients.dtype).max() + 1
