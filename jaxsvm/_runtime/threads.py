"""Threads on the host: our own for loops that XLA keeps on one core, and fewer for LAPACK."""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any

import jax
import scipy.linalg  # noqa: F401  (it loads the LAPACK that JAX calls)
from threadpoolctl import ThreadpoolController

from jaxsvm._runtime.isolation import isolated
from jaxsvm._runtime.loops import MarkDeclined
from jaxsvm._runtime.progress import Progress, Stopped

HEARTBEAT = 0.1
"""The seconds after which a waiting thread wakes, as not every system wakes it for Ctrl-C."""
INHERITED: tuple[Any, ...] = (
    jax.enable_x64,
    jax.default_device,
    jax.default_matmul_precision,
    jax.default_prng_impl,
    jax.threefry_partitionable,
)
"""The caller's settings that the work follows. A new thread would not have them."""

_background = ThreadPoolExecutor(thread_name_prefix="jaxsvm")
"""Works for the main thread. A new thread for each call would add a fifth to a tiny fit."""
_factorising = threading.Lock()
_libraries = cache(ThreadpoolController)
_lock = threading.Lock()
_limit = ExitStack()
_users = 0


def side_by_side[T](
    work: Callable[[Any], T], items: Sequence[Any], count: int, progress: Progress
) -> list[T]:
    """Map a function in so many threads.

    An error or Ctrl-C stops them at their next report. Ctrl-C does not wait for that.
    """
    if count == 1:
        return [work(item) for item in items]
    threads = ThreadPoolExecutor(count)
    try:
        return _in_threads(work, items, threads, progress)
    finally:
        threads.shutdown(wait=False)


def interruptible[T](work: Callable[[], T], progress: Progress) -> T:
    """Keep the main thread free for Ctrl-C, which neither a compile nor a program would notice."""
    if threading.current_thread() is not threading.main_thread():
        return work()
    return _in_threads(lambda _: work(), [None], _background, progress)[0]


def _in_threads[T](
    work: Callable[[Any], T], items: Sequence[Any], threads: ThreadPoolExecutor, progress: Progress
) -> list[T]:
    settings = [(setting, setting.value) for setting in INHERITED]

    def task(item: Any) -> T:
        progress.add(0)  # work that is no longer wanted does not begin
        with isolated(), ExitStack() as scope:
            for setting, value in settings:
                scope.enter_context(setting(value))
            return work(item)

    futures = []
    try:
        futures = [threads.submit(copy_context().run, task, item) for item in items]
        pending = set(futures)
        while pending:
            done, pending = wait(pending, HEARTBEAT, FIRST_EXCEPTION)
            for future in done:
                if not isinstance(future.exception(), Stopped):  # which is never the cause
                    future.result()
    except BaseException as error:
        # A signal's handler may raise any error, as one for a timeout does.
        interrupted = not any(one.done() and one.exception() is error for one in futures)
        # All threads meet a declined mark at once, and the fit outlives that.
        if interrupted or (threads is not _background and not isinstance(error, MarkDeclined)):
            progress.stop()
        running = [future for future in futures if not future.cancel()]
        if not interrupted:
            wait(running)
        raise
    return [future.result() for future in futures]


def one_at_a_time[T](program: Callable[..., T], factorises: bool) -> Callable[..., T]:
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
