"""Cross-validation folds."""

import numbers
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxsvm._data.resident import as_array
from jaxsvm._data.validation import Data

FOLDS = 5
"""The number of folds where the user gives none."""


@dataclass(frozen=True)
class Fold:
    """A fold as row numbers. Of the rows in and out of training, it keeps the shorter list.

    Attributes:
        held_out: The rows to score.
        listed: The training rows, with any repeats, or the others.
        complement: Whether `listed` holds the others.
    """

    held_out: np.ndarray
    listed: np.ndarray
    complement: bool

    @classmethod
    def on_all_rows(cls, held_out: np.ndarray) -> Fold:
        return cls(held_out, np.empty(0, int), True)

    def weight(self, sample_weight: np.ndarray) -> np.ndarray:
        """Return the training weight of each row."""
        counts = np.bincount(self.listed, minlength=len(sample_weight))
        return (1 - counts if self.complement else counts) * sample_weight


@dataclass(frozen=True)
class GroupFolds:
    """Asks for at most this many folds of whole groups, stratified by each group's first label."""

    count: int


def make_folds(cv: Any, data: Data, groups: Any = None) -> list[Fold]:
    """Return the folds. Only those that the user chose may lack a class in training.

    Args:
        cv: A number of folds, `GroupFolds`, a scikit-learn splitter, or (train, test) pairs.
        data: The data.
        groups: Passed on to `split`.
    """
    if isinstance(cv, GroupFolds):
        cv = _dealt(cv.count, data, groups)
    elif groups is not None and not hasattr(cv, "split"):
        raise ValueError("groups needs a splitter as cv, such as scikit-learn's GroupKFold")
    elif isinstance(cv, numbers.Integral):
        cv = _dealt(int(cv), data, None)
    elif hasattr(cv, "split") and not isinstance(cv, str):
        labels = data.classes[data.y] if len(data.classes) else data.y
        cv = cv.split(as_array(data.X), labels, groups)
    rows = np.arange(len(data.y))
    try:
        folds = [
            _fold(f"fold {number}", _rows(train, rows), _rows(test, rows), data)
            for number, (train, test) in enumerate(cv)
        ]
    except (TypeError, IndexError) as error:
        raise ValueError(
            f"cv must be a number, a splitter or pairs of row numbers: {error}"
        ) from None
    if not folds:
        raise ValueError("cv holds no folds")
    return folds


def _fold(name: str, train: np.ndarray, test: np.ndarray, data: Data) -> Fold:
    counts = np.bincount(train, minlength=len(data.y))
    weight, test = counts * data.weight, test[data.weight[test] > 0]
    if not weight.any() or not len(test):
        raise ValueError(f"{name} has no training rows or no held-out rows with weight")
    if _single_label(data) and len(present := np.flatnonzero(np.bincount(data.y, weight))) < 2:
        raise ValueError(
            f"{name} trains only on class {data.classes[present[0]].item()!r}: "
            "a classifier needs two"
        )
    if 2 * len(train) > len(counts) and counts.max() == 1:
        return Fold(test, np.flatnonzero(counts == 0), complement=True)
    return Fold(test, np.sort(train), complement=False)


def _dealt(count: int, data: Data, groups: Any) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Return so many stratified folds of rows, or at most so many of whole groups."""
    rows, by_rows = np.count_nonzero(data.weight), groups is None
    if count < 2 or (by_rows and count > rows):
        raise ValueError(f"cv must be between 2 and the {rows} rows, not {count}")
    if by_rows and _single_label(data) and any(lone := np.bincount(data.y, data.weight > 0) == 1):
        raise ValueError(
            f"class {data.classes[lone][0].item()!r} has one row, so a fold cannot train on it: "
            "give each class two rows, or a splitter as cv"
        )
    fold = deal_rows(count, data, data.weight, groups)
    return ((fold != number, fold == number) for number in np.unique(fold[data.weight > 0]))


def deal_rows(count: int, data: Data, weight: np.ndarray, groups: Any = None) -> np.ndarray:
    """Return each row's fold number, from at most so many folds of the rows with weight.

    Rows are dealt like cards, class by class, after a shuffle that is always the same and that the
    rows without weight do not change. Where there are several groups, whole groups are dealt, each
    in the class of its first row with weight.
    """
    cards, strata, kept = np.arange(len(weight)), _strata(data, weight), weight > 0
    if groups is not None:
        numbers = np.unique(np.asarray(groups).ravel(), return_inverse=True)[1]
        present, first = np.unique(numbers[kept], return_index=True)
        if len(present) > 1:
            of_groups = np.zeros(numbers.max() + 1)
            of_groups[present] = strata[kept][first]
            cards, strata, kept = numbers, of_groups, np.bincount(numbers, kept) > 0
    shuffle = np.zeros(len(kept), int)
    shuffle[kept] = np.random.default_rng(0).permutation(np.count_nonzero(kept))
    fold = np.empty(len(kept), int)
    fold[np.lexsort((shuffle, strata, ~kept))] = np.arange(len(kept)) % count
    return fold[cards]


def _strata(data: Data, weight: np.ndarray) -> np.ndarray:
    """Return each row's class, or of many labels the rarest that it has."""
    if not len(data.classes):
        return np.zeros(len(data.y))
    if not data.targets:
        return data.y
    by_rarity = data.y[:, np.argsort(data.y[weight > 0].sum(axis=0), kind="stable")]
    return np.where(by_rarity.any(axis=1), by_rarity.argmax(axis=1), data.targets)


def _single_label(data: Data) -> bool:
    return len(data.classes) > 0 and not data.targets


def _rows(chosen: Any, rows: np.ndarray) -> np.ndarray:
    chosen = np.asarray(chosen)
    return rows[chosen if chosen.size else []].ravel()
