import functools
import os
import subprocess
import sys

import jax
import numpy as np
import optax
import pytest
import scipy.sparse

import jaxsvm
from jaxsvm._api.checkpoints import Checkpoint
from jaxsvm._data.validation import check_data
from jaxsvm._train.settings import Settings
from jaxsvm._train.trainer import Trainer

RNG = np.random.default_rng(0)
X = RNG.normal(size=(48, 4))
Y = (X[:, 0] + RNG.normal(size=48) > 0).astype(int)
SEARCH = {"X": X, "y": Y, "grid": {"C": [0.01, 0.1, 1, 10]}, "cv": 3}


def opened(folder, rows=X, **settings):
    data = check_data(rows, Y, None, "classification")
    return Checkpoint.open(folder, data, [Settings(**settings)], [], None)


@pytest.mark.parametrize("judge", [{}, {"cv": None, "validation": (X[::2], Y[::2])}])
def test_a_stopped_search_resumes_with_the_same_results(tmp_path, monkeypatch, judge):
    whole = jaxsvm.grid_search(**SEARCH | judge, checkpoint=tmp_path / "whole")
    train, trained = Trainer.train, []

    def stops_once(self, runs):
        trained.append(runs.settings[0].C)
        if len(trained) == 3:
            raise KeyboardInterrupt
        return train(self, runs)

    monkeypatch.setattr(Trainer, "train", stops_once)
    with pytest.raises(KeyboardInterrupt):
        jaxsvm.grid_search(**SEARCH | judge, checkpoint=tmp_path / "stopped")
    (tmp_path / "stopped" / ".0.partial").write_bytes(b"what a kill leaves behind")
    resumed = jaxsvm.grid_search(**SEARCH | judge, checkpoint=tmp_path / "stopped")

    assert trained[:5] == [0.01, 0.1, 1, 1, 10]
    np.testing.assert_equal(resumed.results, whole.results)
    np.testing.assert_array_equal(resumed.best_model.predict(X), whole.best_model.predict(X))


def test_points_are_found_whatever_batches_they_were_saved_in(tmp_path):
    figures = RNG.normal(size=(6, 2, 3))
    figures[2] = np.nan  # a point that diverged is finished too
    opened(tmp_path).save([0, 2, 4], figures[[0, 2, 4]])
    opened(tmp_path).save([1], figures[[1]])
    np.testing.assert_array_equal(opened(tmp_path).load([4, 1, 2]), figures[[4, 1, 2]])
    assert opened(tmp_path).load([0, 3]) is None


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"X": X + 1e-9 * (np.arange(48) == 47)[:, None]}, "other data"),
        ({"y": 1 - Y}, "other data"),
        ({"sample_weight": np.arange(1, 49)}, "other data"),
        ({"grid": {"C": [0.01, 0.1, 1, 11]}}, "another grid"),
        ({"grid": {"C": [10, 1, 0.1, 0.01]}}, "another grid"),
        ({"class_weight": {0: 2, 1: 1}}, "other keywords"),
        ({"cv": 4}, "other folds"),
        ({"scoring": "f1"}, "another scoring"),
    ],
)
def test_another_search_is_refused(tmp_path, change, message):
    jaxsvm.grid_search(**SEARCH, checkpoint=tmp_path)
    with pytest.raises(ValueError, match=message):
        jaxsvm.grid_search(**SEARCH | change, checkpoint=tmp_path)


def scaled_product(x, z, scale):
    return scale * x @ z


@pytest.mark.parametrize(
    "make",
    [
        lambda n: {"kernel": lambda x, z: n * x @ z},
        lambda n: {"kernel": jax.jit(lambda x, z: n * x @ z)},
        lambda n: {"kernel": eval(f"lambda x, z: {n} * x @ z")},
        lambda n: {"kernel": eval("lambda x, z: SCALE * x @ z", {"SCALE": n})},
        lambda n: {"kernel": functools.partial(scaled_product, scale=n)},
        lambda n: {"solver": jaxsvm.Descent([optax.sgd, optax.adam][n - 1], learning_rate=0.1)},
        lambda n: {"solver": jaxsvm.Descent(optax.adam(n))},
        lambda n: {"solver": jaxsvm.Descent(optax.sgd, learning_rate=optax.constant_schedule(n))},
        lambda n: {"rows": scipy.sparse.csr_array(np.eye(48, k=n))},
    ],
)
def test_functions_solvers_and_sparse_rows_are_compared_by_content(tmp_path, make):
    opened(tmp_path, **make(1)).save([0], np.ones((1, 2, 3)))
    assert opened(tmp_path, **make(1)).load([0]) is not None
    with pytest.raises(ValueError, match="is of a search with"):
        opened(tmp_path, **make(2))


STATE = {}


def from_file():
    with open(os.environ["TEST_FACTOR_FILE"]) as file:
        return float(file.read())


def cost(y, predicted):
    return -np.mean(from_file() * (predicted > y) + (predicted < y))


@pytest.mark.parametrize(
    "keywords",
    [
        {"kernel": lambda x, z: STATE["factor"] * x @ z},
        {"kernel": lambda x, z: (x * np.array([1, 1, 1, from_file()])) @ z},
        {"scoring": cost},
        {"scoring": lambda y, predicted: min(np.mean(y == predicted), STATE["factor"])},
        {"scoring": lambda estimator, X, y: cost(y, estimator.predict(X))},
        {
            "solver": jaxsvm.Descent(optax.sgd, learning_rate=lambda _: from_file(), steps=1),
            "tol": 9,
        },
    ],
    ids=[
        "kernel, dict",
        "kernel, file",
        "metric, file",
        "metric, dict",
        "scorer, file",
        "schedule",
    ],
)
def test_a_change_in_what_a_function_reads_is_noticed(two, tmp_path, monkeypatch, keywords):
    monkeypatch.setenv("TEST_FACTOR_FILE", str(tmp_path / "factor"))

    def search(factor):
        STATE["factor"] = factor
        (tmp_path / "factor").write_text(str(factor))
        return jaxsvm.grid_search(
            *two, {"C": [1.0]}, cv=4, checkpoint=tmp_path / "saved", **keywords
        )

    np.testing.assert_equal(search(1.0).results, search(1.0).results)
    with pytest.raises(ValueError, match="is of a search with"):
        search(2.0)


def test_a_new_process_recognises_the_search():
    script = (
        "import jaxsvm, optax; from jaxsvm._api.checkpoints import _digest;"
        "print(_digest([jaxsvm.Descent(optax.adam(optax.cosine_decay_schedule(0.1, 9))),"
        "jaxsvm.Descent(optax.sgd), lambda a, b: a in {'x', 'y', 'z'}]))"
    )
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        for seed in "12"
    )
    assert first == second


def test_a_damaged_file_is_named(tmp_path):
    opened(tmp_path).save([0], np.ones((1, 2, 3)))
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-1])
    with pytest.raises(ValueError, match=f"{file.name} is cut short"):
        opened(tmp_path)
