"""Filter warnings in one thread, though Python's filters belong to the whole process."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

_turns = threading.RLock()


class _InThisThread(type):
    wanted: ContextVar[tuple[type[Warning], ...]]

    def __subclasscheck__(cls, category: type) -> bool:
        return issubclass(category, cls.wanted.get())


_STAND_INS = {
    action: _InThisThread(action, (Warning,), {"wanted": ContextVar(action, default=())})
    for action in ("error", "ignore")
}
"""Their filters match nothing in other threads, nor if one's `catch_warnings` restores them."""


@contextmanager
def filtered(action: Literal["error", "ignore"], category: type[Warning]) -> Iterator[None]:
    """Inside, this thread raises or ignores some warnings. Threads take turns."""
    stand_in = _STAND_INS[action]
    with _turns, warnings.catch_warnings(action=action, category=stand_in):  # type: ignore[call-overload]
        token = stand_in.wanted.set((category,))
        try:
            yield
        finally:
            stand_in.wanted.reset(token)
