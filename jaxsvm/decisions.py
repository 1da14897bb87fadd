"""From raw scores to decisions and predictions, for NumPy and JAX arrays alike."""

from functools import lru_cache
from typing import Any

import numpy as np

from jaxsvm.blocks import row_blocks


def decide(outputs: Any, multiclass: str | None, classes: int) -> Any:
    """Turn raw scores (rows, outputs) into one value for each row, or for each row and class.

    One-vs-one gives each class its votes, plus less than a third of a vote for its total score.
    """
    if multiclass is None:
        return outputs[:, 0]
    if multiclass != "ovo":
        return outputs
    pairs, second = class_pairs(classes)

    def tally(block: Any) -> Any:
        scores = block.T[pairs]  # (classes, rivals, rows)
        votes = ((scores > 0) == second[..., None]).sum(axis=1)
        confidence = (scores * np.where(second, 1, -1)[..., None]).sum(axis=1)
        return (votes + confidence / (3 * (abs(confidence) + 1))).T

    if not isinstance(outputs, np.ndarray) or not len(outputs):
        return tally(outputs)
    return np.concatenate([tally(outputs[rows]) for rows in row_blocks(outputs)])


@lru_cache(maxsize=4)
def class_pairs(classes: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers of each class's pairs, and whether it is the second class in them.

    Both have shape (classes, classes − 1), with the rivals in order.
    """
    own, place = np.ogrid[:classes, : classes - 1]
    rival = place + (place >= own)
    low, high = np.minimum(own, rival), np.maximum(own, rival)
    return low * (2 * classes - low - 3) // 2 + high - 1, own > rival


def scored_classes(classes: np.ndarray, one_class: bool) -> np.ndarray:
    """Return the labels that predictions can have."""
    return np.array([-1, 1]) if one_class else classes


def choose(decisions: Any, classes: np.ndarray, one_class: bool = False) -> Any:
    """Turn decisions into labels, into targets where there are no classes, or into ±1."""
    if one_class:
        return 2 * (decisions >= 0) - 1
    if not len(classes):
        return decisions
    winners = decisions.argmax(axis=1) if decisions.ndim == 2 else (decisions > 0) * 1
    return decisions.__array_namespace__().asarray(classes)[winners]
