"""The finished points of a search, kept in a folder so that the same search can resume."""

import functools
import hashlib
import inspect
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

import jax
import numpy as np
import scipy.sparse

from jaxsvm._api.scoring import Scoring
from jaxsvm._data.blocks import row_blocks
from jaxsvm._data.resident import as_array
from jaxsvm._data.validation import Data
from jaxsvm._runtime.files import FilePath, read_arrays, write_arrays
from jaxsvm._runtime.hosts import Spread, exchange

FORMAT, VERSION = "jaxsvm checkpoint", 1
_DATA = (
    *(int, float, str, bytes, np.generic, np.ndarray, jax.Array),
    *(list, tuple, set, frozenset, Mapping, SimpleNamespace),
)


@dataclass(frozen=True)
class Checkpoint:
    """A folder with one file for each batch of finished points.

    Attributes:
        folder: The folder.
        identity: Digests of what the figures depend on. Every file carries them.
        finished: The figures of each point that is done, by its place in the grid.
    """

    folder: Path
    identity: dict[str, str]
    finished: dict[int, np.ndarray]

    @classmethod
    def open(
        cls,
        folder: FilePath,
        data: Data,
        recipe: Sequence[Any],
        arrays: Sequence[Any],
        scoring: Scoring,
    ) -> "Checkpoint":
        """Read or make the folder, and refuse that of another search.

        `recipe` holds the settings and the other keywords, and `arrays` describes the folds or the
        validation set.
        """
        identity = {
            "other data": _digest([data.X, data.y, data.classes, data.weight]),
            "another grid or other keywords": _digest(list(map(_digest, recipe))),
            "other folds or another validation set": _digest(arrays),
            "another scoring": _digest(scoring),
        }
        checkpoint = cls(Path(folder), identity, {})
        checkpoint.folder.mkdir(parents=True, exist_ok=True)
        for path in sorted(checkpoint.folder.glob("points-*.safetensors")):
            saved, theirs = read_arrays(path, FORMAT, VERSION)
            if changed := [what for what in identity if theirs.get(what) != identity[what]]:
                raise ValueError(
                    f"the checkpoint in {folder} is of a search with {changed[0]}: "
                    "name another folder, or delete this one to start again"
                )
            checkpoint.finished.update(
                zip(saved["indices"].tolist(), saved["figures"], strict=True)
            )
        return checkpoint

    def agree(self) -> None:
        """Forget the points that some other process has no record of, so that all redo them."""
        shared = functools.reduce(np.intersect1d, exchange(list(self.finished)))
        for index in set(self.finished) - set(shared.tolist()):
            del self.finished[index]

    def load(self, indices: Sequence[int]) -> np.ndarray | None:
        """Return the figures of these points, or None unless all of them are finished."""
        if all(index in self.finished for index in indices):
            return np.array([self.finished[index] for index in indices])
        return None

    def save(self, indices: Sequence[int], figures: np.ndarray) -> None:
        """Record the figures of some points, one entry for each."""
        path = self.folder / f"points-{indices[0]}-{indices[-1]}.safetensors"
        write_arrays(path, FORMAT, VERSION, {"indices": indices, "figures": figures}, self.identity)
        self.finished.update(zip(indices, figures, strict=True))


def _digest(value: Any) -> str:
    digest = hashlib.sha256()
    for piece in _pieces(value, ()):
        digest.update(piece + b"\0")
    return digest.hexdigest()


def _pieces(value: Any, outer: tuple[int, ...]) -> Iterator[bytes]:
    """Spell a value out, in the same way in every process. `outer` holds what contains it."""
    if id(value) in outer:
        return
    if isinstance(value, jax.Array) and jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
        value = str(value.dtype), jax.random.key_data(value)
    if isinstance(value := as_array(value), Spread):
        yield from (digest.tobytes() for digest in exchange(_digest(value.local)))
    elif isinstance(value, np.ndarray | jax.Array) and value.dtype != object:
        yield f"{value.dtype}{value.shape}".encode()
        for rows in row_blocks(value) if value.ndim == 2 else [...]:
            yield np.asarray(value[rows]).tobytes()
    elif (parts := _parts(value)) is None:
        yield re.sub(r" at 0x[0-9a-fA-F]+", "", repr(value)).encode()
    else:
        yield f"[{len(parts)}".encode()
        for part in parts:
            yield from _pieces(part, (*outer, id(value)))


def _parts(value: Any) -> Sequence[Any] | None:
    """Return what a value is made of. A function is its code and the values that it uses."""
    match value:
        case None | int() | float() | str() | bytes() | type() | ModuleType():
            return None
        case list() | tuple():
            return value
        case np.ndarray():
            return value.ravel().tolist()
        case Mapping():
            return sorted(value.items(), key=lambda item: repr(item[0]))
        case set() | frozenset():
            return sorted(value, key=repr)
        case scipy.sparse.csr_array():
            return value.shape, value.data, value.indices.astype(int), value.indptr.astype(int)
        case functools.partial():
            return value.func, value.args, value.keywords
        case MethodType():
            return value.__func__, value.__self__
        case CodeType():
            return value.co_code, value.co_names, value.co_consts
        case _ if hasattr(value, "__wrapped__"):
            return [value.__wrapped__]
        case FunctionType():
            closure, used = inspect.getclosurevars(value).nonlocals, _globals_used(value)
            return value.__code__, value.__defaults__, value.__kwdefaults__, closure, used
        case _ if hasattr(value, "__array__") and not isinstance(value, np.generic):
            return [np.asarray(value)]
        case _ if hasattr(value, "__dict__") and vars(value):
            return type(value).__name__, vars(value)
    return None


def _globals_used(function: FunctionType) -> dict[str, object]:
    """Return the globals that a function names: data, and what its own module defines."""
    named = {name: function.__globals__.get(name) for name in _names(function.__code__)}
    return {
        name: value
        for name, value in named.items()
        if isinstance(value, _DATA) or getattr(value, "__module__", "") == function.__module__
    }


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)
