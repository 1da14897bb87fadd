"""Choose among intercepts that are equally optimal.

Where every multiplier sits on a bound, as with balanced classes and a small C, the objective is
flat over a range of intercepts. The ends of that range give all rows to one class.
"""

from dataclasses import replace

import numpy as np

from jaxsvm.margins import Binary, CrammerSinger, Loss, OneClass, Regression, WestonWatkins
from jaxsvm.problem import Solution


def centred(solution: Solution, loss: Loss, y: np.ndarray, weight: np.ndarray) -> Solution:
    """Move the intercept to the middle of its optimal range. The objective never rises."""
    if isinstance(loss, OneClass) or np.isinf(loss.C) or not np.isfinite(solution.gap):
        return solution
    multipliers, top = solution.multipliers, solution.multipliers.max()
    if ((multipliers > 0.05 * top) & (multipliers < 0.95 * top) & (weight > 0)).any():
        return solution  # a free support vector pins the intercept
    shift, change = better_intercept(solution.scores, loss, y, weight)
    if not loss.C * change <= 1e-9 * solution.objective:
        return solution
    return replace(
        solution,
        bias=solution.bias + shift,
        scores=solution.scores + shift[:, None].astype(solution.scores.dtype),
        objective=solution.objective + loss.C * change,
    )


def better_intercept(
    scores: np.ndarray, loss: Loss, y: np.ndarray, weight: np.ndarray
) -> tuple[np.ndarray, float]:
    """Propose a shift of the intercepts, with the change that it makes in the loss at C = 1.

    For a hinge on one score per row, it is the exact minimiser.
    """
    present = weight > 0
    scores, y, weight = scores[:, present].astype(np.float64), y[present], weight[present]
    if loss.squared or np.isinf(loss.C) or isinstance(loss, CrammerSinger):
        return np.zeros(len(scores)), 0.0
    if isinstance(loss, WestonWatkins):
        return _levelled(scores, y.astype(int), weight, loss.delta)
    if isinstance(loss, Regression):
        signs = np.repeat([1, -1], len(y))
        return _middle(np.tile(y - scores[0], 2) - signs * loss.epsilon, signs, np.tile(weight, 2))
    if isinstance(loss, Binary):
        signs = np.where(y == loss.positive, 1, -1)
        return _middle(signs - scores[0], signs, weight)
    return _middle(-scores[0], np.ones(len(y)), weight, loss.tilt(weight))


def _middle(
    kinks: np.ndarray, signs: np.ndarray, weight: np.ndarray, tilt: float = 0.0
) -> tuple[np.ndarray, float]:
    """Minimise tilt·t + Σ weight·max(0, sign·(kink − t)): the middle t, and the change from 0."""
    order = np.argsort(kinks)
    slopes = tilt + np.cumsum(weight[order]) - weight[signs > 0].sum()
    ends = np.searchsorted(slopes, np.array([-1e-9, 1e-9]) * weight.sum())
    shift = kinks[order[np.minimum(ends, len(order) - 1)]].mean(keepdims=True)
    losses = np.maximum(signs * (kinks - shift), 0) - np.maximum(signs * kinks, 0)
    return shift, tilt * shift[0] + weight @ losses


def _levelled(
    scores: np.ndarray, y: np.ndarray, weight: np.ndarray, delta: float
) -> tuple[np.ndarray, float]:
    """Return the shifts that give every class a mean score of 0, and the change in the loss."""
    shift = -scores @ weight / weight.sum()
    before, after = (
        np.maximum(s - s[y, np.arange(len(y))] + delta, 0).sum(axis=0) @ weight
        for s in (scores, scores + shift[:, None])
    )
    return shift, after - before
