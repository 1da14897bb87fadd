"""Train and score many cross-validations together: of several labellings, points and data sets."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from jaxsvm._api.diagnostics import failure
from jaxsvm._api.evaluation import Evaluator
from jaxsvm._api.folds import Fold
from jaxsvm._api.model import model_of
from jaxsvm._api.scoring import Outcome, Score, Source, UndefinedScoreError
from jaxsvm._api.search import _batch_shape, _chunks
from jaxsvm._core.multiclass import choose
from jaxsvm._data.kernel_checks import KernelError
from jaxsvm._train.settings import Settings
from jaxsvm._train.trained import Trained
from jaxsvm._train.trainer import Runs, Trainer

FOLDS = 5


@dataclass(frozen=True)
class Trial:
    """One cross-validation.

    Attributes:
        folds: Its folds.
        order: If the labels are permuted, the row from which each row takes its label.
    """

    folds: list[Fold]
    order: np.ndarray | None = None

    def labels(self, y: np.ndarray) -> np.ndarray:
        return y if self.order is None else y[self.order]


def train_folds(
    trainer: Trainer, candidates: list[Settings], trials: Sequence[Trial]
) -> Iterator[tuple[list[tuple[int, int]], list[int], Trained | KernelError]]:
    """Train every point on every fold of every trial, in batches that fit in memory.

    Yields:
        Each batch's (trial, fold) numbers, its points, and its models, in which the data set varies
        slowest and the point fastest. A kernel that gives no model yields its error.
    """
    data = trainer.data
    splits = [(t, fold) for t, trial in enumerate(trials) for fold in range(len(trial.folds))]
    for points in _chunks(trainer, candidates, len(splits), False):
        _, width = _batch_shape(trainer, candidates[points[0]], len(splits))
        for start in range(0, len(splits), width):
            own = splits[start : start + width]
            weights = np.array([trials[t].folds[fold].weight(data.weight) for t, fold in own])
            used, vectors = np.unique([t for t, _ in own], return_inverse=True)
            permuted = any(trials[t].order is not None for t in used)
            runs = Runs(
                settings=[candidates[point] for point in points] * len(own),
                weights=weights,
                folds=np.arange(len(own)).repeat(len(points)),
                targets=np.array([trials[t].labels(data.y) for t in used]) if permuted else None,
                vectors=vectors.repeat(len(points)) * permuted,
            )
            try:
                yield own, points, trainer.train(runs)
            except KernelError as error:
                yield own, points, error


def among_seen(decisions: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return decisions (…, classes) in which a class without training weight cannot win."""
    seen = np.bincount(y, weight, decisions.shape[-1]) > 0
    return np.where(seen, decisions, decisions[..., seen].min(axis=-1, keepdims=True) - 1)


class Figures:
    """The held-out figures of a trial. One that is missing is NaN.

    Attributes:
        scores: Shape (data sets, points, folds, scores).
        gaps: Shape (data sets, points, folds).
        reason: Why a figure is missing.
    """

    def __init__(self, evaluator: Evaluator, trial: Trial, sets: int, points: int) -> None:
        self._evaluator, self._folds = evaluator, trial.folds
        self._truth = trial.labels(evaluator.y_held_out)
        self.gaps = np.full((sets, points, len(trial.folds)), np.nan)
        self.scores = np.full((*self.gaps.shape, len(evaluator.scores)), np.nan)
        self.reason = "the scores are NaN"
        distinct = min(len(set(self._truth[fold.held_out].tolist())) for fold in trial.folds)
        self._may_pool = distinct < max(len(evaluator.classes), 2)
        self._decisions: dict[tuple[int, ...], np.ndarray] = {}

    def add(
        self, place: tuple[int, int, int], trained: Trained, run: int, values: np.ndarray
    ) -> None:
        """Score a run, which is a (data set, point, fold), from its decisions on all rows."""
        evaluator, fold, gap = self._evaluator, self._folds[place[2]], trained.gap(run)
        suspect = math.isnan(gap) or trained.settings[run].hard or trained.settings[run].nu_svc
        if suspect and (why := failure(trained, run)):
            self.reason = why
            return
        values = values[fold.held_out].astype(np.float64)
        if len(evaluator.data.classes) > 2:
            values = among_seen(values, trained.y[run], fold.weight(evaluator.data.weight))
        model = partial(model_of, trained, run, evaluator.data)
        source = Source(model, evaluator.given[0], fold.held_out, place[1])
        outcome = self._outcome(fold.held_out, values, source)
        self.gaps[place] = gap
        self.scores[place] = [self._attempt(one, outcome) for one in evaluator.scores.values()]
        if self._may_pool:
            self._decisions[place] = values

    def score(self, problem: int, points: int | np.ndarray) -> float:
        """Return the first score of one point, or of a point for each fold, on a data set.

        It is the mean of the folds', or if a fold cannot define it, that of the pooled predictions.
        """
        folds = np.arange(len(self._folds))
        mean = self.scores[problem, points, folds, 0].mean()
        if (
            not self._may_pool
            or not math.isnan(mean)
            or np.isnan(self.gaps[problem, points, folds]).any()
        ):
            return float(mean)
        rows = np.concatenate([fold.held_out for fold in self._folds])
        values = np.concatenate(
            [self._decisions[at] for at in np.broadcast(problem, points, folds)]
        )
        first, *_ = self._evaluator.scores.values()
        return self._attempt(first, self._outcome(rows, values, None))

    def _outcome(self, rows: np.ndarray, values: np.ndarray, source: Source | None) -> Outcome:
        classes, weight = self._evaluator.classes, self._evaluator.data.weight
        predicted = choose(values, classes, self._evaluator.task == "one_class")
        return Outcome(self._truth[rows], predicted, values, weight[rows], classes, source)

    def _attempt(self, score: Score, outcome: Outcome) -> float:
        """Return the score, or note why there is none. Errors in a user's own function go up."""
        try:
            return score(outcome)
        except ValueError as error:
            if not score.from_sklearn and not isinstance(error, UndefinedScoreError):
                raise
            self.reason = str(error)
            return np.nan


def run_trials(
    trainer: Trainer, candidates: list[Settings], evaluator: Evaluator, trials: Sequence[Trial]
) -> list[Figures]:
    """Return the figures of each trial. The evaluator's own folds play no part."""
    sets = trainer.data.stack
    found = [Figures(evaluator, trial, sets, len(candidates)) for trial in trials]
    for splits, points, trained in train_folds(trainer, candidates, trials):
        if isinstance(trained, KernelError):
            for trial, _ in splits:
                found[trial].reason = str(trained)
            continue
        runs = zip(product(range(sets), splits, points), trained.decisions(), strict=True)
        for run, ((problem, (trial, fold), point), values) in enumerate(runs):
            found[trial].add((problem, point, fold), trained, run, values)
    return found
