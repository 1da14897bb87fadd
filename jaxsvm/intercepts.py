"""Choose among intercepts that are equally optimal.

Where every multiplier sits on a bound, as with balanced classes and a small C, the objective is
flat over a range of intercepts. The ends of that range give all rows to one class.
"""

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsvm.margins import OneClass
from jaxsvm.problem import Problem
from jaxsvm.pytrees import Leaf

FREE = 0.05
"""A multiplier this share of the largest away from both 0 and the largest is taken to be free."""
FLAT = 1e-9
"""The share of the loss, or of its steepest slope, that counts as no change."""


def centred(problem: Problem, scores: Array, multipliers: Array) -> Array:
    """Return the shift of the intercepts to the middle of their optimal range, shape (outputs,)."""
    loss, top = problem.loss, multipliers.max()
    if loss.squared or isinstance(loss, OneClass):
        return jnp.zeros(len(scores), scores.dtype)
    free = (multipliers > FREE * top) & (multipliers < (1 - FREE) * top)
    loose = ~(free & (problem.weight > 0)[None]).any() & jnp.isfinite(loss.C)  # none pins it
    if len(scores) == 1:
        shift = best_shift(problem, scores, loose)
    else:  # every class gets a mean score of 0
        shift = -scores @ problem.weight / problem.weight.sum()
    before, after = (_excess(problem, one) for one in (scores, scores + shift[:, None]))
    return jnp.where(loose & (after <= (1 + FLAT) * before), shift, 0)


def best_shift(problem: Problem, scores: Array, wanted: Leaf = True) -> Array:
    """Return the middle of the best shifts of one score for each row, shape (1,), by bisection."""

    def slope(shift: Array) -> Array:
        return jax.grad(lambda t: _excess(problem, scores + t))(shift) + tilt

    def halve(brackets: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = brackets
        middle = (low + high) / 2
        below = jax.vmap(slope)(middle) < flat * jnp.array([-1, 1], scores.dtype)
        return jnp.where(below, middle, low), jnp.where(below, high, middle)

    def wide(brackets: tuple[Array, Array]) -> Array:
        return wanted & (brackets[1] - brackets[0] > 4 * jnp.finfo(scores.dtype).eps * reach).any()

    tilt, flat = problem.tilt() / problem.loss.C, FLAT * problem.weight.sum()
    reach = jnp.abs(problem.violations(scores)).max(where=(problem.weight > 0)[None], initial=0)
    ends = lax.while_loop(wide, halve, (jnp.full(2, -reach), jnp.full(2, reach)))
    return jnp.stack(ends).mean()[None]


def _excess(problem: Problem, scores: Array) -> Array:
    return problem.total(problem.loss.excess(problem.violations(scores)))
