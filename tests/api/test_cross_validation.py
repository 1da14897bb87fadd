"""`cross_validate` and `permutation_test` against scikit-learn's loops."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import model_selection as peer
from sklearn.metrics import log_loss
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

import jaxsvm

RBF = {"kernel": "rbf", "gamma": 0.2, "C": 3.0, "tol": 1e-9}
FOLDS, GROUPS = peer.StratifiedKFold(4), np.arange(60) // 15


def test_folds_score_as_in_scikit_learn(two, row_weights):
    names = ["roc_auc", "matthews_corrcoef"]
    ours = jaxsvm.cross_validate(*two, cv=FOLDS, scoring=names, **RBF)
    theirs = peer.cross_validate(SVC(**RBF), *two, cv=FOLDS, scoring=names)
    for name in names:
        assert_allclose(ours.results[name], theirs[f"test_{name}"])
    assert ours.score == pytest.approx(theirs["test_roc_auc"].mean())
    assert ours.converged.tolist() == [True] * 4
    assert ours.best_params is None

    weighted = jaxsvm.cross_validate(*two, cv=FOLDS, sample_weight=row_weights, **RBF)
    (X, y), expected = two, []
    for train, test in FOLDS.split(X, y):
        svc = SVC(**RBF).fit(X[train], y[train], row_weights[train])
        expected.append(svc.score(X[test], y[test], row_weights[test]))
    assert_allclose(weighted.scores, expected)


@pytest.mark.parametrize("groups", [None, GROUPS])
def test_nested_folds_choose_without_their_held_out_rows(two, groups):
    X, y = two
    grid, shared = {"gamma": [0.02, 0.3, 3]}, {"kernel": "rbf", "C": 3.0, "tol": 1e-9}
    outer, inner = (FOLDS, peer.KFold(3)) if groups is None else [peer.LeaveOneGroupOut()] * 2
    options = {"scoring": "roc_auc", "groups": groups}
    ours = jaxsvm.cross_validate(X, y, cv=outer, grid=grid, inner_cv=inner, **options, **shared)
    for fold, (train, test) in enumerate(outer.split(X, y, groups)):
        search = peer.GridSearchCV(SVC(**shared), grid, cv=inner, scoring="roc_auc")
        search.fit(X[train], y[train], groups=None if groups is None else groups[train])
        assert ours.best_params[fold] == search.best_params_
        assert ours.scores[fold] == pytest.approx(search.score(X[test], y[test]))


def test_a_nested_choice_pools_all_its_points_or_none(two):
    def metric(y, predicted):
        """On one class, perfect for a model that always says 0, and undefined for any other."""
        return np.mean(y == predicted) if len(set(y)) > 1 else np.nan if predicted.any() else 1.0

    X, y = two
    rows = np.arange(60)
    inner, grid = peer.PredefinedSplit(2 * y + rows % 2), {"C": [1e-4, 3.0]}
    options = {"kernel": "rbf", "gamma": 0.2, "class_weight": {0: 2, 1: 1}, "scoring": metric}
    nested = jaxsvm.cross_validate(X, y, cv=[(rows, rows)], grid=grid, inner_cv=inner, **options)
    assert nested.best_params == [{"C": 3.0}]


def test_pairs_predict_the_held_out_rows_in_any_order_and_in_blocks(three, monkeypatch):
    X, y = three
    tests = [np.r_[50:30:-1, 40, 40], np.r_[3, 59, 0:20:2, 45]]
    cv = [(np.setdiff1d(np.arange(60), test), test) for test in tests]
    monkeypatch.setattr("jaxsvm._data.prediction.BLOCK_SCORES", 64)
    result = jaxsvm.cross_validate(X, y, cv=cv, scoring=["neg_log_loss", "accuracy"], **RBF)
    for fold, (train, test) in enumerate(cv):
        weight = np.bincount(train, minlength=60)
        model = jaxsvm.fit(X, y, sample_weight=weight, probability=True, **RBF)
        expected = -log_loss(y[test], model.predict_proba(X[test]))
        assert result.scores[fold] == pytest.approx(expected, rel=1e-3)
        assert result.results["accuracy"][fold] == pytest.approx(model.score(X[test], y[test]))


def test_each_data_set_of_a_stack_scores_as_it_does_alone(two):
    X, y = two
    stack = np.array([X, 100 + 30 * X[::-1], X**2, np.sin(X) / 50])
    options = {"cv": FOLDS, "scoring": "roc_auc"}
    ours = jaxsvm.cross_validate(stack, y, kernel="rbf", C=3, tol=1e-9, **options)
    for one, scores in zip(stack, ours.scores, strict=True):
        svc = SVC(gamma=1 / (4 * one.var()), C=3, tol=1e-9)
        assert_allclose(scores, peer.cross_val_score(svc, one, y, **options))
    assert_allclose(ours.score, ours.scores.mean(axis=1))
    assert ours.gap.shape == ours.converged.shape == (4, 4)


def test_a_stack_may_be_nested_and_have_more_classes(three):
    X, y = three
    grid, shared = {"gamma": [0.05, 1]}, {"kernel": "rbf", "C": 3, "tol": 1e-7}
    cv = peer.StratifiedKFold(2)
    ours = jaxsvm.cross_validate([X**2, X], y, cv=cv, grid=grid, inner_cv=cv, **shared)
    search = peer.GridSearchCV(SVC(break_ties=True, **shared), grid, cv=cv)
    theirs = peer.cross_validate(search, X, y, cv=cv, return_estimator=True)
    assert_allclose(ours.scores[1], theirs["test_score"])
    assert ours.best_params[1] == [one.best_params_ for one in theirs["estimator"]]


@pytest.mark.parametrize(
    ("data", "cv", "groups", "keywords"),
    [
        ("two", FOLDS, None, {"class_weight": "balanced"}),
        ("three", peer.LeaveOneGroupOut(), GROUPS, {}),
        ("line", peer.KFold(4), None, {"epsilon": 0.3}),
    ],
)
def test_permutations_score_as_in_scikit_learn(request, data, cv, groups, keywords):
    X, y = request.getfixturevalue(data)
    loss = "epsilon_insensitive" if data == "line" else "hinge"
    svm = SVR(**RBF, **keywords) if data == "line" else SVC(**RBF, **keywords, break_ties=True)
    options = {"cv": cv, "groups": groups}
    ours = jaxsvm.permutation_test(X, y, permutations=3, loss=loss, **options, **RBF, **keywords)
    score, null_scores, p_value = peer.permutation_test_score(
        svm, X, y, n_permutations=3, random_state=0, **options
    )
    assert_allclose([ours.score, *ours.null_scores], [score, *null_scores], atol=1e-4)
    assert ours.p_value == p_value
    assert ours.converged.tolist() == [True] * 4


def test_a_tie_counts_against_the_true_labels(two):
    test = jaxsvm.permutation_test(*two, permutations=3, cv=4, scoring=lambda y, said: 0.1, **RBF)
    assert test.p_value == 1


@pytest.mark.slow
def test_a_budget_changes_no_permutation(two):
    ample, tight = (
        jaxsvm.permutation_test(*two, permutations=7, cv=4, seed=5, memory=memory, **RBF)
        for memory in (None, 3e5)
    )
    assert_array_equal(ample.null_scores, tight.null_scores)


@pytest.mark.parametrize("function", [jaxsvm.cross_validate, jaxsvm.permutation_test])
def test_unproven_models_are_reported(two, function):
    options = {"permutations": 3} if function is jaxsvm.permutation_test else {}
    with pytest.warns(jaxsvm.ConvergenceWarning, match="4 of 4 .* did not converge"):
        result = function(*two, cv=4, **options, **RBF | {"tol": 1e-300, "max_iter": 1})
    assert not result.converged.any()


def test_bad_input_is_named(two):
    X, y = two
    spoilt = np.array([X, X])
    spoilt[1, 7, 2] = np.nan
    by_group = {"cv": peer.GroupKFold(4), "groups": GROUPS}
    for function, rows, options, message in [
        (jaxsvm.cross_validate, spoilt, {}, "data set 1 of X holds NaN or inf in row 7, column 2"),
        (jaxsvm.cross_validate, [X, X[:, :2]], {}, "one shape"),
        (jaxsvm.cross_validate, np.empty((0, 60, 4)), {}, "stack is empty"),
        (jaxsvm.cross_validate, X, {"inner_cv": 3}, "without a grid"),
        (jaxsvm.cross_validate, X, {"grid": {"C": [1]}, "inner_cv": 50}, "inner_cv cannot split"),
        (jaxsvm.cross_validate, X, {"grid": {"C": [1]}, **by_group}, "must be a splitter too"),
        (jaxsvm.cross_validate, X, {"gamma": 1}, "no effect"),
        (jaxsvm.permutation_test, X, {"permutations": 0}, "permutations must be"),
        (jaxsvm.permutation_test, X, {"groups": y}, "only 0 of the 60 labels can move"),
        (jaxsvm.permutation_test, X, {"permute": "runs"}, "permute must be"),
        (jaxsvm.permutation_test, X, {"permute": "groups"}, "needs groups"),
        (jaxsvm.permutation_test, X, {"groups": y[:5]}, "groups has shape"),
        (jaxsvm.permutation_test, X, {"scoring": ["f1", "accuracy"]}, "one score"),
    ]:
        with pytest.raises(ValueError, match=message):
            function(rows, y, **options)


def test_each_fold_learns_its_own_scaling(two):
    X, y = two[0] * [1, 10, 100, 1000], two[1]
    pipeline, options = make_pipeline(StandardScaler(), SVC(**RBF)), {"scoring": "roc_auc"}
    options |= {"cv": peer.LeaveOneGroupOut(), "groups": GROUPS}
    ours = jaxsvm.cross_validate([X**2, X], y, scale="standard", **options, **RBF)
    assert_allclose(ours.scores[1], peer.cross_val_score(pipeline, X, y, **options))
    test = jaxsvm.permutation_test(X, y, permutations=3, scale="standard", **options, **RBF)
    _, null_scores, _ = peer.permutation_test_score(pipeline, X, y, n_permutations=3, **options)
    assert_allclose(test.null_scores, null_scores)


def test_probabilities_are_calibrated_within_each_fold(two):
    options = {"cv": FOLDS, "scoring": "neg_log_loss", **RBF}
    result = jaxsvm.cross_validate(*two, **options)
    for score, (train, test) in zip(result.scores, FOLDS.split(*two), strict=True):
        weight = np.bincount(train, minlength=60)
        model = jaxsvm.fit(*two, sample_weight=weight, probability=True, **RBF)
        loss = log_loss(two[1][test], model.predict_proba(two[0][test]))
        assert score == pytest.approx(-loss, abs=1e-4)
    assert jaxsvm.permutation_test(*two, permutations=1, **options).p_value == 0.5


def test_many_labels_move_together(two):
    X, Y = two[0], np.c_[two[1], two[0][:, :3] > 0.7]
    options = {"cv": peer.KFold(4), "scoring": "f1_macro"}
    ours = jaxsvm.permutation_test(X, Y, permutations=2, **options, **RBF)
    score, null_scores, _ = peer.permutation_test_score(
        OneVsRestClassifier(SVC(**RBF)), X, Y, n_permutations=2, **options
    )
    assert_allclose([ours.score, *ours.null_scores], [score, *null_scores])
    assert jaxsvm.cross_validate([X, X], Y, **options, **RBF).score == pytest.approx([score] * 2)


def test_outer_folds_split_no_group_by_oversight(two):
    with pytest.raises(ValueError, match="groups needs a splitter as cv"):
        jaxsvm.cross_validate(*two, groups=GROUPS, grid={"C": [1]}, inner_cv=peer.GroupKFold(2))
