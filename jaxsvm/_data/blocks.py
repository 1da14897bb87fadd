"""Passes over a large matrix where it lies, a block of rows at a time, so that none copies it."""

import math
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
import scipy.sparse

from jaxsvm._data.resident import Resident
from jaxsvm._runtime import limits
from jaxsvm._runtime.hosts import Spread

Matrix = Any
"""A NumPy array, a JAX array, a SciPy CSR array or `Resident` rows."""
Formula = Callable[..., Any]
"""A function at the top of a module, which takes NumPy and JAX arrays alike."""

BLOCK_ENTRIES, RESIDENT_BLOCK_ENTRIES = 2**19, 2**25
ALIGNMENT = 64
CORES = limits.cores()


def row_blocks(X: Matrix, count: int | None = None) -> list[slice]:
    """Cut the rows, or so many like them, into blocks that suit the side where X lies."""
    entries = RESIDENT_BLOCK_ENTRIES if isinstance(X, Resident) else BLOCK_ENTRIES
    return blocks_of(X.shape[0] if count is None else count, X.shape[1], entries)


def blocks_of(count: int, width: int, entries: int = BLOCK_ENTRIES) -> list[slice]:
    """Cut so many rows of a width into blocks of at most so many entries, or of one row."""
    size = max(1, entries // max(1, width))
    return [slice(start, start + size) for start in range(0, count, size)]


def in_parallel(work: Callable[[slice], Any], blocks: list[slice]) -> Iterable[Any]:
    """Apply a NumPy function to each block, on all cores where there are many blocks."""
    if len(blocks) < 4:
        return [work(block) for block in blocks]
    with ThreadPoolExecutor(min(8, CORES)) as threads:
        return list(threads.map(work, blocks))


def as_floats(block: Matrix) -> np.ndarray:
    """Return a block as a dense float64 array."""
    return np.asarray(block.toarray() if scipy.sparse.issparse(block) else block, np.float64)


def evaluate(function: Formula, block: Matrix, *arguments: Any, weights: Any = None) -> Any:
    """Return function(block in float64, *arguments), times any weights (…, rows) on its left.

    On a device, some rows are read twice. They get no weight, and their own values come last.
    """
    if not isinstance(block, Resident) or block.quicker_on_host:
        return _weighted(as_floats(block), weights, arguments, formula=function)
    padded = block.padded()
    if weights is not None:
        extra = np.zeros((*weights.shape[:-1], padded.shape[0] - block.shape[0]))
        weights = np.concatenate([weights, extra], axis=-1)
    return jax.device_get(padded.compute(_weighted, weights, arguments, formula=function))


def map_rows(function: Formula, X: Matrix, rows: np.ndarray, *arguments: Any) -> np.ndarray:
    """Return what a function gives for each of some rows."""
    blocks = (rows[block] for block in row_blocks(X, len(rows)))
    return np.concatenate([evaluate(function, X[own], *arguments)[: len(own)] for own in blocks])


def times(X: Matrix, weights: np.ndarray) -> np.ndarray:
    """Return X @ weights in float64."""
    if isinstance(X, Resident) and X.size:
        return map_rows(shifted_times, X, np.arange(X.shape[0]), np.zeros(X.shape[1]), weights)
    if scipy.sparse.issparse(X) or X.size <= BLOCK_ENTRIES:
        return X @ weights if scipy.sparse.issparse(X) else as_floats(X) @ weights
    result = np.empty((X.shape[0], weights.shape[1]))
    for rows in row_blocks(X):
        np.matmul(as_floats(X[rows]), weights, out=result[rows])
    return result


def aligned(make: Callable[..., np.ndarray], shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """Return `np.zeros` or `np.empty` in memory that JAX can adopt as it is."""
    size = math.prod(shape) * dtype.itemsize
    memory = make(size + ALIGNMENT, np.uint8)
    start = -memory.ctypes.data % ALIGNMENT
    return memory[start : start + size].view(dtype).reshape(shape)


def gather(X: Matrix, rows: np.ndarray, offset: np.ndarray, width: int, dtype: np.dtype) -> Any:
    """Return X[rows] − offset, padded with zero columns, in memory that JAX can adopt as it is.

    The subtraction comes before the rounding to `dtype`, so a large offset costs no digits.
    """
    if isinstance(X, Resident):
        return X[rows].gather(offset, width, dtype)
    result = aligned(np.zeros, (len(rows), width), dtype)
    exact = X.dtype == dtype or X.dtype.itemsize < dtype.itemsize
    shift = offset.astype(dtype) if exact and (offset.astype(dtype) == offset).all() else offset

    def fill(block: slice) -> None:
        part = take_rows(X, rows[block])
        with np.errstate(over="ignore"):  # what overflows float32 is solved again in float64
            np.subtract(
                part.toarray() if scipy.sparse.issparse(part) else part,
                shift,
                out=result[block, : X.shape[1]],
            )

    in_parallel(fill, row_blocks(result))
    return result


def take_rows(X: Matrix, rows: np.ndarray) -> Matrix:
    """Return X[rows], without a copy of dense rows that follow one another."""
    consecutive = len(rows) and rows[0] >= 0 and (np.diff(rows) == 1).all()
    if not consecutive:
        return X[rows]
    whole = len(rows) == X.shape[0] and not isinstance(X, Spread)  # its rows must be fetched
    return X if whole else X[rows[0] : rows[-1] + 1]


def row_squares(X: Matrix, rows: np.ndarray, offset: np.ndarray) -> np.ndarray:
    """Return the squared length of each of some rows. Dense ones are measured from an offset."""
    if scipy.sparse.issparse(X):
        return X.astype(np.float64, copy=False).power(2).sum(axis=1)[rows]
    if isinstance(X, Resident) and len(rows):
        return map_rows(squared_distances, X, rows, offset)

    def measure(block: slice) -> np.ndarray:
        part = np.subtract(take_rows(X, rows[block]), offset, dtype=np.float64)
        return np.einsum("nd,nd->n", part, part)

    return np.concatenate([np.zeros(0), *in_parallel(measure, row_blocks(X, len(rows)))])


def sample_mean(X: Matrix, rows: np.ndarray) -> np.ndarray:
    """Return a point amid some rows: the mean of an even sample, in float32 where that is exact."""
    count = np.clip(BLOCK_ENTRIES // X.shape[1], 64, 512)
    mean = evaluate(_mean, X[rows[:: max(1, len(rows) // count)]])
    return mean.astype(np.float32).astype(np.float64) if X.dtype.itemsize <= 4 else mean


def shifted(block: Any, offset: Any) -> Any:
    return block - offset[None]


def shifted_times(block: Any, offset: Any, weights: Any) -> Any:
    return shifted(block, offset) @ weights


def squared_distances(block: Any, offset: Any) -> Any:
    return (shifted(block, offset) ** 2).sum(axis=1)


def _mean(block: Any) -> Any:
    return block[0] + shifted(block, block[0]).mean(axis=0)  # exact for a constant column


def _weighted(block: Any, weights: Any, arguments: Any, formula: Formula) -> Any:
    values = formula(block.astype(np.float64, copy=False), *arguments)
    return values if weights is None else weights @ values


def interleaved(rows: np.ndarray) -> np.ndarray:
    """Scatter row numbers evenly, by the golden ratio. Any two always keep the same order.

    Sorted by class, the rows' coefficients would cancel only at the end of each kernel sum, and
    its rounding would be many times larger.
    """
    return rows[np.argsort(rows * (1 + 5**0.5) / 2 % 1)]
