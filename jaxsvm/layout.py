"""Choose how some rows of X are represented, padded and placed."""

from collections.abc import Sequence

import jax
import numpy as np
import scipy.sparse

from jaxsvm.blocks import Matrix, interleaved, rounded_up
from jaxsvm.hosts import Spread
from jaxsvm.kernels import Kernel
from jaxsvm.placement import Placement
from jaxsvm.settings import Settings
from jaxsvm.solvers.descent import Descent
from jaxsvm.spaces import KernelSpace, Space


def compact(X: Matrix, linear: bool) -> Matrix:
    """Make narrow sparse data dense, where that is faster and costs little."""
    if not scipy.sparse.issparse(X):
        return X
    entries = X.shape[0] * X.shape[1]
    if entries <= 2 * X.nnz or (
        X.shape[1] <= 512 and entries <= max((12 if linear else 32) * X.nnz, 2**20)
    ):
        exact = (X.data.astype(np.float32) == X.data).all()
        return X.astype(np.float32 if exact else np.float64).toarray()
    return X


def lay_out(
    X: Matrix,
    rows: np.ndarray,
    sizes: Sequence[int],
    lanes: int,
    settings: Settings,
    kernel: Kernel,
    placement: Placement,
) -> tuple[Space, Placement]:
    """Return the space for some rows, and the devices for it.

    Args:
        X: The data.
        rows: The rows.
        sizes: The numbers of rows of all the problems that make up one model.
        lanes: How many lanes will run on these rows.
        settings: Those of any of the lanes.
        kernel: Their kernel.
        placement: The devices on offer.
    """
    sparse, linear, certified = (
        scipy.sparse.issparse(X),
        kernel.kind == "linear",
        not settings.solver,
    )
    # Wide rows are solved through their inner products, so that no step carries long weights.
    wide = X.shape[1] > max(256, len(rows) / 4 if sparse else len(rows))
    dual = not linear or (wide and certified and settings.penalty == "l2")
    tabled = not linear or (dual and len(rows) <= 4096)
    shiftable = linear and settings.fit_intercept and settings.task != "one_class"
    centred = shiftable and not isinstance(settings.solver, Descent)
    centred |= kernel.kind == "rbf" and not sparse

    # Like sizes are padded to the same size, so that they share a compiled program.
    size = max(sizes) if 1.5 * len(rows) >= max(sizes) else rounded_up(len(rows), 1)
    if size <= 2048 and certified:
        size = max(64, rounded_up(size, 1 if size <= 256 else 4))
    if tabled and isinstance(X, jax.Array | Spread):  # any row may meet any other
        X = np.asarray(X[:])
    entries = size**2 if tabled else size * X.shape[1]
    placement = placement.arrange(4 * entries, lanes, tabled or not sparse, isinstance(X, Spread))
    if dual and certified and not isinstance(X, Spread):
        rows = interleaved(rows)
    shares = X.shares(rows) if isinstance(X, Spread) else [rows]
    if isinstance(X, Spread):  # a process pads with a row of its own, even one that is not in use
        size, fillers = max(map(len, shares)), list(X.starts[:-1, None])
    else:
        fillers = shares
    unit = placement.row_shares // len(shares)
    size = -(-size // unit) * unit
    padded = [
        np.r_[own, np.resize(extra, size - len(own))]
        for own, extra in zip(shares, fillers, strict=True)
    ]
    real = np.concatenate([np.arange(size) < len(own) for own in shares])
    if tabled:
        return KernelSpace(X, np.concatenate(padded), real, centred, dual, False, kernel), placement
    return Space(X, np.concatenate(padded), real, centred, dual, certified), placement
