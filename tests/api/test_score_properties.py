"""Seeded comparisons of two routes to one score. `pytest -m slow` tries more seeds."""

import inspect
import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import metrics
from sklearn import model_selection as peer
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import jaxsvm
from jaxsvm import estimators

SCORERS = {name: metrics.get_scorer(name) for name in metrics.get_scorer_names()}
OF_TARGETS = [name for name, one in SCORERS.items() if "_regression" in one._score_func.__module__]
OF_CLASSES = [name for name in SCORERS if name not in OF_TARGETS]
KERNELS = [
    {"kernel": "rbf", "gamma": 0.2},
    {"kernel": "linear"},
    {"kernel": "poly", "gamma": 0.2, "degree": 2, "coef0": 1.0},
]
SCALERS = {None: "passthrough", "standard": StandardScaler(), "minmax": MinMaxScaler((-1, 1))}


def seeds(quick, slow):
    return [*range(quick), *(pytest.param(s, marks=pytest.mark.slow) for s in range(quick, slow))]


def draw(seed):
    """Return 60 rows, their labels, and keywords. Neighbouring seeds differ in every choice."""
    rng, classes = np.random.default_rng(seed), [2, 3, 2, 3, 4][seed % 5]
    y = rng.permutation(60) % classes
    X = rng.normal(size=(60, 4)) + 1.5 * np.eye(classes, 4)[y] + 0.5
    scale = list(SCALERS)[(seed + seed // 3) % 3]
    return X, y, KERNELS[seed % 3] | {"scale": scale, "tol": 1e-9}


class Fitted(BaseEstimator):
    """Shows a model to scikit-learn's scorers."""

    def __init__(self, model):
        self.model, self.classes_ = model, model.classes
        self.predict, self.predict_proba = model.predict, model.predict_proba
        self.decision_function = model.decision_function


class Classifier(ClassifierMixin, Fitted):
    pass


class Regressor(RegressorMixin, Fitted):
    pass


def mean_area(estimator, X, y, sample_weight=None):
    """What "roc_auc" means for more than two classes."""
    if not np.isin(y, estimator.classes_).all():
        raise ValueError("there are no decision values for a class")
    labels, decisions = np.unique(y), estimator.decision_function(X)
    return metrics.roc_auc_score(
        y[:, None] == labels, decisions[:, labels], sample_weight=sample_weight
    )


def value_or_nan(score, *arguments, **keywords):
    with warnings.catch_warnings(action="ignore"):
        try:
            return score(*arguments, **keywords)
        except ValueError:
            return np.nan


def assert_scores_agree(estimator, scorers, X, y, weight):
    ours = {name: value_or_nan(estimator.model.score, X, y, weight, name) for name in scorers}
    theirs = {
        name: value_or_nan(
            one, estimator, X, y, **{} if weight is None else {"sample_weight": weight}
        )
        for name, one in scorers.items()
    }
    assert ours == pytest.approx(theirs, nan_ok=True)


@pytest.mark.parametrize("seed", seeds(2, 30))
@pytest.mark.parametrize("labels", ["unseen", "missing", "rare"])
def test_every_named_score_of_classes_is_that_of_scikit_learn(seed, labels):
    X, y, keywords = draw(seed)
    model, last = jaxsvm.fit(X, y, probability=True, **keywords), y.max()
    scorers = {name: SCORERS[name] for name in OF_CLASSES}
    if last > 1:
        scorers |= {"f1": SCORERS["f1_macro"], "roc_auc": mean_area}
    rng = np.random.default_rng(seed)
    if labels == "unseen":
        y = np.where(np.arange(60) < 7, last + 1, y)
    elif labels == "rare" or last > 1:
        y = np.where(y == last, 0, y)
        y[0] = last if labels == "rare" else y[0]
    else:  # of two classes, one is missing from the predictions
        X = X[rng.choice(np.flatnonzero(model.predict(X) == 0), 60)]
    weight = rng.uniform(0.2, 3, 60) if (seed + len(labels)) % 2 else None
    if weight is not None:  # the scores of clusterings take none
        scorers = {name: one for name, one in scorers.items() if takes_weights(name)}
    assert_scores_agree(Classifier(model), scorers, X, y, weight)


def takes_weights(name):
    return "sample_weight" in inspect.signature(SCORERS[name]._score_func).parameters


@pytest.mark.parametrize("seed", seeds(1, 9))
def test_every_named_score_of_targets_is_that_of_scikit_learn(seed):
    X, y, keywords = draw(seed)
    y = 10 + y + X[:, 0]
    estimator = Regressor(jaxsvm.fit(X, y, loss="epsilon_insensitive", **keywords))
    scorers = {name: SCORERS[name] for name in OF_TARGETS}
    assert_scores_agree(estimator, scorers, X, y, None)
    scorers = {name: one for name, one in scorers.items() if takes_weights(name)}
    assert_scores_agree(estimator, scorers, X, y, np.random.default_rng(seed).uniform(0.2, 3, 60))


@pytest.mark.parametrize("seed", seeds(3, 60))
def test_every_search_equals_a_loop_of_fits(seed):
    X, y, keywords = draw(seed)
    probability, grid = seed % 4 in (0, 3), [0.3, 3.0]
    names = ["neg_log_loss" if probability else "f1_macro", "balanced_accuracy", "accuracy"]
    cv = list(peer.StratifiedKFold(3, shuffle=True, random_state=seed).split(X, y))
    keywords |= {"probability": probability} | ({"multiclass": "ovo"} if y.max() > 1 else {})

    def by_loop(C, train, test):
        estimator = Classifier(jaxsvm.fit(X[train], y[train], C=C, **keywords))
        return [SCORERS[name](estimator, X[test], y[test]) for name in names]

    expected = np.array([[by_loop(C, *split) for split in cv] for C in grid])
    search = jaxsvm.grid_search(X, y, {"C": grid}, cv=cv, scoring=names, **keywords)
    assert_allclose(search.fold_scores, expected[..., 0], atol=1e-4)
    assert_allclose(np.transpose([search.results[n] for n in names]), expected.mean(1), atol=1e-4)
    result = jaxsvm.cross_validate(X, y, C=grid[1], cv=cv, scoring=names, **keywords)
    assert_allclose(np.transpose([result.results[n] for n in names]), expected[1], atol=1e-4)

    scale, _ = keywords.pop("scale"), keywords.pop("multiclass", None)
    svc = estimators.SVC(break_ties=True, **keywords)
    estimator, key = (make_pipeline(SCALERS[scale], svc), "svc__C") if scale else (svc, "C")
    drop_in = estimators.GridSearchCV(estimator, {key: grid}, cv=cv, scoring=names, refit=False)
    columns = drop_in.fit(X, y).cv_results_
    found = [[columns[f"split{fold}_test_{name}"] for fold in range(3)] for name in names]
    assert_allclose(np.transpose(found), expected, atol=1e-4)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize(
    "seed", [1, *(pytest.param(s, marks=pytest.mark.slow) for s in (3, 4, 6, 8, 9))]
)
def test_searches_agree_where_a_fold_trains_on_fewer_classes(seed):
    X, y, keywords = draw(seed)
    del keywords["scale"]
    rows, names = np.arange(60), ["balanced_accuracy", "f1_macro", "accuracy"]
    cv = [(rows[(y != k) & (rows >= 20)], rows[:20]) for k in (0, 1, 2)]
    svc = estimators.SVC(break_ties=True, **keywords)
    expected = peer.cross_validate(svc, X, y, cv=cv, scoring=names)
    result = jaxsvm.cross_validate(X, y, cv=cv, scoring=names, multiclass="ovo", **keywords)
    for name in names:
        assert_allclose(result.results[name], expected[f"test_{name}"], err_msg=name)

    options = {"cv": cv, "scoring": [*names, "top_k_accuracy"], "refit": False}
    ours, theirs = (
        search(svc, {"break_ties": [False, True]}, **options).fit(X, y).cv_results_
        for search in (estimators.GridSearchCV, peer.GridSearchCV)
    )
    for name in options["scoring"]:
        assert_allclose(ours[f"mean_test_{name}"], theirs[f"mean_test_{name}"], err_msg=name)
