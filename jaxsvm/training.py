"""Split candidates into problems, and solve those that share rows together."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax
import numpy as np

from jaxsvm.blocks import Matrix
from jaxsvm.candidates import Part, Trained
from jaxsvm.inputs import Data
from jaxsvm.kernel_checks import check_kernel, contrast
from jaxsvm.kernels import Kernel
from jaxsvm.lanes import Lane, Result
from jaxsvm.layout import compact, lay_out
from jaxsvm.pair_scores import pair_scores
from jaxsvm.placement import Placement
from jaxsvm.plan import solve_lanes
from jaxsvm.progress import Progress
from jaxsvm.settings import Settings
from jaxsvm.solvers.certified import Certified
from jaxsvm.solvers.descent import Descent
from jaxsvm.spaces import KernelSpace, Space, row_entries
from jaxsvm.task import Task
from jaxsvm.threads import side_by_side


class Trainer:
    """Trains candidates on one data set, and keeps what later candidates can use again.

    Args:
        data: The data.
        folds: Sample weights, one row for each fold. A candidate names its row. The attribute
            may be replaced between calls.
        placement: The devices.
        progress: Where finished work is reported.
    """

    def __init__(
        self,
        data: Data,
        folds: np.ndarray,
        placement: Placement,
        progress: Progress,
    ) -> None:
        self.data, self.X = data, data.X
        self.folds, self.placement, self._progress = folds, placement, progress
        self._tasks: dict[int, Task] = {}
        self._family: Any = None
        self._functions: dict[int, Kernel] = {}

    def structure(self, settings: Settings) -> tuple[Any, ...]:
        """Return what candidates trained together must share. Its first part fixes the spaces."""
        strategy = settings.strategy(len(self.data.classes))
        kernel = self._kernel(settings)
        family = kernel.kind, strategy == "ovo", settings.fit_intercept, settings.penalty == "l2"
        lane = jax.tree.structure(self._lane(settings, 0, 1.0, 1.0))
        numbers = tuple(vars(kernel).values())
        return (
            (*family, type(settings.solver)),
            strategy,
            lane,
            numbers,
            repr(settings.class_weight),
        )

    def train(
        self,
        candidates: Sequence[tuple[Settings, int]],
        scored: bool = False,
        validation: Matrix | None = None,
    ) -> list[Trained]:
        """Train candidates of one structure, each on the fold that it names."""
        data, first = self.data, candidates[0][0]
        if (family := self.structure(first)[0]) != self._family:
            self._tasks, self._family = {}, family
            self.X = compact(data.X, linear=first.kernel == "linear")
        kernel = self._kernel(first)
        check_kernel(kernel, self.X)
        strictness = 1.0
        if first.task == "one_class":  # a kernel's constant part swells the objective, and no score
            strictness = max(contrast(kernel, self.X, np.flatnonzero(data.weight)), 1e-7) / 10
        weights = np.array([data.weighted(first.class_weight, fold) for fold in self.folds])
        shifted = first.task == "regression" and first.fit_intercept and not first.solver
        level = float(np.median(data.y[data.weight > 0])) if shifted else 0.0
        problems, totals = self._problems(first), weights.sum(axis=1)
        sizes = [len(rows) for rows, _ in problems]

        several = len(problems) > 1
        threads = min(len(problems), self.placement.threads(self._pair_bytes(max(sizes), kernel)))
        placement = self.placement.for_thread(threads)

        def solve(number: int) -> tuple[Space, list[Result]]:
            rows, positives = problems[number]
            lanes = [
                self._lane(settings, fold, totals[fold], positive, strictness)
                for positive in positives
                for settings, fold in candidates
            ]
            if number not in self._tasks:
                space, own = lay_out(self.X, rows, sizes, len(lanes), first, kernel, placement)
                y = data.y[space.rows] - level
                self._tasks[number] = Task(space, y, weights, first.fit_intercept, own, level)
            task = self._tasks[number]
            space = task.space
            task.weights = weights[:, space.rows] * space.real
            if isinstance(space, KernelSpace):
                space.use(kernel)
            results = solve_lanes(task, lanes, self._progress)
            if several:
                space.release()
                task.weights = weights
            return space, results

        with self._progress.part(1 / (len(problems) * len(problems[0][1]))):
            solved = side_by_side(solve, range(len(problems)), threads, self._progress)
        spaces = [space for space, results in solved for _ in results]
        results = [one for _, results in solved for one in results]
        outputs: Any = [None] * len(results)
        held_out = outputs if validation is None else self._scores(solved, kernel, validation)
        if scored and several:  # a pair of classes has not yet seen the rows of the others
            outputs = self._scores(solved, kernel, self.X)
        elif scored:
            outputs = spaces[0].own_scores([one.solution for one in results])
        parts = list(map(Part, spaces, results, outputs, held_out))
        return [
            Trained(
                settings,
                replace(kernel, kind=first.kernel),
                level,
                parts[number :: len(candidates)],
            )
            for number, (settings, _) in enumerate(candidates)
        ]

    def _scores(
        self, solved: list[tuple[Space, list[Result]]], kernel: Kernel, X: Matrix
    ) -> list[np.ndarray]:
        """Return each result's scores on the rows of X: for pairs of classes, in float32."""
        groups: Any = [(space, [one.solution for one in results]) for space, results in solved]
        if len(groups) == 1:
            return list(groups[0][0].scores(groups[0][1], X))
        if kernel.kind != "linear":
            return pair_scores(groups, self.data.y, X)
        return [one for space, own in groups for one in space.scores(own, X).astype(np.float32)]

    def _pair_bytes(self, rows: int, kernel: Kernel) -> float:
        """Return ample memory for the lanes, rows and kernel matrix of a pair of classes."""
        table = min(rows, 20_000) ** 2 * (kernel.kind != "linear")
        return 1e9 + 16 * rows * row_entries(self.X) + 24 * table

    def _kernel(self, settings: Settings) -> Kernel:
        kernel = settings.make_kernel(self.X.shape[1], lambda: self.data.variance)
        return (
            self._functions.setdefault(id(kernel.kind), kernel.afresh())
            if callable(kernel.kind)
            else kernel
        )

    def _problems(self, settings: Settings) -> list[tuple[np.ndarray, list[float]]]:
        """Return sets of rows, each with the classes that are scored as +1 on it."""
        y, classes = self.data.y, range(len(self.data.classes))
        # Rows without weight are left out, except that they keep their place in Descent's batches.
        present = (self.data.weight > 0) | isinstance(settings.solver, Descent)
        strategy = settings.strategy(len(classes))
        if strategy != "ovo":
            return [
                (np.flatnonzero(present), list(map(float, classes if strategy == "ovr" else [1])))
            ]
        members = [np.flatnonzero((y == k) & (present | ~present[y == k].any())) for k in classes]
        pairs = itertools.combinations(classes, 2)
        return [(np.union1d(members[low], members[high]), [float(high)]) for low, high in pairs]

    def _lane(
        self, settings: Settings, fold: int, total: float, positive: float, strictness: float = 1.0
    ) -> Lane:
        loss = settings.make_loss(len(self.data.classes), total, positive)
        solver = settings.solver or Certified(
            max(settings.tol * strictness, min(settings.tol, 1e-12))
        )
        return Lane(solver, loss, settings.make_penalty(), settings.unit, fold)
