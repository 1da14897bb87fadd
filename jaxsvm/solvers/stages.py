"""How the certified solver is set up for a problem's shape, and what follows where it stalls."""

from dataclasses import dataclass

from jaxsvm.solvers.certified import Certified

LARGEST_FACTOR = 4200
"""The most unknowns for which a matrix is factorised or diagonalised."""

S = dict(rank=256, kin=4, sin=6, nin=3, cap=1024, sprank=16)


@dataclass(frozen=True)
class Stage:
    """One attempt at the lanes that are still unsolved.

    Attributes:
        double: Whether it runs in float64.
        rank: How many leading directions of the inner products are explicit. None keeps the
            features themselves.
        capacity: The rows that Newton's method holds, or 0 for the spectral preconditioner.
        patience: How many steps may pass without halving the gap.
    """

    double: bool
    rank: int | None = None
    capacity: int = 0
    patience: int = 0

    def solver(self, tol: float) -> Certified:
        inner_steps = S["nin"] if self.capacity else S["sin"] if self.rank is None else S["kin"]
        return Certified(tol, float(self.patience), inner_steps, self.capacity)


def linear_stages(rows: int, width: int, outputs: int, lasso: bool) -> list[Stage]:
    """Return the attempts on explicit features, cheapest first."""
    unknowns = (width + 1) * outputs
    if unknowns > LARGEST_FACTOR:
        return [Stage(False, patience=300), Stage(True, patience=2000)]
    last = Stage(True, None, min(rows, max(4096, 3 * unknowns)), 600)
    if rows * unknowns**2 <= 3e7 and rows <= 4096:
        return [last]
    if lasso or unknowns <= 64:
        return [Stage(False, None, min(rows, max(S["cap"], 3 * unknowns)), 40), last]
    return [Stage(False, patience=max(25, unknowns // 16)), last]


def kernel_stages(rows: int, outputs: int, stored: bool) -> list[Stage]:
    """Return the attempts on inner products, cheapest first."""
    rank = min(rows, LARGEST_FACTOR // 2 // outputs)
    last = Stage(True, rank, min(rows, 2 * LARGEST_FACTOR), 600)
    if rows * outputs <= 256:
        return [last]
    rank = min(S["rank"], rows // 8) if stored else S["sprank"]
    return [Stage(False, rank, patience=100), Stage(True, rank, patience=200), last]
