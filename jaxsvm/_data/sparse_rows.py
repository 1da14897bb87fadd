"""A CSR matrix on its way to a solver: pruned, centred, and padded as a BCSR matrix."""

from typing import Any

import numpy as np
import scipy.sparse
from jax.experimental.sparse import BCSR

from jaxsvm._data.blocks import Matrix, aligned


def prepared(X: Matrix, prune: bool, centre: bool) -> tuple[Matrix, np.ndarray | None, np.ndarray]:
    """Drop a matrix's empty columns, and centre those that every row stores, as far as asked.

    A few texts use little of a vocabulary, and hashed features leave most columns empty.

    Returns:
        The matrix; the numbers of the columns that it kept, or None for all; and their offsets.
    """
    values, indices, columns = X.data, X.indices, None
    counts = np.bincount(indices, minlength=X.shape[1])
    if prune and X.nnz and not counts.all():
        columns, numbers = np.flatnonzero(counts > 0), np.empty(len(counts), indices.dtype)
        numbers[columns] = np.arange(len(columns))
        indices, counts = numbers.take(indices), counts[columns]
    offset = np.zeros(len(counts))
    if centre and (full := counts == X.shape[0]).any():
        offset = full * np.bincount(indices, values, len(counts)) / X.shape[0]
        values = values - offset[indices]
    X = scipy.sparse.csr_array((values, indices, X.indptr), shape=(X.shape[0], len(counts)))
    return X, columns, offset


def to_bcsr(X: Matrix, shape: tuple[int, int], entries: int, dtype: np.dtype, run: int = 0) -> BCSR:
    """Pad a matrix to a shape with empty rows and columns, and give it room for so many entries.

    That room holds zeros, unless the rows are to be read in runs of so many entries. Each then gets
    zeros up to a whole run, and the rest of the room is never touched.
    """
    lengths = np.diff(X.indptr)
    fillers = -lengths % max(run, 1)
    starts = np.full(shape[0] + 1, X.nnz + fillers.sum(), np.int32)
    starts[: X.shape[0] + 1] = X.indptr + np.r_[0, np.cumsum(fillers)]
    counts = np.stack([lengths, fillers], axis=1).ravel()
    stored = np.tile([True, False], len(lengths)).repeat(counts)

    def spread(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
        room = aligned(np.empty, (entries,), dtype)
        room[: len(stored) + run if run else entries] = 0
        with np.errstate(over="ignore"):  # what overflows float32 is solved again in float64
            room[: len(stored)][stored] = values
        return room

    data, columns = spread(X.data, dtype), spread(X.indices, starts.dtype)
    parts: Any = data, columns, starts
    return BCSR.tree_unflatten(
        {"shape": shape, "indices_sorted": False, "unique_indices": False}, parts
    )
