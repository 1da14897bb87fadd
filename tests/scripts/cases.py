"""Jobs that must give the same results on any devices."""

import numpy as np
import optax
import scipy.sparse

import jaxsvm

rng = np.random.default_rng(0)
X = rng.normal(size=(301, 6))
Y = np.sort((X[:, :3] + 0.5 * rng.normal(size=(301, 3))).argmax(axis=1))
X[:, :3] += np.eye(3)[Y] * 2
STAMPS = np.int32(1_700_000_000 + 10 * X[:300])  # float32 cannot tell them apart
WIDE = scipy.sparse.random_array((301, 3000), density=0.01, format="csr", rng=rng)
GRID = {"C": [0.01, 0.1, 1.0, 3.0, 10.0]}
SGD = jaxsvm.Descent(optax.sgd, learning_rate=1e-3, steps=100, batch_size=32)

CASES = {
    "dense fit": (X, Y, None, {"tol": 1e-8}),
    "dense grid": (X, Y, GRID, {"tol": 1e-8}),
    "descent fit": (X, Y, None, {"solver": SGD, "tol": 1.0}),
    "kernel fit": (X, Y > 0, None, {"kernel": "rbf", "tol": 1e-8}),
    "sparse grid": (WIDE, Y > 0, GRID, {"tol": 1e-8}),
}
ON_HOSTS = "dense grid", "descent fit", "kernel fit", "sparse grid"


def run(name, rows=slice(None), **options):
    """Return a case's figures as one list of numbers."""
    data, y, grid, keywords = CASES[name]
    if grid is None:
        model, scores = jaxsvm.fit(data[rows], y[rows], **keywords, **options), []
    else:
        search = jaxsvm.grid_search(data[rows], y[rows], grid, cv=3, **keywords, **options)
        model, scores = search.best_model, search.results["score"].tolist()
    assert model.converged
    return [model.objective, *scores, *np.ravel(model.decision_function(data[:20])).tolist()]
