"""Keep LAPACK on one thread while small matrices are factorised.

OpenBLAS's threads wait by spinning. Beside XLA's own threads, or another process, that makes a
small factorisation tens of times slower. JAX already spreads a batch of them over the cores.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  (it loads the LAPACK that JAX calls)
from threadpoolctl import ThreadpoolController

_libraries = cache(ThreadpoolController)
_lock = threading.Lock()
_limit = ExitStack()
_users = 0


@contextmanager
def serial_lapack() -> Iterator[None]:
    """Set the limit, and lift it when the last of any overlapping callers leaves."""
    global _users
    with _lock:
        if not _users:
            _limit.enter_context(_libraries().limit(limits=1, user_api="blas"))
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _limit.close()
