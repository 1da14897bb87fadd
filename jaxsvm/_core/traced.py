"""The caller's own JAX arrays as rows, their kernel matrices, and a model's scores on them."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.experimental import sparse

from jaxsvm._core.kernels import Kernel
from jaxsvm._core.operators import Dense
from jaxsvm._core.sparse import Coordinates

Rows = Dense | Coordinates


def as_rows(X: Any, dtype: Any = None) -> Rows:
    """Return an array or a sparse matrix as floating-point rows, by default in its own precision."""
    X = X.to_bcoo() if isinstance(X, sparse.BCSR) else X
    X = sparse.BCOO.from_scipy_sparse(X) if hasattr(X, "tocoo") else X
    X = X if isinstance(X, sparse.BCOO) else jnp.asarray(X)
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(f"X must have shape (rows, features) and not be empty: {X.shape}")
    own = jnp.promote_types(X.dtype, "float32") if X.dtype.kind == "f" else jnp.result_type(float)
    X = X.astype(dtype or own)
    return Coordinates(X.sum_duplicates(nse=X.nse)) if isinstance(X, sparse.BCOO) else Dense(X)


@jax.default_matmul_precision("highest")
def kernel_matrix(kernel: Kernel, A: Rows, B: Rows | None) -> Array:
    """Return the kernel's values between two sets of rows. A precomputed one needs only the first."""
    if B is None or kernel.kind == "precomputed":
        return A.dense()
    if callable(kernel.kind) or (isinstance(A, Dense) and isinstance(B, Dense)):
        return kernel.matrix(A.dense(), B.dense())
    units = jnp.eye(A.matrix.shape[0], dtype=A.matrix.dtype)[:, None]
    products = lax.map(lambda unit: B.scores(A.adjoint(unit))[0], units, batch_size=16)
    return kernel.from_products(products, A.diagonal(), B.diagonal())


@jax.default_matmul_precision("highest")
def outputs(X: Rows, kernel: Kernel, vectors: Rows | None, terms: Array, bias: Array) -> Array:
    """Return raw scores (outputs, rows). `terms` are weights, or the vectors' coefficients."""
    rows = X if kernel.kind == "linear" else Dense(kernel_matrix(kernel, X, vectors))
    return rows.scores(terms.reshape(len(terms), -1).T) + jnp.reshape(bias, (-1, 1))
