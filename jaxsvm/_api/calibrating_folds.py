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
from jaxsvm._data.blocks import Matrix, blocks_of, map_rows
from jaxsvm._data.validation import Data
from jaxsvm._train.held import values_of
from jaxsvm._train.settings import Settings
from jaxsvm._train.trained import Trained

CALIBRATION_FOLDS = 5
FEW_DISTINCT_ROWS = 32
"""Data with no more distinct rows will bring its frequent ones again."""
NU_ROOM = 1e-9
"""A fold's nu is lower by this share, lest rounding put it beyond what its classes allow."""


def fold_weights(data: Data, weight: np.ndarray, groups: ArrayLike | None) -> list[np.ndarray]:
    """Return the training weights of each fold that calibrates a run with this weight.

    A fold holds out a row with all its weight, and so with all its copies. Some rows are shared
    among the folds instead: see `_find_copies`.
    """
    shared = np.zeros(len(weight), bool)
    if groups is None and data.stack == 1:
        groups, shared = _find_copies(data, weight)
    numbers = deal_rows(CALIBRATION_FOLDS, data, weight, groups)
    count = numbers[weight > 0].max() + 1
    return [weight * np.where(shared, 1 - 1 / count, numbers != k) for k in range(count)]


def _find_copies(data: Data, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the number of each row's first copy, and whether the folds should share the row.

    They share the rows of a table of counts. Held out whole, one whose features recur with another
    label would get that label, and one of a few frequent rows would be missed too much.
    """
    rows = np.flatnonzero(weight)
    features = np.unique(_projections(data.X, rows), return_inverse=True)[1]
    labelled = features + _projections(data.y.reshape(len(weight), -1), rows)
    _, first, distinct = np.unique(labelled, return_index=True, return_inverse=True)
    contradicted = np.bincount(features[first])[features] > 1
    frequent = np.bincount(distinct, weight[rows])[distinct] >= CALIBRATION_FOLDS
    copies, shared = np.arange(len(weight)), np.zeros(len(weight), bool)
    copies[rows] = rows[first][distinct]
    shared[rows] = contradicted | (frequent & (len(first) <= FEW_DISTINCT_ROWS))
    return copies, shared


def _projections(X: Matrix, rows: np.ndarray) -> np.ndarray:
    """Project some rows on a random direction, where only equal rows meet."""
    direction = np.random.default_rng(0).normal(size=X.shape[1])
    if scipy.sparse.issparse(X):
        return (X @ direction)[rows]
    return map_rows(_projected, X, rows, direction)


def _projected(block: Matrix, direction: np.ndarray) -> Matrix:
    return (block * direction[None]).sum(axis=1)  # BLAS could round equal rows differently


def fold_settings(settings: Settings) -> Settings:
    """Return the settings of the folds that calibrate a run."""
    return settings if settings.nu is None else replace(settings, nu=settings.nu * (1 - NU_ROOM))


def with_class_shares(weights: np.ndarray, wholes: list[int], y: np.ndarray) -> np.ndarray:
    """Return weights (folds, rows) in which fold k has the classes' shares of fold `wholes[k]`.

    Otherwise a fold's intercept would lean against the class of which it holds out most, and the
    scores of several folds together could point the wrong way.
    """
    totals = np.array([np.bincount(y, one) for one in weights])
    shares = totals / totals.sum(axis=1, keepdims=True)
    return weights * (shares[wholes] / np.where(shares > 0, shares, 1))[:, y]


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

    def own_scores(block: np.ndarray) -> np.ndarray:
        pairs: np.ndarray = pair[data.y[block]]
        return np.take_along_axis(model.outputs(data.X[block]), pairs, 1)

    return np.concatenate(
        [own_scores(rows[part]) for part in blocks_of(len(rows), len(model.bias))]
    )
