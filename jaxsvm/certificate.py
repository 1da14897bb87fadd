"""The proof that a model is near its optimum: a feasible dual point, and the gap to it."""

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import relu

from jaxsvm.features import Dense, Remainder
from jaxsvm.margins import OneClass
from jaxsvm.problem import Problem, Solution
from jaxsvm.pytrees import Leaf

ADDITION = 0.05
"""The mean squared rounding error of one addition, over (eps × its result)²."""


@jax.default_matmul_precision("highest")
def certify(
    problem: Problem,
    weights: Array,
    bias: Array,
    multipliers: Array,
    mean_squares: Array | None,
    rest: Array | None = None,
    stretch: bool = True,
) -> Solution:
    """Bound how far a model is from the optimum.

    Args:
        problem: The problem.
        weights: The model's weights. With a kernel they follow from the multipliers instead.
        bias: The model's intercepts.
        multipliers: Any multipliers inside the loss's feasible set.
        mean_squares: The mean square of each feature, from which rounding is estimated, if known.
        rest: With a kernel, `problem.remainder_scores` of the multipliers' coefficients.
        stretch: Whether a model that separates the classes may be scaled to an exact margin.
    """
    coefficients = problem.net_coefficients(multipliers)
    size, hidden = 2 * [jnp.zeros_like(bias[0])]
    if mean_squares is not None:
        size = jnp.sum(weights**2 * mean_squares[None]) / len(weights)
        if isinstance(problem.features, Dense):  # the partial sums of a long row round too
            size *= 1 + ADDITION * weights.shape[1] / 2
    if problem.remainder is None:
        scores = problem.scores(weights, bias)
    else:
        assert rest is not None
        weights = problem.features.adjoint(coefficients)
        scores = problem.scores(weights, bias) + rest
        own = rest if problem.frozen is None else rest - problem.frozen.scores
        hidden = jnp.sum(coefficients * own) / 2
        size = _kernel_error(problem.remainder, coefficients)
    noise = jnp.finfo(scores.dtype).eps * (jnp.sqrt(size) + jnp.abs(bias).max())
    if isinstance(problem.loss, OneClass) and problem.frozen is None:
        # rows on the boundary must come out as inliers
        inside = (multipliers < problem.loss.C) & (problem.weight > 0)[None]
        lift = relu(8 * noise - jnp.where(inside, scores, jnp.inf).min())
        scores, bias = scores + lift, bias + lift
    others = hidden + jnp.sum(problem.tilt() * bias)
    violations = problem.violations(scores)

    objective, rounding, scale = _primal(
        problem, weights, violations, noise, others, multipliers, stretch
    )
    if problem.remainder is not None:  # the penalty is read from the scores, too
        rounding += noise * jnp.linalg.norm(coefficients)
    feasible, dual = _dual(problem, weights, multipliers, violations)
    dual += others
    slack = jnp.maximum(objective - dual, 0) + rounding
    if problem.frozen is not None:  # a working set's gap counts against the whole objective
        objective = jnp.maximum(jnp.abs(problem.frozen.objective), problem.total(multipliers) / 2)
        dual = objective
    floor = not isinstance(problem.loss, OneClass)  # no other objective can fall below 0
    gap = jnp.where((objective == 0) & ((slack == 0) | floor), 0, slack / jnp.abs(objective))
    gap = jnp.where(jnp.isposinf(objective) & jnp.isinf(problem.loss.C), 1, gap)
    if problem.remainder is None:
        coefficients = problem.net_coefficients(feasible)
    model = scale * weights, scale * bias, multipliers, scale * coefficients, scale * scores
    return Solution(*model, objective, dual, rounding, jnp.where(jnp.isnan(dual), jnp.nan, gap))


def _kernel_error(remainder: Remainder, coefficients: Array) -> Array:
    """Return a score's squared error, over eps²: that of the entries, and that of their sum."""
    entries = jnp.sum(coefficients**2)
    if remainder.source is None:  # the scores come from `Tiles`, which sum short stretches
        sums = 200 * entries
    else:
        sums = jnp.sum(jnp.cumsum(coefficients, axis=1) ** 2, where=coefficients != 0)
    squares = remainder.grain**2 * entries + ADDITION * sums
    return remainder.typical**2 * squares


def _primal(
    problem: Problem,
    weights: Array,
    violations: Array,
    noise: Array,
    others: Array,
    multipliers: Array,
    stretch: bool,
) -> tuple[Array, Array, Leaf]:
    """Return the objective, its allowance for rounding, and the scale of the model that has it."""
    loss = problem.loss
    excess = loss.excess(violations)
    # Rounding in the scores cancels out, except in rows that sit on the kink of their hinge.
    blurred = (loss.excess(violations + noise) + loss.excess(violations - noise)) / 2
    objective = problem.penalty.value(weights) + others + loss.C * problem.total(excess)
    rounding = loss.C * relu(problem.total(blurred - excess))
    if loss.margin is None or not stretch:
        return objective, rounding, 1.0

    # A model that separates the classes can be scaled until its smallest margin is exact. A hard
    # margin has no other finite objective, and a large C often none that is as good.
    constraints = problem.violations(jnp.zeros_like(violations)) > 0
    worst = jnp.where(constraints & (problem.weight > 0)[None], violations, -jnp.inf).max() + noise
    scale = loss.margin / (loss.margin - worst)
    hard = jnp.isinf(loss.C)
    if problem.frozen is not None:  # frozen rows cannot be scaled, so the cost is an estimate
        price = 2 * multipliers.max() * problem.total(excess)
        priced = problem.penalty.value(weights) + others + price
        return jnp.where(hard, priced, objective), jnp.where(hard, 0, rounding), 1.0
    scaled = problem.penalty.value(scale * weights) + scale**2 * others
    separates = worst < loss.margin
    use = separates & (hard | (scaled < objective + rounding))
    objective = jnp.where(use, scaled, jnp.where(hard, jnp.inf, objective))
    return objective, jnp.where(use | hard, 0, rounding), jnp.where(use, scale, 1)


def _dual(
    problem: Problem, weights: Array, multipliers: Array, violations: Array
) -> tuple[Array, Array]:
    """Return feasible multipliers and their dual value, less the terms shared with the primal.

    The dual is written as the Lagrangian at the model, less what the best weights would gain.
    That equals the textbook formula, but its large terms cancel the primal's before rounding.
    """
    feasible, price = multipliers, jnp.zeros((), violations.dtype)
    if problem.intercept and problem.frozen is None:
        feasible = problem.loss.balance(multipliers, problem.y, problem.weight)
    elif problem.intercept:  # a working set leaves the balancing to the whole problem
        imbalance = problem.net_coefficients(multipliers).sum(axis=1) - problem.tilt()
        price += jnp.abs(imbalance).sum() * jnp.abs(violations).mean()
    coefficients = problem.net_coefficients(feasible)
    if problem.remainder is not None:  # no entry of a kernel matrix exceeds its diagonal
        moved = jnp.abs(coefficients - problem.net_coefficients(multipliers)).sum(axis=1)
        price += problem.remainder.largest * jnp.sum(moved**2) / 2
    pull = problem.features.adjoint(coefficients)
    share, conjugate = problem.penalty.conjugate(pull)
    feasible *= share
    lagrangian = problem.total(feasible * (violations - problem.loss.softness * feasible / 2))
    return feasible, lagrangian + share * jnp.sum(pull * weights) - conjugate - price
