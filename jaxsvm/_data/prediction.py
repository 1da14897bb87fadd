"""The scores of trained models on rows of the host, one model or many at once."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np

from jaxsvm._core.kernels import Kernel
from jaxsvm._core.multiclass import decide, pairs_by_class
from jaxsvm._core.polynomial import Monomials
from jaxsvm._data.blocks import Matrix, as_floats, blocks_of, interleaved, times
from jaxsvm._data.padding import OCTAVES
from jaxsvm._data.tiles import STRIP, Basis, Block, Tiles
from jaxsvm._runtime.devices import Placement
from jaxsvm._runtime.forks import check_not_forked
from jaxsvm._runtime.hosts import default_devices

BLOCK_SCORES = 2**22
"""The most raw scores of pairs of classes that are held at once."""
MANY_CLASSES = 32
"""With so many classes, a call of a program for each costs a CPU more than its arithmetic."""


@dataclass(frozen=True)
class Expansion:
    """Kernel models on the same support vectors.

    Attributes:
        kernel: The kernel.
        vectors: The support vectors, or for a precomputed kernel their row numbers.
        coefficients: Shape (models, outputs, vectors). For one-vs-one, a vector has one for each
            rival of its class in place of one for each pair.
        classes: For one-vs-one, each vector's class number.
        double: Whether the kernel is evaluated in float64.
    """

    kernel: Kernel
    vectors: Matrix
    coefficients: np.ndarray
    classes: np.ndarray | None
    double: bool

    def products(self, X: Matrix) -> np.ndarray:
        """Return the scores without intercepts, shape (models, outputs, rows)."""
        models, own, _ = self.coefficients.shape
        outputs = own if self.classes is None else own * (own + 1) // 2
        result = np.zeros((models, outputs, X.shape[0]))
        if not self.coefficients.size or not X.shape[0]:
            return result
        check_not_forked()
        device = self._host or jax.default_device.value
        with jax.enable_x64(self.double), jax.default_device(device):
            if outputs > own >= MANY_CLASSES - 1 and jax.default_backend() == "cpu":
                self._add_on_host(result, X)
                return result
            blocks = self._tiles.blocks(X, np.arange(X.shape[0]))
            blocks = list(blocks) if len(self._groups) > 1 else blocks  # type: ignore[assignment]
            for places, basis in self._groups:  # a vector's values serve all pairs of its class
                result[:, places] += self._tiles.product(basis, blocks).reshape(models, own, -1)
        return result

    def _add_on_host(self, result: np.ndarray, X: Matrix) -> None:
        """Add up one-vs-one scores from tiles that each hold the vectors of many classes."""
        (models, own, _), start = self.coefficients.shape, 0
        numbers, _ = pairs_by_class(own + 1)
        size = min(STRIP, len(self._sorted[0][1])) if X.shape[0] > STRIP else None  # for a cache
        for block in self._tiles.blocks(X, np.arange(X.shape[0]), size):
            scores, start = result[..., start : start + block.count], start + block.count
            for vectors, coefficients, spans in self._sorted:
                values = np.asarray(self._tiles.values(block, vectors))[: block.count]
                for k, span in spans:
                    part = coefficients[span].T @ values[:, span].T
                    scores[:, numbers[k]] += part.reshape(models, own, -1)

    @cached_property
    def _host(self) -> Any:
        """The host's CPU, where float64 is wanted and the default device has none. Else None."""
        placement = Placement.choose(default_devices(), math.inf, None)
        moved = placement.with_precision(self.double)
        return None if moved is placement else moved.local_device

    @cached_property
    def _tiles(self) -> Tiles:
        dtype = np.dtype(np.float64 if self.double else np.float32)
        return Tiles.of(self.kernel.afresh(), self._matrix, dtype)

    @cached_property
    def _groups(self) -> list[tuple[np.ndarray | slice, Basis]]:
        """The vectors on the device, in groups that each add to some of the outputs."""
        _, own, count = self.coefficients.shape
        if self.classes is None:
            return [(slice(None), self._basis(interleaved(np.arange(count))))]
        numbers, _ = pairs_by_class(own + 1)
        members = ((k, np.flatnonzero(self.classes == k)) for k in np.unique(self.classes))
        return [(numbers[k], self._basis(of)) for k, of in members]

    @cached_property
    def _sorted(self) -> list[tuple[Block, np.ndarray, list[tuple[int, slice]]]]:
        """Blocks of the vectors in the order of their classes, with each class's span in them."""
        assert self.classes is not None
        order, parts = np.argsort(self.classes, kind="stable"), []
        basis = self._basis(order)
        for block, coefficients in basis.blocks:
            own, order = self.classes[order[: block.count]], order[block.count :]
            spans = [(k, slice(*own.searchsorted([k, k + 1]))) for k in np.unique(own)]
            parts.append((block, np.asarray(coefficients)[:, : basis.outputs], spans))
        return parts

    @property
    def _matrix(self) -> Matrix:
        return np.empty((0, 1)) if self.kernel.kind == "precomputed" else self.vectors

    def _basis(self, chosen: np.ndarray) -> Basis:
        rows = self.vectors[chosen] if self.kernel.kind == "precomputed" else chosen
        flat = self.coefficients.reshape(-1, self.coefficients.shape[-1])
        return self._tiles.basis(self._matrix, rows, flat[:, chosen])


@dataclass(frozen=True)
class Predictor:
    """Models of one form.

    Attributes:
        terms: Weights of shape (models, outputs, features), or a kernel expansion.
        bias: Shape (models, outputs).
        multiclass: How the outputs tell more than two classes apart, or None.
        classes: The number of classes.
        monomials: What the weights multiply, if not the features themselves.
    """

    terms: np.ndarray | Expansion
    bias: np.ndarray
    multiclass: str | None
    classes: int
    monomials: Monomials | None = None

    def outputs(self, X: Matrix) -> np.ndarray:
        """Return the raw scores, shape (models, outputs, rows)."""
        if isinstance(self.terms, Expansion):
            scores = self.terms.products(X)
        else:
            flat = self._times(X, self.terms.reshape(-1, self.terms.shape[-1]).T)
            scores = flat.T.reshape(*self.bias.shape, X.shape[0])
        return np.add(scores, self.bias[..., None], out=scores)

    def decisions(self, X: Matrix) -> np.ndarray:
        """Return decision values, shape (models, rows) or (models, rows, classes)."""
        if self.multiclass != "ovo":
            return decide(self.outputs(X), self.multiclass, self.classes)
        decisions = np.empty((len(self.bias), X.shape[0], self.classes))
        for rows in score_blocks(X.shape[0], self.bias.size):
            decisions[:, rows] = decide(self.outputs(X[rows]), self.multiclass, self.classes)
        return decisions

    def some_outputs(self, X: Matrix, wanted: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
        """Yield models' numbers with their raw scores (outputs, rows), in pieces, rows in order.

        `wanted` has shape (models, rows). All models share the kernel's values, and a row that none
        wants is not read.
        """
        if not (used := wanted.any(axis=0)).all():
            X, wanted = X[np.flatnonzero(used)], wanted[:, used]
        paired = self.multiclass == "ovo"
        for rows in score_blocks(X.shape[0], self.bias.size) if paired else [slice(None)]:
            outputs = self.outputs(X[rows])
            for model in np.flatnonzero(wanted[:, rows].any(axis=1)).tolist():
                yield model, outputs[model].compress(wanted[model, rows], axis=1)

    def _times(self, X: Matrix, weights: np.ndarray) -> np.ndarray:
        if self.monomials is None:
            return times(X, weights)
        blocks = blocks_of(max(X.shape[0], 1), len(weights))
        with np.errstate(over="ignore", invalid="ignore"):  # the caller names the row
            return np.concatenate([self.monomials.of(as_floats(X[b])) @ weights for b in blocks])


def score_blocks(rows: int, outputs: int) -> list[slice]:
    """Cut rows into blocks whose raw scores can be held at once."""
    return blocks_of(rows, OCTAVES.above(outputs), BLOCK_SCORES)  # whole tiles
