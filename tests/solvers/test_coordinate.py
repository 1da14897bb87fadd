"""Coordinate descent and SMO, each, with no later stage to hide a fault, and the loops under it."""

import itertools
import math
import os
import queue
import signal
import threading
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_proven, objective, optimum

from jaxsvm import cross_validate, fit, grid_search
from jaxsvm._runtime import loops
from jaxsvm._runtime.devices import Placement
from jaxsvm._runtime.progress import Progress, Stopped
from jaxsvm._runtime.threads import interruptible, side_by_side
from jaxsvm._train.paths import deal


def assert_alone(solver, X, y, weights=None, **keywords):
    model = fit(X, y, sample_weight=weights, solver=solver, **keywords)
    assert "Lagrangian" not in model.plan.title()
    assert_proven(model, X, y, weights, **keywords)


@pytest.mark.parametrize(
    ("data", "keywords"),
    [
        ("two", {}),
        ("two", {"C": 1e-5}),
        ("two", {"fit_intercept": False}),
        ("two", {"penalty": "elastic_net"}),
        ("two", {"penalty": "elastic_net", "C": 1e-3}),
        ("two", {"penalty": "elastic_net", "l1_ratio": 0}),
        ("three", {"penalty": "l1", "loss": "squared_hinge"}),
        ("three", {}),
        ("three", {"C": 1e-4, "delta": 2.5}),
        ("line", {"loss": "epsilon_insensitive", "C": 0.3}),
        ("two", {"kernel": "rbf", "C": 100}),
        ("two", {"kernel": "rbf", "C": 1e-4}),
        ("two", {"kernel": "rbf", "tol": 1e-8}),
        ("two", {"kernel": "rbf", "loss": "squared_hinge"}),
        ("two", {"kernel": "rbf", "loss": "one_class", "nu": 0.3}),
        ("two_apart", {"kernel": "rbf", "C": math.inf}),
        ("line", {"kernel": "rbf", "loss": "epsilon_insensitive"}),
        ("line", {"kernel": "rbf", "loss": "squared_epsilon_insensitive"}),
    ],
    ids=str,
)
def test_it_proves_the_optimum(request, row_weights, data, keywords):
    X, y = request.getfixturevalue(data)
    for weights in (None, row_weights):
        assert_alone("smo" if "kernel" in keywords else "coordinate", X, y, weights, **keywords)


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"fit_intercept": False, "loss": "squared_hinge", "C": 0.2},
        {"penalty": "l1", "loss": "squared_hinge", "C": 0.2},
    ],
    ids=str,
)
@pytest.mark.slow
def test_sparse_rows_of_any_length(keywords):
    rng = np.random.default_rng(0)
    X = scipy.sparse.csr_array(rng.random((60, 600)) * (rng.random((60, 600)) < 0.03))
    X = scipy.sparse.vstack([X * (np.arange(60) % 9 > 0)[:, None]] * 70).tocsr()  # some are empty
    y = np.tile(rng.integers(2, size=60), 70)
    weights = np.arange(len(y)) < 4100
    assert_alone("coordinate", X, y, weights, **keywords)


@pytest.mark.usefixtures("on_cpu")
@pytest.mark.slow
def test_raw_columns_beside_one_hot_ones():
    rng = np.random.default_rng(0)
    kinds, numbers = rng.integers(600, size=2100), rng.normal(size=(2100, 3))
    y = rng.normal(size=600)[kinds] + numbers.sum(axis=1) + rng.normal(size=2100) > 0
    hot, raw = np.eye(600)[kinds], numbers * [20, 3e4, 3e7] + [50, 2e5, 1.6e9]
    X = scipy.sparse.csr_array(np.c_[hot, raw])
    model = fit(X, y)
    assert model.plan.endswith(": coordinate (damped) in float64")
    assert model.converged
    assert model.objective == pytest.approx(objective(model, X, y), rel=1e-9)
    # The oracle needs shorter columns. Their weights still cost under 1e-7 of the objective.
    least = optimum(np.c_[hot, numbers * [20, 300, 300]], y)
    assert least * (1 - 1e-7) <= model.objective <= least / (1 - model.gap)


@pytest.mark.parametrize(
    ("classes", "rank", "keywords"),
    [
        (2, 256, {}),
        (2, 5, {"C": 10}),
        pytest.param(3, 256, {"fit_intercept": False}, marks=pytest.mark.slow),
    ],
)
def test_wide_rows_that_vary_most_in_a_few_directions(classes, rank, keywords):
    rng = np.random.default_rng(0)
    y = np.arange(320) % classes
    hidden = rng.normal(size=(320, rank)) + np.eye(classes, rank)[y]
    X = (hidden / np.arange(1, rank + 1)) @ np.linalg.qr(rng.normal(size=(256, rank)))[0].T
    assert_alone("coordinate", X, y, **keywords)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.usefixtures("on_cpu")
def test_a_search_in_threads_repeats_itself_exactly(three, kernel):
    first, second = (
        grid_search(*three, {"C": [0.1, 1, 10]}, cv=3, kernel=kernel, multiclass="ovo")
        for _ in range(2)
    )
    assert_array_equal(first.results["gap"], second.results["gap"])


@given(paths=st.integers(1, 9), each=st.integers(1, 9), threads=st.integers(1, 9))
def test_every_cell_is_dealt_once(paths, each, threads):
    shares = deal(np.arange(paths).repeat(each), threads)
    assert len(shares) <= threads
    assert sorted(itertools.chain(*shares)) == list(range(paths * each))


def test_an_error_in_one_thread_stops_the_others():
    progress = Progress(1, False)

    def work(fails):
        if fails:
            raise ValueError("this one failed")
        while True:
            progress.unseen().add(0)

    def nest(fails):
        return side_by_side(work, [False, fails], 2, progress)

    with pytest.raises(ValueError, match="this one failed"):
        side_by_side(nest, [False, True], 2, progress)


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
@pytest.mark.parametrize("threads", [1, 2])
@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError])
def test_a_signal_does_not_wait_for_a_program_and_stops_the_work_after_it(threads, error):
    if threading.current_thread() is not threading.main_thread():
        pytest.skip("only the main thread gets signals")
    progress, ended, outcomes = Progress(1, False), threading.Event(), queue.Queue()

    def program(first):
        if first:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            in_time = ended.wait(60)
            with pytest.raises(Stopped):
                progress.add(0)
            outcomes.put(in_time)

    def stop(*_):
        raise error

    run = partial(side_by_side, program, [False, True], threads, progress)
    handler = signal.signal(signal.SIGINT, stop)
    try:
        with pytest.raises(error):
            interruptible(run, progress) if threads == 1 else run()
    finally:
        signal.signal(signal.SIGINT, handler)
        ended.set()
    assert outcomes.get(timeout=60)


def test_threads_keep_the_callers_precision_of_products():
    def read(_):
        return jax.default_matmul_precision.value

    with jax.default_matmul_precision("highest"):
        assert side_by_side(read, [0, 1], 2, Progress(1, False)) == ["highest"] * 2


def test_an_elastic_net_without_its_l2_term_counts_as_l1(two):
    with pytest.raises(ValueError, match="coordinate needs"):
        fit(*two, penalty="elastic_net", l1_ratio=1, solver="coordinate")


def test_work_that_was_stopped_begins_nothing_more():
    progress, begun = Progress(1, False), []

    def work(item):
        begun.append(item)
        progress.stop()

    with pytest.raises(Stopped):
        side_by_side(work, range(100), 2, progress)
    assert len(begun) <= 2


def test_threads_keep_the_callers_precision(float64):
    ones = side_by_side(jnp.ones, [1, 1], 2, Progress(1, False))
    assert [one.dtype for one in ones] == [np.float64] * 2


def test_sparse_rows_that_store_nothing():
    model = fit(scipy.sparse.csr_array((4200, 600)), np.arange(4200) % 2)
    assert model.converged
    assert model.objective == pytest.approx(4200)


@pytest.mark.parametrize("length", [1, 31, 32, 33, 1024, 1025, 5000])
def test_folding_keeps_the_sum(length):
    assert loops.folded(np.add, np.arange(length)).sum() == length * (length - 1) // 2


def test_a_loop_in_one_kernel_may_leave_an_argument_unread():
    @loops.one_kernel
    def halve(values, unread, times):
        return jax.lax.fori_loop(0, times, lambda _, values: values / 2, values)

    assert_allclose(jax.jit(halve)(jnp.ones(1), jnp.ones(3), 2), [0.25])


@pytest.mark.usefixtures("on_cpu")
def test_pairs_of_classes_take_turns_to_factorise(monkeypatch):
    running, most, over_cells = [], [], Placement.over_cells

    def watched(self, function, work):
        def call(*arguments):
            if function.__name__ != "_advance" or len(arguments[1][0].tol) == 1:
                return over_cells(self, function, work)(*arguments)  # no batch is factorised
            running.append(function)
            most.append(len(running))
            result = jax.block_until_ready(over_cells(self, function, work)(*arguments))
            running.pop()
            return result

        return call

    monkeypatch.setattr(Placement, "over_cells", watched)
    X, y = np.random.default_rng(0).normal(size=(3150, 32)), np.arange(3150) % 3
    cross_validate(X, y, cv=4, multiclass="ovo", solver="lagrangian", tol=1e-7)
    assert max(most) == 1


def _sines(values, others):
    passes = lambda _, arrays: [jnp.sin(one) for one in arrays]  # noqa: E731
    return jax.lax.fori_loop(0, others[0].astype(int), passes, [values + k for k in range(2)])


@pytest.mark.usefixtures("on_cpu")
def test_a_mark_that_holds_passes_the_check_and_a_lost_one_does_not(monkeypatch):
    ones = jnp.ones(4)
    loops.check_marks(jax.jit(loops.one_kernel(_sines)).lower(ones, ones).compile())
    monkeypatch.setattr(loops, "set_xla_metadata", lambda first, **_: first)
    with pytest.raises(loops.MarkDeclined):
        loops.check_marks(jax.jit(loops.one_kernel(_sines)).lower(ones, ones).compile())


@pytest.mark.parametrize(("width", "density"), [(24, 1), (256, 1), (30_000, 3e-4)])
@pytest.mark.usefixtures("on_cpu")
@pytest.mark.slow
def test_the_mark_holds_on_large_arrays(width, density):
    rows = 70_000 if width != 256 else 2000
    X = scipy.sparse.random_array((rows, width), density=density, format="csr", rng=0)
    assert fit(X, np.arange(rows) % 3, C=1e-3, tol=0.01, solver="coordinate").converged


@pytest.mark.parametrize(
    ("classes", "keywords"), [(3, {}), (2, {"penalty": "l1", "loss": "squared_hinge"})], ids=str
)
@pytest.mark.usefixtures("on_cpu")
@pytest.mark.filterwarnings("ignore:the model is constant")
def test_the_mark_holds_on_megabytes_of_weights(classes, keywords):
    X = scipy.sparse.random_array((500, 400_000), density=2e-3, format="csr", rng=0)
    model = fit(X, np.arange(500) % classes, C=0.1, tol=0.01, **keywords)
    assert model.plan.endswith("coordinate in float64")


@pytest.mark.usefixtures("on_cpu")
def test_a_declined_mark_hands_over_to_the_next_solver(monkeypatch):
    monkeypatch.setattr(loops, "set_xla_metadata", lambda first, **_: first)
    X = np.random.default_rng(0).normal(size=(4500, 3))
    with pytest.warns(RuntimeWarning, match="slower solver"):
        folds = cross_validate(X, X[:, 0] > 0, C=0.1, cv=4)
    assert folds.converged.all()
