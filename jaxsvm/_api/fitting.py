"""Whole models from one batch of runs: scaled, with a part for each target, and calibrated."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxsvm._api.calibrating_folds import calibrate, fold_settings, fold_weights, with_class_shares
from jaxsvm._api.calibration import probabilities
from jaxsvm._api.diagnostics import failure, warn_if_constant, warn_if_flat, warn_unproven
from jaxsvm._api.model import Model, model_of
from jaxsvm._api.parts import first_runs, joined, train_on_targets
from jaxsvm._api.scaling import rescale, scaled
from jaxsvm._core.multiclass import decide, vote
from jaxsvm._data.blocks import Matrix, blocks_of
from jaxsvm._data.validation import Data
from jaxsvm._runtime.devices import Placement
from jaxsvm._runtime.progress import Progress
from jaxsvm._train.held import values_of
from jaxsvm._train.plan import most_weights, target_batch
from jaxsvm._train.settings import Settings
from jaxsvm._train.trained import Trained
from jaxsvm._train.trainer import Runs, Trainer


class Prediction(NamedTuple):
    """What a run says of some rows.

    Attributes:
        decisions: Its decision values.
        probabilities: Those of a calibrated run.
        winners: If asked for, the class numbers that win LIBSVM's vote.
    """

    decisions: np.ndarray
    probabilities: np.ndarray | None
    winners: np.ndarray | None

    def of(self, rows: np.ndarray | slice) -> Prediction:
        return Prediction._make([None if one is None else one[rows] for one in self])

    @classmethod
    def joined(cls, pieces: Sequence[Prediction]) -> Prediction:
        if len(pieces) == 1:
            return pieces[0]
        fields = zip(*pieces, strict=True)
        return cls._make(None if own[0] is None else np.concatenate(own) for own in fields)


@dataclass(frozen=True)
class Fits:
    """The models of some runs.

    Attributes:
        trained: Their solutions.
        data: What they were trained on, after any scaling.
        failures: For each, why it gave no model, or None.
        calibrations: `Model.calibration` of those that have one.
        calibration_gaps: For the same runs, the largest gap among the folds that calibrate them.
    """

    trained: Trained
    data: Data
    failures: list[str | None]
    calibrations: dict[int, np.ndarray] = field(default_factory=dict)
    calibration_gaps: dict[int, float] = field(default_factory=dict)

    def model(self, run: int) -> Model:
        model = model_of(self.trained, run, self.data)
        return replace(model, calibration=self.calibrations.get(run))

    def gap(self, run: int) -> float:
        """Return the largest gap of a run, and of the folds that calibrate it."""
        return max(self.trained.gap(run), self.calibration_gaps.get(run, -np.inf))

    def predict(
        self, rows: Sequence[np.ndarray], X: Matrix | None = None, votes: bool = False
    ) -> Iterator[Prediction]:
        """Yield each run's prediction for its own rows of a raw X, by default of the data's."""
        trained = self.trained
        if X is None and trained.scores is not None:
            for run, own in enumerate(rows):
                yield self._read(run, values_of(trained.scores, run).take(own, axis=1), votes)
            return
        if X is not None and self.data.scaling is not None:
            X = rescale(X, *self.data.scaling)
        X = trained.X if X is None else X
        wanted = np.zeros((len(rows), X.shape[0]), bool)
        for run, own in enumerate(rows):
            wanted[run, own] = True
        pieces: list[list[Prediction]] = [[] for _ in rows]
        for run, outputs in trained.predictor().some_outputs(X, wanted):
            pieces[run].append(self._read(run, outputs, votes))
        for run, own in enumerate(rows):
            yield Prediction.joined(pieces[run]).of(wanted[run].cumsum()[own] - 1)

    def _read(self, run: int, outputs: np.ndarray, votes: bool) -> Prediction:
        """Turn a run's raw scores, of shape (outputs, rows), into its prediction."""
        trained, classes, chances = self.trained, self.trained.classes, None
        if (calibration := self.calibrations.get(run)) is not None:
            how = calibration, trained.settings[run].strategy(classes), classes
            blocks = blocks_of(outputs.shape[1], len(outputs))
            chances = np.concatenate([probabilities(outputs[:, one].T, *how) for one in blocks])
        winners = vote(outputs, classes) if votes else None
        return Prediction(decide(outputs, trained.multiclass, classes), chances, winners)


class Fitter:
    """Trains runs as `Trainer` does, and adds scaling, many targets and probabilities.

    Args:
        data: The raw data.
        placement: The devices.
        progress: It counts each run as one model.
        scale: As for `fit`. The runs of one call must then share a fold.
        groups: The group of each row. Calibration keeps a group within one fold.
        make_trainer: What takes the place of `Trainer`, as with a checkpoint.
    """

    def __init__(
        self,
        data: Data,
        placement: Placement,
        progress: Progress,
        scale: str | None = None,
        groups: ArrayLike | None = None,
        make_trainer: Callable[[Data, Placement, Progress], Trainer] | None = None,
    ) -> None:
        self.data, self.placement, self.scale = data, placement, scale
        self.progress, self._groups = progress, groups
        self._make_trainer = make_trainer or Trainer
        self._trainer = self._trainer_of(data)

    def with_labels(self, y: np.ndarray) -> Fitter:
        """Return a fitter for the same rows with other class numbers or targets."""
        data = replace(self.data, y=y)
        return Fitter(data, self.placement, self.progress, self.scale, self._groups)

    def structure(self, settings: Settings) -> tuple[Any, ...]:
        """Return what runs that are trained together must share."""
        rule = settings.gamma if self.scale and isinstance(settings.gamma, str) else None
        return *self._trainer.structure(settings), rule

    def fit(self, settings: Settings, probability: bool = False) -> Fits:
        """Train one run on all rows. Warn if it is constant, or only inner folds fall short."""
        fits = self.train([settings], self.data.weight[None], [0], probability)
        if fits.trained.gap(0) <= settings.tol < fits.gap(0):
            warn_unproven(settings, fits.gap(0), "a fold that calibrates the probabilities")
        warn_if_constant(fits.trained.constant[0], settings.loss)
        warn_if_flat(fits.calibrations.get(0), self.data.targets)
        return fits

    def train(
        self,
        settings: Sequence[Settings],
        weights: np.ndarray,
        folds: Sequence[int],
        probability: bool = False,
        targets: np.ndarray | None = None,
        vectors: np.ndarray | int = 0,
    ) -> Fits:
        """Train runs, given as to `Runs`. The folds that calibrate them join the same batch.

        Runs with their own targets, or on a stack, can have no probabilities and only one target.
        """
        assert not self.scale or len(weights) == 1
        data, count = scaled(self.data, self.scale, weights[0]), len(settings)
        if targets is not None or data.stack > 1:
            assert not probability
            assert not data.targets
            trained = self._solve(data, Runs(settings, weights, folds, targets, vectors), count)
            runs = range(data.stack * count)
            return Fits(trained, data, [failure(trained, run) for run in runs])
        settings, folds, weights_of = list(settings), list(folds), list(weights)
        tables = []  # for each fold, the rows of the weights that its inner folds have
        wholes = list(range(len(weights)))  # for each row of the weights, that of its outer fold
        for fold, weight in enumerate(weights if probability else []):
            inner = fold_weights(data, weight, self._groups)
            wholes += [fold] * len(inner)
            tables.append(range(len(weights_of), len(weights_of) + len(inner)))
            weights_of += inner
        helpers: list[range] = [range(0)] * count  # for each run, the runs that calibrate it
        for run in range(count * probability):
            own = tables[folds[run]]
            helpers[run] = range(len(settings), len(settings) + len(own))
            settings += [fold_settings(settings[run])] * len(own)
            folds += own

        def finish(trained: Trained, data: Data) -> Fits:
            fits = Fits(
                first_runs(trained, count), data, [failure(trained, run) for run in range(count)]
            )
            for run in range(count * probability):
                reasons = [failure(trained, one) for one in helpers[run]]
                usable = {
                    one: weights_of[folds[one]]
                    for one, reason in zip(helpers[run], reasons, strict=True)
                    if not reason
                }
                # A fold of ν-SVC may lack a class or a margin, and then the others calibrate alone.
                if any(reasons) and not (settings[run].nu_svc and usable):
                    why = f"in a fold that calibrates it, {next(filter(None, reasons))}"
                    fits.failures[run] = fits.failures[run] or why
                if not fits.failures[run]:
                    fits.calibrations[run] = calibrate(trained, data, usable, weights[folds[run]])
                    fits.calibration_gaps[run] = max(map(trained.gap, usable))
            return fits

        together = Runs(settings, np.array(weights_of), folds)
        weights_for = partial(with_class_shares, together.weights, wholes) if probability else None
        if data.targets:
            return self._on_targets(data, together, count, finish, weights_for)
        if weights_for:
            together = replace(together, weights=weights_for(data.y))
        return finish(self._solve(data, together, count), data)

    def _solve(self, data: Data, runs: Runs, models: int) -> Trained:
        """Train runs on one target. The first so many are models, and the others calibrate."""
        trainer = self._trainer if data is self.data else self._trainer_of(data)
        with self.progress.part(models / len(runs.settings)):
            return trainer.train(runs)

    def _on_targets(
        self,
        data: Data,
        runs: Runs,
        models: int,
        finish: Callable[[Trained, Data], Fits],
        weights_for: Callable[[np.ndarray], np.ndarray] | None,
    ) -> Fits:
        """Train and `finish` runs on as many targets at a time as fit beside the models."""
        trainer = self._trainer if data is self.data else self._trainer_of(data)
        first, count, (rows, width) = runs.settings[0], len(runs.settings), data.X.shape
        weights = most_weights(first.kernel, first.degree, width)
        size = target_batch(data.targets, rows, weights, count, models, self.placement)
        failures: list[str | None] = [None] * models
        calibrations: dict[int, list[np.ndarray]] = {}
        gaps: dict[int, float] = {}

        def train(start: int) -> Trained:
            some = replace(data, y=data.y[:, start : start + size])
            fits = finish(train_on_targets(trainer, runs, some.y, weights_for), some)
            failures[:] = [old or new for old, new in zip(failures, fits.failures, strict=True)]
            for run, gap in fits.calibration_gaps.items():
                calibrations.setdefault(run, []).append(fits.calibrations[run])
                gaps[run] = max(gap, gaps.get(run, gap))
            return fits.trained

        with self.progress.part(models / count / data.targets):
            trained = joined(map(train, range(0, data.targets, size)), data.targets)
        failures = [failure(trained, run) or reason for run, reason in enumerate(failures)]
        whole = {run: np.concatenate(own) for run, own in calibrations.items() if not failures[run]}
        return Fits(trained, data, failures, whole, {run: gaps[run] for run in whole})

    def _trainer_of(self, data: Data) -> Trainer:
        """A trainer's data has one target. Its runs bring the others."""
        data = replace(data, y=data.y[:, 0]) if data.targets else data
        return self._make_trainer(data, self.placement, self.progress)
