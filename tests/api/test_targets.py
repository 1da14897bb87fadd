"""Many labels or regression targets on one X, against a scikit-learn model for each."""

import tracemalloc

import jax
import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.model_selection import KFold, cross_validate
from sklearn.multiclass import OneVsRestClassifier
from sklearn.multioutput import MultiOutputRegressor
from sklearn.svm import SVC, SVR

import jaxsvm

RBF = {"kernel": "rbf", "gamma": 0.2, "tol": 1e-9}


@pytest.fixture
def amounts(two):
    X, _ = two
    return X, X[:, :3] * [1, 2, 1] + np.random.default_rng(0).normal(size=(60, 3))


@pytest.fixture
def labels(amounts):
    return amounts[0], 1 * (amounts[1] > 1)


def closeness(y_true, y_proba):
    return -np.mean((y_proba - y_true) ** 2)


def test_each_label_is_its_own_svm(labels, tmp_path):
    X, Y = labels
    keywords = RBF | {"class_weight": "balanced"}
    jaxsvm.save(jaxsvm.fit(X, scipy.sparse.csr_array(Y), **keywords), tmp_path / "model")
    model, peer = jaxsvm.load(tmp_path / "model"), OneVsRestClassifier(SVC(**keywords)).fit(X, Y)
    assert_allclose(model.decision_function(X), peer.decision_function(X), atol=1e-4)
    assert_array_equal(model.predict(X), peer.predict(X))
    assert_array_equal(jax.jit(model.predict)(X), peer.predict(X))
    assert model.score(X, Y) == peer.score(X, Y)
    assert model.objective == pytest.approx(
        sum(jaxsvm.fit(X, y, **keywords).objective for y in Y.T)
    )
    assert model.converged


def test_each_target_is_its_own_svm(amounts):
    X, Y = amounts
    names = ["r2", "neg_mean_absolute_error", "explained_variance"]
    keywords = RBF | {"loss": "epsilon_insensitive", "cv": KFold(2), "scoring": names}
    search, peer = (
        jaxsvm.grid_search(X, Y, {"C": [1]}, **keywords),
        MultiOutputRegressor(SVR(**RBF)),
    )
    assert_allclose(search.best_model.predict(X), peer.fit(X, Y).predict(X), atol=1e-4)
    theirs = cross_validate(peer, X, Y, cv=KFold(2), scoring=names)
    for name in names:
        assert search.results[name][0] == pytest.approx(theirs[f"test_{name}"].mean(), abs=1e-4)


def test_scores_of_labels_are_scikit_learns(labels):
    X, Y = labels
    names = ["accuracy", "f1_micro", "roc_auc", "average_precision"]
    search = jaxsvm.grid_search(X, Y, {"C": [3]}, cv=KFold(2), scoring=[*names, "f1"], **RBF)
    peer = OneVsRestClassifier(SVC(C=3, **RBF))
    theirs = cross_validate(peer, X, Y, cv=KFold(2), scoring=[*names, "f1_macro"])
    for ours, name in zip([*names, "f1"], [*names, "f1_macro"], strict=True):
        assert search.results[ours][0] == pytest.approx(theirs[f"test_{name}"].mean())
    assert search.out_of_fold.shape == Y.shape


def test_probabilities_have_a_column_for_each_label_even_one_that_no_row_has(labels):
    X, Y = labels
    Y = np.c_[Y[:, 0] == 1, np.zeros(60, bool)]
    search = jaxsvm.grid_search(X, Y, {"C": [1]}, cv=2, scoring=closeness, **RBF)
    model = search.best_model
    chances = model.predict_proba(X)
    assert model.converged
    assert not model.predict(X)[:, 1].any()
    assert_allclose(chances[:, 1], 1 / 62, rtol=0.05)  # Platt's target for 60 negatives
    alone = jaxsvm.fit(X, Y[:, 0], probability=True, **RBF)
    assert_allclose(chances[:, 0], alone.predict_proba(X)[:, 1], atol=1e-4)
    assert model.score(X, Y, scoring=closeness) == closeness(Y, chances)


def test_targets_that_do_not_fit_in_memory_together_give_the_same_model(labels):
    X, Y = labels
    few = jaxsvm.fit(X, Y, probability=True, **RBF)
    many = jaxsvm.fit(X, np.tile(Y, 4), probability=True, memory=3e5, **RBF)
    assert_allclose(many.decision_function(X), np.tile(few.decision_function(X), 4), atol=1e-4)
    assert_allclose(many.predict_proba(X)[:, 9:], many.predict_proba(X)[:, :3], atol=1e-4)
    assert [many.objective, many.history[-1]] == pytest.approx([4 * few.objective] * 2)


def test_many_labels_stay_within_the_budget_or_are_refused():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 4))
    Y = np.tile(X[:, :2] + rng.normal(size=(500, 2)) > 0, 150)
    table = 8 * Y.size  # the bytes of the model's coefficients
    jaxsvm.fit(X, Y, memory=3 * table)  # compiling is no part of the budget
    tracemalloc.start()
    try:
        model = jaxsvm.fit(X, Y, memory=3 * table)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 3 * table
    peer = OneVsRestClassifier(SVC(kernel="linear")).fit(X, Y[:, :2])
    assert_allclose(model.decision_function(X), np.tile(peer.decision_function(X), 150), atol=0.05)
    with pytest.raises(MemoryError, match="300 targets"):
        jaxsvm.fit(X, Y, memory=table)


def test_refusals(labels, amounts):
    X, Y = labels
    with pytest.raises(ValueError, match="many regression targets give loss="):
        jaxsvm.fit(*amounts)
    with pytest.raises(ValueError, match="each of the 60 rows"):
        jaxsvm.fit(X, Y[1:])
    with pytest.raises(ValueError, match="y holds NaN or inf in row 0, column 0"):
        jaxsvm.fit(X, Y * np.nan)
    with pytest.raises(ValueError, match=r"must have shape \(60, 3\)"):
        jaxsvm.grid_search(X, Y, {"C": [1]}, validation=(X, Y[:, 0]))
    with pytest.raises(ValueError, match="infeasible"):
        jaxsvm.fit(X, np.c_[Y[:, :2], np.arange(60) < 3], nu=0.3, **RBF)
    with pytest.raises(ValueError, match="X has 60 rows"):
        jaxsvm.solve(X, Y)
