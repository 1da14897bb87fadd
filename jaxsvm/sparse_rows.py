"""Sparse rows as a linear map."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import sparse

from jaxsvm.features import Rows
from jaxsvm.loops import at, put
from jaxsvm.pytrees import Leaf, pytree, static

RUN = 8
"""Compressed rows are padded with zeros to a multiple of so many entries."""


@pytree
class Sparse(Rows):
    """Sparse rows.

    `matrix` alone is a BCOO matrix, which every JAX transformation handles. With `transposed`,
    both are BCSR matrices, whose products are several times faster.
    """

    matrix: Any
    transposed: Any = None
    longest_row: int = static(default=0)
    on_cpu: bool = static(default=False)

    def scores(self, weights: Array) -> Array:
        if self.transposed is None:
            return (self.matrix @ weights.T).T
        return _scores(self, weights)

    def adjoint(self, coefficients: Array) -> Array:
        if self.transposed is None:
            return coefficients @ self.matrix
        return _adjoint(self, coefficients)

    def take(self, rows: Array) -> Self:
        starts, ends = self.matrix.indptr[rows], self.matrix.indptr[rows + 1]
        places = starts[:, None] + jnp.arange(self.longest_row, dtype=starts.dtype)[None]
        values = jnp.where(places < ends[:, None], self.matrix.data.at[places].get(mode="clip"), 0)
        columns = self.matrix.indices.at[places].get(mode="clip")
        indices = jnp.stack([jnp.indices(places.shape, columns.dtype)[0], columns], axis=-1)
        entries = values.ravel(), indices.reshape(-1, 2)
        block = sparse.BCOO(entries, shape=(len(rows), self.shape[1]))
        return replace(self, matrix=block, transposed=None)

    def dense(self) -> Array:
        return self.matrix.todense()

    def squares(self, axis: int) -> Array:
        squared = jax.tree.map(lambda leaf: leaf**2 if leaf.dtype.kind == "f" else leaf, self)
        ones = jnp.ones((1, self.shape[axis]), self.matrix.dtype)
        return (squared.scores(ones) if axis else squared.adjoint(ones))[0]

    def row_score(self, weights: Array, output: Leaf, row: Array) -> Array:
        def add(total: Array, entries: list[tuple[Array, Array]]) -> Array:
            return total + sum(value * at(weights, output, column) for value, column in entries)

        return self._along(row, add, jnp.zeros((), weights.dtype))

    def add_row(self, weights: Array, output: Leaf, row: Array, coefficient: Array) -> Array:
        def add(weights: Array, entries: list[tuple[Array, Array]]) -> Array:
            for value, column in entries:
                weights = put(
                    weights, at(weights, output, column) + coefficient * value, output, column
                )
            return weights

        return self._along(row, add, weights)

    def _along(self, row: Array, visit: Any, start: Array) -> Array:
        """Carry a value through `visit`, which gets a row's (value, column) pairs in runs."""
        data, columns = (part.reshape(-1, RUN) for part in (self.matrix.data, self.matrix.indices))

        def one(run: Array, carry: Array) -> Array:
            return visit(carry, [(at(data, run, k), at(columns, run, k)) for k in range(RUN)])

        first, last = (at(self.matrix.indptr, end) // RUN for end in (row, row + 1))
        return lax.fori_loop(first, last, one, start)


@jax.jit
def _score_each(rows: Sparse, weights: Array) -> Array:
    def one(row: Array, scores: Array) -> Array:
        return put(scores, rows.row_score(weights[None], 0, row), row)

    return lax.fori_loop(0, rows.shape[0], one, jnp.zeros(rows.shape[0], weights.dtype))


@jax.jit
def _add_each(rows: Sparse, coefficients: Array) -> Array:
    def one(row: Array, weights: Array) -> Array:
        value = at(coefficients, row)
        return lax.cond(value != 0, lambda w: rows.add_row(w, 0, row, value), lambda w: w, weights)

    zeros = jnp.zeros((1, rows.shape[1]), coefficients.dtype)
    return lax.fori_loop(0, rows.shape[0], one, zeros)[0]


def _product(side: str, by_rows: Callable[[Sparse, Array], Array]) -> Any:
    """Make the product with `matrix` or with `transposed`, which `vmap` gives more vectors.

    JAX's own rule for `vmap` falls back on scatters. And on a CPU its product is quick only for
    multiples of sixteen vectors, so a few go row by row.
    """

    @jax.custom_batching.custom_vmap
    def product(rows: Sparse, vectors: Array) -> Array:
        if rows.on_cpu and len(vectors) <= 4:
            return lax.map(partial(by_rows, rows), vectors)
        padded = jnp.pad(vectors, ((0, -len(vectors) % 16), (0, 0)))
        return (getattr(rows, side) @ padded.T).T[: len(vectors)]

    @product.def_vmap
    def widen(size: int, batched: Any, rows: Sparse, vectors: Array) -> tuple[Array, bool]:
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


_forward, _backward = _product("matrix", _score_each), _product("transposed", _add_each)
_scores, _adjoint = _with_slope(_forward, _backward), _with_slope(_backward, _forward)
