"""The plan: how a job is represented, which solvers run in what order and precision, and how wide.

It is a pure function of the job's shape and settings and of the devices. The thresholds that
choose between paths are here, with the memory that each needs. None affects what is proven.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import StrEnum

import numpy as np

from jaxsvm._core.roundoff import UNIT
from jaxsvm._core.sparse import VECTORS
from jaxsvm._data.padding import FINE, HALF_OCTAVES, OCTAVES, THIRD_OCTAVES
from jaxsvm._runtime.devices import Placement
from jaxsvm._solvers.base import Cost, Shape, Solver
from jaxsvm._solvers.coordinate.solver import CoordinateDescent
from jaxsvm._solvers.lagrangian.solver import Lagrangian
from jaxsvm._solvers.smo import SMO
from jaxsvm._train import sizes
from jaxsvm._train.job import LARGEST_FACTOR, WIDE, Job

SOLVERS: dict[str, Solver] = {one.name: one for one in (Lagrangian(), CoordinateDescent(), SMO())}
"""The solvers that a user can name."""

# The representation.
DENSIFIED_WIDTH, DENSIFIED_ENTRIES = 512, 2**20
"""Sparse rows up to this width become dense if they are few, or if their zeros are few enough:"""
DENSIFIED_LINEAR, DENSIFIED_KERNEL = 12, 32
"""so many entries for each stored one. Dense products are that much quicker for each entry."""
LINEAR_GRAM_ROWS, GRAM_EPOCHS = 4096, 100
"""Up to so many wide rows, those inner products are stored, unless they outnumber the entries that
all cells read in so many epochs."""
GRAM_BYTES = 24
"""The bytes for an entry of a Gram matrix: itself in float64, and the products that make it."""
WHOLE_GRAM_ROWS, WHOLE_GRAM_ROWS_IN_A_GRID, FEW_CELLS = 6400, 20_480, 3
"""On a CPU, working sets are quicker above so many rows. More cells repay a larger matrix."""
WORKING_SET, FEWEST_WORKING_ROWS = 2048, 64
SHORT_WORKING_SET, ROWS_FOR_A_SUPPORT_VECTOR = 512, 3
"""Where a lone model should have few support vectors, a CPU starts from so few rows."""
CACHED_WIDTH, CACHE_BYTES = 200, 2e9
"""From this width, a column of the kernel matrix is quicker read again than computed again."""
MONOMIALS, ROWS_FOR_A_MONOMIAL = 2048, 10
"""A polynomial kernel may be solved on so many features. With so many rows each it is quicker."""
STORED_MONOMIAL_BYTES, SOLVED_MONOMIAL_BYTES = 16, 32
"""The bytes for an entry of those features: in every row, and more in the subset being solved."""
HARD_C = 1e4
"""For that choice, a harder margin counts as having this C."""
HARMLESS_ROUNDING, HOPELESS_ROUNDING = 0.1, 10
"""Between these multiples of `tol`, the kernel's worst rounding may or may not defeat its proof."""
SPLIT_BYTES = 2**20
"""Below this size, splitting the rows of one model over devices only slows it down."""

# Small problems, which one float64 program solves from cold.
SMALL_ROWS = 2048
SMALL_UNKNOWNS, SMALL_NEWTON_ROWS = 132, 512
"""Up to so many unknowns, Newton's method on so many sampled rows takes a millisecond a step."""
SMALL_STIFFNESS = 30
"""Up to this C‖x‖², coordinate descent solves a few sparse rows soonest, even narrow ones."""
VISITS_FOR_A_PRODUCT = 4
"""An inner product of two sparse rows takes as long as a whole fit by coordinate descent spends on
so many stored entries."""
TINY_ROWS, MANY_CELLS, TINY_STIFFNESS = 256, 64, 100
"""Warm starts gain little on so few rows. Many such linear problems go to SMO, unless stiff."""
NEWTON_ONLY_UNKNOWNS = 128
"""On a Gram matrix with so few unknowns, the Lagrangian solver needs only its Newton stage."""
SMALL_STEPS, SMALL_BATCH_ENTRIES = 100, 2**20
"""The steps after which a small problem goes on in a pool, and the numbers that a batch holds."""
SLIGHT_BATCH_ENTRIES = 2**17
"""A small search on a CPU is padded to `sizes.COMMON_CELLS` if those hold only so many numbers."""
MOST_TURNS = 16
"""A CPU takes so many larger subsets in one call, one after another in the same memory."""

# The solvers.
SINGLE_TOL = 1e-6
"""Float32 cannot reach a smaller gap."""
SINGLE_MEAN_EXPONENT, SINGLE_LARGEST_EXPONENT = 4, 64
"""Nor can it compute an RBF kernel where gamma‖x‖² is larger, on average or in any row."""
NEWTON_FIRST_UNKNOWNS, NEWTON_FIRST_OPERATIONS = 64, 3e7
"""Newton's method beats the spectral preconditioner up to so many unknowns, or so cheap a step."""
NEWTON_ENTRIES = 5e7
"""The most numbers in the rows that Newton's method holds."""
KERNEL_RANK, SPARSE_RANK, ACCELERATOR_SPARSE_RANK, NEARLY_LINEAR = 256, 16, 128, 3e-4
"""The leading directions that are explicit. With a smaller residual, only Newton's method copes."""
PLAIN_STIFFNESS, DEFLATED_STIFFNESS, SLOW_STIFFNESS = 300, 800, 2
"""Coordinate descent's epochs grow with the stiffness C‖x‖². Above this, the Lagrangian solver is
quicker: on plain rows, on deflated ones, or where visits wait for memory or shrinking drops few."""
DEFLATED_WIDTH, COORDINATE_WIDTH, CACHED_ROWS = 256, 2**15, 2**16
"""Deflation pays from this width, and dense rows above that one are too long for one visit. More
short rows than these do not stay in a cache."""
DOUBLE_SMO_ROWS, DOUBLE_SMO_C = 4096, 20
"""On so small a matrix with so large a C, float64 at once beats a likely second stage."""
DOUBLE_GPU_VALUES, DOUBLE_GPU_ENTRIES = 2**20, 2**27
"""With so few multipliers in all cells, and so little data, a GPU's step waits mostly for its
launches. Where float64 is fast, it then costs less than a second stage."""
DOUBLE_DESCENT_ENTRIES = 2**20
"""Where float64 is fast, it costs an Optax solver little on data this small."""
HASTY, BRIEF, PATIENT, LAST_RESORT = 2, 12, 100, 600
"""Steps without halving the gap: of SMO in float32, of solvers whose steps are long, of others, and
of the last."""

# The batch.
CPU_CELL_BYTES, CPU_CELLS, MOST_CELLS = 6e8, 16, 128
"""A CPU gains nothing from more bytes or cells in flight, and its products want so many."""
SHARED_CALL_ROWS = 2**14
"""Cells that take turns share a call of their program until they have so many rows in all."""
ROUND_OPERATIONS, CONTENDED_OPERATIONS, ACCELERATION = 2e10, 2e8, 100
"""A round lasts tenths of a second on a CPU, and far less while cells wait for a place."""
COMPILE_OPERATIONS = 4e9
"""The operations in a step that repay another compile."""
SLIGHT_VALUES, SLIGHT_ENTRIES = 2**11, 2**12
"""With so few multipliers and so little data, a program spends its time between kernels."""
NARROW, NARROW_CELLS = 48, 4
"""Dense rows of so few features fill less than a tile of XLA's newer matrix kernels. If they are
many, each core takes so many cells of its own."""
SPLIT_OPERATIONS = 5e4
"""XLA keeps a smaller batch of factorisations on one thread."""
PROOF_VALUES, PROOF_FEATURES = 2**17, 32
"""On a CPU, so many multipliers are proven at once, and a cell more for so many dense features."""
FEWEST_ACCELERATOR_CELLS, ACCELERATOR_POOL = 4, 16
"""An accelerator's pool narrows no further, and cells wait only where they exceed the latter."""
IDLE_SHARE = 1 / 8
"""An accelerator's round lasts this share of a typical cell's steps so far, as those that finish
early idle to its end. As much idling again repays the compile of a narrower pool."""
SUPPORT_ENTRIES = 2**28
"""A GPU takes longer to read so many numbers than to launch the kernels that skip most of them."""
HELD_BYTES = 16
"""The bytes for each number of a solution that stays on a GPU: as found, and as proven."""
SOLUTION_BYTES = 24
"""The same on the host, where it is also a start for the next stage, and is copied when proven."""
THREAD_BYTES = 1e9
"""The budget that each thread needs beside its data. With less than twice this, only one works."""
SEARCH_BYTES, SEARCH_RUNS, FEWEST_FOLDS = 3e8, 1024, 10
"""The results of a search that are held at once on a CPU. So many folds go together if they fit."""
SCORE_COPIES, WEIGHT_COPIES = 7, 3
"""While a model is gathered and scored, so many arrays are as large as its scores, or weights."""
LABEL_COPIES = 12
"""A target's own labels, centred, padded and laid out, take the room of so many more scores."""


class Representation(StrEnum):
    DENSE = "dense rows"
    SPARSE = "sparse rows"
    GRAM = "Gram matrix"
    WORKING_SETS = "working sets"


@dataclass(frozen=True)
class Stage:
    """One attempt at the cells that are still unproven. Those with a larger C wait for the next."""

    solver: Solver
    double: bool
    largest_C: float = math.inf

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(np.float64 if self.double else np.float32)

    def __str__(self) -> str:
        return f"{self.solver} in float{64 if self.double else 32}"


@dataclass(frozen=True)
class Width:
    """How a stage runs.

    Attributes:
        threads: The threads that share the cells out.
        cells: The cells that each runs at once.
        subsets: The subsets that each runs at once.
        operations: Those in one step of one cell.
        factorised: The size of the largest matrix that a step factorises.
        in_turn: Whether one program takes those subsets one after another, or else under `vmap`.
    """

    threads: int
    cells: int
    subsets: int
    operations: float
    factorised: int
    in_turn: bool = False

    @property
    def splits_factorisations(self) -> bool:
        """Whether a step factorises a batch of matrices large enough for XLA to split."""
        batch = self.cells * (1 if self.in_turn else self.subsets)
        return batch > 1 and batch * self.factorised**3 > SPLIT_OPERATIONS


@dataclass(frozen=True)
class Plan:
    """How a job is solved.

    Attributes:
        shape: That of one cell, after padding.
        small: Whether one program solves each batch from cold. Otherwise cells run in a pool.
    """

    job: Job
    placement: Placement
    representation: Representation
    shape: Shape
    stages: tuple[Stage, ...]
    small: bool = False

    def __str__(self) -> str:
        rows, columns = self.shape.rows, self.shape.width or self.shape.rows
        stages = ", then ".join(map(str, self.stages))
        return f"{self.representation} ({rows} × {columns}) on {self.placement}: {stages}"

    def with_stages(self, stages: list[Stage]) -> Plan:
        return replace(self, stages=tuple(stages))

    def bytes(self, stage: Stage) -> tuple[float, float]:
        """Estimate a device's bytes for what the cells share, and for one cell."""
        cost, size = stage.solver.cost(self.shape), (8 if stage.double else 4)
        size /= self.placement.row_shares  # type: ignore[assignment]
        return size * (self._numbers(stage) + cost.shared), size * cost.held

    def _numbers(self, stage: Stage) -> float:
        """Count those of the padded data: for sparse rows, the values and their indices."""
        job, shape = self.job, self.shape
        if job.stored is None or shape.width is None:
            return shape.entries
        if stage.solver.sequential:
            return 2 * sizes.entries_by_row(shape.rows, job.stored, self.small) + shape.rows
        return 4 * sizes.entries(job.rows * job.stored) + shape.rows + shape.width  # and transposed

    def width(self, stage: Stage, cells: int) -> Width:
        """Choose how so many of the job's cells run."""
        paths = min(self.job.paths, cells)
        placement, solver = self.placement.with_precision(stage.double), stage.solver
        (shared, each), cost = self.bytes(stage), solver.cost(self.shape)
        placement.require(shared + each, f"a fit on {self.job.rows:,} rows")
        room = placement.memory - shared - (self._held_bytes if self.holds else 0)
        room = min(room, CPU_CELL_BYTES if placement.on_cpu else math.inf)
        room = max(1, int(room / each))
        if self.small:
            return self._small_width(cost, min(cells, room))
        # XLA spreads only a batch's products over the cores, and narrow rows have few of those.
        apart = solver.sequential or (self._narrow and self.shape.rows > CACHED_ROWS)
        threads = min(placement.threads(each), room, cells) if apart and not self.job.fixed else 1
        room, share = room // threads, math.ceil(cells / threads / placement.cell_shares)
        room = room if solver.steps is not None else FINE.below(room)
        if solver.steps is not None:  # equal batches, of any size
            width = math.ceil(share / math.ceil(share / room))
        elif not placement.on_cpu:  # most cells wait for a neighbour, if they have one
            wanted = max(ACCELERATOR_POOL, math.ceil(share / 4), paths // placement.cell_shares)
            width = min(room, HALF_OCTAVES.above(min(share, wanted)))
        elif solver.sequential:
            width = min(room, self._width_in_turn(placement.threads(each)))
        else:  # a cell that waits for a neighbour's solution saves more than width gains
            wanted = max(CPU_CELLS * (2 if self.job.stored else 1), math.ceil(share / 3))
            wanted = NARROW_CELLS if threads > 1 else wanted
            width = min(room, MOST_CELLS, HALF_OCTAVES.above(min(share, wanted)))
        return Width(threads, width * placement.cell_shares, 1, cost.operations, cost.factorised)

    def _width_in_turn(self, threads: int) -> int:
        """Return the width for cells that take turns, and share only products and calls.

        An idle slot costs little, so all stages have the width of the first. Where little would be
        shared it is 1, and a search then runs in the programs of a lone fit.
        """
        wanted = max(self.job.paths // threads, SHARED_CALL_ROWS // self.shape.rows)
        width = HALF_OCTAVES.above(
            min(self.job.cells / threads / self.placement.cell_shares, wanted)
        )
        short = self.shape.width is not None and self.shape.width < DEFLATED_WIDTH
        sparse = self.representation is Representation.SPARSE
        return 1 if sparse or (short and width <= FEW_CELLS) else width

    def _small_width(self, cost: Cost, cells: int) -> Width:
        if self.representation is Representation.SPARSE:  # fits and searches share one program
            threads = self.placement.threads(sum(self.bytes(self.stages[0])))
            threads = min(threads, cells * self.job.subsets)
            return Width(threads, 1, 1, cost.operations, cost.factorised)
        room = int(self.placement.memory / GRAM_BYTES)
        if self.placement.on_cpu:
            room = min(SMALL_BATCH_ENTRIES, room // self.placement.cores)
        most = max(1, int(room / cost.held))
        cells = FINE.above(cells / math.ceil(cells / most))
        most = max(1, int(room / (self.shape.entries + cells * cost.held)))
        if self.placement.on_cpu:
            most = max(1, min(max(most, MOST_TURNS), self.job.subsets // 4))
            subsets = min(OCTAVES.above(self.job.subsets), OCTAVES.below(most))
            common = max(sizes.COMMON_CELLS, OCTAVES.above(cells))
            slight = common * cost.held <= min(SLIGHT_BATCH_ENTRIES, room)
            cells = common if slight and cells > subsets == 1 else cells
        else:  # all step together, and so would any padding
            subsets = FINE.above(self.job.subsets / math.ceil(self.job.subsets / FINE.below(most)))
        in_turn = self.placement.on_cpu and subsets > 1
        batches = math.ceil(self.job.subsets / subsets) * math.ceil(self.job.cells / cells)
        threads = min(batches, self.placement.threads(GRAM_BYTES * self.shape.entries))
        return Width(threads, cells, subsets, cost.operations, cost.factorised, in_turn)

    def work(self, cells: int) -> str:
        """Name the work of a program for so many cells, as a key of `programs.CPU_OPTIONS`."""
        shape = self.shape
        values = cells * shape.loss.shape[1] * shape.rows
        if values <= SLIGHT_VALUES and shape.entries <= SLIGHT_ENTRIES and not self.job.fixed:
            return "slight"
        return "narrow" if self._narrow and shape.rows > SMALL_ROWS else "cells"

    @property
    def _narrow(self) -> bool:
        return self.representation is Representation.DENSE and self.job.features <= NARROW

    def round_steps(self, width: int, operations: float, contended: bool, age: float) -> int:
        """Return how many steps run before the host looks again. Cells have had about `age`."""
        budget = CONTENDED_OPERATIONS if contended else ROUND_OPERATIONS
        if self.representation is Representation.SPARSE and not contended:
            budget /= max(1, VECTORS / width)  # fewer vectors make a product no quicker
        if self.placement.on_cpu:
            return max(1, int(budget / (width * operations)))
        steps = ROUND_OPERATIONS * ACCELERATION / (width * operations)
        may_change = contended or width > FEWEST_ACCELERATOR_CELLS
        return max(1, int(min(steps, IDLE_SHARE * age) if may_change else steps))

    @property
    def on_support(self) -> bool:
        """Whether sums over the rows read only those that have a coefficient."""
        job, stored = self.job, self.representation in (Representation.DENSE, Representation.GRAM)
        lone = job.cells == 1 and len(self.placement.devices) == 1 and not job.fixed
        large = self.shape.entries > SUPPORT_ENTRIES
        return stored and lone and large and self.placement.platform == "gpu"

    @property
    def in_blocks(self) -> bool:
        """Whether each cell's solution is kept by itself, so that it only moves when it must."""
        pooled = self.job.cells > FEW_CELLS and self.representation != Representation.WORKING_SETS
        return pooled and not self.placement.on_cpu and self.placement.cell_shares == 1

    @property
    def holds(self) -> bool:
        """Whether those blocks stay on the device. They need room beside every stage."""
        placement = self.placement
        if not self.in_blocks or placement.platform != "gpu" or len(placement.devices) > 1:
            return False
        others = [sum(self.bytes(replace(stage, double=True))) for stage in self.stages]
        return 2 * self._held_bytes + max(others) <= placement.memory

    @property
    def holds_exact_copy(self) -> bool:
        """Whether their proofs read a float64 copy of the data. Dense rows are widened as read."""
        return self.holds and self.representation is not Representation.DENSE

    @property
    def _held_bytes(self) -> float:
        """Those of the solutions, and of any such copy."""
        (outputs, constraints), shape = self.shape.loss.shape, self.shape
        values = (constraints + 2 * outputs) * shape.rows + outputs * (shape.width or 0)
        copied = self.representation is not Representation.DENSE
        return HELD_BYTES * self.job.cells * values + 8 * copied * shape.entries

    def cells_at_once(self) -> int:
        """Return how many cells have their solutions on the host at once, beside all the models."""
        job, shape, (outputs, constraints) = self.job, self.shape, self.shape.loss.shape
        if not self.placement.on_cpu or job.cells == 1:
            return job.cells
        models = 8 * job.cells * outputs * (2 * job.rows + job.linear * job.features)
        values = (constraints + 2 * outputs) * shape.rows + outputs * (shape.width or 0)
        self.placement.require(models, f"holding {job.cells:,} models")
        return max(1, int((self.placement.memory - models) / 4 / (SOLUTION_BYTES * values)))

    def narrowed(self, width: int, live: int, operations: float, idle: float) -> int:
        """Return the width to go on with, where only so many cells are left.

        `idle` is the steps that this width has wasted, as a share of all the cells' own.
        """
        if self.placement.cell_shares > 1:
            return width
        if self.placement.on_cpu:  # a narrower pool is another compile, so it must pay well
            quarter = math.ceil(width / 4)
            pays = live <= quarter and (width - quarter) * operations > COMPILE_OPERATIONS
            return quarter if pays else width
        narrower = max(OCTAVES.above(live), FEWEST_ACCELERATOR_CELLS)
        return narrower if idle > IDLE_SHARE and 2 * narrower <= width else width

    def proof_width(self) -> int:
        """Return how many cells are proven at once: enough to share each pass over the rows.

        It does not follow how many a stage has finished, as each width is another program.
        """
        (outputs, constraints), shape = self.shape.loss.shape, self.shape
        values = constraints * shape.rows + outputs * (shape.width or 0)
        dense = self.representation is Representation.DENSE
        wanted = max(
            PROOF_VALUES / values, dense * shape.entries / shape.rows / PROOF_FEATURES / outputs, 1
        )
        room = min(self.placement.memory / 4, CPU_CELL_BYTES) / (100 * values)
        share = math.ceil(self.job.cells / self.placement.cell_shares)
        width = OCTAVES.below(min(share, wanted if self.placement.on_cpu else room, room, 64))
        return width * self.placement.cell_shares

    def working_rows(self, free: int) -> int:
        """Return the size of a working set, where so many multipliers are free."""
        most = min(FINE.below(_gram_rows(self.placement.memory)), 8 * WORKING_SET)
        most = min(most, THIRD_OCTAVES.above(self.job.rows), self.shape.rows)
        wanted = max(_first_working_rows(self.job, self.placement), OCTAVES.above(free / 0.75))
        return min(max(FEWEST_WORKING_ROWS, most), wanted)

    @property
    def cache_bytes(self) -> float:
        """The bytes in which working sets keep columns of the kernel matrix."""
        return min(self.placement.memory / 4, CACHE_BYTES) * (self.job.features >= CACHED_WIDTH)


def make_plan(job: Job, placement: Placement, double: bool = False) -> Plan:
    """Plan a job on one subset of rows, whose cells run in a pool. `double` bars float32."""
    gram = job.working_set or _on_gram(job)
    plan = _plan_on(job, _padded_shape(job, gram), placement, double)
    if plan.representation is Representation.WORKING_SETS:
        return replace(plan, shape=job.shape(sizes.rows_of_working_sets(job), None))
    if sum(plan.bytes(plan.stages[0])) > plan.placement.memory:  # a compile beats an error
        return _plan_on(job, job.shape(job.rows, None if gram else job.features), placement, double)
    return plan


def _plan_on(job: Job, shape: Shape, placement: Placement, double: bool) -> Plan:
    rows, gram = shape.rows, shape.width is None
    placement = _arranged(job, shape, placement)
    shape = job.shape(-(-rows // placement.row_shares) * placement.row_shares, shape.width)
    explicit = Representation.DENSE if job.stored is None else Representation.SPARSE
    plan = Plan(job, placement, Representation.GRAM if gram else explicit, shape, ())

    mean, largest = job.exponents
    double |= mean > SINGLE_MEAN_EXPONENT or largest > SINGLE_LARGEST_EXPONENT
    if job.solver is not None and job.fixed:
        cheap = placement.on_cpu or placement.fast_float64
        double |= job.tol == 0 or (cheap and shape.entries <= DOUBLE_DESCENT_ENTRIES)
        return replace(plan, stages=(Stage(job.solver, double),))
    double |= job.tol < SINGLE_TOL or job.raw or _float64_is_free(job, shape, placement)
    if gram and not job.working_set and rows > _whole_gram_rows(job, placement):
        inner = make_plan(replace(job, rows=WORKING_SET, working_set=True), placement.alone())
        stages = [
            Stage(inner.stages[0].solver, one) for one in ([True] if double else [False, True])
        ]
        return Plan(job, placement.alone(), Representation.WORKING_SETS, shape, tuple(stages))
    stages = [one for one in _stages(plan, double) if job.allows(one.solver, shape)]
    fitting = [one for one in stages if sum(plan.bytes(one)) <= placement.memory]
    if job.solver is not None and not stages:  # one that has no place of its own in the order
        fitting = [Stage(job.solver, True)]
    elif job.solver is None and not any(one.double for one in fitting):
        fitting += _lagrangian_stages(job, shape, double=True, newton=False)
    return replace(plan, stages=tuple(fitting or stages[:1]))


def small_plan(job: Job, placement: Placement) -> Plan | None:
    """Plan a job whose subsets are each solved by one float64 program, or return None."""
    cells, crowded = job.cells * job.subsets, job.subsets > 1
    shared_out = len(placement.devices) > 1 and (
        placement.named or placement.split_rows or cells > 1
    )
    by_coordinates = placement.on_cpu and _small_and_sparse(job)
    large = job.rows > _small_rows(job, placement) and not by_coordinates
    if job.fixed or large or placement.across_hosts or placement.platform == "tpu":
        return None
    if shared_out and not crowded:
        return None
    tiny, lone = job.rows <= TINY_ROWS, not crowded and job.cells <= FEW_CELLS
    smo = SMO(BRIEF, in_turn=placement.on_cpu)
    many = tiny and cells > MANY_CELLS and job.mean_square * job.loss.C <= TINY_STIFFNESS
    solver: Solver
    if by_coordinates:
        representation, shape, apt = Representation.SPARSE, sizes.small_sparse_shape(job), True
        solver = CoordinateDescent(BRIEF, damped=job.damped)
    elif (_on_gram(job) or many) and job.allows(smo, shape := sizes.gram_shape(job)):
        representation, solver, apt = Representation.GRAM, smo, lone or tiny or crowded
    elif not _on_gram(job) and job.stored is None:
        representation, shape = Representation.DENSE, sizes.dense_shape(job)
        if _unknowns(shape) > SMALL_UNKNOWNS:  # padding must not make it a large one
            shape = job.shape(shape.rows, FINE.above(job.features))
        solver = Lagrangian(LAST_RESORT, newton_rows=min(shape.rows, SMALL_NEWTON_ROWS))
        apt = _unknowns(shape) <= SMALL_UNKNOWNS and (lone or tiny or crowded)
    else:
        return None
    plan = Plan(job, placement.alone(), representation, shape, (Stage(solver, True),), small=True)
    fits = 3 * sum(plan.bytes(plan.stages[0])) <= placement.memory
    return plan if apt and fits and job.allows(solver, shape) else None


def traced_solver(job: Job) -> tuple[Solver, bool]:
    """Return the one solver that `solve` runs, and whether it is given the Gram matrix."""
    gram = _on_gram(job)
    if job.solver is not None and job.solver.name != Lagrangian.name:
        return job.solver, gram
    shape = job.shape(job.rows, None if gram else job.features)
    solver = _lagrangian_stages(job, shape, double=True, newton=True)[0].solver
    return replace(solver, patience=max(solver.patience, 2 * PATIENT), least_residual=None), gram  # type: ignore[attr-defined, type-var]


def densified(rows: int, features: int, stored: int, linear: bool) -> bool:
    """Say whether a sparse matrix with so many stored entries is better made dense."""
    affordable = max((DENSIFIED_LINEAR if linear else DENSIFIED_KERNEL) * stored, DENSIFIED_ENTRIES)
    narrow = features <= DENSIFIED_WIDTH and rows * features <= affordable
    return narrow or rows * features <= 2 * stored


def like_texts(rows: int, features: int, stored: int, mean_square: float) -> bool:
    """Say whether a linear model's few sparse rows stay so, as their vocabulary may change."""
    mostly_empty = rows * features > DENSIFIED_LINEAR * stored
    return mostly_empty and features > SMALL_UNKNOWNS and mean_square <= SLOW_STIFFNESS


def polynomial_attempts(
    job: Job, rows: int, monomials: int, size: float, placement: Placement
) -> tuple[bool, ...]:
    """Say of each attempt at a polynomial kernel whether it is on the features, or on the kernel.

    `rows` counts those of all subsets, and `size` is the mean size of the kernel's values.
    """
    if not _affords(job, rows, monomials, placement):
        return (False,)
    if job.rows > max(SMALL_ROWS, ROWS_FOR_A_MONOMIAL * monomials):
        return (True,)
    # The share of the objective that the rounding of the sums over the kernel's values may reach.
    rounding = min(float(job.loss.C), HARD_C) * size * job.rows**2 * UNIT
    if rounding <= HARMLESS_ROUNDING * job.tol:
        return (False,)
    return (False, True) if monomials > WIDE and rounding < HOPELESS_ROUNDING * job.tol else (True,)


def needs_cap(job: Job, rows: int, placement: Placement) -> bool:
    """Say whether a linear model is solved as a polynomial is, as on nanoseconds since 1970.

    The dual holds the square of a sum over the rows, in which the multipliers' own rounding counts.
    """
    rounding = min(float(job.loss.C), HARD_C) * job.mean_square * job.rows * UNIT**2
    possible = job.features <= WIDE and not job.lasso and not job.spread
    harmful = rounding > HARMLESS_ROUNDING**2 * job.tol
    return harmful and possible and _affords(job, rows, job.features + 1, placement)


def _affords(job: Job, rows: int, monomials: int, placement: Placement) -> bool:
    each = STORED_MONOMIAL_BYTES * rows + SOLVED_MONOMIAL_BYTES * job.rows
    few = monomials * job.loss.shape[0] <= MONOMIALS
    return few and each * monomials <= placement.memory and job.solver is None


def most_weights(kernel: object, degree: int, features: int) -> int:
    """Return how many weights one output of a model with this kind of kernel can have."""
    if kernel == "poly" and (monomials := math.comb(features + degree, degree)) <= MONOMIALS:
        return monomials
    return features if kernel == "linear" else 0


def subset_threads(job: Job, placement: Placement) -> int:
    """Return how many large subsets are solved side by side, with ample memory for each."""
    gram = min(job.rows, WHOLE_GRAM_ROWS_IN_A_GRID) ** 2 * (not job.linear)
    each = THREAD_BYTES + 16 * job.shape(job.rows, job.features).entries + GRAM_BYTES * gram
    return min(job.subsets, placement.threads(each))


def fold_threads(batches: int, rows: int, placement: Placement) -> int:
    """Return how many batches, each on its own X, train side by side with ample memory for each."""
    gram = min(rows, WHOLE_GRAM_ROWS_IN_A_GRID) ** 2
    return min(batches, placement.threads(THREAD_BYTES + GRAM_BYTES * gram))


def run_values(rows: int, scores: int, weights: int) -> int:
    """Return the numbers held for a model with so many weights, and so many scores for each row."""
    rows, weights = HALF_OCTAVES.above(rows), HALF_OCTAVES.above(weights)  # with their padding
    return SCORE_COPIES * rows * scores + WEIGHT_COPIES * weights


def search_batch(values: int, rows: int, folds: int, placement: Placement) -> tuple[int, int]:
    """Return how many points, and how many folds of each, train at once.

    `values` is how many numbers make up the result of one point on one fold.
    """
    room = min(placement.memory / 4, SEARCH_BYTES * (1 if placement.on_cpu else 10))
    weights = 4 * 8 * rows  # a fold's weights exist in four copies
    fewest = min(FEWEST_FOLDS, placement.memory / (8 * values + weights))
    most = int(max(min(room / (4 * values + weights), SEARCH_RUNS), fewest, 1))
    together = math.ceil(folds / math.ceil(folds / most))
    return max(int(min(room / (4 * values), SEARCH_RUNS) / together), 1), together


def target_batch(
    targets: int, rows: int, weights: int, runs: int, models: int, placement: Placement
) -> int:
    """Return how many targets train at once in so many runs, of which some are kept as models.

    For each target, a model holds its coefficients and its weights, or without weights its scores.
    """
    if placement.on_cpu:
        kept = 8 * models * targets * (rows + (weights or rows))
        placement.require(kept, f"a model of {targets:,} targets")
        placement = replace(placement, memory=placement.memory - kept)
    values = runs * (run_values(rows, 1, weights) + LABEL_COPIES * rows)
    return search_batch(values, rows, targets, placement)[1]


def _on_gram(job: Job) -> bool:
    if job.solver is not None and not job.solver.supports(job.shape(1, job.features)):
        return True
    stores = job.solver is None or job.solver.supports(job.shape(1, None))
    repaid = max(SMALL_ROWS, GRAM_EPOCHS * job.cells * (job.stored or job.features))
    few = job.rows <= min(LINEAR_GRAM_ROWS, repaid)
    return not job.linear or (job.wide and few and stores and not job.spread)


def _small_and_sparse(job: Job) -> bool:
    """Say whether coordinate descent has a few sparse rows solved before any other method."""
    if job.stored is None or not job.linear or job.rows > sizes.SMALL_SPARSE_ROWS:
        return False
    repaid = job.cells * job.stored > VISITS_FOR_A_PRODUCT * job.rows
    solves = job.allows(CoordinateDescent(), job.shape(job.rows, job.features))
    if replace(job, lasso=False).wide:
        return solves and not repaid
    return solves and not job.lasso and job.mean_square * float(job.loss.C) <= SMALL_STIFFNESS


def _padded_shape(job: Job, gram: bool) -> Shape:
    if job.working_set:
        return job.shape(job.rows, None)
    if gram:
        return sizes.gram_shape(job)
    return sizes.dense_shape(job) if job.stored is None else sizes.sparse_shape(job)


def _unknowns(shape: Shape) -> int:
    return ((shape.width or 0) + 1) * shape.loss.shape[0]


def _arranged(job: Job, shape: Shape, placement: Placement) -> Placement:
    """Decide whether several devices split the rows or the cells. Sparse rows are never split."""
    size = 4 * shape.entries
    lone = job.cells == 1 and (placement.named or size > SPLIT_BYTES)
    wanted = placement.split_rows or job.spread or lone or size > placement.memory / 2
    divisible = shape.width is None or job.stored is None
    return placement.by_rows() if wanted and divisible else placement.by_cells(job.cells)


def _float64_is_free(job: Job, shape: Shape, placement: Placement) -> bool:
    few = job.cells * shape.loss.shape[1] * shape.rows <= DOUBLE_GPU_VALUES and not job.working_set
    little = shape.entries <= min(DOUBLE_GPU_ENTRIES, placement.memory / GRAM_BYTES)
    return placement.fast_float64 and few and little


def _small_rows(job: Job, placement: Placement) -> float:
    """Return the most rows in a small problem.

    A GPU steps a batch of subsets almost as quickly as one, and a pool takes them one by one.
    """
    if not placement.fast_float64 or job.cells > FEW_CELLS:
        return SMALL_ROWS
    entries = job.shape(job.rows, None if _on_gram(job) else job.features).entries
    return SMALL_ROWS * max(1, min(job.subsets, placement.memory / GRAM_BYTES / entries))


def _gram_rows(memory: float) -> int:
    return int((memory / GRAM_BYTES) ** 0.5)


def _first_working_rows(job: Job, placement: Placement) -> int:
    few = ROWS_FOR_A_SUPPORT_VECTOR * job.support <= SHORT_WORKING_SET
    return SHORT_WORKING_SET if few and placement.on_cpu else WORKING_SET


def _whole_gram_rows(job: Job, placement: Placement) -> int:
    """Return the most rows for which one Gram matrix fits, and beats working sets."""
    rows = _gram_rows(placement.memory * placement.row_shares)
    if placement.on_cpu:
        rows = min(rows, WHOLE_GRAM_ROWS_IN_A_GRID if job.cells > FEW_CELLS else WHOLE_GRAM_ROWS)
    if _first_working_rows(job, placement) < WORKING_SET:  # most of the matrix would go unread
        rows = min(rows, SMALL_ROWS)
    return max(rows, FEWEST_WORKING_ROWS)


def _stages(plan: Plan, double: bool) -> Iterator[Stage]:
    """Yield the stages for a job, cheapest first. Some may be unable to solve it."""
    job, shape, placement = plan.job, plan.shape, plan.placement
    rank = SPARSE_RANK if placement.on_cpu else ACCELERATOR_SPARSE_RANK
    general = _lagrangian_stages(job, shape, double, newton=True, wide_rank=rank)
    named, on_cpu = job.solver is not None, placement.on_cpu and not placement.split_rows
    if shape.width is None and (on_cpu or named):
        shrunk_size = WORKING_SET if on_cpu and shape.rows >= 2 * WORKING_SET else 0
        smo = SMO(PATIENT if named else BRIEF, on_cpu, shrunk_size)
        soon = not job.working_set and shape.rows <= DOUBLE_SMO_ROWS and job.loss.C > DOUBLE_SMO_C
        yield from [Stage(replace(smo, patience=BRIEF if job.working_set else HASTY), False)] * (
            not (double or soon or (shape.rows <= TINY_ROWS and not job.working_set))
        )
        yield Stage(smo, True)
    elif shape.width is not None:
        deflated = job.stored is None and shape.width >= DEFLATED_WIDTH and not job.lasso
        descent = CoordinateDescent(PATIENT if named else BRIEF, deflated, job.damped)
        if named:
            yield from (Stage(descent, one) for one in ([True] if double else [False, True]))
        elif on_cpu and (largest_C := _coordinate_limit(job, shape, general[0], deflated)):
            yield Stage(descent, double, largest_C)
    yield from general


def _coordinate_limit(job: Job, shape: Shape, rival: Stage, deflated: bool) -> float:
    """Return the largest C for which coordinate descent is tried before its rival, or 0."""
    dense = job.stored is None
    if dense and job.features > COORDINATE_WIDTH:
        return 0
    if job.wide or job.damped:  # there the rival's cost grows faster with C
        return math.inf
    if job.lasso:  # its steps adapt to C and to the rows' lengths
        few = (job.features + 1) * job.loss.shape[0] <= NEWTON_FIRST_UNKNOWNS
        return 0 if rival.double or few else math.inf
    # No multiplier of a squared loss rests on an upper bound, so shrinking drops few.
    if rival.double or (job.loss.squared and dense):
        return 0
    slow = job.loss.squared or (shape.rows > CACHED_ROWS and dense and not deflated)
    limit = SLOW_STIFFNESS if slow else DEFLATED_STIFFNESS if deflated else PLAIN_STIFFNESS
    return limit / (job.mean_square + 1e-300)


def _lagrangian_stages(
    job: Job, shape: Shape, double: bool, newton: bool, wide_rank: int = SPARSE_RANK
) -> list[Stage]:
    if shape.width is None:
        return _on_inner_products(shape, double, newton)
    if job.wide:  # no Newton stage: its rank would make sparse rows dense
        solver = Lagrangian(LAST_RESORT, wide_rank, rotate=True)
        return [Stage(solver, False)] * (not double) + [Stage(solver, True)]
    stages = _on_features(shape, shape.width, double, newton)
    if job.raw and job.stored is not None:
        return [Stage(Lagrangian(3 * PATIENT), True), stages[-1]]
    return stages


def _on_features(shape: Shape, width: int, double: bool, newton: bool) -> list[Stage]:
    """Return the Lagrangian solver's stages on explicit rows.

    Newton's method is indifferent to scale and to C, but costs each cell a factorisation in each
    step. So it comes first only where that is cheap, or where L1 leaves no axes to share.
    """
    rows, outputs = shape.rows, shape.loss.shape[0]
    unknowns, rotate = (width + 1) * outputs, not shape.lasso and width <= LARGEST_FACTOR
    if not newton or unknowns > LARGEST_FACTOR:
        single = Stage(Lagrangian(3 * PATIENT, rotate=rotate), False)
        return [single] * (not double) + [Stage(Lagrangian(3 * LAST_RESORT, rotate=rotate), True)]
    held = min(rows, int(NEWTON_ENTRIES / (unknowns * outputs)), max(4096, 3 * unknowns))
    last = Stage(Lagrangian(_newton_patience(unknowns), newton_rows=held), True)
    if unknowns**2 * (rows + unknowns) <= NEWTON_FIRST_OPERATIONS and rows <= 2 * SMALL_ROWS:
        return [last]
    if unknowns <= NEWTON_FIRST_UNKNOWNS or (shape.lasso and unknowns <= min(rows, 1024)):
        first = Lagrangian(3 * BRIEF, newton_rows=min(rows, max(1024, 3 * unknowns)))
    else:
        first = Lagrangian(max(2 * BRIEF, unknowns // 16), rotate=rotate)
    return [Stage(first, double), last]


def _on_inner_products(shape: Shape, double: bool, newton: bool) -> list[Stage]:
    """Return the Lagrangian solver's stages on a Gram matrix: ever more of it is explicit."""
    rows, outputs = shape.rows, shape.loss.shape[0]
    rank = min(KERNEL_RANK, max(1, rows // 4 if rows <= TINY_ROWS else rows // 8))
    if not newton:
        return [Stage(Lagrangian(LAST_RESORT, rank, rotate=True), True)]
    most = min(rows, LARGEST_FACTOR // 2 // outputs)
    held = min(rows, 2 * most * outputs, int(NEWTON_ENTRIES / (most * outputs**2)))
    last = Stage(Lagrangian(_newton_patience(most * outputs), most, held), True)
    if rows * outputs <= NEWTON_ONLY_UNKNOWNS:
        return [last]
    if rows <= SMALL_NEWTON_ROWS or rank * outputs > 1024:
        stages = [Stage(Lagrangian(min(PATIENT, rows // 8), rank, rotate=True), True), last]
    else:
        spectral = Lagrangian(PATIENT, rank, rotate=True, least_residual=NEARLY_LINEAR)
        middle = Lagrangian(3 * PATIENT, min(rank, 128), SMALL_NEWTON_ROWS)
        stages = [Stage(spectral, True), Stage(middle, True), last]
    single = not double and rows > SMALL_NEWTON_ROWS
    return [replace(stages[0], double=False)] * single + stages


def _newton_patience(unknowns: int) -> int:
    """Newton's method waits the longer, the cheaper its steps are."""
    return LAST_RESORT if unknowns <= LAST_RESORT else PATIENT
