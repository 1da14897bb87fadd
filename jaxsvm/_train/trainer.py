"""Turn runs into cells, group the cells by the rows that they share, and solve each group."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import jax
import numpy as np
import scipy.sparse

from jaxsvm._core.kernels import Kernel, contrast
from jaxsvm._core.loss import WeightedBinary, WestonWatkins
from jaxsvm._core.multiclass import pairs
from jaxsvm._core.nu import largest_nu
from jaxsvm._core.pytrees import index
from jaxsvm._data.blocks import Matrix, row_squares
from jaxsvm._data.dataset import SAMPLE, Dataset
from jaxsvm._data.features import Features, LinearFeatures
from jaxsvm._data.kernel_checks import Definiteness, KernelError, check_kernel, sample_matrix
from jaxsvm._data.padding import FINE
from jaxsvm._data.resident import Resident, beside
from jaxsvm._data.validation import Data
from jaxsvm._runtime.devices import Placement
from jaxsvm._runtime.hosts import Spread
from jaxsvm._runtime.loops import MarkDeclined
from jaxsvm._runtime.progress import Progress
from jaxsvm._runtime.threads import interruptible, side_by_side
from jaxsvm._solvers.cells import one_class_tol, split_classes
from jaxsvm._train import plan as plans
from jaxsvm._train import pool, sizes, working_set
from jaxsvm._train.batch import Batch, Labels
from jaxsvm._train.constant import resolve_small_gains
from jaxsvm._train.fallback import report_declined_mark, solve_in_stages
from jaxsvm._train.job import LONG_MEAN_SQUARE, LONG_SHARE, RAW_MEAN_SQUARE, Job
from jaxsvm._train.paths import path_numbers
from jaxsvm._train.polynomial import Add, PolynomialCells
from jaxsvm._train.results import Results, count_steps
from jaxsvm._train.settings import NEEDS_SMO, Settings
from jaxsvm._train.small import solve_small
from jaxsvm._train.trained import Trained


@dataclass(frozen=True)
class Runs:
    """Models to train together. The settings must have one `Trainer.structure`.

    Attributes:
        settings: Those of each run.
        weights: Sample weights, shape (folds, rows).
        folds: Each run's row of the weights.
        targets: In place of the data's own y, vectors of it, shape (vectors, rows).
        vectors: Each run's row of the targets.
    """

    settings: Sequence[Settings]
    weights: np.ndarray
    folds: Any = 0
    targets: np.ndarray | None = None
    vectors: Any = 0


class Trainer:
    """Trains runs on one data set, and keeps on the devices what later runs can use again.

    If X is a stack of data sets, every run is trained on each, and the data set varies slowest.
    """

    def __init__(self, data: Data, placement: Placement, progress: Progress) -> None:
        self.data, self.placement, self._progress = data, beside(data.X, placement), progress
        self._kept: tuple[Any, Dataset] | None = None
        self._functions: dict[int, Kernel] = {}

    def structure(self, settings: Settings) -> tuple[Any, ...]:
        """Return what runs that are trained together must share."""
        classes = len(self.data.classes)
        cell, kernel = settings.cell(classes, 1.0), self._kernel(settings)
        solver = settings.optax is not None or settings.solver
        shared = settings.strategy(classes), settings.fit_intercept, repr(settings.class_weight)
        return (
            *shared,
            solver,
            jax.tree.structure(cell),
            kernel.kind,
            repr(jax.tree.leaves(kernel)),
            kernel.degree,
        )

    def train(self, runs: Runs) -> Trained:
        """Train some runs."""
        return interruptible(lambda: self._train(runs), self._progress)

    def _train(self, runs: Runs) -> Trained:
        data, first = self.data, runs.settings[0]
        dataset, strategy = self._dataset(first), first.strategy(len(data.classes))
        labels, levels, cells = self._cells(runs, dataset)
        parts = cells.tol.shape[1]
        paired = strategy == "ovo" and runs.targets is None and data.stack == 1
        subsets, numbers = self._subsets(first, paired, cells.tol.shape)
        blank, largest_nu = partial(self._blank, runs, dataset, cells, not paired), None
        if first.nu_svc:  # the runs whose classes cannot meet it get no steps
            largest = self._largest_nu(labels, cells, strategy)
            largest_nu = np.tile(largest, data.stack)
            cells = replace(
                cells, max_iter=np.where(cells.loss.nu > largest[:, None], 0, cells.max_iter)
            )
        cells = jax.tree.map(lambda leaf: np.tile(leaf.ravel(), data.stack), cells)

        def solve(dataset: Dataset, cells: Any, add: Add) -> None:
            cells, add = _with_padded_classes(cells, add)
            wanted = ((cells.max_iter > 0) | np.isnan(trained.gaps.ravel()))[numbers].any(axis=1)
            for group in _alike(subsets):
                if len(group := group[wanted[group]]):
                    own = [subsets[i] for i in group], numbers[group]
                    ran = self._solve(dataset, first, labels, cells, *own, add)
                    trained.plans += [str(plan.with_stages(stages)) for plan, stages in ran]

        def attempt(cells: Any) -> None:
            if features is None:
                solve(dataset, cells, trained.add)
            else:
                how = self.placement, self._progress
                PolynomialCells(features, labels, cells, trained, *how).run(solve)

        for features in self._attempts(dataset, first, labels, index(cells, numbers), subsets):
            trained = blank(features)
            with self._progress.part(1 / parts):
                attempt(cells)
            if not _unfinished(cells, trained.gaps.ravel(), count_steps(trained.histories)).any():
                break
        known = first.loss in ("hinge", "squared_hinge", "epsilon_insensitive") and first.nu is None
        if known and trained.convex and not first.optax:
            with self._progress.part(0):
                resolve_small_gains(trained, labels, cells, attempt)
        if isinstance(features, LinearFeatures):
            trained.weights, trained.bias = features.plain(trained.weights, trained.bias)
            trained.monomials = None
        trained.largest_nu = largest_nu
        levels = np.tile(np.broadcast_to(levels[runs.vectors], len(runs.settings)), data.stack)
        trained.bias += levels[:, None]
        if trained.scores is not None and levels.any():
            trained.scores = trained.scores + levels[:, None, None]
        return trained

    def _kernel(self, settings: Settings) -> Kernel:
        kernel = settings.make_kernel(self.data.X.shape[1], lambda: self.data.variance)
        if callable(kernel.kind):
            return self._functions.setdefault(id(kernel.kind), kernel.afresh())
        return kernel

    def _dataset(self, settings: Settings) -> Dataset:
        """Return the data as these settings see it."""
        X, kernel, solver = self.data.X, self._kernel(settings), settings.optax
        # Rows without weight are left out, unless they keep their place in a solver's batches.
        invariant = not solver or solver.invariant
        present = (self.data.weight > 0) | (not invariant)
        key = kernel.kind, settings.centres_rows(sparse=False), invariant
        if self._kept is None or self._kept[0] != key:
            self._kept = None
            X = _compact(X, kernel.kind == "linear")
            centred = settings.centres_rows(scipy.sparse.issparse(X))
            rows = np.flatnonzero(np.tile(present, self.data.stack))
            pruned = kernel.kind == "linear" and invariant
            self._kept = key, Dataset(X, rows, kernel, centred, pruned)
        dataset = self._kept[1]
        dataset.kernel = kernel
        strongest = jax.tree.map(np.max, kernel)
        numbers = kernel.degree, *jax.tree.leaves(strongest)
        dataset.findings = dataset.keep(
            "findings", numbers, lambda: check_kernel(strongest, dataset.X)
        )
        only_smo = dataset.findings.definiteness in (Definiteness.CENTRED, Definiteness.NONE)
        if only_smo and not settings.allows_smo(len(self.data.classes)):
            raise KernelError(NEEDS_SMO)
        return dataset

    def _attempts(
        self, dataset: Dataset, settings: Settings, labels: Labels, cells: Any, subsets: list[Any]
    ) -> list[Features | None]:
        """Return what to solve on in turn: capped features, or None for the data as it is."""
        kernel, plain = dataset.kernel, self.data.stack == 1 and settings.task != "one_class"
        raw = kernel.kind == "linear" and dataset.mean_square > RAW_MEAN_SQUARE
        if not plain or not (raw or (kernel.kind == "poly" and kernel.proven)):
            return [None]
        job = _job(dataset, settings, labels, cells, max(map(len, subsets)), len(self.data.classes))
        job = replace(job, features=self.data.X.shape[1])  # the features keep any empty columns
        if raw and not plans.needs_cap(job, dataset.X.shape[0], self.placement):
            return [None]
        X = self.data.X if dataset.sparse else dataset.on_host().X
        if raw:
            return [LinearFeatures.of(X, dataset.rows, settings.fit_intercept)]
        monomials = math.comb(job.features + kernel.degree, kernel.degree)
        size = float(dataset.kernel_magnitudes(dataset.rows).rows.mean()) ** 2
        attempts = plans.polynomial_attempts(job, X.shape[0], monomials, size, self.placement)
        features = Features(X, dataset.rows, kernel, settings.fit_intercept)
        return [features if on_features else None for on_features in attempts]

    def _cells(self, runs: Runs, dataset: Dataset) -> tuple[Labels, np.ndarray, Any]:
        """Return the labels, each target vector's level, and cells of shape (runs, parts)."""
        data, first, count = self.data, runs.settings[0], len(runs.settings)
        targets = data.y[None] if runs.targets is None else runs.targets
        folds, vectors = (
            np.broadcast_to(one, count).astype(np.int32) for one in (runs.folds, runs.vectors)
        )
        weights = runs.weights
        if first.class_weight is not None:  # the factors depend on both the fold and the labels
            both, inverse = np.unique(np.stack([folds, vectors], 1), axis=0, return_inverse=True)
            plain, y = weights[both[:, 0]], targets[both[:, 1]]
            tables = list(zip(plain, y, strict=True))
            weights = np.array([data.weighted(first.class_weight, *one) for one in tables])
            folds = inverse.ravel().astype(np.int32)
        levels = np.zeros(len(targets))
        if first.centres_targets:
            levels = np.median(targets[:, data.weight > 0], axis=1)

        distinct = {id(one): one for one in runs.settings}
        places = {key: place for place, key in enumerate(distinct)}
        own = np.array([places[id(one)] for one in runs.settings])
        each = [one.cell(len(data.classes), 1.0) for one in distinct.values()]
        cells: Any = jax.tree.map(lambda *leaves: np.array(leaves, float)[own], *each)
        mean_form = np.array([one.reg is not None for one in distinct.values()])[own]
        C = cells.loss.C / np.where(mean_form, weights.sum(axis=1)[folds], 1)
        cells = replace(cells, loss=replace(cells.loss, C=C), fold=folds, target=vectors)
        if first.task == "one_class":
            rows = dataset.rows[:: -(-len(dataset.rows) // 64)]
            sample = sample_matrix(jax.tree.map(np.max, dataset.kernel), dataset.X, rows)
            cells = replace(cells, tol=one_class_tol(cells.tol, contrast(sample)))
        classes = len(data.classes)
        cells = split_classes(cells, strategy := first.strategy(classes), classes)
        if first.class_weight is not None and strategy == "ovr" and not first.nu_svc:
            # As in LIBLINEAR, a class's weight multiplies its C only in its own problem.
            factors: Any = np.array([data.class_factors(first.class_weight, *t) for t in tables])
            loss = WeightedBinary(**vars(cells.loss), factor=factors[folds])
            cells, weights = replace(cells, loss=loss), plain
        centred, weights = [
            _padded(np.tile(one, data.stack) if data.stack > 1 else one)
            for one in (targets - levels[:, None], weights)
        ]
        return Labels(centred, weights, np.abs(levels).max()), levels, cells

    def _largest_nu(self, labels: Labels, cells: Any, strategy: str | None) -> np.ndarray:
        """Return the largest nu that the classes of each run can meet, with room for rounding."""
        tables = zip(labels.targets[cells.target[:, 0]], cells.fold[:, 0], strict=True)
        classes = len(self.data.classes)
        totals = [np.bincount(y.astype(int), labels.weights[fold], classes) for y, fold in tables]
        return largest_nu(np.array(totals), strategy) * (1 + 4 * np.finfo(float).eps)

    def _subsets(
        self, settings: Settings, paired: bool, shape: tuple[int, int]
    ) -> tuple[list[np.ndarray], np.ndarray]:
        """Return sets of rows, and the numbers of the cells on each, shape (subsets, cells)."""
        assert self._kept is not None
        data, rows = self.data, self._kept[1].rows
        numbers = np.arange(data.stack * math.prod(shape))
        if not paired:
            return np.split(rows, data.stack), numbers.reshape(data.stack, -1)
        # A class without weight keeps its rows, so that each of its pairs has some.
        present = (data.weight > 0) | (np.bincount(data.y, data.weight) == 0)[data.y]
        order = np.flatnonzero(present)[np.argsort(data.y[present], kind="stable")]
        members = np.split(order, np.cumsum(np.bincount(data.y[present]))[:-1])
        sides = zip(*(side.tolist() for side in pairs(len(members))), strict=True)
        return [np.concatenate((members[a], members[b])) for a, b in sides], numbers.reshape(
            shape
        ).T

    def _blank(
        self, runs: Runs, dataset: Dataset, cells: Any, scored: bool, features: Features | None
    ) -> Trained:
        data, first = self.data, runs.settings[0]
        count, parts, rows = data.stack * len(runs.settings), cells.tol.shape[1], len(data.y)
        outputs, classes = parts * cells.loss.shape[0], len(data.classes)
        y = np.broadcast_to(data.y, (count, rows))
        if runs.targets is not None:
            y = np.tile(runs.targets[cells.target[:, 0]], (data.stack, 1))
        linear, by_class = first.kernel == "linear", first.strategy(classes) == "ovo"
        monomials = features.monomials if features else None
        width = monomials.count if monomials else data.X.shape[1]
        return Trained(
            settings=list(runs.settings) * data.stack,
            kernel=replace(dataset.kernel, kind=first.kernel),
            X=data.X if linear else dataset.X,
            y=y,
            classes=classes,
            weights=np.zeros((count, outputs, width)) if linear or monomials else None,
            bias=np.zeros((count, outputs)),
            coefficients=np.zeros((count, classes - 1 if by_class else outputs, rows)),
            scores=np.zeros((count, outputs, rows)) if scored else None,
            objectives=np.zeros((count, parts)),
            gaps=np.full((count, parts), np.nan),
            double=np.zeros((count, parts), bool),
            cancels=np.zeros((count, parts), bool),
            constant=np.zeros((count, parts), bool),
            histories=np.zeros((count * parts, 0)),
            convex=dataset.findings.definiteness is not Definiteness.NONE,
            monomials=monomials,
        )

    def _solve(
        self,
        dataset: Dataset,
        settings: Settings,
        labels: Labels,
        cells: Any,
        subsets: list[np.ndarray],
        numbers: np.ndarray,
        add: Add,
    ) -> list[tuple[plans.Plan, list[plans.Stage]]]:
        """Solve the cells on subsets of like sizes: all at once if small, and then what is left.

        Returns:
            The plans that ran, each with the stages of it that did.
        """
        longest, classes, done = max(map(len, subsets)), len(self.data.classes), []
        job = _job(dataset, settings, labels, index(cells, numbers), longest, classes)
        left, progress = cells.max_iter[numbers] > 0, self._progress
        if plan := plans.small_plan(job, self.placement):
            real = np.arange(plan.shape.rows) < np.array([len(one) for one in subsets])[:, None]
            rows = np.full(real.shape, -1)
            rows[real] = np.concatenate(subsets)
            gaps, steps = np.full(len(cells.tol), np.nan), np.zeros(len(cells.tol), int)

            def deliver(down: np.ndarray, across: np.ndarray, results: Results) -> None:
                own = numbers[np.ix_(down, across)]
                gaps[own.ravel()], steps[own.ravel()] = results.solution.gap, results.steps
                add(dataset, rows[down], own, results)

            filled = np.where(real, rows, rows[:, :1])
            try:
                own = index(cells, numbers)
                solve_small(dataset, plan, filled, real, labels, own, deliver, progress)
                done.append((plan, list(plan.stages)))
            except MarkDeclined:
                report_declined_mark(job)
            left = _unfinished(cells, gaps, steps)[numbers]

        unsolved = np.flatnonzero(left.any(axis=1)).tolist()
        threads = plans.subset_threads(replace(job, subsets=max(len(unsolved), 1)), self.placement)

        def solve(subset: int) -> None:
            rows, own = np.sort(subsets[subset]), numbers[subset, left[subset]]
            alone = dataset if len(rows) == len(dataset.rows) else dataset.subset(rows, subset)
            paths = path_numbers(index(cells, own)).max() + 1
            left_over = replace(job, cells=len(own), paths=int(paths), subsets=1)
            plan = plans.make_plan(left_over, self.placement.for_thread(threads))
            batch = Batch.lay_out(
                alone.on_host() if plan.shape.width is None else alone, plan, rows, labels
            )
            on_parts = plan.representation is plans.Representation.WORKING_SETS
            run = working_set.run if on_parts else pool.run
            for some in np.array_split(own, math.ceil(len(own) / plan.cells_at_once())):
                found = batch.blank(len(some))
                ran = solve_in_stages(run, batch, index(cells, some), found, progress, plan.stages)
                add(batch.dataset, np.where(batch.real, batch.rows, -1)[None], some[None], found)
                done.append((plan, ran))

        side_by_side(solve, unsolved, threads, progress)
        return done


def _with_padded_classes(cells: Any, add: Add) -> tuple[Any, Add]:
    """Give a joint loss its padded classes. Also return what adds results without them."""
    if not isinstance(cells.loss, WestonWatkins):
        return cells, add
    real = cells.loss.classes
    classes = FINE.above(real)
    counts: Any = np.full(len(cells.tol), float(real))
    loss = replace(cells.loss, classes=classes, real_classes=counts)

    def add_real(dataset: Dataset, rows: np.ndarray, cells: np.ndarray, results: Results) -> None:
        add(dataset, rows, cells, results.first_outputs(real))

    return replace(cells, loss=loss), add if classes == real else add_real


def _unfinished(cells: Any, gaps: np.ndarray, steps: np.ndarray) -> np.ndarray:
    """Mark the cells that are unproven, and have steps left."""
    return ~(gaps <= cells.tol) & (steps < cells.max_iter)


def _job(
    dataset: Dataset, settings: Settings, labels: Labels, cells: Any, rows: int, classes: int
) -> Job:
    """Describe cells of shape (subsets, cells) for a plan."""
    X, kernel, (subsets, count) = dataset.X, dataset.kernel, cells.tol.shape
    loss = index(cells.loss, np.unravel_index(cells.loss.C.argmax(), cells.tol.shape))
    mean_square, exponents, support = math.inf, (0.0, 0.0), math.inf
    if kernel.kind == "linear" and not settings.optax:
        mean_square = dataset.mean_square * labels.weights.mean() / labels.score_size(loss)
    elif kernel.kind == "rbf":
        own = np.max(kernel.gamma) * dataset.squares[dataset.rows]
        exponents = own.mean(), own.max()
        lone = classes == 2 and cells.tol.size == 1 and rows > plans.SMALL_ROWS
        if lone and not isinstance(X, Resident):  # only a CPU's plan asks
            support = _support(dataset.on_host(), labels.targets[cells.target.item()])
    long_rows = dataset.sparse and LONG_MEAN_SQUARE < mean_square < math.inf
    solver = settings.named_solver
    if dataset.findings.definiteness is not Definiteness.PLAIN and settings.allows_smo(classes):
        solver = plans.SOLVERS["smo"]
    return Job(
        loss=loss,
        lasso=cells.penalty.lasso is not None,
        intercept=settings.fit_intercept,
        linear=kernel.kind == "linear",
        solver=solver,
        rows=rows,
        features=X.shape[1],
        stored=max(X.nnz, 1) / X.shape[0] if dataset.sparse else None,
        cells=count,
        subsets=subsets,
        tol=0 if settings.optax and jax.enable_x64.value else cells.tol.max(),
        mean_square=mean_square,
        exponents=(math.inf, math.inf) if callable(kernel.kind) else exponents,
        support=support,
        spread=isinstance(X, Spread),
        damped=bool(long_rows and dataset.long_share > LONG_SHARE),
        ridge=bool(np.any(cells.penalty.ridge)),
    )


def _support(dataset: Dataset, y: np.ndarray) -> float:
    """Guess how many support vectors an RBF kernel needs for two classes.

    The multipliers of the rarer class balance those of about as many other rows, and of more where
    the kernel's value between two typical rows is small.
    """
    rarer = int(np.bincount(y[dataset.rows] > 0, minlength=2).min())
    sample = dataset.X[dataset.rows[:: len(dataset.rows) // SAMPLE]].astype(np.float64)
    distances = row_squares(sample[1:] - sample[:-1], np.arange(SAMPLE - 1), 0 * dataset.offset)
    with np.errstate(over="ignore"):
        return 2 * max(rarer, 1) * np.exp(np.max(dataset.kernel.gamma) * np.median(distances))


def _alike(subsets: list[np.ndarray]) -> list[np.ndarray]:
    """Group subsets by size. Those of a group are padded to one size, and share a program."""
    sizes = np.array([len(one) for one in subsets])
    octaves = np.ceil(np.log2(np.maximum(sizes, 64)))
    octaves[1.5 * sizes >= sizes.max()] = np.inf
    return [np.flatnonzero(octaves == octave) for octave in np.unique(octaves)]


def _padded(table: np.ndarray) -> np.ndarray:
    """Repeat a table's rows up to one of a few numbers, so that like tables share a program."""
    count = sizes.table_rows(*table.shape)
    return table if count == len(table) else np.resize(table, (count, table.shape[1]))


def _compact(X: Matrix, linear: bool) -> Matrix:
    """Make narrow sparse data dense, where the plan finds that better."""
    if not scipy.sparse.issparse(X) or not plans.densified(X.shape[0], X.shape[1], X.nnz, linear):
        return X
    if linear and plans.like_texts(X.shape[0], X.shape[1], X.nnz, X.power(2).sum() / X.shape[0]):
        return X
    exact = (X.data.astype(np.float32) == X.data).all()
    return X.astype(np.float32 if exact else np.float64).toarray()
