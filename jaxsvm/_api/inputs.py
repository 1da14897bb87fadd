"""Check the data and the settings of a call together, before anything is compiled."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np

from jaxsvm._api.scaling import check_scale, shiftable
from jaxsvm._data.validation import Data, check_data, check_discrete
from jaxsvm._runtime.devices import Placement
from jaxsvm._train.settings import Settings, check_effective


def prepare(
    X: Any,
    y: Any,
    sample_weight: Any,
    points: list[dict[str, Any]],
    keywords: dict[str, Any],
    scale: str | None,
    probability: bool,
    placement: Placement,
) -> tuple[list[Settings], Data]:
    """Return the settings of each point, and the data."""
    keys = list(dict.fromkeys(key for point in points for key in point))
    if twice := [key for key in keys if key in keywords]:
        raise ValueError(f"{twice[0]!r} is both a key of the grid and a keyword: give it once")
    candidates = [Settings().change(keywords | point) for point in points]
    if len({settings.task for settings in candidates}) > 1:
        raise ValueError("the grid mixes losses for different tasks, whose scores do not compare")
    check_scale(scale, candidates)
    _check_probability(probability, candidates)
    task, near = candidates[0].task, rows_placement(candidates, placement)
    data = check_data(X, y, sample_weight, task, placement.across_hosts, many=True, near=near)
    if "loss" not in [*keys, *keywords]:
        check_discrete(data.classes[data.y])
    for settings in candidates:
        settings.check(len(data.classes))
    check_effective(keywords, candidates, len(data.classes), keys)
    return candidates, replace(data, X=shiftable(data.X, candidates)) if scale else data


def rows_placement(among: Iterable[Settings], placement: Placement) -> Placement | None:
    """Return the devices that may hold X. A precomputed kernel stays on the host."""
    return None if any(settings.kernel == "precomputed" for settings in among) else placement


def _check_probability(probability: object, among: Iterable[Settings]) -> None:
    """Refuse a `probability` that is no truth value, or that these models cannot give."""
    if not isinstance(probability, bool | np.bool_ | None):
        raise ValueError(f"probability must be True or False, not {probability!r}")
    for settings in among if probability else ():
        if settings.task != "classification":
            raise ValueError(f"probability=True is for classifiers, not loss={settings.loss!r}")
