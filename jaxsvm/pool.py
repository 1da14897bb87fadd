"""Run many problems on shared data under one `vmap`, in a pool of lanes of fixed width.

Work goes in compiled rounds. Between them a finished lane hands its place to a waiting one, which
starts from the nearest solution so far. So memory does not grow with the grid, one program serves
all of it, and Ctrl-C and the progress bar get their turn.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsvm.hosts import fetch
from jaxsvm.lanes import Guesses, Lane, Queue, Result
from jaxsvm.placement import Placement
from jaxsvm.problem import Problem, Solution
from jaxsvm.programs import compiled
from jaxsvm.progress import Progress
from jaxsvm.pytrees import select
from jaxsvm.solvers.base import LONGEST_ROUND, advance, blank
from jaxsvm.solvers.certified import Certified
from jaxsvm.solvers.preconditioners import Geometry
from jaxsvm.threads import FACTORISING

CHEAPER_THAN_COMPILING = 4e9
"""The operations in a step below which a better pool width does not repay its compile."""


@dataclass(frozen=True)
class Pool:
    """Lanes over shared data.

    Attributes:
        problem: The shared data. Its `weight` has one row for each fold.
        geometry: The shape of that data.
        placement: The devices.
        width: How many lanes run at once.
        work: Roughly the floating-point operations in one step of one lane.
        quick: Whether the work is too slight to repay a careful compile.
        factorises: Whether a step factorises a batch of matrices large enough to be split.
    """

    problem: Problem
    geometry: Geometry | None
    placement: Placement
    width: int
    work: float
    quick: bool
    factorises: bool

    def run(self, lanes: Sequence[Lane], guesses: Guesses, progress: Progress) -> list[Result]:
        """Solve the lanes. Neighbours in the list should be alike."""
        queue, solver = Queue(lanes, guesses), lanes[0].solver
        first, certified = queue.first(self.width), isinstance(solver, Certified)
        slots = np.array(first)[np.linspace(0, len(first) - 1, self.width).round().astype(int)]
        live = np.diff(slots, prepend=-1) != 0  # spare places repeat a lane, unheeded
        histories: dict[int, list[np.ndarray]] = defaultdict(list)
        fresh, state, clock, device_lanes = np.ones_like(live), None, 0, None
        while live.any():
            if fresh.any():
                device_lanes, started = self._begin(queue, slots, live, fresh & certified)
                if fresh.all():
                    state, clock = started, 0
                else:
                    state = self._call(_merge, (self.placement.put_lanes(fresh), started, state))
            steps = self._round_length(len(slots), bool(queue.waiting) and certified)
            state, report = self._call(
                _advance, (device_lanes, state), np.int32(clock), np.int32(steps)
            )
            history, counts, finished, gaps = fetch(report)
            clock += int(counts.max())
            for slot in np.flatnonzero(live):
                histories[slots[slot]].append(history[slot, : counts[slot]])
            ended = np.flatnonzero(live & finished)
            if certified:
                progress.add(np.sum(gaps[ended] <= solver.tol), np.max(gaps[live]))
            else:
                progress.add(counts[live].sum() / solver.steps)

            fresh = np.zeros_like(live)
            if len(ended) and certified:
                found = fetch(state.standing.best)
            elif len(ended):
                found = fetch(self._call(_solution, (device_lanes, state)))
            for slot in ended:
                index = int(slots[slot])
                solution = Solution(*(part[slot].copy() for part in vars(found).values()))
                result = Result(solution, np.concatenate(histories.pop(index)))
                following = queue.finish(index, result)
                live[slot] = fresh[slot] = following is not None
                slots[slot] = index if following is None else following
            if certified and len(kept := self._narrowed(live)) < len(slots):
                slots, live, fresh = slots[kept], live[kept], fresh[kept]
                device_lanes, state = self.placement.put_lanes(_take((device_lanes, state), kept))
        return [queue.results[index] for index in range(len(lanes))]

    def _begin(
        self, queue: Queue, slots: np.ndarray, live: np.ndarray, guessed: np.ndarray
    ) -> tuple[Any, Any]:
        """Return the lanes in these places and a first state for each, from a guess or blank."""
        lanes = [queue.lanes[index] for index in slots]
        stacked = self._stack(
            [one if on else _idle(one) for one, on in zip(lanes, live, strict=True)]
        )
        guesses = {slot: queue.guess(slots[slot]) for slot in np.flatnonzero(guessed).tolist()}
        return stacked, self._call(_start, (stacked, self._guesses(guesses, len(lanes), lanes[0])))

    def _call(self, function: Any, lanes: Any, *numbers: Any) -> Any:
        shared = self.problem, self.geometry, *self.placement.put_numbers(numbers)
        compiled = self.placement.over_lanes(function, quick=self.quick)
        if not self.factorises:
            return compiled(shared, lanes)
        with FACTORISING:
            return jax.block_until_ready(compiled(shared, lanes))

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


def _idle(lane: Lane) -> Lane:
    """Return a lane that gives up at once, where its solver can."""
    certified = isinstance(lane.solver, Certified)
    return replace(lane, solver=replace(lane.solver, patience=0.0)) if certified else lane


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
    gap = state.standing.best.gap if isinstance(lane.solver, Certified) else None
    return state, (history, count, lane.solver.finished(state, clock + count), gap)


def _solution(shared: tuple[Problem, Geometry], lanes: tuple[Lane, Any]) -> Solution:
    (problem, geometry), (lane, state) = shared, lanes
    return lane.solver.solution(lane.problem(problem), geometry, state)


@compiled
def _take(tree: Any, kept: Array) -> Any:
    return jax.tree.map(lambda leaf: leaf[kept], tree)
