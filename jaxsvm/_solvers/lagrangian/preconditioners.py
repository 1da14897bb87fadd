"""Approximate inverses of the Hessian of the smooth problem.

That Hessian is diag(penalty_curvature) + Σᵢ Dᵢ ⊗ xᵢxᵢᵀ, where Dᵢ is that of row i's smoothed loss
in its scores. Parameters have shape (outputs, features + 1), with the intercept last.
For a ν loss, ρ follows in one more column.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Self

import jax
import jax.numpy as jnp
from jax import Array

from jaxsvm._core.operators import Operator, product
from jaxsvm._core.problem import Problem
from jaxsvm._core.pytrees import pytree

Preconditioner = Callable[[Array], Array]

SAMPLE = 8192
"""Principal axes come from at least so many rows, and from eight for each feature."""
OUTLYING = 4
"""A row with so many times the mean squared length is sampled more often."""


@pytree
class Spectrum:
    """The shape of the cloud of rows. One serves every C, fold and class.

    Attributes:
        mean: The mean row, or zeros without an intercept.
        variances: The variance about `mean` along each axis.
        axes: The principal axes as columns, or None for the features themselves.
    """

    mean: Array
    variances: Array
    axes: Array | None

    @classmethod
    def of(cls, operator: Operator, emphasis: Array, intercept: bool, rotate: bool) -> Self:
        """Measure explicit rows. In the principal axes, each counts with its `emphasis`."""
        rows, counted = len(emphasis), jnp.sum(emphasis > 0, dtype=emphasis.dtype)
        emphasis /= emphasis.mean()
        mean = operator.adjoint(emphasis[None] * (intercept / rows))[0]
        variances = jnp.maximum(operator.squares(axis=0) / counted - mean**2, 0)
        if not rotate:
            return cls(mean, variances, None)
        stride = max(1, rows // max(8 * len(mean), SAMPLE))
        sample = operator.take(jnp.arange(0, rows, stride)).dense() - mean[None]
        sample *= jnp.sqrt(emphasis[::stride, None])
        covariance = sample.T @ sample / len(sample)
        if stride > 1:  # features too rare for the sample must still count
            covariance += jnp.diag(jnp.maximum(variances - jnp.diagonal(covariance), 0))
        variances, axes = jnp.linalg.eigh(covariance)
        return cls(mean, jnp.maximum(variances, 0), axes)


def spectral(
    problem: Problem, spectrum: Spectrum, penalty_curvature: Array, z: Array, gain: Array
) -> Preconditioner:
    """Pretend that the curved rows are a fair sample of all rows. Cells share its products."""
    outputs = problem.loss.shape[0]
    curved = problem.total(_curved(problem, z) * gain) * min(outputs, 2) / outputs
    curvature = jnp.maximum(curved, gain.min() * problem.weight.max())
    diagonal = penalty_curvature + curvature * spectrum.variances[None]
    inverse = jnp.where(diagonal > 0, 1 / diagonal, 0)

    def apply(gradient: Array) -> Array:
        if not problem.loss.has_rho:
            return without_rho(gradient)
        return jnp.column_stack([without_rho(gradient[:, :-1]), gradient[:, -1] / curvature])

    def without_rho(gradient: Array) -> Array:
        centred = gradient[:, :-1] - gradient[:, -1:] * spectrum.mean[None]
        if spectrum.axes is None:
            step = centred * inverse
        else:
            rotated = product("kd,de->ke", centred, spectrum.axes) * inverse
            step = product("ke,de->kd", rotated, spectrum.axes)
        bias_step = gradient[:, -1] / curvature - step @ spectrum.mean
        return jnp.column_stack([step, bias_step])

    return apply


def newton(
    problem: Problem,
    spectrum: Spectrum,
    penalty_curvature: Array,
    z: Array,
    gain: Array,
    capacity: int,
) -> Preconditioner:
    """Factorise the Hessian of the curved rows, or of a sample where they exceed `capacity`."""
    outputs, dtype = problem.loss.shape[0], z.dtype
    stride, sigma = jnp.ones((), dtype), gain.min()
    problem = replace(problem, weight=problem.weight * (gain[0] / sigma))
    if capacity < len(problem.y):
        chosen = _curved(problem, z).any(axis=0) & (problem.weight > 0)
        copies = _copies(chosen, problem.magnitudes.rows**2, capacity)
        rows, stride = _sample(jnp.where(chosen, copies, 0), capacity)
        problem = replace(problem, weight=problem.weight / copies.astype(dtype)).take(rows)
        z, stride = z.at[:, rows].get(mode="fill", fill_value=0), stride.astype(dtype)

    def pull(shift: Array) -> Array:
        scores = jnp.broadcast_to(shift[:, None], (outputs, len(problem.y)))
        change = problem.violations(scores) - problem.violations(jnp.zeros_like(scores))
        return -problem.coefficients(problem.loss.project(z + change))

    curvature = sigma * stride * jax.jacfwd(pull)(jnp.zeros(outputs, dtype))
    X = jnp.pad(problem.operator.dense(), ((0, 0), (0, 1)), constant_values=problem.intercept)
    hessian = jnp.einsum("kdln,ne->kdle", jnp.einsum("knl,nd->kdln", curvature, X), X)
    hessian = hessian.reshape(2 * (outputs * X.shape[1],))
    if problem.loss.has_rho:  # it moves every violation, and as fast as the intercept does
        border = -sigma * stride * problem.coefficients(_curved(problem, z).astype(dtype)) @ X
        hessian = jnp.block([[hessian, border.T], [border, hessian[-1:, -1:]]])

    # A sample stands for `stride` rows each and misses what fewer rows than that hold. Even the
    # full Hessian is singular along the intercept while no row is curved.
    unseen = sigma * problem.weight.max() * (stride - 1 + 1e-9 * (problem.penalty.ridge == 0))
    diagonal = jnp.column_stack(
        [
            penalty_curvature + unseen * spectrum.variances[None],
            jnp.full(
                (outputs, 1 + problem.loss.has_rho), 1e-3 * sigma * problem.weight.max(), dtype
            ),
        ]
    ).ravel()
    diagonal += 32 * jnp.finfo(dtype).eps * jnp.diagonal(hessian)
    hessian += jnp.diag(jnp.where(diagonal > 0, diagonal, 1))
    factor = jax.lax.linalg.cholesky(hessian, symmetrize_input=False)
    return lambda g: jax.scipy.linalg.cho_solve((factor, True), g.ravel()).reshape(g.shape)


def _curved(problem: Problem, z: Array) -> Array:
    """Mark the multipliers that move when their violations do."""
    uneven = jnp.broadcast_to(jnp.arange(1, len(z) + 1, dtype=z.dtype)[:, None] ** 2, z.shape)
    return jax.jvp(problem.loss.project, (z,), (uneven,))[1] != 0


def _copies(chosen: Array, squares: Array, capacity: int) -> Array:
    """Split long rows into lighter copies, so many that a sample of the chosen cannot miss them.

    A few rows with a missing-value code hold nearly all the curvature along their feature.
    """
    enough = 2 * jnp.maximum((chosen.sum(dtype=jnp.int32) - 1) // capacity, 0) + 1
    return (squares / (OUTLYING * squares.mean())).astype(jnp.int32).clip(1, enough)


def _sample(copies: Array, capacity: int) -> tuple[Array, Array]:
    """Return evenly spaced copies of rows, padded with numbers past the end, and their spacing."""
    rank = jnp.cumsum(copies, dtype=jnp.int32)
    stride = jnp.maximum(rank[-1].astype(jnp.float32) / capacity, 1)
    wanted = (jnp.arange(capacity, dtype=jnp.float32) * stride).astype(jnp.int32) + 1
    return jnp.searchsorted(rank, wanted), stride
