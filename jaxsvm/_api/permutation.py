"""Test whether a cross-validated score is better than chance."""

import math
import numbers
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any, Literal

import numpy as np
from jax.sharding import Mesh

from jaxsvm._api.cross_validation import check_groups, is_splitter
from jaxsvm._api.diagnostics import warn_unproven
from jaxsvm._api.evaluation import Evaluator
from jaxsvm._api.fitting import Fitter
from jaxsvm._api.folds import FOLDS, GroupFolds, make_folds
from jaxsvm._api.inputs import prepare
from jaxsvm._api.relabelling import Relabelling
from jaxsvm._api.scoring import Scoring, is_several
from jaxsvm._api.trials import Trial, batch_shape, run_trials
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
    permute: Literal["rows", "groups"] = "rows",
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
        seed: For rows, it draws the permutations that scikit-learn draws with this `random_state`.
        cv: As for `grid_search`. Each permutation is split anew, so stratified folds stay so.
        groups: The group of each row. A splitter gets them too.
        permute: With "rows", labels move within each group. With "groups", whole groups swap
            labels: those of one label in any way, and mixed labels only to a group of their size.
            A number as `cv` then keeps each group in one fold.
        scoring: One score, as for `grid_search`.
        scale: As for `fit`, learnt on the training rows of each fold.
        probability: As for `grid_search`.
        sample_weight: As for `fit`. Weights that depend on y move with it, and others stay with
            their rows. A row without weight keeps its label.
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
    if permute not in ("rows", "groups"):
        raise ValueError(f"permute must be 'rows' or 'groups', not {permute!r}")
    if permute == "groups" and groups is None:
        raise ValueError('permute="groups" needs groups: the group of each row')
    if is_several(scoring):
        raise ValueError("a permutation test has one score: give scoring as one name or function")
    placement = Placement.choose(devices, memory, X)
    (settings,), data = prepare(X, y, sample_weight, [{}], keywords, scale, probability, placement)
    groups = check_groups(groups, len(data.y))
    cv = FOLDS if cv is None else list(cv) if isinstance(cv, Iterator) else cv
    if permute == "groups" and isinstance(cv, numbers.Integral):
        cv = GroupFolds(int(cv))
    split_groups = groups if is_splitter(cv) or isinstance(cv, GroupFolds) else None
    hosts = placement.across_hosts
    evaluator = Evaluator.prepare(data, X, y, settings.task, cv, None, split_groups, scoring, hosts)
    evaluator.deciding.warn_if_loss()
    relabelling = Relabelling(evaluator.y_held_out, data.weight, groups, permute == "groups")
    if groups is not None:
        relabelling.check_room()
    moves_weights = relabelling.moves_weights(settings.task == "regression")
    orders = islice(relabelling.orders(seed), permutations)
    trials = _trials(evaluator, cv, split_groups, orders, moves_weights)

    count, folds = permutations + 1, len(evaluator.folds)
    scores: list[float] = []
    gaps: list[float] = []
    with Progress(count * folds, progress) as bar:
        fitter = Fitter(data, placement, bar, scale, groups)
        calibrated = evaluator.calibrates(probability)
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


def _trials(
    evaluator: Evaluator, cv: Any, groups: Any, orders: Iterable[np.ndarray], moves_weights: bool
) -> Iterator[Trial]:
    """Yield the trial of the true labels, and then one for each permutation."""
    data = evaluator.data
    yield Trial(evaluator.folds)
    for number, order in enumerate(orders, 1):
        try:
            folds = make_folds(cv, replace(data, y=data.y[order]), groups)
        except ValueError as error:
            raise ValueError(f"in permutation {number}, {error}: stratify the folds") from None
        yield Trial(folds, order, moves_weights)
