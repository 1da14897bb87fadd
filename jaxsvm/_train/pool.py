"""Run many cells on shared data under one `vmap`, in a pool of fixed width.

Work goes in compiled rounds. Between them a finished cell hands its slot to a waiting one, which
starts from the nearest solution so far. So memory does not grow with the grid, one program serves
all of it, and Ctrl-C and the progress bar get their turn.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from jax import Array

from jaxsvm._core.problem import Solution
from jaxsvm._core.pytrees import assign, cast, index, select
from jaxsvm._runtime.devices import Placement
from jaxsvm._runtime.hosts import fetch
from jaxsvm._runtime.programs import compiled
from jaxsvm._runtime.progress import Progress
from jaxsvm._runtime.threads import one_at_a_time, side_by_side
from jaxsvm._solvers.base import Solver, advance
from jaxsvm._solvers.cells import Cell, Shared
from jaxsvm._train import held
from jaxsvm._train.batch import Batch
from jaxsvm._train.paths import Queue, carried_over, deal, path_numbers
from jaxsvm._train.plan import Stage, Width
from jaxsvm._train.results import Results

LONGEST_ROUND = 512

Common = tuple[Solver, Shared, Any]
"""What all cells have in common: the solver, the data and its geometry."""


def run(batch: Batch, stage: Stage, cells: Cell, earlier: Solution, progress: Progress) -> Results:
    """Run cells through one stage, each from its earlier solution or from a neighbour's."""
    plan, paths, solver = batch.plan, path_numbers(cells), stage.solver
    width = plan.width(stage, len(paths))
    solved = batch.blank(len(paths), stage.dtype).solution
    histories: list[list[np.ndarray]] = [[] for _ in paths]
    with batch.scope(stage.double, width.factorised) as placement:
        shared = batch.shared(*batch.operator(stage, placement), stage.dtype, placement)
        common = None if cells.solver else solver, shared, batch.geometry(stage, placement)
        pool = Pool(batch, width, placement, solver, common, cast(cells, stage.dtype), histories)

        def serve(share: np.ndarray) -> None:
            queue = Queue(cells, paths, share, earlier, solved, solver.sequential)
            pool.run(queue, progress)

        side_by_side(serve, deal(paths, width.threads), width.threads, progress)
    return Results.of(solved, [np.concatenate(parts) for parts in histories], stage.double)


@dataclass(frozen=True)
class Pool:
    """Slots for cells. Several threads may each run a queue through slots of their own."""

    batch: Batch
    width: Width
    placement: Placement
    solver: Solver
    common: Any
    cells: Any
    histories: list[list[np.ndarray]]

    def run(self, queue: Queue, progress: Progress) -> None:
        """Solve all the cells of a queue."""
        fixed, first = self.solver.steps, queue.first(self.width.cells)
        slots, live = np.resize(first, self.width.cells), np.arange(self.width.cells) < len(first)
        fresh, state, clock = np.ones_like(live), None, 0
        ages, idle = np.zeros(len(self.histories), int), 0
        while live.any():
            started = state
            if fresh.any():
                common, cells = self._in_slots(slots, live)
                warm = self._warm_starts(queue, slots, fresh & live & (fixed is None))
                started = self._call(_init, common, (cells, *warm))
                state, clock = (started, 0) if fresh.all() or fixed else (state, clock)
            contended = bool(queue.waiting) and fixed is None
            age = np.inf if fixed else np.median(ages[slots[live]])
            steps = self.batch.plan.round_steps(len(slots), self.width.operations, contended, age)
            numbers = np.int32(clock), np.int32(min(steps, LONGEST_ROUND))
            arguments = cells, self.placement.put_cells(fresh), started, state
            state, report = self._call(_advance, (*common, *self.placement.put(numbers)), arguments)
            history, counts, done, gaps = fetch(report)
            clock += int(counts.max())
            ages[slots[live]] += counts[live]
            idle += int(np.sum(counts.max() - counts))
            for slot in np.flatnonzero(live):
                self.histories[slots[slot]].append(history[slot, : counts[slot]])
            if fixed:
                progress.add(counts[live].sum() / fixed)
            else:
                reached = live & done & (gaps <= self.cells.tol[slots])
                progress.add(reached.sum(), np.max(gaps[live]))

            fresh = np.zeros_like(live)
            ended = np.flatnonzero(live & done)
            for slot, solution in self._solutions(common, cells, state, ended):
                following = queue.finish(slots[slot], solution)
                live[slot] = fresh[slot] = following is not None
                slots[slot] = slots[slot] if following is None else following
            left, wasted = int(live.sum()), idle / max(ages.sum(), 1)
            narrower = self.batch.plan.narrowed(len(slots), left, self.width.operations, wasted)
            in_step = not fixed and not self.solver.sequential  # so an idle slot costs a whole step
            if left and in_step and narrower < len(slots) and not fresh.any():
                kept = np.argsort(~live, kind="stable")[:narrower]
                slots, live, fresh, idle = slots[kept], live[kept], fresh[kept], 0
                common, cells = self._in_slots(slots, live)
                state = _take(state, kept.astype(np.int32))

    def _in_slots(self, slots: np.ndarray, live: np.ndarray) -> tuple[Common, Cell]:
        """Return what the slots share, and their cells. One that only fills gets no steps."""
        cells, (solver, shared, geometry) = index(self.cells, slots), self.common
        common = solver, self.batch.for_cells(shared, cells, self.placement), geometry
        max_iter = np.where(live, cells.max_iter, 0).astype(cells.tol.dtype)
        return common, self.placement.put_cells(replace(cells, max_iter=max_iter))

    def _warm_starts(
        self, queue: Queue, slots: np.ndarray, wanted: np.ndarray
    ) -> tuple[Solution, Array]:
        """Return a start for each slot, and the C that it was found at."""
        dtype, C = self.cells.tol.dtype, self.cells.loss.C[slots]
        starts = self.batch.blank(len(slots), dtype).solution
        for slot in np.flatnonzero(wanted):
            if found := queue.warm_start(slots[slot]):
                start, C[slot] = found
                assign(starts, slot, start)
        return held.stacked((starts, C), self.placement, dtype)

    def _solutions(
        self, common: Common, cells: Any, state: Any, ended: np.ndarray
    ) -> Iterator[tuple[Any, Any]]:
        """Yield some slots with their solutions."""
        if len(ended):
            found = self.batch.collect(self._call(_solution, common, (cells, state)), ended)
            yield from ((slot, index(found, place)) for place, slot in enumerate(ended))

    def _call(self, function: Any, common: Any, cells: Any) -> Any:
        program = self.placement.over_cells(function, self.batch.plan.work(self.width.cells))
        return one_at_a_time(program, self.width.splits_factorisations)(common, cells)


def _init(common: Common, slot: tuple[Cell, Solution, Array]) -> Any:
    (solver, shared, geometry), (cell, found, C) = common, slot
    warm_start = carried_over(found, C, cell.loss)
    return (cell.solver or solver).init(cell.problem(shared), geometry, warm_start)


def _advance(
    common: tuple[Solver, Shared, Any, Array, Array], slot: tuple[Cell, Array, Any, Any]
) -> Any:
    (solver, shared, geometry, clock, steps), (cell, fresh, started, state) = common, slot
    solver, problem = cell.solver or solver, cell.problem(shared)
    state = state if solver.steps else select(fresh, started, state)
    state, history, count = advance(solver, problem, geometry, state, clock, steps, LONGEST_ROUND)
    return state, (history, count, solver.done(problem, state, clock + count), solver.gap(state))


def _solution(common: Common, slot: tuple[Cell, Any]) -> Solution:
    (solver, shared, geometry), (cell, state) = common, slot
    return (cell.solver or solver).solution(cell.problem(shared), geometry, state)


@compiled
def _take(tree: Any, kept: Array) -> Any:
    return index(tree, kept)
