"""One score from those of several folds, some of which may not define it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from jaxsvm._api.scoring import Outcome, Score, UndefinedScoreError
from jaxsvm._runtime.thread_warnings import filtered


@dataclass(frozen=True)
class Pooling:
    """What the folds hold out, and so how their scores combine.

    A score is the mean over the folds. Where a fold cannot define it, it is the `pooled_score` if
    there is one, and otherwise the mean over the folds that define it.

    Attributes:
        varied: For each fold, whether its held-out rows differ in y.
        incomplete: For each of several folds, whether they lack a class, or a target is constant.
        classes: How many classes there are. Regression has none.
    """

    varied: np.ndarray
    incomplete: np.ndarray
    classes: int

    @classmethod
    def of(cls, held_out: Iterable[np.ndarray], classes: int) -> Pooling:
        """Take the y of each fold's held-out rows with weight, and the number of classes."""
        ordered = (np.sort(y, axis=0) for y in held_out)
        distinct = np.array([np.ravel(1 + (y[1:] != y[:-1]).sum(axis=0)) for y in ordered])
        incomplete = (distinct.min(axis=1) < max(classes, 2)) & (len(distinct) > 1)
        return cls(distinct.max(axis=1) > 1, incomplete, classes)

    def may_pool(self, scores: Iterable[Score]) -> bool:
        """Say whether the folds' outcomes must be kept, in case a score needs them pooled."""
        return bool(self.incomplete.any()) and any(score.poolable for score in scores)

    def check(self, scores: Iterable[Score]) -> None:
        """Refuse a score that these folds are known not to give, before anything is trained."""
        for score in scores:
            if score.comparative and not score.poolable:
                self._counted(score, self.incomplete & ~self.varied)

    def combine(
        self, score: Score, by_fold: np.ndarray, gaps: np.ndarray, pooled: Callable[[], ArrayLike]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the score of each point, and its standard deviation over the folds.

        All points are scored in one way and on the same folds, so that they compare.

        Args:
            score: What was scored.
            by_fold: Its values, shape (points, folds). NaN where there is none.
            gaps: The same shape. NaN where a fold gave no model, and its point gets no score.
            pooled: Returns each point's `pooled_score`.
        """
        failed = np.isnan(gaps).any(axis=1)
        by_fold = np.where(failed[:, None], np.nan, by_fold)
        missing = np.isnan(by_fold[~failed])
        if missing.any():
            together = np.asarray(pooled())
            if not np.isnan(together[~failed][missing.any(axis=1)]).all():
                return together, by_fold.std(axis=1)
            by_fold = by_fold[:, self._counted(score, self.incomplete & missing.all(axis=0))]
        return by_fold.mean(axis=1), by_fold.std(axis=1)

    def _counted(self, score: Score, undefined: np.ndarray) -> np.ndarray:
        """Return which folds count for a score that is not pooled.

        If some fold does not define it, none with one class counts. Such a fold may yet give a
        number, as average precision gives 1, which means nothing.
        """
        counted = self.varied & ~undefined if undefined.any() else ~undefined
        if counted.any():
            return counted
        needs, advice = "different targets", "larger folds"
        if self.classes:
            needs = "classes"
            advice = "stratified folds, such as those of StratifiedKFold or StratifiedGroupKFold"
        raise UndefinedScoreError(
            f"no fold holds out the {needs} that {score.name} needs, and it cannot be taken on "
            f"the values of different folds' models together: use {advice}"
        )


def pooled_score(score: Score, outcomes: Sequence[Outcome]) -> float:
    """Return the score of several folds' outcomes as one, or NaN if it would rank their values."""
    if not score.poolable:
        return math.nan
    names = ["y", "predicted", "decisions", "weight"]
    if outcomes[0].probabilities is not None:
        names.append("probabilities")
    arrays = {name: np.concatenate([getattr(one, name) for one in outcomes]) for name in names}
    joined = Outcome(**arrays, classes=outcomes[0].classes, source=None)
    return math.nan if _is_correlation(score, joined) else score(joined)


def _is_correlation(score: Score, outcome: Outcome) -> bool:
    """Say whether a score of regression is blind to the size of predictions, and so ranks them."""
    if len(outcome.classes):
        return False
    try:
        with filtered("ignore", Warning):
            exact, doubled = (score(replace(outcome, predicted=k * outcome.y)) for k in (1, 2))
    except ValueError, ArithmeticError:
        return False
    return math.isclose(exact, doubled)
