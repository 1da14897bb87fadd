"""The three textbook objectives: worked values, plain loops and central differences."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose

from jaxsvm import dual_objective, multiclass_hinge_loss, soft_hinge_loss

pytestmark = pytest.mark.usefixtures("float64")


def noise(*shape):
    return np.random.default_rng(1).normal(size=shape)


def assert_gradient(function, point, step=1e-6):
    units = np.eye(point.size).reshape(-1, *point.shape)
    slopes = [(function(point + step * u) - function(point - step * u)) / (2 * step) for u in units]
    assert_allclose(jax.grad(function)(point).ravel(), slopes, rtol=1e-6, atol=1e-6)


@pytest.mark.parametrize(
    ("label", "squared", "expected"),
    [(0, False, 11), (1, False, 0), (0, True, 121), (2, False, 52)],
)
def test_the_worked_multiclass_scores(label, squared, expected):
    params, X = (np.array([[10.0, 20.0, -10.0]]), np.zeros(3)), np.ones((1, 1))
    assert multiclass_hinge_loss(params, X, np.array([label]), 0.0, squared=squared) == expected


def test_weights_near_zero_lose_one_for_each_wrong_class():
    params = 1e-6 * noise(4, 10), np.zeros(10)
    loss = multiclass_hinge_loss(params, noise(60, 4), np.arange(60) % 10, 1.0)
    assert loss == pytest.approx(9, abs=1e-4)


@pytest.mark.parametrize("power", [1, 2])
def test_multiclass_loss_equals_a_loop(three, power):
    (X, y), W, b = three, noise(4, 3), noise(3)
    total = sum(
        max(0, s[k] - s[own] + 0.7) ** power
        for s, own in zip(X @ W + b, y, strict=True)
        for k in range(3)
        if k != own
    )
    loss = multiclass_hinge_loss((W, b), X, y, 0.3, delta=0.7, squared=power == 2)
    assert_allclose(loss, total / len(X) + 0.15 * np.sum(W**2))


def test_dual_objective_equals_the_double_sum(two):
    X, y, alpha = two[0], 2 * two[1] - 1, abs(noise(60))
    quadratic = np.einsum("i,j,i,j,id,jd", alpha, alpha, y, y, X, X)
    assert_allclose(dual_objective(alpha, X, y), alpha.sum() - quadratic / 2)


def test_soft_hinge_loss_at_the_optimum_of_the_blobs(blobs):
    X, _, y, _ = blobs
    loss = soft_hinge_loss((np.array([0.284669, 0.296119]), 1.361517), X, 2 * y - 1, 1.0)
    assert loss == pytest.approx(0.0843613, abs=1e-5)


def test_binary_gradients_agree_with_central_differences(two):
    X, y = two[0], 2 * two[1] - 1
    assert_gradient(lambda alpha: dual_objective(alpha, X, y), abs(noise(60)))
    assert_gradient(lambda p: soft_hinge_loss((p[:-1], p[-1]), X, y, 2.0), noise(5))


@pytest.mark.parametrize("squared", [False, True])
def test_multiclass_gradient_agrees_with_central_differences(three, squared):
    assert_gradient(
        lambda p: multiclass_hinge_loss((p[:-1], p[-1]), *three, 0.3, 0.7, squared), noise(5, 3)
    )


def test_a_loss_runs_under_the_callers_jit_and_vmap(two):
    X, y, w, Cs = two[0], 2 * two[1] - 1, noise(4), jnp.array([0.1, 1, 10])
    losses = jax.jit(jax.vmap(lambda C: soft_hinge_loss((w, 0.2), X, y, C)))(Cs)
    assert_allclose(losses, w @ w / 2 + Cs * np.maximum(0, 1 - y * (X @ w + 0.2)).sum())
