"""A job: all that a plan knows of the data and the settings."""

import math
from dataclasses import dataclass

from jaxsvm._core.loss import Loss
from jaxsvm._solvers.base import Shape, Solver

WIDE = 256
"""Rows with more features than this, and than there are rows, are solved through inner products."""
LARGEST_FACTOR = 4200
"""The most unknowns for which a matrix is factorised or diagonalised."""
RAW_MEAN_SQUARE = 1e8
"""Rows this long hold raw columns, such as timestamps, which drown all others in an inner
product. On the features, each column gets a scale of its own."""
LONG_SHARE, LONG_MEAN_SQUARE = 0.8, 50
"""Coordinate descent damps a few columns that hold this share of sparse rows as long as that."""


@dataclass(frozen=True)
class Job:
    """What a plan depends on, besides the devices.

    Attributes:
        loss: That of the cell with the largest C.
        lasso: Whether the penalty has an L1 term.
        intercept: Whether the model has one.
        linear: Whether the kernel is linear.
        solver: The solver that the user chose, if any.
        rows: The rows of each subset.
        features: Their width.
        stored: For sparse rows, the mean number of entries in one.
        cells: The cells on each subset.
        paths: The paths of warm starts that they lie on.
        subsets: How many subsets of the rows are solved, such as pairs of classes.
        tol: The largest tolerance, or 0 where the user has asked for float64.
        mean_square: The rows' mean squared length × their mean weight, over the size of violations.
        exponents: For an RBF kernel, the mean and the largest gamma‖x‖².
        support: A guess at the number of support vectors.
        spread: Whether the rows belong to several processes.
        working_set: Whether the rows are a working set of a larger job.
        ridge: Whether the penalty of any cell has an L2 term.
        damped: Whether a few unscaled columns, even mere ages, make sparse rows long.
    """

    loss: Loss
    lasso: bool
    intercept: bool
    linear: bool
    solver: Solver | None
    rows: int
    features: int
    stored: float | None = None
    cells: int = 1
    paths: int = 1
    subsets: int = 1
    tol: float = 1e-4
    mean_square: float = math.inf
    exponents: tuple[float, float] = (0, 0)
    support: float = math.inf
    spread: bool = False
    working_set: bool = False
    ridge: bool = True
    damped: bool = False

    @property
    def fixed(self) -> bool:
        """Whether the solver takes a fixed number of steps."""
        return self.solver is not None and self.solver.steps is not None

    @property
    def raw(self) -> bool:
        """Whether the rows are so long that float32 proves nothing, and float64 only just."""
        return RAW_MEAN_SQUARE < self.mean_square < math.inf

    @property
    def wide(self) -> bool:
        """Whether explicit rows are better solved through their inner products."""
        rows = self.rows if self.stored is None else self.rows / 4
        on_features = self.lasso or self.fixed or (self.raw and self.stored is not None)
        return self.features > max(WIDE, rows) and not on_features

    def shape(self, rows: int, width: int | None) -> Shape:
        entries = rows * (rows if width is None else 4 * self.stored + 16 if self.stored else width)
        return Shape(self.loss, self.lasso, self.intercept, rows, width, entries, self.ridge)

    def allows(self, solver: Solver, shape: Shape) -> bool:
        """Say whether a solver can solve the job, and the user named no other."""
        return (self.solver is None or self.solver.name == solver.name) and solver.supports(shape)
