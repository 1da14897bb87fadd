"""LIBSVM's model files, against LIBSVM itself in both directions."""

import math
import re
from dataclasses import replace

import numpy as np
import pytest
import scipy.sparse
from click.testing import CliRunner
from libsvm import svm, svmutil
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import dump_svmlight_file

import jaxsvm
from jaxsvm._core.kernels import Kernel
from jaxsvm.cli import command

RNG = np.random.default_rng(0)
CLASS = np.arange(60) % 4
X = RNG.normal(size=(60, 4)) + 1.5 * np.eye(4)[CLASS]
X[X < -0.5] = 0
NEW = RNG.normal(size=(60, 4)) + 0.5
TWO, THREE = np.array([3, 7])[CLASS % 2], np.array([-2, 0, 5])[CLASS % 3]
SHUFFLED = np.array([5, -1, 9, 2])[CLASS]  # LIBSVM keeps labels in the order of their first rows
TARGETS = X @ [2, -1, 0.5, 0] + RNG.normal(size=60)
KERNELS = "linear", "poly", "rbf", "sigmoid", "precomputed"

HAND = """svm_type c_svc
kernel_type rbf
gamma 0.5
nr_class 2
total_sv 2
rho 0.25
label 1 -1
nr_sv 1 1
SV
2 1:1 2:0.5
-2 2:-1
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "svm.model"


def ours(rows, kernel):
    return rows @ X.T if kernel == "precomputed" else rows


def theirs(rows, kernel):
    if kernel != "precomputed":
        return rows
    return np.column_stack([np.arange(1, 61), rows @ X.T]).tolist()


def train_libsvm(path, y, kernel, options):
    number = ["linear", "poly", "rbf", "sigmoid", "precomputed"].index(kernel)
    problem = svmutil.svm_problem(y, theirs(X, kernel), isKernel=kernel == "precomputed")
    trained = svmutil.svm_train(problem, f"-q -t {number} -g 0.1 -r 0.5 -d 2 {options}")
    svmutil.svm_save_model(str(path), trained)


def predict_libsvm(peer, kernel):
    """Call the C library: `svmutil.svm_predict` overruns its buffer for ν-SVC of many classes."""
    labels, scores = [], np.empty((60, math.comb(peer.nr_class, 2)))
    for row, out in zip(theirs(NEW, kernel), scores, strict=True):
        nodes, _ = svm.gen_svm_nodearray(row, isKernel=kernel == "precomputed")
        labels.append(svm.libsvm.svm_predict_values(peer, nodes, np.ctypeslib.as_ctypes(out)))
    return labels, scores


def assert_libsvm_agrees(model, path, kernel):
    peer, rows = svmutil.svm_load_model(str(path)), ours(NEW, kernel)
    labels, scores = predict_libsvm(peer, kernel)
    outputs, predicted = model.outputs(rows), model.predict(rows)
    if not model.labels:
        assert_allclose(outputs, scores, atol=1e-9)
        assert_allclose(predicted, labels, atol=1e-9)
        return
    count, order = len(model.labels), np.searchsorted(model.classes, peer.get_labels())
    first, second = np.triu_indices(count, 1)
    wins = np.zeros((60, count, count))  # how far a class beats another
    wins[:, order[first], order[second]], wins[:, order[second], order[first]] = scores, -scores
    assert_allclose(outputs, wins[:, second, first], atol=1e-9)
    votes = np.sort((wins > 0).sum(axis=2))
    clear = votes[:, -1] > votes[:, -2]
    assert clear.mean() > 0.7
    assert_array_equal(predicted[clear], np.array(labels)[clear])


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(
    ("svm_type", "y"),
    [(0, TWO), (0, -TWO), (0, SHUFFLED), (1, SHUFFLED), (2, TWO), (3, TARGETS), (4, TARGETS)],
)
def test_a_model_of_libsvm_is_read_and_written_back(path, kernel, svm_type, y):
    train_libsvm(path, y, kernel, f"-s {svm_type}")
    first_line = path.read_text().splitlines()[0]
    model = jaxsvm.load(path, n_features=ours(X, kernel).shape[1])
    assert_libsvm_agrees(model, path, kernel)
    assert (model.gap, model.converged) == (np.inf, False)

    jaxsvm.save(model, path)
    jaxsvm.save(jaxsvm.load(path), path, format="libsvm")
    assert path.read_text().splitlines()[0] == first_line
    assert_libsvm_agrees(model, path, kernel)


@pytest.mark.parametrize(
    ("kernel", "y", "keywords", "svm_type"),
    [
        ("linear", TWO == 3, {"penalty": "l1", "loss": "squared_hinge"}, "c_svc"),
        ("linear", THREE, {"multiclass": "ovo"}, "c_svc"),
        ("rbf", 1.0 * TWO, {}, "c_svc"),
        ("poly", THREE, {"degree": 2, "coef0": 1}, "c_svc"),
        ("precomputed", THREE, {}, "c_svc"),
        ("rbf", TWO, {"nu": 0.6}, "nu_svc"),
        ("rbf", None, {"loss": "one_class", "nu": 0.3}, "one_class"),
        ("rbf", TARGETS, {"loss": "epsilon_insensitive"}, "epsilon_svr"),
    ],
)
def test_libsvm_predicts_as_our_model_does(path, kernel, y, keywords, svm_type):
    model = jaxsvm.fit(ours(X, kernel), y, kernel=kernel, **keywords)
    jaxsvm.save(model, path, format="libsvm")
    assert path.read_text().startswith(f"svm_type {svm_type}\n")
    assert_libsvm_agrees(model, path, kernel)
    assert_libsvm_agrees(jaxsvm.load(path), path, kernel)


def assert_same_probabilities(model, path):
    peer = svmutil.svm_load_model(str(path))
    chances = np.array(svmutil.svm_predict([], NEW, peer, "-q -b 1")[2])
    # With more than two classes, LIBSVM stops coupling them at a residual of 0.005 / classes.
    error = 1e-6 if peer.nr_class == 2 else 5e-3
    assert_allclose(model.predict_proba(NEW), chances[:, np.argsort(peer.get_labels())], atol=error)


@pytest.mark.parametrize("y", [TWO, -TWO, SHUFFLED])
def test_probabilities_travel_both_ways(path, y):
    train_libsvm(path, y, "rbf", "-b 1")
    model = jaxsvm.load(path)
    assert_same_probabilities(model, path)
    jaxsvm.save(model, path, format="libsvm")
    assert_same_probabilities(model, path)


@pytest.mark.parametrize("svm_type", [2, 3])
def test_the_probabilities_of_other_types_are_passed_over(path, svm_type):
    train_libsvm(path, TARGETS, "rbf", f"-s {svm_type} -b 1")
    assert "prob" in path.read_text()
    assert jaxsvm.load(path).calibration is None


def test_the_command_writes_and_reads_them(path, tmp_path):
    train, wider = tmp_path / "train.txt", tmp_path / "wider.txt"
    dump_svmlight_file(X, TWO, str(train), zero_based=False)
    dump_svmlight_file(np.column_stack([NEW, X[:, 0]]), TWO, str(wider), zero_based=False)

    def run(*words):
        return CliRunner().invoke(command, [str(word) for word in words])

    search = "search", train, "--nu", 0.6, "--gamma", 0.2, "-m", path, "--model-format", "libsvm"
    assert run(*search).exit_code == 0
    assert path.read_text().startswith("svm_type nu_svc")
    expected = svmutil.svm_predict(
        *svmutil.svm_read_problem(str(wider)), svmutil.svm_load_model(str(path)), "-q"
    )
    said = np.loadtxt(
        run("predict", path, wider, "--decision-values").stdout.split(), delimiter=","
    )
    assert_allclose(said, np.column_stack([expected[0], expected[2]]), atol=1e-9)
    refused = run(*search, "--scale")
    assert (refused.stdout, "cannot hold a scaling" in refused.stderr) == ("", True)


def test_the_command_trains_linear_classes_in_the_form_that_the_format_holds(path, tmp_path):
    np.savez(train := tmp_path / "train.npz", X=X, y=THREE)
    words = f"search {train} --kernel linear -C 1 -m {path} --model-format libsvm"
    assert "(ovo)" in CliRunner().invoke(command, words).stdout
    assert_libsvm_agrees(jaxsvm.fit(X, THREE, multiclass="ovo"), path, "linear")
    refused = CliRunner().invoke(command, f"{words} --set multiclass=ovr")
    assert "cannot hold multiclass='ovr'" in refused.stderr


@pytest.fixture
def hand(path):
    path.write_text(HAND)
    return jaxsvm.load(path)


def test_features_beyond_the_last_index_count_as_in_libsvm(path, hand):
    assert hand.n_features == 2
    wide = jaxsvm.load(path, n_features=600)
    assert scipy.sparse.issparse(wide.support_vectors)
    rows = np.pad(NEW, [(0, 0), (0, 596)])
    near = [np.exp(-0.5 * ((NEW - z) ** 2).sum(axis=1)) for z in ([1, 0.5, 0, 0], [0, -1, 0, 0])]
    assert_allclose(wide.decision_function(rows), 2 * near[0] - 2 * near[1] - 0.25)
    with pytest.raises(ValueError, match="has 2 features, not n_features=1"):
        jaxsvm.load(path, n_features=1)

    jaxsvm.save(wide, path, format="libsvm")
    assert jaxsvm.load(path).n_features == 600


def test_indices_from_0_are_kept(path):
    path.write_text(HAND.replace("1:1", "0:1"))
    model = jaxsvm.load(path)
    assert_array_equal(model.support_vectors, [[1, 0, 0.5], [0, 0, -1]])
    jaxsvm.save(model, path, format="libsvm")
    assert svmutil.svm_load_model(str(path)).get_SV() == [{0: 1, 2: 0.5}, {2: -1}]


def test_a_model_without_support_vectors_returns(path):
    train_libsvm(path, np.ones(60), "rbf", "-s 3")
    jaxsvm.save(jaxsvm.load(path), path, format="libsvm")
    assert_libsvm_agrees(jaxsvm.load(path, n_features=4), path, "rbf")


def test_a_file_from_windows_is_read(path, hand):
    path.write_text(HAND.replace("\n", " \r\n"), "utf-8-sig")
    assert_array_equal(jaxsvm.load(path).support_vectors, hand.support_vectors)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"labels": ("a", "b"), "label_dtype": "<U1"}, "the label 'a'"),
        ({"labels": (0.0, 0.5), "label_dtype": "<f8"}, "the label 0.5"),
        ({"labels": (0, 2**31)}, "the label 2147483648"),
        ({"scaling": (np.zeros(2), np.ones(2))}, "a scaling"),
        ({"multiclass": "ovr"}, "multiclass='ovr': train with multiclass='ovo'"),
        ({"n_targets": 2}, "several targets"),
        ({"kernel": Kernel(np.dot)}, "a kernel function"),
    ],
)
def test_what_the_format_cannot_hold_is_named(path, hand, changes, message):
    with pytest.raises(ValueError, match=f"cannot hold {message}"):
        jaxsvm.save(replace(hand, **changes), path, format="libsvm")
    assert path.read_text() == HAND


def test_an_unknown_format_is_refused(path, hand):
    with pytest.raises(ValueError, match="format must be"):
        jaxsvm.save(hand, path, format="onnx")


def test_every_cut_is_refused(path):
    for length in range(len(HAND)):
        path.write_text(HAND[:length])
        with pytest.raises(ValueError, match=r"cut short|total_sv is 2"):
            jaxsvm.load(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("c_svc", "d_svc", "svm_type is 'd_svc'"),
        ("rbf", "", "kernel_type is ''"),
        ("rbf", "precomputed", "0:serial"),
        ("gamma 0.5\n", "", "it lacks 'gamma'"),
        ("gamma 0.5", "gamma 0,5", "gamma: could not convert"),
        ("gamma 0.5", "gamma -1", "gamma must be positive"),
        ("gamma", "gama", "line 3: 'gama'"),
        ("gamma 0.5", "gamma 0.5\ngamma 1", "line 4: 'gamma'"),
        ("nr_class 2", "nr_class 1", "nr_class is 1"),
        ("nr_class 2", "nr_class 100000", "rho must hold 4999950000"),
        ("total_sv 2", "total_sv 1", "it has 2 support vectors"),
        ("rho 0.25", "rho nan", "rho must hold 1 finite"),
        ("label 1 -1", "label 1 1", "distinct"),
        ("label 1 -1", "label 1.5 1", "label: invalid"),
        ("nr_sv 1 1", "nr_sv 3 -1", "nr_sv"),
        ("nr_sv", "probA -1\nnr_sv", "it lacks 'probB'"),
        ("nr_sv 1 1", "nr_sv 1 2", "nr_sv"),
        ("-2 2:-1", "2:-1", "line 11 must start with"),
        ("-2 2:-1", "inf 2:-1", "NaN or inf"),
        ("-2 2:-1", "-2 3 2:-1", "line 11"),
        ("2:-1", "2:nan", "line 11: a value is NaN"),
        ("1:1 2", "3:1 2", "line 10: the indices must be sorted"),
    ],
)
def test_damage_is_named(path, old, new, message):
    path.write_text(HAND.replace(old, new))
    with pytest.raises(ValueError, match=f"svm.model is not a valid model: .*{re.escape(message)}"):
        jaxsvm.load(path)
