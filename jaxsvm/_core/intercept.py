"""Choose among intercepts that are equally optimal.

Where every multiplier sits on a bound, as with balanced classes and a small C, the objective is
flat over a range of intercepts. The ends of that range give all rows to one class.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._core.problem import Problem

FREE = 0.05
"""A multiplier this share of the largest away from both 0 and the largest is taken to be free."""
FLAT = 1e-9
"""The share of the loss, or of its steepest slope, that counts as no change."""


def centred(problem: Problem, scores: Array, multipliers: Array) -> Array:
    """Return the shift of the intercepts to the middle of their optimal range, shape (outputs,)."""
    loss, top = problem.loss, multipliers.max()
    if not loss.nonnegative:
        return jnp.zeros(len(scores), scores.dtype)
    free = (multipliers > FREE * top) & (multipliers < (1 - FREE) * top)
    loose = ~(free & (problem.weight > 0)[None]).any() & jnp.isfinite(loss.C)  # none pins it
    loose &= (top == 0) | (not loss.squared)
    if len(scores) == 1:
        shift = best_shift(problem, scores, loose)
    else:  # every class gets a mean score of 0
        shift = -scores @ problem.weight / problem.weight.sum()
    before, after = (_total_loss(problem, one) for one in (scores, scores + shift[:, None]))
    return jnp.where(loose & (after <= (1 + FLAT) * before), shift, 0)


def best_shift(problem: Problem, scores: Array, wanted: Array | bool = True) -> Array:
    """Return the middle of the best shifts of one score for each row, shape (1,), by bisection."""

    def slope(shift: Array) -> Array:
        return jax.grad(lambda t: _total_loss(problem, scores + t))(shift) + own

    def halve(brackets: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = brackets
        middle = (low + high) / 2
        below = jax.vmap(slope)(middle) < flat * jnp.array([-1, 1], scores.dtype)
        return jnp.where(below, middle, low), jnp.where(below, high, middle)

    def wide(brackets: tuple[Array, Array]) -> Array:
        return wanted & (brackets[1] - brackets[0] > 4 * jnp.finfo(scores.dtype).eps * reach).any()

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
