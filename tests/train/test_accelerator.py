"""What a GPU's plan spends, as counts on whatever device there is."""

import re
from dataclasses import replace
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import scipy.sparse
from counts import as_on_a_gpu, documents, table
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_proven
from sklearn.metrics import accuracy_score
from sklearn.model_selection import GridSearchCV, KFold
from sklearn.svm import SVC, SVR

import jaxsvm
from jaxsvm._core.operators import Dense
from jaxsvm._core.support import SupportRows
from jaxsvm._data.tiles import Tiles
from jaxsvm._runtime import devices
from jaxsvm._solvers.lagrangian.low_rank import LowRank


def margin(y_true, y_score):
    return y_score.std()


@pytest.mark.slow
def test_a_grid_takes_few_steps_for_finished_cells():
    rng = np.random.default_rng(0)
    X, grid = rng.normal(size=(300, 4)), {"C": np.logspace(-3, 1, 48)}
    y = X[:, 0] + rng.normal(size=len(X)) > 0
    with as_on_a_gpu() as counts:
        search = jaxsvm.grid_search(X, y, grid, validation=(X, y), scoring=margin)
    assert search.results["converged"].all()
    assert counts.spent <= 1.5 * counts.needed
    assert len(counts.solvers) <= 3
    peers = [SVC(kernel="linear", C=C, tol=1e-6).fit(X, y) for C in grid["C"]]
    expected = [margin(y, peer.decision_function(X)) for peer in peers]
    assert_allclose(search.results["score"], expected, rtol=0.02)


@pytest.mark.parametrize("room", [True, False])
def test_a_search_brings_down_figures_or_without_room_each_solution(monkeypatch, room):
    if not room:
        monkeypatch.setattr("jaxsvm._train.plan.HELD_BYTES", np.inf)
    (X, y), grid = table(12_000, 4, classes=3), {"C": np.logspace(-3, 0, 8)}
    weight = np.arange(len(y)) % 4
    keywords = {"cv": 3, "multiclass": "ovr", "sample_weight": weight}
    with as_on_a_gpu() as counts:
        search = jaxsvm.grid_search(X, y, grid, **keywords)
    all_scores = search.fold_scores.size * 3 * weight[weight > 0].astype(float).nbytes
    assert (sum(counts.down) < all_scores) == (sum(counts.up) < all_scores) == room
    assert search.results["converged"].all()

    def accuracy(y_true, y_predicted, sample_weight=None):
        return accuracy_score(y_true, y_predicted, sample_weight=sample_weight)

    with as_on_a_gpu():
        on_host = jaxsvm.grid_search(X, y, grid, scoring=accuracy, **keywords)
    assert_allclose(search.fold_scores, on_host.fold_scores, rtol=1e-12)
    assert_allclose(search.results["train_score"], on_host.results["train_score"], rtol=1e-12)
    assert_array_equal(search.out_of_fold, on_host.out_of_fold)


def test_a_card_with_fast_float64_starts_a_small_search_there(two):
    keywords = {"kernel": "rbf", "gamma": 0.2, "cv": KFold(3)}
    with as_on_a_gpu(fast_float64=True):
        search = jaxsvm.grid_search(*two, {"C": [0.1, 1]}, **keywords)
    assert "float32" not in search.best_model.plan
    assert search.results["converged"].all()
    peer = GridSearchCV(SVC(gamma=0.2, tol=1e-6), {"C": [0.1, 1]}, cv=KFold(3)).fit(*two)
    assert_allclose(search.results["score"], peer.cv_results_["mean_test_score"])


def test_a_tpu_starts_in_float32_and_its_model_is_proven(monkeypatch):
    choose = devices.Placement.choose
    monkeypatch.setattr(devices.Placement, "choose", lambda *a: replace(choose(*a), platform="tpu"))
    X, y = table(2100, 150)
    model = jaxsvm.fit(X, y, C=0.01)
    assert re.search("on tpu: [^,]* in float32", model.plan)
    assert_proven(model, X, y, C=0.01)


@pytest.mark.slow
def test_timestamps_beside_sparse_rows_are_proven():
    words, y = documents(300, 600, 4)
    stamps = np.random.default_rng(0).normal(1e12, 1e11, (300, 1))
    with as_on_a_gpu():
        model = jaxsvm.fit(scipy.sparse.hstack([words, stamps]), y, multiclass="ovr", C=0.1)
    assert model.converged


@pytest.mark.slow
def test_the_chunks_of_a_search_share_the_gram_matrix_of_each_precision(monkeypatch, tmp_path):
    gram, built = Tiles.gram, []
    monkeypatch.setattr(Tiles, "gram", lambda *a: built.append(a[0].dtype.name) or gram(*a))
    X, y = table(600, 3)
    keywords = {"kernel": "rbf", "gamma": 0.05, "validation": (X, y), "checkpoint": tmp_path}
    with as_on_a_gpu():
        jaxsvm.grid_search(X, y, {"C": np.logspace(-1, 0, 32)}, **keywords)
    assert built == ["float32", "float64"]


@pytest.mark.slow
def test_errors_on_the_device_are_those_of_scikit_learn():
    rng = np.random.default_rng(0)
    X, grid = rng.normal(size=(600, 3)), {"C": [0.1, 1, 10]}
    y = 1000 + np.sin(X).sum(axis=1) + 0.1 * rng.normal(size=len(X))
    scoring, kernel = ["r2", "neg_mean_squared_error", "neg_mean_absolute_error"], {"gamma": 0.5}
    with as_on_a_gpu():
        keywords = {"loss": "epsilon_insensitive", "kernel": "rbf", "tol": 1e-7, **kernel}
        search = jaxsvm.grid_search(X, y, grid, cv=KFold(2), scoring=scoring, **keywords)
    peer = GridSearchCV(SVR(tol=1e-7, **kernel), grid, cv=KFold(2), scoring=scoring, refit=False)
    expected = peer.fit(X, y).cv_results_
    for name in scoring:
        assert_allclose(search.results[name], expected[f"mean_test_{name}"], 1e-3)


@pytest.mark.parametrize("used", [0, 1, 7, 8, 100])
def test_a_sum_on_the_support_reads_every_row_with_a_coefficient_and_few_others(used):
    rng = np.random.default_rng(used)
    X, coefficients = rng.normal(size=(100, 3)), rng.normal(size=(1, 100))
    coefficients[:, rng.permutation(100)[used:]] = 0
    expected = coefficients @ X
    X[:-1][coefficients[0, :-1] == 0] = np.nan  # the last row pads
    found = jax.jit(SupportRows.adjoint)(SupportRows(X), coefficients)
    assert_allclose(found, expected, rtol=1e-5, atol=1e-5)


def test_a_large_model_is_solved_on_its_support(monkeypatch):
    monkeypatch.setattr("jaxsvm._train.plan.SUPPORT_ENTRIES", 0)
    X, y = table(2100, 4)
    with as_on_a_gpu() as counts:
        model = jaxsvm.fit(X, y, kernel="rbf", gamma=0.1)
    assert all("SupportGram" in str(program._description) for program, *_ in counts.solvers)
    assert model.converged
    peer = SVC(gamma=0.1, tol=1e-6).fit(X, y)
    assert_allclose(model.decision_function(X), peer.decision_function(X), atol=0.03)


def test_long_rows_do_not_take_up_the_low_rank():
    """The steps are limited by the residual's largest eigenvalue, once each row is scaled."""
    X = documents(300, 400, 2)[0].toarray().astype(np.float32)
    X[range(10), range(390, 400)] = 1000  # each repeats a word of its own
    low_rank = jax.jit(LowRank.of, static_argnums=1)(Dense(X), 8)
    scales = np.sqrt(np.asarray(low_rank.step_sizes, float))[:, None]
    rows, factor = X * scales, np.asarray(low_rank.factor.matrix) * scales
    least_possible = np.linalg.eigvalsh(rows @ rows.T)[-9]
    assert np.linalg.eigvalsh(rows @ rows.T - factor @ factor.T)[-1] < 4 * least_possible


def card(kind="", **memory):
    return SimpleNamespace(device_kind=kind, process_index=0, memory_stats=lambda: memory)


@pytest.mark.parametrize(
    ("kind", "fast"),
    [
        ("NVIDIA H100 80GB HBM3", True),
        ("NVIDIA H200", True),
        ("NVIDIA A100-SXM4-40GB", True),
        ("Tesla V100S-PCIE-32GB", True),
        ("NVIDIA RTX A1000", False),
        ("NVIDIA RTX A3000 Laptop GPU", False),
        ("NVIDIA GeForce RTX 4090", False),
        ("NVIDIA L40S", False),
    ],
)
def test_only_data_centre_cards_have_fast_float64(kind, fast):
    assert devices._has_fast_float64(card(kind)) == fast


def test_the_budget_is_what_the_fullest_card_has_free():
    cards = [card(bytes_limit=8e9, bytes_in_use=used) for used in (1e9, 6e9)]
    assert devices._capacity(cards) == pytest.approx(0.9 * 2e9)
