"""Statistics of each column over the rows that have weight, without a copy of dense rows."""

from collections.abc import Iterator

import numpy as np
import scipy.sparse

from jaxsvm._data.blocks import Formula, Matrix, as_floats, evaluate, row_blocks


def column_ranges(X: Matrix, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column's smallest and largest value."""
    low, high = np.full(X.shape[1], np.inf), np.full(X.shape[1], -np.inf)
    for block, _ in _blocks(X, weight):
        least, most = _range(block) if scipy.sparse.issparse(X) else evaluate(_range, block)
        low = np.minimum(low, as_floats(least).ravel())
        high = np.maximum(high, as_floats(most).ravel())
    return low, high


def column_means(
    function: Formula, X: Matrix, weight: np.ndarray, *parameters: np.ndarray
) -> np.ndarray:
    """Return each column's weighted mean of function(x, *parameters).

    Each parameter has an entry for each column.
    """
    width = X.shape[1]
    mean = np.zeros(width)
    for block, share in _blocks(X, weight):
        if not scipy.sparse.issparse(block):
            mean += evaluate(function, block, *(one[None] for one in parameters), weights=share)
            continue
        columns, shares = block.indices, share.repeat(np.diff(block.indptr))
        values = function(as_floats(block.data), *(one[columns] for one in parameters))
        has_zeros = np.bincount(columns, minlength=width) < len(share)
        zeros = (1 - np.bincount(columns, shares, width)) * has_zeros
        mean += np.bincount(columns, shares * values, width) + zeros * function(0, *parameters)
    return mean


def variance(X: Matrix, weight: np.ndarray, shift: np.ndarray) -> float:
    """Return the weighted variance of all entries of X − shift."""
    mean = column_means(_deviation, X, weight, shift).mean()
    return float(column_means(_squared_deviation, X, weight, shift + mean).mean())


def _blocks(X: Matrix, weight: np.ndarray) -> Iterator[tuple[Matrix, np.ndarray]]:
    """Yield the rows that have weight, with their shares of it. Sparse rows come all at once."""
    share, sparse = weight / weight.sum(), scipy.sparse.issparse(X)
    for rows in [slice(None)] if sparse else row_blocks(X):
        if (used := share[rows] > 0).any():
            block = X if sparse else X[rows]
            yield block if used.all() else block[used], share[rows][used]


def _range(block: Matrix) -> tuple[Matrix, Matrix]:
    return block.min(axis=0), block.max(axis=0)


def _deviation(x: Matrix, centre: np.ndarray) -> Matrix:
    return x - centre


def _squared_deviation(x: Matrix, centre: np.ndarray) -> Matrix:
    return (x - centre) ** 2
