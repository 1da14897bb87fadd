"""Compiled programs, of which only the most recently used are kept.

`jax.jit` keeps thousands for each function. A solver's takes some 10 MB and 200 memory maps, and
Linux allows a process 65,530 maps: too few for some hundred fits of different shapes.
"""

import threading
from collections.abc import Callable
from functools import lru_cache, wraps
from typing import Any

import jax

KEPT = 192

_lock = threading.Lock()


def compiled(function: Callable[..., Any], **compiler_options: Any) -> Callable[..., Any]:
    """Like `jax.jit`, for a function whose keyword arguments are static."""
    options = tuple(compiler_options.items())

    @wraps(function)
    def call(*args: Any, **static: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        shapes = tuple(getattr(leaf, "shape", ()) for leaf in leaves)
        with _lock:  # so that threads share one program, and JAX compiles it once
            program = _program(function, structure, shapes, tuple(static.items()), options)
        return program(*leaves)

    return call


@lru_cache(KEPT)
def _program(
    function: Callable[..., Any], structure: Any, shapes: Any, static: Any, options: Any
) -> Callable[..., Any]:
    """Return a new function for these shapes alone. JAX frees its programs along with it."""

    def program(*leaves: Any) -> Any:
        return function(*structure.unflatten(leaves), **dict(static))

    program.__name__ = function.__name__
    return jax.jit(program, compiler_options=dict(options))
