"""Run many problems on shared data under one `vmap`, in a pool of lanes of fixed width.

Work goes in compiled rounds. Between them a finished lane hands its place to a waiting one, which
starts from the nearest solution so far. So memory does not grow with the grid, one program serves
all of it, and Ctrl-C and the progress bar get their turn.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsvm.hosts import fetch
from jaxsvm.margins import Loss
from jaxsvm.placement import Placement
from jaxsvm.problem import Penalty, Problem, Solution
from jaxsvm.progress import Progress
from jaxsvm.pytrees import Leaf, pytree, select
from jaxsvm.solvers.base import LONGEST_ROUND, advance, blank
from jaxsvm.solvers.certified import Certified
from jaxsvm.solvers.preconditioners import Geometry

CHEAPER_THAN_COMPILING = 4e9
"""The operations in a step below which a better pool width does not repay its compile."""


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


@dataclass(frozen=True)
class Result:
    """A lane's solution on the host, with its history."""

    solution: Solution
    history: np.ndarray

    def then(self, later: "Result") -> "Result":
        """Join a later attempt to this one: both histories, and the better solution."""
        better = later.solution.gap <= self.solution.gap or np.isnan(self.solution.gap)
        return Result((later if better else self).solution, np.r_[self.history, later.history])


@dataclass(frozen=True)
class Pool:
    """Lanes over shared data.

    Attributes:
        problem: The shared data. Its `weight` has one row for each fold.
        geometry: The shape of that data.
        placement: The devices.
        width: How many lanes run at once.
        work: Roughly the floating-point operations in one step of one lane.
    """

    problem: Problem
    geometry: Geometry | None
    placement: Placement
    width: int
    work: float

    def run(
        self, lanes: Sequence[Lane], guesses: Sequence[Solution | None], progress: Progress
    ) -> list[Result]:
        """Solve the lanes. Neighbours in the list should be alike."""
        certified = isinstance(lanes[0].solver, Certified)
        solutions: dict[int, Solution] = {}
        histories: list[list[np.ndarray]] = [[] for _ in lanes]
        slots = np.linspace(len(lanes) - 1, 0, self.width).round().astype(int)
        waiting = sorted(set(range(len(lanes))) - set(slots.tolist()))
        live = np.diff(slots, prepend=-1) != 0  # spare places repeat a lane, unheeded
        fresh, state, clock, device_lanes = np.ones_like(live), None, 0, None
        while live.any():
            if fresh.any():
                known = solutions if certified else {}
                starts = {
                    slot: guesses[slots[slot]] or borrow(slots[slot], lanes, known)
                    for slot in np.flatnonzero(fresh).tolist()
                }
                device_lanes = self._stack([lanes[index] for index in slots])
                started = self._call(
                    _start, (device_lanes, self._guesses(starts, len(slots), lanes[0]))
                )
                if fresh.all():
                    state, clock = started, 0
                else:
                    state = self._call(_merge, (self.placement.put_lanes(fresh), started, state))
            steps = self._round_length(len(slots), bool(waiting) and certified)
            state, report = self._call(
                _advance, (device_lanes, state), np.int32(clock), np.int32(steps)
            )
            history, counts, finished, gaps = fetch(report)
            clock += int(counts.max())
            for slot in np.flatnonzero(live):
                histories[slots[slot]].append(history[slot, : counts[slot]])
            ended = np.flatnonzero(live & finished)
            if certified:
                progress.add(np.sum(gaps[ended] <= lanes[0].solver.tol), np.max(gaps[live]))
            else:
                progress.add(counts[live].sum() / lanes[0].solver.steps)

            fresh = np.zeros_like(live)
            if len(ended):
                found = state.best if certified else self._call(_solution, (device_lanes, state))
                found = fetch(found)
            for slot in ended:
                solutions[slots[slot]] = jax.tree.map(partial(np.take, indices=slot, axis=0), found)
                live[slot] = fresh[slot] = bool(waiting)
                if waiting:
                    nearest = np.abs(np.subtract(waiting, slots[slot])).argmin()
                    slots[slot] = waiting.pop(int(nearest))
            if certified and len(kept := self._narrowed(live)) < len(slots):
                slots, live, fresh = slots[kept], live[kept], fresh[kept]
                device_lanes, state = self.placement.put_lanes(_take((device_lanes, state), kept))
        return [Result(solutions[i], np.concatenate(histories[i])) for i in range(len(lanes))]

    def _call(self, function: Any, lanes: Any, *numbers: Any) -> Any:
        shared = self.problem, self.geometry, *self.placement.put(numbers)
        compiled = self.placement.over_lanes(function, quick=self.width * self.work < 1e8)
        return compiled(shared, lanes)

    def _round_length(self, width: int, contended: bool) -> int:
        """Rounds last some tenths of a second, or far less while lanes wait for a place."""
        budget = (2e8 if contended else 2e10) * (1 if self.placement.on_cpu else 100)
        return int(np.clip(budget / (width * self.work), 1, LONGEST_ROUND))

    def _narrowed(self, live: np.ndarray) -> np.ndarray:
        """Return the places to keep. A narrower pool is another compile, so it must pay well."""
        shares = self.placement.lane_shares
        width = -(-len(live) // (4 * shares)) * shares
        pays = (
            self.placement.on_cpu
            and shares == 1
            and (len(live) - width) * self.work > CHEAPER_THAN_COMPILING
        )
        order = np.argsort(~live, kind="stable")
        return order[:width] if pays and 0 < live.sum() <= width else order

    def _stack(self, trees: Sequence[Any]) -> Any:
        dtype = self.problem.y.dtype

        def stack(*leaves: Any) -> np.ndarray:
            return np.array(leaves, np.int32 if isinstance(leaves[0], int) else dtype)

        return self.placement.put_lanes(jax.tree.map(stack, *trees))

    def _guesses(self, guesses: dict[int, Solution | None], width: int, lane: Lane) -> Solution:
        """Stack guesses by place. What is missing, or of another stage's shape, stays blank."""
        stacked = blank(replace(self.problem, loss=lane.loss), np, (width,))
        for slot, guess in guesses.items():
            for name, source in vars(guess).items() if guess else ():
                if (target := getattr(stacked, name)).shape[1:] == np.shape(source):
                    target[slot] = source
        return self.placement.put_lanes(stacked)


def borrow(index: int, lanes: Sequence[Lane], solved: dict[int, Solution]) -> Solution | None:
    """Make a guess from the nearest good solution for the same labels and fold, if there is one.

    Another fold's solution has seen this lane's held-out rows, and a trace of that would stay.
    """
    new = lanes[index].loss
    alike = [
        other
        for other, solution in solved.items()
        if getattr(lanes[other].loss, "positive", 0) == getattr(new, "positive", 0)
        and lanes[other].fold == lanes[index].fold
        and solution.gap < 0.1
    ]
    if not alike:
        return None
    nearest = min(alike, key=lambda other: abs(other - index))
    guess, old = solved[nearest], lanes[nearest].loss
    if new.squared or not new.C < 16 * old.C:
        return guess
    bound = guess.multipliers >= 0.999 * old.C  # rows on the bound stay on it
    return replace(guess, multipliers=np.where(bound, new.C, guess.multipliers))


def _start(shared: tuple[Problem, Geometry], lanes: tuple[Lane, Solution]) -> Any:
    (problem, geometry), (lane, guess) = shared, lanes
    return lane.solver.start(lane.problem(problem), geometry, guess)


def _merge(shared: Any, lanes: tuple[Array, Any, Any]) -> Any:
    return select(*lanes)


def _advance(shared: tuple[Problem, Geometry, Array, Array], lanes: tuple[Lane, Any]) -> Any:
    (problem, geometry, clock, steps), (lane, state) = shared, lanes
    state, history, count = advance(
        lane.solver, lane.problem(problem), geometry, state, clock, steps
    )
    gap = state.best.gap if isinstance(lane.solver, Certified) else None
    return state, (history, count, lane.solver.finished(state, clock + count), gap)


def _solution(shared: tuple[Problem, Geometry], lanes: tuple[Lane, Any]) -> Solution:
    (problem, geometry), (lane, state) = shared, lanes
    return lane.solver.solution(lane.problem(problem), geometry, state)


@jax.jit
def _take(tree: Any, kept: Array) -> Any:
    return jax.tree.map(lambda leaf: leaf[kept], tree)
