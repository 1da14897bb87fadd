"""Scores that rank rows never compare the values of different folds' models."""

import numpy as np
import pytest
import scipy.stats
from sklearn import metrics, svm
from sklearn import model_selection as peer

import jaxsvm
from jaxsvm.estimators import SVCCV

RBF = {"gamma": 0.2, "tol": 1e-9}
pytestmark = pytest.mark.filterwarnings("ignore:::sklearn")


def own_area(y_true, y_score):
    return metrics.average_precision_score(y_true, y_score)


def own_scorer(estimator, X, y):
    return metrics.roc_auc_score(y, estimator.decision_function(X))


FRONT_ENDS = {
    "cross_validate": lambda X, y, **options: (
        jaxsvm.cross_validate(X, y, kernel="rbf", C=3.0, **RBF, **options).score
    ),
    "grid_search": lambda X, y, **options: (
        jaxsvm.grid_search(X, y, {"C": [3.0]}, kernel="rbf", **RBF, **options).best_score
    ),
    "permutation_test": lambda X, y, **options: (
        jaxsvm.permutation_test(X, y, permutations=1, kernel="rbf", C=3.0, **RBF, **options).score
    ),
    "SVCCV": lambda X, y, **options: SVCCV({"C": [3.0]}, **RBF, **options).fit(X, y).best_score_,
}
RANKING = [
    ("roc_auc", "roc_auc"),
    ("average_precision", "average_precision"),
    (own_area, "average_precision"),
    (own_scorer, "roc_auc"),
]


@pytest.mark.parametrize("front_end", FRONT_ENDS)
@pytest.mark.parametrize(("scoring", "name"), RANKING)
def test_the_folds_with_both_classes_are_averaged(two, front_end, scoring, name):
    X, y = two
    folds = np.where(np.arange(60) < 30, y, 2 + np.arange(60) % 2)
    cv = list(peer.PredefinedSplit(folds).split())
    expected = peer.cross_val_score(svm.SVC(C=3, **RBF), X, y, cv=cv[2:], scoring=name).mean()
    assert FRONT_ENDS[front_end](X, y, cv=cv, scoring=scoring) == pytest.approx(expected)


@pytest.mark.parametrize("front_end", FRONT_ENDS)
@pytest.mark.parametrize("scoring", ["roc_auc", "average_precision", "roc_auc_ovr", own_scorer])
def test_folds_of_one_class_are_refused(two, front_end, scoring):
    X, y = two
    cv = peer.PredefinedSplit(2 * y + np.arange(60) % 2)
    with pytest.raises(ValueError, match="use stratified folds"):
        FRONT_ENDS[front_end](X, y, cv=cv, scoring=scoring)


def test_inner_folds_of_one_class_are_refused(two):
    rows = np.arange(60)
    inner = peer.PredefinedSplit(2 * two[1] + rows % 2)
    with pytest.raises(ValueError, match="use stratified folds"):
        FRONT_ENDS["cross_validate"](
            *two, cv=[(rows, rows)], grid={"max_iter": [99]}, inner_cv=inner, scoring="roc_auc"
        )


@pytest.mark.parametrize("correlation", [scipy.stats.spearmanr, scipy.stats.pearsonr])
def test_a_correlation_of_regression_is_not_pooled(line, correlation):
    def metric(y, predicted):
        return correlation(y, predicted).statistic

    options = {"loss": "epsilon_insensitive", "scoring": metric}
    cv = list(peer.PredefinedSplit(np.r_[0, 1, 2 + np.arange(58) % 2]).split())
    svr, scorer = svm.SVR(C=3, **RBF), metrics.make_scorer(metric)
    expected = peer.cross_val_score(svr, *line, cv=cv[2:], scoring=scorer).mean()
    score = FRONT_ENDS["cross_validate"]
    assert score(*line, cv=cv, **options) == pytest.approx(expected, abs=1e-4)
    with pytest.raises(ValueError, match="use larger folds"):
        score(*line, cv=cv[:2] * 2, **options)
