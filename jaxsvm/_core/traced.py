"""The caller's own JAX arrays as rows, their kernel matrices, and a model's scores on them."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import sparse

from jaxsvm._core.definiteness import ASYMMETRY, anchored, excused
from jaxsvm._core.kernels import FORMULAS, Kernel, centred, excess
from jaxsvm._core.operators import Dense
from jaxsvm._core.roundoff import UNIT, Magnitudes
from jaxsvm._core.sparse import Coordinates

Rows = Dense | Coordinates

HEAVY_COLUMNS = 32
"""So many of the largest sparse columns count as dense in an RBF kernel, as far rows need."""


def check_width(given: int, width: int, name: str = "X") -> None:
    """Refuse rows of another width than the model's, which arithmetic might broadcast."""
    if given != width:
        raise ValueError(f"{name} has {given} features, but the model has {width}")


def as_rows(X: Any, dtype: Any = None) -> Rows:
    """Return an array or a sparse matrix as rows of floats, by default in its own precision."""
    X = X.to_bcoo() if isinstance(X, sparse.BCSR) else X
    X = sparse.BCOO.from_scipy_sparse(X) if hasattr(X, "tocoo") else X
    X = X if isinstance(X, sparse.BCOO) else jnp.asarray(X)
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(f"X must have shape (rows, features) and not be empty: {X.shape}")
    own = jnp.result_type(float)
    if jnp.issubdtype(X.dtype, jnp.floating):
        own = X.dtype if X.dtype.itemsize > 4 else np.dtype(np.float32)
    X = X.astype(dtype or own)
    return _coordinates(X) if isinstance(X, sparse.BCOO) else Dense(X)


@jax.jit
def _coordinates(X: sparse.BCOO) -> Coordinates:
    X = X.update_layout(n_batch=0, n_dense=0)
    return Coordinates(X.sum_duplicates(nse=X.nse))


@jax.default_matmul_precision("highest")
def variance(rows: Rows, weight: Array) -> Array:
    """Return the variance of all entries, with the rows' weights."""
    share = weight / (weight.sum() * rows.width)
    mean = rows.adjoint(share[None]).sum()
    if isinstance(rows, Dense):
        return jnp.sum(share[:, None] * (rows.matrix - mean) ** 2)
    return jnp.sum(share * rows.diagonal()) - mean**2


@jax.default_matmul_precision("highest")
def kernel_matrix(kernel: Kernel, A: Rows, B: Rows | None) -> Array:
    """Return the kernel's values between two sets of rows. A precomputed one needs only A."""
    if B is None or kernel.kind == "precomputed":
        return A.dense()
    if callable(kernel.kind) or isinstance(B, Dense):
        return kernel.matrix(A.dense(), B.dense())
    factor: Array | int = 1
    if kernel.kind == "rbf":  # which is a product over the columns
        columns = _heaviest(B)
        (heavy_a, A), (heavy_b, B) = _split(A, columns), _split(B, columns)
        factor = kernel.matrix(heavy_a, heavy_b)
    count = A.matrix.shape[0]

    def products(row: Array) -> Array:
        return B.scores(A.take(row[None]).dense())[0]

    inner = lax.map(products, jnp.arange(count, dtype=jnp.int32), batch_size=16)
    return factor * kernel.from_products(inner, A.diagonal(), B.diagonal())


def kernel_magnitudes(kernel: Kernel, rows: Rows, matrix: Array) -> Magnitudes:
    """Bound the values and the errors of the rows' own `kernel_matrix`."""
    if kernel.kind == "linear":  # the weights are one more sum, over the rows
        return kernel.magnitudes(rows.diagonal(), rows.width + len(matrix))
    if kernel.kind != "rbf":
        if kernel.kind in FORMULAS:
            return kernel.magnitudes(rows.diagonal(), rows.width)
        return kernel.magnitudes(jnp.abs(matrix.diagonal()) + excess(matrix), rows.width)
    heavy, rest = (rows.matrix, None) if isinstance(rows, Dense) else _split(rows, _heaviest(rows))
    sizes = kernel.magnitudes(jnp.sum(centred(heavy, heavy)[0] ** 2, axis=1), heavy.shape[1])
    if rest is None:
        return sizes
    cancelled = (rows.width + 6) * UNIT * (2 * kernel.gamma * rest.diagonal() + 1)
    return replace(sizes, error=sizes.error + cancelled)


def kernel_tests(matrix: Array, present: Array, centre: bool) -> tuple[Array, Array]:
    """Say whether a matrix is symmetric on the rows present, and whether positive semidefinite.

    With `centre`, it need only be that after centring.
    """
    (rows,) = jnp.nonzero(present, size=len(present))
    rows = rows[jnp.arange(len(rows)) % present.sum()]  # copies stand in for those absent
    matrix = matrix[rows][:, rows]
    symmetric = jnp.abs(matrix - matrix.T).max() <= ASYMMETRY * jnp.abs(matrix).max()
    factor = jnp.linalg.cholesky(anchored(excused(matrix)) if centre else excused(matrix))
    return symmetric, jnp.isfinite(factor).all()


@jax.default_matmul_precision("highest")
def outputs(X: Rows, kernel: Kernel, vectors: Rows | None, terms: Array, bias: Array) -> Array:
    """Return raw scores (outputs, rows). `terms` are weights, or the vectors' coefficients."""
    check_width(X.width, len(terms) if vectors is None else vectors.width)
    rows = X if kernel.kind == "linear" else Dense(kernel_matrix(kernel, X, vectors))
    return rows.scores(terms.reshape(len(terms), -1).T) + jnp.reshape(bias, (-1, 1))


def times_columns(rows: Coordinates, factors: Array) -> Coordinates:
    """Multiply each column by its factor."""
    data, indices = rows.matrix.data, rows.matrix.indices
    entries = data * factors.at[indices[:, 1]].get(mode="clip"), indices
    return Coordinates(sparse.BCOO(entries, shape=rows.matrix.shape))


def _heaviest(rows: Rows) -> Array:
    sizes = lax.stop_gradient(rows).squares(axis=0)
    return lax.top_k(sizes, min(HEAVY_COLUMNS, rows.width))[1]


def _split(rows: Rows, columns: Array) -> tuple[Array, Rows]:
    """Return some columns as an array, and the rows with zeros in their place."""
    chosen = jax.nn.one_hot(columns, rows.width, dtype=rows.matrix.dtype)
    heavy, kept = rows.scores(chosen).T, 1 - chosen.sum(axis=0)
    if isinstance(rows, Dense):
        return heavy, Dense(rows.matrix * kept[None])
    return heavy, times_columns(rows, kept)
