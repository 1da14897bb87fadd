"""Sequential minimal optimisation on a Gram matrix (Platt, 1998).

Two multipliers move at a time, so that they stay balanced. The first has the steepest slope, and
its partner promises the largest gain (Fan, Chen and Lin, 2005). The variables here are the signed,
weighted multipliers: one rises as much as the other falls. With a ν loss both are on one side, and
the sides take turns.
"""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._core.certificate import estimate
from jaxsvm._core.intercept import middle
from jaxsvm._core.problem import Problem, Solution
from jaxsvm._core.projections import project_box
from jaxsvm._core.pytrees import pytree, static
from jaxsvm._core.sides import filled
from jaxsvm._runtime.loops import at, folded, pick, put
from jaxsvm._solvers.base import Cost, Shape
from jaxsvm._solvers.certified import Certified, Incumbent, next_threshold

OVERSHOOT = 1.5
"""Any factor below 2 still raises the dual, and overshooting shortens its zigzag."""
FIRST_THRESHOLD = 0.003
"""The KKT violation at which the first step ends, as a share of the problem's scale."""
MOVES = 3
"""The most moves in a step, for each row."""
SHRINKING_INTERVAL = 500
"""The moves between tries to shrink."""


Point = tuple[Array, Array]
"""The variables, and the dual's slopes in them."""


class Box(NamedTuple):
    """What is fixed for each variable.

    Attributes:
        diagonal: The dual's curvature.
        softness: A squared loss's part of that.
        lower: Its lower bound.
        upper: Its upper bound.
        sides: For a ν loss, which side it is on. Pairs move within a side.
    """

    diagonal: Array
    softness: Array | None
    lower: Array
    upper: Array
    sides: Array | None


@pytree
class State:
    """The dual point, its intercept, ρ and scores, and the KKT violation to get below."""

    multipliers: Array
    bias: Array
    rho: Array | None
    scores: Array
    threshold: Array
    incumbent: Incumbent


@pytree
class SMO(Certified):
    """The solver. A step moves pairs until the KKT violation is below a threshold.

    Attributes:
        in_turn: Whether cells take turns, each at its own pace, or move together under `vmap`.
        shrunk_size: If they take turns, how many variables shrinking keeps. 0 turns it off.
    """

    in_turn: bool = static(default=False)
    shrunk_size: int = static(default=0)
    name = "smo"
    needs = "penalty='l2', an intercept, and one score for each row: two classes, 'ovr' or 'ovo'"

    @property
    def sequential(self) -> bool:
        return self.in_turn

    def supports(self, shape: Shape) -> bool:
        single = shape.loss.shape[0] == 1
        return shape.width is None and single and shape.intercept and not shape.lasso

    def cost(self, shape: Shape) -> Cost:
        variables = shape.loss.shape[1] * shape.rows
        return Cost(
            operations=100 * variables * shape.rows, held=24 * variables + self.shrunk_size**2
        )

    @jax.default_matmul_precision("highest")
    def init(self, problem: Problem, geometry: None, warm_start: Solution) -> State:
        balanced = filled if problem.loss.has_rho else _balanced
        multipliers = balanced(problem, problem.loss.project(warm_start.multipliers))
        scores = _scores(problem, warm_start.bias, multipliers)
        scale = scores.std() if problem.loss.homogeneous else problem.scale()
        threshold = jnp.asarray(FIRST_THRESHOLD * scale, scores.dtype)
        point = multipliers, warm_start.bias, warm_start.rho, scores
        return State(*point, threshold, Incumbent.first(problem))

    @jax.default_matmul_precision("highest")
    def step(
        self, problem: Problem, geometry: None, state: State, clock: Array
    ) -> tuple[State, Array]:
        gram: Any = problem.operator
        signs, values, lower, upper = _signed(problem, state.multipliers)
        # Slopes are compared in few digits, so those of the free variables must be near 0.
        slopes = replace(problem, rho=state.rho).violations(state.scores)
        slopes -= problem.loss.softness * state.multipliers
        softness = jnp.where(problem.weight > 0, problem.loss.softness / problem.weight, 0)
        softness, diagonal = (jnp.tile(one, len(slopes)) for one in (softness, gram.diagonal()))
        # `vmap` steps every cell, so one that is done gets no moves.
        moves = jnp.where(self.done(problem, state, clock), 0, jnp.int32(MOVES * len(problem.y)))
        sides = signs > 0 if problem.loss.has_rho else None
        box = Box(
            diagonal + softness, softness if problem.loss.squared else None, lower, upper, sides
        )
        move = _move_together
        if self.in_turn:
            move = jax.custom_batching.sequential_vmap(partial(_move_in_turn, self.shrunk_size))
        point = values, signs * slopes.ravel()
        values, shift, violation = move(gram.matrix, box, point, state.threshold, moves)
        multipliers = _unsigned(problem, values)
        bias = state.bias if problem.loss.has_rho else state.bias + shift  # the estimate finds ν's
        scores = _scores(problem, bias, multipliers)
        found = estimate(problem, None, bias, multipliers, scores)
        if problem.loss.has_rho:  # the estimate has found the intercepts of the sides
            bias, scores = found.bias, found.scores
        threshold = next_threshold(problem, state.threshold, violation, found.gap)
        incumbent = self.update(problem, state.incumbent, found)
        state = State(multipliers, bias, found.rho, scores, threshold, incumbent)
        return state, incumbent.best.objective


def _scores(problem: Problem, bias: Array, multipliers: Array) -> Array:
    return problem.model_scores(None, bias, problem.coefficients(problem.change(multipliers)))


def _intercept(box: Box, values: Array, slopes: Array) -> Array:
    """Return the shift that leaves the free variables without slope, or else the others content."""
    free, between = (
        (values < box.upper) & (values > box.lower),
        middle(*_extremes(box, values, slopes)),
    )
    return jnp.where(free.any(), jnp.mean(slopes, where=free), between)


def _extremes(box: Box, values: Array, slopes: Array) -> tuple[Array, Array]:
    """Return the largest slope of a variable that can rise, and the least of one that can fall."""
    high = slopes.max(where=values < box.upper, initial=-jnp.inf)
    return high, slopes.min(where=values > box.lower, initial=jnp.inf)


def _balanced(problem: Problem, multipliers: Array) -> Array:
    """Remove any net pull on the intercept, by moving as few multipliers as it takes."""
    _, values, lower, upper = _signed(problem, multipliers)
    excess = problem.imbalance(multipliers * (problem.weight > 0)[None])[0]
    room = jnp.minimum(jnp.where(excess > 0, values - lower, upper - values), jnp.abs(excess))
    taken = jnp.clip(jnp.abs(excess) - (jnp.cumsum(room) - room), 0, room)
    return _unsigned(problem, values - jnp.sign(excess) * taken)


def _signed(problem: Problem, multipliers: Array) -> tuple[Array, ...]:
    """Return the variables' signs, values, and lower and upper bounds."""
    signs, weight = -problem.at_zero()[1], problem.weight[None]
    bound = jnp.where(weight > 0, signs * weight * problem.loss.upper, 0)
    parts = signs, signs * weight * multipliers, jnp.minimum(bound, 0), jnp.maximum(bound, 0)
    return tuple(part.ravel() for part in parts)


def _unsigned(problem: Problem, values: Array) -> Array:
    sizes, weight = jnp.abs(values).reshape(-1, len(problem.y)), problem.weight[None]
    full = sizes >= weight * problem.loss.upper
    return jnp.where(weight > 0, jnp.where(full, problem.loss.upper, sizes / weight), 0)


def _move(
    matrix: Array,
    box: Box,
    start: Point,
    threshold: Array,
    moves: Array,
    assign: Any,
) -> tuple[Array, Array, Array]:
    """Move pairs until their slopes differ by less than the threshold, or the moves are spent.

    Returns:
        The variables, their slopes, and the last pair's difference in slope. With `sides`, that is
        the larger of the last two.
    """
    diagonal, softness, lower, upper, sides = box
    rows, flat = jnp.int32(len(matrix)), jnp.finfo(matrix.dtype).eps

    def row(index: Array) -> Array:
        return jnp.tile(at(matrix, lax.rem(index, rows)), len(lower) // len(matrix))

    def violation(pending: Array) -> Array:
        return pending[3] if sides is None else jnp.maximum(pending[3], pending[4])

    def move(carry: Any) -> Any:
        (values, slopes), (i, j), (raised, lowered, size, *before), left = carry
        values = assign(assign(values, raised, i), lowered, j)  # a pass late, and so in place
        slopes -= size * (row(i) - row(j))
        if softness is not None:
            slopes = assign(slopes, at(slopes, i) - size * at(softness, i), i)
            slopes = assign(slopes, at(slopes, j) + size * at(softness, j), j)

        turn: Any = True if sides is None else sides == (left & 1 == 0)
        i = _argmax(slopes, (values < upper) & turn)
        lead, sums = at(slopes, i) - slopes, at(diagonal, i) + diagonal
        curvature = project_box(sums - 2 * row(i), flat * jnp.abs(sums) + 1e-30, jnp.inf)
        j = _argmax(lead * jnp.abs(lead) / curvature, (values > lower) & turn)
        rise, fall = at(upper, i) - at(values, i), at(values, j) - at(lower, j)
        size = jnp.clip(OVERSHOOT * at(lead, j) / at(curvature, j), 0, jnp.minimum(rise, fall))
        if sides is not None:  # a side may have no pair left to move
            size *= at(turn, i) & at(turn, j)
        raised = jnp.where(size < rise, at(values, i) + size, at(upper, i))
        lowered = jnp.where(size < fall, at(values, j) - size, at(lower, j))
        leads = [at(lead, j) * (size > 0), *before[:-1]]
        pending = jnp.stack([raised, lowered, size, *leads])
        return (values, slopes), (i, j), pending, left - 1

    first, zero = jnp.int32(0), jnp.zeros_like(threshold)
    unseen = [zero + jnp.inf] * (1 if sides is None else 2)
    idle = start, (first, first), jnp.stack([start[0][0], start[0][0], zero, *unseen]), moves
    point, _, last, _ = lax.while_loop(
        lambda c: (violation(c[2]) > threshold) & (c[3] > 0), move, idle
    )
    return *point, violation(last)


def _move_together(matrix: Array, box: Box, start: Point, threshold: Array, moves: Array) -> Any:
    """Return the variables, the shift of the intercept, and the KKT violation that is left."""

    def assign(vector: Array, value: Array, place: Array) -> Array:  # `vmap` makes `put` a scatter
        return jnp.where(jnp.arange(len(vector), dtype=jnp.int32) == place, value, vector)

    values, slopes, violation = _move(matrix, box, start, threshold, moves, assign)
    return values, _intercept(box, values, slopes), violation


def _move_in_turn(
    size: int, matrix: Array, box: Box, start: Point, threshold: Array, moves: Array
) -> Any:
    """Do as `_move_together`. Once at most `size` variables can form a pair, move only those."""

    def violators(point: Point) -> Array:
        (values, slopes), (high, low) = point, _extremes(box, *point)
        return ((values < box.upper) & (slopes >= low)) | ((values > box.lower) & (slopes <= high))

    def on_all(carry: Any) -> Any:
        some = jnp.minimum(carry[2], SHRINKING_INTERVAL) if size else carry[2]
        *point, violation = _move(matrix, box, carry[0], threshold, some, put)
        return tuple(point), violation, carry[2] - some

    def unmet(carry: Any) -> Array:
        return (carry[1] > threshold) & (carry[2] > 0)

    def on_some(point: Point, violation: Array, moves: Array) -> Any:
        (kept,) = jnp.nonzero(violators(point), size=size, fill_value=len(box.lower))
        own, start = jax.tree.map(
            lambda one: one.at[kept].get(mode="fill", fill_value=0), (box, point)
        )
        rows = kept % len(matrix)
        part = lax.map(lambda row: pick(at(matrix, row), rows), rows)
        values, slopes, violation = _move(
            part, own, start, threshold, moves * (len(matrix) // size), put
        )
        return (
            point[0].at[kept].set(values, mode="drop"),
            _intercept(own, values, slopes),
            violation,
        )

    def finish(point: Point, violation: Array, moves: Array) -> Any:
        return point[0], _intercept(box, *point), violation

    first = start, jnp.full_like(threshold, jnp.inf), moves
    if not size:
        return finish(*on_all(first))
    last = lax.while_loop(
        lambda carry: unmet(carry) & (violators(carry[0]).sum() > size), on_all, first
    )
    return lax.cond(unmet(last), on_some, finish, *last)


def _argmax(values: Array, allowed: Array) -> Array:
    """Return the place of a nearly largest allowed value, as one maximum of integers.

    Floats are ordered as their bits are, once negative ones are flipped. The place rides in the
    lowest bits.
    """
    low = 2 ** (len(values) - 1).bit_length() - 1
    bits = jnp.where(allowed, values.astype(jnp.float32), -jnp.inf).view(jnp.int32)
    keys = (bits ^ (bits >> 31 & 0x7FFFFFFF)) & ~low | jnp.arange(len(values), dtype=jnp.int32)
    return folded(lax.max, lax.optimization_barrier(keys)).max() & low
