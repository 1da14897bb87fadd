"""Prove finished cells in float64, once each and several at a time."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxsvm._core.certificate import Candidate, candidate, prove
from jaxsvm._core.operators import Dense, Known, Operator, Widened
from jaxsvm._core.problem import Solution
from jaxsvm._core.pytrees import index
from jaxsvm._core.roundoff import UNIT, Magnitudes
from jaxsvm._data.dataset import FLOAT64
from jaxsvm._runtime.devices import Placement
from jaxsvm._runtime.hosts import fetch
from jaxsvm._runtime.progress import Progress
from jaxsvm._runtime.threads import one_at_a_time, side_by_side
from jaxsvm._solvers.cells import Cell, Shared, prove_cell
from jaxsvm._train.batch import Batch
from jaxsvm._train.plan import Representation, Stage

WIDENED_ON_CPU, WIDENED_ON_ACCELERATOR = 2**17, 2**25
"""How many float32 entries are widened at a time."""


def prove_cells(
    batch: Batch, stage: Stage, cells: Cell, found: Any, progress: Progress
) -> Solution:
    """Return solutions with their proofs. `stage` is the last that ran on the batch."""
    plan, count = batch.plan, len(found.gap)
    width = plan.proof_width(count)
    quick, joint = plan.slight(width), plan.shape.loss.shape[0] > 1
    with batch.scope(double=True) as placement:
        operator, magnitudes = _exact_rows(batch, stage, placement)
        shared = batch.shared(operator, magnitudes, FLOAT64, placement)

        def call(function: Any, *arguments: Any) -> Any:
            program = one_at_a_time(placement.over_cells(function, quick), joint and width > 1)
            return fetch(program(shared, placement.put_cells(arguments)))

        def some(start: int) -> Solution:
            chosen = np.minimum(np.arange(start, start + width), count - 1)
            own = index(cells, chosen)
            model = index(replace(found, coefficients=None, scores=None), chosen)
            if operator is None:
                model = call(_candidate, own, model)
                proven = call(_prove_known, own, model, _known(batch, model))
            else:
                proven = call(_prove, own, model)
            # Scores and multipliers only serve scoring and warm starts.
            proven = replace(proven, scores=proven.scores.astype(found.scores.dtype))
            return index(
                replace(proven, multipliers=found.multipliers[chosen]), slice(count - start)
            )

        starts = range(0, count, width)
        parts = side_by_side(some, starts, min(len(starts), placement.threads(1e9)), progress)
    proven = jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)
    return replace(proven, gap=np.where(np.isnan(found.gap), np.nan, proven.gap))


def _exact_rows(batch: Batch, stage: Stage, placement: Placement) -> tuple[Any, Magnitudes]:
    """Return the rows for products in float64, or None if the host must take those."""
    representation = batch.plan.representation
    if representation is Representation.WORKING_SETS or (
        representation is Representation.GRAM and not stage.double
    ):
        return None, batch.dataset.kernel_magnitudes(batch.rows)
    if representation is Representation.DENSE and placement != batch.plan.placement:
        stage = replace(stage, double=True)  # the devices have no float64
    with batch.scope(stage.double) as own:
        operator, magnitudes = batch.operator(stage, own)
    if representation is Representation.SPARSE:
        return None, replace(magnitudes, error=UNIT)
    if stage.double or not isinstance(operator, Dense):
        return operator, magnitudes
    entries = WIDENED_ON_CPU if placement.on_cpu else WIDENED_ON_ACCELERATOR
    return Widened(
        operator.matrix, max(8, entries // operator.width), placement.row_shares
    ), magnitudes


def _known(batch: Batch, model: Any) -> Operator:
    """Take the products that the certificates of some cells need, on the host."""
    dataset, rows, shape = batch.dataset, batch.rows, model.coefficients.shape
    coefficients = model.coefficients.reshape(-1, len(rows))
    if model.weights is None:
        return Known(dataset.products(rows, coefficients).reshape(shape))  # type: ignore[arg-type]
    scores = dataset.scores(rows, model.weights.reshape(len(coefficients), -1))
    pull = dataset.adjoint(rows, coefficients)
    return Known(scores.reshape(shape), pull.reshape(model.weights.shape))  # type: ignore[arg-type]


def _prove(shared: Shared, arguments: tuple[Cell, Solution]) -> Solution:
    return prove_cell(shared, *arguments)


def _candidate(shared: Shared, arguments: tuple[Cell, Solution]) -> Candidate:
    cell, found = arguments
    return candidate(cell.problem(shared), found.weights, found.bias, found.multipliers)


def _prove_known(shared: Shared, arguments: tuple[Cell, Candidate, Known]) -> Solution:
    cell, model, known = arguments
    return prove(cell.problem(replace(shared, operator=known)), model, cell.polish)
