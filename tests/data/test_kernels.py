"""Kernel models, against the oracle and scikit-learn."""

import dataclasses
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import assert_proven
from sklearn import datasets, svm
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import scale

from jaxsvm import fit, grid_search, solve
from jaxsvm._core.kernels import MIRRORED_WIDTH, Kernel, KernelRows


def cauchy(x, z):
    return 1 / (1 + ((x - z) ** 2).sum())


def real(load):
    """Return 120 standardised rows to train on, their labels, and other rows."""
    X, y = load(return_X_y=True)
    order = np.random.default_rng(0).permutation(len(X))
    return scale(X)[order[:120]], y[order[:120]], scale(X)[order[120:150]]


@pytest.mark.parametrize(
    ("data", "keywords"),
    [
        ("two", {}),
        ("two", {"gamma": "auto", "C": 1e4}),
        ("two", {"gamma": 1e-4, "C": 100}),
        ("two", {"gamma": 100}),
        ("two", {"gamma": 1, "C": math.inf}),
        ("two", {"loss": "squared_hinge", "fit_intercept": False}),
        ("two", {"kernel": "poly", "degree": 2, "coef0": 1}),
        ("two", {"kernel": cauchy}),
        ("two", {"loss": "one_class", "nu": 0.2}),
        ("two", {"loss": "one_class", "nu": 1}),
        ("three", {}),
        ("three", {"multiclass": "ovr"}),
        ("three", {"multiclass": "weston_watkins"}),
        ("three", {"multiclass": "crammer_singer"}),
        ("line", {"loss": "epsilon_insensitive", "C": 10}),
    ],
    ids=lambda value: str(value).replace(str(cauchy), "cauchy"),
)
def test_every_problem_is_solved_with_and_without_weights(request, row_weights, data, keywords):
    (X, y), keywords = request.getfixturevalue(data), {"kernel": "rbf"} | keywords
    for weights in (None, row_weights):
        assert_proven(fit(X, y, sample_weight=weights, **keywords), X, y, weights, **keywords)


@pytest.mark.parametrize("load", [datasets.load_breast_cancer, datasets.load_wine])
def test_decisions_agree_with_svc(load):
    X, y, new = real(load)
    ours = fit(X, y, kernel="rbf", C=3, tol=1e-9)
    theirs = svm.SVC(C=3, tol=1e-9).fit(X, y)
    assert_allclose(ours.decision_function(new), theirs.decision_function(new), atol=1e-4)
    assert ours.support.tolist() == sorted(theirs.support_)


def test_a_polynomial_kernel_agrees_with_svc():
    X, y, new = real(datasets.load_breast_cancer)
    ours = fit(X, y, kernel="poly", coef0=0.5, tol=1e-9)
    theirs = svm.SVC(kernel="poly", coef0=0.5, tol=1e-9).fit(X, y)
    assert_allclose(ours.decision_function(new), theirs.decision_function(new), atol=1e-4)


def test_predictions_agree_with_svr():
    X, y, new = real(datasets.load_diabetes)
    ours = fit(X, y, kernel="rbf", loss="epsilon_insensitive", C=100, epsilon=5, tol=1e-10)
    assert_allclose(
        ours.predict(new), svm.SVR(C=100, epsilon=5, tol=1e-9).fit(X, y).predict(new), 1e-4
    )


def test_scores_agree_with_one_class_svm():
    X, _, new = real(datasets.load_wine)
    ours = fit(X, kernel="rbf", loss="one_class", nu=0.2, tol=1e-10)
    theirs = svm.OneClassSVM(nu=0.2, tol=1e-9).fit(X)
    assert_allclose(ours.decision_function(new), theirs.decision_function(new), atol=1e-4)
    assert ours.predict(new).tolist() == theirs.predict(new).tolist()


def test_nearly_equal_rows_are_not_all_outliers():
    X = 1 + 1e-7 * np.eye(3, 4)
    for gamma in ("scale", "auto"):
        model = fit(X, kernel="rbf", gamma=gamma, loss="one_class", nu=0.02)
        assert model.predict(X).tolist() == [1, 1, 1]


@pytest.mark.parametrize("nu", [0.01, 0.1, 0.5])
def test_nu_bounds_the_outliers_and_the_support_vectors(two, nu):
    X, _ = two
    model = fit(X, kernel="rbf", loss="one_class", nu=nu)
    assert np.mean(model.predict(X) == -1) <= nu <= len(model.support) / len(X)


def test_scores_can_be_rebuilt_from_the_support_vectors(two):
    X, y = two
    model = fit(X, y, kernel="rbf", gamma=0.3)
    rebuilt = rbf_kernel(X, X[model.support], gamma=0.3) @ model.dual_coef + model.bias
    assert_allclose(model.decision_function(X), rebuilt, atol=1e-5)
    assert_allclose(model.support_vectors, X[model.support])
    assert ((model.dual_coef > 0) == (y[model.support] == 1)).all()
    assert len(model.support) < len(X)


def test_rbf_does_not_care_where_the_points_lie(two):
    X, y = (two[0] - two[0].min()) / np.ptp(two[0]), two[1]
    near, far = (fit(X + shift, y, kernel="rbf", gamma=10) for shift in (0, 500))
    assert_proven(far, X, y, kernel="rbf", gamma=10)
    assert_allclose(far.decision_function(X + 500), near.decision_function(X), atol=5e-3)


def test_a_precomputed_kernel_gives_the_same_model(three):
    X, y = three
    K = rbf_kernel(X, gamma=0.3)
    given = fit(K[:50, :50], y[:50], kernel="precomputed", tol=1e-8)
    theirs = svm.SVC(gamma=0.3, tol=1e-9).fit(X[:50], y[:50])
    assert_allclose(
        given.decision_function(K[50:, :50]), theirs.decision_function(X[50:]), atol=1e-3
    )


def test_a_precomputed_kernel_is_sliced_on_both_axes_in_cross_validation(two):
    X, y = two
    K, rows = rbf_kernel(X, gamma=0.3), np.arange(len(y))
    folds = [(rows[rows % 3 != k], rows[k::3]) for k in range(3)]
    search = grid_search(K, y, {"C": [2.0]}, kernel="precomputed", cv=folds, scoring="roc_auc")
    expected = cross_val_score(svm.SVC(C=2, gamma=0.3), X, y, cv=folds, scoring="roc_auc")
    assert_allclose(search.fold_scores[0], expected)


@pytest.mark.parametrize(
    "keywords", [{"C": 10}, {"loss": "epsilon_insensitive"}, {"loss": "one_class"}], ids=str
)
def test_working_sets_prove_the_optimum_where_the_matrix_does_not_fit(keywords):
    X, y = datasets.make_moons(500, noise=0.25, random_state=0)
    model = fit(X, y, kernel="rbf", memory=3 * len(X) ** 2, **keywords)
    assert_proven(model, X, y, kernel="rbf", **keywords)


def test_a_budget_that_nothing_fits_is_refused(two):
    with pytest.raises(MemoryError, match="memory="):
        fit(*two, kernel="rbf", memory=100)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"kernel": lambda x, z: x @ z + x[0]}, "not symmetric"),
        ({"kernel": lambda x, z: jnp.log(x @ z)}, "NaN"),
        ({"kernel": "poly", "coef0": -1, "fit_intercept": False}, "not positive semidefinite"),
        ({"kernel": "poly", "gamma": 1e3, "degree": 90}, "overflows"),
        ({"kernel": "precomputed"}, "square"),
    ],
)
def test_a_bad_kernel_is_refused(two, keywords, cause):
    with pytest.raises(ValueError, match=cause):
        fit(*two, **keywords)


def test_a_table_of_distances_is_no_kernel(two):
    X, y = two
    assert fit(-np.log(rbf_kernel(X)), y, kernel="precomputed").gap == np.inf


@pytest.mark.parametrize("gamma", [1e-2, 1e-5])
def test_nu_keeps_its_meaning_when_the_kernel_is_nearly_constant(two, gamma):
    model = fit(two[0], loss="one_class", kernel="rbf", gamma=gamma, nu=0.5)
    assert np.mean(model.predict(two[0]) < 0) == pytest.approx(0.5, abs=0.06)


def test_working_sets_with_more_rows_of_the_rare_class_than_one_set_holds():
    X, y = datasets.make_classification(900, 4, weights=[0.7], flip_y=0.2, random_state=0)
    assert_proven(fit(X, y, kernel="rbf", memory=750_000), X, y, kernel="rbf")


@pytest.mark.parametrize("solver", [fit, pytest.param(solve, marks=pytest.mark.slow)])
def test_rows_in_the_order_of_their_classes_get_an_honest_gap(solver):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 30)).astype(np.float32)
    y = np.sign(X[:, 0] + rng.normal(size=len(X)))
    X, y = X[np.argsort(y)], np.sort(y)
    model = solver(X, y, kernel="rbf", gamma=0.002, C=15)
    coefficients = np.zeros(len(y))
    coefficients[getattr(model, "support", ...)] = model.dual_coef
    scores = rbf_kernel(X.astype(float), gamma=0.002) @ coefficients
    true = coefficients @ scores / 2 + 15 * np.maximum(1 - y * (scores + model.bias), 0).sum()
    assert model.converged
    assert true == pytest.approx(float(model.objective), rel=1e-5)


def test_a_kernel_function_is_read_anew_in_each_fit(two):
    @dataclasses.dataclass
    class Gaussian:
        gamma: float

        def __call__(self, a, b):
            return jnp.exp(-self.gamma * jnp.sum((a - b) ** 2))

    function = Gaussian(0.0)
    for function.gamma in (0.01, 3.0):
        built_in = fit(*two, kernel="rbf", gamma=function.gamma, tol=1e-9)
        model = grid_search(*two, {"C": [1]}, cv=2, kernel=function, tol=1e-9).best_model
        assert_allclose(model.outputs(two[0]), built_in.outputs(two[0]), atol=1e-3)


def test_the_mirrored_matrix_of_wide_rows_is_the_whole_one(float64):
    X = np.random.default_rng(0).normal(size=(30, MIRRORED_WIDTH))
    stored = jax.jit(KernelRows.stored)(KernelRows(Kernel("rbf", 0.01), X, near=True))
    assert_allclose(stored.matrix, np.exp(-0.01 * ((X[:, None] - X) ** 2).sum(axis=2)))
