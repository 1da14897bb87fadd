"""An `SVC` that tunes itself by cross-validation."""

import itertools
import re
import warnings
from collections import defaultdict
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import scipy.stats
from sklearn import config_context
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import get_scorer
from sklearn.model_selection import check_cv
from sklearn.utils.validation import check_is_fitted

from jaxsvm._api.evaluation import Notes
from jaxsvm._api.grids import default_grid
from jaxsvm._api.pooling import Pooling
from jaxsvm._api.scoring import (
    ONE_SIDED,
    Outcome,
    Score,
    by_name,
    is_several,
    scorers,
    takes_estimator,
)
from jaxsvm._api.sklearn_scores import is_standard
from jaxsvm._data.kernel_checks import KernelError
from jaxsvm._data.validation import Data, check_data
from jaxsvm._train.settings import Settings
from jaxsvm.estimators.batches import Run, Side, Split
from jaxsvm.estimators.kernel import SVC, KernelParameters
from jaxsvm.estimators.search import GridSearchCV, weighted

# `grid_search` has its own rules for these names. Any other means just what scikit-learn says.
_OWN_NAMES = ("accuracy", "balanced_accuracy", "roc_auc", *ONE_SIDED)
_COLUMNS = re.compile(r"param.*|mean_test_.*|.*_test_score|mean_train_score|gap|converged")


def _of_best(name: str) -> property:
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
        svc = SVC(
            break_ties=True, **{name: one for name, one in vars(self).items() if name in names}
        )
        data = check_data(*svc._check(X, y, sample_weight), "classification")
        grid = self._default_grid(data) if self.param_grid is None else self.param_grid
        splits = list(check_cv(self.cv, y, classifier=True).split(X, y, groups))
        search = _Search(svc, grid, cv=splits, verbose=self.verbose, return_train_score=True)
        held_out = [data.y[test][data.weight[test] > 0] for _, test in splits]
        search.use(self._scores(), data.classes, held_out)
        with config_context(enable_metadata_routing=False):
            search.fit(X, y, sample_weight=None if sample_weight is None else data.weight)
        self.best_index_, self.best_params_ = search.best_index_, search.best_params_
        self.best_score_, self.best_estimator_ = search.best_score_, search.best_estimator_
        self.n_splits_ = search.n_splits_
        columns = search.cv_results_.items()
        self.cv_results_ = {name: one for name, one in columns if _COLUMNS.fullmatch(name)}
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the best estimator's label for each row."""
        return self._best.predict(X)

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the best estimator's scores, shape (rows,) or (rows, classes)."""
        return self._best.decision_function(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the best estimator's `scoring` on these rows: of several, the first."""
        first, best = self._scores()["score"], self._best
        if _wants_estimator(first):
            scorer = first
            first = Score("score", lambda o: scorer(best, X, y, **o.weight_for(scorer)), methods=())
        return best.model_.score(best._rows(X), y, sample_weight, first)

    @property
    def _best(self) -> SVC:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    def _scores(self) -> dict[str, Any]:
        """Return each of several scores under its name, and the one that decides as "score"."""
        named = {
            name: get_scorer(one) if isinstance(one, str) and one not in _OWN_NAMES else one
            for name, one in by_name("accuracy" if self.scoring is None else self.scoring).items()
        }
        if "score" in list(named)[1:]:
            raise ValueError("'score' is the column of the first score: rename the later one")
        return (named if is_several(self.scoring) else {}) | {"score": next(iter(named.values()))}

    def _default_grid(self, data: Data) -> dict[str, list[float]]:
        settings = Settings(kernel="rbf", gamma=self.gamma if self.kernel == "rbf" else "scale")
        centre = float(settings.make_kernel(data.X.shape[1], lambda: data.variance).gamma)
        return default_grid(self.kernel, centre if 0 < centre < np.inf else 1)


class _Search(GridSearchCV):
    """A search by the rules of `grid_search`: one gamma for all folds, and its way of scoring."""

    def use(self, scores: dict[str, Any], classes: np.ndarray, held_out: list[np.ndarray]) -> None:
        """Take the scores, and the class numbers that each fold holds out."""
        self._functions = {name: one for name, one in scores.items() if _wants_estimator(one)}
        self._scores, self._notes = scorers(scores, classes), Notes()
        self._scores["score"].warn_if_loss()
        self._pooling = Pooling.of(held_out, len(classes))
        self._may_pool = self._pooling.may_pool(self._scores.values())
        self._pooling.check(self._scores.values())
        self._held_out: dict[int, list[Outcome]] = defaultdict(list)
        if any(one.needs_probabilities for one in self._scores.values()):
            self.estimator.probability = True

    def _by_fold(self, y: Any, splits: list[Split]) -> Callable[[BaseEstimator], bool]:
        return lambda svm: False

    def _measure(
        self, scorer: Any, estimators: list[BaseEstimator], X: Any, y: Any, params: dict[str, Any]
    ) -> tuple[Callable[[Side], Any], bool]:
        def measure(side: Side) -> dict[str, float]:
            outcome = weighted(side, params.get("sample_weight"))
            if self._may_pool and side.held_out:
                self._held_out[side.point].append(outcome)
            values = {}
            for name, score in self._scores.items():
                if one := self._functions.get(name):
                    values[name] = one(side.estimator(), *side.data(), **outcome.weight_for(one))
                else:
                    values[name] = self._notes.attempt(score, outcome)
            return values

        return measure, True

    def _tabulate(self, points: list[dict[str, Any]], runs: list[list[Run]]) -> dict[str, Any]:
        """Refuse a wrong parameter, and combine the folds' scores as `grid_search` does."""
        for run in itertools.chain(*runs):
            if run.error and not run.settings and not isinstance(run.error, KernelError):
                raise run.error
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "One or more of the .* scores are non-finite")
            results = super()._tabulate(points, runs)
        gaps = np.array([[np.nan if run.error else run.gap for run in own] for own in runs])
        for name, score in self._scores.items():
            by_fold = np.array([[run.test_scores[name] for run in own] for own in runs])
            results[f"mean_test_{name}"], results[f"std_test_{name}"] = self._pooling.combine(
                score, by_fold, gaps, partial(self._pooled, score, len(points))
            )
        if np.isnan(scores := results["mean_test_score"]).all():
            reason = self._notes.reason or "the scores are NaN"
            raise ValueError(f"no point of the grid gave a score: {reason}")
        ranks = scipy.stats.rankdata(-np.nan_to_num(scores, nan=-np.inf), "min")
        return results | {"rank_test_score": ranks.astype(np.int32)}

    def _pooled(self, score: Score, points: int) -> np.ndarray:
        values = np.full(points, np.nan)
        for point, outcomes in self._held_out.items():
            if len(outcomes) == self.n_splits_:
                values[point] = self._notes.attempt(score, outcomes)
        return values


def _wants_estimator(scorer: object) -> bool:
    return callable(scorer) and not is_standard(scorer) and takes_estimator(scorer)
