"""SVM objectives and their true minima, written from the formulas and sharing no code with jaxsvm.

Both functions take the keywords of `jaxsvm.fit`. A kernel function must accept NumPy rows.
"""

import itertools
import math
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import scipy.sparse
from scipy.spatial.distance import cdist

DEFAULTS = {
    "C": 1.0,
    "reg": None,
    "loss": "hinge",
    "penalty": "l2",
    "l1_ratio": 0.5,
    "multiclass": None,
    "kernel": "linear",
    "gamma": "scale",
    "degree": 3,
    "coef0": 0.0,
    "delta": 1.0,
    "epsilon": 0.1,
    "nu": None,
    "fit_intercept": True,
    "class_weight": None,
}
IGNORED = {"tol", "solver", "progress", "devices", "memory"}


def optimum(X, y=None, sample_weight=None, **keywords):
    """Return the least objective, from Clarabel in float64. It is inf where no margin exists."""
    p = _problem(X, y, sample_weight, keywords)
    features = p.X
    if p.K is not None:
        # With an intercept, a kernel need only be positive semidefinite after centring.
        centring = np.eye(len(p.K)) - (p.fit_intercept and p.loss != "one_class") / len(p.K)
        values, vectors = np.linalg.eigh(centring @ p.K @ centring)
        kept = values > 1e-14 * values.max()
        features = vectors[:, kept] * np.sqrt(values[kept])
    if p.fit_intercept and p.loss != "one_class":
        features = features - np.median(features, axis=0)  # which keeps sparse columns sparse
    return p.unit * sum(_minimum(p, features[rows], t, p.weight[rows]) for rows, t, _ in _parts(p))


def objective(model, X, y=None, sample_weight=None, **keywords):
    """Return the objective of a model, or of what `solve` returns, recomputed in float64.

    A hard-margin model that falls short of its margin is first stretched until it meets it.
    """
    p = _problem(X, y, sample_weight, keywords)
    bias = np.asarray(model.bias, float).reshape(-1)
    if p.K is None:
        W = np.asarray(model.weights, float).reshape(-1, len(bias))
        scores, squares, sizes = p.X @ W + bias, (W**2).sum(axis=0), np.abs(W).sum(axis=0)
    else:
        support = np.asarray(getattr(model, "support", np.arange(len(p.K))))
        B = np.asarray(model.dual_coef, float).reshape(-1, len(bias))
        products = p.K[:, support] @ B
        scores, squares, sizes = products + bias, (B * products[support]).sum(axis=0), 0 * bias
    total = 0.0
    for rows, targets, columns in _parts(p):
        violations, weight = _violations(p, scores[rows][:, columns], targets, np), p.weight[rows]
        ridge, lasso = (1 - p.lasso) * squares[columns].sum() / 2, p.lasso * sizes[columns].sum()
        if p.nu and p.classes:  # the model is in units of the margin ρ, so take the best ρ
            gain = p.nu * weight.sum() - _price(p, violations, weight, bias[columns], np)
            total -= max(gain, 0) ** 2 / (4 * ridge)
        elif p.nu and p.loss != "one_class":  # the best epsilon is one of the residuals
            tubes = [(e, _price(p, violations - e, weight, 0, np)) for e in violations.ravel()]
            total += ridge + min(p.C * p.nu * weight.sum() * e + price for e, price in tubes)
        elif math.isinf(p.C):
            reached = 1 - max(violations.max(), 0) / (p.delta if p.joint else 1)
            total += ridge / reached**2 + lasso / reached if reached > 0 else math.inf
        else:
            total += ridge + lasso + _price(p, violations, weight, bias[columns], np)
    return float(p.unit * total)


def _problem(X, y, sample_weight, keywords):
    assert set(keywords) <= set(DEFAULTS) | IGNORED, keywords
    p = SimpleNamespace(**DEFAULTS | keywords)
    p.X = np.asarray(X.toarray() if scipy.sparse.issparse(X) else X, float)
    p.weight = np.ones(len(p.X)) if sample_weight is None else np.asarray(sample_weight, float)
    p.K = _kernel_matrix(p)
    p.nu = p.nu or (0.5 if p.loss == "one_class" else None)
    p.epsilon *= not p.nu
    p.lasso = {"l2": 0.0, "l1": 1.0, "elastic_net": p.l1_ratio}[p.penalty]
    p.y, p.classes = np.zeros(len(p.X)) if y is None else np.asarray(y), 0
    if p.loss.endswith("hinge"):
        labels, p.y = np.unique(p.y, return_inverse=True)
        p.classes = len(labels)
        if p.class_weight == "balanced":
            totals = np.bincount(p.y, p.weight)
            p.weight = p.weight * (totals.sum() / p.classes / totals)[p.y]
        elif p.class_weight:
            p.weight = p.weight * np.array([p.class_weight.get(c, 1) for c in labels])[p.y]
    paired = p.K is not None or p.nu or type(keywords.get("solver")).__name__ == "DualAscent"
    p.multiclass = p.classes > 2 and (p.multiclass or ("ovo" if paired else "weston_watkins"))
    p.joint = p.multiclass in ("weston_watkins", "crammer_singer")
    p.C, p.unit = (1 / (p.reg * p.weight.sum()), p.reg) if p.reg else (p.C, 1.0)
    return p


def _kernel_matrix(p):
    X, gamma = p.X, p.gamma
    if p.kernel in ("linear", "precomputed"):
        return None if p.kernel == "linear" else X
    if callable(p.kernel):
        return np.array([[p.kernel(a, b) for b in X] for a in X], float)
    if gamma == "scale":
        mean = np.average(X.mean(axis=1), weights=p.weight)
        gamma = 1 / np.average(((X - mean) ** 2).sum(axis=1), weights=p.weight)
    elif gamma == "auto":
        gamma = 1 / X.shape[1]
    if p.kernel == "rbf":
        return np.exp(-gamma * cdist(X, X, "sqeuclidean"))
    if p.kernel == "sigmoid":
        return np.tanh(gamma * X @ X.T + p.coef0)
    return (gamma * X @ X.T + p.coef0) ** p.degree


def _parts(p):
    """Return the independent problems, each as its rows, its targets and its score columns."""
    present = p.weight > 0
    if p.multiclass == "ovo":
        pairs = itertools.combinations(range(p.classes), 2)
        sides = [(present & np.isin(p.y, pair), pair[1]) for pair in pairs]
    elif p.multiclass == "ovr":
        sides = [(present, k) for k in range(p.classes)]
    elif p.classes == 2:
        sides = [(present, 1)]
    else:
        return [(present, p.y[present], slice(None))]
    return [(rows, 2.0 * (p.y[rows] == k) - 1, [i]) for i, (rows, k) in enumerate(sides)]


def _violations(p, scores, targets, xp):
    """Return how far each row falls short, in the arithmetic of `xp`: NumPy or CVXPY."""
    if p.joint:
        own = np.eye(p.classes)[targets]
        return scores - xp.multiply(own, scores) @ np.ones((p.classes,) * 2) + p.delta * (1 - own)
    if p.loss == "one_class":
        return -scores
    if p.classes:
        return 1 - xp.multiply(targets[:, None], scores)
    return xp.abs(targets[:, None] - scores) - p.epsilon


def _price(p, violations, weight, bias, xp):
    excess = xp.maximum(violations, 0)
    excess = xp.square(excess) if p.loss.startswith("squared") else excess
    losses = (xp.max if p.multiclass == "crammer_singer" else xp.sum)(excess, axis=1)
    if p.loss == "one_class":
        return weight @ losses + p.nu * weight.sum() * xp.sum(bias)
    return p.C * (weight @ losses)


def _minimum(p, features, targets, weight):
    outputs = p.classes if p.joint else 1
    W = cp.Variable((features.shape[1], outputs))
    bias = cp.Variable((1, outputs)) if p.fit_intercept else np.zeros((1, outputs))
    violations = _violations(p, features @ W + np.ones((len(features), 1)) @ bias, targets, cp)
    goal = (1 - p.lasso) * cp.sum_squares(W) / 2 if p.lasso < 1 else 0
    goal += p.lasso * cp.sum(cp.abs(W)) if p.lasso else 0
    if p.nu and p.loss != "one_class":
        rho = cp.Variable()  # the margin, or −epsilon
        violations += rho - bool(p.classes)
        goal -= p.C * p.nu * weight.sum() * rho
    if math.isinf(p.C):
        problem = cp.Problem(cp.Minimize(goal), [violations <= 0])
    else:
        problem = cp.Problem(cp.Minimize(goal + _price(p, violations, weight, bias, cp)))
    for tol in (1e-10, 1e-8):  # whether it gets to the first depends on the processor
        problem.solve(cp.CLARABEL, tol_gap_abs=1e-12, tol_gap_rel=tol, tol_feas=tol)
        if problem.status != cp.OPTIMAL_INACCURATE:
            break
    assert problem.status in (cp.OPTIMAL, cp.INFEASIBLE), problem.status
    return float(problem.value)


def assert_proven(model, X, y=None, sample_weight=None, **keywords):
    """Assert that a model converged, that its objective is its own, and that its gap is true."""
    assert model.converged
    assert model.gap <= keywords.get("tol", 1e-4)
    assert_honest(model, X, y, sample_weight, **keywords)


def assert_honest(model, X, y=None, sample_weight=None, **keywords):
    """Assert that `objective` and `gap` describe the model, to within rounding."""
    rounding = min(1e-5, max(keywords.get("tol", 1e-4) / 10, 1e-9))
    recomputed = objective(model, X, y, sample_weight, **keywords)
    least = optimum(X, y, sample_weight, **keywords)
    np.testing.assert_allclose(model.objective, recomputed, rtol=rounding)
    excess = (recomputed - least) / abs(recomputed)
    assert -1e-8 <= excess <= model.gap + rounding, f"{excess} above the optimum, gap {model.gap}"
