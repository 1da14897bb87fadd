"""Sparse data gives the dense result."""

import tracemalloc

import numpy as np
import optax
import pytest
import scipy.sparse
from jax.experimental import sparse as jax_sparse
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_proven

from jaxsvm import Descent, DualAscent, fit, grid_search


def long_indices(X):
    X = scipy.sparse.csr_array(X)
    X.indices, X.indptr = X.indices.astype(np.int64), X.indptr.astype(np.int64)
    return X


def halves_stored_twice(X):
    X = scipy.sparse.coo_array(X)
    return scipy.sparse.coo_array((np.tile(X.data / 2, 2), np.tile(X.coords, 2)), X.shape)


def unsorted_with_duplicates(X):
    half = scipy.sparse.csr_array(np.hstack([X, X])[:, ::-1] / 2)
    columns = X.shape[1] - 1 - half.indices % X.shape[1]
    return scipy.sparse.csr_array((half.data, columns, half.indptr), X.shape)


def padded_bcoo(X):
    return jax_sparse.BCOO.fromdense(X, nse=X.size)


FORMATS = {
    name: getattr(scipy.sparse, name)
    for layout in ("bsr", "coo", "csc", "csr", "dia", "dok", "lil")
    for name in (f"{layout}_array", f"{layout}_matrix")
}
FORMATS |= {f"jax_{n}": getattr(jax_sparse, n).fromdense for n in ("BCSR", "COO", "CSC", "CSR")}
FORMATS |= {
    f.__name__: f
    for f in (long_indices, halves_stored_twice, unsorted_with_duplicates, padded_bcoo)
}


@pytest.fixture(scope="module")
def holes(two):
    """Dense rows with many zeros and some empty rows, exact in float32."""
    X = np.where(abs(two[0]) > 1, two[0], 0).astype(np.float32)
    X[:3] = X[-1] = 0
    return X, two[1]


@pytest.fixture(scope="module")
def text():
    """Wide rows that are too sparse to be worth making dense, in three classes."""
    X = scipy.sparse.random_array((60, 2000), density=0.004, rng=0).toarray()
    y = np.arange(60) % 3
    X[np.arange(60), y] += np.random.default_rng(0).random(60)
    X[:2] = 0
    return scipy.sparse.csr_array(X), y


@pytest.mark.parametrize("convert", FORMATS.values(), ids=FORMATS)
def test_every_format_gives_the_dense_model(holes, convert):
    X, y = holes
    dense, sparse = fit(X, y), fit(convert(X), y)
    assert_allclose(sparse.weights, dense.weights, atol=1e-6)
    assert_allclose(sparse.decision_function(convert(X)), dense.decision_function(X), atol=1e-5)


def test_the_callers_matrix_is_left_alone(holes):
    X = unsorted_with_duplicates(holes[0])
    before = [part.copy() for part in (X.data, X.indices, X.indptr)]
    fit(X, holes[1]).predict(X)
    for part, copy in zip((X.data, X.indices, X.indptr), before, strict=True):
        assert_array_equal(part, copy)


@pytest.mark.parametrize(
    "keywords",
    [{}, {"multiclass": "ovo"}, {"kernel": "rbf"}],
    ids=str,
)
def test_wide_rows_are_solved(text, keywords):
    X, y = text
    model = fit(X, y, **keywords)
    assert_proven(model, X, y, **keywords)
    assert_allclose(model.decision_function(X), model.decision_function(X.toarray()), atol=1e-5)


def test_a_lasso_on_wide_rows_is_solved(text):
    X, y = text[0][:, :300], text[1] == 0
    assert_proven(fit(X, y, penalty="l1"), X, y, penalty="l1")


def test_tall_rows_are_solved():
    X = scipy.sparse.random_array((1200, 280), density=0.005, rng=0)
    y = X @ np.random.default_rng(0).normal(size=280) > 0.05
    assert_proven(fit(X, y), X, y)


@pytest.mark.filterwarnings("ignore::jaxsvm.ConvergenceWarning")
@pytest.mark.parametrize(
    "solver",
    [
        Descent(optax.sgd, learning_rate=0.01, steps=50, batch_size=16),
        DualAscent(optax.sgd, learning_rate=0.05, steps=50),
    ],
    ids=str,
)
@pytest.mark.slow
def test_optax_solvers_take_the_same_steps(text, solver):
    X, y = text[0], text[1] == 0
    sparse, dense = fit(X, y, solver=solver), fit(X.toarray(), y, solver=solver)
    assert_allclose(sparse.weights, dense.weights, atol=1e-6)
    assert_allclose(sparse.history, dense.history, rtol=1e-5)


def test_a_search_gives_the_dense_scores(text):
    X, y = text[0], text[1] == 0
    sparse, dense = (grid_search(rows, y, {"C": [0.3, 3]}, cv=3) for rows in (X, X.toarray()))
    assert_allclose(sparse.fold_scores, dense.fold_scores)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_million_features_are_never_made_dense(kernel):
    X = scipy.sparse.random_array((3000, 10**6), density=1e-5, rng=0, format="csr")
    y = np.arange(60) % 2
    tracemalloc.start()
    try:
        predicted = fit(X[:60], y, C=100, kernel=kernel).predict(X)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert_array_equal(predicted[:60], y)
    assert peak < 4 * 60 * 10**6


def test_a_stored_nan_is_located(holes):
    X = holes[0].copy()
    X[7, 2] = np.nan
    with pytest.raises(ValueError, match="row 7, column 2"):
        fit(scipy.sparse.csc_array(X), holes[1])


def test_an_offset_on_a_full_column_moves_only_the_intercept():
    rng = np.random.default_rng(0)
    words = scipy.sparse.random_array((60, 2000), density=0.01, rng=rng)
    y, column = np.arange(60) % 2, rng.random((60, 1))
    near = fit(scipy.sparse.hstack([words, column]), y, tol=1e-8)
    # So large an intercept is itself rounded in each score, so only the default tol is provable.
    far = fit(scipy.sparse.hstack([words, column + 1.7e9]), y)
    np.testing.assert_allclose(far.weights, near.weights, atol=1e-3)


@pytest.mark.slow
def test_raw_columns_beside_many_one_hot_ones_converge():
    rng = np.random.default_rng(0)
    category, seconds = rng.integers(1100, size=4200), 1.7e9 + rng.uniform(0, 3e7, 4200)
    y = rng.normal(size=1100)[category] + (seconds - seconds.mean()) / 1e7 > rng.normal(size=4200)
    one_hot = scipy.sparse.csr_array((np.ones(4200), (np.arange(4200), category)))
    model = fit(scipy.sparse.hstack([one_hot, seconds[:, None]]), y)
    # In units of 1e5 seconds, the penalty on that column's weight is still negligible.
    tame = scipy.sparse.hstack([one_hot, (seconds[:, None] - seconds.mean()) / 1e5])
    assert model.converged
    assert model.objective == pytest.approx(fit(tame, y).objective, rel=2e-4)
