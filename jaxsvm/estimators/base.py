"""What all the estimators do before and after training."""

import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn import exceptions
from sklearn.base import is_classifier, is_outlier_detector
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _num_samples, validate_data

from jaxsvm._api import diagnostics as verdicts
from jaxsvm._api.model import Model
from jaxsvm._data.blocks import Matrix
from jaxsvm._data.frames import as_table, column_names
from jaxsvm._data.validation import check_matrix, check_weights
from jaxsvm.estimators.merging import fit_merged

# jaxsvm looks for NaN and inf itself, and once is enough.
ARRAYS: dict[str, Any] = {"accept_sparse": "csr", "ensure_all_finite": False}


class ConvergenceWarning(verdicts.ConvergenceWarning, exceptions.ConvergenceWarning):
    """The estimators' warning, which a filter on either library's class catches."""


class Estimator:
    """Checks the data, trains a `Model` and spells it out in scikit-learn's attributes."""

    tol: float
    verbose: int

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Train on X, of shape (rows, features). Weight k counts as k copies of a row."""
        X, y, weight = self._check(X, y, sample_weight)
        self._adopt(self._train(X, y, weight), X, y, weight)
        return self

    def _keywords(self, y: np.ndarray) -> dict[str, Any]:
        """Return the keywords of `jaxsvm.fit` that the parameters stand for."""
        raise NotImplementedError

    def _validated(self, X: Any, **options: Any) -> Any:
        """Return what scikit-learn's `validate_data` does. Name a column that it cannot read."""
        try:
            return validate_data(self, as_table(X), **ARRAYS, **options)
        except TypeError, ValueError:
            if column_names(X):
                check_matrix(X)
            raise

    def _check(self, X: Any, y: Any, sample_weight: Any) -> tuple[Matrix, np.ndarray, np.ndarray]:
        if is_outlier_detector(self):
            X, y = self._validated(X), np.zeros(_num_samples(X))
        else:
            X, y = self._validated(X, y=y, y_numeric=not is_classifier(self))
        X = X if X.dtype.kind in "biuf" else check_matrix(X)  # which refuses dates
        if is_classifier(self):
            check_classification_targets(y)
        weight = np.asarray(1 if sample_weight is None else sample_weight)
        if weight.dtype.kind in "if" and weight.size and (weight <= 0).all():
            raise ValueError("Invalid input - all samples have zero or negative weights.")
        if weight.dtype.kind in "if" and (weight < 0).any():
            warnings.warn("rows with a negative sample_weight are left out", stacklevel=3)
            weight = weight.clip(min=0)
        return X, y, check_weights(weight, len(y))

    def _train(self, X: Matrix, y: np.ndarray, weight: np.ndarray) -> Model:
        progress = bool(self.verbose) or None
        with verdicts.warning_as(ConvergenceWarning):
            return fit_merged(X, y, weight, progress=progress, **self._keywords(y))

    def _adopt(self, model: Model, X: Matrix, y: np.ndarray, weight: np.ndarray) -> None:
        names = tuple(getattr(self, "feature_names_in_", ())) or None
        self.model_ = replace(model, feature_names=names)
        self.gap_ = model.gap
        self.n_iter_: Any = len(model.history)
        self.intercept_: Any = np.array(model.bias, ndmin=1)
        if model.labels:
            self.classes_ = model.classes.astype(y.dtype)
