"""Matrices that have a Cholesky factor if a kernel's is positive semidefinite but for rounding.

The functions take NumPy and JAX arrays alike.
"""

from typing import Any

ASYMMETRY = 1e-4
"""What rounding excuses between k(x, z) and k(z, x), as a share of the largest entry."""
SINGLE_ERROR, DOUBLE_ERROR = 1e-6, 1e-14
"""The relative error of an entry that was computed in float32, and in float64."""
HIDDEN_ERROR = 1e-3
"""Entries that are no float32 numbers are off by at most this share of their row's spread."""
NEIGHBOURS = 15
"""A row's spread is its median squared distance from so many others."""


def excused(matrix: Any, step: float = 0) -> Any:
    """Raise the diagonal by the largest eigenvalue that rounding errors can be expected to have.

    Each row has its own share, so a huge entry or a large constant excuses nothing elsewhere.
    Entries that are no float32 numbers may still stem from some, but only a little of the
    rows' spread is excused for that. `step` is the last decimal, if the entries were rounded to it.
    """
    xp, sizes = matrix.__array_namespace__(), abs(matrix.diagonal())
    single, spreads = (matrix.astype("float32") == matrix).all(), _spreads(matrix)
    most = xp.where(single, xp.inf, HIDDEN_ERROR * spreads + DOUBLE_ERROR * sizes)
    errors = xp.minimum(SINGLE_ERROR * (spreads + sizes), most)
    raised = (errors + step) * len(matrix) ** 0.5 + xp.finfo(matrix.dtype).tiny ** 0.5
    return matrix + xp.diag(raised.astype(matrix.dtype))


def anchored(matrix: Any) -> Any:
    """Return a matrix that is definite if this one is so for coefficients that sum to 0.

    It is the kernel of the rows' differences from the most central one. A mean would carry one
    row's huge entries into all the others.
    """
    xp, anchor = matrix.__array_namespace__(), _spreads(matrix).argmin()
    differences = matrix - matrix[anchor][None]
    own = (xp.arange(len(matrix)) == anchor).astype(matrix.dtype)
    return differences - differences[:, anchor][:, None] + xp.diag(own)


def _spreads(matrix: Any) -> Any:
    diagonal, some = matrix.diagonal(), slice(None, None, -(-len(matrix) // NEIGHBOURS))
    distances = diagonal[:, None] + diagonal[None, some] - 2 * matrix[:, some]
    return matrix.__array_namespace__().median(abs(distances), axis=1)
