"""How the certified solver is set up for a problem's shape, and what follows where it stalls."""

from dataclasses import dataclass, replace

import numpy as np

from jaxsvm.pytrees import Leaf
from jaxsvm.solvers.coordinate import Coordinate
from jaxsvm.solvers.lagrangian import Lagrangian

LARGEST_FACTOR = 4200
"""The most unknowns for which a matrix is factorised or diagonalised."""
SMALL_NEWTON = 64
"""The most unknowns for which Newton's method beats the spectral preconditioner on many rows."""


@dataclass(frozen=True)
class Stage:
    """One attempt at the lanes that are still unproven.

    Attributes:
        double: Whether it runs in float64.
        rank: How many leading directions of the inner products are explicit. None keeps the
            features themselves.
        capacity: The rows that Newton's method holds, or 0 for the spectral preconditioner.
        rotate: Whether the spectral preconditioner works on principal axes.
        patience: How many steps may pass without halving the gap.
        coordinate: Whether coordinate ascent runs, in place of the augmented Lagrangian method.
        largest_C: Lanes with a larger C wait for the next stage.
    """

    double: bool
    rank: int | None = None
    capacity: int = 0
    rotate: bool = False
    patience: int = 0
    coordinate: bool = False
    largest_C: float = np.inf

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float64 if self.double else np.float32)

    @property
    def inner_steps(self) -> int:
        return 3 if self.capacity else 6 if self.rank is None else 4

    def solver(self, tol: Leaf) -> Coordinate | Lagrangian:
        if self.coordinate:
            return Coordinate(tol, float(self.patience))
        return Lagrangian(tol, float(self.patience), self.inner_steps, self.capacity)


def linear_stages(
    rows: int, width: int, outputs: int, lasso: bool, double: bool, newton: bool
) -> list[Stage]:
    """Return the attempts on explicit features, cheapest first.

    Newton's method is indifferent to scale and to C, but costs each lane a factorisation in each
    step. So it comes first only where that is cheap, or where L1 leaves no axes to share.
    """
    unknowns = (width + 1) * outputs
    rotate = not lasso and width <= LARGEST_FACTOR
    if not newton or unknowns > LARGEST_FACTOR:
        patient = Stage(True, rotate=rotate, patience=2000)
        return [Stage(False, rotate=rotate, patience=300)] * (not double) + [patient]
    affordable = int(5e7 / (unknowns * outputs))
    capacity = min(rows, affordable, max(4096, 3 * unknowns))
    last = Stage(True, capacity=capacity, patience=_patience(unknowns))
    if unknowns**2 * (rows + unknowns) <= 3e7 and rows <= 4096:
        return [last]
    if unknowns <= SMALL_NEWTON or (lasso and unknowns <= min(rows, 1024)):
        return [Stage(double, capacity=min(rows, max(1024, 3 * unknowns)), patience=40), last]
    return [Stage(double, rotate=rotate, patience=max(25, unknowns // 16)), last]


def kernel_stages(rows: int, outputs: int, stored: bool, double: bool, newton: bool) -> list[Stage]:
    """Return the attempts on inner products, cheapest first. `stored` ones are cheap to read."""
    if not stored:  # no Newton stage: its rank would make the sparse rows dense
        single = Stage(False, rank=16, rotate=True, patience=300)
        return [single] * (not double) + [replace(single, double=True, patience=1000)]
    rank = min(rows, LARGEST_FACTOR // 2 // outputs)
    capacity = min(rows, 2 * rank * outputs, int(5e7 / (rank * outputs**2)))
    last = Stage(True, rank, capacity, patience=_patience(rank * outputs))
    if newton and rows * outputs <= 128:
        return [last]
    rank = min(256, max(1, rows // 4 if rows <= 256 else rows // 8))
    single = Stage(False, rank, rotate=True, patience=100)
    careful = replace(single, double=True, patience=min(100, rows // 8) if newton else 1000)
    stages = [careful] if double or (newton and rows <= 512) else [single, careful]
    if newton and rows > 512 and rank * outputs <= 1024:
        stages.append(Stage(True, min(rank, 128), capacity=512, patience=300))
    return stages + [last] * newton


def _patience(unknowns: int) -> int:
    """Newton's method waits the longer, the cheaper its steps are."""
    return 600 if unknowns <= 600 else 100
