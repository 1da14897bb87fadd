"""Train and score a whole grid of models."""

import itertools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from jax.sharding import Mesh

from jaxsvm.blocks import Matrix
from jaxsvm.checkpoints import Checkpoint
from jaxsvm.decisions import choose, decide
from jaxsvm.folds import make_folds
from jaxsvm.inputs import Data, check_data, check_like, check_truth
from jaxsvm.model import Model
from jaxsvm.placement import Placement
from jaxsvm.progress import Progress
from jaxsvm.scoring import Outcome, Scoring, scorer
from jaxsvm.settings import Settings, check_effective
from jaxsvm.training import Trained, Trainer
from jaxsvm.verdicts import failure, warn_unproven

Grid = Mapping[str, Iterable[Any]] | Sequence[Mapping[str, Iterable[Any]]]

MOST_POINTS = 1_000_000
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
        {'C': 10}
    """
    points = _points(grid)
    keys = list(dict.fromkeys(key for point in points for key in point))
    base = Settings().change(keywords)
    if twice := [key for key in keys if key in keywords]:
        raise ValueError(f"{twice[0]!r} is both a key of the grid and a keyword: give it once")
    candidates = [base.change(point) for point in points]
    if len({settings.task for settings in candidates}) > 1:
        raise ValueError("the grid mixes losses for different tasks, whose scores do not compare")
    data = check_data(X, y, sample_weight, candidates[0].task)
    check_effective([*keys, *base.departures()], candidates, len(data.classes))
    for settings in candidates:
        settings.check(len(data.classes))
    judge = _Judge.prepare(data, y, candidates[0].task, cv, validation, groups, scoring)
    placement = Placement.choose(devices, memory, data.X)
    record = Checkpoint.open(checkpoint, data, candidates, judge.identity(), scoring)

    folds = len(judge.held_out)
    figures = np.full((len(points), folds, 3), np.nan)  # score, training score, gap
    best: tuple[float, Trained] | None = None
    worst: Trained | None = None
    with Progress(len(points) * folds + (validation is None), progress) as bar:
        kernels = len({(str(s.gamma), s.degree, s.coef0) for s in candidates})
        trainer = Trainer(data, judge.weights, placement, bar, many_kernels=kernels > 1)
        for chunk in _chunks(trainer, candidates, folds, placement, record is not None):
            if record and (saved := record.load(chunk)) is not None:
                figures[chunk] = saved
                bar.add(len(chunk) * folds)
                continue
            cells = list(itertools.product(chunk, range(folds)))
            trained = trainer.train([(candidates[i], fold) for i, fold in cells], True, judge.X)
            for (index, fold), one in zip(cells, trained, strict=True):
                if failure(one) is None:
                    figures[index, fold] = *judge.scores(one, fold), one.gap
                    worst = (
                        one if not one.converged and (not worst or one.gap > worst.gap) else worst
                    )
                if validation is not None and figures[index, 0, 0] > (best[0] if best else -np.inf):
                    best = figures[index, 0, 0], one
            reason = failure(trained[0])
            if record:
                record.save(chunk, figures[chunk])
        scores = figures[..., 0].mean(axis=1)
        if np.isnan(scores).all():
            raise ValueError(
                f"no point of the grid gave a score: {locals().get('reason') or 'NaN'}"
            )
        winner = int(np.nanargmax(scores))
        if best and best[1].settings is candidates[winner]:
            final = best[1]
        else:
            (final,) = trainer.train([(candidates[winner], len(judge.weights) - 1)])
    if reason := failure(final):
        raise ValueError(f"the best point, {points[winner]}, fails on all rows: {reason}")

    gaps = figures[..., 2].max(axis=1)
    converged = gaps <= [settings.tol for settings in candidates]
    if not final.converged:
        warn_unproven(final, "the best model")
    elif worst:
        warn_unproven(worst, f"{np.sum(~converged)} of {len(points)} points did not converge; one")
    results = {key: _column([point.get(key) for point in points]) for key in keys}
    results |= {"score": scores, "score_std": figures[..., 0].std(axis=1)}
    results |= {"train_score": figures[..., 1].mean(axis=1), "gap": gaps, "converged": converged}
    model = trainer.model(final)
    return Search(points[winner], float(scores[winner]), model, results, figures[..., 0], winner)


@dataclass(frozen=True)
class _Judge:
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
        cls, data: Data, y: Any, task: str, cv: Any, validation: Any, groups: Any, scoring: Scoring
    ) -> "_Judge":
        score = scorer(scoring, task == "regression")
        classes = np.array([-1, 1]) if task == "one_class" else data.classes
        if task != "one_class":
            y = classes[data.y] if len(classes) else data.y
        elif y is not None or validation is None:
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
        decisions = [self._decisions(trained, outputs) for outputs in trained.outputs if outputs]
        rows, used = self.held_out[fold], np.flatnonzero(self.weights[fold])
        weight = self.data.weight[rows] if self.X is None else np.ones(len(rows))
        held_out = self._score(self.y_held_out[rows], decisions[-1][rows], weight)
        if self.y is None:
            return held_out, np.nan
        return held_out, self._score(self.y[used], decisions[0][used], self.weights[fold, used])

    def _decisions(self, trained: Trained, outputs: list[np.ndarray]) -> np.ndarray:
        classes = len(self.data.classes)
        return decide(np.concatenate(outputs).T, trained.settings.strategy(classes), classes)

    def _score(self, y: np.ndarray, decisions: np.ndarray, weight: np.ndarray) -> float:
        one_class = self.task == "one_class"
        classes = np.array([-1, 1]) if one_class else self.data.classes
        return self.score(
            Outcome(y, choose(decisions, classes, one_class), decisions, weight, classes)
        )


def _points(grid: Grid) -> list[dict[str, Any]]:
    grids = [grid] if isinstance(grid, Mapping) else grid
    if (
        not isinstance(grids, Sequence)
        or not grids
        or not all(isinstance(g, Mapping) and g for g in grids)
    ):
        raise ValueError(
            "the grid is empty or no dict: give lists of values, such as {'C': [0.1, 1]}"
        )
    points = []
    for one in grids:
        lists = [_values(key, values) for key, values in one.items()]
        if (size := len(points) + math.prod(map(len, lists))) > MOST_POINTS:
            raise ValueError(f"the grid has {size:,} points, and the limit is {MOST_POINTS:,}")
        points += [dict(zip(one, values, strict=True)) for values in itertools.product(*lists)]
    return points


def _values(key: str, values: Any) -> list[Any]:
    values = values.tolist() if hasattr(values, "tolist") else values
    listed = isinstance(values, Iterable) and not isinstance(values, str | Mapping)
    if not listed or not (values := list(values)):
        raise ValueError(f"the grid's {key!r} must be a list of values that is not empty")
    mixed = any(isinstance(value, float) for value in values)
    return [float(value) if mixed and type(value) is int else value for value in values]


def _column(values: list[Any]) -> np.ndarray:
    plain = all(isinstance(v, int | float | np.number) for v in values) or all(
        isinstance(v, str) for v in values
    )
    return np.array(values) if plain else np.fromiter(values, object, len(values))


def _chunks(
    trainer: Trainer, candidates: list[Settings], folds: int, placement: Placement, resumable: bool
) -> Iterator[list[int]]:
    """Yield the points in batches that share a program, and whose results fit in memory together."""
    alike: dict[Any, list[int]] = {}
    for index, settings in enumerate(candidates):
        alike.setdefault(trainer.structure(settings), []).append(index)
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
