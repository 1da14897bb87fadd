"""From the named columns of a CSV, ARFF or Parquet file to features and labels.

The index of a column holds its places in the file, and is named "line" or "row".
"""

import itertools
import re
import unicodedata
import warnings
from dataclasses import replace
from decimal import Decimal
from typing import TYPE_CHECKING

import numpy as np

from jaxsvm._io.readers.base import Layout, Table, is_number, to_float

if TYPE_CHECKING:
    import pandas as pd

# How people, databases, R, pandas and spreadsheets write that a value is missing.
_GAP = r"(?i)[-–—.?]+|n[./]?a\.?|nan|null|none|missing|<na>|\\N|#N/A|#NV|#[a-z/0]+[!?]"
# A leading zero, as in 007, marks a code and not a number.
_NUMERAL = re.compile(r"[-+]?(0|[1-9][0-9]*)(\.[0-9]*)?([eE][-+]?[0-9]{1,3})?")
_INT64 = np.iinfo(np.int64)


def column_numbers(count: int, layout: Layout) -> list[str]:
    """Return the names of columns that have no header: their numbers in the training file."""
    absent: set[str | None] = set()
    if layout.width == count:
        absent = {layout.target, *layout.ignore}
    elif layout.width == count - len(set(layout.ignore)):
        absent = {layout.target}
    numbers = (name for name in map(str, itertools.count(1)) if name not in absent)
    return list(itertools.islice(numbers, count))


def choose_columns(header: list[str], layout: Layout) -> tuple[list[int], int | None]:
    """Return the places of the features, and that of the labels if the file has them."""
    target = None
    if layout.target is not None:
        target = (_require if layout.width is None else find)(layout.target, header)
    if layout.header and layout.names is not None:
        return [_require(name, header) for name in layout.names], target
    ignored = () if not layout.header and layout.width == len(header) else layout.ignore
    skipped = {target, *(_require(name, header) for name in ignored if name)}
    features = [
        _require(name, header) for i, name in enumerate(header) if name and i not in skipped
    ]
    if layout.width not in (None, len(features)):
        raise ValueError(
            f"it has {len(features)} features, but training had {layout.width}. "
            "Name the labels with --target, and other columns with --ignore"
        )
    if layout.header and layout.width is not None:
        message = "the model has no column names: the columns must be in the order of training"
        warnings.warn(message, stacklevel=2)
    return features, target


def table_of(
    cells: pd.DataFrame,
    header: list[str],
    features: list[int],
    target: int | None,
    layout: Layout,
) -> Table:
    """Return the table in a data frame whose columns go by their places in the header."""
    if layout.names is None and "" not in layout.ignore:
        for place, name in enumerate(header):
            if not name and cells[place].notna().any():
                raise ValueError(
                    f"column {place + 1} has values but no name. Name it, or if it only numbers "
                    'the rows, as an index from pandas does, give --ignore ""'
                )

    X = np.empty((len(features), len(cells)))
    advice = "Name it with --target if it holds the labels, or else with --ignore"
    for values, place in zip(X, features, strict=True):
        values[:] = _numbers(cells[place], header[place], layout.decimal, advice)
    if layout.header:
        layout = replace(layout, names=tuple(header[place] for place in features))
    if target is None or (layout.width is not None and cells[target].isna().all()):
        return Table(np.ascontiguousarray(X.T), None, layout)
    y = _labels(cells[target], header[target], layout)
    layout = replace(layout, labels="text" if y.dtype.kind == "U" else "numbers")
    return Table(np.ascontiguousarray(X.T), y, layout)


def find(name: str, header: list[str]) -> int | None:
    """Return the place of a column. Letter case counts only where it tells columns apart."""
    for spelling in str, _folded:
        places = [i for i, other in enumerate(header) if spelling(other) == spelling(name.strip())]
        if len(places) > 1:
            raise ValueError(f"columns {places[0] + 1} and {places[1] + 1} are both named {name!r}")
        if places:
            return places[0]
    return None


def _folded(text: str) -> str:
    text = text.removeprefix("# ")  # `numpy.savetxt` writes it before the header
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _require(name: str, header: list[str]) -> int:
    if (place := find(name, header)) is None:
        raise ValueError(f"there is no column {name!r}; the header is {listed(header)}")
    return place


def listed(names: list[str]) -> str:
    """Return the first few names, for a message."""
    return ", ".join(repr(name[:40]) for name in names[:12]) + ", …" * (len(names) > 12)


def _place(column: pd.Series, position: int) -> str:
    return f"{column.index.name} {column.index[position]}"


def _with_decimal_point(texts: pd.Series, decimal: str) -> pd.Series:
    """Spell numbers as Python does. A decimal comma swaps with the point, which is then none."""
    return texts.str.translate(str.maketrans("−" + decimal + ".", "-." + decimal))


def _numbers(column: pd.Series, name: str, decimal: str, if_text: str) -> np.ndarray:
    """Return a column's finite numbers. `if_text` is the advice where it holds none."""
    if column.dtype.kind in "biuf":
        values = column.to_numpy(np.float64, na_value=np.nan)
    else:
        texts = _with_decimal_point(column.astype(str), decimal).str.strip().str.lower()
        texts = texts.fillna("").replace({"true": "1", "false": "0"})
        values = np.array([to_float(text) for text in texts.tolist()])
    if (bad := ~np.isfinite(values)).any():
        first = int(bad.argmax())
        cell, missing = column.iloc[first], column.isna().iloc[first]
        cause = "is empty" if missing else f"has {str(cell)[:40]!r}, not a finite number"
        mark, word = (",", "comma") if decimal == "." else (".", "point")
        if isinstance(cell, str) and is_number(cell.replace(",", ".")) and mark in cell:
            cause += f". For a decimal {word} give --decimal {mark} and no thousands separators"
        elif isinstance(cell, str) and is_number(re.sub(r"[.,'’\s](?=[0-9]{3})", "", cell)):
            cause += ". Write it with no thousands separators"
        elif bad.all() and not missing:
            cause += f". {if_text}"
        raise ValueError(f"{_place(column, first)}: column {name!r} {cause}")
    return values


def _labels(column: pd.Series, name: str, layout: Layout) -> np.ndarray:
    if any(isinstance(cell, np.ndarray | list | dict) for cell in column.dropna().iloc[:1]):
        raise ValueError(f"column {name!r} holds lists or records, not one label for each row")
    texts = column.astype(str).mask(column.isna(), "").str.strip().str.normalize("NFC")
    if (empty := texts == "").any():
        raise ValueError(f"{_place(column, empty.argmax())}: column {name!r} is empty")
    decimal = "." if column.dtype.kind in "iuf" else layout.decimal
    if layout.labels != "text":
        if (whole := _whole_numbers(texts, decimal)) is not None:
            return whole
        if (words := texts.str.lower()).isin(["true", "false"]).all():
            return (words == "true").to_numpy(bool)
    if layout.labels == "numbers":
        return _numbers(column, name, decimal, "This model needs bare numbers there")
    _check_gaps(texts, name)
    if layout.labels == "classes":
        fractions = texts.str.fullmatch(r"[-+]?[0-9]*[.,][0-9]+([eE][-+]?[0-9]+)?")
        if texts[fractions].nunique() > max(20, len(texts) / 10):
            raise ValueError(
                f"column {name!r} looks continuous: for regression give --loss epsilon_insensitive"
            )
        _warn_of_twins(texts, name)
    return texts.to_numpy(object).astype(str)


def _whole_numbers(texts: pd.Series, decimal: str) -> np.ndarray | None:
    """Return labels as integers if all are whole numbers, such as +1, 1.000000 or 1e+00."""
    codes, distinct = texts.factorize()
    distinct = _with_decimal_point(distinct.to_series(), decimal)
    if not all(map(_NUMERAL.fullmatch, distinct)):
        return None
    numbers = [Decimal(text) for text in distinct]  # a float would round large labels
    if not all(_INT64.min <= number <= _INT64.max and number == int(number) for number in numbers):
        return None
    return np.array([int(number) for number in numbers], np.int64)[codes]


def _check_gaps(column: pd.Series, name: str) -> None:
    """Refuse a mark for a missing value among numeric labels, and a spreadsheet's among any."""
    labels = column.drop_duplicates()
    gaps = labels.str.fullmatch(_GAP)
    others = labels[~gaps].str.replace(",", ".")
    numbers = {float(label) for label in others if is_number(label)}
    if not len(numbers) == len(others) > 0:  # 007 beside 7 shows that they are codes
        gaps &= labels.str.startswith("#")  # a spreadsheet's error is never a class
    if gaps.any():
        first = gaps.argmax()
        raise ValueError(
            f"{_place(labels, first)}: column {name!r} has {labels.iloc[first]!r}, "
            "so the label is missing. Fill it in, remove the row, or if it is a class give it "
            "another name"
        )


def _warn_of_twins(column: pd.Series, name: str) -> None:
    """Warn of two labels that may be one, typed in two ways."""
    seen: dict[float | str, str] = {}
    labels = column.drop_duplicates()
    for position, label in enumerate(labels):
        first = seen.setdefault(
            float(label) if is_number(label) else _folded(label).rstrip("."), label
        )
        if first != label:
            message = f"{label!r} and {first!r} in column {name!r} count as two classes"
            warnings.warn(f"{_place(labels, position)}: {message}", stacklevel=2)
            return
