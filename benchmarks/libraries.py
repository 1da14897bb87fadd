"""How a user of each library does a workload.

Each function imports its library and returns the call to time. That call returns another, which
is not timed and puts the result in common terms. Peers keep their default stopping rules.
"""

import itertools
from collections.abc import Callable
from typing import Any

import joblib
import numpy as np
import scipy.sparse
from sklearn import svm
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.model_selection import GridSearchCV, ParameterGrid, StratifiedKFold

import jaxsvm
from benchmarks.data import Split
from benchmarks.objectives import Fitted
from benchmarks.workloads import Workload

Job = Callable[[], Callable[[], Fitted]]
CORES = joblib.cpu_count()


def ours(work: Workload, split: Split) -> Job:
    def describe(model: jaxsvm.Model, point: dict[str, float]) -> Fitted:
        problem = work.keywords | point
        if model.kernel is not None:
            return Fitted(model.predict, problem, model.dual_coef, model.bias, model.support)
        bound = model.objective * (1 - model.gap)
        return Fitted(model.predict, problem, model.weights, model.bias, figures={"bound": bound})

    def fit() -> Callable[[], Fitted]:
        model = jaxsvm.fit(split.X, split.y, **work.keywords)
        return lambda: describe(model, {})

    def search() -> Callable[[], Fitted]:
        found = jaxsvm.grid_search(split.X, split.y, work.grid, cv=folds, **work.keywords)
        fitted = describe(found.best_model, found.best_params)
        fitted.figures["unproven"] = int(np.sum(~found.results["converged"]))
        return lambda: fitted

    folds = _folds(work, split)
    return search if work.grid else fit


def linear_svc(work: Workload, split: Split) -> Job:
    problem = _linear_problem(work)
    form = "crammer_singer" if problem.get("multiclass") == "crammer_singer" else "ovr"
    return _estimator(svm.LinearSVC(loss=problem["loss"], multi_class=form), problem, work, split)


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
        return lambda: _describe(model, _linear_problem(work) | {"C": C}, split)

    return search


def snap_ml(work: Workload, split: Split) -> Job:
    from snapml import SupportVectorMachine

    problem, threads = _linear_problem(work), 1 if work.grid else CORES
    model = SupportVectorMachine(loss=problem["loss"], fit_intercept=True, n_jobs=threads)
    return _estimator(model, problem, work, split, lambda point: {"regularizer": 1 / point["C"]})


def rehline(work: Workload, split: Split) -> Job:
    from rehline import plq_Ridge_Classifier

    problem = _linear_problem(work)
    loss = {"name": {"hinge": "svm", "squared_hinge": "squared SVM"}[problem["loss"]]}
    model = plq_Ridge_Classifier(loss, n_jobs=1 if work.grid else CORES)
    return _estimator(model, problem, work, split)


def svc(work: Workload, split: Split) -> Job:
    return _estimator(svm.SVC(), work.keywords, work, split)


def intelex(work: Workload, split: Split) -> Job:
    from sklearnex.svm import SVC

    return _estimator(SVC(), work.keywords, work, split)


def torchkm(work: Workload, split: Split) -> Job:
    from torchkm.estimators import TorchKMSVC

    fold_of = np.zeros(len(split.y), int)
    for number, (_, held_out) in enumerate(_folds(work, split), start=1):
        fold_of[held_out] = number
    sigma = work.keywords["gamma"] / 2  # its kernel is exp(−2 sigma ‖x − z‖²)

    def search() -> Callable[[], Fitted]:
        model = TorchKMSVC(Cs=work.grid["C"], cv=work.folds, foldid=fold_of, rbf_sigma=sigma)
        model.fit(split.X, split.y)
        problem = work.keywords | {"C": work.grid["C"][model.best_ind_]}
        return lambda: Fitted(model.predict, problem, model.alpha_, model.intercept_, slice(None))

    return search


LIBRARIES: dict[str, Callable[[Workload, Split], Job]] = {
    "jaxsvm": ours,
    "LinearSVC": linear_svc,
    "LIBLINEAR": liblinear,
    "LIBLINEAR-C": liblinear_search,
    "SnapML": snap_ml,
    "ReHLine": rehline,
    "SVC": svc,
    "intelex": intelex,
    "TorchKM": torchkm,
}


class Liblinear(ClassifierMixin, BaseEstimator):
    """LIBLINEAR's own package as an estimator, so that its grid runs on all cores."""

    def __init__(self, solver: int, C: float = 1.0) -> None:
        self.solver, self.C = solver, C

    def fit(self, X: Any, y: np.ndarray) -> "Liblinear":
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


def _folds(work: Workload, split: Split) -> list[tuple[np.ndarray, np.ndarray]]:
    return list(StratifiedKFold(work.folds, shuffle=True, random_state=0).split(split.X, split.y))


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
    model.set_params(**translate({key: problem[key] for key in ("C", "gamma") if key in problem}))
    points, folds = list(ParameterGrid(work.grid)), _folds(work, split)

    def fit() -> Callable[[], Fitted]:
        fitted = clone(model).fit(split.X, split.y)
        return lambda: _describe(fitted, problem, split)

    def search() -> Callable[[], Fitted]:
        grid = [{key: [value] for key, value in translate(point).items()} for point in points]
        found = GridSearchCV(
            model, grid, cv=folds[:1] if work.sampled else folds, n_jobs=-1, error_score="raise"
        ).fit(split.X, split.y)
        return lambda: describe(found)

    def describe(found: GridSearchCV) -> Fitted:
        fitted = _describe(found.best_estimator_, problem | points[found.best_index_], split)
        if work.sampled:  # as if the folds were shared perfectly among the cores
            fold = np.sum(found.cv_results_["mean_fit_time"] + found.cv_results_["mean_score_time"])
            fitted.figures["warm"] = fold * work.folds / CORES + found.refit_time_
        return fitted

    return search if work.grid else fit


def _describe(model: Any, problem: dict[str, Any], split: Split) -> Fitted:
    if "kernel" not in problem:
        return Fitted(model.predict, problem, model.coef_.T, model.intercept_)
    if len(model.classes_) == 2:
        return Fitted(model.predict, problem, model.dual_coef_.T, model.intercept_, model.support_)
    # LIBSVM gives a vector one coefficient for each other class, and scores a pair's first as +1.
    packed, own = model.dual_coef_, split.y[model.support_]
    pairs = [
        packed[second - 1] * (own == first) + packed[first] * (own == second)
        for first, second in itertools.combinations(model.classes_, 2)
    ]
    return Fitted(model.predict, problem, -np.transpose(pairs), -model.intercept_, model.support_)
