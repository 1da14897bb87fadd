"""Some rows of the user's X, laid out on the devices in the form that suits the solver."""

from dataclasses import dataclass, field, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax import Array
from jax.experimental import sparse

from jaxsvm.blocks import Matrix, as_floats, gather, middle, rounded_up, row_blocks, times
from jaxsvm.features import Dense, Remainder, Rows, Sparse, Table, split
from jaxsvm.kernels import Kernel
from jaxsvm.placement import Placement
from jaxsvm.problem import Solution
from jaxsvm.solvers.preconditioners import Geometry, survey
from jaxsvm.solvers.stages import LARGEST_FACTOR, Stage
from jaxsvm.tiles import Tiles, offset_for

Layout = tuple[Rows, Remainder | None, Geometry]


def precision(double: bool) -> np.dtype:
    return np.dtype(np.float64 if double else np.float32)


def compact(X: Matrix) -> Matrix:
    """Make narrow sparse data dense, where that is faster and costs little."""
    if not scipy.sparse.issparse(X):
        return X
    entries = X.shape[0] * X.shape[1]
    if entries <= 2 * X.nnz or (X.shape[1] <= 512 and entries <= max(32 * X.nnz, 2**20)):
        narrow = X.data.astype(np.float32)
        return (X.astype(np.float32) if (narrow == X.data).all() else X).toarray()
    return X


@dataclass
class Space:
    """Rows as explicit features.

    Attributes:
        X: The user's matrix.
        rows: The rows in use. Past `count` they repeat, as padding without weight.
        count: How many are real.
        centred: Whether the model allows the rows to be shifted.
        padded: Whether zero columns may be added, so that like widths share a program.
    """

    X: Matrix
    rows: np.ndarray
    count: int
    centred: bool
    padded: bool
    offset: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        shifted = self.centred and not self.sparse
        self.offset = (
            middle(self.X, self.rows[: self.count]) if shifted else np.zeros(self.X.shape[1])
        )
        self._held: tuple[Any, Layout] | None = None

    @property
    def sparse(self) -> bool:
        return scipy.sparse.issparse(self.X)

    @property
    def width(self) -> int:
        width = self.X.shape[1]
        small = self.padded and not self.sparse and len(self.rows) * width <= 2**18
        return max(4, rounded_up(width, 1 if width <= 16 else 4)) if small else width

    def entries(self) -> float:
        """Return how many numbers the devices hold, and one product reads."""
        if self.sparse:
            return 4 * self.X.nnz * len(self.rows) / self.X.shape[0]
        return len(self.rows) * self.width

    def layout(self, stage: Stage, intercept: bool, lasso: bool, placement: Placement) -> Layout:
        """Return the features, remainder and geometry for a stage. The last one is kept."""
        rotate = stage.patience > 0 and not stage.capacity and not lasso
        key = stage.double, stage.rank, rotate, intercept, placement
        if self._held is None or self._held[0] != key:
            self._held = None
            features, remainder = self._source(stage.double, placement), None
            if stage.rank is not None:
                features, remainder = split(features, stage.rank)
            assert isinstance(features, Rows)
            geometry = survey(features, intercept, rotate and features.shape[1] <= LARGEST_FACTOR)
            self._held = key, (features, remainder, placement.put(geometry))
        return self._held[1]

    def linear_model(self, solution: Solution, dual: bool) -> tuple[np.ndarray, np.ndarray]:
        """Return weights (outputs, features) and intercepts in the user's own coordinates."""
        if not dual:
            weights = solution.weights[:, : self.X.shape[1]].astype(np.float64)
        elif self.sparse:
            weights = solution.coefficients.astype(np.float64) @ self.X[self.rows]
        else:
            used = np.flatnonzero(solution.coefficients.any(axis=0))
            weights = np.zeros((len(solution.bias), self.X.shape[1]))
            for block in row_blocks(np.broadcast_to(0, (len(used), self.X.shape[1]))):
                rows = as_floats(self.X[self.rows[used[block]]]) - self.offset
                weights += solution.coefficients[:, used[block]] @ rows
        return weights, solution.bias - weights @ self.offset

    def scores(self, solutions: list[Solution], dual: bool, X: Matrix) -> np.ndarray:
        """Return the solutions' scores on other rows, with shape (solutions, outputs, rows)."""
        weights, bias = zip(*(self.linear_model(one, dual) for one in solutions), strict=True)
        scores = times(X, np.concatenate(weights).T) + np.concatenate(bias)
        return scores.T.reshape(len(solutions), -1, X.shape[0])

    def release(self) -> None:
        """Free what the next kernel or the next pair of classes cannot use."""
        self._held = None

    def _source(self, double: bool, placement: Placement) -> Rows | Table:
        dtype = precision(double)
        if self.sparse:
            X = self.X[self.rows].astype(dtype)
            both = (_bcsr(X), _bcsr(scipy.sparse.csr_array(X.T)))
            return placement.put(Sparse(*both, longest_row=int(np.diff(X.indptr).max())))
        if isinstance(self.X, jax.Array) and self.X.sharding.device_set <= set(placement.devices):
            X = self.X if np.array_equal(self.rows, np.arange(len(self.X))) else self.X[self.rows]
            if self.offset.any() or X.dtype != dtype or self.width > X.shape[1]:
                with jax.enable_x64(double or X.dtype.itemsize > 4):
                    X = (X - self.offset).astype(dtype)
                    X = jnp.pad(X, ((0, 0), (0, self.width - X.shape[1])))
            return Dense(placement.put(X, row_axis=0))
        return Dense(placement.put(gather(self.X, self.rows, self.offset, self.width, dtype), 0))


@dataclass
class KernelSpace(Space):
    """Rows known by a kernel. With `keep`, their table outlives the kernel's gamma."""

    kernel: Kernel
    keep: bool = False
    _table: Array | None = None

    def entries(self) -> float:
        return len(self.rows) ** 2

    def use(self, kernel: Kernel) -> None:
        """Change the kernel's numbers, but not its kind."""
        if vars(kernel) != vars(self.kernel):
            self.kernel, self._held = kernel, None

    def tiles(self, double: bool) -> Tiles:
        return Tiles(self.kernel, offset_for(self.kernel, self.X, self.offset), precision(double))

    def subset(self, rows: np.ndarray) -> "KernelSpace":
        """Return the space of some of these rows, in the same coordinates."""
        other = replace(self, rows=self.rows[rows], count=len(rows), centred=False, keep=False)
        other.offset, other._table = self.offset, None
        return other

    def needs_double(self) -> bool:
        """Say whether float32 would lose too much in computing the kernel itself."""
        if self.kernel.kind != "rbf":
            return callable(self.kernel.kind)
        sample = self.X[self.rows[:: max(1, len(self.rows) // 4096)]]
        squares = sample.power(2) if self.sparse else (as_floats(sample) - self.offset) ** 2
        exponents = self.kernel.gamma * squares.sum(axis=1)
        return bool(exponents.mean() > 4 or exponents.max() > 64)

    def scores(self, solutions: list[Solution], dual: bool, X: Matrix) -> np.ndarray:
        if self.kernel.kind == "linear":
            return super().scores(solutions, dual, X)
        coefficients = np.concatenate([one.coefficients for one in solutions])
        used = np.flatnonzero(coefficients.any(axis=0))
        scores = self.product(used, coefficients[:, used], coefficients.dtype == np.float64, X)
        bias = np.concatenate([one.bias for one in solutions])
        return (scores + bias[:, None]).reshape(len(solutions), -1, X.shape[0])

    def product(
        self, used: np.ndarray, coefficients: np.ndarray, double: bool, X: Matrix | None = None
    ) -> np.ndarray:
        """Multiply coefficients on some of the rows by the kernel, against X or else all rows."""
        X, rows = (self.X, self.rows) if X is None else (X, np.arange(X.shape[0]))
        if not len(used):
            return np.zeros((len(coefficients), len(rows)))
        with jax.enable_x64(double):
            tiles = self.tiles(double)
            return tiles.product(tiles.basis(self.X, self.rows[used], coefficients), X, rows)

    def _source(self, double: bool, placement: Placement) -> Rows | Table:
        table, self._table = self._table, None
        if table is None or table.dtype != precision(double):
            del table
            table = self.tiles(double).table(self.X, self.rows, placement)
        self._table = table if self.keep else None
        return Table(_values(self.kernel, table))


_values = jax.jit(Kernel.values)


def _bcsr(X: Matrix) -> sparse.BCSR:
    parts = X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)
    return sparse.BCSR(parts, shape=X.shape, indices_sorted=True, unique_indices=True)
