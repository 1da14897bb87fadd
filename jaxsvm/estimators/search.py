"""scikit-learn's grid search, with the SVMs trained in batches."""

import time
import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn import get_config, model_selection
from sklearn.base import BaseEstimator, is_classifier
from sklearn.exceptions import FitFailedWarning
from sklearn.metrics import get_scorer
from sklearn.utils import indexable
from sklearn.utils.validation import _check_method_params, _num_samples

from jaxsvm._api.diagnostics import warn_unproven, warning_as
from jaxsvm._api.scoring import Outcome, by_name, is_varied, scorers
from jaxsvm._api.sklearn_scores import is_standard, methods_of, on_outcomes
from jaxsvm._core.kernels import numbers_of
from jaxsvm._data.frames import as_table
from jaxsvm._runtime.isolation import isolated
from jaxsvm.estimators.base import ConvergenceWarning
from jaxsvm.estimators.batches import Run, Side, Split, Sweep
from jaxsvm.estimators.twins import at_point, last_step


class GridSearchCV(model_selection.GridSearchCV):
    """`sklearn.model_selection.GridSearchCV` for an SVM, alone or at the end of a `Pipeline`.

    The earlier steps are fitted once for each fold and setting of theirs, and all the SVM's points
    are trained on that as one batch. An SVM from `sklearn.svm` is replaced by jaxsvm's of the same
    name, in `best_estimator_` too. A subclass is fitted and scored by its own methods, one fit at a
    time. `n_jobs` processes fit the earlier steps where those are slow. `pre_dispatch` has no
    effect, and `verbose` shows a progress bar.

    Attributes:
        cv_results_: scikit-learn's columns, and `gap` (the largest over the folds) and `converged`.
            A time is an equal share of its batch's.

    Example:
        >>> from sklearn.pipeline import make_pipeline
        >>> from sklearn.preprocessing import StandardScaler
        >>> from sklearn.svm import SVC
        >>> X, y = [[float(x)] for x in range(12)], [0, 0, 0, 1] * 3
        >>> pipeline, grid = make_pipeline(StandardScaler(), SVC()), {"svc__C": [1, 10]}
        >>> GridSearchCV(pipeline, grid, cv=3).fit(X, y).cv_results_["converged"].tolist()
        [True, True]
    """

    @isolated()
    def fit(self, X: Any, y: Any = None, **params: Any) -> Self:
        """Score every point on every fold, and refit the best. `params` are as in scikit-learn."""
        self._validate_params()
        points = list(model_selection.ParameterGrid(self.param_grid))
        if not points:
            raise ValueError("param_grid has no points")
        estimators = [at_point(self.estimator, point) for point in points]
        scorer, deciding = self._get_scorers()
        X, y = indexable(as_table(X), y)
        routed = self._get_routed_params_for_fit(_check_method_params(X, params))
        cv = model_selection.check_cv(self.cv, y, classifier=is_classifier(estimators[0]))
        rows = np.arange(_num_samples(X))
        splits = [(rows[a], rows[b]) for a, b in cv.split(X, y, **routed.splitter.split)]
        if not splits:
            raise ValueError("cv holds no folds")
        self.scorer_, self.n_splits_ = getattr(scorer, "_scorers", scorer), len(splits)

        measure, probabilities = self._measure(scorer, estimators, X, y, routed.scorer.score)
        runs = Sweep(
            points,
            estimators,
            X,
            y,
            splits,
            routed.estimator.fit,
            measure,
            self.return_train_score,
            probabilities,
            self._by_fold(y, splits),
            self.n_jobs,
        ).run(bool(self.verbose) or None)
        self.cv_results_ = self._tabulate(points, runs)
        if callable(self.scoring) and self.multimetric_:
            self._check_refit_for_multimetric(runs[0][0].test_scores)
            deciding = self.refit

        if self.refit or not self.multimetric_:
            self.best_index_ = self._select_best_index(self.refit, deciding, self.cv_results_)
            self.best_params_ = points[self.best_index_]
            if not callable(self.refit):
                self.best_score_ = self.cv_results_[f"mean_test_{deciding}"][self.best_index_]
        if self.refit:
            started = time.perf_counter()
            self.best_estimator_ = estimators[self.best_index_].fit(X, y, **routed.estimator.fit)
            self.refit_time_ = time.perf_counter() - started
            if hasattr(self.best_estimator_, "feature_names_in_"):
                self.feature_names_in_ = self.best_estimator_.feature_names_in_
        return self

    def _by_fold(self, y: Any, splits: list[Split]) -> Callable[[BaseEstimator], bool]:
        """Return what says whether rows without weight would show in an SVM's scores.

        They would through `gamma="scale"`, the folds that calibrate, a class that a fold does not
        train on, and a scorer that reads the SVM's attributes.
        """
        labels = np.ravel(y)
        classes = 0 if y is None else len(np.unique(labels))
        lacking = y is not None and any(len(np.unique(labels[a])) < classes for a, _ in splits)
        given = self.scorer_.values() if isinstance(self.scorer_, dict) else [self.scorer_]
        reads_svm = self.scoring is not None and not all(map(is_standard, given))

        def by_fold(svm: BaseEstimator) -> bool:
            has_gamma = "gamma" in numbers_of(getattr(svm, "kernel", None))
            scaled = has_gamma and str(svm.gamma) == "scale"
            calibrated = hasattr(svm, "predict_proba")
            return scaled or calibrated or reads_svm or (lacking and is_classifier(svm))

        return by_fold

    def _measure(
        self, scorer: Any, estimators: list[BaseEstimator], X: Any, y: Any, params: dict[str, Any]
    ) -> tuple[Callable[[Side], Any], bool]:
        """Return what scores a side, and whether it may read probabilities.

        Where all scorers see only predictions, they get those of the batch. Otherwise they get a
        fitted estimator.
        """
        several = isinstance(self.scorer_, dict)
        named = dict(self.scorer_) if several else {"score": scorer}
        default = "accuracy" if is_classifier(estimators[0]) else "r2"
        given = by_name(self.scoring) if several else {"score": self.scoring or default}
        if self.scoring is None:
            named["score"] = get_scorer(given["score"])
        standard = [one for one in named.values() if is_standard(one)]
        methods = [methods_of(one) for one in standard]
        probabilities = any(own[0] == "predict_proba" for own in methods)
        if ("predict_proba",) in methods and not any(
            hasattr(one, "predict_proba") for one in estimators
        ):
            raise ValueError("a score needs probabilities: use SVC or NuSVC with probability=True")

        def by_estimator(side: Side) -> Any:
            own = _check_method_params(X, params, side.rows)
            return self._attempt(lambda: scorer(side.estimator(), *side.data(), **own))

        def by_outcome(side: Side) -> Any:
            if side.outcome is None:
                return by_estimator(side)
            outcome = weighted(side, params.get("sample_weight"))
            values = {
                name: self._attempt(_score, one, given[name], outcome)
                for name, one in named.items()
            }
            return values if several else values["score"]

        routed = params and get_config()["enable_metadata_routing"]
        shapes = (getattr(last_step(one), "decision_function_shape", None) for one in estimators)
        if len(standard) < len(named) or routed or y is None or "ovo" in shapes:
            return by_estimator, True
        return by_outcome, probabilities

    def _attempt(self, score: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return score(*arguments)
        except Exception as error:
            if self.error_score == "raise":
                raise
            warnings.warn(f"Scoring failed, and gives {self.error_score}: {error!r}", stacklevel=1)
            return self.error_score

    def _tabulate(self, points: list[dict[str, Any]], runs: list[list[Run]]) -> dict[str, Any]:
        """Report the runs that failed or fell short, and return `cv_results_`."""
        flat = [run for own in runs for run in own]
        if errors := [run.error for run in flat if run.error]:
            if self.error_score == "raise":
                raise errors[0]
            message = f"{len(errors)} of {len(flat)} fits failed. The first error: {errors[0]}"
            if len(errors) == len(flat):
                raise ValueError(message) from errors[0]
            warnings.warn(message, FitFailedWarning, stacklevel=4)
        trained = [(run.settings, run.gap) for run in flat if run.settings and not run.error]
        if short := [(settings, gap) for settings, gap in trained if not gap <= settings.tol]:
            settings, gap = max(short, key=lambda pair: pair[1])
            which = f"{len(short)} of {len(flat)} fits did not converge; the worst"
            with warning_as(ConvergenceWarning):
                warn_unproven(settings, gap, which)

        scored = (run.test_scores for run in flat if isinstance(run.test_scores, dict))
        names = next(scored, self.scorer_ if isinstance(self.scorer_, dict) else None)
        self.multimetric_ = names is not None
        for run in flat:
            for side in "test_scores", "train_scores":
                value = self.error_score if run.error else getattr(run, side)
                spread = names is not None and not isinstance(value, dict)
                setattr(run, side, dict.fromkeys(names or (), value) if spread else value)
        columns = "fit_time", "score_time", "test_scores", "train_scores"
        table = [{name: getattr(run, name) for name in columns} for run in flat]
        return self._format_results(points, self.n_splits_, table) | {
            "gap": np.abs(np.max([[run.gap for run in own] for own in runs], axis=1)),
            "converged": np.array([all(run.converged for run in own) for own in runs]),
        }


def weighted(side: Side, sample_weight: ArrayLike | None) -> Outcome:
    """Return a side's outcome with its rows' weights."""
    assert side.outcome
    if sample_weight is None:
        return side.outcome
    weight = np.asarray(sample_weight, float)
    return replace(side.outcome, weight=weight[side.rows] if weight.ndim else side.outcome.weight)


def _score(scorer: Any, name: Any, o: Outcome) -> float:
    """Run a standard scorer, or jaxsvm's far quicker score wherever that means the same."""
    labels = o.classes.tolist()
    same = ["r2", "neg_mean_squared_error", "neg_mean_absolute_error"]
    if labels:
        same = ["accuracy", "balanced_accuracy"]
        same += ["roc_auc"] * (len(labels) == 2) + ["f1"] * (labels in ([0, 1], [-1, 1]))
    usual = set(o.y[o.weight > 0].tolist()) == set(labels) if labels else is_varied(o.y, o.weight)
    return scorers(name, o.classes)[name](o) if usual and name in same else on_outcomes(scorer)(o)
