"""Count what jobs cost under a GPU's plan, on whatever device there is.

    python tests/counts.py [--fast-float64] [words in the jobs' names]

A CPU device shares the host's memory, and JAX's transfer guard lets every read of it pass. So the
count is of NumPy arrays that are given to JAX, and of JAX arrays that are converted to NumPy.
"""

import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import jax
import numpy as np
import pytest
import scipy.sparse

import jaxsvm
from jaxsvm._runtime.devices import Placement
from jaxsvm._runtime.programs import Program


@dataclass
class Counts:
    """Programs run, the arrays moved each way, and the steps of cells: all, and unfinished ones."""

    programs: set = field(default_factory=set)
    up: list = field(default_factory=list)
    down: list = field(default_factory=list)
    spent: int = 0
    needed: int = 0
    in_turn: int = 0
    solvers: set = field(default_factory=set)

    def __str__(self):
        return (
            f"{len(self.programs):2} programs ({len(self.solvers)} solvers), "
            f"{sum(self.up) / 1e6:5.1f} MB up, {sum(self.down) / 1e6:5.1f} MB down, "
            f"{self.in_turn:3} steps, "
            f"{self.spent:5} cell-steps for {self.needed:5} ({self.spent / (self.needed or 1):.2f})"
        )

    def add_steps(self, solver, steps):
        """Under `vmap`, every cell takes as many steps as the slowest."""
        self.solvers.add(solver)
        self.in_turn += int(steps.max())
        self.spent += steps.size * int(steps.max())
        self.needed += int(steps.sum())


@contextmanager
def as_on_a_gpu(fast_float64=False):
    """Plan for a GPU, and count."""
    counts, Array, inside = Counts(), type(jax.device_put(0)), threading.local()
    choose, call, put, convert = Placement.choose, Program.__call__, jax.device_put, Array.__array__

    profile = {"platform": "gpu", "fast_float64": fast_float64}

    def sent(tree):
        counts.up += [one.nbytes for one in jax.tree.leaves(tree) if isinstance(one, np.ndarray)]
        return tree

    def run(program, *leaves):
        if getattr(inside, "program", False):
            return call(program, *leaves)
        key = program, *(getattr(one, "dtype", None) for one in leaves)
        counts.programs.add(key)
        inside.program = True
        try:
            result = call(program, *sent(leaves))
        finally:
            inside.program = False
        if program.jitted.__name__ == "_advance":
            counts.add_steps(key, convert(result[1][1]))
        elif program.jitted.__name__ == "_solve" and result[1] is not None:
            counts.add_steps(key, (~np.isnan(convert(result[1]))).sum(axis=-1))
        return result

    def fetched(array, *arguments, **keywords):
        counts.down.append(array.nbytes)
        return convert(array, *arguments, **keywords)

    def no_buffer(array, flags):
        raise BufferError("a GPU's memory is not the host's")

    def compiled(event, duration, **details):
        if event.endswith("backend_compile_duration") and not getattr(inside, "program", False):
            counts.programs.add(object())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Placement, "choose", lambda *a: replace(choose(*a), **profile))
        patch.setattr(Program, "__call__", run)
        patch.setattr(jax, "device_put", lambda tree, *a, **k: put(sent(tree), *a, **k))
        patch.setattr(Array, "__array__", fetched)
        patch.setattr(Array, "__buffer__", no_buffer, raising=False)
        jax.monitoring.register_event_duration_secs_listener(compiled)
        try:
            yield counts
        finally:
            jax.monitoring.unregister_event_duration_listener(compiled)


def table(rows, features, classes=2):
    """Return overlapping classes near a space of eight dimensions."""
    rng = np.random.default_rng(0)
    y = rng.permutation(rows) % classes
    latent = rng.normal(size=(rows, 8)) + 0.8 * rng.normal(size=(classes, 8))[y]
    X = latent @ rng.normal(size=(8, features)) + rng.normal(size=(rows, features))
    return (X / features**0.5 + 1).astype(np.float32), y


def documents(rows, words, classes):
    """Return raw counts of words, in documents of very different lengths."""
    rng = np.random.default_rng(0)
    y, lengths = np.arange(rows) % classes, (3 + rng.lognormal(3.5, 1.3, rows)).astype(int)
    owners = np.arange(rows).repeat(lengths)
    ranks = (words ** rng.random(len(owners))).astype(int) - 1
    columns = np.where(rng.random(len(owners)) < 0.1, (ranks + 97 * y[owners]) % words, ranks)
    X = scipy.sparse.coo_array((np.ones(len(owners)), (owners, columns)), (rows, words))
    return X.tocsr(), y


def search(low, high, count, cv, gamma=None, **keywords):
    grid = {"C": np.logspace(low, high, count)} | ({"gamma": gamma} if gamma else {})
    return lambda X, y: jaxsvm.grid_search(X, y, grid, cv=cv, **keywords).results["converged"].all()


def fit(**keywords):
    return lambda X, y: jaxsvm.fit(X, y, **keywords).converged


def predict(**keywords):
    model = jaxsvm.fit(*table(60, 256), **keywords)
    return lambda X, y: len(model.predict(X)) == len(y)


def resident(X, y):
    return jax.device_put(X), y


JOBS = {
    "linear grid": lambda: (search(-3, 1, 10, 5), table(8000, 100)),
    "one-vs-rest grid": lambda: (search(-3, 0, 4, 3, multiclass="ovr"), table(4000, 100, 5)),
    "scaled grid": lambda: (search(-3, 0, 4, 3, scale="standard"), table(8000, 100)),
    "kernel grid": lambda: (search(-1, 2, 8, 5, [0.02, 0.1], kernel="rbf"), table(1500, 200)),
    "working sets": lambda: (fit(kernel="rbf", memory=1.2e8), table(8000, 100)),
    "small pairs": lambda: (fit(kernel="rbf", multiclass="ovo"), table(3000, 100, 10)),
    "large pairs": lambda: (fit(kernel="rbf", multiclass="ovo"), table(4400, 100, 4)),
    "sparse rows": lambda: (fit(multiclass="ovr"), documents(4200, 5000, 4)),
    "linear fit, JAX array": lambda: (fit(C=0.01), resident(*table(8000, 100))),
    "kernel fit, JAX array": lambda: (fit(kernel="rbf"), resident(*table(1500, 200))),
    "linear prediction, JAX array": lambda: (predict(), resident(*table(8000, 256))),
    "kernel prediction, JAX array": lambda: (predict(kernel="rbf"), resident(*table(8000, 256))),
}

if __name__ == "__main__":
    words = [word for word in sys.argv[1:] if not word.startswith("--")]
    for name in JOBS:
        if not words or any(word in name for word in words):
            job, (X, y) = JOBS[name]()
            with as_on_a_gpu("--fast-float64" in sys.argv) as counts:
                converged = job(X, y)
            size = (X.data if scipy.sparse.issparse(X) else X).nbytes / 1e6
            print(
                f"{name:29} X {size:4.1f} MB: {counts}", *["UNPROVEN"] * (not converged), flush=True
            )
