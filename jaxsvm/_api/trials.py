"""Train and score many cross-validations together: of several labellings, points and data sets."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from jaxsvm._api.evaluation import Evaluator, Notes, pooled
from jaxsvm._api.fitting import CALIBRATION_FOLDS, Fits, Fitter
from jaxsvm._api.folds import Fold
from jaxsvm._api.scoring import Outcome
from jaxsvm._api.search import batch_shape, chunks
from jaxsvm._data.kernel_checks import KernelError
from jaxsvm._train.settings import Settings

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


Split = tuple[int, int]
"""The number of a trial, and that of one of its folds."""


def train_folds(
    fitter: Fitter, candidates: list[Settings], trials: Sequence[Trial], calibrated: bool
) -> Iterator[tuple[list[Split], list[int], Fits | KernelError]]:
    """Train every point on every fold of every trial, in batches that fit in memory.

    Yields:
        Each batch's splits, its points, and its models, in which the data set varies slowest and
        the point fastest. A kernel that gives no model yields its error.
    """
    data, each = fitter.data, (fitter.data.targets or 1) * (1 + CALIBRATION_FOLDS * calibrated)
    groups = _alike(trials, by_fold=bool(fitter.scale), by_labels=each > 1)
    most = 1 if data.targets else max(map(len, groups))
    for points in chunks(fitter, candidates, most, False, each):
        _, width = batch_shape(fitter, candidates[points[0]], most, each)
        for group in groups:
            for start in range(0, len(group), width):
                splits, settings = group[start : start + width], [candidates[p] for p in points]
                try:
                    yield splits, points, _train(fitter, settings, trials, splits, calibrated)
                except KernelError as error:
                    yield splits, points, error


def _alike(trials: Sequence[Trial], by_fold: bool, by_labels: bool) -> list[list[Split]]:
    """Group the splits that can train together: if asked, those of one fold or one labelling."""
    groups: dict[Hashable, list[Split]] = {}
    for t, trial in enumerate(trials):
        for number, fold in enumerate(trial.folds):
            rows = (fold.listed.tobytes(), fold.complement) if by_fold else None
            labels = t if by_labels and trial.order is not None else None
            groups.setdefault((rows, labels), []).append((t, number))
    return list(groups.values())


def _train(
    fitter: Fitter,
    settings: list[Settings],
    trials: Sequence[Trial],
    splits: list[Split],
    calibrated: bool,
) -> Fits:
    data, distinct = fitter.data, splits[:1] if fitter.scale else splits
    weights = np.array([trials[t].folds[fold].weight(data.weight) for t, fold in distinct])
    folds = (np.arange(len(splits)) % len(distinct)).repeat(len(settings)).tolist()
    runs = settings * len(splits), weights, folds, calibrated
    used, vectors = np.unique([t for t, _ in splits], return_inverse=True)
    if all(trials[t].order is None for t in used):
        return fitter.train(*runs)
    targets = np.array([trials[t].labels(data.y) for t in used])
    if calibrated or data.targets:
        return fitter.with_labels(targets[0]).train(*runs)
    return fitter.train(*runs, targets, vectors.repeat(len(settings)))


class Figures:
    """The held-out figures of a trial. One that is missing is NaN.

    Attributes:
        scores: Shape (data sets, points, folds, scores).
        gaps: Shape (data sets, points, folds).
        notes: Why a figure is missing.
    """

    def __init__(self, evaluator: Evaluator, trial: Trial, sets: int, points: int) -> None:
        self._evaluator, self._folds = evaluator, trial.folds
        self._truth = trial.labels(evaluator.y_held_out)
        self.gaps = np.full((sets, points, len(trial.folds)), np.nan)
        self.scores = np.full((*self.gaps.shape, len(evaluator.scores)), np.nan)
        self.notes = Notes()
        self._may_pool = evaluator.may_pool(trial.folds, self._truth)
        self._outcomes: dict[tuple[int, ...], Outcome] = {}

    @property
    def reason(self) -> str:
        return self.notes.reason or "the scores are NaN"

    def add(self, place: tuple[int, int, int], fits: Fits, run: int, values: np.ndarray) -> None:
        """Score a run, which is a (data set, point, fold), from its decisions on all rows."""
        evaluator, fold = self._evaluator, self._folds[place[2]]
        outcome = evaluator.held_out(fits, run, place[1], fold, self._truth, values)
        if isinstance(outcome, str):
            self.notes.reason = outcome
            return
        self.gaps[place] = fits.gap(run)
        self.scores[place] = [self.notes.attempt(one, outcome) for one in evaluator.scores.values()]
        if self._may_pool:
            self._outcomes[place] = replace(outcome, source=None)

    def score(self, problem: int, points: int | np.ndarray) -> float:
        """Return the first score of one point, or of a point for each fold, on a data set.

        It is the mean of the folds', or if a fold cannot define it, that of the pooled predictions.
        """
        folds = np.arange(len(self._folds))
        mean = float(self.scores[problem, points, folds, 0].mean())
        if not math.isnan(mean):
            return mean
        places = list(np.broadcast(problem, points, folds))
        if any(place not in self._outcomes for place in places):
            return mean
        first, *_ = self._evaluator.scores.values()
        return self.notes.attempt(first, pooled([self._outcomes[place] for place in places]))


def run_trials(
    fitter: Fitter,
    candidates: list[Settings],
    evaluator: Evaluator,
    trials: Sequence[Trial],
    calibrated: bool,
) -> list[Figures]:
    """Return the figures of each trial. The evaluator's own folds play no part."""
    sets = fitter.data.stack
    found = [Figures(evaluator, trial, sets, len(candidates)) for trial in trials]
    for splits, points, fits in train_folds(fitter, candidates, trials, calibrated):
        if isinstance(fits, KernelError):
            for trial, _ in splits:
                found[trial].notes.reason = str(fits)
            continue
        runs = zip(product(range(sets), splits, points), fits.decisions(), strict=True)
        for run, ((problem, (trial, fold), point), values) in enumerate(runs):
            found[trial].add((problem, point, fold), fits, run, values)
    return found
