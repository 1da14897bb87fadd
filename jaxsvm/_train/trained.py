"""Trained models, gathered from the results of their cells into the user's coordinates."""

import threading
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxsvm._core.kernels import Kernel
from jaxsvm._core.multiclass import pairs
from jaxsvm._core.polynomial import Monomials
from jaxsvm._data.blocks import Matrix
from jaxsvm._data.dataset import Dataset
from jaxsvm._data.prediction import Expansion, Predictor
from jaxsvm._runtime.hosts import fetch
from jaxsvm._runtime.programs import compiled
from jaxsvm._train.held import Held, in_blocks, on_host, put_beside, values_of
from jaxsvm._train.results import Results, widened
from jaxsvm._train.settings import Settings

DIVERGED = 1e9
"""A solver with fixed steps has diverged where its objective has grown by this factor."""
STATIONARY = -np.inf
"""The gap of a model that meets the KKT conditions of a problem that is not convex. It is within
every tolerance, but proves nothing: users are shown a gap's absolute value."""
SCORE_NOISE = 2e-4
"""The share of a typical score that rounding may usually add to a prediction."""


@dataclass
class Trained:
    """The models of some runs. A model is made of parts: one, or one for each class or pair.

    A cell's number is run × parts + part.

    Attributes:
        settings: Those of each run.
        kernel: Their kernel.
        X: The training rows.
        y: Each run's class numbers or targets, shape (runs, rows).
        classes: The number of classes.
        weights: Shape (runs, outputs, features), or None with a kernel that has no `monomials`.
        bias: Shape (runs, outputs).
        coefficients: Shape (runs, outputs, rows). For one-vs-one, a row has one for each rival of
            its class in place of one for each pair.
        scores: The solver's own on the training rows, shape (runs, outputs, rows), if it saw them.
        objectives: Shape (runs, parts).
        gaps: Shape (runs, parts).
        double: Whether a part's kernel is evaluated in float64, shape (runs, parts).
        cancels: Whether its sums cancel too much for float32, in the same shape.
        constant: Whether its weights gain nothing, and were set to 0. In the same shape.
        histories: Shape (runs × parts, steps), each padded with NaN.
        convex: Whether the problems are. If not, the gaps only measure the KKT violations.
        largest_nu: For ν-SVC, the most that each run's classes allow. A run above it has no model.
        monomials: For a polynomial kernel on explicit features, what the weights multiply.
        plans: The text of the plans that ran, each with the stages of it that did.
    """

    settings: list[Settings]
    kernel: Kernel
    X: Matrix
    y: Any
    classes: int
    weights: np.ndarray | None
    bias: np.ndarray
    coefficients: np.ndarray | Held
    scores: np.ndarray | Held | None
    objectives: np.ndarray
    gaps: np.ndarray
    double: np.ndarray
    cancels: np.ndarray
    constant: np.ndarray
    histories: np.ndarray
    convex: bool = True
    largest_nu: np.ndarray | None = None
    monomials: Monomials | None = None
    plans: list[str] = field(default_factory=list)
    _lock: Any = field(default_factory=threading.Lock)

    @property
    def multiclass(self) -> str | None:
        return self.settings[0].strategy(self.classes)

    def add(self, dataset: Dataset, rows: np.ndarray, cells: np.ndarray, results: Results) -> None:
        """Take in the results of cells of shape (subsets, cells) on rows of shape (subsets, rows).

        Padding is row −1. A cell that has a result already keeps it if both its gap and its
        objective are better.
        """
        parts, hold = self.gaps.shape[1], self._can_hold(results)
        needed = ["weights"] if hold else ["weights", "coefficients", "scores"]
        found = on_host(results.solution, needed)
        found = found.scaled(1 / found.unit) if self.settings[0].nu_svc else found
        weights, bias = self._linear_model(dataset, rows, found)
        runs, own = np.divmod(cells.ravel(), parts)
        old, outputs = self.gaps[runs, own], bias.shape[1]
        better = (found.gap <= old) | np.isnan(old) | (found.objective < self.objectives[runs, own])
        kept: Any = slice(None) if better.all() else better
        runs, own, places = (
            runs[kept],
            own[kept],
            (own[:, None] * outputs + np.arange(outputs))[kept],
        )
        self.bias[runs[:, None], places] = bias[kept]
        if self.weights is not None:
            self.weights[runs[:, None], places] = weights[kept]
        self.objectives[runs, own], self.gaps[runs, own] = found.objective[kept], found.gap[kept]
        self.cancels[runs, own] = _cancelling(dataset, rows, found)[kept]
        self.double[runs, own] = results.double[kept] | self.cancels[runs, own]
        with self._lock:
            if results.history.shape[1] > self.histories.shape[1]:
                self.histories = widened(self.histories, results.history.shape[1])
            self.histories[cells.ravel()[kept]] = widened(results.history, self.histories.shape[1])[
                kept
            ]

        # The rows of a stack of data sets are numbered within each.
        columns = np.where(rows < 0, -1, rows % self.y.shape[1])
        if hold:
            sources = _sources(columns[0], self.y.shape[1])
            levels = np.zeros((len(self.gaps), 1, 1))
            self.coefficients, self.scores = (
                Held(one.reshape(self.gaps.shape), sources, levels)
                for one in (found.coefficients, found.scores)
            )
            return
        assert not isinstance(self.coefficients, Held)
        assert not isinstance(self.scores, Held)
        subsets = np.arange(len(rows)).repeat(cells.shape[1])[kept]
        place = partial(_scatter, runs, places, columns, subsets)
        if self.scores is not None:
            self.scores = place(self.scores, found.scores[kept])
        if self.multiclass != "ovo":
            self.coefficients = place(self.coefficients, found.coefficients[kept])
            return
        columns, (first, second) = (
            columns[subsets],
            (side[own, None] for side in pairs(self.classes)),
        )
        labels = self.y[runs[:, None], columns]
        members = (columns >= 0) & ((labels == first) | (labels == second))
        rivals = np.where(labels == first, second - 1, first)
        where = (
            np.broadcast_to(runs[:, None], members.shape)[members],
            rivals[members],
            columns[members],
        )
        self.coefficients[where] = found.coefficients[kept, 0][members]

    def fetch(self) -> None:
        """Bring what the devices hold to the host, where it can change."""
        self.coefficients = np.asarray(self.coefficients)
        self.scores = None if self.scores is None else np.asarray(self.scores)

    def make_constant(self, cells: np.ndarray, bias: np.ndarray) -> None:
        """Give some cells no weights, and intercepts of shape (cells, outputs)."""
        self.fetch()
        assert not isinstance(self.coefficients, Held)
        assert not isinstance(self.scores, Held)
        runs, own = np.divmod(cells, self.gaps.shape[1])
        places = runs[:, None], own[:, None] * bias.shape[1] + np.arange(bias.shape[1])
        self.constant[runs, own], self.cancels[runs, own], self.bias[places] = True, False, bias
        if self.scores is not None:
            self.scores[places] = bias[..., None]
        if self.weights is not None:  # the coefficients stay, as the proof's dual point
            self.weights[places] = 0
        elif self.multiclass != "ovo":
            self.coefficients[places] = 0
        else:
            for run, first, second in zip(
                runs, *np.array(pairs(self.classes))[:, own], strict=True
            ):
                self.coefficients[run, second - 1, self.y[run] == first] = 0
                self.coefficients[run, first, self.y[run] == second] = 0

    def _can_hold(self, results: Results) -> bool:
        """Say whether results in blocks are all that there will be, and right as they are."""
        found, whole = results.solution, len(results.double) == self.gaps.size
        plain = self.multiclass != "ovo" and not self.settings[0].nu_svc
        weighted = self.weights is None or found.weights is not None
        on_device = in_blocks(found.scores) and isinstance(found.scores[0], Array)
        return on_device and whole and plain and weighted and bool(np.isnan(self.gaps).all())

    def _linear_model(
        self, dataset: Dataset, rows: np.ndarray, found: Any
    ) -> tuple[Any, np.ndarray]:
        """Return the weights, if the model has any, and the intercepts that go with them."""
        if self.weights is None:
            return None, found.bias
        if (weights := found.weights) is None:
            by_subset = found.coefficients.reshape(len(rows), -1, rows.shape[1])
            weights = dataset.adjoints(rows, by_subset).reshape(*found.bias.shape, -1)
        return dataset.linear_model(weights, found.bias, self.weights.shape[2])

    def dual_coefficients(self, run: int) -> np.ndarray:
        return values_of(self.coefficients, run)

    def objective(self, run: int) -> float:
        reg = self.settings[run].reg
        return float(self.objectives[run].sum() * (1 if reg is None else reg))

    def gap(self, run: int) -> float:
        """Return the largest gap among a run's parts, or NaN if its steps diverged."""
        settings, limit = self.settings[run], np.inf
        if settings.optax and not settings.optax.invariant:
            limit = DIVERGED * self.history(run)[0] + 1 / DIVERGED
        if not settings.hard and not self.objective(run) < limit:
            return np.nan
        gap = self.gaps[run].max()  # other losses are never negative, so 0 is a lower bound too
        if not self.convex and not np.isnan(gap):
            return STATIONARY if gap <= settings.tol else np.inf
        return float(gap if settings.task == "one_class" or settings.nu_svc else np.minimum(gap, 1))

    def history(self, run: int) -> np.ndarray:
        """Return a run's objective after each step. A part that has ended keeps its last."""
        parts = self.histories.reshape(*self.gaps.shape, -1)[run]
        taken = ~np.isnan(parts)
        if not taken.any():
            return np.array([self.objective(run)])
        steps = np.arange(np.flatnonzero(taken.any(axis=0))[-1] + 1)
        last = np.maximum.accumulate(np.where(taken[:, : len(steps)], steps, 0), axis=1)
        return np.nansum(np.take_along_axis(parts, last, axis=1), axis=0)

    def plan(self) -> str:
        """Describe what ran."""
        origin = "polynomial features as " * (self.monomials is not None)
        return "\n".join(origin + line for line in dict.fromkeys(self.plans))

    def predictor(self) -> Predictor:
        """Return the models of all runs."""
        terms: Any = self.weights
        if terms is None:
            coefficients = np.asarray(self.coefficients)
            used = np.flatnonzero(coefficients.any(axis=(0, 1)))
            vectors = used if self.kernel.kind == "precomputed" else self.X[used]
            classes = self.y[0, used] if self.multiclass == "ovo" else None
            double = bool(self.double.any())
            terms = Expansion(self.kernel, vectors, coefficients[..., used], classes, double)
        return Predictor(terms, self.bias, self.multiclass, self.classes, self.monomials)


def _cancelling(dataset: Dataset, rows: np.ndarray, found: Any) -> np.ndarray:
    """Mark the cells whose kernel sums cancel too much for float32.

    A smooth loss hardly feels the noise in its scores, so float32 may well have solved those.
    """
    if dataset.kernel.kind == "linear":
        return np.zeros(len(found.gap), bool)
    lengths = dataset.kernel_magnitudes(rows).rows
    if not in_blocks(found.scores):
        lengths = lengths.repeat(len(found.gap) // len(rows), axis=0)[:, None]
        with np.errstate(over="ignore", invalid="ignore"):  # a cell may have diverged
            return _cancels(found.coefficients, found.scores, lengths)
    with jax.enable_x64(True):
        lengths, cancels = put_beside(found.scores, lengths), compiled(_cancels)
        cells = zip(found.coefficients, found.scores, strict=True)
        return np.array(fetch([cancels(*blocks, lengths) for blocks in cells]))


def _cancels(coefficients: Any, scores: Any, lengths: Any) -> Any:
    terms = ((coefficients * lengths) ** 2).sum(axis=(-2, -1)) ** 0.5 * lengths.mean()
    return np.finfo(np.float32).eps * terms > SCORE_NOISE * abs(scores).mean(axis=(-2, -1))


def _sources(columns: np.ndarray, count: int) -> np.ndarray:
    """Return where each of so many rows is among some columns, or −1."""
    sources = np.full(count, -1)
    sources[columns[columns >= 0]] = np.flatnonzero(columns >= 0)
    return sources


def _scatter(
    runs: np.ndarray,
    places: np.ndarray,
    columns: np.ndarray,
    subsets: np.ndarray,
    target: np.ndarray,
    values: np.ndarray,
) -> np.ndarray:
    """Write values (cells, outputs, rows) to the runs, outputs and columns that they belong to.

    Values that fill the whole target are returned in its place.
    """
    if (columns != columns[0]).any():
        for subset in np.unique(subsets):
            own = subsets == subset
            _scatter(runs[own], places[own], columns[[subset]], subsets[own], target, values[own])
        return target
    count = target.shape[2]
    if np.array_equal(columns[0, :count], np.arange(count)):
        values = values[..., :count]
    else:
        sources = _sources(columns[0], count)
        values = values[..., sources]
        values[..., sources < 0] = 0
    if values.size == target.size:
        return np.require(values.reshape(target.shape), np.float64, "W")
    target[runs[:, None], places] = values
    return target
