"""A grid's points, and their columns in the results."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

Grid = Mapping[str, Iterable[Any]] | Sequence[Mapping[str, Iterable[Any]]]

MOST_POINTS = 1_000_000


def expand(grid: Grid) -> list[dict[str, Any]]:
    """Return every combination of values, with the last key varying fastest."""
    grids = [grid] if isinstance(grid, Mapping) else grid
    if (
        not isinstance(grids, Sequence)
        or not grids
        or not all(isinstance(g, Mapping) and g for g in grids)
    ):
        raise ValueError(
            "the grid is empty or no dict: give lists of values, such as {'C': [0.1, 1]}"
        )
    points: list[dict[str, Any]] = []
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


def column(values: list[Any]) -> np.ndarray:
    """Return one key's values as an array that keeps their types."""
    plain = all(isinstance(v, int | float | np.number) for v in values) or all(
        isinstance(v, str) for v in values
    )
    return np.array(values) if plain else np.fromiter(values, object, len(values))
