"""Cross-validate many settings of an estimator, with all the SVMs on one X as one batch."""

import copy
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import sklearn
from sklearn.base import BaseEstimator, clone
from sklearn.utils.metaestimators import _safe_split
from sklearn.utils.validation import _check_method_params, _num_samples

from jaxsvm._api.fitting import Fits, Fitter, Prediction
from jaxsvm._api.folds import Fold, make_folds
from jaxsvm._api.inputs import rows_placement
from jaxsvm._api.pipelines import StepFitter, Tap
from jaxsvm._api.scoring import Outcome, among_seen
from jaxsvm._api.trials import Schedule, Trial
from jaxsvm._core.multiclass import choose, scored_classes
from jaxsvm._data.blocks import Matrix
from jaxsvm._data.kernel_checks import KernelError
from jaxsvm._data.validation import check_data, check_like
from jaxsvm._runtime.devices import Placement
from jaxsvm._runtime.progress import Progress
from jaxsvm._runtime.threads import side_by_side
from jaxsvm._train.plan import fold_threads
from jaxsvm._train.settings import Settings
from jaxsvm.estimators.twins import is_subclassed, last_step, with_last_step

Split = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True)
class Side:
    """A fold's model on the fold's training rows, or on its held-out ones.

    Attributes:
        outcome: Its predictions, with weights of 1. A subclass has none, and must be asked.
        estimator: Builds the fitted estimator, or the whole fitted pipeline.
        data: Returns the rows of X and of y as the user gave them.
        rows: Their numbers.
    """

    outcome: Outcome | None
    estimator: Callable[[], BaseEstimator]
    data: Callable[[], tuple[Any, Any]]
    rows: np.ndarray
    point: int
    held_out: bool


@dataclass
class Run:
    """What one point gave on one fold. The times are its shares of its batch's."""

    test_scores: Any = None
    train_scores: Any = None
    gap: float = np.nan
    converged: bool = False
    settings: Settings | None = None
    fit_time: float = 0.0
    score_time: float = 0.0
    error: Exception | None = None


@dataclass(frozen=True)
class Sweep:
    """Trains and scores some estimators on some folds.

    Attributes:
        points: Each one's parameters.
        estimators: The estimators, as `at_point` returns them.
        params: The keywords of their `fit`.
        measure: Returns the score or scores of a side.
        train_scores: Whether the training rows are measured too.
        probabilities: Whether the measure may read probabilities.
        by_fold: Says whether a lone SVM must see only a fold's training rows. Otherwise it
            gets all rows, with weight 0 on the others, and its folds train together.
        n_jobs: The processes that may fit slow earlier steps.
    """

    points: list[dict[str, Any]]
    estimators: list[BaseEstimator]
    X: Any
    y: Any
    splits: list[Split]
    params: dict[str, Any]
    measure: Callable[[Side], Any]
    train_scores: bool
    probabilities: bool
    by_fold: Callable[[BaseEstimator], bool]
    n_jobs: int | None

    def run(self, show_progress: bool | None) -> list[list[Run]]:
        """Return the runs of each point. One that failed holds its error."""
        runs = [[Run() for _ in self.splits] for _ in self.points]
        placement, config = Placement.choose(None, None, None), sklearn.get_config()
        batches = list(self._batches())
        rows = max(len(train) for train, _ in self.splits)
        threads = fold_threads(len(batches) or 1, rows, placement)
        fitter = StepFitter(self.n_jobs, len(batches))

        def work(batch: tuple[list[int], int | None]) -> None:
            points, fold = batch
            folds = range(len(self.splits)) if fold is None else [fold]
            own, started = [runs[p][f] for p in points for f in folds], time.perf_counter()
            inner = bar if threads == 1 else bar.unseen()
            try:
                with sklearn.config_context(**config):  # a new thread has the defaults
                    batch_of = _Batch(self, points, fold, fitter)
                    batch_of.run(runs, placement.for_thread(threads), inner)
            except (ValueError, TypeError) as error:
                for run in own:
                    run.error = run.error or error
            training = time.perf_counter() - started - sum(run.score_time for run in own)
            for run in own:
                run.fit_time = training / len(own)
            bar.add(len(own) * (threads > 1))

        with Progress(len(self.points) * len(self.splits), show_progress) as bar:
            side_by_side(work, batches, threads, bar)
            for point, estimator in enumerate(self.estimators):
                if is_subclassed(estimator):
                    runs[point] = [self._run_alone(point, *split) for split in self.splits]
                    bar.add(len(self.splits))
        return runs

    def _run_alone(self, point: int, train: np.ndarray, test: np.ndarray) -> Run:
        """Train and score a subclass on one fold, through its own methods."""
        estimator, started = clone(self.estimators[point]), time.perf_counter()
        split = partial(_safe_split, estimator, self.X, self.y)
        try:
            estimator.fit(*split(train), **_check_method_params(self.X, self.params, train))
        except Exception as error:
            return Run(fit_time=time.perf_counter() - started, error=error)

        def score(rows: np.ndarray, held_out: bool) -> Any:
            data = partial(split, rows, train)
            return self.measure(Side(None, lambda: estimator, data, rows, point, held_out))

        svm, run = last_step(estimator), Run(fit_time=time.perf_counter() - started)
        run.gap = getattr(svm, "gap_", np.inf)  # scikit-learn's solvers prove nothing
        run.converged = hasattr(svm, "model_") and svm.model_.converged
        run.test_scores = score(test, True)
        run.train_scores = self.train_scores and score(train, False)
        run.score_time = time.perf_counter() - started - run.fit_time
        return run

    def _batches(self) -> Iterator[tuple[list[int], int | None]]:
        """Yield the points whose SVMs see the same X, with the fold, or None if all folds do."""
        alike: dict[tuple[object, ...], list[int]] = {}
        # A fold with one label cannot train a classifier, and must fail alone.
        lone = self.y is not None and any(
            len(np.unique(np.asarray(self.y)[train])) < 2 for train, _ in self.splits
        )
        for index, (point, estimator) in enumerate(zip(self.points, self.estimators, strict=True)):
            if is_subclassed(estimator):
                continue
            svm, steps = last_step(estimator), getattr(estimator, "steps", [("", None)])
            kernel, earlier = getattr(svm, "kernel", "linear"), len(steps) > 1
            own = tuple(
                (name, repr(value) if np.isscalar(value) else id(value))
                for name, value in point.items()
                if earlier and name.partition("__")[0] != steps[-1][0]
            )
            reads = id(kernel) if callable(kernel) else kernel == "precomputed"
            key = earlier or lone or self.by_fold(svm), own, type(svm), callable(kernel), reads
            alike.setdefault(key, []).append(index)
        for (by_fold, *_), points in alike.items():
            for fold in range(len(self.splits)) if by_fold else [None]:
                yield points, fold


class _Batch:
    """Points whose SVMs see the same X: on one fold after the earlier steps, or on all folds."""

    def __init__(
        self, sweep: Sweep, points: list[int], fold: int | None, fitter: StepFitter
    ) -> None:
        self.sweep, self.points, self.fold = sweep, points, fold
        self.first = sweep.estimators[points[0]]
        self.train = None if fold is None else sweep.splits[fold][0]
        X, y = (sweep.X, sweep.y) if fold is None else self._given(sweep.splits[fold][0])
        self.svm, tap = clone(last_step(self.first)), Tap()
        if sklearn.get_config()["enable_metadata_routing"]:
            tap.routing = self.svm.get_metadata_routing()
        params = _check_method_params(sweep.X, sweep.params, self.train)
        scored = [] if fold is None else [self._given(rows)[0] for rows in self._sides(fold)]
        steps = with_last_step(clone(self.first), tap)
        self.steps, self.scored = fitter.fit(steps, X, y, params, scored)
        self.checked = self.svm._check(*last_step(self.steps).given_)
        self._truth = np.zeros(_num_samples(sweep.X)) if sweep.y is None else np.ravel(sweep.y)

    def run(self, runs: list[list[Run]], placement: Placement, progress: Progress) -> None:
        """Train the points, and fill in their runs."""
        sweep, (X, y, weight) = self.sweep, self.checked
        folds = list(range(len(sweep.splits))) if self.fold is None else [self.fold]
        settings: dict[bool, dict[int, Settings]] = {}
        for point in self.points:
            try:
                keywords = last_step(sweep.estimators[point])._keywords(y)
                calibrated = bool(keywords.pop("probability", False)) and sweep.probabilities
                one = Settings().change(keywords)
                one.check(len(np.unique(y)) * (one.task == "classification"))
                settings.setdefault(calibrated, {})[point] = one
            except (ValueError, TypeError) as error:
                for fold in folds:
                    runs[point][fold].error = error

        for calibrated, chosen in settings.items():
            points, candidates = list(chosen), list(chosen.values())
            near = rows_placement(candidates, placement)
            data = check_data(X, y, weight, candidates[0].task, near=near)
            whole = [Fold.on_all_rows(np.empty(0, int))]
            trial = Trial(make_folds(sweep.splits, data) if self.fold is None else whole)
            schedule = Schedule(Fitter(data, placement, progress), [trial], calibrated)
            for chunk in schedule.chunks(candidates):
                for splits, fits in schedule.train([candidates[place] for place in chunk]):
                    cells = [(points[place], folds[own]) for _, own in splits for place in chunk]
                    if isinstance(fits, KernelError):
                        for point, fold in cells:
                            runs[point][fold].error = fits
                    else:
                        self._score(fits, cells, runs)
                    del fits  # or it would stay in memory through the next batch

    def _score(self, fits: Fits, cells: list[tuple[int, int]], runs: list[list[Run]]) -> None:
        started, sweep = time.perf_counter(), self.sweep
        own = [runs[point][fold] for point, fold in cells]
        for number, run in enumerate(own):
            run.gap, run.settings = fits.gap(number), fits.trained.settings[number]
            run.converged = bool(run.gap <= fits.trained.settings[number].tol)
            run.error = ValueError(why) if (why := fits.failures[number]) else None
        for number, said in enumerate(self._predictions(fits, cells)):
            if not (run := own[number]).error:
                side = partial(self._side, fits, number, *cells[number])
                run.test_scores = sweep.measure(side(True, said[0]))
                run.train_scores = sweep.train_scores and sweep.measure(side(False, said[1]))
        for run in own:
            run.score_time = (time.perf_counter() - started) / len(cells)

    def _predictions(
        self, fits: Fits, cells: list[tuple[int, int]]
    ) -> Iterator[Sequence[Prediction]]:
        """Yield what each run says of its held-out rows, and if wanted of its training rows."""
        sweep, data = self.sweep, fits.data
        votes = any(_counts_votes(sweep.estimators[one], len(data.classes)) for one, _ in cells)
        sides = [self._sides(fold) for _, fold in cells]
        if self.fold is None:
            X = None if data.weight.all() else data.X  # the solver scores no row without weight
            both = fits.predict([np.concatenate(rows) for rows in sides], X, votes)
            for (test, *_), said in zip(sides, both, strict=True):
                yield said.of(slice(len(test))), said.of(slice(len(test), None))
        else:
            each = (
                fits.predict([np.arange(len(rows))] * len(cells), self._checked(X), votes)
                for rows, X in zip(sides[0], self.scored, strict=True)
            )
            yield from zip(*each, strict=True)

    def _side(
        self, fits: Fits, run: int, point: int, fold: int, held_out: bool, said: Prediction
    ) -> Side:
        sweep, data, (values, chances, winners) = self.sweep, fits.data, said
        one_class = fits.trained.settings[0].task == "one_class"
        classes = scored_classes(data.classes, one_class)
        train, rows = sweep.splits[fold][0], sweep.splits[fold][held_out]
        if self.fold is None and len(classes) > 2:
            totals = np.bincount(data.y[train], data.weight[train], len(classes))
            values = among_seen(values, totals > 0)
        by_votes = _counts_votes(sweep.estimators[point], len(classes))
        labels = classes[winners] if by_votes else choose(values, classes, one_class)
        truth = self._truth[rows]
        outcome = Outcome(truth, labels, values, np.ones(len(rows)), classes, None, chances)
        fitted = partial(self._fitted, point, fits, run)
        return Side(outcome, fitted, partial(self._given, rows), rows, point, held_out)

    def _given(self, rows: np.ndarray) -> tuple[Any, Any]:
        """Return some rows of X and y. A precomputed kernel keeps the training columns."""
        columns = np.arange(_num_samples(self.sweep.X)) if self.train is None else self.train
        return _safe_split(self.first, self.sweep.X, self.sweep.y, rows, columns)

    def _sides(self, fold: int) -> list[np.ndarray]:
        """Return the rows that are scored: the held-out ones, and perhaps the training rows."""
        train, test = self.sweep.splits[fold]
        return [test, train] if self.sweep.train_scores else [test]

    def _checked(self, X: Any) -> Matrix:
        """Return what the earlier steps made of some rows, as the SVM's models read it."""
        if callable(kernel := getattr(self.svm, "kernel", None)):
            X = kernel(X, last_step(self.steps).given_[0])
        return check_like(X, self.checked[0].shape[1], None, "the held-out X")

    def _fitted(self, point: int, fits: Fits, run: int) -> BaseEstimator:
        svm = copy.copy(self.svm).set_params(**last_step(self.sweep.estimators[point]).get_params())
        svm._adopt(fits.model(run), *self.checked)
        return with_last_step(copy.copy(self.steps), svm)


def _counts_votes(estimator: BaseEstimator, classes: int) -> bool:
    """Say whether an estimator's `predict` counts votes, or else follows its decision values."""
    break_ties = getattr(last_step(estimator), "break_ties", None)
    return break_ties is not None and not (break_ties and classes > 2)
