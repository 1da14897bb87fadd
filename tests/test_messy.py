"""A sample of the messy tables, and checks that their judge tells right from wrong."""

from dataclasses import replace

import jax.numpy as jnp
import numpy as np
import pytest
from messy import bounds, peers, problems, verdicts

from jaxsvm import fit
from jaxsvm._solvers.lagrangian import preconditioners
from jaxsvm._train import pool


def drawn(recipe, seed=7, **changes):
    return problems.generate(seed, replace(problems.RECIPES[recipe], **changes))


@pytest.mark.parametrize(("recipe", "seed"), [("linear", 38), ("linear", 149), ("RBF", 130)])
@pytest.mark.slow
def test_messy_tables_are_proven(recipe, seed):
    assert verdicts.verdict(verdicts.train(drawn(recipe, seed))) == "proven"


def test_years_of_timestamps_are_proven_at_a_large_C():
    problem = drawn("linear", 86)
    problem.X[:, 0] = 1.7e9 + 200 * (problem.X[:, 0] - 1.7e9)
    problem.y[::4] ^= 1  # so that most rows are support vectors
    assert verdicts.verdict(verdicts.train(problem.cell(C=30))) == "proven"


def test_the_plan_sees_a_lone_missing_value_code():
    problem = drawn("linear", 107)
    problem.X[1, 1] = -9999
    assert "coordinate" not in fit(problem.X, problem.y).plan


def test_the_sample_for_newton_holds_the_curvature_of_a_few_codes():
    X = drawn("linear, 100,000 rows", 32).X
    squares, chosen = (X**2 / (X**2).mean(axis=0)).sum(axis=1), np.ones(len(X), bool)
    copies = preconditioners._copies(chosen, jnp.float32(squares), 1024)
    rows, stride = preconditioners._sample(copies, 1024)
    estimate = float(stride) * (1 / np.asarray(copies)[rows]) @ X[rows] ** 2
    assert X.min() == -9999
    np.testing.assert_allclose(estimate, (X**2).sum(axis=0), rtol=0.5)


def test_large_coefficients_that_cancel_predict_the_proven_scores():
    assert verdicts.verdict(verdicts.train(drawn("RBF, squared hinge", 289))) == "proven"


def test_a_few_long_rows_leave_a_polynomial_on_its_kernel():
    trained = verdicts.train(drawn("polynomial", 548))
    assert verdicts.verdict(trained) == "proven"
    assert trained[0][1].polynomial is None


def test_short_sparse_rows_need_no_gram_matrix(on_cpu):
    trained = verdicts.train(drawn("sparse, wide, few rows", 228))
    assert verdicts.verdict(trained) == "proven"
    assert verdicts.paths(trained) == ["sparse rows: coordinate in float64"]


def test_a_rare_class_needs_no_whole_gram_matrix(on_cpu):
    trained = verdicts.train(drawn("RBF", 71))
    assert verdicts.verdict(trained) == "proven"
    assert verdicts.paths(trained) == ["working sets: smo in float64"]


@pytest.mark.slow
def test_a_margin_below_rounding_ends_the_search(monkeypatch, on_cpu):
    problem = drawn("RBF, nu", 284)  # timestamps set gamma, so the kernel sees no other column
    assert bounds.has_no_margin(problem)
    assert not bounds.has_no_margin(drawn("RBF, nu", 451))

    def only_smo(batch, stage, *rest, run=pool.run):
        assert stage.solver.name == "smo"
        return run(batch, stage, *rest)

    monkeypatch.setattr(pool, "run", only_smo)
    with pytest.raises(ValueError, match="no margin"):
        verdicts.train(problem)


@pytest.mark.parametrize(
    "recipe",
    ["linear", "nu regression", "many targets", "RBF, nu", "RBF, one class", "RBF, 5 classes"],
)
def test_the_bounds_meet_at_the_optimum_of_libsvm(recipe):
    problem = drawn(recipe, rows=100)
    problem = replace(problem, keywords=problem.keywords | {"tol": 1e-7})
    primal, dual = bounds.bounds(problem, peers.answer(problem, peers.fit(peers.libsvm, problem)))
    np.testing.assert_allclose(primal, dual, rtol=1e-4)


@pytest.mark.parametrize(
    ("name", "factor", "expected"),
    [
        ("weights", 1.1, "false certificate"),
        ("coefficients", 0.9, "false certificate"),
        ("objective", 1.01, "wrong objective"),
        ("gap", np.nan, "NaN"),
    ],
)
def test_a_spoilt_model_is_found_out(name, factor, expected):
    [(problem, model)] = verdicts.train(drawn("linear", 38))
    spoilt = replace(model, **{name: factor * getattr(model, name)})
    assert verdicts.judge(problem, spoilt) == expected


def test_support_vectors_sorted_by_class_lose_no_digits(two):
    rng = np.random.default_rng(0)
    vectors, coefficients = rng.normal(size=(8192, 4)), np.repeat([-10.0, 10.0], 4096)
    model = fit(*two, kernel="rbf", gamma=1e-3)
    model = replace(model, support_vectors=vectors, coefficients=coefficients, double=False)
    exact = np.exp(-1e-3 * ((two[0][:, None] - vectors) ** 2).sum(axis=2)) @ coefficients
    np.testing.assert_allclose(model.decision_function(two[0]), exact + model.bias, atol=5e-4)
