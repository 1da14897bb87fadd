"""Inner products as their leading directions and a residual: K = ZZᵀ + R."""

from typing import Self

import jax.numpy as jnp
from jax import Array

from jaxsvm._core.operators import Dense, Operator
from jaxsvm._core.pytrees import pytree

INDEFINITE = -1e-3
"""A matrix with a direction or a residual below this share of its largest is no kernel matrix."""


@pytree
class LowRank:
    """The Nyström approximation after one power step. It affects only speed, as R is exact.

    Attributes:
        factor: Z, shape (rows, rank).
        largest: The largest diagonal entry of K, or NaN if K is plainly not a kernel matrix.
        step_sizes: How far each row's multiplier may step, against the others. Long rows step less.
        residual_share: The trace of R over that of K.
    """

    factor: Dense
    largest: Array
    step_sizes: Array
    residual_share: Array

    @classmethod
    def of(cls, operator: Operator, rank: int) -> Self:
        diagonal = operator.diagonal()
        rows, limits = len(diagonal), jnp.finfo(diagonal.dtype)
        relative = (diagonal / diagonal.max().clip(min=limits.tiny)).clip(min=limits.eps)
        counted = (diagonal > 0) | ~(diagonal > 0).any()  # empty rows may only pad
        step_sizes = 1 / jnp.maximum(relative, jnp.exp(jnp.log(relative).mean(where=counted)) / 4)
        probes = jnp.eye(rows, dtype=diagonal.dtype)
        if rank < rows:
            probes = _probes(operator, rank, jnp.sqrt(step_sizes)[None])
        images = operator.inner(probes)
        values, vectors = jnp.linalg.eigh(images @ probes.T)
        clear = values > 16 * limits.eps * values[-1]
        factor = images.T @ (vectors * jnp.where(clear, values**-0.5, 0)[None])
        residual = diagonal - jnp.sum(factor**2, axis=1)
        lowest = jnp.minimum(values[0] / values[-1], residual.min() / diagonal.max())
        largest = jnp.where(lowest < INDEFINITE, jnp.nan, diagonal.max())
        return cls(Dense(factor), largest, step_sizes, residual.sum() / diagonal.sum())


def _probes(operator: Operator, rank: int, scales: Array) -> Array:
    """Return vectors that lean towards the leading directions, shape (rank, rows).

    Those are the directions of the rows times their scales, as the steps see them. Otherwise a few
    long rows would take up the rank, and leave what all others share to limit the steps.
    """
    rows = scales.size
    if operator.width is None:
        leaning = operator.matrix[jnp.arange(rank) * (rows // rank)]  # type: ignore[attr-defined]
    else:
        noise = jnp.sin(jnp.arange(rank * rows, dtype=scales.dtype).reshape(rank, rows) ** 2)
        leaning = operator.inner(noise * scales)
    return jnp.linalg.qr((leaning * scales).T)[0].T * scales
