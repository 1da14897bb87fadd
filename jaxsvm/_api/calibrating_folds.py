"""The inner folds whose held-out scores calibrate a model's probabilities."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import scipy.sparse
from numpy.typing import ArrayLike

from jaxsvm._api.calibration import fit_sigmoids, fit_softmax
from jaxsvm._api.folds import deal_rows
from jaxsvm._api.model import model_of
from jaxsvm._core.multiclass import pairs_by_class
from jaxsvm._core.nu import largest_nu
from jaxsvm._data.blocks import Matrix, blocks_of, map_rows
from jaxsvm._data.validation import Data
from jaxsvm._train.held import values_of
from jaxsvm._train.settings import Settings
from jaxsvm._train.trained import Trained

CALIBRATION_FOLDS = 5


def fold_weights(data: Data, weight: np.ndarray, groups: ArrayLike | None) -> list[np.ndarray]:
    """Return the training weights of each fold that calibrates a run with this weight.

    A fold holds out whole rows. But where the weights differ, as in a table of counts, features may
    recur with each label. Held out whole, such a row would get its twin's label, so it is shared.
    """
    numbers, rows = deal_rows(CALIBRATION_FOLDS, data, weight, groups), np.flatnonzero(weight)
    count, shared = numbers[rows].max() + 1, np.zeros(len(weight), bool)
    if groups is None and np.ptp(weight[rows]) > 0:
        shared[rows] = _recurs(data.X, rows)
    return [weight * np.where(shared, 1 - 1 / count, numbers != k) for k in range(count)]


def _recurs(X: Matrix, rows: np.ndarray) -> np.ndarray:
    """Say which of some rows equal another of them, as a random projection shows."""
    direction = np.random.default_rng(0).normal(size=X.shape[1])
    if scipy.sparse.issparse(X):
        projections = (X @ direction)[rows]
    else:
        projections = map_rows(_projected, X, rows, direction)
    _, kinds, counts = np.unique(projections, return_inverse=True, return_counts=True)
    return counts[kinds] > 1


def _projected(block: Matrix, direction: np.ndarray) -> Matrix:
    return (block * direction[None]).sum(axis=1)  # BLAS could round equal rows differently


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
    trained: Trained, data: Data, runs: Mapping[int, np.ndarray], whole: np.ndarray
) -> np.ndarray:
    """Calibrate on what some runs, given with their training weights, left of the whole weight."""
    held_out = {run: np.flatnonzero(whole > own) for run, own in runs.items()}
    rows, outputs = np.concatenate([*held_out.values()]), trained.bias.shape[1]
    scores = np.concatenate([_scores(trained, data, *one) for one in held_out.items()], dtype=float)
    weight = np.concatenate([(whole - runs[run])[own] for run, own in held_out.items()])
    # Platt's targets count rows. Weights that average less than 1 are shares, and not counts.
    y, weight = data.y[rows], weight / min(whole[whole > 0].mean(), 1)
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
