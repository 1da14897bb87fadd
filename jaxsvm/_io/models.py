"""Save a model as one file, and load it. `docs/files.md` describes the formats."""

import codecs
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import jax
import numpy as np
import scipy.sparse

from jaxsvm._api.model import Model, seems_to_need_float64
from jaxsvm._core.kernels import Kernel, KernelFunction
from jaxsvm._core.multiclass import pairs, pairs_by_class
from jaxsvm._core.polynomial import Monomials, Polynomial
from jaxsvm._data.blocks import as_floats
from jaxsvm._io.liblinear_models import read_liblinear_model
from jaxsvm._io.libsvm_models import read_libsvm_model, write_libsvm_model
from jaxsvm._runtime.files import Arrays, FilePath, read_arrays, write_arrays
from jaxsvm._runtime.isolation import isolated
from jaxsvm._train.settings import Settings

FORMAT, VERSION = "jaxsvm model", 2

_TEXT_READERS = {b"svm_type": read_libsvm_model, b"solver_type": read_liblinear_model}
"""The readers of other libraries' models, by the word that their files start with."""
_FORMATS = "The formats that load are jaxsvm's safetensors, and the SVMs of LIBSVM and LIBLINEAR"

_ARRAYS = (
    "weights",
    "bias",
    "support",
    "support_classes",
    "support_vectors",
    "history",
    "calibration",
)
_NUMBERS = "objective", "gap", "converged"
_FACTS = "loss", "multiclass", "label_dtype", "n_features", "double"
_LATER_FACTS = {"plan": str, "n_targets": int, "uses_nu": bool, "needs_float64": bool}
"""Facts that a file may lack, and their types."""
_CSR = "data", "indices", "indptr"
_POLYNOMIAL = "polynomial.centre", "polynomial.spread", "polynomial.weights"
_SAMPLE_VECTORS = 8
"""A file holds a kernel function's values among this many support vectors, to recognise it by."""
_SAMPLE_TOLERANCE = 1e-4
"""The share of the largest by which they may differ, as the function may round to float32."""


def save(model: Model, path: FilePath, *, format: str = "safetensors") -> None:
    """Write a model to a file. If that fails or is killed, an older file stays whole.

    Of a kernel function, only the name and a few values are stored: pass it to `load` again.

    Args:
        model: The model.
        path: The file.
        format: "safetensors", which holds any model whole, or "libsvm", for LIBSVM and its ports.

    Raises:
        ValueError: If the format cannot hold the model.

    Example:
        >>> import jaxsvm, tempfile
        >>> model = jaxsvm.fit([[0.0], [1.0], [4.0]], ["low", "low", "high"], C=10)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     jaxsvm.save(model, f"{folder}/model.safetensors")
        ...     jaxsvm.load(f"{folder}/model.safetensors").predict([[3.5]]).tolist()
        ['high']
    """
    if not isinstance(model, Model):
        raise ValueError(
            "save takes a Model, such as a search's best_model or an estimator's model_, "
            f"not a {type(model).__name__}. Pickle a Pipeline: a model lacks its earlier steps"
        )
    if format == "libsvm":
        return write_libsvm_model(model, path)
    if format != "safetensors":
        raise ValueError(f"format must be 'safetensors' or 'libsvm', not {format!r}")
    arrays = {name: getattr(model, name) for name in (*_ARRAYS, *_NUMBERS)}
    arrays["dual_coef"] = model.coefficients
    facts = {name: getattr(model, name) for name in (*_FACTS, *_LATER_FACTS, "feature_names")}
    facts |= {"labels": _spelled(model.classes), "notes": model.notes, "kernel": None}
    if scipy.sparse.issparse(vectors := model.support_vectors):
        del arrays["support_vectors"]
        arrays |= {f"support_vectors.{part}": getattr(vectors, part) for part in _CSR}
    if model.scaling is not None:
        arrays["shift"], arrays["factor"] = model.scaling
    if (polynomial := model.polynomial) is not None:
        parts = polynomial.monomials.centre, polynomial.monomials.spread, polynomial.weights
        arrays |= dict(zip(_POLYNOMIAL, parts, strict=True))
    if (kernel := model.kernel) is not None:
        arrays |= {"gamma": kernel.gamma, "coef0": kernel.coef0}
        facts["kernel"] = {"kind": kernel.kind, "degree": kernel.degree}
        if callable(kernel.kind):
            name = getattr(kernel.kind, "__name__", type(kernel.kind).__name__)
            facts["kernel"] |= {"kind": "function", "name": name}
            arrays["kernel_sample"] = _kernel_sample(model)
    stored = {name: array for name, array in arrays.items() if array is not None}
    write_arrays(path, FORMAT, VERSION, stored, facts)


def load(
    path: FilePath, *, kernel: KernelFunction | None = None, n_features: int | None = None
) -> Model:
    """Read a model that `save`, LIBSVM or LIBLINEAR wrote. No code in the file is run.

    Args:
        path: The file.
        kernel: The kernel function, if the model was trained with one of your own.
        n_features: The width of your rows. Those libraries record only the largest index in use.

    Raises:
        ValueError: If the file is cut short, damaged, of another kind or of a newer format, or
            if `kernel` is not the function that the model was trained with.

    Example:
        >>> import jaxsvm, tempfile
        >>> model = jaxsvm.fit([[0.0], [1.0], [4.0]], ["low", "low", "high"], C=10)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     jaxsvm.save(model, f"{folder}/model.safetensors")
        ...     jaxsvm.load(f"{folder}/model.safetensors").classes.tolist()
        ['high', 'low']
    """
    foreign = text_reader(path)
    arrays, facts = ({}, {}) if foreign else _read_safetensors(path)
    try:
        model = foreign(path, n_features or 0) if foreign else _assemble(arrays, facts)
        _check(model)
    except NotImplementedError as error:
        raise ValueError(f"{path} is {error}. {_FORMATS}") from None
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path} is not a valid model: {cause}") from None
    if n_features not in (None, model.n_features):
        raise ValueError(f"{path} has {model.n_features} features, not n_features={n_features}")
    if "needs_float64" not in facts and seems_to_need_float64(model):
        model = replace(model, double=True, needs_float64=True)
    if model.kernel is None or model.kernel.kind != "function":
        if kernel is not None:
            raise ValueError(f"{path} needs no kernel function: leave out kernel=")
        return model
    trained_with = f"{path} was trained with the kernel function {facts['kernel'].get('name')!r}"
    if not callable(kernel):
        raise ValueError(
            f"{trained_with}, which a file cannot hold: pass it as jaxsvm.load(path, kernel=...)"
        )
    model = replace(model, kernel=replace(model.kernel, kind=kernel))
    if (saved := arrays.get("kernel_sample")) is not None:
        tolerance = _SAMPLE_TOLERANCE * np.abs(saved).max(initial=0)
        if not np.allclose(_kernel_sample(model), saved, rtol=0, atol=tolerance):
            raise ValueError(f"{trained_with}, and the one given as kernel= has other values")
    return model


def _kernel_sample(model: Model) -> np.ndarray:
    """Return the kernel matrix of the first few support vectors."""
    assert model.kernel is not None
    assert model.support_vectors is not None
    vectors = as_floats(model.support_vectors[:_SAMPLE_VECTORS])
    with isolated(), jax.enable_x64(True):
        return np.asarray(jax.jit(model.kernel.afresh().matrix)(vectors, vectors))


def text_reader(path: FilePath) -> Callable[[FilePath, int], Model] | None:
    """Return the reader of a file that starts as the models of LIBSVM or LIBLINEAR do."""
    start = _first_bytes(path).removeprefix(codecs.BOM_UTF8).lstrip()
    return next((read for word, read in _TEXT_READERS.items() if start.startswith(word)), None)


def _first_bytes(path: FilePath) -> bytes:
    with open(path, "rb") as file:
        return file.read(64)


def _read_safetensors(path: FilePath) -> tuple[Arrays, Any]:
    if _first_bytes(path)[8:9] not in (b"{", b""):  # 8 bytes of length come before its JSON
        raise ValueError(f"{path} is not a {FORMAT}. {_FORMATS}")
    try:
        return read_arrays(path, FORMAT, VERSION)
    except ValueError as error:
        raise ValueError(f"{error}. {_FORMATS}") from None


def _spelled(classes: np.ndarray) -> list[float | str]:
    """Return the labels as JSON values that NumPy turns back into the same array."""
    labels = (classes.astype(str) if classes.dtype.kind in "SM" else classes).tolist()
    if odd := [label for label in labels if not isinstance(label, int | float | str)]:
        raise ValueError(f"a file cannot hold the label {odd[0]!r}: train with numbers or text")
    return labels


def _assemble(arrays: Arrays, facts: dict[str, Any]) -> Model:
    fields: dict[str, Any] = {name: arrays.get(name) for name in _ARRAYS}
    fields |= {name: arrays[name].item() for name in _NUMBERS}
    fields |= {name: facts[name] for name in _FACTS}
    fields |= {name: kind(facts[name]) for name, kind in _LATER_FACTS.items() if name in facts}
    fields["coefficients"] = arrays.get("dual_coef")
    if facts["multiclass"] == "ovo" and fields["support_classes"] is None:
        fields |= _by_class(arrays["dual_coef"], len(facts["labels"]))
    if "support_vectors.data" in arrays:
        parts = tuple(arrays[f"support_vectors.{part}"] for part in _CSR)
        vectors = scipy.sparse.csr_array(parts, (len(arrays["support"]), facts["n_features"]))
        vectors.check_format()
        fields["support_vectors"] = vectors
    kernel, names = facts["kernel"], facts["feature_names"]
    if kernel is not None:
        numbers = arrays["gamma"].item(), arrays["coef0"].item()
        kernel = Kernel(kernel["kind"], *numbers, kernel["degree"])
    if any(name in arrays for name in _POLYNOMIAL):
        if kernel is None or kernel.kind != "poly":
            raise ValueError("it has a polynomial, but no polynomial kernel")
        centre, spread, weights = (arrays[name] for name in _POLYNOMIAL)
        fields["polynomial"] = Polynomial(Monomials(centre, spread, kernel.degree), weights)
    return Model(
        **fields,
        kernel=kernel,
        labels=tuple(np.array(facts["labels"], facts["label_dtype"]).tolist()),
        feature_names=None if names is None else tuple(names),
        scaling=(arrays["shift"], arrays["factor"]) if "shift" in arrays else None,
        notes=tuple((key, value) for key, value in facts["notes"]),
    )


def _by_class(dual_coef: np.ndarray, classes: int) -> dict[str, np.ndarray]:
    """Migrate format version 1, which gave each support vector a coefficient for every pair."""
    first, second = pairs(classes)
    if dual_coef.shape[1:] != first.shape:
        raise ValueError(f"dual_coef has shape {dual_coef.shape}, but there are {len(first)} pairs")
    pair = np.abs(dual_coef).argmax(axis=1)
    rows = np.arange(len(pair))
    own = np.where(dual_coef[rows, pair] > 0, second[pair], first[pair])
    coefficients = dual_coef[rows[:, None], pairs_by_class(classes)[0][own]]
    return {"coefficients": coefficients, "support_classes": own}


def _check(model: Model) -> None:
    """Refuse parts that do not fit together, which NumPy might otherwise broadcast."""
    kernel, classes, width = model.kernel, len(model.labels), model.n_features
    settings = Settings(loss=model.loss, multiclass=model.multiclass)
    if kernel is not None and kernel.kind != "function":
        replace(settings, kernel=kernel.kind, **{k: vars(kernel)[k] for k in ("gamma", "degree")})
    labelled = classes >= 2 if settings.task == "classification" else classes == 0
    if not labelled or (classes > 2) != (model.multiclass is not None):
        raise ValueError(f"{classes} labels do not fit {model.loss}, multiclass {model.multiclass}")
    if not np.array_equal(model.classes, np.unique(model.classes)):
        raise ValueError("its labels are not sorted and distinct")
    if model.feature_names is not None and len(model.feature_names) != width:
        raise ValueError(f"it has {len(model.feature_names)} names for {width} features")

    if model.n_targets and (model.n_targets < 2 or classes > 2 or settings.task == "one_class"):
        raise ValueError(f"{model.n_targets} targets do not fit {classes} labels and {model.loss}")

    paired = model.multiclass == "ovo"
    count = math.comb(classes, 2) if paired else classes if classes > 2 else model.n_targets or 1
    outputs, vectors = (count,) if count > 1 else (), np.size(model.support)
    stored = kernel is not None and kernel.kind != "precomputed"
    expected = {
        "bias": (model.bias, outputs),
        "support": (model.support, (vectors,)),
        "dual_coef": (model.coefficients, (vectors, *((classes - 1,) if paired else outputs))),
        "support_classes": (model.support_classes, (vectors,) if paired else None),
        "weights": (model.weights, (width, *outputs) if kernel is None else None),
        "support_vectors": (model.support_vectors, (vectors, width) if stored else None),
    }
    if model.calibration is not None:
        expected["calibration"] = model.calibration, (count, 2) if classes else None
    if (polynomial := model.polynomial) is not None:
        centre, spread, weights = _POLYNOMIAL
        expected[centre] = polynomial.monomials.centre, (width,)
        expected[spread] = polynomial.monomials.spread, (width,)
        expected[weights] = polynomial.weights, (polynomial.monomials.count, count)
    for name, part in zip(("shift", "factor"), model.scaling or (), strict=False):
        expected[name] = part, (width,)
    for name, (array, shape) in expected.items():
        if (found := getattr(array, "shape", None)) != shape:
            raise ValueError(f"{name} has shape {found}, where the rest needs {shape}")
        if array is None:
            continue
        values = array.data if scipy.sparse.issparse(array) else array
        if not np.isfinite(values).all():
            raise ValueError(f"{name} holds NaN or inf")
    if (own := model.support_classes) is not None and not np.isin(own, np.arange(classes)).all():
        raise ValueError("support_classes holds something other than class numbers")
    rows = width if kernel is not None and not stored else math.inf
    if model.support.dtype.kind != "i" or not np.all((model.support >= 0) & (model.support < rows)):
        raise ValueError("support holds something other than row numbers of the training data")
