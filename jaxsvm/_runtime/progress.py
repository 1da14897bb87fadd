"""A progress bar that appears only once the work has proved long."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

DELAY = 1.0


class Stopped(Exception):
    """Ends a thread whose work is no longer wanted."""


class Progress:
    """Counts models as they are trained.

    Args:
        total: The number of models.
        show: True always shows the bar and False never does. None shows it after a second, in a
            terminal or a notebook.
    """

    def __init__(self, total: int, show: bool | None) -> None:
        self._total, self._show = total, show
        self._done, self._share = 0.0, 1.0
        self._started = time.monotonic()
        self._bar: Any = None
        self._lock, self._stopped = threading.Lock(), threading.Event()

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()

    @contextmanager
    def part(self, share: float) -> Iterator[None]:
        """Inside, one unit of work counts as this share of a model."""
        outer, self._share = self._share, self._share * share
        try:
            yield
        finally:
            self._share = outer

    def unseen(self) -> Progress:
        """Return a count for inner work, which shows nothing but stops with this one."""
        inner = Progress(1, False)
        inner._stopped = self._stopped
        return inner

    def stop(self) -> None:
        """End the work of other threads at their next report."""
        self._stopped.set()

    def add(self, amount: float, gap: float | None = None) -> None:
        """Record finished work, and the largest gap among the models in hand."""
        if self._stopped.is_set():
            raise Stopped
        with self._lock:
            self._add(amount, gap)

    def _add(self, amount: float, gap: float | None) -> None:
        self._done = min(self._done + amount * self._share, self._total)
        due = self._show or (self._show is None and time.monotonic() - self._started > DELAY)
        if self._bar is None and due:
            from tqdm.auto import tqdm

            layout = "{l_bar}{bar}| {n:.0f}/{total} models [{elapsed}<{remaining}{postfix}]"
            hidden = False if self._show else None
            self._bar = tqdm(total=self._total, bar_format=layout, disable=hidden, miniters=0)
        if self._bar is not None and not self._bar.disable:
            self._bar.set_postfix_str("" if gap is None else f"gap {gap:.1e}", refresh=False)
            self._bar.update(round(self._done, 6) - self._bar.n)  # shares do not sum exactly
