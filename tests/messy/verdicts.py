"""Train a problem with jaxsvm, and judge every model that comes back."""

import re
import warnings

import jax
import numpy as np
import scipy.sparse

import jaxsvm

from .bounds import Answer, bounds, scores

VERDICTS = (
    "proven",
    "unproven",  # and honest about it
    "wrong labels",
    "wrong scores",
    "wrong objective",
    "false certificate",
    "NaN",
)
"""From the best to the worst."""
LONGEST = 16


def train(problem):
    """Make the problem's call. Return each model with the problem that it claims to solve."""
    X, y, keywords = problem.X, problem.y, problem.keywords | {"sample_weight": problem.weight}
    with warnings.catch_warnings(action="ignore", category=jaxsvm.ConvergenceWarning):
        if problem.call == "grid_search":
            return _search(problem, keywords)
        if problem.call == "solve":
            with jax.enable_x64(True):
                return [(problem, jax.block_until_ready(jaxsvm.solve(X, y, **keywords)))]
        return [
            (problem, jaxsvm.fit(X, None if keywords["loss"] == "one_class" else y, **keywords))
        ]


def _search(problem, keywords):
    """Return the models of every point on every fold, then the best model."""
    (values, folds), models = problem.grid(), []

    def keep(estimator, X, y):
        """A model's score is its place in the list, so that `fold_scores` finds it again."""
        models.append(estimator.model_)
        return len(models) - 1

    del keywords["C"]
    search = jaxsvm.grid_search(
        problem.X, problem.y, {"C": values}, cv=folds, scoring=keep, **keywords
    )
    cells = [
        (problem.cell(values[point], folds[fold][0]), models[int(place)])
        for (point, fold), place in np.ndenumerate(search.fold_scores)
    ]
    return [*cells, (problem.cell(search.best_params["C"]), search.best_model)]


def paths(trained):
    """Return each representation with a stage that ran on it, as `Model.plan` names them."""
    found = set()
    for _, model in trained:
        for line in getattr(model, "plan", "solve (): one program").splitlines():
            name, stages = re.fullmatch(r"(.*?) \(.*: (.*)", line).groups()
            found |= {f"{name}: {stage}" for stage in stages.split(", then ")}
    return sorted(found)


def verdict(trained):
    """Return the worst verdict on some models."""
    return max((judge(*both) for both in trained), key=VERDICTS.index)


def judge(problem, model):
    """Return the verdict on a `Model`, or on what `solve` gives."""
    answer, gap, objective = _answer(problem, model), float(model.gap), float(model.objective)
    primal, dual = bounds(problem, answer)
    if np.isnan([gap, objective, primal.sum()]).any():
        return "NaN"
    tol = problem.keywords.get("tol", 1e-4)
    nu_svc = "nu" in problem.keywords and problem.keywords["loss"] == "hinge"
    allowed = (gap + tol / 100) * np.abs(dual if nu_svc else primal)
    if (gap < 1 and (primal - dual > allowed).any()) or (model.converged and gap > tol):
        return "false certificate"
    if abs(primal.sum() - objective) > allowed.sum():
        return "wrong objective"
    return _predictions(problem, model, answer) or ("proven" if model.converged else "unproven")


def _answer(problem, model):
    bias = np.reshape(np.asarray(model.bias), -1)
    weights = None if model.weights is None else np.asarray(model.weights).reshape(-1, len(bias))
    if isinstance(model, jaxsvm.Solved):
        coefficients = np.asarray(model.dual_coef)
    else:
        coefficients = np.zeros((len(problem.y), *model.coefficients.shape[1:]))
        coefficients[model.support] = model.coefficients
    polynomial = getattr(model, "polynomial", None)
    return Answer(weights, bias, coefficients.reshape(len(problem.y), -1), polynomial)


def _predictions(problem, model, answer):
    """Name the fault, if any, in predicting new rows, the longest old rows and some others."""
    X, solved = problem.X, isinstance(model, jaxsvm.Solved)
    by_length = np.argsort(abs(X[:, 1:]).sum(axis=1))
    old = X[np.r_[by_length[-LONGEST:], by_length[:: len(by_length) // LONGEST][:LONGEST]]]
    rows = (scipy.sparse.vstack if scipy.sparse.issparse(X) else np.vstack)([problem.new, old])
    with jax.enable_x64(solved):
        outputs = model.decision_function(rows)[:, None] if solved else model.outputs(rows)
    if not np.allclose(outputs, scores(problem, answer, rows), rtol=1e-3, atol=1e-3):
        return "wrong scores"
    if not solved and not _labels_follow(problem, outputs, model.predict(rows)):
        return "wrong labels"
    return None


def _labels_follow(problem, outputs, predicted):
    """Say whether predictions are what these raw scores imply."""
    loss, form = problem.keywords["loss"], problem.keywords.get("multiclass")
    if form == "ovo":
        first, second = np.triu_indices(problem.y.max() + 1, 1)
        winners = np.where(outputs > 0, second, first)
        outputs = np.array([np.bincount(row, minlength=second[-1] + 1) for row in winners])
    if form:
        return (outputs[np.arange(len(outputs)), predicted] == outputs.max(axis=1)).all()
    if "epsilon" not in loss:
        outputs = np.where(outputs >= 0, 1, -1) if loss == "one_class" else outputs > 0
    return np.array_equal(outputs, predicted.reshape(outputs.shape))
