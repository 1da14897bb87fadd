"""Derivatives of a solution, from its optimality conditions.

At the optimum the Lagrangian is stationary in the free unknowns: the non-zero weights, the
intercepts, and the multipliers strictly inside their bounds. Multipliers on a bound move with C.
Differentiating that system gives one symmetric linear equation, whatever path the solver took.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxsvm._core.problem import Problem, Solution

Moves = tuple[Array | None, Array, Array]


@jax.custom_jvp
def differentiable(problem: Problem, solution: Solution) -> Solution:
    """Return the solution, with its derivatives in the problem's numbers attached."""
    return solution


@differentiable.defjvp
@jax.default_matmul_precision("highest")
def _differentiate(primals: Any, tangents: Any) -> tuple[Solution, Solution]:
    (problem, solution), change = primals, tangents[0]
    loss, multipliers = problem.loss, solution.multipliers
    # A nudge along the violations puts bound multipliers clearly outside their set. Rows without
    # weight take the multipliers that they would have with a little.
    nudge = problem.violations(solution.scores) - loss.softness * multipliers
    idle = jnp.where(jnp.isinf(loss.C), 0, problem.slopes(problem.violations(solution.scores)))
    outside = jnp.where(
        problem.weight[None] > 0, multipliers + 1e-3 * multipliers.max() * nudge, idle
    )
    inside = jax.jvp(loss.project, (outside,), (jnp.ones_like(outside).cumsum(axis=0),))[1] != 0
    has_free_row = (inside & (problem.weight[None] > 0)).any()

    def moved(problem: Problem, moves: Moves) -> Solution:
        """Return the solution after the moves, with the Lagrangian in place of its objective."""
        weights = solution.weights
        if weights is not None:
            weights += jnp.where(problem.penalty.lasso is not None and weights == 0, 0, moves[0])
        shift = moves[1] - moves[1].mean() * (len(moves[1]) > 1)
        bias = solution.bias + shift * (has_free_row & problem.intercept)
        shifted = problem.loss.project(outside + moves[2])
        alpha = multipliers + (shifted - lax.stop_gradient(shifted))
        alpha = jnp.where(problem.weight[None] > 0, alpha, idle)
        coefficients = problem.coefficients(alpha)
        scores = problem.model_scores(weights, bias, coefficients)
        value = jnp.sum(problem.intercept_slope() * bias)
        if weights is None:
            value += jnp.sum(coefficients * problem.shifted(scores, -bias)) / 2
        else:
            value += problem.penalty.value(weights)
        value += problem.total(
            alpha * (problem.violations(scores) - problem.loss.softness * alpha / 2)
        )
        model = {"weights": weights, "bias": bias, "coefficients": coefficients, "scores": scores}
        return replace(solution, **model, multipliers=alpha, objective=value, dual=value)

    still, unravel = ravel_pytree(
        jax.tree.map(jnp.zeros_like, (solution.weights, solution.bias, multipliers))
    )

    def stationarity(problem: Problem, moves: Array) -> Array:
        return jax.grad(lambda moves: moved(problem, unravel(moves)).objective)(moves)

    # A trace of ridge keeps the equation regular where equal rows share a multiplier.
    ridge = 8 * jnp.finfo(still.dtype).eps ** 0.9 / multipliers.max().clip(min=1e-30)
    softening = jnp.where(jnp.arange(len(still)) < len(still) - multipliers.size, 0, ridge)
    hessian = jax.linearize(partial(stationarity, problem), still)[1]
    residual = jax.jvp(lambda problem: stationarity(problem, still), (problem,), (change,))[1]
    moves = lax.custom_linear_solve(
        lambda v: hessian(v) - softening * v, -residual, _gmres, symmetric=True
    )
    tangent = jax.jvp(lambda p, m: moved(p, unravel(m)), (problem, still), (change, moves))[1]
    direct = jax.jvp(lambda p: moved(p, unravel(still)).objective, (problem,), (change,))[1]
    return solution, replace(tangent, objective=direct, dual=direct)


def _gmres(multiply: Callable[[Array], Array], target: Array) -> Array:
    """Solve a linear system, or return NaN: JAX's solvers do not report failure themselves."""
    size = jnp.linalg.norm(target)
    unit, eps = target / jnp.where(size > 0, size, 1), float(jnp.finfo(target.dtype).eps)
    result, _ = jax.scipy.sparse.linalg.gmres(
        multiply, unit, tol=eps**0.7, restart=256, maxiter=20, solve_method="incremental"
    )
    return jnp.where(jnp.linalg.norm(multiply(result) - unit) <= 1e-2, size * result, jnp.nan)
