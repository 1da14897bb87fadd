"""The user's rows with their kernel and centre, from which operators on the devices are made."""

import copy
import threading
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from jaxsvm._core.kernels import FORMULAS, Kernel
from jaxsvm._core.operators import Dense
from jaxsvm._core.roundoff import UNIT, Magnitudes, accurate_roundings
from jaxsvm._data.accurate import accurate_sum
from jaxsvm._data.blocks import (
    Matrix,
    as_floats,
    evaluate,
    gather,
    in_parallel,
    map_rows,
    row_blocks,
    row_squares,
    sample_mean,
    shifted,
    shifted_times,
    take_rows,
    times,
)
from jaxsvm._data.kernel_checks import Findings
from jaxsvm._data.padding import with_zeros
from jaxsvm._data.resident import Resident
from jaxsvm._data.sparse_rows import prepared
from jaxsvm._data.tiles import Tiles
from jaxsvm._runtime.devices import Placement
from jaxsvm._runtime.hosts import Spread

SAMPLE, DENSE_SAMPLE_ENTRIES = 512, 2**21
"""The rows from which a plan's figures are estimated. Dense rows are cheap enough for more, which
also finds the few that hold a missing-value code."""
LONG_COLUMNS = 32
"""How many columns count as a few."""
FLOAT64 = np.dtype(np.float64)


class Dataset:
    """Rows as the solvers see them. Methods take row numbers, which may repeat as padding.

    Args:
        X: The user's matrix.
        rows: The rows that will be trained on.
        kernel: The kernel. Its numbers may be replaced later.
        centred: Whether the model allows the rows to be shifted.
        pruned: Whether it allows the empty columns of sparse rows to be left out.

    Attributes:
        X: The matrix. If it is sparse, the offset is already subtracted.
        columns: The numbers of its columns among the user's, or None if it has them all.
        offset: What is subtracted from each row.
        findings: What a sample says of the kernel.
    """

    def __init__(
        self, X: Matrix, rows: np.ndarray, kernel: Kernel, centred: bool, pruned: bool = False
    ) -> None:
        self.X, self.rows, self.kernel, self.offset = X, rows, kernel, np.zeros(X.shape[1])
        self.columns = None
        if self.sparse and (pruned or centred):
            self.X, self.columns, self.offset = prepared(X, pruned, centred)
        elif centred:
            self.offset = sample_mean(X, rows)
        self.findings = Findings()
        self._kept: dict[str, tuple[Any, Any]] = {}
        self._lock = threading.RLock()

    @property
    def sparse(self) -> bool:
        return scipy.sparse.issparse(self.X)

    @cached_property
    def squares(self) -> np.ndarray:
        """The squared length of every row of X."""
        return row_squares(self.X, np.arange(self.X.shape[0]), self.offset)

    @cached_property
    def mean_square(self) -> float:
        """An estimate of the rows' mean squared length."""
        if self.sparse:
            values = take_rows(self.X, self.rows).data
            return np.einsum("e,e->", values, values, dtype=np.float64) / len(self.rows)
        count = max(SAMPLE, DENSE_SAMPLE_ENTRIES // self.X.shape[1])
        sample = self.X[self.rows[:: max(1, len(self.rows) // count)]]
        return row_squares(sample, np.arange(sample.shape[0]), self.offset).mean()

    @cached_property
    def long_share(self) -> float:
        """The share of sparse rows' squared length that lies in their few longest columns."""
        X = take_rows(self.X, self.rows)
        squares = np.sort(np.bincount(X.indices, X.data.astype(np.float64) ** 2))
        return squares[-LONG_COLUMNS:].sum() / (squares.sum() or 1)

    def subset(self, rows: np.ndarray, number: int) -> Dataset:
        """Return the data set of some rows. `number` picks the kernel's numbers in a stack."""
        other = copy.copy(self)
        other.rows, other._kept, other._lock = rows, {}, threading.RLock()
        other.kernel = jax.tree.map(
            lambda leaf: leaf[number] if np.ndim(leaf) else leaf, self.kernel
        )
        if self.kernel.kind == "linear" and self.offset.any() and not self.sparse:
            other.offset = sample_mean(self.X, rows)
            vars(other).pop("squares", None)
        return other

    def on_host(self) -> Dataset:
        """Fetch rows from devices or other processes: in a kernel, any meets any other."""
        if isinstance(self.X, jax.Array | Spread):
            self.X = np.asarray(self.X[:])
        return self

    def keep[T](self, name: str, key: Any, make: Callable[[], T]) -> T:
        """Return what `make` gives. The last under each name is kept until its key changes."""
        with self._lock:
            if name not in self._kept or self._kept[name][0] != key:
                self._kept.pop(name, None)  # it is freed before the next is made
                self._kept[name] = key, make()
            return self._kept[name][1]

    def tiles(self, dtype: np.dtype) -> Tiles:
        squares = self.squares if self.kernel.kind == "rbf" else np.zeros(0)
        return Tiles.about(self.kernel, self.X, self.offset, squares, dtype)

    def dense(self, rows: np.ndarray, width: int, dtype: np.dtype, placement: Placement) -> Dense:
        """Return dense rows on the devices, with columns of zeros up to a width."""
        X = self.X
        if isinstance(X, Spread):
            own = np.split(rows, jax.process_count())[jax.process_index()] - X.first
            return Dense(placement.put_own(gather(X.local, own, self.offset, width, dtype)))
        if isinstance(X, jax.Array) and X.sharding.device_set <= set(placement.devices):
            X = X if np.array_equal(rows, np.arange(len(X))) else X[rows]
            if self.offset.any() or X.dtype != dtype or width > X.shape[-1]:
                with jax.enable_x64(dtype == FLOAT64 or not np.can_cast(X.dtype, np.float32)):
                    padding = [(0, 0)] * rows.ndim + [(0, width - X.shape[-1])]
                    X = jnp.pad((X - self.offset).astype(dtype), padding)
            return Dense(placement.put(X, row_axis=0))
        block = gather(X, rows.ravel(), self.offset, width, dtype)
        return Dense(placement.put(block.reshape(*rows.shape, width), row_axis=0))

    def offset_errors(self, width: int) -> np.ndarray:
        """Return `Magnitudes.offset` for explicit rows, as `linear_model` undoes the centring."""
        error = (2 + accurate_roundings(len(self.offset))) * UNIT
        return error * np.abs(with_zeros(self.offset, width))

    def linear_model(
        self, weights: np.ndarray, bias: np.ndarray, width: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return weights and intercepts for the user's rows of a width, without any padding.

        The features are the weights' last axis.
        """
        moved = np.flatnonzero(self.offset != 0)
        bias = bias - accurate_sum(weights[..., moved] * self.offset[moved])
        if self.columns is None:
            return weights[..., :width], bias
        whole = np.zeros((*weights.shape[:-1], width))
        whole[..., self.columns] = weights[..., : len(self.columns)]
        return whole, bias

    def kernel_magnitudes(self, rows: np.ndarray) -> Magnitudes:
        """Return the magnitudes of the kernel matrix of some rows, or of several sets of them."""
        kernel = jax.tree.map(np.max, self.kernel)
        key = self.findings, kernel.kind, kernel.degree, *jax.tree.leaves(kernel)
        sizes: Any = self.keep("magnitudes", key, lambda: self._kernel_magnitudes(kernel))
        sizes = replace(sizes, rows=sizes.rows[rows], error=sizes.error[rows])
        if kernel.kind != "linear":
            return sizes
        # The weights are a sum over the rows, which rounds too.
        offset = np.linalg.norm(self.offset_errors(len(self.offset)))
        return replace(sizes, error=sizes.error + rows.shape[-1] * UNIT, offset=offset)

    def products(self, rows: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Return coefficients (outputs, rows) times the kernel matrix of the rows, in float64."""
        if self.kernel.kind == "linear":
            return self.scores(rows, self.adjoint(rows, coefficients))
        if not len(used := np.flatnonzero(coefficients.any(axis=0))):
            return np.zeros(coefficients.shape)
        tiles = self.tiles(FLOAT64)
        basis = tiles.basis(self.X, rows[used], coefficients[:, used])
        return tiles.product(basis, tiles.blocks(self.X, rows))

    def scores(self, rows: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return W Xᵀ for some rows, in float64."""
        if self.sparse:
            return times(take_rows(self.X, rows), weights.T).T
        return map_rows(shifted_times, self.X, rows, self.offset, weights.T).T

    def adjoint(self, rows: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Return Σ cᵢxᵢ over some rows in float64, shape (outputs, features)."""
        if not self.sparse:
            total = np.zeros((len(coefficients), self.X.shape[1]))
            for own in row_blocks(self.X, len(rows)):
                block = self.X[rows[own]]
                total = total + evaluate(shifted, block, self.offset, weights=coefficients[:, own])
            return total
        X = take_rows(self.X, rows)
        groups = [slice(start, start + 16) for start in range(0, len(coefficients), 16)]
        return np.concatenate([*in_parallel(lambda group: coefficients[group] @ X, groups)])

    def adjoints(self, rows: np.ndarray, coefficients: np.ndarray) -> np.ndarray:
        """Return `adjoint` for several sets of rows, which has shape (sets, rows)."""
        if self.sparse or len(rows) == 1 or isinstance(self.X, Resident):
            return np.stack([self.adjoint(*both) for both in zip(rows, coefficients, strict=True)])
        return coefficients @ (as_floats(self.X[rows.ravel()]) - self.offset).reshape(
            *rows.shape, -1
        )

    def _kernel_magnitudes(self, kernel: Kernel) -> Magnitudes:
        terms = np.diff(self.X.indptr).max() if self.sparse else self.X.shape[1]
        if kernel.kind in FORMULAS:
            return kernel.magnitudes(self.squares, terms)
        with jax.enable_x64(True):
            diagonal = self.tiles(FLOAT64).diagonal(self.X, np.arange(self.X.shape[0]))
        return kernel.magnitudes(abs(diagonal) + self.findings.excess, terms)
