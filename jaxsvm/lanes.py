"""Lanes, their results, and the queue in which they wait for a place in a pool."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from jaxsvm.margins import Loss
from jaxsvm.problem import Penalty, Problem, Solution
from jaxsvm.pytrees import Leaf, pytree
from jaxsvm.solvers.coordinate import Coordinate

Guesses = Sequence[Solution | None]


@pytree
class Lane:
    """What tells one problem from the others. `fold` picks a row of the shared weights."""

    solver: Any
    loss: Loss
    penalty: Penalty
    unit: Leaf
    fold: Leaf

    def problem(self, shared: Problem) -> Problem:
        weight = shared.weight[self.fold]
        return replace(shared, weight=weight, loss=self.loss, penalty=self.penalty, unit=self.unit)

    @property
    def family(self) -> tuple[Any, Any]:
        """Lanes with the same labels and fold may start from each other's solutions.

        Another fold's solution has seen this lane's held-out rows, and a trace of that would stay.
        """
        return self.fold, getattr(self.loss, "positive", 0)


@dataclass(frozen=True)
class Result:
    """A lane's solution on the host, with its history."""

    solution: Solution
    history: np.ndarray

    def then(self, later: "Result") -> "Result":
        """Join a later attempt to this one: both histories, and the better solution."""
        better = later.solution.gap <= self.solution.gap or np.isnan(self.solution.gap)
        return Result((later if better else self).solution, np.r_[self.history, later.history])


def deal(lanes: Sequence[Lane], cores: int) -> list[list[int]]:
    """Share the lanes' numbers out by families, and split the families that are left over.

    The shares are fixed beforehand, so that no result depends on the timing of threads.
    """
    families: dict[Any, list[int]] = {}
    for index, lane in enumerate(lanes):
        families.setdefault(lane.family, []).append(index)
    parts, left = list(families.values()), len(families) % cores
    if left:
        split = cores // left
        parts[-left:] = [part[k::split] for part in parts[-left:] for k in range(split)]
    shares = [sorted(itertools.chain(*parts[core::cores])) for core in range(cores)]
    return [share for share in shares if share]


class Queue:
    """Lanes by their numbers, from waiting to solved.

    Coordinate ascent takes small C first, as each lane leads the way for the next. Other solvers
    step all lanes alike, so they start with a spread that includes the slowest.
    """

    def __init__(self, lanes: Sequence[Lane], guesses: Guesses) -> None:
        self.lanes, self._guesses = lanes, guesses
        self.results: dict[int, Result] = {}

        self._rising = isinstance(lanes[0].solver, Coordinate)
        self.waiting = sorted(range(len(lanes)), key=lambda i: self._rising and lanes[i].loss.C)
        self._good: dict[Any, list[int]] = {}

    def first(self, count: int) -> list[int]:
        """Remove and return the lanes that start, at most so many."""
        count = min(count, len(self.waiting))
        if self._rising:
            return [self.waiting.pop(0) for _ in range(count)]
        spread = np.linspace(len(self.waiting) - 1, 0, count)
        return [self.waiting.pop(round(place)) for place in spread]

    def finish(self, index: int, result: Result) -> int | None:
        """Record a lane's result. Return the lane that takes its place, if any waits."""
        self.results[index] = result
        if result.solution.gap < 0.1:
            self._good.setdefault(self.lanes[index].family, []).append(index)
        if not self.waiting:
            return None
        distances = np.abs(np.subtract(self.waiting, index))
        return self.waiting.pop(0 if self._rising else int(distances.argmin()))

    def guess(self, index: int) -> Solution | None:
        """Return a lane's own guess, or one made from the nearest good solution of its family."""
        alike = self._good.get(self.lanes[index].family)
        if self._guesses[index] or not alike:
            return self._guesses[index]
        nearest = min(alike, key=lambda other: abs(other - index))
        guess = self.results[nearest].solution
        old, new = self.lanes[nearest].loss, self.lanes[index].loss
        if new.squared or not new.C < 16 * old.C:
            return guess
        bound = guess.multipliers >= 0.999 * old.C  # rows on the bound stay on it
        return replace(guess, multipliers=np.where(bound, new.C, guess.multipliers))
