"""The two sides of a ν problem: their best intercepts, and what their multipliers must sum to.

The first side is the violations that fall as the score rises.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._core.intercept import STRICTEST, middle, room
from jaxsvm._core.nu import ROUNDING
from jaxsvm._core.problem import Problem


def settled(problem: Problem, scores: Array) -> tuple[Problem, Array]:
    """Return the problem at the best ρ for some scores, and the best shift of their intercept.

    Each side's boundary is a weighted quantile of its violations. A tie gets the middle.
    """
    violations = problem.loss.violations(scores, problem.y)
    first, second = weights(problem)
    depths, signed = lax.sort((-violations.ravel(), (first - second).ravel()), num_keys=1)

    def boundary(weight: Array, quota: Array) -> Array:
        carried = problem.loss.C * jnp.cumsum(weight)
        quota = jnp.minimum(quota, carried[-1])
        tie = ROUNDING * jnp.finfo(quota.dtype).eps * quota
        low = depths.min(where=(weight > 0) & (carried >= quota - tie), initial=jnp.inf)
        return middle(
            low, depths.min(where=(weight > 0) & (carried > quota + tie), initial=jnp.inf)
        )

    up, down = jax.vmap(boundary)(jnp.stack([signed, -signed]).clip(min=0), quotas(problem))
    return replace(problem, rho=(up + down) / 2), (down - up)[None] / 2


def ties(problem: Problem, scores: Array, multipliers: Array) -> tuple[Array, Array]:
    """Describe the shifts of (intercept, ρ) that no free multiplier resists.

    Returns:
        The projection on those shifts, and the one that leads to the centre of their range.
    """
    rise, fall = (
        jnp.where(weights(problem) > 0, one[None], jnp.inf).min(axis=(1, 2))
        for one in room(problem, problem.violations(scores), multipliers, STRICTEST)
    )
    ways = jnp.array([[-1, 1], [1, 1]], scores.dtype)  # each moves one side's violations by 2
    loose = jnp.where((rise + fall > 0)[:, None], ways, 0)
    return loose.T @ loose / 2, jax.vmap(middle)(-fall, rise) @ ways / 2


def filled(problem: Problem, multipliers: Array) -> Array:
    """Bring each side to its quota, by moving as few multipliers as it takes."""

    def moves(weight: Array, quota: Array) -> Array:
        excess = jnp.sum(weight * multipliers) - quota
        excess *= jnp.abs(excess) > ROUNDING / 8 * jnp.finfo(quota.dtype).eps * quota
        room = jnp.where(excess > 0, multipliers, problem.loss.C - multipliers)
        mass = weight * room
        left = jnp.abs(excess) - (jnp.cumsum(mass).reshape(mass.shape) - mass)
        return jnp.where(weight > 0, jnp.sign(excess) * jnp.clip(left / weight, 0, room), 0)

    return multipliers - jax.vmap(moves)(weights(problem), quotas(problem)).sum(axis=0)


def weights(problem: Problem) -> Array:
    """Return each violation's weight on each side, shape (2, constraints, rows)."""
    upward = problem.loss.upward(problem.y)
    return jnp.stack([upward, ~upward]) * problem.weight[None, None]


def quotas(problem: Problem) -> Array:
    """Return the weighted sum that each side's multipliers must have, shape (2,)."""
    if problem.frozen is not None:  # the whole problem meets its own
        return jnp.sum(weights(problem) * problem.frozen.multipliers[None], axis=(1, 2))
    return jnp.full(2, problem.loss.budget(problem.weight) / 2)
