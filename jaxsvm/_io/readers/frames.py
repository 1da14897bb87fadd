"""ARFF and Parquet, whose libraries give named columns."""

import importlib.util
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import arff

from jaxsvm._io.readers.base import Layout, Table, text_lines
from jaxsvm._io.readers.columns import choose_columns, column_numbers, find, table_of

if TYPE_CHECKING:
    import pandas as pd

_QUOTED = r"""'(?:\\.|[^'\\])*+'|"(?:\\.|[^"\\])*+\""""
_BEFORE_COMMENT = re.compile(rf"""((?:[^%'"]|{_QUOTED})*+)%""")
_WORD = rf"""(?:{_QUOTED}|[^\s,'"{{}}]++)"""
_NOMINAL = rf"\{{\s*{_WORD}(?:\s*,\s*{_WORD})*\s*\}}"
_ATTRIBUTE = re.compile(rf"(?i)@attribute\s+({_QUOTED}|[^\s{{]++)\s*({_NOMINAL}|\w+)")
# liac-arff would cut the fraction off an integer, which Weka keeps, and refuses dates.
_READ_AS = {"integer": "numeric", "date": "string"}
_ARFF_CAUSES = {
    arff.BadAttributeName: "repeats the name of an attribute",
    arff.BadAttributeType: "needs a name and a type: numeric, string, date or {a,'b c',…}",
    arff.BadDataFormat: "does not have one value for each attribute",
    arff.BadNominalValue: "has a value that its @attribute line does not list",
    arff.BadNumericalValue: "has text in a numeric attribute",
}
_ARFF_FORM = (
    "is not ARFF as it is read here: @relation, @attribute lines, @data, and rows with commas "
    "and no {weight}"
)


def read_arff(path: Path, layout: Layout) -> Table:
    import pandas as pd

    lines = list(text_lines(path, layout.encoding))
    if not any(lines):
        raise ValueError("there are no rows")
    reached = 0  # the number of the last line that the library has taken

    def feed() -> Iterator[str]:
        nonlocal reached
        for line in lines:
            reached += 1
            yield _plain_arff(line.strip())

    try:
        content = arff.load(feed(), return_type=arff.DENSE_GEN)
        rows = [(reached, row) for row in content["data"]]
    except (arff.ArffException, ValueError) as error:
        cause = _ARFF_CAUSES.get(type(error), _ARFF_FORM)
        raise ValueError(f"line {reached}: {lines[reached - 1].strip()[:40]!r} {cause}") from None
    names, types = zip(*content["attributes"], strict=True)
    nominal = isinstance(types[-1], list)
    needs_target = layout.labels == "classes" and layout.target is None and layout.header
    if needs_target and nominal and all(find(name, [names[-1]]) is None for name in layout.ignore):
        layout = replace(layout, target=names[-1])  # as in Weka
    index = pd.Index([line for line, _ in rows], name="line")
    return _table(pd.DataFrame([row for _, row in rows], index, names), layout)


def _plain_arff(line: str) -> str:
    """Respell a line that Weka reads in the narrower form that liac-arff does."""
    if "%" in line and (before := _BEFORE_COMMENT.match(line)):
        line = before[1]
    if line[:10].lower() == "@attribute":
        if not (attribute := _ATTRIBUTE.match(line)):  # liac-arff's own pattern may never end
            raise arff.BadAttributeType
        name, kind = attribute.groups()
        if kind.startswith("{"):
            kind = "{" + ",".join(re.findall(_WORD, kind)) + "}"
        return f"@attribute {name} {_READ_AS.get(kind.lower(), kind)}"
    return "@relation data" if line[:9].lower() == "@relation" else line


def read_parquet(path: Path, layout: Layout) -> Table:
    if importlib.util.find_spec("pyarrow") is None:
        raise ValueError("Parquet files need pyarrow: install jaxsvm[parquet]")
    import pandas as pd

    with open(path, "rb") as file:
        frame = pd.read_parquet(file, engine="pyarrow")
    named = [name for name in frame.index.names if name is not None]
    frame = frame.reset_index([name for name in named if name not in frame.columns])
    frame.index = pd.RangeIndex(1, len(frame) + 1, name="row")
    return _table(frame, layout)


def _table(frame: pd.DataFrame, layout: Layout) -> Table:
    header = [str(name).strip() for name in frame.columns]
    if not layout.header:
        header = column_numbers(len(header), layout)
    cells = frame.set_axis(range(len(header)), axis="columns")
    return table_of(cells, header, *choose_columns(header, layout), layout)
