"""Choose how the lanes of a task are solved: the precision, the stages, whole or in parts."""

from collections.abc import Sequence
from functools import partial

import jax
import numpy as np

from jaxsvm import working_set
from jaxsvm.attempts import climb, stages_for
from jaxsvm.lanes import Lane, Result
from jaxsvm.margins import Binary, Regression
from jaxsvm.problem import Solution
from jaxsvm.progress import Progress
from jaxsvm.proofs import prove_lanes
from jaxsvm.solvers.certified import Certified
from jaxsvm.solvers.descent import Descent
from jaxsvm.solvers.stages import Stage
from jaxsvm.spaces import KernelSpace
from jaxsvm.task import Task


def solve_lanes(task: Task, lanes: Sequence[Lane], progress: Progress) -> list[Result]:
    """Return each lane's result."""
    known = [_constant_model(task, lane) for lane in lanes]
    lanes = [lane for lane, result in zip(lanes, known, strict=True) if result is None]
    progress.add(len(known) - len(lanes))
    results = _solve(task, lanes, progress) if lanes else []
    solved = iter(results)
    return [result or next(solved) for result in known]


def _solve(task: Task, lanes: Sequence[Lane], progress: Progress) -> list[Result]:
    space, lane, guesses = task.space, max(lanes, key=lambda lane: lane.loss.C), [None] * len(lanes)
    double = isinstance(space, KernelSpace) and space.needs_double()
    prove = partial(prove_lanes, task)
    if not isinstance(lane.solver, Certified):
        double |= jax.enable_x64.value or (task.placement.on_cpu and space.entries() <= 2**20)
        stage = Stage(double, 1 if space.dual else None)
        return prove(lanes, task.run(stage, lanes, guesses, progress))

    double |= all(lane.solver.tol < 1e-6 for lane in lanes)
    if working_set.suits(task, len(lanes)):
        stages = [Stage(True)] if double else [Stage(False), Stage(True)]
        return climb(partial(working_set.run, task), stages, lanes, guesses, progress, prove)
    return climb(task.run, stages_for(task, lane, double), lanes, guesses, progress, prove)


def _constant_model(task: Task, lane: Lane) -> Result | None:
    """Return the model without weights where it has no loss: a relative gap cannot close on 0."""
    loss, y = lane.loss, task.y
    if isinstance(lane.solver, Descent) or not isinstance(loss, Binary | Regression):
        return None
    targets = y[task.weights[lane.fold] > 0]
    targets = np.where(targets == loss.positive, 1, -1) if isinstance(loss, Binary) else targets
    low, high = (targets.min(), targets.max()) if len(targets) else (0, 0)
    bias = (low + high) / 2 * task.intercept
    if max(high - bias, bias - low) > (loss.epsilon if isinstance(loss, Regression) else 0):
        return None
    weights, zeros = np.zeros((1, task.space.width)), np.zeros((1, len(y)))
    solution = Solution(weights, np.array([bias]), zeros, zeros, zeros + bias, 0, 0, 0, 0)
    return Result(solution, history=np.zeros(1))
