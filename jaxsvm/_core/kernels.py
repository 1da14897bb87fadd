"""Kernels: their values, and how far rounding can move those."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._core.operators import Gram, Operator
from jaxsvm._core.pytrees import Scalar, pytree, static
from jaxsvm._core.roundoff import UNIT, Magnitudes

KernelFunction = Callable[[Array, Array], Array]

FORMULAS: dict[str, tuple[str, ...]] = {
    "linear": (),
    "rbf": ("gamma",),
    "poly": ("degree", "gamma", "coef0"),
    "sigmoid": ("gamma", "coef0"),
}
"""The kernels whose values follow from the rows' inner products, and the numbers that each has."""
NAMED_KERNELS = *FORMULAS, "precomputed"
FAR = 256
"""A row is far where gamma × its squared distance from the centre exceeds this. Between two far
rows, ‖x‖² + ‖z‖² − 2x·z cancels. If either is near, the kernel's error is bounded."""
FAR_ROWS = 32
"""So many far rows have their differences taken at once."""
MIRRORED_WIDTH, STRIPS = 256, 4
"""From this width, mirroring a product is quicker than taking it. It goes by so many strips."""


@pytree
class Kernel:
    """exp(−gamma ‖x − z‖²), a power or tanh of gamma x·z + coef0, x·z, a matrix or a function."""

    kind: str | KernelFunction = static()
    gamma: Scalar = 1.0
    coef0: Scalar = 0.0
    degree: int = static(default=3)

    @property
    def proven(self) -> bool:
        """Whether its kind makes the kernel positive semidefinite."""
        return self.kind in ("linear", "rbf") or (self.kind == "poly" and bool(self.coef0 >= 0))

    @property
    def indefinite(self) -> Any:
        """Whether its kind makes the kernel count as indefinite, even after centring."""
        if self.kind == "poly" and self.degree > 1:
            return self.coef0 < 0
        return self.kind == "sigmoid"

    def afresh(self) -> Kernel:
        """Return a kernel that JAX traces anew. What a function reads may have changed."""
        return replace(self, kind=partial(self.kind)) if callable(self.kind) else self

    def matrix(self, A: Array, B: Array, near: bool = False) -> Array:
        """Return the values between two sets of dense rows, shape (len(A), len(B)).

        With `near`, the caller vouches that one of the sets has no row `FAR` from the origin.
        """
        if callable(self.kind):
            with jax.default_matmul_precision("highest"):
                rows = jax.vmap(jax.vmap(self.kind, (None, 0)), (0, None))(A, B)
            return rows.reshape(len(A), len(B)).astype(A.dtype)
        if self.kind == "rbf" and not near:
            return jnp.exp(-self.gamma * _distances(A, B, lax.stop_gradient(FAR / self.gamma)))
        return self.from_products(_products(A, B), jnp.sum(A**2, axis=1), jnp.sum(B**2, axis=1))

    def from_products(self, products: Array, squares_a: Array, squares_b: Array) -> Array:
        """Return the values, given the rows' inner products and squared lengths."""
        if self.kind == "rbf":
            return jnp.exp(-self.gamma * _from_products(products, squares_a, squares_b))
        if self.kind == "poly":
            return (self.gamma * products + self.coef0) ** self.degree
        if self.kind == "sigmoid":
            return jnp.tanh(self.gamma * products + self.coef0)
        return products

    def magnitudes(self, squares: Any, terms: int) -> Magnitudes:
        """Bound the float64 values and their errors. It takes NumPy and JAX arrays alike.

        Args:
            squares: The rows' squared lengths, from the centre that `matrix` uses. For a function
                or a given matrix, any sizes s with k(x, z)² ≤ s(x) s(z), such as the diagonal.
            terms: How many terms an inner product has.
        """
        lengths, gains = abs(squares) ** 0.5, 0 * squares + 0.5
        if self.kind == "rbf":
            exponents = self.gamma * squares
            worst = squares.__array_namespace__().where(exponents.max() > FAR, 1.5 * FAR, exponents)
            lengths, gains = lengths**0, 2 * worst + 1
        elif self.kind == "poly":
            lengths = (self.gamma * squares + abs(self.coef0)) ** (self.degree / 2)
            gains *= self.degree
        elif self.kind == "sigmoid":
            lengths = (self.gamma * squares + abs(self.coef0)).clip(max=1) ** 0.5
        elif self.kind != "linear":  # whatever its float64 values are, they are the kernel
            gains *= 0
        return Magnitudes(lengths, None, (terms + 6) * UNIT * gains)


@pytree
class KernelRows(Operator):
    """Dense rows whose kernel matrix is yet to be computed. `near` is as for `Kernel.matrix`."""

    kernel: Kernel
    rows: Array
    near: bool = static()

    def stored(self) -> Gram:
        if self.rows.shape[1] < MIRRORED_WIDTH or not self.near:
            return Gram(self.kernel.matrix(self.rows, self.rows, self.near))
        squares = jnp.sum(self.rows**2, axis=1)
        return Gram(self.kernel.from_products(_mirrored_products(self.rows), squares, squares))


def numbers_of(kind: object) -> tuple[str, ...]:
    """Return the names of a kernel's numbers. A matrix or a function has none."""
    return FORMULAS.get(kind, ()) if isinstance(kind, str) else ()


def contrast(matrix: Any) -> Any:
    """Return the share of a kernel matrix that is not one constant."""
    diagonal, mean = matrix.diagonal().mean(), matrix.mean()
    size = abs(diagonal).clip(min=abs(mean))
    return (diagonal - mean + (size == 0)) / (size + (size == 0))


def excess(matrix: Any) -> Any:
    """Return how far the entries exceed √|Kᵢᵢ Kⱼⱼ|, which a semidefinite matrix's never do."""
    lengths = abs(matrix.diagonal()) ** 0.5
    return (abs(matrix) - lengths[:, None] * lengths[None]).max().clip(min=0)


def _products(A: Array, B: Array) -> Array:
    return jnp.einsum("ad,bd->ab", A, B, precision="highest")


def _mirrored_products(A: Array) -> Array:
    """Return A Aᵀ from little more than its upper triangle."""
    size, places = -(-len(A) // STRIPS), jnp.arange(len(A))
    starts = range(0, len(A), size)
    strips = [jnp.pad(_products(A[i : i + size], A[i:]), ((0, 0), (i, 0))) for i in starts]
    upper = jnp.concatenate(strips)
    return jnp.where(places[:, None] <= places[None], upper, upper.T)


def _from_products(products: Array, squares_a: Array, squares_b: Array) -> Array:
    """Return squared distances. What is within rounding of 0 is 0."""
    squares = squares_a[:, None] + squares_b[None, :]
    distances = squares - 2 * products
    return jnp.where(distances < 2 * jnp.finfo(products.dtype).eps * squares, 0, distances)


@jax.custom_jvp
def _distances(A: Array, B: Array, far: Array) -> Array:
    """Return squared distances: from differences for far rows, and else from a fast product."""
    a, b = centred(A, B)
    squares_a, squares_b = jnp.sum(a**2, axis=1), jnp.sum(b**2, axis=1)
    chosen = (squares_a > far) & (squares_b > far).any()
    (rows,) = jnp.nonzero(chosen, size=len(A) + FAR_ROWS, fill_value=len(A))

    def add_feature(total: Array, columns: tuple[Array, Array]) -> tuple[Array, None]:
        return total + (columns[0][:, None] - columns[1][None]) ** 2, None

    def mend(block: Array, distances: Array) -> Array:
        own = lax.dynamic_slice_in_dim(rows, block * FAR_ROWS, FAR_ROWS)
        zeros, columns = jnp.zeros_like(distances, shape=(FAR_ROWS, len(B))), (A[own].T, B.T)
        return distances.at[own].set(
            lax.scan(add_feature, zeros, columns, unroll=8)[0], mode="drop"
        )

    start = _from_products(_products(a, b), squares_a, squares_b)
    return lax.fori_loop(0, -(-chosen.sum() // FAR_ROWS), mend, start)


@_distances.defjvp
def _differentiate(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    (a, b), (da, db) = centred(*primals[:2]), tangents[:2]
    own = jnp.sum(a * da, axis=1)[:, None] + jnp.sum(b * db, axis=1)[None]
    return _distances(*primals), 2 * (own - _products(da, b) - _products(a, db))


def centred(A: Array, B: Array) -> tuple[Array, Array]:
    """Subtract the row of B that is nearest to their mean: outliers move a mean, but not that."""
    centre = B[jnp.abs(B - B.mean(axis=0, keepdims=True)).sum(axis=1).argmin()][None]
    return A - centre, B - centre
