"""Named scores, against scikit-learn's metrics."""

from functools import partial

import numpy as np
import pytest
from sklearn import metrics

from jaxsvm import fit, grid_search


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
