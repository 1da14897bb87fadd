"""A fitted model inside `jit`, `grad` and `vmap`."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental.sparse import BCOO
from numpy.testing import assert_allclose
from scipy.sparse import csr_array
from sklearn.metrics.pairwise import rbf_kernel

import jaxsvm

scores_of = jax.jit(lambda model, X: model.decision_function(X))


@pytest.fixture(scope="module")
def cancelling(two):
    """Float32 rows, a model whose largest coefficients all but cancel, and its terms."""
    X, y = two[0].astype(np.float32), two[1]
    X[y.argmax()] = X[y.argmin()] + 1e-3
    model = jaxsvm.fit(X, y, kernel="rbf", C=1e7, gamma=1)
    vectors = model.support_vectors.astype(float)
    return X, model, rbf_kernel(X.astype(float), vectors, gamma=1) * model.dual_coef


def test_sums_that_cancel_keep_float64(cancelling):
    X, model, terms = cancelling
    expected = terms.sum(axis=1) + model.bias
    assert_allclose(jax.jit(model.decision_function)(X), expected, atol=1e-5)
    assert_allclose(jax.vmap(model.decision_function)(X[:, None])[:, 0], expected, atol=1e-5)
    assert_allclose(jax.jit(model.decision_function)(BCOO.fromdense(X)), expected, atol=1e-5)
    with jax.enable_x64(True):
        assert_allclose(scores_of(model, X), expected, atol=1e-5)


def test_their_derivatives_keep_it_too(cancelling):
    X, model, terms = cancelling
    towards = model.support_vectors - X[0].astype(float)

    def score(x):
        return model.decision_function(x[None])[0]

    rate = 2 * model.kernel.gamma
    assert_allclose(jax.jit(jax.grad(score))(X[0]), rate * terms[0] @ towards, atol=1e-5)
    curvature = rate**2 * (terms[0] * towards.T) @ towards - rate * terms[0].sum() * np.eye(4)
    assert_allclose(jax.jit(jax.hessian(score))(X[0]), curvature, atol=1e-5)


@pytest.mark.parametrize("format", ["safetensors", "libsvm"])
def test_a_rounded_model_that_needs_float64_is_refused(cancelling, two, tmp_path, format):
    X, model, _ = cancelling
    jaxsvm.save(plain := jaxsvm.fit(*two, kernel="rbf"), tmp_path / "model", format=format)
    loaded = jaxsvm.load(tmp_path / "model")
    assert_allclose(scores_of(loaded, two[0]), plain.decision_function(two[0]), atol=1e-5)
    jaxsvm.save(model, tmp_path / "model", format=format)
    with pytest.raises(ValueError, match=r"jax\.enable_x64"):
        scores_of(jaxsvm.load(tmp_path / "model"), X)
    with pytest.raises(ValueError, match=r"jax\.enable_x64"):
        jax.device_put(model).predict(X)


@pytest.mark.parametrize(
    "keywords", [{}, {"scale": "standard"}, {"kernel": "rbf", "scale": "minmax"}], ids=str
)
def test_rows_far_from_the_origin_keep_float64(two, keywords):
    X = (two[0] + 1e6).astype(np.float32)
    model = jaxsvm.fit(X, two[1], **keywords)
    assert_allclose(jax.jit(model.decision_function)(X), model.decision_function(X), atol=1e-5)
    with pytest.raises(ValueError, match=r"jax\.enable_x64"):
        scores_of(model, X)


@pytest.mark.parametrize("keywords", [{}, {"scale": "standard"}, {"kernel": "rbf"}], ids=str)
def test_shapes_are_checked(two, keywords):
    model = jaxsvm.fit(*two, **keywords)
    with pytest.raises(ValueError, match="X has 1 features, but the model has 4"):
        jax.jit(model.predict)(two[0][:, :1])
    with pytest.raises(ValueError, match=r"shape \(rows, features\)"):
        scores_of(model, two[0][0])


def test_the_width_of_a_precomputed_kernel_is_checked(two):
    gram = rbf_kernel(two[0])
    with pytest.raises(ValueError, match="X has 10 features, but the model has 60"):
        scores_of(jaxsvm.fit(gram, two[1], kernel="precomputed"), gram[:, :10])


@pytest.mark.parametrize(
    ("labels", "message"), [([0, 2**32], "enable_x64"), (["a", "b"], "labels")]
)
def test_labels_that_jax_cannot_hold_are_refused(two, labels, message):
    model = jaxsvm.fit(two[0], np.take(labels, two[1]))
    with pytest.raises(ValueError, match=message):
        jax.jit(model.predict)(two[0])


@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_the_slope_in_the_weights_is_the_rows(two, form):
    model, X = jaxsvm.fit(*two), form(two[0])
    slope = jax.grad(lambda w: replace(model, weights=w).decision_function(X).sum())(jnp.ones(4))
    assert_allclose(slope, two[0].sum(axis=0), rtol=1e-5)


@pytest.mark.parametrize("to_numpy", [False, True])
def test_a_pinned_tensor_needs_no_gpu(two, to_numpy):
    class Pinned:
        def __dlpack_device__(self):
            return 3, 0

        def __dlpack__(self, **options):
            return two[0].copy().__dlpack__(**options)

    if to_numpy:
        Pinned.__array__ = lambda self, dtype=None, copy=None: two[0]
    expected = jaxsvm.fit(*two).decision_function(two[0])
    assert_allclose(jaxsvm.fit(Pinned(), two[1]).decision_function(Pinned()), expected)


def test_known_rows_can_be_scored_while_tracing(two):
    model, X = jaxsvm.fit(*two, kernel="rbf"), jnp.asarray(two[0])
    doubled = jax.jit(lambda factor: factor * model.decision_function(X))(2.0)
    assert_allclose(doubled, 2 * model.decision_function(X), atol=1e-5)
