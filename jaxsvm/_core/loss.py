"""Every SVM loss as affine violations and a feasible set.

The loss of a row is the maximum of α·r − qα²/2 over its feasible multipliers α, where the
violations r are affine in the scores. Primal, dual and smoothing all follow from that.

Scores have shape (outputs, rows); violations and multipliers have shape (constraints, rows).
Multipliers count for one copy of a row: a row's weight multiplies them wherever they are summed.
"""

from typing import ClassVar

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import relu

from jaxsvm._core.projections import project_box, project_capped_simplex
from jaxsvm._core.pytrees import Scalar, pytree, static
from jaxsvm.losses import binary_violations, hinge, multiclass_violations


@pytree
class Loss:
    """A hinge on each violation: 0 ≤ α ≤ C, or α ≥ 0 with q = 1/(2C) when it is squared.

    A new loss needs only `violations`, and `shape` if a row has several. Each violation must rise
    or fall as fast as the score.
    """

    C: Scalar
    squared: bool = static()
    box: ClassVar[bool] = True
    """Whether each multiplier has bounds of its own."""
    nonnegative: ClassVar[bool] = True
    """Whether the objective is never below 0."""
    has_rho: ClassVar[bool] = False
    """Whether one more unknown, ρ, is added to every violation. It fixes the multipliers' sum."""
    homogeneous: ClassVar[bool] = False
    """Whether the violations scale with the model, so that ρ is the only unit of the scores."""

    @property
    def shape(self) -> tuple[int, int]:
        """The numbers of scores and of violations in a row."""
        return 1, 1

    @property
    def margin(self) -> Scalar | None:
        """The lead in score that a classifier asks for, or None if this is no classifier."""
        return None

    @property
    def softness(self) -> Scalar:
        """The q of the dual's term −qα²/2."""
        return 0.5 / self.C if self.squared else 0.0

    @property
    def upper(self) -> Scalar:
        """The bound on each multiplier."""
        return jnp.inf if self.squared else self.C

    def violations(self, scores: Array, y: Array) -> Array:
        """Return how far each row falls short."""
        raise NotImplementedError

    def weigh(self, y: Array, weight: Array) -> Array:
        """Return the weights with which the rows take part, shape (rows,)."""
        return weight

    def project(self, z: Array) -> Array:
        """Return the nearest feasible multipliers."""
        return project_box(z, 0, self.upper)

    def values(self, violations: Array) -> Array:
        """Return each row's loss at C = 1, shape (rows,)."""
        return hinge(violations, self.squared)

    def intercept_slope(self, weight: Array) -> Scalar:
        """Return the objective's own slope in the intercept."""
        return 0.0

    def budget(self, weight: Array) -> Scalar:
        """Return what the objective gains for each unit of ρ."""
        return 0.0

    def upward(self, y: Array) -> Array:
        """Mark the violations whose multipliers pull a row's one score up."""
        ones = jnp.ones_like(y)[None]
        return jax.jvp(lambda scores: self.violations(scores, y), (ones,), (ones,))[1] < 0

    def balance(self, multipliers: Array, y: Array, weight: Array) -> Array:
        """Return nearby feasible multipliers that exert no net pull on the intercept.

        Here the side that pulls harder is scaled down.
        """
        upward, mass = self.upward(y), multipliers * weight[None]
        up, down = jnp.where(upward, mass, 0).sum(), jnp.where(upward, 0, mass).sum()
        shares = jnp.where(up > down, down / up, 1), jnp.where(down > up, up / down, 1)
        return multipliers * jnp.where(upward, *shares)


@pytree
class Binary(Loss):
    """The class `positive` against all others: r = 1 − ys."""

    positive: Scalar = 1.0

    @property
    def margin(self) -> Scalar:
        return 1.0

    def signs(self, y: Array) -> Array:
        """Return the labels as ±1."""
        return jnp.where(y == self.positive, 1, -1).astype(y.dtype)

    def violations(self, scores: Array, y: Array) -> Array:
        return binary_violations(scores, self.signs(y)[None])


@pytree
class WeightedBinary(Binary):
    """The same, where the rows of the class `positive` weigh `factor` times as much."""

    factor: Scalar = 1.0

    def weigh(self, y: Array, weight: Array) -> Array:
        return jnp.where(y == self.positive, self.factor * weight, weight)


@pytree
class Pair(Binary):
    """The class `positive` against the class `negative`. Other rows take no part."""

    negative: Scalar = 0.0

    def weigh(self, y: Array, weight: Array) -> Array:
        return jnp.where((y == self.positive) | (y == self.negative), weight, 0)


@pytree
class Regression(Loss):
    """A tube around the targets: r = ±(y − s) − epsilon."""

    epsilon: Scalar

    @property
    def shape(self) -> tuple[int, int]:
        return 1, 2

    def violations(self, scores: Array, y: Array) -> Array:
        return jnp.array([[1], [-1]], y.dtype) * (y[None] - scores) - self.epsilon


@pytree
class OneClass(Loss):
    """All rows against the origin: r = −s, and the intercept costs nu × the total weight."""

    nu: Scalar
    nonnegative = False

    def violations(self, scores: Array, y: Array) -> Array:
        return -scores

    def intercept_slope(self, weight: Array) -> Scalar:
        return self.nu * self.C * weight.sum()

    def balance(self, multipliers: Array, y: Array, weight: Array) -> Array:
        return with_total(multipliers, weight[None], self.intercept_slope(weight), self.C)


@pytree
class WestonWatkins(Loss):
    """A hinge on every wrong class k: r = sₖ − s_y + delta.

    Of the `classes`, those from `real_classes` on only pad, and have no violations.
    """

    delta: Scalar
    classes: int = static()
    real_classes: Scalar | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return self.classes, self.classes

    @property
    def margin(self) -> Scalar:
        return self.delta

    def violations(self, scores: Array, y: Array) -> Array:
        violations = multiclass_violations(scores, y.astype(jnp.int32), self.delta)
        if self.real_classes is None:
            return violations
        real = jnp.arange(self.classes, dtype=y.dtype) < self.real_classes
        return jnp.where(real[:, None], violations, 0)

    def balance(self, multipliers: Array, y: Array, weight: Array) -> Array:
        # Multipliers flow from a row's own class to its rivals. Scaling each class by the
        # stationary vector of that flow makes what enters a class equal to what leaves it.
        members = (jnp.arange(self.classes, dtype=y.dtype)[:, None] == y[None]).astype(y.dtype)
        multipliers *= (members @ weight > 0)[:, None]  # an absent class gives nothing back
        flow = (multipliers * weight[None]) @ members.T
        leaving = flow.sum(axis=0)
        # One step of inverse iteration: the shift at rounding level copes with classes that
        # exchange nothing, and leaves an imbalance no larger than rounding does.
        shift = 4 * jnp.finfo(y.dtype).eps * leaving + jnp.finfo(y.dtype).tiny ** 0.5
        share = relu(jnp.linalg.solve(jnp.diag(leaving + shift) - flow, shift))
        largest = jnp.where(leaving > 0, share, 0).max()
        share = jnp.where(share < largest, share / largest, 1)
        return multipliers * (share @ members)[None]


@pytree
class CrammerSinger(WestonWatkins):
    """A hinge on the best wrong class alone: a row's multipliers share one budget of C."""

    box = False

    def project(self, z: Array) -> Array:
        return project_capped_simplex(z, self.C)

    def values(self, violations: Array) -> Array:
        return violations.max(axis=0)  # the row's own class contributes the 0


def with_total(multipliers: Array, weight: Array, wanted: Scalar, upper: Scalar) -> Array:
    """Draw multipliers towards 0 or their upper bound, until their weighted sum is right."""
    total, support = jnp.sum(multipliers * weight), upper * (multipliers > 0)
    enough = jnp.sum(support * weight) >= wanted * (1 - 4 * jnp.finfo(total.dtype).eps)
    room = jnp.where(enough, support, upper) - multipliers  # zeros stay, if the others suffice
    raised = multipliers + jnp.minimum((wanted - total) / jnp.sum(room * weight), 1) * room
    return jnp.where(total >= wanted, multipliers * (wanted / total), raised)
