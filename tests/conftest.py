"""Shared data. Most of it is 60 × 4, because every new shape of problem costs a compile."""

import os
import tempfile

import jax
import numpy as np
import pytest
from hypothesis import settings
from sklearn.datasets import load_iris, make_blobs
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import scale

os.environ.setdefault("MPLBACKEND", "Agg")
# On a GPU, workers and subprocesses could not each take most of its memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
# This halves the time of a compile. `XLA_FLAGS= pytest` tests the optimised code that users get.
os.environ.setdefault(
    "XLA_FLAGS", "--xla_backend_optimization_level=0 --xla_cpu_parallel_codegen_split_count=1"
)
pytest.register_assert_rewrite("oracle")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


def pytest_configure(config):
    """Keep compiled programs out of the home. Workers and subprocesses inherit the folder."""
    if not os.environ.get("JAX_COMPILATION_CACHE_DIR"):
        folder = tempfile.TemporaryDirectory(prefix="jaxsvm-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
        jax.config.update("jax_compilation_cache_dir", folder.name)


def _clouds(classes, distance):
    """Return read-only rows and labels, so that a test fails if its input is changed."""
    rng = np.random.default_rng(classes)
    y = rng.permutation(60) % classes
    X = rng.normal(size=(60, 4)) + distance * np.eye(classes, 4)[y] + 0.5
    X.flags.writeable = y.flags.writeable = False
    return X, y


@pytest.fixture(scope="session")
def two():
    """Two classes that overlap."""
    return _clouds(2, 1.2)


@pytest.fixture(scope="session")
def three():
    """Three classes that overlap."""
    return _clouds(3, 1.5)


@pytest.fixture(scope="session")
def two_apart():
    return _clouds(2, 6)


@pytest.fixture(scope="session")
def three_apart():
    return _clouds(3, 7)


@pytest.fixture(scope="session")
def line(two):
    """Noisy linear targets."""
    X, _ = two
    return X, X @ [2, -1, 0.5, 0] + 3 + 0.5 * np.random.default_rng(0).normal(size=len(X))


@pytest.fixture(scope="session")
def row_weights():
    """Uneven weights for 60 rows, some of them zero."""
    return np.random.default_rng(0).choice([0, 0.5, 1, 3], 60)


@pytest.fixture(scope="session")
def iris_pair():
    """The textbook's hard-margin example, as X_train, X_test, y_train, y_test."""
    X, y = load_iris(return_X_y=True)
    X, y = scale(X[:100, 2:]), y[:100]
    return train_test_split(X, y, test_size=0.2, random_state=42, stratify=y)


@pytest.fixture(scope="session")
def blobs():
    """The textbook's soft-margin example, as X_train, X_test, y_train, y_test."""
    X, y = make_blobs(100, 2, centers=2, cluster_std=1, random_state=40)
    return train_test_split(X, y, test_size=0.5, random_state=42)


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def on_cpu():
    """For a test of what only a CPU does, where the default device may be another."""
    with jax.default_device(jax.devices("cpu")[0]):
        yield


@pytest.fixture
def compiles():
    """A list that grows by one name whenever JAX traces or compiles a function."""
    events = []

    def record(event, duration, **details):
        if event.startswith("/jax/core/compile/"):
            events.append(details.get("fun_name", event))

    jax.monitoring.register_event_duration_secs_listener(record)
    yield events
    jax.monitoring.unregister_event_duration_listener(record)
