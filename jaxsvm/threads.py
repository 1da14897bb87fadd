"""Threads on the host: our own for loops that XLA keeps on one core, and fewer for LAPACK."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (it loads the LAPACK that JAX calls)
from threadpoolctl import ThreadpoolController

T = TypeVar("T")
CORES = min(os.cpu_count() or 1, 16)

_libraries = cache(ThreadpoolController)
_lock = threading.Lock()
_limit = ExitStack()
_users = 0


def side_by_side(
    work: Callable[[Any], T], shares: Sequence[Any], stop: Callable[[], None]
) -> list[T]:
    """Do each share of the work in a thread. After an error or Ctrl-C, `stop` must end the rest."""
    if len(shares) == 1:
        return [work(shares[0])]
    with ThreadPoolExecutor(len(shares)) as threads:
        try:
            return [
                done.result()
                for done in as_completed([threads.submit(work, share) for share in shares])
            ]
        except BaseException:
            stop()
            raise


@contextmanager
def serial_lapack() -> Iterator[None]:
    """Keep LAPACK on one thread, until the last of any overlapping callers leaves.

    OpenBLAS's threads wait by spinning. Beside XLA's own threads, or another process, that makes a
    small factorisation tens of times slower. JAX already spreads a batch of them over the cores.
    """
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
