"""Data files: LIBSVM text, CSV, and NumPy's `.npz`."""

import csv
import lzma
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

from jaxsvm._io.readers.base import OPENERS, STANDARD_INPUT, Layout, Table, is_number
from jaxsvm._io.readers.libsvm import read_libsvm
from jaxsvm._io.readers.npz import read_npz
from jaxsvm._io.readers.tabular import read_csv

__all__ = ["STANDARD_INPUT", "Layout", "Table", "is_number", "read"]

_DAMAGE = OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, csv.Error


def read(path: Path, layout: Layout) -> Table:
    """Read a data file, or raise a `ValueError` that names the file, the place and the cause.

    It is CSV if it is named so or the layout speaks of columns, and LIBSVM text unless it is
    `.npz`. The path `-` is standard input.
    """
    suffix = Path(path.stem if path.suffix.lower() in OPENERS else path).suffix.lower()
    columns = layout.target is not None or layout.ignore or not layout.header
    tabular = suffix in (".csv", ".tsv") or columns or (path == STANDARD_INPUT and layout.names)
    reader = read_npz if suffix == ".npz" else read_csv if tabular else read_libsvm
    try:
        table = reader(path, layout)
    except UnicodeError:
        raise ValueError(
            f"{path}: the text is not {layout.encoding}. Name its encoding: Excel writes CSV as "
            "--encoding cp1252 in the West, and Unicode text as --encoding utf-16"
        ) from None
    except (ValueError, *_DAMAGE) as error:
        raise ValueError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    if 0 in table.X.shape:
        raise ValueError(f"{path}: there are no {'features' if table.X.shape[0] else 'rows'}")
    return replace(table, layout=replace(table.layout, width=table.X.shape[1]))
