"""From raw scores to decisions and predictions, for NumPy and JAX arrays alike."""

import itertools
from typing import Any

import numpy as np


def decide(outputs: Any, multiclass: str | None, classes: int) -> Any:
    """Turn raw scores (rows, outputs) into one value for each row, or for each row and class.

    One-vs-one gives each class its votes, plus less than a third of a vote for its total score.
    """
    if multiclass is None:
        return outputs[:, 0]
    if multiclass != "ovo":
        return outputs
    pairs = np.array(list(itertools.combinations(range(classes), 2)))
    first, second = np.eye(classes)[pairs[:, 0]], np.eye(classes)[pairs[:, 1]]
    votes = (outputs > 0) @ (second - first) + first.sum(axis=0)
    confidence = outputs @ (second - first)
    return votes + confidence / (3 * (abs(confidence) + 1))


def choose(decisions: Any, classes: np.ndarray, one_class: bool = False) -> Any:
    """Turn decisions into labels, into targets where there are no classes, or into ±1."""
    if one_class:
        return 2 * (decisions >= 0) - 1
    if not len(classes):
        return decisions
    winners = decisions.argmax(axis=1) if decisions.ndim == 2 else (decisions > 0) * 1
    return decisions.__array_namespace__().asarray(classes)[winners]
