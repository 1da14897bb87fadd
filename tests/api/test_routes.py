"""Two routes to one answer, on seeded tables across models, scalings and numbers of classes."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from jax.experimental.sparse import BCOO, BCSR
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array

import jaxsvm
from jaxsvm import estimators


def cauchy(x, z):
    return 1 / (1 + ((x - z) ** 2).sum())


CLASSIFIERS = {
    "linear": {},
    "rbf": {"kernel": "rbf"},
    "poly": {"kernel": "poly"},
    "sigmoid": {"kernel": "sigmoid", "gamma": 0.01},
    "function": {"kernel": cauchy},
    "balanced": {"multiclass": "ovr", "class_weight": "balanced", "loss": "squared_hinge"},
    "no intercept": {"fit_intercept": False},
    "elastic net": {"penalty": "elastic_net"},
    "nu": {"kernel": "rbf", "nu": 0.4},
}
OTHERS = {
    "linear regression": {"loss": "squared_epsilon_insensitive"},
    "rbf regression": {"kernel": "rbf", "loss": "epsilon_insensitive"},
    "one-class": {"kernel": "rbf", "loss": "one_class", "nu": 0.3},
}
SCALES = [None, "standard", "minmax"]
CASES = [
    (name, scale, [2, 3, "labels"][(i + j) % 3], (i + j) % 2 == 1)
    for (i, name), (j, scale) in itertools.product(enumerate(CLASSIFIERS), enumerate(SCALES))
] + list(itertools.product(OTHERS, SCALES, [0], [False]))
"""Each model meets each scaling and each kind of y, and comes with and without probabilities."""
QUICK = [("linear", "standard", 3, True), ("rbf", "minmax", 2, True)]


class Case(NamedTuple):
    X: np.ndarray
    y: np.ndarray | None
    later: np.ndarray
    weight: np.ndarray
    keywords: dict

    def fit(self, X=None, y=None, **changes):
        X, y = self.X if X is None else X, self.y if y is None else y
        return jaxsvm.fit(X, y, **self.keywords | changes)


@pytest.fixture(
    scope="module",
    params=[pytest.param(one, marks=[] if one in QUICK else pytest.mark.slow) for one in CASES],
    ids=str,
)
def case(request):
    """Float32 numbers with zeros. Where they will be scaled, they have odd units and a year."""
    name, scale, classes, probability = request.param
    rng = np.random.default_rng(CASES.index(request.param))
    y = rng.permutation(70) % (2 if classes == 2 else 3)
    X = (rng.normal(size=(70, 4)) + 2 * np.eye(4)[y]) * (rng.random((70, 4)) < 0.8)
    if scale:
        X = X * 10.0 ** rng.integers(-4, 5, 4)
        X[:, 3] = rng.integers(1990, 2020, 70)
    X = X.astype(np.float32).astype(np.float64)
    if classes == "labels":
        y = np.c_[y == 0, y < 2]
    keywords = {"scale": scale, "probability": probability, "tol": 1e-9}
    keywords |= (CLASSIFIERS | OTHERS)[name]
    y = None if name == "one-class" else y[:60]
    return Case(X[:60], y, X[60:], rng.integers(0, 3, 60), keywords)


def answers(model, X):
    """Return the raw scores, and beside them any probabilities."""
    proba = [] if model.calibration is None else [model.predict_proba(X)]
    return jnp.hstack([model.outputs(X), *proba])


def assert_same(found, expected):
    assert_allclose(found, expected, atol=1e-3, equal_nan=False)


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
        return frame(dict(zip("abcd", X.T, strict=False)))

    y = None if case.y is None else column(case.y) if case.y.ndim == 1 else named(case.y)
    model = case.fit(named(case.X), y, sample_weight=column(case.weight))
    plain = case.fit(sample_weight=case.weight)
    assert model.feature_names == tuple("abcd")
    assert_array_equal(model.classes, plain.classes, strict=True)
    assert_same(answers(model, named(case.later)), answers(plain, case.later))


@pytest.mark.filterwarnings("error:X .* feature names")
@pytest.mark.parametrize(
    "fit",
    [
        estimators.SVC().fit,
        estimators.LinearSVC().fit,
        estimators.GridSearchCV(estimators.SVC(), {"C": [1]}, cv=2).fit,
        pytest.param(estimators.LinearSVR().fit, marks=pytest.mark.slow),
        pytest.param(estimators.SVCCV({"C": [1]}, cv=2).fit, marks=pytest.mark.slow),
        lambda X, y: jaxsvm.grid_search(X, y, {"C": [1]}, cv=2, scoring=own_score).best_model,
    ],
)
def test_a_record_batch_is_a_table(two, fit):
    batch, y = pa.record_batch({"a": two[0][:, 0], "b": two[0][:, 1]}), two[1]
    expected = fit(pa.table(batch), y).predict(pa.table(batch))
    fitted = fit(batch, y)
    assert_same(fitted.predict(batch), expected)
    with pytest.raises(ValueError, match=r"names|columns"):
        fitted.predict(batch.select(["b", "a"]))


def own_score(estimator, X, y):
    return estimator.score(X, y)


def test_float32_and_float64(case):
    single = case.fit(case.X.astype(np.float32))
    assert_same(answers(single, case.later.astype(np.float32)), answers(case.fit(), case.later))


@pytest.mark.parametrize(
    ("trained", "given"),
    [
        (np.asarray, np.asarray),
        (csr_array, BCOO.fromdense),
        pytest.param(np.asarray, BCSR.fromdense, marks=pytest.mark.slow),
        pytest.param(csr_array, np.asarray, marks=pytest.mark.slow),
    ],
    ids=["dense", "sparse", "dense then sparse", "sparse then dense"],
)
def test_inside_and_outside_jit(case, trained, given):
    model, rows = case.fit(trained(case.X)), given(case.later)
    found = jax.jit(lambda X: (answers(model, X), model.predict(X)))(rows)
    assert_same(found[0], answers(model, case.later))
    assert_same(found[1], model.predict(case.later))


def test_whole_weights_and_copies(case):
    rows = np.arange(60).repeat(case.weight)
    copies = case.fit(case.X[rows], None if case.y is None else case.y[rows])
    weighted = case.fit(sample_weight=case.weight)
    assert_same(answers(weighted, case.later), answers(copies, case.later))


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_weights_times_a_constant_with_C_adjusted(case, factor):
    """The losses with nu have no C. Scores of one class grow with the weights, as LIBSVM's do."""
    adjusted = {} if "nu" in case.keywords else {"C": 1 / factor}
    found = case.fit(sample_weight=factor * case.weight, **adjusted).outputs(case.later)
    expected = case.fit(sample_weight=case.weight).outputs(case.later)
    assert_same(found / (factor if case.y is None else 1), expected)
