"""Turn warnings into errors in one thread, though Python's filters belong to the whole process."""

import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_raising = ContextVar("raising", default=False)
_turns = threading.RLock()


class _WhileRaising(type):
    def __subclasscheck__(cls, category: type) -> bool:
        return _raising.get() and issubclass(category, UserWarning)


class _Raised(Warning, metaclass=_WhileRaising):
    """Its filter matches nothing in other threads, nor if their `catch_warnings` restores it."""


@contextmanager
def raising_user_warnings() -> Iterator[None]:
    """Inside, this thread raises each `UserWarning`. Threads take turns, to keep their filters."""
    with _turns, warnings.catch_warnings(action="error", category=_Raised):
        token = _raising.set(True)
        try:
            yield
        finally:
            _raising.reset(token)
