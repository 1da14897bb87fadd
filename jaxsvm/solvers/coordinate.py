"""Coordinate ascent on the dual: a first try on a CPU, where its tiny steps are cheap.

A step runs one burst of `cycles` on explicit rows, or of `pairs` on a kernel matrix, until no
multiplier's slope exceeds a threshold. The certificate then says how much lower that must go.
"""

from dataclasses import replace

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
    """Where the solver stands.

    Attributes:
        multipliers: The dual point.
        weights: Its weights on the explicit features, or with brakes ones that lag them.
        bias: The intercepts.
        rest: With a kernel, the scores that those features leave out.
        scores: The whole scores.
        threshold: The slope at which the next burst ends.
        standing: How far the solver has come.
    """

    multipliers: Leaf
    weights: Leaf
    bias: Leaf
    rest: Leaf
    scores: Leaf
    threshold: Leaf
    standing: Standing


@pytree
class Coordinate(Certified):
    """The solver. It needs the L2 penalty, and a loss whose multipliers lie in a box."""

    @jax.default_matmul_precision("highest")
    def start(self, problem: Problem, geometry: Geometry, guess: Solution) -> State:
        multipliers = problem.loss.project(guess.multipliers) * (problem.weight > 0)[None]
        threshold = jnp.asarray(0.1 * problem.reach(), multipliers.dtype)
        if problem.remainder is not None:
            multipliers, threshold = pairs.balanced(problem, multipliers), threshold / 10
        weights = _weights(problem, multipliers)
        if (leading := geometry.leading) is not None:  # what is braked stays as it was guessed
            held = 1 - leading.shares(problem, geometry.lengths, multipliers)
            weights += ((guess.weights - weights) @ leading.axes.T * held[None]) @ leading.axes
        model = _model(problem, multipliers, weights, guess.bias)
        return State(multipliers, *model, threshold, Standing.before(guess))

    @jax.default_matmul_precision("highest")
    def step(
        self, problem: Problem, geometry: Geometry, state: State, clock: Array
    ) -> tuple[State, Array]:
        # `vmap` steps every lane, so one that has finished gets no moves.
        state, steepest = _burst(problem, geometry, state, jnp.int32(~self.finished(state, clock)))
        model = state.weights, state.bias, state.multipliers
        found = certify(problem, *model, state.rest)

        lower = state.threshold * jnp.clip(0.7 * self.tol / found.gap, 0.1, 0.7)
        lower = lower.clip(min=1e-3 * self.tol * problem.reach())
        threshold = jnp.where(steepest <= state.threshold, lower, state.threshold)
        standing = self.remember(state.standing, found)
        return replace(state, threshold=threshold, standing=standing), standing.best.objective


def _burst(problem: Problem, geometry: Geometry, state: State, going: Array) -> tuple[State, Array]:
    """Return the state after a burst, and the steepest slope that is left."""
    multipliers, threshold, rows = state.multipliers, state.threshold, len(problem.y)
    slopes = problem.violations(state.scores) - problem.loss.softness * multipliers
    if problem.remainder is None:
        # Longer bursts gather more momentum, so they grow while the gap is slow to fall.
        usual = (multipliers.size + 2 * rows + 2000) * going
        visits = jnp.int32(usual + jnp.minimum(usual * (2**state.standing.idle - 1), 4e6))
        start = multipliers, state.weights, state.bias
        multipliers, weights, bias, steepest = cycles.ascend(
            problem, geometry, start, slopes, threshold, visits
        )
    else:
        moves = 2 * rows * going
        multipliers, shift, steepest = pairs.ascend(problem, multipliers, slopes, threshold, moves)
        weights, bias = _weights(problem, multipliers), state.bias + shift
    model = _model(problem, multipliers, weights, bias)
    return State(multipliers, *model, threshold, state.standing), steepest


def _weights(problem: Problem, multipliers: Array) -> Array:
    return problem.features.adjoint(problem.net_coefficients(multipliers))


def _model(
    problem: Problem, multipliers: Array, weights: Array, bias: Array
) -> tuple[Leaf, Leaf, Leaf, Leaf]:
    """Return the `weights` and `bias` with their `rest` and `scores`."""
    if problem.remainder is None:
        return weights, bias, None, problem.scores(weights, bias)
    rest = problem.remainder_scores(problem.net_coefficients(multipliers))
    return weights, bias, rest, problem.scores(weights, bias) + rest
