"""Keep the caller's meshes and debugging modes out of the work that the host drives."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import jax
from jax.extend.core import find_top_trace
from jax.sharding import AxisType, Mesh, NamedSharding

from jaxsvm._runtime.forks import check_not_forked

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


def adopted(array: jax.Array) -> jax.Array:
    """Return the caller's array where it lies, but on a mesh whose axes the compiler may manage."""
    check_not_forked()
    sharding = array.sharding
    if not isinstance(sharding, NamedSharding) or AxisType.Explicit not in sharding.mesh.axis_types:
        return array
    mesh = Mesh(sharding.mesh.devices, sharding.mesh.axis_names)  # type: ignore[arg-type]
    return jax.device_put(array, NamedSharding(mesh, sharding.spec))
