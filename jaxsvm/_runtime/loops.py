"""Loops of tiny steps, written so that XLA's CPU compiler makes plain machine loops of them."""

import re
from collections.abc import Callable
from functools import reduce, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental.serialize_executable import serialize
from jax.experimental.xla_metadata import set_xla_metadata
from jax.stages import Compiled

VECTOR = 16
"""The float32 numbers in the widest vector register."""
MOST_STRETCHES = 64
"""The most slices that `folded` spells out. More would only lengthen the compile."""


def at(array: Array, *index: Array | int) -> Array:
    """Return `array[index]`, without the cost of allowing negative indices."""
    rest = array.shape[len(index) :]
    sizes = (1,) * len(index) + rest
    starts = _starts(array, index)
    return lax.dynamic_slice(array, starts, sizes, allow_negative_indices=False).reshape(rest)


def put(array: Array, value: Array, *index: Array | int) -> Array:
    """Set `array[index]`. It happens in place if the same pass of a loop reads only afterwards."""
    value = lax.expand_dims(value, range(len(index)))
    starts = _starts(array, index)
    return lax.dynamic_update_slice(array, value, starts, allow_negative_indices=False)


def pick(array: Array, indices: Array) -> Array:
    """Return `array[indices]`, without the cost of allowing invalid indices."""
    return array.at[indices].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _starts(array: Array, index: tuple[Array | int, ...]) -> list[Any]:
    starts = index + (0,) * (array.ndim - len(index))
    return [np.uint32(i) if isinstance(i, int) else i.astype(np.uint32) for i in starts]


def folded(combine: Callable[[Array, Array], Array], values: Array) -> Array:
    """Shorten a vector by combining its stretches entry by entry. XLA's reductions are scalar."""
    size = VECTOR * -(-len(values) // (VECTOR * MOST_STRETCHES))
    size = size // 2 if len(values) % size == size // 2 else size
    whole = len(values) // size * size
    if not whole:
        return values
    short = reduce(combine, [values[start : start + size] for start in range(0, whole, size)])
    return jnp.concatenate([short, values[whole:]])


def one_kernel(loop: Callable[..., Any]) -> Callable[..., Any]:
    """Have XLA compile a loop as one kernel. With a kernel for each operation it is 5× slower.

    XLA does not document this mark, and may decline it: `check_marks` tells. Inside the loop there
    must be no scatter, sort or long reduction, and of any two operations on arrays of 256 KB or
    more, one must need the other's result. The loop's last result must be floating point.

    The loop must read all of its last argument. It may then update that in place.
    """

    @jax.jit
    def whole_loop(*args: Any) -> tuple[Array, Any]:
        # XLA aborts on a kernel that leaves an argument unread, so one result reads the others.
        # If it read what the loop updates, XLA would copy that in every call.
        corners = [leaf[(0,) * leaf.ndim] for leaf in jax.tree.leaves(args[:-1])]
        return jnp.isnan(jnp.array(corners, jnp.float32)).any(), loop(*args)

    @wraps(loop)
    def marked(*args: Any) -> Any:
        unsound, result = whole_loop(*args)
        unsound = set_xla_metadata(unsound, xla_cpu_small_call="true", inlineable="false")
        (*others, last), structure = jax.tree.flatten(result)
        return jax.tree.unflatten(structure, [*others, jnp.where(unsound, jnp.nan, last)])

    return marked


class MarkDeclined(Exception):
    """XLA did not compile a loop of `one_kernel` as one kernel."""


def check_marks(executable: Compiled) -> Compiled:
    """Return an executable, or raise `MarkDeclined` unless each marked loop is a kernel in it."""
    text = executable.as_text() or ""
    if "whole_loop" not in text or not _on_cpu(executable):  # the mark means nothing elsewhere
        return executable
    code = serialize(executable)[0]

    def held(call: bytes) -> bool:
        # Either a step of the kind "kernel" has the call's name, or no step has: then the name is
        # only in the program's text, and the call lies inside the kernel of an outer loop.
        name = bytes([len(call)]) + call
        return code.count(name) == 1 or bool(
            re.search(rb"kernel\x12.\n" + re.escape(name), code, re.S)
        )

    calls = re.findall(rb"%([\w.]*whole_loop[\w.]*) = [^\n]* call\(", text.encode())
    if not calls or not all(map(held, calls)):
        raise MarkDeclined
    return executable


def _on_cpu(executable: Compiled) -> bool:
    first, *_ = jax.tree.leaves(executable.output_shardings)
    return all(device.platform == "cpu" for device in first.device_set)
