"""Calibration, against scikit-learn's and against the equations that define it."""

import jax
import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn import metrics
from sklearn.calibration import CalibratedClassifierCV, _sigmoid_calibration
from sklearn.model_selection import KFold, PredefinedSplit, StratifiedGroupKFold
from sklearn.svm import SVC

import jaxsvm
from jaxsvm._api.calibration import fit_sigmoids, fit_softmax, probabilities
from jaxsvm._api.folds import deal_rows
from jaxsvm._data.validation import check_data

RBF = {"kernel": "rbf", "gamma": 0.2, "tol": 1e-9}


def inner_folds(X, y):
    return PredefinedSplit(deal_rows(5, check_data(X, y, None, "classification"), np.ones(len(y))))


@pytest.mark.parametrize("unit", [1e-9, 1, 1e9])
def test_a_sigmoid_is_platts_in_any_unit(two, row_weights, unit):
    X, y = two
    scores = X[:, 1] - X[:, 0] + 3
    found = fit_sigmoids(unit * scores, y == 1, row_weights, np.array(0), 1)[0]
    expected = _sigmoid_calibration(scores, y, row_weights)
    np.testing.assert_allclose(found * [unit, 1], expected, rtol=1e-4)


@pytest.mark.parametrize("slope", [0, -1])
def test_useless_scores_give_the_base_rate(slope):
    y = np.arange(1000) % 4 == 0
    scores = 0.3 + slope * y
    calibration = fit_sigmoids(scores, y, np.ones(1000), np.array(0), 1)
    np.testing.assert_allclose(
        probabilities(scores[:, None], calibration, None, 2)[:, 1], 0.25, 0.01
    )


def test_coupling_recovers_probabilities_on_which_the_pairs_agree():
    truth = np.random.default_rng(0).dirichlet(np.ones(5), 7)
    first, second = np.triu_indices(5, 1)
    scores = np.log(truth[:, second] / truth[:, first])
    np.testing.assert_allclose(probabilities(scores, np.tile([-1, 0], (10, 1)), "ovo", 5), truth)


def test_a_softmax_recovers_the_law_that_drew_the_labels():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(20_000, 3))
    y = (2 * scores + [1, 0, -1] + rng.gumbel(size=scores.shape)).argmax(axis=1)
    A, B = fit_softmax(scores, y, np.ones(len(y))).T
    np.testing.assert_allclose([*A, *B - B.mean()], [-2, -2, -2, -1, 0, 1], atol=0.06)


def test_two_classes_agree_with_scikit_learn(two):
    X, y = two
    model = jaxsvm.fit(X, y, probability=True, **RBF)
    peer = CalibratedClassifierCV(SVC(**RBF), cv=inner_folds(X, y), ensemble=False).fit(X, y)
    np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-4)
    ((A, B),) = model.calibration
    positive = expit(-A * model.decision_function(X) - B)
    np.testing.assert_allclose(model.predict_proba(X)[:, 1], positive)
    assert model.predict_proba(X[:0]).shape == (0, 2)


@pytest.mark.parametrize(("name", "multiclass"), [("two", None), ("three", "ovo")])
def test_weights_that_sum_to_one_are_shares_and_not_counts(name, multiclass, request):
    X, y = request.getfixturevalue(name)
    keywords = {"probability": True, "multiclass": multiclass, **RBF}
    shares = jaxsvm.fit(X, y, C=60, sample_weight=np.full(60, 1 / 60), **keywords)
    expected = jaxsvm.fit(X, y, **keywords).predict_proba(X)
    np.testing.assert_allclose(shares.predict_proba(X), expected, atol=1e-4)


@pytest.mark.parametrize("form", [np.asarray, csr_array])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_table_of_counts_gives_each_label_its_rate(classes, form):
    X, y = 3 * np.eye(classes, 4).repeat(classes, axis=0), np.arange(classes**2) % classes
    counts = np.where(y == X.argmax(axis=1), 800, 200 // (classes - 1))
    model = jaxsvm.fit(form(X), y, sample_weight=counts, probability=True, **RBF)
    rates = model.predict_proba(X)[np.arange(len(y)), y]
    np.testing.assert_allclose(rates, counts / 1000, atol=0.01)


def test_rows_that_come_with_a_share_for_each_label_are_calibrated_as_their_copies(two):
    X, y = np.tile(two[0], (2, 1)), np.r_[two[1], 1 - two[1]]
    keywords = {"kernel": "rbf", "gamma": 5, "probability": True}
    model = jaxsvm.fit(X, y, C=100, sample_weight=np.repeat([0.8, 0.2], 60), **keywords)
    rates = model.predict_proba(two[0])[np.arange(60), two[1]]
    np.testing.assert_allclose(rates, 0.8, atol=0.02)


@pytest.mark.parametrize("as_weights", [False, True])
def test_a_few_frequent_rows_are_shared_among_the_folds(as_weights):
    X, y = np.array([[0.0, 0], [0, 1], [1, 0], [1, 1]]), np.array([0, 1, 1, 0])
    rows, weight = (np.arange(4), np.full(4, 15)) if as_weights else (np.arange(60) % 4, None)
    model = jaxsvm.fit(X[rows], y[rows], sample_weight=weight, kernel="rbf", probability=True)
    # Platt's target for 30 rows of a class.
    np.testing.assert_allclose(model.predict_proba(X)[np.arange(4), y], 31 / 32, atol=1e-3)


def test_the_weight_of_a_row_that_does_not_recur_is_held_out_whole(two):
    X, y = two
    weight = 1 + 3 * y
    model = jaxsvm.fit(X, y, sample_weight=weight, probability=True, **RBF)
    peer = CalibratedClassifierCV(SVC(**RBF), cv=inner_folds(X, y), ensemble=False)
    expected = peer.fit(X, y, sample_weight=weight).predict_proba(X)
    np.testing.assert_allclose(model.predict_proba(X), expected, atol=1e-4)


def test_each_pair_has_its_own_sigmoid(three, tmp_path):
    X, y = three
    model, scores = jaxsvm.fit(X, y, probability=True, **RBF), np.empty((len(y), 3))
    for train, test in inner_folds(X, y).split():
        peer = SVC(decision_function_shape="ovo", **RBF).fit(X[train], y[train])
        scores[test] = -peer.decision_function(X[test])
    for pair, (first, second) in enumerate([(0, 1), (0, 2), (1, 2)]):
        own = (y == first) | (y == second)
        expected = _sigmoid_calibration(scores[own, pair], 1 * (y[own] == second))
        np.testing.assert_allclose(model.calibration[pair], expected, atol=1e-3)
    np.testing.assert_allclose(jax.jit(model.predict_proba)(X), model.predict_proba(X), atol=1e-5)
    jaxsvm.save(model, tmp_path / "model")
    loaded = jaxsvm.load(tmp_path / "model")
    np.testing.assert_array_equal(loaded.predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("name", ["two", "three"])
def test_a_fold_is_calibrated_without_its_held_out_rows(name, request):
    X, y = request.getfixturevalue(name)
    train, test = next(KFold(4).split(X))
    scoring = {"named": "neg_log_loss", "own": lambda svm, X, y: svm.predict_proba(X)[:, 1].mean()}
    search = jaxsvm.grid_search(X, y, {"C": [1]}, cv=[(train, test)], scoring=scoring, **RBF)
    flipped, weight = y.copy(), np.bincount(train, minlength=len(y))
    flipped[test] = np.roll(y[test], 1)
    alone = jaxsvm.fit(X, flipped, sample_weight=weight, probability=True, **RBF)
    expected = alone.predict_proba(X[test])
    assert search.best_score == pytest.approx(-metrics.log_loss(y[test], expected), abs=1e-4)
    assert search.results["own"][0] == pytest.approx(expected[:, 1].mean(), abs=1e-4)
    assert alone.score(X[test], y[test], scoring="neg_log_loss") == pytest.approx(
        search.best_score, abs=1e-4
    )
    assert search.best_model.calibration is not None


def test_calibration_keeps_groups_whole(two):
    data, groups = check_data(*two, None, "classification"), np.arange(60) % 12
    folds = deal_rows(5, data, 1.0 * (groups > 0), groups)
    assert all(len(set(folds[groups == group])) == 1 for group in range(12))
    assert set(folds[groups > 0]) == set(range(5))


@pytest.mark.parametrize(
    ("counts", "size"),
    [
        ((6, 6), 5),
        ((29, 29), 1),
        pytest.param((31, 29), 2, marks=pytest.mark.slow),
        pytest.param((6, 4, 3), 5, marks=pytest.mark.slow),
    ],
)
def test_folds_that_hold_out_unequal_classes_do_not_flatten_probabilities(counts, size):
    labels = np.arange(len(counts)).repeat(counts)
    groups, y = np.arange(len(labels)).repeat(size), labels.repeat(size)
    X = 0.03 * (np.random.default_rng(0).normal(size=(len(y), 5)) + 2 * np.eye(5, k=-1)[y])
    folds = {"cv": StratifiedGroupKFold(3), "groups": groups}
    search = jaxsvm.grid_search(X, y, {"C": [1]}, scoring="roc_auc_ovr", **folds)
    assert search.best_score > 0.85
    base_rate = np.tile(np.bincount(y) / len(y), (len(y), 1))
    loss = metrics.log_loss(y, search.best_model.predict_proba(X))
    assert loss < 0.6 * metrics.log_loss(y, base_rate)


def test_the_folds_keep_the_shares_of_each_of_many_labels():
    rng = np.random.default_rng(0)
    y = np.column_stack([rng.permutation(60) % 2 for _ in range(3)])
    X = 0.03 * (rng.normal(size=(60, 5)) + 2 * y @ np.eye(3, 5))
    chances = jaxsvm.fit(X, y, probability=True).predict_proba(X)
    assert max(map(metrics.log_loss, y.T, chances.T, strict=True)) < 0.7 * np.log(2)


def test_probabilities_that_ignore_the_scores_are_reported(two):
    X, y = two[0][:30].repeat(2, axis=0), np.arange(60) % 2  # twins of opposite classes
    with pytest.warns(UserWarning, match="every row gets the same probabilities"):
        model = jaxsvm.fit(X + 0.01 * two[0], y, probability=True, **RBF)
    np.testing.assert_allclose(model.predict_proba(X), 0.5)


def test_refusals(two):
    X, y = two
    with pytest.raises(ValueError, match="is for classifiers"):
        jaxsvm.fit(X, y, loss="epsilon_insensitive", probability=True)
    with pytest.raises(ValueError, match="True or False"):
        jaxsvm.grid_search(X, y, {"C": [1]}, probability="yes")
    with pytest.raises(ValueError, match="only a classifier"):
        jaxsvm.grid_search(X, 2 * y - 1, {"nu": [0.1]}, loss="one_class", scoring="neg_log_loss")
    with pytest.raises(ValueError, match="'probability'"):
        jaxsvm.solve(X, y, probability=True)
    with pytest.raises(ValueError, match="probability=True"):
        jaxsvm.fit(X, y, **RBF).predict_proba(X)


@pytest.mark.parametrize("share", [0.99, 1 - 1e-12])
def test_the_calibrating_folds_can_meet_any_nu_that_the_model_can(two_apart, share):
    kept = (two_apart[1] == 0) | (two_apart[1].cumsum() <= 11)  # 11 rows do not split five ways
    X, y = two_apart[0][kept], two_apart[1][kept]
    model = jaxsvm.fit(X, y, nu=share * 2 * y.mean(), probability=True, **RBF)
    assert metrics.brier_score_loss(y, model.predict_proba(X)[:, 1]) < 0.02


def test_a_fold_that_lacks_a_class_is_left_out_of_calibrating_nu(two):
    model = jaxsvm.fit(two[0], np.arange(60) == 7, nu=0.03, probability=True, **RBF)
    assert model.predict_proba(two[0])[:, 1].max() < 0.1


def test_calibrating_folds_that_fall_short_are_reported(two, monkeypatch):
    def gap(trained, run):
        return 0.5 * (run > 0)

    monkeypatch.setattr("jaxsvm._train.trained.Trained.gap", gap)
    with pytest.warns(jaxsvm.ConvergenceWarning, match=r"fold that calibrates.*gap of 0\.5"):
        assert jaxsvm.fit(*two, probability=True, **RBF).converged
    with pytest.warns(jaxsvm.ConvergenceWarning):
        result = jaxsvm.cross_validate(
            *two, cv=[np.split(np.arange(60), 2)], scoring="neg_log_loss", **RBF
        )
    assert result.gap.tolist() == [0.5]
