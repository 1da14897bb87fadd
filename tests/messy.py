"""Seeded tables of thousands of messy rows, checked by a primal and a dual of their own.

`python tests/messy.py FIRST LAST` checks a range of seeds, and counts the verdicts of each path.
"""

import collections
import re
import sys
import warnings

import numpy as np
import scipy.sparse
from scipy.spatial.distance import cdist

import jaxsvm

TRAITS = "codes", "timestamps", "heavy tails", "one-hot", "sorted", "rare"
WIDTH, ONE_HOT = 24, 12


def generate(seed):
    """Return X, labels of ±1, the keywords of `fit`, and the names of what makes X messy."""
    rng = np.random.default_rng(seed)
    traits = [name for name in TRAITS if rng.random() < 0.3]
    keywords = {"C": 10 ** rng.uniform(-2, 1.5), "loss": "hinge"}
    if rng.random() < 0.25:
        keywords["loss"] = "squared_hinge"
    if rng.random() < 0.4:
        keywords |= {"kernel": "rbf", "gamma": 10 ** rng.uniform(-2, -1)}
    rows = rng.choice([3000, 8000] if "kernel" in keywords else [5000, 100_000])
    X = rng.standard_t(2 if "heavy tails" in traits else 100, (rows, WIDTH))
    if "one-hot" in traits:
        X[:, -ONE_HOT:] = np.eye(ONE_HOT)[rng.integers(ONE_HOT, size=rows)]
    scores = X @ rng.normal(size=WIDTH) + rng.choice([0.3, 3]) * rng.normal(size=rows)
    y = np.where(scores > np.quantile(scores, 0.995 if "rare" in traits else 0.5), 1, -1)
    if "timestamps" in traits:
        X[:, 0] = 1.7e9 + 1e6 * X[:, 0].clip(-10, 10)
    if "codes" in traits:
        X[rng.integers(rows, size=5), rng.integers(1, 4, size=5)] = -9999
    order = np.argsort(y, kind="stable") if "sorted" in traits else slice(None)
    return X[order], y[order], keywords, traits


def bounds(model, X, y, C, loss, kernel=None, gamma=None):
    """Return the model's scores and objective, and the dual value of its coefficients."""
    alpha, signs, vectors = np.abs(model.dual_coef), y[model.support], X[model.support]
    squared = loss == "squared_hinge"
    alpha = alpha.clip(max=np.inf if squared else C)
    up, down = alpha[signs > 0].sum(), alpha[signs < 0].sum()
    alpha = alpha * min(up, down) / np.where(signs > 0, up, down)
    if kernel:
        K = np.exp(-gamma * cdist(X, vectors, "sqeuclidean"))
        scores = K @ model.dual_coef + model.bias
        own, dual = (c @ K[model.support] @ c for c in (model.dual_coef, alpha * signs))
    else:
        scores = (X.astype(np.longdouble) @ model.weights + model.bias).astype(float)
        pull = (alpha * signs).astype(np.longdouble) @ (vectors - np.median(X, axis=0))
        own, dual = model.weights @ model.weights, float(pull @ pull)
    primal = own / 2 + C * np.sum(np.maximum(1 - y * scores, 0) ** (1 + squared))
    return scores, primal, alpha.sum() - dual / 2 - squared * (alpha @ alpha) / (4 * C)


def verdict(seed):
    """Return the path, and "proven", "unproven" (and honest about it) or the name of a fault."""
    X, y, keywords, traits = generate(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", jaxsvm.ConvergenceWarning)
        model = jaxsvm.fit(scipy.sparse.csr_array(X) if "one-hot" in traits else X, y, **keywords)
    scores, primal, dual = bounds(model, X, y, **keywords)
    path = re.sub(r" \([^)]*×[^)]*\)", "", model.plan)
    if not np.allclose(model.decision_function(X), scores, rtol=1e-3, atol=1e-3):
        return path, "wrong scores"
    if not abs(primal - model.objective) <= (model.gap + 1e-9) * primal:
        return path, "wrong objective"
    if not model.converged:
        return path, "unproven"
    return path, "proven" if primal - dual <= (model.gap + 1e-9) * primal else "false certificate"


if __name__ == "__main__":
    counts = collections.Counter()
    for seed in range(*map(int, sys.argv[1:])):
        counts[result := verdict(seed)] += 1
        if result[1] != "proven":
            X, _, keywords, traits = generate(seed)
            print(seed, *result, X.shape, traits, keywords, flush=True)
    for (path, result), count in sorted(counts.items()):
        print(count, result, path)
