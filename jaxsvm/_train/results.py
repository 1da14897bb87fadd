"""The solutions of many cells, as the host keeps them."""

from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np

from jaxsvm._core.problem import Solution
from jaxsvm._core.pytrees import index
from jaxsvm._solvers.base import Shape
from jaxsvm._train.held import large_fields, on_host


@dataclass
class Results:
    """Arrays whose first axis runs over the cells.

    Attributes:
        solution: A `Solution` of NumPy arrays, which may be `held` blocks. Its gap is NaN where a
            cell has none yet, and −inf where that is only a point to start from.
        history: The objective after each step, and then NaN. Shape (cells, steps).
        double: Whether a cell was solved in float64.
    """

    solution: Any
    history: np.ndarray
    double: np.ndarray

    @classmethod
    def blank(cls, cells: int, shape: Shape, dtype: Any = np.float32) -> Results:
        (outputs, constraints), rows = shape.loss.shape, shape.rows
        sizes = (outputs,), (constraints, rows), (outputs, rows), (outputs, rows), (), (), (), ()
        arrays: Any = [np.zeros((cells, *size), dtype) for size in sizes]
        arrays[-1][:] = np.nan
        weights: Any = shape.width and np.zeros((cells, outputs, shape.width), dtype)
        arrays.append(np.zeros(cells, dtype) if shape.loss.has_rho else None)
        return cls(Solution(weights, *arrays), np.zeros((cells, 0)), np.zeros(cells, bool))

    @classmethod
    def of(cls, solution: Solution, histories: list[np.ndarray], double: bool) -> Results:
        history = np.full((len(histories), max(map(len, histories))), np.nan)
        for row, own in zip(history, histories, strict=True):
            row[: len(own)] = own
        return cls(solution, history, np.full(len(histories), double))

    @property
    def steps(self) -> np.ndarray:
        return count_steps(self.history)

    def take(self, cells: np.ndarray) -> Results:
        """Return the results of some cells, given in rising order. All of them are not copied."""
        if len(cells) == len(self.double):
            return self
        return Results(index(self.solution, cells), self.history[cells], self.double[cells])

    def first_outputs(self, count: int) -> Results:
        """Return the results of a loss with a score for each class, for only so many classes."""
        solution = on_host(self.solution)
        by_class = large_fields(solution) | {"bias": solution.bias}
        kept = {name: leaf[:, :count] for name, leaf in by_class.items()}
        return replace(self, solution=replace(solution, **kept))

    def assign(self, cells: np.ndarray, solution: Solution) -> None:
        """Replace the solutions of some cells, given in rising order, and lose no precision."""

        def assigned(old: np.ndarray, new: np.ndarray) -> np.ndarray:
            if len(cells) == len(old):
                return new
            old = np.require(old, np.result_type(old, new), "W")
            old[cells] = new
            return old

        if len(cells):
            self.solution = jax.tree.map(assigned, self.solution, solution)

    def extend(self, cells: np.ndarray, later: Results) -> None:
        """Join later attempts to those of some cells: both histories, and the better solution."""
        old = self.solution.gap[cells]
        better = np.flatnonzero((later.solution.gap <= old) | ~np.isfinite(old))
        self.assign(cells[better], later.take(better).solution)
        self.double[cells[better]] = later.double[better]
        places = self.steps[cells, None] + np.arange(later.history.shape[1])
        history = widened(self.history, places.max(initial=-1) + 1)
        history[cells[:, None], places] = later.history
        self.history = history


def count_steps(history: np.ndarray) -> np.ndarray:
    """Return how many steps each of some histories holds."""
    return np.count_nonzero(~np.isnan(history), axis=-1)


def widened(history: np.ndarray, steps: int) -> np.ndarray:
    """Return histories with room for at least so many steps."""
    result = np.full((len(history), max(steps, history.shape[1])), np.nan)
    result[:, : history.shape[1]] = history
    return result
