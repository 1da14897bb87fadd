"""Scores of predictions. Higher is always better."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Outcome:
    """The truth, predictions, decision values and weights of some rows, with the sorted classes."""

    y: np.ndarray
    predicted: np.ndarray
    decisions: np.ndarray
    weight: np.ndarray
    classes: np.ndarray

    def mean(self, values: np.ndarray) -> float:
        return float(values @ self.weight / self.weight.sum())


Scoring = str | Callable[[np.ndarray, np.ndarray], float] | None


def _accuracy(o: Outcome) -> float:
    return o.mean(o.y == o.predicted)


def _balanced_accuracy(o: Outcome) -> float:
    totals = [
        (o.weight @ (o.y == c), o.weight @ ((o.y == c) & (o.predicted == c))) for c in o.classes
    ]
    return float(np.mean([right / total for total, right in totals if total]))


def _f1(o: Outcome) -> float:
    """F1 of the larger of two labels, or its mean over more classes."""
    scores = []
    for label in o.classes[1:] if len(o.classes) == 2 else o.classes:
        true, said = o.y == label, o.predicted == label
        if both := o.mean(true) + o.mean(said):
            scores.append(2 * o.mean(true & said) / both)
    return float(np.mean(scores or [0]))


def _roc_auc(o: Outcome) -> float:
    """The area for two classes, or the mean area of each class against the rest."""
    columns = o.decisions.reshape(len(o.y), -1).T
    areas = []
    for label, values in zip(o.classes[-len(columns) :], columns, strict=True):
        _, level = np.unique(values, return_inverse=True)
        up, down = (np.bincount(level, o.weight * side) for side in (o.y == label, o.y != label))
        if up.any() and down.any():
            areas.append(up @ (down.cumsum() - down / 2) / (up.sum() * down.sum()))
    if not areas:
        raise ValueError("roc_auc needs two classes among the scored rows: use fewer folds")
    return float(np.mean(areas))


def _r2(o: Outcome) -> float:
    error, variance = o.mean((o.y - o.predicted) ** 2), o.mean((o.y - o.mean(o.y)) ** 2)
    return 1 - error / variance if variance else float(error == 0)


_CLASSIFICATION = {
    "accuracy": _accuracy,
    "balanced_accuracy": _balanced_accuracy,
    "f1": _f1,
    "roc_auc": _roc_auc,
}
_REGRESSION: dict[str, Callable[[Outcome], float]] = {
    "r2": _r2,
    "neg_mean_squared_error": lambda o: -o.mean((o.y - o.predicted) ** 2),
    "neg_mean_absolute_error": lambda o: -o.mean(np.abs(o.y - o.predicted)),
}


def scorer(scoring: Scoring, regression: bool) -> Callable[[Outcome], float]:
    """Return the score with this name, or wrap a function of (y_true, y_predicted)."""
    if callable(scoring):
        return lambda o: float(scoring(o.y, o.predicted))
    known = _REGRESSION if regression else _CLASSIFICATION
    name = next(iter(known)) if scoring is None else scoring
    if not isinstance(name, str) or name not in known:
        raise ValueError(f"scoring must be a function or one of {list(known)}, not {scoring!r}")
    return known[name]
