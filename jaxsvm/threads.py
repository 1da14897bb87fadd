"""Threads on the host: our own for loops that XLA keeps on one core, and fewer for LAPACK."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (it loads the LAPACK that JAX calls)
from threadpoolctl import ThreadpoolController

T = TypeVar("T")


_libraries = cache(ThreadpoolController)
_lock = threading.Lock()
_limit = ExitStack()
_users = 0


def side_by_side(
    work: Callable[[Any], T], items: Sequence[Any], count: int, stop: Callable[[], None]
) -> list[T]:
    """Map a function in so many threads. After an error or Ctrl-C, `stop` must end the work."""
    if count == 1:
        return [work(item) for item in items]
    with ThreadPoolExecutor(count) as threads:
        try:
            futures = [threads.submit(work, item) for item in items]
            for future in as_completed(futures):
                future.result()
            return [future.result() for future in futures]
        except BaseException:
            stop()
            threads.shutdown(cancel_futures=True)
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
