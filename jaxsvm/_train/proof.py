"""Prove finished cells in float64, once each and several at a time."""

import threading
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxsvm._core.certificate import Candidate, candidate, prove
from jaxsvm._core.operators import Dense, Known, Operator, Widened
from jaxsvm._core.problem import Solution
from jaxsvm._core.pytrees import assign, index
from jaxsvm._core.roundoff import UNIT, Magnitudes
from jaxsvm._data.accurate import accurate_adjoint, accurate_sum
from jaxsvm._data.dataset import FLOAT64
from jaxsvm._data.padding import with_zeros
from jaxsvm._runtime.devices import Placement
from jaxsvm._runtime.hosts import fetch
from jaxsvm._runtime.progress import Progress
from jaxsvm._runtime.threads import one_at_a_time, side_by_side
from jaxsvm._solvers.cells import Cell, Shared, prove_cell
from jaxsvm._train import held
from jaxsvm._train.batch import Batch
from jaxsvm._train.plan import THREAD_BYTES, Representation, Stage

WIDENED_ON_CPU, WIDENED_ON_ACCELERATOR = 2**17, 2**25
"""How many float32 entries are widened at a time."""
FEWEST_WIDENED_ROWS = 256
"""Each block also reads all the vectors, which only so many rows repay."""


def prove_cells(
    batch: Batch, stage: Stage, cells: Cell, found: Any, progress: Progress
) -> Solution:
    """Return solutions with their proofs. `stage` is the last that ran on the batch."""
    plan = batch.plan
    width, outputs = plan.proof_width(), plan.shape.loss.shape[0]
    with batch.scope(double=True) as placement:
        operator, magnitudes = _exact_rows(batch, stage, placement, width * outputs)
        shared = batch.shared(operator, magnitudes, FLOAT64, placement)

        def over(function: Any, *arguments: Any, bring: Any = batch.collect) -> Any:
            """Apply a function to the cells, a few at a time."""
            program = placement.over_cells(function, plan.work(width))
            program = one_at_a_time(program, outputs > 1 and width > 1)
            length = len(arguments[0].tol)
            whole: list[Any] = []

            def some(start: int) -> None:
                chosen = np.minimum(np.arange(start, start + width), length - 1)
                own = index(arguments, chosen)
                part = program(
                    batch.for_cells(shared, own[0], placement), held.stacked(own, placement)
                )
                part = bring(part, np.arange(min(width, length - start)))
                progress.add(0)
                with lock:
                    whole[:] = whole or [jax.tree.map(lambda leaf: _room(leaf, length), part)]
                assign(whole[0], slice(start, start + width), part)

            starts, lock = range(0, length, width), threading.Lock()
            side_by_side(some, starts, min(len(starts), placement.threads(THREAD_BYTES)), progress)
            return whole[0]

        model = replace(found, coefficients=None, scores=None)
        if operator is not None:
            proven = over(_prove, cells, model)
        else:
            model = over(_candidate, cells, model, bring=lambda part, own: index(fetch(part), own))
            proven = over(_prove_known, cells, model, _known(batch, model))
    gap = np.where(np.isnan(found.gap), np.nan, proven.gap)
    return replace(proven, multipliers=found.multipliers, gap=gap)


def _room(leaf: np.ndarray, length: int) -> np.ndarray:
    return np.empty((length, *leaf.shape[1:]), leaf.dtype)


def _exact_rows(
    batch: Batch, stage: Stage, placement: Placement, vectors: int
) -> tuple[Any, Magnitudes]:
    """Return the rows for products in float64, or None if the host must take those."""
    representation = batch.plan.representation
    accurate = batch.plan.job.raw and batch.plan.shape.width is not None  # as `_known` sums
    if batch.plan.holds_exact_copy and not accurate:
        return batch.operator(replace(stage, double=True), placement)
    if representation is Representation.WORKING_SETS or (
        representation is Representation.GRAM and not stage.double
    ):
        return None, batch.dataset.kernel_magnitudes(batch.rows)
    if representation is Representation.DENSE and placement != batch.plan.placement:
        stage = replace(stage, double=True)  # the devices have no float64
    with batch.scope(stage.double) as own:
        operator, magnitudes = batch.operator(stage, own)
    if representation is Representation.SPARSE or accurate:
        return None, replace(magnitudes, error=UNIT)
    if stage.double or not isinstance(operator, Dense):
        return operator, magnitudes
    entries = WIDENED_ON_CPU if placement.on_cpu else WIDENED_ON_ACCELERATOR
    block_rows = max(min(FEWEST_WIDENED_ROWS, 4 * vectors), entries // operator.width) * (
        vectors > 1
    )
    return Widened(operator.matrix, block_rows, placement.row_shares), magnitudes


def _known(batch: Batch, model: Any) -> Operator:
    """Take the products that the certificates of some cells need, on the host."""
    dataset, rows, shape = batch.dataset, batch.rows[batch.real], model.coefficients.shape
    coefficients = model.coefficients.reshape(-1, shape[-1]).compress(batch.real, axis=1)
    scores = np.zeros((len(coefficients), shape[-1]))
    if model.weights is None:
        scores[:, batch.real] = dataset.products(rows, coefficients)
        return Known(scores.reshape(shape))  # type: ignore[arg-type]
    weights, features = model.weights.reshape(len(coefficients), -1), dataset.X.shape[1]
    scores[:, batch.real] = dataset.scores(rows, weights[:, :features])  # the rest is padding
    # The dual holds the square of a sum over all rows, whose terms in a raw column are huge.
    accurate = batch.plan.job.raw
    if accurate:
        adjoint = accurate_adjoint(coefficients, dataset.X, rows, dataset.offset)
        sums = accurate_sum(coefficients)
    else:
        adjoint, sums = dataset.adjoint(rows, coefficients), coefficients.sum(axis=1)
    pull = with_zeros(adjoint, weights.shape[1]).reshape(model.weights.shape)
    return Known(scores.reshape(shape), pull, sums.reshape(shape[:2]), accurate)  # type: ignore[arg-type]


def _prove(shared: Shared, arguments: tuple[Cell, Solution]) -> Solution:
    return replace(prove_cell(shared, *arguments), multipliers=None)  # type: ignore[arg-type]


def _candidate(shared: Shared, arguments: tuple[Cell, Solution]) -> Candidate:
    cell, found = arguments
    return candidate(cell.problem(shared), found.weights, found.bias, found.multipliers)


def _prove_known(shared: Shared, arguments: tuple[Cell, Candidate, Known]) -> Solution:
    cell, model, known = arguments
    proven = prove(cell.problem(replace(shared, operator=known)), model, cell.polish)
    return replace(proven, multipliers=None)  # type: ignore[arg-type]
