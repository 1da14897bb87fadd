"""CSV and its kin, with a header or with numbered columns."""

import csv
import io
import itertools
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxsvm._io.readers.base import Layout, Table, is_number, text_lines
from jaxsvm._io.readers.columns import choose_columns, column_numbers, find, listed, table_of

if TYPE_CHECKING:
    import pandas as pd

_SEPARATORS = ",;\t|"
_MOST_TITLE_LINES = 50
_LONGEST_CELL = 2**31 - 1


def read_csv(path: Path, layout: Layout) -> Table:
    csv.field_size_limit(_LONGEST_CELL)
    lines = [*text_lines(path, layout.encoding), "\n"]  # a quote left open takes in the last one
    if "\0" in lines[0]:
        raise UnicodeError
    if layout.header:
        start, separator, header = _header(lines, layout)
    else:
        start, separator, header = 0, *_numbered(lines, layout)
    features, target = choose_columns(header, layout)
    text = "".join(_records(lines, start, separator, len(header), features))
    cells = _cells(text, separator, len(header), target, layout.decimal)
    return table_of(cells, header, features, target, layout)


def _header(lines: list[str], layout: Layout) -> tuple[int, str, list[str]]:
    """Find the header by a name that it must have. Return its last line, separator and names."""
    key = layout.names[0] if layout.names else layout.target if layout.width is None else None
    least = min(2, layout.width or 2)
    widest: list[str] = []
    for start in range(min(len(lines), _MOST_TITLE_LINES)):
        splits = {mark: _record(lines, start, mark) for mark in _SEPARATORS}
        for mark, (names, end) in sorted(splits.items(), key=lambda split: -len(split[1][0])):
            widest = max(widest, names, key=len)
            if sum(map(bool, names)) >= least and (key is None or find(key, names) is not None):
                _check_quotes(lines[start:end], start, mark, len(names), [])
                counted = all(map(str.isdecimal, filter(None, names))) and key is not None
                if all(map(is_number, filter(None, names))) and not (counted and _rising(names)):
                    raise ValueError(f"line {start + 1} holds numbers, not names: give --no-header")
                return end, mark, names
    if not any(widest):
        raise ValueError("there are no rows")
    raise ValueError(
        f"no header {f'with the column {key!r} ' if key else ''}was found. The first of the widest "
        f"lines, split at a comma, semicolon, tab or bar, is {listed(widest)}. "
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
    header = column_numbers(count, layout)
    if layout.width is None and layout.target not in (None, *header):
        raise ValueError(
            f"with no header, --target is a column's number, from 1 to {count}: the first row, "
            f"on line {start + 1}, is {listed(splits[mark])}. Remove any title above the data, "
            "and separate the cells with a comma, semicolon, tab or bar"
        )
    return mark, header


def _record(lines: list[str], start: int, separator: str) -> tuple[list[str], int]:
    """Return the cells that begin on a line, and where they end: quotes may hold line breaks."""
    rest = map(lines.__getitem__, range(start, len(lines)))
    reader = csv.reader(rest, delimiter=separator, skipinitialspace=True)
    return [cell.strip() for cell in next(reader)], start + reader.line_num


def _records(
    lines: list[str], start: int, separator: str, width: int, features: list[int]
) -> Iterator[str]:
    """Yield the records from `start` on, among empty ones that keep each on its line number."""
    yield (separator * width + "\n") * (start + 1)  # from a line 0, which gives pandas the width
    while start < len(lines):
        end = start + 1
        if '"' in lines[start] or lines[start].count(separator) >= width:
            cells, end = _record(lines, start, separator)
            _check_quotes(lines[start:end], start, separator, width, features)
            if any(cells[width:]):
                raise ValueError(f"line {start + 1} has more fields than the {width} columns")
        yield "".join(lines[start:end]) + "\n" * (end - start - 1)
        start = end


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


def _cells(text: str, separator: str, width: int, target: int | None, decimal: str) -> pd.DataFrame:
    """Return a data frame of the rows that are not empty, by line number."""
    import pandas as pd

    options: dict[str, Any] = {"sep": separator, "decimal": decimal, "skipinitialspace": True}
    options |= {"keep_default_na": False, "na_values": [""], "skip_blank_lines": False}
    options |= {"names": range(width), "usecols": range(width), "index_col": False}
    options |= {"dtype": {target: str}, "low_memory": False}
    cells = pd.read_csv(io.BytesIO(text.encode()), **options)
    return cells.dropna(how="all").rename_axis("line")
