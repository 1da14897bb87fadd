"""Derivatives of a solution, from its optimality conditions.

At the optimum the Lagrangian is stationary in the free unknowns: the non-zero weights, the
intercepts, and the multipliers strictly inside their bounds. Multipliers on a bound move with C.
Differentiating that system gives one symmetric linear equation, whatever path the solver took.
Intercepts that it leaves open follow the centre of their range. The ρ of a ν loss counts as one
more intercept.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from jaxsvm._core.intercept import STRICTEST, centre, leeway
from jaxsvm._core.problem import Problem, Solution
from jaxsvm._core.sides import ties

Moves = tuple[Array | None, Array, Array]
"""Of the weights, the intercepts and the multipliers."""
NUDGE = 1e-3
"""The share of the largest multiplier by which a unit of violation pushes one."""


@jax.custom_jvp
def differentiable(problem: Problem, solution: Solution) -> Solution:
    """Return the solution, with its derivatives in the problem's numbers attached.

    The problem of a ν loss must be at the solution's ρ.
    """
    return solution


@differentiable.defjvp
@jax.default_matmul_precision("highest")
def _differentiate(primals: Any, tangents: Any) -> tuple[Solution, Solution]:
    (problem, solution), change = primals, tangents[0]
    multipliers, outside = solution.multipliers, _nudged(problem, solution)

    settled = problem.loss.project(outside)
    loose = _ties(problem, solution, settled)[0] if problem.intercept else None

    def pinned(shift: Array) -> Array:
        return 0 * shift if loose is None else shift - loose @ shift

    def moved(problem: Problem, moves: Array) -> Solution:
        weights, shift, steps = unravel(moves)
        return _moved(problem, solution, outside, (weights, pinned(shift), steps))

    def lagrangian(problem: Problem, moves: Array) -> Array:
        # Moves that change nothing get a price, to keep the equation regular. So does a trace of
        # every multiplier's, as equal rows can share theirs in any way.
        _, shift, steps = unravel(moves)
        ridge = 8 * jnp.finfo(moves.dtype).eps ** 0.9 / multipliers.max().clip(min=1e-30)
        prices = jnp.sum((shift - pinned(shift)) ** 2) - ridge * jnp.sum(steps**2)
        return moved(problem, moves).objective + prices / 2

    def model(problem: Problem, moves: Array) -> Solution:
        found = moved(problem, moves)
        return _shifted(found, _ties(problem, found, settled)[1]) if problem.intercept else found

    intercepts = solution.bias if solution.rho is None else jnp.append(solution.bias, solution.rho)
    unknowns = solution.weights, intercepts, multipliers
    still, unravel = ravel_pytree(jax.tree.map(jnp.zeros_like, unknowns))
    stationarity = jax.value_and_grad(lagrangian, argnums=1)
    hessian = jax.linearize(lambda moves: stationarity(problem, moves)[1], still)[1]
    direct, residual = jax.jvp(lambda one: stationarity(one, still), (problem,), (change,))[1]
    moves = lax.custom_linear_solve(hessian, -residual, _gmres, symmetric=True)
    tangent = jax.jvp(model, (problem, still), (change, moves))[1]
    return solution, replace(tangent, objective=direct, dual=direct)


def _nudged(problem: Problem, solution: Solution) -> Array:
    """Return the multipliers, with those on a bound pushed clearly outside their feasible set.

    Rows without weight take the multipliers that they would have with a little.
    """
    loss, multipliers = problem.loss, solution.multipliers
    violations = problem.violations(solution.scores)
    slopes = violations - loss.softness * multipliers
    nudge = NUDGE * slopes
    if loss.homogeneous:
        nudge /= solution.unit
    if loss.margin is not None:  # far from the margin, a row overrules a multiplier that lags
        nudge += slopes * jnp.abs(slopes) / loss.margin**2
    idle = jnp.where(jnp.isinf(loss.C), 0, problem.slopes(violations))
    return jnp.where(problem.weight[None] > 0, multipliers + multipliers.max() * nudge, idle)


def _ties(problem: Problem, solution: Solution, multipliers: Array) -> tuple[Array, Array]:
    """Return the projection on the intercepts' open shifts, and the shift to their centre."""
    if solution.rho is not None:
        return ties(replace(problem, rho=solution.rho), solution.scores, multipliers)
    ranges = leeway(problem, solution.scores, multipliers, STRICTEST)
    return _loose(ranges), centre(ranges)[-len(solution.bias) :]


def _shifted(solution: Solution, shift: Array) -> Solution:
    """Add a shift to the intercepts, and its last entry to any ρ."""
    rho = None if solution.rho is None else solution.rho + shift[-1]
    shift = shift[: len(solution.bias)]
    scores = solution.scores + shift[:, None]
    return replace(solution, bias=solution.bias + shift, scores=scores, rho=rho)


def _loose(leeway: Array) -> Array:
    """Return the projection on the shifts of the intercepts that no free multiplier resists."""
    tied = ((leeway == 0) & (leeway.T == 0)).astype(leeway.dtype)
    return 1 - tied[:1, 1:] if len(tied) == 2 else tied / tied.sum(axis=1, keepdims=True)


def _moved(problem: Problem, solution: Solution, outside: Array, moves: Moves) -> Solution:
    """Return the solution after the moves, with the Lagrangian in place of its objective."""
    solution = _shifted(solution, moves[1])
    weights: Any = solution.weights
    bias, loss = solution.bias, problem.loss
    problem = replace(problem, rho=solution.rho)
    if weights is not None and moves[0] is not None:
        weights += jnp.where(problem.penalty.lasso is not None and weights == 0, 0, moves[0])
    shifted = loss.project(outside + moves[2])
    alpha = solution.multipliers + (shifted - lax.stop_gradient(shifted))
    alpha = jnp.where(problem.weight[None] > 0, alpha, outside)
    coefficients = problem.coefficients(alpha)
    scores = problem.model_scores(weights, bias, coefficients)
    value = problem.unpenalised(bias)
    if weights is None:
        value += jnp.sum(coefficients * problem.shifted(scores, -bias)) / 2
    else:
        value += problem.penalty.value(weights)
    value += problem.total(alpha * (problem.violations(scores) - loss.softness * alpha / 2))
    model = {"weights": weights, "bias": bias, "coefficients": coefficients, "scores": scores}
    return replace(solution, **model, multipliers=alpha, objective=value, dual=value)


def _gmres(multiply: Callable[[Array], Array], target: Array) -> Array:
    """Solve a linear system, or return NaN: JAX's solvers do not report failure themselves."""
    size = jnp.linalg.norm(target)
    unit, eps = target / jnp.where(size > 0, size, 1), float(jnp.finfo(target.dtype).eps)
    result, _ = jax.scipy.sparse.linalg.gmres(
        multiply, unit, tol=eps**0.7, restart=256, maxiter=20, solve_method="incremental"
    )
    return jnp.where(jnp.linalg.norm(multiply(result) - unit) <= 1e-2, size * result, jnp.nan)
