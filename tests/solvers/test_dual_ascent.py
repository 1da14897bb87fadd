"""Projected ascent on the dual."""

import math

import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from oracle import assert_honest, assert_proven

from jaxsvm import ConvergenceWarning, DualAscent, fit

ASCENT = DualAscent(optax.sgd, learning_rate=0.005, steps=5000)


def test_the_textbook_settings_stop_short_and_say_so(iris_pair):
    X, _, y, _ = iris_pair
    with pytest.warns(ConvergenceWarning, match="1000 steps ran out"):
        model = fit(X, y, C=math.inf, solver=DualAscent(optax.sgd, learning_rate=1e-3))
    # The steps end at w = (0.92, 0.81), which is then stretched to a smallest margin of 1.
    assert_allclose(0.92 * model.weights / model.weights[0], [0.92, 0.81], atol=0.01)
    assert ((2 * y - 1) * model.decision_function(X)).min() == pytest.approx(1)
    assert not model.converged
    assert_honest(model, X, y, C=math.inf)


def test_more_steps_reach_the_widest_margin(iris_pair):
    X, X_test, y, y_test = iris_pair
    model = fit(X, y, C=math.inf, solver=ASCENT)
    assert_allclose([*model.weights, model.bias], [1.120328, 1.026252, 0.318969], atol=1e-3)
    assert abs(model.dual_coef.sum()) < 1e-9
    assert np.diff(model.history).min() > -1e-6
    assert model.history[-1] == pytest.approx(1.154164, rel=1e-5)
    assert model.score(X_test, y_test) == 1


@pytest.mark.parametrize(
    ("data", "keywords"),
    [
        ("two", {"C": 0.1}),
        ("two", {"C": 0.1, "loss": "squared_hinge", "fit_intercept": False}),
        ("two", {"C": 0.1, "kernel": "rbf"}),
        ("three", {"C": 0.1}),
    ],
    ids=str,
)
def test_soft_margins_are_solved(request, row_weights, data, keywords):
    X, y = request.getfixturevalue(data)
    model = fit(X, y, sample_weight=row_weights, solver=ASCENT, **keywords)
    assert_proven(model, X, y, row_weights, solver=ASCENT, **keywords)


def test_an_optimiser_that_rescales_keeps_the_balance(two):
    adam = DualAscent(optax.adam, learning_rate=optax.cosine_decay_schedule(0.01, 5000), steps=5000)
    model = fit(*two, C=0.1, tol=1e-3, solver=adam)
    assert_proven(model, *two, C=0.1, tol=1e-3)


def test_overlapping_classes_have_no_hard_margin(two):
    with pytest.raises(ValueError, match="finite C"):
        fit(*two, C=math.inf, solver=ASCENT)
