"""Kernel problems too large for one matrix, solved a few thousand rows at a time.

Each round frees the rows that matter most, holds the other multipliers still, and runs the usual
solver on that smaller problem. The scores of all rows are kept up to date with the true kernel,
and the certificate is theirs.
"""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm._core.certificate import estimate
from jaxsvm._core.intercept import best_shift
from jaxsvm._core.loss import OneClass
from jaxsvm._core.operators import Known
from jaxsvm._core.problem import Frozen, Solution
from jaxsvm._core.pytrees import cast, index
from jaxsvm._core.sides import filled
from jaxsvm._data.kernel_cache import KernelCache, Scores
from jaxsvm._data.padding import with_zeros
from jaxsvm._runtime.programs import compiled
from jaxsvm._runtime.progress import Progress
from jaxsvm._solvers.cells import Cell, Shared
from jaxsvm._solvers.certified import AIM
from jaxsvm._train import pool
from jaxsvm._train.batch import Batch
from jaxsvm._train.fallback import solve_in_stages
from jaxsvm._train.paths import Queue, carried_over, path_numbers
from jaxsvm._train.plan import WORKING_SET, Stage, make_plan
from jaxsvm._train.results import Results

PATIENCE = 8
"""The rounds that may pass without progress, besides those that it takes to see every row."""
SHRINKING = 3.0
"""A row is left behind if its slope would keep its sign through so many rounds like the last."""


def run(batch: Batch, stage: Stage, cells: Cell, earlier: Solution, progress: Progress) -> Results:
    """Solve cells one after another, each from its earlier solution or from a neighbour's."""
    paths, dataset = path_numbers(cells), batch.dataset
    solved = Results.blank(len(paths), batch.plan.shape, stage.dtype).solution
    queue = Queue(cells, paths, np.arange(len(paths)), earlier, solved, rising=True)
    with batch.scope(stage.double) as placement:
        costly = isinstance(dataset.kernel.kind, str) and dataset.kernel.kind != "precomputed"
        cache = KernelCache(
            dataset, batch.rows[batch.real], stage.dtype, costly * batch.plan.cache_bytes
        )
        sizes, unknown = dataset.kernel_magnitudes(batch.rows), Known(np.zeros(1, stage.dtype))  # type: ignore[arg-type]
        shared = jax.device_put(batch.shared(unknown, sizes, stage.dtype, placement))
        histories = [np.zeros(0)] * len(paths)
        number: int | None = queue.first(1)[0]
        while number is not None:
            cell = index(cells, number)
            found = queue.warm_start(number)
            start = carried_over(*found, cell.loss) if found else _first_point(batch, cell)
            best, histories[number] = _solve(batch, stage, shared, cache, cell, start, progress)
            progress.add(best.gap <= cell.tol)
            number = queue.finish(number, best)
    return Results.of(solved, histories, stage.double)


def _first_point(batch: Batch, cell: Any) -> Any:
    """Return zeros, or for a one-class model a random share nu of the rows: its sum is fixed."""
    start = index(Results.blank(1, batch.plan.shape, np.float64).solution, 0)
    if isinstance(cell.loss, OneClass):
        weight = batch.labels.weights[cell.fold]
        order = np.random.default_rng(0).permutation(len(weight))
        start.multipliers[0, order] = np.cumsum(weight[order]) <= cell.loss.intercept_slope(weight)
    return start


def _solve(
    batch: Batch,
    stage: Stage,
    shared: Shared,
    cache: KernelCache,
    cell: Any,
    start: Any,
    progress: Progress,
) -> tuple[Any, np.ndarray]:
    """Return one cell's best solution, and its history."""
    dtype, random, own = (
        stage.dtype,
        np.random.default_rng(0),
        jax.device_put(cast(cell, stage.dtype)),
    )
    multipliers, bias = start.multipliers.astype(dtype), start.bias.astype(dtype)
    scores, best, record, idle = Scores(cache, len(bias)), None, np.inf, 0
    history: list[float] = []
    while True:
        multipliers, coefficients, slope = jax.device_get(_feasible(shared, own, multipliers))
        moved = scores.follow(coefficients[:, : cache.count], bias)  # the other rows only pad
        products = with_zeros(scores.values - bias[:, None], len(batch.rows))
        known = replace(shared, operator=Known(products.astype(dtype)))  # type: ignore[arg-type]
        found, bias, violations, free = jax.device_get(_assess(known, own, bias, multipliers))

        gap, size = float(found.gap), batch.plan.working_rows(free.sum())
        record, idle = (gap, 0) if gap < 0.7 * record else (record, idle + 1)
        patience = PATIENCE + cache.count / min(size, WORKING_SET) * (1 if gap < 0.1 else 4)
        stuck = idle >= patience or (multipliers.any() and found.precision_limited(cell.tol))
        ended = stuck or not gap > AIM * cell.tol or len(history) + 1 >= cell.max_iter
        if scores.active is not None and (ended or idle > 2 or size > len(scores.active)):
            scores.unshrink()
            record = np.inf if idle < patience else record
            continue
        history.append(found.objective * cell.unit)
        if scores.active is None and (best is None or not best.gap < found.gap):
            best = found
        if ended:
            return best, np.array(history)
        progress.add(0, gap)

        if scores.active is not None:
            violations = np.where(np.isin(np.arange(len(free)), scores.active), violations, -np.inf)
        elif moved and not cache.room:  # kept columns make all rows cheap anyway
            active = np.flatnonzero(violations > -SHRINKING * moved)
            if size <= len(active) < cache.count / 2:
                scores.shrink(active)
        rows = _choose(violations, free, size, random)
        level = found.objective
        level = level if np.isfinite(level) and not cell.loss.homogeneous else found.dual
        imbalance = coefficients.sum(axis=1, dtype=np.float64) - slope
        frozen = Frozen(multipliers[:, rows], products[:, rows], imbalance, level)  # type: ignore[arg-type]
        goal = float(np.clip(gap / 200, 0.4 * cell.tol, max(cell.tol, 0.002)))
        easier = replace(cell, tol=np.float64(goal), max_iter=np.float64(np.inf))
        solved = _solve_part(batch, stage, rows, frozen, easier, bias, found.rho, progress.unseen())
        if np.isnan(solved.gap):  # as where the kernel is not positive semidefinite
            return replace(found, gap=np.nan), np.array(history)
        idle += PATIENCE * (solved.gap > 10 * goal)  # more rounds would stall in the same way
        multipliers, bias = multipliers.copy(), solved.bias.astype(dtype)
        multipliers[:, rows] = solved.multipliers


def _solve_part(
    batch: Batch,
    stage: Stage,
    rows: np.ndarray,
    frozen: Any,
    cell: Cell,
    bias: np.ndarray,
    rho: np.ndarray | None,
    progress: Progress,
) -> Any:
    """Solve one cell on a working set, in the precision of the stage."""
    job = replace(
        batch.plan.job, rows=len(rows), cells=1, paths=1, loss=cell.loss, working_set=True
    )
    plan = make_plan(job, batch.plan.placement, stage.double)
    real = np.ones(len(rows), bool)
    part = Batch(batch.dataset, plan, batch.rows[rows], real, batch.labels.of(rows, real), frozen)
    results = Results.blank(1, plan.shape, stage.dtype)
    start = {
        "bias": bias,
        "rho": rho,
        "multipliers": frozen.multipliers,
        "scores": frozen.scores + bias[:, None],
    }
    results.solution = replace(results.solution, **index(start, None), gap=np.full(1, -np.inf))
    stages = [one for one in plan.stages if one.double == stage.double] or plan.stages
    solve_in_stages(pool.run, part, index(cell, None), results, progress, stages)
    return index(results.solution, 0)


@compiled
def _feasible(shared: Shared, cell: Cell, multipliers: Array) -> tuple[Array, Array, Array]:
    """Return feasible multipliers, their coefficients, and the slope in the intercept."""
    problem = cell.problem(shared)
    multipliers = problem.loss.project(multipliers)
    multipliers = filled(problem, multipliers) if problem.loss.has_rho else multipliers
    return multipliers, problem.coefficients(multipliers), jnp.asarray(problem.intercept_slope())


@compiled
def _assess(shared: Shared, cell: Cell, bias: Array, multipliers: Array) -> Any:
    """Return the solution, its intercept, and each row's KKT violation and whether it is free."""
    problem, loss = cell.problem(shared), cell.loss
    products = problem.operator.inner(multipliers)
    if isinstance(loss, OneClass):  # a one-class intercept starts far from its range
        bias += best_shift(problem, products + bias[:, None])
    found = estimate(problem, None, bias, multipliers, products + bias[:, None])
    if loss.has_rho:
        problem, bias = replace(problem, rho=found.rho), found.bias
    slope = problem.violations(products + bias[:, None]) - loss.softness * multipliers
    # A multiplier that a small step along its slope leaves in place is content; the further its
    # slope is from changing sign, the less it matters.
    step = 1e-2 * jnp.where(multipliers.max() > 0, multipliers.max(), 1)
    nudged = (loss.project(multipliers + way * step * jnp.sign(slope)) for way in (1, -1))
    moves, returns = (jnp.abs(one - multipliers) > 1e-4 * step for one in nudged)
    violations = jnp.where(moves, jnp.abs(slope), jnp.where(returns, -jnp.abs(slope), -jnp.inf))
    present = problem.weight > 0
    free = (moves & returns).any(axis=0) & present
    return found, bias, jnp.where(present, violations.max(axis=0), -jnp.inf), free


def _choose(
    violations: np.ndarray, free: np.ndarray, size: int, random: np.random.Generator
) -> np.ndarray:
    """Take the free rows, then those that violate the KKT conditions, then those nearest to it."""
    # A fair sample of the violators pulls the model the right way; the worst are outliers.
    rank = np.where(violations > 0, random.random(len(violations)), violations)
    # The violators may all pull one way, and then only move against some that are content.
    content = np.flatnonzero(violations <= 0)
    content = random.permutation(content)  # so that ties fall at random
    content = content[_largest(violations[content], size // 16)]
    rank[content] = 2
    kept = np.flatnonzero(free)
    rank[kept[_largest(violations[kept], size * 3 // 4)]] = np.inf
    return np.sort(_largest(rank, size))


def _largest(values: np.ndarray, count: int) -> np.ndarray:
    return (
        np.argpartition(-values, count)[:count] if count < len(values) else np.arange(len(values))
    )
