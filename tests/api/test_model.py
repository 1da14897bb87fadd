"""The model that `fit` returns."""

import dataclasses
import itertools
import pickle
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import csr_array
from sklearn.metrics.pairwise import rbf_kernel

from jaxsvm import fit
from jaxsvm._core.kernels import Kernel
from jaxsvm._data.tiles import Tiles
from jaxsvm._runtime.devices import Placement


@pytest.mark.parametrize(
    ("classes", "multiclass", "outputs"), [(2, None, ()), (4, None, (4,)), (4, "ovo", (6,))]
)
def test_shapes(two, classes, multiclass, outputs):
    X, y = two[0], np.arange(60) % classes
    model = fit(X, y, multiclass=multiclass)
    assert model.weights.shape == (4, *outputs)
    assert model.bias.shape == outputs
    assert model.dual_coef.shape == (len(model.support), *outputs)
    assert model.decision_function(X).shape == ((60,) if classes == 2 else (60, classes))
    assert model.history[-1] == pytest.approx(model.objective, rel=1e-3)


def test_a_model_cannot_be_changed(two):
    model = fit(*two)
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.bias = 0
    with pytest.raises(ValueError, match="read-only"):
        model.weights[0] = 0


def test_a_model_does_not_share_the_callers_rows(two):
    X = two[0].copy()
    model = fit(X, two[1], kernel="rbf")
    X[:] = 0
    assert_allclose(model.support_vectors, two[0][model.support])


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_model_survives_pickle_and_jit(three, kernel):
    X, y = three
    model = fit(X, y, kernel=kernel)
    scores = model.decision_function(X)
    assert_array_equal(pickle.loads(pickle.dumps(model)).decision_function(X), scores)
    assert_allclose(jax.jit(lambda m, X: m.decision_function(X))(model, X), scores, atol=1e-5)
    assert_array_equal(jax.jit(model.predict)(X), model.predict(X))


def test_a_tpu_leaves_float64_to_the_host(two, monkeypatch):
    def on_a_tpu(*arguments):
        return dataclasses.replace(choose(*arguments), platform="tpu")

    def record(tiles, *arguments):
        devices.append(jax.default_device.value)
        return product(tiles, *arguments)

    model, choose, product, devices = fit(*two, kernel="rbf"), Placement.choose, Tiles.product, []
    monkeypatch.setattr(Placement, "choose", on_a_tpu)
    monkeypatch.setattr(Tiles, "product", record)
    gram = rbf_kernel(two[0], model.support_vectors, model.kernel.gamma)
    for double in (True, False):
        scores = dataclasses.replace(model, double=double).decision_function(two[0])
        assert_allclose(scores, gram @ model.dual_coef + model.bias, atol=1e-5)
    assert devices == [jax.devices("cpu")[0], None]


def test_the_slope_of_a_score_is_the_weights(two):
    model = fit(*two)
    slope = jax.grad(lambda x: model.decision_function(x[None])[0])(jnp.ones(4))
    assert_allclose(slope, model.weights, rtol=1e-6)


def test_a_score_of_zero_gives_a_real_class(two):
    model = dataclasses.replace(fit(two[0], 2 * two[1] - 1), bias=np.zeros(()))
    assert model.predict(np.zeros((1, 4))).tolist() == [-1]


def test_a_three_way_tie_goes_to_the_largest_decision(three):
    pairs = np.eye(4, 3)  # the scores of (0, 1), (0, 2) and (1, 2) are the first three features
    model = dataclasses.replace(fit(*three, multiclass="ovo"), weights=pairs, bias=np.zeros(3))
    cycles = np.array([[1, -5, 1, 0], [5, -1, 1, 0], [1, -1, 5, 0]])
    decisions = model.decision_function(cycles)
    assert (decisions.round() == 1).all()
    assert model.predict(cycles).tolist() == decisions.argmax(axis=1).tolist() == [0, 1, 2]


def test_the_repr_says_what_the_model_is(three):
    model = fit(*three, kernel="rbf")
    for part in ("rbf hinge", "3 classes (ovo)", f"{len(model.support)} support vectors", "gap"):
        assert part in repr(model)


def test_leaves_keep_their_names(two):
    paths = [jax.tree_util.keystr(path) for path, _ in jax.tree.leaves_with_path(fit(*two))]
    assert paths[:2] == [".weights", ".bias"]


@pytest.mark.parametrize("form", ["dense", "sparse", "precomputed"])
def test_many_classes_share_tiles_of_the_kernel(three, form):
    rng, vectors, classes = np.random.default_rng(0), 150, 40
    Z, X = rng.normal(size=(vectors, 4)), rng.normal(size=(300, 4))
    gram, given = rbf_kernel(X, Z, gamma=0.5), form == "precomputed"
    model = dataclasses.replace(
        fit(*three, kernel="rbf"),
        kernel=Kernel("precomputed") if given else Kernel("rbf", 0.5),
        support=np.arange(vectors),
        support_vectors=None if given else csr_array(Z) if form == "sparse" else Z,
        support_classes=rng.integers(1, classes, vectors),  # class 0 has none
        coefficients=rng.normal(size=(vectors, classes - 1)),
        bias=np.zeros(classes * (classes - 1) // 2),
        labels=tuple(range(classes)),
        n_features=vectors if given else 4,
        double=True,
    )
    assert_allclose(model.outputs(gram if given else X), gram @ model.dual_coef, atol=1e-12)


def test_one_vs_one_predicts_many_classes_in_blocks(three, monkeypatch):
    monkeypatch.setattr("jaxsvm._data.prediction.BLOCK_SCORES", 2**18)
    rng, pairs = np.random.default_rng(0), list(itertools.combinations(range(80), 2))
    model = dataclasses.replace(
        fit(*three, multiclass="ovo"),
        weights=rng.normal(size=(4, len(pairs))),
        bias=rng.normal(size=len(pairs)),
        labels=tuple(range(80)),
    )
    X = rng.normal(size=(3000, 4))
    tracemalloc.start()
    decisions = model.decision_function(X)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 8 * len(X) * len(pairs) / 4
    winners = np.where(model.outputs(X[-100:]) > 0, *np.transpose(pairs)[::-1])
    assert_array_equal(decisions[-100:].round(), [np.bincount(row, None, 80) for row in winners])
