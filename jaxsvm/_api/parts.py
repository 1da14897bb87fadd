"""Regroup trained runs: give each a part for every target, or keep only some runs."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxsvm._train.results import widened
from jaxsvm._train.trained import Trained
from jaxsvm._train.trainer import Runs, Trainer

_BY_PART = "weights", "bias", "coefficients", "scores", "objectives", "gaps", "double"
"""The arrays of `Trained` whose axes begin with the runs, and their parts or outputs."""


class _ByTarget(Trained):
    """Models with a part for each target. As with one-vs-rest, each output is a decision."""

    @property
    def multiclass(self) -> str:
        return "ovr"


def train_on_targets(trainer: Trainer, runs: Runs, y: np.ndarray, models: int) -> Trained:
    """Train a part for each column of y. After the first so many runs, keep only their scores."""
    count, targets = len(runs.settings), y.shape[1]
    settings = [one for one in runs.settings for _ in range(targets)]
    folds, vectors = np.repeat(runs.folds, targets), np.tile(np.arange(targets), count)
    trained = trainer.train(Runs(settings, runs.weights, folds, np.ascontiguousarray(y.T), vectors))
    fields: dict[str, Any] = {"settings": list(runs.settings), "y": trained.y[::targets].copy()}
    for name, part in _parts(trained):
        array = np.asarray(part)
        fields[name] = array.reshape(count, targets, *array.shape[2:])
        if name in ("weights", "coefficients") and models < count:
            fields[name] = fields[name][:models].copy()
    if trained.largest_nu is not None:
        fields["largest_nu"] = trained.largest_nu.reshape(count, targets).min(axis=1)
    return _ByTarget(**vars(trained) | fields)


def joined(batches: list[Trained]) -> Trained:
    """Join the parts of the same runs."""
    first, steps = batches[0], max(one.histories.shape[1] for one in batches)
    if len(batches) == 1:
        return first
    fields: dict[str, Any] = {
        name: np.concatenate([getattr(one, name) for one in batches], axis=1)
        for name, _ in _parts(first)
    }
    histories = [widened(one.histories, steps).reshape(*one.gaps.shape, steps) for one in batches]
    fields["histories"] = np.concatenate(histories, axis=1).reshape(fields["gaps"].size, steps)
    if first.largest_nu is not None:
        fields["largest_nu"] = np.min([one.largest_nu for one in batches], axis=0)
    return replace(first, plans=[plan for one in batches for plan in one.plans], **fields)


def first_runs(trained: Trained, count: int) -> Trained:
    """Return the first so many runs."""
    arrays: dict[str, Any] = {name: one[:count] for name, one in _parts(trained)}
    histories = trained.histories[: count * trained.gaps.shape[1]]
    return replace(trained, settings=trained.settings[:count], histories=histories, **arrays)


def _parts(trained: Trained) -> list[tuple[str, np.ndarray]]:
    return [(name, one) for name in _BY_PART if (one := getattr(trained, name)) is not None]
