"""Keep the caller's meshes and debugging modes out of the work that the host drives."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import jax
import jax.dlpack
import numpy as np
from jax.extend.core import find_top_trace
from jax.sharding import AxisType, Mesh, NamedSharding

from jaxsvm._runtime.forks import check_not_forked

DLPACK_CPU = 1
DLPACK_PINNED = 3, 11
"""The host's memory, pinned for CUDA or ROCm. NumPy reads it, and JAX only with that backend."""

with jax.core.eval_context():
    _EAGER = find_top_trace(())


def tracing() -> bool:
    """Say whether the caller is inside `jit`, `grad`, `vmap` or another transformation."""
    return find_top_trace(()) is not _EAGER


@contextmanager
def isolated() -> Iterator[None]:
    """Inside, JAX has its usual settings. The precision and the default device stay the caller's.

    Solvers use NaN and infinity on purpose, choose their own mesh, and take NumPy arguments.
    """
    with (
        nullcontext() if tracing() else jax.set_mesh(None),
        jax.disable_jit(False),
        jax.debug_nans(False),
        jax.debug_infs(False),
        jax.transfer_guard("allow"),
        jax.numpy_rank_promotion("allow"),
        jax.numpy_dtype_promotion("standard"),
    ):
        yield


def adopted(array: Any) -> Any:
    """Return a device's array where it lies: as JAX's own, on a mesh that the compiler may manage.

    Anything else is returned as it is.
    """
    if not isinstance(array, jax.Array):
        return _from_dlpack(array) if _needs_dlpack(array) else array
    check_not_forked()
    sharding = array.sharding
    if not isinstance(sharding, NamedSharding) or AxisType.Explicit not in sharding.mesh.axis_types:
        return array
    mesh = Mesh(sharding.mesh.devices, sharding.mesh.axis_names)  # type: ignore[arg-type]
    return jax.device_put(array, NamedSharding(mesh, sharding.spec))


def _needs_dlpack(array: Any) -> bool:
    """Say whether this is another library's array that NumPy cannot read."""
    if not hasattr(array, "__dlpack_device__"):
        return False
    with suppress(TypeError):  # as Arrow raises for text
        on_host = array.__dlpack_device__()[0] in (DLPACK_CPU, *DLPACK_PINNED)
        return not on_host or not hasattr(array, "__array__")
    return False


def _from_dlpack(array: Any) -> jax.Array | np.ndarray:
    check_not_forked()
    try:
        if array.__dlpack_device__()[0] in DLPACK_PINNED:
            return np.from_dlpack(array)
        with jax.enable_x64(True):  # or float64 would be rounded
            return jax.dlpack.from_dlpack(array)
    except (BufferError, RuntimeError, TypeError) as error:
        raise ValueError(
            f"JAX cannot read this {type(array).__name__} where it lies: {error}. "
            "Make it contiguous and free of gradients, or move it to the host"
        ) from None
