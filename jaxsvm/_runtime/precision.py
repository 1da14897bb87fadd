"""Float64 inside a caller's float32 trace.

`jax.enable_x64` is a scope, but `vmap` and the lowering run after it has ended, and then silently
truncate what was traced in it. So the function is lowered inside the scope, by `jax.export`, and
the caller's trace sees only a call.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
from jax import Array, lax

T = TypeVar("T")


def in_float64(function: Callable[..., T], *arguments: Any) -> T:
    """Call a function under `jax.enable_x64`, with no derivative.

    It may close over traced values. Its arguments and results must be in the caller's precision.
    """
    if jax.enable_x64.value:
        return lax.stop_gradient(function(*lax.stop_gradient(arguments)))
    with jax.enable_x64(True):
        traced, shapes = jax.make_jaxpr(function, return_shape=True)(*arguments)
    outer = {i: one for i, one in enumerate(traced.consts) if isinstance(one, jax.core.Tracer)}

    def flat(closed_over: dict[int, Array], leaves: list[Array]) -> list[Array]:
        constants = [closed_over.get(i, one) for i, one in enumerate(traced.consts)]
        return jax.core.eval_jaxpr(traced.jaxpr, constants, *leaves)

    results = _lowered(flat)(*lax.stop_gradient((outer, jax.tree.leaves(arguments))))
    return jax.tree.structure(shapes).unflatten(results)


def _lowered(function: Callable[..., list[Array]]) -> Callable[..., list[Array]]:
    @jax.custom_batching.custom_vmap
    def call(*arguments: Any) -> list[Array]:
        shapes = jax.tree.map(lambda one: jax.ShapeDtypeStruct(one.shape, one.dtype), arguments)
        platforms = dict.fromkeys([jax.export.default_export_platform(), "cpu"])
        with jax.enable_x64(True):
            exported = jax.export.export(jax.jit(function), platforms=list(platforms))(*shapes)
        return exported.call(*arguments)

    @call.def_vmap
    def batched(size: int, mapped: list[Any], *arguments: Any) -> tuple[list[Array], list[bool]]:
        axes = jax.tree.map(lambda one: 0 if one else None, tuple(mapped))
        results = _lowered(jax.vmap(function, axes, axis_size=size))(*arguments)
        return results, [True] * len(results)

    return call
