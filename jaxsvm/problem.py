"""One SVM problem: its objective, a lower bound from the dual, and the gap between them."""

from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import relu

from jaxsvm.features import Remainder, Rows
from jaxsvm.margins import Loss
from jaxsvm.pytrees import Leaf, pytree, static
from jaxsvm.roundoff import Magnitudes


@pytree
class Penalty:
    """½ ridge ‖w‖² + lasso ‖w‖₁. A `lasso` of None leaves that term out of the program."""

    ridge: Leaf = 1.0
    lasso: Leaf = None

    def value(self, weights: Array) -> Array:
        smooth = self.ridge * jnp.sum(weights**2) / 2
        if self.lasso is None:
            return smooth
        return smooth + self.lasso * jnp.sum(jnp.sign(weights) * weights)  # slope 0 at 0

    def best_response(self, weights: Array, pull: Array, errors: Leaf) -> tuple[Leaf, Array, Array]:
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

        gain = gains(pull)  # it is convex in the pull, and so is largest at an end
        return (
            share,
            gain.sum(),
            (jnp.maximum(*(gains(pull + e) for e in (errors, -errors))) - gain).sum(),
        )


@pytree
class Frozen:
    """The state of a larger problem, from which a working set of its rows moves on.

    The working set's model is the change from that state, so its rounding shrinks with the change.

    Attributes:
        multipliers: The working rows' multipliers in that state.
        scores: Their scores, without the intercept.
        imbalance: The net pull of all rows on the intercept.
        objective: The objective of the whole problem.
    """

    multipliers: Leaf
    scores: Leaf
    imbalance: Leaf
    objective: Leaf


@pytree
class Solution:
    """A model with its certificate.

    Attributes:
        weights: Shape (outputs, features).
        bias: Shape (outputs,).
        multipliers: The dual point, for one copy of each row. Shape (constraints, rows).
        coefficients: The signed, weighted multipliers αᵢyᵢ. Shape (outputs, rows).
        scores: The model's scores on every row. Shape (outputs, rows).
        objective: The primal value.
        dual: A lower bound on the optimum.
        rounding: How much of the objective the precision in use cannot vouch for.
        gap: (objective + rounding − dual) / objective.
    """

    weights: Leaf
    bias: Leaf
    multipliers: Leaf
    coefficients: Leaf
    scores: Leaf
    objective: Leaf
    dual: Leaf
    rounding: Leaf
    gap: Leaf

    def blurred(self, tol: Leaf) -> Leaf:
        """Say whether rounding is near enough to the gap to keep it from closing."""
        share = self.rounding / abs(self.objective)
        return (share > self.gap / 20) & ((self.gap > 4 * tol) | (share > tol / 2))


@pytree
class Problem:
    """Minimise penalty(w) + Σ weightᵢ·loss(scores of row i, yᵢ).

    With a `remainder`, `features` are only the leading directions of a kernel, and a model is
    given by its coefficients. `unit` converts the objective to the form that the user named.
    Where rows were added as padding, `real_rows` numbers the others.
    """

    features: Rows
    y: Leaf
    weight: Leaf
    loss: Loss
    penalty: Penalty
    magnitudes: Magnitudes
    intercept: bool = static(default=True)
    remainder: Remainder | None = None
    frozen: Frozen | None = None
    unit: Leaf = 1.0
    real_rows: Leaf = None

    def take(self, rows: Array) -> Self:
        """Return the problem on some of its rows."""
        return replace(
            self, features=self.features.take(rows), y=self.y[rows], weight=self.weight[rows]
        )

    def total(self, values: Array) -> Array:
        """Sum over everything, with the rows' weights on the last axis."""
        return jnp.sum(values * self.weight.reshape((1,) * (values.ndim - 1) + (-1,)))

    def scores(self, weights: Array, bias: Array) -> Array:
        scores = self.features.scores(weights)
        return scores + bias[:, None] if self.intercept else scores

    def violations(self, scores: Array) -> Array:
        return self.loss.violations(scores, self.y)

    def at_zero(self) -> tuple[Array, Array]:
        """Return the violations at zero scores, and their slopes as all scores rise."""
        zeros = jnp.zeros((self.loss.shape[0], len(self.y)), self.y.dtype)
        return jax.jvp(self.violations, (zeros,), (zeros + 1,))

    def reach(self) -> Leaf:
        """Return the size of the violations before any training."""
        if self.loss.margin is not None:
            return self.loss.margin
        return jnp.abs(self.at_zero()[0]).mean()

    def tilt(self) -> Leaf:
        """Return the objective's slope in the intercept, besides that of the rows' losses."""
        return self.loss.tilt(self.weight) if self.frozen is None else -self.frozen.imbalance

    def objective(self, weights: Array, bias: Array) -> Array:
        """Return the primal value of explicit weights, for a finite C."""
        excess = self.loss.excess(self.violations(self.scores(weights, bias)))
        linear = jnp.sum(self.tilt() * bias)
        return self.penalty.value(weights) + self.loss.C * self.total(excess) + linear

    def slopes(self, scores: Array) -> Array:
        """Return the slope of each row's loss in its violations: the multipliers it suggests."""
        return self.loss.C * jax.grad(lambda r: self.loss.excess(r).sum())(self.violations(scores))

    def coefficients(self, multipliers: Array) -> Array:
        """Return how hard the multipliers pull each score up: αᵢyᵢ for two classes."""
        scores = jnp.zeros((self.loss.shape[0], len(self.y)), self.y.dtype)
        return jax.grad(lambda s: -self.total(multipliers * self.violations(s)))(scores)

    def net_coefficients(self, multipliers: Array) -> Array:
        """Return the coefficients that make up the model: in a working set, only their change."""
        return self.coefficients(
            multipliers - (0 if self.frozen is None else self.frozen.multipliers)
        )

    def remainder_scores(self, coefficients: Array) -> Array:
        """Return the part of a kernel model's scores that the explicit features leave out."""
        assert self.remainder is not None
        rest = self.remainder.source.inner(coefficients) - self.features.inner(coefficients)
        return rest if self.frozen is None else rest + self.frozen.scores
