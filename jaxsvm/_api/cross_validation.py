"""Estimate how well a model scores on new rows: plain, nested, or on a stack of data sets."""

import math
import numbers
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jax.sharding import Mesh

from jaxsvm._api.diagnostics import warn_if_constant, warn_unproven
from jaxsvm._api.evaluation import Evaluator
from jaxsvm._api.fitting import Fitter
from jaxsvm._api.folds import FOLDS, Fold, make_folds
from jaxsvm._api.grids import Grid, expand
from jaxsvm._api.inputs import prepare
from jaxsvm._api.scoring import Scoring
from jaxsvm._api.trials import Figures, Trial, batch_shape, run_trials
from jaxsvm._data.validation import Data, check_matrix
from jaxsvm._runtime.devices import Placement
from jaxsvm._runtime.isolation import isolated
from jaxsvm._runtime.progress import Progress
from jaxsvm._train.settings import Settings

ROW_COPIES = 8
"""A batch of data sets exists in about so many float64 copies, counting the rest of the work."""


@dataclass(frozen=True, eq=False)
class CrossValidation:
    """What `cross_validate` found. For a stack, each result has a first axis over the data sets.

    Attributes:
        score: The mean of `scores`. If a fold cannot define it, it is that of the pooled
            predictions, or for a ranking score the mean over the other folds.
        scores: The held-out score of each fold, shape (folds,); NaN where one is undefined.
        results: The same for each of several scores, under its name.
        gap: The relative duality gap of each fold's model. If nested, the largest among all the
            models that the fold trained.
        converged: Whether those models are all within their tolerance, shape (folds,).
        best_params: If nested, the list of the points that the folds chose. Otherwise None.

    Example:
        >>> X, y = [[float(x)] for x in [*range(6), *range(10, 16)]], [0] * 6 + [1] * 6
        >>> result = cross_validate(X, y, cv=3)
        >>> result.scores.tolist(), result.converged.tolist()
        ([1.0, 1.0, 1.0], [True, True, True])
    """

    score: Any
    scores: np.ndarray
    results: dict[str, np.ndarray]
    gap: np.ndarray
    converged: np.ndarray
    best_params: list[Any] | None

    def __repr__(self) -> str:
        *sets, folds = self.scores.shape
        size = "".join(f"{count} data sets × " for count in sets) + f"{folds} folds"
        return f"CrossValidation({size}, mean score {np.mean(self.score):.4f})"


@isolated()
def cross_validate(
    X: Any,
    y: Any,
    *,
    cv: Any = None,
    groups: Any = None,
    scoring: Scoring = None,
    grid: Grid | None = None,
    inner_cv: Any = None,
    scale: str | None = None,
    probability: bool = False,
    sample_weight: Any = None,
    progress: bool | None = None,
    devices: Sequence[Any] | Mesh | None = None,
    memory: float | None = None,
    **keywords: Any,
) -> CrossValidation:
    """Train on each fold and score its held-out rows, all as one batch.

    Args:
        X: The data, as for `fit`; or a stack of data sets with the same labels, of shape
            (data sets, rows, features).
        y: The labels or targets, as for `grid_search`.
        cv: As for `grid_search`: five shuffled, stratified folds by default.
        groups: The group of each row, for a splitter that needs it.
        scoring: As for `grid_search`. Of several scores, the first is `scores`, and decides.
        grid: Makes it nested: each fold trains the point that scores best on its training rows.
        inner_cv: How those rows are split for the choice: a number of folds (5), or a splitter.
        scale: As for `fit`, learnt on the training rows of each fold.
        probability: As for `grid_search`.
        sample_weight: As for `fit`.
        progress: As for `fit`.
        devices: As for `fit`.
        memory: As for `fit`.
        **keywords: The keywords of `fit`.

    Example:
        >>> X, y = [[float(x)] for x in [*range(9), *range(12, 18)]], [0] * 9 + [1] * 6
        >>> result = cross_validate(X, y, cv=3, grid={"C": [1e-4, 10]}, inner_cv=2)
        >>> result.score, result.best_params[0]
        (1.0, {'C': 10.0})
    """
    if grid is None and inner_cv is not None:
        raise ValueError("inner_cv has no effect without a grid to choose from")
    points = [{}] if grid is None else expand(grid)
    placement, stack = Placement.choose(devices, memory, X), _as_stack(X)
    X = X if stack is None else stack[0]
    candidates, data = prepare(X, y, sample_weight, points, keywords, scale, probability, placement)
    task, hosts = candidates[0].task, placement.across_hosts
    if stack is not None and hosts:
        raise ValueError("a stack needs one process: pass devices=jax.local_devices()")
    groups = check_groups(groups, len(data.y))
    # Where the outer folds are given row by row, the groups are for the inner splitter alone.
    given = isinstance(cv, Iterable) and not is_splitter(cv)
    outer_groups = None if given and is_splitter(inner_cv) else groups
    evaluator = Evaluator.prepare(data, X, y, task, cv, None, outer_groups, scoring, hosts)
    trials = [Trial(evaluator.folds)]
    if grid is not None:
        evaluator.deciding.warn_if_loss()
        trials += [_inner_trial(inner_cv, data, groups, fold) for fold in evaluator.folds]

    folds, sets = sum(len(trial.folds) for trial in trials), 1 if stack is None else len(stack)
    calibrated = evaluator.calibrates(probability)
    with Progress(sets * len(points) * folds, progress) as bar:
        fitter = partial(Fitter, placement=placement, progress=bar, scale=scale, groups=groups)
        batches: Iterable[Evaluator] = [evaluator]
        if stack is not None:
            together = 1 if scale else folds
            size = _sets_at_once(fitter(data), candidates, evaluator, together, calibrated)
            batches = _batches(stack, evaluator, size)
        found: list[_Choice] = []
        for batch in batches:
            outer, *inner = run_trials(fitter(batch.data), candidates, batch, trials, calibrated)
            for problem in range(batch.data.stack):
                where = "" if stack is None else f" of data set {len(found)}"
                found.append(_choose(outer, inner, problem, candidates, where))

    score, scores, gap, converged, chosen = map(np.array, zip(*found, strict=True))
    if not converged.all():
        worst = np.unravel_index(np.where(converged, 0, gap).argmax(), gap.shape)
        which = f"{np.sum(~converged)} of {gap.size} folds did not converge; the worst"
        warn_unproven(candidates[chosen[worst]], gap[worst], which)
    kept = 0 if stack is None else slice(None)
    return CrossValidation(
        score=score.item() if stack is None else score,
        scores=scores[kept, :, 0],
        results={name: scores[kept, :, i] for i, name in enumerate(evaluator.scores)},
        gap=gap[kept],
        converged=converged[kept],
        best_params=None if grid is None else np.array(points)[chosen[kept]].tolist(),
    )


def _as_stack(X: Any) -> np.ndarray | None:
    """Return X as a checked array if it has three dimensions, and otherwise None."""
    listed = isinstance(X, list | tuple) and len(X) and np.ndim(X[0]) == 2
    if listed and len(shapes := {np.shape(one) for one in X}) > 1:
        raise ValueError(
            f"the data sets of a stack must have one shape, not {sorted(shapes)[:2]}: "
            "pad the narrower ones with columns of zeros"
        )
    if not listed and getattr(X, "ndim", None) != 3:
        return None
    if not len(X):
        raise ValueError(f"the stack is empty: its shape is {X.shape}")
    stack = np.asanyarray(X)
    for number, one in enumerate(stack):
        check_matrix(one, f"data set {number} of X")
    return np.asarray(stack, None if stack.dtype.kind in "biuf" else float)


def _sets_at_once(
    fitter: Fitter, candidates: list[Settings], evaluator: Evaluator, folds: int, calibrated: bool
) -> int:
    """Return how many data sets of a stack train together."""
    whole_models = calibrated or any(one.needs_model for one in evaluator.scores.values())
    precomputed = any(one.kernel == "precomputed" for one in candidates)
    if whole_models or fitter.data.targets or precomputed:
        return 1
    points = min(batch_shape(fitter, one, folds)[0] for one in candidates)
    room = fitter.placement.memory / (8 * ROW_COPIES * fitter.data.X.size)
    return max(1, int(min(points / len(candidates), room)))


def _batches(stack: np.ndarray, evaluator: Evaluator, size: int) -> Iterator[Evaluator]:
    for sets in np.array_split(stack, -(-len(stack) // size)):
        X = sets.reshape(-1, sets.shape[2])
        yield replace(evaluator, data=replace(evaluator.data, X=X, stack=len(sets)), given=(X, X))


def check_groups(groups: Any, rows: int) -> np.ndarray | None:
    if groups is not None and np.shape(groups) != (rows,):
        raise ValueError(f"groups has shape {np.shape(groups)}, but X has {rows} rows")
    return None if groups is None else np.asarray(groups)


def is_splitter(cv: Any) -> bool:
    return hasattr(cv, "split") and not isinstance(cv, str)


def _inner_trial(cv: Any, data: Data, groups: Any, outer: Fold) -> Trial:
    """Split the training rows of a fold, and number the parts as rows of the whole."""
    if not (cv is None or is_splitter(cv) or isinstance(cv, numbers.Integral)):
        raise ValueError(f"inner_cv must be a number of folds or a splitter, not {cv!r}")
    if groups is not None and not is_splitter(cv):
        raise ValueError(
            "with groups, inner_cv must be a splitter too, such as scikit-learn's GroupKFold"
        )
    copies = outer.weight(np.ones(len(data.y), int))
    rows = np.flatnonzero(copies)
    own = replace(data, X=data.X[rows], y=data.y[rows], weight=data.weight[rows])
    try:
        folds = make_folds(
            FOLDS if cv is None else cv, own, None if groups is None else groups[rows]
        )
    except ValueError as error:
        raise ValueError(f"inner_cv cannot split a fold's training rows: {error}") from None
    return Trial(
        [Fold(rows[one.held_out], rows.repeat(one.weight(copies[rows])), False) for one in folds]
    )


class _Choice(NamedTuple):
    """The results on one data set, with the point that each fold chose."""

    score: float
    scores: np.ndarray
    gap: np.ndarray
    converged: np.ndarray
    points: np.ndarray


def _choose(
    outer: Figures, inner: list[Figures], problem: int, candidates: list[Settings], where: str
) -> _Choice:
    """Let each fold choose its point by its inner trial, if any, and gather what that scored."""
    folds, tols = np.arange(outer.gaps.shape[2]), np.array([one.tol for one in candidates])
    points = np.zeros_like(folds)
    for fold, figures in enumerate(inner):
        scores = figures.compared(problem, range(len(tols)))
        if np.isnan(scores).all():
            raise ValueError(f"no point gave a score in fold {fold}{where}: {figures.reason}")
        points[fold] = np.nanargmax(scores)
    gap, score = outer.gaps[problem, points, folds], outer.score(problem, points)
    if math.isnan(score):
        raise ValueError(f"the folds{where} gave no score: {outer.reason}")
    warn_if_constant(outer.constant[problem, points, folds], candidates[0].loss, "the folds' model")
    converged, gap = gap <= tols[points], abs(gap)
    for fold, figures in enumerate(inner):
        gap[fold] = max(gap[fold], np.nanmax(abs(figures.gaps[problem])))
        converged[fold] &= not (figures.gaps[problem] > tols[:, None]).any()
    return _Choice(score, outer.scores[problem, points, folds], gap, converged, points)
