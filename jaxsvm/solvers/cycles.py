"""Visit one multiplier after another, and move each to its best value (Hsieh et al., 2008).

The weights follow each move, so a visit costs one row. Multipliers that rest on a bound drop out.
The intercept is the Lagrange multiplier of the balance: it answers any imbalance as a weight
would, and once more after each cycle.
"""

from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import relu

from jaxsvm.features import Rows, Terms
from jaxsvm.loops import at, one_kernel, pick, put
from jaxsvm.problem import Problem
from jaxsvm.projections import project_box
from jaxsvm.pytrees import Leaf, pytree
from jaxsvm.solvers.brakes import Braked, brake
from jaxsvm.solvers.preconditioners import Geometry

STRIDES = 104_729, 104_723, 104_717
"""Primes. Striding through a list by one that does not divide its length visits every entry."""
BLOCK = 256
"""How many variables are gathered for one run of the innermost loop."""
NEIGHBOURS, LONG_LIST = 16, 4096
"""A long list is scattered in groups, as neighbouring rows come sooner from memory."""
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

    features: Any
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
        lists: Three lists of variables' numbers: those that the burst began with, and by turns
            those that a cycle found worth another visit.
        start: Where the last of these begins.
        size: How many there are.
        steepest: The steepest slope that caused a move.
        gain: How much the dual has risen.
        swing: How far the model, in catching up, still has to shift a score.
    """

    variables: Array
    model: Model
    lists: Array
    start: Array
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


@jax.custom_batching.sequential_vmap
def _cycles(
    dual: Dual, variables: Array, model: Model, active: Array, threshold: Array, visits: Array
) -> tuple[Array, ...]:
    room = len(active) + BLOCK

    def enlist(number: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        lists, count = carry
        return put(lists, jnp.int32(number), count), count + at(active, number)

    def going(carry: Any) -> Array:
        last, _, reviews, left = carry
        return (~flat(last) | (reviews > 0)) & (left > 0)

    def flat(cycle: Cycle) -> Array:
        # Where the model swings more than the variables answer, it needs some that dropped out.
        return (cycle.steepest <= jnp.maximum(threshold, 0.3 * cycle.swing)) | (cycle.size == 0)

    def again(carry: Any) -> Any:
        last, streak, reviews, left = carry
        review, momentum = flat(last), streak / (streak + 10)
        source, size = jnp.where(review, 0, last.start), jnp.where(review, count, last.size)
        target = jnp.where(source == room, jnp.int32(2 * room), room)
        cycle = last._replace(start=target, size=0 * size, steepest=zero, gain=zero)
        cycle = _cycle(dual, cycle, source, size, momentum, SETTLED * threshold)
        cycle = _catch_up(dual, cycle, 1 - momentum)
        streak = jnp.where(cycle.gain > 0, streak + 1, streak / 2)
        reviews = jnp.where(review & (cycle.unrest <= threshold), 0, reviews - review)
        return cycle, streak, reviews, left - size

    empty, zero = jnp.zeros(3 * room, jnp.int32), jnp.zeros_like(threshold)
    lists, count = lax.fori_loop(0, len(active) * (visits > 0), enlist, (empty, jnp.int32(0)))
    first = Cycle(variables, model, lists, 0 * count, count, zero + jnp.inf, zero, zero)
    last = lax.while_loop(going, again, (first, zero, jnp.int32(REVIEWS), visits))[0]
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


def _cycle(
    dual: Dual, cycle: Cycle, source: Array, size: Array, momentum: Array, settled: Array
) -> Cycle:
    """Visit the `size` variables that are listed from `source` on, in a scattered order.

    Their numbers are gathered a block at a time, so that the innermost loop meets no long array
    but the rows and the weights.
    """
    rows, places = jnp.int32(len(dual.y)), jnp.arange(BLOCK, dtype=jnp.int32)
    group = jnp.where(size > LONG_LIST, jnp.int32(NEIGHBOURS), 1)
    groups, primes = size // group, jnp.array(STRIDES, jnp.int32)
    stride = primes[jnp.argmax(groups % primes != 0)]
    hops = lax.rem(stride * (places // group), groups) * group + places % group
    whole, leap = groups * group, lax.rem(stride * (BLOCK // group), groups) * group

    def wrapped(place: Array) -> Array:
        return jnp.where(place < whole, place, place - whole)

    def visit_block(carry: tuple[Cycle, Array, Array]) -> tuple[Cycle, Array, Array]:
        cycle, base, left = carry
        plain = jnp.minimum(size - left + places, size - 1)
        numbers = pick(cycle.lists, source + jnp.where(plain < whole, wrapped(base + hops), plain))
        row = numbers if len(dual.table) == len(dual.y) else lax.rem(numbers, rows)
        classes = (
            None if len(cycle.model.bias) == 1 else (lax.div(numbers, rows), pick(dual.y, row))
        )
        block = replace(
            dual, features=dual.features.block(row), y=classes, table=pick(dual.table, numbers)
        )
        variables, kept, count, model, steepest, gain = _visit(
            block,
            numbers,
            pick(cycle.variables, numbers),
            jnp.minimum(left, BLOCK),
            (cycle.model, cycle.steepest, cycle.gain),
            (momentum, settled),
        )
        written = jnp.where(places < left, numbers, len(dual.table))
        variables = cycle.variables.at[written].set(
            variables, mode="drop", wrap_negative_indices=False
        )
        lists = lax.dynamic_update_slice(
            cycle.lists, kept, [cycle.start + cycle.size], allow_negative_indices=False
        )
        size_kept = cycle.size + count
        cycle = Cycle(variables, model, lists, cycle.start, size_kept, steepest, gain, cycle.swing)
        return cycle, wrapped(base + leap), left - BLOCK

    return lax.while_loop(lambda carry: carry[2] > 0, visit_block, (cycle, 0 * size, size))[0]


@one_kernel
def _visit(
    block: Dual,
    numbers: Array,
    variables: Array,
    count: Array,
    start: tuple[Model, Array, Array],
    rules: tuple[Array, Array],
) -> tuple[Any, ...]:
    """Move the first `count` variables of a block, one after another."""
    momentum, settled = rules

    def visit(place: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        moved_variables, kept, size, model, steepest, gain = carry
        variable, model, slope, stir, rise = _move(
            block, model, place, at(variables, place), momentum
        )
        moved = variable[1] != 0
        return (
            put(moved_variables, variable, place),
            put(kept, at(numbers, place), size),
            size + jnp.where(moved, stir > settled, slope < block.near),
            model,
            jnp.where(moved & (slope > steepest), slope, steepest),
            gain + rise,
        )

    blank = jnp.zeros_like(variables), jnp.zeros_like(numbers), 0 * count
    return lax.fori_loop(0 * count, count, visit, (*blank, *start))


def _move(
    block: Dual, model: Model, place: Array, variable: Array, momentum: Array
) -> tuple[Array, Model, Array, Array, Array]:
    """Move one variable.

    Returns:
        It and its model, the size of its slope without and with its move, and the dual's gain.
    """
    (old, last), (offset, side, weight, curvature) = variable, at(block.table, place)
    terms: Terms = [(0, 1)]
    if block.y is not None:  # the rival's score, less that of the row's own class
        terms = [(at(classes, place), sign) for classes, sign in zip(block.y, (1, -1), strict=True)]

    score = block.features.products(model.weights, terms, place).sum()
    score += sum(sign * at(model.bias, output) for output, sign in terms)
    slope = offset - block.softness * old + side * score
    new = project_box(old + slope / curvature + momentum * last, 0, block.upper)
    move = new - old

    pulls = [(output, -sign * side * weight * move) for output, sign in terms]

    def follow(weights: Any) -> Any:
        for output, pull in pulls:
            weights = block.features.add(weights, output, place, pull)
        return weights

    weights, bias, imbalance = model
    for output, pull in pulls:
        bias = put(bias, at(bias, output) + block.spring * pull, output)
        imbalance = put(imbalance, at(imbalance, output) + pull, output)
    model = Model(lax.cond(move != 0, follow, lambda weights: weights, weights), bias, imbalance)
    gain = weight * move * (slope - curvature * move / 2)
    return (
        jnp.stack([new, move]),
        model,
        jnp.abs(slope),
        jnp.abs(slope) + curvature * jnp.abs(move),
        gain,
    )
