"""Take cells through the stages of a plan, until each is proven."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from jaxsvm._core.problem import Solution
from jaxsvm._core.pytrees import index
from jaxsvm._runtime.loops import MarkDeclined
from jaxsvm._runtime.progress import Progress
from jaxsvm._solvers.cells import Cell
from jaxsvm._train.batch import Batch
from jaxsvm._train.plan import Stage
from jaxsvm._train.proof import prove_cells
from jaxsvm._train.results import Results

SLOWER = (
    "this version of JAX does not compile coordinate descent as one kernel, so a slower solver "
    "runs in its place: upgrade jaxsvm, or go back to jax 0.12.2"
)

Run = Callable[[Batch, Stage, Cell, Solution, Progress], Results]


def solve_in_stages(
    run: Run, batch: Batch, cells: Any, best: Results, progress: Progress, stages: Sequence[Stage]
) -> list[Stage]:
    """Give each stage the cells that the one before left unproven, and keep each one's `best`.

    The gaps of a working set are estimates, and all others are proofs. Return the stages that ran.
    """
    ran: list[Stage] = []
    unproven, fixed = np.ones(len(cells.tol), bool), batch.plan.job.fixed
    near_miss, aims = np.zeros_like(unproven), cells.tol.copy()

    def prove(chosen: np.ndarray) -> None:
        if len(chosen) and batch.frozen is None:
            found = best.take(chosen).solution
            best.assign(chosen, prove_cells(batch, ran[-1], index(cells, chosen), found, progress))

    # The last stage runs once more for the cells that it left too little room for their proof.
    for stage, wanted in [*((one, unproven) for one in stages), (stages[-1], near_miss)]:
        left = replace(cells, tol=aims, max_iter=cells.max_iter - best.steps)
        tried = np.flatnonzero(wanted & (stage.largest_C >= cells.loss.C) & (left.max_iter > 0))
        if not len(tried):
            continue
        try:
            later = run(batch, stage, index(left, tried), best.take(tried).solution, progress)
        except MarkDeclined:
            if batch.plan.job.solver is not None:
                raise ValueError(SLOWER.replace("a slower solver runs", "name another")) from None
            warnings.warn(SLOWER, RuntimeWarning, stacklevel=2)
            continue
        best.extend(tried, later)
        ran.append(stage)
        prove(reached := tried if fixed else tried[best.solution.gap[tried] <= cells.tol[tried]])
        unproven[tried], near_miss[:] = ~(best.solution.gap[tried] <= cells.tol[tried]), False
        if stage.double and not fixed and len(missed := reached[unproven[reached]]):
            found = best.take(missed).solution
            room = cells.tol[missed] - found.roundoff / np.abs(found.objective)
            aims[missed], near_miss[missed] = np.where(room > 0, room / 2, aims[missed]), room > 0
    if not fixed and len(left_over := np.flatnonzero(unproven)):
        prove(left_over)
        if batch.frozen is None:
            _at_least_constant(batch, ran[-1], index(cells, left_over), left_over, best, progress)
        progress.add(len(left_over))
    return ran


def _at_least_constant(
    batch: Batch, stage: Stage, cells: Any, numbers: np.ndarray, best: Results, progress: Progress
) -> None:
    """Replace the models of some cells by the best constant, where that is better."""
    own = best.take(numbers).solution
    blank = Results.blank(len(numbers), batch.plan.shape, own.scores.dtype).solution
    blank = replace(blank, gap=0 * own.gap)
    constant: Any = prove_cells(batch, stage, cells, blank, progress, blank=True)
    better = np.flatnonzero((constant.objective < own.objective) & np.isfinite(constant.gap))
    best.assign(numbers[better], index(constant, better))
