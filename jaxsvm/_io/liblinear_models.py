"""LIBLINEAR's model files: a header of `key values` lines, `w`, and a line for each feature.

LIBLINEAR keeps its classes in any order, and of two a positive score stands for the first. Where
`bias` is not negative, it is the value of one more feature, whose weights come last.
"""

import math
from collections.abc import Iterator

import numpy as np

from jaxsvm._api.model import Model
from jaxsvm._io.headers import read_header
from jaxsvm._runtime.files import FilePath

_LOSSES = {
    "L2R_L1LOSS_SVC_DUAL": "hinge",
    "MCSVM_CS": "hinge",
    "L2R_L2LOSS_SVC": "squared_hinge",
    "L2R_L2LOSS_SVC_DUAL": "squared_hinge",
    "L1R_L2LOSS_SVC": "squared_hinge",
    "L2R_L1LOSS_SVR_DUAL": "epsilon_insensitive",
    "L2R_L2LOSS_SVR": "squared_epsilon_insensitive",
    "L2R_L2LOSS_SVR_DUAL": "squared_epsilon_insensitive",
    "ONECLASS_SVM": "one_class",
}
_LOGISTIC = "L2R_LR", "L1R_LR", "L2R_LR_DUAL"
_KEYS = "solver_type", "nr_class", "label", "nr_feature", "bias", "rho"


def read_liblinear_model(path: FilePath, least_width: int) -> Model:
    """Read an SVM. A `KeyError` names a line that the header lacks."""
    header, lines = read_header(path, _KEYS, "w")
    solver = header.choice("solver_type", [*_LOSSES, *_LOGISTIC])
    if solver in _LOGISTIC:
        raise NotImplementedError(f"LIBLINEAR's logistic regression ({solver}), not an SVM")
    loss, joint = _LOSSES[solver], solver == "MCSVM_CS"
    count, width, constant = (
        header.values(key, 1).item() for key in ("nr_class", "nr_feature", "bias")
    )
    if count < 2 or width < 0:
        raise ValueError(f"it has nr_class {count} and nr_feature {width}, which is too few")
    labels = header.values("label", count) if loss.endswith("hinge") else np.empty(0)
    table = _weights(lines, width + (constant >= 0), count if count > 2 or joint else 1)
    if len(labels) > 2:
        table = table[:, labels.argsort()]
    elif len(labels):  # LIBLINEAR predicts from the first column, even where it stores two
        table = table[:, 0] if labels[0] > labels[1] else -table[:, 0]
    else:
        table = table[:, 0]
    bias = constant * table[width:].sum(axis=0)
    if loss == "one_class":
        bias = bias - header.values("rho", 1).item()
    weights = np.zeros((max(width, least_width), *table.shape[1:]))
    weights[:width] = table[:width]
    return Model(
        weights=weights,
        bias=np.asarray(bias),
        support=np.empty(0, np.int64),
        coefficients=np.empty((0, *table.shape[1:])),
        support_classes=None,
        support_vectors=None,
        kernel=None,
        objective=math.nan,
        gap=math.inf,
        converged=False,
        history=np.empty(0),
        loss=loss,
        multiclass=None if count == 2 else "crammer_singer" if joint else "ovr",
        labels=tuple(sorted(labels.tolist())),
        label_dtype=labels.dtype.str,
        n_features=len(weights),
        feature_names=None,
        double=True,
        notes=(("index_base", "1"),),
    )


def _weights(lines: Iterator[tuple[int, str]], rows: int, columns: int) -> np.ndarray:
    words = [word for _, line in lines for word in line.split()]
    if len(words) != rows * columns:
        raise ValueError(
            f"it has {len(words)} weights, but its header asks for {rows * columns}: "
            "it is cut short or damaged"
        )
    return np.array(words, np.float64).reshape(rows, columns)
