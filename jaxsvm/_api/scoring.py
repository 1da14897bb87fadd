"""Scores of predictions. Higher is always better.

A few names are built in, and need no scikit-learn. `sklearn_scores` runs its names and scorers.
"""

import contextlib
import inspect
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxsvm._runtime.thread_warnings import filtered

Scoring = str | Callable[..., Any] | Sequence[Any] | Mapping[str, Any] | None

ONE_SIDED = (
    *("f1", "precision", "recall", "jaccard", "average_precision"),
    *("positive_likelihood_ratio", "neg_negative_likelihood_ratio"),
)
"""The names of the scores that treat one of two classes as positive."""

# These compare rows with one another. Where all have one y, they give a number that means nothing.
_COMPARATIVE = re.compile(
    r"(\b|_)(r2|d2|explained_variance|matthews|balanced_accuracy|macro)(\b|_)"
)
# What a metric needs, by the name of its second parameter. All others take labels.
_RESPONSES = {
    "y_score": "decision_function",
    "pred_decision": "decision_function",
    "y_proba": "predict_proba",
    "y_prob": "predict_proba",
}


class UndefinedScoreError(ValueError):
    """The rows at hand do not define a score."""


@dataclass(frozen=True)
class Source:
    """What made an outcome, for a scorer that looks at more than predictions.

    Attributes:
        model: Builds the `Model`.
        X: The data as the user gave it.
        rows: The scored rows of X.
    """

    model: Callable[[], Any]
    X: Any
    rows: np.ndarray


@dataclass(frozen=True)
class Outcome:
    """The truth, predictions, decision values and weights of some rows, with the sorted classes.

    Predictions that are pooled from several models have no source, and only calibrated ones have
    probabilities. With many targets, all but the weights have a column for each.
    """

    y: np.ndarray
    predicted: np.ndarray
    decisions: np.ndarray
    weight: np.ndarray
    classes: np.ndarray
    source: Source | None = None
    probabilities: np.ndarray | None = None

    def weight_for(self, function: Callable[..., Any]) -> dict[str, np.ndarray]:
        """Return the keyword `sample_weight`, if there are weights and the function takes them."""
        wanted = (self.weight != 1).any() and "sample_weight" in _parameters(function)
        return {"sample_weight": self.weight} if wanted else {}

    def mean(self, values: np.ndarray) -> Any:
        return values @ self.weight / self.weight.sum()


@dataclass(frozen=True)
class Score:
    """A score of an outcome.

    Attributes:
        name: What it is called in messages.
        function: Computes it.
        from_sklearn: Whether it is scikit-learn's, whose `ValueError` means that it is undefined.
        needs_model: Whether it reads the outcome's source, and so cannot score pooled predictions.
        needs_probabilities: Whether it is known to read those.
        formula: The same score of one target, as a function that JAX can trace, if there is one.
    """

    name: str
    function: Callable[[Outcome], Any]
    from_sklearn: bool = False
    needs_model: bool = False
    needs_probabilities: bool = False
    formula: Callable[[Outcome], Any] | None = None

    def __call__(self, outcome: Outcome) -> float:
        """Return the score, or raise `UndefinedScoreError`."""
        if self.needs_model and outcome.source is None:
            raise UndefinedScoreError(f"{self.name} takes an estimator, so it cannot pool folds")
        if self.needs_model or is_varied(outcome.y, outcome.weight):
            return float(self.function(outcome))
        with filtered("error", UserWarning):
            try:
                value = np.nan if _COMPARATIVE.search(self.name) else float(self.function(outcome))
            except (UserWarning, ValueError) as error:  # scikit-learn warns, and makes up a value
                raise UndefinedScoreError(f"{self._needs(outcome)} ({error})") from error
        if np.isnan(value):
            raise UndefinedScoreError(self._needs(outcome))
        return value

    def _needs(self, outcome: Outcome) -> str:
        wanted = "two classes" if len(outcome.classes) else "two different targets"
        return f"{self.name} needs {wanted} among the scored rows"


def is_varied(y: np.ndarray, weight: np.ndarray) -> bool:
    """Say whether the rows with weight differ in y."""
    y = y[weight > 0]
    return bool((y != y[0]).any())


def _accuracy(o: Outcome) -> float:
    """The share of rows that are right, with many labels in all of them."""
    return o.mean((o.y == o.predicted).reshape(len(o.y), -1).all(axis=1))


def _balanced_accuracy(o: Outcome) -> float:
    totals = [
        (o.weight @ (o.y == c), o.weight @ ((o.y == c) & (o.predicted == c))) for c in o.classes
    ]
    return float(np.mean([right / total for total, right in totals if total]))


def _f1(o: Outcome) -> float:
    """F1 of the larger of two labels, or its mean over more classes."""
    if not (o.mean(o.y == o.classes[1]) if len(o.classes) == 2 else is_varied(o.y, o.weight)):
        return np.nan
    scores = []
    for label in o.classes[1:] if len(o.classes) == 2 else o.classes:
        true, said = o.y == label, o.predicted == label
        if both := o.mean(true) + o.mean(said):
            scores.append(2 * o.mean(true & said) / both)
    return float(np.mean(scores or [0]))


def _roc_auc(o: Outcome) -> float:
    """The area for two classes, or the mean area of each class against the rest."""
    columns = o.decisions.reshape(len(o.y), -1).T
    areas = []
    for label, values in zip(o.classes[-len(columns) :], columns, strict=True):
        _, level = np.unique(values, return_inverse=True)
        up, down = (np.bincount(level, o.weight * side) for side in (o.y == label, o.y != label))
        if up.any() and down.any():
            areas.append(up @ (down.cumsum() - down / 2) / (up.sum() * down.sum()))
    return float(np.mean(areas or [np.nan]))


def _r2(o: Outcome) -> float:
    return 1 - o.mean((o.y - o.predicted) ** 2) / o.mean((o.y - o.mean(o.y)) ** 2)


def _squared_error(o: Outcome) -> float:
    return -o.mean((o.y - o.predicted) ** 2)


def _absolute_error(o: Outcome) -> float:
    return -o.mean(abs(o.y - o.predicted))


def _by_target(function: Callable[[Outcome], float]) -> Callable[[Outcome], float]:
    """Extend a score to many targets: it is the mean over those that define it."""

    def score(o: Outcome) -> float:
        if o.y.ndim == 1:
            return function(o)
        values, one = [], Score(function.__name__, function)
        for columns in zip(o.y.T, o.predicted.T, o.decisions.T, strict=True):
            with contextlib.suppress(UndefinedScoreError):
                values.append(one(Outcome(*columns, o.weight, o.classes)))
        if not values:
            raise UndefinedScoreError("no target varies among the scored rows")
        return float(np.mean(values))

    return score


_CLASSIFICATION = {
    "accuracy": _accuracy,
    "balanced_accuracy": _by_target(_balanced_accuracy),
    "f1": _by_target(_f1),
    "roc_auc": _by_target(_roc_auc),
}
_ERRORS: dict[str, Callable[[Outcome], float]] = {
    "r2": _r2,
    "neg_mean_squared_error": _squared_error,
    "neg_mean_absolute_error": _absolute_error,
}
_REGRESSION = {name: _by_target(formula) for name, formula in _ERRORS.items()}
_TRACEABLE = {"accuracy": _accuracy} | _ERRORS


def is_several(scoring: Scoring) -> bool:
    """Say whether `scoring` is a list or a dict of scores."""
    return isinstance(scoring, list | tuple | Mapping)


def by_name(scoring: Any) -> dict[str, Any]:
    """Return each of the scores that the user gave, under the name of its column."""
    if isinstance(scoring, Mapping):
        named = dict(scoring)
    else:
        given = scoring if is_several(scoring) else [scoring]
        named = {_name(one): one for one in given}
        if len(named) < len(given):
            raise ValueError("two scores have the same name: give scoring as a dict of names")
    if not named:
        raise ValueError("scoring is empty: name at least one score")
    return named


def scorers(scoring: Scoring, classes: np.ndarray) -> dict[str, Score]:
    """Return the scores by their names. Regression has no classes."""
    default = "accuracy" if len(classes) else "r2"
    named = by_name(default if scoring is None else scoring)
    return {name: _score(one, classes) for name, one in named.items()}


def with_pos_label(name: str, label: Any) -> Score:
    """Return a named score of two classes, with this label as the positive one."""
    classes = np.array([0, 1])
    score = _named(name, classes)

    def relabelled(o: Outcome) -> float:
        y, predicted = ((labels == label).astype(int) for labels in (o.y, o.predicted))
        decisions = o.decisions if label == o.classes[1] else -o.decisions
        return score.function(Outcome(y, predicted, decisions, o.weight, classes))

    return Score(name, relabelled, score.from_sklearn)


def takes_estimator(function: Callable[..., Any]) -> bool:
    """Tell a scorer (estimator, X, y) from a metric (y_true, y_predicted)."""
    parameters = _parameters(function)
    required = [
        p for p in parameters.values() if p.default is p.empty and p.kind < p.VAR_POSITIONAL
    ]
    return len(required) > 2 or "estimator" in list(parameters)[:1] or "X" in list(parameters)[1:2]


def _score(given: Any, classes: np.ndarray) -> Score:
    if isinstance(given, Score):
        return given
    if isinstance(given, str):
        return _named(given, classes)
    if not callable(given):
        raise ValueError(f"scoring must be a name, a scorer, a metric or several, not {given!r}")
    name, response = _name(given), _response(given)
    if response == "predict" and not takes_estimator(given):
        return Score(name, lambda o: given(o.y, o.predicted, **o.weight_for(given)))
    from jaxsvm._api import sklearn_scores

    scorer = given if takes_estimator(given) else sklearn_scores.from_metric(given, response)
    if sklearn_scores.is_standard(scorer):
        return _standard(repr(scorer), scorer)
    return Score(name, sklearn_scores.on_outcomes(scorer), needs_model=True)


def _named(name: str, classes: np.ndarray) -> Score:
    labels = classes.tolist()
    if name in ONE_SIDED and len(labels) == 2 and labels not in ([0, 1], [-1, 1]):
        raise ValueError(
            f"{name} needs a pos_label, to say which of {labels} is positive: pass its metric as "
            f"sklearn.metrics.make_scorer(metric, pos_label={labels[0]!r}), "
            "or give the command --pos-label"
        )
    if name in ("precision", "recall", "jaccard") and len(labels) > 2:
        raise ValueError(f"{name} is for two classes: use '{name}_macro' or '{name}_weighted'")
    built_in = _CLASSIFICATION if labels else _REGRESSION
    if name in built_in:
        return Score(name, built_in[name], formula=_TRACEABLE.get(name))
    from jaxsvm._api import sklearn_scores

    if (scorer := sklearn_scores.from_name(name, regression=not labels)) is None:
        raise ValueError(
            f"scoring must be a function, one of {list(built_in)}, or another of scikit-learn's "
            f"names for {'classification' if labels else 'regression'}, not {name!r}"
        )
    return _standard(name, scorer)


def _standard(name: str, scorer: Any) -> Score:
    """Return a score for what `make_scorer` made."""
    from jaxsvm._api.sklearn_scores import needs_probabilities, on_outcomes

    wanted = needs_probabilities(scorer)
    return Score(name, on_outcomes(scorer), from_sklearn=True, needs_probabilities=wanted)


def _response(metric: Callable[..., Any]) -> str:
    """Return the method of an estimator whose result a metric needs."""
    if "log_loss" in _name(metric):  # older scikit-learn calls its probabilities y_pred
        return "predict_proba"
    return _RESPONSES.get("".join(list(_parameters(metric))[1:2]), "predict")


def _name(score: Any) -> str:
    if isinstance(score, str | Score):
        return score if isinstance(score, str) else score.name
    for wrapped in ("_score_func", "func"):  # of a scorer, of a partial function
        score = getattr(score, wrapped, score)
    return getattr(score, "__name__", type(score).__name__)


def _parameters(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    with contextlib.suppress(ValueError):  # a compiled function may have no signature
        return inspect.signature(function).parameters
    return {}
