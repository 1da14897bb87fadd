"""The explicit features φ of a polynomial kernel, in a basis that a solver can work in.

On raw rows the features span dozens of orders of magnitude, and are nearly parallel. So a solver
gets Z = φT, where T shortens every direction that is longer than some cap and leaves the others.
Its weights v stand for w = Tv. Its penalty ‖v‖² is then ‖w‖² + the scores' mean square / cap².
"""

import math
from dataclasses import dataclass
from decimal import Context, Decimal, localcontext
from functools import cached_property
from typing import Any, Self, SupportsFloat

import numpy as np
import scipy.linalg
import scipy.sparse

from jaxsvm._core.kernels import Kernel
from jaxsvm._core.polynomial import Monomials
from jaxsvm._core.roundoff import UNIT
from jaxsvm._data.accurate import split
from jaxsvm._data.blocks import Matrix, as_floats, row_blocks

SAMPLE = 4096
"""The directions are measured on about so many rows."""
DIGITS = 40
"""The decimal digits in which the features are expanded: more than two float64 numbers hold."""


@dataclass(frozen=True)
class Capped:
    """The features under one cap.

    Attributes:
        rows: Z, shape (rows, features).
        sizes: Bounds on the size of Z's entries, and of the terms that they were summed from.
        error: The error of an entry, as a share of its size.
        basis: T, which is upper triangular.
        polynomials: Each column of Z as a sum of monomials, shape (monomials, features).
    """

    rows: np.ndarray
    sizes: np.ndarray
    error: float
    basis: np.ndarray
    polynomials: np.ndarray


@dataclass(frozen=True)
class Features:
    """The features of the rows X, of which `rows` are trained on. An intercept centres them."""

    X: Matrix
    rows: np.ndarray
    kernel: Kernel
    intercept: bool

    @cached_property
    def monomials(self) -> Monomials:
        """Float32 holds their centre exactly, and dividing by their spread does not round."""
        sample = self._sample
        centre = np.median(sample, axis=0).astype(np.float32).astype(np.float64)
        _, exponents = np.frexp(np.abs(sample - centre).mean(axis=0))
        return Monomials(centre, 2.0**exponents, self.kernel.degree)

    @cached_property
    def length(self) -> float:
        """The root mean square of a row's length. A longer cap changes little."""
        return float(np.linalg.norm(self._measured))

    def capped(self, cap: float) -> Capped:
        """Return the features with a root mean square of at most about `cap` in any direction."""
        identity = np.eye(self._measured.shape[1])
        # Unlike an eigendecomposition, QR is as exact for the short columns as for the long.
        triangle = np.linalg.qr(np.concatenate([self._measured / cap, identity]), mode="r")
        basis = scipy.linalg.solve_triangular(triangle, identity)
        polynomials, cancelled = self._polynomials(basis)
        if self.intercept:
            polynomials[0], cancelled[0] = -self._mean[1:] @ polynomials[1:], 0
        bounds = np.abs(polynomials) + cancelled

        rows, sizes = np.empty((2, self.X.shape[0], len(basis)))
        for block in row_blocks(rows):
            values = self.monomials.of(as_floats(self.X[block]))
            rows[block], sizes[block] = values @ polynomials, np.abs(values) @ bounds
        # Four sums round: those of the polynomials, of Z, of a model's polynomial, of its scores.
        error = 4 * (len(polynomials) + 4 * self.kernel.degree) * UNIT
        return Capped(rows, sizes, error, basis, polynomials)

    def _polynomials(self, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the expansion times a basis, and the summed sizes of the terms that round in it.

        The terms cancel by many digits, so most of each is multiplied exactly, as a head.
        """
        expansion, remainder = self._expansion
        # A long feature has a short row in the basis. Evening them out puts both in the heads.
        scales = np.ldexp(1.0, np.frexp(abs(expansion).sum(axis=0))[1])
        expansion, remainder = expansion * (1 / scales), remainder * (1 / scales)
        basis = basis * scales[:, None]
        heads, tails = (part.T for part in split(expansion.T.tocsr()))
        basis_heads, basis_tails = split(basis)
        rest = heads @ basis_tails + (tails + remainder) @ basis
        inexact = abs(tails) + UNIT * abs(expansion)  # the latter bounds the remainder
        return heads @ basis_heads + rest, abs(heads) @ abs(basis_tails) + inexact @ abs(basis)

    @cached_property
    def _sample(self) -> np.ndarray:
        return as_floats(self.X[self.rows[:: max(1, len(self.rows) // SAMPLE)]])

    @cached_property
    def _mean(self) -> np.ndarray:
        return self.monomials.of(self._sample).mean(axis=0)

    @cached_property
    def _measured(self) -> np.ndarray:
        """A matrix whose products with itself are the features' mean products."""
        values = self.monomials.of(self._sample) - self.intercept * self._mean
        triangle = np.linalg.qr(values / math.sqrt(len(values)), mode="r")
        return triangle @ self._expansion[0]

    @cached_property
    def _expansion(self) -> tuple[scipy.sparse.csr_array, scipy.sparse.csr_array]:
        """Each feature as a sum of monomials, by the binomial theorem. Shape (monomials, features).

        A feature is a product of `degree` entries of (√coef0, √gamma x), times the root of the
        number of its orders. With an intercept, the constant feature has no weight and is left out.

        Returns:
            The coefficients in float64, and the remainders that rounding to it leaves.
        """
        monomials, kernel = self.monomials, self.kernel
        places = np.arange(len(monomials.centre) + 1)
        powers = (monomials.factors[:, None] == places[:, None]).sum(axis=2)
        used = (powers[:, 0] == 0) | (kernel.coef0 > 0)
        used[0] &= not self.intercept
        features, divides = powers[used], np.ones((len(powers), used.sum()), bool)
        for place in places[1:]:
            divides &= powers[:, place, None] <= features[:, place]
        down, across = np.nonzero(divides)

        degree, inputs = kernel.degree, places[:-1]
        with localcontext(Context(DIGITS)):
            squares = np.array([_powers(kernel.coef0, degree), _powers(kernel.gamma, degree)])
            roots = np.sqrt(squares / [math.factorial(power) for power in range(degree + 1)])
            orders = Decimal(math.factorial(degree)).sqrt()
            heights = orders * roots[places.clip(max=1), features].prod(axis=1)
            both = zip(monomials.centre, monomials.spread, strict=True)
            terms = np.array([_binomial_terms(centre, spread, degree) for centre, spread in both])
            entries = terms[inputs, features[across, 1:], powers[down, 1:]].prod(axis=1)
            entries *= heights[across]
            rounded = entries.astype(np.float64)
            remainders = (entries - [*map(Decimal, rounded)]).astype(np.float64)
        return (
            scipy.sparse.csr_array((rounded, (down, across)), shape=divides.shape),
            scipy.sparse.csr_array((remainders, (down, across)), shape=divides.shape),
        )


def _powers(base: SupportsFloat, degree: int) -> np.ndarray:
    """Return the powers 0 to `degree` of a number, as decimals."""
    return np.cumprod(np.array([Decimal(1), *[Decimal(float(base))] * degree]))


def _binomial_terms(centre: float, spread: float, degree: int) -> np.ndarray:
    """Return the coefficient of zᵏ in (centre + spread z)ⁿ at [n, k], as decimals."""
    terms = np.full((degree + 1, degree + 1), Decimal(0))
    terms[0, 0] = Decimal(1)
    for n in range(degree):
        terms[n + 1] = Decimal(centre) * terms[n] + Decimal(spread) * np.roll(terms[n], 1)
    return terms


class LinearFeatures(Features):
    """The rows' own features, as those of the polynomial kernel of degree 1."""

    @classmethod
    def of(cls, X: Matrix, rows: np.ndarray, intercept: bool) -> Self:
        return cls(X, rows, Kernel("poly", degree=1), intercept)

    @cached_property
    def monomials(self) -> Monomials:
        """They stand about 0, so that the proof counts what a plain intercept cancels."""
        return Monomials(np.zeros(self.X.shape[1]), np.ones(self.X.shape[1]), 1)

    def plain(self, weights: Any, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the weights and intercepts of a linear model, given those of the monomials."""
        return weights[..., 1:], weights[..., 0] + bias
