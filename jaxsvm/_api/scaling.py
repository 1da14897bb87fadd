"""Scale features by what the training rows alone show."""

import math
from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy.sparse
from numpy.typing import DTypeLike

from jaxsvm._data.blocks import BLOCK_ENTRIES, Matrix, as_floats, row_blocks
from jaxsvm._data.columns import column_means, column_ranges
from jaxsvm._data.resident import Resident
from jaxsvm._data.validation import Data
from jaxsvm._runtime.hosts import Spread
from jaxsvm._train.plan import densified
from jaxsvm._train.settings import Settings

SCALES = (None, "standard", "minmax")
FLOAT64_ROUNDING = 1024 * np.finfo(np.float64).eps
"""A feature whose range is at most this share of its size varies only by rounding."""
FLOAT32_ROUNDING = 8 * np.finfo(np.float32).eps
"""The same for values that stem from float32, where real differences are fewer steps apart."""
DIGITS = 12
"""A value of at most so many decimal digits was written down, and not rounded."""
RESIDUE_BITS = 8
"""What cancellation leaves of a zero, as in 0.1 + 0.2 − 0.3, has at most this many bits."""


def check_scale(scale: Any, among: Iterable[Settings]) -> None:
    """Refuse an unknown `scale`, or one that these models cannot use."""
    if not isinstance(scale, str | None) or scale not in SCALES:
        raise ValueError(f"scale must be one of {SCALES}, not {scale!r}")
    if scale and any(settings.kernel == "precomputed" for settings in among):
        raise ValueError("scale is for features, and would spoil a precomputed kernel")


def shiftable(X: Matrix, among: Collection[Settings]) -> Matrix:
    """Return rows that are to be scaled: as dense ones, if these models depend on the shift."""
    if not scipy.sparse.issparse(X) or all(one.centres_rows(sparse=False) for one in among):
        return X
    if densified(X.shape[0], X.shape[1], X.nnz, linear=False):
        return X.toarray()
    # The shift changes the steps of an Optax solver, but not its optimum.
    if all(replace(one, solver=None).centres_rows(sparse=False) for one in among):
        return X
    raise ValueError(
        "scaling cannot shift wide sparse rows, and this model depends on that shift: use "
        "kernel='rbf' or a linear model with an intercept, pass dense rows, or scale them "
        "yourself, as with scikit-learn's MaxAbsScaler"
    )


def scaled(data: Data, scale: str | None, weight: np.ndarray) -> Data:
    """Return all rows of the data, scaled as the rows with this training weight ask.

    Each data set of a stack has its own scaling. Sparse rows are not shifted, so they stay sparse.
    `gamma="scale"` sees the same rows as the scaling, and sees them shifted.
    """
    if scale is None:
        return data
    data = replace(data, training_weight=weight)
    if data.stack > 1:
        sets = np.split(np.asarray(data.X), data.stack)
        X = np.concatenate([rescale(one, *learn_scaling(one, scale, weight)) for one in sets])
        return replace(data, X=X)
    shift, factor = learn_scaling(data.X, scale, weight)
    if scipy.sparse.issparse(data.X):
        data, shift = replace(data, skipped_shift=shift * factor), np.zeros_like(shift)
    return replace(data, X=rescale(data.X, shift, factor), scaling=(shift, factor))


def learn_scaling(X: Matrix, scale: str, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each feature's shift and factor. One that is constant to rounding becomes 0.

    "minmax" maps the range to [−1, 1], and "standard" gives weighted mean 0 and variance 1.
    """
    low, high = column_ranges(X, weight)
    shift, reach = low / 2 + high / 2, high / 2 - low / 2
    varies = reach > np.finfo(float).tiny
    close = varies & (reach <= FLOAT32_ROUNDING * np.maximum(abs(shift), 1))
    varies[close] = [not _differ_by_rounding(*ends) for ends in np.c_[low, high][close].tolist()]
    factor = np.divide(1, reach, out=np.zeros_like(reach), where=varies)
    if scale == "standard":  # moments are taken within [−1, 1], where no square overflows
        shift = shift + reach * column_means(_scaled, X, weight, shift, factor)
        variance = column_means(_squared, X, weight, shift, factor)
        factor = factor / np.sqrt(np.where(variance > 0, variance, 1))
    return shift, factor


def rescale(X: Matrix, shift: np.ndarray, factor: np.ndarray) -> Matrix:
    """Return (X − shift) × factor in float64. Sparse rows stay sparse where nothing is shifted."""
    if isinstance(X, Resident):
        return replace(X, scaling=(shift, factor))
    if isinstance(X, Spread):
        return replace(X, local=rescale(X.local, shift, factor), dtype=np.dtype(np.float64))
    if scipy.sparse.issparse(X) and not shift.any():
        return scipy.sparse.csr_array((X.data * factor[X.indices], X.indices, X.indptr), X.shape)
    rows = _ScaledRows(X if scipy.sparse.issparse(X) else np.asarray(X), shift, factor)
    return rows if rows.size > BLOCK_ENTRIES else rows[:]


@dataclass(frozen=True)
class _ScaledRows:
    """Rows on the host that are scaled as they are read, so that X is never copied whole."""

    X: Matrix
    shift: np.ndarray
    factor: np.ndarray
    dtype = np.dtype(np.float64)

    @property
    def shape(self) -> tuple[int, int]:
        return self.X.shape

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    def __getitem__(self, rows: slice | np.ndarray) -> np.ndarray:
        block = self.X[rows]
        result = np.empty(block.shape)
        for part in row_blocks(block):
            np.subtract(as_floats(block[part]), self.shift, out=result[part])
            result[part] *= self.factor
        return result

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


def _differ_by_rounding(low: float, high: float) -> bool:
    """Say whether rounding alone may have put the ends of a range apart.

    The values decide and not their type, as float32 is often widened before it gets here.
    """
    computed = [end for end in (low, high) if not _is_exact(end)]
    size = max(abs(low), abs(high))
    if _has_bits(low, RESIDUE_BITS) and _has_bits(high, RESIDUE_BITS):
        size = max(size, 1)  # that of the terms that cancelled
    single = any(_has_bits(end, np.finfo(np.float32).nmant + 1) for end in computed)
    share = FLOAT32_ROUNDING if single else FLOAT64_ROUNDING
    return bool(computed and high - low <= share * size)


def _is_exact(value: float) -> bool:
    """Say whether a value looks counted or written down, as dates and readings are."""
    return (value.is_integer() and math.ulp(value) <= 1) or value == float(f"{value:.{DIGITS}g}")


def _has_bits(value: float, bits: int) -> bool:
    return math.ldexp(math.frexp(value)[0], bits).is_integer()


def _scaled(x: Matrix, shift: np.ndarray, factor: np.ndarray) -> Matrix:
    return (x - shift) * factor


def _squared(x: Matrix, shift: np.ndarray, factor: np.ndarray) -> Matrix:
    return _scaled(x, shift, factor) ** 2
