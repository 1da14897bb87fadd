"""Kernel problems too large for one matrix, solved a few thousand rows at a time.

Each round frees the rows that matter most, holds the other multipliers still, and runs the usual
solver on that smaller problem. The scores of all rows are kept up to date with the true kernel,
and the certificate is theirs.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm.attempts import climb, stages_for
from jaxsvm.blocks import rounded_up
from jaxsvm.certificate import certify
from jaxsvm.columns import Columns
from jaxsvm.features import Dense
from jaxsvm.intercepts import best_shift
from jaxsvm.lanes import Guesses, Lane, Queue, Result
from jaxsvm.margins import OneClass
from jaxsvm.problem import Frozen, Problem, Solution
from jaxsvm.programs import compiled
from jaxsvm.progress import Progress
from jaxsvm.solvers.base import blank
from jaxsvm.solvers.stages import Stage
from jaxsvm.spaces import KernelSpace
from jaxsvm.task import Task

FEWEST_ROWS = 64
PATIENCE = 8
USUAL_ROWS = 2048


def suits(task: Task, lanes: int) -> bool:
    """Say whether working sets beat one kernel matrix, or are the only way."""
    if not isinstance(task.space, KernelSpace):
        return False
    many = lanes > 3 or task.widths  # a refit stays with the program of its search
    quickest = np.inf if not task.placement.on_cpu else 20_000 if many else 3 * USUAL_ROWS
    whole = _most_rows(task.placement.memory * task.placement.row_shares)
    return len(task.y) > max(min(quickest, whole), FEWEST_ROWS)


def run(
    task: Task, stage: Stage, lanes: Sequence[Lane], guesses: Guesses, progress: Progress
) -> list[Result]:
    """Solve lanes one after another, each from the nearest solution so far."""
    task = replace(task, placement=task.placement.alone())
    assert isinstance(task.space, KernelSpace)
    columns = Columns(task.space, stage.dtype, min(task.placement.memory / 4, 2e9))
    queue = Queue(lanes, guesses)
    with task.scope(stage):
        for index, lane in enumerate(lanes):
            result = _solve(task, columns, stage, lane, queue.guess(index), progress)
            queue.finish(index, result)
            progress.add(result.solution.gap <= lane.solver.tol)
    return [queue.results[index] for index in range(len(lanes))]


def _solve(
    task: Task,
    columns: Columns,
    stage: Stage,
    lane: Lane,
    guess: Solution | None,
    progress: Progress,
) -> Result:
    space, dtype, tol = columns.space, stage.dtype, lane.solver.tol
    weight = task.weights[lane.fold]
    no_features = Dense(np.zeros((len(weight), 0)))
    problem = Problem(
        no_features,
        task.y,
        weight,
        lane.loss,
        lane.penalty,
        space.kernel_magnitudes(),
        task.intercept,
    )
    problem = jax.device_put(jax.tree.map(lambda leaf: np.asarray(leaf, dtype), problem))
    start, random = guess or blank(problem, np), np.random.default_rng(0)
    multipliers, bias = start.multipliers.astype(dtype), start.bias.astype(dtype)
    if guess is None and isinstance(lane.loss, OneClass):  # its multipliers have a fixed sum
        order = random.permutation(len(weight))
        multipliers[0, order] = np.cumsum(weight[order]) <= lane.loss.nu * weight.sum()

    largest = max(FEWEST_ROWS, min(_most_rows(task.placement.memory), 8 * USUAL_ROWS, len(weight)))
    counted, scores = np.zeros(start.scores.shape), np.zeros(start.scores.shape)
    result, record, idle = None, np.inf, 0
    while True:
        multipliers, coefficients = jax.device_get(_feasible(problem, multipliers))
        changed = np.flatnonzero((coefficients != counted).any(axis=0))
        scores += columns.product(changed, (coefficients - counted)[:, changed])
        counted = coefficients.astype(np.float64)
        found, urgency, free = jax.device_get(
            _assess(problem, bias, multipliers, scores.astype(dtype))
        )
        gap = float(found.gap)
        bias = found.bias if isinstance(lane.loss, OneClass) else bias
        latest = Result(found, np.array([found.objective * lane.unit]))
        result = result.then(latest) if result else latest
        record, idle = (gap, 0) if gap < 0.7 * record else (record, idle + 1)
        patience = PATIENCE + len(weight) / min(largest, USUAL_ROWS) * (1 if gap < 0.1 else 4)
        if not gap > tol or (multipliers.any() and found.blurred(tol)) or idle >= patience:
            return result
        progress.add(0, gap)

        size = min(largest, max(USUAL_ROWS, rounded_up(int(free.sum() / 0.75), 1)))
        rows = _choose(urgency, free, size, random)
        imbalance = counted.sum(axis=1) - lane.loss.tilt(weight)
        level = found.objective if np.isfinite(found.objective) else found.dual
        frozen = Frozen(multipliers[:, rows], scores[:, rows], imbalance, level)
        part = replace(task, space=space.subset(rows), y=task.y[rows], frozen=frozen)
        part.weights = task.weights[:, rows]
        guess = replace(found, weights=0, bias=bias, multipliers=frozen.multipliers)
        guess = replace(guess, scores=frozen.scores + bias[:, None])
        goal = float(np.clip(gap / 200, 0.4 * tol, max(tol, 0.002)))
        easier = replace(lane, solver=replace(lane.solver, tol=goal))
        stages = (one for one in stages_for(part, lane, stage.double) if one.double == stage.double)
        solved = climb(part.run, stages, [easier], [guess], progress.unseen())[0].solution
        idle += PATIENCE * (not solved.gap <= 10 * goal)  # more rounds would stall in the same way
        multipliers, bias = multipliers.copy(), solved.bias.astype(dtype)
        multipliers[:, rows] = solved.multipliers
        if np.isnan(solved.gap):  # as where the kernel is not positive semidefinite
            return replace(result, solution=replace(found, gap=np.nan))


def _most_rows(memory: float) -> int:
    """Return the most rows whose kernel matrix fits, in float64 and beside its table."""
    return int((memory / 24) ** 0.5)


@compiled
def _feasible(problem: Problem, multipliers: Array) -> tuple[Array, Array]:
    multipliers = problem.loss.project(multipliers)
    return multipliers, problem.coefficients(multipliers)


@compiled
def _assess(problem: Problem, bias: Array, multipliers: Array, rest: Array) -> Any:
    """Certify the multipliers, and say how much each row wants to move and whether it is free."""
    loss, none = problem.loss, jnp.zeros((len(bias), 0), bias.dtype)
    if isinstance(loss, OneClass):  # its intercept starts far from its range
        bias += best_shift(problem, rest + bias[:, None])
    found = certify(problem, none, bias, multipliers, rest)
    slope = problem.violations(rest + bias[:, None]) - loss.softness * multipliers
    # A multiplier that a small step along its slope leaves in place is content; the further its
    # slope is from changing sign, the less it matters.
    step = 1e-2 * jnp.where(multipliers.max() > 0, multipliers.max(), 1)
    nudged = (loss.project(multipliers + way * step * jnp.sign(slope)) for way in (1, -1))
    moves, returns = (jnp.abs(one - multipliers) > 1e-4 * step for one in nudged)
    urgency = jnp.where(moves, jnp.abs(slope), jnp.where(returns, -jnp.abs(slope), -jnp.inf))
    present = problem.weight > 0
    free = (moves & returns).any(axis=0) & present
    return found, jnp.where(present, urgency.max(axis=0), -jnp.inf), free


def _choose(
    urgency: np.ndarray, free: np.ndarray, size: int, random: np.random.Generator
) -> np.ndarray:
    """Take the free rows, then the discontented ones, then those closest to becoming so."""
    # A fair sample of the discontented rows pulls the model the right way; the worst are outliers.
    rank = np.where(urgency > 0, random.random(len(urgency)), urgency)
    # The discontented may all pull one way, and then only move against some that are content.
    content = np.flatnonzero(urgency <= 0)
    content = content[np.lexsort((random.random(len(content)), -urgency[content]))[: size // 16]]
    rank[content] = 2
    kept = np.flatnonzero(free)
    rank[kept[np.argsort(-urgency[kept])[: size * 3 // 4]]] = np.inf
    return np.sort(np.argpartition(-rank, size - 1)[:size])
