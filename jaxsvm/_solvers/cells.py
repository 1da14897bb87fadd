"""Cells: the problems of a batch, which share their rows and differ in numbers alone.

Points of a grid, folds, classes, pairs of classes and label vectors are all cells. The functions
here build, run and finish them, for `fit` and for `solve` alike.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm._core import multiclass
from jaxsvm._core.certificate import candidate, prove
from jaxsvm._core.loss import Loss
from jaxsvm._core.operators import Operator
from jaxsvm._core.problem import Frozen, Penalty, Problem, Solution
from jaxsvm._core.pytrees import Scalar, over_first_axis, pytree, static
from jaxsvm._core.roundoff import Magnitudes
from jaxsvm._solvers.base import Solver, advance


@pytree
class Shared:
    """What the cells of a batch share. `Problem` describes the other fields.

    Attributes:
        targets: Vectors of class numbers or targets, shape (vectors, rows).
        weights: The rows' weights in each fold, shape (folds, rows).
    """

    operator: Operator
    magnitudes: Magnitudes
    targets: Array
    weights: Array
    intercept: bool = static()
    frozen: Frozen | None = None
    population: tuple[Array, Array] | None = None


@pytree
class Cell:
    """What tells one problem from the others. `Problem` describes the other fields.

    Attributes:
        solver: Its solver, where the user gave one with numbers of its own.
        fold: Its row of the shared weights.
        target: Its row of the shared targets.
    """

    loss: Loss
    penalty: Penalty
    tol: Scalar
    max_iter: Scalar
    unit: Scalar
    solver: Solver | None
    fold: Array | int = 0
    target: Array | int = 0

    @property
    def polish(self) -> bool:
        """Whether the proof may improve the model. That of `Descent` stays as it ended."""
        return self.solver is None or self.solver.invariant

    def problem(self, shared: Shared) -> Problem:
        y = _row(shared.targets, self.target)
        return Problem(
            operator=shared.operator,
            magnitudes=shared.magnitudes,
            y=y,
            weight=self.loss.weigh(y, _row(shared.weights, self.fold)),
            loss=self.loss,
            penalty=self.penalty,
            intercept=shared.intercept,
            tol=self.tol,
            max_iter=self.max_iter,
            unit=self.unit,
            frozen=shared.frozen,
            population=shared.population,
        )


def _row(table: Array, number: Array | int) -> Array:
    return table[0] if len(table) == 1 else table[number]  # `vmap` does not copy a lone row


def split_classes(cells: Cell, strategy: str | None, classes: int) -> Cell:
    """Give cells, in NumPy or JAX arrays, a last axis over the problems that make up a model."""
    sides: dict[str, np.ndarray] = {}
    if strategy == "ovo":
        sides["negative"], sides["positive"] = multiclass.pairs(classes)
    elif strategy == "ovr":
        sides["positive"] = np.arange(classes)
    parts = len(sides.get("positive", [0]))
    spread: Any = jax.tree.map(lambda leaf: leaf[..., None].repeat(parts, axis=-1), cells)
    zeros = 0 * spread.tol
    labels = {name: zeros + side.astype(zeros.dtype).reshape(1, -1) for name, side in sides.items()}
    return replace(spread, loss=replace(spread.loss, **labels))


def one_class_tol(tol: Any, contrast: Any) -> Any:
    """Return the gap to aim for. A kernel's constant part swells the objective, and no score."""
    return (tol * contrast.clip(min=1e-7) / 10).clip(min=tol.clip(max=1e-12))


def solve_cells(
    solver: Solver, shared: Shared, cells: Cell, steps: int, kept: int
) -> tuple[Solution, Array]:
    """Solve a batch from cold, in at most so many steps. Return `kept` steps of history too."""
    geometry = solver.prepare(shared.operator, shared.intercept)

    def solve(cell: Cell) -> tuple[Solution, Array]:
        problem, own = cell.problem(shared), cell.solver or solver
        state = own.init(problem, geometry, problem.blank())
        clock, most = jnp.int32(0), jnp.int32(steps)
        state, history, _ = advance(own, problem, geometry, state, clock, most, kept)
        return own.solution(problem, geometry, state), history

    return over_first_axis(solve, cells)


def prove_cell(shared: Shared, cell: Cell, found: Solution) -> Solution:
    """Prove what a solver found. The shared data and the cell must be in float64."""
    problem = cell.problem(shared)
    proven = prove(
        problem, candidate(problem, found.weights, found.bias, found.multipliers), cell.polish
    )
    return replace(proven, gap=jnp.where(jnp.isnan(found.gap), jnp.nan, proven.gap))
