"""Compiled programs: the most recently used in memory, and the package's own also on disk.

`jax.jit` keeps thousands for each function. A solver's takes some 10 MB and 200 memory maps, and
Linux allows a process 65,530 maps: too few for some hundred fits of different shapes.
"""

import threading
from collections.abc import Callable, Sequence
from functools import cache, lru_cache, wraps
from pathlib import Path
from typing import Any

import jax

from jaxsvm._runtime import store
from jaxsvm._runtime.fingerprints import fingerprint
from jaxsvm._runtime.hosts import default_devices
from jaxsvm._runtime.isolation import tracing
from jaxsvm._runtime.loops import check_marks

KEPT = 192
PLATFORM_OPTIONS: dict[str, dict[str, Any]] = {
    "cpu": {"xla_cpu_prefer_vector_width": 512},
    # Autotuning takes most of a GPU's compile time.
    "gpu": {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False},
}
"""The options for each platform. Any that XLA does not know are left out."""
CPU_OPTIONS: dict[str, dict[str, Any]] = {
    "arrays": {},
    # Where XLA still has its older emitters, they suit solvers, but slow kernel matrices down.
    "cells": {"xla_cpu_use_fusion_emitters": False},
    # XLA's newer matrix kernels take up to ten times as long over many rows of few features.
    "narrow": {
        "xla_cpu_use_fusion_emitters": False,
        "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE",
    },
    "slight": {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 0},
}
"""More options for each kind of work. Slight work does not repay optimising its code."""
_lock = threading.Lock()


def compiled(function: Callable[..., Any], work: str = "arrays") -> Callable[..., Any]:
    """Like `jax.jit`, for a function whose keyword arguments are static.

    `work` is a key of `CPU_OPTIONS`.
    """

    @wraps(function)
    def call(*args: Any, **static: Any) -> Any:
        leaves, structure = jax.tree.flatten(args)
        shapes = tuple([getattr(leaf, "shape", ()) for leaf in leaves])
        with _lock:  # so that threads share one program, and JAX compiles it once
            program = _program(function, structure, shapes, tuple(static.items()), work)
        return program(*leaves)

    return call


class Program:
    """A function of the leaves of arguments of some shapes. JAX frees its code along with it."""

    def __init__(
        self, function: Callable[..., Any], structure: Any, shapes: Any, static: Any, work: str
    ) -> None:
        self._description, self._work = (function, structure, shapes, static), work
        self.jitted: Any = jax.jit(self._flat())
        self._executables: dict[Any, Callable[..., Any]] = {}
        self._lock = threading.Lock()

    def __call__(self, *leaves: Any) -> Any:
        if _needs_jit():
            return self.jitted(*leaves)
        scope = jax.enable_x64.value, jax.default_device.value, jax.default_matmul_precision.value
        signature = *scope, *map(_kind, leaves)
        with self._lock:
            if (executable := self._executables.get(signature)) is None:
                executable = self._executables[signature] = self._executable(leaves)
        try:
            return executable(*leaves)
        except TypeError, ValueError:  # it assumes something of its arguments that no key holds
            with self._lock:
                executable = self._executables[signature] = self._executable(leaves, reuse=False)
            return executable(*leaves)

    def _flat(self) -> Callable[..., Any]:
        """Return a new function, of which JAX remembers nothing."""
        function, structure, _, static = self._description

        def flat(*leaves: Any) -> Any:
            return function(*structure.unflatten(leaves), **dict(static))

        flat.__name__ = function.__name__
        return flat

    def _executable(self, leaves: Sequence[Any], reuse: bool = True) -> Callable[..., Any]:
        """Load the code for arguments like these, or compile it and replace what is stored."""
        placed = {one for s in map(_sharding, leaves) if s for one in s.addressable_devices}
        device = min(placed, key=lambda one: one.id, default=None) or default_devices()[0]
        options = PLATFORM_OPTIONS.get(device.platform, {})
        options = options | (CPU_OPTIONS[self._work] if device.platform == "cpu" else {})
        alone = len(placed) <= 1 and jax.process_count() == 1
        entry = self._entry(leaves, device, options) if alone else None
        if entry is None:
            jitted = jax.jit(self.jitted.__wrapped__, compiler_options=_known(options, device))
            check_marks(jitted.lower(*leaves).compile())  # the call reuses this compile
            return jitted
        executable = (self._executables.get(entry) or store.load(entry, device)) if reuse else None
        if executable is None:
            jitted = jax.jit(self._flat(), compiler_options=_known(options, device))
            executable = store.compile_into(entry, jitted.lower(*leaves))
        self._executables[entry] = executable
        return executable

    def _entry(self, leaves: Sequence[Any], device: Any, options: dict[str, Any]) -> Path | None:
        if not jax.config.values["jax_enable_compilation_cache"]:
            return None
        types = [(str(one.dtype), one.weak_type) for one in map(jax.typeof, leaves)]
        formats = [repr(_format(leaf)) for leaf in leaves]
        key = fingerprint((self._description, types, formats, options), device)
        return store.entry(key) if key else None


_program = lru_cache(KEPT)(Program)


def _needs_jit() -> bool:
    """Say whether the call is in a transformation, a mesh or a mode that only `jit` follows."""
    config: Any = jax.config
    debugging = config.jax_disable_jit or config.jax_debug_nans or config.jax_debug_infs
    return tracing() or debugging or not jax.sharding.get_abstract_mesh().empty


def _kind(leaf: Any) -> Any:
    """Return what, besides its shape, an executable assumes of an argument."""
    if hasattr(leaf, "committed"):
        return leaf.dtype, getattr(leaf, "weak_type", False), _format(leaf)
    return (leaf.dtype, False, None) if hasattr(leaf, "dtype") else type(leaf)


def _format(leaf: Any) -> Any:
    """Return a committed array's sharding, and the layout of a matrix, which DLPack can change."""
    sharding = _sharding(leaf)
    return leaf.format if sharding and leaf.ndim > 1 else sharding


def _sharding(leaf: Any) -> Any:
    return leaf.sharding if getattr(leaf, "committed", False) else None


def _known(options: dict[str, Any], device: Any) -> dict[str, Any]:
    return {name: value for name, value in options.items() if _knows(device, name, value)}


@cache
def _knows(device: Any, option: str, value: Any) -> bool:
    """Say whether XLA takes an option. It rejects one that it has retired."""
    try:
        with jax.default_device(device):
            jax.jit(lambda x: x, compiler_options={option: value}).lower(0.0).compile()
    except jax.errors.JaxRuntimeError:
        return False
    return True
