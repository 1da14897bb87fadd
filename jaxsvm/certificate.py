"""The proof that a model is near its optimum: a feasible dual point, and the gap to it.

In float64 the gap includes a worst-case bound on its own rounding, and is a proof. In float32 that
bound would swamp it, so there the gap only tells a solver when to stop.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import relu

from jaxsvm.intercepts import centred
from jaxsvm.margins import OneClass
from jaxsvm.problem import Problem, Solution
from jaxsvm.pytrees import Leaf
from jaxsvm.roundoff import EPS


@jax.default_matmul_precision("highest")
def prove(problem: Problem, found: Solution, products: Array | None, polish: bool) -> Solution:
    """Certify what a solver found, from fresh products. The problem must be in float64.

    Args:
        problem: The problem. With a kernel it has no explicit features.
        found: The solver's weights, intercepts and multipliers, in any precision.
        products: With a kernel, K times the coefficients of the `feasible` multipliers.
        polish: Whether the intercept may be centred, and the model scaled to an exact margin.
    """
    weights, bias = found.weights.astype(float), found.bias.astype(float)
    multipliers = feasible(problem, found.multipliers)
    if polish and problem.intercept:
        scores = problem.scores(weights, bias) + (0 if products is None else products)
        bias += centred(problem, scores, multipliers)
    return certify(problem, weights, bias, multipliers, products, stretch=polish)


def feasible(problem: Problem, multipliers: Array) -> Array:
    """Return multipliers in the problem's own precision, and inside its bounds."""
    return problem.loss.project(multipliers.astype(problem.y.dtype))


@jax.default_matmul_precision("highest")
def certify(
    problem: Problem,
    weights: Array,
    bias: Array,
    multipliers: Array,
    rest: Array | None = None,
    stretch: bool = True,
) -> Solution:
    """Bound how far a model is from the optimum.

    Args:
        problem: The problem.
        weights: The model's weights. With a kernel they follow from the multipliers instead.
        bias: The model's intercepts.
        multipliers: Any multipliers inside the loss's feasible set.
        rest: With a kernel, the scores that the explicit features leave out.
        stretch: Whether a model that separates the classes may be scaled to an exact margin.
    """
    coefficients = None
    if rest is None:
        scores, others = problem.scores(weights, bias), jnp.zeros_like(bias[0])
    else:
        coefficients = problem.net_coefficients(multipliers)
        weights = problem.features.adjoint(coefficients)
        scores = problem.scores(weights, bias) + rest
        own = rest if problem.frozen is None else rest - problem.frozen.scores
        others = jnp.sum(coefficients * own) / 2
    noise = _noise(problem, weights, coefficients, bias, scores)
    if isinstance(problem.loss, OneClass) and problem.frozen is None:
        # Rows on the boundary must come out as inliers, however a prediction rounds.
        inside = (multipliers < problem.loss.C) & (problem.weight > 0)[None]
        lift = relu(jnp.where(inside, (2 if _exact(problem) else 16) * noise - scores, 0).max())
        scores, bias = scores + lift, bias + lift
    others += jnp.sum(problem.tilt() * bias)
    violations = problem.violations(scores)

    blur = _penalty_noise(problem, coefficients, noise)
    objective, roundoff, scale = _primal(
        problem, weights, violations, noise, others, multipliers, stretch
    )
    balanced, dual, doubt = _dual(problem, weights, coefficients, multipliers, violations, noise)
    dual += others + (0 if problem.remainder is None else 0 * problem.remainder.largest)
    roundoff += doubt + (1 + scale**2) * blur
    if _exact(problem):  # the sums over the rows and the features round too
        sizes = jnp.abs(dual) + jnp.abs(others) + jnp.abs(problem.tilt() * bias).sum()
        sizes += jnp.where(jnp.isinf(objective), 0, jnp.abs(objective))
        roundoff += (multipliers.size + weights.size) * EPS * sizes
    slack = jnp.maximum(objective - dual, 0) + roundoff
    if problem.frozen is not None:  # a working set's gap counts against the whole objective
        objective = jnp.maximum(jnp.abs(problem.frozen.objective), problem.total(multipliers) / 2)
        dual = objective
    floor = not isinstance(problem.loss, OneClass)  # no other objective can fall below 0
    gap = jnp.where((objective == 0) & ((slack == 0) | floor), 0, slack / jnp.abs(objective))
    gap = jnp.where(jnp.isposinf(objective) & jnp.isinf(problem.loss.C), 1, gap)
    if coefficients is None:
        coefficients = problem.net_coefficients(balanced)
    model = scale * weights, scale * bias, multipliers, scale * coefficients, scale * scores
    return Solution(*model, objective, dual, roundoff, jnp.where(jnp.isnan(dual), jnp.nan, gap))


def _exact(problem: Problem) -> bool:
    """Say whether rounding is bounded, and not merely estimated."""
    return problem.y.dtype == jnp.float64 and problem.frozen is None


def _noise(
    problem: Problem, weights: Array, coefficients: Array | None, bias: Array, scores: Array
) -> Array:
    """Return the error of each row's violations, shape (1, rows) or (1, 1)."""
    sizes, eps = problem.magnitudes, jnp.finfo(scores.dtype).eps
    if not _exact(problem):
        return eps * (sizes.typical(weights, coefficients) + jnp.abs(bias).max())[None, None]
    if coefficients is None:
        products = sizes.linear_scores(weights)
    else:
        products = sizes.kernel_scores(coefficients)
    terms = jnp.abs(scores).max(axis=0) + jnp.abs(problem.at_zero()[0]).max(axis=0)
    additions = 2 * EPS * (terms + jnp.abs(bias).max() + jnp.abs(sizes.level))
    return min(len(bias), 2) * (products + additions)[None]  # a rival's score and the row's own


def _penalty_noise(problem: Problem, coefficients: Array | None, noise: Array) -> Leaf:
    """Return the error of a kernel model's penalty, which is read from its scores."""
    if coefficients is None:
        return 0.0
    errors = jnp.abs(coefficients) * noise
    return errors.sum() / 2 if _exact(problem) else jnp.linalg.norm(errors) / 2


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
    constraints = True if loss.margin is None else problem.at_zero()[0] > 0
    excess, noise = loss.excess(violations), noise * constraints
    raised = loss.excess(violations + noise)
    if not _exact(problem):  # errors mostly cancel, except in rows on the kink of their hinge
        raised = (raised + loss.excess(violations - noise)) / 2
    objective = problem.penalty.value(weights) + others + loss.C * problem.total(excess)
    roundoff = loss.C * relu(problem.total(raised - excess))
    if loss.margin is None or not stretch:
        return objective, roundoff, 1.0

    # A model that separates the classes can be scaled until its smallest margin is exact. A hard
    # margin has no other finite objective, and a large C often none that is as good.
    worst = jnp.where(constraints & (problem.weight > 0)[None], violations + noise, -jnp.inf).max()
    scale = loss.margin / (loss.margin - worst)
    hard = jnp.isinf(loss.C)
    if problem.frozen is not None:  # frozen rows cannot be scaled, so the cost is an estimate
        price = 2 * multipliers.max() * problem.total(excess)
        priced = problem.penalty.value(weights) + others + price
        return jnp.where(hard, priced, objective), jnp.where(hard, 0, roundoff), 1.0
    scaled = problem.penalty.value(scale * weights) + scale**2 * others
    separates = worst < loss.margin
    use = separates & (hard | (scaled < objective + roundoff))
    objective = jnp.where(use, scaled, jnp.where(hard, jnp.inf, objective))
    return objective, jnp.where(use | hard, 0, roundoff), jnp.where(use, scale, 1)


def _dual(
    problem: Problem,
    weights: Array,
    model: Array | None,
    multipliers: Array,
    violations: Array,
    noise: Array,
) -> tuple[Array, Array, Leaf]:
    """Return feasible multipliers, their dual value less the primal's own terms, and its error.

    The dual is written as the Lagrangian at the model, less what the best weights would gain.
    That equals the textbook formula, but its large terms cancel the primal's before rounding.
    `model` holds the coefficients of a kernel model.
    """
    sizes, exact, balanced = problem.magnitudes, _exact(problem), multipliers
    if problem.intercept and problem.frozen is None:
        balanced = problem.loss.balance(multipliers, problem.y, problem.weight)
    coefficients = problem.net_coefficients(balanced)
    imbalance = problem.intercept * jnp.abs(coefficients.sum(axis=1) - problem.tilt()).sum()
    # Moving so much of the multipliers, along paths between the classes, balances them exactly.
    stray = exact * len(weights) * imbalance

    if model is None:
        pull, errors = problem.features.adjoint(coefficients), 0.0
        if exact:
            errors = sizes.adjoint(coefficients) + stray * sizes.rows.max() * sizes.columns[None]
        share, gain, doubt = problem.penalty.best_response(weights, pull, errors)
    else:  # the weights of the two sets of coefficients are at most so far apart
        apart = sizes.length(coefficients - model) + stray * sizes.rows.max()
        apart += exact * len(problem.y) * EPS * sizes.length(model)
        share, gain, doubt = 1.0, jnp.sum(apart**2) / 2 - problem.penalty.value(weights), 0.0
    balanced *= share
    terms = violations - problem.loss.softness * balanced / 2
    if problem.frozen is not None:  # a working set leaves the balancing to the whole problem
        gain += imbalance * jnp.abs(violations).mean()
    if exact:
        doubt += problem.total(balanced * (noise + balanced.size * EPS * jnp.abs(terms)))
        doubt += stray * jnp.abs(violations).max()
    return balanced, problem.total(balanced * terms) - gain, doubt
