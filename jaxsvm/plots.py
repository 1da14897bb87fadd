"""Pictures of models and searches. Each function draws on `ax`, or on new axes, and returns it."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import scipy.sparse
from matplotlib.axes import Axes
from matplotlib.axis import Axis, XAxis
from matplotlib.patches import Rectangle

from jaxsvm._api.model import Model
from jaxsvm._api.search import Search
from jaxsvm._core.multiclass import decide, pairs
from jaxsvm._data.validation import check_like, check_truth

_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}  # "$5 to $9" is no formula
_MESH = 300
_MOST_TICKS = 10


def decision_regions(
    model: Model,
    X: Any,
    y: Any = None,
    *,
    test: tuple[Any, Any] | None = None,
    margin: float = 1.0,
    ax: Axes | None = None,
) -> Axes:
    """Draw a classifier or one-class model of two features, with its support vectors in squares.

    Solid lines part the regions. A dashed line shows where a class has its full margin: with two
    classes, where the score is −1 and 1.

    Args:
        model: Linear or with a kernel, with any number of classes.
        X: The training rows, shape (rows, 2), to which `model.support` refers.
        y: Their labels. By default the rows take the colour of their prediction.
        test: Further rows and labels (X, y), drawn with rings.
        margin: The level of the dashed lines. Give the model's `delta` if that was not 1.
        ax: Where to draw.

    Example:
        >>> import jaxsvm
        >>> X, y = [[0.0, 0.0], [1.0, 1.0], [4.0, 3.0]], ["low", "low", "high"]
        >>> ax = decision_regions(jaxsvm.fit(X, y, C=10), X, y)
        >>> [text.get_text() for text in ax.get_legend().get_texts()]
        ['high', 'low', 'support vector']
    """
    one_class = model.loss == "one_class"
    classes = np.array([-1, 1]) if one_class else model.classes
    if not len(classes):
        raise ValueError("a regression model has no decision regions")
    if model.n_targets:
        raise ValueError("the regions of many labels overlap: train and draw one label at a time")
    if model.n_features != 2:
        raise ValueError(f"regions need a model of 2 features, and this one has {model.n_features}")
    X, y = _points(model, classes, X, y)
    if not len(X) or np.max(model.support, initial=0) >= len(X):
        raise ValueError("X lacks the model's support vectors: give the training rows")
    X_test, y_test = (X[:0], y[:0]) if test is None else _points(model, classes, *test)
    rows, labels = np.vstack([X, X_test]), np.concatenate([y, y_test])

    border = np.where(np.ptp(rows, axis=0) > 0, np.ptp(rows, axis=0) / 8, 1)
    mesh = np.meshgrid(*np.linspace(rows.min(axis=0) - border, rows.max(axis=0) + border, _MESH).T)
    outputs = model.outputs(np.stack(mesh, axis=-1).reshape(-1, 2))
    leads = _leads(decide(outputs.T, model.multiclass, len(classes)))
    margins = _margins(outputs, model.multiclass, len(classes))

    ax, legend = _axes(ax), {}
    palette = plt.get_cmap("tab10") if len(classes) <= 10 else plt.get_cmap("turbo", len(classes))
    for k, label in enumerate(classes):
        lead, colour = leads[:, k].reshape(_MESH, _MESH), palette(k)
        ax.contourf(*mesh, lead, [0, np.inf], colors=[colour], alpha=0.15)
        ax.contour(*mesh, lead, [0], colors="black", linewidths=1)
        if not one_class:
            height = margins[:, k].reshape(_MESH, _MESH)
            ax.contour(*mesh, height, [margin], colors=[colour], linewidths=1, linestyles="dashed")
        across, up = rows[labels == label].T
        legend[ax.scatter(across, up, s=18, color=colour, zorder=3)] = label
    hollow: dict[str, Any] = {"s": 80, "facecolors": "none", "linewidths": 0.8, "zorder": 3}
    squares = ax.scatter(*X[model.support].T, marker="s", edgecolors="black", **hollow)
    legend[squares] = "support vector"
    if test is not None:
        legend[ax.scatter(*X_test.T, edgecolors="dimgray", **hollow)] = "test"
    if model.feature_names:
        ax.set_xlabel(model.feature_names[0], **_PLAIN)
        ax.set_ylabel(model.feature_names[1], **_PLAIN)
    _legend(ax, legend)
    return ax


def loss_curves(models: Model | Mapping[str, Model], *, ax: Axes | None = None) -> Axes:
    """Draw the `history` of one model, or of several by name.

    The scale is logarithmic where the values are positive and span more than a factor of ten.

    Example:
        >>> import jaxsvm
        >>> X, y = [[0.0, 0.0], [1.0, 1.0], [4.0, 3.0]], ["low", "low", "high"]
        >>> ax = loss_curves({f"C = {C}": jaxsvm.fit(X, y, C=C) for C in (0.1, 10)})
        >>> len(ax.lines), ax.get_ylabel()
        (2, 'objective')
    """
    named = {"": models} if isinstance(models, Model) else models
    if not named:
        raise ValueError("there are no models to draw")
    ax = _axes(ax)
    lines = {ax.plot(model.history, linewidth=1)[0]: name for name, model in named.items()}
    values = np.concatenate([model.history for model in named.values()])
    if len(values) and 0 < 10 * values.min() < values.max():
        ax.set_yscale("log")
    ax.set(xlabel="step", ylabel="objective")
    if named is models:
        _legend(ax, lines)
    return ax


def grid_scores(search: Search, column: str = "score", *, ax: Axes | None = None) -> Axes:
    """Draw a column of `search.results`: a line over one varying key, a heat map over two.

    The values of a key are evenly spaced, and numbers are sorted. The best point is marked, and
    a point without a score is left blank.

    Args:
        search: What `grid_search` returned.
        column: "score", "train_score", "score_std", "gap", or the name of one of several scores.
        ax: Where to draw.

    Example:
        >>> import jaxsvm
        >>> X, y = [[float(x)] for x in range(12)], [0] * 9 + [1] * 3
        >>> ax = grid_scores(jaxsvm.grid_search(X, y, {"C": [0.001, 10]}, cv=3))
        >>> ax.get_xlabel(), ax.get_ylabel()
        ('C', 'score')
    """
    columns = list(search.results)
    first = columns.index("score")  # the grid's keys come before it
    if column not in (figures := tuple(name for name in columns[first:] if name != "converged")):
        raise ValueError(f"column must be one of {figures}, not {column!r}")
    scales = {key: _scale(search.results[key]) for key in columns[:first]}
    keys = [key for key, (names, _) in scales.items() if len(names) > 1] or list(scales)[:1]
    if len(keys) > 2:
        raise ValueError(f"a picture holds one or two varying keys, and this grid varies {keys}")
    names, places = zip(*(scales[key] for key in keys), strict=True)
    table = np.full([len(one) for one in names], np.nan)
    table[places] = search.results[column]
    best = [one[search.best_index] for one in places]

    ax = _axes(ax)
    if len(keys) == 1:
        (line,) = ax.plot(table, marker=".")
        ax.plot(best[0], table[best[0]], marker="*", markersize=14, color=line.get_color())
        ax.set_ylabel(column)
        _ticks(ax.xaxis, keys[0], names[0])
        return ax
    image = ax.imshow(table, origin="lower", aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label=column)
    ax.add_patch(Rectangle((best[1] - 0.5, best[0] - 0.5), 1, 1, fill=False, color="red", lw=2))
    if max(table.shape) <= _MOST_TICKS:
        for row, place in np.argwhere(np.isfinite(table)).tolist():
            value = table[row, place]
            ink = "black" if value > np.mean(image.get_clim()) else "white"
            ax.text(place, row, f"{value:.3g}", color=ink, size=8, ha="center", va="center")
    _ticks(ax.yaxis, keys[0], names[0])
    _ticks(ax.xaxis, keys[1], names[1])
    return ax


def weight_images(
    model: Model,
    shape: Sequence[int],
    names: Sequence[Any] | None = None,
    *,
    ax: Axes | None = None,
) -> Axes:
    """Draw each column of a linear model's weights as an image, five to a row.

    Each image has its own scale, with 0 in the middle: grey in colour, and otherwise white between
    blue (negative) and red (positive).

    Args:
        model: A linear model whose features are pixels.
        shape: (height, width), or (height, width, 3) for colour.
        names: A name for each class, or each of many targets. By default, its label or number.
        ax: Where to draw.

    Example:
        >>> import jaxsvm
        >>> X, y = [[0.0, 0.0], [1.0, 1.0], [4.0, 3.0]], ["low", "low", "high"]
        >>> ax = weight_images(jaxsvm.fit(X, y, C=10), shape=(1, 2))
        >>> [text.get_text() for text in ax.texts]
        ['low vs high']
    """
    if model.weights is None:
        raise ValueError("a kernel model has no weights to draw")
    if len(shape) < 2 or tuple(shape[2:]) not in ((), (3,)) or math.prod(shape) != model.n_features:
        raise ValueError(
            f"shape must be (height, width) or (height, width, 3) and hold the model's "
            f"{model.n_features} features, not {shape}"
        )
    labels = range(model.n_targets) or model.labels
    kind = "targets" if model.n_targets else "classes"
    titles = [str(name) for name in (labels if names is None else names)]
    if len(titles) != len(labels):
        raise ValueError(f"there are {len(titles)} names for {len(labels)} {kind}")
    if model.multiclass in (None, "ovo") and not model.n_targets:
        titles = [f"{b} vs {a}" for a, b in itertools.combinations(titles, 2)] or ["weights"]

    ax, aspect = _axes(ax), shape[0] / shape[1]
    columns = np.reshape(model.weights, (model.n_features, -1)).T
    for index, (title, weights) in enumerate(zip(titles, columns, strict=True)):
        left, top = 1.1 * (index % 5), (aspect + 0.3) * (index // 5)
        pixels = 0.5 + weights.reshape(shape) / (2 * np.abs(weights).max() or 1)
        extent = (left, left + 1, top + aspect, top)
        ax.imshow(pixels, "RdBu_r", vmin=0, vmax=1, extent=extent, interpolation="nearest")
        ax.text(left + 0.5, top - 0.03, title, ha="center", va="bottom", **_PLAIN)
    ax.set(xlim=(0, 1.1 * min(len(titles), 5) - 0.1), ylim=(top + aspect, -0.3))
    ax.set_axis_off()
    return ax


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _legend(ax: Axes, names: Mapping[Any, Any]) -> None:
    """Add a legend. Its text is set afterwards, as matplotlib hides names that begin with "_"."""
    legend = ax.legend(list(names), [""] * len(names), fontsize="small")
    for text, name in zip(legend.get_texts(), names.values(), strict=True):
        text.set(text=str(name), **_PLAIN)


def _points(model: Model, classes: np.ndarray, X: Any, y: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return dense rows and their labels."""
    X = check_like(X, 2, model.feature_names)
    y = model.predict(X) if y is None else check_truth(y, X.shape[0], classes)
    if len(unknown := np.setdiff1d(y, classes)):
        raise ValueError(f"y holds {unknown.tolist()}, but the classes are {classes.tolist()}")
    return X.toarray() if scipy.sparse.issparse(X) else np.asarray(X), y


def _leads(scores: np.ndarray) -> np.ndarray:
    """Return how far each class is ahead of the best other one, shape (rows, classes)."""
    if scores.ndim == 1:
        return np.stack([-scores, scores], axis=1)
    second, first = np.hsplit(np.sort(scores, axis=1)[:, -2:], 2)
    return scores - np.where(scores == first, second, first)


def _margins(outputs: np.ndarray, multiclass: str | None, classes: int) -> np.ndarray:
    """Return the smallest margin that a row would have in each class, shape (rows, classes)."""
    if multiclass == "ovr":
        return outputs
    if multiclass != "ovo":
        return _leads(decide(outputs.T, multiclass, classes))
    duels = np.full((len(outputs), classes, classes), np.inf)
    first, second = pairs(classes)
    duels[:, first, second], duels[:, second, first] = -outputs, outputs
    return duels.min(axis=2)


def _scale(values: np.ndarray) -> tuple[list[str], np.ndarray]:
    """Return the names of a key's distinct values, and each point's place among them."""
    listed = values.tolist()
    ordered = sorted(listed) if values.dtype.kind in "iuf" else listed
    distinct = {repr(value): value for value in ordered}  # a class_weight dict has no hash
    places = {text: place for place, text in enumerate(distinct)}
    names = [
        f"{value:.5g}" if isinstance(value, float) else getattr(value, "__name__", str(value))
        for value in distinct.values()
    ]
    return names, np.array([places[repr(value)] for value in listed])


def _ticks(axis: Axis, key: str, names: list[str]) -> None:
    every = math.ceil(len(names) / _MOST_TICKS)
    crowded = isinstance(axis, XAxis) and max(map(len, names)) * len(names[::every]) > 50
    style: dict[str, Any] = _PLAIN | ({"rotation": 30, "ha": "right"} if crowded else {})
    axis.set_ticks(range(0, len(names), every), names[::every], **style)
    axis.set_label_text(key, **_PLAIN)
