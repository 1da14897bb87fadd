"""Visit one multiplier after another, and move each to its best value (Hsieh et al., 2008).

The weights follow each move, so a visit costs one row. Multipliers that rest on a bound drop out.
The intercept is the Lagrange multiplier of the balance: it answers any imbalance as a weight
would, and once more after each cycle.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import relu

from jaxsvm.features import Rows
from jaxsvm.loops import at, lane_by_lane, put
from jaxsvm.problem import Problem
from jaxsvm.projections import project_box
from jaxsvm.pytrees import Leaf, pytree
from jaxsvm.solvers.brakes import Braked, brake
from jaxsvm.solvers.preconditioners import Geometry

STRIDE = 2_147_483_579
"""A prime. Striding through a shorter list by it visits every entry, in a scattered order."""
REVIEWS = 4
"""How often a burst whose slopes are flat returns to all the variables that it began with."""
SETTLED = 0.03
"""The share of the threshold below which a moving variable sits out the rest of a burst. The few
that still have far to go, such as like rows with unlike labels, then get all the visits."""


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
        near: The slope within which a variable is visited although it rests.
    """

    features: Rows | Braked
    y: Leaf
    table: Leaf
    upper: Leaf
    softness: Leaf
    spring: Leaf
    near: Leaf


class Model(NamedTuple):
    """What follows the multipliers: the weights, the intercepts, and the net pull on those."""

    weights: Leaf
    bias: Array
    imbalance: Array


class Cycle(NamedTuple):
    """Where a cycle stands.

    Attributes:
        variables: Each multiplier beside its last move.
        model: Their model.
        kept: The numbers of the variables still worth a visit, in its first `size` places.
        size: How many there are.
        steepest: The steepest slope that caused a move.
        gain: How much the dual has risen.
        swing: How far the model, in catching up, still has to shift a score.
    """

    variables: Array
    model: Model
    kept: Array
    size: Array
    steepest: Array
    gain: Array
    swing: Array

    @property
    def unrest(self) -> Array:
        return jnp.maximum(self.steepest, self.swing)


def ascend(
    problem: Problem,
    geometry: Geometry,
    start: tuple[Array, Leaf, Array],
    slopes: Array,
    threshold: Array,
    visits: Array,
) -> tuple[Array, ...]:
    """Cycle until no slope exceeds the threshold, or the visits are spent.

    Args:
        problem: The problem.
        geometry: The shape of its rows.
        start: The multipliers, weights and intercepts.
        slopes: The dual's slopes there.
        threshold: The slope that counts as flat.
        visits: After so many, no further cycle begins.

    Returns:
        The three parts of `start` afterwards, and the steepest slope of the last cycle.
    """
    (multipliers, weights, bias), loss, weight = start, problem.loss, problem.weight[None]
    features: Rows | Braked = problem.features
    lengths, leading = geometry.lengths, geometry.leading
    if leading is not None:
        features, lengths, weights = brake(problem, leading, lengths, multipliers, weights)
    offsets, signs = problem.at_zero()
    if len(bias) > 1:  # a rival's score counts +1, and the own class is no variable
        signs = jnp.sign(offsets)
    typical = jnp.mean(lengths**0.25) ** 4  # a few very long rows must not slow all others
    spring = 0.05 * typical * problem.intercept
    curvature = weight * min(len(bias), 2) * (lengths[None] + spring) + loss.softness + 1e-30
    table = jnp.stack(jnp.broadcast_arrays(offsets, signs, weight, curvature), -1).reshape(-1, 4)
    near = 64 * problem.reach() / len(problem.y)  # too few variables cannot hold the model in place
    y = jnp.int32(problem.y)
    dual = Dual(features, y, table, loss.upper, loss.softness, spring, near)

    imbalance = problem.coefficients(multipliers).sum(axis=1)
    if problem.intercept:
        shift, slopes = _loosen(problem, multipliers, slopes, curvature, imbalance, threshold / 16)
        bias += shift
    # A resting variable is left out unless the others' moves could well reach it.
    usable = (signs != 0) & (weight > 0)
    resting = jnp.where(slopes > 0, multipliers >= loss.upper, multipliers <= 0)
    steepest = jnp.where(usable & ~resting, jnp.abs(slopes), 0).max()
    steepest += spring * jnp.abs(imbalance).max()
    active = (usable & ~(resting & (jnp.abs(slopes) > steepest + near))).ravel()

    variables = jnp.stack([multipliers, jnp.zeros_like(multipliers)], -1).reshape(-1, 2)
    model = Model(weights, bias, imbalance)
    variables, weights, bias, last = _cycles(dual, variables, model, active, threshold, visits)
    if leading is not None:
        plain, lag = weights
        weights = plain + lag @ leading.axes
    return variables[:, 0].reshape(multipliers.shape), weights, bias, jnp.minimum(steepest, last)


def _loosen(
    problem: Problem, alpha: Array, slopes: Array, curvature: Array, imbalance: Array, least: Array
) -> tuple[Array, Array]:
    """Shift the intercepts until enough multipliers would move to undo the imbalance.

    Where all rest on their bounds, as with a small C, the spring alone takes far too long.

    Returns:
        The shift, and the slopes after it.
    """
    direction = imbalance / jnp.abs(imbalance).max().clip(min=1e-30)
    scores = jnp.broadcast_to(direction[:, None], (len(direction), len(problem.y)))
    push = jax.jvp(problem.violations, (scores,), (scores,))[1]
    needed = imbalance @ direction - 8 * jnp.finfo(alpha.dtype).eps * problem.total(alpha)

    def short(length: Array) -> Array:
        moves = problem.loss.project(alpha + (slopes + length * push) / curvature) - alpha
        return (problem.total(relu(moves * push)) < needed) & (length < problem.reach())

    length = lax.while_loop(short, lambda length: jnp.maximum(2 * length, least), 0 * least)
    return length * direction, slopes + length * push


@lane_by_lane
def _cycles(
    dual: Dual, variables: Array, model: Model, active: Array, threshold: Array, visits: Array
) -> tuple[Array, ...]:
    def enlist(number: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        listed, count = carry
        return put(listed, jnp.int32(number), count), count + at(active, number)

    def going(carry: Any) -> Array:
        last, *_, reviews, left = carry
        return (~flat(last) | (reviews > 0)) & (left > 0)

    def flat(cycle: Cycle) -> Array:
        # Where the model swings more than the variables answer, it needs some that dropped out.
        return (cycle.steepest <= jnp.maximum(threshold, 0.3 * cycle.swing)) | (cycle.size == 0)

    def again(carry: Any) -> Any:
        last, order, streak, reviews, left = carry
        review = flat(last)
        size = jnp.where(review, count, last.size)

        def copy(place: Array, order: Array) -> Array:
            return put(order, jnp.where(review, at(listed, place), at(last.kept, place)), place)

        order, momentum = lax.fori_loop(0, size, copy, order), streak / (streak + 10)
        cycle = _cycle(dual, last._replace(size=size), order, momentum, SETTLED * threshold)
        cycle = _catch_up(dual, cycle, 1 - momentum)
        streak = jnp.where(cycle.gain > 0, streak + 1, streak / 2)
        reviews = jnp.where(review & (cycle.unrest <= threshold), 0, reviews - review)
        return cycle, order, streak, reviews, left - size

    empty, zero = jnp.zeros(len(active), jnp.int32), jnp.zeros_like(threshold)
    listed, count = lax.fori_loop(0, len(active) * (visits > 0), enlist, (empty, jnp.int32(0)))
    first = Cycle(variables, model, listed, count, zero + jnp.inf, zero, zero)
    last = lax.while_loop(going, again, (first, empty, zero, jnp.int32(REVIEWS), visits))[0]
    return last.variables, last.model.weights, last.model.bias, last.unrest


def _catch_up(dual: Dual, cycle: Cycle, pace: Array) -> Cycle:
    """Move the parts of the model that answer the multipliers only between cycles."""
    weights, bias, imbalance = cycle.model
    shift = dual.spring * imbalance  # taken whole, it would swing with the momentum
    swing = jnp.abs(shift).max()
    if isinstance(dual.features, Braked):
        weights, lag = dual.features.catch_up(weights, pace)
        swing = jnp.maximum(swing, lag)
    return cycle._replace(model=Model(weights, bias + pace * shift, imbalance), swing=swing)


def _cycle(dual: Dual, last: Cycle, order: Array, momentum: Array, settled: Array) -> Cycle:
    """Visit the variables that the last cycle kept, of which `order` is a copy."""
    # A long list is scattered in blocks, as neighbouring rows come sooner from memory.
    block = jnp.where(last.size > 4096, jnp.int32(16), 1)
    whole = last.size & -block
    stride = block * lax.rem(jnp.int32(STRIDE), lax.div(whole, block))

    def visit(number: Array, carry: tuple[Cycle, Array, Leaf]) -> tuple[Cycle, Array, Leaf]:
        cycle, base, unwritten = carry
        variables = put(cycle.variables, *unwritten)  # a pass late, as `put` asks
        within = number & (block - 1)
        base += (within == 0) * jnp.where(base < whole - stride, stride, stride - whole)
        index = at(order, jnp.where(number < whole, base + within, number))
        variable, model, slope, stir, gain = _move(
            dual, cycle.model, index, at(variables, index), momentum
        )
        moved = variable[1] != 0
        steepest = jnp.where(moved & (slope > cycle.steepest), slope, cycle.steepest)
        listed = put(cycle.kept, index, cycle.size)
        count = cycle.size + jnp.where(moved, stir > settled, slope < dual.near)
        cycle = Cycle(variables, model, listed, count, steepest, cycle.gain + gain, cycle.swing)
        return cycle, base, (variable, index)

    first, zero = jnp.int32(0), jnp.zeros_like(momentum)
    start = last._replace(size=first, steepest=zero, gain=zero), first, (last.variables[0], first)
    cycle, _, unwritten = lax.fori_loop(first, last.size, visit, start)
    return cycle._replace(variables=put(cycle.variables, *unwritten))


def _move(
    dual: Dual, model: Model, index: Array, variable: Array, momentum: Array
) -> tuple[Array, Model, Array, Array, Array]:
    """Move one variable.

    Returns:
        It and its model, the size of its slope without and with its move, and the dual's gain.
    """
    (old, last), (offset, side, weight, curvature) = variable, at(dual.table, index)
    rows = jnp.int32(len(dual.y))
    row = index if len(dual.table) == len(dual.y) else lax.rem(index, rows)
    terms: Leaf = [(0, side)]
    if len(model.bias) > 1:  # the rival's score, less that of the row's own class
        terms = [(lax.div(index, rows), side), (at(dual.y, row), -side)]

    slope = offset - dual.softness * old
    for output, sign in terms:
        slope += sign * (
            dual.features.row_score(model.weights, output, row) + at(model.bias, output)
        )
    new = project_box(old + slope / curvature + momentum * last, 0, dual.upper)
    move = new - old

    def follow(model: Model) -> Model:
        weights, bias, imbalance = model
        for output, sign in terms:
            pull = -sign * weight * move
            weights = dual.features.add_row(weights, output, row, pull)
            bias = put(bias, at(bias, output) + dual.spring * pull, output)
            imbalance = put(imbalance, at(imbalance, output) + pull, output)
        return Model(weights, bias, imbalance)

    model = lax.cond(move != 0, follow, lambda model: model, model)
    gain = weight * move * (slope - curvature * move / 2)
    return (
        jnp.stack([new, move]),
        model,
        jnp.abs(slope),
        jnp.abs(slope) + curvature * jnp.abs(move),
        gain,
    )
