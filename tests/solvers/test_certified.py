"""The default solver on linear problems, against the oracle and published optima."""

import math

import awkward
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracle import assert_honest, assert_proven, objective, optimum
from sklearn.datasets import load_breast_cancer, load_digits, load_iris
from sklearn.svm import SVC

from jaxsvm import ConvergenceWarning, fit

PROBLEMS = [
    ("two", {}),
    ("two", {"C": 1e-4}),
    ("two", {"C": 1e5}),
    ("two", {"reg": 0.05}),
    ("two", {"class_weight": "balanced"}),
    ("two", {"class_weight": {0: 5}, "reg": 0.05}),
    ("two", {"fit_intercept": False}),
    ("two", {"loss": "squared_hinge"}),
    ("two", {"penalty": "l1"}),
    ("two", {"penalty": "l1", "fit_intercept": False, "loss": "squared_hinge"}),
    ("two", {"penalty": "elastic_net", "l1_ratio": 0.3}),
    ("two", {"penalty": "elastic_net", "l1_ratio": 0.0}),
    ("two", {"loss": "one_class", "nu": 0.3}),
    ("two_apart", {"C": math.inf}),
    ("two_apart", {"C": math.inf, "penalty": "l1"}),
    ("two_apart", {"C": math.inf, "loss": "squared_hinge"}),
    ("two_apart", {"C": math.inf, "fit_intercept": False}),
    ("three", {}),
    ("three", {"delta": 2.5, "reg": 0.01}),
    ("three", {"loss": "squared_hinge", "fit_intercept": False}),
    ("three", {"penalty": "l1"}),
    ("three", {"multiclass": "crammer_singer"}),
    ("three", {"multiclass": "crammer_singer", "delta": 0.2, "C": 100}),
    ("three", {"multiclass": "ovr"}),
    ("three", {"multiclass": "ovo"}),
    ("three", {"multiclass": "ovo", "class_weight": "balanced", "reg": 0.1}),
    ("three_apart", {"C": math.inf, "delta": 2}),
    ("three_apart", {"C": math.inf, "multiclass": "crammer_singer"}),
    ("three_apart", {"C": math.inf, "multiclass": "ovo"}),
    ("line", {"loss": "epsilon_insensitive"}),
    ("line", {"loss": "epsilon_insensitive", "epsilon": 0, "C": 1000}),
    ("line", {"loss": "epsilon_insensitive", "penalty": "elastic_net", "fit_intercept": False}),
    ("line", {"loss": "squared_epsilon_insensitive", "epsilon": 0.5}),
]


@pytest.mark.parametrize(("data", "keywords"), PROBLEMS, ids=str)
def test_every_problem_is_solved_with_and_without_weights(request, row_weights, data, keywords):
    X, y = request.getfixturevalue(data)
    for weights in (None, row_weights):
        assert_proven(fit(X, y, sample_weight=weights, **keywords), X, y, weights, **keywords)


@pytest.mark.parametrize(
    ("rows", "classes", "keywords"),
    [
        (4200, 3, {"C": 0.01}),
        (600, 2, {"kernel": "rbf", "loss": "epsilon_insensitive"}),
        (600, 2, {"kernel": "rbf", "loss": "one_class"}),
    ],
    ids=str,
)
@pytest.mark.slow
def test_the_solver_of_accelerators_needs_no_help(rows, classes, keywords):
    rng = np.random.default_rng(0)
    y = np.arange(rows) % classes
    X, weights = rng.normal(size=(rows, 4)) + np.eye(classes, 4)[y], rng.integers(3, size=rows)
    model = fit(X, y, sample_weight=weights, solver="lagrangian", **keywords)
    assert_proven(model, X, y, weights, **keywords)


@pytest.mark.parametrize(
    ("data", "keywords"),
    [("two", {}), ("two", {"penalty": "l1"}), ("three", {}), ("two_apart", {"C": math.inf})],
    ids=str,
)
def test_a_tight_tolerance_is_met(request, data, keywords):
    X, y = request.getfixturevalue(data)
    assert_proven(fit(X, y, tol=1e-8, **keywords), X, y, tol=1e-8, **keywords)


@given(
    seed=st.integers(0, 2**16),
    rows=st.integers(6, 64),
    C=st.floats(-3, 3).map(lambda power: 10**power),
    tol=st.sampled_from([0.3, 1e-2, 1e-4]),
    form=st.sampled_from([{}, {"penalty": "l1"}, {"loss": "squared_hinge"}]),
)
def test_the_gap_bounds_the_distance_to_the_optimum(seed, rows, C, tol, form):
    rng = np.random.default_rng(seed)
    y, weights = np.arange(rows) % 2, rng.uniform(0.1, 3, rows)
    X = (rng.normal(size=(rows, 4)) + y[:, None] * rng.normal(size=4)) * 10 ** rng.uniform(-1, 1, 4)
    model = fit(X, y, sample_weight=weights, C=C, tol=tol, **form)
    assert_proven(model, X, y, weights, C=C, tol=tol, **form)


def test_the_widest_margin_between_two_irises(iris_pair):
    X, X_test, y, y_test = iris_pair
    model = fit(X, y, C=math.inf, tol=1e-8)
    assert_allclose([*model.weights, model.bias], [1.120328, 1.026252, 0.318969], atol=2e-4)
    assert model.objective == pytest.approx(1.15416437, rel=2e-8)
    assert ((2 * y - 1) * model.decision_function(X)).min() == pytest.approx(1, abs=1e-9)
    assert model.score(X_test, y_test) == 1


def test_the_soft_margin_between_two_blobs(blobs):
    X, X_test, y, y_test = blobs
    model = fit(X, y, tol=1e-8)
    assert_allclose([*model.weights, model.bias], [0.284669, 0.296119, 1.361517], atol=2e-4)
    assert model.objective == pytest.approx(0.0843612973, rel=2e-8)
    assert model.score(X_test, y_test) == 1


@pytest.mark.parametrize(
    ("load", "keywords", "least"),
    [
        (load_breast_cancer, {}, 48.8757257),
        (load_iris, {}, 15.6041868),
        pytest.param(load_iris, {"loss": "squared_hinge"}, 13.387497, marks=pytest.mark.slow),
        (load_digits, {"C": 0.001}, 0.287092581),
    ],
)
@pytest.mark.slow
def test_unscaled_real_data_reaches_its_known_optimum(load, keywords, least):
    X, y = load(return_X_y=True)
    model = fit(X, y, **keywords)
    recomputed = objective(model, X, y, **keywords)
    assert model.objective == pytest.approx(recomputed, rel=1e-5)
    assert -1e-7 < 1 - least / recomputed < model.gap + 1e-5
    assert model.gap <= 1e-4


@pytest.mark.parametrize("form", [{"penalty": "l1"}, {"penalty": "elastic_net", "l1_ratio": 0.9}])
def test_a_lasso_gives_exact_zeros_to_the_features_that_it_does_not_need(two, form):
    X, y = two
    costs = [optimum(np.delete(X, j, axis=1), y, C=0.08, **form) for j in range(4)]
    needless = np.isclose(costs, optimum(X, y, C=0.08, **form), rtol=1e-9)
    assert needless.any()
    assert (fit(X, y, C=0.08, **form).weights == 0).tolist() == needless.tolist()


def test_the_multipliers_meet_the_optimality_conditions(two):
    X, y = two
    model, signs = fit(X, y, C=2, tol=1e-8), 2 * y - 1
    alpha, margins = model.dual_coef * signs[model.support], signs * model.decision_function(X)
    assert ((alpha > 0) & (alpha <= 2 + 1e-9)).all()
    assert abs(model.dual_coef.sum()) < 1e-9
    assert_allclose(model.dual_coef @ X[model.support], model.weights, atol=1e-3)
    assert model.support.tolist() == np.flatnonzero(margins < 1.001).tolist()


def test_overlapping_classes_have_no_hard_margin():
    X, y = load_iris(return_X_y=True)
    with pytest.raises(ValueError, match=r"overlap.*finite C"):
        fit(X[50:], y[50:], C=math.inf)


def test_a_tolerance_out_of_reach_ends_with_a_warning(three):
    with pytest.warns(ConvergenceWarning, match=r"gap of \d") as caught:
        model = fit(*three, tol=1e-30)
    assert not model.converged
    assert caught[0].filename == __file__
    assert_honest(model, *three)


@pytest.mark.parametrize(
    ("keywords", "advice"),
    [
        ({}, "or lower C"),
        ({"kernel": "precomputed"}, "no more: lower C"),
        ({"reg": 0.1}, "or raise reg"),
        ({"nu": 0.5}, "or raise nu"),
        ({"loss": "one_class"}, "or raise nu"),
    ],
    ids=str,
)
def test_the_advice_names_a_keyword_that_the_model_has(two, keywords, advice, monkeypatch):
    monkeypatch.setattr("jaxsvm._train.trained.Trained.gap", lambda trained, run: 0.01)
    X = two[0] @ two[0].T if "kernel" in keywords else two[0]
    y = None if "loss" in keywords else two[1]
    with pytest.warns(ConvergenceWarning, match=advice):
        fit(X, y, **{"kernel": "rbf"} | keywords)


@pytest.mark.parametrize("keywords", [{}, {"solver": "coordinate"}, {"kernel": "rbf"}], ids=str)
def test_max_iter_stops_every_stage_with_a_true_gap(two, keywords):
    with pytest.warns(ConvergenceWarning, match="max_iter=1"):
        model = fit(*two, C=100, tol=1e-9, max_iter=1, **keywords)
    assert len(model.history) == 1
    assert not model.converged
    assert_honest(model, *two, C=100, **keywords)


@pytest.mark.parametrize(
    ("data", "keywords"),
    [("two", {}), ("two", {"solver": "coordinate"}), ("three", {"solver": "coordinate"})],
    ids=str,
)
def test_a_model_that_was_cut_short_is_no_worse_than_the_best_constant(request, data, keywords):
    X, y = request.getfixturevalue(data)
    y = np.where(np.arange(len(y)) % 4, 0, y)[::-1]
    with pytest.warns(ConvergenceWarning):
        model = fit(100 * X, y, C=100, tol=1e-9, max_iter=1, **keywords)
    assert model.objective <= optimum(0 * X, y, C=100) * (1 + 1e-7)
    assert_honest(model, 100 * X, y, C=100)


def test_a_raw_column_among_padded_ones_is_proven():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2100, 17))
    y = X[:, 0] + X[:, 1] + rng.normal(size=2100) > 0
    model = fit(X * np.r_[1e6, np.ones(16)], y)
    assert model.converged
    # The raw column's weight costs nothing, and at most ½w² more in the scaled problem.
    scaled = optimum(X, y)
    assert scaled - (1e6 * model.weights[0]) ** 2 / 2 <= model.objective <= scaled * (1 + 1e-4)


def test_many_small_classes_agree_with_svc():
    rng = np.random.default_rng(0)
    y = rng.permutation(np.arange(20).repeat(rng.integers(2, 9, 20)))
    X = rng.normal(size=(20, 4))[y] + 0.5 * rng.normal(size=(len(y), 4))
    ours = fit(X, y, kernel="rbf", C=10, tol=1e-9)
    theirs = SVC(C=10, tol=1e-9, decision_function_shape="ovo").fit(X, y)
    assert_allclose(ours.outputs(X), -theirs.decision_function(X), atol=1e-4)


def test_targets_inside_the_tube_cost_nothing(line):
    model = fit(*line, loss="epsilon_insensitive", epsilon=100)
    assert (model.objective, model.gap, model.converged) == (0, 0, True)
    assert not model.weights.any()


@pytest.mark.parametrize("size", [1e-6, 1e6])
def test_regression_does_not_depend_on_the_unit_of_the_targets(line, size):
    X, y = line
    plain = fit(X, y, loss="epsilon_insensitive")
    scaled = fit(X, size * (y + 1e6), loss="epsilon_insensitive", C=size, epsilon=0.1 * size)
    assert scaled.objective / size**2 == pytest.approx(plain.objective, rel=2e-4)


@pytest.mark.parametrize("keywords", [{"C": 0.01}, {"C": 0.1, "gamma": 0.01}], ids=str)
def test_a_flat_intercept_is_the_middle_of_its_range(keywords):
    X, y = load_iris(return_X_y=True)
    ours = fit(X[50:], y[50:], kernel="rbf", **keywords).decision_function(X)
    np.testing.assert_allclose(
        ours, SVC(**keywords).fit(X[50:], y[50:]).decision_function(X), atol=1e-3
    )


@pytest.mark.parametrize("nu", [0.7, 0.95])
def test_one_class_with_most_rows_outside(two, nu):
    keywords = {"loss": "one_class", "kernel": "rbf", "nu": nu}
    assert_proven(fit(two[0], **keywords), two[0], **keywords)


@pytest.mark.parametrize(
    "seed", [pytest.param(44, marks=pytest.mark.slow), 131, 272, 345, *range(4)]
)
def test_awkward_problems_are_proven(seed):
    assert awkward.verdict(seed) == "proven"
