"""The general solver: accelerated proximal steps on the dual, until the duality gap is small.

Each step smooths the loss about the current multipliers, minimises the smooth primal a little, and
takes its slopes as the next multipliers. That is the augmented Lagrangian method (Rockafellar,
1976), and the smoothing sharpens as σ grows.

With a kernel, the smooth problem holds only the leading directions. The remainder enters as fixed
scores, so one step costs one product with the kernel matrix. The remainder's curvature then
limits σ, and Nesterov's momentum on the multipliers makes up for it.
"""

from dataclasses import replace

import jax
import jax.numpy as jnp
from jax import Array

from jaxsvm.certificate import certify
from jaxsvm.problem import Problem, Solution
from jaxsvm.pytrees import Leaf, pytree, select, static
from jaxsvm.solvers.certified import Certified, Standing
from jaxsvm.solvers.preconditioners import Geometry, newton, spectral
from jaxsvm.solvers.smooth import Memory, Smoothed

MEMORY = 10
"""The pairs that L-BFGS keeps, across moves of the multipliers."""
GROWTH = 2.5
"""What a successful step multiplies σ by."""


@pytree
class Anchor:
    """A dual point: the rows' multipliers, with the L1 penalty's or with the remainder's scores."""

    multipliers: Leaf
    lasso: Leaf = None
    rest: Leaf = None


@pytree
class State:
    """Where the solver stands.

    Attributes:
        params: The weights of the explicit features, with the intercepts as a last column.
        scores: Their scores.
        memory: What L-BFGS remembers.
        anchor: The point about which the loss is smoothed.
        previous: With a kernel, the last accepted point.
        sigma: The sharpness of the smoothing.
        streak: With a kernel, the steps since momentum was restarted; −1 before the first.
        standing: How far it has come.
    """

    params: Leaf
    scores: Leaf
    memory: Memory
    anchor: Anchor
    previous: Anchor | None
    sigma: Leaf
    streak: Leaf
    standing: Standing


@pytree
class Lagrangian(Certified):
    """The augmented Lagrangian solver.

    Attributes:
        inner_steps: Steps on the smooth problem for each step on the multipliers.
        capacity: How many rows the Newton preconditioner holds; 0 chooses the spectral one.
    """

    inner_steps: int = static(default=0)
    capacity: int = static(default=0)
    haste = 1 / 6

    @jax.default_matmul_precision("highest")
    def start(self, problem: Problem, geometry: Geometry, guess: Solution) -> State:
        zero, lasso = jnp.zeros((), problem.y.dtype), problem.penalty.lasso
        anchor = Anchor(problem.loss.project(guess.multipliers))
        weights, scores = guess.weights, guess.scores
        pull = problem.features.adjoint(problem.net_coefficients(anchor.multipliers))
        if lasso is not None:
            anchor = replace(anchor, lasso=pull.clip(-lasso, lasso))
        if problem.remainder is not None:
            weights, scores = pull, problem.scores(pull, guess.bias)
            anchor = replace(anchor, rest=guess.scores - scores)
        params = jnp.column_stack([weights, guess.bias])
        pairs = jnp.zeros(
            (self.inner_steps if self.capacity else MEMORY, *params.shape), zero.dtype
        )
        return State(
            params=params,
            scores=scores,
            memory=Memory(pairs, pairs),
            anchor=anchor,
            previous=None if problem.remainder is None else anchor,
            sigma=_first_sigma(problem, geometry, guess),
            streak=zero - 1,
            standing=Standing.before(guess),
        )

    @jax.default_matmul_precision("highest")
    def step(
        self, problem: Problem, geometry: Geometry, state: State, clock: Array
    ) -> tuple[State, Array]:
        anchor, sigma = state.anchor, state.sigma
        row_sigma = jnp.reshape(
            sigma if problem.remainder is None else sigma * problem.remainder.ease, (1, -1)
        )
        damping = 1 + row_sigma * problem.loss.softness
        lasso_gain = 10 * sigma * problem.weight.max() * geometry.variances[None]
        smoothed = Smoothed(problem, row_sigma / damping, anchor.lasso, lasso_gain)
        scores = state.scores if anchor.rest is None else state.scores + anchor.rest
        z = (anchor.multipliers + row_sigma * problem.violations(scores)) / damping

        hessian = problem, geometry, smoothed.stiffness(state.params[:, :-1]), z, smoothed.gain
        precondition = newton(*hessian, self.capacity) if self.capacity else spectral(*hessian)
        params, z, memory, gradient = smoothed.minimise(
            state.params, z, state.memory, precondition, self.inner_steps
        )
        weights, bias = params[:, :-1], params[:, -1]
        memory = state.memory if self.capacity else memory  # a fresh Hessian knows better
        state = replace(state, params=params, scores=problem.scores(weights, bias), memory=memory)

        point = Anchor(problem.loss.project(z))
        moved = problem.total((point.multipliers - anchor.multipliers) ** 2 / (2 * row_sigma))
        if anchor.lasso is not None:
            point = replace(point, lasso=smoothed.lasso_multipliers(weights))
            moved += jnp.nansum((point.lasso - anchor.lasso) ** 2 / (2 * lasso_gain))
            weights = jnp.where(jnp.abs(point.lasso) < problem.penalty.lasso, 0, weights)
        if anchor.rest is not None:
            rest = problem.remainder_scores(problem.net_coefficients(point.multipliers))
            point = replace(point, rest=rest)
        found = certify(problem, weights, bias, point.multipliers, point.rest)

        # The smooth problem is solved well enough when what is left of it is small beside the
        # move. The decrement estimates what is left, and with a ridge the gradient bounds it.
        decrement = jnp.sum(gradient * precondition(gradient)) / 2
        if anchor.rest is None:
            bound = jnp.sum(gradient**2) / (2 * problem.penalty.ridge)
            solved = (decrement <= (1e-4 if anchor.lasso is None else 1e-3) * moved) | (
                bound <= 3 * moved
            )
            sigma = jnp.where(solved, GROWTH * sigma, sigma)
            state = replace(state, anchor=select(solved, point, anchor), sigma=sigma)
        else:
            state = _accelerate(problem, state, point, moved, decrement <= 0.3 * moved)
        standing = self.remember(state.standing, found)
        return replace(state, standing=standing), standing.best.objective


def _first_sigma(problem: Problem, geometry: Geometry, guess: Solution) -> Array:
    """Start with the violated rows on the curved part of their loss, and with a mild Hessian."""
    loss, heaviest = problem.loss, problem.weight.max()
    sigma = loss.C * (16 if loss.squared else 0.5 / problem.reach())
    if problem.remainder is None:
        sigma = jnp.minimum(sigma, 100 / (heaviest * geometry.variances.sum()))
        sigma *= jnp.where(guess.objective != 0, 8, 1)
    else:
        sigma = jnp.minimum(sigma, 1 / (heaviest * problem.remainder.largest))
    return jnp.where(jnp.isinf(sigma), 1, sigma)


def _accelerate(
    problem: Problem, state: State, point: Anchor, moved: Array, solved: Array
) -> State:
    """Fit σ to the remainder's curvature along the move, and extrapolate as FISTA does."""
    anchor, previous = state.anchor, state.previous
    assert previous is not None
    change = point.multipliers - anchor.multipliers
    bend = jnp.sum(problem.coefficients(change) * (point.rest - anchor.rest)) / 2
    first = state.streak < 0  # the guess's scores may belong to another fold
    strain = jnp.where(first | (moved == 0), 0.5, bend / moved)
    # At a strain of 1, the remainder bends the dual exactly as much as the smoothing allows for.
    accepted = first | (solved & (strain < 1.3))
    growth = jnp.where(strain < 0.1, GROWTH, jnp.minimum(1.2, 1 / strain))
    retreat = jnp.where(strain < 1.3, 1, jnp.clip(1 / strain, 0.2, 0.7))

    onward = problem.total(change * (point.multipliers - previous.multipliers)) > 0
    streak = jnp.where(onward & (strain > 0.02) & ~first, state.streak + 1, 0)
    momentum = streak / (streak + 12)  # heavier damping than the usual 3 calms the primal
    ahead = jax.tree.map(lambda new, old: new + momentum * (new - old), point, previous)
    anchor, previous, streak, factor = select(
        accepted, (ahead, point, streak, growth), (anchor, previous, state.streak, retreat)
    )
    return replace(
        state, anchor=anchor, previous=previous, streak=streak, sigma=factor * state.sigma
    )
