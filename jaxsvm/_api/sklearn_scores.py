"""Run scikit-learn's scorers, which ask an estimator for predictions that already exist."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
from sklearn import metrics
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import _safe_indexing, indexable

from jaxsvm._api.scoring import Outcome, among_seen
from jaxsvm._core.multiclass import choose
from jaxsvm._data.frames import as_table

Scorer = Callable[..., Any]


def from_name(name: str, regression: bool) -> Scorer | None:
    """Return the scorer with this name, if there is one for the task."""
    if name not in metrics.get_scorer_names():
        return None
    scorer = metrics.get_scorer(name)
    return scorer if scorer._score_func.__module__.endswith("_regression") == regression else None


def from_metric(metric: Callable[..., Any], response: str) -> Scorer:
    """Return a scorer, which turns decision values towards the metric's `pos_label`."""
    return metrics.make_scorer(metric, response_method=response)


def is_standard(scorer: Scorer) -> bool:
    """Say whether `make_scorer` made it, so that it sees only predictions."""
    return type(scorer) is type(metrics.make_scorer(metrics.accuracy_score))


def methods_of(scorer: Any) -> tuple[str, ...]:
    """Return the methods of which a standard scorer calls the first that exists."""
    return tuple(np.ravel(scorer._response_method).tolist())


def on_outcomes(scorer: Any) -> Callable[[Outcome], float]:
    """Return a scorer of (estimator, X, y) as a function of an outcome."""
    standard = is_standard(scorer)

    def score(o: Outcome) -> float:
        X = None if standard else _scored_rows(o)
        estimator = (_Classifier if len(o.classes) else _Regressor)(o)
        return scorer(estimator, X, o.y, **o.weight_for(scorer._score_func if standard else scorer))

    return score


def _scored_rows(outcome: Outcome) -> Any:
    """Return the scored rows of X, in the container that the user gave."""
    source = outcome.source
    assert source
    return _safe_indexing(*indexable(as_table(source.X)), source.rows)


class _Fitted(BaseEstimator):
    """A model as a fitted estimator. With None for X, it answers from the outcome."""

    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome

    @cached_property
    def model_(self) -> Any:
        assert self.outcome.source
        return self.outcome.source.model()

    def predict(self, X: Any) -> np.ndarray:
        if X is None:
            return self.outcome.predicted
        one_class = self.model_.loss == "one_class"
        return choose(self.decision_function(X), self.outcome.classes, one_class)

    def decision_function(self, X: Any) -> np.ndarray:
        if X is None:
            return self.outcome.decisions
        assert self.outcome.source
        return among_seen(self.model_.decision_function(X), self.outcome.source.trained_on)

    @property
    def predict_proba(self) -> Callable[[Any], np.ndarray]:
        """Absent without probabilities: the error is an `AttributeError` and a `ValueError`."""
        if (probabilities := self.outcome.probabilities) is None:
            raise NotFittedError("this score needs probabilities: train with probability=True")

        def predict_proba(X: Any) -> np.ndarray:
            return probabilities if X is None else self.model_.predict_proba(X)

        return predict_proba


class _Classifier(ClassifierMixin, _Fitted):
    @property
    def classes_(self) -> np.ndarray:
        """With many labels a row for each, which is how scorers tell them from two classes."""
        y, classes = self.outcome.y, self.outcome.classes
        return classes if y.ndim == 1 else np.tile(classes, (y.shape[1], 1))


class _Regressor(RegressorMixin, _Fitted):
    pass
