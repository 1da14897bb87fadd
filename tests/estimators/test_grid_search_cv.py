"""`estimators.GridSearchCV` against scikit-learn's."""

import os
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn import config_context, model_selection, svm
from sklearn.compose import make_column_transformer
from sklearn.decomposition import PCA
from sklearn.exceptions import FitFailedWarning
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, make_scorer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import jaxsvm
from jaxsvm import estimators
from jaxsvm.estimators import GridSearchCV

SVC = svm.SVC(tol=1e-9)
SCALED = Pipeline([("scale", StandardScaler()), ("svm", SVC)])
GRID = {"svm__C": [3.0, 20]}


def compare(estimator, grid, X, y, params=None, **options):
    """Search with both libraries, check that the results agree, and return ours."""
    ours, theirs = (
        kind(estimator, grid, **{"cv": 3, "return_train_score": True} | options).fit(
            X, y, **params or {}
        )
        for kind in (GridSearchCV, model_selection.GridSearchCV)
    )
    assert list(ours.cv_results_) == [*theirs.cv_results_, "gap", "converged"]
    for name, column in theirs.cv_results_.items():
        if "_test_" in name or "_train_" in name:
            assert_allclose(ours.cv_results_[name], column, atol=1e-4, err_msg=name)
    assert ours.cv_results_["params"] == theirs.cv_results_["params"]
    assert getattr(ours, "best_index_", None) == getattr(theirs, "best_index_", None)
    if ours.refit:
        assert ours.score(X, y) == pytest.approx(theirs.score(X, y), abs=1e-4)
    return ours


def test_a_pipeline_needs_only_another_import(two):
    X, y = pd.DataFrame(two[0] * [1, 10, 100, 1000], columns=list("abcd")), two[1]
    steps = [StandardScaler(), make_column_transformer((MinMaxScaler(), ["a", "b", "c"]))]
    scoring = ["accuracy", "roc_auc", "f1", "average_precision"]
    ours = compare(SCALED, GRID | {"scale": steps}, X, y, scoring=scoring, refit="roc_auc")
    assert ours.cv_results_["converged"].all()
    assert isinstance(ours.best_estimator_[-1], estimators.SVC)
    assert ours.feature_names_in_.tolist() == list("abcd")
    assert_allclose(pickle.loads(pickle.dumps(ours)).predict(X), ours.predict(X))
    assert not hasattr(SCALED[0], "mean_"), "the user's own steps were fitted"


def test_earlier_steps_are_fitted_once_for_each_fold_and_setting(two):
    fits = []

    class Counting(StandardScaler):
        def fit(self, X, y=None):
            fits.append(len(X))
            return super().fit(X)

    pipeline = Pipeline([("scale", Counting()), ("svm", SVC)])
    GridSearchCV(pipeline, GRID | {"scale__with_std": [True, False]}, cv=3).fit(*two)
    assert fits == [40] * 6 + [60]


def test_gamma_is_computed_in_each_fold(line):
    X, y = line
    X = X * np.repeat([1, 1, 4], 20)[:, None]
    compare(svm.SVR(tol=1e-9), {"C": [3.0, 20], "gamma": ["scale", 0.05]}, X, y)


def test_a_precomputed_kernel_is_cut_on_both_axes(three):
    grid = {"C": [3.0, 20], "kernel": ["precomputed"]}
    estimator = svm.SVC(kernel="precomputed", tol=1e-9)
    compare(estimator, grid, rbf_kernel(three[0]), three[1], scoring="f1_macro")


def test_a_scorer_function_gets_the_fitted_pipeline(two):
    def scores(pipeline, X, y):
        return {"right": pipeline.score(X, y), "parts": pipeline[0].mean_[0] + pipeline[1].C}

    compare(SCALED, GRID, *two, scoring=scores, refit="right")


class Cautious(estimators.SVC):
    def predict(self, X):
        return self.classes_[1 * (self.decision_function(X) > 0.5)]


class Frugal(estimators.SVC):
    def score(self, X, y):
        return super().score(X, y) - len(self.support_) / 100


class Weighted(estimators.SVC):
    def fit(self, X, y):
        return super().fit(X, y, sample_weight=1 + 3 * y)


class Reversed(svm.SVC):
    def predict(self, X):
        return 1 - super().predict(X)


class ReversedPipeline(Pipeline):
    def score(self, X, y):
        return 1 - super().score(X, y)


@pytest.mark.parametrize("kind", [Cautious, Frugal, Weighted, Reversed])
def test_a_subclass_trains_predicts_and_scores_in_its_own_way(two, kind):
    svc = kind(gamma=0.2, tol=1e-9)
    ours = compare(svc, {"C": [3.0]}, *two)
    assert ours.cv_results_["converged"].tolist() == [kind is not Reversed]
    compare(SCALED, {"svm": [SVC, svc]}, *two, scoring="f1")


def test_a_subclass_of_pipeline_scores_in_its_own_way(two):
    compare(ReversedPipeline(SCALED.steps), GRID, *two)


def test_a_scorer_gets_the_decision_values_of_pairs_if_the_svm_gives_those(three):
    scorer = make_scorer(lambda y, values: values[:, 0].mean(), response_method="decision_function")
    grid = {"decision_function_shape": ["ovo", "ovr"], "gamma": [0.2]}
    compare(SVC, grid, *three, scoring=scorer)


def test_a_scorer_function_gets_an_svm_of_the_folds_rows_alone(two):
    def last_vector(svc, X, y):
        return svc.support_.max() + svc.shape_fit_[0] + X.shape[1]

    grid = {"kernel": ["precomputed"]}
    svc = svm.SVC(kernel="precomputed", tol=1e-9)
    compare(svc, grid, rbf_kernel(two[0]), two[1], scoring=last_vector)


def test_weights_and_groups_go_where_scikit_learn_sends_them(two, row_weights):
    weight, cv = row_weights + 0.5, model_selection.GroupKFold(3)
    params, grid = {"groups": np.arange(60) % 6}, GRID | {"svm__gamma": [0.2]}
    compare(SCALED, grid, *two, params | {"svm__sample_weight": weight}, cv=cv, scoring="roc_auc")
    params["sample_weight"] = weight
    compare(SVC, {"C": [3.0, 20], "gamma": [0.2]}, *two, params, cv=cv)
    with config_context(enable_metadata_routing=True):
        scaler = StandardScaler().set_fit_request(sample_weight=False)
        svc = svm.SVC(tol=1e-9).set_fit_request(sample_weight=True)
        pipeline = Pipeline([("scale", scaler), ("svm", svc.set_score_request(sample_weight=True))])
        compare(pipeline, grid, *two, params, cv=cv)


def test_nu_and_probabilities_are_searched_too(two):
    compare(svm.NuSVC(gamma=0.2, tol=1e-9), {"nu": [0.5, 0.7]}, *two, scoring="roc_auc")
    svc = estimators.SVC(probability=True, gamma=0.2, tol=1e-9)
    options = {"scoring": "neg_log_loss", "cv": model_selection.StratifiedKFold(4)}
    search = GridSearchCV(svc, {"C": [3.0]}, **options).fit(*two)
    direct = jaxsvm.cross_validate(*two, kernel="rbf", gamma=0.2, C=3, tol=1e-9, **options)
    assert search.best_score_ == pytest.approx(direct.score)
    assert search.predict_proba(two[0]).shape == (60, 2)
    shuffled = model_selection.ShuffleSplit(2, test_size=15, random_state=0)
    compare(svc, {"C": [3.0]}, *two, scoring="neg_log_loss", cv=shuffled)


def test_a_linear_svm_ends_a_text_pipeline(two):
    X, y = two
    texts = [" ".join(f"word{i}" for i in np.flatnonzero(row > 0.7)) for row in X]
    last = svm.LinearSVC(fit_intercept=False, tol=1e-7)
    compare(make_pipeline(TfidfVectorizer(), last), {"linearsvc__C": [0.1, 1]}, texts, y)


def test_svccv_pools_folds_that_cannot_define_a_score(two):
    X, y = two
    options = {"cv": model_selection.PredefinedSplit(2 * y + np.arange(60) % 2)}
    ours = estimators.SVCCV({"C": [3.0]}, gamma=0.2, tol=1e-9, scoring="f1", **options)
    held_out = model_selection.cross_val_predict(svm.SVC(C=3, gamma=0.2, tol=1e-9), X, y, **options)
    assert ours.fit(X, y).best_score_ == pytest.approx(f1_score(y, held_out))


def test_a_point_that_fails_gets_the_error_score(two):
    pipeline = Pipeline([("pca", PCA()), ("svm", SVC)])
    grid = [GRID | {"pca__n_components": [4, 9]}, {"svm__C": [-1]}]
    with pytest.warns(FitFailedWarning, match="9 of 15 fits failed"):
        ours = GridSearchCV(pipeline, grid, cv=3, error_score=-1).fit(*two)
    assert (ours.cv_results_["mean_test_score"] == -1).tolist() == [0, 0, 1, 1, 1]
    assert ours.cv_results_["converged"].tolist() == [1, 1, 0, 0, 0]
    with pytest.raises(ValueError, match="n_components=9"):
        GridSearchCV(pipeline, grid, cv=3, error_score="raise").fit(*two)


@pytest.mark.parametrize(
    ("search", "message"),
    [
        (GridSearchCV(LogisticRegression(), {"C": [1]}), "must be an SVM.*not LogisticRegression"),
        (GridSearchCV(make_pipeline(SVC, PCA()), {}), "must be an SVM.*not PCA"),
        (GridSearchCV(SVC, {"gama": [1]}), "'gama'"),
        (GridSearchCV(SVC, {"kernel": ["cosine"]}), "5 of 5 fits failed.*'cosine'"),
        (GridSearchCV(SVC, {}, scoring="neg_log_loss"), "needs probabilities"),
        (GridSearchCV(SVC, {}, scoring=["f1", "recall"]), "refit must be set"),
    ],
)
def test_what_cannot_be_searched_is_named(two, search, message):
    with pytest.raises(ValueError, match=message):
        search.fit(*two)


def test_each_kernel_function_in_a_pipeline_gets_its_own_score(two):
    kernels = [rbf_kernel, lambda A, B: rbf_kernel(A, B, gamma=30)]
    scores = compare(SCALED, {"svm__kernel": kernels}, *two).cv_results_["mean_test_score"]
    assert scores[0] != scores[1]


def test_a_fold_with_one_class_fails_alone(two):
    X, y = two
    cv = [(np.arange(40), np.arange(40, 60)), (np.flatnonzero(y), np.flatnonzero(y == 0))]
    with pytest.warns(FitFailedWarning):
        ours = GridSearchCV(svm.SVC(gamma=0.1), {"C": [1]}, cv=cv, error_score=0).fit(X, y)
    expected = svm.SVC(gamma=0.1).fit(X[:40], y[:40]).score(X[40:], y[40:])
    assert ours.best_score_ == pytest.approx(expected / 2)


def test_a_folds_outlier_detector_scores_samples(two):
    def density(detector, X, y=None):
        return detector.score_samples(X).mean()

    found = [
        search(svm.OneClassSVM(tol=1e-7), {"nu": [0.2, 0.5]}, scoring=density).fit(two[0])
        for search in (GridSearchCV, model_selection.GridSearchCV)
    ]
    assert_allclose(*(one.cv_results_["mean_test_score"] for one in found), rtol=1e-3)


def test_an_indefinite_kernel_has_an_infinite_gap(two):
    search = GridSearchCV(svm.SVC(kernel="sigmoid", coef0=-1), {"C": [3.0, 20]}).fit(*two)
    assert np.isposinf(search.cv_results_["gap"]).all()


def test_copies_of_few_rows_get_their_own_frequencies_as_probabilities():
    X, y = np.repeat([[0.0], [1.0]], 30, axis=0), np.repeat([0, 1, 1, 0], [27, 3, 27, 3])
    chances = estimators.SVC(probability=True).fit(X, y).predict_proba([[0.0], [1.0]])
    assert_allclose(chances[:, 1], [0.1, 0.9], atol=0.05)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_score_of_zero_votes_as_in_scikit_learn(classes):
    X, y = np.c_[: 2 * classes], np.r_[:classes, [classes - 1] * classes]
    split = np.arange(classes), np.arange(classes, 2 * classes)  # every kernel value between is 0
    ours = compare(svm.SVC(gamma=1e3), {"C": [1]}, X, y, cv=[split])
    assert ours.best_score_ == 1


def test_workers_fit_slow_steps_with_the_same_results(monkeypatch, two):
    monkeypatch.setattr("jaxsvm._api.pipelines.WORKER_START", 0)
    monkeypatch.setattr("jaxsvm.estimators.batches.fold_threads", lambda *_: 1)

    def process(estimator, X, y):
        return estimator[0].process_

    class Marked(StandardScaler):
        def fit(self, X, y=None):
            self.process_ = os.getpid()
            return super().fit(X, y)

    steps, scoring = make_pipeline(Marked(), svm.SVC()), {"score": "accuracy", "process": process}
    here, there = (
        GridSearchCV(steps, {"svc__C": [1, 10]}, cv=3, scoring=scoring, refit=False, n_jobs=n_jobs)
        .fit(*two)
        .cv_results_
        for n_jobs in (None, 2)
    )
    assert here["split2_test_process"][0] == os.getpid() != there["split2_test_process"][0]
    assert here["mean_test_score"].tolist() == there["mean_test_score"].tolist()
