"""The proof that a model is near its optimum: a feasible dual point, and the gap to it.

`prove` works in float64, once for each finished model, and adds a worst-case bound on its own
rounding. `estimate` is the same gap with only the usual rounding, and tells a solver when to stop.
"""

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import relu

from jaxsvm._core.intercept import centring_shift
from jaxsvm._core.loss import OneClass
from jaxsvm._core.problem import Problem, Solution
from jaxsvm._core.pytrees import Scalar, cast, pytree
from jaxsvm._core.roundoff import UNIT
from jaxsvm._core.sides import settled


@pytree
class Candidate:
    """A model and a dual point. The shapes are those of `Solution`.

    Attributes:
        weights: The model's weights, or None.
        coefficients: Without weights, the model. With them, those of the balanced multipliers.
        bias: The model's intercepts.
        multipliers: Any inside the loss's feasible set.
        balanced: Feasible multipliers with no net pull on the intercept, up to rounding.
    """

    weights: Array | None
    coefficients: Array
    bias: Array
    multipliers: Array
    balanced: Array


@jax.default_matmul_precision("highest")
def candidate(
    problem: Problem, weights: Array | None, bias: Array, multipliers: Array
) -> Candidate:
    """Bring a model into the problem's precision, and find the dual point that goes with it."""
    weights, bias, multipliers = cast((weights, bias, multipliers), problem.y.dtype)
    multipliers = balanced = problem.loss.project(multipliers)
    if problem.intercept and problem.frozen is None:  # a working set leaves that to the whole
        balanced = problem.loss.balance(multipliers, problem.y, problem.weight)
    own = multipliers if weights is None else balanced
    return Candidate(
        weights, problem.coefficients(problem.change(own)), bias, multipliers, balanced
    )


@jax.default_matmul_precision("highest")
def prove(problem: Problem, model: Candidate, polish: bool) -> Solution:
    """Certify a finished model from fresh products. The problem must be in float64.

    With `polish`, the intercept may be centred, and a soft margin scaled to a hard one.
    """
    sizes, weights, coefficients = problem.magnitudes, model.weights, model.coefficients
    bias, scores = model.bias, problem.model_scores(weights, model.bias, coefficients)
    penalty = _penalty(problem, model, scores)
    if problem.loss.has_rho:
        problem, shift = settled(problem, scores)
        bias, scores = bias + polish * shift, scores + polish * shift[:, None]
    elif polish and problem.intercept:
        shift = centring_shift(problem, scores, model.multipliers)
        bias, scores = bias + shift, scores + shift[:, None]

    # The errors of the violations: as the dual sees them, and as those of the user's own model.
    noise = sizes.kernel_scores(coefficients) if weights is None else sizes.linear_scores(weights)
    terms = jnp.abs(scores).max(axis=0) + jnp.abs(problem.at_zero()[0]).max(axis=0)
    noise = min(len(bias), 2) * (noise + 3 * UNIT * (terms + jnp.abs(bias).max()))[None]
    room = 4 * sizes.rounded_to * _typical(problem, model)
    handed = noise + min(len(bias), 2) * sizes.handover(weights, penalty) + room

    bias, scores = _with_boundary_inside(problem, model, bias, scores, 2 * handed)
    violations = problem.violations(scores)
    objective, hard, scale = _primal(problem, model, penalty, violations, handed, polish)
    share, dual, roundoff = _dual(problem, model, penalty, violations, noise)
    roundoff += jnp.where(
        hard, 0, _slackness_error(problem, share * model.balanced, violations, handed)
    )
    if weights is None:
        roundoff += hard * scale**2 * jnp.sum(jnp.abs(coefficients) * noise) / 2
    # The sums over the rows and the features round too.
    linear = problem.unpenalised(bias)
    sums = jnp.abs(
        jnp.stack([dual, penalty, linear, jnp.where(jnp.isinf(objective), 0, objective)])
    )
    roundoff += (violations.size + (0 if weights is None else weights.size)) * UNIT * sums.sum()
    bounds = objective + linear, dual + linear, roundoff
    return _solution(problem, model, bias, scores, share, scale, *bounds)


@jax.default_matmul_precision("highest")
def estimate(
    problem: Problem, weights: Array | None, bias: Array, multipliers: Array, scores: Array
) -> Solution:
    """Say how far a model with these scores is from the optimum, in the problem's own precision."""
    model, loss = candidate(problem, weights, bias, multipliers), problem.loss
    penalty = _penalty(problem, model, scores)
    noise = jnp.finfo(scores.dtype).eps * _typical(problem, model)
    if loss.has_rho:
        problem, shift = settled(problem, scores)
        bias, scores = bias + shift, scores + shift[:, None]
    bias, scores = _with_boundary_inside(problem, model, bias, scores, 8 * noise)
    violations = problem.violations(scores)
    objective, hard, scale = _primal(problem, model, penalty, violations, noise, stretch=True)
    share, dual, _ = _dual(problem, model, penalty, violations, None)
    # Errors in the scores mostly cancel, except in rows on the kink of their hinge.
    up, down = (loss.values(violations + way * noise * _constraints(problem)) for way in (1, -1))
    bend = relu(problem.total((up + down) / 2 - loss.values(violations)))
    roundoff = jnp.where(hard, 0, loss.C * bend)
    if weights is None:
        roundoff += noise * jnp.linalg.norm(model.coefficients) / 2
    linear = problem.unpenalised(bias)
    if loss.homogeneous:  # the bounds are small differences of large terms
        roundoff += jnp.finfo(scores.dtype).eps * jnp.abs(linear)
    bounds = objective + linear, dual + linear, roundoff
    return _solution(problem, model, bias, scores, share, scale, *bounds)


def _solution(
    problem: Problem,
    model: Candidate,
    bias: Array,
    scores: Array,
    share: Scalar,
    scale: Scalar,
    objective: Array,
    dual: Array,
    roundoff: Array,
) -> Solution:
    """Return the model at its scale, with the gap between the bounds."""
    weights, multipliers, coefficients = (
        model.weights,
        model.multipliers,
        scale * model.coefficients,
    )
    slack = jnp.maximum(objective - dual, 0) + roundoff
    if problem.frozen is not None:  # a working set's gap counts against the whole objective
        whole = jnp.abs(problem.frozen.objective)
        least = 0 if problem.loss.has_rho else problem.total(multipliers) / 2
        objective = dual = jnp.maximum(whole, least)
    optimal = (objective == 0) & ((slack == 0) | problem.loss.nonnegative)
    # The objective of ν-SVC passes through 0 on its way down, while the dual stays below.
    gap = jnp.where(optimal, 0, slack / jnp.abs(dual if problem.loss.homogeneous else objective))
    gap = jnp.where(jnp.isposinf(objective) & jnp.isinf(problem.loss.C), 1, gap)
    if weights is None:
        multipliers = problem.loss.project(scale * multipliers)
    else:
        weights, coefficients = scale * weights, share * coefficients
    scaled = weights, scale * bias, multipliers, coefficients, scale * scores
    gap = jnp.where(jnp.isnan(dual), jnp.nan, gap)
    return Solution(*scaled, objective, dual, roundoff, gap, problem.rho)


def _penalty(problem: Problem, model: Candidate, scores: Array) -> Array:
    """Return a model's penalty. Without weights it is read from the scores."""
    if model.weights is not None:
        return problem.penalty.value(model.weights)
    own = scores if problem.frozen is None else scores - problem.frozen.scores
    return jnp.sum(model.coefficients * problem.shifted(own, -model.bias)) / 2


def _typical(problem: Problem, model: Candidate) -> Array:
    """Estimate a score's usual error, over eps."""
    return problem.magnitudes.typical(model.weights, model.coefficients) + jnp.abs(model.bias).max()


def _constraints(problem: Problem) -> Array | bool:
    """Mark the violations that count: with several classes, a row's own class has none."""
    return True if problem.loss.shape[0] == 1 else problem.at_zero()[0] > 0


def _with_boundary_inside(
    problem: Problem, model: Candidate, bias: Array, scores: Array, room: Array
) -> tuple[Array, Array]:
    """Lift a one-class model, so that rows on its boundary are inliers despite rounding."""
    if not isinstance(problem.loss, OneClass) or problem.frozen is not None:
        return bias, scores
    inside = (model.multipliers < problem.loss.C) & (problem.weight > 0)[None]
    lift = jnp.max(room - scores, where=inside, initial=0)
    return bias + lift, scores + lift


def _primal(
    problem: Problem,
    model: Candidate,
    penalty: Array,
    violations: Array,
    noise: Array,
    stretch: bool,
) -> tuple[Array, Array | bool, Scalar]:
    """Return the objective, whether it is that of a hard margin, and the scale of its model."""
    loss, weights = problem.loss, model.weights
    losses = problem.total(loss.values(violations))
    objective = penalty + loss.C * losses
    hard = jnp.isinf(loss.C)
    # Without a bound on them, the multipliers are feasible for any C above the largest.
    priced = penalty + 2 * model.multipliers.max() * losses
    if loss.margin is None:  # no scaling fits rows into a hard tube, so its proof is for such a C
        priced = jnp.where((losses > 0) & ~model.multipliers.any(), jnp.inf, priced)
        return jnp.where(hard, priced, objective), hard, 1.0

    # A model that separates the classes can be scaled until its smallest margin is exact. A hard
    # margin has no other finite objective, and a large C often none that is as good.
    if problem.frozen is not None:  # frozen rows cannot be scaled, so the cost is an estimate
        return jnp.where(hard, priced, objective), hard, 1.0
    counted = _constraints(problem) & (problem.weight > 0)[None]
    worst = jnp.max(violations + noise, where=counted, initial=-jnp.inf)
    scale = loss.margin / (loss.margin - worst)
    scaled = scale**2 * penalty if weights is None else problem.penalty.value(scale * weights)
    better = scaled < objective + loss.C * noise.max() * (not loss.squared)
    use = (worst < loss.margin) & (hard | (stretch & better))
    objective = jnp.where(use, scaled, jnp.where(hard, jnp.inf, objective))
    return objective, use | hard, jnp.where(use, scale, 1)


def _dual(
    problem: Problem, model: Candidate, penalty: Array, violations: Array, noise: Array | None
) -> tuple[Scalar, Array, Array]:
    """Return the share of the balanced multipliers that is feasible, its dual value, and its error.

    The dual is written as the Lagrangian at the model, less what the best weights would gain.
    That equals the textbook formula, but its large terms cancel the primal's before rounding.
    The error is bounded only if that of the violations is given.
    """
    sizes, own = problem.magnitudes, model.coefficients
    coefficients = problem.coefficients(problem.change(model.balanced))
    net_pull = problem.operator.total(coefficients) - problem.intercept_slope()
    imbalance = problem.intercept * jnp.abs(net_pull).sum()
    if problem.loss.has_rho:
        imbalance += jnp.abs(problem.total(problem.change(model.balanced)) - problem.budget())
    # Moving so much of the multipliers, along paths between the classes, balances them exactly.
    stray = len(coefficients) * imbalance

    share: Scalar = 1.0
    if model.weights is not None:
        pull, accurate = problem.operator.adjoint(coefficients), problem.operator.accurate
        errors = 0.0 if noise is None else sizes.adjoint(coefficients, stray, accurate)
        share, gain, error = problem.penalty.best_response(model.weights, pull, errors)
    else:  # the weights of the two sets of coefficients are at most so far apart
        apart, error = sizes.length(coefficients - own), 0 * penalty
        if noise is not None:
            apart += stray * sizes.rows.max() + len(problem.y) * UNIT * sizes.length(own)
            error = jnp.sum(jnp.abs(own - problem.coefficients(model.multipliers)) * noise)
        gain = jnp.sum(apart**2) / 2 - penalty
    feasible = share * model.balanced
    terms = violations - problem.loss.softness * feasible / 2
    if problem.frozen is not None:
        gain += imbalance * jnp.abs(violations).mean()
    if noise is not None:
        # A kernel model's penalty takes back half of what an error in the scores gives.
        exposed = jnp.abs(feasible - (model.weights is None) * model.multipliers / 2)
        error += problem.total(exposed * noise + feasible.size * UNIT * feasible * jnp.abs(terms))
        error += stray * jnp.abs(violations).max()
    return share, problem.total(feasible * terms) - gain, error


def _slackness_error(problem: Problem, feasible: Array, violations: Array, noise: Array) -> Array:
    """Bound what the noise can add to the gap, which is a sum over the rows of loss − α·r.

    So it cancels in every row whose multiplier is the slope of its loss: all but those on a kink.
    """
    noise = noise * _constraints(problem)
    if not problem.loss.box:  # the errors may also change which violation is the largest
        return problem.total(noise * (problem.loss.C * (violations + noise > 0) + feasible))
    high, low = problem.slopes(violations + noise), problem.slopes(violations - noise)
    return problem.total(noise * jnp.maximum(jnp.abs(high - feasible), jnp.abs(low - feasible)))
