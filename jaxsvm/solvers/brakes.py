"""Hold the weights back along the few directions in which wide rows vary most.

A visit's step shrinks with the row's squared length, and most of that lies in directions which the
free rows pin down anyway. Along those the weights follow only a share of each move, so the rows act
as shorter ones, and the lag is made up between cycles. That is a proximal point method on the
primal (Rockafellar, 1976), and it leaves the optimum where it was.
"""

from dataclasses import replace
from typing import Any, Self

import jax.numpy as jnp
from jax import Array

from jaxsvm.features import Dense, Rows, Terms
from jaxsvm.problem import Problem
from jaxsvm.pytrees import Leaf, pytree

DIRECTIONS = 64


Lagging = tuple[Array, Array]
"""The weights Σ αᵢyᵢxᵢ, and the lag that is added to them along each direction."""


def worth_braking(width: int, sparse: bool) -> bool:
    """On sparse or narrow rows, the extra work in each visit costs more than it saves."""
    return width >= 4 * DIRECTIONS and not sparse


@pytree
class Leading:
    """The directions in which the rows vary most.

    Attributes:
        axes: Orthonormal, shape (directions, features).
        variances: The rows' mean square along each, rising.
        coordinates: The rows along them, shape (rows, directions).
    """

    axes: Leaf
    variances: Leaf
    coordinates: Leaf

    @classmethod
    def of(cls, features: Rows) -> Self | None:
        """Find them by two power steps on a sample, if they are worth having."""
        rows, width = features.shape
        if not worth_braking(width, not isinstance(features, Dense)):
            return None
        sample = features.matrix[:: max(1, rows // 1024)]
        axes = jnp.sin(jnp.arange(DIRECTIONS * width, dtype=sample.dtype).reshape(width, -1) ** 2)
        for _ in range(2):
            axes = jnp.linalg.qr(sample.T @ (sample @ axes))[0]
        along = sample @ axes
        variances, turn = jnp.linalg.eigh(along.T @ along / len(sample))
        return cls((axes @ turn).T, variances.clip(min=0), features.matrix @ (axes @ turn))

    def shares(self, problem: Problem, lengths: Array, multipliers: Array) -> Array:
        """Return the share of a move that the weights follow along each direction.

        The more multipliers are free, the firmer they hold the weights, and the harder the brake.
        It is of no use where C is so small that one step already crosses from bound to bound.
        """
        (outputs, _), width = problem.loss.shape, self.axes.shape[1]
        free = jnp.sum((multipliers > 0) & (multipliers < problem.loss.upper), dtype=lengths.dtype)
        allowed = jnp.maximum(
            2 * lengths.mean() / jnp.clip(free / outputs, 1, width),
            0.02 * problem.reach() / problem.loss.C,
        )
        allowed = jnp.maximum(allowed, self.variances[0]) + 1e-30
        return allowed / jnp.maximum(self.variances, allowed)


@pytree
class Braked:
    """Rows whose weights follow only `shares` of a move along the leading directions."""

    rows: Any
    along: Any
    shares: Leaf
    deviations: Leaf

    def block(self, rows: Array) -> Self:
        return replace(self, rows=self.rows.block(rows), along=self.along.block(rows))

    def products(self, weights: Lagging, terms: Terms, place: Array) -> Array:
        plain, lag = weights
        parts = self.rows.products(plain, terms, place), self.along.products(lag, terms, place)
        return jnp.add(*parts) if len(parts[0]) == len(parts[1]) else jnp.concatenate(parts)

    def add(self, weights: Lagging, output: Leaf, place: Array, coefficient: Array) -> Lagging:
        plain, lag = weights
        lag = self.along.add(lag, output, place, coefficient * (self.shares - 1))
        return self.rows.add(plain, output, place, coefficient), lag

    def catch_up(self, weights: Lagging, pace: Array) -> tuple[Lagging, Array]:
        """Make up some of the lag. Also return how far a whole step would shift a typical score."""
        plain, lag = weights
        step = self.shares[None] * lag  # at the full pace it would swing with the multipliers
        return (plain, lag - 0.6 * pace * step), (jnp.abs(step) * self.deviations[None]).max()


def brake(
    problem: Problem, leading: Leading, lengths: Array, multipliers: Array, weights: Array
) -> tuple[Braked, Array, Lagging]:
    """Return the braked rows, the squared lengths that they act with, and their weights."""
    shares = leading.shares(problem, lengths, multipliers)
    rows = Braked(problem.features, Dense(leading.coordinates), shares, leading.variances**0.5)
    lag = weights @ leading.axes.T - rows.along.adjoint(problem.coefficients(multipliers))
    lengths -= leading.coordinates**2 @ (1 - rows.shares)
    return rows, lengths.clip(min=0), (weights - lag @ leading.axes, lag)
