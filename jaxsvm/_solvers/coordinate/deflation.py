"""Deflation: hold the weights back along the few directions in which wide rows vary most.

A visit's step shrinks with the row's squared length, and most of that lies in directions which the
free rows pin down anyway. Along those the weights follow only a share of each move, so the rows act
as shorter ones, and the lag is made up between epochs. That is a proximal point method on the
primal (Rockafellar, 1976), and it leaves the optimum where it was.
"""

from typing import Self

import jax.numpy as jnp
from jax import Array

from jaxsvm._core.operators import Dense
from jaxsvm._core.problem import Problem
from jaxsvm._core.pytrees import pytree
from jaxsvm._solvers.coordinate.rows import Block, DenseBlock, Terms

DIRECTIONS = 64
SAMPLE = 1024
"""The rows from which the directions are found."""

Lagging = tuple[Array, Array]
"""The weights Σ αᵢyᵢxᵢ, and the lag that is added to them along each direction."""


@pytree
class Leading:
    """The directions in which the rows vary most.

    Attributes:
        axes: Orthonormal, shape (directions, features).
        variances: The rows' mean square along each, rising.
        coordinates: The rows along them, shape (rows, directions).
    """

    axes: Array
    variances: Array
    coordinates: Array

    @classmethod
    def of(cls, X: Array) -> Self:
        """Find them by two power steps on a sample."""
        sample = X[:: max(1, len(X) // SAMPLE)]
        count = DIRECTIONS * X.shape[1]
        axes = jnp.sin(jnp.arange(count, dtype=X.dtype).reshape(-1, DIRECTIONS) ** 2)
        for _ in range(2):
            axes = jnp.linalg.qr(sample.T @ (sample @ axes))[0]
        along = sample @ axes
        variances, turn = jnp.linalg.eigh(along.T @ along / len(sample))
        return cls((axes @ turn).T, variances.clip(min=0), X @ (axes @ turn))

    def deflate(self, problem: Problem, lengths: Array, multipliers: Array) -> Deflation:
        """Choose the share of a move that the weights follow along each direction.

        The more multipliers are free, the firmer they hold the weights, and the smaller the share.
        It is of no use where C is so small that one step already crosses from bound to bound.
        """
        (outputs, _), width = problem.loss.shape, self.axes.shape[1]
        free = jnp.sum((multipliers > 0) & (multipliers < problem.loss.upper), dtype=lengths.dtype)
        allowed = jnp.maximum(
            2 * lengths.mean() / jnp.clip(free / outputs, 1, width),
            0.02 * problem.scale() / problem.loss.C,
        )
        allowed = jnp.maximum(allowed, self.variances[0]) + 1e-30
        return Deflation(self, allowed / jnp.maximum(self.variances, allowed))


@pytree
class Deflation:
    """Leading directions, along each of which the weights follow only its share of a move."""

    leading: Leading
    shares: Array

    def lengths(self, lengths: Array) -> Array:
        """Return the squared lengths that the rows act with."""
        held = Dense(self.leading.coordinates).squares(axis=1, factors=1 - self.shares)
        return (lengths - held).clip(min=0)

    def blend(self, weights: Array, held: Array) -> Array:
        """Return weights that stay with `held` as far as they are held back."""
        axes = self.leading.axes
        return weights + ((held - weights) @ axes.T * (1 - self.shares)[None]) @ axes

    def split(self, weights: Array, coefficients: Array) -> Lagging:
        """Tell the weights of the coefficients from the lag."""
        axes = self.leading.axes
        lag = weights @ axes.T - Dense(self.leading.coordinates).adjoint(coefficients)
        return weights - lag @ axes, lag

    def join(self, weights: Lagging) -> Array:
        return weights[0] + weights[1] @ self.leading.axes

    def catch_up(self, weights: Lagging, pace: Array) -> tuple[Lagging, Array]:
        """Make up some of the lag. Also return how far a whole step would shift a typical score."""
        plain, lag = weights
        step = self.shares[None] * lag  # at the full pace it would swing with the multipliers
        shift = (jnp.abs(step) * self.leading.variances[None] ** 0.5).max()
        return (plain, lag - 0.6 * pace * step), shift

    def block(self, plain: Block, rows: Array) -> DeflatedBlock:
        return DeflatedBlock(plain, DenseBlock(self.leading.coordinates, rows), self.shares)


@pytree
class DeflatedBlock:
    """Some rows, with their coordinates along the leading directions."""

    rows: Block
    along: Block
    shares: Array

    def products(self, weights: Lagging, terms: Terms, place: Array) -> Array:
        plain, lag = weights
        parts = self.rows.products(plain, terms, place), self.along.products(lag, terms, place)
        return jnp.add(*parts) if len(parts[0]) == len(parts[1]) else jnp.concatenate(parts)

    def add(
        self, weights: Lagging, output: Array | int, place: Array, coefficient: Array
    ) -> Lagging:
        plain, lag = weights
        lag = self.along.add(lag, output, place, coefficient * (self.shares - 1))
        return self.rows.add(plain, output, place, coefficient), lag
