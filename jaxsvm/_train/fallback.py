"""Take cells through the stages of a plan, until each is proven or at least beats a constant."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm._core.intercept import best_shift
from jaxsvm._core.operators import Dense
from jaxsvm._core.problem import Penalty, Solution
from jaxsvm._core.pytrees import index
from jaxsvm._core.roundoff import Magnitudes
from jaxsvm._data.dataset import FLOAT64
from jaxsvm._runtime.hosts import fetch
from jaxsvm._runtime.loops import MarkDeclined
from jaxsvm._runtime.programs import compiled
from jaxsvm._runtime.progress import Progress
from jaxsvm._solvers.cells import Cell, Shared, solve_cells
from jaxsvm._solvers.lagrangian.solver import Lagrangian
from jaxsvm._train.batch import Batch
from jaxsvm._train.job import Job
from jaxsvm._train.plan import Stage
from jaxsvm._train.proof import prove_cells
from jaxsvm._train.results import Results

SLOWER = (
    "this version of JAX does not compile coordinate descent as one kernel, so a slower solver "
    "runs in its place: upgrade jaxsvm, or go back to jax 0.12.2"
)
CONSTANT_TOL, CONSTANT_STEPS = 1e-9, 300
"""How exactly the best constant scores of several classes are found."""

Run = Callable[[Batch, Stage, Cell, Solution, Progress], Results]


def solve_in_stages(
    run: Run, batch: Batch, cells: Any, best: Results, progress: Progress, stages: Sequence[Stage]
) -> list[Stage]:
    """Give each stage the cells that the one before left unproven, and keep each one's `best`.

    The gaps of a working set are estimates, and all others are proofs. Return the stages that ran.
    """
    ran: list[Stage] = []
    unproven, fixed = np.ones(len(cells.tol), bool), batch.plan.job.fixed
    near_miss, flat, aims = np.zeros_like(unproven), np.zeros_like(unproven), cells.tol.copy()

    def prove(chosen: np.ndarray) -> None:
        if len(chosen) and batch.frozen is None:
            found = best.take(chosen).solution
            best.assign(chosen, prove_cells(batch, ran[-1], index(cells, chosen), found, progress))

    # The last stage runs once more for the cells that it left too little room for their proof.
    for stage, wanted in [*((one, unproven) for one in stages), (stages[-1], near_miss)]:
        left = replace(cells, tol=aims, max_iter=cells.max_iter - best.steps)
        suited = (stage.largest_C >= cells.loss.C) & (left.max_iter > 0) & ~flat
        tried = np.flatnonzero(wanted & suited)
        if not len(tried):
            continue
        try:
            later = run(batch, stage, index(left, tried), best.take(tried).solution, progress)
        except MarkDeclined:
            report_declined_mark(batch.plan.job)
            continue
        if stage.double and cells.loss.homogeneous and batch.frozen is None:
            flat[tried] = _no_margin(batch, stage, index(cells, tried), later, progress)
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
        if batch.frozen is None and not cells.loss.homogeneous:  # which has no constant model
            _at_least_constant(batch, ran[-1], index(cells, left_over), left_over, best, progress)
        progress.add(len(left_over))
    return ran


def report_declined_mark(job: Job) -> None:
    """Warn that another solver takes over, or raise if the user named this one."""
    if job.solver is not None:
        raise ValueError(SLOWER.replace("a slower solver runs", "name another")) from None
    warnings.warn(SLOWER, RuntimeWarning, stacklevel=2)


def _no_margin(
    batch: Batch, stage: Stage, cells: Any, found: Results, progress: Progress
) -> np.ndarray:
    """Mark the cells of ν-SVC in which no solver can prove a margin.

    Their optimum −½‖w‖² lies between the dual and 0, which the proof's rounding cannot tell apart.
    """
    marked = found.solution.gap >= 1
    if len(chosen := np.flatnonzero(marked)):
        own = found.take(chosen).solution
        proven = prove_cells(batch, stage, index(cells, chosen), own, progress)
        marked[chosen] = np.abs(proven.dual) <= proven.roundoff
    return marked


def _at_least_constant(
    batch: Batch, stage: Stage, cells: Any, numbers: np.ndarray, best: Results, progress: Progress
) -> None:
    """Replace the models of some cells by the best constant, where that is better."""
    own = best.take(numbers).solution
    found = batch.blank(len(numbers), FLOAT64).solution
    found.gap[:] = 0 * own.gap
    with batch.scope(double=True) as placement:
        shared = batch.shared(None, Magnitudes(0.0, None, 0.0), FLOAT64, placement)  # type: ignore[arg-type]
        for place in range(len(numbers)):
            cell = placement.put(index(cells, place))
            found.bias[place] = fetch(compiled(constant_intercepts)(shared, cell))
    constant: Any = prove_cells(batch, stage, cells, found, progress)
    better = np.flatnonzero(beats(constant, own))
    best.assign(numbers[better], index(constant, better))


def beats(constant: Any, own: Any) -> np.ndarray:
    """Mark the constant models that are better than the cells' own."""
    return (constant.objective < own.objective) & np.isfinite(constant.gap)


def constant_intercepts(shared: Shared, cell: Cell) -> Array:
    """Return the intercepts of the best model without weights. The rows are not read."""
    problem, outputs = cell.problem(shared), cell.loss.shape[0]
    zeros = jnp.zeros((outputs, len(problem.y)))
    if not problem.intercept or problem.loss.has_rho:  # the proof finds the intercept along with ρ
        return zeros[:, 0]
    if outputs == 1:
        return best_shift(problem, zeros)
    empty = Dense(zeros[:1].T)
    shared = replace(shared, operator=empty, magnitudes=Magnitudes.of(empty))
    loss = replace(cell.loss, C=1.0)  # which has no say in them
    cell = replace(cell, loss=loss, penalty=Penalty(), tol=CONSTANT_TOL, max_iter=CONSTANT_STEPS)
    cells = jax.tree.map(lambda leaf: jnp.asarray(leaf)[None], cell)
    return solve_cells(Lagrangian(), shared, cells, CONSTANT_STEPS, kept=1)[0].bias[0]
