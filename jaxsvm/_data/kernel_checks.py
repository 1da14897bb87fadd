"""Look at a sample of a kernel matrix before any solver relies on it."""

from dataclasses import dataclass
from enum import Enum, auto

import jax
import numpy as np
import scipy.linalg

from jaxsvm._core.kernels import Kernel, excess
from jaxsvm._data.blocks import Matrix, row_blocks
from jaxsvm._data.tiles import Tiles
from jaxsvm._runtime.devices import Placement, host_device
from jaxsvm._runtime.hosts import Spread

SAMPLE = 2048
DECIMALS = 6, 5, 4
"""A given matrix may have been rounded to so many."""
UNSEEN = 16
"""Values outside the sample are taken to be at most so many times larger."""
SINGLE_ROUNDING = 1e-6
"""What float32 may have done to the entries, as a share of the largest."""


class Definiteness(Enum):
    """In what sense a kernel is positive semidefinite."""

    PLAIN = auto()
    ROUNDED = auto()
    """It was, before its entries were rounded."""
    CENTRED = auto()
    """It is for coefficients that sum to 0, and an intercept allows no others."""
    NONE = auto()


@dataclass(frozen=True)
class Findings:
    """What a sample says of a kernel.

    Attributes:
        excess: What to add to |k(x, x)| and |k(z, z)|, for their product to bound k(x, z)².
    """

    definiteness: Definiteness = Definiteness.PLAIN
    excess: float = 0.0


class KernelError(ValueError):
    """A kernel gives no model with these numbers, though others in a grid may."""


def check_kernel(kernel: Kernel, X: Matrix) -> Findings:
    """Test a kernel on an even sample of the rows. Raise `ValueError` if it is not usable."""
    if kernel.kind in ("linear", "rbf"):
        return Findings()
    if kernel.kind == "precomputed":
        _check_square(X)
    known = kernel.proven or kernel.indefinite
    rows = np.arange(0, X.shape[0], -(-X.shape[0] // (64 if known else SAMPLE)))

    matrix = sample_matrix(kernel, X, rows)
    largest = np.abs(matrix).max()
    if not largest < 1e100:
        raise KernelError("the kernel overflows or gives NaN: scale the features or lower gamma")
    if np.abs(matrix - matrix.T).max() > 1e-4 * largest:
        raise ValueError("the kernel is not symmetric: k(x, z) must equal k(z, x)")
    if known:
        return Findings(Definiteness.PLAIN if kernel.proven else Definiteness.NONE)
    matrix = matrix[: len(rows), : len(rows)]
    definiteness = _definiteness(matrix, SINGLE_ROUNDING * largest, kernel.kind == "precomputed")
    if definiteness is Definiteness.PLAIN:
        return Findings()
    return Findings(definiteness, excess(matrix) * (1 if len(rows) == X.shape[0] else UNSEEN))


def _definiteness(matrix: np.ndarray, error: float, given: bool) -> Definiteness:
    """Classify a symmetric matrix, whose entries are off by about `error`."""

    def semidefinite(matrix: np.ndarray, error: float) -> bool:
        allowance = error * len(matrix) ** 0.5 + 1e-300  # the largest eigenvalue of such noise
        return not scipy.linalg.lapack.dpotrf(matrix + allowance * np.eye(len(matrix)))[1]

    if semidefinite(matrix, error):
        return Definiteness.PLAIN
    exact = (d for d in DECIMALS if np.allclose(matrix, matrix.round(d), SINGLE_ROUNDING / 8, 0))
    step = max((10.0**-decimals for decimals in exact if given), default=0)
    if step and semidefinite(matrix, error + step):
        return Definiteness.ROUNDED
    means = matrix.mean(axis=0)
    centred = matrix - means - means[:, None] + means.mean()
    return Definiteness.CENTRED if semidefinite(centred, error + step) else Definiteness.NONE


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
