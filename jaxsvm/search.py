"""Train and score a whole grid of models."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxsvm.candidates import Trained
from jaxsvm.checkpoints import Checkpoint
from jaxsvm.grids import Grid, column, expand
from jaxsvm.inputs import check_data, check_discrete
from jaxsvm.isolation import isolated
from jaxsvm.judge import Judge
from jaxsvm.model import Model
from jaxsvm.placement import Placement
from jaxsvm.progress import Progress
from jaxsvm.scoring import Scoring
from jaxsvm.settings import Settings, check_effective
from jaxsvm.training import Trainer
from jaxsvm.verdicts import failure, warn_unproven

CHUNK_BYTES = 3e8
CHUNK_LANES = 1024


@dataclass(frozen=True, eq=False)
class Search:
    """What `grid_search` found.

    Attributes:
        best_params: The grid point with the best score; the first, if several share it.
        best_score: Its mean held-out score.
        best_model: Its model, trained on all rows.
        results: Columns with one entry for each point, as `pandas.DataFrame` takes them: the
            grid's keys, `score`, `score_std`, `train_score`, `gap` (the largest over the folds)
            and `converged`. A point that gave no model has NaN for its scores and gap.
        fold_scores: The held-out scores, shape (points, folds).
        best_index: The best point's place in `results`.

    Example:
        >>> X, y = [[float(x)] for x in range(12)], [0] * 9 + [1] * 3
        >>> search = grid_search(X, y, {"C": [0.001, 10]}, cv=3)
        >>> search.best_index, search.fold_scores.shape, search.results["converged"].tolist()
        (1, (2, 3), [True, True])
    """

    best_params: dict[str, Any]
    best_score: float
    best_model: Model
    results: dict[str, np.ndarray]
    fold_scores: np.ndarray
    best_index: int

    def table(self) -> str:
        """Return the results as aligned text, with a star on the best row."""
        layouts = {"score": ".4f", "score_std": ".4f", "train_score": ".4f", "gap": ".1e"}
        columns = []
        for name, values in self.results.items():
            cells = [
                format(v, layouts.get(name, ".4g")) if isinstance(v, float) else str(v)
                for v in values.tolist()
            ]
            columns.append([cell.rjust(max(map(len, [name, *cells]))) for cell in [name, *cells]])
        lines = ["  ".join(cells) for cells in zip(*columns, strict=True)]
        lines[self.best_index + 1] += "  *"
        return "\n".join(lines)

    def __repr__(self) -> str:
        points = len(self.fold_scores)
        return f"Search({points} points, best {self.best_params} with score {self.best_score:.4f})"


@isolated()
def grid_search(
    X: Any,
    y: Any,
    grid: Grid,
    *,
    cv: Any = None,
    validation: tuple[Any, Any] | None = None,
    scoring: Scoring = None,
    groups: Any = None,
    checkpoint: str | os.PathLike[str] | None = None,
    sample_weight: Any = None,
    progress: bool | None = None,
    devices: Sequence[Any] | Mesh | None = None,
    memory: float | None = None,
    **keywords: Any,
) -> Search:
    """Train every point of a grid on every fold, under `vmap` over one shared X.

    Args:
        X: The data, as for `fit`.
        y: The labels or targets. A one-class search takes ±1, which only the scores see.
        grid: A list of values for each keyword of `fit` or of its solver, or several such grids.
        cv: A number of shuffled, stratified folds (5 by default), a scikit-learn splitter, or
            (train, test) pairs of row numbers.
        validation: In place of `cv`: rows and labels (X, y) to score on.
        scoring: "accuracy" (the default), "balanced_accuracy", "f1" or "roc_auc"; for regression
            "r2" (the default), "neg_mean_squared_error" or "neg_mean_absolute_error"; or a
            function of (y_true, y_predicted). Higher is better. Named scores use `sample_weight`.
            With more than two classes, "f1" and "roc_auc" are means of each class against the rest.
        groups: The group of each row, for a splitter that needs it.
        checkpoint: A folder that records finished points, so that the same call resumes.
        sample_weight: As for `fit`.
        progress: As for `fit`.
        devices: As for `fit`.
        memory: As for `fit`.
        **keywords: The keywords of `fit` that all points share.

    Example:
        >>> X, y = [[float(x)] for x in range(12)], [0] * 9 + [1] * 3
        >>> grid_search(X, y, {"C": [0.001, 10]}, cv=3).best_params
        {'C': 10.0}
    """
    points = expand(grid)
    keys = list(dict.fromkeys(key for point in points for key in point))
    base = Settings().change(keywords)
    if twice := [key for key in keys if key in keywords]:
        raise ValueError(f"{twice[0]!r} is both a key of the grid and a keyword: give it once")
    candidates = [base.change(point) for point in points]
    if len({settings.task for settings in candidates}) > 1:
        raise ValueError("the grid mixes losses for different tasks, whose scores do not compare")
    placement, task = Placement.choose(devices, memory, X), candidates[0].task
    data = check_data(X, y, sample_weight, task, placement.across_hosts)
    if "loss" not in [*keys, *keywords]:
        check_discrete(data.classes[data.y])
    check_effective([*keys, *base.departures()], candidates, len(data.classes))
    for settings in candidates:
        settings.check(len(data.classes))
    judge = Judge.prepare(data, y, task, cv, validation, groups, scoring, placement.across_hosts)
    record = Checkpoint.open(checkpoint, data, candidates, judge.identity(), scoring)
    if record and placement.across_hosts:
        record.agree()

    with Progress(len(points) * len(judge.held_out) + (validation is None), progress) as bar:
        kernels = len({(str(s.gamma), s.degree, s.coef0) for s in candidates})
        trainer = Trainer(data, judge.weights, placement, bar, many_kernels=kernels > 1)
        figures, final, reason = _sweep(trainer, candidates, judge, record, bar)
        scores = figures[..., 0].mean(axis=1)
        if np.isnan(scores).all():
            raise ValueError(f"no point of the grid gave a score: {reason}")
        winner = int(np.nanargmax(scores))
        if final is None or final.settings is not candidates[winner]:
            (final,) = trainer.train([(candidates[winner], len(judge.weights) - 1)])
    if why := failure(final):
        raise ValueError(f"the best point, {points[winner]}, fails on all rows: {why}")

    gaps = figures[..., 2].max(axis=1)
    converged = gaps <= [settings.tol for settings in candidates]
    if not final.converged:
        warn_unproven(final.settings, final.gap, "the best model")
    elif short := np.sum(~converged & ~np.isnan(gaps)):
        worst = int(np.nanargmax(gaps * ~converged))
        which = f"{short} of {len(points)} points did not converge; the worst, {points[worst]},"
        warn_unproven(candidates[worst], gaps[worst], which)
    results = {key: column([point.get(key) for point in points]) for key in keys}
    results |= {"score": scores, "score_std": figures[..., 0].std(axis=1)}
    results |= {"train_score": figures[..., 1].mean(axis=1), "gap": gaps, "converged": converged}
    model = final.model(data, trainer.X)
    return Search(points[winner], float(scores[winner]), model, results, figures[..., 0], winner)


def _sweep(
    trainer: Trainer,
    candidates: list[Settings],
    judge: Judge,
    record: Checkpoint | None,
    progress: Progress,
) -> tuple[np.ndarray, Trained | None, str]:
    """Train and score every point on every fold.

    Returns:
        The score, training score and gap, shape (points, folds, 3); the best candidate, if it was
        trained on all rows; and why the last failed cell gave no score.
    """
    folds = len(judge.held_out)
    figures = np.full((len(candidates), folds, 3), np.nan)
    best, best_score, reason = None, -np.inf, "the scores are NaN"
    for chunk in _chunks(trainer, candidates, folds, record is not None):
        if record and (saved := record.load(chunk)) is not None:
            figures[chunk] = saved
            progress.add(len(chunk) * folds)
            continue
        cells = [(index, fold) for fold in range(folds) for index in chunk]
        trained = trainer.train([(candidates[i], fold) for i, fold in cells], True, judge.X)
        for (index, fold), one in zip(cells, trained, strict=True):
            if why := failure(one):
                reason = why
                continue
            figures[index, fold] = *judge.scores(one, fold), one.gap
            if judge.X is not None and figures[index, fold, 0] > best_score:
                best, best_score = one, figures[index, fold, 0]
        if record:
            record.save(chunk, figures[chunk])
    return figures, best, reason


def _chunks(
    trainer: Trainer, candidates: list[Settings], folds: int, resumable: bool
) -> Iterator[list[int]]:
    """Yield the points in batches that share a program, and whose results fit in memory."""
    alike: dict[Any, list[int]] = {}
    for index, settings in enumerate(candidates):
        alike.setdefault(trainer.structure(settings), []).append(index)
    placement = trainer.placement
    (rows, width), classes = trainer.data.X.shape, len(trainer.data.classes)
    for indices in alike.values():
        strategy = candidates[indices[0]].strategy(classes)
        outputs = (
            1
            if strategy is None
            else math.comb(classes, 2) + 3 * classes
            if strategy == "ovo"
            else classes
        )
        room = min(placement.memory / 4, CHUNK_BYTES * (1 if placement.on_cpu else 10))
        size = min(room / (4 * outputs * (3 * rows + width) * folds), CHUNK_LANES / folds)
        size = min(size, len(candidates) / 8) if resumable else size
        for chunk in np.array_split(indices, math.ceil(len(indices) / max(int(size), 1))):
            yield chunk.tolist()
