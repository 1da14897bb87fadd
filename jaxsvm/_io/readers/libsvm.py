"""LIBSVM text: a row is `label index:value …`, or with many labels `1,3 index:value …`."""

import array
import itertools
import re
import warnings
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import scipy.sparse

from jaxsvm._io.readers.base import BY_NAME, Layout, Table, text_lines

_ROW = re.compile(r"([^\s:_]++(?!:)|)(?:\s*+qid:\S++)?+((?:\s*+\+?[0-9]++:[^\s:]++)*+)")
_EMPTY_ROW = " \n"  # how scikit-learn writes a multi-label row that has no label and no entry
_FORM = "LIBSVM text, which is 'label index:value …'"
_OTHER_FORMATS = f"For CSV, give --target. {BY_NAME}"
_BATCH = 64  # rows for each call of NumPy's parser
_LARGEST_INDEX = 2**31 - 2
_LABEL_LIMIT = 2**53  # from here on, a float may round two whole numbers to one


def read_libsvm(path: Path, layout: Layout) -> Table:
    lines = text_lines(path, layout.encoding, errors="replace")  # a comment may be in any encoding
    if layout.precomputed and layout.width is not None:  # only training rows need a serial
        lines = (line.replace("0:?", "0:0") for line in lines)
    texts = ((line.partition("#")[0].strip(), line) for line in lines)
    X, labels, line_of = parse_rows(
        (number, text) for number, (text, line) in enumerate(texts, 1) if text or line == _EMPTY_ROW
    )
    X.sort_indices()
    check_rising(X, line_of, "the indices must be unique")
    y: np.ndarray | None
    several = next((row for row, label in enumerate(labels) if "," in label), None)
    if several is None and layout.label_set is None:
        if "" in labels:  # here, a line with nothing on it is no row
            kept = [row for row, size in enumerate(np.diff(X.indptr)) if size or labels[row]]
            X, labels, line_of = X[kept], [labels[i] for i in kept], [line_of[i] for i in kept]
        y = _single_labels(labels, line_of, layout)
    else:
        if several is not None and layout.label_set is None:
            _check_multilabel(X, labels[several], line_of[several], layout)
        y, layout = _indicators(labels, line_of, layout, path)
    if layout.precomputed and layout.base != 0 and labels:
        return _kernel_rows(X, y, line_of, layout)

    base = layout.base
    if base is None:
        base = 0 if (X.indices == 0).any() else 1
        if base == 1 and layout.width is not None and X.shape[1] <= layout.width:
            raise ValueError("its indices could start at 0 or at 1: say which with --index-base")
        if base == 0 and _is_kernel_matrix(X):
            raise ValueError(
                "it is a precomputed kernel, with each row's serial number at index 0: search it "
                "with --kernel precomputed. If index 0 is a feature, give --index-base 0"
            )
    cause = "it has index 0, but indices start at 1 here: see --index-base"
    _refuse(X.indices < base, X.indptr, line_of, cause)
    shape = X.shape[0], X.shape[1] - base
    X = scipy.sparse.csr_array((X.data, X.indices - base, X.indptr), shape)
    if layout.width is not None and not (layout.widens and X.shape[1] > layout.width):
        if X.shape[1] > layout.width:
            last = layout.width - 1 + base
            warnings.warn(f"{path}: indices above {last} are new, and left out", stacklevel=3)
        X.resize(X.shape[0], layout.width)
    return Table(X, y, replace(layout, base=base))


def parse_rows(
    rows: Iterator[tuple[int, str]],
) -> tuple[scipy.sparse.csr_array, list[str], list[int]]:
    """Return numbered lines as rows and labels, both as written, and their line numbers."""
    labels: list[str] = []
    line_of: list[int] = []
    counts, pairs = [0], array.array("d")
    while batch := dict(itertools.islice(rows, _BATCH)):
        if not (parsed := _numbers(batch.values())):
            number = next(number for number, text in batch.items() if not _numbers([text]))
            raise ValueError(f"line {number}: {_complaint(batch[number])}")
        labels += parsed[0]
        counts += parsed[1]
        pairs.frombytes(parsed[2].tobytes())
        line_of += batch

    (indices, values), indptr = np.frombuffer(pairs).reshape(-1, 2).T, np.cumsum(counts)
    _refuse(indices > _LARGEST_INDEX, indptr, line_of, f"an index is above {_LARGEST_INDEX}")
    _refuse(~np.isfinite(values), indptr, line_of, "a value is NaN or inf")
    shape = len(labels), int(indices.max(initial=0)) + 1
    whole = scipy.sparse.get_index_dtype(maxval=len(values))
    X = scipy.sparse.csr_array((values.copy(), indices.astype(whole), indptr.astype(whole)), shape)
    return X, labels, line_of


def check_rising(X: scipy.sparse.csr_array, line_of: list[int], cause: str) -> None:
    """Refuse a row in which an index is not above the one before it."""
    falling = np.diff(X.indices, prepend=-1) <= 0
    falling[X.indptr[X.indptr < X.nnz]] = False  # each row starts afresh
    _refuse(falling, X.indptr, line_of, cause)


def _numbers(texts: Collection[str]) -> tuple[tuple[str, ...], list[int], np.ndarray] | None:
    """Return the rows' labels, counts of entries, and indices and values; None if one is no row."""
    rows = [row.groups() for row in map(_ROW.fullmatch, texts) if row]
    if len(rows) < len(texts):
        return None
    labels, entries = zip(*rows, strict=True)
    try:
        np.array(",".join(label or "0" for label in labels).split(","), float)
        numbers = np.loadtxt([" ".join(["0", *entries]).replace(":", " ")], ndmin=1)[1:]
    except ValueError:
        return None
    return labels, [row.count(":") for row in entries], numbers


def _single_labels(labels: list[str], line_of: list[int], layout: Layout) -> np.ndarray:
    if "" in labels:
        raise ValueError(f"line {line_of[labels.index('')]} has no label before its entries")
    y = np.array(labels, float)
    if (bad := ~(np.abs(y) < (np.inf if layout.labels == "numbers" else _LABEL_LIMIT))).any():
        raise ValueError(f"line {line_of[bad.argmax()]}: the label is NaN or too large")
    if _is_whole(y).all():
        y = y.astype(np.int64)
    return y.astype(str) if layout.labels == "text" else y


def _is_whole(numbers: np.ndarray) -> np.ndarray:
    return (numbers == numbers.round()) & (np.abs(numbers) < _LABEL_LIMIT)


def _check_multilabel(X: scipy.sparse.csr_array, label: str, line: int, layout: Layout) -> None:
    """Refuse commas that cannot be those between the labels of a training file."""
    if not X.nnz:
        raise ValueError(f"line {line}: {label[:40]!r} is not {_FORM}. {_OTHER_FORMATS}")
    if layout.labels != "classes" or layout.width is not None:
        raise ValueError(
            f"line {line}: {label[:40]!r} is several labels, but this model takes one for each "
            "row. If it is one number, write it with a decimal point"
        )


def _indicators(
    labels: list[str], line_of: list[int], layout: Layout, path: Path
) -> tuple[np.ndarray | None, Layout]:
    """Return a column of 0 and 1 for each label of the training file, and a layout with those."""
    if not any(labels):
        return None, layout
    words = [label.split(",") if label else [] for label in labels]
    indptr = np.cumsum([0, *map(len, words)])
    given = np.array(list(itertools.chain.from_iterable(words)), float)
    _refuse(~_is_whole(given), indptr, line_of, "each of many labels must be a whole number")
    label_set = layout.label_set or tuple(np.unique(given).astype(np.int64).tolist())
    if not (known := np.isin(given, label_set)).all():
        message = f"{path}: labels such as {given[~known][0]:.0f} are new, and not scored"
        warnings.warn(message, stacklevel=4)
    rows = np.repeat(np.arange(len(labels)), np.diff(indptr))
    y = np.zeros((len(labels), len(label_set)), np.int8)
    y[rows[known], np.searchsorted(label_set, given[known])] = 1
    return y, replace(layout, label_set=label_set)


def _complaint(text: str) -> str:
    """Say what is wrong with a line that is no row."""
    if "\0" in text or "\ufffd" in text:
        return f"it is in another --encoding, such as utf-16, or is not text. {BY_NAME}"
    bad = next((word for word in text.split()[1:] if not _numbers([f"0 {word}"])), None)
    advice = f"See {bad[:40]!r}" if bad and ":" in text else _OTHER_FORMATS
    return f"{text[:40]!r} is not {_FORM}. {advice}"


def _refuse(entries: np.ndarray, indptr: np.ndarray, line_of: list[int], cause: str) -> None:
    """Name the line of the first entry that is marked."""
    if entries.any():
        row = np.searchsorted(indptr, entries.argmax(), "right") - 1
        raise ValueError(f"line {line_of[row]}: {cause}")


def _kernel_rows(
    X: scipy.sparse.csr_array, y: np.ndarray | None, line_of: list[int], layout: Layout
) -> Table:
    """Return each row's kernel values against the training rows, in the order of those."""
    if layout.width is None:
        serials, bad = _serials(X)
        if bad.any():
            raise ValueError(
                f"line {line_of[bad.argmax()]}: a precomputed kernel's row starts with "
                f"'label 0:serial', where the serial is its own index, from 1 to {X.shape[1] - 1}"
            )
        if not np.array_equal(serials, np.arange(1, X.shape[0] + 1)):
            layout = replace(layout, serials=tuple(serials.tolist()))
    columns = np.array(layout.serials or range(1, (layout.width or X.shape[0]) + 1))
    if columns.max() >= X.shape[1]:
        raise ValueError(
            f"its kernel values end at index {X.shape[1] - 1}, but the training rows need them up "
            f"to {columns.max()}. For rows with no serial that start at 0, give --index-base 0"
        )
    return Table(X[:, columns].toarray(), y, layout)


def _serials(X: scipy.sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return the entries at index 0 as indices, and which of them cannot be."""
    first = X[:, :1].toarray().ravel()
    bad = (first % 1 != 0) | (first < 1) | (first >= X.shape[1])
    return np.where(bad, 0, first).astype(np.int64), bad


def _is_kernel_matrix(X: scipy.sparse.csr_array) -> bool:
    """Return whether index 0 holds serials, which pick out a symmetric matrix."""
    serials, bad = _serials(X)
    if bad.any() or not 1 < len(serials) == len(np.unique(serials)):
        return False
    gram = X[:, serials]
    return bool(abs(gram - gram.T).max() < 1e-3 * gram.diagonal().max())
