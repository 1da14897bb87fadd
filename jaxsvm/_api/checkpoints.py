"""The finished work of a search, kept in a folder so that the same search can resume.

A user's function may read any state, so its code says nothing of what it does now. One that JAX
traces is known by its program. The results of any other, such as a score, are never kept: the
solutions are, and it is called again.
"""

import hashlib
import re
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from pathlib import Path
from typing import Any

import jax
import numpy as np
import scipy.sparse
from jax.extend.core import Literal

from jaxsvm._api.scoring import Scoring, by_name
from jaxsvm._core.polynomial import Monomials
from jaxsvm._data.blocks import row_blocks
from jaxsvm._data.prediction import Expansion
from jaxsvm._data.resident import as_array
from jaxsvm._data.validation import Data
from jaxsvm._runtime.devices import Placement
from jaxsvm._runtime.files import FilePath, read_arrays, write_arrays
from jaxsvm._runtime.hosts import Spread, exchange
from jaxsvm._runtime.progress import Progress
from jaxsvm._solvers.gradient.base import OptaxSolver
from jaxsvm._solvers.gradient.descent import Descent
from jaxsvm._train.held import Held
from jaxsvm._train.settings import Settings
from jaxsvm._train.trained import Trained
from jaxsvm._train.trainer import Runs, Trainer

FORMAT, VERSION = "jaxsvm checkpoint", 1
_LEAVES_JAX = re.compile(r"(?<!debug)_callback\[|ffi_call\[")


@dataclass(frozen=True)
class Checkpoint:
    """A folder with one file for each finished batch.

    Attributes:
        folder: The folder.
        identity: Digests of what the work depends on. Every file carries them.
        keeps_figures: Whether those settle the figures. If not, the solutions are kept instead.
        finished: The figures of each point that is done, by its place in the grid.
    """

    folder: Path
    identity: dict[str, str]
    keeps_figures: bool
    finished: dict[int, np.ndarray]

    @classmethod
    def open(
        cls,
        folder: FilePath,
        data: Data,
        candidates: Sequence[Settings],
        keywords: Sequence[Any],
        arrays: Sequence[Any],
        scoring: Scoring,
    ) -> Checkpoint:
        """Read or make the folder, and refuse that of another search.

        `keywords` are those outside the settings, and `arrays` describes the folds or the
        validation set.
        """
        scores = list(by_name(scoring).values())
        distinct = {_functions(one): one for one in candidates}
        traced = {key: _programs(one, data) for key, one in distinct.items()}
        programs = [traced[_functions(one)] for one in candidates]
        identity = {
            "other data": _digest([data.X, data.y, data.classes, data.weight]),
            "another grid or other keywords": _digest([candidates, keywords, programs]),
            "other folds or another validation set": _digest(arrays),
            "another scoring": _digest(scores),
        }
        settled = all(map(all, programs)) and not any(map(callable, scores))
        checkpoint = cls(Path(folder), identity, settled, {})
        checkpoint.folder.mkdir(parents=True, exist_ok=True)
        for path in sorted(checkpoint.folder.glob("points-*.safetensors")):
            saved, theirs = read_arrays(path, FORMAT, VERSION)
            if changed := [what for what in identity if theirs.get(what) != identity[what]]:
                raise ValueError(
                    f"the checkpoint in {folder} is of a search with {changed[0]}: "
                    "name another folder, or delete this one to start again"
                )
            if checkpoint.keeps_figures:
                checkpoint.finished.update(
                    zip(saved["indices"].tolist(), saved["figures"], strict=True)
                )
        return checkpoint

    def agree(self) -> None:
        """Forget the points that some other process has no record of, so that all redo them."""
        shared = reduce(np.intersect1d, exchange(list(self.finished)))
        for index in set(self.finished) - set(shared.tolist()):
            del self.finished[index]

    def load(self, indices: Sequence[int]) -> np.ndarray | None:
        """Return the figures of these points, or None unless all of them are finished."""
        if all(index in self.finished for index in indices):
            return np.array([self.finished[index] for index in indices])
        return None

    def save(self, indices: Sequence[int], figures: np.ndarray) -> None:
        """Record the figures of some points, one entry for each, if figures are kept."""
        if self.keeps_figures:
            path = self.folder / f"points-{indices[0]}-{indices[-1]}.safetensors"
            arrays = {"indices": indices, "figures": figures}
            write_arrays(path, FORMAT, VERSION, arrays, self.identity)

    def trainer(self, data: Data, placement: Placement, progress: Progress) -> Trainer:
        """Return a trainer, which keeps its solutions here unless figures are kept."""
        if self.keeps_figures:
            return Trainer(data, placement, progress)
        return _KeepingTrainer(self, data, placement, progress)


class _KeepingTrainer(Trainer):
    """Reads the solutions of runs that a checkpoint has, and adds those of others."""

    def __init__(self, checkpoint: Checkpoint, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._checkpoint = checkpoint

    def train(self, runs: Runs) -> Trained:
        first, data = runs.settings[0], self.data
        kernel_program, optimiser_program = _programs(first, data)
        if not optimiser_program:
            return super().train(runs)  # only its steps show what it does
        dataset = self._dataset(first)
        kernel = replace(dataset.kernel, kind=first.kernel)
        X = data.X if first.kernel == "linear" else dataset.X
        key: list[Any] = [runs, kernel_program, optimiser_program]
        if not kernel_program:
            # Any change in the kernel matrix changes its product with a random vector.
            vector = np.random.default_rng(0).normal(size=(1, 1, X.shape[0]))
            rows = X[np.arange(X.shape[0])]
            key.append(Expansion(kernel, rows, vector, None, True).products(rows))
        path = self._checkpoint.folder / f"points-{_digest(key)[:32]}.safetensors"
        if not all(exchange(path.exists()) if self.placement.across_hosts else [path.exists()]):
            self._write(path, trained := super().train(runs))
            return trained
        arrays, facts = read_arrays(path, FORMAT, VERSION)
        fields = {"weights": None, "scores": None, **arrays, **facts["trained"]}
        if "centre" in fields:
            fields["monomials"] = Monomials(
                fields.pop("centre"), fields.pop("spread"), first.degree
            )
        self._progress.add(len(runs.settings))
        return Trained(settings=list(runs.settings), kernel=kernel, X=X, **fields)

    def _write(self, path: Path, trained: Trained) -> None:
        fields = vars(trained) | (vars(trained.monomials) if trained.monomials else {})
        del fields["X"]
        arrays = {name: one for name, one in fields.items() if isinstance(one, np.ndarray | Held)}
        facts = {"trained": {name: fields[name] for name in ("classes", "convex", "plans")}}
        write_arrays(path, FORMAT, VERSION, arrays, self._checkpoint.identity | facts)


def _functions(settings: Settings) -> Hashable:
    """Return what the settings with one kernel function and one optimiser share."""
    return callable(settings.kernel) and id(settings.kernel), jax.tree.structure(settings.optax)


def _programs(settings: Settings, data: Data) -> tuple[str | None, str | None]:
    """Return the `_program` of the kernel and of the optimiser, where they are the user's."""
    (rows, width), array = data.X.shape, partial(jax.ShapeDtypeStruct, dtype=float)
    outputs, row = settings.cell(len(data.classes), 1.0).loss.shape[0], array((width,))
    kernel, solver = settings.kernel, settings.optax
    primal = array((outputs, width)), array((outputs,))
    params = primal if isinstance(solver, Descent) else array((rows,))
    return (
        _program(kernel, row, row) if callable(kernel) else "built in",
        _program(_step, solver, params) if solver else "built in",
    )


def _step(solver: OptaxSolver, params: Any) -> object:
    def objective(params: Any) -> Any:
        return sum(leaf.sum() for leaf in jax.tree.leaves(params))

    optimiser = solver._build()
    return optimiser.step(objective, objective(params), params, optimiser.init(params), params)


def _program(function: Callable[..., object], *arguments: Any) -> str | None:
    """Return a digest of the program that JAX traces, or None if that does not hold all of it."""
    try:
        with jax.enable_x64(True):
            jaxpr = jax.make_jaxpr(partial(function))(*arguments)  # a new object is traced anew
            text = str(jaxpr)
            return None if _LEAVES_JAX.search(text) else _digest([text, *_constants(jaxpr)])
    except Exception:  # if it matters, the search reports it
        return None


def _constants(jaxpr: Any) -> Iterator[object]:
    """Yield the arrays of a program and of those inside it, which its text leaves out."""
    literals = (var.val for eqn in jaxpr.eqns for var in eqn.invars if isinstance(var, Literal))
    for value in (*getattr(jaxpr, "consts", ()), *literals):
        yield value if isinstance(value, jax.Array) else np.asarray(value)
    for parameter in jax.tree.leaves([eqn.params for eqn in jaxpr.eqns]):
        if hasattr(parameter, "eqns"):
            yield from _constants(parameter)


def _digest(value: Any) -> str:
    digest = hashlib.sha256()
    for piece in _pieces(value):
        digest.update(piece + b"\0")
    return digest.hexdigest()


def _pieces(value: Any) -> Iterator[bytes]:
    """Spell a value out, in the same way in every process. All functions are spelt alike."""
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
            yield from _pieces(part)


def _parts(value: Any) -> Sequence[Any] | None:
    """Return what a value is made of."""
    match value:
        case list() | tuple():
            return value
        case np.ndarray():
            return value.ravel().tolist()
        case Mapping():
            return sorted(value.items(), key=lambda item: repr(item[0]))
        case scipy.sparse.csr_array():
            return value.shape, value.data, value.indices.astype(int), value.indptr.astype(int)
        case OptaxSolver():
            return value.name, value._values
        case _ if callable(value):
            return ()
        case _ if getattr(value, "__dict__", None):
            return type(value).__name__, vars(value)
    return None
