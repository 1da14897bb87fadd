"""A proximal term for coordinate descent: for an L1 penalty, and for raw columns in sparse rows.

With either, a multiplier can hardly move alone. A term ½ Σ λⱼ(wⱼ − centreⱼ)² lets it. The weights
are then λ·centre + Σ αᵢyᵢxᵢ, soft-thresholded and divided by λ + ridge as they are read. Between
epochs the centre moves towards them, so the term dies away. That is a proximal point method on the
primal (Rockafellar, 1976).

A large λ makes the rows act as short ones, which suits the multipliers, but slows the centre down.
So λ is large for long columns and for weights that will stay at 0, and its level is tuned until
both sides are equally far from their optimality conditions.
"""

from typing import Self

import jax.numpy as jnp
from jax import Array

from jaxsvm._core.problem import Problem
from jaxsvm._core.pytrees import Scalar, pytree
from jaxsvm._runtime.loops import at
from jaxsvm._solvers.coordinate.rows import DenseBlock, SparseBlock, Terms

NEARLY = 0.8
"""A weight of 0 is likely to stay there while its pull is below this share of the L1 penalty."""
SLIGHT = 0.02
"""What such a feature counts for in a row's length, and a row on its bound in a column's."""
LONGEST = 0.05
"""A raw column, such as timestamps, makes up about this share of a row's length at most."""
MOST_MOMENTUM = 0.4
"""With more, the multipliers swing with the centre. Unless the loss is squared, any is too much."""
FIRST_STIFFNESS, LARGEST_C = 4, 100
"""C × a typical row's squared length at the start. Multipliers seldom follow a larger C."""
BALANCE, ADAPTATION = 1.5, 0.35
"""The weights' KKT violation over the multipliers' that λ aims for, and the power of the excess by
which it changes in a step, though never by more than a factor of 2."""

Centred = tuple[Array, Array]
"""The weights before they are read, and the centre."""


@pytree
class Proximal:
    """The numbers of the term.

    Attributes:
        steps: 1 / (λ + ridge) for each feature: how far its weights follow a unit of pull.
        firmness: λ.
        lasso: The L1 penalty.
        squares: The squared lengths that the rows act with.
        unit: The KKT violation that a unit of pull on each feature counts as.
    """

    steps: Array
    firmness: Array
    lasso: Scalar
    squares: Array
    unit: Array

    @classmethod
    def of(
        cls, problem: Problem, multipliers: Array, weights: Array, pull: Array, length: Array
    ) -> Self:
        """Choose λ for the present model, so that a typical row acts with this squared length."""
        operator, ridge, lasso = problem.operator, problem.penalty.ridge, problem.penalty.lasso
        lasso = 0.0 if lasso is None else lasso
        free = ((multipliers > 0) & (multipliers < problem.loss.upper)).any(axis=0)
        columns = operator.squares(axis=0, factors=problem.weight * jnp.where(free, 1, SLIGHT))
        moving = ((weights != 0) | (jnp.abs(pull) > NEARLY * lasso)).any(axis=0)
        norms, used = jnp.sqrt(columns), columns > 0
        longest = jnp.exp(jnp.log(norms).mean(where=used)) * jnp.maximum(LONGEST * used.sum(), 1)
        scales = jnp.where(used, jnp.minimum(longest / norms, 1), 0)
        shares = jnp.where(used, jnp.where(moving | ~moving.any(), 1, SLIGHT) * scales / norms, 0)
        shares /= typical(operator.squares(axis=1, factors=shares)) + 1e-30
        steps = jnp.minimum(length * shares, 1 / ridge)
        firmness = jnp.where(steps > 0, 1 / steps - ridge, 0)
        unit = scales * problem.scale() / (lasso + ridge * jnp.abs(weights).max() + 1e-30)
        return cls(steps, firmness, lasso, operator.squares(axis=1, factors=steps), unit)

    def lengths(self, lengths: Array) -> Array:
        """Return the squared lengths that the rows act with."""
        return self.squares

    def split(self, centre: Array, pull: Array) -> Centred:
        return self.firmness[None] * centre + pull, centre

    def join(self, weights: Centred) -> Array:
        return self.steps[None] * self._shrunk(weights[0])

    def read(self, stored: Array, output: Array | int, *column: Array) -> Array:
        """Return one output's weights, or just one of them."""
        steps = at(self.steps, *column) if column else self.steps
        return steps * self._shrunk(at(stored, output, *column))

    def catch_up(self, weights: Centred, pace: Array) -> tuple[Centred, Array]:
        """Move the centre. Also return the weights' KKT violation, which is the term's pull."""
        stored, centre = weights
        lag = self.join(weights) - centre
        pull = self.firmness[None] * lag
        return (stored + pace * pull, centre + pace * lag), jnp.abs(self.unit[None] * pull).max()

    def block(self, plain: DenseBlock | SparseBlock, rows: Array) -> ProximalBlock:
        return ProximalBlock(plain, self)

    def _shrunk(self, stored: Array) -> Array:
        return stored - stored.clip(-self.lasso, self.lasso)


@pytree
class ProximalBlock:
    """Some rows that read the weights through the threshold. They never see the centre."""

    rows: DenseBlock | SparseBlock
    proximal: Proximal

    def products(self, weights: Centred, terms: Terms, place: Array) -> Array:
        return self.rows.products(weights[0], terms, place, self.proximal.read)

    def add(
        self, weights: Centred, output: Array | int, place: Array, coefficient: Array
    ) -> Centred:
        return self.rows.add(weights[0], output, place, coefficient), weights[1]


def first_length(problem: Problem) -> Array:
    """Return the squared length that a typical row acts with in the first step."""
    price = jnp.minimum(problem.loss.C * problem.weight.max(), LARGEST_C)
    return FIRST_STIFFNESS * problem.scale() / (price + 1e-30)


def next_length(length: Array, violation: Array, swing: Array) -> Array:
    """Return that for the next step, given the KKT violations of the multipliers and weights."""
    factor = (swing / (BALANCE * violation)) ** ADAPTATION
    return length * jnp.nan_to_num(factor, nan=1).clip(1 / 2, 2)


def typical(squares: Array) -> Array:
    """Return a mean of squared lengths that a few very long rows do not sway, nor empty ones."""
    roots = jnp.sqrt(jnp.sqrt(squares))
    return (roots.sum() / jnp.maximum(jnp.sum(roots > 0, dtype=roots.dtype), 1)) ** 4
