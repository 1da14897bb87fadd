"""The rows, labels and weights that the cells of one plan share, on the host and on the devices."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
import scipy.sparse
from jax import Array

from jaxsvm._core.loss import Loss
from jaxsvm._core.operators import Gram, Operator
from jaxsvm._core.problem import Frozen
from jaxsvm._core.pytrees import index
from jaxsvm._core.roundoff import UNIT, Magnitudes
from jaxsvm._core.sparse import Compressed
from jaxsvm._core.support import on_support
from jaxsvm._data.blocks import Matrix, interleaved, take_rows
from jaxsvm._data.dataset import FLOAT64, Dataset
from jaxsvm._data.padding import FINE, OCTAVES
from jaxsvm._data.sparse_rows import to_bcsr
from jaxsvm._runtime.devices import Placement
from jaxsvm._runtime.hosts import Spread, fetch
from jaxsvm._runtime.programs import compiled
from jaxsvm._runtime.threads import serial_lapack
from jaxsvm._solvers.base import Solver
from jaxsvm._solvers.cells import Shared
from jaxsvm._solvers.coordinate.rows import RUN, RowByRow
from jaxsvm._train import held, sizes
from jaxsvm._train.plan import Plan, Representation, Stage
from jaxsvm._train.results import Results

SERIAL_LAPACK = 1024
"""LAPACK's own threads only slow down a factorisation of this size or less."""


@dataclass(frozen=True)
class Labels:
    """The tables that cells pick from, with a column for each row.

    Attributes:
        targets: Class numbers or centred targets, shape (vectors, rows).
        weights: Shape (folds, rows).
        level: The largest size of what was subtracted from targets.
    """

    targets: np.ndarray
    weights: np.ndarray
    level: float

    def of(self, rows: np.ndarray, real: np.ndarray) -> Labels:
        """Return those of some rows. Padding, which is not `real`, gets no weight."""
        if real.all() and np.array_equal(rows, np.arange(self.targets.shape[1])):
            return self
        return Labels(self.targets[:, rows], self.weights[:, rows] * real, self.level)

    def score_size(self, loss: Loss) -> float:
        """Return the size of the scores that a loss asks for: its margin, or a typical target."""
        return float(loss.margin or np.abs(self.targets).mean() or 1)


@dataclass(frozen=True)
class Batch:
    """Rows laid out as a plan asks.

    Attributes:
        rows: Their numbers in the data set, with padding.
        real: Which are not padding.
        labels: Their labels and weights.
        frozen: Where the rows are a working set, the state of the whole problem.
    """

    dataset: Dataset
    plan: Plan
    rows: np.ndarray
    real: np.ndarray
    labels: Labels
    frozen: Frozen | None = None

    @classmethod
    def lay_out(cls, dataset: Dataset, plan: Plan, rows: np.ndarray, labels: Labels) -> Batch:
        """Order and pad some rows. `labels` has a column for every row of the data set."""
        X, size = dataset.X, plan.shape.rows
        if plan.shape.width is None and not plan.job.fixed:
            rows = interleaved(rows)
        shares, fillers = [rows], [rows]
        if isinstance(X, Spread):  # a process pads with a row of its own, even one not in use
            shares, fillers = X.shares(rows), list(X.starts[:-1, None])
            unit = plan.placement.row_shares // len(shares)
            size = max(size // len(shares), FINE.above(max(map(len, shares))))
            size = -(-size // unit) * unit
            plan = replace(plan, shape=replace(plan.shape, rows=size * len(shares)))
        padded = np.concatenate(
            [
                np.r_[own, np.resize(extra, size - len(own))]
                for own, extra in zip(shares, fillers, strict=True)
            ]
        )
        real = np.concatenate([np.arange(size) < len(own) for own in shares])
        return cls(dataset, plan, padded, real, labels.of(padded, real))

    def blank(self, cells: int, dtype: Any = np.float32) -> Results:
        """Return the results of so many cells without solutions, in the plan's form."""
        if not self.plan.in_blocks:
            return Results.blank(cells, self.plan.shape, dtype)
        small = Results.blank(cells, replace(self.plan.shape, rows=0, width=None), dtype)
        zeros = {name: held.objects([block] * cells) for name, block in self._zeros.items()}
        return replace(small, solution=replace(small.solution, **zeros))

    @cached_property
    def _zeros(self) -> dict[str, Any]:
        """The blocks that all blank solutions share."""
        zeros = held.large_fields(index(Results.blank(1, self.plan.shape).solution, 0))
        return self.plan.placement.put(zeros) if self.plan.holds else zeros

    def collect(self, solutions: Any, cells: np.ndarray) -> Any:
        """Return some solutions of a batch on the devices, in the plan's form."""
        if self.plan.in_blocks:
            return held.split(solutions, cells, hold=self.plan.holds)
        rising = np.array_equal(cells, np.arange(len(cells)))
        return index(fetch(solutions), slice(len(cells)) if rising else cells)

    @contextmanager
    def scope(self, double: bool, factorised: int = 0) -> Iterator[Placement]:
        """Enter a precision, on devices that have it."""
        placement = self.plan.placement.with_precision(double)
        with (
            jax.enable_x64(double),
            jax.default_device(placement.local_device),
            serial_lapack() if factorised <= SERIAL_LAPACK else nullcontext(),
        ):
            yield placement

    def shared(
        self, operator: Operator, magnitudes: Magnitudes, dtype: np.dtype, placement: Placement
    ) -> Shared:
        """Put the labels beside an operator on the devices."""
        magnitudes = replace(magnitudes, level=2 * UNIT * self.labels.level)
        numbers = jax.tree.map(lambda leaf: np.asarray(leaf, dtype), (magnitudes, self.frozen))
        targets, weights = _put_tables(self.labels.targets, self.labels.weights, dtype, placement)
        magnitudes, frozen = placement.put(numbers)
        population = None
        if self.plan.job.fixed:
            order = np.argsort(~self.real, kind="stable").astype(np.int32)
            population = placement.put((order, np.int32(self.real.sum())))
        intercept = self.plan.job.intercept
        return Shared(operator, magnitudes, targets, weights, intercept, frozen, population)

    def for_cells(self, shared: Shared, cells: Any, placement: Placement) -> Shared:
        """Give a cell that runs alone only its own labels, so that a lone fit's programs serve."""
        if len(cells.tol) > 1 or len(shared.targets) == len(shared.weights) == 1:
            return shared
        own = self.labels.targets[cells.target], self.labels.weights[cells.fold]
        targets, weights = _put_tables(*own, shared.targets.dtype, placement)
        return replace(shared, targets=targets, weights=weights)

    def operator(self, stage: Stage, placement: Placement) -> tuple[Operator, Magnitudes]:
        """Return the rows in the form that a stage reads.

        The last form stays on the devices, and so does that in which held solutions are proven.
        """
        make = partial(self._make, stage, placement)
        name = "exact operator" if self.plan.holds_exact_copy and stage.double else "operator"
        operator, magnitudes = self.dataset.keep(name, self._key(stage, placement), make)
        return on_support(operator) if self.plan.on_support else operator, magnitudes

    def geometry(self, stage: Stage, placement: Placement) -> Any:
        """Return what a stage's solver learns from the rows. The last is kept."""
        if type(stage.solver).prepare is Solver.prepare:
            return None
        operator, _ = self.operator(stage, placement)
        key = self._key(stage, placement), jax.tree.structure(stage.solver)
        prepare = partial(_prepare, stage.solver, operator, intercept=self.plan.job.intercept)
        return self.dataset.keep("geometry", key, prepare)

    def _key(self, stage: Stage, placement: Placement) -> tuple[Any, ...]:
        by_row = stage.solver.sequential and self.dataset.sparse
        form = self.plan.representation, self.plan.shape.width, stage.double, by_row, placement
        return *form, tuple(vars(self.dataset.kernel).values()), self.rows.tobytes()

    def _make(self, stage: Stage, placement: Placement) -> tuple[Operator, Magnitudes]:
        dataset, dtype, width = self.dataset, stage.dtype, self.plan.shape.width
        if width is None:
            gram = dataset.tiles(dtype).gram(dataset.X, self.rows, placement)
            return Gram(gram), dataset.kernel_magnitudes(self.rows)
        operator: Operator
        if self.plan.representation is Representation.DENSE:
            operator = dataset.dense(self.rows, width, dtype, placement)
        elif stage.solver.sequential:
            operator = placement.put(row_by_row(self._sparse_rows(), self.plan, dtype))
        elif not self.plan.holds:
            operator = self._compressed(dtype, placement)
        else:  # the proofs read them there too, and so they go up in float64
            with jax.enable_x64(True):
                make = partial(self._compressed, FLOAT64, placement)
                operator = dataset.keep("compressed", (placement, width, self.rows.tobytes()), make)
                operator = operator if stage.double else held.converted(operator, dtype=dtype)
        return operator, replace(fetch(_measure(operator)), offset=dataset.offset_errors(width))

    def _compressed(self, dtype: np.dtype, placement: Placement) -> Compressed:
        X, rows, width = self._sparse_rows(), self.plan.shape.rows, self.plan.shape.width
        assert width is not None
        entries, longest_row = sizes.entries(X.nnz), OCTAVES.above(np.diff(X.indptr).max())
        matrix = to_bcsr(X, (rows, width), entries, dtype)
        transposed = to_bcsr(scipy.sparse.csr_array(X.T), (width, rows), entries, dtype)
        return placement.put(Compressed(matrix, transposed, longest_row))

    def _sparse_rows(self) -> Matrix:
        """Return the rows that are not padding. That follows them, and is empty."""
        return take_rows(self.dataset.X, self.rows[self.real])


def _put_tables(
    targets: np.ndarray, weights: np.ndarray, dtype: np.dtype, placement: Placement
) -> tuple[Array, Array]:
    return placement.put((targets.astype(dtype), weights.astype(dtype)), row_axis=1)


def row_by_row(X: Matrix, plan: Plan, dtype: np.dtype) -> RowByRow:
    """Return sparse rows as coordinate descent reads them, padded to a plan's shape."""
    shape = plan.shape
    assert shape.width is not None
    entries = sizes.entries_by_row(shape.rows, X.nnz / X.shape[0], plan.small)
    return RowByRow(to_bcsr(X, (shape.rows, shape.width), entries, dtype, RUN))


@compiled
def _measure(operator: Operator) -> Magnitudes:
    return Magnitudes.of(operator)


@compiled
def _prepare(solver: Solver, operator: Operator, *, intercept: bool) -> Any:
    return solver.prepare(operator, intercept)
