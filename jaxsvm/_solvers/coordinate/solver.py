"""Dual coordinate descent (Hsieh et al., 2008): a first try on a CPU, where tiny steps are cheap.

A step runs epochs until no multiplier violates the KKT conditions by more than a threshold. The
certificate then says how much lower that must go. The intercept is the Lagrange multiplier of the
balance: it answers any imbalance as a weight would, and once more after each epoch.
"""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.nn import relu

from jaxsvm._core.certificate import estimate
from jaxsvm._core.operators import Operator
from jaxsvm._core.problem import Problem, Solution
from jaxsvm._core.pytrees import pytree, static
from jaxsvm._solvers.base import Cost, Shape
from jaxsvm._solvers.certified import Certified, Incumbent, next_threshold
from jaxsvm._solvers.coordinate.deflation import DIRECTIONS, Deflation, Leading
from jaxsvm._solvers.coordinate.epochs import Dual, Primal, Rules, run_epochs
from jaxsvm._solvers.coordinate.proximal import Proximal, first_length, next_length, typical
from jaxsvm._solvers.coordinate.rows import row_entries

FIRST_THRESHOLD = 0.1
"""The KKT violation at which the first step ends, as a share of the problem's scale."""
INTERCEPT_WEIGHT = 0.05
"""The intercept acts as a feature with this share of a typical row's squared length."""
MOST_EXTRA_VISITS, MOST_EXTRA_ENTRIES = 4e6, 3.2e9
"""Longer steps gather more momentum, so they grow while the gap falls slowly: by at most so many
visits, which read at most so many dense entries."""


@pytree
class Geometry:
    """The squared length of each row, and with deflation their leading directions."""

    lengths: Array
    leading: Leading | None
    damped: bool = static()

    def proximal(self, problem: Problem) -> bool:
        """Say whether a proximal term holds the weights back."""
        return self.damped or problem.penalty.lasso is not None

    def deflate(self, problem: Problem, multipliers: Array) -> Deflation | None:
        if self.leading is None:
            return None
        return self.leading.deflate(problem, self.lengths, multipliers)


@pytree
class State:
    """The dual point with its model and scores.

    Attributes:
        threshold: The KKT violation to get below.
        length: With a proximal term, the squared length that a typical row acts with.
    """

    multipliers: Array
    weights: Array
    bias: Array
    scores: Array
    threshold: Array
    length: Array
    incumbent: Incumbent


@pytree
class CoordinateDescent(Certified):
    """The solver.

    Attributes:
        deflated: Whether to use deflation, which needs dense rows and the L2 penalty.
        damped: Whether to use a proximal term even without an L1 penalty.
    """

    deflated: bool = static(default=False)
    damped: bool = static(default=False)
    name = "coordinate"
    needs = (
        "kernel='linear', a squared loss if penalty='l1', "
        "and no nu, Crammer–Singer or loss='one_class'"
    )

    def __str__(self) -> str:
        return self.name + " (deflated)" * self.deflated + " (damped)" * self.damped

    @property
    def sequential(self) -> bool:
        return True

    def supports(self, shape: Shape) -> bool:
        loss = shape.loss
        plain = loss.box and loss.nonnegative and not loss.has_rho
        # With neither side strongly convex, the multipliers and the weights circle each other.
        return shape.width is not None and plain and (shape.ridge or loss.squared)

    def cost(self, shape: Shape) -> Cost:
        plain = super().cost(shape)
        shared = self.deflated * DIRECTIONS * shape.rows
        return Cost(2e7 + 8 * plain.operations, 3 * plain.held, shared, plain.factorised)

    @jax.default_matmul_precision("highest")
    def prepare(self, operator: Operator, intercept: bool) -> Geometry:
        leading = Leading.of(operator.dense()) if self.deflated else None
        return Geometry(operator.diagonal(), leading, self.damped)

    @jax.default_matmul_precision("highest")
    def init(self, problem: Problem, geometry: Geometry, warm_start: Solution) -> State:
        assert warm_start.weights is not None
        multipliers = problem.loss.project(warm_start.multipliers) * (problem.weight > 0)[None]
        weights, bias = problem.operator.adjoint(problem.coefficients(multipliers)), warm_start.bias
        if geometry.proximal(problem):
            weights = warm_start.weights
        elif deflation := geometry.deflate(problem, multipliers):
            weights = deflation.blend(weights, warm_start.weights)
        threshold = jnp.asarray(FIRST_THRESHOLD * problem.scale(), multipliers.dtype)
        scores = problem.scores(weights, bias)
        length, incumbent = first_length(problem), Incumbent.first(problem)
        return State(multipliers, weights, bias, scores, threshold, length, incumbent)

    def effort(self, problem: Problem, state: State) -> Array:
        most = jnp.minimum(MOST_EXTRA_VISITS, MOST_EXTRA_ENTRIES / row_entries(problem.operator))
        return jnp.minimum(2**state.incumbent.idle, 1 + most / _usual_visits(problem))

    @jax.default_matmul_precision("highest")
    def step(
        self, problem: Problem, geometry: Geometry, state: State, clock: Array
    ) -> tuple[State, Array]:
        visits = _usual_visits(problem) * self.effort(problem, state)
        # `vmap` steps every cell, so one that is done gets no visits.
        visits = jnp.where(self.done(problem, state, clock), 0, visits).astype(jnp.int32)
        multipliers, weights, bias, violations = _descend(problem, geometry, state, visits)
        before, violation, swing = violations
        scores = problem.scores(weights, bias)
        found = estimate(problem, weights, bias, multipliers, scores)
        worst = jnp.minimum(before, jnp.maximum(violation, swing))
        if geometry.proximal(problem):  # the weights have conditions of their own
            worst = jnp.maximum(worst, swing)
        threshold = next_threshold(problem, state.threshold, worst, found.gap)
        length = next_length(state.length, jnp.minimum(before, violation), swing)
        incumbent = self.update(problem, state.incumbent, found)
        model = weights, bias, scores
        return State(multipliers, *model, threshold, length, incumbent), incumbent.best.objective


def _usual_visits(problem: Problem) -> int:
    return (problem.loss.shape[1] + 2) * len(problem.y) + 2000


def _descend(
    problem: Problem, geometry: Geometry, state: State, visits: Array
) -> tuple[Array, Array, Array, tuple[Array, Array, Array]]:
    """Return the multipliers, weights and intercepts after some epochs, and three KKT violations.

    Those are the multipliers' before and after the epochs, and the model's swing.
    """
    multipliers, bias, loss, weight = state.multipliers, state.bias, problem.loss, problem.weight
    restraint, weights = _restrain(problem, geometry, state)
    lengths = restraint.lengths(geometry.lengths) if restraint else geometry.lengths
    offsets, signs = problem.at_zero()
    if len(bias) > 1:  # a rival's score counts +1, and the own class is no variable
        signs = jnp.sign(offsets)
    usual = typical(lengths)
    gain = INTERCEPT_WEIGHT * usual * problem.intercept
    curvature = (weight * min(len(bias), 2) * (lengths + gain) + loss.softness + 1e-30)[None]
    table = jnp.stack(jnp.broadcast_arrays(offsets, signs, weight[None], curvature), -1)

    slopes = problem.violations(state.scores) - loss.softness * multipliers
    imbalance = problem.imbalance(multipliers)
    if problem.intercept:
        shift, slopes = _loosen(problem, multipliers, slopes, curvature, state.threshold / 16)
        bias += shift
    # Shrinking: a variable on its bound is left out unless the others' moves could well reach it.
    # Too few variables cannot hold the model in place.
    near = 64 * problem.scale() / jnp.sum(weight > 0, dtype=weight.dtype)
    usual = weight.max() * min(len(bias), 2) * (usual + gain) + 1e-30
    rules = Rules(loss.upper, loss.softness, gain, near, usual, state.threshold)
    usable = (signs != 0) & (weight > 0)[None]
    resting = jnp.where(slopes > 0, multipliers >= loss.upper, multipliers <= 0)
    violation = jnp.where(usable & ~resting, jnp.abs(slopes), 0).max()
    violation += gain * jnp.abs(imbalance).max()
    active = usable & ~(resting & (jnp.abs(slopes) > violation + rules.reach(curvature)))

    dual = Dual(problem.operator, restraint, jnp.int32(problem.y), table.reshape(-1, 4), rules)
    moved, model, left, swing = run_epochs(
        dual, multipliers.ravel(), Primal(weights, bias, imbalance), active.ravel(), visits
    )
    joined = restraint.join(model.weights) if restraint else model.weights
    return moved.reshape(multipliers.shape), joined, model.bias, (violation, left, swing)


def _restrain(
    problem: Problem, geometry: Geometry, state: State
) -> tuple[Deflation | Proximal | None, Any]:
    """Return what holds the weights back in an epoch, and the weights in the form that it keeps."""
    coefficients = problem.coefficients(state.multipliers)
    if geometry.proximal(problem):
        pull = problem.operator.adjoint(coefficients)
        proximal = Proximal.of(problem, state.multipliers, state.weights, pull, state.length)
        return proximal, proximal.split(state.weights, pull)
    deflation = geometry.deflate(problem, state.multipliers)
    return deflation, deflation.split(state.weights, coefficients) if deflation else state.weights


def _loosen(
    problem: Problem, alpha: Array, slopes: Array, curvature: Array, least: Array
) -> tuple[Array, Array]:
    """Shift the intercepts until enough multipliers would move to undo the imbalance.

    Where all rest on their bounds, as with a small C, its own answer takes far too long.

    Returns:
        The shift, and the slopes after it.
    """
    imbalance = problem.imbalance(alpha)
    direction = imbalance / jnp.abs(imbalance).max().clip(min=1e-30)
    scores = jnp.broadcast_to(direction[:, None], (len(direction), len(problem.y)))
    push = jax.jvp(problem.violations, (scores,), (scores,))[1]
    needed = imbalance @ direction - 8 * jnp.finfo(alpha.dtype).eps * problem.total(alpha)

    def short(length: Array) -> Array:
        moves = problem.loss.project(alpha + (slopes + length * push) / curvature) - alpha
        return (problem.total(relu(moves * push)) < needed) & (length < problem.scale())

    length = lax.while_loop(short, lambda length: jnp.maximum(2 * length, least), 0 * least)
    return length * direction, slopes + length * push
