"""Passes over a large host matrix, a block of rows at a time, so that none copies it whole."""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import scipy.sparse

from jaxsvm._runtime import limits

Matrix = Any
"""A NumPy array, a JAX array or a SciPy CSR array."""

BLOCK_ENTRIES = 2**19
CORES = limits.cores()


def row_blocks(X: Matrix) -> list[slice]:
    """Cut the rows into blocks of a few megabytes."""
    size = max(1, BLOCK_ENTRIES // max(1, X.shape[1]))
    return [slice(start, start + size) for start in range(0, X.shape[0], size)]


def in_parallel(work: Callable[[slice], Any], blocks: list[slice]) -> Iterable[Any]:
    """Apply a NumPy function to each block, on all cores where there are many blocks."""
    if len(blocks) < 4:
        return [work(block) for block in blocks]
    with ThreadPoolExecutor(min(8, CORES)) as threads:
        return list(threads.map(work, blocks))


def as_floats(block: Matrix) -> np.ndarray:
    """Return a block as a dense float64 array."""
    return np.asarray(block.toarray() if scipy.sparse.issparse(block) else block, np.float64)


def times(X: Matrix, weights: np.ndarray) -> np.ndarray:
    """Return X @ weights in float64."""
    if scipy.sparse.issparse(X) or X.size <= BLOCK_ENTRIES:
        return X @ weights if scipy.sparse.issparse(X) else as_floats(X) @ weights
    result = np.empty((X.shape[0], weights.shape[1]))
    for rows in row_blocks(X):
        np.matmul(as_floats(X[rows]), weights, out=result[rows])
    return result


def gather(
    X: Matrix, rows: np.ndarray, offset: np.ndarray, width: int, dtype: np.dtype
) -> np.ndarray:
    """Return X[rows] − offset, padded with zero columns, in memory that JAX can adopt as it is.

    The subtraction comes before the rounding to `dtype`, so a large offset costs no digits.
    """
    size = len(rows) * width * dtype.itemsize
    memory = np.zeros(size + 64, np.uint8)
    start = -memory.ctypes.data % 64
    result = memory[start : start + size].view(dtype).reshape(len(rows), width)
    whole = len(rows) == X.shape[0] and bool((rows == np.arange(len(rows))).all())
    exact = X.dtype == dtype or X.dtype.itemsize < dtype.itemsize
    shift = offset.astype(dtype) if exact and (offset.astype(dtype) == offset).all() else offset

    def fill(block: slice) -> None:
        part = X[block if whole else rows[block]]
        with np.errstate(over="ignore"):  # what overflows float32 is solved again in float64
            np.subtract(
                part.toarray() if scipy.sparse.issparse(part) else part,
                shift,
                out=result[block, : X.shape[1]],
            )

    in_parallel(fill, row_blocks(result))
    return result


def row_squares(X: Matrix, rows: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Return the squared length of each of some rows. Dense ones are measured from an offset."""
    if scipy.sparse.issparse(X):
        return X.astype(np.float64, copy=False).power(2).sum(axis=1)[rows]

    def measure(block: slice) -> np.ndarray:
        part = np.subtract(X[rows[block]], offset, dtype=np.float64)
        return np.einsum("nd,nd->n", part, part)

    blocks = row_blocks(np.broadcast_to(0, (len(rows), X.shape[1])))
    return np.concatenate([np.zeros(0), *in_parallel(measure, blocks)])


def middle(X: Matrix, rows: np.ndarray) -> np.ndarray:
    """Return a point amid some rows: the mean of an even sample, in float32 where that is exact."""
    count = np.clip(BLOCK_ENTRIES // X.shape[1], 64, 512)
    sample = as_floats(X[rows[:: max(1, len(rows) // count)]])
    mean = sample[0] + (sample - sample[0]).mean(axis=0)  # exact for a constant column
    return mean.astype(np.float32).astype(np.float64) if X.dtype.itemsize <= 4 else mean


def centre_full_columns(X: Matrix) -> tuple[Matrix, np.ndarray]:
    """Centre the columns of a CSR matrix that every row stores. Return it, and their means."""
    full = np.bincount(X.indices, minlength=X.shape[1]) == X.shape[0]
    if not full.any():
        return X, np.zeros(X.shape[1])
    offset = full * np.bincount(X.indices, X.data, X.shape[1]) / X.shape[0]
    shifted = X.data - offset[X.indices], X.indices, X.indptr
    return scipy.sparse.csr_array(shifted, shape=X.shape), offset


def interleaved(rows: np.ndarray) -> np.ndarray:
    """Scatter row numbers evenly, by the golden ratio. Any two always keep the same order.

    Sorted by class, the rows' coefficients would cancel only at the end of each kernel sum, and
    its rounding would be many times larger.
    """
    return rows[np.argsort(rows * (1 + 5**0.5) / 2 % 1)]


def padded_width(width: int, widths: tuple[int, ...]) -> int:
    """Return the first of some rising widths that is enough, or else the width itself."""
    return next((one for one in widths if one >= width), width)


def rounded_up(size: int, steps: int = 4) -> int:
    """Round a size up to one of `steps` values in its octave, so that like sizes share code."""
    unit = max(1, 2 ** int(math.log2(max(size, 1))) // steps)
    return -(-size // unit) * unit
