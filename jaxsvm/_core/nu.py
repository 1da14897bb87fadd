"""The ν losses (Schölkopf, Smola, Williamson and Bartlett, 2000).

They add one unpenalised unknown ρ to every violation: the margin, or in regression −epsilon. The
objective gains nu × C × the total weight for each unit of it, so the multipliers sum to that.
Equivalently each side, the violations that fall with the score and those that rise, has an
intercept of its own, and its multipliers carry half of the sum.
"""

from dataclasses import field
from typing import Any

import jax.numpy as jnp
from jax import Array

from jaxsvm._core.loss import Binary, Loss, Pair, Regression, with_total
from jaxsvm._core.multiclass import pairs
from jaxsvm._core.pytrees import Scalar, pytree

ROUNDING = 64
"""Sums of weights that differ by at most so many times eps are equal."""


@pytree
class Nu(Loss):
    """A loss with one score for each row, in which a share nu of the rows lies beyond ρ."""

    nu: Scalar = field(kw_only=True)
    has_rho = True

    def budget(self, weight: Array) -> Scalar:
        return self.nu * self.C * weight.sum()

    def balance(self, multipliers: Array, y: Array, weight: Array) -> Array:
        """Give each side half of the budget, or return NaN if one cannot carry that much."""
        upward, half = self.upward(y), self.budget(weight) / 2
        sides = [weight[None] * side for side in (upward, ~upward)]
        room = self.C * jnp.minimum(sides[0].sum(), sides[1].sum())
        up, down = (with_total(multipliers, w, half, self.C) for w in sides)
        balanced = jnp.where(upward, up, down)
        return jnp.where(half <= room * (1 + ROUNDING * jnp.finfo(y.dtype).eps), balanced, jnp.nan)


@pytree
class NuBinary(Nu, Binary):
    """ν-SVC: r = ρ − ys. The optimum is −½‖w‖², and users get the model divided by ρ."""

    nonnegative = False
    homogeneous = True

    @property
    def margin(self) -> Any:
        return None

    def violations(self, scores: Array, y: Array) -> Array:
        return -self.signs(y)[None] * scores


@pytree
class NuPair(NuBinary, Pair):
    """ν-SVC between two of several classes."""


@pytree
class NuRegression(Nu, Regression):
    """ν-SVR: r = ±(y − s) + ρ, with an `epsilon` of 0."""


def largest_nu(totals: Any, strategy: str | None) -> Any:
    """Return the largest nu that classes of these total weights, shape (…, classes), can meet."""
    own, others = totals, totals.sum(axis=-1, keepdims=True) - totals
    if strategy == "ovo":
        own, others = (totals[..., side] for side in pairs(totals.shape[-1]))
    return (2 * own.clip(max=others) / (own + others + (own + others == 0))).min(axis=-1)
