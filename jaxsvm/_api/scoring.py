"""Scores of predictions. Higher is always better.

A few names are built in, and need no scikit-learn. `sklearn_scores` runs its names and scorers.
"""

import contextlib
import inspect
import re
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from jaxsvm._runtime.thread_warnings import filtered

Scoring = str | Callable[..., Any] | Sequence[Any] | Mapping[str, Any] | None

ONE_SIDED = (
    *("f1", "precision", "recall", "jaccard", "average_precision"),
    *("positive_likelihood_ratio", "neg_negative_likelihood_ratio"),
)
"""The names of the scores that treat one of two classes as positive."""

# These match the full names of scikit-learn's own metrics, and never a user's function.
_COMPARATIVE = re.compile(
    r"\.(cluster\.|r2_|d2_|explained_variance|matthews|cohen|balanced_|roc_auc|average_precision"
    r"|hinge_loss)"  # that takes a lone class for the negative one
)
_ROW_BY_ROW = re.compile(r"\.(d2_)?(log_loss|brier_score|hinge_loss|top_k_accuracy)")
_LOSS = re.compile(r"_(loss|error|deviance)$")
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
        trained_on: With more than two classes, whether each had weight in training.
    """

    model: Callable[[], Any]
    X: Any
    rows: np.ndarray
    trained_on: np.ndarray | None = None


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
        methods: Those of an estimator whose result it can take, in order of preference. There are
            none if it takes the estimator itself, from the outcome's source.
        comparative: Whether it compares rows with one another, and so means nothing where all
            have one y.
        row_by_row: Whether it is known never to rank one row's value against another's.
        is_loss: Whether lower is known to be better.
        formula: The same score of one target, as a function that JAX can trace, if there is one.
    """

    name: str
    function: Callable[[Outcome], Any]
    from_sklearn: bool = False
    methods: tuple[str, ...] = ("predict",)
    comparative: bool = False
    row_by_row: bool = False
    is_loss: bool = False
    formula: Callable[[Outcome], Any] | None = None

    @property
    def needs_model(self) -> bool:
        return not self.methods

    @property
    def needs_probabilities(self) -> bool:
        return self.methods == ("predict_proba",)

    @property
    def poolable(self) -> bool:
        """Whether it may score the outcomes of several models as one.

        Their decision values and probabilities must not be ranked together: each fold's intercept
        leans against the class that it holds out, which can turn a good model's AUC into 0.
        """
        return self.methods[:1] == ("predict",) or self.row_by_row

    def reads_probabilities(self, available: bool) -> bool:
        """Say whether it needs probabilities, or may take them from a model that has them."""
        prefers = self.needs_model or self.methods[0] == "predict_proba"
        return self.needs_probabilities or (available and prefers)

    def warn_if_loss(self) -> None:
        """Warn the caller of a function that takes the highest value for the best."""
        if self.is_loss:
            warnings.warn(
                f"{self.name} is a loss, but here the highest score counts as the best: pass "
                "sklearn.metrics.make_scorer(metric, greater_is_better=False)",
                stacklevel=4,
            )

    def __call__(self, outcome: Outcome) -> float:
        """Return the score, or raise `UndefinedScoreError`."""
        if self.needs_model or is_varied(outcome.y, outcome.weight):
            return float(self.function(outcome))
        with filtered("error", UserWarning):
            try:
                value = np.nan if self.comparative else float(self.function(outcome))
            except (UserWarning, ValueError) as error:  # scikit-learn warns, and makes up a value
                raise UndefinedScoreError(f"{self._needs(outcome)} ({error})") from error
        if np.isnan(value):
            raise UndefinedScoreError(self._needs(outcome))
        return value

    def _needs(self, outcome: Outcome) -> str:
        wanted = "two classes" if len(outcome.classes) else "two different targets"
        return f"{self.name} needs {wanted} among the scored rows"


def among_seen(decisions: np.ndarray, trained_on: np.ndarray | None) -> np.ndarray:
    """Return decisions (rows, classes) in which a class that was not trained on cannot win.

    It gets one value on all rows, as the model knows nothing by which to rank them.
    """
    if trained_on is None or trained_on.all():
        return decisions
    return np.where(trained_on, decisions, decisions[:, trained_on].min() - 1)


def is_varied(y: np.ndarray, weight: np.ndarray) -> bool:
    """Say whether the rows with weight differ in y."""
    y = y[weight > 0]
    return bool((y != y[0]).any())


def _accuracy(o: Outcome) -> float:
    """The share of rows that are right, with many labels in all of them."""
    return o.mean((o.y == o.predicted).reshape(len(o.y), -1).all(axis=1))


def _balanced_accuracy(o: Outcome) -> float:
    """The mean recall of the classes that the rows have, whether or not the model knows them."""
    labels = np.unique(o.y, return_inverse=True)[1]
    totals = np.bincount(labels, o.weight)
    right = np.bincount(labels, o.weight * (o.y == o.predicted))
    return float(np.mean(right[totals > 0] / totals[totals > 0]))


def _f1(o: Outcome) -> float:
    """F1 of the larger of two labels, or its mean over the true and predicted labels of more."""
    if len(o.classes) == 2:
        _check_known(o, "use 'f1_macro'")
        labels, defined = o.classes[1:], o.mean(o.y == o.classes[1]) > 0
    else:
        labels, defined = np.union1d(o.y, o.classes), is_varied(o.y, o.weight)
    if not defined:
        return np.nan
    scores = []
    for label in labels:
        true, predicted = o.y == label, o.predicted == label
        if both := o.weight @ true + o.weight @ predicted:
            scores.append(2 * (o.weight @ (true & predicted)) / both)
    return float(np.mean(scores))


def _roc_auc(o: Outcome) -> float:
    """The area for two classes, or the mean area of each class against the rest."""
    _check_known(o, "it has no decision values to rank for that class")
    columns = o.decisions.reshape(len(o.y), -1).T
    areas = []
    for label, values in zip(o.classes[-len(columns) :], columns, strict=True):
        _, level = np.unique(values, return_inverse=True)
        up, down = (np.bincount(level, o.weight * side) for side in (o.y == label, o.y != label))
        if up.any() and down.any():
            areas.append(up @ (down.cumsum() - down / 2) / (up.sum() * down.sum()))
    return float(np.mean(areas))


def _check_known(o: Outcome, advice: str) -> None:
    """Refuse labels that the model lacks, for a score that would leave their class out."""
    if len(unknown := o.y[~np.isin(o.y, o.classes) & (o.weight > 0)]):
        raise UndefinedScoreError(
            f"the true y holds {unknown[:1].tolist()[0]!r}, but the model's classes are "
            f"{o.classes.tolist()}: {advice}"
        )


def _r2(o: Outcome) -> float:
    return 1 - o.mean((o.y - o.predicted) ** 2) / o.mean((o.y - o.mean(o.y)) ** 2)


def _squared_error(o: Outcome) -> float:
    return -o.mean((o.y - o.predicted) ** 2)


def _absolute_error(o: Outcome) -> float:
    return -o.mean(abs(o.y - o.predicted))


def _by_target(score: Score) -> Score:
    """Extend a score to many targets: it is the mean over those that define it."""

    def mean(o: Outcome) -> float:
        if o.y.ndim == 1:
            return score.function(o)
        values = []
        for columns in zip(o.y.T, o.predicted.T, o.decisions.T, strict=True):
            with contextlib.suppress(UndefinedScoreError):
                values.append(score(Outcome(*columns, o.weight, o.classes)))
        if not values:
            raise UndefinedScoreError("no target varies among the scored rows")
        return float(np.mean(values))

    return replace(score, function=mean)


_CLASSIFICATION = (
    Score("accuracy", _accuracy, formula=_accuracy),
    _by_target(Score("balanced_accuracy", _balanced_accuracy, comparative=True)),
    _by_target(Score("f1", _f1)),
    _by_target(Score("roc_auc", _roc_auc, methods=("decision_function",), comparative=True)),
)
_REGRESSION = (
    _by_target(Score("r2", _r2, comparative=True, formula=_r2)),
    _by_target(Score("neg_mean_squared_error", _squared_error, formula=_squared_error)),
    _by_target(Score("neg_mean_absolute_error", _absolute_error, formula=_absolute_error)),
)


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
        _check_known(o, f"{name} is for two classes")
        y, predicted = ((labels == label).astype(int) for labels in (o.y, o.predicted))
        decisions = o.decisions if label == o.classes[1] else -o.decisions
        return score.function(Outcome(y, predicted, decisions, o.weight, classes))

    return replace(score, function=relabelled)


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
        score = Score(name, lambda o: given(o.y, o.predicted, **o.weight_for(given)))
        return _with_traits(score, given, {}, negated=False)
    from jaxsvm._api import sklearn_scores

    scorer = given if takes_estimator(given) else sklearn_scores.from_metric(given, response)
    if sklearn_scores.is_standard(scorer):
        return _standard(repr(scorer), scorer)
    return Score(name, sklearn_scores.on_outcomes(scorer), methods=())


def _named(name: str, classes: np.ndarray) -> Score:
    labels = classes.tolist()
    if name in ONE_SIDED and len(labels) == 2 and labels not in ([0, 1], [-1, 1]):
        raise ValueError(
            f"{name} needs a pos_label, to say which of {labels} is positive: pass its metric as "
            "sklearn.metrics.make_scorer(metric, pos_label=...), or give the command --pos-label"
        )
    if name in ("precision", "recall", "jaccard") and len(labels) > 2:
        raise ValueError(f"{name} is for two classes: use '{name}_macro' or '{name}_weighted'")
    built_in = {one.name: one for one in (_CLASSIFICATION if labels else _REGRESSION)}
    if name in built_in:
        return built_in[name]
    from jaxsvm._api import sklearn_scores

    if (scorer := sklearn_scores.from_name(name, regression=not labels)) is None:
        raise ValueError(
            f"scoring must be a function, one of {list(built_in)}, or another of scikit-learn's "
            f"names for {'classification' if labels else 'regression'}, not {name!r}"
        )
    return _standard(name, scorer)


def _standard(name: str, scorer: Any) -> Score:
    """Return a score for what `make_scorer` made."""
    from jaxsvm._api.sklearn_scores import methods_of, on_outcomes

    score = Score(name, on_outcomes(scorer), from_sklearn=True, methods=methods_of(scorer))
    return _with_traits(score, scorer._score_func, scorer._kwargs, negated=scorer._sign < 0)


def _with_traits(
    score: Score, metric: Callable[..., Any], keywords: Mapping[str, Any], negated: bool
) -> Score:
    """Add what is known of the score's metric, if that is one of scikit-learn's."""
    name, keywords = _sklearn_name(metric), {**getattr(metric, "keywords", {}), **keywords}
    macro = bool(name) and keywords.get("average") == "macro"
    return replace(
        score,
        comparative=macro or bool(_COMPARATIVE.search(name)),
        row_by_row=bool(_ROW_BY_ROW.search(name)),
        is_loss=bool(_LOSS.search(name)) and not negated,
    )


def _sklearn_name(metric: Callable[..., Any]) -> str:
    """Return the full name of a metric of scikit-learn's, and "" for any other function."""
    metric = metric.func if isinstance(metric, partial) else metric
    module = getattr(metric, "__module__", None) or ""
    return f"{module}.{_name(metric)}" if module.startswith("sklearn.metrics.") else ""


def _response(metric: Callable[..., Any]) -> str:
    """Return the method of an estimator whose result a metric needs."""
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
