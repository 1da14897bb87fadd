"""A trained candidate: its parts, their joint figures, and the model that they make."""

from dataclasses import dataclass

import numpy as np

from jaxsvm.blocks import Matrix
from jaxsvm.inputs import Data
from jaxsvm.kernels import Kernel
from jaxsvm.lanes import Result
from jaxsvm.model import Model
from jaxsvm.settings import Settings
from jaxsvm.solvers.descent import Descent
from jaxsvm.spaces import Space


@dataclass(frozen=True)
class Part:
    """One problem of a candidate: its only one, or that of a class or a pair of classes.

    Attributes:
        space: The rows that it was solved on.
        result: What the solver found.
        outputs: If asked for, its raw scores (outputs, rows) on the training rows.
        validation_outputs: The same on the validation rows.
    """

    space: Space
    result: Result
    outputs: np.ndarray | None
    validation_outputs: np.ndarray | None


@dataclass(frozen=True)
class Trained:
    """One candidate after training.

    Attributes:
        settings: Its settings.
        kernel: Its kernel.
        level: What was subtracted from regression targets.
        parts: Its problems.
    """

    settings: Settings
    kernel: Kernel
    level: float
    parts: list[Part]

    @property
    def results(self) -> list[Result]:
        return [part.result for part in self.parts]

    @property
    def objective(self) -> float:
        return self.settings.unit * sum(float(one.solution.objective) for one in self.results)

    @property
    def gap(self) -> float:
        """The largest gap among the parts, or NaN if the steps diverged."""
        settings, limit = self.settings, np.inf
        if isinstance(settings.solver, Descent):
            limit = 1e9 * sum(float(one.history[0]) for one in self.results) + 1e-9
        if not settings.hard and not self.objective < limit:
            return np.nan
        gap = np.max([one.solution.gap for one in self.results])
        # Other losses are never negative, so 0 is a lower bound too.
        return float(gap if settings.task == "one_class" else np.minimum(gap, 1))

    @property
    def converged(self) -> bool:
        return bool(self.gap <= self.settings.tol)

    def model(self, data: Data, X: Matrix) -> Model:
        """Put the parts together, in the user's own coordinates and row numbers."""
        settings, solutions = self.settings, [one.solution for one in self.results]
        spaces = [part.space for part in self.parts]
        used = [np.flatnonzero(one.coefficients.any(axis=0)) for one in solutions]
        numbers = [space.rows[rows] for space, rows in zip(spaces, used, strict=True)]
        support, outputs = np.unique(np.concatenate(numbers)), len(solutions[0].bias)
        dual_coef = np.zeros((len(support), len(spaces), outputs))
        for part, (one, rows) in enumerate(zip(solutions, used, strict=True)):
            dual_coef[np.searchsorted(support, numbers[part]), part] = one.coefficients[:, rows].T

        linear = settings.kernel == "linear"
        weights, biases = None, tuple(one.bias for one in solutions)
        if linear:
            blocks, biases = zip(*map(Space.linear_model, spaces, solutions), strict=True)
            weights = np.concatenate(blocks).T
        bias = np.concatenate(biases, dtype=np.float64) + self.level
        if outputs > 1 and not settings.solver:
            bias -= bias.mean()  # only differences between the classes' scores matter
        histories = [one.history.astype(np.float64) for one in self.results]
        longest = max(map(len, histories))
        column = (..., 0) if len(bias) == 1 else (..., slice(None))
        return Model(
            weights=None if weights is None else weights[column],
            bias=bias[column],
            support=support,
            dual_coef=dual_coef.reshape(len(support), len(bias))[column],
            support_vectors=None if linear or settings.kernel == "precomputed" else X[support],
            kernel=None if linear else self.kernel,
            objective=self.objective,
            gap=self.gap,
            converged=self.converged,
            history=sum(np.r_[one, one[-1:].repeat(longest - len(one))] for one in histories),
            loss=settings.loss,
            multiclass=settings.strategy(len(data.classes)),
            labels=tuple(data.classes.tolist()),
            label_dtype=data.classes.dtype.str,
            n_features=X.shape[1],
            feature_names=data.feature_names,
            double=any(one.scores.dtype == np.float64 for one in solutions),
        )
