import pickle
from decimal import Decimal

import joblib
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import datasets, svm
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.exceptions import ConvergenceWarning, NotFittedError
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import make_scorer, recall_score, roc_auc_score
from sklearn.metrics.pairwise import laplacian_kernel, rbf_kernel
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import scale
from sklearn.utils.estimator_checks import parametrize_with_checks

import jaxsvm
from jaxsvm.estimators import SVC, SVCCV, SVR, LinearSVC, LinearSVR, NuSVC, NuSVR, OneClassSVM

TWINS = [SVC, SVR, OneClassSVM, LinearSVC, LinearSVR]


def sample(load, rows, columns=slice(None)):
    X, y = load(return_X_y=True)
    chosen = np.random.default_rng(0).permutation(len(y))[:rows]
    return scale(X[chosen][:, columns]), y[chosen]


# At most 64 rows in each problem, so that the fits share few compiled programs.
WINE = sample(datasets.load_wine, 60, slice(4))
CANCER = sample(datasets.load_breast_cancer, 60, slice(4))
DIGITS = sample(datasets.load_digits, 150)
DIABETES = sample(datasets.load_diabetes, 60, slice(2, 6))
DIABETES = DIABETES[0], scale(DIABETES[1])


def twin(estimator, **changes):
    parameters = estimator.get_params() | changes
    parameters.pop("probability", None)
    return getattr(svm, type(estimator).__name__)(**parameters)


def assert_same(ours, theirs, names, atol):
    for name in names:
        mine, other = getattr(ours, name), getattr(theirs, name)
        assert np.shape(mine) == np.shape(other), name
        assert np.asarray(mine).dtype == np.asarray(other).dtype, name
        assert type(mine) is type(other), name
        assert_allclose(mine, other, atol=atol, err_msg=name)


@parametrize_with_checks([kind() for kind in TWINS])
def test_scikit_learn_checks(estimator, check):
    check(estimator)


def beyond_nu(estimator):
    """Name the checks whose weights make nu infeasible. scikit-learn's `NuSVC` fails them too."""
    names = [f"check_sample_weight_equivalence_on_{kind}_data" for kind in ("dense", "sparse")]
    names += ["check_class_weight_classifiers"]
    return dict.fromkeys(names, "nu is infeasible") if isinstance(estimator, NuSVC) else {}


@pytest.mark.slow
@parametrize_with_checks(
    [NuSVC(), NuSVR(), SVCCV({"C": [0.1, 1.0]}, cv=2)], expected_failed_checks=beyond_nu
)
def test_scikit_learn_checks_with_nu_or_a_search(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", [*TWINS, NuSVC, NuSVR])
def test_parameters_and_defaults_are_those_of_scikit_learn(kind):
    ours, theirs = kind().get_params(), getattr(svm, kind.__name__)().get_params()
    assert ours == theirs | {"tol": 1e-4}


@pytest.mark.parametrize(
    ("estimator", "data"),
    [
        (SVC(C=3), CANCER),
        (SVC(kernel="linear", class_weight={0: 3}), CANCER),
        (SVC(class_weight="balanced"), WINE),
        (SVC(kernel="linear", decision_function_shape="ovo"), WINE),
        (SVC(kernel="poly", degree=2, coef0=1, gamma="auto", break_ties=True), WINE),
        (SVC(decision_function_shape="ovo"), DIGITS),
        (SVC(kernel=laplacian_kernel), WINE),
        (SVR(C=2, epsilon=0.3), DIABETES),
        (SVR(kernel="linear"), DIABETES),
        (SVR(C=np.inf, gamma=2), DIABETES),
        (NuSVC(nu=0.4), WINE),
        (NuSVR(nu=0.3, C=2), DIABETES),
        (OneClassSVM(nu=0.3), WINE),
    ],
    ids=lambda value: "" if isinstance(value, tuple) else str(value)[:24],
)
def test_kernel_attributes_equal_those_of_libsvm(estimator, data):
    X, y = data
    ours = clone(estimator).set_params(tol=1e-10).fit(X, y)
    theirs = twin(ours).fit(X, y)
    names = ["support_", "n_support_", "support_vectors_", "dual_coef_", "intercept_"]
    optional = ["coef_", "classes_", "class_weight_", "offset_", "n_features_in_"]
    assert [hasattr(ours, name) for name in optional] == [hasattr(theirs, n) for n in optional]
    names += [name for name in optional if hasattr(theirs, name)]
    assert_same(ours, theirs, [*names, "fit_status_"], atol=1e-3)  # LIBSVM's kernel is float32
    assert np.shape(ours.n_iter_) == np.shape(theirs.n_iter_)
    assert ours.gap_ <= 1e-10
    for method in ("decision_function", "score_samples", "predict"):
        if hasattr(theirs, method):
            assert_allclose(
                getattr(ours, method)(X * 0.9), getattr(theirs, method)(X * 0.9), atol=1e-4
            )


@pytest.mark.parametrize(
    ("estimator", "data"),
    [
        (LinearSVC(), WINE),
        (LinearSVC(class_weight="balanced"), CANCER),
        (LinearSVC(class_weight="balanced"), WINE),
        (LinearSVC(class_weight={0: 0.1, 2: 5}), WINE),
        (LinearSVC(penalty="l1", C=0.1, fit_intercept=False), CANCER),
        (LinearSVC(multi_class="crammer_singer", fit_intercept=False), WINE),
        (LinearSVC(multi_class="crammer_singer", C=0.1, fit_intercept=False), CANCER),
        (LinearSVR(loss="squared_epsilon_insensitive", epsilon=0.2), DIABETES),
    ],
    ids=lambda value: "" if isinstance(value, tuple) else str(value)[:32],
)
def test_linear_attributes_equal_those_of_liblinear(estimator, data):
    ours = clone(estimator).set_params(tol=1e-10).fit(*data)
    # A large intercept_scaling takes LIBLINEAR's penalty off the intercept.
    theirs = twin(ours, intercept_scaling=1e3, max_iter=10**5, random_state=0).fit(*data)
    assert_same(ours, theirs, ["coef_", "intercept_"], atol=1e-3)
    assert_allclose(ours.predict(data[0]), theirs.predict(data[0]), atol=1e-3)


def test_equal_rows_share_their_coefficient_and_support_counts_the_given_rows():
    X, y = CANCER
    X, y = np.vstack([X, X]), np.r_[y, y]
    weight = np.r_[np.zeros(10), np.ones(50), np.full(60, 3)]
    ours = SVC(gamma=0.3, tol=1e-10).fit(X, y, weight)
    assert ours.support_.min() >= 10
    assert_array_equal(ours.support_vectors_, X[ours.support_])
    assert (abs(ours.dual_coef_[0]) <= weight[ours.support_] * (1 + 1e-9)).all()
    rebuilt = rbf_kernel(X, X[ours.support_], gamma=0.3) @ ours.dual_coef_[0] + ours.intercept_
    assert_allclose(rebuilt, twin(ours).fit(X, y, weight).decision_function(X), atol=1e-4)


def test_gamma_can_be_read_as_scripts_do():
    assert SVC().fit(*WINE)._gamma == pytest.approx(svm.SVC().fit(*WINE)._gamma)


def test_weights_that_leave_no_row_are_named():
    with pytest.raises(ValueError, match="zero or negative weights"):
        SVR().fit(*DIABETES, -np.ones(60))


def test_weights_that_leave_one_class_are_refused():
    X, y = WINE
    with pytest.raises(ValueError, match="belong to the same class, 2"):
        SVC().fit(X, y, y == 2)


def test_a_class_without_weight_keeps_its_column():
    X, y = WINE
    svc = SVC().fit(X, y, y != 1)
    assert svc.decision_function(X).shape == (60, 3)
    assert set(svc.predict(X)) == {0, 2}


def test_a_second_fit_replaces_the_support_vectors():
    svc = SVC().fit(*WINE)
    assert isinstance(svc.support_vectors_, np.ndarray)
    svc.fit(scipy.sparse.csr_matrix(CANCER[0]), CANCER[1])
    assert_array_equal(svc.support_vectors_.toarray(), CANCER[0][svc.support_])


@pytest.mark.parametrize("container", [scipy.sparse.csr_matrix, scipy.sparse.csr_array])
def test_a_sparse_fit_has_sparse_coefficients(container):
    X, y = WINE
    dense, sparse = (SVC(kernel="linear").fit(rows, y) for rows in (X, container(X)))
    for name in ("coef_", "dual_coef_", "support_vectors_"):
        assert type(getattr(sparse, name)) is container
        assert_array_equal(getattr(sparse, name).toarray(), getattr(dense, name))
    for svc in (dense, sparse):
        with pytest.raises(ValueError, match="read-only"):
            svc.coef_[0, 0] = 7
        with pytest.raises(AttributeError):
            svc.coef_ = 0


def test_small_sparse_and_dense_rows_give_one_calibrated_model():
    X, y = CANCER
    dense, sparse = (SVC(probability=True).fit(one, y) for one in (X, scipy.sparse.csr_array(X)))
    assert_array_equal(sparse.dual_coef_.toarray(), dense.dual_coef_)


def test_ties_are_broken_as_in_scikit_learn():
    X, y = WINE
    rows, said = np.random.default_rng(0).normal(size=(2000, 4)) * 3, []
    for break_ties in (False, True):
        ours = SVC(kernel="linear", break_ties=break_ties, tol=1e-10).fit(X, y)
        said.append(ours.predict(rows))
        assert_array_equal(said[-1], twin(ours).fit(X, y).predict(rows))
    assert (said[0] != said[1]).any()
    with pytest.raises(ValueError, match="break_ties must be False"):
        ours.set_params(decision_function_shape="ovo").predict(rows)


def test_the_sigmoid_kernel_gets_the_model_of_libsvm_without_a_proof():
    ours = SVC(kernel="sigmoid", gamma=0.1, coef0=-0.5, tol=1e-8).fit(*CANCER)
    assert_same(ours, twin(ours).fit(*CANCER), ["dual_coef_", "intercept_", "fit_status_"], 1e-3)
    assert ours.gap_ == np.inf


def test_a_score_of_zero_votes_as_in_scikit_learn():
    for y in ([0, 1], [0, 1, 2]):
        ours, theirs = (kind(gamma=1e3).fit(np.c_[y], y) for kind in (SVC, svm.SVC))
        assert not ours.intercept_.any()
        assert ours.predict([[9]]) == theirs.predict([[9]]) == y[-1]


def test_a_negative_weight_leaves_its_row_out():
    weight = np.r_[-np.ones(10), np.ones(50)]
    with pytest.warns(UserWarning, match="negative sample_weight"):
        ours = SVC(gamma=0.3, tol=1e-10).fit(*CANCER, weight)
    assert_same(ours, twin(ours).fit(*CANCER, weight), ["dual_coef_", "intercept_"], 1e-3)


@pytest.mark.parametrize("estimator", [SVC(C=100), LinearSVC()], ids=str)
def test_max_iter_cuts_a_fit_short_with_a_true_gap(estimator):
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        short = clone(estimator).set_params(max_iter=1, tol=1e-9).fit(*CANCER)
    best = clone(estimator).set_params(tol=1e-9).fit(*CANCER).model_.objective
    assert short.n_iter_ == 1
    assert 1e-9 < 1 - best / short.model_.objective <= short.gap_


def test_a_hard_tube_that_no_line_fits_is_reported():
    with pytest.warns(ConvergenceWarning, match="all rows to fit within epsilon"):
        SVR(kernel="linear", C=np.inf).fit(*DIABETES)


def test_probabilities_are_there_only_on_request():
    X, y = CANCER
    svc = SVC().fit(X, y)
    assert not hasattr(svc, "predict_proba")
    with pytest.raises(NotFittedError, match="with probability=False"):
        svc.set_params(probability=True).predict_proba(X)
    chances = svc.fit(X, y).predict_proba(X)
    assert roc_auc_score(y, chances[:, 1]) == roc_auc_score(y, svc.decision_function(X))
    assert_allclose(
        chances[:, 0], 1 / (1 + np.exp(-svc.probA_ * svc.decision_function(X) + svc.probB_))
    )
    assert_allclose(np.exp(svc.predict_log_proba(X)), chances)


def test_a_precomputed_kernel_is_sliced_on_both_axes():
    K, y = rbf_kernel(WINE[0]), WINE[1]
    expected = cross_val_score(svm.SVC(kernel="precomputed"), K, y)
    assert_allclose(cross_val_score(SVC(kernel="precomputed"), K, y), expected)


def test_a_kernel_function_may_take_any_objects():
    def shared_letters(words, others):
        return np.array([[len(set(a) & set(b)) for b in others] for a in words], float)

    svc = SVC(kernel=shared_letters).fit(["abc", "abd", "xyz", "wxy"], [0, 0, 1, 1])
    assert svc.predict(["zx", "ba"]).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("estimator", "message"),
    [
        (SVC(kernel="cosine"), "kernel must be"),
        (SVC(kernel=np.add), r"gave shape \(60, 4\), not \(60, 60\)"),
        (SVC(probability="yes"), "probability must be"),
        (SVC(max_iter=-2), "max_iter must be"),
        (NuSVC(nu=1), "specified nu is infeasible.*largest possible nu"),
        (NuSVC(class_weight={0: 1e-9}), r"largest possible nu is [\d.]+e-10"),
        (SVC(decision_function_shape="ova"), "decision_function_shape"),
        (SVR(C=-1), "C must be positive"),
        (OneClassSVM(nu=2), "nu must be"),
        (LinearSVC(loss="epsilon_insensitive"), "'loss' parameter"),
        (SVCCV({"gama": [1]}), "'gama'"),
        (SVCCV({"kernel": ["rbf", "precomputed"]}), "must be square"),
        (SVCCV(scoring="best"), "'best' is not a valid"),
    ],
)
def test_unsupported_parameters_are_named(estimator, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(*WINE)


def test_an_error_names_the_given_row():
    X = WINE[0].copy()
    X[41, 2] = np.nan
    with pytest.raises(ValueError, match="row 41, column 2"):
        SVC().fit(X, WINE[1])


def test_a_text_pipeline_needs_only_another_import():
    rng = np.random.default_rng(0)
    topics = np.array(["art", "law", "sea"])[np.arange(90) % 3]
    texts = [
        " ".join([f"{topic}{i}" for i in rng.integers(20, size=5)])
        + "".join(f" word{i}" for i in rng.integers(2000, size=20))
        for topic in topics
    ]
    ours = make_pipeline(TfidfVectorizer(), LinearSVC()).fit(texts[:60], topics[:60])
    theirs = make_pipeline(TfidfVectorizer(), svm.LinearSVC(intercept_scaling=30, max_iter=10**6))
    theirs.fit(texts[:60], topics[:60])
    assert_allclose(ours[-1].coef_, theirs[-1].coef_, atol=5e-3)
    assert_array_equal(ours.predict(texts[60:]), theirs.predict(texts[60:]))


def test_grid_search_in_two_processes():
    grid = {"C": [0.1, 10]}
    ours = GridSearchCV(SVC(), grid, cv=3, n_jobs=2, error_score="raise").fit(*CANCER)
    theirs = GridSearchCV(svm.SVC(), grid, cv=3).fit(*CANCER)
    assert_allclose(ours.cv_results_["mean_test_score"], theirs.cv_results_["mean_test_score"])


def test_calibrated_probabilities_equal_those_of_scikit_learn():
    ours, theirs = (
        CalibratedClassifierCV(kind(tol=1e-8), ensemble=False).fit(*WINE) for kind in (SVC, svm.SVC)
    )
    assert_allclose(ours.predict_proba(WINE[0]), theirs.predict_proba(WINE[0]), atol=1e-4)


@pytest.mark.parametrize("estimator", [SVC(), LinearSVC(), SVCCV({"C": [0.1, 1.0]}, cv=2)], ids=str)
def test_frames_and_text_labels_survive_pickle_and_joblib(estimator, tmp_path):
    X, y = pd.DataFrame(WINE[0], columns=list("abcd")), pd.Series(list("xyz"))[WINE[1]]
    fitted = clone(estimator).fit(X, y)
    expected = fitted.decision_function(X)
    joblib.dump(fitted, tmp_path / "model")
    for copy in (pickle.loads(pickle.dumps(fitted)), joblib.load(tmp_path / "model")):
        assert_array_equal(copy.decision_function(X), expected)
        assert copy.feature_names_in_.tolist() == list("abcd")
        assert copy.predict(X).dtype == copy.classes_.dtype == object
        with pytest.raises(ValueError, match="same order"):
            copy.predict(X[list("dcba")])


def test_the_model_is_that_of_fit_and_knows_its_columns():
    X = pd.DataFrame(WINE[0], columns=list("abcd"))
    model = SVC(C=2, tol=1e-9).fit(X, WINE[1]).model_
    direct = jaxsvm.fit(X, WINE[1], C=2, kernel="rbf", tol=1e-9)
    assert model.feature_names == direct.feature_names
    assert_array_equal(model.support, direct.support)
    assert_allclose(model.outputs(X), direct.outputs(X), atol=1e-4)


def reads_x(svc, X, y):
    left = X["a"] < 0.5
    return svc.score(X[left], y[left]) - 1e-3 * svc.C - 1e-4 * svc.n_support_.sum()


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (WINE, {}),
        (WINE, {"scoring": "f1_macro", "cv": GroupKFold(5)}),
        (CANCER, {"scoring": "roc_auc"}),
        (CANCER, {"scoring": make_scorer(recall_score, pos_label=0)}),
        (CANCER, {"scoring": "average_precision"}),
        ((pd.DataFrame(CANCER[0], columns=list("abcd")), CANCER[1]), {"scoring": reads_x}),
        ((np.tile(CANCER[0], 20) / 4, CANCER[1]), {}),  # too large to merge
    ],
)
def test_svccv_equals_grid_search_cv(data, options):
    # C and gamma are large enough for free support vectors, which make the intercepts unique.
    grid = [{"gamma": [0.05, 0.3], "C": [3.0, 20]}, {"gamma": [0.1], "C": [2, 5], "degree": [2]}]
    groups = np.arange(60) % 7 if "cv" in options else None
    ours = SVCCV(grid, tol=1e-9, **options).fit(*data, groups=groups)
    theirs = GridSearchCV(
        svm.SVC(tol=1e-9, break_ties=True), grid, return_train_score=True, **options
    )
    theirs.fit(*data, groups=groups)
    assert ours.best_params_ == theirs.best_params_
    assert ours.best_estimator_.C == theirs.best_estimator_.C
    assert ours.best_score_ == pytest.approx(theirs.best_score_)
    assert ours.score(*data) == pytest.approx(theirs.score(*data))
    assert_same(ours.best_estimator_, theirs.best_estimator_, ["support_", "dual_coef_"], 1e-3)
    table = pd.DataFrame(ours.cv_results_).drop(columns=["gap", "converged"])
    pd.testing.assert_frame_equal(table, pd.DataFrame(theirs.cv_results_)[table.columns])


def test_the_default_grid_follows_the_scale_of_the_data():
    X, y = CANCER
    small, large = SVCCV().fit(X, y), SVCCV().fit(X * 1024, y)
    assert large.best_params_["gamma"] == small.best_params_["gamma"] / 1024**2
    assert small.best_score_ >= cross_val_score(svm.SVC(), X, y).mean() - 1e-12


def test_svccv_reports_several_scores():
    grid, names = {"C": [3.0, 20]}, ["roc_auc", "recall"]
    ours = SVCCV(grid, gamma=0.3, scoring=names, tol=1e-9).fit(*CANCER)
    peer = svm.SVC(gamma=0.3, tol=1e-9)
    theirs = GridSearchCV(peer, grid, scoring=names, refit="roc_auc").fit(*CANCER)
    for column in ("mean_test_roc_auc", "mean_test_recall"):
        assert_allclose(ours.cv_results_[column], theirs.cv_results_[column])
    assert ours.score(*CANCER) == pytest.approx(theirs.score(*CANCER))


@pytest.mark.parametrize("estimator", [LinearSVC(), SVCCV({"C": [0.1, 1.0]}, cv=2)], ids=str)
def test_a_filter_on_either_convergence_warning_catches_the_estimators(estimator, monkeypatch):
    monkeypatch.setattr("jaxsvm._train.trained.Trained.gap", lambda *_: 0.5)
    with pytest.warns(ConvergenceWarning) as caught:
        estimator.fit(*CANCER)
    for warning in caught:
        assert issubclass(warning.category, ConvergenceWarning)
        assert issubclass(warning.category, jaxsvm.ConvergenceWarning)


@pytest.mark.parametrize("kind", [SVC, LinearSVC])
def test_decimals_are_numbers_and_a_date_is_named(kind):
    columns, y = {"a": [Decimal(i) for i in range(4)], "b": [0.0, 1, 2, 3]}, [0, 0, 1, 1]
    assert_array_equal(kind().fit(pa.table(columns), y).predict(pa.table(columns)), y)
    with pytest.raises(ValueError, match="column 'a' of X must hold numbers"):
        kind().fit(pd.DataFrame(columns | {"a": pd.date_range("2020", periods=4)}), y)
