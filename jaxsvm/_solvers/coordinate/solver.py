"""Dual coordinate descent (Hsieh et al., 2008): a first try on a CPU, where tiny steps are cheap.

A step runs epochs until no multiplier violates the KKT conditions by more than a threshold. The
certificate then says how much lower that must go. The intercept is the Lagrange multiplier of the
balance: it answers any imbalance as a weight would, and once more after each epoch.
"""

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
from jaxsvm._solvers.coordinate.epochs import Dual, Model, Rules, run_epochs

FIRST_THRESHOLD = 0.1
"""The KKT violation at which the first step ends, as a share of the problem's scale."""
INTERCEPT_WEIGHT = 0.05
"""The intercept acts as a feature with this share of a typical row's squared length."""
MOST_EXTRA_VISITS = 4e6
"""Longer steps gather more momentum, so they grow while the gap falls slowly: by at most this."""


@pytree
class Geometry:
    """The squared length of each row, and with deflation their leading directions."""

    lengths: Array
    leading: Leading | None

    def deflate(self, problem: Problem, multipliers: Array) -> Deflation | None:
        if self.leading is None:
            return None
        return self.leading.deflate(problem, self.lengths, multipliers)


@pytree
class State:
    """The dual point, its model and scores, and the KKT violation to get below."""

    multipliers: Array
    weights: Array
    bias: Array
    scores: Array
    threshold: Array
    incumbent: Incumbent


@pytree
class CoordinateDescent(Certified):
    """The solver.

    Attributes:
        deflated: Whether to use deflation, which needs dense rows.
    """

    deflated: bool = static(default=False)
    name = "coordinate"
    needs = "kernel='linear', penalty='l2', and no nu, Crammer–Singer or loss='one_class'"

    def __str__(self) -> str:
        return self.name + " (deflated)" * self.deflated

    @property
    def sequential(self) -> bool:
        return True

    def supports(self, shape: Shape) -> bool:
        loss = shape.loss
        plain = loss.box and loss.nonnegative and not loss.has_rho
        return shape.width is not None and plain and not shape.lasso

    def cost(self, shape: Shape) -> Cost:
        plain = super().cost(shape)
        shared = self.deflated * DIRECTIONS * shape.rows
        return Cost(2e7 + 8 * plain.operations, 3 * plain.held, shared, plain.factorised)

    @jax.default_matmul_precision("highest")
    def prepare(self, operator: Operator, intercept: bool) -> Geometry:
        return Geometry(
            operator.diagonal(), Leading.of(operator.dense()) if self.deflated else None
        )

    @jax.default_matmul_precision("highest")
    def init(self, problem: Problem, geometry: Geometry, warm_start: Solution) -> State:
        assert warm_start.weights is not None
        multipliers = problem.loss.project(warm_start.multipliers) * (problem.weight > 0)[None]
        weights, bias = problem.operator.adjoint(problem.coefficients(multipliers)), warm_start.bias
        if deflation := geometry.deflate(problem, multipliers):
            weights = deflation.blend(weights, warm_start.weights)
        threshold = jnp.asarray(FIRST_THRESHOLD * problem.scale(), multipliers.dtype)
        scores = problem.scores(weights, bias)
        return State(multipliers, weights, bias, scores, threshold, Incumbent.first(problem))

    @jax.default_matmul_precision("highest")
    def step(
        self, problem: Problem, geometry: Geometry, state: State, clock: Array
    ) -> tuple[State, Array]:
        usual = state.multipliers.size + 2 * len(problem.y) + 2000
        visits = usual + jnp.minimum(usual * (2**state.incumbent.idle - 1), MOST_EXTRA_VISITS)
        # `vmap` steps every cell, so one that is done gets no visits.
        visits = jnp.where(self.done(problem, state, clock), 0, visits).astype(jnp.int32)
        multipliers, weights, bias, violation = _descend(problem, geometry, state, visits)
        scores = problem.scores(weights, bias)
        found = estimate(problem, weights, bias, multipliers, scores)
        threshold = next_threshold(problem, state.threshold, violation, found.gap)
        incumbent = self.update(problem, state.incumbent, found)
        model = weights, bias, scores
        return State(multipliers, *model, threshold, incumbent), incumbent.best.objective


def _descend(
    problem: Problem, geometry: Geometry, state: State, visits: Array
) -> tuple[Array, Array, Array, Array]:
    """Return the multipliers, weights and intercepts after some epochs, and the KKT violation."""
    multipliers, bias, loss, weight = state.multipliers, state.bias, problem.loss, problem.weight
    deflation = geometry.deflate(problem, multipliers)
    lengths = deflation.lengths(geometry.lengths) if deflation else geometry.lengths
    offsets, signs = problem.at_zero()
    if len(bias) > 1:  # a rival's score counts +1, and the own class is no variable
        signs = jnp.sign(offsets)
    typical = jnp.sqrt(jnp.sqrt(lengths)).mean() ** 4  # a few very long rows must not slow all
    gain = INTERCEPT_WEIGHT * typical * problem.intercept
    curvature = (weight * min(len(bias), 2) * (lengths + gain) + loss.softness + 1e-30)[None]
    table = jnp.stack(jnp.broadcast_arrays(offsets, signs, weight[None], curvature), -1)

    slopes = problem.violations(state.scores) - loss.softness * multipliers
    imbalance = problem.imbalance(multipliers)
    if problem.intercept:
        shift, slopes = _loosen(problem, multipliers, slopes, curvature, state.threshold / 16)
        bias += shift
    # Shrinking: a variable on its bound is left out unless the others' moves could well reach it.
    near = 64 * problem.scale() / len(weight)  # too few variables cannot hold the model in place
    usable = (signs != 0) & (weight > 0)[None]
    resting = jnp.where(slopes > 0, multipliers >= loss.upper, multipliers <= 0)
    violation = jnp.where(usable & ~resting, jnp.abs(slopes), 0).max()
    violation += gain * jnp.abs(imbalance).max()
    active = usable & ~(resting & (jnp.abs(slopes) > violation + near))

    coefficients = problem.coefficients(multipliers)
    weights = deflation.split(state.weights, coefficients) if deflation else state.weights
    rules = Rules(loss.upper, loss.softness, gain, near, state.threshold)
    dual = Dual(problem.operator, deflation, jnp.int32(problem.y), table.reshape(-1, 4), rules)
    moved, model, left = run_epochs(
        dual, multipliers.ravel(), Model(weights, bias, imbalance), active.ravel(), visits
    )
    joined = deflation.join(model.weights) if deflation else model.weights
    return moved.reshape(multipliers.shape), joined, model.bias, jnp.minimum(violation, left)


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
