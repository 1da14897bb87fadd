"""Look at a sample of a kernel matrix before any solver relies on it."""

import jax
import numpy as np
import scipy.linalg

from jaxsvm._core.kernels import Kernel
from jaxsvm._data.blocks import Matrix, row_blocks
from jaxsvm._data.tiles import Tiles
from jaxsvm._runtime.devices import Placement, host_device
from jaxsvm._runtime.hosts import Spread

SAMPLE = 2048


class KernelError(ValueError):
    """A kernel gives no model with these numbers, though others in a grid may."""


def check_kernel(kernel: Kernel, X: Matrix) -> None:
    """Raise `ValueError` where a kernel overflows, or is plainly not positive semidefinite.

    RBF and linear kernels always are. The others are tested on an even sample of the rows.
    """
    if kernel.kind in ("linear", "rbf"):
        return
    if kernel.kind == "precomputed":
        _check_square(X)
    rows = np.arange(0, X.shape[0], -(-X.shape[0] // (64 if kernel.proven else SAMPLE)))

    matrix = sample_matrix(kernel, X, rows)
    largest = np.abs(matrix).max()
    if not largest < 1e100:
        raise KernelError("the kernel overflows or gives NaN: scale the features or lower gamma")
    if np.abs(matrix - matrix.T).max() > 1e-4 * largest:
        raise ValueError("the kernel is not symmetric: k(x, z) must equal k(z, x)")
    allowance = 1e-6 * largest * len(rows) ** 0.5 + 1e-300  # float32 rounding in the entries
    if scipy.linalg.lapack.dpotrf(matrix + allowance * np.eye(len(matrix)))[1]:
        raise KernelError(
            "the kernel is not positive semidefinite, so the SVM has no optimum to prove. "
            "Use coef0 ≥ 0, or clip the negative eigenvalues of a precomputed matrix"
        )


def sample_matrix(kernel: Kernel, X: Matrix, rows: np.ndarray) -> np.ndarray:
    """Return the float64 kernel matrix of a few rows, repeated until there are 64."""
    rows = np.resize(rows, max(64, len(rows)))
    if kernel.kind != "precomputed":
        X, rows = X[rows], np.arange(len(rows))
    host = Placement.choose([host_device()], None, None)
    with jax.enable_x64(True), jax.default_device(host.devices[0]):
        return np.asarray(Tiles.of(kernel, X, np.dtype(float)).gram(X, rows, host))


def _check_square(X: Matrix) -> None:
    if isinstance(X, Spread):
        raise ValueError("a precomputed kernel needs one process: pass devices=jax.local_devices()")
    if X.shape[0] != X.shape[1]:
        raise ValueError(f"a precomputed kernel matrix must be square, not {X.shape}")
    largest = max(float(X.max()), -float(X.min()))
    for rows in row_blocks(X):
        if abs(X[rows].astype(np.float64) - X[:, rows].T).max() > 1e-4 * largest:
            raise ValueError("a precomputed kernel matrix must be symmetric")
