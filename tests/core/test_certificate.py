"""A gap is a proof, also where a few rows are far from the others."""

import numpy as np
import oracle
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO
from numpy.testing import assert_allclose
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

from jaxsvm import fit, solve

RBF = {"kernel": "rbf", "gamma": 0.1, "C": 10}


def with_codes(rows, seed, code):
    """Return two classes in which four cells hold a code for a missing value."""
    rng = np.random.default_rng(seed)
    y, X = rng.integers(0, 2, rows), rng.normal(size=(rows, 10))
    X[:, 1] += 5 * y
    X[rng.choice(rows, 4, replace=False), 0] = code
    return X, y


def scores_and_objective(X, y, support, coefficients, bias):
    """Recompute an RBF model in float64, with distances from differences."""
    products = np.exp(-RBF["gamma"] * cdist(X, X[support], "sqeuclidean")) @ coefficients
    losses = np.maximum(1 - (2 * y - 1) * (products + bias), 0)
    return products + bias, coefficients @ products[support] / 2 + RBF["C"] * losses.sum()


def test_four_codes_in_twenty_thousand_rows():
    X, y = with_codes(20_000, 5, -9999)
    model = fit(X, y, **RBF)
    scores, objective = scores_and_objective(X, y, model.support, model.dual_coef, model.bias)
    assert model.converged
    assert objective == pytest.approx(1919.3, rel=1e-4)
    assert model.objective == pytest.approx(objective, rel=1e-9)
    assert_allclose(model.decision_function(X), scores, atol=1e-8)


@pytest.mark.parametrize("code", [-9999, 1.7e9])
@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_far_rows_are_as_exact_as_others(code, container):
    X, y = with_codes(300, 0, code)
    X = np.pad(X, ((0, 0), (0, 600 * (container is not np.asarray))))
    model = fit(container(X), y, **RBF)
    scores, objective = scores_and_objective(X, y, model.support, model.dual_coef, model.bias)
    assert model.converged
    assert model.objective == pytest.approx(objective, rel=1e-9)
    assert_allclose(model.decision_function(container(X)), scores, atol=1e-8)


def test_a_far_row_to_predict_gets_the_intercept(two):
    model = fit(*two, **RBF)
    assert_allclose(model.decision_function([[1e30, 0, 0, 0], [1e4] * 4]), model.bias)


@pytest.mark.parametrize("code", [-9999, 1e7])
def test_solve_on_sparse_float32_rows_bounds_the_true_distance_to_the_optimum(code):
    X, y = with_codes(300, 0, code)
    X = np.pad(X, ((0, 0), (600, 0))).astype(np.float32)
    rows = BCOO.fromdense(X)
    solved = solve(rows, y, solver="smo", **RBF)
    peer = SVC(kernel="precomputed", C=RBF["C"], tol=1e-8)
    peer.fit(np.exp(-RBF["gamma"] * cdist(X, X, "sqeuclidean")), y)
    _, least = scores_and_objective(X, y, peer.support_, peer.dual_coef_[0], peer.intercept_)
    model = slice(None), np.float64(solved.dual_coef), float(solved.bias)
    scores, reached = scores_and_objective(X, y, *model)
    assert solved.converged
    assert reached - least <= solved.gap * reached
    assert float(solved.objective) == pytest.approx(reached, rel=1e-6)
    assert_allclose(solved.decision_function(rows), scores, atol=1e-3)


def test_the_objective_of_a_float32_fit_is_exact():
    X, y = with_codes(5000, 1, 30)
    model = fit(X.astype(np.float32), y)
    assert model.converged
    reached = oracle.objective(model, X.astype(np.float32), y)
    assert model.objective == pytest.approx(reached, rel=1e-7)


@pytest.mark.parametrize("keywords", [{}, {"kernel": "rbf", "gamma": 1e-6}], ids=str)
def test_sparse_bytes_give_the_float_result(keywords):
    X = scipy.sparse.random_array((60, 600), density=0.03, format="csr", rng=0)
    X, y = (255 * X).astype(np.uint8), np.arange(60) % 2
    oracle.assert_proven(fit(X, y, **keywords), X, y, **keywords)
