"""The pure `solve`, under the caller's own transformations."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import sparse
from numpy.testing import assert_allclose
from oracle import assert_proven

from jaxsvm import fit, solve

NEW = np.random.default_rng(5).normal(size=(7, 4))


def assert_derivatives(scores, **point):
    """Compare the reverse-mode derivative in each argument with a central difference."""
    rng, step = np.random.default_rng(0), 1e-4
    function = jax.jit(jax.value_and_grad(lambda point: jnp.sin(scores(**point)).sum()))
    point = {name: np.asarray(value, float) for name, value in point.items()}
    _, gradient = function(point)
    for name, value in point.items():
        direction = value * rng.uniform(-1, 1, value.shape)
        up, down = (function(point | {name: value + s * direction})[0] for s in (step, -step))
        slope = np.sum(gradient[name] * direction)
        assert abs(slope) > 1e-4, name
        assert_allclose(slope, (up - down) / (2 * step), rtol=2e-3, err_msg=name)


def test_one_vmap_solves_different_data(two, two_apart):
    Xs, ys = (np.stack(parts) for parts in zip(two, two_apart, strict=True))
    Cs = np.array([0.5, 20])
    batch = jax.jit(jax.vmap(lambda X, y, C: solve(X, y, C=C)))(Xs, ys, Cs)
    for i, C in enumerate(Cs):
        assert_proven(jax.tree.map(lambda leaf, i=i: leaf[i], batch), Xs[i], ys[i], C=C)


def test_bad_values_give_no_proof_and_spare_their_neighbours(two):
    X, y = two
    Xs, ys = np.stack([X] * 4), np.stack([y] * 4)
    Xs[1, 0, 0], ys[2], ys[3, 0] = np.nan, 1, 2
    converged = jax.vmap(lambda X, y: solve(X, y).converged)(Xs, ys)
    assert converged.tolist() == [True, False, False, False]


@pytest.mark.parametrize(
    "keywords",
    [{"multiclass": "ovo", "reg": 0.02}, {"multiclass": "ovr", "kernel": "rbf"}],
    ids=str,
)
def test_many_classes_agree_with_fit(three, row_weights, keywords):
    solved = solve(*three, classes=3, sample_weight=row_weights, **keywords)
    assert_proven(solved, *three, row_weights, **keywords)
    model = fit(*three, sample_weight=row_weights, **keywords)
    assert_allclose(solved.decision_function(NEW), model.decision_function(NEW), atol=0.02)


def test_sparse_rows_are_solved(two):
    X, y = np.where(abs(two[0]) > 1, two[0], 0), two[1]
    assert_proven(jax.jit(solve)(sparse.BCOO.fromdense(X), y), X, y)


@pytest.mark.usefixtures("float64")
@pytest.mark.parametrize(
    ("data", "keywords"),
    [
        ("two", {}),
        ("two", {"loss": "squared_hinge", "penalty": "elastic_net"}),
        ("three", {"classes": 3}),
    ],
    ids=str,
)
def test_derivatives_of_a_classifier(request, data, keywords):
    X, y = request.getfixturevalue(data)

    def scores(X, **numbers):
        return solve(X, y, tol=1e-12, **numbers, **keywords).decision_function(NEW)

    assert_derivatives(scores, X=X, C=0.1, sample_weight=np.linspace(0.5, 2, len(y)))


@pytest.mark.usefixtures("float64")
def test_derivatives_of_a_kernel_regression(line):
    def scores(X, y, **numbers):
        solved = solve(X, y, loss="epsilon_insensitive", kernel="rbf", tol=1e-12, **numbers)
        return solved.decision_function(NEW)

    assert_derivatives(scores, X=line[0], y=line[1], C=2, gamma=0.2, epsilon=0.3)


@pytest.mark.usefixtures("float64")
def test_derivatives_reach_a_kernels_own_parameters(two):
    def scores(lengths):
        def kernel(x, z):
            return 1 / (1 + jnp.sum(((x - z) / lengths) ** 2))

        return solve(*two, kernel=kernel, tol=1e-12).decision_function(NEW)

    assert_derivatives(scores, lengths=[1, 2, 3, 4])


def test_the_slope_of_the_objective_in_c_is_the_total_loss(two):
    X, y = two
    slope = jax.jit(jax.grad(lambda C: solve(X, y, C=C).objective))(0.5)
    margins = (2 * y - 1) * fit(X, y, C=0.5, tol=1e-8).decision_function(X)
    assert_allclose(slope, np.maximum(0, 1 - margins).sum(), rtol=2e-3)


def test_bad_shapes_and_keywords_raise(two):
    X, y = two
    with pytest.raises(ValueError, match="60 rows"):
        solve(X, y[1:])
    with pytest.raises(ValueError, match=r"\(rows, features\)"):
        solve(X[0], y)
    with pytest.raises(ValueError, match="y is missing"):
        solve(X)
    with pytest.raises(ValueError, match="use sample_weight"):
        solve(X, y, class_weight="balanced")
