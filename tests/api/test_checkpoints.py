import functools
import os
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
import scipy.sparse
from sklearn.model_selection import KFold, cross_val_score
from sklearn.svm import SVC

import jaxsvm
from jaxsvm._api.checkpoints import Checkpoint
from jaxsvm._data.validation import check_data
from jaxsvm._train.settings import Settings
from jaxsvm._train.trainer import Trainer

RNG = np.random.default_rng(0)
X = RNG.normal(size=(48, 4))
Y = (X[:, 0] + RNG.normal(size=48) > 0).astype(int)
SEARCH = {"X": X, "y": Y, "grid": {"C": [0.01, 0.1, 1, 10]}, "cv": 3}


def cost(y, predicted):
    return -np.mean(2 * (predicted > y) + (predicted < y))


def opened(folder, rows=X, **settings):
    data = check_data(rows, Y, None, "classification")
    return Checkpoint.open(folder, data, [Settings(**settings)], [], [], None)


@pytest.mark.parametrize(
    "judge", [{}, {"cv": None, "validation": (X[::2], Y[::2])}, {"scoring": cost}]
)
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
        lambda n: {"solver": jaxsvm.Descent(optax.adamw(0.1, mask=(True, n == 1)))},
        lambda n: {"solver": jaxsvm.DualAscent(optax.sgd(lambda t: jnp.where(t > 900, n, 1)))},
        lambda n: {"kernel": lambda x, z: (x * np.array([1, 1, 1, n])) @ z},
        lambda n: {"rows": scipy.sparse.csr_array(np.eye(48, k=n))},
    ],
)
def test_functions_solvers_and_sparse_rows_are_compared_by_content(tmp_path, make):
    opened(tmp_path, **make(1)).save([0], np.ones((1, 2, 3)))
    assert opened(tmp_path, **make(1)).load([0]) is not None
    with pytest.raises(ValueError, match="is of a search with"):
        opened(tmp_path, **make(2))


@pytest.fixture
def solved(monkeypatch):
    """Gains an entry for each batch that is solved."""
    train, batches = Trainer.train, []
    monkeypatch.setattr(Trainer, "train", lambda *given: batches.append(1) or train(*given))
    return batches


def called_back(function, value):
    return jax.pure_callback(
        lambda v: np.asarray(function(v), v.dtype), value, value, vmap_method="expand_dims"
    )


def test_a_change_in_what_a_traced_function_reads_is_refused(tmp_path, monkeypatch):
    def kernel(x, z):
        return float(os.environ["TEST_FACTOR"]) * x @ z

    monkeypatch.setenv("TEST_FACTOR", "1")
    opened(tmp_path, kernel=kernel).save([0], np.ones((1, 2, 3)))
    monkeypatch.setenv("TEST_FACTOR", "2")
    with pytest.raises(ValueError, match="other keywords"):
        opened(tmp_path, kernel=kernel)


def test_a_users_score_is_taken_anew_without_solving(tmp_path, solved):
    class Gate:
        limit = 0.0

    def gated(estimator, X, y):
        accuracy = np.mean(estimator.predict(X) == y)
        return accuracy * (accuracy >= Gate.limit)

    search = SEARCH | {"grid": {"C": [1]}, "cv": KFold(3), "scoring": gated, "tol": 1e-9}
    before = jaxsvm.grid_search(**search, checkpoint=tmp_path)
    Gate.limit = before.fold_scores.max()
    solved.clear()
    after = jaxsvm.grid_search(**search, checkpoint=tmp_path)
    expected = cross_val_score(SVC(kernel="linear", tol=1e-9), X, Y, cv=KFold(3), scoring=gated)
    np.testing.assert_allclose(after.fold_scores[0], expected)
    assert after.best_score < before.best_score
    assert not solved


def test_a_kernel_that_leaves_jax_is_known_by_its_values(tmp_path, solved):
    def kernel(x, z):
        return called_back(lambda distance: np.exp(-rate * distance), jnp.sum((x - z) ** 2))

    search = SEARCH | {"grid": {"C": [1]}, "cv": KFold(3), "kernel": kernel, "tol": 1e-7}
    for rate, solves in (0.1, True), (5.0, True), (5.0, False):
        solved.clear()
        found = jaxsvm.grid_search(**search, checkpoint=tmp_path)
        expected = cross_val_score(SVC(gamma=rate, tol=1e-7), X, Y, cv=KFold(3))
        np.testing.assert_allclose(found.fold_scores[0], expected)
        assert bool(solved) == solves


def test_an_optimiser_that_leaves_jax_runs_again(tmp_path):
    def schedule(count):
        return called_back(lambda one: rate * one, jnp.float32(1))

    solver = jaxsvm.Descent(optax.sgd, learning_rate=schedule, steps=1)
    search = {"grid": {"C": [1]}, "validation": (X, Y), "solver": solver, "tol": 9}
    weights = {}
    for rate in 0.01, 0.02:
        weights[rate] = jaxsvm.grid_search(X, Y, **search, checkpoint=tmp_path).best_model.weights
    np.testing.assert_allclose(weights[0.02], 2 * weights[0.01], rtol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize(
    "keywords",
    [
        {"kernel": "poly", "degree": 2, "coef0": 1, "scale": "standard"},
        {"kernel": "rbf", "y": np.arange(48) % 3, "probability": True, "grid": {"nu": [0.3, 0.5]}},
        {"X": scipy.sparse.csr_array(X), "y": X[:, :2] > 0},
        {"y": X[:, 0] + 9, "loss": "epsilon_insensitive", "kernel": "rbf"},
    ],
)
def test_kept_solutions_give_the_same_models(tmp_path, solved, keywords):
    search = SEARCH | {"grid": {"C": [1, 10]}, "scoring": lambda svm, X, y: svm.score(X, y)}
    whole = jaxsvm.grid_search(**search | keywords, checkpoint=tmp_path)
    solved.clear()
    resumed = jaxsvm.grid_search(**search | keywords, checkpoint=tmp_path)
    assert not solved
    np.testing.assert_equal(resumed.results, whole.results)
    np.testing.assert_equal(*(jax.tree.leaves(one.best_model) for one in (resumed, whole)))
    assert resumed.best_model.plan == whole.best_model.plan


def test_a_new_process_recognises_the_search(tmp_path):
    script = (
        "import sys, jax, jaxsvm, optax; from jaxsvm._api.checkpoints import Checkpoint, Settings;"
        "from jaxsvm._data.validation import check_data;"
        "data = check_data([[0.0], [1.0]], [0, 1], None, 'classification');"
        "solver = jaxsvm.DualAscent(optax.adam(optax.cosine_decay_schedule(0.1, 9)));"
        "settings = Settings(solver=solver, kernel=lambda x, z: jax.nn.relu(x) @ jax.nn.relu(z));"
        "record = Checkpoint.open(sys.argv[1], data, [settings], [], [], 'f1');"
        "assert record.keeps_figures; print(record.identity)"
    )
    first, second = (
        subprocess.check_output(
            [sys.executable, "-c", script, tmp_path], env=os.environ | {"PYTHONHASHSEED": seed}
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
