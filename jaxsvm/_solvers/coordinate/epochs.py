"""Epochs of coordinate descent: visit one multiplier after another, and move it to its best value.

The weights follow each move, so a visit costs one row. Moves have momentum, and shrinking drops the
variables that rest on a bound or have settled. A variable's number is constraint × rows + row.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._core.operators import Operator
from jaxsvm._core.projections import project_box
from jaxsvm._core.pytrees import Scalar
from jaxsvm._runtime.loops import at, one_kernel, pick, put
from jaxsvm._solvers.coordinate.deflation import Deflation
from jaxsvm._solvers.coordinate.proximal import MOST_MOMENTUM, Proximal
from jaxsvm._solvers.coordinate.rows import Block, Terms, block

STRIDES = 104_729, 104_723, 104_717
"""Primes. Striding through a list by one that does not divide its length visits every entry."""
BLOCK = 256
"""How many variables are gathered for one run of the innermost loop."""
NEIGHBOURS, LONG_LIST = 16, 4096
"""A long list is scattered in groups, as neighbouring rows come sooner from memory."""
REVIEWS = 4
"""How often a step that has met its threshold undoes the shrinking."""
TOLL, WEIGHTS_FOR_A_VISIT = 32, 128
"""An epoch counts as so many more visits, and with a proximal term as one for so many weights."""
SETTLED = 0.03
"""The share of the threshold below which a moving variable is shrunk away. The few that still have
far to go, such as like rows with unlike labels, then get all the visits."""


class Rules(NamedTuple):
    """The numbers that all variables share.

    Attributes:
        upper: The bound on the multipliers.
        softness: The q of the dual's term −qα²/2.
        gain: How far the intercept moves for a unit of imbalance.
        near: The slope within which a variable is visited although it rests.
        curvature: That of the dual in a typical row's variable.
        threshold: The KKT violation to get below.
    """

    upper: Scalar
    softness: Scalar
    gain: Array
    near: Scalar
    curvature: Array
    threshold: Array

    def reach(self, curvature: Array) -> Array:
        """Return `near` for a variable. The score of a long row moves further."""
        return self.near * jnp.sqrt(jnp.maximum(curvature / self.curvature, 1))


class Dual(NamedTuple):
    """The constants of the loops.

    Attributes:
        restraint: What holds the weights back until an epoch ends, if anything.
        table: For each variable, its violation at zero scores, that violation's slope in its
            score, its row's weight, and the dual's curvature. Shape (variables, 4).
    """

    operator: Operator
    restraint: Deflation | Proximal | None
    y: Array
    table: Array
    rules: Rules


class Primal(NamedTuple):
    """What follows the multipliers: the weights, the intercepts, and the net pull on those."""

    weights: Any
    bias: Array
    imbalance: Array


class Epoch(NamedTuple):
    """Where an epoch stands.

    Attributes:
        variables: Each multiplier beside its last move, shape (variables, 2).
        model: Their model.
        lists: Three lists of variables' numbers: those that the step began with, and by turns
            those that an epoch found worth another visit.
        start: Where the latest list begins.
        size: Its length.
        violation: The steepest slope that caused a move.
        rise: How much the dual has risen.
        swing: How far the model, in catching up, still has to shift a score.
    """

    variables: Array
    model: Primal
    lists: Array
    start: Array
    size: Array
    violation: Array
    rise: Array
    swing: Array


@jax.custom_batching.sequential_vmap
def run_epochs(
    dual: Dual, multipliers: Array, model: Primal, active: Array, visits: Array
) -> tuple[Array, Primal, Array, Array]:
    """Run epochs over the active variables, until the threshold is met or the visits are spent.

    Returns:
        The multipliers, their model, and the KKT violation and the swing of the last epoch.
    """
    room, threshold = len(active) + BLOCK, dual.rules.threshold
    proximal = isinstance(dual.restraint, Proximal)
    toll = TOLL + (model.weights[0].size // WEIGHTS_FOR_A_VISIT if proximal else 0)

    def enlist(number: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        lists, count = carry
        return put(lists, jnp.int32(number), count), count + at(active, number)

    def flat(epoch: Epoch) -> Array:
        # Where the model swings more than the variables answer, it needs some that were shrunk.
        return (epoch.violation <= jnp.maximum(threshold, 0.3 * epoch.swing)) | (epoch.size == 0)

    def going(carry: tuple[Epoch, Array, Array, Array]) -> Array:
        last, _, reviews, left = carry
        return (~flat(last) | (reviews > 0)) & (left > 0)

    def again(carry: tuple[Epoch, Array, Array, Array]) -> tuple[Epoch, Array, Array, Array]:
        last, streak, reviews, left = carry
        review, momentum = flat(last), streak / (streak + 10)
        if proximal:
            momentum = jnp.minimum(momentum, MOST_MOMENTUM * (dual.rules.softness > 0))
        source, size = jnp.where(review, 0, last.start), jnp.where(review, count, last.size)
        target = jnp.where(source == room, jnp.int32(2 * room), room)
        epoch = last._replace(start=target, size=0 * size, violation=zero, rise=zero)
        epoch = _catch_up(dual, _epoch(dual, epoch, source, size, momentum), 1 - momentum)
        streak = jnp.where(epoch.rise > 0, streak + 1, streak / 2)
        met = review & (jnp.maximum(epoch.violation, epoch.swing) <= threshold)
        return epoch, streak, jnp.where(met, 0, reviews - review), left - size - toll

    empty, zero = jnp.zeros(3 * room, jnp.int32), jnp.zeros_like(threshold)
    lists, count = lax.fori_loop(0, len(active) * (visits > 0), enlist, (empty, jnp.int32(0)))
    variables = jnp.stack([multipliers, jnp.zeros_like(multipliers)], -1)
    first = Epoch(variables, model, lists, 0 * count, count, zero + jnp.inf, zero, zero)
    last = lax.while_loop(going, again, (first, zero, jnp.int32(REVIEWS), visits))[0]
    return last.variables[:, 0], last.model, last.violation, last.swing


def _catch_up(dual: Dual, epoch: Epoch, pace: Array) -> Epoch:
    """Move the parts of the model that answer the multipliers only between epochs."""
    weights, bias, imbalance = epoch.model
    shift = dual.rules.gain * imbalance  # taken whole, it would swing with the momentum
    swing = jnp.abs(shift).max()
    if dual.restraint:
        weights, lag = dual.restraint.catch_up(weights, pace)
        swing = jnp.maximum(swing, lag)
    return epoch._replace(model=Primal(weights, bias + pace * shift, imbalance), swing=swing)


class Gathered(NamedTuple):
    """A block of variables.

    Attributes:
        rows: Their rows.
        classes: With several outputs, each variable's rival and its row's own class.
        numbers: Their numbers.
        table: Their rows of `Dual.table`.
        variables: Their rows of `Epoch.variables`.
        size: How many of them are not padding.
    """

    rows: Block
    classes: tuple[Array, Array] | None
    numbers: Array
    table: Array
    variables: Array
    size: Array


def _epoch(dual: Dual, epoch: Epoch, source: Array, size: Array, momentum: Array) -> Epoch:
    """Visit the `size` variables that are listed from `source` on, in a scattered order.

    They are gathered a block at a time, so that the innermost loop meets no long array but the
    rows and the weights.
    """
    places, primes = jnp.arange(BLOCK, dtype=jnp.int32), jnp.array(STRIDES, jnp.int32)
    group = jnp.where(size > LONG_LIST, jnp.int32(NEIGHBOURS), 1)
    groups = size // group
    stride = primes[jnp.argmax(groups % primes != 0)]
    hops = lax.rem(stride * (places // group), groups) * group + places % group
    whole, leap = groups * group, lax.rem(stride * (BLOCK // group), groups) * group

    def wrapped(place: Array) -> Array:
        return jnp.where(place < whole, place, place - whole)

    def visit_block(carry: tuple[Epoch, Array, Array]) -> tuple[Epoch, Array, Array]:
        epoch, base, left = carry
        plain = jnp.minimum(size - left + places, size - 1)
        numbers = pick(epoch.lists, source + jnp.where(plain < whole, wrapped(base + hops), plain))
        gathered = _gather(dual, epoch, numbers, jnp.minimum(left, BLOCK))
        moved, kept, count, model, violation, rise = _visit(
            gathered, dual.rules, momentum, (epoch.model, epoch.violation, epoch.rise)
        )
        written = epoch.variables.at[jnp.where(places < left, numbers, len(dual.table))]
        variables = written.set(moved, mode="drop", wrap_negative_indices=False)
        end = [epoch.start + epoch.size]
        lists = lax.dynamic_update_slice(epoch.lists, kept, end, allow_negative_indices=False)
        listed = lists, epoch.start, epoch.size + count
        following = Epoch(variables, model, *listed, violation, rise, epoch.swing)
        return following, wrapped(base + leap), left - BLOCK

    return lax.while_loop(lambda carry: carry[2] > 0, visit_block, (epoch, 0 * size, size))[0]


def _gather(dual: Dual, epoch: Epoch, numbers: Array, count: Array) -> Gathered:
    length = jnp.int32(len(dual.y))
    row = numbers if len(dual.table) == len(dual.y) else lax.rem(numbers, length)
    rows = block(dual.operator, row)
    return Gathered(
        dual.restraint.block(rows, row) if dual.restraint else rows,
        None if len(epoch.model.bias) == 1 else (lax.div(numbers, length), pick(dual.y, row)),
        numbers,
        pick(dual.table, numbers),
        pick(epoch.variables, numbers),
        count,
    )


@one_kernel
def _visit(
    gathered: Gathered, rules: Rules, momentum: Array, start: tuple[Primal, Array, Array]
) -> tuple[Any, ...]:
    """Move the variables of a block, one after another, and list those worth another visit."""

    def visit(place: Array, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        variables, kept, size, model, violation, rise = carry
        old, last = at(gathered.variables, place)
        offset, side, weight, curvature = at(gathered.table, place)
        terms: Terms = [(0, 1)]
        if gathered.classes is not None:  # the rival's score, less that of the row's own class
            terms = [(at(gathered.classes[0], place), 1), (at(gathered.classes[1], place), -1)]
        score = gathered.rows.products(model.weights, terms, place).sum()
        score += sum(sign * at(model.bias, output) for output, sign in terms)
        slope = offset - rules.softness * old + side * score
        new = project_box(old + slope / curvature + momentum * last, 0, rules.upper)
        move, steepness = new - old, jnp.abs(slope)
        unsettled = steepness + curvature * jnp.abs(move) > SETTLED * rules.threshold
        return (
            put(variables, jnp.stack([new, move]), place),
            put(kept, at(gathered.numbers, place), size),
            size + jnp.where(move != 0, unsettled, steepness < rules.reach(curvature)),
            _follow(model, gathered.rows, terms, place, -side * weight * move, rules.gain),
            jnp.where((move != 0) & (steepness > violation), steepness, violation),
            rise + weight * move * (slope - curvature * move / 2),
        )

    first = 0 * gathered.size
    blank = jnp.zeros_like(gathered.variables), jnp.zeros_like(gathered.numbers), first
    return lax.fori_loop(first, gathered.size, visit, (*blank, *start))


def _follow(
    model: Primal, rows: Block, terms: Terms, place: Array, pull: Array, gain: Array
) -> Primal:
    """Return the model after a row's coefficient has changed by `pull`."""

    def add(weights: Any) -> Any:
        for output, sign in terms:
            weights = rows.add(weights, output, place, sign * pull)
        return weights

    weights, bias, imbalance = model
    for output, sign in terms:
        bias = put(bias, at(bias, output) + gain * sign * pull, output)
        imbalance = put(imbalance, at(imbalance, output) + sign * pull, output)
    return Primal(lax.cond(pull != 0, add, lambda weights: weights, weights), bias, imbalance)
