"""Test whether a cross-validated score is better than chance."""

import math
import numbers
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxsvm._api.cross_validation import check_groups, is_splitter
from jaxsvm._api.diagnostics import warn_unproven
from jaxsvm._api.evaluation import Evaluator
from jaxsvm._api.fitting import Fitter
from jaxsvm._api.folds import FOLDS, make_folds
from jaxsvm._api.inputs import prepare
from jaxsvm._api.scoring import Scoring, is_several
from jaxsvm._api.trials import Trial, batch_shape, run_trials
from jaxsvm._data.validation import Data
from jaxsvm._runtime.devices import Placement
from jaxsvm._runtime.isolation import isolated
from jaxsvm._runtime.progress import Progress

TIE = 1e-12
"""Scores this close are equal: the same fractions, summed in another order, round differently."""


@dataclass(frozen=True, eq=False)
class PermutationTest:
    """What `permutation_test` found.

    Attributes:
        score: The cross-validated score on the true labels.
        null_scores: That of each permutation.
        p_value: (1 + the null scores at least as high as `score`) / (1 + permutations).
        gap: The largest relative duality gap among the folds' models: first on the true labels, and
            then on each permutation.
        converged: Whether each of those is within the tolerance.

    Example:
        >>> X, y = [[float(x)] for x in [*range(9), *range(12, 21)]], [0] * 9 + [1] * 9
        >>> permutation_test(X, y, permutations=9, cv=3)
        PermutationTest(score 1.0000, p = 0.1 from 9 permutations)
    """

    score: float
    null_scores: np.ndarray
    p_value: float
    gap: np.ndarray
    converged: np.ndarray

    def __repr__(self) -> str:
        evidence = f"p = {self.p_value:.3g} from {len(self.null_scores)} permutations"
        return f"PermutationTest(score {self.score:.4f}, {evidence})"


@isolated()
def permutation_test(
    X: Any,
    y: Any,
    *,
    permutations: int = 1000,
    seed: int = 0,
    cv: Any = None,
    groups: Any = None,
    scoring: Scoring = None,
    scale: str | None = None,
    probability: bool = False,
    sample_weight: Any = None,
    progress: bool | None = None,
    devices: Sequence[Any] | Mesh | None = None,
    memory: float | None = None,
    **keywords: Any,
) -> PermutationTest:
    """Cross-validate on the true labels and on many permutations of them, over one shared X.

    Args:
        X: The data, as for `fit`.
        y: The labels or targets, as for `grid_search`.
        permutations: How many. The smallest possible p-value is 1 / (1 + permutations).
        seed: It draws the permutations that scikit-learn draws with this `random_state`.
        cv: As for `grid_search`. Each permutation is split anew, so stratified folds stay so.
        groups: The group of each row. Labels move only within a group. A splitter gets them too.
        scoring: One score, as for `grid_search`.
        scale: As for `fit`, learnt on the training rows of each fold.
        probability: As for `grid_search`.
        sample_weight: As for `fit`. A row keeps its weight, and one without weight its label.
        progress: As for `fit`.
        devices: As for `fit`.
        memory: As for `fit`.
        **keywords: The keywords of `fit`.

    Example:
        >>> X, y = [[float(x)] for x in [*range(9), *range(12, 21)]], [0] * 9 + [1] * 9
        >>> permutation_test(X, y, permutations=9, cv=3).p_value
        0.1
    """
    for name, value, least in ("permutations", permutations, 1), ("seed", seed, 0):
        if not isinstance(value, numbers.Integral) or int(value) < least:
            raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    if is_several(scoring):
        raise ValueError("a permutation test has one score: give scoring as one name or function")
    placement = Placement.choose(devices, memory, X)
    (settings,), data = prepare(X, y, sample_weight, [{}], keywords, scale, probability, placement)
    groups = check_groups(groups, len(data.y))
    cv = FOLDS if cv is None else list(cv) if isinstance(cv, Iterator) else cv
    split_groups, hosts = groups if is_splitter(cv) else None, placement.across_hosts
    evaluator = Evaluator.prepare(data, X, y, settings.task, cv, None, split_groups, scoring, hosts)
    orders = _orders(_blocks(groups, data.weight, evaluator.y_held_out), len(data.y), seed)
    trials = _trials(evaluator, data, cv, split_groups, islice(orders, permutations))

    count, folds = permutations + 1, len(evaluator.folds)
    scores: list[float] = []
    gaps: list[float] = []
    with Progress(count * folds, progress) as bar:
        fitter, calibrated = (
            Fitter(data, placement, bar, scale, groups),
            evaluator.calibrates(probability),
        )
        most = max(1, batch_shape(fitter, settings, count * folds)[1] // folds)
        while batch := list(islice(trials, most)):
            for figures in run_trials(fitter, [settings], evaluator, batch, calibrated):
                if math.isnan(score := figures.score(0, 0)):
                    which = f"permutation {len(scores)}" if scores else "the true labels"
                    raise ValueError(f"{which} gave no score: {figures.reason}")
                scores.append(score)
                gaps.append(figures.gaps.max())

    (score, *null_scores), converged = scores, np.array(gaps) <= settings.tol
    if not converged.all():
        which = f"{np.sum(~converged)} of {count} labellings did not converge; the worst"
        warn_unproven(settings, max(gaps), which)
    as_high = sum(one >= score or math.isclose(one, score, rel_tol=TIE) for one in null_scores)
    return PermutationTest(
        score, np.array(null_scores), (1 + as_high) / count, np.abs(gaps), converged
    )


def _blocks(groups: Any, weight: np.ndarray, y: np.ndarray) -> list[np.ndarray]:
    """Return the sets of rows within which labels may move."""
    groups = np.zeros(len(y)) if groups is None else groups
    rows = np.flatnonzero(weight)
    _, codes, sizes = np.unique(groups[rows], return_inverse=True, return_counts=True)
    blocks = np.split(rows[np.argsort(codes, kind="stable")], np.cumsum(sizes)[:-1])
    if all((y[block] == y[block[0]]).all() for block in blocks):
        raise ValueError(
            "y is constant within each group, so no permutation within groups changes it: "
            "reduce each group to one row, and leave groups out"
        )
    return blocks


def _orders(blocks: list[np.ndarray], rows: int, seed: int) -> Iterator[np.ndarray]:
    random = np.random.RandomState(seed)
    while True:
        order = np.arange(rows)
        for block in blocks:
            order[block] = random.permutation(block)
        yield order


def _trials(
    evaluator: Evaluator, data: Data, cv: Any, groups: Any, orders: Iterable[np.ndarray]
) -> Iterator[Trial]:
    """Yield the trial of the true labels, and then one for each permutation."""
    yield Trial(evaluator.folds)
    for number, order in enumerate(orders, 1):
        try:
            yield Trial(make_folds(cv, replace(data, y=data.y[order]), groups), order)
        except ValueError as error:
            raise ValueError(f"in permutation {number}, {error}: stratify the folds") from None
