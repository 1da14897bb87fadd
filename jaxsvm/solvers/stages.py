"""How the certified solver is set up for a problem's shape, and what follows where it stalls."""

from dataclasses import dataclass

import numpy as np

from jaxsvm.solvers.certified import Certified

LARGEST_FACTOR = 4200
"""The most unknowns for which a matrix is factorised or diagonalised."""

S = dict(rank=256, kin=4, sin=6, nin=3, cap=1024, sprank=16, nu=64, pat=25)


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
    """

    double: bool
    rank: int | None = None
    capacity: int = 0
    rotate: bool = False
    patience: int = 0

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float64 if self.double else np.float32)

    @property
    def inner_steps(self) -> int:
        return S["nin"] if self.capacity else S["sin"] if self.rank is None else S["kin"]

    def solver(self, tol: float) -> Certified:
        return Certified(tol, float(self.patience), self.inner_steps, self.capacity)


def linear_stages(
    rows: int, width: int, outputs: int, lasso: bool, double: bool, newton: bool
) -> list[Stage]:
    """Return the attempts on explicit features, cheapest first.

    Newton's method is indifferent to scale and to C, but costs each lane a factorisation in each
    step. So it comes first only where that is cheap, or where an L1 penalty leaves no axes to share.
    """
    unknowns = (width + 1) * outputs
    rotate = not lasso and width <= LARGEST_FACTOR
    if not newton or unknowns > LARGEST_FACTOR:
        patient = Stage(True, rotate=rotate, patience=2000)
        return [Stage(False, rotate=rotate, patience=300), patient][double:]
    affordable = int(5e7 / (unknowns * outputs))
    last = Stage(True, capacity=min(rows, affordable, max(4096, 3 * unknowns)), patience=600)
    if unknowns**2 * (rows + unknowns) <= 3e7 and rows <= 4096:
        return [last]
    if unknowns <= S["nu"] or (lasso and unknowns <= min(rows, 1024)):
        return [Stage(double, capacity=min(rows, max(S["cap"], 3 * unknowns)), patience=40), last]
    return [Stage(double, rotate=rotate, patience=max(S["pat"], unknowns // 16)), last]


def kernel_stages(rows: int, outputs: int, stored: bool, double: bool, newton: bool) -> list[Stage]:
    """Return the attempts on inner products, cheapest first. Only `stored` ones are cheap to read."""
    rank = min(rows, LARGEST_FACTOR // 2 // outputs, int(3e7 / rows) + 1)
    last = Stage(True, rank, min(rows, int(5e7 / (rank * outputs**2))), patience=600)
    if newton and rows * outputs <= 128:
        return [last]
    rank = min(
        S["rank"] if stored else S["sprank"], max(1, rows // 4 if rows <= 256 else rows // 8)
    )
    single = Stage(False, rank, rotate=True, patience=60)
    stages = [single, Stage(True, rank, rotate=True, patience=100 if newton else 1000), last]
    return stages[double or (newton and rows <= 1024) : 2 + newton]
