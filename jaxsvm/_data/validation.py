"""Checks on the user's data, and the encoding of labels and weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, SupportsIndex

import jax
import numpy as np
import scipy.sparse
from jax.experimental import sparse as jax_sparse

from jaxsvm._core.traced import check_width
from jaxsvm._data.blocks import Matrix, as_floats, row_blocks
from jaxsvm._data.columns import variance
from jaxsvm._data.frames import column_names, first_null, unreadable_column
from jaxsvm._data.resident import Resident, hold
from jaxsvm._runtime.devices import Placement
from jaxsvm._runtime.hosts import exchange, join
from jaxsvm._runtime.isolation import adopted

MOST_CLASSES = 10_000
FEW_CLASSES = 20
_TO_NUMBERS = "Fill in missing values, and turn text and dates into numbers"


@dataclass(frozen=True)
class Data:
    """Checked training data.

    Attributes:
        X: An array or `Resident` rows of any real type, or a canonical CSR matrix.
        y: Class numbers or targets. With many targets its shape is (rows, targets).
        classes: The sorted labels; empty without classes.
        weight: The sample weights.
        feature_names: The columns of a data frame.
        stack: How many data sets with these labels X holds, one after another.
        scaling: The shift and factor that made X from the user's rows, if any.
        training_weight: The weights that a scaling was learnt with. `variance` uses them too.
        skipped_shift: What scaling would have subtracted from X, were it not sparse.
    """

    X: Matrix
    y: np.ndarray
    classes: np.ndarray
    weight: np.ndarray
    feature_names: tuple[str, ...] | None
    stack: int = 1
    scaling: tuple[np.ndarray, np.ndarray] | None = None
    training_weight: np.ndarray | None = None
    skipped_shift: np.ndarray | None = None

    @property
    def targets(self) -> int:
        """The number of targets where there are many, and otherwise 0."""
        return self.y.shape[1] if self.y.ndim == 2 else 0

    @cached_property
    def variance(self) -> Any:
        """The weighted variance of all entries of X, or for a stack those of its data sets."""
        weight = self.weight if self.training_weight is None else self.training_weight
        if self.stack > 1:
            sets = as_floats(self.X).reshape(self.stack, len(self.y), -1)
            means = np.average(sets.mean(axis=2), axis=1, weights=weight)[:, None, None]
            return np.average(((sets - means) ** 2).mean(axis=2), axis=1, weights=weight)
        shift = np.zeros(self.X.shape[1]) if self.skipped_shift is None else self.skipped_shift
        return variance(self.X, weight, shift)

    def weighted(self, class_weight: Any, sample_weight: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the sample weights times the weights of the class numbers y."""
        if class_weight is None or not len(self.classes):
            return sample_weight
        factors = self.class_factors(class_weight, sample_weight, y)
        return check_weights(sample_weight * factors[y], name="class_weight × sample_weight")

    def class_factors(
        self, class_weight: Any, sample_weight: np.ndarray, y: np.ndarray
    ) -> np.ndarray:
        """Return the weight of each class."""
        if isinstance(class_weight, Mapping):
            labels = self.classes.tolist()
            unknown = [label for label in class_weight if label not in labels]
            if unknown and any(label not in class_weight for label in labels):
                raise ValueError(f"class_weight names {unknown}, but the classes are {labels}")
            return check_weights([class_weight.get(c, 1) for c in labels], name="class_weight")
        if class_weight != "balanced":
            raise ValueError(f"class_weight must be a dict or 'balanced', not {class_weight!r}")
        totals = np.bincount(y, sample_weight, len(self.classes))
        return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, 1)


def check_data(
    X: Any,
    y: Any,
    sample_weight: Any,
    task: str,
    across_hosts: bool = False,
    many: bool = False,
    near: Placement | None = None,
) -> Data:
    """Check everything that a fit is given, before anything is compiled.

    With `many`, y may have a column for each of several targets. X is held `near` the devices.
    """
    names, X = column_names(X), check_matrix(X, near=near)
    rows = X.shape[0]
    if 0 in X.shape:
        raise ValueError(f"X is empty: its shape is {X.shape}")
    if task == "one_class":
        y = np.zeros(rows)
    elif many and len(shape := np.shape(y)) == 2 and (shape[1] > 1 or scipy.sparse.issparse(y)):
        y = check_columns(y, rows, labels=task == "classification")
    else:
        y = check_targets(y, rows) if task == "regression" else check_labels(y, rows)
    weight = np.ones(rows) if sample_weight is None else check_weights(sample_weight, rows)
    if across_hosts:
        X, y, weight = join(X), np.concatenate(exchange(y)), np.concatenate(exchange(weight))
    classes, y = _encode(y) if task == "classification" else (np.empty(0), y)
    return Data(X, y, classes, weight, names)


def check_discrete(y: np.ndarray, spelling: str = "loss={!r}") -> None:
    """Refuse labels that look like regression targets, for a caller who has named no loss."""
    if y.dtype.kind not in "iuf" or y.ndim == 2:
        return
    counts = np.unique(y, return_counts=True)[1]
    single = np.count_nonzero(counts == 1)
    if len(counts) > FEW_CLASSES and 4 * single >= len(counts):
        raise ValueError(
            f"the labels look like amounts, not classes: {single} of their {len(counts)} values "
            f"occur only once. For regression give {spelling.format('epsilon_insensitive')}, "
            f"or to make each value a class {spelling.format('hinge')}"
        )


def check_matrix(X: Any, name: str = "X", near: Placement | None = None) -> Matrix:
    """Return X as finite numbers in two dimensions, without changing or needlessly copying it.

    Dense rows are held `near` some devices, if those are given, and checked there.
    """
    if isinstance(X, Resident):
        return X
    columns, X = (
        column_names(X),
        _to_scipy(X) if isinstance(X, jax_sparse.JAXSparse) else adopted(X),
    )
    if not isinstance(X, jax.Array) and not scipy.sparse.issparse(X):
        X = _numbers(X, name)
    check_real_rows(X, name)
    if scipy.sparse.issparse(X):
        return _check_sparse(X, name)
    X = hold(X, near) if near and X.size else X
    if X.dtype.kind not in "biu":
        for rows in [slice(0, None)] if isinstance(X, jax.Array) else row_blocks(X):
            block = X[rows]
            if not (block.padded().compute(_finite) if isinstance(X, Resident) else _finite(block)):
                row, column = np.argwhere(~np.isfinite(np.asarray(block)))[0]
                raise _not_finite(name, rows.start + row, column, columns)
    return X


def check_real_rows(X: Matrix, name: str = "X") -> None:
    """Check what the shape and the type of a matrix show, as is possible even under `jit`."""
    if X.ndim != 2:
        raise ValueError(
            f"{name} must have shape (rows, features), not {X.shape}. "
            "Reshape it with np.reshape(X, (len(X), -1)), or to (1, -1) if it is one row"
        )
    if X.dtype.kind == "c":
        raise ValueError(f"{name} holds complex numbers")


def check_like(
    X: Any,
    width: int,
    names: tuple[str, ...] | None,
    name: str = "X",
    near: Placement | None = None,
) -> Matrix:
    """Check rows to be predicted against the width and the columns of the training data."""
    given, X = column_names(X), check_matrix(X, name, near)
    check_width(X.shape[1], width, name)
    counted = tuple(map(str, range(width)))
    names = names or (counted if sorted(given or ()) == sorted(counted) else None)
    if names and given and given != names:
        place = next(i for i in range(width) if given[i] != names[i])
        raise ValueError(
            f"column {place} of {name} is {given[place]!r}, but it was {names[place]!r} in "
            "training: pass the same columns in the same order"
        )
    return X


def check_truth(y: Any, rows: int, classes: np.ndarray, targets: int = 0) -> np.ndarray:
    """Check the labels or targets that predictions are scored against, for so many targets."""
    if not rows:
        raise ValueError("there are no rows to score: X is empty")
    if targets:
        if np.shape(y) != (rows, targets):
            raise ValueError(f"the true y must have shape {(rows, targets)}, not {np.shape(y)}")
        y = check_columns(y, rows, labels=bool(len(classes)))
        if len(classes) and not np.isin(y, classes).all():
            raise ValueError(f"the true y holds {np.unique(y)}, but the labels are {classes}")
        return y
    if not len(classes):
        return check_targets(y, rows)
    y = check_labels(y, rows)
    if (y.dtype.kind == "U") != (classes.dtype.kind == "U"):
        raise ValueError(
            f"the true y holds labels like {y[:1].tolist()}, but the classes are {classes}"
        )
    return y


def check_labels(y: Any, rows: int) -> np.ndarray:
    """Return one label for each row, none of them missing."""
    given, labels = y, _column(y, rows)
    if labels.dtype.kind == "U" and not isinstance(given, np.ndarray):
        labels = np.asarray(given, object).ravel()  # NumPy would spell a NaN among text "nan"
    if labels.dtype.kind == "O":
        for row, label in enumerate(labels):
            spelt_missing = not isinstance(label, str) and str(label) in ("nan", "<NA>", "NaT")
            if label is None or spelt_missing:
                raise ValueError(f"y has a missing label ({label}) in row {row}")
        if len({isinstance(label, str) for label in labels}) > 1:
            raise ValueError("y mixes text with other kinds of label; use one kind")
        labels = np.array(labels.tolist())
    if labels.dtype.kind == "f" and not np.isfinite(labels).all():
        row = int(np.isfinite(labels).argmin())
        raise ValueError(f"y has a missing label (NaN or inf) in row {row}")
    return labels


def check_targets(y: Any, rows: int) -> np.ndarray:
    """Return one finite regression target for each row."""
    return check_labels(_numbers(_column(y, rows), "y").astype(np.float64), rows)


def check_columns(y: Any, rows: int, labels: bool) -> np.ndarray:
    """Return a dense table of regression targets, or of labels that say yes or no.

    A table of one column is a plain vector.
    """
    y = check_matrix(y, "y")
    y = y.toarray() if scipy.sparse.issparse(y) else np.asarray(y)
    if len(y) != rows:
        raise ValueError(f"y must have a row for each of the {rows} rows of X: {y.shape}")
    if labels and not any(((y == 1) | (y == no)).all() for no in (0, -1)):
        raise ValueError(
            f"a y of {y.shape[1]} columns must hold 0/1, ±1 or booleans, not {np.unique(y)[:5]}. "
            "For many regression targets give loss='epsilon_insensitive'"
        )
    y = y if labels else y.astype(np.float64)
    return y if y.shape[1] > 1 else y.ravel()


def check_weights(weights: Any, rows: int | None = None, name: str = "sample_weight") -> np.ndarray:
    """Return weights that are finite, not negative, and not all zero."""
    weights = _numbers(weights, name).astype(np.float64)
    if rows is not None and weights.ndim == 0:
        weights = np.full(rows, weights)
    if rows is not None and weights.shape != (rows,):
        raise ValueError(f"{name} has shape {weights.shape}, but X has {rows} rows")
    if len(bad := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        raise ValueError(f"{name} must be finite and not negative: {weights[bad[0]]} at {bad[0]}")
    if not weights.any():
        raise ValueError(f"{name} is all zero: at least one weight must be positive")
    return weights


def _numbers(values: Any, name: str) -> np.ndarray:
    if isinstance(values, np.ma.MaskedArray) and values.mask.any():
        raise ValueError(f"{name} has masked entries: fill them in or drop their rows")
    if (label := unreadable_column(values)) is not None:
        raise ValueError(f"column {label!r} of {name} must hold numbers only. {_TO_NUMBERS}")
    values = adopted(values)
    try:
        array = np.asarray(values)
        if array.dtype.kind in "mM":
            raise TypeError(f"its type is {array.dtype}")
        return array if array.dtype.kind in "biufc" else array.astype(np.float64)
    except (TypeError, ValueError) as error:
        if columns := column_names(values):  # the first that is at fault raises
            for label, column in zip(columns, np.asarray(values).T, strict=False):
                _numbers(column, f"column {label!r} of {name}")
        lengths = "" if hasattr(values, "shape") else ", in rows of one length"
        raise ValueError(
            f"{name} must hold numbers only{lengths}. {_TO_NUMBERS} ({error})"
        ) from None


def _column(y: Any, rows: int) -> np.ndarray:
    if y is None:
        raise ValueError("y is missing: only loss='one_class' needs none")
    column = np.asarray(adopted(y))
    if column.shape not in ((rows,), (rows, 1)):
        raise ValueError(f"y must hold one value for each of the {rows} rows of X: {column.shape}")
    if (row := first_null(y)) is not None:
        raise ValueError(f"y has a missing label in row {row}")
    return column.ravel()


def _encode(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    classes = np.unique(labels)
    if len(classes) < 2:
        raise ValueError(f"y holds only one class ({classes[0]}); a classifier needs at least two")
    fractional = classes.dtype.kind == "f" and len(classes) > 2 and (classes % 1).any()
    if fractional or len(classes) > MOST_CLASSES:
        raise ValueError(
            f"y looks continuous, with {len(classes)} distinct values: classes are whole "
            f"numbers or text, at most {MOST_CLASSES} of them. "
            "For regression use loss='epsilon_insensitive'"
        )
    if labels.ndim == 2:  # a table of two labels, which may be as large as X
        return classes, (labels == classes[1]).view(np.int8)
    return classes, np.searchsorted(classes, labels)


def _finite(block: Any) -> Any:
    return block.__array_namespace__().isfinite(block).all()


def _not_finite(
    name: str, row: SupportsIndex, column: SupportsIndex, names: tuple[str, ...] | None = None
) -> ValueError:
    label = f" ({names[column]!r})" if names else ""
    return ValueError(f"{name} holds NaN or inf in row {row}, column {column}{label}")


def _to_scipy(X: Any) -> Matrix:
    if isinstance(X, jax_sparse.COO):
        return scipy.sparse.coo_array((X.data, (X.row, X.col)), shape=X.shape)
    if isinstance(X, jax_sparse.CSR | jax_sparse.CSC):
        layout = scipy.sparse.csr_array if isinstance(X, jax_sparse.CSR) else scipy.sparse.csc_array
        return layout((X.data, X.indices, X.indptr), shape=X.shape)
    X = X.to_bcoo() if isinstance(X, jax_sparse.BCSR) else X
    X = X.update_layout(n_batch=0, n_dense=0)
    indices = np.asarray(X.indices)
    stored = (indices < X.shape).all(axis=1)  # JAX pads with indices past the end
    return scipy.sparse.coo_array((np.asarray(X.data)[stored], indices[stored].T), shape=X.shape)


def _check_sparse(X: Any, name: str) -> Matrix:
    X = scipy.sparse.csr_array(X)
    if not X.has_canonical_format:
        X = X.copy()
        X.sum_duplicates()
    if len(bad := np.flatnonzero(~np.isfinite(X.data))):
        raise _not_finite(name, np.searchsorted(X.indptr, bad[0], "right") - 1, X.indices[bad[0]])
    return X
