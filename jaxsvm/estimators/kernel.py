"""The kernel estimators, with their attributes in LIBSVM's layout."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import scipy.sparse
from sklearn.base import BaseEstimator, ClassifierMixin, OutlierMixin, RegressorMixin
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, compute_class_weight
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import _num_samples, check_is_fitted

from jaxsvm._api.model import Model, expansion_differs
from jaxsvm._core.kernels import NAMED_KERNELS, numbers_of
from jaxsvm._core.multiclass import choose, vote
from jaxsvm._data.blocks import Matrix
from jaxsvm._data.prediction import score_blocks
from jaxsvm._data.validation import check_matrix
from jaxsvm.estimators.base import Estimator


@dataclass(kw_only=True, eq=False, repr=False)
class KernelParameters(BaseEstimator):
    """The parameters that every estimator with a kernel has."""

    kernel: str | Callable[[Any, Any], Any] = "rbf"
    degree: int = 3
    gamma: float | str = "scale"
    coef0: float = 0.0
    tol: float = 1e-4
    verbose: int = False

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.pairwise = self.kernel == "precomputed"
        tags.input_tags.sparse = True
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class _KernelEstimator(Estimator, KernelParameters):
    shrinking: bool = True
    cache_size: float = 200
    max_iter: int = -1

    def predict(self, X: Any) -> np.ndarray:
        """Return a label, a target or ±1 for each row."""
        X = self._rows(X)
        return self.model_.predict(X)

    @property
    def coef_(self) -> Matrix:
        """A linear kernel's weights, read-only: shape (1, features) or (pairs, features)."""
        check_is_fitted(self)
        if (weights := self.model_.weights) is None:
            raise AttributeError("coef_ needs kernel='linear'")
        coef = self._container(weights[None] if weights.ndim == 1 else -weights.T)
        (coef.data if scipy.sparse.issparse(coef) else coef).flags.writeable = False
        return coef

    @property
    def _gamma(self) -> float:
        """What "scale" or "auto" came to. Scripts read it to rebuild scores from `dual_coef_`."""
        check_is_fitted(self)
        kernel = self.model_.kernel
        return 0.0 if kernel is None or kernel.kind == "precomputed" else float(kernel.gamma)

    @cached_property
    def dual_coef_(self) -> Matrix:
        """The coefficients of `support_vectors_`, with a warning if they miss the scores."""
        check_is_fitted(self)
        if expansion_differs(model := self.model_):
            warnings.warn(
                "dual_coef_ and intercept_ do not reproduce this model's scores, as the sum over "
                "its support vectors cancels: use decision_function, or scale the features",
                stacklevel=3,
            )
        own = model.coefficients[np.searchsorted(model.support, self.support_)]
        return self._container(np.array(-own.T if len(model.labels) > 2 else own.T, ndmin=2))

    @cached_property
    def support_vectors_(self) -> Matrix:
        """The rows that `support_` names, sparse if X was. Empty for a precomputed kernel."""
        check_is_fitted(self)
        if self._vectors is None:
            return np.empty((0, 0))
        vectors = self._vectors[np.searchsorted(self.model_.support, self.support_)]
        return self._container(vectors, dtype=np.float64)

    def _keywords(self, y: np.ndarray) -> dict[str, Any]:
        kernel = "precomputed" if callable(self.kernel) else self.kernel
        if kernel not in NAMED_KERNELS:
            raise ValueError(
                f"kernel must be a function or one of {list(NAMED_KERNELS)}, not {kernel!r}"
            )
        numbers = {name: getattr(self, name) for name in numbers_of(kernel)}
        if self.max_iter != -1:
            numbers["max_iter"] = self.max_iter
        return {"kernel": kernel, "tol": self.tol, **numbers}

    def _check(self, X: Any, y: Any, sample_weight: Any) -> tuple[Matrix, np.ndarray, np.ndarray]:
        self._training_rows = X if callable(self.kernel) else None
        if not callable(self.kernel):
            return super()._check(X, y, sample_weight)
        checked = super()._check(self._kernel_matrix(X), y, sample_weight)
        del self.n_features_in_  # that of the kernel matrix; the rows may be any objects
        return checked

    def _rows(self, X: Any) -> Matrix:
        """Return what the model predicts from."""
        check_is_fitted(self, "model_")
        if callable(self.kernel):
            return check_matrix(self._kernel_matrix(X), "the kernel's matrix")
        return self._validated(X, reset=False)

    def _kernel_matrix(self, X: Any) -> Matrix:
        """Call the kernel function on these rows and the training rows."""
        assert callable(self.kernel)
        matrix = self.kernel(X, self._training_rows)
        wanted = _num_samples(X), _num_samples(self._training_rows)
        if np.shape(matrix) != wanted:
            raise ValueError(
                f"the kernel function gave shape {np.shape(matrix)}, not {wanted}: it takes two "
                "sets of rows, and must return a value for each pair"
            )
        return matrix

    def _adopt(self, model: Model, X: Matrix, y: np.ndarray, weight: np.ndarray) -> None:
        super()._adopt(model, X, y, weight)
        self.support_ = model.support.astype(np.int32)
        self.n_support_ = np.array([len(model.support)], np.int32)
        self.shape_fit_, self.fit_status_ = X.shape, int(not model.converged)
        self._vectors = X[model.support] if model.kernel is None else model.support_vectors
        sparse = scipy.sparse.issparse(X) and self._vectors is not None
        self._container: Callable[..., Matrix] = type(X) if sparse else np.asarray
        for name in "dual_coef_", "support_vectors_":
            self.__dict__.pop(name, None)


def _wants_probabilities(estimator: _Classifier) -> bool:
    return estimator.probability not in (False, "deprecated")


@dataclass(kw_only=True, eq=False, repr=False)
class _Classifier(ClassifierMixin, _KernelEstimator):
    class_weight: dict[Any, float] | str | None = None
    probability: bool | str = "deprecated"
    decision_function_shape: str = "ovr"
    break_ties: bool = False
    random_state: int | np.random.RandomState | None = None

    def predict(self, X: Any) -> np.ndarray:
        """Return each row's label. Tied votes go to the first class, unless `break_ties`."""
        if self.break_ties and self.decision_function_shape == "ovo":
            raise ValueError("break_ties must be False with decision_function_shape='ovo'")
        X = self._rows(X)
        if self.break_ties and len(self.classes_) > 2:
            return choose(self.model_.decision_function(X), self.classes_)
        blocks = score_blocks(X.shape[0], len(self.intercept_))
        return np.concatenate([self._vote(X[rows] if len(blocks) > 1 else X) for rows in blocks])

    def decision_function(self, X: Any) -> np.ndarray:
        """Return scores of shape (rows,), (rows, classes), or with "ovo" (rows, pairs)."""
        X = self._rows(X)
        if self.decision_function_shape == "ovo" and len(self.classes_) > 2:
            return -self.model_.outputs(X)
        return self.model_.decision_function(X)

    @available_if(_wants_probabilities)
    def predict_proba(self, X: Any) -> np.ndarray:
        """Return the probability of each class, shape (rows, classes)."""
        X = self._rows(X)
        if self.model_.calibration is None:
            raise NotFittedError(
                "predict_proba is not available when fitted with probability=False: fit it again"
            )
        return self.model_.predict_proba(X)

    @available_if(_wants_probabilities)
    def predict_log_proba(self, X: Any) -> np.ndarray:
        """Return the logarithms of `predict_proba`."""
        return np.log(self.predict_proba(X))

    def _vote(self, X: Matrix) -> np.ndarray:
        return self.classes_[vote(self.model_.outputs(X).T, len(self.classes_))]

    def _keywords(self, y: np.ndarray) -> dict[str, Any]:
        if (shape := self.decision_function_shape) not in ("ovr", "ovo"):
            raise ValueError(f"decision_function_shape must be 'ovr' or 'ovo', not {shape!r}")
        own = {"loss": "hinge", "class_weight": self.class_weight, "multiclass": "ovo"}
        calibrated = {"probability": self.probability} if _wants_probabilities(self) else {}
        return super()._keywords(y) | own | calibrated

    def _adopt(self, model: Model, X: Matrix, y: np.ndarray, weight: np.ndarray) -> None:
        super()._adopt(model, X, y, weight)
        count = len(self.classes_)
        own = np.searchsorted(self.classes_, y[model.support])
        order = np.argsort(own, kind="stable")
        self.support_, own = self.support_[order], own[order]
        self.n_support_ = np.bincount(own, minlength=count).astype(np.int32)
        self.n_iter_ = np.full(len(self.intercept_), self.n_iter_, np.int32)

        self.intercept_ *= 1 if count == 2 else -1
        platt = np.empty((0, 2)) if model.calibration is None else model.calibration
        self.probA_, self.probB_ = (platt * [1, -1]).T  # for the first class of each pair

        self.class_weight_ = np.ones(count)
        if self.class_weight is not None:
            with np.errstate(divide="ignore"):  # a class may have no weight
                self.class_weight_ = compute_class_weight(
                    self.class_weight, classes=self.classes_, y=y, sample_weight=weight
                )


@dataclass(kw_only=True, eq=False, repr=False)
class SVC(_Classifier):
    """`sklearn.svm.SVC`, solved to a proven optimum. More than two classes go one against one.

    `tol` is a relative duality gap. `shrinking`, `cache_size` and `random_state` have no effect.

    Attributes:
        support_: The row numbers of the support vectors, class by class.
        n_support_: How many each class has.
        dual_coef_: Shape (classes − 1, support vectors): a vector's αy against each other class.
        intercept_: One for each pair (0, 1), (0, 2), …, (1, 2), …. A positive score votes for the
            pair's first class, but for the second where there are only two classes.
        gap_: At most this share of any pair's objective is above the optimum.
        model_: The `jaxsvm.Model`.

    Example:
        >>> svc = SVC(C=10).fit([[0.0], [1.0], [4.0]], ["low", "low", "high"])
        >>> svc.predict([[0.5], [3.5]]).tolist(), svc.gap_ <= svc.tol
        (['low', 'high'], True)
    """

    C: float = 1.0

    def _check(self, X: Any, y: Any, sample_weight: Any) -> tuple[Matrix, np.ndarray, np.ndarray]:
        X, y, weight = super()._check(X, y, sample_weight)
        counted = y[weight > 0]
        if (counted == counted[0]).all() and (y != counted[0]).any():
            raise ValueError(
                "Invalid input - all samples with positive weights belong to the same class, "
                f"{counted[0]}: a classifier needs at least two"
            )
        return X, y, weight

    def _keywords(self, y: np.ndarray) -> dict[str, Any]:
        return super()._keywords(y) | {"C": self.C}


@dataclass(kw_only=True, eq=False, repr=False)
class NuSVC(_Classifier):
    """`sklearn.svm.NuSVC`: an `SVC` with `nu` in place of C.

    In each pair of classes, at most a share `nu` of the rows violates the margin, and at least that
    share are support vectors.

    Example:
        >>> NuSVC().fit([[0.0], [1.0], [4.0], [5.0]], [0, 0, 1, 1]).predict([[2.0], [3.0]]).tolist()
        [0, 1]
    """

    nu: float = 0.5

    def _keywords(self, y: np.ndarray) -> dict[str, Any]:
        return super()._keywords(y) | {"nu": self.nu}


@dataclass(kw_only=True, eq=False, repr=False)
class SVR(RegressorMixin, _KernelEstimator):
    """`sklearn.svm.SVR`, solved to a proven optimum.

    `tol` is a relative duality gap. `shrinking` and `cache_size` have no effect.

    Attributes:
        support_: The row numbers of the support vectors.
        dual_coef_: Their coefficients, shape (1, support vectors).
        intercept_: Shape (1,).
        gap_: At most this share of the objective is above the optimum.
        model_: The `jaxsvm.Model`.

    Example:
        >>> SVR(C=10, epsilon=0.5).fit([[0.0], [1.0]], [0, 4]).predict([[0.0], [1.0]]).round(2)
        array([0.5, 3.5])
    """

    C: float = 1.0
    epsilon: float = 0.1

    def _keywords(self, y: np.ndarray) -> dict[str, Any]:
        own = {"loss": "epsilon_insensitive", "C": self.C, "epsilon": self.epsilon}
        return super()._keywords(y) | own


@dataclass(kw_only=True, eq=False, repr=False)
class NuSVR(RegressorMixin, _KernelEstimator):
    """`sklearn.svm.NuSVR`: an `SVR` whose tube leaves at most a share `nu` of the rows outside.

    Example:
        >>> NuSVR(C=100).fit([[0.0], [1.0]], [0, 4]).predict([[0.0], [1.0]]).round(1) + 0
        array([0., 4.])
    """

    nu: float = 0.5
    C: float = 1.0

    def _keywords(self, y: np.ndarray) -> dict[str, Any]:
        return super()._keywords(y) | {"loss": "epsilon_insensitive", "C": self.C, "nu": self.nu}


@dataclass(kw_only=True, eq=False, repr=False)
class OneClassSVM(OutlierMixin, _KernelEstimator):
    """`sklearn.svm.OneClassSVM`, solved to a proven optimum. It predicts +1 inside, −1 outside.

    `tol` is a relative duality gap. `shrinking` and `cache_size` have no effect.

    Attributes:
        support_: The row numbers of the support vectors.
        dual_coef_: Their coefficients, shape (1, support vectors). They sum to nu × the rows.
        offset_: Shape (1,): `score_samples` less `decision_function`.
        gap_: At most this share of the objective is above the optimum.
        model_: The `jaxsvm.Model`.

    Example:
        >>> OneClassSVM(gamma=0.1).fit([[0.0], [1.0], [2.0]]).predict([[1.0], [9.0]]).tolist()
        [1, -1]
    """

    nu: float = 0.5

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """Train on X, of shape (rows, features). y is ignored."""
        return super().fit(X, None, sample_weight)

    def decision_function(self, X: Any) -> np.ndarray:
        """Return a score for each row, which is negative for an outlier."""
        X = self._rows(X)
        return self.model_.decision_function(X)

    def score_samples(self, X: Any) -> np.ndarray:
        """Return the scores without the intercept."""
        return self.decision_function(X) + self.offset_

    def _adopt(self, model: Model, X: Matrix, y: np.ndarray, weight: np.ndarray) -> None:
        super()._adopt(model, X, y, weight)
        self.offset_ = -self.intercept_

    def _keywords(self, y: np.ndarray) -> dict[str, Any]:
        return super()._keywords(y) | {"loss": "one_class", "nu": self.nu}
