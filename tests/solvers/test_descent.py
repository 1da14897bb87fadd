"""Descent on the primal, against the textbook's values and steps taken by hand."""

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_honest, objective, optimum

from jaxsvm import ConvergenceWarning, Descent, fit, multiclass_hinge_loss

pytestmark = pytest.mark.filterwarnings("ignore::jaxsvm.ConvergenceWarning")

FADING = optax.cosine_decay_schedule(0.01, 20_000)
ADAM = Descent(optax.adam, learning_rate=FADING, steps=20_000)
BATCHES = Descent(optax.sgd, learning_rate=1e-3, steps=2000, batch_size=10)


def test_the_textbook_settings_stop_short_and_say_so(blobs):
    X, X_test, y, y_test = blobs
    with pytest.warns(ConvergenceWarning, match="1000 steps ran out"):
        model = fit(X, y, solver=Descent(optax.sgd, learning_rate=1e-3, batch_size=100))
    assert_allclose([*model.weights, model.bias], [0.4448, 0.1511, 0.057], atol=1e-3)
    assert model.objective == pytest.approx(0.110, abs=1e-3)
    assert not model.converged
    assert model.history.shape == (1000,)
    assert model.history[0] == len(X)
    assert model.score(X_test, y_test) == 1
    assert_honest(model, X, y)


def test_adam_with_a_schedule_reaches_the_optimum_of_the_blobs(blobs):
    X, _, y, _ = blobs
    assert fit(X, y, solver=ADAM).objective == pytest.approx(0.08436, abs=1e-5)


@pytest.mark.parametrize(
    ("data", "keywords"),
    [
        ("two", {"penalty": "l1"}),
        ("two", {"loss": "squared_hinge", "fit_intercept": False}),
        ("three", {"reg": 0.1, "delta": 2}),
        ("three", {"multiclass": "crammer_singer"}),
        ("line", {"loss": "epsilon_insensitive"}),
    ],
    ids=str,
)
@pytest.mark.slow
def test_enough_steps_reach_the_optimum(request, row_weights, data, keywords):
    X, y = request.getfixturevalue(data)
    model = fit(X, y, sample_weight=row_weights, solver=ADAM, **keywords)
    assert model.objective == pytest.approx(optimum(X, y, row_weights, **keywords), rel=1e-4)
    assert_honest(model, X, y, row_weights, **keywords)


@pytest.mark.usefixtures("float64")
def test_steps_follow_the_gradient_of_the_public_loss(three):
    X, y = three
    model = fit(X, y, reg=0.1, solver=Descent(optax.sgd, learning_rate=0.037, steps=20))
    (W, b), losses = (np.zeros((4, 3)), np.zeros(3)), []
    for _ in range(20):
        loss, (W_slope, b_slope) = jax.value_and_grad(multiclass_hinge_loss)((W, b), X, y, 0.1)
        W, b, losses = W - 0.037 * W_slope, b - 0.037 * b_slope, [*losses, loss]
    assert_allclose(model.weights, W, atol=1e-9)
    assert_allclose(model.bias, b, atol=1e-9)
    assert_allclose(model.history, losses, rtol=1e-6)


def test_the_seed_fixes_the_model(two):
    first, again, other = (fit(*two, solver=BATCHES.replace(seed=seed)) for seed in (0, 0, 1))
    assert_array_equal(first.weights, again.weights)
    assert not np.array_equal(first.weights, other.weights)


def test_a_batch_estimates_the_objective_without_bias(two, row_weights):
    still = BATCHES.replace(learning_rate=1e-12, init_scale=1.0)
    model = fit(*two, sample_weight=row_weights, solver=still)
    error = model.history.std() / len(model.history) ** 0.5
    assert abs(model.history.mean() - objective(model, *two, row_weights)) < 4 * error


def test_minibatches_approach_the_same_optimum(two):
    model = fit(*two, solver=BATCHES)
    assert model.objective == pytest.approx(optimum(*two), rel=0.02)
    assert_honest(model, *two)


def test_divergence_is_an_error_that_names_the_cure(two):
    with pytest.raises(ValueError, match=r"diverged.*learning rate"):
        fit(*two, solver=BATCHES.replace(learning_rate=10.0))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"learning_rate": 0}, "learning_rate"),
        ({"learning_rate": 0.1, "steps": 0}, "steps"),
        ({"learning_rate": 0.1, "batch_size": 2.5}, "batch_size"),
        ({"learning_rate": 0.1, "momentun": 0.9}, "momentun"),
        ({}, "learning_rate"),
    ],
)
def test_bad_options_are_named(two, options, cause):
    with pytest.raises(ValueError, match=cause):
        fit(*two, solver=Descent(optax.sgd, **options))
