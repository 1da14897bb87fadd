"""Coordinate ascent on the dual: a first try on a CPU, where its tiny steps are cheap.

A step runs one burst of `cycles` on explicit rows, or of `pairs` on a kernel matrix, until no
multiplier's slope exceeds a threshold. The certificate then says how much lower that must go.
"""

import jax
import jax.numpy as jnp
from jax import Array

from jaxsvm.certificate import certify
from jaxsvm.problem import Problem, Solution
from jaxsvm.pytrees import Leaf, pytree
from jaxsvm.solvers import cycles, pairs
from jaxsvm.solvers.certified import Certified, Standing
from jaxsvm.solvers.preconditioners import Geometry


@pytree
class State:
    """The multipliers with their model and its scores, and the threshold for the next burst."""

    multipliers: Leaf
    weights: Leaf
    bias: Leaf
    scores: Leaf
    threshold: Leaf
    standing: Standing


@pytree
class Coordinate(Certified):
    """The solver. It needs the L2 penalty, and a loss whose multipliers lie in a box."""

    @jax.default_matmul_precision("highest")
    def start(self, problem: Problem, geometry: Geometry, guess: Solution) -> State:
        multipliers = problem.loss.project(guess.multipliers) * (problem.weight > 0)[None]
        if problem.remainder is not None:
            multipliers = pairs.balanced(problem, multipliers)
        coefficients = problem.net_coefficients(multipliers)
        weights = problem.features.adjoint(coefficients)
        scores = problem.scores(weights, guess.bias)
        if problem.remainder is not None:
            scores += problem.remainder_scores(coefficients)
        threshold = problem.reach() * (0.1 if problem.remainder is None else 0.01)
        threshold = jnp.asarray(threshold, scores.dtype)
        return State(multipliers, weights, guess.bias, scores, threshold, Standing.before(guess))

    @jax.default_matmul_precision("highest")
    def step(
        self, problem: Problem, geometry: Geometry, state: State, clock: Array
    ) -> tuple[State, Array]:
        multipliers, weights, bias, rest = state.multipliers, state.weights, state.bias, None
        slopes = problem.violations(state.scores) - problem.loss.softness * multipliers
        # `vmap` steps every lane, so one that has finished gets no moves.
        going, rows = jnp.int32(~self.finished(state, clock)), len(problem.y)
        if problem.remainder is None:
            # Longer bursts gather more momentum, so they grow while the gap is slow to fall.
            usual = (3 * rows + 2000) * going
            visits = usual + jnp.minimum(usual * (2**state.standing.idle - 1), 4e6)
            start = multipliers, weights, bias
            multipliers, weights, bias, steepest = cycles.ascend(
                problem, geometry.lengths, start, slopes, state.threshold, jnp.int32(visits)
            )
        else:
            multipliers, shift, steepest = pairs.ascend(
                problem, multipliers, slopes, state.threshold, 2 * rows * going
            )
            coefficients, bias = problem.net_coefficients(multipliers), bias + shift
            weights, rest = (
                problem.features.adjoint(coefficients),
                problem.remainder_scores(coefficients),
            )
        found = certify(problem, weights, bias, multipliers, geometry.mean_squares, rest)
        scores = problem.scores(weights, bias) + (0 if rest is None else rest)

        lower = state.threshold * jnp.clip(0.7 * self.tol / found.gap, 0.1, 0.7)
        lower = lower.clip(min=1e-3 * self.tol * problem.reach())
        threshold = jnp.where(steepest <= state.threshold, lower, state.threshold)
        standing = self.remember(state.standing, found)
        return State(
            multipliers, weights, bias, scores, threshold, standing
        ), standing.best.objective
