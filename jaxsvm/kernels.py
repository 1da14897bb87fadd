"""Kernels, in two parts: a table of distances or products, and a function of each entry.

The table does not depend on gamma, so one serves a whole grid.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from jaxsvm.pytrees import Leaf, pytree, static

KernelFunction = Callable[[Array, Array], Array]


@pytree
class Kernel:
    """exp(−gamma ‖x − z‖²), (gamma x·z + coef0)^degree, x·z, a given matrix, or a function."""

    kind: str | KernelFunction = static()
    gamma: Leaf = 1.0
    coef0: Leaf = 0.0
    degree: int = static(default=3)

    @property
    def proven(self) -> bool:
        """Whether its kind makes the kernel positive semidefinite."""
        return self.kind in ("linear", "rbf") or (self.kind == "poly" and self.coef0 >= 0)

    def afresh(self) -> "Kernel":
        """Return a kernel that JAX traces anew. What a function reads may have changed."""
        return replace(self, kind=partial(self.kind)) if callable(self.kind) else self

    def grain(self, terms: int, mean_square: Leaf) -> Leaf:
        """Estimate the rounding error of the values, relative to eps × their typical size.

        Args:
            terms: How many terms are summed in an inner product.
            mean_square: The mean squared length of the rows.
        """
        gains = {"rbf": self.gamma * mean_square, "poly": self.degree, "precomputed": 0}
        gain = 1 if callable(self.kind) else gains.get(self.kind, 1)
        return (4 + gain**2 * min(max(terms / 16, 1), 64)) ** 0.5

    def table(self, A: Array, B: Array, squares: tuple[Array, Array]) -> Array:
        """Return the table between two sets of dense rows, given their squared lengths."""
        if callable(self.kind):
            with jax.default_matmul_precision("highest"):
                rows = jax.vmap(jax.vmap(self.kind, (None, 0)), (0, None))(A, B)
            return rows.reshape(len(A), len(B)).astype(A.dtype)
        products = jnp.einsum("ad,bd->ab", A, B, precision="highest")
        return self.table_from_products(products, *squares)

    def table_from_products(self, products: Array, squares_a: Array, squares_b: Array) -> Array:
        """Return the table from the rows' inner products and squared lengths."""
        if self.kind != "rbf":
            return products
        squares = squares_a[:, None] + squares_b[None, :]
        distances = squares - 2 * products
        return jnp.where(distances > 2 * jnp.finfo(products.dtype).eps * squares, distances, 0)

    def values(self, table: Array) -> Array:
        """Return the kernel's values from its table."""
        if self.kind == "rbf":
            return jnp.exp(-self.gamma * table)
        if self.kind == "poly":
            return (self.gamma * table + self.coef0) ** self.degree
        return table

    def matrix(self, A: Array, B: Array) -> Array:
        """Return the kernel's values between two sets of dense rows."""
        if self.kind == "rbf":  # distances from inner products cancel unless the rows are centred
            centre = jax.lax.stop_gradient(B.mean(axis=0, keepdims=True))
            A, B = A - centre, B - centre
        return self.values(self.table(A, B, (jnp.sum(A**2, axis=1), jnp.sum(B**2, axis=1))))
