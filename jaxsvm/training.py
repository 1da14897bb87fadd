"""From checked data and settings to trained models: one candidate, or a grid of them."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
import scipy.sparse

from jaxsvm.blocks import Matrix, rounded_up
from jaxsvm.inputs import Data
from jaxsvm.kernel_checks import check_kernel
from jaxsvm.kernels import Kernel
from jaxsvm.ladder import Ladder
from jaxsvm.margins import Binary, Loss, Regression
from jaxsvm.model import Model
from jaxsvm.placement import Placement
from jaxsvm.pool import Lane, Result
from jaxsvm.problem import Solution
from jaxsvm.progress import Progress
from jaxsvm.settings import Settings
from jaxsvm.solvers.certified import Certified
from jaxsvm.solvers.descent import Descent
from jaxsvm.solvers.dual_ascent import DualAscent
from jaxsvm.spaces import KernelSpace, Space, compact


@dataclass
class Trained:
    """One candidate after training.

    Attributes:
        settings: Its settings.
        parts: The result of each of its problems (one, or one for each class or pair of classes),
            with the space that it was solved in and whether its coefficients are the model.
        level: What was subtracted from regression targets.
        outputs: If asked for, its raw scores (outputs, rows) on the training rows, and then on
            the validation rows.
    """

    settings: Settings
    level: float
    parts: list[tuple[Result, Space, bool]] = field(default_factory=list)
    outputs: list[list[np.ndarray]] = field(default_factory=lambda: [[], []])

    @property
    def objective(self) -> float:
        return self.settings.unit * sum(float(part[0].solution.objective) for part in self.parts)

    @property
    def gap(self) -> float:
        """The largest gap among the parts, or NaN if the steps diverged."""
        gap = float(np.max([part[0].solution.gap for part in self.parts]))
        if isinstance(self.settings.solver, Descent):
            first = sum(float(part[0].history[0]) for part in self.parts)
            gap = gap if self.objective <= 1e9 * max(first, 1e-9) else np.nan
        if isinstance(self.settings.solver, DualAscent) and not self.settings.hard:
            gap = gap if np.isfinite(self.objective) else np.nan
        return gap if self.settings.task == "one_class" else float(np.minimum(gap, 1))

    @property
    def converged(self) -> bool:
        return bool(self.gap <= self.settings.tol)


class Trainer:
    """Trains candidates on one data set, and keeps what later candidates can use again.

    Args:
        data: The data.
        folds: Sample weights, one row for each fold. A candidate names its row.
        placement: The devices.
        progress: Where finished work is reported.
        many_kernels: Whether tables of distances are worth keeping for another gamma.
    """

    def __init__(
        self,
        data: Data,
        folds: np.ndarray,
        placement: Placement,
        progress: Progress,
        many_kernels: bool = False,
    ) -> None:
        self.data, self.folds, self.placement, self.progress = data, folds, placement, progress
        self._many_kernels = many_kernels
        self._X = compact(data.X)
        self._ladders: dict[Any, Ladder] = {}
        self._family: Any = None

    def kernel(self, settings: Settings) -> Kernel:
        return settings.make_kernel(self._X.shape[1], lambda: self.data.variance)

    def structure(self, settings: Settings) -> tuple[Any, ...]:
        """Return what candidates must share to be trained together."""
        classes = len(self.data.classes)
        lane = jax.tree.structure(self._lane(settings, 0, 1.0, 1.0))
        family = settings.kernel, settings.strategy(classes), settings.fit_intercept, settings.task
        weights = None if settings.class_weight is None else repr(settings.class_weight)
        return (
            (family, type(settings.solver), settings.penalty == "l2"),
            lane,
            tuple(vars(self.kernel(settings)).values()),
            weights,
        )

    def train(
        self,
        candidates: Sequence[tuple[Settings, int]],
        scored: bool = False,
        validation: Matrix | None = None,
    ) -> list[Trained]:
        """Train candidates of one structure, each on the fold that it names."""
        data, first = self.data, candidates[0][0]
        kernel, classes = self.kernel(first), len(data.classes)
        if (family := self.structure(first)[0]) != self._family:
            self._ladders, self._family = {}, family
        check_kernel(kernel, self._X)
        weights = np.array([data.weighted(first.class_weight, fold) for fold in self.folds])
        shifted = first.task == "regression" and first.fit_intercept and not first.solver
        level = float(np.median(data.y[data.weight > 0])) if shifted else 0.0
        totals = weights.sum(axis=1)
        trained = [Trained(settings, level) for settings, _ in candidates]
        tasks = list(self._tasks(first.strategy(classes)))
        for number, (rows, positives) in enumerate(tasks):
            lanes = [
                self._lane(one, fold, totals[fold], positive)
                for positive in positives
                for one, fold in candidates
            ]
            ladder = self._ladders.get(number) or self._ladder(
                first, kernel, rows, [len(r) for r, _ in tasks], len(lanes)
            )
            self._ladders[number], space = ladder, ladder.space
            ladder.y = data.y[space.rows] - level
            ladder.weights = weights[:, space.rows] * (np.arange(len(space.rows)) < space.count)
            if isinstance(space, KernelSpace):
                space.use(kernel)
            with self.progress.part(1 / (len(tasks) * len(positives))):
                results = self._solve(ladder, lanes)
            solutions = [result.solution for result in results]
            outputs: list[Any] = []
            if scored and len(tasks) == 1:
                outputs.append([one.scores[:, : space.count] for one in solutions])
            elif scored:
                outputs.append(space.scores(solutions, ladder.dual, self._X).astype(np.float32))
            if validation is not None:
                outputs.append(space.scores(solutions, ladder.dual, validation))
            for lane, (result, one) in enumerate(zip(results, itertools.cycle(trained))):
                one.parts.append((result, space, ladder.dual))
                for kept, scores in zip(one.outputs, outputs, strict=False):
                    kept.append(scores[lane] + np.float64(level) if level else scores[lane])
            if len(tasks) > 1:
                space.release()
                ladder.remainder = None
        return trained

    def model(self, trained: Trained) -> Model:
        """Put a candidate's parts together, in the user's own coordinates and row numbers."""
        settings, data = trained.settings, self.data
        supports, blocks, linear, biases = [], [], [], []
        for result, space, dual in trained.parts:
            used = np.flatnonzero(result.solution.coefficients.any(axis=0))
            supports.append(space.rows[used])
            blocks.append(result.solution.coefficients[:, used])
            if settings.kernel == "linear":
                weights, bias = space.linear_model(result.solution, dual)
                linear.append(weights)
            biases.append(bias if linear else result.solution.bias.astype(np.float64))
        support, outputs = np.unique(np.concatenate(supports)), len(blocks[0])
        dual_coef = np.zeros((len(support), outputs * len(blocks)))
        for number, (rows, block) in enumerate(zip(supports, blocks, strict=True)):
            dual_coef[np.searchsorted(support, rows), number * outputs : (number + 1) * outputs] = (
                block.T
            )
        bias = np.concatenate(biases) + trained.level
        if outputs > 1 and not settings.solver:
            bias -= bias.mean()  # only differences between the classes' scores matter
        histories = [part[0].history for part in trained.parts]
        longest = max(map(len, histories))
        column = (..., 0) if len(bias) == 1 else (..., slice(None))
        stored = settings.kernel not in ("linear", "precomputed")
        return Model(
            weights=np.concatenate(linear).T[column] if linear else None,
            bias=bias[column],
            support=support,
            dual_coef=dual_coef[column],
            support_vectors=self._X[support] if stored else None,
            kernel=None if linear else self.kernel(settings),
            objective=trained.objective,
            gap=trained.gap,
            converged=trained.converged,
            history=sum(
                np.pad(h.astype(np.float64), (0, longest - len(h)), "edge") for h in histories
            ),
            loss=settings.loss,
            multiclass=settings.strategy(len(data.classes)),
            labels=tuple(data.classes.tolist()),
            label_dtype=data.classes.dtype.str,
            n_features=self._X.shape[1],
            feature_names=data.feature_names,
            double=any(part[0].double for part in trained.parts),
        )

    def _tasks(self, strategy: str | None) -> Iterator[tuple[np.ndarray, list[float]]]:
        """Yield sets of rows, each with the classes that are scored as +1 on it."""
        y, classes = self.data.y, len(self.data.classes)
        if strategy == "ovo":
            members = [np.flatnonzero(y == k) for k in range(classes)]
            for first, second in itertools.combinations(range(classes), 2):
                yield np.union1d(members[first], members[second]), [float(second)]
        else:
            yield (
                np.arange(len(y)),
                list(map(float, range(classes))) if strategy == "ovr" else [1.0],
            )

    def _lane(self, settings: Settings, fold: int, total: float, positive: float) -> Lane:
        loss = settings.make_loss(len(self.data.classes), total, positive)
        solver = settings.solver or Certified(settings.tol, 0.0, 0, 0)
        return Lane(solver, loss, settings.make_penalty(), settings.unit, fold)

    def _ladder(
        self, settings: Settings, kernel: Kernel, rows: np.ndarray, sizes: list[int], lanes: int
    ) -> Ladder:
        """Choose how some rows are represented, padded and placed."""
        X, count = self._X, len(rows)
        sparse, linear, certified = (
            scipy.sparse.issparse(X),
            kernel.kind == "linear",
            not settings.solver,
        )
        wide = X.shape[1] > max(256, count / 4 if sparse else count)
        dual = not linear or (wide and certified and settings.penalty == "l2")
        tabled = not linear or (dual and count <= 4096)

        # Like sizes are padded to the same size, so that they share a compiled program.
        size = count
        if len(sizes) > 1:
            size = max(sizes) if 1.5 * count >= max(sizes) else rounded_up(count, 1)
        if size <= 2048 and certified:
            size = max(64, rounded_up(size, 1 if size <= 256 else 4))
        entries = size**2 if tabled else size * X.shape[1]
        placement = self.placement.arrange(4 * entries, lanes, divisible=tabled or not sparse)
        rows = np.resize(rows, -(-size // placement.row_shares) * placement.row_shares)

        shiftable = linear and settings.fit_intercept and settings.task != "one_class"
        centred = kernel.kind == "rbf" or (shiftable and not isinstance(settings.solver, Descent))
        if tabled:
            keep = self._many_kernels and 32 * sum(n**2 for n in sizes) < placement.memory
            X = np.asarray(X) if isinstance(X, jax.Array) else X
            space: Space = KernelSpace(X, rows, count, centred, False, kernel, keep)
        else:
            space = Space(X, rows, count, centred, certified)
        return Ladder(space, rows, rows, settings.fit_intercept, dual, placement)

    def _solve(self, ladder: Ladder, lanes: list[Lane]) -> list[Result]:
        known = [_flat(lane, ladder) for lane in lanes]
        open_lanes = [lane for lane, result in zip(lanes, known, strict=True) if result is None]
        self.progress.add(len(lanes) - len(open_lanes))
        solved = iter(ladder.solve(open_lanes, self.progress) if open_lanes else [])
        return [result or next(solved) for result in known]


def _flat(lane: Lane, ladder: Ladder) -> Result | None:
    """Return the constant model where it has no loss: a relative gap cannot close on 0."""
    loss: Loss = lane.loss
    if isinstance(lane.solver, Descent) or not isinstance(loss, Binary | Regression):
        return None
    present, y = ladder.weights[lane.fold] > 0, ladder.y
    y = np.where(y == loss.positive, 1.0, -1.0) if isinstance(loss, Binary) else y
    low, high = (y[present].min(), y[present].max()) if present.any() else (0.0, 0.0)
    bias = (low + high) / 2 * ladder.intercept
    if max(high - bias, bias - low) > getattr(loss, "epsilon", 0):
        return None
    weights, zeros = np.zeros((1, ladder.space.width)), np.zeros((1, len(y)))
    return Result(
        Solution(weights, np.array([bias]), zeros, zeros, zeros + bias, 0, 0, 0, 0), np.zeros(1)
    )
