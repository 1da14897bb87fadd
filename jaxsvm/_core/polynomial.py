"""Polynomials in a row's features, which is what the models of a polynomial kernel are."""

import math
import operator
from functools import cache, reduce
from itertools import combinations_with_replacement
from typing import Any

import numpy as np

from jaxsvm._core.pytrees import pytree, static


@pytree
class Monomials:
    """All products of up to `degree` entries of (x − centre) / spread. The first is the constant.

    About the data's centre they hardly cancel, so float32 can evaluate a polynomial in them.
    """

    centre: np.ndarray
    spread: np.ndarray
    degree: int = static()

    @property
    def count(self) -> int:
        return math.comb(len(self.centre) + self.degree, self.degree)

    @property
    def factors(self) -> np.ndarray:
        """The places in (1, x) of each monomial's factors, shape (monomials, degree)."""
        return _factors(len(self.centre), self.degree)

    def of(self, X: Any) -> Any:
        """Return those of dense rows in NumPy or JAX, shape (rows, monomials)."""
        arrays, rows = X.__array_namespace__(), (X - self.centre[None]) / self.spread[None]
        rows = arrays.concat([arrays.ones_like(rows[:, :1]), rows], axis=1)
        return reduce(operator.mul, (rows[:, places] for places in self.factors.T))


@pytree
class Polynomial:
    """Scores as sums of monomials. The weights have shape (monomials, outputs)."""

    monomials: Monomials
    weights: np.ndarray

    def scores(self, X: Any) -> Any:
        """Return the scores of dense rows in NumPy or JAX, shape (rows, outputs)."""
        return self.monomials.of(X) @ self.weights


@cache
def _factors(features: int, degree: int) -> np.ndarray:
    return np.array(list(combinations_with_replacement(range(features + 1), degree)))
