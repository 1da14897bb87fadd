"""Jobs that are more than one fit or one grid, each as jaxsvm's users and a peer's users write it.

Each function takes the name of a library, and returns the call to time, as those of `libraries` do.
"""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from sklearn import model_selection, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_selection import RFECV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.data import Split
from benchmarks.libraries import Job, describe_ours, describe_peer, folds_of, run_module
from benchmarks.objectives import Fitted
from benchmarks.workloads import Workload

LEAST_SHAPE = 50, 2
WINDOW = 27
"""A searchlight sees so many neighbouring features."""


def script(library: str, work: Workload, split: Split) -> Job:
    """A new process that fits and predicts on the data, or on random shapes cut from it."""
    folder = Path(tempfile.mkdtemp())
    source, output = folder / "data.npz", folder / "predicted.npy"
    np.savez(source, split.X, split.y, split.X_test)
    rng = np.random.default_rng(0)
    shapes = rng.integers(LEAST_SHAPE, split.X.shape, (work.parts, 2), endpoint=True).tolist()
    arguments = _keywords(library, work), shapes if work.parts > 1 else [split.X.shape]
    return _timed(
        lambda: run_module(
            "benchmarks.small_script", library, *map(json.dumps, arguments), source, output
        ),
        lambda _: Fitted(figures={"score": np.mean(np.load(output) == split.y_test)}),
    )


def elimination(library: str, work: Workload, split: Split) -> Job:
    """Recursive feature elimination, with each library's default `LinearSVC`."""
    if library == "jaxsvm":
        from jaxsvm.estimators import LinearSVC
    else:
        from sklearn.svm import LinearSVC
    return _timed(
        lambda: RFECV(LinearSVC(), cv=work.folds).fit(split.X, split.y),
        lambda found: Fitted(figures={"score": found.cv_results_["mean_test_score"].max()}),
    )


def pipeline(library: str, work: Workload, split: Split) -> Job:
    """A search that scales within each fold. A user of jaxsvm changes only the search's import."""
    if library == "jaxsvm":
        from jaxsvm.estimators import GridSearchCV

        model, options = svm.SVC(**work.keywords), {}
    else:
        from sklearn.model_selection import GridSearchCV

        model, options = _peer(library, work), {"n_jobs": -1}
    steps = make_pipeline(StandardScaler(), model)
    grid = {f"svc__{key}": values for key, values in work.grid.items()}
    options |= {"scoring": ["accuracy", "roc_auc"], "refit": "accuracy"}
    search = GridSearchCV(steps, grid, cv=folds_of(work, split), **options)
    return _timed(lambda: search.fit(split.X, split.y), lambda found: Fitted(found.predict))


def probabilities(library: str, work: Workload, split: Split) -> Job:
    """One model on all rows, calibrated on the held-out scores of five more."""
    if library == "jaxsvm":
        from jaxsvm import fit

        return _timed(
            lambda: fit(split.X, split.y, probability=True, **work.keywords),
            lambda model: describe_ours(model, work.keywords),
        )
    peer = CalibratedClassifierCV(_peer(library, work), cv=work.folds, ensemble=False, n_jobs=-1)
    return _timed(
        lambda: peer.fit(split.X, split.y).calibrated_classifiers_[0].estimator,
        lambda model: describe_peer(model, work.keywords, split),
    )


def labels(library: str, work: Workload, split: Split) -> Job:
    """A model for each column of y."""
    if library == "jaxsvm":
        from jaxsvm import fit

        return _timed(
            lambda: fit(split.X, split.y, **work.keywords),
            lambda model: Fitted(model.predict, figures=_unproven(model)),
        )
    peer = OneVsRestClassifier(_peer(library, work), n_jobs=-1)
    return _timed(lambda: peer.fit(split.X, split.y), lambda model: Fitted(model.predict))


def permutations(library: str, work: Workload, split: Split) -> Job:
    """A permutation test."""
    X, y, cv = split.X, split.y, model_selection.StratifiedKFold(work.folds)
    if library == "jaxsvm":
        from jaxsvm import permutation_test

        return _timed(
            lambda: permutation_test(X, y, permutations=work.parts, cv=cv, **work.keywords),
            lambda test: Fitted(figures={"score": test.score} | _unproven(test)),
        )
    peer, options = _peer(library, work), {"cv": cv, "n_permutations": work.parts, "n_jobs": -1}
    return _timed(
        lambda: model_selection.permutation_test_score(peer, X, y, **options),
        lambda test: Fitted(figures={"score": test[0]}),
    )


def searchlight(library: str, work: Workload, split: Split) -> Job:
    """A cross-validation on each window of features."""
    stack = np.stack([split.X[:, start : start + WINDOW] for start in range(work.parts)])
    y, cv = split.y, folds_of(work, split)
    if library == "jaxsvm":
        from jaxsvm import cross_validate

        return _timed(
            lambda: cross_validate(stack, y, cv=cv, **work.keywords),
            lambda result: Fitted(figures={"score": result.scores.mean()} | _unproven(result)),
        )
    peer, score = _peer(library, work), joblib.delayed(model_selection.cross_val_score)
    return _timed(
        lambda: joblib.Parallel(n_jobs=-1)(score(peer, X, y, cv=cv) for X in stack),
        lambda scores: Fitted(figures={"score": np.mean(scores)}),
    )


JOBS: dict[str, Callable[[str, Workload, Split], Job]] = {
    job.__name__: job
    for job in (script, elimination, pipeline, probabilities, labels, permutations, searchlight)
}


def _timed(call: Callable[[], Any], describe: Callable[[Any], Fitted]) -> Job:
    def job() -> Callable[[], Fitted]:
        result = call()
        return lambda: describe(result)

    return job


def _keywords(library: str, work: Workload) -> dict[str, Any]:
    """Return a workload's keywords, with those defaults of `fit` that a peer does not share."""
    defaults = {"loss": "hinge"} if library == "LinearSVC" else {"kernel": "linear"}
    return defaults | work.keywords


def _peer(library: str, work: Workload) -> Any:
    if library == "intelex":
        from sklearnex.svm import SVC

        return SVC(**_keywords(library, work))
    return getattr(svm, library)(**_keywords(library, work))


def _unproven(result: Any) -> dict[str, int]:
    return {"unproven": int(np.sum(np.logical_not(result.converged)))}
