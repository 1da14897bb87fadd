"""The scores of many one-vs-one kernel models, with each kernel value computed once.

A support vector serves in many pairs of classes, so the work goes by class and not by pair.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from jaxsvm.blocks import Matrix
from jaxsvm.problem import Solution
from jaxsvm.spaces import KernelSpace

FLOAT64_ROWS = 2048
"""How many rows are summed in float64 at once, before their scores are rounded."""


def pair_scores(
    pairs: Sequence[tuple[KernelSpace, list[Solution]]], y: np.ndarray, X: Matrix
) -> list[np.ndarray]:
    """Return each solution's float32 scores on X, shape (1, rows). `y` labels the training rows."""
    solutions = [one for _, own in pairs for one in own]
    if all(one.scores.dtype == np.float32 for one in solutions):
        return list(_by_class(pairs, y, X))
    scores = np.empty((len(solutions), 1, X.shape[0]), np.float32)
    for start in range(0, X.shape[0], FLOAT64_ROWS):
        rows = slice(start, start + FLOAT64_ROWS)
        scores[..., rows] = _by_class(pairs, y, X[rows])
    return list(scores)


def _by_class(
    pairs: Sequence[tuple[KernelSpace, list[Solution]]], y: np.ndarray, X: Matrix
) -> np.ndarray:
    tables = [np.concatenate([one.coefficients for one in solutions]) for _, solutions in pairs]
    dtype = np.result_type(*{one.scores.dtype for _, own in pairs for one in own})
    bias = np.array([[one.bias for one in solutions] for _, solutions in pairs], dtype)
    scores = np.repeat(bias, X.shape[0], axis=2)

    places: dict[int, dict[int, np.ndarray]] = defaultdict(dict)
    for number, (space, _) in enumerate(pairs):
        for label in np.unique(labels := y[space.rows]):
            places[label][number] = np.flatnonzero((labels == label) & space.real)
    for members in places.values():  # a class has the same rows, in order, in each of its pairs
        coefficients = np.concatenate([tables[number][:, rows] for number, rows in members.items()])
        used, first = coefficients.any(axis=0), next(iter(members))
        part = pairs[first][0].product(members[first][used], coefficients[:, used], dtype, X)
        scores[list(members)] += part.reshape(len(members), -1, X.shape[0])
    return scores.reshape(-1, 1, X.shape[0])
