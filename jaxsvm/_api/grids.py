"""The default grid, a grid's points, and their columns in the results."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

Grid = Mapping[str, Iterable[Any]] | Sequence[Mapping[str, Iterable[Any]]]

MOST_POINTS = 1_000_000


def default_grid(kernel: Any, gamma: float, unit: float = 1.0) -> dict[str, list[float]]:
    """Return values of C, and of gamma for "rbf": powers of 2 around the data's own scale.

    Args:
        kernel: As for `fit`.
        gamma: One over a typical squared distance between rows, as `gamma="scale"` gives it.
        unit: The spread of regression targets.
    """
    if kernel == "linear":
        return {"C": _around(unit * gamma, range(-6, 9, 2))}
    grid = {"C": _around(unit, range(-2, 7, 2))}
    return grid | {"gamma": _around(gamma, range(-4, 3, 2))} if kernel == "rbf" else grid


def default_epsilon(spread: float) -> list[float]:
    """Return the power of 2 nearest to a tenth of the regression targets' spread."""
    return _around(spread / 10, range(1))


def _around(centre: float, powers: range) -> list[float]:
    return [2.0 ** (round(math.log2(centre)) + power) for power in powers]


def edges(results: Mapping[str, np.ndarray]) -> dict[str, str]:
    """Return "smaller" or "larger" for each open-ended key that scores best only at that end."""
    best, found = results["score"] == np.nanmax(results["score"]), {}
    for key in "C", "reg", "gamma":
        values = results.get(key, np.empty(0))
        if values.dtype.kind in "if" and len(set(values)) > 2:  # of two values, both are ends
            for side, end in ("smaller", values.min()), ("larger", values.max()):
                if np.isfinite(end) and (values[best] == end).all():
                    found[key] = side
    return found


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
