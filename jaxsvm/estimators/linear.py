"""The linear estimators. All but their training is scikit-learn's own."""

from collections.abc import Callable
from typing import Any

import numpy as np
from sklearn import svm

from jaxsvm._api.model import Model
from jaxsvm._data.blocks import Matrix
from jaxsvm._data.frames import as_table
from jaxsvm.estimators.base import Estimator

_DEFAULT_MAX_ITER = 1000
"""scikit-learn's default, which here sets no limit."""


class _Linear(Estimator):
    C: float
    loss: str
    fit_intercept: bool
    max_iter: int
    _validate_params: Callable[[], None]

    def _keywords(self, y: np.ndarray) -> dict[str, Any]:
        self._validate_params()
        return {
            "C": self.C,
            "loss": self.loss,
            "fit_intercept": self.fit_intercept,
            "tol": self.tol,
            "max_iter": None if self.max_iter == _DEFAULT_MAX_ITER else self.max_iter,
        }

    def _adopt(self, model: Model, X: Matrix, y: np.ndarray, weight: np.ndarray) -> None:
        super()._adopt(model, X, y, weight)
        self.coef_ = np.array(
            np.asarray(model.weights).T, ndmin=2 if model.labels else 1, order="C"
        )
        if not self.fit_intercept:
            self.intercept_ = 0.0


class LinearSVC(_Linear, svm.LinearSVC):
    """`sklearn.svm.LinearSVC`, solved to a proven optimum with an intercept that is not penalised.

    `tol` is a relative duality gap. `dual`, `intercept_scaling` and `random_state` have no effect,
    and `max_iter` at its default sets no limit.

    Attributes:
        coef_: Shape (classes, features), or (1, features) for two classes.
        intercept_: One for each row of `coef_`.
        gap_: At most this share of the objective is above the optimum.
        model_: The `jaxsvm.Model`.

    Example:
        >>> LinearSVC(loss="hinge", C=10).fit([[0.0], [1.0], [3.0]], [0, 0, 1]).coef_.round(2)
        array([[1.]])
    """

    def _keywords(self, y: np.ndarray) -> dict[str, Any]:
        keywords = super()._keywords(y)
        keywords |= {"multiclass": self.multi_class, "class_weight": self.class_weight}
        if self.multi_class == "ovr":
            return keywords | {"penalty": self.penalty}
        # Crammer–Singer has one loss and one penalty. With two classes its weights are ±w/2,
        # which halves the penalty on w.
        return keywords | {"loss": "hinge", "C": self.C * (2 if len(np.unique(y)) == 2 else 1)}

    def decision_function(self, X: Any) -> np.ndarray:
        """Return the scores, shape (rows,) or (rows, classes)."""
        return super().decision_function(as_table(X))


class LinearSVR(_Linear, svm.LinearSVR):
    """`sklearn.svm.LinearSVR`, solved to a proven optimum with an intercept that is not penalised.

    `tol` is a relative duality gap. `dual`, `intercept_scaling` and `random_state` have no effect,
    and `max_iter` at its default sets no limit.

    Attributes:
        coef_: Shape (features,).
        intercept_: Shape (1,).
        gap_: At most this share of the objective is above the optimum.
        model_: The `jaxsvm.Model`.

    Example:
        >>> LinearSVR(C=10).fit([[0.0], [1.0], [3.0]], [5, 7, 11]).predict([[2.0]]).round(2)
        array([9.])
    """

    def _keywords(self, y: np.ndarray) -> dict[str, Any]:
        return super()._keywords(y) | {"epsilon": self.epsilon}

    def predict(self, X: Any) -> np.ndarray:
        """Return the target of each row."""
        return super().predict(as_table(X))
