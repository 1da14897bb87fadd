"""How a user of each library does a workload.

Each function imports its library and returns the call to time. That call returns another, which
is not timed and puts the result in common terms. Peers keep their default stopping rules.
"""

import itertools
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd
import scipy.sparse
from sklearn import svm
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.datasets import dump_svmlight_file
from sklearn.model_selection import GridSearchCV, KFold, ParameterGrid, StratifiedKFold

import jaxsvm
from benchmarks.data import Split
from benchmarks.objectives import Fitted
from benchmarks.workloads import Workload

Job = Callable[[], Callable[[], Fitted]]
CORES = joblib.cpu_count()


def ours(work: Workload, split: Split) -> Job:
    ways = {"functions": our_functions, "estimators": our_estimators, "command": our_command}
    return ways[work.through](work, split)


def our_functions(work: Workload, split: Split) -> Job:
    train = jaxsvm.grid_search if work.grid else jaxsvm.fit  # this imports it

    def fit() -> Callable[[], Fitted]:
        model = train(split.X, split.y, **work.keywords)
        return lambda: describe_ours(model, work.keywords)

    def search() -> Callable[[], Fitted]:
        found = train(split.X, split.y, work.grid, cv=folds, **work.keywords)
        return lambda: describe(found)

    def describe(found: jaxsvm.Search) -> Fitted:
        fitted = describe_ours(found.best_model, work.keywords | found.best_params)
        fitted.figures["unproven"] = int(np.sum(~found.results["converged"]))
        return fitted

    folds = folds_of(work, split)
    return search if work.grid else fit


def our_estimators(work: Workload, split: Split) -> Job:
    """`SVCCV` for a grid, and a one-vs-rest `LinearSVC` for one fit."""
    from jaxsvm.estimators import SVCCV, LinearSVC

    def fit() -> Callable[[], Fitted]:
        model = LinearSVC(C=work.keywords.get("C", 1.0), loss=work.keywords["loss"])
        model.fit(split.X, split.y)
        return lambda: describe_ours(model.model_, work.keywords)

    def search() -> Callable[[], Fitted]:
        found = SVCCV(work.grid, cv=folds, **work.keywords).fit(split.X, split.y)
        problem = work.keywords | found.best_params_
        return lambda: describe_ours(found.best_estimator_.model_, problem)

    folds = folds_of(work, split)
    return search if work.grid else fit


def our_command(work: Workload, split: Split) -> Job:
    """`jaxsvm search`, from file to file."""
    train = _written(split)
    model, results = train.with_name("model"), train.with_name("results")
    options = ["--model", model, *(["--cv", work.folds, "--results", results] if work.grid else [])]
    shared = {"kernel": "linear", "C": 1.0} | work.keywords  # the defaults of `fit`
    values = {key: [value] for key, value in shared.items()}
    for key, many in (values | work.grid).items():
        flag = f"--{key}" if key in ("kernel", "loss") else f"--set={key}"
        options.append(f"{flag}={','.join(map(str, many))}")

    def search() -> Callable[[], Fitted]:
        run_module("jaxsvm", "search", train, *options)
        return describe

    def describe() -> Fitted:
        best = {}
        if work.grid:
            table = pd.read_csv(results)
            best = table.loc[table["score"].idxmax(), list(work.grid)].to_dict()
        return describe_ours(jaxsvm.load(model), work.keywords | best)

    return search


def linear_svc(work: Workload, split: Split) -> Job:
    problem = _linear_problem(work)
    form = "crammer_singer" if problem.get("multiclass") == "crammer_singer" else "ovr"
    model = svm.LinearSVC(problem.get("penalty", "l2"), problem["loss"], multi_class=form)
    return _estimator(model, problem, work, split)


def linear_svr(work: Workload, split: Split) -> Job:
    problem = _linear_problem(work)
    return _estimator(svm.LinearSVR(loss=problem["loss"]), problem, work, split)


def liblinear(work: Workload, split: Split) -> Job:
    import liblinear.liblinearutil  # noqa: F401  (its import is not part of the time)

    problem = _linear_problem(work)
    joint = problem.get("multiclass") == "crammer_singer"
    solver = 4 if joint else {"hinge": 3, "squared_hinge": 1}[problem["loss"]]
    return _estimator(Liblinear(solver), problem, work, split)


def liblinear_search(work: Workload, split: Split) -> Job:
    """LIBLINEAR's warm-started search: it doubles C from the grid's least until nothing moves."""
    from liblinear.liblinearutil import train

    def search() -> Callable[[], Fitted]:
        C, *_ = train(split.y, split.X, f"-C -s 2 -B 1 -v {work.folds} -c {work.grid['C'][0]} -q")
        model = Liblinear(2, C).fit(split.X, split.y)
        return lambda: describe_peer(model, _linear_problem(work) | {"C": C}, split)

    return search


def rehline(work: Workload, split: Split) -> Job:
    from rehline import plq_Ridge_Classifier

    problem = _linear_problem(work)
    loss = {"name": {"hinge": "svm", "squared_hinge": "squared SVM"}[problem["loss"]]}
    model = plq_Ridge_Classifier(loss, n_jobs=1 if work.grid else CORES)
    return _estimator(model, problem, work, split)


def svc(work: Workload, split: Split) -> Job:
    return _estimator(_kernel_estimator(svm, work), work.keywords, work, split)


def intelex(work: Workload, split: Split) -> Job:
    import sklearnex.svm

    return _estimator(_kernel_estimator(sklearnex.svm, work), work.keywords, work, split)


def _kernel_estimator(module: Any, work: Workload) -> Any:
    return getattr(module, "Nu" * ("nu" in work.keywords) + ("SVR" if work.regression else "SVC"))()


def torchkm(work: Workload, split: Split) -> Job:
    """TorchKM's own search over C, once for each gamma."""
    import torch
    from torchkm.estimators import TorchKMSVC

    if torch.cuda.is_available():
        torch.zeros(1, device="cuda")  # the start of CUDA is not part of the time
    fold_of = np.zeros(len(split.y), int)
    for number, (_, held_out) in enumerate(folds_of(work, split), start=1):
        fold_of[held_out] = number
    path = {"Cs": work.grid["C"], "cv": work.folds, "foldid": fold_of}

    def search() -> Callable[[], Fitted]:
        models = {  # its kernel is exp(−2 sigma ‖x − z‖²)
            gamma: TorchKMSVC(rbf_sigma=gamma / 2, **path).fit(split.X, split.y)
            for gamma in work.grid.get("gamma") or [work.keywords["gamma"]]
        }
        gamma, model = min(models.items(), key=lambda item: item[1].cv_mis_.min())
        problem = work.keywords | {"C": work.grid["C"][model.best_ind_], "gamma": gamma}
        terms = model.alpha_, model.intercept_, slice(None)
        return lambda: Fitted(model.predict, problem, *terms, feasible=False)

    return search


LIBRARIES: dict[str, Callable[[Workload, Split], Job]] = {
    "jaxsvm": ours,
    "LinearSVC": linear_svc,
    "LinearSVR": linear_svr,
    "LIBLINEAR": liblinear,
    "LIBLINEAR-C": liblinear_search,
    "ReHLine": rehline,
    "SVC": svc,
    "intelex": intelex,
    "TorchKM": torchkm,
}
PACKAGES = {
    "jaxsvm": "jax",
    "NumPy": "numpy",
    "LinearSVC": "scikit-learn",
    "LinearSVR": "scikit-learn",
    "LIBLINEAR": "liblinear-official",
    "LIBLINEAR-C": "liblinear-official",
    "ReHLine": "rehline",
    "SVC": "scikit-learn",
    "intelex": "scikit-learn-intelex",
    "TorchKM": "torchkm",
}
"""The distribution that each library needs, and whose version goes on record."""


class Liblinear(ClassifierMixin, BaseEstimator):
    """LIBLINEAR's own package as an estimator, so that its grid runs on all cores."""

    def __init__(self, solver: int, C: float = 1.0) -> None:
        self.solver, self.C = solver, C

    def fit(self, X: Any, y: np.ndarray) -> Liblinear:
        from liblinear.liblinearutil import train

        model = train(y, scipy.sparse.csr_matrix(X), f"-s {self.solver} -c {self.C} -B 1 -q")
        labels = model.get_labels()
        outputs = 1 if len(labels) == 2 else len(labels)
        W = np.ctypeslib.as_array(model.w, (X.shape[1] + 1, outputs))
        W = W * (labels[0] - labels[1]) if outputs == 1 else W[:, np.argsort(labels)]
        self.coef_, self.intercept_, self.classes_ = W[:-1].T, W[-1], np.sort(labels)
        return self

    def predict(self, X: Any) -> np.ndarray:
        scores = X @ self.coef_.T + self.intercept_
        return 1 * (scores[:, 0] > 0) if scores.shape[1] == 1 else scores.argmax(axis=1)


def folds_of(work: Workload, split: Split) -> list[tuple[np.ndarray, np.ndarray]]:
    splitter = KFold if work.regression else StratifiedKFold
    return list(splitter(work.folds, shuffle=True, random_state=0).split(split.X, split.y))


def _linear_problem(work: Workload) -> dict[str, Any]:
    """Return what the linear peers solve: a penalised intercept, and never Weston–Watkins."""
    problem = {"C": 1.0, "loss": "hinge", "fit_intercept": False} | work.keywords
    if problem.get("multiclass") == "weston_watkins":
        problem["multiclass"] = "crammer_singer"
    if work.sampled_class is not None:
        del problem["multiclass"]
    return problem


def _estimator(
    model: Any,
    problem: dict[str, Any],
    work: Workload,
    split: Split,
    translate: Callable[[dict[str, float]], dict[str, float]] = dict,
) -> Job:
    """Return a fit, or a `GridSearchCV` on all cores, of a scikit-learn estimator."""
    numbers = {key: problem[key] for key in ("C", "nu", "gamma", "epsilon") if key in problem}
    model.set_params(**translate(numbers))
    points, folds = list(ParameterGrid(work.grid)), folds_of(work, split)
    train = _trainer(work, split)

    def fit() -> Callable[[], Fitted]:
        fitted = train(clone(model))
        return lambda: describe_peer(fitted(), problem, split)

    def search() -> Callable[[], Fitted]:
        grid = [{key: [value] for key, value in translate(point).items()} for point in points]
        cv = folds[:1] if work.sampled else folds
        found = train(GridSearchCV(model, grid, cv=cv, n_jobs=-1, error_score="raise"))
        return lambda: describe(found())

    def describe(found: GridSearchCV) -> Fitted:
        fitted = describe_peer(found.best_estimator_, problem | points[found.best_index_], split)
        if work.sampled:  # as if the folds were shared perfectly among the cores
            fold = np.sum(found.cv_results_["mean_fit_time"] + found.cv_results_["mean_score_time"])
            fitted.figures["warm"] = fold * work.folds / CORES + found.refit_time_
        return fitted

    return search if work.grid else fit


def _trainer(work: Workload, split: Split) -> Callable[[Any], Callable[[], Any]]:
    """Return a function that fits an estimator, here or in a script. Its result fetches it."""

    def here(model: Any) -> Callable[[], Any]:
        model.fit(split.X, split.y)
        return lambda: model

    if work.through != "command":
        return here
    train, form = _written(split), "sparse" if scipy.sparse.issparse(split.X) else "dense"
    blank, output = train.with_name("blank"), train.with_name("model")

    def in_script(model: Any) -> Callable[[], Any]:
        blank.write_bytes(pickle.dumps(model))
        run_module("benchmarks.script", blank, train, form, output)
        return lambda: pickle.loads(output.read_bytes())

    return in_script


def _written(split: Split) -> Path:
    """Return a LIBSVM file of the training rows, in a folder of its own."""
    path = Path(tempfile.mkdtemp(), "train")
    dump_svmlight_file(split.X, split.y, str(path), zero_based=False)
    return path


def run_module(module: str, *arguments: Any) -> None:
    command = [sys.executable, "-m", module, *map(str, arguments)]
    subprocess.run(command, check=True)


def describe_ours(model: jaxsvm.Model, problem: dict[str, Any]) -> Fitted:
    if model.kernel is not None:
        return Fitted(model.predict, problem, model.dual_coef, model.bias, model.support)
    bound = model.objective * (1 - model.gap)
    return Fitted(model.predict, problem, model.weights, model.bias, figures={"bound": bound})


def describe_peer(model: Any, problem: dict[str, Any], split: Split) -> Fitted:
    if "kernel" not in problem:
        return Fitted(model.predict, problem, model.coef_.T, model.intercept_)
    packed = scipy.sparse.csr_matrix(model.dual_coef_).toarray()  # it is sparse where X is
    if len(packed) == 1:
        return Fitted(model.predict, problem, packed.T, model.intercept_, model.support_)
    # LIBSVM gives a vector one coefficient for each other class, and scores a pair's first as +1.
    own = split.y[model.support_]
    pairs = [
        packed[second - 1] * (own == first) + packed[first] * (own == second)
        for first, second in itertools.combinations(model.classes_, 2)
    ]
    return Fitted(model.predict, problem, -np.transpose(pairs), -model.intercept_, model.support_)
