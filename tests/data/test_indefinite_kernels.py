"""Kernels that are positive semidefinite only after centring, before rounding, or not at all."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import assert_proven, optimum
from sklearn import svm
from sklearn.metrics.pairwise import additive_chi2_kernel, rbf_kernel, sigmoid_kernel

import jaxsvm
from jaxsvm import ConvergenceWarning, fit, grid_search
from jaxsvm._core.kernels import Kernel
from jaxsvm._data.kernel_checks import SAMPLE, Definiteness, Findings, check_kernel


@pytest.mark.parametrize("keywords", [{}, {"C": 100}, {"nu": 0.5}])
def test_a_kernel_that_is_semidefinite_after_centring_is_proven(two, keywords):
    K, y = additive_chi2_kernel(np.abs(two[0])), two[1]
    keywords = keywords | {"kernel": "precomputed"}
    assert_proven(fit(K, y, **keywords), K, y, **keywords)


def test_such_a_kernel_needs_an_intercept(two):
    K = additive_chi2_kernel(np.abs(two[0]))
    with pytest.raises(ValueError, match=r"not positive semidefinite.*fit_intercept=True"):
        fit(K, two[1], kernel="precomputed", fit_intercept=False)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_rounded_matrix_is_proven_within_its_rounding(two, dtype):
    K, y = rbf_kernel(two[0], gamma=0.005), two[1]
    rounded = K.round(4).astype(dtype)
    assert np.linalg.eigvalsh(rounded)[0] < -1e-4
    model = fit(rounded, y, kernel="precomputed")
    assert model.gap <= 1e-4
    rounding = np.linalg.norm(rounded - K, 2) * np.sum(model.dual_coef**2) / 2
    least = optimum(K, y, kernel="precomputed")
    assert abs(model.objective - least) <= rounding + model.gap * model.objective


@pytest.mark.parametrize("constant", [0, 1e7])
@pytest.mark.parametrize("corner", [0, 1e8])
def test_huge_entries_hide_no_negative_eigenvalue_and_invent_none(two, constant, corner):
    def classified(K):
        K = K + constant
        K[0, 0] += corner
        return check_kernel(Kernel("precomputed"), K).definiteness

    single = np.float32(two[0])
    assert classified(sigmoid_kernel(two[0], gamma=1, coef0=-1)) is Definiteness.NONE
    assert classified(np.float64(single @ single.T) / 3) is Definiteness.PLAIN
    assert classified(additive_chi2_kernel(np.abs(two[0]))) is not Definiteness.NONE


def test_a_kernel_that_stems_from_float32_numbers_is_semidefinite():
    X = np.random.default_rng(0).normal(size=(300, 4)).astype(np.float32)
    products = np.float64((X + 10) @ (X + 10).T)
    lengths, flat = np.sqrt(products.diagonal()), np.float64(rbf_kernel(X, gamma=1e-3))
    for K in (products / np.outer(lengths, lengths), flat / 3, flat.round(7)):
        assert check_kernel(Kernel("precomputed"), K).definiteness is Definiteness.PLAIN


def test_a_small_indefinite_matrix_is_not_taken_for_a_rounded_one(two):
    K = 1e-5 * sigmoid_kernel(two[0], gamma=1)
    assert fit(K, two[1], kernel="precomputed").gap == np.inf


@pytest.mark.parametrize(
    "keywords", [{"kernel": "sigmoid", "gamma": 1}, {"kernel": "poly", "coef0": -1}]
)
def test_an_indefinite_kernel_gets_a_point_that_meets_the_kkt_conditions(two, keywords):
    X, y = two
    model = fit(X, y, tol=1e-9, **keywords)
    assert model.converged
    assert model.gap == np.inf
    alpha, margins = np.zeros(len(y)), (2 * y - 1) * model.decision_function(X)
    alpha[model.support] = (2 * y - 1)[model.support] * model.dual_coef
    assert_allclose(model.dual_coef.sum(), 0, atol=1e-9)
    assert_allclose(alpha, np.clip(alpha + 1 - margins, 0, 1), atol=1e-5)


def test_sigmoid_matches_libsvm_and_survives_a_file(two, tmp_path):
    X, y = two
    keywords = {"kernel": "sigmoid", "gamma": 0.05, "coef0": -0.5, "tol": 1e-9}
    jaxsvm.save(fit(X, y, **keywords), tmp_path / "model")
    model = jaxsvm.load(tmp_path / "model")
    assert (model.gap, model.converged) == (np.inf, True)
    theirs = svm.SVC(**keywords).fit(X, y)
    assert_allclose(model.decision_function(X), theirs.decision_function(X), atol=1e-4)


def test_a_model_cut_short_does_not_claim_the_conditions(two):
    with pytest.warns(ConvergenceWarning, match="optimality conditions"):
        model = fit(*two, kernel="sigmoid", gamma=0.05, C=10, tol=1e-12, max_iter=1)
    assert (model.gap, model.converged) == (np.inf, False)


def test_a_grid_can_choose_an_indefinite_kernel(two):
    grid = [{"kernel": ["rbf"], "gamma": [1e3]}, {"kernel": ["sigmoid"], "gamma": [0.05]}]
    search = grid_search(*two, grid, cv=3)
    assert search.best_params["kernel"] == "sigmoid"
    assert search.results["converged"].all()
    assert np.isposinf(search.results["gap"]).tolist() == [False, True]


def _distance_kernel(x, z):
    return -abs(x - z).sum()


@pytest.mark.parametrize("kind", ["precomputed", _distance_kernel])
def test_the_bound_on_a_kernels_values_comes_from_every_row(kind):
    X = np.random.default_rng(0).random((SAMPLE + 2, 1))
    X[[1, -1], 0] = -1e6, 1e6  # an even sample has neither
    found = check_kernel(Kernel(kind), X if callable(kind) else -abs(X - X.T))
    assert found == Findings(Definiteness.CENTRED, 2e6)


@pytest.mark.parametrize("place", [(1, 1), (1, -1)])
def test_one_wrong_entry_outside_the_sample_makes_a_matrix_indefinite(place):
    K = np.eye(SAMPLE + 2)
    K[place] = K[place[::-1]] = -3
    assert check_kernel(Kernel("precomputed"), K).definiteness is Definiteness.NONE
