"""Jobs that are more than one fit or one grid, each as jaxsvm's users and a peer's users write it.

Each function takes the name of a library, and returns the call to time, as those of `libraries` do.
"""

import json
import tempfile
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from sklearn import model_selection, svm
from sklearn.calibration import CalibratedClassifierCV
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.feature_selection import RFECV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import StandardScaler

from benchmarks.data import Split
from benchmarks.libraries import Job, describe_ours, describe_peer, folds_of, run_module
from benchmarks.objectives import Fitted
from benchmarks.workloads import Workload

LEAST_SHAPE = 50, 2
WINDOW = 27
"""A searchlight sees so many neighbouring features."""
DAILY_GROWTH = 1.02
FIRST_LABELS, NEW_LABELS = 200, 51
"""Active learning starts from so many labels, and asks for so many more after each fit."""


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
    LinearSVC = _linear_svc(library)
    return _timed(
        lambda: RFECV(LinearSVC(), cv=work.folds).fit(split.X, split.y),
        lambda found: Fitted(figures={"score": found.cv_results_["mean_test_score"].max()}),
    )


def pipeline(library: str, work: Workload, split: Split) -> Job:
    """A search that scales within each fold. A user of jaxsvm changes only the search's import."""
    ours = library == "jaxsvm"
    model = svm.SVC(**work.keywords) if ours else _peer(library, work)
    options: dict[str, Any] = {} if ours else {"n_jobs": -1}
    steps = make_pipeline(StandardScaler(), model)
    grid = {f"svc__{key}": values for key, values in work.grid.items()}
    options |= {"scoring": ["accuracy", "roc_auc"], "refit": "accuracy"}
    search = _grid_search_cv(library)(steps, grid, cv=folds_of(work, split), **options)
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


def days(library: str, work: Workload, split: Split) -> Job:
    """A fit, a prediction and a search on each of some days. Every day brings more rows."""
    counts = [round(len(split.y) / DAILY_GROWTH**ago) for ago in reversed(range(work.parts))]
    daily = [split.first(count).without_empty_columns() for count in counts]
    if library == "jaxsvm":
        return _our_days(work, daily)
    peer = _peer(library, work)
    search = model_selection.GridSearchCV(peer, work.grid, cv=work.folds, n_jobs=-1)
    return _timed(
        lambda: [(peer.fit(X, y).predict(X), search.fit(X, y)) for X, y, *_ in daily],
        lambda _: Fitted(),
    )


def _our_days(work: Workload, daily: list[Split]) -> Job:
    """Also count the days on which anything compiles."""
    import jax.monitoring

    from jaxsvm import fit, grid_search

    events: list[str] = []
    jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))

    def compiles(X: Any, y: np.ndarray) -> bool:
        events.clear()
        fit(X, y, **work.keywords).predict(X)
        grid_search(X, y, work.grid, cv=work.folds, **work.keywords)
        return any(name.endswith("backend_compile_duration") for name in events)

    return _timed(
        lambda: [compiles(X, y) for X, y, *_ in daily],
        lambda compiled: Fitted(figures={"days": len(compiled), "days_compiling": sum(compiled)}),
    )


def active_learning(library: str, work: Workload, split: Split) -> Job:
    """Many fits of the default `LinearSVC`. Each asks for the labels that it is least sure of."""
    LinearSVC = _linear_svc(library)

    def learn() -> Any:
        labelled = np.arange(len(split.y)) < FIRST_LABELS
        for _ in range(work.parts):
            model = LinearSVC().fit(split.X[labelled], split.y[labelled])
            distances = np.where(labelled, np.inf, np.abs(model.decision_function(split.X)))
            labelled[np.argsort(distances)[:NEW_LABELS]] = True
        return model

    return _timed(learn, lambda model: Fitted(model.predict))


def text_search(library: str, work: Workload, split: Split) -> Job:
    """A search over the vocabulary and C, from raw text. Only the search's import differs."""
    steps = Pipeline([("tfidf", TfidfVectorizer()), ("svc", svm.LinearSVC())])
    search = _grid_search_cv(library)(steps, work.grid, cv=folds_of(work, split), n_jobs=-1)
    return _timed(lambda: search.fit(split.X, split.y), lambda found: Fitted(found.predict))


JOBS: dict[str, Callable[[str, Workload, Split], Job]] = {
    job.__name__: job
    for job in (
        *(script, elimination, pipeline, probabilities, labels, permutations, searchlight),
        *(days, active_learning, text_search),
    )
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


def _linear_svc(library: str) -> Any:
    return import_module("jaxsvm.estimators" if library == "jaxsvm" else "sklearn.svm").LinearSVC


def _grid_search_cv(library: str) -> Any:
    module = import_module("jaxsvm.estimators") if library == "jaxsvm" else model_selection
    return module.GridSearchCV


def _unproven(result: Any) -> dict[str, int]:
    return {"unproven": int(np.sum(np.logical_not(result.converged)))}
