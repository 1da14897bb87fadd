"""How far rounding can move a model's scores and a dual point's weights.

A sum of m products is off by at most m·eps times the sum of their sizes, in whatever order it is
taken (Higham, 2002, section 3.1). Cauchy–Schwarz bounds those sizes from the length of every row.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm.features import Rows
from jaxsvm.programs import compiled
from jaxsvm.pytrees import Leaf, pytree

EPS = float(np.finfo(np.float64).eps)


@pytree
class Magnitudes:
    """The sizes in the data that rounding scales with.

    Attributes:
        rows: The length of each row, with each feature in units of its `columns`. With a kernel,
            any lengths whose products bound its values. Shape (rows,).
        columns: The root mean square of each feature. Empty with a kernel.
        error: The relative error of the entries: of features as stored, or of a kernel's values.
        offset: What was subtracted from each feature, which the user's intercept must undo.
        level: What was subtracted from the targets.
    """

    rows: Leaf
    columns: Leaf
    error: Leaf
    offset: Leaf = 0.0
    level: Leaf = 0.0

    def linear_scores(self, weights: Array) -> Array:
        """Bound the float64 error of W Xᵀ for each row. Weights have shape (outputs, features)."""
        terms = weights.shape[1] + 2
        size = jnp.linalg.norm(weights * self.columns[None], axis=1).max()
        shift = jnp.abs(weights * jnp.reshape(self.offset, (1, -1))).sum(axis=1).max()
        return (self.error + terms * EPS) * size * self.rows + terms * EPS * shift

    def kernel_scores(self, coefficients: Array) -> Array:
        """Bound the float64 error of c K for each row. Coefficients have shape (outputs, rows)."""
        terms = jnp.sum(coefficients != 0, axis=1).max() + 2
        return (self.error + terms * EPS) * self.length(coefficients).max() * self.rows

    def adjoint(self, coefficients: Array) -> Array:
        """Bound the float64 error of c X, shape (outputs, features)."""
        terms = jnp.sum(coefficients != 0, axis=1).max() + 2
        sizes = jnp.linalg.norm(coefficients, axis=1, keepdims=True) * len(self.rows) ** 0.5
        return (self.error + 2 * terms * EPS) * sizes * self.columns[None]

    def length(self, coefficients: Array) -> Array:
        """Bound the length of Σ cᵢxᵢ for each output."""
        return jnp.abs(coefficients) @ self.rows

    def typical(self, weights: Array, coefficients: Array | None) -> Array:
        """Estimate a score's usual error, over eps. This steers a solver, and proves nothing."""
        if coefficients is not None:
            return jnp.linalg.norm(coefficients * self.rows[None]) * self.rows.mean()
        return jnp.linalg.norm(weights * self.columns[None]) / len(weights) ** 0.5


@compiled
@jax.default_matmul_precision("highest")
def measure(features: Rows) -> Magnitudes:
    """Measure every one of some explicit rows, which were rounded once to their precision."""
    limits = jnp.finfo(features.matrix.dtype)
    mean_squares = features.squares(axis=0) / features.shape[0] + limits.tiny  # for what underflows
    rows = jnp.sqrt(1 + features.squares(axis=1, factors=1 / mean_squares))
    return Magnitudes(rows, jnp.sqrt(mean_squares), jnp.asarray(limits.eps, rows.dtype))
