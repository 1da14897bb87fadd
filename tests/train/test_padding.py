"""New data finds its programs compiled, and the padding that sees to it changes no model."""

from contextlib import nullcontext
from dataclasses import replace
from functools import lru_cache

import jax
import numpy as np
import optax
import pytest
import scipy.sparse
from counts import as_on_a_gpu, documents, table
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from oracle import assert_proven
from sklearn.preprocessing import normalize

from jaxsvm import Descent, cross_validate, fit, grid_search
from jaxsvm._core.loss import Binary
from jaxsvm._data import padding
from jaxsvm._runtime import programs, store
from jaxsvm._runtime.devices import Placement
from jaxsvm._train import sizes
from jaxsvm._train.job import Job
from jaxsvm._train.plan import make_plan, small_plan

WIDTHS = 2, 20, 50, 100, 250, 300, 384, 768, 1536, 3072
CPU = Placement(tuple(jax.devices()[:1]), 16e9, "cpu", cores=2)
LINEAR_SVC = Job(Binary(1.0, True), False, True, True, None, 1, 1, mean_square=1.0)


@pytest.fixture
def compiled(monkeypatch, tmp_path):
    """Start with no programs, in memory or on disk. Return the list of those compiled since."""
    monkeypatch.setattr(programs, "_program", lru_cache(programs.KEPT)(programs.Program))
    monkeypatch.setattr(store, "_folder", lambda: tmp_path)
    names = []

    def record(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details["fun_name"])

    jax.monitoring.register_event_duration_secs_listener(record)
    yield names
    jax.monitoring.unregister_event_duration_listener(record)


def dense(rows):
    return table(rows, 100)


def texts(rows):
    """More rows also bring more words."""
    X, y = documents(rows, 6 * rows, 2)
    return normalize(X), y


def short_texts(rows):
    """A small vocabulary, as a high `min_df` leaves."""
    X = scipy.sparse.random_array((rows, rows * 7 // 10), density=0.05, rng=0, format="csr")
    return normalize(X), X[:, ::2].sum(axis=1) > X[:, 1::2].sum(axis=1)


@pytest.mark.parametrize(
    ("make", "rows", "keywords", "ran"),
    [
        (dense, 6600, {"C": 0.1}, "dense rows"),
        (texts, 5000, {"C": 0.5}, "sparse rows"),
        (texts, 500, {"C": 0.5}, "sparse rows (4096 × 65536)"),
        (short_texts, 500, {"C": 0.5}, "sparse rows (4096 × 65536)"),
        (dense, 2200, {"C": 0.5, "kernel": "rbf"}, "Gram matrix"),
        (dense, 2200, {"C": 0.5, "kernel": "rbf", "memory": 3e7}, "working sets"),
    ],
    ids=["dense", "sparse", "small sparse", "few words", "Gram matrix", "working sets"],
)
@pytest.mark.usefixtures("on_cpu")
def test_a_few_percent_more_data_compiles_nothing(compiled, make, rows, keywords, ran):
    def day(rows):
        X, y = make(rows)
        model = fit(X, y, **keywords)
        assert model.plan.startswith(ran)
        assert model.score(X, y) > 0.6
        others = {key: value for key, value in keywords.items() if key != "C"}
        grid_search(X, y, {"C": [keywords["C"] / 2, keywords["C"]]}, cv=3, **others)

    day(rows)
    assert compiled
    compiled.clear()
    day(int(1.03 * rows))
    day(int(1.07 * rows))
    assert not compiled


@pytest.mark.parametrize("device", [nullcontext, as_on_a_gpu])
def test_scaling_probabilities_and_folds_compile_nothing_either(compiled, device):
    def day(rows):
        X, y = dense(rows)
        with device():
            fit(X, y, C=0.001, scale="standard", probability=True).predict_proba(X)
            cross_validate(X, y, C=0.001, cv=6)
            grid_search(X, y, {"C": [0.001]}, cv=6)

    day(6600)
    assert compiled
    compiled.clear()
    day(7000)
    assert not compiled


def test_one_more_class_compiles_nothing_and_changes_no_model(compiled):
    X, y = table(60, 4, classes=14)
    fit(X, y)
    assert compiled
    compiled.clear()
    y = y.clip(max=12)
    model = fit(X, y)
    assert not compiled
    assert model.weights.shape == (4, 13)
    assert_proven(model, X, y)


@pytest.mark.parametrize(
    "keywords",
    [{"multiclass": "crammer_singer"}, {"fit_intercept": False}, {"solver": "coordinate"}],
    ids=str,
)
def test_a_padded_class_has_no_say(keywords):
    X, y = table(60, 4, classes=13)
    problem = {key: value for key, value in keywords.items() if key != "solver"}
    assert_proven(fit(X, y, **keywords), X, y, **problem)


@pytest.mark.filterwarnings("ignore::jaxsvm.ConvergenceWarning")
@pytest.mark.parametrize("batch_size", [None, 16, 60])
def test_descent_takes_the_same_steps_with_padding_as_without(monkeypatch, two, batch_size):
    sgd = Descent(optax.sgd, learning_rate=1e-3, steps=20, batch_size=batch_size)
    padded = fit(*two, solver=sgd)
    assert ("(60 ×" in padded.plan) == (batch_size == 60)
    monkeypatch.setattr(Descent, "ignores_padding", lambda *_: False)
    assert_allclose(padded.weights, fit(*two, solver=sgd).weights, rtol=1e-12)


def test_empty_columns_get_no_weight_and_move_no_other():
    X, y = texts(500)
    spread = scipy.sparse.csr_array((X.data, 7 * X.indices + 3, X.indptr), (500, 7 * X.shape[1]))
    weights = fit(spread, y).weights
    assert np.array_equal(weights[3::7], fit(X, y).weights)
    assert np.count_nonzero(weights) == np.count_nonzero(weights[3::7])


def program_of(job):
    plan = small_plan(job, CPU) or make_plan(job, CPU)
    entries = job.stored and sizes.entries_by_row(plan.shape.rows, job.stored, plan.small)
    return plan.shape.rows, plan.shape.width, entries, plan.small, str(plan.stages[0])


@pytest.mark.parametrize(
    "shape",
    [
        *(lambda rows, width=width: {"features": width} for width in WIDTHS),
        lambda rows: {"features": int(500 * rows**0.5), "stored": 138.0},
        lambda rows: {"features": int(200 * rows**0.53), "stored": 125 - 500 / rows**0.5},
        lambda rows: {"features": int(500 * rows**0.8), "stored": 300.0},
    ],
    ids=[*map(str, WIDTHS), "all words", "common words", "pairs of words"],
)
def test_few_sizes_of_program_lie_between_200_and_200_000_rows(shape):
    counts = np.geomspace(200, 200_000, 300).astype(int).tolist()
    jobs = [replace(LINEAR_SVC, rows=rows, **shape(rows)) for rows in counts]
    assert len({program_of(job) for job in jobs}) <= 20
    assert len({program_of(job) for job in jobs if job.rows < 3000}) <= 4


@given(
    size=st.integers(1, 10**7),
    more=st.integers(0, 10**5),
    exponent=st.floats(-12, 0),
    rule=st.sampled_from([padding.CHANGING, padding.SQUARED, padding.STEADY]),
)
def test_the_rule_only_rounds_up_and_keeps_the_order(size, more, exponent, rule):
    rung = padding.padded(size, 10**exponent, rule)
    assert size <= rung <= padding.padded(size + more, 10**exponent, rule)
    assert padding.padded(rung, 10**exponent, rule) == rung
    assert rung <= (4 * size if size * 10**exponent < 30 else 1.15 * size + 1)


def test_padding_counts_towards_the_budget_and_gives_way_to_it():
    job = replace(LINEAR_SVC, rows=33_000, features=200, loss=Binary(1.0, False))
    roomy = make_plan(job, CPU)
    needed = sum(roomy.bytes(roomy.stages[0]))
    assert needed > 4 * roomy.shape.rows * roomy.shape.width > 1.5 * 4 * 33_000 * 200
    tight = make_plan(job, replace(CPU, memory=0.9 * needed))
    assert (tight.shape.rows, tight.shape.width) == (33_000, 200)
    assert sum(tight.bytes(tight.stages[0])) <= 0.9 * needed
