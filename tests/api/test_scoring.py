"""Scores, against scikit-learn's metrics."""

import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from numpy.testing import assert_allclose
from sklearn import metrics, svm
from sklearn.model_selection import (
    GridSearchCV,
    KFold,
    LeaveOneOut,
    cross_val_predict,
    cross_val_score,
)

from jaxsvm import cross_validate, estimators, fit, grid_search, permutation_test
from jaxsvm._api.scoring import Outcome, UndefinedScoreError, scorers
from jaxsvm.cli import command

FOLDS = KFold(3, shuffle=True, random_state=0)
CS = {"C": [0.3, 3.0]}


@pytest.mark.parametrize(
    ("data", "name", "metric"),
    [
        ("two", None, metrics.accuracy_score),
        ("two", "f1", metrics.f1_score),
        ("three", "accuracy", metrics.accuracy_score),
        ("three", "balanced_accuracy", metrics.balanced_accuracy_score),
        ("three", "f1", partial(metrics.f1_score, average="macro")),
    ],
)
def test_scores_of_labels(request, row_weights, data, name, metric):
    X, y = request.getfixturevalue(data)
    model = fit(X, y)
    for weights in (None, row_weights):
        expected = metric(y, model.predict(X), sample_weight=weights)
        assert model.score(X, y, weights, name) == pytest.approx(expected)


@pytest.mark.parametrize("data", ["two", "three"])
def test_roc_auc_with_ties(request, row_weights, data):
    X, y = request.getfixturevalue(data)
    model, X = fit(X, y), np.sign(X)
    truth = y if data == "two" else np.eye(3)[y]
    expected = metrics.roc_auc_score(truth, model.decision_function(X), sample_weight=row_weights)
    assert model.score(X, y, row_weights, "roc_auc") == pytest.approx(expected)


@pytest.mark.parametrize(
    ("name", "metric", "sign"),
    [
        (None, metrics.r2_score, 1),
        ("neg_mean_squared_error", metrics.mean_squared_error, -1),
        ("neg_mean_absolute_error", metrics.mean_absolute_error, -1),
    ],
)
def test_scores_of_targets(line, row_weights, name, metric, sign):
    X, y = line
    model = fit(X, y, loss="epsilon_insensitive")
    expected = sign * metric(y, model.predict(X), sample_weight=row_weights)
    assert model.score(X, y, row_weights, name) == pytest.approx(expected)


def test_a_function_sees_the_users_own_labels(two):
    X, y = two[0], np.array(["no", "yes"])[two[1]]
    recall = partial(metrics.recall_score, pos_label="no")
    search = grid_search(X, y, {"C": [0.01, 1.0]}, validation=(X, y), scoring=recall)
    assert search.best_score == recall(y, search.best_model.predict(X))


def test_a_one_class_search_scores_against_inliers_and_outliers(two):
    X, _ = two
    rows, truth = np.vstack([X[:50], X[50:] + 9]), np.repeat([1, -1], [50, 10])
    grid = {"nu": [0.9, 0.05]}
    search = grid_search(X, None, grid, loss="one_class", kernel="rbf", validation=(rows, truth))
    assert search.best_params == {"nu": 0.05}
    assert search.best_score == pytest.approx(np.mean(search.best_model.predict(rows) == truth))


def test_scores_that_mean_nothing_are_refused(two):
    X, y = two
    model = fit(X, y)
    with pytest.raises(ValueError, match="two classes"):
        model.score(X[y == 1], y[y == 1], scoring="roc_auc")
    with pytest.raises(ValueError, match="the classes are"):
        model.score(X, y.astype(str))


@pytest.mark.parametrize(
    ("metric", "method"),
    [
        (metrics.roc_auc_score, "decision_function"),
        (metrics.hinge_loss, "decision_function"),
        (metrics.matthews_corrcoef, "predict"),
    ],
)
def test_a_metric_gets_the_input_that_it_names(two, row_weights, metric, method):
    X, y = two
    model = fit(X, y)
    expected = metric(y, getattr(model, method)(X), sample_weight=row_weights)
    assert model.score(X, y, row_weights, metric) == pytest.approx(expected)


def test_decision_values_point_towards_the_metrics_pos_label(two):
    X, y = two[0], two[1] + 1
    model = fit(X, y)
    expected = metrics.average_precision_score(y == 1, -model.decision_function(X))
    assert model.score(X, y, scoring=metrics.average_precision_score) == pytest.approx(expected)


def reads_x(estimator, X, y):
    left = (X["a"] < 0.5).to_numpy()
    return metrics.get_scorer("f1")(estimator, X[left], y[left])


def test_several_scores_equal_those_of_grid_search_cv(two):
    X, y = pd.DataFrame(two[0], columns=list("abcd")), two[1]
    scoring = {
        "average_precision": "average_precision",
        "f1": "f1",
        "matthews": "matthews_corrcoef",
        "recall": metrics.make_scorer(metrics.recall_score, pos_label=0),
        "left": reads_x,
    }
    ours = grid_search(X, y, CS, cv=FOLDS, scoring=scoring, tol=1e-9)
    peer = svm.SVC(kernel="linear", tol=1e-9)
    theirs = GridSearchCV(peer, CS, cv=FOLDS, scoring=scoring, refit="average_precision").fit(X, y)
    for name in scoring:
        assert_allclose(ours.results[name], theirs.cv_results_[f"mean_test_{name}"], err_msg=name)
    assert ours.best_score == pytest.approx(theirs.best_score_)
    held_out = cross_val_predict(theirs.best_estimator_, X, y, cv=FOLDS, method="decision_function")
    assert_allclose(ours.out_of_fold, held_out, atol=1e-3)
    both = ours.best_model.score(X, y, scoring=["f1", metrics.roc_auc_score])
    assert list(both) == ["f1", "roc_auc_score"]


@pytest.mark.parametrize(
    ("scoring", "cause"),
    [
        ("explained_variance", "names for classification"),
        ([], "empty"),
        (["f1", "f1"], "same name"),
        ({"gap": "f1"}, "column 'gap'"),
    ],
)
def test_a_wrong_score_is_refused_before_any_compile(two, compiles, scoring, cause):
    with pytest.raises(ValueError, match=cause):
        grid_search(*two, CS, scoring=scoring)
    assert not compiles


@pytest.mark.parametrize("name", ["f1", "recall", "average_precision"])
@pytest.mark.parametrize("labels", [("cancer", "healthy"), (1, 2)])
def test_the_positive_class_is_not_guessed(two, name, labels):
    X, y = two[0], np.array(labels)[two[1]]
    with pytest.raises(ValueError, match="pos_label") as raised:
        grid_search(X, y, CS, scoring=name)
    assert str(list(labels)) in str(raised.value)
    assert "pos_label=..." in str(raised.value)
    with pytest.raises(ValueError, match="pos_label"):
        fit(X, y).score(X, y, scoring=name)


def test_the_command_takes_a_positive_class_and_several_scores(two, tmp_path, monkeypatch):
    X, y = two[0], np.array(["cancer", "healthy"])[two[1]]
    monkeypatch.chdir(tmp_path)
    pd.DataFrame(X, columns=list("abcd")).assign(y=y).to_csv("rows.csv", index=False)
    line = "search rows.csv -t y --kernel linear -C 1 --validation rows.csv --scoring f1"
    assert "--pos-label" in CliRunner().invoke(command, line).output
    model = fit(X, y)
    f1 = metrics.f1_score(y, model.predict(X), pos_label="cancer")
    area = metrics.average_precision_score(y == "cancer", -model.decision_function(X))
    printed = CliRunner().invoke(command, f"{line},average_precision --pos-label cancer").output
    assert f"f1 {f1:.4f}, average_precision {area:.4f} on 60 rows" in printed


def test_a_score_that_no_fold_defines_is_pooled(line):
    X, y = (part[:24] for part in line)
    scoring = ["r2", "explained_variance", metrics.r2_score, "neg_root_mean_squared_error"]
    search = grid_search(
        X, y, {"C": [0.001, 10]}, loss="epsilon_insensitive", cv=LeaveOneOut(), scoring=scoring
    )
    held_out = cross_val_predict(svm.SVR(kernel="linear", C=10, tol=1e-9), X, y, cv=LeaveOneOut())
    assert search.best_params == {"C": 10}
    assert np.isnan(search.fold_scores).all()
    assert [search.results[name][1] for name in list(search.results)[-4:]] == pytest.approx(
        [
            metrics.r2_score(y, held_out),
            metrics.explained_variance_score(y, held_out),
            metrics.r2_score(y, held_out),
            -np.abs(y - held_out).mean(),  # each fold defines this one
        ],
        abs=5e-3,
    )


def test_scores_of_classes_are_pooled_too(two):
    X, y = (part[:24] for part in two)
    names = ["f1", "balanced_accuracy", "precision", "f1_macro"]
    scoring = [*names, metrics.hinge_loss]
    search = grid_search(X, y, {"C": [1.0]}, cv=LeaveOneOut(), scoring=scoring)
    labels = search.out_of_fold > 0
    expected = [
        metrics.f1_score(y, labels),
        metrics.balanced_accuracy_score(y, labels),
        metrics.precision_score(y, labels),
        metrics.f1_score(y, labels, average="macro"),
    ]
    assert [search.results[name][0] for name in names] == pytest.approx(expected)
    assert search.results["hinge_loss"] == pytest.approx(metrics.hinge_loss(y, search.out_of_fold))


@pytest.mark.parametrize("name", ["macro_cost", "r2", "my_log_loss", "roc_auc_score"])
def test_a_function_is_not_judged_by_its_name(two, name):
    def metric(y, predicted):
        return -np.mean(y != predicted)

    metric.__name__ = name
    X, y = (part[:24] for part in two)
    scoring = {"metric": metric, "scorer": metrics.make_scorer(metric)}
    search = grid_search(X, y, {"C": [1.0]}, cv=LeaveOneOut(), scoring=scoring)
    errors = (search.out_of_fold > 0) != y
    assert_allclose(search.fold_scores[0], -1.0 * errors)
    assert search.results["scorer"][0] == pytest.approx(-errors.mean())


def test_a_class_that_training_never_saw_counts_as_missed(three_apart):
    X, y = three_apart
    seen = X[y < 2], y[y < 2]
    assert fit(*seen).score(X, y, scoring="balanced_accuracy") == pytest.approx(2 / 3)
    search = grid_search(*seen, {"C": [1.0]}, validation=(X, y), scoring="balanced_accuracy")
    assert search.best_score == pytest.approx(2 / 3)


def test_a_scorers_estimator_never_predicts_a_class_that_its_fold_lacks(three):
    X, y = three
    cv, options = [(np.flatnonzero(y < 2), np.arange(60))], {"fit_intercept": False}
    result = cross_validate(
        X, y, cv=cv, scoring=lambda estimator, X, y: estimator.predict(X).max(), **options
    )
    assert result.score == 1


@pytest.mark.parametrize("loss", [metrics.zero_one_loss, metrics.make_scorer(metrics.hamming_loss)])
def test_a_loss_that_would_be_maximised_is_named(two, loss):
    for run in (
        partial(grid_search, grid=CS),
        partial(cross_validate, grid=CS, inner_cv=2),
        partial(permutation_test, permutations=1),
    ):
        with pytest.warns(UserWarning, match="is a loss.*greater_is_better=False") as caught:
            run(*two, cv=FOLDS, scoring=loss)
        assert caught[0].filename == __file__
    with warnings.catch_warnings(action="error", category=UserWarning):
        negated = metrics.make_scorer(metrics.zero_one_loss, greater_is_better=False)
        assert grid_search(*two, CS, cv=FOLDS, scoring=negated).best_score < 0


@pytest.mark.parametrize("probability", [False, True])
def test_a_scorer_gets_the_first_of_its_methods_that_exists(two, probability):
    def mean_value(y, values):
        return values.mean()

    (X, y), keywords = two, {"gamma": 0.2, "tol": 1e-9, "probability": probability}
    scorer = metrics.make_scorer(mean_value, response_method=("predict_proba", "decision_function"))
    svc, options = estimators.SVC(**keywords), {"cv": FOLDS, "scoring": scorer}
    expected = cross_val_score(svc, X, y, **options).mean()
    assert [
        estimators.GridSearchCV(svc, {"C": [1.0]}, **options).fit(X, y).best_score_,
        grid_search(X, y, {"C": [1.0]}, kernel="rbf", **options, **keywords).best_score,
        cross_validate(X, y, kernel="rbf", **options, **keywords).score,
    ] == pytest.approx([expected] * 3, abs=1e-4)
    assert svc.fit(X, y).model_.score(X, y, scoring=scorer) == pytest.approx(scorer(svc, X, y))


def test_the_built_in_names_need_no_scikit_learn():
    script = (
        "import sys, numpy, jaxsvm; jaxsvm.fit, jaxsvm.grid_search;"
        "jaxsvm._api.scoring.scorers(['f1', 'roc_auc', lambda y, said: 0], numpy.arange(2));"
        "assert 'sklearn' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_scores_warnings_are_errors_in_its_own_thread_alone():
    """The other thread's `catch_warnings` ends last, and so restores the filters of the score."""
    other = warnings.catch_warnings()

    def warn():
        other.__enter__()
        warnings.warn("not the score's", stacklevel=1)

    def metric(y, predicted):
        with ThreadPoolExecutor(1) as thread:
            assert thread.submit(warn).exception() is None
        warnings.warn("made up", stacklevel=1)
        return 0.0

    ones, classes = np.ones(2), np.arange(2)
    with warnings.catch_warnings(record=True, action="always") as shown:
        with pytest.raises(UndefinedScoreError, match="made up"):
            scorers(metric, classes)["metric"](Outcome(ones, ones, ones, ones, classes))
        other.__exit__(None, None, None)
        warnings.warn("later", stacklevel=1)
    assert [str(one.message) for one in shown] == ["not the score's", "later"]
