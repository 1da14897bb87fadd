"""A model's scores inside the caller's `jit`, `grad` or `vmap`, where float32 is the rule."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import DTypeLike

from jaxsvm._core import traced
from jaxsvm._core.kernels import Kernel
from jaxsvm._core.operators import Dense
from jaxsvm._runtime.precision import in_float64

if TYPE_CHECKING:
    from jaxsvm._api.model import Model


def is_traced(tree: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def check_unrounded(model: Model) -> None:
    """Refuse a model that needs float64, once JAX has rounded its arrays."""
    if not model.needs_float64:
        return
    rounded = getattr(model.bias, "dtype", np.float64) != np.float64
    if rounded or (is_traced(model) and not jax.enable_x64.value):
        raise ValueError(
            "JAX has rounded this model to float32, and its scores need float64: work under "
            "jax.enable_x64(True), or let your function close over the model"
        )


def check_labels_fit(classes: np.ndarray) -> None:
    """Refuse labels that a JAX array cannot hold. It would wrap large integers silently."""
    if classes.dtype.kind not in "biuf":
        raise ValueError("JAX cannot hold these labels: take decision_function out of it instead")
    narrowed = classes.astype(jax.dtypes.canonicalize_dtype(classes.dtype))
    if ((narrowed != classes) & (classes % 1 == 0)).any():
        raise ValueError("these labels need 64 bits: work under jax.enable_x64(True)")


def traced_outputs(model: Model, X: Any) -> Array:
    """Return the raw scores of a JAX array or sparse matrix, shape (outputs, rows)."""
    if not (model.needs_float64 or (model.double and model.kernel is not None)):
        return _outputs(model, None, X).T
    exact = partial(_outputs, model, np.float64)
    if jax.enable_x64.value:
        return exact(X).T
    if is_traced(model):  # it is rounded already
        return _outputs(model, None, X).T
    if isinstance(X, Array) and jnp.issubdtype(X.dtype, jnp.floating):
        return _differentiable_in_float64(exact, X).T
    rough = _outputs(model, None, X)  # which gives sparse rows their derivative
    return (_rounded(exact, X) + (rough - jax.lax.stop_gradient(rough))).T


def _outputs(model: Model, dtype: DTypeLike | None, X: Any) -> Array:
    """Return the raw scores in a precision, by default that of X. Shape (rows, outputs)."""
    # JAX remembers in which precision it first converted a NumPy array, so it gets new views.
    model = jax.tree.map(lambda leaf: leaf[...] if isinstance(leaf, np.ndarray) else leaf, model)
    if not X.shape[0] or (model.kernel is not None and not len(model.support)):
        return jnp.broadcast_to(jnp.asarray(model.bias), (X.shape[0], jnp.size(model.bias)))
    rows = traced.as_rows(X, dtype)
    if model.scaling is not None:
        rows = _scaled(rows, *model.scaling)
    if model.polynomial is not None:
        with jax.default_matmul_precision("highest"):
            return model.polynomial.scores(rows.dense())
    kernel, vectors = model.kernel or Kernel("linear"), None
    if kernel.kind == "precomputed":
        rows = Dense(rows.dense()[:, model.support])
    elif model.support_vectors is not None:
        vectors = traced.as_rows(model.support_vectors, dtype)
    terms: Any = model.dual_coef if model.weights is None else model.weights
    return traced.outputs(rows, kernel, vectors, terms, jnp.asarray(model.bias)).T


def _scaled(rows: traced.Rows, shift: np.ndarray, factor: np.ndarray) -> traced.Rows:
    """Return scaled rows. Sparse ones stay sparse where the shift is known to be 0."""
    if isinstance(rows, Dense) or is_traced(shift) or np.any(np.asarray(shift)):
        return Dense((rows.dense() - shift[None]) * factor[None])
    return traced.times_columns(rows, jnp.asarray(factor))


def _rounded(function: Callable[[Any], Array], X: Any) -> Array:
    return in_float64(lambda X: function(X).astype(np.float32), X)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def _differentiable_in_float64(function: Callable[[Array], Array], X: Array) -> Array:
    """Apply a function that treats each row by itself. Its derivatives are in float64 too."""
    return _rounded(lambda X: function(X.astype(np.float64)), X)


@_differentiable_in_float64.defjvp
def _differentiate(
    function: Callable[[Array], Array], primals: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    def jacobians(X: Array) -> Array:
        """Return that of each row, shape (rows, …, features)."""
        return jnp.moveaxis(jax.jacrev(lambda X: function(X).sum(axis=0))(X), -2, 0)

    slopes = _differentiable_in_float64(jacobians, *primals)
    change = jnp.einsum(
        "n...d,nd->n...", slopes, tangents[0].astype(np.float32), precision="highest"
    )
    return _differentiable_in_float64(function, *primals), change
