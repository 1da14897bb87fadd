"""What the certified solvers share: they step until the duality gap is small, or stops falling."""

from dataclasses import replace
from typing import ClassVar, Self

import jax.numpy as jnp
from jax import Array

from jaxsvm.problem import Problem, Solution
from jaxsvm.pytrees import Leaf, pytree, select
from jaxsvm.solvers.preconditioners import Geometry


@pytree
class Standing:
    """How far a solver has come.

    Attributes:
        best: The solution with the smallest gap so far.
        record: The distance from the optimum at the last real progress.
        idle: The steps since then.
    """

    best: Solution
    record: Leaf
    idle: Leaf

    @classmethod
    def before(cls, guess: Solution) -> Self:
        zero = jnp.zeros_like(guess.gap)
        return cls(
            replace(guess, objective=zero + jnp.nan, gap=zero + jnp.nan), zero + jnp.inf, zero
        )


@pytree
class Certified:
    """A solver whose state has a `standing`.

    Attributes:
        tol: The relative duality gap to reach.
        patience: How many steps may pass without halving the gap.
        haste: The share of that patience which a step costs where rounding hides the gap.
    """

    tol: Leaf
    patience: Leaf = 0.0
    haste: ClassVar[float] = 1.0

    def finished(self, state: Leaf, clock: Leaf) -> Array:
        return (state.standing.best.gap <= self.tol) | (state.standing.idle >= self.patience)

    def solution(self, problem: Problem, geometry: Geometry, state: Leaf) -> Solution:
        return state.standing.best

    def remember(self, standing: Standing, found: Solution) -> Standing:
        """Keep the best solution, and count the steps since the last real progress."""
        best = standing.best
        best = select((found.gap <= best.gap) | jnp.isnan(best.gap), found, best)
        # Far from the optimum the gap hardly moves from 1, while primal over dual already falls.
        # Until a hard margin is found, a rising dual is the only sign of progress.
        size = jnp.minimum(jnp.abs(found.objective), 1e30)
        slack = jnp.where(size < 1e30, found.gap * size, size)
        distance = slack / jnp.maximum(jnp.where(found.objective < 0, size, found.dual), 1e-30)
        distance = jnp.minimum(distance, jnp.where(size < 1e30, 1e12 * found.gap, jnp.inf))
        progress = distance < standing.record / 2

        idle = jnp.where(progress, 0, standing.idle + 1)
        hopeless = found.blurred(self.tol) | jnp.isnan(found.gap)
        idle = jnp.where(hopeless, standing.idle + self.patience * self.haste, idle)
        return Standing(best, jnp.where(progress, distance, standing.record), idle)
