"""Train and score a whole grid of models."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxsvm._api.checkpoints import Checkpoint
from jaxsvm._api.diagnostics import warn_if_constant, warn_if_flat, warn_unproven
from jaxsvm._api.evaluation import GAP, SCORE, TRAIN_SCORE, Evaluation, Evaluator
from jaxsvm._api.fitting import Fitter
from jaxsvm._api.grids import Grid, column, expand
from jaxsvm._api.inputs import prepare
from jaxsvm._api.model import Model
from jaxsvm._api.scoring import Scoring, UndefinedScoreError, is_several
from jaxsvm._api.trials import Schedule, Trial
from jaxsvm._data.kernel_checks import KernelError
from jaxsvm._runtime.devices import Placement
from jaxsvm._runtime.isolation import isolated
from jaxsvm._runtime.progress import Progress
from jaxsvm._train.settings import Settings

FIGURES = ("score", "score_std", "train_score", "gap", "converged")
CHECKPOINTS = 8
"""A search with a checkpoint saves at least so many times, if it has so many points."""


@dataclass(frozen=True, eq=False)
class Search:
    """What `grid_search` found.

    Attributes:
        best_params: The grid point with the best score; the first, if several share it.
        best_score: Its held-out score: the mean over the folds. If a fold cannot define it, it is
            that of the pooled predictions, or for a ranking score the mean over the other folds.
        best_model: Its model, trained on all rows.
        results: Columns with one entry for each point, as `pandas.DataFrame` takes them: the
            grid's keys, `score`, `score_std`, `train_score`, `gap` (the largest over the folds)
            and `converged`, then each of several scores under its name. A point that gave no model
            has NaN for its scores and gap.
        fold_scores: The held-out scores, shape (points, folds); NaN where one is undefined.
        best_index: The best point's place in `results`.
        out_of_fold: The best point's held-out `decision_function` for each row, or for each row of
            the validation set. It is the mean for a row that several folds hold out, and NaN for
            one that none does or that has no weight.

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
    out_of_fold: np.ndarray

    def table(self) -> str:
        """Return the results as aligned text, with a star on the best row."""
        names = list(self.results)
        layouts = dict.fromkeys(names[names.index("score") :], ".4f") | {"gap": ".1e"}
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
    scale: str | None = None,
    probability: bool = False,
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
        scoring: One of scikit-learn's names, by default "accuracy" or for regression "r2"; a scorer
            of (estimator, X, y); a metric of (y_true, y_predicted), which gets decision values if
            it calls them `y_score` or `pred_decision`; or a list or dict of these, of which the
            first decides. Higher is better. A score that takes `sample_weight` is given it. With
            more than two classes, "f1" and "roc_auc" are means of each class against the rest.
        groups: The group of each row, for a splitter that needs it.
        checkpoint: A folder that records finished work, so that the same call resumes.
        scale: As for `fit`. Each fold learns its own, and its own `gamma="scale"`.
        probability: Whether to calibrate the best model, and those that your own scorer gets. A
            score of probabilities implies it. Each fold is calibrated within its training rows.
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
    placement = Placement.choose(devices, memory, X)
    candidates, data = prepare(X, y, sample_weight, points, keywords, scale, probability, placement)
    task = candidates[0].task
    evaluator = Evaluator.prepare(
        data, X, y, task, cv, validation, groups, scoring, placement.across_hosts
    )
    if len(points) > 1:
        evaluator.deciding.warn_if_loss()
    names = list(evaluator.scores) if is_several(scoring) else []
    if taken := [name for name in names if name in (*keys, *FIGURES)]:
        raise ValueError(f"the results have a column {taken[0]!r} already: rename that score")
    probability = bool(probability) or evaluator.needs_probabilities
    calibrated = evaluator.calibrates(probability)

    with Progress(len(points) * len(evaluator.folds) + (validation is None), progress) as bar:
        record = None
        if checkpoint is not None:
            others, held_out = [scale, calibrated], evaluator.identity()
            record = Checkpoint.open(checkpoint, data, candidates, others, held_out, scoring)
            if placement.across_hosts:
                record.agree()
        fitter = Fitter(data, placement, bar, scale, groups, record.trainer if record else None)
        schedule = Schedule(fitter, [Trial(evaluator.folds)], calibrated)
        sweep = _Sweep(schedule, candidates, evaluator, bar)
        figures, best, reason = sweep.run(record)
        scores, deviations = evaluator.summary(figures)
        if np.isnan(scores).all():
            raise ValueError(f"no point of the grid gave a score: {reason}")
        winner = int(np.nanargmax(scores))
        if best is None or best.point != winner:  # as after a checkpoint
            with bar.part(0):
                (best,) = sweep.evaluate([winner])
        if best.model and calibrated == probability:
            model = best.model()
            warn_if_constant(best.constant, model.loss, "the best model")
            warn_if_flat(model.calibration, data.targets)
        else:
            fits = fitter.fit(candidates[winner], probability)
            if why := fits.failures[0]:
                raise ValueError(f"the best point, {points[winner]}, fails on all rows: {why}")
            model = fits.model(0)

    by_fold = figures[:, :-1]
    gaps, fold_scores = by_fold[..., GAP].max(axis=1), by_fold[..., SCORE]
    converged, gaps = gaps <= [settings.tol for settings in candidates], abs(gaps)
    if not model.converged:
        warn_unproven(candidates[winner], model.gap, "the best model")
    elif short := np.sum(~converged & ~np.isnan(gaps)):
        worst = int(np.nanargmax(np.where(converged, 0, gaps)))
        which = f"{short} of {len(points)} points did not converge; the worst, {points[worst]},"
        warn_unproven(candidates[worst], gaps[worst], which)
    results = {key: column([point.get(key) for point in points]) for key in keys}
    train_scores = by_fold[..., TRAIN_SCORE].mean(axis=1)
    results |= zip(FIGURES, (scores, deviations, train_scores, gaps, converged), strict=True)
    results |= {name: evaluator.summary(figures, index)[0] for index, name in enumerate(names)}
    return Search(
        best_params=points[winner],
        best_score=float(scores[winner]),
        best_model=model,
        results=results,
        fold_scores=fold_scores,
        best_index=winner,
        out_of_fold=evaluator.out_of_fold(best),
    )


@dataclass(frozen=True)
class _Sweep:
    """Trains and scores the points of a grid."""

    schedule: Schedule
    candidates: list[Settings]
    evaluator: Evaluator
    progress: Progress

    def run(self, record: Checkpoint | None) -> tuple[np.ndarray, Evaluation | None, str]:
        """Train and score every point on every fold.

        Returns:
            Each point's figures; the best evaluation that is at hand; and why a score was missing.
        """
        evaluator, points = self.evaluator, range(len(self.candidates))
        figures = np.array([evaluator.blank(point).figures for point in points])
        leaders: list[Evaluation] = []
        reason = "the scores are NaN"
        most = max(len(points) // CHECKPOINTS, 1) if record else len(points)
        for chunk in self.schedule.chunks(self.candidates, most):
            if record and (saved := record.load(chunk)) is not None:
                figures[chunk] = saved
                self.progress.add(len(chunk) * len(evaluator.folds))
                continue
            evaluations = self.evaluate(chunk)
            figures[chunk] = [one.figures for one in evaluations]
            reason = next((one.reason for one in evaluations if one.reason), reason)
            leaders = sorted(leaders + evaluations, key=lambda one: one.point)
            leaders = [self._best_of(leaders)]
            leaders[0].build_model()
            del evaluations  # their models would stay in memory through the next chunk
            if record:
                record.save(chunk, figures[chunk])
        return figures, leaders[0] if leaders else None, reason

    def _best_of(self, evaluations: list[Evaluation]) -> Evaluation:
        try:
            scores, _ = self.evaluator.summary(np.array([one.figures for one in evaluations]))
        except UndefinedScoreError:  # a later point may yet define it
            return evaluations[0]
        return evaluations[np.nan_to_num(scores, nan=-np.inf).argmax()]

    def evaluate(self, chunk: list[int]) -> list[Evaluation]:
        """Train and score the points of one chunk."""
        evaluations = [self.evaluator.blank(point) for point in chunk]
        for splits, fits in self.schedule.train([self.candidates[point] for point in chunk]):
            if isinstance(fits, KernelError):
                for one in evaluations:
                    one.reason = str(fits)
            else:
                self.evaluator.add([(one, fold) for _, fold in splits for one in evaluations], fits)
            del fits  # or it would stay in memory through the next batch
        return evaluations
