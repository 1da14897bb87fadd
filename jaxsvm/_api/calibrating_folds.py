"""The inner folds whose held-out scores calibrate a model's probabilities."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from jaxsvm._api.calibration import fit_sigmoids, fit_softmax
from jaxsvm._api.model import model_of
from jaxsvm._core.multiclass import pairs_by_class
from jaxsvm._core.nu import largest_nu
from jaxsvm._data.blocks import blocks_of
from jaxsvm._data.validation import Data
from jaxsvm._train.held import values_of
from jaxsvm._train.settings import Settings
from jaxsvm._train.trained import Trained

CALIBRATION_FOLDS = 5


def fold_settings(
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


def calibrate(
    trained: Trained, data: Data, runs: Mapping[int, int], numbers: np.ndarray, weight: np.ndarray
) -> np.ndarray:
    """Calibrate on the rows with weight. Run `runs[numbers[i]]` did not see row i."""
    held_out = {run: np.flatnonzero((numbers == k) & (weight > 0)) for k, run in runs.items()}
    rows, outputs = np.concatenate([*held_out.values()]), trained.bias.shape[1]
    scores = np.concatenate([_scores(trained, data, *one) for one in held_out.items()], dtype=float)
    # Platt's targets count rows. Weights that average less than 1 are shares, and not counts.
    y, weight = data.y[rows], weight[rows] / min(weight[rows].mean(), 1)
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
        return values_of(trained.scores, run)[:, rows].T
    model = replace(model_of(trained, run, data), scaling=None)
    pair, _ = pairs_by_class(len(data.classes))
    blocks = (rows[part] for part in blocks_of(len(rows), len(model.bias)))
    return np.concatenate(
        [np.take_along_axis(model.outputs(data.X[one]), pair[data.y[one]], 1) for one in blocks]
    )
