"""CSV and its kin, with a header or with numbered columns."""

import csv
import io
import itertools
import re
import unicodedata
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxsvm._io.readers.base import Layout, Table, is_number, text_lines

if TYPE_CHECKING:
    import pandas as pd

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 50
_LONGEST_CELL = 2**31 - 1
# How people, databases, R, pandas and spreadsheets write that a value is missing.
_GAP = r"(?i)[-–—.?]+|n[./]?a\.?|nan|null|none|missing|<na>|\\N|#N/A|#NV|#[a-z/0]+[!?]"


def read_csv(path: Path, layout: Layout) -> Table:
    csv.field_size_limit(_LONGEST_CELL)
    lines = [*text_lines(path, layout.encoding), "\n"]  # a quote left open takes in the last one
    if "\0" in lines[0]:
        raise UnicodeError
    if layout.header:
        start, separator, header = _header(lines, layout)
    else:
        start, separator, header = 0, *_numbered(lines, layout)
    target = None if layout.target is None else _find(layout.target, header)
    features = _features(header, target, layout)
    text = "".join(_records(lines, start, separator, len(header), features))
    cells = _cells(text, separator, len(header), target, layout.decimal)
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


def _header(lines: list[str], layout: Layout) -> tuple[int, str, list[str]]:
    """Find the header by a name that it must have. Return its last line, separator and names."""
    key = layout.names[0] if layout.names else layout.target if layout.width is None else None
    least = min(2, layout.width or 2)
    widest: list[str] = []
    for start in range(min(len(lines), _MOST_TITLE_LINES)):
        splits = {mark: _record(lines, start, mark) for mark in _SEPARATORS}
        for mark, (names, end) in sorted(splits.items(), key=lambda split: -len(split[1][0])):
            widest = max(widest, names, key=len)
            if sum(map(bool, names)) >= least and (key is None or _find(key, names) is not None):
                _check_quotes(lines[start:end], start, mark, len(names), [])
                counted = all(map(str.isdecimal, filter(None, names))) and key is not None
                if all(map(is_number, filter(None, names))) and not (counted and _rising(names)):
                    raise ValueError(f"line {start + 1} holds numbers, not names: give --no-header")
                return end, mark, names
    if not any(widest):
        raise ValueError("there are no rows")
    raise ValueError(
        f"no header {f'with the column {key!r} ' if key else ''}was found. The first of the widest "
        f"lines, split at a comma, semicolon, tab or bar, is {_listed(widest)}. "
        "If there is none, give --no-header"
    )


def _rising(names: list[str]) -> bool:
    return all(a < b for a, b in itertools.pairwise(map(float, filter(None, names))))


def _numbered(lines: list[str], layout: Layout) -> tuple[str, list[str]]:
    """Return the separator of a file with no header, and its columns' numbers in training."""
    start = next((i for i, line in enumerate(lines) if line.strip().strip(_SEPARATORS)), None)
    if start is None:
        raise ValueError("there are no rows")
    marks = sorted(_SEPARATORS, key=lambda mark: mark == layout.decimal)
    splits = {mark: _record(lines, start, mark)[0] for mark in marks}

    def merit(mark: str) -> tuple[int, int]:
        return sum(is_number(cell.replace(",", ".")) for cell in splits[mark]), len(splits[mark])

    mark = max(marks, key=merit)
    count = max((i for i, cell in enumerate(splits[mark], 1) if cell), default=0)
    absent: set[str | None] = set()
    if layout.width == count:
        absent = {layout.target, *layout.ignore}
    elif layout.width == count - len(set(layout.ignore)):
        absent = {layout.target}
    numbers = (name for name in map(str, itertools.count(1)) if name not in absent)
    header = list(itertools.islice(numbers, count))
    if layout.width is None and layout.target not in (None, *header):
        raise ValueError(
            f"with no header, --target is a column's number, from 1 to {count}: the first row, "
            f"on line {start + 1}, is {_listed(splits[mark])}. Remove any title above the data"
        )
    return mark, header


def _features(header: list[str], target: int | None, layout: Layout) -> list[int]:
    """Return the places of the columns that are features."""
    if layout.header and layout.names is not None:
        return [_require(name, header) for name in layout.names]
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
    return features


def _record(lines: list[str], start: int, separator: str) -> tuple[list[str], int]:
    """Return the cells that begin on a line, and where they end: quotes may hold line breaks."""
    rest = map(lines.__getitem__, range(start, len(lines)))
    reader = csv.reader(rest, delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(reader)], start + reader.line_num


def _records(
    lines: list[str], start: int, separator: str, width: int, features: list[int]
) -> Iterator[str]:
    """Yield the records from `start` on, among empty ones that keep each on its line number."""
    yield (separator * width + "\n") * start
    while start < len(lines):
        if '"' in lines[start]:
            end = _record(lines, start, separator)[1]
            _check_quotes(lines[start:end], start, separator, width, features)
            yield "".join(lines[start:end]) + "\n" * (end - start - 1)
            start = end
        else:
            yield lines[start]
            start += 1


def _check_quotes(
    record: list[str], start: int, separator: str, width: int, features: list[int]
) -> None:
    """Refuse a record whose several lines are held together by a stray quote.

    Such a quote never closes, or closes in the middle of a cell, or takes in whole rows.
    """

    def is_row(line: str) -> bool:
        cells = line.split(separator)
        numbers = (is_number(cells[i].strip('" \n').replace(",", ".")) for i in features)
        return bool(features) and len(cells) in (width, width + 1) and all(numbers)

    if len(record) == 1:
        return
    try:
        next(csv.reader(record, delimiter=separator, skipinitialspace=True, strict=True))
    except csv.Error:
        stray = True
    else:
        stray = sum(map(is_row, record)) > 1
    if stray:
        raise ValueError(
            f'line {start + 1}: a cell begins with " and does not close it, which would swallow '
            'the rows below. Remove the quote, or write the cell as """like this"'
        )


def _cells(
    text: str, separator: str, width: int, target: int | None, decimal: str
) -> "pd.DataFrame":
    """Return a data frame of the rows that are not empty, by line number."""
    import pandas as pd

    options: dict[str, Any] = {"sep": separator, "decimal": decimal, "skipinitialspace": True}
    options |= {"keep_default_na": False, "na_values": [""], "skip_blank_lines": False}
    # One more column catches the fields that the header has no name for.
    options |= {"names": range(width + 1), "dtype": {target: str}, "low_memory": False}
    cells = pd.read_csv(io.BytesIO(text.encode()), **options)
    cells.index += 1
    cells = cells.dropna(how="all")
    if len(extra := cells[width].dropna()):
        raise ValueError(f"line {extra.index[0]} has more fields than the {width} columns")
    return cells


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
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _require(name: str, header: list[str]) -> int:
    if (place := _find(name, header)) is None:
        raise ValueError(f"there is no column {name!r}; the header is {_listed(header)}")
    return place


def _listed(names: list[str]) -> str:
    return ", ".join(repr(name[:40]) for name in names[:12]) + ", …" * (len(names) > 12)


def _numbers(column: "pd.Series", name: str, decimal: str, if_text: str) -> np.ndarray:
    """Return a column's finite numbers. `if_text` is the advice where it holds none."""
    import pandas as pd

    values = column
    if column.dtype.kind == "O":  # a decimal comma swaps with the point, which is then no number
        plain = str.maketrans("−" + decimal + ".", "-." + decimal)
        values = column.astype(str).str.translate(plain).str.strip().str.lower()
        values = values.replace({"true": "1", "false": "0"})
    values = pd.to_numeric(values, errors="coerce").to_numpy(np.float64)
    if (bad := ~np.isfinite(values)).any():
        line, cell = column.index[bad.argmax()], column.iloc[bad.argmax()]
        cause = "is empty" if pd.isna(cell) else f"has {str(cell)[:40]!r}, not a finite number"
        mark, word = (",", "comma") if decimal == "." else (".", "point")
        if isinstance(cell, str) and is_number(cell.replace(",", ".")) and mark in cell:
            cause += f". For a decimal {word} give --decimal {mark} and no thousands separators"
        elif isinstance(cell, str) and is_number(re.sub(r"[.,'’\s](?=[0-9]{3})", "", cell)):
            cause += ". Write it with no thousands separators"
        elif bad.all() and isinstance(cell, str):
            cause += f". {if_text}"
        raise ValueError(f"line {line}: column {name!r} {cause}")
    return values


def _labels(column: "pd.Series", name: str, layout: Layout) -> np.ndarray:
    if layout.labels == "numbers":
        values = _numbers(column, name, layout.decimal, "This model needs bare numbers there")
        whole = column.str.fullmatch(r"-?[0-9]{1,18}").all()  # a float would round large labels
        return column.to_numpy(np.int64) if whole else values
    column = column.fillna("").str.strip().str.normalize("NFC")
    if (empty := column == "").any():
        raise ValueError(f"line {empty.idxmax()}: column {name!r} is empty")
    _check_gaps(column, name)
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


def _check_gaps(column: "pd.Series", name: str) -> None:
    """Refuse a mark for a missing value among labels that are otherwise numbers."""
    labels = column.drop_duplicates()
    gaps = labels.str.fullmatch(_GAP)
    others = labels[~gaps].str.replace(",", ".")
    numbers = {float(label) for label in others if is_number(label)}
    if gaps.any() and len(numbers) == len(others) > 0:  # 007 beside 7 shows that they are codes
        line = gaps.idxmax()
        raise ValueError(
            f"line {line}: column {name!r} has {labels[line]!r} among numbers, so the label is "
            "missing. Fill it in, remove the row, or if it is a class give it another name"
        )


def _warn_of_twins(column: "pd.Series", name: str) -> None:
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
