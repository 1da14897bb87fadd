"""The three textbook SVM objectives, and the pieces that they and the solvers are made of.

A violation is how far a row falls short of its margin. It is affine in the scores, and a loss is
the sum of its positive parts.
"""

from functools import partial

import jax
import jax.numpy as jnp
from jax import Array
from jax.nn import relu
from jax.typing import ArrayLike

_dot = partial(jnp.matmul, precision="highest")


def binary_violations(scores: Array, y: ArrayLike) -> Array:
    """Return 1 − y·s for labels y = ±1."""
    return 1 - scores * y


def multiclass_violations(scores: Array, y: ArrayLike, delta: ArrayLike) -> Array:
    """Return sₖ − s_y + delta for each wrong class k, and 0 for y. Shapes are (classes, rows)."""
    own = jnp.arange(len(scores))[:, None] == jnp.asarray(y)[None, :]
    own_score = jnp.where(own, scores, 0).sum(axis=0, keepdims=True)
    return jnp.where(own, 0, scores - own_score + delta)


def hinge(violations: Array, squared: bool = False) -> Array:
    """Return each row's loss Σ max(0, r), from violations of shape (constraints, rows)."""
    return (relu(violations) ** 2 if squared else relu(violations)).sum(axis=0)


def l2_penalty(weights: Array) -> Array:
    """Return ½‖w‖²."""
    return jnp.sum(weights**2) / 2


def primal(penalty: ArrayLike, losses: Array, prices: ArrayLike) -> Array:
    """Return the penalty plus each row's loss at its price."""
    return jnp.add(penalty, jnp.sum(prices * losses))


def dual(alpha: Array, squared_norm: Array) -> Array:
    """Return Σα − ½‖w‖², given ‖w‖² for w = Σ αᵢyᵢxᵢ."""
    return alpha.sum() - squared_norm / 2


@jax.jit
def dual_objective(alpha: Array, X: Array, y: Array) -> Array:
    """Return the dual of the binary SVM, Σα − ½‖Σ αᵢyᵢxᵢ‖², which is to be maximised.

    Args:
        alpha: The multipliers, shape (rows,).
        X: The data, shape (rows, features).
        y: The labels, ±1, shape (rows,).

    Example:
        >>> X, y = jnp.array([[1.0], [-1.0]]), jnp.array([1, -1])
        >>> float(dual_objective(jnp.array([0.5, 0.5]), X, y))
        0.5
    """
    w = _dot(alpha * y, X)
    return dual(alpha, _dot(w, w))


@jax.jit
def soft_hinge_loss(params: tuple[Array, ArrayLike], X: Array, y: Array, C: ArrayLike) -> Array:
    """Return the soft-margin primal, ½‖w‖² + C Σ max(0, 1 − yᵢ(w·xᵢ + b)).

    Args:
        params: The weights w, shape (features,), and the intercept b.
        X: The data, shape (rows, features).
        y: The labels, ±1, shape (rows,).
        C: The price of one unit of violation.

    Example:
        >>> X, y = jnp.array([[1.0], [-1.0]]), jnp.array([1, -1])
        >>> float(soft_hinge_loss((jnp.array([0.5]), 0.0), X, y, C=2.0))
        2.125
    """
    w, b = params
    violations = binary_violations(_dot(X, w) + b, y)
    return primal(l2_penalty(w), hinge(violations[None]), C)


@jax.jit
def multiclass_hinge_loss(
    params: tuple[Array, ArrayLike],
    X: Array,
    y: Array,
    reg: ArrayLike,
    delta: ArrayLike = 1.0,
    squared: bool = False,
) -> Array:
    """Return the Weston–Watkins loss, meanᵢ Σ_{k≠yᵢ} max(0, sᵢₖ − sᵢyᵢ + delta) + ½ reg ‖W‖².

    Args:
        params: The weights W, shape (features, classes), and the intercepts b, so that s = XW + b.
        X: The data, shape (rows, features).
        y: The labels, 0 to classes − 1, shape (rows,).
        reg: The strength of the penalty.
        delta: The margin by which the right class must win.
        squared: Whether each violation is squared.

    Example:
        >>> W, X = jnp.array([[10.0, 20.0, -10.0]]), jnp.ones((1, 1))
        >>> float(multiclass_hinge_loss((W, 0.0), X, jnp.array([0]), reg=0.0))
        11.0
    """
    W, b = params
    violations = multiclass_violations((_dot(X, W) + b).T, y, delta)
    losses = jnp.where(squared, hinge(violations, squared=True), hinge(violations))
    return primal(reg * l2_penalty(W), losses, 1 / len(X))
