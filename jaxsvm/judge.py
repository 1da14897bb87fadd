"""Score trained candidates on folds or on a validation set."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from jaxsvm.blocks import Matrix
from jaxsvm.candidates import Trained
from jaxsvm.decisions import choose, decide
from jaxsvm.folds import make_folds
from jaxsvm.hosts import exchange
from jaxsvm.inputs import Data, check_like, check_truth
from jaxsvm.scoring import Outcome, Scoring, scorer


@dataclass(frozen=True)
class Judge:
    """The folds or the validation set, and the score.

    Attributes:
        weights: The training weights of each fold. The last row has all the data.
        held_out: Each fold's rows to score, in the validation set if there is one.
        y: The true labels of the training rows.
        X: The validation rows, or None.
        y_held_out: The labels that `held_out` refers to.
    """

    data: Data
    task: str
    weights: np.ndarray
    held_out: list[np.ndarray]
    y: np.ndarray | None
    X: Matrix | None
    y_held_out: np.ndarray
    score: Callable[[Outcome], float]

    @classmethod
    def prepare(
        cls,
        data: Data,
        y: Any,
        task: str,
        cv: Any,
        validation: Any,
        groups: Any,
        scoring: Scoring,
        across_hosts: bool,
    ) -> "Judge":
        score = scorer(scoring, task == "regression")
        classes = np.array([-1, 1]) if task == "one_class" else data.classes
        if task != "one_class":
            y = classes[data.y] if len(classes) else data.y
        elif y is not None or validation is None:
            y = np.concatenate(exchange(y)) if across_hosts and y is not None else y
            if y is None or not np.isin(y, classes).all():
                raise ValueError(
                    "a one-class search scores against y: +1 for inliers, −1 for outliers"
                )
            y = check_truth(y, len(data.y), classes)
        if validation is None:
            weights, held_out = make_folds(5 if cv is None else cv, data, groups)
            return cls(data, task, np.vstack([weights, data.weight]), held_out, y, None, y, score)
        if cv is not None or not isinstance(validation, tuple | list) or len(validation) != 2:
            raise ValueError("give either cv, or validation as a pair (X, y)")
        X = check_like(validation[0], data.X.shape[1], data.feature_names, "the validation X")
        truth = check_truth(validation[1], X.shape[0], classes)
        return cls(data, task, data.weight[None], [np.arange(len(truth))], y, X, truth, score)

    def identity(self) -> list[Any]:
        """Return the arrays that a checkpoint must match."""
        return [self.weights, *self.held_out, self.y_held_out, self.X]

    def scores(self, trained: Trained, fold: int) -> tuple[float, float]:
        """Return a candidate's held-out score and its training score."""
        both = zip(
            *((part.outputs, part.validation_outputs) for part in trained.parts), strict=True
        )
        decisions = [
            self._decisions(trained, outputs) for outputs in both if outputs[0] is not None
        ]
        rows, used = self.held_out[fold], np.flatnonzero(self.weights[fold])
        weight = self.data.weight[rows] if self.X is None else np.ones(len(rows))
        held_out = self._score(self.y_held_out[rows], decisions[-1][rows], weight)
        if self.y is None:
            return held_out, np.nan
        return held_out, self._score(self.y[used], decisions[0][used], self.weights[fold, used])

    def _decisions(self, trained: Trained, outputs: tuple[np.ndarray, ...]) -> np.ndarray:
        classes = len(self.data.classes)
        scores = np.concatenate(outputs, dtype=np.float64).T + trained.level
        return decide(scores, trained.settings.strategy(classes), classes)

    def _score(self, y: np.ndarray, decisions: np.ndarray, weight: np.ndarray) -> float:
        one_class = self.task == "one_class"
        classes = np.array([-1, 1]) if one_class else self.data.classes
        return self.score(
            Outcome(y, choose(decisions, classes, one_class), decisions, weight, classes)
        )
