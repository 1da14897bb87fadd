"""The labels and weights that go with a space, and the running of lanes on it."""

from collections import ChainMap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

import jax
import numpy as np

from jaxsvm.blocks import rounded_up
from jaxsvm.lanes import Guesses, Lane, Result, deal
from jaxsvm.placement import Placement
from jaxsvm.pool import CHEAPER_THAN_COMPILING, Pool
from jaxsvm.problem import Frozen, Problem
from jaxsvm.progress import Progress
from jaxsvm.pytrees import NOTHING
from jaxsvm.solvers.certified import Certified
from jaxsvm.solvers.descent import Descent
from jaxsvm.solvers.stages import Stage
from jaxsvm.spaces import Space
from jaxsvm.threads import serial_lapack, side_by_side


@dataclass
class Task:
    """What the lanes of one pool share.

    Attributes:
        space: The rows.
        y: Their labels.
        weights: Their weights, one row for each fold.
        intercept: Whether the model has one.
        placement: The devices.
        level: What was subtracted from regression targets.
        frozen: Where the rows are a working set, the state of the whole problem.
        widths: How many lanes ran at once the last time, in each stage.
    """

    space: Space
    y: np.ndarray
    weights: np.ndarray
    intercept: bool
    placement: Placement
    level: float = 0.0
    frozen: Frozen | None = None
    widths: dict[Stage, int] = field(default_factory=dict)

    @contextmanager
    def scope(self, stage: Stage) -> Iterator[Placement]:
        """Enter a stage's precision, on devices that have it."""
        placement = self.placement.with_precision(stage.double)
        size = max(stage.rank or min(self.space.width, len(self.y)), stage.capacity / 4)
        small = size <= 1024 and stage.rank != 0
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
            cores = placement.threads(lane_bytes) if stage.coordinate else 1
            room = max(1, int(placement.lane_memory(data_bytes) / lane_bytes))
            shares = deal(lanes, min(cores, room))
            most = [lanes[i] for i in max(shares, key=len)]
            width = self.widths[stage] = self._width(
                stage, most, room // len(shares), work, placement
            )
            features, remainder, geometry, magnitudes = space.layout(
                stage, self.intercept, placement
            )
            frozen = jax.tree.map(lambda leaf: np.asarray(leaf, dtype), self.frozen)
            drawn = isinstance(lane.solver, Descent) and not space.real.all()
            problem = Problem(
                features=features,
                y=placement.put(self.y.astype(dtype), row_axis=0),
                weight=placement.put(self.weights.astype(dtype), row_axis=1),
                loss=NOTHING,
                penalty=NOTHING,
                magnitudes=magnitudes,
                intercept=self.intercept,
                remainder=remainder,
                frozen=placement.put(frozen),
                real_rows=placement.put(np.int32(np.flatnonzero(space.real))) if drawn else None,
            )
            quick = width * work < 1e8 and not stage.coordinate
            # Newton's method factorises, and so does the certificate of a multiclass loss.
            large = bool(stage.capacity) or width * lane.loss.shape[0] ** 3 > 5e4
            pool = Pool(problem, geometry, placement, width, work, quick, large and width > 1)

            def serve(share: list[int]) -> dict[int, Result]:
                results = pool.run([lanes[i] for i in share], [guesses[i] for i in share], progress)
                return dict(zip(share, results, strict=True))

            results = ChainMap(*side_by_side(serve, shares, len(shares), progress))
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

    def _width(
        self, stage: Stage, lanes: Sequence[Lane], room: int, work: float, placement: Placement
    ) -> int:
        """Return how many lanes run at once: the same on each device, and evenly in each batch."""
        shares, last = placement.lane_shares, self.widths.get(stage, 0)
        each, certified = -(-len(lanes) // shares), isinstance(lanes[0].solver, Certified)
        if certified and placement.on_cpu:
            # On a CPU a lane that waits for a neighbour's solution saves more than width gains,
            # except that each round reads X and returns to the host.
            if stage.coordinate:
                wanted = max(
                    len({lane.family for lane in lanes}) // shares, 2**14 // len(self.y), 1
                )
            else:
                wanted = max(32 if self.space.sparse else 16, -(-each // 3))
            cheap = last * work < CHEAPER_THAN_COMPILING or (stage.coordinate and last <= 4)
            if each <= last // shares <= room and cheap:
                return last
            room = min(room, wanted, 128)
        batches = -(-each // room)
        width = -(-each // batches)
        if certified and last and work < CHEAPER_THAN_COMPILING / 32:
            width = min(room, rounded_up(width, 1))  # as it may recur
        return width * shares
