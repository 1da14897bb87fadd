"""Regroup trained runs: give each a part for every target, or keep only some runs."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from jaxsvm._train.results import widened
from jaxsvm._train.trained import Trained
from jaxsvm._train.trainer import Runs, Trainer

_BY_OUTPUT = "weights", "bias", "coefficients", "scores"
_BY_PART = *_BY_OUTPUT, "objectives", "gaps", "double", "cancels", "constant"
"""The arrays of `Trained` whose axes begin with the runs, and their parts or outputs."""


class _ByTarget(Trained):
    """Models with a part for each target. As with one-vs-rest, each output is a decision."""

    @property
    def multiclass(self) -> str:
        return "ovr"


def train_on_targets(
    trainer: Trainer,
    runs: Runs,
    y: np.ndarray,
    weights_for: Callable[[np.ndarray], np.ndarray] | None,
) -> Trained:
    """Train a part for each column of y, with the runs' weights or else those for that column."""
    count, targets = len(runs.settings), y.shape[1]
    settings = [one for one in runs.settings for _ in range(targets)]
    folds, vectors = np.repeat(runs.folds, targets), np.tile(np.arange(targets), count)
    weights = runs.weights
    if weights_for:
        weights, folds = np.concatenate([*map(weights_for, y.T)]), vectors * len(weights) + folds
    trained = trainer.train(Runs(settings, weights, folds, np.ascontiguousarray(y.T), vectors))
    fields: dict[str, Any] = {"settings": list(runs.settings), "y": trained.y[::targets].copy()}
    for name, part in _parts(trained):
        array = np.asarray(part)
        fields[name] = array.reshape(count, targets, *array.shape[2:])
    if trained.largest_nu is not None:
        fields["largest_nu"] = trained.largest_nu.reshape(count, targets).min(axis=1)
    return _ByTarget(**vars(trained) | fields)


def joined(batches: Iterable[Trained], targets: int) -> Trained:
    """Join the same runs on so many targets, holding one batch of them at a time.

    Scores are left out where weights give them again.
    """
    fields: dict[str, Any] = {"plans": []}
    histories, largest_nu, start = [], [], 0
    for batch in batches:
        runs, count = batch.gaps.shape
        if count == targets:
            return batch
        batch = batch if batch.weights is None else replace(batch, scores=None)
        for name, part in _parts(batch):
            if name not in fields:
                fields[name] = np.empty((runs, targets, *part.shape[2:]), part.dtype)
            fields[name][:, start : start + count] = part
        start += count
        fields["plans"] += batch.plans
        histories.append(batch.histories)
        largest_nu.append(batch.largest_nu)
    steps = max(one.shape[1] for one in histories)
    by_run = [widened(one, steps).reshape(runs, len(one) // runs, steps) for one in histories]
    fields["histories"] = np.concatenate(by_run, axis=1).reshape(runs * targets, steps)
    if batch.largest_nu is not None:
        fields["largest_nu"] = np.min(np.array(largest_nu), axis=0)
    return replace(batch, **fields)


def first_runs(trained: Trained, count: int) -> Trained:
    """Return the first so many runs."""
    arrays: dict[str, Any] = {name: one[:count] for name, one in _parts(trained)}
    histories = trained.histories[: count * trained.gaps.shape[1]]
    if trained.largest_nu is not None:
        arrays["largest_nu"] = trained.largest_nu[:count]
    return replace(trained, settings=trained.settings[:count], histories=histories, **arrays)


def _parts(trained: Trained) -> list[tuple[str, np.ndarray]]:
    return [(name, one) for name in _BY_PART if (one := getattr(trained, name)) is not None]
