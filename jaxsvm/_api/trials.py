"""Train and score many cross-validations together: of several labellings, points and data sets."""

import math
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

import numpy as np

from jaxsvm._api.calibrating_folds import CALIBRATION_FOLDS
from jaxsvm._api.evaluation import Evaluator, Notes
from jaxsvm._api.fitting import Fits, Fitter, Prediction
from jaxsvm._api.folds import Fold
from jaxsvm._api.pooling import Pooling
from jaxsvm._api.scoring import Outcome
from jaxsvm._data.kernel_checks import KernelError
from jaxsvm._train.plan import most_weights, run_values, search_batch
from jaxsvm._train.settings import Settings


@dataclass(frozen=True)
class Trial:
    """One cross-validation.

    Attributes:
        folds: Its folds.
        order: If the labels are permuted, the row from which each row takes its label.
        moves_weights: Whether it takes that row's weight too.
    """

    folds: list[Fold]
    order: np.ndarray | None = None
    moves_weights: bool = False

    def labels(self, y: np.ndarray) -> np.ndarray:
        return y if self.order is None else y[self.order]

    def weights(self, sample_weight: np.ndarray) -> np.ndarray:
        return sample_weight[self.order] if self.moves_weights else sample_weight


Split = tuple[int, int]
"""The number of a trial, and that of one of its folds."""


class Schedule:
    """Trains points on every fold of some trials, in batches that fit in memory.

    `calibrated` says whether each fold's model is.
    """

    def __init__(self, fitter: Fitter, trials: Sequence[Trial], calibrated: bool) -> None:
        self._fitter, self._trials, self._calibrated = fitter, trials, calibrated
        targets = fitter.data.targets
        self._each = (targets or 1) * (1 + CALIBRATION_FOLDS * calibrated)
        # Folds with their own scaling share no X, and a fold of many targets is a batch already.
        self._groups = _alike(trials, by_fold=bool(fitter.scale), by_labels=self._each > 1)
        self._most = 1 if targets else max(map(len, self._groups))

    def chunks(self, candidates: list[Settings], most: float = math.inf) -> Iterator[list[int]]:
        """Yield the points in chunks that share a program, each of at most so many."""
        alike: dict[Hashable, list[int]] = {}
        for index, settings in enumerate(candidates):
            alike.setdefault(self._fitter.structure(settings), []).append(index)
        for indices in alike.values():
            size, _ = batch_shape(self._fitter, candidates[indices[0]], self._most, self._each)
            for chunk in np.array_split(indices, math.ceil(len(indices) / min(size, most))):
                yield chunk.tolist()

    def train(self, settings: list[Settings]) -> Iterator[tuple[list[Split], Fits | KernelError]]:
        """Train the points of one chunk.

        Yields:
            Each batch's splits and its models, in which the data set varies slowest and the point
            fastest. A kernel that gives no model yields its error.
        """
        fitter = self._fitter
        _, width = batch_shape(fitter, settings[0], self._most, self._each)
        for group in self._groups:
            for start in range(0, len(group), width):
                splits = group[start : start + width]
                try:
                    yield splits, _train(fitter, settings, self._trials, splits, self._calibrated)
                except KernelError as error:
                    fitter.progress.add(fitter.data.stack * len(splits) * len(settings))
                    yield splits, error


def batch_shape(fitter: Fitter, settings: Settings, folds: int, each: int = 1) -> tuple[int, int]:
    """Return how many points, and how many folds of each, train at once, as `each` models each."""
    (rows, width), classes = fitter.data.X.shape, len(fitter.data.classes)
    strategy = settings.strategy(classes)
    outputs = math.comb(classes, 2) if strategy == "ovo" else classes if strategy else 1
    weights = outputs * most_weights(settings.kernel, settings.degree, width)
    values = run_values(rows, classes if strategy else 1, weights)
    return search_batch(each * values, rows, folds, fitter.placement)


def _alike(trials: Sequence[Trial], by_fold: bool, by_labels: bool) -> list[list[Split]]:
    """Group the splits that can train together: if asked, those of one fold or one labelling."""
    groups: dict[Hashable, list[Split]] = {}
    for t, trial in enumerate(trials):
        for number, fold in enumerate(trial.folds):
            rows = (fold.listed.tobytes(), fold.complement) if by_fold else None
            apart = by_labels or (by_fold and trial.moves_weights)  # scaling follows the weights
            labels = t if apart and trial.order is not None else None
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
    weights = np.array(
        [trials[t].folds[fold].weight(trials[t].weights(data.weight)) for t, fold in distinct]
    )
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
        constant: Whether a model is constant in any of its problems, in the same shape.
        notes: Why a figure is missing.
    """

    def __init__(self, evaluator: Evaluator, trial: Trial, sets: int, points: int) -> None:
        self._evaluator, self._folds = evaluator, trial.folds
        self._truth = trial.labels(evaluator.y_held_out)
        self._weight = trial.weights(evaluator.data.weight)
        self.gaps = np.full((sets, points, len(trial.folds)), np.nan)
        self.scores = np.full((*self.gaps.shape, len(evaluator.scores)), np.nan)
        self.constant = np.zeros(self.gaps.shape, bool)
        self.notes = Notes()
        self._first = evaluator.deciding
        held_out = (self._truth[fold.held_out] for fold in trial.folds)
        self._pooling = Pooling.of(held_out, len(evaluator.classes))
        self._may_pool = self._pooling.may_pool([self._first])
        self._outcomes: dict[tuple[int, ...], Outcome] = {}

    @property
    def reason(self) -> str:
        return self.notes.reason or "the scores are NaN"

    def add(self, place: tuple[int, int, int], fits: Fits, run: int, said: Prediction) -> None:
        """Score a run, which is a (data set, point, fold), from its held-out prediction."""
        evaluator, fold = self._evaluator, self._folds[place[2]]
        outcome = evaluator.held_out(fits, run, fold, self._truth, said)
        if isinstance(outcome, str):
            self.notes.reason = outcome
            return
        outcome = replace(outcome, weight=self._weight[fold.held_out])
        self.gaps[place] = fits.gap(run)
        self.constant[place] = fits.trained.constant[run].any()
        self.scores[place] = [self.notes.attempt(one, outcome) for one in evaluator.scores.values()]
        if self._may_pool:
            self._outcomes[place] = replace(outcome, source=None)

    def score(self, problem: int, points: int | np.ndarray) -> float:
        """Return the first score of one point, or of a point for each fold, on a data set."""
        return float(self.compared(problem, [points])[0])

    def compared(self, problem: int, choices: Sequence[int | np.ndarray]) -> np.ndarray:
        """Return the `score` of each of several choices, pooled for all of them or for none."""
        folds = np.arange(len(self._folds))
        by_fold = np.array([self.scores[problem, points, folds, 0] for points in choices])
        gaps = np.array([self.gaps[problem, points, folds] for points in choices])
        return self._pooling.combine(
            self._first, by_fold, gaps, lambda: [self._pooled(problem, one) for one in choices]
        )[0]

    def _pooled(self, problem: int, points: int | np.ndarray) -> float:
        places = list(np.broadcast(problem, points, np.arange(len(self._folds))))
        if any(place not in self._outcomes for place in places):
            return math.nan
        return self.notes.attempt(self._first, [self._outcomes[place] for place in places])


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
    schedule = Schedule(fitter, trials, calibrated)
    for points in schedule.chunks(candidates):
        for splits, fits in schedule.train([candidates[point] for point in points]):
            if isinstance(fits, KernelError):
                for trial, _ in splits:
                    found[trial].notes.reason = str(fits)
                continue
            runs = list(product(range(sets), splits, points))
            rows = [trials[trial].folds[fold].held_out for _, (trial, fold), _ in runs]
            for run, said in enumerate(fits.predict(rows)):
                problem, (trial, fold), point = runs[run]
                found[trial].add((problem, point, fold), fits, run, said)
            del fits  # or it would stay in memory through the next batch
    return found
