"""JAX's threads do not survive a fork, so a forked process that used JAX would wait for ever.

The package imports this module at once, and without JAX, so as to see every later fork.
"""

import os
import sys

_owner: int | None = None
"""The process that had started JAX when it forked."""


def check_not_forked() -> None:
    """Raise `RuntimeError` in a process that was forked after JAX had started."""
    if _owner not in (None, os.getpid()):
        raise RuntimeError(
            "this process was forked from one that had already used JAX, and JAX would hang in "
            "it. Start workers with 'spawn': multiprocessing.get_context('spawn').Pool()"
        )


def started() -> bool:
    """Say whether JAX has started in this process itself."""
    bridge = sys.modules.get("jax._src.xla_bridge")  # JAX has no public way to ask
    return _owner in (None, os.getpid()) and bool(bridge and bridge.backends_are_initialized())


def _note_owner() -> None:
    global _owner
    if started():
        _owner = os.getpid()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_note_owner)
