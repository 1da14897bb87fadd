"""Small problems: one float64 program builds, solves and proves a whole batch of them."""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from itertools import product
from typing import Any

import jax
import numpy as np
from jax import Array, lax

from jaxsvm._core.kernels import KernelRows
from jaxsvm._core.problem import Solution
from jaxsvm._core.pytrees import assign, index, over_first_axis
from jaxsvm._core.roundoff import UNIT, Magnitudes
from jaxsvm._data.blocks import take_rows
from jaxsvm._data.dataset import FLOAT64, Dataset
from jaxsvm._runtime.hosts import fetch
from jaxsvm._runtime.programs import compiled
from jaxsvm._runtime.progress import Progress
from jaxsvm._runtime.threads import one_at_a_time, serial_lapack, side_by_side
from jaxsvm._solvers.base import Solver
from jaxsvm._solvers.cells import Cell, Shared, prove_cell, solve_cells
from jaxsvm._solvers.coordinate.rows import RowByRow
from jaxsvm._train.batch import Labels, row_by_row
from jaxsvm._train.fallback import beats, constant_intercepts
from jaxsvm._train.plan import SMALL_STEPS, Plan, Representation
from jaxsvm._train.results import Results, count_steps

Deliver = Callable[[np.ndarray, np.ndarray, Results], None]
"""Takes the numbers of some subsets, those of some cells on each, and the results of them all."""


def solve_small(
    dataset: Dataset,
    plan: Plan,
    rows: np.ndarray,
    real: np.ndarray,
    labels: Labels,
    cells: Any,
    deliver: Deliver,
    progress: Progress,
) -> None:
    """Solve cells of shape (subsets, cells) on padded subsets of shape (subsets, rows).

    `labels` has a column for every row of the data set.
    """
    (stage,), placement, (subsets, count) = plan.stages, plan.placement, cells.tol.shape
    width = plan.width(stage, count)
    program = compiled(_solve, plan.work(width.subsets * width.cells))
    program = one_at_a_time(partial(program, in_turn=width.in_turn), width.splits_factorisations)

    def solve(corner: tuple[int, int]) -> None:
        down, across = corner[0] + np.arange(width.subsets), corner[1] + np.arange(width.cells)
        live = (down < subsets)[:, None] & (across < count)
        down, across = np.minimum(down, subsets - 1), np.minimum(across, count - 1)
        own = index(cells, np.ix_(down, across))
        shared = _shared(dataset, plan, down, rows[down], real[down], labels, own)
        places = np.broadcast_to(np.arange(width.cells, dtype=np.int32), live.shape)
        own = replace(own, max_iter=np.where(live, own.max_iter, 0.0), fold=places, target=places)
        arguments = placement.put_cells((shared, own))
        solution, history = fetch(program(stage.solver, *arguments))
        spent = count_steps(history) >= own.max_iter
        cut_short = live & spent & (own.max_iter > 0) & (solution.gap > own.tol)
        if cut_short.any() and not own.loss.homogeneous:  # no later stage will see them
            constant = fetch(program(None, *arguments))[0]
            better = cut_short & beats(constant, solution)
            solution = jax.tree.map(np.array, solution)
            assign(solution, better, index(constant, better))
        solution, history = index((solution, history), live)
        longest = np.count_nonzero(~np.isnan(history).all(axis=0))
        results = Results(solution, history[:, :longest], np.ones(len(history), bool))
        deliver(down[live[:, 0]], across[live[0]], results)
        progress.add(np.sum(solution.gap <= own.tol[live]))

    corners = list(product(range(0, subsets, width.subsets), range(0, count, width.cells)))
    lapack = serial_lapack() if width.factorised else nullcontext()
    with jax.enable_x64(True), jax.default_device(placement.local_device), lapack:
        side_by_side(solve, corners, width.threads, progress)


def _shared(
    dataset: Dataset,
    plan: Plan,
    subsets: np.ndarray,
    rows: np.ndarray,
    real: np.ndarray,
    labels: Labels,
    cells: Any,
) -> Shared:
    """Return the data of some subsets, each leaf with a first axis over them.

    Each cell gets its own targets and weights, so that any number of folds shares the program.
    """
    if (width := plan.shape.width) is None:
        tiles = dataset.tiles(FLOAT64)
        kernel = jax.tree.map(lambda leaf: leaf[subsets] if np.ndim(leaf) else leaf, tiles.kernel)
        operator: Any = replace(tiles, kernel=kernel).grams(dataset.X, rows, plan.placement)
        sizes: Any = dataset.kernel_magnitudes(rows)
    else:  # the program measures the rows
        if plan.representation is Representation.DENSE:
            operator = dataset.dense(rows, width, FLOAT64, plan.placement)
        else:
            operator = _sparse_subset(dataset, plan, rows[real])
        offset = dataset.offset_errors(width)
        sizes = Magnitudes(np.zeros(rows.shape), None, np.zeros(rows.shape), offset)  # type: ignore[arg-type]
    alike = {"offset": sizes.offset, "level": 2 * UNIT * labels.level, "rounded_to": 0.0}
    sizes = replace(sizes, **{k: np.full((len(rows), *np.shape(v)), v) for k, v in alike.items()})
    targets = labels.targets[cells.target[..., None], rows[:, None]]
    weights = labels.weights[cells.fold[..., None], rows[:, None]] * real[:, None]
    return Shared(operator, sizes, targets, weights, plan.job.intercept)  # type: ignore[arg-type]


def _sparse_subset(dataset: Dataset, plan: Plan, rows: np.ndarray) -> RowByRow:
    """Return sparse rows as a batch of one subset. Its cells take turns, so the last is kept."""

    def make() -> RowByRow:
        return index(row_by_row(take_rows(dataset.X, rows), plan, FLOAT64), None)

    return dataset.keep("subset", (plan.shape.rows, plan.shape.width, rows.tobytes()), make)


def _solve(solver: Solver | None, shared: Shared, cells: Cell, *, in_turn: bool) -> Any:
    """Return the proven solutions and their histories. Without a solver, the best constants."""

    def solve(shared: Shared, cells: Cell) -> tuple[Solution, Array | None]:
        if isinstance(shared.operator, KernelRows):
            shared = replace(shared, operator=shared.operator.stored())
        elif shared.operator.width is not None:
            sizes = shared.magnitudes
            sizes = replace(Magnitudes.of(shared.operator), offset=sizes.offset, level=sizes.level)
            shared = replace(shared, magnitudes=sizes)
        if solver is None:
            found, history = over_first_axis(partial(_constant, shared), cells), None
        else:
            found, history = solve_cells(solver, shared, cells, SMALL_STEPS, SMALL_STEPS)
        return over_first_axis(partial(prove_cell, shared), cells, found), history

    if in_turn:
        return lax.map(lambda subset: solve(*subset), (shared, cells))
    return over_first_axis(solve, shared, cells)


def _constant(shared: Shared, cell: Cell) -> Solution:
    return replace(cell.problem(shared).blank(), bias=constant_intercepts(shared, cell))
