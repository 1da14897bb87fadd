"""The textbook's SGD grid, by jaxsvm and by a vectorised NumPy loop."""

import timeit
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
import optax
from sklearn.model_selection import ParameterGrid

import jaxsvm
from benchmarks.data import Split
from benchmarks.libraries import Job
from benchmarks.objectives import Fitted
from benchmarks.workloads import Workload

BATCH, CLASSES, INIT_SCALE = 200, 10, 0.001


def ours(work: Workload, split: Split) -> Job:
    X, y, X_validation, y_validation = _hold_out(split)
    validation, grid_search = (X_validation, y_validation), jaxsvm.grid_search  # this imports it
    sgd = jaxsvm.Descent(optax.sgd, steps=work.steps, batch_size=BATCH, init_scale=INIT_SCALE)

    def search() -> Callable[[], Fitted]:
        found = grid_search(X, y, work.grid, solver=sgd, validation=validation)
        train = found.results["train_score"]
        figures = {"train": [train.min(), train.max()], "validation": found.best_score}
        return lambda: Fitted(found.best_model.predict, figures=figures)

    return search


def numpy_loop(work: Workload, split: Split) -> Job:
    """Train and score the grid's first model in float64. The others would take as long."""
    X, y, X_validation, y_validation = _hold_out(split._replace(X=split.X.astype(float)))
    point, batch = ParameterGrid(work.grid)[0], np.arange(BATCH)

    def train() -> Callable[[], Fitted]:
        rng = np.random.default_rng(0)
        W, b = INIT_SCALE * rng.normal(size=(X.shape[1], CLASSES)), np.zeros(CLASSES)
        for _ in range(work.steps):
            drawn = rng.integers(len(X), size=BATCH)
            rows, own = X[drawn], (batch, y[drawn])
            scores = rows @ W + b
            slopes = (scores - scores[own][:, None] + 1 > 0) / BATCH
            slopes[own] -= slopes.sum(axis=1)
            W -= point["learning_rate"] * (rows.T @ slopes + point["reg"] * W)
            b -= point["learning_rate"] * slopes.sum(axis=0)

        def predict(rows: np.ndarray) -> np.ndarray:
            return (rows @ W + b).argmax(axis=1)

        figures = {"train": [np.mean(predict(X) == y)] * 2}
        figures["validation"] = np.mean(predict(X_validation) == y_validation)
        return lambda: Fitted(predict, figures=figures)

    return train


LIBRARIES = {"jaxsvm": ours, "NumPy": numpy_loop}


def step_operations(work: Workload, split: Split) -> int:
    """Return the floating-point operations in the two matrix products of one step of the grid."""
    return 4 * BATCH * split.X.shape[1] * CLASSES * len(ParameterGrid(work.grid))


def matmul_rate(size: int = 2048) -> float:
    """Return the operations a second of a square float32 product: the better of NumPy and JAX."""
    host = np.random.default_rng(0).standard_normal((size, size), np.float32)
    device = jnp.asarray(host)
    products = (
        lambda: host @ host,
        lambda: jnp.matmul(device, device, precision="highest").block_until_ready(),
    )
    return 2 * size**3 / min(min(timeit.repeat(one, number=1, repeat=5)) for one in products)


def _hold_out(split: Split) -> tuple[np.ndarray, ...]:
    cut = len(split.y) * 49 // 50
    return split.X[:cut], split.y[:cut], split.X[cut:], split.y[cut:]
