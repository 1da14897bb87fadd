"""Scale features by what the training rows alone show."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from jaxsvm._data.blocks import Formula, Matrix, as_floats, evaluate, row_blocks
from jaxsvm._data.resident import Resident
from jaxsvm._data.validation import Data
from jaxsvm._runtime.hosts import Spread
from jaxsvm._train.settings import Settings

SCALES = (None, "standard", "minmax")


def check_scale(scale: Any, among: Iterable[Settings]) -> None:
    """Refuse an unknown `scale`, or one that these models cannot use."""
    if not isinstance(scale, str | None) or scale not in SCALES:
        raise ValueError(f"scale must be one of {SCALES}, not {scale!r}")
    if scale and any(settings.kernel == "precomputed" for settings in among):
        raise ValueError("scale is for features, and would spoil a precomputed kernel")


def scaled(data: Data, scale: str | None, weight: np.ndarray) -> Data:
    """Return all rows of the data, scaled as the rows with this training weight ask.

    Each data set of a stack has its own scaling. `gamma="scale"` sees the same rows as the scaling.
    """
    if scale is None:
        return data
    if data.stack > 1:
        sets = np.split(np.asarray(data.X), data.stack)
        X = np.concatenate([rescale(one, *learn_scaling(one, scale, weight)) for one in sets])
        return replace(data, X=X, training_weight=weight)
    scaling = learn_scaling(data.X, scale, weight)
    return replace(data, X=rescale(data.X, *scaling), scaling=scaling, training_weight=weight)


def learn_scaling(X: Matrix, scale: str, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's shift and factor. A constant one becomes 0; sparse ones do not shift.

    "minmax" maps the range to [−1, 1], and "standard" gives weighted mean 0 and variance 1.
    """
    low, high = np.full(X.shape[1], np.inf), np.full(X.shape[1], -np.inf)
    for block, _ in _blocks(X, weight):
        least, most = _range(block) if scipy.sparse.issparse(X) else evaluate(_range, block)
        low, high = (
            np.minimum(low, as_floats(least).ravel()),
            np.maximum(high, as_floats(most).ravel()),
        )
    shift, reach = low / 2 + high / 2, high / 2 - low / 2
    factor = np.divide(1, reach, out=np.zeros_like(reach), where=reach > np.finfo(float).tiny)
    if scale == "standard":  # moments are taken within [−1, 1], where no square overflows
        shift = shift + reach * _mean(_scaled, X, weight, shift, factor)
        variance = _mean(_squared, X, weight, shift, factor)
        factor = factor / np.sqrt(np.where(variance > 0, variance, 1))
    return np.zeros_like(shift) if scipy.sparse.issparse(X) else shift, factor


def rescale(X: Matrix, shift: np.ndarray, factor: np.ndarray) -> Matrix:
    """Return (X − shift) × factor in float64. Sparse rows stay sparse where nothing is shifted."""
    if isinstance(X, Resident):
        return replace(X, scaling=(shift, factor))
    if isinstance(X, Spread):
        return replace(X, local=rescale(X.local, shift, factor), dtype=np.dtype(np.float64))
    if scipy.sparse.issparse(X) and not shift.any():
        return scipy.sparse.csr_array((X.data * factor[X.indices], X.indices, X.indptr), X.shape)
    result = np.empty(X.shape)
    for rows in row_blocks(X):
        np.multiply(as_floats(X[rows]) - shift, factor, out=result[rows])
    return result


def _blocks(X: Matrix, weight: np.ndarray) -> Iterator[tuple[Matrix, np.ndarray]]:
    """Yield the rows that have weight, with their shares of it. Sparse rows come all at once."""
    share, sparse = weight / weight.sum(), scipy.sparse.issparse(X)
    for rows in [slice(None)] if sparse else row_blocks(X):
        if (used := share[rows] > 0).any():
            yield (X if sparse else X[rows])[used], share[rows][used]


def _mean(
    function: Formula,
    X: Matrix,
    weight: np.ndarray,
    shift: np.ndarray,
    factor: np.ndarray,
) -> np.ndarray:
    """Return each feature's weighted mean of function(x, shift, factor)."""
    mean = np.zeros(X.shape[1])
    for block, share in _blocks(X, weight):
        if not scipy.sparse.issparse(block):
            mean += evaluate(function, block, shift[None], factor[None], weights=share)
            continue
        columns, shares = block.indices, share.repeat(np.diff(block.indptr))
        values = function(block.data, shift[columns], factor[columns])
        has_zeros = np.bincount(columns, minlength=len(mean)) < len(share)
        zeros = (1 - np.bincount(columns, shares, len(mean))) * has_zeros
        mean += np.bincount(columns, shares * values, len(mean)) + zeros * function(
            0, shift, factor
        )
    return mean


def _range(block: Any) -> tuple[Any, Any]:
    return block.min(axis=0), block.max(axis=0)


def _scaled(x: Any, shift: Any, factor: Any) -> Any:
    return (x - shift) * factor


def _squared(x: Any, shift: Any, factor: Any) -> Any:
    return _scaled(x, shift, factor) ** 2
