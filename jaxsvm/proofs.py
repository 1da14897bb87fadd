"""Prove finished lanes in float64, once each and several at a time."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsvm.blocks import rounded_up
from jaxsvm.certificate import feasible, prove
from jaxsvm.features import Dense
from jaxsvm.hosts import fetch
from jaxsvm.lanes import Lane, Result
from jaxsvm.problem import Problem, Solution
from jaxsvm.pytrees import NOTHING
from jaxsvm.solvers.certified import Certified
from jaxsvm.solvers.descent import Descent
from jaxsvm.solvers.stages import Stage
from jaxsvm.spaces import KernelSpace
from jaxsvm.task import Task

MOST_LANES = 64


def prove_lanes(task: Task, lanes: Sequence[Lane], results: Sequence[Result]) -> list[Result]:
    """Return the results with float64 certificates."""
    space, (outputs, constraints) = task.space, lanes[0].loss.shape
    kernel = isinstance(space, KernelSpace) and space.kernel.kind != "linear"
    function = _as_found if isinstance(lanes[0].solver, Descent) else _polished
    if space.dual and not kernel:
        function = _through_weights
    with task.scope(Stage(True)) as placement:
        if kernel:
            features, magnitudes = Dense(np.zeros((len(task.y), 0))), space.kernel_magnitudes()
        else:
            features, magnitudes = space.exact(placement)
        problem = Problem(
            features if not kernel else placement.put(features, row_axis=0),
            *(placement.put(one.astype(float), one.ndim - 1) for one in (task.y, task.weights)),
            NOTHING,
            NOTHING,
            placement.put(replace(magnitudes, level=np.float64(task.level))),
            task.intercept,
        )
        room = placement.lane_memory(0) / (
            100 * (constraints * len(task.y) + outputs * space.width)
        )
        each = -(-len(lanes) // placement.lane_shares)
        width = rounded_up(int(np.clip(room, 1, min(each, MOST_LANES))), 1) * placement.lane_shares
        proven = []
        for start in range(0, len(lanes), width):
            chosen = np.resize(np.arange(start, min(start + width, len(lanes))), width)
            stacked = _stack([replace(lanes[i], solver=Certified(0.0)) for i in chosen])
            found = [_model(results[i].solution, features.shape[1]) for i in chosen]
            cells = placement.put_lanes((stacked, _stack(found)))
            products = None
            if kernel:
                own = fetch(placement.over_lanes(_coefficients, True)(problem, cells))
                flat = own.reshape(width * outputs, -1)
                used = np.flatnonzero(flat.any(axis=0))
                products = space.product(used, flat[:, used], np.dtype(float)).reshape(own.shape)
            call = placement.over_lanes(function, width * len(task.y) < 2**16)
            solved = fetch(call(problem, (*cells, placement.put_lanes(products))))
            proven += [[part[i] for part in vars(solved).values()] for i in range(width)]
    return [_adopt(one, Solution(*parts)) for one, parts in zip(results, proven, strict=False)]


def _adopt(result: Result, proven: Solution) -> Result:
    """Take over a proof. What is only kept for warm starts and scoring stays in its precision."""
    found = result.solution
    if np.isnan(found.gap):
        return result
    scores = proven.scores.astype(found.scores.dtype)
    return replace(result, solution=replace(proven, multipliers=found.multipliers, scores=scores))


def _model(found: Solution, width: int) -> Solution:
    weights = (
        found.weights if found.weights.shape[1] == width else np.zeros((len(found.bias), width))
    )
    return Solution(weights, found.bias, found.multipliers, *[None] * 6)


def _stack(trees: Sequence[Any]) -> Any:
    return jax.tree.map(
        lambda *leaves: np.array(leaves, np.int32 if isinstance(leaves[0], int) else float), *trees
    )


def _coefficients(shared: Problem, cell: tuple[Lane, Solution]) -> Array:
    problem = cell[0].problem(shared)
    return problem.coefficients(feasible(problem, cell[1].multipliers))


def _polished(shared: Problem, cell: tuple[Lane, Solution, Array | None]) -> Solution:
    return prove(cell[0].problem(shared), *cell[1:], polish=True)


def _as_found(shared: Problem, cell: tuple[Lane, Solution, None]) -> Solution:
    return prove(cell[0].problem(shared), *cell[1:], polish=False)


@jax.default_matmul_precision("highest")
def _through_weights(shared: Problem, cell: tuple[Lane, Solution, None]) -> Solution:
    """Prove a linear model that was solved through its inner products."""
    weights = shared.features.adjoint(_coefficients(shared, cell[:2]))
    return _polished(shared, (cell[0], replace(cell[1], weights=weights), None))
