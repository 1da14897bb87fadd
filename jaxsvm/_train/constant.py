"""Models that hardly beat a constant, whose weights a gap of `tol` leaves to chance.

Such weights may still rank the rows, so they are solved until the gap is small beside their gain
over the constant. Where they gain nothing, the model becomes exactly that constant.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np

from jaxsvm._core.loss import CrammerSinger, Loss, Pair, Regression, WeightedBinary, WestonWatkins
from jaxsvm._core.pytrees import index
from jaxsvm._core.roundoff import UNIT
from jaxsvm._train.batch import Labels
from jaxsvm._train.results import count_steps
from jaxsvm._train.trained import Trained

SMALL_GAIN = 1e-3
"""A model hardly beats the constant if it gains at most this share of the objective, or `tol`."""
GAP_PER_GAIN = 1e-3
"""Its gap may then be at most this share of its gain."""
ROUNDING_PER_ROW = 16 * UNIT
"""What each row adds to the rounding of an objective, as a share of it."""
NEWTON_STEPS = 50


def resolve_small_gains(
    trained: Trained, labels: Labels, cells: Any, solve: Callable[[Any], None]
) -> None:
    """Solve further the proven cells that hardly beat a constant, and mark those that do not."""
    rows = trained.y.shape[1]
    constant, intercepts = _best_constants(trained, labels, cells)
    gaps, objectives = trained.gaps.reshape(-1), trained.objectives.reshape(-1)
    with np.errstate(divide="ignore", invalid="ignore"):  # without a rival class, both are 0
        gains = 1 - objectives / constant
    near = (gaps <= cells.tol) & (gains <= np.maximum(cells.tol, SMALL_GAIN)) & (constant > 0)
    if not near.any():
        return
    rounding = ROUNDING_PER_ROW * rows
    aims = np.maximum(GAP_PER_GAIN * gains, rounding)
    proven, duals = gaps.copy(), objectives[near] * (1 - gaps[near])
    vague = near & (gaps > aims)
    if trained.settings[0].penalty != "l2" and trained.weights is not None:
        vague &= trained.weights.reshape(len(gaps), -1).any(axis=1)  # L1 leaves no noise on a 0
    if vague.any():
        trained.fetch()
        tol = np.where(vague, aims, aims[vague].min())
        solve(replace(cells, tol=tol, max_iter=np.where(vague, cells.max_iter, 0)))
        duals = np.fmax(duals, objectives[near] * (1 - gaps[near]))
    finished = count_steps(trained.histories) < cells.max_iter
    if (flat := near & finished & (objectives >= constant * (1 - rounding))).any():
        trained.make_constant(np.flatnonzero(flat), intercepts[flat])
        objectives[flat] = constant[flat]
    proven[near] = np.minimum(abs(1 - duals / objectives[near]), proven[near]) + rounding
    gaps[:] = proven


def _best_constants(trained: Trained, labels: Labels, cells: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return the objective and the intercepts of each cell's best model without weights."""
    rows, intercept = trained.y.shape[1], trained.settings[0].fit_intercept
    vectors = len(labels.targets)
    tables, own = np.unique(cells.fold * vectors + cells.target, return_inverse=True)
    y, weights, loss = labels.targets[:, :rows], labels.weights[:, :rows], cells.loss
    C = np.where(np.isinf(loss.C), 0, loss.C)  # which leaves a hard margin alone
    if isinstance(loss, Regression):
        keys = list(zip(cells.target, cells.fold, np.asarray(loss.epsilon), strict=True))
        tube = cache(lambda v, fold, width: _tube_constant(y[v], weights[fold], width, intercept))
        losses, bias = np.array([tube(*key) for key in keys]).T
        return C * losses, bias[:, None]
    y, power = y.astype(int), 1 + loss.squared
    sides = zip(*np.divmod(tables, vectors), strict=True)
    totals = np.array([np.bincount(y[v], weights[fold], trained.classes) for fold, v in sides])
    if isinstance(loss, WestonWatkins):
        found = [_joint_constant(index(loss, 0), one, intercept) for one in totals]
        losses, intercepts = (np.array(part)[own] for part in zip(*found, strict=True))
        return C * loss.delta**power * losses, np.reshape(loss.delta, (-1, 1)) * intercepts
    positive = totals[own, np.asarray(loss.positive, int)]
    if isinstance(loss, Pair):
        negative = totals[own, np.asarray(loss.negative, int)]
    else:
        negative = totals.sum(axis=1)[own] - positive
    if isinstance(loss, WeightedBinary):
        positive = positive * loss.factor
    lead, total = intercept * (positive - negative), positive + negative
    bias = lead / np.where(total > 0, total, 1) if loss.squared else np.sign(lead)
    losses = positive * (1 - bias) ** power + negative * (1 + bias) ** power
    return C * losses, bias[:, None]


def _tube_constant(
    y: np.ndarray, weight: np.ndarray, epsilon: float, intercept: bool
) -> tuple[float, float]:
    """Return the least loss at C = 1, and its intercept: the median of the tube's edges."""
    edges, bias = np.r_[y - epsilon, y + epsilon], 0.0
    if intercept:
        bias = np.quantile(edges, 0.5, weights=np.r_[weight, weight], method="inverted_cdf")
    return weight @ (abs(y - bias) - epsilon).clip(min=0), bias


def _joint_constant(loss: Loss, totals: np.ndarray, intercept: bool) -> tuple[float, np.ndarray]:
    """Return the least loss of classes with these total weights, and its intercepts.

    Both are for C = 1 and delta = 1.
    """
    bias = np.zeros(len(totals))
    if isinstance(loss, CrammerSinger):  # a class leads if it outweighs all others
        bias[totals > totals.sum() / 2] = intercept
        return totals @ _violations(bias).max(axis=1), bias
    if intercept:
        bias = _squared_intercepts(totals) if loss.squared else _hinge_intercepts(totals)
    return totals @ (_violations(bias) ** (1 + loss.squared)).sum(axis=1), bias


def _violations(bias: np.ndarray) -> np.ndarray:
    """Return how far each class falls short of each rival, shape (classes, rivals)."""
    return (1 + bias[None] - bias[:, None]).clip(min=0) - np.eye(len(bias))


def _hinge_intercepts(totals: np.ndarray) -> np.ndarray:
    """Return Weston and Watkins' intercepts, which are whole numbers that rise with the weight.

    Each step raises by 1 as many of the heaviest classes as lowers the loss most. Each lighter
    class then loses 1 more to each of them, and they stop losing to those that were level.
    """
    order = np.argsort(-totals)
    weight, levels, raised = totals[order], np.zeros(len(totals)), np.arange(len(totals))
    above = np.cumsum(weight) - weight
    while True:
        first, end = (np.searchsorted(-levels, -levels, side) for side in ("left", "right"))
        changes = raised * (weight.sum() - above) - (above - above[first]) * (end - raised)
        if changes.min() >= -ROUNDING_PER_ROW * len(totals) * weight.sum():
            return levels[np.argsort(order)]
        levels[: changes.argmin()] += 1


def _squared_intercepts(totals: np.ndarray) -> np.ndarray:
    """Return Weston and Watkins' intercepts for the squared hinge, by Newton's method."""
    bias, active = np.zeros(len(totals)), np.array([])
    for _ in range(NEWTON_STEPS):
        if np.array_equal(active, active := _violations(bias) > 0):
            break
        flow = totals[:, None] * active / totals.sum()
        laplacian = np.diag((flow + flow.T).sum(axis=1)) - flow - flow.T
        bias = np.linalg.lstsq(laplacian, (flow - flow.T).sum(axis=1))[0]
    return bias
