"""A trained SVM."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
import scipy.sparse

from jaxsvm._api.calibration import probabilities
from jaxsvm._api.scaling import rescale
from jaxsvm._api.scoring import Outcome, Scoring, Source, is_several, scorers
from jaxsvm._api.tracing import check_labels_fit, check_unrounded, is_traced, traced_outputs
from jaxsvm._core.kernels import Kernel
from jaxsvm._core.multiclass import by_pair, choose, decide, scored_classes
from jaxsvm._core.polynomial import Polynomial
from jaxsvm._core.pytrees import pytree, static
from jaxsvm._core.traced import check_width
from jaxsvm._data.blocks import Matrix, as_floats, blocks_of, row_squares
from jaxsvm._data.prediction import Expansion, Predictor
from jaxsvm._data.resident import Resident, predicting_placement
from jaxsvm._data.validation import Data, check_like, check_real_rows, check_truth, check_weights
from jaxsvm._runtime.isolation import isolated
from jaxsvm._train.held import values_of
from jaxsvm._train.trained import SCORE_NOISE, Trained

AGREEMENT = 1e-3
"""Two forms of a model agree if they differ by this share of each score, or of a typical one."""
SAMPLE = 32
"""The size of a model's terms is measured on this many support vectors."""
SINGLE_EPS = np.finfo(np.float32).eps


@pytree
class Model:
    """An immutable pytree of NumPy arrays, as `fit` returns it.

    With one score for each row the last axis of `weights`, `dual_coef` and `bias` is left out.
    Otherwise it runs over the targets or the classes, or for one-vs-one over the pairs (0, 1),
    (0, 2), …, (1, 2), …, where a positive score is a vote for the second class.

    Attributes:
        weights: Shape (features, outputs). None with a kernel.
        bias: The intercepts, shape (outputs,).
        support: The row numbers of the support vectors in the training data.
        coefficients: `dual_coef` as it is stored. For one-vs-one, a support vector has one for each
            rival of its class, shape (support vectors, classes − 1).
        support_classes: For one-vs-one, the place of each support vector's class in `classes`.
        support_vectors: Those rows, where a kernel needs them.
        kernel: The kernel with its `kind`, `gamma`, `coef0` and `degree`, or None.
        objective: The primal value, summed over the targets, or a multiclass model's problems.
        gap: (primal − dual) / primal: at most this share of `objective` is above the optimum.
            With an indefinite kernel nothing is proven, and it is infinite.
        converged: Whether `gap` is within the tolerance, or with an indefinite kernel whether the
            optimality conditions are.
        history: The objective after each step of the solver.
        loss: The name of the loss.
        multiclass: How more than two classes are told apart, or None.
        n_features: The width of the training data.
        feature_names: Its column names, if it had any.
        scaling: None, or (shift, factor): rows become (x − shift) × factor before anything else.
        calibration: None, or Platt's (A, B) for each output, shape (outputs, 2). The odds of its
            positive class are exp(−(A·score + B)).
        n_targets: The number of targets where y had several columns, and otherwise 0.
        uses_nu: Whether it is ν-SVC or ν-SVR.
        polynomial: Where a polynomial kernel was solved on its features, the scores as a sum of
            monomials. It alone predicts, and `gap` is about it. `dual_coef` and `bias` are then
            only a description, as on raw rows the sum over the support vectors cancels.
        needs_float64: Whether rounding its arrays to float32 would change its scores. It can then
            be an argument of `jit` or `grad` only under `jax.enable_x64`.
        notes: Pairs of text that travel with the model.
        plan: What ran: the rows' representation and padded shape, and the solvers' precision.

    Example:
        >>> import jaxsvm
        >>> model = jaxsvm.fit([[0.0], [1.0], [4.0]], ["low", "low", "high"], C=10)
        >>> model.predict([[0.5], [3.5]]).tolist(), model.support.tolist()
        (['low', 'high'], [1, 2])
    """

    weights: np.ndarray | None
    bias: np.ndarray
    support: np.ndarray
    coefficients: np.ndarray
    support_classes: np.ndarray | None
    support_vectors: Matrix | None
    kernel: Kernel | None
    objective: float
    gap: float
    converged: bool
    history: np.ndarray
    loss: str = static()
    multiclass: str | None = static()
    labels: tuple[Any, ...] = static()
    label_dtype: str = static()
    n_features: int = static()
    feature_names: tuple[str, ...] | None = static()
    double: bool = static()
    scaling: tuple[np.ndarray, np.ndarray] | None = None
    notes: tuple[tuple[str, str], ...] = static(default=())
    plan: str = static(default="")
    calibration: np.ndarray | None = None
    n_targets: int = static(default=0)
    uses_nu: bool = static(default=False)
    polynomial: Polynomial | None = None
    needs_float64: bool = static(default=False)

    def __post_init__(self) -> None:
        for name, array in list(vars(self).items()):
            if isinstance(array, np.ndarray):
                view = array.view()
                view.flags.writeable = False
                object.__setattr__(self, name, view)

    @property
    def classes(self) -> np.ndarray:
        """The sorted labels. Empty for regression and one-class models."""
        return np.array(self.labels, self.label_dtype)

    @property
    def dual_coef(self) -> np.ndarray:
        """αᵢyᵢ on the support vectors, shape (support vectors, outputs)."""
        if self.support_classes is None:
            return self.coefficients
        return by_pair(self.coefficients, self.support_classes)

    def outputs(self, X: Any) -> Any:
        """Return the raw scores, shape (rows, outputs): for one-vs-one, those of the pairs."""
        if is_traced((self, X)):
            return self._traced_outputs(X).T
        with _eagerly():
            return _finite(self._predictor.outputs(self._checked(X))[0].T)

    def decision_function(self, X: Any) -> Any:
        """Return one score for each row, or one for each of many targets or of 3+ classes."""
        if is_traced((self, X)):
            return decide(self._traced_outputs(X), self._strategy, len(self.labels))
        with _eagerly():
            return _finite(self._predictor.decisions(self._checked(X))[0])

    def predict(self, X: Any) -> Any:
        """Return labels, regression targets, or for a one-class model +1 inside and −1 outside."""
        if is_traced(decisions := self.decision_function(X)):
            check_labels_fit(self.classes)
        return choose(decisions, self.classes, self.loss == "one_class")

    def predict_proba(self, X: Any) -> Any:
        """Return the probability of each class, or with many labels that of each label.

        Near the boundary the likeliest class may differ from that of `predict`.
        """
        if self.calibration is None:
            raise ValueError("this needs probabilities: train a classifier with probability=True")
        how = self.calibration, self.multiclass, len(self.labels)
        if is_traced((self, X)):
            return probabilities(self._traced_outputs(X).T, *how)
        with _eagerly():
            X = self._checked(X)
            blocks = blocks_of(max(X.shape[0], 1), len(self.calibration))
            outputs = (_finite(self._predictor.outputs(X[rows])[0].T) for rows in blocks)
            return np.concatenate([probabilities(block, *how) for block in outputs])

    def score(self, X: Any, y: Any, sample_weight: Any = None, scoring: Scoring = None) -> Any:
        """Return the accuracy, R² for regression, or any `scoring` that `grid_search` takes.

        Several scores come as a dict. One that these rows do not define is a `ValueError`.
        """
        one_class = self.loss == "one_class"
        classes = scored_classes(self.classes, one_class)
        scores, decisions = scorers(scoring, classes), self.decision_function(X)
        y = check_truth(y, len(decisions), classes, self.n_targets)
        weight = check_weights(1 if sample_weight is None else sample_weight, len(y))
        source = Source(lambda: self, X, np.arange(len(y)))
        predicted = choose(decisions, classes, one_class)
        calibrated = self.calibration is not None
        wanted = any(score.reads_probabilities(calibrated) for score in scores.values())
        chances = self.predict_proba(X) if wanted else None
        outcome = Outcome(y, predicted, decisions, weight, classes, source, chances)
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
        if self.n_targets:
            parts.append(f"{self.n_targets} {'labels' if self.labels else 'targets'}")
        elif self.labels:
            parts.append(
                f"{len(self.labels)} classes" + f" ({self.multiclass})" * bool(self.multiclass)
            )
        parts += [f"{len(self.support)} support vectors", f"objective {self.objective:.6g}"]
        parts += [f"gap {self.gap:.1e}", "converged" if self.converged else "not converged"]
        return f"Model({', '.join(parts)})"

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_predictor"}

    @property
    def _strategy(self) -> str | None:
        """How outputs become decisions. Those of many targets stay, as with one-vs-rest."""
        return "ovr" if self.n_targets else self.multiclass

    @cached_property
    def _predictor(self) -> Predictor:
        """The model in the form that predicts, made at the first prediction."""
        bias, terms = np.reshape(self.bias, (1, -1)), self.weights
        if self.polynomial is not None:
            monomials, terms = jax.tree.map(np.asarray, tuple(vars(self.polynomial).values()))
            how = self._strategy, len(self.labels), monomials
            return Predictor(np.transpose(terms)[None], np.zeros(bias.shape), *how)
        if self.kernel is None:
            terms = np.reshape(np.asarray(terms), (self.n_features, -1)).T[None]
        else:
            vectors = self.support if self.support_vectors is None else self.support_vectors
            own = np.asarray(self.coefficients)
            own = (own.T if own.ndim == 2 else own[None])[None]
            terms = Expansion(self.kernel, vectors, own, self.support_classes, self.double)  # type: ignore[assignment]
        return Predictor(terms, np.asarray(bias), self._strategy, len(self.labels))  # type: ignore[arg-type]

    def _checked(self, X: Any) -> Matrix:
        check_unrounded(self)
        given = self.kernel is not None and self.kernel.kind == "precomputed"
        near = None if given else predicting_placement(X)
        X = check_like(X, self.n_features, self.feature_names, near=near)
        return X if self.scaling is None else rescale(X, *self.scaling)

    def _traced_outputs(self, X: Any) -> jax.Array:
        check_unrounded(self)
        if is_traced(X):
            X = jax.numpy.asarray(X) if isinstance(X, list | tuple) else X
            check_real_rows(X)
            check_width(X.shape[1], self.n_features)
        else:
            with _eagerly():
                X = check_like(X, self.n_features, self.feature_names)
        return traced_outputs(self, X)


@contextmanager
def _eagerly() -> Iterator[None]:
    """Inside, known rows give known scores, even while the caller traces something else."""
    with isolated(), jax.core.eval_context():
        yield


def expansion_differs(model: Model) -> bool:
    """Say whether `dual_coef` and `bias` miss the polynomial's score of any support vector."""
    if model.polynomial is None or not len(model.support):
        return False
    model = replace(model, scaling=None, feature_names=None)
    right, summed = (
        one.outputs(model.support_vectors) for one in (model, replace(model, polynomial=None))
    )
    sizes = np.maximum(np.abs(right), np.median(np.abs(right)))
    return bool((np.abs(summed - right) > AGREEMENT * sizes).any())


def model_of(trained: Trained, run: int, data: Data) -> Model:
    """Return the model of one run."""
    settings, linear, bias = (
        trained.settings[run],
        trained.kernel.kind == "linear",
        trained.bias[run],
    )
    coefficients, gap = trained.dual_coefficients(run), trained.gap(run)
    support = np.flatnonzero(coefficients.any(axis=0))
    if trained.multiclass in ("weston_watkins", "crammer_singer") and not settings.optax:
        bias = bias - bias.mean()  # only differences between the classes' scores matter
    weights: Any = None if trained.weights is None else trained.weights[run].T
    polynomial = None
    if trained.monomials is not None:
        polynomial = Polynomial(trained.monomials, np.vstack([weights[0] + bias, weights[1:]]))
        # At the origin, the support vectors' terms sum to 0 as their coefficients do.
        bias = polynomial.scores(np.zeros((1, data.X.shape[1])))[0] * settings.fit_intercept
    column = (..., 0) if len(bias) == 1 else (..., slice(None))
    vectors = None if linear or settings.kernel == "precomputed" else trained.X[support]
    vectors = np.asarray(vectors) if isinstance(vectors, Resident) else vectors
    sample = trained.X[support[:SAMPLE]] if linear else vectors
    needs_float64 = _needs_float64(trained, run, sample, data)
    # A view would keep the other runs alive, and a copy would hold a lone model twice.
    copy = True if len(trained.settings) > 1 else None
    if len(support) < coefficients.shape[1] or copy:
        coefficients = coefficients[:, support]
    return Model(
        weights=np.array(weights[column], copy=copy) if linear else None,
        bias=bias[column].copy(),
        support=support,
        coefficients=coefficients.T[column],
        support_classes=trained.y[run, support] if trained.multiclass == "ovo" else None,
        support_vectors=vectors,
        kernel=None if linear else trained.kernel,
        objective=trained.objective(run),
        gap=abs(gap),
        converged=bool(gap <= settings.tol),
        history=trained.history(run),
        loss=settings.loss,
        multiclass=None if data.targets else trained.multiclass,
        labels=tuple(data.classes.tolist()),
        label_dtype=data.classes.dtype.str,
        n_features=data.X.shape[1],
        feature_names=data.feature_names,
        double=bool(trained.double[run].any()) or needs_float64,
        needs_float64=needs_float64,
        scaling=data.scaling,
        plan=trained.plan(),
        n_targets=data.targets,
        uses_nu=settings.nu is not None and settings.task != "one_class",
        polynomial=polynomial,
    )


def _needs_float64(trained: Trained, run: int, vectors: Matrix, data: Data) -> bool:
    """Say whether float32 is too coarse: terms cancel, or the rows lie far from the origin."""
    if trained.cancels[run].any() or _lie_far(vectors, trained.kernel, data.scaling):
        return True
    if trained.kernel.kind != "linear" or not vectors.shape[0]:
        return False
    assert trained.weights is not None
    typical = 1.0
    if trained.scores is not None and not len(data.classes):
        typical = np.abs(values_of(trained.scores, run)).mean()
    terms = (abs(_sample(vectors)) @ np.abs(trained.weights[run].T)).mean()
    return bool(SINGLE_EPS * terms > SCORE_NOISE * typical)


def seems_to_need_float64(model: Model) -> bool:
    """Judge the same from the model alone, for a file that does not say."""
    kernel, vectors, terms = model.kernel, model.support_vectors, np.abs(model.bias).max()
    typical = 1.0 if model.labels else max(1.0, terms)
    if kernel is not None and kernel.kind in ("rbf", "poly") and len(model.support):
        squares = row_squares(vectors, np.arange(len(model.support)), np.zeros(model.n_features))
        lengths = kernel.magnitudes(squares, model.n_features).rows
        terms = np.linalg.norm(model.coefficients.T * lengths, axis=-1).max() * lengths.mean()
    cancels = model.polynomial is None and SINGLE_EPS * terms > SCORE_NOISE * typical
    return bool(cancels) or _lie_far(vectors, kernel, model.scaling)


def _lie_far(vectors: Matrix, kernel: Kernel | None, scaling: Any) -> bool:
    """Say whether rounding rows like these to float32 would change their scaling or RBF kernel."""
    shift, factor = scaling or (0, 0)
    if SINGLE_EPS * np.max(np.abs(shift * factor)) > SCORE_NOISE:
        return True
    if kernel is None or kernel.kind != "rbf" or not vectors.shape[0]:
        return False
    with np.errstate(over="ignore"):
        rounding = abs(_sample(vectors) - _sample(vectors).astype(np.float32)).max()
    return bool(rounding * kernel.gamma**0.5 > SCORE_NOISE)


def _sample(vectors: Matrix) -> Matrix:
    rows = vectors[:SAMPLE]
    return rows.astype(np.float64) if scipy.sparse.issparse(rows) else as_floats(rows)


def _finite(scores: np.ndarray) -> np.ndarray:
    if not np.isfinite(scores).all():
        row = np.argwhere(~np.isfinite(scores))[0, 0]
        raise ValueError(f"the kernel or the weights overflow, or give NaN, on row {row} of X")
    return scores
