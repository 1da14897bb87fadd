"""Solve the lanes of one space: cheaply at first, then with more care for those that stall."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import jax
import numpy as np

from jaxsvm.features import Remainder
from jaxsvm.placement import Placement
from jaxsvm.pool import Lane, Pool, Result, adapted
from jaxsvm.problem import Frozen, Problem, Solution
from jaxsvm.progress import Progress
from jaxsvm.solvers.certified import Certified
from jaxsvm.solvers.descent import Descent
from jaxsvm.solvers.stages import Stage, kernel_stages, linear_stages, S
from jaxsvm.spaces import KernelSpace, Space, precision
from jaxsvm.working_set import WorkingSets, whole_problem, W

P = dict(div=3, min=16)


@dataclass
class Ladder:
    """The labels and weights that go with a space, and the means to solve lanes on it.

    Attributes:
        space: The rows.
        y: Their labels.
        weights: Their weights, one row for each fold.
        intercept: Whether the model has one.
        dual: Whether the solver works on inner products, so that coefficients are the model.
        placement: The devices.
        frozen: What other rows contribute, where these are a working set.
    """

    space: Space
    y: np.ndarray
    weights: np.ndarray
    intercept: bool
    dual: bool
    placement: Placement
    frozen: Frozen | None = None
    width: int = 0
    remainder: Remainder | None = None

    def solve(
        self,
        lanes: Sequence[Lane],
        progress: Progress,
        guesses: Sequence[Solution | None] | None = None,
        stages: Sequence[Stage] | None = None,
    ) -> list[Result]:
        """Return each lane's best result."""
        guesses = list(guesses or [None] * len(lanes))
        if not isinstance(lanes[0].solver, Certified):
            small = self.placement.on_cpu and self.space.entries() <= 2**20
            double = small or jax.config.jax_enable_x64 or self._needs_double(lanes)
            return self._run(Stage(double, 1 if self.dual else None), lanes, guesses, progress)
        results: dict[int, Result] = {}
        unsolved = list(range(len(lanes)))
        for stage in stages or self._stages(lanes):
            attempts = [
                replace(lanes[i], solver=stage.solver(lanes[i].solver.tol)) for i in unsolved
            ]
            run = self._run_in_parts if self._too_large(len(lanes)) else self._run
            for i, found in zip(
                unsolved,
                run(stage, attempts, [guesses[i] for i in unsolved], progress),
                strict=True,
            ):
                before, better = (
                    results.get(i, found),
                    not found.solution.gap > results.get(i, found).solution.gap,
                )
                history = found.history if before is found else np.r_[before.history, found.history]
                keep = found if better and not np.isnan(found.solution.gap) else before
                results[i] = Result(keep.solution, history)
                guesses[i] = keep.solution if keep.solution.gap < 0.5 else None
            if not (
                unsolved := [
                    i for i in unsolved if not results[i].solution.gap <= lanes[i].solver.tol
                ]
            ):
                break
        progress.add(len(unsolved))
        return [results[i] for i in range(len(lanes))]

    def _needs_double(self, lanes: Sequence[Lane]) -> bool:
        tight = all(getattr(lane.solver, "tol", 1) < 1e-6 for lane in lanes)
        return tight or (isinstance(self.space, KernelSpace) and self.space.needs_double())

    def _stages(self, lanes: Sequence[Lane]) -> list[Stage]:
        rows, outputs = len(self.y), lanes[0].loss.shape[0]
        if self.dual:
            stages = kernel_stages(rows, outputs, isinstance(self.space, KernelSpace))
        else:
            stages = linear_stages(
                rows, self.space.width, outputs, lanes[0].penalty.lasso is not None
            )
        if self._too_large(len(lanes)):  # each working set climbs a ladder of its own
            stages = [stage for stage in stages if not stage.capacity]
        if self._needs_double(lanes) and not stages[0].double:
            stages = [
                replace(stages[0], double=True),
                *(s for s in stages[1:] if s.capacity or not self.dual),
            ]
        return stages

    def _largest_table(self) -> int:
        """Return the most rows whose kernel matrix fits the budget, twice over and in float64."""
        return int((self.placement.memory * self.placement.row_shares / 20) ** 0.5)

    def _too_large(self, lanes: int) -> bool:
        """Say whether working sets beat one kernel matrix, or are the only way."""
        if not isinstance(self.space, KernelSpace) or self.frozen is not None:
            return False
        quickest = np.inf if not self.placement.on_cpu else 20_000 if lanes > 3 else 1.5 * W["size"]
        return len(self.y) > min(quickest, self._largest_table())

    def _run(
        self,
        stage: Stage,
        lanes: Sequence[Lane],
        guesses: Sequence[Solution | None],
        progress: Progress,
    ) -> list[Result]:
        placement, dtype = self.placement.with_precision(stage.double), precision(stage.double)
        lane, space = lanes[0], self.space
        data_bytes = space.entries() * dtype.itemsize / placement.row_shares
        lane_bytes, work = self._cost(stage, lane)
        lane_bytes *= dtype.itemsize / placement.row_shares
        placement.require(data_bytes + lane_bytes, f"a fit on {space.count:,} rows")
        room = max(1, int(placement.lane_memory(data_bytes) / lane_bytes))
        self.width = self._width(lanes, room, work, placement)
        with jax.enable_x64(stage.double), jax.default_device(placement.devices[0]):
            lasso = lane.penalty.lasso is not None
            features, self.remainder, geometry = space.layout(
                stage, self.intercept, lasso, placement
            )
            y, weights = (
                placement.put(self.y.astype(dtype), 0),
                placement.put(self.weights.astype(dtype), 1),
            )
            problem = Problem(features, y, weights, None, None, self.intercept, self.remainder)
            if self.frozen is not None:
                problem = replace(
                    problem,
                    frozen=placement.put(jax.tree.map(lambda x: np.asarray(x, dtype), self.frozen)),
                )
            if isinstance(lane.solver, Descent) and space.count < len(self.y):
                problem = replace(
                    problem, real_rows=placement.put(np.arange(space.count, dtype=np.int32))
                )
            return Pool(problem, geometry, placement, self.width, work).run(
                lanes, guesses, progress
            )

    def _cost(self, stage: Stage, lane: Lane) -> tuple[float, float]:
        """Return the numbers that one lane holds, and the operations in one of its steps."""
        (outputs, constraints), rows = lane.loss.shape, len(self.y)
        width = self.space.width if stage.rank is None else stage.rank
        product = 4 * outputs * self.space.entries() + 100 * constraints * (rows + width)
        if not isinstance(lane.solver, Certified):
            batch = lane.solver.batch_size(rows) if isinstance(lane.solver, Descent) else rows
            return 10 * (constraints * rows + outputs * width), 1e5 + product * batch / rows
        unknowns = outputs * (width + 1)
        factor = unknowns * (3 * unknowns + stage.capacity * (outputs + 2)) * bool(stage.capacity)
        inner = (
            outputs * rows * (4 * width + 400) if self.dual else product + 300 * constraints * rows
        )
        work = (
            (lane.solver.inner_steps + 2) * inner
            + product * self.dual / 2
            + 2 * stage.capacity * unknowns**2
        )
        return 24 * constraints * rows + 80 * unknowns + factor, 2e7 + work

    def _width(self, lanes: Sequence[Lane], room: int, work: float, placement: Placement) -> int:
        """Return how many lanes run at once: the same on each device, and evenly in each batch."""
        shares = placement.lane_shares
        each = -(-len(lanes) // shares)
        if isinstance(lanes[0].solver, Certified) and placement.on_cpu:
            # On a CPU a lane that waits for a neighbour's solution saves more than width gains.
            room = min(room, max(P["min"], -(-each // P["div"])), 128)
            if each <= self.width // shares <= room and self.width * work < 4e9:
                return self.width  # already compiled, and too cheap to compile again
        return -(-each // -(-each // room)) * shares

    def _run_in_parts(
        self,
        stage: Stage,
        lanes: Sequence[Lane],
        guesses: Sequence[Solution | None],
        progress: Progress,
    ) -> list[Result]:
        space, dtype = self.space, precision(stage.double)
        assert isinstance(space, KernelSpace)
        largest = min(self._largest_table(), 4 * W["size"])
        size = min(W["size"], largest)
        self.placement.require(20 * min(128, len(self.y)) ** 2, "the smallest working set")
        placement = replace(self.placement, devices=self.placement.devices[:1], split_rows=False)

        def solve(
            rows: np.ndarray, lane: Lane, frozen: Frozen, guess: Solution
        ) -> tuple[Solution, Remainder]:
            part = Ladder(
                space.subset(rows),
                self.y[rows],
                self.weights[:, rows],
                self.intercept,
                True,
                placement,
                frozen,
            )
            stages = kernel_stages(len(rows), lane.loss.shape[0], True)
            stages = [one for one in stages if one.double == stage.double] or stages
            (result,) = part.solve([lane], Progress(1, False), [guess], stages)
            remainder = part.remainder
            return result.solution, Remainder(
                None, dtype.type(remainder.largest), dtype.type(remainder.typical)
            )

        problem = whole_problem(
            self.y.astype(dtype), self.weights.astype(dtype), lanes[0], self.intercept
        )
        sets = WorkingSets(
            problem, size, largest, lambda rows, c: space.product(rows, c, stage.double), solve
        )
        results: list[Result] = []
        with (
            jax.enable_x64(stage.double),
            jax.default_device(placement.with_precision(stage.double).devices[0]),
        ):
            for number, (lane, guess) in enumerate(zip(lanes, guesses, strict=True)):
                before = lanes[number - 1].loss
                if (
                    guess is None
                    and results
                    and results[-1].solution.gap < 0.1
                    and getattr(before, "positive", 0) == getattr(lane.loss, "positive", 0)
                ):
                    guess = adapted(results[-1].solution, before, lane.loss)
                results.append(sets.run(lane, guess, progress))
        return results



