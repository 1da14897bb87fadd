"""The labels and weights that go with a space, and the running of lanes on it."""

import os
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from functools import partial

import jax
import numpy as np

from jaxsvm.blocks import rounded_up
from jaxsvm.hosts import fetch
from jaxsvm.lanes import Lane, Result, deal
from jaxsvm.margins import CrammerSinger, OneClass
from jaxsvm.solvers.coordinate import Coordinate
from jaxsvm.placement import Placement
from jaxsvm.pool import CHEAPER_THAN_COMPILING, Pool
from jaxsvm.problem import Frozen, Problem, Solution
from jaxsvm.progress import Progress
from jaxsvm.pytrees import NOTHING
from jaxsvm.solvers.certified import Certified
from jaxsvm.solvers.descent import Descent
from jaxsvm.solvers.stages import Stage, kernel_stages, linear_stages
from jaxsvm.spaces import KernelSpace, Space
from jaxsvm.threads import CORES, serial_lapack, side_by_side

Guesses = Sequence[Solution | None]
Run = Callable[[Stage, Sequence[Lane], Guesses, Progress], list[Result]]


@dataclass
class Task:
    """What the lanes of one pool share.

    Attributes:
        space: The rows.
        y: Their labels.
        weights: Their weights, one row for each fold.
        intercept: Whether the model has one.
        placement: The devices.
        frozen: Where the rows are a working set, the state of the whole problem.
        width: How many lanes ran at once the last time.
    """

    space: Space
    y: np.ndarray
    weights: np.ndarray
    intercept: bool
    placement: Placement
    frozen: Frozen | None = None
    width: int = 0

    @contextmanager
    def scope(self, stage: Stage) -> Iterator[Placement]:
        """Enter a stage's precision, on devices that have it."""
        placement = self.placement.with_precision(stage.double)
        small = max(stage.rank or min(self.space.width, len(self.y)), stage.capacity / 4) <= 1024
        with (
            jax.enable_x64(stage.double),
            jax.default_device(placement.local_device),
            serial_lapack() if small else nullcontext(),
        ):
            yield placement

    def run(
        self, stage: Stage, lanes: Sequence[Lane], guesses: Guesses, progress: Progress
    ) -> list[Result]:
        """Run lanes through one stage, as many at once as memory allows."""
        lane, space, dtype = lanes[0], self.space, stage.dtype
        data_bytes, lane_bytes, work = self.cost(stage, lane)
        with self.scope(stage) as placement:
            placement.require(data_bytes + lane_bytes, f"a fit on {space.real.sum():,} rows")
            cores = CORES if stage.coordinate and len(placement.devices) == 1 else 1
            room = max(1, int(placement.lane_memory(data_bytes) / lane_bytes))
            shares = deal(lanes, min(cores, room))
            self.width = self._width(
                [lanes[i] for i in max(shares, key=len)], room // len(shares), work, placement
            )
            features, remainder, geometry = space.layout(stage, self.intercept, placement)
            frozen = jax.tree.map(lambda leaf: np.asarray(leaf, dtype), self.frozen)
            drawn = isinstance(lane.solver, Descent) and not space.real.all()
            problem = Problem(
                features=features,
                y=placement.put(self.y.astype(dtype), row_axis=0),
                weight=placement.put(self.weights.astype(dtype), row_axis=1),
                loss=NOTHING,
                penalty=NOTHING,
                intercept=self.intercept,
                remainder=remainder,
                frozen=placement.put(frozen),
                real_rows=placement.put(np.int32(np.flatnonzero(space.real))) if drawn else None,
            )
            quick = self.width * work < 1e8 and not stage.coordinate
            pool = Pool(problem, geometry, placement, self.width, work, quick)

        def serve(share: list[int]) -> dict[int, Result]:
            with self.scope(stage):
                results = pool.run([lanes[i] for i in share], [guesses[i] for i in share], progress)
            return dict(zip(share, results, strict=True))

        results = ChainMap(*side_by_side(serve, shares, progress.stop))
        return [results[index] for index in range(len(lanes))]

    def cost(self, stage: Stage, lane: Lane) -> tuple[float, float, float]:
        """Estimate a device's bytes for the data and for one lane, and the operations in a step."""
        (outputs, constraints), rows, entries = lane.loss.shape, len(self.y), self.space.entries()
        width = self.space.width if stage.rank is None else stage.rank
        unknowns, dual = outputs * (width + 1), stage.rank is not None
        product, elementwise = 4 * outputs * entries, 400 * (constraints * rows + unknowns)
        if isinstance(lane.solver, Certified):
            inner = 4 * rows * unknowns if dual else product
            work = 2e7 + (stage.inner_steps + 2) * (inner + elementwise) + dual * product / 2
            work += 2 * stage.capacity * unknowns**2
            held = 24 * constraints * rows + 80 * unknowns
            held += (
                bool(stage.capacity) * unknowns * (3 * unknowns + stage.capacity * (outputs + 1))
            )
        else:
            batch = lane.solver.batch_size(rows) if isinstance(lane.solver, Descent) else rows
            work = 1e5 + (product + elementwise / 4) * batch / rows
            held = 10 * (constraints * rows + unknowns)
        size = stage.dtype.itemsize / self.placement.row_shares
        return size * (entries + 2 * dual * rows * width), size * held, work

    def stages(self, lane: Lane, double: bool) -> Iterator[Stage]:
        """Yield the attempts that suit this data and fit the memory budget."""
        space, rows, outputs = self.space, len(self.y), lane.loss.shape[0]
        if space.dual:
            plan = partial(kernel_stages, rows, outputs, isinstance(space, KernelSpace), double)
        else:
            lasso = lane.penalty.lasso is not None
            plan = partial(linear_stages, rows, space.width, outputs, lasso, double)

        def fits(stage: Stage) -> bool:
            return sum(self.cost(stage, lane)[:2]) <= self.placement.memory

        stages = list(filter(fits, plan(newton=True))) or plan(newton=False)[:1]
        yield from filter(fits, self._coordinate_stages(lane, double, stages[0].rank))
        if len(by_newton := [one for one in stages if one.capacity]) > 1 and space.dual:
            # Where the leading directions are nearly the whole kernel, the problem is a linear
            # one with very uneven features.
            with self.scope(stages[0]) as placement:
                if fetch(space.layout(stages[0], self.intercept, placement)[1].share) < 3e-4:
                    stages = by_newton
        yield from stages

    def _coordinate_stages(self, lane: Lane, double: bool, rank: int | None) -> list[Stage]:
        space, loss, placement = self.space, lane.loss, self.placement
        if not placement.on_cpu or placement.split_rows or lane.penalty.lasso is not None:
            return []
        if isinstance(space, KernelSpace):
            if loss.shape[0] > 1 or not self.intercept:
                return []
            stage = Stage(True, 0 if space.kernel.proven else rank, patience=12, coordinate=True)
            double |= len(self.y) <= 4096 and self.frozen is None
            return [replace(stage, double=False)] * (not double) + [stage]
        if isinstance(loss, CrammerSinger | OneClass) or (not space.sparse and space.width > 32768):
            return []
        if space.dual:
            return [Stage(double, patience=12, coordinate=True)]
        slow = loss.squared or (len(self.y) > 2**16 and space.width < 256 and not space.sparse)
        largest = (2 if slow else float(os.environ.get("H", 300))) / (
            space.mean_square() * self.weights.mean() + 1e-300
        )
        return [Stage(False, patience=8, coordinate=True, largest_C=largest)] * (not double)

    def _width(self, lanes: Sequence[Lane], room: int, work: float, placement: Placement) -> int:
        """Return how many lanes run at once: the same on each device, and evenly in each batch."""
        shares = placement.lane_shares
        each = -(-len(lanes) // shares)
        if isinstance(lanes[0].solver, Coordinate):
            families = len({lane.family for lane in lanes})
            room = min(
                room,
                int(os.environ.get("W", 0)) or max(-(-families // shares), 2**14 // len(self.y)),
            )
            if each <= self.width // shares <= 4:
                return self.width
            return min(room, each) * shares
        if isinstance(lanes[0].solver, Certified) and placement.on_cpu:
            # On a CPU a lane that waits for a neighbour's solution saves more than width gains.
            fewest = 32 if self.space.sparse else 16  # below this, reading X is most of the cost
            room = min(room, max(fewest, -(-each // 3)), 128)
            if each <= self.width // shares <= room and self.width * work < CHEAPER_THAN_COMPILING:
                return self.width
        batches = -(-each // room)
        width = -(-each // batches)
        if work < CHEAPER_THAN_COMPILING / 32 and isinstance(lanes[0].solver, Certified):
            width = min(room, rounded_up(width, 1)) if self.width else width  # as it may recur
        return width * shares


def climb(
    run: Run, stages: Iterable[Stage], lanes: Sequence[Lane], guesses: Guesses, progress: Progress
) -> list[Result]:
    """Give each stage the lanes that the one before left unproven, and keep each lane's best."""
    best: dict[int, Result] = {}
    unproven, guesses = list(range(len(lanes))), list(guesses)
    for stage in stages:
        tried = [i for i in unproven if lanes[i].loss.C <= stage.largest_C]
        attempts = [replace(lanes[i], solver=stage.solver(lanes[i].solver.tol)) for i in tried]
        results = run(stage, attempts, [guesses[i] for i in tried], progress) if tried else []
        for i, result in zip(tried, results, strict=True):
            best[i] = best[i].then(result) if i in best else result
            guesses[i] = best[i].solution if best[i].solution.gap < 0.5 else None
        unproven = [
            i for i in unproven if not (i in best and best[i].solution.gap <= lanes[i].solver.tol)
        ]
        if not unproven:
            break
    progress.add(len(unproven))
    return [best[i] for i in range(len(lanes))]
