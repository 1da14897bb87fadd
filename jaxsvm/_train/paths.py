"""Paths of warm starts: which cell runs next, and from which solution it starts."""

import itertools
from dataclasses import replace
from typing import Any

import numpy as np

from jaxsvm._core.loss import Loss
from jaxsvm._core.pytrees import assign, index
from jaxsvm._solvers.cells import Cell

USABLE_GAP = 0.5
"""A solution with a larger gap is a worse start than none."""
LONGEST_LEAP = 16
"""Multipliers on the bound stay on it, unless C grows by more than this factor."""


def path_numbers(cells: Cell) -> np.ndarray:
    """Number the cells' paths. Those with the same labels and fold may start from each other.

    Another fold's solution has seen this cell's held-out rows, and a trace of that would stay.
    """
    labels = np.stack([cells.fold, cells.target, getattr(cells.loss, "positive", cells.fold)])
    labels = np.vstack([labels, getattr(cells.loss, "negative", cells.fold)])
    return np.unique(labels, axis=1, return_inverse=True)[1].ravel()


def deal(paths: np.ndarray, threads: int) -> list[np.ndarray]:
    """Share the cells' numbers out by paths, and split the paths that are left over.

    The shares are fixed beforehand, so that no result depends on the timing of threads.
    """
    order = np.argsort(paths, kind="stable")
    parts = np.split(order, np.flatnonzero(np.diff(paths[order])) + 1)
    if left := len(parts) % threads:
        split = threads // left
        parts[-left:] = [part[k::split] for part in parts[-left:] for k in range(split)]
    shares = [np.sort([*itertools.chain(*parts[k::threads])]).astype(int) for k in range(threads)]
    return [share for share in shares if len(share)]


class Queue:
    """Cells by their numbers, from waiting to solved.

    Args:
        cells: All the cells. Neighbours should be alike.
        paths: Their `path_numbers`.
        share: The numbers of those in this queue.
        earlier: For all the cells, the solutions of earlier stages.
        solved: Where this stage's solutions are written.
        rising: Whether small C goes first, and leads the way. Otherwise, as all cells in a batch
            step alike, a spread that includes the slowest goes first.
    """

    def __init__(
        self,
        cells: Cell,
        paths: np.ndarray,
        share: np.ndarray,
        earlier: Any,
        solved: Any,
        rising: bool,
    ) -> None:
        self._C = np.asarray(cells.loss.C)
        self._paths, self._rising = paths, rising
        self._earlier, self._solved = earlier, solved
        self.waiting = sorted(share.tolist(), key=lambda cell: rising and self._C[cell])
        self._finished: dict[int, list[int]] = {}

    def first(self, count: int) -> list[int]:
        """Remove and return the cells that start, at most so many."""
        count = min(count, len(self.waiting))
        if self._rising:
            return [self.waiting.pop(0) for _ in range(count)]
        spread = np.linspace(len(self.waiting) - 1, 0, count)
        return [self.waiting.pop(round(place)) for place in spread]

    def finish(self, cell: int, solution: Any) -> int | None:
        """Record a cell's solution. Return the cell that takes its place, if any waits."""
        assign(self._solved, cell, solution)
        if solution.gap < USABLE_GAP:
            self._finished.setdefault(self._paths[cell], []).append(cell)
        if not self.waiting:
            return None
        distances = np.abs(np.subtract(self.waiting, cell))
        return self.waiting.pop(0 if self._rising else int(distances.argmin()))

    def warm_start(self, cell: int) -> tuple[Any, float] | None:
        """Return the cell's own earlier solution or the nearest on its path, and the C of that."""
        if self._earlier.gap[cell] < USABLE_GAP:
            return index(self._earlier, cell), self._C[cell]
        if not (others := self._finished.get(self._paths[cell])):
            return None
        nearest = min(others, key=lambda other: abs(other - cell))
        return index(self._solved, nearest), self._C[nearest]


def carried_over(start: Any, C: Any, loss: Loss) -> Any:
    """Fit a solution that was found at C to another loss, in NumPy or JAX arrays."""
    if loss.squared:
        return start
    old = start.multipliers
    bound = (old >= 0.999 * C) & (loss.C != C) & (loss.C < LONGEST_LEAP * C)
    return replace(start, multipliers=old.__array_namespace__().where(bound, loss.C, old))
