"""The plan is a pure function of a job's shape and the devices, so nothing here compiles."""

from dataclasses import replace

import jax
import pytest

from jaxsvm._core.loss import Binary, WestonWatkins
from jaxsvm._runtime.devices import Placement
from jaxsvm._train.job import Job
from jaxsvm._train.plan import (
    SOLVERS,
    Representation,
    make_plan,
    polynomial_attempts,
    small_plan,
)

TABLE = Job(Binary(1.0, False), False, True, True, None, 50_000, 100, cells=50, mean_square=1)
JOBS = {
    "table": TABLE,
    "lasso": replace(TABLE, lasso=True, ridge=False),
    "elastic net": replace(TABLE, lasso=True),
    "narrow elastic net": replace(TABLE, lasso=True, features=20),
    "text": replace(TABLE, features=10**6, stored=80.0),
    "wide": replace(TABLE, rows=3000, features=10**5),
    "kernel": replace(TABLE, linear=False, rows=5000),
    "joint kernel": replace(TABLE, linear=False, rows=1000, loss=WestonWatkins(1.0, False, 1.0, 3)),
    "large kernel": replace(TABLE, linear=False, rows=200_000),
}


def placed(platform, memory=16e9):
    return Placement(tuple(jax.devices()[:1]), memory, platform, cores=2)


def solvers(plan):
    return list(dict.fromkeys(stage.solver.name for stage in plan.stages))


@pytest.mark.parametrize(
    ("name", "representation", "on_cpu"),
    [
        ("table", Representation.DENSE, ["coordinate", "lagrangian"]),
        ("lasso", Representation.DENSE, ["lagrangian"]),
        ("elastic net", Representation.DENSE, ["coordinate", "lagrangian"]),
        ("narrow elastic net", Representation.DENSE, ["lagrangian"]),
        ("text", Representation.SPARSE, ["coordinate", "lagrangian"]),
        ("wide", Representation.GRAM, ["smo", "lagrangian"]),
        ("kernel", Representation.GRAM, ["smo", "lagrangian"]),
        ("joint kernel", Representation.GRAM, ["lagrangian"]),
        ("large kernel", Representation.WORKING_SETS, ["smo"]),
    ],
)
def test_the_representation_and_the_order_of_solvers(compiles, name, representation, on_cpu):
    for platform, expected in ("cpu", on_cpu), ("gpu", ["lagrangian"]):
        plan = make_plan(JOBS[name], placed(platform))
        assert (plan.representation, solvers(plan)) == (representation, expected)
        assert plan.stages[-1].double
        assert small_plan(JOBS[name], placed(platform)) is None
    assert not compiles


@pytest.mark.parametrize("name", SOLVERS)
def test_a_named_solver_runs_alone(name):
    job = replace(TABLE, rows=5000, solver=SOLVERS[name])
    assert solvers(make_plan(job, placed("cpu"))) == [name]


@pytest.mark.parametrize("name", JOBS)
def test_a_tight_tolerance_rules_float32_out(name):
    plan = make_plan(replace(JOBS[name], tol=1e-9), placed("cpu"))
    assert all(stage.double for stage in plan.stages)


@pytest.mark.parametrize("linear", [True, False])
def test_small_fits_of_like_sizes_share_a_shape(linear):
    jobs = [replace(TABLE, linear=linear, rows=n, features=n // 8, cells=1) for n in (20, 60)]
    first, second = (small_plan(job, placed("cpu")) for job in jobs)
    assert first.shape == second.shape


@pytest.mark.parametrize("platform", ["cpu", "gpu", "tpu"])
@pytest.mark.parametrize("rows", [60, 500, 900, 5000, 200_000])
def test_a_kernel_job_has_a_float64_stage_in_any_memory(platform, rows):
    for power in range(6, 36):
        plan = make_plan(replace(JOBS["kernel"], rows=rows), placed(platform, 2.0**power))
        assert any(stage.double for stage in plan.stages)


@pytest.mark.parametrize(
    ("fast_float64", "cells", "double"), [(True, 50, True), (True, 500, False), (False, 50, False)]
)
def test_only_small_work_on_a_data_centre_card_starts_in_float64(fast_float64, cells, double):
    placement = replace(placed("gpu"), fast_float64=fast_float64)
    assert make_plan(replace(JOBS["kernel"], cells=cells), placement).stages[0].double == double


def test_large_pairs_of_classes_share_batches_that_fit():
    job = replace(TABLE, linear=False, rows=12_000, features=784, cells=1, subsets=45)
    placement = replace(placed("gpu", 72e9), fast_float64=True)
    plan = small_plan(job, placement)
    (stage,) = plan.stages
    subsets = plan.width(stage, 1).subsets
    assert 8 <= subsets <= placement.memory / (3 * sum(plan.bytes(stage)))
    assert small_plan(job, replace(placement, memory=8e9)) is None
    assert small_plan(job, replace(placement, fast_float64=False)) is None


def test_the_polynomial_features_of_all_pairs_must_fit_in_memory():
    pair = replace(JOBS["kernel"], rows=4000, features=10, subsets=4950)
    assert polynomial_attempts(pair, 200_000, 286, 1, placed("cpu", 1e8)) == (False,)
    assert polynomial_attempts(pair, 200_000, 286, 1, placed("cpu", 1e9)) == (True,)


@pytest.mark.parametrize(("size", "attempts"), [(1, (False,)), (8, (False, True)), (1e9, (True,))])
def test_many_monomials_wait_for_a_kernel_that_may_do(size, attempts):
    job = replace(JOBS["kernel"], loss=Binary(1e4, False), rows=2000, features=20)
    assert polynomial_attempts(job, 2000, 1771, size, placed("cpu")) == attempts
