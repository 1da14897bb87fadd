"""Judge every library's model by the same float64 arithmetic."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.metrics.pairwise import rbf_kernel

import jaxsvm
from benchmarks.data import Split

BLOCK = 2000
REFERENCE_TOL = 1e-5


@dataclass(frozen=True)
class Fitted:
    """A model in common terms.

    Attributes:
        predict: Rows to class numbers or targets. None where the job leaves no model.
        problem: The keywords of `jaxsvm.fit` for the problem that the library set out to solve.
            `fit_intercept=False` means that the intercept is the weight of a column of ones, and
            so is penalised. None where the job does not aim at an optimum.
        coefficients: The weights (features, outputs), or αᵢyᵢ (support vectors, outputs).
        bias: Shape (outputs,).
        support: The rows of the support vectors of a kernel model.
        figures: What else goes on record.
        feasible: Whether a kernel model's αᵢ meet the dual's constraints, and so give a bound.
    """

    predict: Callable[[Any], np.ndarray] | None = None
    problem: dict[str, Any] | None = None
    coefficients: Any = None
    bias: Any = None
    support: Any = None
    figures: dict[str, Any] = field(default_factory=dict)
    feasible: bool = True


def evaluate(fitted: Fitted, split: Split) -> dict[str, Any]:
    """Return the primal objective, and for a kernel model a dual bound on the optimum."""
    if fitted.problem is None or "nu" in fitted.problem:  # LIBSVM does not report ρ
        return {}
    problem: dict[str, Any] = {"C": 1.0, "loss": "hinge"} | fitted.problem
    bias = np.ravel(fitted.bias).astype(float)
    coefficients = np.reshape(fitted.coefficients, (-1, len(bias))).astype(float)
    if fitted.support is None:
        scores = _in_blocks(lambda rows: rows @ coefficients, split.X)
        weights = (
            coefficients if problem.get("fit_intercept", True) else np.c_[coefficients.T, bias]
        )
        penalty = (
            np.abs(weights).sum() if problem.get("penalty") == "l1" else np.sum(weights**2) / 2
        )
        dual = {}
    else:
        vectors, gamma = split.X[fitted.support].astype(float), problem["gamma"]
        scores = _in_blocks(lambda rows: rbf_kernel(rows, vectors, gamma) @ coefficients, split.X)
        penalty = np.sum(coefficients * scores[fitted.support]) / 2
        gain = np.abs(coefficients).sum()
        if "epsilon" in problem:
            gain = split.y[fitted.support] @ coefficients[:, 0] - problem["epsilon"] * gain
        dual = {"bound": gain - penalty} if fitted.feasible else {}
    primal = penalty + problem["C"] * _loss(scores + bias, split.y, problem)
    return {"problem": problem, "objective": primal} | dual


def reference(problem: dict[str, Any], split: Split) -> float:
    """Return a lower bound on a problem's optimum: jaxsvm's dual at a tight tolerance."""
    X, ones = split.X, np.ones((len(split.y), 1), split.X.dtype)
    if not problem.get("fit_intercept", True):
        X = scipy.sparse.hstack([X, ones], "csr") if scipy.sparse.issparse(X) else np.c_[X, ones]
    model = jaxsvm.fit(X, split.y, tol=REFERENCE_TOL, **problem)
    return model.objective * (1 - model.gap)


def _in_blocks(function: Callable[[Any], np.ndarray], X: Any) -> np.ndarray:
    starts = range(0, X.shape[0], BLOCK)
    return np.vstack([function(X[start : start + BLOCK].astype(float)) for start in starts])


def _loss(scores: np.ndarray, y: np.ndarray, problem: dict[str, Any]) -> float:
    if "epsilon" in problem:
        return np.sum(np.maximum(np.abs(scores[:, 0] - y) - problem["epsilon"], 0))
    own, multiclass = np.eye(y.max() + 1)[y], problem.get("multiclass")
    if multiclass in ("weston_watkins", "crammer_singer"):
        violations = scores - scores[own == 1][:, None] + 1 - own
        violations = violations.max(axis=1) if multiclass == "crammer_singer" else violations
    else:  # two classes are one pair; a sign of 0 leaves a row out
        first, second = np.transpose(list(itertools.combinations(range(y.max() + 1), 2)))
        signs = 2 * own - 1 if multiclass == "ovr" else own[:, second] - own[:, first]
        violations = np.abs(signs) - signs * scores
    return np.sum(np.maximum(violations, 0) ** (2 if problem["loss"] == "squared_hinge" else 1))
