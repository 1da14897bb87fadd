"""LIBLINEAR's model files, against LIBLINEAR itself."""

import numpy as np
import pytest
from click.testing import CliRunner
from liblinear import liblinearutil
from numpy.testing import assert_allclose
from sklearn.datasets import dump_svmlight_file

import jaxsvm
from jaxsvm.cli import command

HAND = "solver_type L2R_L2LOSS_SVC\nnr_class 2\nlabel 1 -1\nnr_feature 2\nbias -1\nw\n0.5 \n-2 \n"


@pytest.fixture
def path(tmp_path):
    return tmp_path / "linear.model"


def train(path, X, y, options):
    peer = liblinearutil.train(np.array(y, float), X.copy(), f"-q {options}")
    liblinearutil.save_model(str(path), peer)
    return peer


@pytest.mark.parametrize("bias", [-1, 0, 2.5])
@pytest.mark.parametrize("labels", [[3, 7, 7], [7, 3, 3], [5, -1, 9], [9, 5, -1]])
@pytest.mark.parametrize("solver", [1, 2, 3, 4, 5])
def test_a_classifier_predicts_as_in_liblinear(path, three, solver, labels, bias):
    X, y = three
    peer = train(path, X, np.array(labels)[y], f"-s {solver} -B {bias}")
    expected, _, scores = liblinearutil.predict([], X.copy(), peer, "-q")
    model, order, scores = jaxsvm.load(path), np.argsort(peer.get_labels()), np.array(scores)
    assert model.predict(X).tolist() == expected
    scores = scores[:, order] if len(order) > 2 else scores[:, 0] * (order[0] - order[1])
    assert_allclose(model.decision_function(X), scores, atol=1e-12)


@pytest.mark.parametrize("options", ["-s 11", "-s 12 -B 1", "-s 13 -B 3", "-s 21"])
def test_regression_and_one_class_models_load_and_save(path, line, options):
    X, y = line
    peer = train(path, X, y, options)
    expected, _, scores = liblinearutil.predict([], X.copy(), peer, "-q")
    jaxsvm.save(jaxsvm.load(path), path)
    model = jaxsvm.load(path)
    assert_allclose(model.decision_function(X), np.ravel(scores), atol=1e-12)
    clear = np.abs(np.ravel(scores)) > 1e-12  # a one-class model has rows on its boundary
    assert_allclose(model.predict(X)[clear], np.array(expected)[clear], atol=1e-12)
    assert (model.gap, model.converged) == (np.inf, False)


def test_the_command_passes_over_unseen_indices_as_liblinear_does(path, three, tmp_path):
    X, y = three
    expected = liblinearutil.predict([], X[:, :3].copy(), train(path, X[:, :3], y, "-B 1"), "-q")[0]
    dump_svmlight_file(X, y, str(tmp_path / "wider"), zero_based=False)
    result = CliRunner().invoke(command, ["predict", str(path), str(tmp_path / "wider")])
    assert list(map(int, result.stdout.split())) == expected


def test_every_cut_is_refused(path):
    for length in range(len("solver_type"), len(HAND)):
        path.write_text(HAND[:length])
        with pytest.raises(ValueError, match="cut short"):
            jaxsvm.load(path)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("L2R_L2LOSS_SVC", "L2R_LR", "logistic regression.*safetensors.*LIBSVM and LIBLINEAR"),
        ("L2R_L2LOSS_SVC", "OTHER", "solver_type is 'OTHER'"),
        ("nr_class 2\nlabel 1 -1", "nr_class 1\nlabel 1", "nr_class 1"),
        ("label 1 -1", "label 1 1", "distinct"),
        ("bias -1", "bias 1", "2 weights, but its header asks for 3"),
        ("bias -1\n", "", "it lacks 'bias'"),
        ("0.5", "nan", "NaN"),
        ("0.5", "0,5", "'0,5'"),
    ],
)
def test_damage_and_other_models_are_named(path, old, new, message):
    path.write_text(HAND.replace(old, new))
    with pytest.raises(ValueError, match=f"linear.model .*{message}"):
        jaxsvm.load(path)
