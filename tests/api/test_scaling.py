"""`scale=`, against scikit-learn's pipelines."""

import numpy as np
import pytest
import scipy.sparse
from numpy.testing import assert_allclose
from sklearn.model_selection import KFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import MinMaxScaler, StandardScaler
from sklearn.svm import SVC

import jaxsvm
from jaxsvm._api.scaling import learn_scaling, rescale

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
    X = np.c_[uneven[0], np.where(row_weights, 0.1, 7)]
    found = rescale(unit * X, *learn_scaling(unit * X, "standard", row_weights))
    copies = StandardScaler().fit(X[:, :4].repeat((2 * row_weights).astype(int), axis=0))
    assert_allclose(found, np.c_[copies.transform(X[:, :4]), np.zeros(60)], atol=1e-9)


@pytest.mark.parametrize("scale", SCALERS)
def test_sparse_rows_get_the_same_factors_and_no_shift(uneven, row_weights, scale):
    X = uneven[0] * (uneven[0] > [0, 0, 0, 0])
    sparse = scipy.sparse.csr_array(X)
    shift, factor = learn_scaling(sparse, scale, row_weights)
    assert_allclose(factor, learn_scaling(X, scale, row_weights)[1])
    assert_allclose(rescale(sparse, shift, factor).toarray(), X * factor)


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
