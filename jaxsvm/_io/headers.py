"""The header of a LIBSVM or LIBLINEAR model file: lines of `key values`, up to a last word."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from jaxsvm._runtime.files import FilePath

_WHOLE = "degree", "nr_class", "nr_feature", "total_sv", "label", "nr_sv"


@dataclass(frozen=True)
class Header:
    """The words after each key. A `KeyError` names a line that the header lacks."""

    words: dict[str, list[str]]

    def choice(self, key: str, choices: Collection[str]) -> str:
        if (word := " ".join(self.words[key])) not in choices:
            raise ValueError(f"{key} is {word[:40]!r}, not one of {list(choices)}")
        return word

    def values(self, key: str, count: int) -> np.ndarray:
        try:
            values = np.array(self.words[key], np.int64 if key in _WHOLE else np.float64)
        except (ValueError, OverflowError) as error:
            raise ValueError(f"{key}: {error}") from None
        if len(values) != count or not np.isfinite(values).all():
            raise ValueError(f"{key} must hold {count} finite number{'s' * (count > 1)}")
        return values


def read_header(
    path: FilePath, keys: Collection[str], last: str
) -> tuple[Header, Iterator[tuple[int, str]]]:
    """Return the header that ends with the line `last`, and the numbered lines after it."""
    text = Path(path).read_text("utf-8-sig", "replace")
    if text.rpartition("\n")[2].strip():
        raise ValueError("it may be cut short: if it is whole, end its last line with a line break")
    lines = enumerate(text.split("\n"), 1)
    found: dict[str, list[str]] = {}
    for number, (key, *words) in ((n, line.split()) for n, line in lines if line.strip()):
        if key == last and not words:
            return Header(found), lines
        if key in found or key not in keys:
            raise ValueError(f"line {number}: {key[:40]!r} is no key of the header, or is repeated")
        found[key] = words
    raise ValueError(f"it is cut short before the line {last!r}")
