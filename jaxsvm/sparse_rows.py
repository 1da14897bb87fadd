"""Sparse rows as a linear map."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import sparse

from jaxsvm.features import Rows, Terms
from jaxsvm.loops import at, one_kernel, pick, put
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
    by_rows: bool = static(default=False)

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

    def squares(self, axis: int, factors: Array | None = None) -> Array:
        squared = jax.tree.map(lambda leaf: leaf**2 if leaf.dtype.kind == "f" else leaf, self)
        ones = jnp.ones((1, self.shape[axis]), self.matrix.dtype)
        ones = ones if factors is None else factors[None]
        return (squared.scores(ones) if axis else squared.adjoint(ones))[0]

    def block(self, rows: Array) -> "Runs":
        ends = (pick(self.matrix.indptr, end) // RUN for end in (rows, rows + 1))
        return Runs(self.matrix.data, self.matrix.indices, *ends)


@pytree
class Runs:
    """Some sparse rows, each as a range of runs of `RUN` entries."""

    data: Leaf
    columns: Leaf
    first: Leaf
    last: Leaf

    def products(self, weights: Array, terms: Terms, row: Array) -> Array:
        def add(total: Array, entries: list[tuple[Array, Array]]) -> Array:
            return total + sum(
                value * sum(sign * at(weights, output, column) for output, sign in terms)
                for value, column in entries
            )

        return self._along(row, add, jnp.zeros((), weights.dtype))

    def add(self, weights: Array, output: Leaf, row: Array, coefficient: Array) -> Array:
        def add(weights: Array, entries: list[tuple[Array, Array]]) -> Array:
            for value, column in entries:
                weights = put(
                    weights, at(weights, output, column) + coefficient * value, output, column
                )
            return weights

        return self._along(row, add, weights)

    def _along(self, row: Array, visit: Any, start: Array) -> Array:
        """Carry a value through `visit`, which gets a row's (value, column) pairs in runs."""
        data, columns = self.data.reshape(-1, RUN), self.columns.reshape(-1, RUN)

        def one(run: Array, carry: Array) -> Array:
            return visit(carry, [(at(data, run, k), at(columns, run, k)) for k in range(RUN)])

        return lax.fori_loop(at(self.first, row), at(self.last, row), one, start)


@one_kernel
def _score_each(runs: Runs, weights: Array) -> Array:
    def one(row: Array, scores: Array) -> Array:
        return put(scores, runs.products(weights[None], [(0, 1)], row), row)

    return lax.fori_loop(0, len(runs.first), one, jnp.zeros(len(runs.first), weights.dtype))


@one_kernel
def _add_each(runs: Runs, coefficients: Array, weights: Array) -> Array:
    def one(row: Array, weights: Array) -> Array:
        value = at(coefficients, row)
        return lax.cond(value != 0, lambda w: runs.add(w, 0, row, value), lambda w: w, weights)

    return lax.fori_loop(0, len(runs.first), one, weights[None])[0]


def _product(side: str) -> Any:
    """Make the product with `matrix` or with `transposed`, which `vmap` gives more vectors.

    JAX's own rule for `vmap` falls back on scatters. And on a CPU its product is quick only for
    multiples of sixteen vectors, so a few go row by row.
    """

    @jax.custom_batching.custom_vmap
    def product(rows: Sparse, vectors: Array) -> Array:
        if rows.by_rows and len(vectors) <= 4:
            runs = rows.block(jnp.arange(rows.shape[0], dtype=jnp.int32))
            if side == "matrix":
                return lax.map(partial(_score_each, runs), vectors)
            zeros = jnp.zeros(rows.shape[1], vectors.dtype)
            return lax.map(lambda vector: _add_each(runs, vector, zeros), vectors)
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


_forward, _backward = _product("matrix"), _product("transposed")
_scores, _adjoint = _with_slope(_forward, _backward), _with_slope(_backward, _forward)
