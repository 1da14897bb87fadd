"""`scale=`, against scikit-learn's pipelines."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC

import jaxsvm

RBF = {"kernel": "rbf", "tol": 1e-9}
SCALERS = {"standard": StandardScaler(), "minmax": MinMaxScaler((-1, 1))}


@pytest.fixture
def uneven(two):
    """Features in very different units, with an outlier that a leak would show."""
    X = two[0] * [1e-3, 1, 50, 1e4] + [0, 100, 0, -1e6]
    X[0, 2] = 1000
    return X, two[1]


@pytest.mark.parametrize("scale", SCALERS)
def test_each_fold_learns_its_own_scaling_and_gamma(uneven, scale):
    X, y = uneven
    search = jaxsvm.grid_search(X, y, {"C": [2]}, cv=KFold(3), scale=scale, **RBF)
    peer = make_pipeline(SCALERS[scale], SVC(C=2, **RBF))
    held_out = cross_val_predict(peer, X, y, cv=KFold(3), method="decision_function")
    assert_allclose(search.out_of_fold, held_out, atol=1e-4)
    expected = peer.fit(X, y).decision_function(X)
    assert_allclose(search.best_model.decision_function(X), expected, atol=1e-4)


def test_a_validation_set_is_scaled_by_the_training_rows(uneven):
    X, y = uneven
    keywords = {"scale": "standard", "probability": True, **RBF}
    search = jaxsvm.grid_search(X[20:], y[20:], {"C": [1]}, validation=(X[:20], y[:20]), **keywords)
    peer = make_pipeline(StandardScaler(), SVC(**RBF)).fit(X[20:], y[20:])
    assert_allclose(search.out_of_fold, peer.decision_function(X[:20]), atol=1e-4)
    alone = jaxsvm.fit(peer[0].transform(X[20:]), y[20:], probability=True, **RBF)
    expected = alone.predict_proba(peer[0].transform(X))
    assert_allclose(search.best_model.predict_proba(X), expected, atol=1e-4)


@pytest.mark.parametrize("unit", [1e-200, 1, 1e200])
def test_weights_count_as_copies_in_any_unit(uneven, row_weights, unit):
    X = np.c_[uneven[0][:, :3], np.where(row_weights, 0.1, 7)]
    model = jaxsvm.fit(unit * X, uneven[1], sample_weight=row_weights, scale="standard")
    shift, factor = model.scaling
    copies = StandardScaler().fit(X[:, :3].repeat((2 * row_weights).astype(int), axis=0))
    expected = np.c_[copies.transform(X[:, :3]), np.zeros(60)]
    assert_allclose((unit * X - shift) * factor, expected, atol=1e-9)


ODD = np.arange(60) % 2
SINGLE = np.float32(0.3) + ODD * np.spacing(np.float32(0.3))
CONSTANT = {
    "a sum": np.where(ODD, 0.3, 0.1 + 0.2),
    "in other units": -1e30 * np.where(ODD, 0.3, 0.1 + 0.2),
    "even steps": np.diff(np.linspace(0, 6, 61)),
    "a difference": np.where(ODD, 0, 0.1 + 0.2 - 0.3),
    "float32": SINGLE.astype(np.float32),
    "widened float32": SINGLE.astype(np.float64),
    "both precisions": np.where(ODD, 0.3, float(np.float32(0.3))),
}
VARIED = {
    "milliseconds": 1.7e12 + 10 * ODD,
    "tiny units": 1e-20 * ODD,
    "dates": 20240102.0 + 2 * ODD,
    "Julian days": 2460000.5 + ODD,
    "halves": 1e6 + ODD / 2,
    "float32 counts": (1e7 + ODD).astype(np.float32),
    "float32 degrees": (48.85 + 1e-3 * ODD).astype(np.float32),
}


@pytest.mark.parametrize("form", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("scale", SCALERS)
@pytest.mark.parametrize("name", CONSTANT | VARIED)
def test_a_feature_that_varies_only_by_rounding_is_constant(two, name, scale, form):
    column = (CONSTANT | VARIED)[name]
    X = np.c_[two[0][:, :3].astype(column.dtype), column]
    model = jaxsvm.fit(form(X), two[1], scale=scale)
    later = X + 10 * np.eye(4)[3]
    ignored = np.allclose(model.decision_function(later), model.decision_function(X))
    assert ignored == (name in CONSTANT)


@pytest.mark.parametrize("scale", SCALERS)
def test_sparse_rows_stay_sparse_and_give_the_dense_model(uneven, scale):
    X, y = uneven[0] * (uneven[0] > [0, 0, 0, -np.inf]), uneven[1]
    dense = jaxsvm.grid_search(X, y, {"C": [2]}, cv=KFold(3), scale=scale, **RBF)
    rows = scipy.sparse.csr_array(X)
    sparse = jaxsvm.grid_search(rows, y, {"C": [2]}, cv=KFold(3), scale=scale, **RBF)
    assert sparse.best_model.kernel.gamma == pytest.approx(dense.best_model.kernel.gamma)
    assert_allclose(sparse.out_of_fold, dense.out_of_fold, atol=1e-4)
    assert not sparse.best_model.scaling[0].any()


def test_gamma_is_that_of_dense_rows_far_from_the_origin(two):
    model = jaxsvm.fit(scipy.sparse.csr_array(two[0] + 1e9), two[1], **RBF)
    assert model.kernel.gamma == pytest.approx(1 / (4 * two[0].var()))


@pytest.mark.parametrize(
    "keywords", [{"kernel": "poly"}, {"fit_intercept": False}, {"loss": "one_class"}], ids=str
)
def test_wide_sparse_rows_are_refused_where_the_model_needs_their_shift(two, keywords):
    X = scipy.sparse.random_array((60, 5000), density=0.01, rng=0)
    with pytest.raises(ValueError, match=r"depends on that shift.*MaxAbsScaler"):
        jaxsvm.fit(X, two[1], scale="standard", **keywords)


def test_a_memory_map_is_scaled_without_a_copy(tmp_path):
    X = np.lib.format.open_memmap(tmp_path / "X.npy", "w+", np.float32, (40_000, 250))
    X[::2] = 1
    tracemalloc.start()
    with pytest.raises(MemoryError, match="the budget is 40"):
        jaxsvm.fit(X, X[:, 0], scale="standard", memory=4e7)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 4e7


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_rows_that_are_scaled_as_they_are_read_give_the_same_model(uneven, kernel, monkeypatch):
    monkeypatch.setattr("jaxsvm._api.scaling.BLOCK_ENTRIES", 0)
    model = jaxsvm.fit(*uneven, scale="standard", kernel=kernel, tol=1e-9)
    peer = make_pipeline(StandardScaler(), SVC(kernel=kernel, tol=1e-9)).fit(*uneven)
    expected = peer.decision_function(uneven[0])
    assert_allclose(model.decision_function(uneven[0]), expected, atol=1e-4)


def test_a_checkpoint_knows_the_scaling(two, tmp_path):
    jaxsvm.grid_search(*two, {"C": [1]}, cv=2, scale="minmax", checkpoint=tmp_path, **RBF)
    with pytest.raises(ValueError, match="other keywords"):
        jaxsvm.grid_search(*two, {"C": [1]}, cv=2, scale="standard", checkpoint=tmp_path, **RBF)


def test_refusals(two):
    X, y = two
    with pytest.raises(ValueError, match="scale must be one of"):
        jaxsvm.fit(X, y, scale=True)
    with pytest.raises(ValueError, match="precomputed"):
        jaxsvm.grid_search(X @ X.T, y, {"C": [1]}, kernel="precomputed", scale="minmax")
    with pytest.raises(ValueError, match="'scale'"):
        jaxsvm.solve(X, y, scale="minmax")
