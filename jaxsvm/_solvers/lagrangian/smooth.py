"""The smooth problem inside the augmented Lagrangian method, and L-BFGS on it.

With multipliers anchored at α₀, a row's loss max_α α·r − qα²/2 becomes smooth when the maximum
pays (α − α₀)²/(2σ) for leaving the anchor. The maximiser is project(z), with
z = (α₀ + σr)/(1 + σq). The L1 penalty, max_μ μ·w over |μ| ≤ lasso, is smoothed in the same way.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._core.problem import Problem
from jaxsvm._core.projections import project_box
from jaxsvm._core.pytrees import pytree, static
from jaxsvm._solvers.lagrangian.lbfgs import Memory
from jaxsvm._solvers.lagrangian.preconditioners import Preconditioner

FARTHEST = 100
"""The line search trusts no leap beyond this factor: on a flat stretch, curvature is rounding."""


def unpack(problem: Problem, params: Array) -> tuple[Problem, Array, Array]:
    """Return the problem at the parameters' ρ, their weights and their intercepts."""
    if problem.loss.has_rho:
        problem, params = replace(problem, rho=params[0, -1]), params[:, :-1]
    return problem, params[:, :-1], params[:, -1]


@pytree
class Smoothed:
    """A problem smoothed about its anchors.

    Attributes:
        problem: The problem, on explicit rows.
        anchor: α₀.
        sigma: σ, shape (1, rows) or (1, 1).
        residual: Fixed scores that are added to those of the parameters, or None.
        lasso_anchor: The anchor of the L1 penalty's multipliers, or None.
        lasso_gain: Their σ, one for each feature.
        precision: That of the products with X along a search direction.
    """

    problem: Problem
    anchor: Array
    sigma: Array
    residual: Array | None
    lasso_anchor: Array | None
    lasso_gain: Array
    precision: str = static()

    @property
    def gain(self) -> Array:
        """The slope of z in the violations."""
        return self.sigma / (1 + self.sigma * self.problem.loss.softness)

    def z(self, params: Array, scores: Array) -> Array:
        """Return z for some parameters, whose scores are given."""
        scores = scores if self.residual is None else scores + self.residual
        violations = unpack(self.problem, params)[0].violations(scores)
        return self.gain * (self.anchor / self.sigma + violations)

    def gradient(self, params: Array, z: Array) -> Array:
        """Return the gradient of the smoothed objective, at parameters whose z is given.

        A maximum has the slope of its best term, so the maximisers count as constants. The
        gradient then needs no scores, and costs one product with X.
        """
        multipliers = self.problem.change(self.problem.loss.project(z))
        slopes = self.penalty_gradient(unpack(self.problem, params)[1])
        return self._gradient_of(multipliers, slopes) + jax.grad(self._unpenalised)(params)

    def _unpenalised(self, params: Array) -> Array:
        problem, _, bias = unpack(self.problem, params)
        return problem.intercept * problem.unpenalised(bias)

    def _gradient_of(self, multipliers: Array, slopes: Array) -> Array:
        """Return the gradient of Σ α·r + slopes·w in the parameters."""
        problem, coefficients = self.problem, self.problem.coefficients(multipliers)
        rho = [problem.total(multipliers)[None]] if problem.loss.has_rho else []
        intercepts = -problem.intercept * coefficients.sum(axis=1)
        return jnp.column_stack([slopes - problem.operator.adjoint(coefficients), intercepts, *rho])

    def lasso_multipliers(self, weights: Array) -> Array:
        lasso: Any = self.problem.penalty.lasso
        assert self.lasso_anchor is not None
        return project_box(self.lasso_anchor + self.lasso_gain * weights, -lasso, lasso)

    def lasso_moves(self, mu: Array) -> Array:
        """Return what the L1 penalty's multipliers pay for leaving their anchor."""
        assert self.lasso_anchor is not None
        return (mu - self.lasso_anchor) ** 2 / (2 * self.lasso_gain)

    def penalty_gradient(self, weights: Array) -> Array:
        """Return the gradient of the smoothed penalty."""
        ridge = self.problem.penalty.ridge * weights
        return ridge if self.lasso_anchor is None else ridge + self.lasso_multipliers(weights)

    def penalty_curvature(self, weights: Array) -> Array:
        """Return the diagonal Hessian of the smoothed penalty."""
        return jax.jvp(self.penalty_gradient, (weights,), (jnp.ones_like(weights),))[1]

    def move(self, params: Array, z: Array, direction: Array, slope: Array) -> tuple[Array, Array]:
        """Go to the minimum along a direction. z is linear in the step, so one product does."""
        problem, along, rise = unpack(self.problem, direction)
        with jax.default_matmul_precision(self.precision):
            weights, scores = unpack(problem, params)[1], problem.scores(along, rise)
        change = jax.jvp(problem.violations, (scores,), (scores,))[1]
        change = change if problem.rho is None else change + problem.rho

        def slope_at(step: Array) -> Array:
            # Only differences from step 0 are summed: the terms themselves cancel to rounding.
            moved = problem.loss.project(z + step * self.gain * change) - problem.loss.project(z)
            bent = self.penalty_gradient(weights + step * along) - self.penalty_gradient(weights)
            return slope + problem.total(moved * change) + jnp.sum(bent * along)

        step = _line_search(slope_at, slope)
        return params + step * direction, z + step * self.gain * change

    def minimise(
        self, params: Array, z: Array, memory: Memory, precondition: Preconditioner, steps: int
    ) -> tuple[Array, Array, Memory, Array]:
        """Take steps of preconditioned L-BFGS. Return the parameters, z, memory and gradient.

        Only changes pass through X, so the error of a fast product shrinks with the step.
        """
        project = self.problem.loss.project

        def step(_: Array, carry: tuple[Array, Array, Memory, Array]) -> Any:
            params, z, memory, gradient = carry
            direction = -memory.solve(gradient, precondition)
            direction = jnp.where(jnp.isfinite(direction), direction, 0)
            if len(direction) > 1:  # or rounding would drive all intercepts up together
                direction = direction.at[:, -1].subtract(direction[:, -1].mean())
            following, new_z = self.move(params, z, direction, jnp.sum(direction * gradient))
            old, new = (unpack(self.problem, one)[1] for one in (params, following))
            bent = self.penalty_gradient(new) - self.penalty_gradient(old)
            with jax.default_matmul_precision(self.precision):
                change = self._gradient_of(project(new_z) - project(z), bent)
            return following, new_z, memory.add(following - params, change), gradient + change

        return lax.fori_loop(0, steps, step, (params, z, memory, self.gradient(params, z)))


def _line_search(slope_at: Callable[[Array], Array], slope: Array) -> Array:
    """Find the root of a rising broken line, by Newton's method inside a bracket."""

    def refine(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        step, low, low_slope, high, high_slope, count, _ = carry
        value, curvature = jax.jvp(slope_at, (step,), (jnp.ones_like(step),))
        short = value < 0
        low, low_slope = jnp.where(short, step, low), jnp.where(short, value, low_slope)
        high, high_slope = jnp.where(short, high, step), jnp.where(short, high_slope, value)
        newton = step - value / curvature
        secant = low - low_slope * (high - low) / (high_slope - low_slope)
        between = jnp.where(low > 0, jnp.sqrt(low * high), jnp.minimum(secant, high / 8))
        fallback = jnp.where(jnp.isinf(high), 8 * step, between)
        inside = (low < newton) & (newton < jnp.minimum(high, FARTHEST * step))
        close = jnp.abs(value) <= -0.3 * slope
        step = jnp.where(inside, newton, jnp.where(close, step, fallback))
        return step, low, low_slope, high, high_slope, count + 1, close

    zero = jnp.zeros_like(slope)
    start: tuple[Array, ...] = zero + 1, zero, slope, zero + jnp.inf, zero, zero, ~(slope < 0)
    step, low, *_, close = lax.while_loop(lambda c: ~c[-1] & (c[-2] < 30), refine, start)
    return jnp.where(slope < 0, jnp.where(close, step, low), 0)
