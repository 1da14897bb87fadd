"""Sums of products whose error hardly grows with their length, in plain float64 on every platform.

Each vector is split into a head of few bits and a small tail. The inner product of two heads is
exact in any order, so only the products with a tail round. See Ozaki, Ogita, Oishi and Rump,
"Error-free transformations of matrix multiplication" (2012).
"""

import numpy as np
import scipy.sparse

from jaxsvm._core.roundoff import HEAD_BITS
from jaxsvm._data.blocks import Matrix, as_floats, blocks_of, take_rows


def split(vectors: Matrix, lengths: np.ndarray | None = None) -> tuple[Matrix, Matrix]:
    """Return the heads and the tails of the columns of a dense or CSR matrix.

    A head is in whole units of 2^−HEAD_BITS times its column's length, rounded up to a power of 2.
    By Cauchy–Schwarz, every partial sum of two heads' products is then an integer below 2⁵³ in
    those units. If the matrix is only a block of longer columns, give their lengths.
    """
    lengths = _squares(vectors) ** 0.5 if lengths is None else lengths
    units = np.ldexp(1.0, np.frexp(lengths)[1] - HEAD_BITS)
    if scipy.sparse.issparse(vectors):
        heads, units = vectors.copy(), units[vectors.indices]
        heads.data = np.trunc(vectors.data / units) * units
    else:
        heads = np.trunc(vectors / units) * units
    return heads, vectors - heads


def accurate_sum(terms: np.ndarray) -> np.ndarray:
    """Sum over the last axis, within `accurate_roundings` of the terms' summed sizes."""
    # No second factor needs any bits, so a head may have twice as many.
    lengths = np.abs(terms).sum(axis=-1) / 2**HEAD_BITS
    heads, tails = split(np.moveaxis(terms, -1, 0), lengths)
    return heads.sum(axis=0) + tails.sum(axis=0)


def accurate_adjoint(
    coefficients: np.ndarray, X: Matrix, rows: np.ndarray, offset: np.ndarray
) -> np.ndarray:
    """Return coefficients (outputs, rows) times X[rows], less an offset if X is dense.

    An entry is within `accurate_roundings` of the product of its two vectors' lengths.
    """
    sparse = scipy.sparse.issparse(X)
    blocks = [slice(None)] if sparse else blocks_of(len(rows), X.shape[1])

    def read(block: slice) -> Matrix:
        own = rows[block]
        return take_rows(X, own).astype(np.float64) if sparse else as_floats(X[own]) - offset

    lengths = np.sqrt(sum((_squares(read(block)) for block in blocks), np.zeros(X.shape[1])))
    heads, tails = (part.T for part in split(coefficients.T))
    exact, rest = np.zeros((2, len(coefficients), X.shape[1]))
    for block in blocks:
        values = read(block)
        value_heads, value_tails = split(values, lengths)
        exact += heads[:, block] @ value_heads
        rest += heads[:, block] @ value_tails + tails[:, block] @ values
    return exact + rest


def _squares(vectors: Matrix) -> np.ndarray:
    return (vectors**2).sum(axis=0)
