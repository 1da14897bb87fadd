"""LIBSVM text: a row is `label index:value …`."""

import array
import itertools
import re
import warnings
from collections.abc import Collection, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import scipy.sparse

from jaxsvm._io.readers.base import Layout, Table, text_lines

_ROW = re.compile(r"([^\s:]++)(?:\s++qid:\S++)?+((?:\s++\+?[0-9]++:[^\s:]++)*+)")
_BATCH = 64  # rows for each call of NumPy's parser
_LARGEST_INDEX = 2**31 - 2


def read_libsvm(path: Path, layout: Layout) -> Table:
    lines = text_lines(path, layout.encoding, errors="replace")  # a comment may be in any encoding
    if layout.precomputed and layout.width is not None:  # only training rows need a serial
        lines = (line.replace("0:?", "0:0") for line in lines)
    texts = (line.partition("#")[0].strip() for line in lines)
    X, y, line_of = parse_rows((number, text) for number, text in enumerate(texts, 1) if text)
    if (unusable := ~(np.abs(y) < (np.inf if layout.labels == "numbers" else 2**53))).any():
        raise ValueError(f"line {line_of[unusable.argmax()]}: the label is NaN or too large")
    whole = not (y % 1).any() and (np.abs(y) < 2**53).all()
    y = y.astype(np.int64) if whole else y
    y = y.astype(str) if layout.labels == "text" else y
    if layout.precomputed and layout.base != 0 and len(y):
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
    X = scipy.sparse.csr_array((X.data, X.indices - base, X.indptr), (len(y), X.shape[1] - base))
    if layout.width is not None and not (layout.widens and X.shape[1] > layout.width):
        if X.shape[1] > layout.width:
            last = layout.width - 1 + base
            warnings.warn(f"{path}: indices above {last} are new, and left out", stacklevel=3)
        X.resize(len(y), layout.width)
    return Table(X, y, replace(layout, base=base))


def parse_rows(
    rows: Iterator[tuple[int, str]],
) -> tuple[scipy.sparse.csr_array, np.ndarray, list[int]]:
    """Return numbered lines as rows with their indices as written, labels, and line numbers."""
    labels: list[float] = []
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
    unsorted = np.diff(indices, prepend=-1) <= 0
    unsorted[indptr[indptr < len(indices)]] = False  # each row starts afresh
    _refuse(unsorted, indptr, line_of, "the indices must be sorted and unique")
    shape = len(labels), int(indices.max(initial=0)) + 1
    whole = scipy.sparse.get_index_dtype(maxval=len(values))
    X = scipy.sparse.csr_array((values.copy(), indices.astype(whole), indptr.astype(whole)), shape)
    return X, np.array(labels), line_of


def _numbers(texts: Collection[str]) -> tuple[list[float], list[int], np.ndarray] | None:
    """Return the rows' labels, counts of entries, and indices and values; None if one is no row."""
    rows = [row.groups() for row in map(_ROW.fullmatch, texts) if row]
    if len(rows) < len(texts):
        return None
    labels, entries = zip(*rows, strict=True)
    try:
        numbers = np.loadtxt([" ".join(labels + entries).replace(":", " ")], ndmin=1)
    except ValueError:
        return None
    return numbers[: len(rows)].tolist(), [row.count(":") for row in entries], numbers[len(rows) :]


def _complaint(text: str) -> str:
    """Say what is wrong with a line that is no row."""
    if "\0" in text or "\ufffd" in text:
        return "it is not text, or is in another --encoding, such as utf-16"
    bad = next((word for word in text.split()[1:] if not _numbers([f"0 {word}"])), None)
    advice = f"See {bad[:40]!r}" if bad and ":" in text else "For CSV, give --target"
    return f"{text[:40]!r} is not LIBSVM text, which is 'label index:value …'. {advice}"


def _refuse(entries: np.ndarray, indptr: np.ndarray, line_of: list[int], cause: str) -> None:
    """Name the line of the first entry that is marked."""
    if entries.any():
        row = np.searchsorted(indptr, entries.argmax(), "right") - 1
        raise ValueError(f"line {line_of[row]}: {cause}")


def _kernel_rows(
    X: scipy.sparse.csr_array, y: np.ndarray, line_of: list[int], layout: Layout
) -> Table:
    """Return each row's kernel values against the training rows, in the order of those."""
    if layout.width is None:
        serials, bad = _serials(X)
        if bad.any():
            raise ValueError(
                f"line {line_of[bad.argmax()]}: a precomputed kernel's row starts with "
                f"'label 0:serial', where the serial is its own index, from 1 to {X.shape[1] - 1}"
            )
        if not np.array_equal(serials, np.arange(1, len(y) + 1)):
            layout = replace(layout, serials=tuple(serials.tolist()))
    columns = np.array(layout.serials or range(1, (layout.width or len(y)) + 1))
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
