"""More than two classes: the order of their pairs, and from raw scores to decisions.

The functions take NumPy and JAX arrays alike. Pairs run (0, 1), (0, 2), …, (1, 2), …, and a
positive score is a vote for the second class.
"""

from functools import lru_cache
from typing import Any

import numpy as np


def pairs(classes: int) -> tuple[np.ndarray, ...]:
    """Return the first and the second class of each pair."""
    return np.triu_indices(classes, 1)


@lru_cache(maxsize=4)
def pairs_by_class(classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers of each class's pairs, and whether it is the second class in them.

    Both have shape (classes, classes − 1), with the rivals in order.
    """
    numbers = np.zeros((classes, classes), int)
    numbers[pairs(classes)] = np.arange(classes * (classes - 1) // 2)
    rivals = ~np.eye(classes, dtype=bool)
    second = np.tri(classes, k=-1, dtype=bool)
    return (numbers + numbers.T)[rivals].reshape(classes, -1), second[rivals].reshape(classes, -1)


def by_pair(coefficients: Any, own: Any) -> Any:
    """Spread coefficients (vectors, classes − 1) of vectors of the classes `own` over all pairs."""
    first, second = pairs(coefficients.shape[1] + 1)
    as_first = (own[:, None] == first[None]) * coefficients[:, second - 1]
    return as_first + (own[:, None] == second[None]) * coefficients[:, first]


def decide(outputs: Any, multiclass: str | None, classes: int) -> Any:
    """Turn raw scores (…, outputs, rows) into decisions of shape (…, rows) or (…, rows, classes).

    One-vs-one gives each class its votes, plus less than a third of a vote for its total score.
    """
    if multiclass is None:
        return outputs[..., 0, :]
    if multiclass == "ovo":
        numbers, second = pairs_by_class(classes)
        signs = np.where(second, 1, -1).astype(outputs.dtype)
        signs = signs.reshape((1,) * (outputs.ndim - 2) + second.shape + (1,))
        confidence = (outputs[..., numbers, :] * signs).sum(axis=-2)
        votes = _votes(outputs > 0, classes).astype(outputs.dtype)
        outputs = votes + confidence / (3 * (abs(confidence) + 1))
    return outputs.swapaxes(-1, -2)


def vote(outputs: np.ndarray, classes: int) -> np.ndarray:
    """Return the class number that wins each row, given raw scores (…, pairs, rows).

    As in LIBSVM, only signs count, a score of 0 is for the second class, and ties go to the first.
    """
    return _votes(outputs >= 0, classes).argmax(axis=-2)


def _votes(second_wins: Any, classes: int) -> Any:
    """Count each class's wins (…, classes, rows), given the pairs' results (…, pairs, rows)."""
    numbers, second = pairs_by_class(classes)
    second = second.reshape((1,) * (second_wins.ndim - 2) + second.shape + (1,))
    return (second_wins[..., numbers, :] == second).sum(axis=-2, dtype=np.int32)


def scored_classes(classes: np.ndarray, one_class: bool) -> np.ndarray:
    """Return the labels that predictions can have."""
    return np.array([-1, 1]) if one_class else classes


def choose(decisions: Any, classes: np.ndarray, one_class: bool = False) -> Any:
    """Turn decisions into labels, into targets where there are no classes, or into ±1."""
    if one_class:
        return 2 * (decisions >= 0) - 1
    if not len(classes):
        return decisions
    winners = decisions.argmax(axis=1) if len(classes) > 2 else (decisions > 0) * 1
    return decisions.__array_namespace__().asarray(classes)[winners]
