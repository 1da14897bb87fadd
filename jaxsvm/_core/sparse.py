"""Sparse rows as a linear map, on JAX's own sparse matrices."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.experimental.sparse import BCOO, BCSR

from jaxsvm._core.operators import Dense, Operator
from jaxsvm._core.pytrees import pytree, static

VECTORS = 16
"""On a CPU, JAX's product with a BCSR matrix is quick only for multiples of so many vectors."""


class Sparse(Operator):
    """What all sparse rows share. Their floating-point leaves are their entries."""

    matrix: Any

    @property
    def width(self) -> int:
        return self.matrix.shape[1]

    def dense(self) -> Array:
        return self.matrix.todense()

    def with_squared_entries(self) -> Operator:
        return jax.tree.map(lambda leaf: leaf**2 if leaf.dtype.kind == "f" else leaf, self)

    def squares(self, axis: int, factors: Array | None = None) -> Array:
        squared = self.with_squared_entries()
        if factors is None:
            factors = jnp.ones(self.matrix.shape[axis], self.matrix.dtype)
        return (squared.scores if axis else squared.adjoint)(factors[None])[0]


@pytree
class Coordinates(Sparse):
    """A BCOO matrix, which every JAX transformation handles."""

    matrix: BCOO

    def scores(self, weights: Array) -> Array:
        return (self.matrix @ weights.T).T

    def adjoint(self, coefficients: Array) -> Array:
        return coefficients @ self.matrix

    def take(self, rows: Array) -> Dense:
        chosen = jax.nn.one_hot(rows, self.matrix.shape[0], dtype=self.matrix.dtype)
        return Dense(self.adjoint(chosen))


@pytree
class Compressed(Sparse):
    """A BCSR matrix beside its transpose, whose products are several times faster.

    Attributes:
        longest_row: No row stores more entries.
    """

    matrix: BCSR
    transposed: BCSR
    longest_row: int = static()

    def scores(self, weights: Array) -> Array:
        return _scores(self, weights)

    def adjoint(self, coefficients: Array) -> Array:
        return _adjoint(self, coefficients)

    def take(self, rows: Array) -> Coordinates:
        starts, ends = self.matrix.indptr[rows], self.matrix.indptr[rows + 1]
        places = starts[:, None] + jnp.arange(self.longest_row, dtype=starts.dtype)[None]
        values = jnp.where(places < ends[:, None], self.matrix.data.at[places].get(mode="clip"), 0)
        columns = self.matrix.indices.at[places].get(mode="clip")
        indices = jnp.stack([jnp.indices(places.shape, columns.dtype)[0], columns], axis=-1)
        entries = values.ravel(), indices.reshape(-1, 2)
        return Coordinates(BCOO(entries, shape=(len(rows), self.width)))


def _product(side: str) -> Any:
    """Make the product with `matrix` or with `transposed`, which `vmap` gives more vectors.

    JAX's own rule for `vmap` falls back on scatters.
    """

    @jax.custom_batching.custom_vmap
    def product(rows: Compressed, vectors: Array) -> Array:
        padded = jnp.pad(vectors, ((0, -len(vectors) % VECTORS), (0, 0)))
        return (getattr(rows, side) @ padded.T).T[: len(vectors)]

    @product.def_vmap
    def widen(size: int, batched: Any, rows: Compressed, vectors: Array) -> tuple[Array, bool]:
        flat = product(rows, vectors.reshape(-1, vectors.shape[-1]))
        return flat.reshape(size, vectors.shape[1], -1), True

    return product


def _with_slope(product: Any, transpose: Any) -> Any:
    """Tell `jax.grad` that the slope of one product is the other."""
    function = jax.custom_vjp(product)
    function.defvjp(
        lambda rows, vectors: (product(rows, vectors), rows),
        lambda rows, cotangent: (None, transpose(rows, cotangent)),
    )
    return function


_forward, _backward = _product("matrix"), _product("transposed")
_scores, _adjoint = _with_slope(_forward, _backward), _with_slope(_backward, _forward)
