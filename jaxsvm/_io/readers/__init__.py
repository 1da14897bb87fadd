"""Data files: LIBSVM text, CSV, ARFF, Parquet, and NumPy's `.npz`."""

import csv
import lzma
import zipfile
import zlib
from dataclasses import replace
from pathlib import Path

from jaxsvm._io.readers.base import BY_NAME, OPENERS, STANDARD_INPUT, Layout, Table, is_number
from jaxsvm._io.readers.frames import read_arff, read_parquet
from jaxsvm._io.readers.libsvm import read_libsvm
from jaxsvm._io.readers.npz import read_npz
from jaxsvm._io.readers.tabular import read_csv

__all__ = ["STANDARD_INPUT", "Layout", "Table", "is_number", "read"]

_READERS = {
    ".csv": read_csv,
    ".tsv": read_csv,
    ".arff": read_arff,
    ".npz": read_npz,
    ".parquet": read_parquet,
    ".pq": read_parquet,
}
_COMPRESSED = *OPENERS, ".gzip", ".snappy"  # the last two follow .parquet in some names
_DAMAGE = OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, csv.Error


def read(path: Path, layout: Layout) -> Table:
    """Read a data file, or raise a `ValueError` that names the file, the place and the cause.

    Its suffix names the format. Failing that, it is CSV if the layout speaks of columns, and
    otherwise LIBSVM text. The path `-` is standard input.
    """
    suffix = Path(path.stem if path.suffix.lower() in _COMPRESSED else path).suffix.lower()
    columns = layout.target is not None or layout.ignore or not layout.header
    tabular = columns or (path == STANDARD_INPUT and layout.names)
    reader = _READERS.get(suffix, read_csv if tabular else read_libsvm)
    try:
        table = reader(path, layout)
    except UnicodeError:
        raise ValueError(
            f"{path}: the text is not {layout.encoding}. Name its encoding: Excel writes CSV as "
            "--encoding cp1252 in the West, and Unicode text as --encoding utf-16. " + BY_NAME
        ) from None
    except (ValueError, *_DAMAGE) as error:
        raise ValueError(f"{path}: {getattr(error, 'strerror', None) or error}") from None
    if 0 in table.X.shape:
        raise ValueError(f"{path}: there are no {'features' if table.X.shape[0] else 'rows'}")
    return replace(table, layout=replace(table.layout, width=table.X.shape[1]))
