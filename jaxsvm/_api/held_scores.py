"""Score models whose raw scores lie on an accelerator, so that only the figures come down."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm._api.scoring import Outcome
from jaxsvm._core.multiclass import choose, decide
from jaxsvm._data.padding import padded, with_zeros
from jaxsvm._runtime.programs import compiled
from jaxsvm._train.held import Held, in_order, put_beside, values_of
from jaxsvm._train.trained import Trained

ROW_SECONDS = 1e-8
"""What a row adds to the time that scoring a batch takes."""


def measure(
    trained: Trained,
    y: np.ndarray,
    weights: Mapping[int, np.ndarray],
    folds: Sequence[int],
    formulas: tuple[Any, ...],
) -> np.ndarray:
    """Return scores of shape (runs, sides, formulas). A run whose raw scores overflow gets NaN.

    Args:
        trained: Runs whose `scores` are `Held`.
        y: Class numbers, targets, or ±1 for one class.
        weights: For each fold, those of the rows on each side of it, shape (sides, rows).
        folds: The fold of each run.
        formulas: Each is a `Score.formula`.
    """
    held, one_class = trained.scores, trained.settings[0].task == "one_class"
    assert isinstance(held, Held)
    form, size = (trained.multiclass, trained.classes, one_class), padded(len(y), ROW_SECONDS)
    with jax.enable_x64(True):
        # Rows without weight pad the tables.
        tables = jax.tree.map(partial(with_zeros, size=size), (held.columns, y, weights))
        columns, truth, sides = put_beside(held.blocks, tables)
        figures = [
            _measure([*blocks], columns, level, truth, sides[fold], formulas=formulas, form=form)
            for blocks, level, fold in zip(held.blocks, held.levels, folds, strict=True)
        ]
        return np.array(jax.device_get(figures))


def later_decisions(trained: Trained, run: int, rows: np.ndarray) -> Callable[[], np.ndarray]:
    """Return what fetches a run's decision values on some rows. It keeps no other run alive."""
    assert trained.scores is not None
    own, form = trained.scores[[run]], (trained.multiclass, trained.classes)
    return lambda: decide(values_of(own, 0).take(rows, axis=1), *form)


@compiled
@jax.default_matmul_precision("highest")
def _measure(
    blocks: list[Array],
    columns: Array,
    level: Array,
    y: Any,
    sides: Array,
    *,
    formulas: tuple[Callable[[Outcome], Any], ...],
    form: tuple[str | None, int, bool],
) -> Array:
    multiclass, count, one_class = form
    outputs = in_order(jnp.concatenate(blocks, dtype=float), columns, level)
    decisions, classes = decide(outputs, multiclass, count), np.arange(count)
    predicted = choose(decisions, classes, one_class)
    outcomes = [Outcome(y, predicted, decisions, weight, classes) for weight in sides]  # type: ignore[arg-type]
    figures = jnp.array([[formula(outcome) for formula in formulas] for outcome in outcomes])
    return jnp.where(jnp.isfinite(outputs).all(), figures, jnp.nan)
