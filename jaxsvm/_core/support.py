"""Operators for one large model, whose sums read only the rows that have a coefficient.

With a single vector, a product waits for memory and not for arithmetic. Most rows are no support
vectors, and the multipliers of still fewer change in a step.
"""

import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._core.operators import Dense, Gram, Operator
from jaxsvm._core.pytrees import pytree

BLOCKS = 16
"""All the rows would fill so many blocks."""


def on_support(operator: Operator) -> Operator:
    """Return dense rows or a Gram matrix in this form."""
    assert isinstance(operator, Dense | Gram)
    return (SupportRows if isinstance(operator, Dense) else SupportGram)(operator.matrix)


@pytree
class SupportRows(Dense):
    def adjoint(self, coefficients: Array) -> Array:
        return _sum(coefficients, self.matrix)


@pytree
class SupportGram(Gram):
    def inner(self, coefficients: Array) -> Array:
        return _sum(coefficients, self.matrix)


def _sum(coefficients: Array, matrix: Array) -> Array:
    """Return coefficients @ matrix. XLA fuses the gather into the sum, so no row is copied."""
    if len(coefficients) > 1:
        return Dense(matrix).adjoint(coefficients)
    (values,), size = coefficients, -(-len(matrix) // BLOCKS)
    numbers, counts = jnp.arange(len(values)), jnp.cumsum(values != 0)
    # `jnp.nonzero` would add to one place for each run of zeros, and those additions take turns.
    places = jnp.where(values != 0, counts - 1, BLOCKS * size + numbers)
    rows = jnp.full(BLOCKS * size, len(values))
    rows = rows.at[places].set(numbers, mode="drop", unique_indices=True).reshape(BLOCKS, size)

    def add(block: Array, total: Array) -> Array:
        factors = values.at[rows[block]].get(mode="fill", fill_value=0)
        return total + jnp.sum(factors[:, None] * matrix.at[rows[block]].get(mode="clip"), axis=0)

    blocks = -(-counts[-1] // size)
    return lax.fori_loop(0, blocks, add, jnp.zeros(matrix.shape[1], values.dtype))[None]
