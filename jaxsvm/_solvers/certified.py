"""What the certified solvers share: they step until the duality gap is small, or stops falling."""

from dataclasses import replace
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array

from jaxsvm._core.intercept import lossless
from jaxsvm._core.problem import Problem, Solution
from jaxsvm._core.pytrees import pytree, select, static
from jaxsvm._solvers.base import Solver

AIM = 0.85
"""The share of the tolerance to aim for, as the proof adds a little to an estimated gap."""


@pytree
class Incumbent:
    """The best solution so far, and how long ago it last improved.

    Attributes:
        best: The solution with the smallest gap.
        record: The distance from the optimum at the last real progress.
        idle: The steps since then.
        steps: All steps so far.
    """

    best: Solution
    record: Array
    idle: Array
    steps: Array

    @classmethod
    def first(cls, problem: Problem) -> Incumbent:
        """Start with no solution, unless a constant model has no loss."""
        blank = problem.blank()
        bias = lossless(problem) if len(blank.bias) == 1 else blank.bias + jnp.nan
        usable = problem.loss.nonnegative and problem.frozen is None
        zero = jnp.where(usable, 0 * bias[0], jnp.nan)
        best = replace(blank, bias=jnp.nan_to_num(bias), objective=zero, gap=zero)
        return cls(best, blank.gap + jnp.inf, blank.gap, blank.gap)


@pytree
class Certified(Solver):
    """A solver whose state has an `incumbent`.

    Attributes:
        patience: How many steps may pass without halving the gap.
        haste: The share of that patience which a step costs where round-off hides the gap.
    """

    patience: int = static(default=100)
    haste: ClassVar[float] = 1.0

    def done(self, problem: Problem, state: Any, clock: Array) -> Array:
        incumbent = state.incumbent
        reached = incumbent.best.gap <= AIM * problem.tol
        return reached | (incumbent.idle >= self.patience) | (incumbent.steps >= problem.max_iter)

    def solution(self, problem: Problem, geometry: Any, state: Any) -> Solution:
        return state.incumbent.best

    def gap(self, state: Any) -> Array:
        return state.incumbent.best.gap

    def update(self, problem: Problem, incumbent: Incumbent, found: Solution) -> Incumbent:
        """Keep the best solution, and count the steps since the last real progress."""
        best = incumbent.best
        # Until ν-SVC has found a margin, its gap exceeds 1 and says nothing, so the latest is kept.
        rank = jnp.minimum(found.gap, 1) if problem.loss.homogeneous else found.gap
        best = select((rank <= best.gap) | jnp.isnan(best.gap), found, best)
        # Far from the optimum the gap hardly moves from 1, while primal over dual already falls.
        # Until a hard margin is found, a rising dual is the only sign of progress.
        size = jnp.minimum(jnp.abs(found.objective), 1e30)
        slack = jnp.where(size < 1e30, found.gap * size, size)
        distance = slack / jnp.maximum(jnp.where(found.objective < 0, size, found.dual), 1e-30)
        distance = jnp.minimum(distance, jnp.where(size < 1e30, 1e12 * found.gap, jnp.inf))
        if problem.loss.homogeneous and problem.frozen is None:  # both bounds shrink on the way
            distance = found.gap * jnp.abs(found.dual)
        progress = distance < incumbent.record / 2

        idle = jnp.where(progress, 0, incumbent.idle + 1)
        hopeless = found.precision_limited(problem.tol) | jnp.isnan(found.gap)
        idle = jnp.where(hopeless, incumbent.idle + self.patience * self.haste, idle)
        record = jnp.where(progress, distance, incumbent.record)
        return Incumbent(best, record, idle, incumbent.steps + 1)


def next_threshold(problem: Problem, threshold: Array, violation: Array, gap: Array) -> Array:
    """Return the KKT violation to get below next: lower, by the gap, once the last was met."""
    lower = threshold * jnp.clip(0.6 * problem.tol / gap, 0.1, 0.7)
    lower = lower.clip(min=1e-3 * problem.tol * problem.scale())
    return jnp.where(violation <= threshold, lower, threshold)
