"""Visit one multiplier after another, and move each to its best value (Hsieh et al., 2008).

The weights follow each move, so a visit costs one row. Multipliers that rest on a bound drop out.
The intercept is the Lagrange multiplier of the balance: it answers any imbalance as a weight
would, and once more after each cycle.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsvm.features import Rows
from jaxsvm.loops import at, lane_by_lane, put
from jaxsvm.problem import Problem
from jaxsvm.projections import project_box
from jaxsvm.pytrees import Leaf, pytree

STRIDE = 2_147_483_579
"""A prime. Striding through a shorter list by it visits every entry, in a scattered order."""


@pytree
class Dual:
    """The constants of the loop. A variable's number is constraint × rows + row.

    Attributes:
        features: The rows.
        y: Their labels.
        table: For each variable, its violation at zero scores, that violation's slope in its
            score, its row's weight, and the dual's curvature.
        upper: The bound on the multipliers.
        softness: The q of the dual's term −qα²/2.
        spring: How far the intercept moves for a unit of imbalance.
    """

    features: Rows
    y: Leaf
    table: Leaf
    upper: Leaf
    softness: Leaf
    spring: Leaf


class Point(NamedTuple):
    """Each variable's multiplier beside its last move, and the model that they make."""

    variables: Array
    weights: Array
    bias: Array
    imbalance: Array


def ascend(
    problem: Problem,
    lengths: Array,
    multipliers: Array,
    slopes: Array,
    weights: Array,
    bias: Array,
    threshold: Array,
    visits: Array,
) -> tuple[Array, ...]:
    """Cycle until no slope exceeds the threshold, or the visits are spent.

    Returns:
        The multipliers, weights and intercepts, and the steepest slope of the last cycle.
    """
    loss, weight = problem.loss, problem.weight[None]
    zeros = jnp.zeros((len(bias), len(problem.y)), bias.dtype)
    offsets, signs = jax.jvp(problem.violations, (zeros,), (zeros + 1,))
    if len(bias) > 1:  # a rival's score counts +1, and the own class is no variable
        signs = jnp.sign(offsets)
    spring = 0.03 * lengths.mean() * problem.intercept
    curvature = weight * min(len(bias), 2) * (lengths[None] + spring) + loss.softness + 1e-30
    table = jnp.stack(jnp.broadcast_arrays(offsets, signs, weight, curvature), axis=-1)
    dual = Dual(
        problem.features,
        problem.y.astype(jnp.int32),
        table.reshape(-1, 4),
        loss.upper,
        loss.softness,
        spring,
    )
    imbalance = problem.coefficients(multipliers).sum(axis=1)
    if problem.intercept:
        shift, slopes = _loosen(problem, multipliers, slopes, curvature, imbalance, threshold / 16)
        bias += shift
    resting = jnp.where(slopes > 0, multipliers >= loss.upper, multipliers <= 0)
    usable = (signs != 0) & (weight > 0)
    steepest = (
        jnp.where(usable & ~resting, jnp.abs(slopes), 0).max() + spring * jnp.abs(imbalance).max()
    )
    active = usable & ~(resting & (jnp.abs(slopes) > steepest))
    variables = jnp.stack([multipliers, jnp.zeros_like(multipliers)], axis=-1).reshape(-1, 2)
    point = Point(variables, weights, bias, imbalance)
    variables, weights, bias, last = _cycles(dual, point, active.ravel(), threshold, visits)

    return variables[:, 0].reshape(multipliers.shape), weights, bias, jnp.minimum(steepest, last)


def _loosen(
    problem: Problem,
    multipliers: Array,
    slopes: Array,
    curvature: Array,
    imbalance: Array,
    least: Array,
) -> tuple[Array, Array]:
    """Shift the intercepts until enough multipliers would move to undo the imbalance.

    Where all rest on their bounds, as with a small C, the spring alone takes far too long.

    Returns:
        The shift, and the slopes after it.
    """
    direction = imbalance / jnp.abs(imbalance).max().clip(min=1e-30)
    scores = jnp.broadcast_to(direction[:, None], (len(direction), len(problem.y)))
    push = jax.jvp(problem.violations, (scores,), (scores,))[1]

    def short(length: Array) -> Array:
        moves = (
            problem.loss.project(multipliers + (slopes + length * push) / curvature) - multipliers
        )
        relief = problem.total(jnp.where(moves * push > 0, moves * push, 0))
        return (relief < imbalance @ direction - noise) & (length < problem.reach())

    noise = 8 * jnp.finfo(slopes.dtype).eps * problem.total(multipliers)
    length = lax.while_loop(
        short, lambda length: jnp.maximum(2 * length, least), jnp.zeros_like(least)
    )
    return length * direction, slopes + length * push


@lane_by_lane
def _cycles(
    dual: Dual, point: Point, active: Array, threshold: Array, visits: Array
) -> tuple[Array, ...]:
    def enlist(number: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        order, count = carry
        return put(order, jnp.int32(number), count), count + at(active, number)

    def cycle(carry: Leaf) -> Leaf:
        point, order, spare, count, _, streak, left = carry
        momentum = streak / (streak + 15)
        point, spare, kept, steepest, gain = _cycle(dual, point, order, spare, count, momentum)
        order = lax.fori_loop(0, kept, lambda k, order: put(order, at(spare, k), k), order)
        shift = dual.spring * point.imbalance
        point, steepest = (
            point._replace(bias=point.bias + shift),
            jnp.maximum(steepest, jnp.abs(shift).max()),
        )
        return (
            point,
            order,
            spare,
            kept,
            steepest,
            jnp.where(gain > 0, streak + 1, streak / 2),
            left - count,
        )

    empty, zero = jnp.zeros(len(active), jnp.int32), jnp.zeros_like(threshold)
    order, count = lax.fori_loop(0, len(active) * (visits > 0), enlist, (empty, jnp.int32(0)))
    point, *_, steepest, _, _ = lax.while_loop(
        lambda carry: (carry[4] > threshold) & (carry[3] > 0) & (carry[6] > 0),
        cycle,
        (point, order, empty, count, zero + jnp.inf, zero, visits),
    )
    return point.variables, point.weights, point.bias, steepest


def _cycle(
    dual: Dual, point: Point, order: Array, kept: Array, count: Array, momentum: Array
) -> Leaf:
    """Visit the first `count` variables of `order`. Keep those that move.

    Returns:
        The point, the kept variables and their number, the steepest slope, and the dual's gain.
    """
    stride, rows = lax.rem(jnp.int32(STRIDE), jnp.maximum(count, 1)), jnp.int32(len(dual.y))

    def visit(_: Array, carry: Leaf) -> Leaf:
        (variables, weights, bias, imbalance), place, pending, kept, number, steepest, gain = carry
        variables = put(variables, *pending)
        place = jnp.where(place >= count - stride, place + stride - count, place + stride)
        index = at(order, place)
        (old, last), (offset, sign, weight, curvature) = at(variables, index), at(dual.table, index)
        row = index if len(variables) == len(dual.y) else lax.rem(index, rows)
        terms: Leaf = [(0, sign)]
        if len(bias) > 1:
            terms = [(lax.div(index, rows), sign), (at(dual.y, row), -sign)]

        slope = offset - dual.softness * old
        for output, sign in terms:
            slope += sign * (dual.features.row_score(weights, output, row) + at(bias, output))
        new = project_box(old + slope / curvature + momentum * last, 0, dual.upper)
        move = new - old

        def follow(weights: Array, bias: Array, imbalance: Array) -> tuple[Array, ...]:
            for output, sign in terms:
                pull = -sign * weight * move
                weights = dual.features.add_row(weights, output, row, pull)
                bias = put(bias, at(bias, output) + dual.spring * pull, output)
                imbalance = put(imbalance, at(imbalance, output) + pull, output)
            return weights, bias, imbalance

        model = lax.cond(move != 0, follow, lambda *model: model, weights, bias, imbalance)
        return (
            Point(variables, *model),
            place,
            (jnp.stack([new, move]), index),
            put(kept, index, number),
            number + (move != 0),
            jnp.where((move != 0) & (jnp.abs(slope) > steepest), jnp.abs(slope), steepest),
            gain + weight * move * (slope - curvature * move / 2),
        )

    first, zero = jnp.int32(0), jnp.zeros_like(momentum)
    start = point, first, (point.variables[0], first), kept, first, zero, zero
    point, _, pending, *results = lax.fori_loop(0, count, visit, start)
    return point._replace(variables=put(point.variables, *pending)), *results
