"""Cross-validation: score trained models on folds or on a validation set."""

import contextlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from jaxsvm._api.fitting import Fits, Prediction
from jaxsvm._api.folds import FOLDS, Fold, make_folds
from jaxsvm._api.held_scores import later_decisions, measure
from jaxsvm._api.model import Model
from jaxsvm._api.pooling import Pooling, pooled_score
from jaxsvm._api.scoring import (
    Outcome,
    Score,
    Scoring,
    Source,
    UndefinedScoreError,
    among_seen,
    is_varied,
    scorers,
)
from jaxsvm._core.multiclass import choose, scored_classes
from jaxsvm._data.blocks import Matrix
from jaxsvm._data.resident import Resident
from jaxsvm._data.validation import Data, check_like, check_truth
from jaxsvm._runtime.hosts import exchange
from jaxsvm._runtime.thread_warnings import filtered
from jaxsvm._train.held import Held

GAP, TRAIN_SCORE, SCORE = 0, 1, 2
"""The columns of a point's figures. Further scores follow the first."""


@dataclass(kw_only=True)
class Notes:
    """Keeps the first reason why a figure is missing."""

    reason: str | None = None

    def note(self, reason: str) -> None:
        self.reason = self.reason or reason

    def attempt(self, score: Score, outcome: Outcome | Sequence[Outcome]) -> float:
        """Return the score of an outcome or of several pooled, or note why there is none.

        Errors in a user's own function go up.
        """
        try:
            return score(outcome) if isinstance(outcome, Outcome) else pooled_score(score, outcome)
        except ValueError as error:
            if not score.from_sklearn and not isinstance(error, UndefinedScoreError):
                raise
            self.note(str(error))
            return np.nan


@dataclass
class Evaluation(Notes):
    """What the folds say of one grid point.

    Attributes:
        point: Its place in the grid.
        figures: A row for each fold, and a last one for the pooled folds. NaN where there is none.
        decisions: What returns the held-out decision values, for each fold that gave a model.
        outcomes: Their whole outcomes, where the folds may have to be pooled.
        model: With a validation set, what builds its model.
        constant: Whether that model is constant, in each of its problems.
    """

    point: int
    figures: np.ndarray
    decisions: dict[int, Callable[[], np.ndarray]] = field(default_factory=dict)
    outcomes: list[Outcome] = field(default_factory=list)
    model: Callable[[], Model] | None = None
    constant: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))

    def build_model(self) -> None:
        """Keep any model itself, and no longer the whole batch that it is built from."""
        if self.model:
            model = self.model()
            self.model = lambda: model


@dataclass(frozen=True)
class Evaluator:
    """The folds or the validation set, and the scores.

    Attributes:
        classes: The labels that are scored: ±1 for one class, and none for regression.
        folds: Their held-out rows are those of the validation set if there is one.
        y: The true labels of the training rows.
        X: The validation rows, or None.
        y_held_out: The labels that the held-out rows refer to.
        given: The training and the held-out X as the user gave them, for scorers that read X.
    """

    data: Data
    task: str
    classes: np.ndarray
    scores: dict[str, Score]
    folds: list[Fold]
    y: np.ndarray | None
    X: Matrix | None
    y_held_out: np.ndarray
    given: tuple[Any, Any]

    @classmethod
    def prepare(
        cls,
        data: Data,
        X: Any,
        y: Any,
        task: str,
        cv: Any,
        validation: Any,
        groups: Any,
        scoring: Scoring,
        across_hosts: bool,
    ) -> Evaluator:
        classes = scored_classes(data.classes, task == "one_class")
        judge = partial(cls, data, task, classes, scorers(scoring, classes))
        X = data.X if across_hosts else X
        if task != "one_class":
            y = classes[data.y] if len(classes) else data.y
        elif y is not None or validation is None:
            y = np.concatenate(exchange(y)) if across_hosts and y is not None else y
            if y is None or not np.isin(y, classes).all():
                raise ValueError(
                    "a one-class search scores against y: +1 for inliers, −1 for outliers"
                )
            y = check_truth(y, len(data.y), classes)
        if validation is None:
            folds = make_folds(FOLDS if cv is None else cv, data, groups)
            return judge(folds, y, None, y, (X, X))
        if cv is not None or not isinstance(validation, tuple | list) or len(validation) != 2:
            raise ValueError("give either cv, or validation as a pair (X, y)")
        if groups is not None:
            raise ValueError("groups has no effect with validation: it is for a splitter as cv")
        like = data.X.shape[1], data.feature_names
        near = data.X.placement if isinstance(data.X, Resident) else None
        rows = check_like(validation[0], *like, "the validation X", near)
        truth = check_truth(validation[1], rows.shape[0], classes, data.targets)
        return judge([Fold.on_all_rows(np.arange(len(truth)))], y, rows, truth, (X, validation[0]))

    def __post_init__(self) -> None:
        """Try scikit-learn's scores on perfect predictions, so that a wrong one fails early."""
        if self.needs_probabilities and self.task != "classification":
            raise ValueError("a score needs probabilities, which only a classifier gives")
        self.pooling.check(self.scores.values())
        for score in (score for score in self.scores.values() if score.from_sklearn):
            with filtered("ignore", Warning), contextlib.suppress(UndefinedScoreError):
                score(_perfect(self.y_held_out, self.classes))

    @property
    def deciding(self) -> Score:
        """The first score, which ranks the points."""
        return next(iter(self.scores.values()))

    @property
    def needs_probabilities(self) -> bool:
        return any(score.needs_probabilities for score in self.scores.values())

    def calibrates(self, probability: bool) -> bool:
        """Say whether the folds' models need probabilities, given the user's `probability`."""
        return any(score.reads_probabilities(bool(probability)) for score in self.scores.values())

    def identity(self) -> list[Any]:
        """Return the values that a checkpoint must match."""
        return [*self.folds, self.y_held_out, self.X]

    def blank(self, point: int) -> Evaluation:
        """Return an evaluation with no figures yet."""
        return Evaluation(point, np.full((len(self.folds) + 1, SCORE + len(self.scores)), np.nan))

    def add(self, cells: Sequence[tuple[Evaluation, int]], fits: Fits) -> None:
        """Score the runs, each of which is a point on a fold."""
        measured = self._measure_in_place([number for _, number in cells], fits)
        if measured is None or self.X is not None:
            self._add_on_host(cells, fits, measured)
            return
        for run, (evaluation, number) in enumerate(cells):
            training, held_out = measured[run]
            evaluation.figures[number] = fits.gap(run), training[0], *held_out
            rows = self.folds[number].held_out
            evaluation.decisions[number] = later_decisions(fits.trained, run, rows)

    def _measure_in_place(self, numbers: list[int], fits: Fits) -> np.ndarray | None:
        """Return scores (runs, training and held-out, scores) from a device, or else None.

        Only the host deals with failed runs, missing classes and scores that are undefined.
        """
        formulas = tuple(score.formula for score in self.scores.values())
        plain = all(formulas) and self.y is not None and not any(fits.failures)
        if not (isinstance(fits.trained.scores, Held) and plain) or self._may_pool:
            return None
        y: Any = self.y if self.task == "one_class" else self.data.y
        weights = {}
        for number in set(numbers):
            fold, weight = self.folds[number], self.data.weight
            sides = [fold.weight(weight)]
            if self.X is None:
                sides.append(np.bincount(fold.held_out, minlength=len(y)) * weight)
            seen = not len(self.data.classes) or np.bincount(y, sides[0]).all()
            if not seen or not all(is_varied(y, side) for side in sides):
                return None
            weights[number] = np.array(sides)
        measured = measure(fits.trained, y, weights, numbers, formulas)
        return measured if np.isfinite(measured).all() else None

    def _add_on_host(
        self, cells: Sequence[tuple[Evaluation, int]], fits: Fits, measured: np.ndarray | None
    ) -> None:
        training: Iterable[Any] = [None] * len(cells)
        if measured is None:
            training = fits.predict([np.arange(len(self.data.y))] * len(cells))
        validation = fits.predict([self.folds[number].held_out for _, number in cells], self.X)
        for run, ((evaluation, number), whole) in enumerate(zip(cells, training, strict=True)):
            fold, figures = self.folds[number], evaluation.figures
            said = whole.of(fold.held_out) if self.X is None else next(validation)
            outcome = self.held_out(fits, run, fold, self.y_held_out, said)
            if isinstance(outcome, str):
                evaluation.reason = outcome
                continue
            evaluation.model = None if self.X is None else partial(fits.model, run)
            evaluation.constant = fits.trained.constant[run]
            evaluation.decisions[number] = partial(np.asarray, outcome.decisions)
            figures[number, GAP] = fits.gap(run)
            if measured is not None:
                figures[number, TRAIN_SCORE] = measured[run, 0, 0]
            elif self.y is not None:
                seen = self._training(fits, run, fold, self.y, whole)
                figures[number, TRAIN_SCORE] = evaluation.attempt(self.deciding, seen)
            self._score_fold(evaluation, number, outcome)

    def _score_fold(self, evaluation: Evaluation, number: int, outcome: Outcome) -> None:
        """Score a fold's held-out rows, and after the last fold perhaps those of all."""
        scores, figures = self.scores.values(), evaluation.figures
        figures[number, SCORE:] = [evaluation.attempt(one, outcome) for one in scores]
        if self._may_pool:
            evaluation.outcomes.append(replace(outcome, source=None))
        if len(evaluation.outcomes) == len(self.folds):
            figures[-1, SCORE:] = [evaluation.attempt(one, evaluation.outcomes) for one in scores]

    def held_out(
        self, fits: Fits, run: int, fold: Fold, y: np.ndarray, said: Prediction
    ) -> Outcome | str:
        """Return a run's outcome, given what it said of a fold's held-out rows, or why it has none.

        The labels y are those of all rows that folds may hold out.
        """
        if why := fits.failures[run]:
            return why
        rows = fold.held_out
        if not np.isfinite(said.decisions).all():
            return "the scores of held-out rows overflow: scale the features"
        weight = self.data.weight[rows] if self.X is None else np.ones(len(rows))
        return self._outcome(y, said, weight, self._source(fits, run, fold, self.given[1], rows))

    def _training(
        self, fits: Fits, run: int, fold: Fold, y: np.ndarray, whole: Prediction
    ) -> Outcome:
        """Return a run's outcome on a fold's training rows, given what it said of all rows."""
        rows = np.flatnonzero(weight := fold.weight(self.data.weight))
        source = self._source(fits, run, fold, self.given[0], rows)
        return self._outcome(y, whole.of(rows), weight[rows], source)

    def summary(self, figures: np.ndarray, index: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """Return one score of each point, from the points' figures, and its standard deviation."""
        score, own = list(self.scores.values())[index], figures[..., SCORE + index]
        return self.pooling.combine(score, own[:, :-1], figures[:, :-1, GAP], lambda: own[:, -1])

    def out_of_fold(self, evaluation: Evaluation) -> np.ndarray:
        """Return each row's mean held-out decision values, and NaN if it was never held out."""
        decisions = np.concatenate([one() for _, one in sorted(evaluation.decisions.items())])
        totals = np.zeros((len(self.y_held_out), *decisions.shape[1:]))
        np.add.at(totals, self._pooled_rows, decisions)
        counts = np.bincount(self._pooled_rows, minlength=len(totals))
        return (totals.T / np.where(counts, counts, np.nan)).T

    @cached_property
    def _pooled_rows(self) -> np.ndarray:
        return np.concatenate([fold.held_out for fold in self.folds])

    @cached_property
    def pooling(self) -> Pooling:
        held_out = (self.y_held_out[fold.held_out] for fold in self.folds)
        return Pooling.of(held_out, len(self.classes))

    @cached_property
    def _may_pool(self) -> bool:
        return self.pooling.may_pool(self.scores.values())

    def _source(self, fits: Fits, run: int, fold: Fold, X: Any, rows: np.ndarray) -> Source:
        trained_on, classes = None, len(self.data.classes)
        if classes > 2:
            trained_on = (
                np.bincount(fits.trained.y[run], fold.weight(self.data.weight), classes) > 0
            )
        return Source(partial(fits.model, run), X, rows, trained_on)

    def _outcome(
        self, y: np.ndarray, said: Prediction, weight: np.ndarray, source: Source
    ) -> Outcome:
        """Return the outcome on a source's rows. The labels are those of all rows."""
        decisions, proba = among_seen(said.decisions, source.trained_on), said.probabilities
        predicted = choose(decisions, self.classes, self.task == "one_class")
        return Outcome(y[source.rows], predicted, decisions, weight, self.classes, source, proba)


def _perfect(y: np.ndarray, classes: np.ndarray) -> Outcome:
    """Return faultless predictions of y, and of one more row for each class."""
    if not len(classes):
        return Outcome(y, y, y, np.ones(len(y)), classes)
    if y.ndim == 2:
        y = np.r_[y, np.tile(classes[:, None], y.shape[1])]
        decisions = 2 * (chances := 1.0 * (y == classes[1])) - 1
    else:
        y = np.r_[y[np.isin(y, classes)], classes]
        chances = 1.0 * (y[:, None] == classes)
        decisions = 2 * (chances[:, 1] if len(classes) == 2 else chances) - 1
    return Outcome(y, y, decisions, np.ones(len(y)), classes, None, chances)
