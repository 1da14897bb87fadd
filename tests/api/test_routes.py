"""Two routes to one answer, on seeded tables across kernels, scalings and numbers of classes."""

import itertools
from typing import NamedTuple

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from jax.experimental.sparse import BCOO
from numpy.testing import assert_allclose
from scipy.sparse import csr_array

import jaxsvm

SETTINGS = list(itertools.product(["linear", "rbf", "poly"], [None, "standard", "minmax"], [2, 3]))


class Case(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    later: np.ndarray
    weight: np.ndarray
    keywords: dict

    def fit(self, X=None, y=None, **changes):
        X, y = self.X if X is None else X, self.y if y is None else y
        return jaxsvm.fit(X, y, **self.keywords | changes)


@pytest.fixture(scope="module", params=range(len(SETTINGS)), ids=lambda seed: str(SETTINGS[seed]))
def case(request):
    """Float32 rows with zeros. Where they will be scaled, they have odd units and a year."""
    seed, (kernel, scale, classes) = request.param, SETTINGS[request.param]
    rng = np.random.default_rng(seed)
    y = rng.permutation(70) % classes
    X = (rng.normal(size=(70, 4)) + 2 * np.eye(4)[y]) * (rng.random((70, 4)) < 0.8)
    if scale:
        X = X * 10.0 ** rng.integers(-4, 5, 4)
        X[:, 3] = rng.integers(1990, 2020, 70)
    X = X.astype(np.float32).astype(np.float64)
    keywords = {"kernel": kernel, "scale": scale, "probability": seed % 4 in (1, 2), "tol": 1e-10}
    return Case(X[:60], y[:60], X[60:], rng.integers(0, 3, 60), keywords)


def answers(model, X):
    """Return the raw scores, and beside them any probabilities."""
    proba = [] if model.calibration is None else [model.predict_proba(X)]
    return jax.numpy.hstack([model.outputs(X), *proba])


def assert_same(found, expected):
    assert_allclose(found, expected, atol=1e-3)


def test_dense_and_sparse_rows(case):
    dense, sparse = case.fit(), case.fit(csr_array(case.X))
    for model, form in itertools.product([dense, sparse], [np.asarray, csr_array]):
        assert_same(answers(model, form(case.later)), answers(dense, case.later))


@pytest.mark.parametrize(
    ("frame", "column"),
    [(pd.DataFrame, pd.Series), (pl.DataFrame, pl.Series), (pa.table, pa.array)],
    ids=["pandas", "polars", "arrow"],
)
def test_arrays_and_frames(case, frame, column):
    def named(X):
        return frame(dict(zip("abcd", X.T, strict=True)))

    labels = np.take(["x", "y", "z"], case.y)
    model = case.fit(named(case.X), column(labels), sample_weight=column(case.weight))
    assert (model.feature_names, model.labels) == (tuple("abcd"), tuple(np.unique(labels)))
    expected = answers(case.fit(sample_weight=case.weight), case.later)
    assert_same(answers(model, named(case.later)), expected)


def test_float32_and_float64(case):
    single = case.fit(case.X.astype(np.float32))
    assert_same(answers(single, case.later.astype(np.float32)), answers(case.fit(), case.later))


def test_inside_and_outside_jit(case):
    model = case.fit(csr_array(case.X) if case.keywords["probability"] else case.X)

    @jax.jit
    def inside(X):
        return answers(
            model, X if case.keywords["kernel"] != "linear" else BCOO.fromdense(X, nse=40)
        )

    assert_same(inside(case.later), answers(model, case.later))


def test_whole_weights_and_copies(case):
    copies = case.fit(case.X.repeat(case.weight, axis=0), case.y.repeat(case.weight))
    assert_same(case.fit(sample_weight=case.weight).outputs(case.later), copies.outputs(case.later))


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_weights_times_a_constant_with_C_adjusted(case, factor):
    model = case.fit(sample_weight=factor * case.weight, C=1 / factor)
    assert_same(model.outputs(case.later), case.fit(sample_weight=case.weight).outputs(case.later))
