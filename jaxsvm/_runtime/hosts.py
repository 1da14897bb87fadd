"""Several processes under `jax.distributed`, each with its own rows.

Labels and weights are small, and every process gets all of them. X stays where it is.
"""

import io
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import scipy.sparse
from jax.experimental import multihost_utils


def default_devices() -> list[Any]:
    """Return the caller's `jax.default_device`, or else all of this process's."""
    default = jax.default_device.value
    return [default] if isinstance(default, jax.Device) else jax.local_devices(backend=default)


def exchange(array: Any) -> list[np.ndarray]:
    """Return every process's array. They travel as bytes, so any shape and type arrives whole."""
    buffer = io.BytesIO()
    np.save(buffer, array, allow_pickle=False)
    message = np.frombuffer(buffer.getbuffer(), np.uint8)
    longest = multihost_utils.process_allgather(np.int32(len(message))).max()
    messages = multihost_utils.process_allgather(np.pad(message, (0, longest - len(message))))
    return [np.load(io.BytesIO(one.tobytes())) for one in messages]


def fetch(tree: Any) -> Any:
    """Bring arrays to this host, also the parts that other processes hold."""
    if all(getattr(leaf, "is_fully_addressable", True) for leaf in jax.tree.leaves(tree)):
        return jax.device_get(tree)
    return multihost_utils.process_allgather(tree, tiled=True)


@dataclass(frozen=True)
class Spread:
    """The dense rows of all processes, numbered one process after another.

    Reading rows is collective: all processes ask for the same ones, and all get them.

    Attributes:
        local: This process's rows.
        starts: The number of each process's first row, and then the total.
    """

    local: np.ndarray
    starts: np.ndarray
    dtype: np.dtype
    ndim = 2

    @property
    def shape(self) -> tuple[int, int]:
        return int(self.starts[-1]), self.local.shape[1]

    @property
    def size(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def first(self) -> int:
        return int(self.starts[jax.process_index()])

    def __getitem__(self, rows: Any) -> np.ndarray:
        rows = np.arange(*rows.indices(self.shape[0])) if isinstance(rows, slice) else rows
        owners = np.searchsorted(self.starts, rows, "right") - 1
        parts = exchange(self.local[rows[owners == jax.process_index()] - self.first])
        result = np.empty((len(rows), self.shape[1]), self.dtype)
        result[np.argsort(owners, kind="stable")] = np.concatenate(parts)
        return result

    def shares(self, rows: np.ndarray) -> list[np.ndarray]:
        """Cut sorted row numbers into those of each process."""
        return np.split(rows, np.searchsorted(rows, self.starts[1:-1]))


def join(X: Any) -> Any:
    """Return the rows of all processes: dense ones in place, sparse ones copied to each."""
    kinds = exchange(np.array([X.shape[1], scipy.sparse.issparse(X)]))
    if len(np.unique(kinds, axis=0)) > 1:
        raise ValueError(f"X must have one width, and be sparse in all processes or none: {kinds}")
    if not scipy.sparse.issparse(X):
        starts = np.cumsum([0, *exchange(X.shape[0])])
        return Spread(np.asarray(X), starts, np.result_type(*exchange(np.empty(0, X.dtype))))
    blocks = [
        scipy.sparse.csr_array((data, indices, starts), shape=(len(starts) - 1, X.shape[1]))
        for data, indices, starts in zip(*map(exchange, (X.data, X.indices, X.indptr)), strict=True)
    ]
    return scipy.sparse.vstack(blocks, format="csr")
