"""LIBSVM's model files: a header of `key values` lines, `SV`, and a line for each support vector.

LIBSVM keeps its classes in any order, a pair's positive score votes for the one that comes first,
and `rho` is minus the intercept. A `Model` sorts them, and a positive score votes for the second.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse

from jaxsvm._api.model import Model, expansion_differs
from jaxsvm._core.kernels import Kernel, KernelFunction, numbers_of
from jaxsvm._core.multiclass import pairs, pairs_by_class
from jaxsvm._io.headers import read_header
from jaxsvm._io.readers.libsvm import check_rising, parse_rows
from jaxsvm._runtime.files import FilePath, write_whole

_LOSSES = {
    "c_svc": "hinge",
    "nu_svc": "hinge",
    "one_class": "one_class",
    "epsilon_svr": "epsilon_insensitive",
    "nu_svr": "epsilon_insensitive",
}
_KERNELS = {
    "linear": "linear",
    "polynomial": "poly",
    "rbf": "rbf",
    "sigmoid": "sigmoid",
    "precomputed": "precomputed",
}
"""Each of LIBSVM's kernels, and its kind here."""
_KEYS = (
    *("svm_type", "kernel_type", "degree", "gamma", "coef0", "nr_class", "total_sv", "rho"),
    *("label", "probA", "probB", "prob_density_marks", "nr_sv"),
)
_INT = np.iinfo(np.int32)
_SPARSE_BELOW = 0.25
"""Support vectors with a smaller share of entries stay sparse."""


@dataclass(frozen=True)
class _Order:
    """The order of a file's classes: `classes[i]` is the sorted place of its i-th label."""

    classes: np.ndarray

    @property
    def pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """For each of the file's pairs, the model's pair and the sign between their scores."""
        first, second = (self.classes[side] for side in pairs(len(self.classes)))
        numbers, is_second = pairs_by_class(len(self.classes))
        place = first, second - (second > first)
        return numbers[place], np.where(is_second[place], 1, -1)

    def columns(self, own: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For vectors of the file's classes `own`, each coefficient's model column and sign."""
        numbers, is_second = pairs_by_class(len(self.classes))
        rivals = self.classes[np.arange(len(self.classes) - 1) + ~is_second]
        return (rivals - (rivals > self.classes[:, None]))[own], self.pairs[1][numbers][own]


def check_writable(
    classes: np.ndarray,
    multiclass: str | None,
    targets: int,
    scaled: bool,
    kernel: str | KernelFunction,
) -> None:
    """Say what the format cannot hold, as far as that is known before training."""
    numeric = classes.dtype.kind in "biuf"
    odd = [
        c for c in classes.tolist() if not (numeric and c % 1 == 0 and _INT.min <= c <= _INT.max)
    ]
    refusals = {
        f"the label {next(iter(odd), None)!r}: train with whole numbers of 32 bits": bool(odd),
        "a scaling: scale the rows yourself, in training and for LIBSVM": scaled,
        f"multiclass={multiclass!r}: train with multiclass='ovo'": multiclass not in (None, "ovo"),
        "several targets: train a model for each": targets > 0,
        "a kernel function: train with kernel='precomputed'": callable(kernel),
    }
    for message, applies in refusals.items():
        if applies:
            raise ValueError(f"LIBSVM's format cannot hold {message}")


def write_libsvm_model(model: Model, path: FilePath) -> None:
    """Write a model, or raise a `ValueError` that says what the format cannot hold."""
    kernel, scaled = model.kernel or Kernel("linear"), model.scaling is not None
    check_writable(model.classes, model.multiclass, model.n_targets, scaled, kernel.kind)
    if expansion_differs(model):
        raise ValueError(
            "LIBSVM's format cannot hold this model, as the sum over its support vectors cancels: "
            "scale the features before training"
        )
    name = next(name for name, kind in _KERNELS.items() if kind == kernel.kind)
    vectors, coefficients, own = _expansion(model)
    header: dict[str, Any] = {"svm_type": _svm_type(model), "kernel_type": name}
    header |= {number: getattr(kernel, number) for number in numbers_of(kernel.kind)}
    header |= {"nr_class": len(model.labels) or 2, "total_sv": len(own), "rho": -model.bias}
    if count := len(model.labels):
        # Of two classes the positive comes first, so that LIBSVM's scores equal the model's.
        order = _Order(np.array([1, 0]) if count == 2 else np.arange(count))
        pair, signs = order.pairs
        own = np.argsort(order.classes)[own]
        columns, flips = order.columns(own)
        rows = np.argsort(own, kind="stable")
        coefficients = (flips * np.take_along_axis(coefficients, columns, axis=1))[rows]
        vectors = vectors[rows]
        header["rho"] = -signs * model.bias.ravel()[pair]
        header["label"] = model.classes[order.classes].astype(int)
        if model.calibration is not None:
            A, B = model.calibration[pair].T
            header |= {"probA": A, "probB": signs * B}
        header["nr_sv"] = np.bincount(own, minlength=count)
    lines = [" ".join(map(str, [key, *np.ravel(values)])) for key, values in header.items()]
    lines += ["SV", *_vector_lines(model, vectors, coefficients), ""]
    write_whole(path, "\n".join(lines).encode())


def read_libsvm_model(path: FilePath, least_width: int) -> Model:
    """Read a model. A `KeyError` names a line that the header lacks."""
    header, lines = read_header(path, _KEYS, "SV")
    svm_type = header.choice("svm_type", _LOSSES)
    kind = _KERNELS[header.choice("kernel_type", _KERNELS)]
    kernel = Kernel(kind, **{name: header.values(name, 1).item() for name in numbers_of(kind)})
    classifies, count = svm_type.endswith("svc"), header.values("nr_class", 1).item()
    if count < 2 or (count > 2 and not classifies):
        raise ValueError(f"nr_class is {count}, where {svm_type} needs 2{' or more' * classifies}")
    bias = -header.values("rho", math.comb(count, 2))
    coefficients, vectors = _vectors(lines, count - 1, header.values("total_sv", 1).item())

    labels, own, calibration = np.empty(0), None, None
    if classifies:
        labels, sizes = header.values("label", count), header.values("nr_sv", count)
        if sizes.min() < 0 or sizes.sum() != len(coefficients):
            raise ValueError(f"nr_sv does not share out its {len(coefficients)} support vectors")
        order = _Order(labels.argsort().argsort())
        (pair, signs), own = order.pairs, np.repeat(np.arange(count), sizes)
        columns, flips = order.columns(own)
        np.put_along_axis(coefficients, columns, flips * coefficients, axis=1)
        bias, own = (signs * bias)[pair.argsort()], order.classes[own] if count > 2 else None
        if "probA" in header.words or "probB" in header.words:
            A, B = (header.values(key, len(pair)) for key in ("probA", "probB"))
            calibration = np.column_stack([A, signs * B])[pair.argsort()]
    if own is None:
        coefficients, bias = coefficients[:, 0], bias.reshape(())

    base = int(kind == "precomputed" or not (vectors.indices == 0).any())
    support = _serials(vectors) - 1 if kind == "precomputed" else np.arange(len(coefficients))
    vectors = vectors[:, base:]
    columns_read = support.max(initial=0) + 1 if kind == "precomputed" else 1
    vectors.resize(len(support), max(vectors.shape[1], columns_read, least_width))
    weights = None
    if kind == "linear":
        weights = vectors.T @ coefficients if own is None else _weights(vectors, coefficients, own)
    elif kind != "precomputed" and vectors.nnz >= _SPARSE_BELOW * math.prod(vectors.shape) > 0:
        vectors = vectors.toarray()
    return Model(
        weights=weights,
        bias=bias,
        support=support,
        coefficients=coefficients,
        support_classes=own,
        support_vectors=None if kind in ("linear", "precomputed") else vectors,
        kernel=None if kind == "linear" else kernel,
        objective=math.nan,
        gap=math.inf,
        converged=False,
        history=np.empty(0),
        loss=_LOSSES[svm_type],
        multiclass="ovo" if count > 2 else None,
        labels=tuple(sorted(labels.tolist())),
        label_dtype=labels.dtype.str,
        n_features=int(vectors.shape[1]),
        feature_names=None,
        double=True,
        notes=(("index_base", str(base)),),
        calibration=calibration,
        uses_nu=svm_type.startswith("nu"),
    )


def _weights(
    vectors: scipy.sparse.csr_array, coefficients: np.ndarray, own: np.ndarray
) -> np.ndarray:
    """Return the weights of every pair. A vector adds only to the pairs of its own class."""
    numbers, _ = pairs_by_class(coefficients.shape[1] + 1)
    weights = np.zeros((math.comb(len(numbers), 2), vectors.shape[1]))
    for k, places in enumerate(numbers):
        weights[places] += coefficients[own == k].T @ vectors[own == k]
    return weights.T


def _svm_type(model: Model) -> str:
    if model.loss == "one_class":
        return "one_class"
    if model.labels:
        return "nu_svc" if model.uses_nu else "c_svc"
    return "nu_svr" if model.uses_nu else "epsilon_svr"


def _expansion(model: Model) -> tuple[scipy.sparse.csr_array, np.ndarray, np.ndarray]:
    """Return the vectors to write, their coefficients against each rival, and their classes.

    A linear model needs only one vector for each pair: its weights.
    """
    count = len(model.labels) or 2
    if model.weights is not None:
        first, second = pairs(count)
        weights = model.weights.reshape(model.n_features, -1).T
        return scipy.sparse.csr_array(weights), np.eye(count - 1)[first], second
    coefficients, own = model.coefficients.reshape(-1, count - 1), model.support_classes
    if (vectors := model.support_vectors) is None:
        serials = np.array(dict(model.notes).get("serials", "").split(), int)
        vectors = (serials[model.support] if len(serials) else model.support + 1)[:, None]
    own = (coefficients[:, 0] > 0).astype(int) if own is None else own
    return scipy.sparse.csr_array(vectors).sorted_indices(), coefficients, own


def _vector_lines(
    model: Model, vectors: scipy.sparse.csr_array, coefficients: np.ndarray
) -> Iterator[str]:
    """Yield the lines. The first names the outermost indices, as the header has no width."""
    given = model.kernel is not None and model.kernel.kind == "precomputed"
    base = 0 if given else int(dict(model.notes).get("index_base", 1))
    ends = {base: 0, base + model.n_features - (not given): 0}
    for own, bounds in zip(coefficients, itertools.pairwise(vectors.indptr), strict=True):
        row = slice(*bounds)
        entries = np.column_stack([vectors.indices[row] + base, vectors.data[row]])
        if ends:
            entries, ends = np.array(sorted((ends | dict(entries)).items())), {}
        form = " ".join(["%.17g"] * len(own) + ["%d:%.17g"] * len(entries))
        yield form % (*own.tolist(), *entries.ravel().tolist())


def _vectors(
    lines: Iterator[tuple[int, str]], rivals: int, total: int
) -> tuple[np.ndarray, scipy.sparse.csr_array]:
    """Return the coefficients, and the vectors with their indices as written."""
    coefficients, rows = [], []
    for number, line in lines:
        if words := line.split(maxsplit=rivals):
            try:
                coefficients.append(np.array(words[:rivals], np.float64).reshape(rivals))
            except ValueError:
                raise ValueError(f"line {number} must start with {rivals} coefficients") from None
            rows.append((number, " ".join(words[rivals - 1 :]).strip()))
    if len(rows) != total:
        raise ValueError(f"it has {len(rows)} support vectors, but total_sv is {total}")
    vectors, _, line_of = parse_rows(iter(rows))
    check_rising(vectors, line_of, "the indices must be sorted and unique")  # as LIBSVM assumes
    return np.reshape(coefficients, (total, rivals)), vectors


def _serials(vectors: scipy.sparse.csr_array) -> np.ndarray:
    serials = vectors[:, :1].toarray().ravel()
    if ((serials < 1) | (serials > _INT.max) | (serials % 1 != 0)).any():
        raise ValueError("a precomputed kernel's support vectors must be 0:serial, from 1")
    return serials.astype(np.int64)
