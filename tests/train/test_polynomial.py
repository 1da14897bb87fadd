"""Polynomial kernels on raw rows. Two inputs of degree 2 share the programs of the linear tests."""

from dataclasses import replace

import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from oracle import assert_proven
from scipy.optimize import linprog
from sklearn.metrics.pairwise import polynomial_kernel
from sklearn.preprocessing import PolynomialFeatures
from sklearn.svm import SVC

from jaxsvm import estimators, fit, load, save
from jaxsvm._train import plan

POLY = {"kernel": "poly", "degree": 2, "gamma": 1.0, "coef0": 1.0}


def raw(X):
    """Rows whose kernel values reach 1e32."""
    return X[:, :2] * [1e5, 1e7] + [1e6, 1e8]


def least_loss(X, signs, degree=2):
    """The least hinge loss of any polynomial. On raw rows, the penalty adds next to nothing."""
    margins = signs[:, None] * PolynomialFeatures(degree).fit_transform(X[:, :2])
    rows, width = margins.shape
    costs, bounds = np.r_[np.zeros(width), np.ones(rows)], [(None, None)] * width
    return linprog(
        costs, -np.c_[margins, np.eye(rows)], -np.ones(rows), bounds=bounds + [(0, None)] * rows
    ).fun


def test_raw_rows_reach_the_optimum_and_prove_it(two):
    X, y = two
    model, signs = fit(raw(X), y, **POLY), 2 * y - 1
    loss, least = (
        np.maximum(0, 1 - signs * model.decision_function(raw(X))).sum(),
        least_loss(X, signs),
    )
    assert model.converged
    assert model.objective == pytest.approx(loss, rel=1e-7)
    assert least <= model.objective <= least * (1 + model.gap + 1e-7)


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
def test_a_linear_model_is_proven_on_nanoseconds_since_1970(two, form):
    """In seconds too, the weight of the time costs next to nothing."""
    X, y = two
    seconds, nanoseconds = (
        X * [unit * 1e7, 1, 1, 1] + [unit * 1.7e9, 0, 0, 0] for unit in (1, 1e9)
    )
    model, least = fit(form(nanoseconds), y), fit(seconds, y, tol=1e-6)
    losses = np.maximum(0, 1 - (2 * y - 1) * (nanoseconds @ model.weights + model.bias))
    assert model.converged
    assert model.objective == pytest.approx(model.weights @ model.weights / 2 + losses.sum())
    assert model.objective == pytest.approx(least.objective, rel=model.gap + 1e-6)


def test_a_high_degree_far_from_the_origin_is_proven(two):
    """The terms of the features cancel by more digits than even a long double has."""
    X, y = two[0][:, :2], two[1]
    model, signs = fit(X + 1e5, y, **POLY | {"degree": 4}), 2 * y - 1
    loss = np.maximum(0, 1 - signs * model.decision_function(X + 1e5)).sum()
    assert model.converged
    assert least_loss(X, signs, degree=4) <= loss <= model.objective


def test_a_model_cut_short_claims_no_more_than_is_true(two):
    X, y = two
    with pytest.warns(UserWarning, match="max_iter"):
        model = fit(raw(X), y, max_iter=8, **POLY)
    assert model.objective * (1 - model.gap) <= least_loss(X, 2 * y - 1) < model.objective <= 60


def test_raw_rows_that_separate_get_the_widest_margin(two_apart):
    """Without coef0, rows a million times longer divide the objective by 1e24."""
    X, y = two_apart[0][:, :2] + 3, two_apart[1]
    theirs = SVC(kernel="poly", degree=2, gamma=1, C=1e3, tol=1e-9).fit(X, y)
    model = fit(1e6 * X, y, kernel="poly", degree=2, gamma=1.0)
    assert model.converged
    assert_allclose(model.decision_function(1e6 * X), theirs.decision_function(X), atol=1e-2)


def test_the_support_vectors_give_the_same_scores_where_float64_can_sum_them(two, tmp_path):
    X, y = 3 * two[0][:, :2] + 5, two[1]
    model = fit(X, y, tol=1e-8, **POLY)
    scores = model.decision_function(X)
    summed = polynomial_kernel(X, model.support_vectors, 2, 1, 1) @ model.dual_coef + model.bias
    assert model.plan.startswith("polynomial features")
    assert_allclose(summed, scores, atol=1e-7)
    assert_proven(model, X, y, tol=1e-8, **POLY)
    save(model, tmp_path / "model", format="libsvm")


def test_the_model_predicts_alike_in_float32_from_sparse_rows_and_from_a_file(two, tmp_path):
    X, path = raw(two[0]), tmp_path / "model"
    model = fit(X, two[1], **POLY)
    scores = model.decision_function(X)
    save(model, path)
    assert_allclose(load(path).decision_function(scipy.sparse.csr_array(X)), scores, rtol=1e-14)
    assert_allclose(jax.jit(type(model).decision_function)(model, X), scores, atol=1e-4)
    with pytest.raises(ValueError, match="cancels"):
        save(model, path, format="libsvm")


def test_a_few_missed_scores_keep_a_model_out_of_libsvms_format(two, tmp_path):
    model = fit(3 * two[0][:, :2] + 5, two[1], tol=1e-8, **POLY)
    vectors, weights = model.support_vectors, model.polynomial.weights.copy()
    scores, last = model.decision_function(vectors), model.polynomial.monomials.of(vectors)[:, -1]
    weights[-1] += 5e-4 * np.median(abs(scores)) / np.median(last)  # only far rows feel much of it
    model = replace(model, polynomial=replace(model.polynomial, weights=weights))
    with pytest.raises(ValueError, match="cancels"):
        save(model, tmp_path / "model", format="libsvm")


@pytest.mark.filterwarnings("error")
def test_an_estimator_warns_of_coefficients_that_miss_its_scores(two):
    X, y = 3 * two[0][:, :2] + 5, two[1]
    svc = estimators.SVC(tol=1e-8, **POLY).fit(X, y)
    summed = polynomial_kernel(X, svc.support_vectors_, 2, 1, 1) @ svc.dual_coef_[0]
    assert svc.model_.polynomial is not None
    assert_allclose(summed + svc.intercept_, svc.decision_function(X), atol=1e-7)
    svc.set_params(tol=1e-4).fit(raw(two[0]), y)
    with pytest.warns(UserWarning, match="do not reproduce"):
        assert svc.dual_coef_.shape == (1, len(svc.support_))


def test_the_features_follow_only_where_the_kernel_proves_nothing(two, monkeypatch):
    monkeypatch.setattr(plan, "polynomial_attempts", lambda *_: (False, True))
    X, y = two
    scaled, unscaled = fit(X[:, :2], y, **POLY), fit(raw(X), y, **POLY)
    assert scaled.converged
    assert scaled.polynomial is None
    assert unscaled.objective == pytest.approx(least_loss(X, 2 * y - 1), rel=1e-4)
