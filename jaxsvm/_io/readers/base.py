"""What the formats share: how to read a file, what comes of it, and its lines of text."""

import bz2
import gzip
import io
import lzma
import math
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import numpy as np

OPENERS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
STANDARD_INPUT = Path("-")
BY_NAME = (
    "ARFF, Parquet and NumPy files are read if their names end in .arff, .parquet and .npz. "
    "Save a workbook as CSV"
)


@dataclass(frozen=True)
class Layout:
    """How to read a file. Reading a training file fills it in for the files that follow.

    Attributes:
        target: The column that holds the labels.
        labels: Whether they are "numbers" or "text". "classes" means whole numbers, or booleans,
            if all of them are, and text otherwise.
        label_set: With many labels in a LIBSVM row, the sorted labels that y has a column for.
        ignore: Columns that are not features.
        decimal: A CSV's decimal mark.
        header: Whether a CSV has one. Without it, the columns are named 1, 2, …
        encoding: That of a text file.
        names: The columns that are the features, where a header names them.
        base: The LIBSVM index of the first feature, 0 or 1.
        precomputed: Whether the rows are those of a kernel matrix.
        serials: The LIBSVM index of each training row in such rows, unless they are 1, 2, …
        width: The number of features. Once it is known, a file may come without labels.
        widens: Whether LIBSVM indices beyond `width` are kept, for LIBSVM's and LIBLINEAR's models.
    """

    target: str | None = None
    labels: Literal["classes", "numbers", "text"] = "classes"
    label_set: tuple[int, ...] | None = None
    ignore: tuple[str, ...] = ()
    decimal: str = "."
    header: bool = True
    encoding: str = "UTF-8"
    names: tuple[str, ...] | None = None
    base: int | None = None
    precomputed: bool = False
    serials: tuple[int, ...] | None = None
    width: int | None = None
    widens: bool = False

    def notes(self) -> tuple[tuple[str, str], ...]:
        """Return what a model must remember to read later files, as its notes."""
        notes = {
            "target": self.target,
            "index_base": self.base,
            "decimal": None if self.decimal == Layout.decimal else self.decimal,
            "encoding": None if self.encoding == Layout.encoding else self.encoding,
            "header": None if self.header else "no",
            "ignore": None if self.header else " ".join(self.ignore),
            "serials": self.serials and " ".join(map(str, self.serials)),
            "label_set": self.label_set and " ".join(map(str, self.label_set)),
        }
        return tuple((key, str(note)) for key, note in notes.items() if note is not None)

    @classmethod
    def from_notes(cls, notes: Mapping[str, str], **changes: Any) -> Layout:
        """Return the layout that a model remembers, with the changes that are not None or ()."""
        kept: dict[str, Any] = {
            "header": "header" not in notes,
            "decimal": notes.get("decimal", cls.decimal),
            "encoding": notes.get("encoding", cls.encoding),
            "base": int(notes["index_base"]) if "index_base" in notes else None,
            "serials": tuple(map(int, notes.get("serials", "").split())) or None,
            "label_set": tuple(map(int, notes.get("label_set", "").split())) or None,
        }
        if changes.get("header") in (None, kept["header"]):  # else columns go by other names
            kept |= {"target": notes.get("target"), "ignore": (*notes.get("ignore", "").split(),)}
        return cls(**kept | {key: new for key, new in changes.items() if new not in (None, ())})


@dataclass(frozen=True)
class Table:
    """A file's rows X (an array or a CSR array), its labels y or None, and its layout."""

    X: Any
    y: np.ndarray | None
    layout: Layout


def text_lines(path: Path, encoding: str, errors: str = "strict") -> Iterator[str]:
    """Yield the lines of a file, which may be compressed, without a byte-order mark."""
    opener = OPENERS.get(path.suffix.lower(), open)
    with sys.stdin.buffer if path == STANDARD_INPUT else opener(path, "rb") as source:
        text = io.TextIOWrapper(source, encoding, errors)
        yield text.readline().removeprefix("\ufeff")
        yield from text


def to_float(text: str) -> float:
    """Return the number that the text spells, or NaN. Python alone would read 2024_01 as one."""
    try:
        return math.nan if "_" in text else float(text)
    except ValueError:
        return math.nan


def is_number(text: str) -> bool:
    """Return whether the text spells a finite number."""
    return math.isfinite(to_float(text))
