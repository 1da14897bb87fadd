"""Accelerated proximal steps on the dual, until the duality gap is small.

Each step smooths the loss about the current multipliers, minimises the smooth primal a little, and
takes its slopes as the next multipliers. That is the augmented Lagrangian method (Rockafellar,
1976), and the smoothing sharpens as σ grows.

With a kernel or wide rows, the smooth problem holds only leading directions. The residual enters
as fixed scores, so one step costs one product with the kernel matrix. The residual's curvature then
limits σ, and Nesterov's momentum on the multipliers makes up for it.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array

from jaxsvm._core.certificate import estimate
from jaxsvm._core.operators import Operator
from jaxsvm._core.problem import Problem, Solution
from jaxsvm._core.pytrees import pytree, select, static
from jaxsvm._solvers.base import Cost, Shape
from jaxsvm._solvers.certified import Certified, Incumbent
from jaxsvm._solvers.lagrangian.lbfgs import Memory
from jaxsvm._solvers.lagrangian.low_rank import LowRank
from jaxsvm._solvers.lagrangian.preconditioners import Spectrum, newton, spectral
from jaxsvm._solvers.lagrangian.smooth import Smoothed, unpack

MEMORY = 10
"""The pairs that L-BFGS keeps, across moves of the multipliers."""
GROWTH = 2.5
"""What a successful step multiplies σ by."""


@pytree
class Geometry:
    """The spectrum of the rows that the smooth problem sees: X, or a low-rank factor."""

    spectrum: Spectrum
    low_rank: LowRank | None

    def explicit(self, problem: Problem) -> Problem:
        """Return the problem on those rows."""
        return replace(problem, operator=self.low_rank.factor) if self.low_rank else problem


@pytree
class Anchor:
    """A dual point: the rows' multipliers, with the L1 penalty's or with the residual's scores."""

    multipliers: Array
    lasso: Array | None = None
    residual: Array | None = None


@pytree
class State:
    """Where the solver stands.

    Attributes:
        params: The weights of the explicit rows, then a column for the intercepts and any ρ.
        scores: Their scores.
        memory: What L-BFGS remembers.
        anchor: The point about which the loss is smoothed.
        previous: With a low rank, the last accepted point.
        sigma: The sharpness of the smoothing.
        streak: With a low rank, the steps since momentum was restarted; −1 before the first.
    """

    params: Array
    scores: Array
    memory: Memory
    anchor: Anchor
    previous: Anchor | None
    sigma: Array
    streak: Array
    incumbent: Incumbent


@pytree
class Lagrangian(Certified):
    """The solver.

    Attributes:
        rank: How many leading directions the smooth problem sees. None means the features.
        newton_rows: How many rows the Newton preconditioner holds. 0 means the spectral one.
        rotate: Whether the spectral preconditioner works on principal axes.
        least_residual: It gives up at once where the residual has a smaller share of the trace.
    """

    rank: int | None = static(default=None)
    newton_rows: int = static(default=0)
    rotate: bool = static(default=False)
    least_residual: float | None = static(default=None)
    name = "lagrangian"
    haste = 1 / 6

    def __str__(self) -> str:
        rank = f", rank {self.rank}" if self.rank else ""
        return f"{self.name} ({'Newton' if self.newton_rows else 'spectral'}{rank})"

    @property
    def inner_steps(self) -> int:
        """The steps on the smooth problem for each step on the multipliers."""
        return 3 if self.newton_rows else 6 if self.rank is None else 4

    def cost(self, shape: Shape) -> Cost:
        (outputs, constraints), rows = shape.loss.shape, shape.rows
        unknowns, product = (
            outputs * ((self.rank or shape.width or 0) + 1),
            4 * outputs * shape.entries,
        )
        inner = (4 * rows * unknowns if self.rank else product) + 400 * (
            constraints * rows + unknowns
        )
        operations = 2e7 + (self.inner_steps + 2) * inner + bool(self.rank) * product / 2
        held = 24 * constraints * rows + 80 * unknowns + 4 * outputs * (shape.width or 0)
        if self.newton_rows:
            operations += 2 * self.newton_rows * unknowns**2
            held += unknowns * (3 * unknowns + self.newton_rows * (outputs + 1))
        # The certificate of a multiclass loss factorises too.
        factorised = unknowns if self.newton_rows else outputs * (outputs > 1)
        return Cost(operations, held, 2 * rows * (self.rank or 0), factorised)

    @jax.default_matmul_precision("highest")
    def prepare(self, operator: Operator, intercept: bool) -> Geometry:
        low_rank = None if self.rank is None else LowRank.of(operator, self.rank)
        rows = low_rank.factor if low_rank else operator
        emphasis = low_rank.step_sizes if low_rank and self.rotate else 1  # as in the Hessian
        squares = operator.diagonal()
        emphasis *= ((squares > 0) | ~squares.any()).astype(
            squares.dtype
        )  # empty rows may only pad
        return Geometry(Spectrum.of(rows, emphasis, intercept, self.rotate), low_rank)

    @jax.default_matmul_precision("highest")
    def init(self, problem: Problem, geometry: Geometry, warm_start: Solution) -> State:
        explicit, lasso = geometry.explicit(problem), problem.penalty.lasso
        anchor = Anchor(problem.loss.project(warm_start.multipliers))
        weights, scores, incumbent = warm_start.weights, warm_start.scores, Incumbent.first(problem)
        pull = explicit.operator.adjoint(problem.coefficients(problem.change(anchor.multipliers)))
        if lasso is not None:
            anchor = replace(anchor, lasso=pull.clip(-lasso, lasso))
        if geometry.low_rank or weights is None:
            weights, scores = pull, explicit.scores(pull, warm_start.bias)
            anchor = replace(anchor, residual=warm_start.scores - scores)
        if geometry.low_rank and self.least_residual:
            futile = geometry.low_rank.residual_share < self.least_residual
            incumbent = replace(incumbent, idle=jnp.where(futile, self.patience, incumbent.idle))
        rho = [] if warm_start.rho is None else [warm_start.rho[None]]
        params = jnp.column_stack([weights, warm_start.bias, *rho])
        return State(
            params=params,
            scores=scores,
            memory=Memory.empty(self.inner_steps if self.newton_rows else MEMORY, params),
            anchor=anchor,
            previous=anchor if geometry.low_rank else None,
            sigma=_first_sigma(problem, geometry, warm_start),
            streak=jnp.full((), -1, pull.dtype),
            incumbent=incumbent,
        )

    @jax.default_matmul_precision("highest")
    def step(
        self, problem: Problem, geometry: Geometry, state: State, clock: Array
    ) -> tuple[State, Array]:
        explicit, anchor, low_rank = geometry.explicit(problem), state.anchor, geometry.low_rank
        sigmas = jnp.reshape(state.sigma * (low_rank.step_sizes if low_rank else 1), (1, -1))
        lasso_gain = 10 * state.sigma * problem.weight.max() * geometry.spectrum.variances[None]
        precision = "highest" if self.newton_rows else "tensorfloat32"
        smoothed = Smoothed(
            explicit,
            anchor.multipliers,
            sigmas,
            anchor.residual,
            anchor.lasso,
            lasso_gain,
            precision,
        )
        z = smoothed.z(state.params, state.scores)
        penalty_curvature = smoothed.penalty_curvature(unpack(problem, state.params)[1])
        hessian = explicit, geometry.spectrum, penalty_curvature, z, smoothed.gain
        precondition = (
            newton(*hessian, self.newton_rows) if self.newton_rows else spectral(*hessian)
        )
        params, z, memory, gradient = smoothed.minimise(
            state.params, z, state.memory, precondition, self.inner_steps
        )
        memory = state.memory if self.newton_rows else memory  # a fresh Hessian knows better
        scores = explicit.scores(*unpack(problem, params)[1:])
        state = replace(state, params=params, scores=scores, memory=memory)

        multipliers = problem.loss.project(z)
        moved = problem.total((multipliers - anchor.multipliers) ** 2 / (2 * sigmas))
        # The smooth problem is solved well enough when what is left of it is small beside the move.
        decrement = jnp.sum(gradient * precondition(gradient)) / 2
        if low_rank:
            solved = decrement <= 0.3 * moved
            state, found = _move_low_rank(problem, low_rank, state, multipliers, moved, solved)
        else:
            bound = jnp.sum(gradient**2) / (2 * problem.penalty.ridge)
            state, found = _move(smoothed, state, multipliers, moved, decrement, bound)
        incumbent = self.update(problem, state.incumbent, found)
        return replace(state, incumbent=incumbent), incumbent.best.objective


def _first_sigma(problem: Problem, geometry: Geometry, warm_start: Solution) -> Array:
    """Start with the violated rows on the curved part of their loss, and with a mild Hessian."""
    loss, heaviest = problem.loss, problem.weight.max()
    scale = problem.scale()
    if loss.homogeneous:  # the scale is ρ, which is about this where the classes are well apart
        widest = loss.budget(problem.weight) * geometry.spectrum.variances.max() / 4
        scale = jnp.where(warm_start.objective != 0, jnp.std(warm_start.scores), widest)
    sigma = loss.C * (16 if loss.squared else 0.5 / scale)
    if geometry.low_rank:
        first = jnp.minimum(sigma, 1 / (heaviest * geometry.low_rank.largest))
    else:
        first = jnp.minimum(sigma, 100 / (heaviest * geometry.spectrum.variances.sum()))
        first *= jnp.where(warm_start.objective != 0, 8, 1)
    return jnp.where(jnp.isinf(first), 1, first)


def _move(
    smoothed: Smoothed,
    state: State,
    multipliers: Array,
    moved: Array,
    decrement: Array,
    bound: Array,
) -> tuple[State, Solution]:
    """Move the anchor if the smooth problem is solved, and certify the parameters.

    The decrement estimates what is left of that problem, and with a ridge `bound` bounds it.
    """
    problem, point = smoothed.problem, Anchor(multipliers)
    (_, weights, bias), scores = unpack(problem, state.params), state.scores
    if (lasso := problem.penalty.lasso) is not None:
        mu = smoothed.lasso_multipliers(weights)
        point, moved = replace(point, lasso=mu), moved + jnp.nansum(smoothed.lasso_moves(mu))
        weights = jnp.where(jnp.abs(mu) < lasso, 0, weights)
        scores = problem.scores(weights, bias)
    solved = (decrement <= (1e-4 if lasso is None else 1e-3) * moved) | (bound <= 3 * moved)
    anchor, sigma = select(solved, (point, GROWTH * state.sigma), (state.anchor, state.sigma))
    found = estimate(problem, weights, bias, multipliers, scores)
    return replace(state, anchor=anchor, sigma=sigma), found


def _move_low_rank(
    problem: Problem,
    low_rank: LowRank,
    state: State,
    multipliers: Array,
    moved: Array,
    solved: Array,
) -> tuple[State, Solution]:
    """Fit σ to the residual's curvature along the move, extrapolate as FISTA does, and certify."""
    operator, anchor, previous = problem.operator, state.anchor, state.previous
    assert previous is not None
    coefficients = problem.coefficients(problem.change(multipliers))
    weights = None if operator.width is None else operator.adjoint(coefficients)
    *_, bias = unpack(problem, state.params)
    products = problem.model_scores(weights, 0 * bias, coefficients)
    residual = products - low_rank.factor.inner(coefficients)
    found = estimate(problem, weights, bias, multipliers, problem.shifted(products, bias))
    found = replace(found, gap=found.gap + 0 * low_rank.largest)

    assert anchor.residual is not None
    change = multipliers - anchor.multipliers
    bend = jnp.sum(problem.coefficients(change) * (residual - anchor.residual)) / 2
    first = state.streak < 0  # the warm start's scores may belong to another fold
    strain = jnp.where(first | (moved == 0), 0.5, bend / moved)
    # At a strain of 1, the residual bends the dual exactly as much as the smoothing allows for.
    accepted = first | (solved & (strain < 1.3))
    growth = jnp.where(strain < 0.1, GROWTH, jnp.minimum(1.2, 1 / strain))
    retreat = jnp.where(strain < 1.3, 1, jnp.clip(1 / strain, 0.2, 0.7))

    onward = problem.total(change * (multipliers - previous.multipliers)) > 0
    streak = jnp.where(onward & (strain > 0.02) & ~first, state.streak + 1, 0)
    momentum = streak / (streak + 12)  # heavier damping than the usual 3 calms the primal
    point = Anchor(multipliers, residual=residual)
    ahead = jax.tree.map(lambda new, old: new + momentum * (new - old), point, previous)
    anchor, previous, streak, factor = select(
        accepted, (ahead, point, streak, growth), (anchor, previous, state.streak, retreat)
    )
    sigma = factor * state.sigma
    return replace(state, anchor=anchor, previous=previous, streak=streak, sigma=sigma), found
