"""An `SVC` that tunes itself by cross-validation."""

import copy
import numbers
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Self

import numpy as np
import scipy.stats
from sklearn.base import ClassifierMixin
from sklearn.metrics import get_scorer
from sklearn.model_selection import ParameterGrid, check_cv
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils.validation import check_is_fitted

from jaxsvm._api.diagnostics import warning_as
from jaxsvm._api.grids import default_grid
from jaxsvm._api.scoring import (
    ONE_SIDED,
    Outcome,
    Score,
    Source,
    by_name,
    is_several,
    takes_estimator,
)
from jaxsvm._api.search import Search, grid_search
from jaxsvm._api.sklearn_scores import is_standard
from jaxsvm._data.blocks import Matrix
from jaxsvm._data.validation import check_data
from jaxsvm._train.settings import Settings
from jaxsvm.estimators.base import ConvergenceWarning
from jaxsvm.estimators.kernel import SVC, KernelParameters
from jaxsvm.estimators.merging import mergeable

# `grid_search` has its own rules for these names. Any other means just what scikit-learn says.
_OWN_NAMES = ("accuracy", "balanced_accuracy", "roc_auc", *ONE_SIDED)


def _of_best(name: str) -> Any:
    return property(lambda self: getattr(self._best, name), doc="That of `best_estimator_`.")


@dataclass(eq=False, repr=False)
class SVCCV(ClassifierMixin, KernelParameters):
    """`GridSearchCV(SVC(), param_grid)`, with the whole grid trained at once.

    Args:
        param_grid: A list of values for each parameter of `SVC`, or several such grids. By
            default, that of `jaxsvm search`: for "rbf", C from 1/4 to 64, and gamma from about
            1/16 to 4 times `gamma`.
        cv: As for `GridSearchCV`: by default five stratified folds, not shuffled.
        scoring: As for `jaxsvm.grid_search`: a name ("accuracy" by default), a scorer, a metric, or
            several of which the first decides. A scorer function is given an `SVC`.
        n_jobs: Has no effect.
        C: Like `kernel`, `degree`, `gamma`, `coef0`, `class_weight` and `tol`, the value for the
            points of the grid that name none.

    Attributes:
        best_params_: The point with the best mean score; the first, if several share it.
        best_score_: That score.
        best_index_: Its place in `cv_results_`.
        best_estimator_: Its `SVC`, trained on all rows.
        cv_results_: The columns `params`, `param_<name>`, `split<i>_test_score`,
            `mean_test_score`, `std_test_score`, `rank_test_score`, `mean_train_score`, `gap` (the
            largest over the folds) and `converged`; of several scores, each `mean_test_<name>`.

    Example:
        >>> X, y = [[float(x)] for x in range(12)], [0] * 9 + [1] * 3
        >>> SVCCV({"C": [0.001, 10]}, cv=3).fit(X, y).best_params_
        {'C': 10}
    """

    param_grid: Any = None
    _: KW_ONLY
    cv: Any = None
    scoring: Any = None
    n_jobs: int | None = None
    C: float = 1.0
    class_weight: dict[Any, float] | str | None = None

    classes_ = _of_best("classes_")
    n_features_in_ = _of_best("n_features_in_")
    feature_names_in_ = _of_best("feature_names_in_")
    gap_ = _of_best("gap_")

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Score every point on every fold, and train the best on all rows."""
        names = SVC().get_params()
        best = SVC(**{name: value for name, value in vars(self).items() if name in names})
        given = X, y
        X, y, weight = best._check(X, y, sample_weight)
        grid = self._default_grid(X, y, weight) if self.param_grid is None else self.param_grid
        points = list(ParameterGrid(grid))
        candidates = [self._candidate(best, point)._keywords(y) for point in points]

        def fold_estimator(source: Source) -> SVC:
            svc = copy.copy(best).set_params(**points[source.point])
            svc._adopt(source.model(), X, y, weight)
            return svc

        with warning_as(ConvergenceWarning):
            search = grid_search(
                X,
                y,
                [{key: [one[key]] for key in one if key != "multiclass"} for one in candidates],
                multiclass="ovo",  # as a key of the grid, two classes would refuse it
                cv=check_cv(self.cv, y, classifier=True).split(X, y, groups),
                scoring=self._scores(fold_estimator, *given),
                sample_weight=weight,
                progress=bool(self.verbose) or None,
            )
        self.best_index_, self.best_score_ = search.best_index, search.best_score
        self.best_params_, self.n_splits_ = points[search.best_index], search.fold_scores.shape[1]
        self.cv_results_ = _results(search, points)
        for name in by_name(self.scoring) if is_several(self.scoring) else ():
            self.cv_results_[f"mean_test_{name}"] = search.results[f"test_{name}"]
        self.best_estimator_ = best.set_params(**self.best_params_)
        merged = mergeable(X, search.best_params["kernel"])  # then `SVC.fit` sees other rows
        best._adopt(best._train(X, y, weight) if merged else search.best_model, X, y, weight)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the best estimator's label for each row."""
        return self._best.predict(X)

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the best estimator's scores, shape (rows,) or (rows, classes)."""
        return self._best.decision_function(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the best estimator's `scoring` on these rows: of several, the first."""
        first, *_ = self._scores(lambda _: self._best, X, y).values()
        return self._best.model_.score(self._best._rows(X), y, sample_weight, first)

    def _scores(self, estimator: Callable[[Source], SVC], X: Any, y: Any) -> dict[str, Any]:
        """Return the scores for `grid_search`. A scorer function sees an `SVC`, and X as given."""

        def translated(name: str, scorer: Any) -> Any:
            if isinstance(scorer, str):
                return scorer if scorer in _OWN_NAMES else get_scorer(scorer)
            if not callable(scorer) or is_standard(scorer) or not takes_estimator(scorer):
                return scorer

            def score(o: Outcome) -> float:
                assert o.source
                rows = (_safe_indexing(part, o.source.rows) for part in indexable(X, y))
                return scorer(estimator(o.source), *rows, **o.weight_for(scorer))

            return Score(name, score, needs_model=True)

        named = by_name("accuracy" if self.scoring is None else self.scoring)
        return {f"test_{name}": translated(name, scorer) for name, scorer in named.items()}

    @property
    def _best(self) -> SVC:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    def _default_grid(self, X: Matrix, y: np.ndarray, weight: np.ndarray) -> dict[str, list[float]]:
        settings = Settings(kernel="rbf", gamma=self.gamma if self.kernel == "rbf" else "scale")
        data = check_data(X, y, weight, "classification")
        centre = settings.make_kernel(X.shape[1], lambda: data.variance).gamma
        return default_grid(self.kernel, centre if 0 < centre < np.inf else 1)

    def _candidate(self, shared: SVC, point: dict[str, Any]) -> SVC:
        if unknown := [name for name in point if name not in shared.__dataclass_fields__]:
            raise ValueError(f"param_grid names {unknown[0]!r}, which is no parameter of SVC")
        kernels = self.kernel, point.get("kernel", self.kernel)
        if kernels[0] != kernels[1] and any(callable(k) or k == "precomputed" for k in kernels):
            raise ValueError(
                "a function or 'precomputed' must be the only kernel: give it as SVCCV(kernel=…)"
            )
        return replace(shared, **point)


def _results(search: Search, points: list[dict[str, Any]]) -> dict[str, Any]:
    """Return the results under the names that `GridSearchCV` gives them."""
    results: dict[str, Any] = {}
    for name in dict.fromkeys(name for point in points for name in point):
        places = [place for place, point in enumerate(points) if name in point]
        values = [points[place][name] for place in places]
        numeric = all(isinstance(value, numbers.Real) for value in values)
        given = np.array(values) if numeric else np.fromiter(values, object)
        results[f"param_{name}"] = np.ma.masked_all(len(points), given.dtype)
        results[f"param_{name}"][places] = given
    results["params"] = points
    results |= {f"split{i}_test_score": fold for i, fold in enumerate(search.fold_scores.T)}
    scores = search.results["score"]
    ranks = scipy.stats.rankdata(-np.nan_to_num(scores, nan=-np.inf), "min")
    return results | {
        "mean_test_score": scores,
        "std_test_score": search.results["score_std"],
        "rank_test_score": ranks.astype(np.int32),
        "mean_train_score": search.results["train_score"],
        "gap": search.results["gap"],
        "converged": search.results["converged"],
    }
