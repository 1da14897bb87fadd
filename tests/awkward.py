"""Seeded awkward problems, checked against the convex solver.

`python tests/awkward.py FIRST LAST` checks a range of seeds and counts the verdicts.
"""

import collections
import sys
import warnings

import cvxpy
import numpy as np
import oracle

import jaxsvm

LOSSES = ["hinge", "squared_hinge", "epsilon_insensitive", "squared_epsilon_insensitive"]
FORMS = ["weston_watkins", "crammer_singer", "ovr", "ovo"]


def generate(seed):
    """Return X, y, the keywords of `fit`, and the names of what makes the problem awkward."""
    rng = np.random.default_rng(seed)
    traits = {
        name
        for name in ("scales", "offsets", "duplicates", "rank", "lonely", "imbalance", "weights")
        if rng.random() < 0.25
    }
    keywords = _keywords(rng)
    rows = 1001 if "imbalance" in traits and "kernel" not in keywords else rng.integers(20, 65)
    X = rng.normal(size=(rows, rng.integers(5, 9)))
    if "rank" in traits:
        X = X[:, :2] @ rng.normal(size=(2, X.shape[1]))
    classes = 3 if "multiclass" in keywords else 2
    scores = X @ rng.normal(size=(X.shape[1], classes))
    scores += rng.choice([0, 0.3, 3]) * rng.normal(size=scores.shape)
    y = scores[:, 0] if "epsilon" in keywords["loss"] else scores.argmax(axis=1)
    if keywords["loss"].endswith("hinge"):
        if traits & {"lonely", "imbalance"}:
            y[y == 0] = 1
        y[:classes] = range(classes)
    if "duplicates" in traits:  # the copies keep their own labels, so some contradict
        X[rows // 2 :] = X[rng.integers(rows // 2, size=rows - rows // 2)]
    if "scales" in traits:
        X *= 10 ** rng.uniform(-6, 6, X.shape[1])
    if "offsets" in traits and keywords.get("fit_intercept", True):
        X += X.std(axis=0) * 10 ** rng.uniform(0, 1 if keywords.get("kernel") == "poly" else 6)
    if "weights" in traits:
        keywords["sample_weight"] = 10 ** rng.uniform(-3, 3, rows)
    return X, y, keywords, sorted(traits)


def _keywords(rng):
    keywords = {"loss": str(rng.choice([*LOSSES, "one_class"], p=[0.45, 0.2, 0.15, 0.1, 0.1]))}
    if keywords["loss"] == "one_class":
        return keywords | {"kernel": "rbf", "nu": rng.uniform(0.02, 0.98)}
    keywords["C"] = 10 ** rng.uniform(-6, 6)
    if rng.random() < 0.3:
        keywords["kernel"] = str(rng.choice(["rbf", "poly"]))
    else:
        keywords["penalty"] = str(rng.choice(["l2", "l1", "elastic_net"], p=[0.6, 0.2, 0.2]))
    if keywords["loss"].endswith("hinge") and rng.random() < 0.5:
        squared = keywords["loss"] == "squared_hinge"
        keywords["multiclass"] = str(rng.choice([f for f in FORMS if not squared or f != FORMS[1]]))
    elif rng.random() < 0.1:
        keywords["fit_intercept"] = False
    return keywords


def verdict(seed):
    """Return "proven", "unproven" (and honest about it), "unchecked", or the name of a fault."""
    X, y, keywords, _ = generate(seed)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            model = jaxsvm.fit(X, y, **keywords)
        except ValueError:
            return "refused"
        reached = oracle.objective(model, X, y, **keywords)
        if not abs(reached - model.objective) <= (1e-5 + model.gap) * abs(reached) + 1e-12:
            return "wrong objective"
        try:
            least = oracle.optimum(X, y, **keywords)
        except AssertionError, cvxpy.SolverError:
            return "unchecked" if model.converged else "unproven"
    if reached - least > (model.gap + 1e-5) * abs(reached) + 1e-12:
        return "false certificate"
    return "proven" if model.converged else "unproven"


if __name__ == "__main__":
    counts = collections.Counter()
    for seed in range(*map(int, sys.argv[1:])):
        counts[result := verdict(seed)] += 1
        if result not in ("proven", "unchecked"):
            X, _, keywords, traits = generate(seed)
            keywords.pop("sample_weight", None)
            print(seed, result, X.shape, traits, keywords, flush=True)
    print(dict(counts))
