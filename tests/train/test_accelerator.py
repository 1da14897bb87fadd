"""What a GPU's plan spends, as counts on whatever device there is."""

from types import SimpleNamespace

import jax
import numpy as np
import pytest
from counts import as_on_a_gpu, documents
from numpy.testing import assert_allclose
from sklearn.svm import SVC

import jaxsvm
from jaxsvm._core.operators import Dense
from jaxsvm._runtime import devices
from jaxsvm._solvers.lagrangian.low_rank import LowRank


def margin(y_true, y_score):
    return y_score.std()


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
