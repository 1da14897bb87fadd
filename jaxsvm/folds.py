"""Cross-validation folds."""

import numbers
from typing import Any

import numpy as np

from jaxsvm.inputs import Data


def make_folds(cv: Any, data: Data, groups: Any = None) -> tuple[np.ndarray, list[np.ndarray]]:
    """Return the training weights of each fold, and its held-out rows.

    Args:
        cv: A number of folds, an object with scikit-learn's `split`, or (train, test) pairs.
        data: The data.
        groups: Passed on to `split`.
    """
    rows = len(data.y)
    if groups is not None and not hasattr(cv, "split"):
        raise ValueError("groups needs a splitter as cv, such as scikit-learn's GroupKFold")
    if isinstance(cv, numbers.Integral):
        cv = _dealt(int(cv), data)
    elif hasattr(cv, "split") and not isinstance(cv, str):
        cv = cv.split(data.X, data.classes[data.y] if len(data.classes) else data.y, groups)
    try:
        pairs = [(_rows(train, rows), _rows(test, rows)) for train, test in cv]
    except (TypeError, IndexError) as error:
        raise ValueError(
            f"cv must be a number, a splitter or pairs of row numbers: {error}"
        ) from None
    if not pairs:
        raise ValueError("cv holds no folds")
    weights = np.array([np.bincount(train, minlength=rows) * data.weight for train, _ in pairs])
    for number, (weight, (_, test)) in enumerate(zip(weights, pairs, strict=True)):
        if not weight.any() or not data.weight[test].any():
            raise ValueError(f"fold {number} has no training rows or no held-out rows with weight")
        if len(data.classes):
            lost = np.setdiff1d(data.y[data.weight > 0], data.y[weight > 0])
            if len(lost):
                raise ValueError(
                    f"fold {number} has no training row of class {data.classes[lost[0]].item()!r}: "
                    "use stratified folds, and at least two rows of each class"
                )
    return weights, [test[data.weight[test] > 0] for _, test in pairs]


def _dealt(count: int, data: Data) -> list[tuple[np.ndarray, np.ndarray]]:
    """Deal the rows out like cards, class by class, after a shuffle that is always the same."""
    rows = len(data.y)
    if not 2 <= count <= np.count_nonzero(data.weight):
        raise ValueError(
            f"cv must be between 2 and the {np.count_nonzero(data.weight)} rows, not {count}"
        )
    strata = data.y if len(data.classes) else np.zeros(rows)
    order = np.lexsort((np.random.default_rng(0).permutation(rows), strata, data.weight == 0))
    fold = np.empty(rows, int)
    fold[order] = np.arange(rows) % count
    return [(fold != number, fold == number) for number in range(count)]


def _rows(chosen: Any, rows: int) -> np.ndarray:
    chosen = np.asarray(chosen)
    return np.arange(rows)[chosen if chosen.size else []].ravel()
