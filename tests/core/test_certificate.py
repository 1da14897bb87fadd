"""A gap is a proof, also where a few rows are far from the others."""

from fractions import Fraction

import numpy as np
import oracle
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO
from numpy.testing import assert_allclose
from scipy.optimize import linprog
from scipy.spatial.distance import cdist
from sklearn.svm import SVC

from jaxsvm import fit, solve
from jaxsvm._core.roundoff import UNIT, accurate_roundings
from jaxsvm._data import accurate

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


@pytest.mark.slow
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


@pytest.mark.parametrize("container", [np.asarray, scipy.sparse.csr_array])
def test_accurate_sums_are_within_their_bound_of_exact_fractions(container, monkeypatch):
    monkeypatch.setattr(accurate, "blocks_of", lambda *_: [slice(0, 700), slice(700, None)])
    rng, exact = np.random.default_rng(0), np.vectorize(Fraction)
    X = rng.uniform(1, 2, (2000, 3)) * [1e12, 1, 1e-9]
    coefficients = rng.uniform(99, 100, (2, 2000)) * np.repeat([1, -1], 1000)
    coefficients[1, 0] = 1e9
    adjoint = accurate.accurate_adjoint(coefficients, container(X), np.arange(2000), np.zeros(3))
    sums = accurate.accurate_sum(coefficients)
    lengths = np.outer(np.linalg.norm(coefficients, axis=1), np.linalg.norm(X, axis=0))
    for found, true, sizes in [
        (adjoint, exact(coefficients) @ exact(X), lengths),
        (sums, exact(coefficients).sum(axis=1), abs(coefficients).sum(axis=1)),
    ]:
        # The one rounding that the bound starts from is that of the result itself.
        bound = UNIT * (abs(found) + (accurate_roundings(2000) - 1) * sizes)
        assert (abs(exact(found) - true) <= bound).all()


def test_milliseconds_are_proven_where_long_doubles_are_only_doubles(monkeypatch):
    monkeypatch.setattr(np, "longdouble", np.float64)
    rng = np.random.default_rng(0)
    X = np.c_[rng.uniform(size=5000), rng.normal(size=(5000, 7))]
    y = X[:, 0] + X[:, 1] + rng.normal(size=5000) > 0.5
    timed = np.c_[1.7e12 + 3.15e10 * X[:, 0], X[:, 1:]]
    model = fit(timed, y, C=100)
    losses = np.maximum(0, 1 - (2 * y - 1) * (timed @ model.weights + model.bias))
    assert model.converged
    assert model.objective == pytest.approx(model.weights @ model.weights / 2 + 100 * losses.sum())
    # At this C the penalty is a few millionths of the objective, so a linear program gives that.
    pulls = ((2 * y - 1)[:, None] * np.c_[X, np.ones(5000)]).T
    least = -linprog(-np.ones(5000), A_eq=pulls, b_eq=np.zeros(9), bounds=(0, 100)).fun
    assert least <= model.objective <= least * (1 + model.gap + 1e-5)
