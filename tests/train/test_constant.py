"""Models that hardly beat a constant."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import assert_proven
from sklearn.svm import SVC

import jaxsvm

WARNING = r"is constant.*class_weight=.balanced.*squared hinge"
pytestmark = pytest.mark.filterwarnings("error:.*is constant")


def surrounded(X, counts):
    """Return rows and labels in which each rare class lies amid the first, and off its centre."""
    y = np.repeat(np.arange(len(counts)), counts)
    return np.where(y[:, None] > 0, 0.5 + X / 10, X), y


@pytest.mark.parametrize(
    ("counts", "keywords"),
    [
        ([54, 6], {}),
        ([54, 6], {"C": 1e-6}),
        ([54, 6], {"penalty": "l1"}),
        ([50, 5, 5], {"multiclass": "weston_watkins"}),
        ([50, 5, 5], {"multiclass": "ovr"}),
    ],
    ids=str,
)
def test_weights_that_gain_nothing_are_exactly_zero(two, counts, keywords):
    X, y = surrounded(two[0], counts)
    with pytest.warns(UserWarning, match=WARNING):
        model = jaxsvm.fit(X, y, **keywords)
    assert not model.weights.any()
    assert not model.predict(X).any()
    assert_proven(model, X, y, **keywords)


def test_only_the_constant_pairs_of_a_kernel_lose_their_coefficients(two):
    X, y = surrounded(two[0], [50, 5, 5])
    with pytest.warns(UserWarning, match="constant in 2 of 3 problems"):
        model = jaxsvm.fit(X @ X.T, y, kernel="precomputed", tol=1e-9)
    outputs = model.outputs(X @ X.T)
    assert (outputs[:, :2] == -1).all()
    peer = SVC(kernel="linear", tol=1e-9).fit(X[50:], y[50:])
    assert_allclose(model.dual_coef[:, 2] @ X[model.support], peer.coef_[0], atol=1e-4)


@pytest.mark.parametrize("C", [1e-9, 1e-6])
def test_tiny_weights_are_solved_until_they_rank_the_rows(two_apart, C):
    kept = (two_apart[1] == 0) | (np.arange(60) < 20)
    X, y = two_apart[0][kept], two_apart[1][kept]
    weights = jaxsvm.fit(X, y, C=C).weights
    # While C is small, the weights grow in proportion to it.
    expected = SVC(kernel="linear", C=1e-4, tol=1e-12).fit(X, y).coef_[0] / 1e-4
    assert_allclose(weights / C, expected, atol=0.05 * np.linalg.norm(expected))


@pytest.mark.parametrize("counts", [[20, 20, 20], [28, 22, 10], [45, 12, 3], [57, 2, 1]], ids=str)
@pytest.mark.parametrize(
    "keywords", [{}, {"loss": "squared_hinge"}, {"multiclass": "crammer_singer"}], ids=str
)
@pytest.mark.slow
def test_without_features_the_constant_of_several_classes_is_found(counts, keywords):
    X, y = surrounded(np.ones((60, 4)), counts)
    with pytest.warns(UserWarning, match=WARNING):
        model = jaxsvm.fit(0 * X, y, delta=2, **keywords)
    assert_proven(model, 0 * X, y, delta=2, **keywords)


@pytest.mark.parametrize("epsilon", [0, 0.1])
def test_a_regression_that_gains_nothing_is_exactly_constant(two, epsilon):
    X, y = surrounded(two[0], [54, 6])
    y, keywords = 3 + 2.5 * y, {"loss": "epsilon_insensitive", "epsilon": epsilon}
    with pytest.warns(UserWarning, match="is constant.*squared_epsilon_insensitive"):
        model = jaxsvm.fit(X, y, **keywords)
    assert_allclose(model.predict(X), 3 + epsilon, rtol=1e-14)
    assert_proven(model, X, y, **keywords)


@pytest.mark.filterwarnings("ignore::jaxsvm.ConvergenceWarning")
def test_a_fit_that_is_cut_short_is_not_called_constant():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(600, 5))
    y = X[:, 0] + rng.normal(size=600) > 0.8
    for steps in range(6, 13):  # the warning would be an error
        model = jaxsvm.fit(X, y, C=1e-5, max_iter=steps)
    assert model.weights[0] > 3 * abs(model.weights[1:]).max()


def test_a_search_ranks_no_noise(two):
    X, y = surrounded(two[0], [54, 6])
    for held_out in {"cv": 2}, {"validation": (X, y)}:
        with pytest.warns(UserWarning, match=WARNING):
            search = jaxsvm.grid_search(X, y, {"C": [0.01, 1]}, scoring="roc_auc", **held_out)
        assert (search.fold_scores == 0.5).all()
    with pytest.warns(UserWarning, match=WARNING):
        assert jaxsvm.cross_validate(X, y, cv=2, scoring="roc_auc").score == 0.5


def test_a_search_whose_best_model_has_weights_is_silent(two):
    grid = {"class_weight": [None, "balanced"]}
    search = jaxsvm.grid_search(*surrounded(two[0], [54, 6]), grid, cv=2, scoring="recall")
    assert search.best_params == {"class_weight": "balanced"}
