"""Whole models from one batch of runs: scaled, with a part for each target, and calibrated."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxsvm._api.calibration import fit_sigmoids, fit_softmax, probabilities
from jaxsvm._api.diagnostics import failure, warn_unproven
from jaxsvm._api.folds import deal_rows
from jaxsvm._api.model import Model, model_of
from jaxsvm._api.scaling import rescale, scaled
from jaxsvm._core.multiclass import pairs_by_class
from jaxsvm._core.nu import largest_nu
from jaxsvm._data.blocks import Matrix, blocks_of
from jaxsvm._data.validation import Data
from jaxsvm._runtime.devices import Placement
from jaxsvm._runtime.progress import Progress
from jaxsvm._train.plan import run_values, search_batch
from jaxsvm._train.results import widened
from jaxsvm._train.settings import Settings
from jaxsvm._train.trained import Trained
from jaxsvm._train.trainer import Runs, Trainer

CALIBRATION_FOLDS = 5

_BY_PART = "weights", "bias", "coefficients", "scores", "objectives", "gaps", "double"
"""The arrays of `Trained` whose axes begin with the runs, and their parts or outputs."""


def check_probability(probability: object, among: Iterable[Settings]) -> None:
    """Refuse a `probability` that is no truth value, or that these models cannot give."""
    if not isinstance(probability, bool | np.bool_ | None):
        raise ValueError(f"probability must be True or False, not {probability!r}")
    for settings in among if probability else ():
        if settings.task != "classification":
            raise ValueError(f"probability=True is for classifiers, not loss={settings.loss!r}")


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

    def decisions(self, X: Matrix | None = None) -> np.ndarray:
        """Return each run's decision values on some raw rows, by default on the data's own."""
        if X is not None and self.data.scaling is not None:
            X = rescale(X, *self.data.scaling)
        return self.trained.decisions(X)

    def probabilities(self, run: int, X: Matrix | None = None) -> np.ndarray | None:
        """Return a calibrated run's probabilities on some raw rows, or on the data's own."""
        trained, calibration = self.trained, self.calibrations.get(run)
        if calibration is None:
            return None
        if X is not None:
            return self.model(run).predict_proba(X)
        if trained.scores is None:
            return replace(self.model(run), scaling=None).predict_proba(self.data.X[:])
        multiclass = trained.settings[run].strategy(trained.classes)
        return probabilities(trained.scores[run].T, calibration, multiclass, trained.classes)


class Fitter:
    """Trains runs as `Trainer` does, and adds scaling, many targets and probabilities.

    Args:
        data: The raw data.
        placement: The devices.
        progress: It counts each run as one model.
        scale: As for `fit`. The runs of one call must then share a fold.
        groups: The group of each row. Calibration keeps a group within one fold.
    """

    def __init__(
        self,
        data: Data,
        placement: Placement,
        progress: Progress,
        scale: str | None = None,
        groups: ArrayLike | None = None,
    ) -> None:
        self.data, self.placement, self.scale = data, placement, scale
        self._progress, self._groups = progress, groups
        self._trainer = self._trainer_of(data)

    def with_labels(self, y: np.ndarray) -> "Fitter":
        """Return a fitter for the same rows with other class numbers or targets."""
        data = replace(self.data, y=y)
        return Fitter(data, self.placement, self._progress, self.scale, self._groups)

    def structure(self, settings: Settings) -> tuple[Any, ...]:
        """Return what runs that are trained together must share."""
        rule = settings.gamma if self.scale and isinstance(settings.gamma, str) else None
        return *self._trainer.structure(settings), rule

    def fit(self, settings: Settings, probability: bool = False) -> Fits:
        """Train one run on all rows. Warn if only the folds that calibrate it fall short."""
        fits = self.train([settings], self.data.weight[None], [0], probability)
        if fits.trained.gap(0) <= settings.tol < fits.gap(0):
            warn_unproven(settings, fits.gap(0), "a fold that calibrates the probabilities")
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
        dealt = [
            deal_rows(CALIBRATION_FOLDS, data, one, self._groups) for one in weights if probability
        ]
        tables = []  # for each fold, the rows of the weights that its inner folds have
        for weight, numbers in zip(weights, dealt, strict=False):
            inner = [weight * (numbers != k) for k in range(numbers[weight > 0].max() + 1)]
            tables.append(range(len(weights_of), len(weights_of) + len(inner)))
            weights_of += inner
        helpers: list[range] = [range(0)] * count  # for each run, the runs that calibrate it
        for run in range(count * probability):
            own = tables[folds[run]]
            helpers[run] = range(len(settings), len(settings) + len(own))
            inner = weights_of[own.start : own.stop]
            settings += _for_folds(settings[run], data, weights[folds[run]], inner)
            folds += own

        trained = self._solve(data, Runs(settings, np.array(weights_of), folds), count)
        fits = Fits(_first(trained, count), data, [failure(trained, run) for run in range(count)])
        for run in range(count * probability):
            reasons = [failure(trained, one) for one in helpers[run]]
            usable = {k: one for k, one in enumerate(helpers[run]) if not reasons[k]}
            # A fold of ν-SVC may lack a class or a margin, and then the others calibrate alone.
            if any(reasons) and not (settings[run].nu_svc and usable):
                why = f"in a fold that calibrates it, {next(filter(None, reasons))}"
                fits.failures[run] = fits.failures[run] or why
            if not fits.failures[run]:
                fold = folds[run]
                fits.calibrations[run] = _calibrate(
                    trained, data, usable, dealt[fold], weights[fold]
                )
                fits.calibration_gaps[run] = max(map(trained.gap, usable.values()))
        return fits

    def _solve(self, data: Data, runs: Runs, models: int) -> Trained:
        """Train each run on each target. The first so many are models, and others calibrate."""
        trainer = self._trainer if data is self.data else self._trainer_of(data)
        count, (rows, width) = len(runs.settings), data.X.shape
        with self._progress.part(models / count / (data.targets or 1)):
            if not data.targets:
                return trainer.train(runs)
            values = count * run_values(rows, 1, width * (runs.settings[0].kernel == "linear"))
            _, size = search_batch(values, rows, data.targets, self.placement)
            batches = (data.y[:, start : start + size] for start in range(0, data.targets, size))
            return _joined([_on_targets(trainer, runs, y, models) for y in batches])

    def _trainer_of(self, data: Data) -> Trainer:
        """A trainer's data has one target. Its runs bring the others."""
        data = replace(data, y=data.y[:, 0]) if data.targets else data
        return Trainer(data, self.placement, self._progress)


class _ByTarget(Trained):
    """Models with a part for each target. As with one-vs-rest, each output is a decision."""

    @property
    def multiclass(self) -> str:
        return "ovr"


def _on_targets(trainer: Trainer, runs: Runs, y: np.ndarray, models: int) -> Trained:
    """Train a part for each column of y. After the first so many runs, keep only their scores."""
    count, targets = len(runs.settings), y.shape[1]
    settings = [one for one in runs.settings for _ in range(targets)]
    folds, vectors = np.repeat(runs.folds, targets), np.tile(np.arange(targets), count)
    trained = trainer.train(Runs(settings, runs.weights, folds, np.ascontiguousarray(y.T), vectors))
    fields: dict[str, Any] = {"settings": list(runs.settings), "y": trained.y[::targets].copy()}
    for name, array in _parts(trained):
        fields[name] = array.reshape(count, targets, *array.shape[2:])
        if name in ("weights", "coefficients") and models < count:
            fields[name] = fields[name][:models].copy()
    if trained.largest_nu is not None:
        fields["largest_nu"] = trained.largest_nu.reshape(count, targets).min(axis=1)
    return _ByTarget(**vars(trained) | fields)


def _joined(batches: list[Trained]) -> Trained:
    """Join the parts of the same runs."""
    first, steps = batches[0], max(one.histories.shape[1] for one in batches)
    if len(batches) == 1:
        return first
    fields: dict[str, Any] = {
        name: np.concatenate([getattr(one, name) for one in batches], axis=1)
        for name, _ in _parts(first)
    }
    histories = [widened(one.histories, steps).reshape(*one.gaps.shape, steps) for one in batches]
    fields["histories"] = np.concatenate(histories, axis=1).reshape(fields["gaps"].size, steps)
    if first.largest_nu is not None:
        fields["largest_nu"] = np.min([one.largest_nu for one in batches], axis=0)
    return replace(first, plans=[plan for one in batches for plan in one.plans], **fields)


def _first(trained: Trained, count: int) -> Trained:
    """Return the first so many runs."""
    arrays: dict[str, Any] = {name: one[:count] for name, one in _parts(trained)}
    histories = trained.histories[: count * trained.gaps.shape[1]]
    return replace(trained, settings=trained.settings[:count], histories=histories, **arrays)


def _parts(trained: Trained) -> list[tuple[str, np.ndarray]]:
    return [(name, one) for name in _BY_PART if (one := getattr(trained, name)) is not None]


def _for_folds(
    settings: Settings, data: Data, whole: np.ndarray, folds: list[np.ndarray]
) -> list[Settings]:
    """Return the settings of the folds that calibrate a run, given the weights of each.

    Where a fold's classes cannot meet nu, it falls in proportion to the largest possible.
    """
    if settings.nu is None:
        return [settings] * len(folds)
    nu, classes = float(settings.nu), len(data.classes)

    def largest(weight: np.ndarray) -> float:
        totals = [
            np.bincount(y, data.weighted(settings.class_weight, weight, y), classes)
            for y in data.y.reshape(len(weight), -1).T
        ]
        return largest_nu(np.array(totals), settings.strategy(classes)).min()

    share = nu / max(largest(whole), nu)
    return [
        replace(settings, nu=share * most) if 0 < most < nu else settings
        for most in map(largest, folds)
    ]


def _calibrate(
    trained: Trained, data: Data, runs: Mapping[int, int], numbers: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """Calibrate on the rows with weight. Run `runs[numbers[i]]` did not see row i."""
    held_out = {run: np.flatnonzero((numbers == k) & (weight > 0)) for k, run in runs.items()}
    rows, outputs = np.concatenate([*held_out.values()]), trained.bias.shape[1]
    scores = np.concatenate([_scores(trained, data, *one) for one in held_out.items()], dtype=float)
    y, weight = data.y[rows], weight[rows]
    if len(data.classes) == 2:
        positive = y.reshape(scores.shape) == 1
        return fit_sigmoids(scores, positive, weight[:, None], np.arange(outputs), outputs)
    if trained.multiclass != "ovo":
        return fit_softmax(scores, y, weight)
    pair, second = pairs_by_class(len(data.classes))
    return fit_sigmoids(scores, second[y], weight[:, None], pair[y], outputs)


def _scores(trained: Trained, data: Data, run: int, rows: np.ndarray) -> np.ndarray:
    """Return a run's raw scores on some rows: for one-vs-one, those of each row's own pairs."""
    if trained.scores is not None:
        return trained.scores[run][:, rows].T
    model = replace(model_of(trained, run, data), scaling=None)
    pair, _ = pairs_by_class(len(data.classes))
    blocks = (rows[part] for part in blocks_of(len(rows), len(model.bias)))
    return np.concatenate(
        [np.take_along_axis(model.outputs(data.X[one]), pair[data.y[one]], 1) for one in blocks]
    )
