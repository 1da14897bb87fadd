import json
import os
import pickle
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import scipy.sparse

import jaxsvm
from jaxsvm._io import models as storage
from jaxsvm._runtime import files

RNG = np.random.default_rng(0)
X = RNG.normal(size=(48, 4))
TWO, THREE = (X[:, 0] + X[:, 1] > 0).astype(int), np.digitize(X[:, 0], [-0.5, 0.5])
WIDE = scipy.sparse.random_array((48, 600), density=0.02, rng=RNG, format="csr")
VERSION_1 = Path(__file__).parents[1] / "models" / "version-1.safetensors"


def cauchy(x, z):
    return 1 / (1 + jnp.sum((x - z) ** 2))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


def assert_same(loaded, model, rows):
    assert jax.tree.structure(loaded) == jax.tree.structure(model)
    for ours, theirs in zip(jax.tree.leaves(loaded), jax.tree.leaves(model), strict=True):
        if scipy.sparse.issparse(theirs):
            ours, theirs = ours.toarray(), theirs.toarray()
        np.testing.assert_array_equal(ours, theirs, strict=True)
    np.testing.assert_array_equal(loaded.outputs(rows), model.outputs(rows), strict=True)
    np.testing.assert_array_equal(loaded.predict(rows), model.predict(rows), strict=True)
    if model.calibration is not None:
        np.testing.assert_array_equal(loaded.predict_proba(rows), model.predict_proba(rows))
    assert repr(loaded) == repr(model)


@pytest.mark.parametrize(
    ("rows", "y", "keywords"),
    [
        pytest.param(pd.DataFrame(X, columns=list("abcé")), TWO, {}, id="named columns"),
        pytest.param(X, THREE, {}, id="weston-watkins"),
        pytest.param(X, THREE, {"multiclass": "ovr"}, id="ovr"),
        pytest.param(X, np.digitize(X[:, 0], [-0.7, 0, 0.7]), {"kernel": "rbf"}, id="ovo"),
        pytest.param(X, TWO, {"kernel": "poly", "degree": 2, "coef0": 1}, id="poly"),
        pytest.param(X @ X.T, TWO, {"kernel": "precomputed"}, id="precomputed"),
        pytest.param(WIDE, TWO, {"kernel": "rbf"}, id="sparse support vectors"),
        pytest.param(X, X[:, 0], {"loss": "epsilon_insensitive"}, id="regression"),
        pytest.param(
            X, np.ones(48), {"loss": "epsilon_insensitive", "kernel": "rbf"}, id="no support"
        ),
        pytest.param(X, None, {"loss": "one_class", "kernel": "rbf"}, id="one class"),
    ],
)
def test_every_kind_of_model_returns(path, rows, y, keywords):
    model = jaxsvm.fit(rows, y, **keywords)
    jaxsvm.save(model, path)
    assert_same(jaxsvm.load(path), model, rows)


@pytest.mark.parametrize("probability", [False, True])
@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("kernel", ["linear", "rbf", "poly", "sigmoid", "precomputed"])
def test_results_are_the_same_after_save_load_and_pickle(path, kernel, classes, probability):
    rng = np.random.default_rng(classes)
    labels = rng.permutation(["c", "b", "a"])[np.arange(48) % classes]
    for scale in [None] if kernel == "precomputed" else [None, "standard", "minmax"]:
        rows, new = rng.normal(size=(2, 48, 4)) + np.eye(4)[np.arange(48) % classes]
        if kernel == "precomputed":
            rows, new = rows @ rows.T, new @ rows.T
        model = jaxsvm.fit(rows, labels, kernel=kernel, scale=scale, probability=probability)
        jaxsvm.save(model, path)
        loaded = jaxsvm.load(path)
        assert_same(loaded, model, new)
        for used in model, loaded:
            assert_same(pickle.loads(pickle.dumps(used)), model, new)


@pytest.mark.parametrize(
    "labels",
    [
        [False, True],
        [2**62 + 1, 2**62 + 2],
        [2**70, 2**70 + 1],
        np.array([3, 200], np.uint8),
        np.array([0.1, 0.7], np.float32),
        ["007", "né\n=1+1"],
        [b"a", b"bc"],
        np.array(["2020-01-01", "2021-06-30"], "M8[D]"),
    ],
    ids=lambda labels: str(np.asarray(labels).dtype),
)
def test_labels_return_with_their_type(path, labels):
    model = jaxsvm.fit(X, np.asarray(labels)[TWO])
    jaxsvm.save(model, path)
    assert_same(jaxsvm.load(path), model, X)
    np.testing.assert_array_equal(jaxsvm.load(path).classes, np.asarray(labels), strict=True)


def test_strided_arrays_scaling_and_notes_return(path):
    scaling = np.arange(8.0)[::2], np.arange(1.0, 5.0)[::-1]
    model = replace(jaxsvm.fit(X, THREE), scaling=scaling, notes=(("target", "kind"),))
    model = replace(model, weights=np.asfortranarray(model.weights))
    jaxsvm.save(model, path)
    assert_same(jaxsvm.load(path), model, X)


def test_a_kernel_function_is_asked_for_and_recognised(path):
    model = jaxsvm.fit(X, TWO, kernel=cauchy)
    jaxsvm.save(model, path)
    with pytest.raises(ValueError, match=r"'cauchy'.*kernel="):
        jaxsvm.load(path)
    assert_same(jaxsvm.load(path, kernel=cauchy), model, X)
    with pytest.raises(ValueError, match=r"'cauchy'.*other values"):
        jaxsvm.load(path, kernel=lambda x, z: cauchy(1.01 * x, 1.01 * z))
    with pytest.raises(ValueError, match="needs no kernel"):
        jaxsvm.load(VERSION_1, kernel=cauchy)

    arrays, facts = files.read_arrays(path, storage.FORMAT, 2)
    del arrays["kernel_sample"]  # as jaxsvm 0.2 wrote it
    files.write_arrays(path, storage.FORMAT, 2, arrays, facts)
    assert_same(jaxsvm.load(path, kernel=cauchy), model, X)


def test_a_file_of_version_1_still_loads():
    """It holds the RBF model of two points, whose decision function has a closed form."""
    model, rows = jaxsvm.load(VERSION_1), np.array([[10.0, 0.0], [11.0, 1.0], [14.0, 0.0]])
    scaled = (rows - [12, 0]) * [0.5, 1]
    near = [np.exp(-0.5 * np.sum((scaled - [x, 0]) ** 2, axis=1)) for x in (-1, 1)]
    expected = (near[1] - near[0]) / (1 - np.exp(-2))
    np.testing.assert_allclose(model.decision_function(rows), expected, atol=1e-3)
    assert model.predict(rows).tolist() == ["left", "left", "right"]
    assert (model.feature_names, model.notes) == (("x", "y"), (("target", "side"),))


def test_every_cut_is_refused(path):
    whole = VERSION_1.read_bytes()
    for length in range(0, len(whole), 7):
        path.write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"model\.safetensors is cut short"):
            jaxsvm.load(path)


def test_no_flipped_bit_goes_unnoticed(path):
    whole = VERSION_1.read_bytes()
    for place in range(len(whole)):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        with pytest.raises(ValueError, match=r"model\.safetensors"):
            jaxsvm.load(path)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pickle.dumps({"weights": [1.0]}), r"is not a jaxsvm model\. The formats"),
        (safetensors.numpy.save({"weights": np.ones(2)}), "but not a jaxsvm model"),
        (safetensors.numpy.save({}, {"format": "jaxsvm model", "version": "99"}), "99.*upgrade"),
    ],
    ids=["pickle", "foreign", "newer"],
)
def test_other_files_are_refused(path, content, message):
    path.write_bytes(content)
    with pytest.raises(ValueError, match=f"{message}.*safetensors.*LIBSVM and LIBLINEAR"):
        jaxsvm.load(path)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bias": np.zeros(3)}, "bias has shape"),
        ({"bias": np.array(np.nan)}, "bias holds NaN"),
        ({"dual_coef": None}, "dual_coef has shape None"),
        ({"shift": np.zeros(1)}, "shift has shape"),
        ({"factor": None}, "lacks 'factor'"),
        ({"support_vectors": np.zeros((2, 3))}, "support_vectors has shape"),
        ({"support": np.array([-1, 0])}, "row numbers"),
        ({"gamma": np.array(-1.0)}, "gamma must be"),
        ({"labels": ["right", "left"]}, "not sorted"),
        ({"labels": ["a", "b", "c"]}, "3 labels"),
        ({"loss": "logistic"}, "loss must be"),
        ({"kernel": {"kind": "laplacian", "degree": 3}}, "kernel must be"),
        ({"feature_names": ["x"]}, "1 names for 2"),
    ],
)
def test_parts_that_do_not_fit_are_refused(path, change, message):
    arrays, facts = files.read_arrays(VERSION_1, storage.FORMAT, 1)
    (facts if change.keys() <= facts.keys() else arrays).update(change)
    arrays = {name: array for name, array in arrays.items() if array is not None}
    files.write_arrays(path, storage.FORMAT, 1, arrays, facts)
    with pytest.raises(ValueError, match=f"not a valid model.*{message}"):
        jaxsvm.load(path)


def test_the_file_is_plain_safetensors(path):
    model = jaxsvm.fit(X, THREE)
    jaxsvm.save(model, path)
    with safetensors.safe_open(path, "numpy") as file:
        scores = X @ file.get_tensor("weights") + file.get_tensor("bias")
        labels = np.array(json.loads(file.metadata()["facts"])["labels"])
    np.testing.assert_array_equal(labels[scores.argmax(axis=1)], model.predict(X))


def test_a_failed_save_leaves_the_old_file_and_no_other(path, monkeypatch):
    def full(descriptor):
        raise OSError(28, "No space left on device")

    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*model\.safetensors"):
        jaxsvm.save(jaxsvm.load(VERSION_1), path)
    assert [file.read_bytes() for file in path.parent.iterdir()] == [b"old"]


def test_a_killed_write_leaves_the_old_file(path):
    path.write_bytes(b"old")
    script = (
        "import os, sys; from jaxsvm._runtime.files import write_whole;"
        "os.fsync = lambda _: os.kill(os.getpid(), 9); write_whole(sys.argv[1], b'new')"
    )
    assert subprocess.run([sys.executable, "-c", script, path]).returncode == -signal.SIGKILL
    assert path.read_bytes() == b"old"


def test_saving_keeps_a_link_and_the_permissions(path):
    path.touch(0o600)
    (link := path.with_name("latest")).symlink_to(path)
    jaxsvm.save(jaxsvm.load(VERSION_1), link)
    assert link.is_symlink()
    assert path.stat().st_mode & 0o777 == 0o600
    assert jaxsvm.load(path).labels == ("left", "right")


def test_only_a_model_is_saved(path):
    with pytest.raises(ValueError, match="takes a Model"):
        jaxsvm.save(path, jaxsvm.load(VERSION_1))
