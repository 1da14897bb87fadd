"""One SVM problem, and a solution of it."""

from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import relu

from jaxsvm._core.loss import Loss
from jaxsvm._core.operators import Operator
from jaxsvm._core.pytrees import Scalar, pytree, static
from jaxsvm._core.roundoff import Magnitudes
from jaxsvm.losses import l2_penalty, primal


@pytree
class Penalty:
    """½ ridge ‖w‖² + lasso ‖w‖₁. A `lasso` of None leaves that term out of the program."""

    ridge: Scalar = 1.0
    lasso: Scalar | None = None

    def value(self, weights: Array) -> Array:
        smooth = self.ridge * l2_penalty(weights)
        if self.lasso is None:
            return smooth
        return smooth + self.lasso * jnp.sum(jnp.sign(weights) * weights)  # slope 0 at 0

    def best_response(
        self, weights: Array, pull: Array, errors: Scalar
    ) -> tuple[Array, Array, Array]:
        """Let the best weights answer a pull Σ αᵢyᵢxᵢ, whose entries are known within errors.

        Returns:
            A share t ≤ 1 for which the maximum over v of t·pull·(v − weights) − penalty(v) is
            finite, that maximum, and how much larger the errors could make it.
        """
        lasso = 0 if self.lasso is None else self.lasso
        share = jnp.minimum(1, lasso / (jnp.abs(pull) + errors).max())
        share = jnp.where(self.ridge > 0, 1, share)

        def gains(pull: Array) -> Array:
            curved = relu(jnp.abs(pull) - lasso) ** 2 / (2 * self.ridge)
            return jnp.where(self.ridge > 0, curved, 0) - share * pull * weights

        worst = jnp.maximum(gains(pull + errors), gains(pull - errors))  # as they are convex
        return share, gains(pull).sum(), (worst - gains(pull)).sum()


@pytree
class Frozen:
    """The state of a larger problem, from which a working set of its rows moves on.

    The working set's model is the change from that state, so its rounding shrinks with the change.

    Attributes:
        multipliers: The working rows' multipliers in that state, shape (constraints, rows).
        scores: Their scores without the intercept, shape (outputs, rows).
        imbalance: The net pull of all rows on the intercept, shape (outputs,).
        objective: The objective of the whole problem.
    """

    multipliers: Array
    scores: Array
    imbalance: Array
    objective: Array


@pytree
class Solution:
    """A model with its certificate.

    Attributes:
        weights: Shape (outputs, features), or None without explicit features.
        bias: Shape (outputs,).
        multipliers: The dual point, for one copy of each row. Shape (constraints, rows).
        coefficients: The signed, weighted multipliers αᵢyᵢ. Shape (outputs, rows).
        scores: The model's scores on every row. Shape (outputs, rows).
        objective: The primal value.
        dual: A lower bound on the optimum.
        roundoff: How much of the difference the precision in use cannot vouch for.
        gap: (objective + roundoff − dual) / objective. For ν-SVC it is over −dual.
        rho: For a ν loss, its ρ.
    """

    weights: Array | None
    bias: Array
    multipliers: Array
    coefficients: Array
    scores: Array
    objective: Array
    dual: Array
    roundoff: Array
    gap: Array
    rho: Array | None = None

    @property
    def unit(self) -> Array:
        """The score that users of ν-SVC know as 1: its margin, as in LIBSVM."""
        assert self.rho is not None
        return abs(self.rho) + (self.rho == 0)

    def scaled(self, factor: Array) -> Self:
        """Return the models, in NumPy or JAX arrays, with their scores multiplied by factors."""
        parts = {name: getattr(self, name) for name in ("weights", "coefficients", "scores")}
        scaled: Any = jax.tree.map(lambda part: part * factor[..., None, None], parts)
        return replace(self, **scaled, bias=self.bias * factor[..., None])

    def precision_limited(self, tol: Scalar) -> Array:
        """Say whether round-off is near enough to the gap to keep it from closing."""
        share = self.roundoff / abs(self.objective)
        return (share > self.gap / 20) & ((self.gap > 4 * tol) | (share > tol / 2))


@pytree
class Problem:
    """Minimise penalty(w) + Σ weightᵢ·loss(scores of row i, yᵢ).

    Attributes:
        operator: The rows.
        magnitudes: Their sizes, from which round-off is bounded.
        y: Class numbers or targets, shape (rows,).
        weight: Shape (rows,). Folds and padding are rows of weight 0.
        intercept: Whether the model has one.
        tol: The relative duality gap to reach.
        max_iter: The most steps to take.
        unit: The objective in the form that the user named, over this one.
        frozen: Where the rows are a working set, the state of the whole problem.
        population: Where some rows only pad, the numbers of all with those last, and the count of
            the others.
        rho: For a ν loss, the ρ at which violations are taken. None counts as 0.
    """

    operator: Operator
    magnitudes: Magnitudes
    y: Array
    weight: Array
    loss: Loss
    penalty: Penalty
    intercept: bool = static()
    tol: Scalar
    max_iter: Scalar
    unit: Scalar
    frozen: Frozen | None
    population: tuple[Array, Array] | None
    rho: Array | None = None

    def take(self, rows: Array) -> Self:
        """Return the problem on some of its rows."""
        return replace(
            self, operator=self.operator.take(rows), y=self.y[rows], weight=self.weight[rows]
        )

    def total(self, values: Array) -> Array:
        """Sum over everything, with the rows' weights on the last axis."""
        return jnp.sum(values * self.weight.reshape((1,) * (values.ndim - 1) + (-1,)))

    def scores(self, weights: Array, bias: Array) -> Array:
        """Return the scores of explicit weights."""
        return self.shifted(self.operator.scores(weights), bias)

    def model_scores(self, weights: Array | None, bias: Array, coefficients: Array) -> Array:
        """Return a model's scores: from its weights, or if it has none from its coefficients."""
        if weights is not None:
            return self.scores(weights, bias)
        products = self.operator.inner(coefficients)
        return self.shifted(
            products if self.frozen is None else products + self.frozen.scores, bias
        )

    def shifted(self, products: Array, bias: Array) -> Array:
        """Add the intercepts to scores."""
        return products + bias[:, None] if self.intercept else products

    def violations(self, scores: Array) -> Array:
        violations = self.loss.violations(scores, self.y)
        return violations if self.rho is None else violations + self.rho

    def at_zero(self) -> tuple[Array, Array]:
        """Return the violations at zero scores, and their slopes as all scores rise."""
        zeros = jnp.zeros((self.loss.shape[0], len(self.y)), self.y.dtype)
        return jax.jvp(self.violations, (zeros,), (zeros + 1,))

    def scale(self) -> Scalar:
        """Return the size of the violations before any training."""
        if self.loss.margin is not None:
            return self.loss.margin
        return jnp.abs(self.at_zero()[0]).mean()

    def intercept_slope(self) -> Scalar:
        """Return the objective's slope in the intercept, besides that of the rows' losses."""
        if self.frozen is not None:
            return -self.frozen.imbalance
        return self.loss.intercept_slope(self.weight)

    def budget(self) -> Scalar:
        """Return what the multipliers that make the model sum to, for a ν loss."""
        return self.loss.budget(self.weight) if self.frozen is None else 0.0

    def unpenalised(self, bias: Array) -> Array:
        """Return the objective's own terms in the intercepts and ρ."""
        value = jnp.sum(self.intercept_slope() * bias)
        return value if self.rho is None else value - self.budget() * self.rho

    def objective(self, weights: Array, bias: Array) -> Array:
        """Return the primal value of explicit weights, for a finite C."""
        losses = self.loss.values(self.violations(self.scores(weights, bias)))
        penalty = self.penalty.value(weights) + self.unpenalised(bias)
        return primal(penalty, losses, self.loss.C * self.weight)

    def slopes(self, violations: Array) -> Array:
        """Return the slope of each row's loss in its violations: the multipliers it suggests."""
        return self.loss.C * jax.grad(lambda r: self.loss.values(r).sum())(violations)

    def coefficients(self, multipliers: Array) -> Array:
        """Return how hard the multipliers pull each score up: αᵢyᵢ for two classes."""
        scores = jnp.zeros((self.loss.shape[0], len(self.y)), self.y.dtype)
        return jax.grad(lambda s: -self.total(multipliers * self.violations(s)))(scores)

    def change(self, multipliers: Array) -> Array:
        """Return the multipliers that make the model: in a working set, their change."""
        return multipliers if self.frozen is None else multipliers - self.frozen.multipliers

    def imbalance(self, multipliers: Array) -> Array:
        """Return the net pull on each intercept, shape (outputs,)."""
        return self.coefficients(self.change(multipliers)).sum(axis=1) - self.intercept_slope()

    def blank(self) -> Solution:
        """Return the solution that knows nothing."""
        (outputs, constraints), width = self.loss.shape, self.operator.width
        zero = jnp.zeros((), self.y.dtype)
        weights = None if width is None else jnp.full((outputs, width), zero)
        multipliers, scores = (jnp.full((k, len(self.y)), zero) for k in (constraints, outputs))
        figures = zero, zero, zero, zero, zero if self.loss.has_rho else None
        return Solution(weights, scores[:, 0], multipliers, scores, scores, *figures)
