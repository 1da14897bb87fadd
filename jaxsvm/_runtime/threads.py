"""Threads on the host: our own for loops that XLA keeps on one core, and fewer for LAPACK."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

import jax
import scipy.linalg  # noqa: F401  (it loads the LAPACK that JAX calls)
from threadpoolctl import ThreadpoolController

from jaxsvm._runtime.isolation import isolated
from jaxsvm._runtime.loops import MarkDeclined
from jaxsvm._runtime.progress import Progress, Stopped

T = TypeVar("T")

_factorising = threading.Lock()
_libraries = cache(ThreadpoolController)
_lock = threading.Lock()
_limit = ExitStack()
_users = 0


def side_by_side(
    work: Callable[[Any], T], items: Sequence[Any], count: int, progress: Progress
) -> list[T]:
    """Map a function in so many threads. An error or Ctrl-C stops them at their next report."""
    if count == 1:
        return [work(item) for item in items]
    x64, device = jax.enable_x64.value, jax.default_device.value  # a new thread has neither

    def task(item: Any) -> T:
        with isolated(), jax.enable_x64(x64), jax.default_device(device):
            return work(item)

    with ThreadPoolExecutor(count) as threads:
        futures = [threads.submit(task, item) for item in items]
        try:
            for future in as_completed(futures):
                if not isinstance(future.exception(), Stopped):  # which is never the cause
                    future.result()
        except BaseException as error:
            if not isinstance(error, MarkDeclined):  # which all meet at once, and the fit outlives
                progress.stop()
            threads.shutdown(cancel_futures=True)
            raise
    return [future.result() for future in futures]


def one_at_a_time(program: Callable[..., T], factorises: bool) -> Callable[..., T]:
    """Let only one thread run a program at a time, if it factorises a large batch of matrices.

    JAX splits the batch over XLA's threads, and waits in one of them. Several such programs at once
    can leave no thread to do the work.
    """

    def locked(*arguments: Any) -> T:
        with _factorising:
            return jax.block_until_ready(program(*arguments))

    return locked if factorises else program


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
