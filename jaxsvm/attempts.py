"""The stages that a task's lanes go through, until each is proven."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from jaxsvm.hosts import fetch
from jaxsvm.lanes import Guesses, Lane, Result
from jaxsvm.loops import MarkDeclined
from jaxsvm.margins import CrammerSinger, OneClass
from jaxsvm.progress import Progress
from jaxsvm.solvers.brakes import worth_braking
from jaxsvm.solvers.stages import Stage, kernel_stages, linear_stages
from jaxsvm.spaces import KernelSpace
from jaxsvm.task import Task

SLOWER = (
    "this version of JAX does not compile coordinate descent as one kernel, so a slower solver "
    "runs in its place: upgrade jaxsvm, or go back to jax 0.12.2"
)

AIMS = {False: 0.8, True: 0.98}
"""The share of the tolerance that a stage aims for, in float32 and float64: its proof adds some."""

Prove = Callable[[Sequence[Lane], Sequence[Result]], list[Result]]
Run = Callable[[Stage, Sequence[Lane], Guesses, Progress], list[Result]]


def climb(
    run: Run,
    stages: Iterable[Stage],
    lanes: Sequence[Lane],
    guesses: Guesses,
    progress: Progress,
    prove: Prove | None = None,
) -> list[Result]:
    """Give each stage the lanes that the one before left unproven, and keep each lane's best."""
    best: dict[int, Result] = {}
    unproven, guesses = set(range(len(lanes))), list(guesses)

    def settle(chosen: list[int]) -> None:
        if prove and chosen:
            proven = prove([lanes[i] for i in chosen], [best[i] for i in chosen])
            best.update(zip(chosen, proven, strict=True))

    for stage in stages:
        aim = 1 if prove is None else AIMS[stage.double]
        tried = [i for i in sorted(unproven) if stage.largest_C >= lanes[i].loss.C]
        attempts = [
            replace(lanes[i], solver=stage.solver(aim * lanes[i].solver.tol)) for i in tried
        ]
        try:
            results = run(stage, attempts, [guesses[i] for i in tried], progress) if tried else []
        except MarkDeclined:
            warnings.warn(SLOWER, RuntimeWarning, stacklevel=2)
            continue
        for i, result in zip(tried, results, strict=True):
            best[i] = best[i].then(result) if i in best else result
            guesses[i] = best[i].solution if best[i].solution.gap < 0.5 else None
        settle([i for i in tried if best[i].solution.gap <= lanes[i].solver.tol])
        unproven -= {i for i in tried if best[i].solution.gap <= lanes[i].solver.tol}
        if not unproven:
            break
    settle(sorted(unproven))
    progress.add(len(unproven))
    return [best[i] for i in range(len(lanes))]


def stages_for(task: Task, lane: Lane, double: bool) -> Iterator[Stage]:
    """Yield the stages that suit the lane with the largest C and fit in memory, cheapest first."""
    space, rows, outputs = task.space, len(task.y), lane.loss.shape[0]
    lasso = lane.penalty.lasso is not None
    if space.dual:
        plan = partial(kernel_stages, rows, outputs, isinstance(space, KernelSpace), double)
    else:
        plan = partial(linear_stages, rows, space.width, outputs, lasso, double)

    def fits(stage: Stage) -> bool:
        return sum(task.cost(stage, lane)[:2]) <= task.placement.memory

    stages = list(filter(fits, plan(newton=True))) or plan(newton=False)[:1]
    if task.placement.on_cpu and not task.placement.split_rows and not lasso:
        if isinstance(space, KernelSpace):
            yield from filter(fits, _by_pairs(task, lane, double, stages[0].rank))
        elif not (stages[0].double and stages[0].capacity):  # else Newton's method is quick enough
            yield from filter(fits, _by_cycles(task, lane, double))
    if len(by_newton := [one for one in stages if one.capacity]) > 1 and space.dual:
        # Where the leading directions are nearly the whole kernel, the problem is a linear
        # one with very uneven features.
        with task.scope(stages[0]) as placement:
            if fetch(space.layout(stages[0], task.intercept, placement)[1].share) < 3e-4:
                stages = by_newton
    yield from stages


def _by_pairs(task: Task, lane: Lane, double: bool, rank: int | None) -> list[Stage]:
    """Return the stages of coordinate ascent on a kernel matrix."""
    assert isinstance(task.space, KernelSpace)
    if lane.loss.shape[0] > 1 or not task.intercept:
        return []
    # It needs no leading directions, but finding them shows up a matrix that is no kernel.
    stage = Stage(True, 0 if task.space.kernel.proven else rank, patience=12, coordinate=True)
    # On a small matrix, float64 from the start costs less than a likely second stage.
    small = task.frozen is None and len(task.y) <= (4096 if lane.loss.C > 20 else 256)
    compiled = list(task.widths) == [stage]  # a refit stays with the program of its search
    return [stage] if double or small or compiled else [replace(stage, double=False), stage]


def _by_cycles(task: Task, lane: Lane, double: bool) -> list[Stage]:
    """Return the stage of coordinate ascent on explicit rows.

    Its cycles grow in number with C × the rows' squared length. Only on wide rows does the other
    solver's cost grow faster.
    """
    space, loss = task.space, lane.loss
    if isinstance(loss, CrammerSinger | OneClass) or (space.width > 2**15 and not space.sparse):
        return []
    if space.dual:
        return [Stage(double, patience=12, coordinate=True)]
    # No multiplier of a squared loss rests on an upper bound, so few drop out.
    if double or (loss.squared and not space.sparse):
        return []
    # A visit to one of very many short rows mostly waits for memory.
    wide = worth_braking(space.width, space.sparse)
    slow = loss.squared or (len(task.y) > 2**16 and not (wide or space.sparse))
    reach = loss.margin or np.abs(task.y).mean()
    limit = 2 if slow else 800 if wide else 300
    largest = limit * reach / (space.mean_square * task.weights.mean() + 1e-300)
    patience = 8 if loss.shape[0] == 1 else 12
    return [Stage(False, patience=patience, coordinate=True, largest_C=largest)]
