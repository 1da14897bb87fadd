"""Choose among intercepts that are equally optimal.

Where multipliers sit on their bounds, as with balanced classes and a small C, the objective is flat
over a range of intercepts. The ends of that range give all rows to one class.

The range is where no violation changes sign against its multiplier. Each such condition limits the
difference of two intercepts, so shortest paths between the classes give the range exactly. A lone
intercept counts as the second of two, of which the first stays at 0.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import relu

from jaxsvm._core.problem import Problem
from jaxsvm._core.pytrees import Scalar

LOOSEST, STRICTEST, TIGHTENING = 0.05, 1e-6, 20
"""A multiplier within such a share of a bound is taken to be on it. The share shrinks by that
factor for as long as the shift that it gives raises the objective."""
FLAT = 1e-9
"""The share of the loss, or of its steepest slope, that counts as no change."""


def centring_shift(problem: Problem, scores: Array, multipliers: Array) -> Array:
    """Return the shift of the intercepts to the centre of their optimal range, shape (outputs,)."""
    before = _total_loss(problem, scores)

    def attempt(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        near, _ = carry
        shift = centre(leeway(problem, scores, multipliers, near))[-len(scores) :]
        own = jnp.sum(problem.intercept_slope() / problem.loss.C * shift)
        flat = _total_loss(problem, scores + shift[:, None]) + own <= (1 + FLAT) * before
        return jnp.where(flat, 0, near / TIGHTENING), jnp.where(flat, shift, 0)

    start = jnp.full((), LOOSEST, scores.dtype), jnp.zeros(len(scores), scores.dtype)
    return lax.while_loop(lambda carry: carry[0] >= STRICTEST, attempt, start)[1]


def leeway(problem: Problem, scores: Array, multipliers: Array, near: Scalar) -> Array:
    """Return how far intercept k can rise against intercept j, as entry (j, k) of a square matrix.

    Multipliers within the share `near` of a bound count as on it.
    """
    loss, violations = problem.loss, problem.violations(scores)
    own, classes = problem.y.astype(jnp.int32), jnp.arange(len(scores), dtype=jnp.int32)[:, None]
    if not loss.box:  # the own class takes what is left of the budget, and the largest share leads
        multipliers = jnp.where(
            classes == own[None], loss.C - multipliers.sum(0)[None], multipliers
        )
        own = multipliers.argmax(axis=0)
        violations -= jnp.take_along_axis(violations, own[None], axis=0)
    rise, fall = room(problem, violations, multipliers, near)
    if len(scores) == 1:
        rising = problem.at_zero()[1] > 0
        up, down = jnp.where(rising, rise, fall).min(), jnp.where(rising, fall, rise).min()
        return jnp.array([[0, up], [down, 0]], scores.dtype)
    up, down = (jax.ops.segment_min(one.T, own, len(scores)) for one in (rise, fall))
    return _shortest_paths(jnp.where(classes == classes.T, 0, jnp.minimum(up, down.T)))


def room(
    problem: Problem, violations: Array, multipliers: Array, near: Scalar
) -> tuple[Array, Array]:
    """Return how far each violation can rise, and how far it can fall, and suit its multiplier."""
    loss = problem.loss
    positive = multipliers > near * multipliers.max(where=jnp.isfinite(multipliers), initial=0)
    full = loss.box & (multipliers >= (1 - near) * loss.upper)
    present, free = (problem.weight > 0)[None], positive & ~full
    rise = jnp.where(present & ~full, jnp.where(free, 0, relu(-violations)), jnp.inf)
    fall = jnp.where(present & positive, jnp.where(free, 0, relu(violations)), jnp.inf)
    return rise, fall


def centre(leeway: Array) -> Array:
    """Return the shift to the mean of the corners where one intercept is highest or lowest.

    Of two intercepts, the first stays. Of more, the mean stays.
    """
    if len(leeway) == 2:
        return jnp.stack([0, middle(-leeway[1, 0], leeway[0, 1])])
    # A class without rows can sink for ever, and makes no corner.
    finite = jnp.isfinite(leeway)
    leeway = jnp.where(finite, leeway, leeway.max(where=finite, initial=0))
    shift = jnp.mean(leeway - leeway.T, axis=0, where=finite.all(axis=1, keepdims=True)) / 2
    return shift - shift.mean()


def _shortest_paths(lengths: Array) -> Array:
    """Floyd and Warshall's algorithm."""

    def through(k: Array, lengths: Array) -> Array:
        detours = lengths[:, k, None] + lengths[None, k]
        return jnp.where(detours < lengths, detours, lengths)

    return lax.fori_loop(0, len(lengths), through, lengths)


def best_shift(problem: Problem, scores: Array) -> Array:
    """Return the middle of the best shifts of one score for each row, shape (1,), by bisection."""

    def slope(shift: Array) -> Array:
        return jax.grad(lambda t: _total_loss(problem, scores + t))(shift) + own

    def halve(brackets: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = brackets
        middle = (low + high) / 2
        below = jax.vmap(slope)(middle) < flat * jnp.array([-1, 1], scores.dtype)
        return jnp.where(below, middle, low), jnp.where(below, high, middle)

    def wide(brackets: tuple[Array, Array]) -> Array:
        return (brackets[1] - brackets[0] > 4 * jnp.finfo(scores.dtype).eps * reach).any()

    own, flat = problem.intercept_slope() / problem.loss.C, FLAT * problem.weight.sum()
    reach = jnp.abs(problem.violations(scores)).max(where=(problem.weight > 0)[None], initial=0)
    ends = lax.while_loop(wide, halve, (jnp.full(2, -reach), jnp.full(2, reach)))
    return jnp.stack(ends).mean()[None]


def lossless(problem: Problem) -> Array:
    """Return an intercept at which a model without weights has no loss, or else NaN; shape (1,).

    A relative gap cannot close on an objective of 0, so solvers must be handed that model.
    """
    offsets, slopes = problem.at_zero()
    present = (problem.weight > 0)[None]
    low = jnp.max(offsets, where=present & (slopes < 0), initial=-jnp.inf)
    high = jnp.min(-offsets, where=present & (slopes > 0), initial=jnp.inf)
    bias = problem.intercept * middle(low, high)
    return jnp.where((low <= bias) & (bias <= high), bias, jnp.nan)[None]


def middle(low: Array, high: Array) -> Array:
    """Return the middle of a range, its one finite end, or 0."""
    ends = jnp.stack([low, high])
    return jnp.where(jnp.isfinite(ends), ends, 0).sum() / jnp.maximum(jnp.isfinite(ends).sum(), 1)


def _total_loss(problem: Problem, scores: Array) -> Array:
    return problem.total(problem.loss.values(problem.violations(scores)))
