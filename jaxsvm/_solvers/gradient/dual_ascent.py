"""Projected gradient ascent on the dual of a two-class SVM, with any Optax optimiser."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxsvm._core.intercept import middle
from jaxsvm._core.loss import Binary
from jaxsvm._core.problem import Problem, Solution
from jaxsvm._core.projections import project_balanced, project_box
from jaxsvm._solvers.base import Shape
from jaxsvm._solvers.gradient.base import OptaxSolver, Optimizer
from jaxsvm.losses import dual

State = tuple[Array, Any]


class DualAscent(OptaxSolver):
    """Ascent on Σα − ½‖Σ αᵢyᵢxᵢ‖², projected exactly on {0 ≤ α ≤ C, y·α = 0} after each step.

    Its `history` is the dual objective, which rises towards the optimum.

    Args:
        optimizer: An Optax optimiser such as `optax.sgd`, or one that is already built.
        steps: The number of updates.
        **options: Keywords of the optimiser, such as `learning_rate` or `momentum`.

    Example:
        >>> import jaxsvm, math, optax
        >>> ascent = jaxsvm.DualAscent(optax.sgd, learning_rate=0.1, steps=200)
        >>> jaxsvm.fit([[-1.0], [1.0]], [0, 1], C=math.inf, solver=ascent).dual_coef.round(3)
        array([-0.5,  0.5])
    """

    OWN = ("steps",)
    name = "DualAscent"
    needs = "a hinge loss without nu, penalty='l2' and two classes, 'ovr' or 'ovo'"

    def __init__(self, optimizer: Optimizer, *, steps: int = 1000, **options: Any) -> None:
        super().__init__(optimizer, steps=steps, **options)

    def supports(self, shape: Shape) -> bool:
        return isinstance(shape.loss, Binary) and not (shape.lasso or shape.loss.has_rho)

    def init(self, problem: Problem, geometry: None, warm_start: Solution) -> State:
        alpha = jnp.zeros_like(problem.y)
        return alpha, self._build().init(alpha)

    @jax.default_matmul_precision("highest")
    def step(
        self, problem: Problem, geometry: None, state: State, clock: Array
    ) -> tuple[State, Array]:
        alpha, optimizer = state
        y, upper = _signs(problem), _upper(problem)

        def loss(alpha: Array) -> Array:
            return -problem.unit * _dual(problem, alpha)

        value, gradient = jax.value_and_grad(loss)(alpha)
        if problem.intercept:
            # The part along y is the intercept, and stays at the optimum. An optimiser that
            # rescales each coordinate would turn it into a drift that the projection cannot undo.
            gradient += y * _intercept(-y * gradient, y, alpha, upper)
        z, optimizer = self._build().step(loss, value, gradient, optimizer, alpha)
        alpha = project_balanced(z, y, upper) if problem.intercept else project_box(z, 0, upper)
        return (alpha, optimizer), -value / problem.unit

    @jax.default_matmul_precision("highest")
    def solution(self, problem: Problem, geometry: None, state: State) -> Solution:
        alpha, y = state[0], _signs(problem)
        coefficients = (alpha * y)[None]
        weights = None if problem.operator.width is None else problem.operator.adjoint(coefficients)
        wanted = y * jax.grad(_dual, argnums=1)(problem, alpha)
        # With a hard margin any row may be the closest, whatever its multiplier is so far.
        known = jnp.where(jnp.isinf(problem.loss.C), 0, alpha)
        bias = _intercept(wanted, y, known, _upper(problem))[None] * problem.intercept
        multipliers = problem.loss.project(_per_copy(problem, alpha)[None])
        gap = jnp.where(jnp.isfinite(alpha).all(), jnp.zeros_like(bias[0]), jnp.nan)
        return replace(
            problem.blank(), weights=weights, bias=bias, multipliers=multipliers, gap=gap
        )


def _signs(problem: Problem) -> Array:
    assert isinstance(problem.loss, Binary)
    return problem.loss.signs(problem.y)


def _upper(problem: Problem) -> Array:
    limit = jnp.inf if problem.loss.squared else problem.loss.C
    return jnp.where(problem.weight > 0, limit * problem.weight, 0)


def _per_copy(problem: Problem, alpha: Array) -> Array:
    return alpha / jnp.where(problem.weight > 0, problem.weight, 1)


def _dual(problem: Problem, alpha: Array) -> Array:
    squared_norm = problem.operator.squared_norm((alpha * _signs(problem))[None])
    softening = problem.loss.softness * jnp.sum(alpha * _per_copy(problem, alpha))
    return dual(alpha, squared_norm + softening)


def _intercept(wanted: Array, y: Array, alpha: Array, upper: Array) -> Array:
    """Return b from the intercept that each row wants: the free support vectors' mean.

    Without any, the rows on their bounds leave an interval, and b is its middle.
    """
    free = (alpha > 0) & (alpha < upper)
    pushes_up = (alpha == 0) == (y > 0)
    low = jnp.where((upper > 0) & pushes_up, wanted, -jnp.inf).max()
    high = jnp.where((upper > 0) & ~pushes_up, wanted, jnp.inf).min()
    return jnp.where(free.any(), jnp.mean(wanted, where=free), middle(low, high))
