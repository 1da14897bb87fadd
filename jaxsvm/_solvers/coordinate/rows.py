"""Rows in the form that a loop reads one at a time."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, Protocol

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental.sparse import BCSR

from jaxsvm._core.operators import Operator
from jaxsvm._core.pytrees import Scalar, pytree, static
from jaxsvm._core.sparse import Sparse
from jaxsvm._runtime.loops import at, folded, one_kernel, pick, put

RUN = 8
"""Sparse rows are padded with zeros to a multiple of so many entries."""
SPARSE_COST = 8
"""A stored entry of a sparse row takes as long to read as so many dense ones."""

Terms = list[tuple[Array | int, int]]
"""Outputs, each with the sign that its score counts with."""
Read = Callable[..., Array]
"""Takes stored weights, an output and perhaps a column, and returns the weights there."""


class Block(Protocol):
    """Some rows, known by their place among them."""

    def products(self, weights: Any, terms: Terms, place: Array) -> Array:
        """Return a few numbers whose sum is a row's score, combined over the terms."""

    def add(self, weights: Any, output: Array | int, place: Array, coefficient: Array) -> Any:
        """Add a multiple of a row to one output's weights."""


def block(operator: Operator, rows: Array) -> DenseBlock | SparseBlock:
    """Return the rows with these numbers."""
    matrix: Any = operator.matrix  # type: ignore[attr-defined]
    if not isinstance(matrix, BCSR):
        return DenseBlock(matrix, rows)
    first, last = (pick(matrix.indptr, end) // RUN for end in (rows, rows + 1))
    return SparseBlock(matrix.data, matrix.indices, first, last)


def row_entries(operator: Operator) -> Scalar:
    """Return how many dense entries take as long to read as one of these rows."""
    matrix: Any = operator.matrix  # type: ignore[attr-defined]
    if not isinstance(matrix, BCSR):
        return matrix.shape[1]
    lengths = jnp.diff(matrix.indptr).astype(matrix.dtype)
    return SPARSE_COST * lengths.sum() / jnp.maximum(jnp.sum(lengths > 0, dtype=matrix.dtype), 1)


@pytree
class DenseBlock:
    """The numbers of some dense rows. A copy of the rows would cost more than their visits."""

    matrix: Array
    rows: Array

    def products(self, weights: Array, terms: Terms, place: Array, read: Read = at) -> Array:
        combined = sum(sign * read(weights, output) for output, sign in terms)
        return folded(jnp.add, combined * at(self.matrix, at(self.rows, place)))

    def add(self, weights: Array, output: Array | int, place: Array, coefficient: Array) -> Array:
        row = at(self.matrix, at(self.rows, place))
        return put(weights, at(weights, output) + coefficient * row, output)


@pytree
class SparseBlock:
    """Some sparse rows, each as a range of runs of `RUN` entries, which may be read `squared`."""

    data: Array
    columns: Array
    first: Array
    last: Array
    squared: bool = static(default=False)

    def products(self, weights: Array, terms: Terms, place: Array, read: Read = at) -> Array:
        def add(total: Array, entries: list[tuple[Array, Array]]) -> Array:
            return total + sum(
                value * sum(sign * read(weights, output, column) for output, sign in terms)
                for value, column in entries
            )

        return self._along(place, add, jnp.zeros((), weights.dtype))

    def add(self, weights: Array, output: Array | int, place: Array, coefficient: Array) -> Array:
        def add(weights: Array, entries: list[tuple[Array, Array]]) -> Array:
            for value, column in entries:
                moved = at(weights, output, column) + coefficient * value
                weights = put(weights, moved, output, column)
            return weights

        return self._along(place, add, weights)

    def _along(self, place: Array, visit: Any, start: Array) -> Array:
        """Carry a value through `visit`, which gets a row's (value, column) pairs in runs."""
        data, columns = self.data.reshape(-1, RUN), self.columns.reshape(-1, RUN)

        def one(run: Array, carry: Array) -> Array:
            values = [at(data, run, k) ** (2 if self.squared else 1) for k in range(RUN)]
            return visit(carry, [(values[k], at(columns, run, k)) for k in range(RUN)])

        return lax.fori_loop(at(self.first, place), at(self.last, place), one, start)


@pytree
class RowByRow(Sparse):
    """Sparse rows whose products are loops too. For a few vectors that is quickest on a CPU."""

    matrix: BCSR
    squared: bool = static(default=False)

    def with_squared_entries(self) -> RowByRow:
        return replace(self, squared=True)  # as they are read, so that padding costs nothing

    def scores(self, weights: Array) -> Array:
        return lax.map(partial(_scores, self._all_rows()), weights)

    def adjoint(self, coefficients: Array) -> Array:
        def one(vector: Array) -> Array:
            # XLA would merge constant zeros with others, and then copy them inside the loop.
            zero = 0 * (vector[0] + self.matrix.indptr[-1].astype(vector.dtype))
            return _adjoint(self._all_rows(), vector, jnp.full((1, self.width), zero))

        return lax.map(one, coefficients)

    def _all_rows(self) -> SparseBlock:
        runs = self.matrix.indptr // RUN
        return SparseBlock(self.matrix.data, self.matrix.indices, runs[:-1], runs[1:], self.squared)


@jax.custom_batching.sequential_vmap
@one_kernel
def _scores(rows: SparseBlock, weights: Array) -> Array:
    def one(row: Array, scores: Array) -> Array:
        return put(scores, rows.products(weights[None], [(0, 1)], row), row)

    return lax.fori_loop(0, len(rows.first), one, jnp.zeros(len(rows.first), weights.dtype))


@jax.custom_batching.sequential_vmap
@one_kernel
def _adjoint(rows: SparseBlock, coefficients: Array, weights: Array) -> Array:
    def one(row: Array, weights: Array) -> Array:
        value = at(coefficients, row)
        return lax.cond(value != 0, lambda w: rows.add(w, 0, row, value), lambda w: w, weights)

    return lax.fori_loop(0, len(rows.first), one, weights)[0]
