"""The certificate on features so long that the rounding of the multipliers would swamp it.

The dual pays ½‖g‖² for the difference g between the weights and the pull Σ αᵢyᵢφᵢ. With features of
1e19, no float64 multipliers make that small. But multipliers inside their bounds can move, and it
is enough to show that a move exists which cancels g. Let J hold the slopes of their violations, and
let each move by −Dᵢ Jᵢ H⁻¹g, with H = the penalty's Hessian + JᵀDJ. The dual then pays ½λ², where
λ² = gᵀH⁻¹g is Newton's decrement, and no multiplier moves by more than λ√Dᵢ.
"""

from dataclasses import field, replace

import jax
import jax.numpy as jnp
import scipy.linalg
from jax import Array, lax
from jax.scipy.linalg import solve_triangular

from jaxsvm._core.certificate import candidate, prove
from jaxsvm._core.problem import Penalty, Problem, Solution
from jaxsvm._core.pytrees import Scalar, pytree
from jaxsvm._core.roundoff import UNIT, Magnitudes

MOVED = 4096
"""At most so many multipliers move, or two for each weight."""


@pytree
class ComponentwiseMagnitudes(Magnitudes):
    """A size for every entry, shape (rows, features). With heavy tails, lengths are too crude."""

    entries: Array = field(kw_only=True)

    def linear_scores(self, weights: Array) -> Array:
        return self.error * (jnp.abs(weights) @ self.entries.T).max(axis=0)

    def adjoint(self, coefficients: Array, stray: Array, accurate: bool) -> Array:
        sums = jnp.abs(coefficients) @ self.entries
        longest = self.entries.max(axis=0, keepdims=True)
        return (self.error + 2 * len(self.entries) * UNIT) * sums + stray * longest


@pytree
class InBasis(Penalty):
    """½‖Tv‖², whose best response counts on the multipliers' moves.

    Attributes:
        basis: T, shape (features, features).
        whitening: A matrix that takes g, flattened, to a vector of length λ or more.
        linear_term: The most that the moves change the rows' own terms of the dual, per unit of λ.
        limit: The λ up to which the moves stay within the bounds.
    """

    basis: Array = field(kw_only=True)
    whitening: Array = field(kw_only=True)
    linear_term: Array = field(kw_only=True)
    limit: Array = field(kw_only=True)

    def value(self, weights: Array) -> Array:
        return jnp.sum((weights @ self.basis.T) ** 2) / 2

    def best_response(
        self, weights: Array, pull: Array, errors: Scalar
    ) -> tuple[Array, Array, Array]:
        sizes, rounding = jnp.abs(weights) @ jnp.abs(self.basis.T), 2 * (weights.size + 1) * UNIT
        difference = pull - weights @ self.basis.T @ self.basis
        errors += rounding * (sizes @ jnp.abs(self.basis) + jnp.abs(difference))
        decrement = jnp.linalg.norm(self.whitening @ difference.ravel())
        worst = decrement + jnp.linalg.norm(jnp.abs(self.whitening) @ jnp.ravel(errors))
        error = (worst**2 - decrement**2) / 2 + worst * self.linear_term
        error += rounding * jnp.sum(sizes**2)
        sound = worst <= self.limit
        gain = jnp.where(sound, decrement**2 / 2, 0) - self.value(weights)
        return jnp.ones_like(gain), gain, jnp.where(sound, error, jnp.inf)


@jax.default_matmul_precision("highest")
def prove_in_basis(
    problem: Problem, basis: Array, found: Solution, budget: Array
) -> tuple[Solution, Solution]:
    """Certify a model on the rows φT under the penalty ½‖Tv‖², if λ² is within a budget.

    Returns:
        The proven model, and an unproven one after the moves, whose weights equal its pull.
    """
    loss, sizes, outputs = problem.loss, problem.magnitudes, len(found.bias)
    # Of several outputs only the contrasts count: nothing pulls on their mean, which is made 0.
    contrasts = jnp.asarray(scipy.linalg.helmert(outputs) if outputs > 1 else [[1.0]])
    assert found.weights is not None
    weights = found.weights - (outputs > 1) * found.weights.mean(axis=0, keepdims=True)
    model = candidate(problem, weights, found.bias, found.multipliers)
    assert isinstance(sizes, ComponentwiseMagnitudes)
    weight = jnp.broadcast_to(problem.weight[None], model.balanced.shape)
    room = weight * _room(problem, model.balanced) / 2  # the rest is for the balance's rounding
    scaling = room**2 / budget  # D
    if loss.squared:  # so that ½λ² also pays for the dual's curvature
        scaling = jnp.fmin(scaling, weight / loss.softness)
    count = min(scaling.size, max(MOVED, 2 * weights.size))
    roots, moved = lax.top_k(jnp.sqrt(scaling.ravel()), count)
    rows = moved % len(problem.y)

    # The moves must not pull on the intercepts or ρ. With those columns first, QR sees to that.
    unpenalised, penalised = _slopes(problem, moved, contrasts)
    penalties = jnp.kron(jnp.eye(len(contrasts)), basis)
    fixed = unpenalised.shape[1]
    stack = jnp.concatenate(
        [
            roots[:, None] * jnp.concatenate([unpenalised, penalised], axis=1),
            jnp.pad(penalties, ((0, 0), (fixed, 0))),
        ]
    )
    axes, triangle = jnp.linalg.qr(stack)
    whitening = solve_triangular(triangle[fixed:, fixed:], jnp.eye(len(penalties)), trans="T")

    # The features' errors and those of QR change H by at most this share.
    errors = sizes.error * jnp.linalg.norm(roots[:, None] * sizes.entries[rows], axis=0)
    errors = jnp.tile(min(outputs, 2) * errors, len(contrasts))
    errors += 4 * stack.size * UNIT * jnp.linalg.norm(stack[:, fixed:], axis=0)
    hessian_error = jnp.linalg.norm(jnp.abs(whitening) @ errors) * weights.size**0.5
    whitening @= jnp.kron(contrasts, jnp.eye(len(basis)))

    scores = problem.scores(weights, model.bias)
    slopes = replace(problem, rho=found.rho).violations(scores) - loss.softness * model.balanced
    noise = sizes.linear_scores(weights) + 4 * UNIT * jnp.abs(scores).max(axis=0)
    linear_term = jnp.linalg.norm(roots * (jnp.abs(slopes).ravel()[moved] + 2 * noise[rows]))
    limit = jnp.where(hessian_error < 1, jnp.sqrt(budget), -1)
    penalty = InBasis(
        basis=basis, whitening=whitening / (1 - hessian_error), linear_term=linear_term, limit=limit
    )

    pull = problem.operator.adjoint(model.coefficients)
    whitened = whitening @ (pull - weights @ basis.T @ basis).ravel()
    step = solve_triangular(triangle, jnp.pad(whitened, (fixed, 0)))
    moves = jnp.zeros(scaling.size).at[moved].set(roots * (axes[:count, fixed:] @ whitened))
    following = replace(
        found,
        weights=weights + contrasts.T @ step[fixed:].reshape(len(contrasts), -1),
        bias=model.bias + problem.intercept * contrasts.T @ step[: len(contrasts)],
        multipliers=model.balanced + jnp.where(weight > 0, moves.reshape(weight.shape) / weight, 0),
    )
    return prove(replace(problem, penalty=penalty), model, polish=True), following


def _room(problem: Problem, multipliers: Array) -> Array:
    """Return how far all the multipliers can move at once, either way."""
    loss = problem.loss
    above = loss.upper - multipliers
    if not loss.box:
        above = (loss.C - multipliers.sum(axis=0, keepdims=True)) / len(multipliers)
    return jnp.minimum(multipliers, above).clip(min=0)


def _slopes(problem: Problem, chosen: Array, contrasts: Array) -> tuple[Array, Array]:
    """Return the slopes of some violations: in the intercepts and ρ, and in the weights."""
    outputs, rows = problem.loss.shape[0], len(problem.y)

    def violations(shift: Array) -> Array:
        return problem.violations(jnp.broadcast_to(shift[:, None], (outputs, rows))).ravel()[chosen]

    slopes = jax.jacfwd(violations)(jnp.zeros(outputs)) @ contrasts.T
    features = problem.operator.take(chosen % rows).dense()
    unpenalised = slopes[:, : len(contrasts) * problem.intercept]
    unpenalised = jnp.pad(unpenalised, ((0, 0), (0, int(problem.loss.has_rho))), constant_values=1)
    return unpenalised, (slopes[:, :, None] * features[:, None]).reshape(len(chosen), -1)
