"""Move the best pair of multipliers at a time, so that they stay balanced (Platt, 1998).

The first of a pair has the steepest slope, and its partner promises the largest gain (Fan, Chen
and Lin, 2005). The variables here are the signed, weighted multipliers: one rises as much as the
other falls.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsvm.loops import at, folded, put
from jaxsvm.problem import Problem
from jaxsvm.projections import project_box

OVERSHOOT = 1.5
"""Any factor below 2 still raises the dual, and overshooting shortens its zigzag."""


def balanced(problem: Problem, multipliers: Array) -> Array:
    """Remove any net pull on the intercept, by moving as few multipliers as it takes."""
    _, values, lower, upper = _signed(problem, multipliers)
    excess = jnp.sum(problem.net_coefficients(multipliers)) - problem.tilt()
    room = jnp.minimum(jnp.where(excess > 0, values - lower, upper - values), jnp.abs(excess))
    taken = jnp.clip(jnp.abs(excess) - (jnp.cumsum(room) - room), 0, room)
    return _unsigned(problem, values - jnp.sign(excess) * taken)


def ascend(
    problem: Problem, multipliers: Array, slopes: Array, threshold: Array, moves: Array
) -> tuple[Array, ...]:
    """Move pairs until their slopes differ by less than the threshold, or the moves are spent.

    Returns:
        The multipliers, the change of the intercept, and the last pair's difference in slope.
    """
    assert problem.remainder is not None
    table: Any = problem.remainder.source
    signs, values, lower, upper = _signed(problem, multipliers)
    copies = len(multipliers)
    softness = jnp.tile(
        jnp.where(problem.weight > 0, problem.loss.softness / problem.weight, 0), copies
    )
    values, slopes, steepest = _pairs(
        table.matrix,
        jnp.tile(table.diagonal(), copies) + softness,
        softness if problem.loss.squared else None,
        (values, lower, upper),
        signs * slopes.ravel(),
        threshold,
        moves,
    )
    # The intercept that leaves the free variables without slope, or else the bound ones content.
    rises, falls = values < upper, values > lower
    ends = jnp.stack(
        [jnp.where(rises, slopes, -jnp.inf).max(), jnp.where(falls, slopes, jnp.inf).min()]
    )
    between = jnp.mean(ends, where=jnp.isfinite(ends))
    shift = jnp.where((rises & falls).any(), jnp.mean(slopes, where=rises & falls), between)
    return _unsigned(problem, values), shift, steepest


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


@jax.custom_batching.sequential_vmap
def _pairs(
    matrix: Array,
    diagonal: Array,
    softness: Array | None,
    box: tuple[Array, Array, Array],
    slopes: Array,
    threshold: Array,
    moves: Array,
) -> tuple[Array, ...]:
    values, lower, upper = box
    rows, flat = jnp.int32(len(matrix)), jnp.finfo(slopes.dtype).eps

    def row(index: Array) -> Array:
        return jnp.tile(at(matrix, lax.rem(index, rows)), len(values) // len(matrix))

    def move(carry: Any) -> Any:
        (values, slopes), (i, j, raised, lowered, size), _, left = carry
        values = put(put(values, raised, i), lowered, j)  # a pass late, as `put` asks
        slopes -= size * (row(i) - row(j))
        if softness is not None:
            slopes = put(slopes, at(slopes, i) - size * at(softness, i), i)
            slopes = put(slopes, at(slopes, j) + size * at(softness, j), j)

        i = _best(slopes, values < upper)
        lead, sums = at(slopes, i) - slopes, at(diagonal, i) + diagonal
        curvature = project_box(sums - 2 * row(i), flat * sums + 1e-30, jnp.inf)
        j = _best(lead * jnp.abs(lead) / curvature, values > lower)
        rise, fall = at(upper, i) - at(values, i), at(values, j) - at(lower, j)
        size = jnp.clip(OVERSHOOT * at(lead, j) / at(curvature, j), 0, jnp.minimum(rise, fall))
        raised = jnp.where(size < rise, at(values, i) + size, at(upper, i))
        lowered = jnp.where(size < fall, at(values, j) - size, at(lower, j))
        return (values, slopes), (i, j, raised, lowered, size), at(lead, j) * (size > 0), left - 1

    first, zero = jnp.int32(0), jnp.zeros_like(threshold)
    start = (values, slopes), (first, first, values[0], values[0], zero), zero + jnp.inf, moves
    point, _, steepest, _ = lax.while_loop(lambda c: (c[2] > threshold) & (c[3] > 0), move, start)
    return *point, steepest


def _best(values: Array, allowed: Array) -> Array:
    """Return the place of a nearly largest allowed value, as one maximum of integers.

    Floats are ordered as their bits are, once negative ones are flipped. The place rides in the
    lowest bits.
    """
    low = 2 ** (len(values) - 1).bit_length() - 1
    bits = jnp.where(allowed, values.astype(jnp.float32), -jnp.inf).view(jnp.int32)
    keys = (bits ^ (bits >> 31 & 0x7FFFFFFF)) & ~low | jnp.arange(len(values), dtype=jnp.int32)
    return folded(lax.max, keys).max() & low
