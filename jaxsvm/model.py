"""A trained SVM."""

from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse

from jaxsvm.blocks import Matrix, times
from jaxsvm.decisions import choose, decide, scored_classes
from jaxsvm.forks import check_not_forked
from jaxsvm.inputs import check_like, check_truth, check_weights
from jaxsvm.isolation import isolated
from jaxsvm.kernels import Kernel
from jaxsvm.pytrees import Leaf, pytree, static
from jaxsvm.scoring import Outcome, Scoring, Source, is_several, scorers
from jaxsvm.tiles import Tiles

BLOCK_SCORES = 2**23
"""The most raw scores that one-vs-one prediction holds at once."""


@pytree
class Model:
    """An immutable pytree of NumPy arrays, as `fit` returns it.

    With one score for each row the last axis of `weights`, `dual_coef` and `bias` is left out.
    Otherwise it runs over the classes, or for one-vs-one over the pairs (0, 1), (0, 2), …,
    (1, 2), …, where a positive score is a vote for the second class.

    Attributes:
        weights: Shape (features, outputs). None with a kernel.
        bias: The intercepts, shape (outputs,).
        support: The row numbers of the support vectors in the training data.
        dual_coef: αᵢyᵢ on those rows, shape (support vectors, outputs).
        support_vectors: Those rows, where a kernel needs them.
        kernel: The kernel with its `kind`, `gamma`, `coef0` and `degree`, or None.
        objective: The primal value, summed over the problems of one-vs-rest or one-vs-one.
        gap: (primal − dual) / primal: at most this share of `objective` is above the optimum.
        converged: Whether `gap` is within the tolerance.
        history: The objective after each step of the solver.
        loss: The name of the loss.
        multiclass: How more than two classes are told apart, or None.
        n_features: The width of the training data.
        feature_names: Its column names, if it had any.
        scaling: None, or (shift, factor): rows become (x − shift) × factor before anything else.
        notes: Pairs of text that travel with the model.

    Example:
        >>> import jaxsvm
        >>> model = jaxsvm.fit([[0.0], [1.0], [4.0]], ["low", "low", "high"], C=10)
        >>> model.predict([[0.5], [3.5]]).tolist(), model.support.tolist()
        (['low', 'high'], [1, 2])
    """

    weights: Leaf
    bias: Leaf
    support: Leaf
    dual_coef: Leaf
    support_vectors: Leaf
    kernel: Kernel | None
    objective: Leaf
    gap: Leaf
    converged: Leaf
    history: Leaf
    loss: str = static()
    multiclass: str | None = static()
    labels: tuple[Any, ...] = static()
    label_dtype: str = static()
    n_features: int = static()
    feature_names: tuple[str, ...] | None = static()
    double: bool = static()
    scaling: tuple[Leaf, Leaf] | None = None
    notes: tuple[tuple[str, str], ...] = static(default=())

    def __post_init__(self) -> None:
        for name in ("weights", "bias", "support", "dual_coef", "support_vectors", "history"):
            if isinstance(array := getattr(self, name), np.ndarray):
                view = array.view()
                view.flags.writeable = False
                object.__setattr__(self, name, view)

    @property
    def classes(self) -> np.ndarray:
        """The sorted labels. Empty for regression and one-class models."""
        return np.array(self.labels, self.label_dtype)

    def outputs(self, X: Any) -> Any:
        """Return the raw scores, shape (rows, outputs): for one-vs-one, those of the pairs."""
        if self._is_traced(X):
            return self._traced_outputs(jnp.asarray(X))
        with isolated():
            return self._host_outputs(check_like(X, self.n_features, self.feature_names))

    def _host_outputs(self, X: Matrix, first_row: int = 0) -> np.ndarray:
        X = self._scaled(X)
        if self.kernel is None:
            scores = times(X, np.asarray(self.weights).reshape(self.n_features, -1))
            return np.add(scores, np.asarray(self.bias), out=scores)
        if not len(self.support) or not X.shape[0]:
            return np.zeros((X.shape[0], np.size(self.bias))) + self.bias
        check_not_forked()
        with jax.enable_x64(self.double):
            tiles, basis = self._prepared
            scores = tiles.product(basis, tiles.blocks(X, np.arange(X.shape[0]))).T + self.bias
        if len(bad := np.flatnonzero(~np.isfinite(scores).all(axis=1))):
            raise ValueError(f"the kernel overflows or gives NaN on row {first_row + bad[0]} of X")
        return scores

    def decision_function(self, X: Any) -> Any:
        """Return one score for each row, or with more than two classes one for each class."""
        classes = len(self.labels)
        if self.multiclass != "ovo" or self._is_traced(X):
            return decide(self.outputs(X), self.multiclass, classes)
        size = 2 ** int(np.log2(max(BLOCK_SCORES / np.size(self.bias), 1)))  # whole tiles
        with isolated():
            X = check_like(X, self.n_features, self.feature_names)
            decisions = np.empty((X.shape[0], classes))
            for start in range(0, X.shape[0], size):
                rows = slice(start, start + size)
                decisions[rows] = decide(self._host_outputs(X[rows], start), "ovo", classes)
        return decisions

    def predict(self, X: Any) -> Any:
        """Return labels, regression targets, or for a one-class model +1 inside and −1 outside."""
        return choose(self.decision_function(X), self.classes, self.loss == "one_class")

    def score(self, X: Any, y: Any, sample_weight: Any = None, scoring: Scoring = None) -> Any:
        """Return the accuracy, R² for regression, or any `scoring` that `grid_search` takes.

        Several scores come as a dict. One that these rows do not define is a `ValueError`.
        """
        one_class = self.loss == "one_class"
        classes = scored_classes(self.classes, one_class)
        scores, decisions = scorers(scoring, classes), self.decision_function(X)
        y = check_truth(y, len(decisions), classes)
        weight = check_weights(1 if sample_weight is None else sample_weight, len(y))
        source = Source(lambda: self, X, np.arange(len(y)))
        predicted = choose(decisions, classes, one_class)
        outcome = Outcome(y, predicted, decisions, weight, classes, source)
        values = {name: score(outcome) for name, score in scores.items()}
        return values if is_several(scoring) else values.popitem()[1]

    def __repr__(self) -> str:
        if not isinstance(self.gap, float):
            return f"Model(loss={self.loss!r}, gap={self.gap!r})"
        kind = (
            "linear"
            if self.kernel is None
            else getattr(self.kernel.kind, "__name__", self.kernel.kind)
        )
        parts = [f"{kind} {self.loss}", f"{self.n_features} features"]
        if self.labels:
            parts.append(
                f"{len(self.labels)} classes" + f" ({self.multiclass})" * bool(self.multiclass)
            )
        parts += [f"{len(self.support)} support vectors", f"objective {self.objective:.6g}"]
        parts += [f"gap {self.gap:.1e}", "converged" if self.converged else "not converged"]
        return f"Model({', '.join(parts)})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_prepared"}

    @cached_property
    def _prepared(self) -> tuple[Tiles, Any]:
        """The support vectors in tiles on the device, made at the first prediction."""
        assert self.kernel is not None
        vectors, rows = self.support_vectors, np.arange(len(self.support))
        if vectors is None:
            vectors, rows = np.empty((0, self.n_features)), np.asarray(self.support)
        dtype = np.dtype(np.float64 if self.double else np.float32)
        tiles = Tiles.of(self.kernel.afresh(), vectors, dtype)
        return tiles, tiles.basis(vectors, rows, np.reshape(self.dual_coef, (len(rows), -1)).T)

    def _is_traced(self, X: Any) -> bool:
        return any(isinstance(leaf, jax.core.Tracer) for leaf in (X, self.bias))

    def _scaled(self, X: Matrix) -> Matrix:
        if self.scaling is None:
            return X
        return rescale(X, *self.scaling)

    def _traced_outputs(self, X: jax.Array) -> jax.Array:
        X, weights = self._scaled(X), self.weights
        if self.kernel is not None and self.support_vectors is None:
            X, weights = X[:, self.support], self.dual_coef
        elif self.kernel is not None:
            X, weights = self.kernel.matrix(X, jnp.asarray(self.support_vectors)), self.dual_coef
        return jnp.matmul(X, weights.reshape(X.shape[1], -1), precision="highest") + self.bias


def rescale(X: Matrix, shift: np.ndarray, factor: np.ndarray) -> Matrix:
    """Return (X − shift) × factor. Sparse rows stay sparse where nothing is shifted."""
    if not scipy.sparse.issparse(X):
        return (X - shift) * factor
    return (X.toarray() - shift) * factor if shift.any() else scipy.sparse.csr_array(X * factor)
