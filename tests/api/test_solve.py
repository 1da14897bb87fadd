"""The pure `solve`: the same models as `fit`, under the caller's own transformations."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse
from jax.experimental.sparse import BCOO
from numpy.testing import assert_allclose
from oracle import assert_proven
from sklearn.datasets import load_iris

from jaxsvm import Descent, DualAscent, fit, solve

NEW = np.random.default_rng(5).normal(size=(7, 4))
IRIS = tuple(part[50:] for part in load_iris(return_X_y=True))

jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
"""These problems are so small that optimised code would only lengthen the compile."""


def scattered(rows, width):
    X = scipy.sparse.random_array((rows, width), density=0.1, dtype=np.float32, rng=0).tocsr()
    rng = np.random.default_rng(0)
    return X, X @ rng.normal(size=width) + 0.3 * rng.normal(size=rows) > 0


@pytest.fixture(scope="module")
def table(two, three, line, row_weights):
    """Problems as X, y, the rows' weights and keywords."""
    one_class = {"loss": "one_class", "kernel": "rbf", "nu": 0.5, "gamma": 1e-5}
    return {
        "a flat intercept": (*IRIS, None, {"C": 0.001}),
        "a nearly constant kernel": (two[0], None, None, one_class),
        "targets near 1e4": (line[0], line[1] + 1e4, None, {"loss": "epsilon_insensitive"}),
        "pairs by SMO": (*three, row_weights, {"multiclass": "ovo", "reg": 0.02, "solver": "smo"}),
        "500 by 300": (*scattered(500, 300), None, {"C": 0.1, "solver": "coordinate"}),
        "5,000 by 20": (*scattered(5000, 20), None, {}),
    }


@pytest.mark.parametrize(
    "name",
    [
        "a flat intercept",
        pytest.param("a nearly constant kernel", marks=pytest.mark.slow),
        "targets near 1e4",
        "pairs by SMO",
        pytest.param("500 by 300", marks=pytest.mark.slow),
        pytest.param("5,000 by 20", marks=pytest.mark.slow),
    ],
)
def test_fit_and_solve_reach_the_optimum_and_agree(table, name):
    X, y, weight, keywords = table[name]
    X, y = X.astype(np.float32), None if y is None else y.astype(np.float32)
    rows = BCOO.from_scipy_sparse(X) if scipy.sparse.issparse(X) else X
    classes = 3 if "multiclass" in keywords else 2
    pure = partial(solve, classes=classes, sample_weight=weight, **keywords)
    solved = (pure if X.shape[0] > 100 else jit(pure))(rows, y)
    model = fit(X, y, sample_weight=weight, **keywords)
    for one in solved, model:
        assert_proven(one, X, y, weight, **keywords)
    scores = solved.decision_function(rows)
    assert_allclose(scores, model.decision_function(X), atol=0.05)
    if name == "a flat intercept":
        assert np.mean((scores > 0) == (y == 2)) == 0.88
    if name == "a nearly constant kernel":
        assert np.mean(scores < 0) == pytest.approx(0.5, abs=0.06)


def test_one_vmap_solves_different_kernels_and_proves_no_bad_one(two):
    X, y = two
    K = np.float32(X @ X.T)
    Ks, ys = np.stack([K, 20 * K, *[K] * 5]), np.stack([y] * 7)
    Ks[2, 0, 0], ys[3], ys[4, 0] = np.nan, 1, 2
    Ks[5, :2, :2] += 0.01 * K.max() * (1 - np.eye(2))  # two rows too alike for their lengths
    Ks[6, 0, 1] += 1
    batch = jit(jax.vmap(partial(solve, kernel="precomputed", solver="smo")))(Ks, ys)
    for i in range(2):
        assert_proven(
            jax.tree.map(lambda leaf, i=i: leaf[i], batch), Ks[i], y, kernel="precomputed"
        )
    bad = np.array([2, 3, 4, 6])
    assert not batch.converged[bad].any()
    assert np.isnan(batch.bias[bad]).all()
    assert batch.gap[5] == np.inf  # SMO trains an indefinite kernel, and proves nothing


@pytest.mark.parametrize(("kind", "rate"), [(Descent, 0.02), (DualAscent, 0.005)])
@pytest.mark.slow
def test_optax_solvers_take_traced_rates_under_jit_vmap_and_grad(two, kind, rate):
    def objective(C, rate):
        solver = kind(optax.sgd, learning_rate=rate, steps=3000)
        solved = solve(*two, C=C, loss="squared_hinge", solver=solver)
        return solved.objective, solved

    slopes = jax.grad(objective, argnums=(0, 1), has_aux=True)
    (in_C, in_rate), batch = jit(jax.vmap(slopes, (None, 0)))(0.1, np.array([rate, 1e-7]))
    assert batch.converged.tolist() == [True, False]
    solved = jax.tree.map(lambda leaf: leaf[0], batch)
    assert_proven(solved, *two, C=0.1, loss="squared_hinge")
    margins = (2 * two[1] - 1) * solved.decision_function(two[0])
    assert_allclose(in_C[0], np.sum(np.maximum(0, 1 - margins) ** 2), rtol=1e-3)
    assert not in_rate.any()


def test_a_program_for_a_tpu_finds_the_model_but_claims_no_proof(two):
    X, y = two[0].astype(np.float32), two[1]
    pure = partial(solve, y=y, kernel="rbf", solver="smo")

    def figures(X):
        solved = pure(X)
        return solved.objective, solved.gap, solved.converged

    anywhere = [jax.export.DisabledSafetyCheck.platform()]
    exported = jax.export.export(jit(figures), platforms=["tpu"], disabled_checks=anywhere)(X)
    objective, gap, converged = exported.call(X)
    assert objective == pytest.approx(fit(X, y, kernel="rbf").objective, rel=2e-4)
    assert gap == np.inf
    assert not converged


def assert_derivatives(function, *points):
    """Compare the reverse-mode derivative in each argument with a central difference."""
    rng, step = np.random.default_rng(0), 1e-4
    with jax.enable_x64(True):
        both = jit(jax.value_and_grad(lambda point: function(**point)))
        for point in points:
            point = {name: np.asarray(value, float) for name, value in point.items()}
            gradient = jax.device_get(both(point)[1])
            for name, value in point.items():
                way = value * rng.uniform(-1, 1, value.shape)
                up, down = (float(both(point | {name: value + s * way})[0]) for s in (step, -step))
                slope = np.sum(gradient[name] * way)
                assert abs(slope) > 1e-6, name
                assert_allclose(slope, (up - down) / (2 * step), rtol=2e-3, err_msg=name)


@pytest.mark.slow
def test_derivatives_where_some_of_five_intercepts_are_not_pinned():
    def loss(X, C):
        solved = solve(X, np.arange(5), classes=5, C=C, tol=1e-12)
        return jax.nn.log_softmax(solved.decision_function(X))[:, 0] @ jnp.arange(5.0)

    rows = [0.05 * np.random.default_rng(seed).normal(size=(5, 64)) for seed in range(10)]
    assert_derivatives(loss, *({"X": X, "C": C} for X in rows for C in (1, 0.1)))


def test_derivatives_of_a_sparse_model_with_a_pinned_or_a_flat_intercept(two):
    def loss(X, **numbers):
        solved = solve(X, two[1], penalty="elastic_net", tol=1e-12, **numbers)
        return jnp.sin(solved.decision_function(NEW)).sum()

    pinned, flat = {"C": 0.05, "l1_ratio": 0.2}, {"C": 0.002, "l1_ratio": 0.01}
    assert_derivatives(loss, {"X": two[0]} | pinned, {"X": two[0]} | flat)


@pytest.mark.slow
def test_derivatives_of_a_regression_reach_a_kernels_own_parameters(line):
    def loss(X, y, lengths, **numbers):
        def kernel(x, z):
            return 1 / (1 + jnp.sum(((x - z) / lengths) ** 2))

        keywords = {"loss": "epsilon_insensitive", "kernel": kernel, "solver": "smo"}
        return jnp.sin(solve(X, y, tol=1e-12, **keywords, **numbers).decision_function(NEW)).sum()

    numbers = {"C": 2, "epsilon": 0.3, "sample_weight": np.linspace(0.5, 2, 60)}
    assert_derivatives(loss, {"X": line[0], "y": line[1], "lengths": [1, 2, 3, 4]} | numbers)


@pytest.mark.slow
def test_derivatives_of_nu_svc_reach_its_margin(two):
    def loss(X, nu):
        solved = solve(X, two[1], nu=nu, kernel="rbf", solver="smo", tol=1e-12)
        return jnp.sin(solved.decision_function(NEW)).sum() + solved.objective

    assert_derivatives(loss, {"X": two[0], "nu": 0.61})


def test_an_infeasible_nu_is_refused_with_the_largest(two):
    with pytest.raises(ValueError, match=r"largest possible nu is 0\.3$"):
        solve(two[0], np.arange(60) < 9, nu=0.4)


def test_bad_input_raises_outside_a_transformation(two, three):
    X, y = two
    for message, arguments, keywords in [
        ("60 rows", (X, y[1:]), {}),
        (r"\(rows, features\)", (X[0], y), {}),
        ("y is missing", (X,), {}),
        ("use sample_weight", two, {"class_weight": "balanced"}),
        ("must be square", two, {"kernel": "precomputed"}),
        ("give classes=", three, {}),
        ("class numbers 0 to 2", (X, three[1] + 1), {"classes": 3}),
        ("X holds NaN", (X * np.nan, y), {}),
        ("y holds NaN", (X, y * np.nan), {"loss": "epsilon_insensitive"}),
        ("sample_weight must be", two, {"sample_weight": -y}),
    ]:
        with pytest.raises(ValueError, match=message):
            solve(*arguments, **keywords)
