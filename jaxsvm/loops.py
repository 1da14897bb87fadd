"""Loops of tiny steps, written so that XLA's CPU compiler makes plain machine loops of them."""

from collections.abc import Callable
from functools import reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.xla_metadata import set_xla_metadata

from jaxsvm.pytrees import Leaf


def at(array: Array, *index: Leaf) -> Array:
    """Return `array[index]`, without the cost of allowing negative indices."""
    rest = array.shape[len(index) :]
    sizes = (1,) * len(index) + rest
    starts = _starts(array, index)
    return lax.dynamic_slice(array, starts, sizes, allow_negative_indices=False).reshape(rest)


def put(array: Array, value: Array, *index: Leaf) -> Array:
    """Set `array[index]`. It happens in place if the same pass of a loop reads only afterwards."""
    value = lax.expand_dims(value, range(len(index)))
    starts = _starts(array, index)
    return lax.dynamic_update_slice(array, value, starts, allow_negative_indices=False)


def _starts(array: Array, index: tuple[Leaf, ...]) -> list[Leaf]:
    starts = index + (0,) * (array.ndim - len(index))
    return [np.uint32(i) if isinstance(i, int) else i.astype(np.uint32) for i in starts]


def folded(combine: Callable[[Array, Array], Array], values: Array) -> Array:
    """Combine up to 32 stretches of a vector, entry by entry. XLA's own reductions are scalar."""
    size = 32 * -(-len(values) // 1024)
    whole = len(values) // size * size
    if not whole:
        return values
    short = reduce(combine, [values[start : start + size] for start in range(0, whole, size)])
    return jnp.concatenate([short, values[whole:]])


def lane_by_lane(loop: Callable[..., tuple[Array, ...]]) -> Callable[..., tuple[Array, ...]]:
    """Compile a loop as one kernel, which `vmap` runs for each lane at the lane's own pace.

    The loop must return two or more arrays, of which the last is floating point.
    """

    @jax.jit
    def whole(*args: Any) -> tuple[Array, ...]:
        # XLA aborts on a kernel that leaves an argument unread, so the last result reads them all.
        *others, last = loop(*args)
        corners = jnp.array([leaf[(0,) * leaf.ndim] for leaf in jax.tree.leaves(args)], last.dtype)
        return *others, jnp.where(jnp.isnan(corners).any(), jnp.nan, last)

    def kernel(*args: Any) -> tuple[Array, ...]:
        # Without this mark each operation is dispatched by itself, which takes ten times as long.
        first, *others = whole(*args)
        return set_xla_metadata(first, xla_cpu_small_call="true", inlineable="false"), *others

    return jax.custom_batching.sequential_vmap(kernel)
