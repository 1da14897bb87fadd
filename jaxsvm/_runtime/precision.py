"""Float64 inside a caller's float32 trace, and where it is not IEEE's.

`jax.enable_x64` is a scope, but `vmap` and the lowering run after it has ended, and then silently
truncate what was traced in it. So the caller's trace sees one primitive, whose rules for both
enter the scope again.
"""

from collections.abc import Callable, Sequence
from typing import Any

import jax
from jax import Array, lax
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

Flat = Callable[..., list[Array]]


def emulates_float64(device: Any) -> bool:
    """Say whether a device's float64 has other rounding, for which no proof's bound holds."""
    return bool(device.platform == "tpu")


def lowered_to_emulation() -> Array:
    """Say whether the program that is being traced ends up on such a device."""
    return lax.platform_dependent(tpu=lambda: True, default=lambda: False)


def in_float64[T](function: Callable[..., T], *arguments: Any) -> T:
    """Call a function under `jax.enable_x64`, with no derivative.

    It may close over traced values. Its arguments and results must be in the caller's precision.
    """
    with jax.enable_x64(True):
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    # The others stay inside, where a constant in float64 keeps its precision.
    outer = {i: one for i, one in enumerate(traced.consts) if isinstance(one, jax.core.Tracer)}
    inner = {i: one for i, one in enumerate(traced.consts) if i not in outer}
    places, jaxpr = list(outer), traced.jaxpr

    def flat(*leaves: Array) -> list[Array]:
        constants = inner | dict(zip(places, leaves, strict=False))
        ordered = [constants[i] for i in range(len(constants))]
        return jax.core.eval_jaxpr(jaxpr, ordered, *leaves[len(places) :])

    leaves = lax.stop_gradient([*outer.values(), *jax.tree.leaves(arguments)])
    results = _call.bind(*leaves, function=flat, results=tuple(traced.out_avals))
    return jax.tree.unflatten(jax.tree.structure(shapes), results)


def _run(*leaves: Array, function: Flat, results: Any) -> list[Array]:
    with jax.enable_x64(True):
        return function(*leaves)


def _lower(context: Any, *leaves: Any, function: Flat, results: Any) -> Any:
    with jax.enable_x64(True):
        return mlir.lower_fun(function, multiple_results=True)(context, *leaves)


def _batch(
    _: object, leaves: Sequence[Array], axes: Sequence[int | None], *, function: Flat, results: Any
) -> tuple[list[Array], Sequence[int | None]]:
    if all(axis is None for axis in axes):
        return _call.bind(*leaves, function=function, results=results), [None] * len(results)
    size = next(one.shape[axis] for one, axis in zip(leaves, axes, strict=True) if axis is not None)
    stacked = tuple(jax.core.ShapedArray((size, *one.shape), one.dtype) for one in results)
    mapped = jax.vmap(function, tuple(axes))
    return _call.bind(*leaves, function=mapped, results=stacked), [0] * len(results)


_call = Primitive("in_float64")
_call.multiple_results = True
_call.def_impl(_run)
_call.def_abstract_eval(lambda *leaves, function, results: results)
mlir.register_lowering(_call, _lower)
batching.fancy_primitive_batchers[_call] = _batch
