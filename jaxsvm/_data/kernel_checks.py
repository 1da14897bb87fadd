"""Look at a kernel matrix before any solver relies on it.

A sample of the rows can refute that a kernel is semidefinite, and the certificate assumes the rest.
No number in a certificate comes from the sample.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from itertools import combinations_with_replacement

import jax
import numpy as np
import scipy.linalg

from jaxsvm._core.definiteness import ASYMMETRY, SINGLE_ERROR, anchored, excused
from jaxsvm._core.kernels import Kernel, excess
from jaxsvm._data.blocks import Matrix, as_floats
from jaxsvm._data.tiles import Tiles
from jaxsvm._runtime.devices import Placement, host_device
from jaxsvm._runtime.hosts import Spread

SAMPLE = 2048
DECIMALS = 6, 5, 4
"""A given matrix may have been rounded to so many."""
TILE = 256
"""A given matrix is read in squares of this side, which fit in a cache with their mirror images."""

Tile = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The numbers of some rows and of some columns, and the kernel's absolute values between them."""


class Definiteness(Enum):
    """In what sense a kernel is positive semidefinite."""

    PLAIN = auto()
    ROUNDED = auto()
    """It was, before its entries were rounded."""
    CENTRED = auto()
    """It is for coefficients that sum to 0, and an intercept allows no others."""
    NONE = auto()


@dataclass(frozen=True)
class Findings:
    """What is known of a kernel on some rows.

    Attributes:
        excess: What to add to |k(x, x)| and |k(z, z)|, for their product to bound k(x, z)².
    """

    definiteness: Definiteness = Definiteness.PLAIN
    excess: float = 0.0


class KernelError(ValueError):
    """A kernel gives no model with these numbers, though others in a grid may."""


def check_kernel(kernel: Kernel, X: Matrix) -> Findings:
    """Classify a kernel and bound its values. Raise `ValueError` if it is not usable."""
    if kernel.kind in ("linear", "rbf"):
        return Findings()
    known = kernel.proven or kernel.indefinite
    rows = np.arange(0, X.shape[0], -(-X.shape[0] // (64 if known else SAMPLE)))
    if kernel.kind == "precomputed":
        X = _square(X)
        largest, suspects = _largest_excess(X.diagonal(), _given_tiles(X))
        matrix = _checked_sample(kernel, X, np.union1d(rows, suspects))
        return Findings(_definiteness(matrix, given=True), largest)

    matrix = _checked_sample(kernel, X, rows)
    if known:
        return Findings(Definiteness.PLAIN if kernel.proven else Definiteness.NONE)
    definiteness = _definiteness(matrix, given=False)
    if len(rows) == X.shape[0]:
        return Findings(definiteness, excess(matrix))
    if definiteness is Definiteness.PLAIN or not callable(kernel.kind):
        return Findings(definiteness)  # its diagonal bounds its values, or its formula does
    X = _on_host(X)
    with jax.enable_x64(True):
        tiles = Tiles.of(kernel, X, np.dtype(float))
        diagonal = tiles.diagonal(X, np.arange(X.shape[0]))
        return Findings(definiteness, _largest_excess(diagonal, _computed_tiles(tiles, X))[0])


def _checked_sample(kernel: Kernel, X: Matrix, rows: np.ndarray) -> np.ndarray:
    matrix = sample_matrix(kernel, X, rows)[: len(rows), : len(rows)]
    largest = _finite(np.abs(matrix).max())
    if np.abs(matrix - matrix.T).max() > ASYMMETRY * largest:
        raise ValueError("the kernel is not symmetric: k(x, z) must equal k(z, x)")
    return matrix


def _finite(size: float) -> float:
    if not size < 1e100:
        raise KernelError("the kernel overflows or gives NaN: scale the features or lower gamma")
    return size


def _definiteness(matrix: np.ndarray, given: bool) -> Definiteness:
    """Classify a symmetric matrix, whose entries may have been float32."""

    def definite(matrix: np.ndarray) -> bool:
        return not scipy.linalg.lapack.dpotrf(matrix)[1]

    with np.errstate(over="ignore"):  # what overflows float32 is no float32 number
        if definite(excused(matrix)):
            return Definiteness.PLAIN
        exact = (d for d in DECIMALS if np.allclose(matrix, matrix.round(d), SINGLE_ERROR / 8, 0))
        step = max((10.0**-decimals for decimals in exact if given), default=0)
        raised = excused(matrix, step)
    if step and definite(raised):
        return Definiteness.ROUNDED
    return Definiteness.CENTRED if definite(anchored(raised)) else Definiteness.NONE


def sample_matrix(kernel: Kernel, X: Matrix, rows: np.ndarray) -> np.ndarray:
    """Return the float64 kernel matrix of a few rows, repeated until there are 64."""
    rows = np.resize(rows, max(64, len(rows)))
    if kernel.kind != "precomputed":
        X, rows = X[rows], np.arange(len(rows))
    host = Placement.choose([host_device()], None, None)
    with jax.enable_x64(True), jax.default_device(host.devices[0]):
        return np.asarray(Tiles.of(kernel, X, np.dtype(float)).gram(X, rows, host))


def _largest_excess(diagonal: np.ndarray, tiles: Iterable[Tile]) -> tuple[float, list[int]]:
    """Return the `excess` of a whole matrix, and the rows most likely to make it indefinite."""
    lengths, largest, pair = np.abs(as_floats(diagonal)) ** 0.5, 0.0, []
    for rows, columns, sizes in tiles:
        sizes -= np.outer(lengths[rows], lengths[columns])
        i, j = np.unravel_index(sizes.argmax(), sizes.shape)
        if _finite(sizes[i, j]) > largest:
            largest, pair = sizes[i, j], [rows[i], columns[j]]
    return largest, [*pair, int(diagonal.argmin())]


def _given_tiles(X: Matrix) -> Iterator[Tile]:
    """Yield a given matrix, folded on its diagonal. Refuse one that is not symmetric."""
    numbers, largest = np.arange(X.shape[0]), max(float(X.max()), -float(X.min()))
    parts = [slice(start, start + TILE) for start in numbers[::TILE]]
    for a, b in combinations_with_replacement(parts, 2):
        upper, lower = as_floats(X[a, b]), np.ascontiguousarray(as_floats(X[b, a]).T)
        if np.abs(upper - lower).max() > ASYMMETRY * largest:
            raise ValueError("a precomputed kernel matrix must be symmetric")
        yield numbers[a], numbers[b], np.maximum(np.abs(upper), np.abs(lower))


def _computed_tiles(tiles: Tiles, X: Matrix) -> Iterator[Tile]:
    """Yield the upper triangle of a kernel function's matrix."""
    rest = np.arange(X.shape[0])
    for a in tiles.blocks(X, rest):
        columns = rest
        for b in tiles.blocks(X, rest, len(a.rows)):
            values = np.asarray(tiles.values(a, b))[: a.count, : b.count]
            yield rest[: a.count], columns[: b.count], np.abs(values)
            columns = columns[b.count :]
        rest = rest[a.count :]


def _square(X: Matrix) -> Matrix:
    if isinstance(X, Spread):
        raise ValueError("a precomputed kernel needs one process: pass devices=jax.local_devices()")
    if X.shape[0] != X.shape[1]:
        raise ValueError(f"a precomputed kernel matrix must be square, not {X.shape}")
    return _on_host(X)


def _on_host(X: Matrix) -> Matrix:
    return np.asarray(X[:]) if isinstance(X, jax.Array | Spread) else X
