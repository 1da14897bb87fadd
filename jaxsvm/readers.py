"""Data files: LIBSVM text, CSV with a header, and NumPy's `.npz`."""

import bz2
import csv
import gzip
import itertools
import unicodedata
import warnings
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any, Literal

import numpy as np
import scipy.sparse

_OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open}
_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 50


@dataclass(frozen=True)
class Layout:
    """How to read a file. Reading a training file fills it in for the files that follow.

    Attributes:
        target: The CSV column that holds the labels.
        labels: Whether a CSV's labels are "numbers" or "text". "classes" means whole numbers if
            all of them are spelt plainly, and text otherwise.
        ignore: CSV columns that are not features.
        decimal: A CSV's decimal mark.
        names: The CSV columns that are the features.
        base: The LIBSVM index of the first feature, 0 or 1.
        width: The number of features. Once it is known, a file may come without labels.
    """

    target: str | None = None
    labels: Literal["classes", "numbers", "text"] = "classes"
    ignore: tuple[str, ...] = ()
    decimal: str = "."
    names: tuple[str, ...] | None = None
    base: int | None = None
    width: int | None = None


@dataclass(frozen=True)
class Table:
    """A file's rows X (an array or a CSR array), its labels y or None, and its layout."""

    X: Any
    y: np.ndarray | None
    layout: Layout


def read(path: Path, layout: Layout) -> Table:
    """Read a data file, or raise a `ValueError` that names the file, the place and the cause.

    It is CSV if it is named so or the layout has a target, and LIBSVM text unless it is `.npz`.
    """
    suffix = Path(path.stem if path.suffix.lower() in _OPENERS else path).suffix.lower()
    tabular = suffix in (".csv", ".tsv") or layout.target is not None
    reader = _read_npz if suffix == ".npz" else _read_csv if tabular else _read_libsvm
    try:
        table = reader(path, layout)
    except UnicodeDecodeError:
        raise ValueError(f"{path}: the text is not UTF-8: save it as CSV in UTF-8") from None
    except (ValueError, OSError, EOFError, zlib.error, zipfile.BadZipFile, csv.Error) as error:
        raise ValueError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    if 0 in table.X.shape:
        raise ValueError(f"{path}: there are no {'features' if table.X.shape[0] else 'rows'}")
    return replace(table, layout=replace(table.layout, width=table.X.shape[1]))


def _open(path: Path, errors: str = "strict") -> IO[str]:
    return _OPENERS.get(path.suffix.lower(), open)(path, "rt", encoding="utf-8-sig", errors=errors)


def _read_npz(path: Path, layout: Layout) -> Table:
    with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        keys = {key.lower(): key for key in archive}
        if "x" not in keys:
            raise ValueError(f"it has the arrays {list(archive)}, and needs X, and y for labels")
        X, y = (np.asarray(archive[keys[key]]) if key in keys else None for key in "xy")
    assert X is not None
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise ValueError(f"X must be numbers of shape (rows, features), not {X.dtype} {X.shape}")
    if len(bad := np.argwhere(~np.isfinite(X))):
        raise ValueError(f"X[{bad[0, 0]}, {bad[0, 1]}] is not a finite number")
    if layout.width not in (None, X.shape[1]):
        raise ValueError(f"X has {X.shape[1]} features, but training had {layout.width}")
    return Table(X, y, layout)


class _Lines:
    """A text file as scikit-learn's parser takes it, which knows the line that it is on."""

    def __init__(self, file: IO[str]) -> None:
        self.file, self.text, self.number = file, "", 0
        self.rows: list[int] = []  # the line number of each row of data

    def read(self) -> bytes:
        return b"".join(self)

    def __iter__(self) -> Iterator[bytes]:
        for self.number, self.text in enumerate(self.file, 1):  # noqa: B020
            if self.text.lstrip()[:1] not in ("", "#"):
                self.rows.append(self.number)
                yield self.text.encode()


def _read_libsvm(path: Path, layout: Layout) -> Table:
    from sklearn.datasets import load_svmlight_file

    with _open(path, errors="replace") as file:
        lines = _Lines(file)
        try:
            X, y = load_svmlight_file(lines, zero_based=True)
        except (ValueError, OverflowError) as error:
            raise ValueError(
                f"line {lines.number}: {lines.text.strip()[:40]!r} is not LIBSVM text, which is "
                f"'label index:value …' ({str(error)[:80]}). For CSV, give --target"
            ) from None

    def refuse(entries: np.ndarray, cause: str) -> None:
        if entries.any():
            row = np.searchsorted(X.indptr, entries.argmax(), "right") - 1
            raise ValueError(f"line {lines.rows[row]}: {cause}")

    refuse(~np.isfinite(X.data), "a value is NaN or inf")
    if (unusable := ~(np.abs(y) < (np.inf if layout.labels == "numbers" else 2**53))).any():
        raise ValueError(f"line {lines.rows[unusable.argmax()]}: the label is NaN or too large")
    base = layout.base
    if base is None:
        base = 0 if (X.indices == 0).any() else 1
        if base == 1 and layout.width is not None and X.shape[1] <= layout.width:
            raise ValueError("its indices could start at 0 or at 1: say which with --index-base")
    refuse(X.indices < base, "it has index 0, but indices start at 1 here: see --index-base")
    X = scipy.sparse.csr_array((X.data, X.indices - base, X.indptr), (len(y), X.shape[1] - base))
    if layout.width is not None:
        if X.shape[1] > layout.width:
            last = layout.width - 1 + base
            warnings.warn(f"{path}: indices above {last} are new, and left out", stacklevel=3)
        X.resize(len(y), layout.width)
    whole = not (y % 1).any() and (np.abs(y) < 2**53).all()
    y = y.astype(np.int64) if whole else y
    return Table(X, y.astype(str) if layout.labels == "text" else y, replace(layout, base=base))


def _read_csv(path: Path, layout: Layout) -> Table:
    header, cells = _cells(path, layout)
    target = None if layout.target is None else _find(layout.target, header)
    if layout.names is not None:
        features = [_require(name, header) for name in layout.names]
    else:
        skipped = {target, *(_require(name, header) for name in layout.ignore)}
        features = [place for place in range(len(header)) if place not in skipped]
        for place in features:
            if not header[place] and cells[place].notna().any():
                raise ValueError(f"column {place + 1} has values but no name: name or remove it")
        features = [_require(header[place], header) for place in features if header[place]]
        if layout.width not in (None, len(features)):
            raise ValueError(f"it has {len(features)} features, but training had {layout.width}")

    X = np.empty((len(features), len(cells)))
    for values, place in zip(X, features, strict=True):
        values[:] = _numbers(cells[place], header[place], layout.decimal)
    layout = replace(layout, names=tuple(header[place] for place in features))
    if target is None or (layout.width is not None and cells[target].isna().all()):
        return Table(np.ascontiguousarray(X.T), None, layout)
    y = _labels(cells[target], header[target], layout)
    layout = replace(layout, labels="text" if y.dtype.kind == "U" else "numbers")
    return Table(np.ascontiguousarray(X.T), y, layout)


def _cells(path: Path, layout: Layout) -> tuple[list[str], Any]:
    """Return the header, and a data frame of the rows that are not empty, by line number."""
    import pandas as pd

    with _open(path) as file:
        number, separator, header = _header(file, layout)
        target = None if layout.target is None else _find(layout.target, header)
        spare = len(header)  # a column that catches the fields that the header has no name for
        options = {"sep": separator, "decimal": layout.decimal, "skipinitialspace": True}
        options |= {"keep_default_na": False, "na_values": [""], "skip_blank_lines": False}
        options |= {"names": range(spare + 1), "dtype": {target: str}, "low_memory": False}
        # The header's place is kept by empty rows, so that pandas' messages count lines rightly.
        cells = pd.read_csv(_Prefixed((separator * spare + "\n") * number, file), **options)
    cells.index += 1
    cells = cells.dropna(how="all")
    if len(extra := cells[spare].dropna()):
        raise ValueError(f"line {extra.index[0]} has more fields than the header's {spare}")
    return header, cells


class _Prefixed:
    """Some text, and then the rest of a file."""

    def __init__(self, text: str, file: IO[str]) -> None:
        self.text, self.file = text, file

    def read(self, size: int = -1) -> str:
        text, self.text = self.text, ""
        return text or self.file.read(size)

    def __iter__(self) -> Iterator[str]:
        return itertools.chain(self.text.splitlines(keepends=True), self.file)


def _header(file: IO[str], layout: Layout) -> tuple[int, str, list[str]]:
    """Find the header by a name that it must have. Return its line, separator and names."""
    key = layout.names[0] if layout.names else layout.target if layout.width is None else None
    least = min(2, layout.width or 2)
    widest: list[str] = []
    for number, line in enumerate(itertools.islice(file, _MOST_TITLE_LINES), 1):
        splits = {
            mark: next(csv.reader([line], delimiter=mark, skipinitialspace=True))
            for mark in _SEPARATORS
        }
        for mark in sorted(splits, key=lambda mark: -len(splits[mark])):
            names = [name.strip() for name in splits[mark]]
            widest = max(widest, names, key=len)
            if sum(map(bool, names)) >= least and (key is None or _find(key, names) is not None):
                if key is None and all(map(is_number, filter(None, names))):
                    raise ValueError(f"line {number} holds numbers: a CSV needs a header of names")
                return number, mark, names
    if not any(widest):
        raise ValueError("there are no rows")
    raise ValueError(
        f"no header {f'with the column {key!r} ' if key else ''}was found. The first of the widest "
        f"lines, split at a comma, semicolon, tab or bar, is {_listed(widest)}"
    )


def _find(name: str, header: list[str]) -> int | None:
    """Return the place of a column. Letter case counts only where it tells columns apart."""
    for spelling in str, _folded:
        places = [i for i, other in enumerate(header) if spelling(other) == spelling(name.strip())]
        if len(places) > 1:
            raise ValueError(f"columns {places[0] + 1} and {places[1] + 1} are both named {name!r}")
        if places:
            return places[0]
    return None


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).casefold()


def _require(name: str, header: list[str]) -> int:
    if (place := _find(name, header)) is None:
        raise ValueError(f"there is no column {name!r}; the header is {_listed(header)}")
    return place


def _listed(names: list[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:12]) + ", …" * (len(names) > 12)


def _numbers(column: Any, name: str, decimal: str) -> np.ndarray:
    import pandas as pd

    values = column
    if column.dtype.kind == "O" and decimal == ",":  # swapped, so that a point is no number
        values = column.astype(str).str.translate(str.maketrans(",.", ".,"))
    values = pd.to_numeric(values, errors="coerce").to_numpy(np.float64)
    if (bad := ~np.isfinite(values)).any():
        line, cell = column.index[bad.argmax()], column.iloc[bad.argmax()]
        cause = "is empty" if pd.isna(cell) else f"has {str(cell)[:40]!r}, not a finite number"
        if isinstance(cell, str) and is_number(cell.replace(",", ".")) and "," in cell:
            cause += ". For a decimal comma give --decimal , and write no thousands separators"
        elif bad.all() and isinstance(cell, str):
            cause += ". Name it with --target if it holds the labels, or else with --ignore"
        raise ValueError(f"line {line}: column {name!r} {cause}")
    return values


def _labels(column: Any, name: str, layout: Layout) -> np.ndarray:
    if layout.labels == "numbers":
        values = _numbers(column, name, layout.decimal)
        whole = column.str.fullmatch(r"-?[0-9]{1,18}").all()  # a float would round large labels
        return column.to_numpy(np.int64) if whole else values
    column = column.fillna("").str.strip().str.normalize("NFC")
    if (empty := column == "").any():
        raise ValueError(f"line {empty.idxmax()}: column {name!r} is empty")
    if layout.labels == "classes":
        if column.str.fullmatch(r"0|-?[1-9][0-9]{0,17}").all():
            return column.to_numpy(np.int64)
        fractions = column.str.fullmatch(r"[-+]?[0-9]*[.,][0-9]+([eE][-+]?[0-9]+)?")
        if column[fractions].nunique() > max(20, len(column) / 10):
            raise ValueError(
                f"column {name!r} looks continuous: for regression give --loss epsilon_insensitive"
            )
        _warn_of_twins(column, name)
    return column.to_numpy(object).astype(str)


def _warn_of_twins(column: Any, name: str) -> None:
    """Warn of two labels that may be one, typed in two ways."""
    seen: dict[float | str, str] = {}
    for line, label in column.drop_duplicates().items():
        first = seen.setdefault(
            float(label) if is_number(label) else _folded(label).rstrip("."), label
        )
        if first != label:
            message = (
                f"line {line}: {label!r} and {first!r} in column {name!r} count as two classes"
            )
            warnings.warn(message, stacklevel=2)
            return


def is_number(text: str) -> bool:
    """Return whether the text spells a finite number."""
    try:
        return bool(np.isfinite(float(text)))
    except ValueError:
        return False
