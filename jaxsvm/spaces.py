"""Some rows of the user's X, laid out on the devices in the form that suits the solver."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from jax.experimental import sparse

from jaxsvm.blocks import (
    Matrix,
    as_floats,
    centre_full_columns,
    gather,
    middle,
    rounded_up,
    row_blocks,
    row_squares,
    times,
)
from jaxsvm.features import Dense, Remainder, Rows, Table, Widened, split
from jaxsvm.hosts import Spread, fetch
from jaxsvm.kernels import FAR, Kernel
from jaxsvm.loops import VECTOR
from jaxsvm.placement import Placement
from jaxsvm.problem import Solution
from jaxsvm.roundoff import EPS, Magnitudes, measure
from jaxsvm.solvers.preconditioners import Geometry, survey
from jaxsvm.solvers.stages import Stage
from jaxsvm.sparse_rows import RUN, Sparse
from jaxsvm.tiles import Tiles

Layout = tuple[Rows, Any, Geometry | None, Magnitudes]


@dataclass
class Space:
    """Rows as explicit features.

    Attributes:
        X: The user's matrix. If it is sparse, the offset is already subtracted.
        rows: The rows in use, and others that only pad.
        real: Which are in use.
        centred: Whether the model allows the rows to be shifted.
        dual: Whether the solver works on inner products, so that coefficients are the model.
        padded: Whether zero columns may be added, so that like widths share a program.
    """

    X: Matrix
    rows: np.ndarray
    real: np.ndarray
    centred: bool
    dual: bool
    padded: bool
    offset: np.ndarray = field(init=False)

    def __post_init__(self) -> None:
        self.offset = np.zeros(self.X.shape[1])
        if self.centred and self.sparse:
            self.X, self.offset = centre_full_columns(self.X)
        elif self.centred:
            self.offset = middle(self.X, self.rows[self.real])
        self._held: tuple[Any, Layout] | None = None

    @property
    def sparse(self) -> bool:
        return scipy.sparse.issparse(self.X)

    @property
    def width(self) -> int:
        width = self.X.shape[1]
        small = self.padded and not self.sparse and len(self.rows) * width <= 2**18
        width = max(4, rounded_up(width, 1 if width <= 16 else 4)) if small else width
        unit = VECTOR if width > 4 * VECTOR else VECTOR // 2  # a row fills whole registers
        return -(-width // unit) * unit if self.padded and not self.sparse and width > 16 else width

    @property
    def remainder(self) -> Remainder:
        """The remainder of the last layout."""
        assert self._held is not None
        return self._held[1][1]

    def entries(self) -> float:
        """Return how many numbers the devices hold, and one product reads."""
        return len(self.rows) * (row_entries(self.X) if self.sparse else self.width)

    def layout(self, stage: Stage, intercept: bool, placement: Placement) -> Layout:
        """Return the features, remainder, geometry and magnitudes for a stage. The last is kept."""
        cycles = stage.coordinate and stage.rank is None
        key = stage.double, stage.rank, stage.rotate, cycles, placement
        if self._held is None or self._held[0] != key:
            self._held = None
            features, remainder = self._source(stage.dtype, placement), None
            if isinstance(features, Sparse):
                features = replace(features, by_rows=cycles)
            magnitudes = self._magnitudes(features, stage, placement)
            if stage.rank is not None:
                features, remainder = split(features, stage.rank)
            geometry = None
            if stage.patience:
                geometry = survey(
                    features, remainder, intercept=intercept, rotate=stage.rotate, cycles=cycles
                )
            self._held = key, (features, remainder, geometry, magnitudes)
        return self._held[1]

    def exact(self, placement: Placement) -> tuple[Rows, Magnitudes]:
        """Return the rows for a proof in float64: dense ones as the devices hold them already."""
        key, (features, remainder, _, magnitudes) = self._held or ([None], [None] * 4)
        if remainder is not None or not isinstance(features, Dense) or key[-1] != placement:
            features = Space._source(self, np.dtype(float), placement)
            if isinstance(features, Sparse):
                features = replace(features, by_rows=len(key) > 1 and key[3])
            magnitudes = measure(features)
        elif features.matrix.dtype != np.float64:
            entries = 2**17 if placement.on_cpu else 2**25
            features = Widened(features.matrix, max(8, entries // self.width), placement.row_shares)
        offset = np.pad(self.offset, (0, self.width - len(self.offset)))
        sizes = jax.tree.map(lambda leaf: np.asarray(leaf, float), fetch(magnitudes))
        return features, replace(sizes, offset=offset)

    def _magnitudes(self, source: Any, stage: Stage, placement: Placement) -> Magnitudes:
        if stage.rank is not None:
            sizes = self.kernel_magnitudes()
        else:
            sizes = fetch(measure(source))
            sizes = replace(sizes, offset=np.pad(self.offset, (0, self.width - len(self.offset))))
        return placement.put(jax.tree.map(lambda leaf: np.asarray(leaf, stage.dtype), sizes))

    def kernel_magnitudes(self) -> Magnitudes:
        """Return the magnitudes of the rows' inner products."""
        error = Kernel("linear").error(self.X.shape[1]) * EPS
        return Magnitudes(self.squares**0.5, np.zeros(0), np.float64(error), *np.zeros(2))

    def explicit(self, solution: Solution) -> bool:
        """Say whether a solution's weights are the model, or else its coefficients."""
        return solution.weights.shape[1] == self.width

    @cached_property
    def squares(self) -> np.ndarray:
        """The squared length of every row, as the solver sees it."""
        return row_squares(self.X, self.rows, self.offset)

    @cached_property
    def mean_square(self) -> float:
        """The mean of `squares`, from a sample."""
        sample = self.X[self.rows[:: max(1, len(self.rows) // 512)]]
        return row_squares(sample, np.arange(sample.shape[0]), self.offset).mean()

    def linear_model(self, solution: Solution) -> tuple[np.ndarray, np.ndarray]:
        """Return weights (outputs, features) and intercepts in the user's own coordinates."""
        if self.explicit(solution):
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

    def own_scores(self, solutions: list[Solution]) -> list[np.ndarray]:
        """Return the solver's own scores, by the user's row numbers; 0 for rows left out."""
        if np.array_equal(self.rows[: self.X.shape[0]], np.arange(self.real.sum())):
            return [one.scores[:, : self.X.shape[0]] for one in solutions]
        scores = np.zeros((len(solutions), len(solutions[0].bias), self.X.shape[0]))
        scores[..., self.rows[self.real]] = [one.scores[:, self.real] for one in solutions]
        return list(scores)

    def scores(self, solutions: list[Solution], X: Matrix) -> np.ndarray:
        """Return the solutions' scores on other rows, with shape (solutions, outputs, rows)."""
        weights, bias = zip(*(self.linear_model(one) for one in solutions), strict=True)
        scores = times(X, np.concatenate(weights).T) + np.concatenate(bias)
        return scores.T.reshape(len(solutions), -1, X.shape[0])

    def release(self) -> None:
        """Free what the next kernel or the next pair of classes cannot use."""
        self._held = None

    def _source(self, dtype: np.dtype, placement: Placement) -> Any:
        if self.sparse:
            X = self.X[self.rows].astype(dtype, copy=False)
            both = _bcsr(X, RUN), _bcsr(scipy.sparse.csr_array(X.T), 1)
            longest = rounded_up(int(np.diff(X.indptr).max()) + RUN)
            return placement.put(Sparse(*both, longest))
        if isinstance(self.X, Spread):
            own = np.split(self.rows, jax.process_count())[jax.process_index()] - self.X.first
            return Dense(
                placement.put_own(gather(self.X.local, own, self.offset, self.width, dtype))
            )
        if isinstance(self.X, jax.Array) and self.X.sharding.device_set <= set(placement.devices):
            X = self.X if np.array_equal(self.rows, np.arange(len(self.X))) else self.X[self.rows]
            if self.offset.any() or X.dtype != dtype or self.width > X.shape[1]:
                with jax.enable_x64(max(dtype.itemsize, X.dtype.itemsize) > 4):
                    X = (X - self.offset).astype(dtype)
                    X = jnp.pad(X, ((0, 0), (0, self.width - X.shape[1])))
            return Dense(placement.put(X, row_axis=0))
        return Dense(placement.put(gather(self.X, self.rows, self.offset, self.width, dtype), 0))


@dataclass
class KernelSpace(Space):
    """Rows known by a kernel."""

    kernel: Kernel

    def entries(self) -> float:
        return len(self.rows) ** 2

    def explicit(self, solution: Solution) -> bool:
        return self.kernel.kind == "linear" and super().explicit(solution)

    def use(self, kernel: Kernel) -> None:
        """Change the kernel's numbers, but not its kind."""
        if vars(kernel) != vars(self.kernel):
            self.kernel, self._held = kernel, None

    def tiles(self, dtype: np.dtype) -> Tiles:
        squares = self.squares if self.kernel.kind == "rbf" else np.zeros(0)
        return Tiles.about(self.kernel, self.X, self.offset, squares, dtype)

    def subset(self, rows: np.ndarray) -> "KernelSpace":
        """Return the space of some of these rows, in the same coordinates."""
        other = replace(self, rows=self.rows[rows], real=np.ones(len(rows), bool), centred=False)
        other.offset = self.offset
        if "squares" in vars(self):
            other.squares = self.squares[rows]
        return other

    def kernel_magnitudes(self) -> Magnitudes:
        kernel, farthest = self.kernel, FAR
        if kernel.kind in ("linear", "rbf", "poly"):
            squares = self.squares
            farthest = min(kernel.gamma * squares.max(), FAR)
        else:
            with jax.enable_x64(True):
                squares = self.tiles(np.dtype(float)).diagonal(self.X, self.rows)
        terms = np.diff(self.X.indptr).max() if self.sparse else self.X.shape[1]
        error = np.float64(kernel.error(terms, farthest) * EPS)
        return Magnitudes(kernel.lengths(squares), np.zeros(0), error, *np.zeros(2))

    def needs_double(self) -> bool:
        """Say whether float32 would lose too much in computing the kernel itself."""
        if self.kernel.kind != "rbf":
            return callable(self.kernel.kind)
        exponents = self.kernel.gamma * self.squares
        return bool(exponents.mean() > 4 or exponents.max() > 64)

    def scores(self, solutions: list[Solution], X: Matrix) -> np.ndarray:
        if self.kernel.kind == "linear":
            return super().scores(solutions, X)
        coefficients = np.concatenate([one.coefficients for one in solutions])
        used = np.flatnonzero(coefficients.any(axis=0))
        scores = self.product(
            used, coefficients[:, used], np.result_type(*{s.scores.dtype for s in solutions}), X
        )
        bias = np.concatenate([one.bias for one in solutions])
        return (scores + bias[:, None]).reshape(len(solutions), -1, X.shape[0])

    def product(
        self, used: np.ndarray, coefficients: np.ndarray, dtype: np.dtype, X: Matrix | None = None
    ) -> np.ndarray:
        """Multiply coefficients on some of the rows by the kernel, against X or else all rows."""
        X, rows = (self.X, self.rows) if X is None else (X, np.arange(X.shape[0]))
        if not len(used):
            return np.zeros((len(coefficients), len(rows)))
        with jax.enable_x64(dtype == np.float64):
            tiles = self.tiles(dtype)
            basis = tiles.basis(self.X, self.rows[used], coefficients)
            return tiles.product(basis, tiles.blocks(X, rows))

    def _source(self, dtype: np.dtype, placement: Placement) -> Any:
        return Table(self.tiles(dtype).table(self.X, self.rows, placement))


def row_entries(X: Matrix) -> float:
    """Return the numbers held for a row. A sparse entry has a column, and a transposed copy."""
    return 4 * X.nnz / X.shape[0] + 2 * RUN if scipy.sparse.issparse(X) else X.shape[1]


def _bcsr(X: Matrix, run: int) -> sparse.BCSR:
    """Convert a CSR matrix, and pad each row with zeros to a multiple of `run` entries.

    More zeros follow the last row, so that like numbers of entries share a program.
    """
    padding = -np.diff(X.indptr) % run
    stored = X.nnz + int(padding.sum())
    spare = rounded_up(max(stored, 4 * RUN)) - stored
    data, columns = X.data, np.asarray(X.indices, np.int32)
    if len(ends := np.repeat(X.indptr[1:], padding)):
        data, columns = np.insert(data, ends, 0), np.insert(columns, ends, 0)
    data, columns = np.pad(data, (0, spare)), np.pad(columns, (0, spare))
    parts: Any = data, columns, (X.indptr + np.r_[0, np.cumsum(padding)]).astype(np.int32)
    return sparse.BCSR(parts, shape=X.shape)
