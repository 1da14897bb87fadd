"""Euclidean projections on the sets where multipliers live."""

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike


def project_box(z: Array, lower: ArrayLike, upper: ArrayLike) -> Array:
    """Clip z. Unlike `jnp.clip`, the derivative on a bound is that of the bound."""
    return jnp.where(z <= lower, lower, jnp.where(z >= upper, upper, z))


def project_capped_simplex(z: Array, total: ArrayLike) -> Array:
    """Project each column of z on {α ≥ 0, Σα ≤ total}, by Michelot's algorithm (1986)."""

    def threshold(z: Array, total: ArrayLike, kept: Array) -> Array:
        excess = jnp.where(kept, z, 0).sum(axis=0, keepdims=True) - total
        count = kept.sum(axis=0, keepdims=True, dtype=z.dtype)
        return jnp.where(excess > 0, excess / jnp.maximum(count, 1), 0)

    def drop(carry: tuple[Array, Array]) -> tuple[Array, Array]:
        kept, _ = carry
        still = kept & (z >= threshold(z, total, kept))
        return still, (still != kept).any()

    kept, _ = lax.while_loop(lambda carry: carry[1], drop, (z > 0, jnp.array(True)))
    return jnp.where(kept, project_box(z - threshold(z, total, kept), 0, jnp.inf), 0)


@jax.jit
def project_balanced(z: Array, y: Array, upper: ArrayLike) -> Array:
    """Project z on {0 ≤ α ≤ upper, y·α = 0}, for labels y = ±1.

    The result is clip(z − t·y) for the t that balances it. The imbalance falls with t along a
    broken line, so Newton's method inside a shrinking bracket ends on the exact root.

    Example:
        >>> project_balanced(jnp.array([3.0, 1.0]), jnp.array([1.0, -1.0]), jnp.inf).tolist()
        [2.0, 2.0]
    """

    def imbalance(t: Array) -> Array:
        return jnp.sum(y * project_box(z - t * y, 0, upper))

    def narrow(carry: tuple[Array, ...]) -> tuple[Array, ...]:
        t, low, high, _ = carry
        value, slope = jax.jvp(imbalance, (t,), (jnp.ones_like(t),))
        low, high = jnp.where(value >= 0, t, low), jnp.where(value <= 0, t, high)
        newton = t - value / slope
        following = jnp.where((low < newton) & (newton < high), newton, (low + high) / 2)
        rounding = jnp.finfo(z.dtype).eps * reach
        moving = (jnp.abs(value) > rounding * jnp.abs(slope)) & (high - low > 2 * rounding)
        return jnp.where(moving, following, t), low, high, moving

    reach = jnp.abs(z).max()
    start: tuple[Array, ...] = (jnp.zeros_like(reach), -reach, reach, jnp.array(True))
    return project_box(z - lax.while_loop(lambda carry: carry[3], narrow, start)[0] * y, 0, upper)
