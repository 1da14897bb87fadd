"""Kernel problems too large for one matrix, solved a few thousand rows at a time.

Each round frees the rows that matter most, holds the other multipliers still, and runs the usual
solver on that smaller problem. The scores of all rows are kept up to date with the true kernel,
and the certificate is theirs.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxsvm.certificate import certify
from jaxsvm.features import Dense, Remainder
from jaxsvm.margins import OneClass
from jaxsvm.pool import Lane, Result
from jaxsvm.problem import Frozen, Problem, Solution
from jaxsvm.progress import Progress
from jaxsvm.solvers.base import blank

PATIENCE = 12
W = dict(size=4096, frac=0.05, mode=0, v=0)


@dataclass(frozen=True)
class WorkingSets:
    """The loop over working sets.

    Attributes:
        problem: The whole problem on the host, with no explicit features.
        size: The rows in a working set, at first.
        largest_size: What that may grow to.
        product: Multiplies coefficients on some rows by the kernel, against all rows.
        solve: Solves a lane on some rows, given what is frozen and a guess.
    """

    problem: Problem
    size: int
    largest_size: int
    product: Callable[[np.ndarray, np.ndarray], np.ndarray]
    solve: Callable[[np.ndarray, Lane, Frozen, Solution], tuple[Solution, Remainder]]

    def run(self, lane: Lane, guess: Solution | None, progress: Progress) -> Result:
        problem = lane.problem(self.problem)
        dtype, tol, size = problem.y.dtype, lane.solver.tol, self.size
        weight, random = problem.weight, np.random.default_rng(0)
        problem = jax.device_put(jax.tree.map(lambda leaf: np.asarray(leaf, dtype), problem))
        start = guess or blank(problem, np)
        multipliers, bias = start.multipliers.astype(dtype), start.bias.astype(dtype)
        if guess is None and isinstance(lane.loss, OneClass):  # its multipliers have a fixed sum
            order = random.permutation(len(weight))
            owed = lane.loss.nu * weight.sum() - np.cumsum(weight[order]) + weight[order]
            multipliers[0, order] = np.clip(owed / np.maximum(weight[order], 1e-30), 0, 1)
        counted, rest = np.zeros(start.scores.shape), np.zeros(start.scores.shape)
        remainder = Remainder(None, dtype.type(1), dtype.type(0))
        history: list[float] = []
        best, record, idle = None, np.inf, 0
        while True:
            multipliers, coefficients = jax.device_get(_feasible(problem, multipliers))
            if len(changed := np.flatnonzero((coefficients != counted).any(axis=0))):
                rest += self.product(changed, (coefficients - counted)[:, changed])
            counted, scores = coefficients.astype(np.float64), rest.astype(dtype)
            found, urgency, free = jax.device_get(
                _assess(replace(problem, remainder=remainder), bias, multipliers, scores)
            )
            gap = float(found.gap)
            if W["v"]:
                import time

                print(
                    round(time.time() % 100, 2),
                    size,
                    len(changed),
                    gap,
                    free.sum(),
                    (urgency > 0).sum(),
                    found.rounding / found.objective,
                )
            if history:  # the first assessment knows nothing of the kernel's scale
                best = found if best is None or not gap > best.gap else best
                record, idle = (gap, 0) if gap < 0.7 * record else (record, idle + 1)
                blurred = found.rounding > max(gap / 4, tol / 2) * abs(found.objective)
                if gap <= tol or np.isnan(gap) or blurred or idle >= PATIENCE + len(weight) / size:
                    progress.add(gap <= tol)
                    return Result(best, np.array(history))
                progress.add(0, gap)
            history.append(float(found.objective * lane.unit))
            if free.sum() > 0.75 * size:
                size = min(2 * size, self.largest_size, len(weight))
            rows = _choose(urgency, free, size, random)
            imbalance = counted.sum(axis=1) - lane.loss.tilt(weight.astype(np.float64))
            level = found.objective if np.isfinite(found.objective) else found.dual
            frozen = Frozen(multipliers[:, rows], rest[:, rows], imbalance, level)
            part = replace(found, weights=0, bias=bias, multipliers=frozen.multipliers)
            part = replace(part, scores=frozen.scores + bias[:, None])
            easier = replace(
                lane.solver, tol=float(np.clip(W["frac"] * gap, 0.4 * tol, max(tol, 1e-2)))
            )
            solved, remainder = self.solve(rows, replace(lane, solver=easier), frozen, part)
            multipliers, bias = multipliers.copy(), solved.bias.astype(dtype)
            multipliers[:, rows] = solved.multipliers


@jax.jit
def _feasible(problem: Problem, multipliers: Array) -> tuple[Array, Array]:
    multipliers = problem.loss.project(multipliers)
    return multipliers, problem.coefficients(multipliers)


@jax.jit
def _assess(problem: Problem, bias: Array, multipliers: Array, rest: Array) -> Any:
    """Certify the multipliers, and say how much each row wants to move and whether it is free."""
    loss, none = problem.loss, jnp.zeros((len(bias), 0), bias.dtype)
    found = certify(problem, none, bias, multipliers, none[0], rest)
    slope = problem.violations(rest + bias[:, None]) - loss.softness * multipliers
    # A multiplier that a small step along its slope leaves in place is content; the further its
    # slope is from changing sign, the less it matters.
    step = 1e-2 * jnp.where(multipliers.max() > 0, multipliers.max(), 1)
    nudged, back = (loss.project(multipliers + way * step * jnp.sign(slope)) for way in (1, -1))
    moves, returns = (jnp.abs(one - multipliers) > 1e-4 * step for one in (nudged, back))
    urgency = jnp.where(moves, jnp.abs(slope), jnp.where(returns, -jnp.abs(slope), -jnp.inf))
    present = problem.weight > 0
    return (
        found,
        jnp.where(present, urgency.max(axis=0), -jnp.inf),
        (moves & returns).any(axis=0) & present,
    )


def _choose(
    urgency: np.ndarray, free: np.ndarray, size: int, random: np.random.Generator
) -> np.ndarray:
    """Take the free rows, then the discontented ones, then those closest to becoming so."""
    # A fair sample of the discontented rows pulls the model the right way; the worst are outliers.
    jitter = random.random(len(urgency))
    rank = np.where(
        urgency > 0, [jitter, urgency + 1e-6 * jitter, urgency * jitter][W["mode"]], urgency
    )
    kept = np.flatnonzero(free)
    rank[kept[np.argsort(-urgency[kept])[: size * 3 // 4]]] = np.inf
    return np.sort(np.argpartition(-rank, size - 1)[:size])


def whole_problem(y: np.ndarray, weights: np.ndarray, lane: Lane, intercept: bool) -> Problem:
    """Return the problem that `WorkingSets` takes."""
    return Problem(
        Dense(np.zeros((len(y), 0), y.dtype)), y, weights, lane.loss, lane.penalty, intercept
    )
