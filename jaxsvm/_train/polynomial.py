"""A polynomial kernel of few inputs, solved as a linear problem on its explicit features.

The linear solvers get the features under a cap, which adds a little to the penalty. Each model is
then proven under the true penalty. Where the cap was in the way of that, a higher one follows.
A linear model on columns too long for the usual proof goes the same way.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsvm._core.kernels import Kernel
from jaxsvm._core.long_features import ComponentwiseMagnitudes, prove_in_basis
from jaxsvm._core.operators import Dense
from jaxsvm._core.problem import Solution
from jaxsvm._core.pytrees import index
from jaxsvm._core.roundoff import UNIT
from jaxsvm._data.dataset import Dataset
from jaxsvm._data.features import Capped, Features
from jaxsvm._runtime.devices import Placement
from jaxsvm._runtime.hosts import fetch
from jaxsvm._runtime.programs import compiled
from jaxsvm._runtime.progress import Progress
from jaxsvm._runtime.threads import serial_lapack
from jaxsvm._solvers.cells import Cell, Shared
from jaxsvm._train.batch import Labels
from jaxsvm._train.held import on_host
from jaxsvm._train.results import Results
from jaxsvm._train.trained import Trained

CAP_STIFFNESS = 1e9
"""C × cap², over the size of the violations. Newton's method copes, and the cap hardly matters."""
RAISE = 1e3
"""A higher cap is so many times the last."""
TIGHTER = 1 / 20
"""The share of the tolerance that the linear problem is solved to."""
BUDGETS = 1 / 4, 1e3, np.inf
"""The squared decrements that a proof allows for in turn, as shares of what `tol` allows."""
RIGID = 1e-8
"""Under so small a share, the moves of the multipliers leave their own rows' scores in place."""

Add = Callable[[Dataset, np.ndarray, np.ndarray, Results], None]
"""Takes results as `Trained.add` does."""
Solve = Callable[[Dataset, Any, Add], None]
"""Solves cells on some rows, and adds their results."""


@dataclass(frozen=True)
class PolynomialCells:
    """Cells of a polynomial kernel, and the `Trained` that gets their models."""

    features: Features
    labels: Labels
    cells: Any
    trained: Trained
    placement: Placement
    progress: Progress

    def run(self, solve: Solve) -> None:
        """Solve the cells under rising caps."""
        cells, features = self.cells, self.features
        scale = self.labels.score_size(index(cells.loss, 0))
        price = np.median(cells.loss.C) * self.labels.weights.mean() / scale
        cap, wanted = (CAP_STIFFNESS / (price if price < np.inf else 1)) ** 0.5, cells.max_iter > 0
        while wanted.any():
            with serial_lapack():
                capped = features.capped(cap)
            dataset = Dataset(capped.rows, features.rows, Kernel("linear"), centred=False)
            steps, solved = np.where(wanted, cells.max_iter, 0), np.zeros_like(wanted)
            own = replace(cells, tol=TIGHTER * cells.tol, max_iter=steps)
            solve(dataset, own, partial(self._add, capped, solved))
            proven = self.trained.gaps.ravel() <= cells.tol
            wanted, cap = solved & ~proven & (cap < features.length), RAISE * cap

    def _add(
        self,
        capped: Capped,
        solved: np.ndarray,
        dataset: Dataset,
        subsets: np.ndarray,
        numbers: np.ndarray,
        results: Results,
    ) -> None:
        """Prove the linear models of some cells, and keep them as polynomials.

        Those that are within `tol` under the cap are marked in `solved`.
        """
        solved[numbers] |= results.solution.gap.reshape(numbers.shape) <= self.cells.tol[numbers]
        placement, size = self.placement.alone().with_precision(True), capped.rows.shape[1]
        places = np.arange(numbers.size).reshape(numbers.shape)
        solutions = on_host(results.solution)
        with jax.enable_x64(True), jax.default_device(placement.local_device), serial_lapack():
            for rows, own, within in zip(subsets, numbers, places, strict=True):
                shared = placement.put(self._shared(capped, rows))
                for number, place in zip(own, within, strict=True):
                    cell, found = index(self.cells, number), index(solutions, place)
                    if np.isnan(found.gap) or self.trained.gaps.flat[number] <= cell.tol:
                        continue
                    weights = found.weights
                    if weights is None:
                        weights = dataset.adjoint(rows, found.coefficients)
                    found = replace(found, weights=weights[:, :size])
                    proven = _best_proof(partial(_prove, *shared, cell), found, cell.tol)
                    old = self.trained.gaps.flat[number], self.trained.objectives.flat[number]
                    if proven.gap > cell.tol and old[1] < proven.objective and old[0] > 0:
                        continue
                    self.trained.gaps.flat[number] = np.nan
                    proven = replace(proven, weights=proven.weights @ capped.polynomials.T)
                    one = Results(index(proven, None), results.history[[place]], np.ones(1, bool))
                    self.trained.add(dataset, rows[None], np.array([[number]]), one)
                    self.progress.add(0)

    def _shared(self, capped: Capped, rows: np.ndarray) -> tuple[Shared, np.ndarray]:
        """Return the data of some rows, of which −1 is padding, and the basis."""
        labels = self.labels.of(rows, rows >= 0)
        sizes: Any = capped.sizes[rows]
        columns, level = sizes.max(axis=0), 4 * UNIT * labels.level
        lengths: Any = np.ones(len(rows))
        magnitudes = ComponentwiseMagnitudes(
            lengths, columns, capped.error, level=level, entries=sizes
        )
        operator, intercept = Dense(capped.rows[rows]), self.features.intercept  # type: ignore[arg-type]
        return Shared(operator, magnitudes, labels.targets, labels.weights, intercept), capped.basis  # type: ignore[arg-type]


def _best_proof(prove: Callable[..., Any], found: Any, tol: float) -> Any:
    """Return a proven model: if it can, one whose weights are those of its multipliers."""
    found = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), found)
    allowed, proofs = np.fmax(tol, found.gap) * abs(found.objective) + np.finfo(float).tiny, []
    following = prove(found, RIGID * allowed)[1]
    for model, share in product((following, found), BUDGETS):
        proofs.append(fetch(prove(model, share * allowed)[0]))
        if proofs[-1].gap <= tol:
            return proofs[-1]
    return min(proofs[len(BUDGETS) :], key=lambda one: one.gap)


@compiled
def _prove(
    shared: Shared, basis: Array, cell: Cell, found: Solution, budget: Array
) -> tuple[Solution, Solution]:
    return prove_in_basis(cell.problem(shared), basis, found, budget)
