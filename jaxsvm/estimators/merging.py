"""Make a small fit independent of the order of its rows, and of how copies are written down."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse

from jaxsvm._api.fit import fit
from jaxsvm._api.model import Model
from jaxsvm._data.blocks import Matrix

MOST_ENTRIES = 4096


def mergeable(X: Matrix, kernel: object) -> bool:
    """Say whether X holds features, and so few that sorting its rows costs next to nothing."""
    return kernel != "precomputed" and X.shape[0] * X.shape[1] <= MOST_ENTRIES


def fit_merged(X: Matrix, y: np.ndarray, weight: np.ndarray, **keywords: Any) -> Model:
    """Call `fit`, where X is small on its distinct rows in sorted order.

    Weight k and k copies of a row then reach the solver as the same numbers. So their models
    agree to rounding and not only to `tol`, even where the optimum is not unique.
    """
    dense = X.toarray() if scipy.sparse.issparse(X) and mergeable(X, None) else X
    apart = keywords.get("probability")  # sorted rows would be dealt to other calibrating folds
    if apart or not mergeable(X, keywords.get("kernel")) or not np.isfinite(dense).all():
        return fit(dense, y, sample_weight=weight, **keywords)  # its errors count the user's rows
    labels = np.unique(y, return_inverse=True)[1]
    rows = np.ascontiguousarray(np.column_stack([dense, labels]), np.float64)
    _, first, group = np.unique(rows.view(f"V{rows[0].nbytes}").ravel(), True, True)
    totals = np.bincount(group, weight)
    weightless_label = np.bincount(labels, weight)[labels[first]] == 0
    classifies = keywords.get("loss", "hinge").endswith("hinge")
    kept = np.flatnonzero((totals > 0) | (weightless_label & classifies))  # each class stays
    model = fit(dense[first[kept]], y[first[kept]], sample_weight=totals[kept], **keywords)

    # Equal rows share their coefficient in proportion to their weights.
    support = np.flatnonzero(np.isin(group, kept[model.support]) & (weight > 0))
    place = np.searchsorted(kept[model.support], group[support])
    share = weight[support] / totals[group[support]]
    return replace(
        model,
        support=support,
        coefficients=(model.coefficients[place].T * share).T,
        support_classes=None if model.support_classes is None else model.support_classes[place],
        support_vectors=None if model.support_vectors is None else model.support_vectors[place],
    )
