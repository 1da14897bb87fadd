"""What the commands do: files in, `fit` or `grid_search`, files out. `cli` has the options."""

import csv
import importlib.util
import io
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import click
import numpy as np

from jaxsvm._api.fit import fit
from jaxsvm._api.grids import default_epsilon, default_grid, edges
from jaxsvm._api.model import Model
from jaxsvm._api.scaling import scaled
from jaxsvm._api.scoring import (
    ONE_SIDED,
    Outcome,
    Score,
    UndefinedScoreError,
    scorers,
    with_pos_label,
)
from jaxsvm._api.search import Search, grid_search
from jaxsvm._core.multiclass import choose, scored_classes
from jaxsvm._data.validation import Data, check_data, check_discrete, check_truth
from jaxsvm._io.libsvm_models import check_writable
from jaxsvm._io.models import load, save, text_reader
from jaxsvm._io.readers import STANDARD_INPUT, Layout, Table, is_number, read
from jaxsvm._runtime.files import write_whole
from jaxsvm._train.settings import Settings


def search(
    *,
    train: Path,
    model: Path | None,
    model_format: str | None,
    results: Path | None,
    plot: Path | None,
    scale: str | None,
    probability: bool,
    kernel: str,
    loss: str | None,
    values: dict[str, list[Any]],
    class_weight: dict[str, Any] | str | None,
    cv: int | None,
    validation: Path | None,
    scoring: str | None,
    pos_label: str | None,
    checkpoint: Path | None,
    progress: bool | None,
    **reading: Any,
) -> None:
    """Tune on a file, print the results, and write the outputs that are named."""
    first = {key: many[0] for key, many in values.items()}
    settings = Settings(loss=loss or Settings.loss, kernel=kernel).change(first)
    task, precomputed = settings.task, kernel == "precomputed"
    if cv and validation:
        raise ValueError("give --cv or --validation, not both")
    if train == validation == STANDARD_INPUT:
        raise ValueError("standard input can be TRAIN or --validation, not both")
    if scale and precomputed:
        raise ValueError("--scale is for features, as is --standardize, not a precomputed kernel")
    if plot:
        _check_plot(plot)
    labels = "classes" if task == "classification" else "numbers"
    table = read(train, Layout.from_notes({}, labels=labels, precomputed=precomputed, **reading))
    held_out = read(validation, table.layout) if validation else None
    if table.layout.target != reading["target"]:
        click.echo(f"The labels are the last attribute, {table.layout.target!r}")
    if table.layout.label_set:
        if isinstance(class_weight, dict):  # `fit` would take 0 and 1 for every label's no and yes
            raise ValueError("with many labels in a row, --class-weight can only be balanced")
        click.echo(f"Many labels, one SVM each: {', '.join(map(str, table.layout.label_set))}")
    with _about(train):
        if table.y is None and task != "one_class":
            raise ValueError(
                "there are no labels: name their column with --target (in .npz, call them y)"
            )
        data = check_data(table.X, table.y, None, task, many=True)
        if loss is None:
            check_discrete(_as_numbers(data.classes)[data.y], "--loss {}")
    with _about(validation):
        if held_out and held_out.y is None:
            raise ValueError("there are no labels to score against")
    if model_format == "libsvm":
        if len(data.classes) > 2:  # the only form that it holds
            values = {"multiclass": ["ovo"]} | values
        for one in values.get("multiclass", [None]):
            strategy = replace(settings, multiclass=one).strategy(len(data.classes))
            check_writable(data.classes, strategy, data.targets, bool(scale), kernel)

    scored = scored_classes(data.classes, task == "one_class")
    scores = _scores(scoring, pos_label, scored, data.targets)
    values = _with_defaults(values, scaled(data, scale, data.weight), settings)
    values = values | {"kernel": [kernel]}
    grid = {key: many for key, many in values.items() if len(many) > 1}
    if plot and len(grid) not in (1, 2):
        raise ValueError(f"--plot draws one or two varying keys, and this grid varies {list(grid)}")
    if cv and not grid:
        grid = {key: values[key] for key in ("C", "reg", "nu", "gamma") if key in values}
        grid = grid or {"kernel": [kernel]}
    shared = {key: one[0] for key, one in values.items() if key not in grid}
    shared |= {"loss": settings.loss, "progress": progress, "scale": scale}
    calibrates = any(score.needs_probabilities for score in scores.values())
    shared["probability"] = probability or calibrates
    if class_weight:
        shared["class_weight"] = _by_class(class_weight, data.classes)
    if grid:
        found = grid_search(
            table.X,
            table.y,
            grid,
            cv=cv,
            validation=(held_out.X, held_out.y) if held_out else None,
            scoring=scores if len(scores) > 1 else next(iter(scores.values())),
            checkpoint=checkpoint,
            **shared,
        )
        _report(found, next(iter(scores)))
        for key, side in edges(found.results).items():
            click.echo(f"Note: the best {key} is on the grid's edge: try {side} values", err=True)
    elif results or checkpoint:
        raise ValueError("without --cv one point is a plain fit, with no --results or --checkpoint")
    elif scoring and not held_out:
        raise ValueError("one point is a plain fit: --scoring needs --cv or --validation")
    best = found.best_model if grid else fit(table.X, table.y, **shared)
    best = replace(best, feature_names=table.layout.names, notes=table.layout.notes())
    click.echo(best)

    if results:
        rows = zip(*(column.tolist() for column in found.results.values()), strict=True)
        write_whole(results, _csv([list(found.results), *rows]).encode())
    if plot:
        _draw(found, plot)
    if model:  # last, as LIBSVM's format may yet refuse it
        save(best, model, format=model_format or "safetensors")
    if held_out and not grid:
        chances = best.predict_proba(held_out.X) if calibrates else None
        click.echo(_score(best, held_out, scores, best.decision_function(held_out.X), chances))


def predict(
    *,
    model: Path,
    data: Path,
    output: Path | None,
    scoring: str | None,
    pos_label: str | None,
    decision_values: bool,
    probabilities: bool,
    target: str | None,
    **reading: Any,
) -> None:
    """Write a prediction for each row of a file, and report the score if it has labels."""
    trained = load(model)
    if trained.classes.dtype.kind in "SM":  # in a file, bytes and dates are text
        spelt = trained.classes.astype(str)
        trained = replace(trained, labels=tuple(spelt.tolist()), label_dtype=spelt.dtype.str)
    scored = scored_classes(trained.classes, trained.loss == "one_class")
    scores = _scores(scoring, pos_label, scored, trained.n_targets)
    wanted = probabilities or any(score.needs_probabilities for score in scores.values())
    if wanted and trained.calibration is None:
        raise ValueError(f"{model} gives no probabilities: train a classifier with --probability")
    layout = Layout.from_notes(
        dict(trained.notes),
        target=target,
        labels="text" if trained.classes.dtype.kind == "U" else "numbers",
        names=trained.feature_names,
        precomputed=trained.kernel is not None and trained.kernel.kind == "precomputed",
        width=trained.n_features,
        widens=text_reader(model) is not None,
        **reading,
    )
    if trained.n_targets and len(trained.classes) and layout.label_set is None:
        layout = replace(layout, label_set=tuple(range(trained.n_targets)))  # as in scikit-learn
    table = read(data, layout)
    if layout.widens and table.X.shape[1] > trained.n_features:
        trained = load(model, n_features=table.X.shape[1])
    with _about(data):
        if table.y is None and (target or scoring):
            raise ValueError(f"there are no labels{f' in a column {target!r}' if target else ''}")
        decisions = trained.decision_function(table.X)
        chances = trained.predict_proba(table.X) if wanted else None
        score = None if table.y is None else _score(trained, table, scores, decisions, chances)
    predicted = choose(decisions, trained.classes, trained.loss == "one_class")
    blocks: list[Any] = [predicted, *[decisions] * decision_values, *[chances] * probabilities]
    columns = [column for block in blocks for column in block.reshape(len(block), -1).T.tolist()]
    lines = _csv(zip(*columns, strict=True))
    if output:
        write_whole(output, lines.encode())
    else:
        click.echo(lines, nl=False, color=True)  # or click would strip escape codes from labels
    if score:
        click.echo(score, err=not output)


def demo() -> None:
    """Tune an SVM on three quarters of scikit-learn's digits, and test it on the rest."""
    from sklearn.datasets import load_digits
    from sklearn.model_selection import train_test_split

    X, y = load_digits(return_X_y=True)
    X, X_test, y, y_test = train_test_split(X / 16, y, stratify=y, random_state=0)
    grid = {"C": [0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1, 3]}
    click.echo(f"Handwritten digits, 8 x 8 pixels: {len(y)} to train on and {len(y_test)} to test.")
    click.echo(f"Training {len(grid['C'])} values of C on 5 folds at once.\n")
    found = grid_search(X, y, grid, cv=5)
    _report(found, "accuracy")
    click.echo(f"Test accuracy: {found.best_model.score(X_test, y_test):.4f}")


@contextmanager
def _about(path: Path | None) -> Iterator[None]:
    """Put a file's name before the errors that its content causes."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{path}: {error}") from None


def _as_numbers(classes: np.ndarray) -> np.ndarray:
    """Return labels such as "12.50" or "12,50" as numbers, if all of them are."""
    spelt = [str(label).replace(",", ".") for label in classes]
    return np.array(spelt, float) if all(map(is_number, spelt)) else classes


def _by_class(weights: dict[str, Any] | str, classes: np.ndarray) -> dict[Any, Any] | str:
    """Match the labels that were typed with the data's classes."""
    if isinstance(weights, str) or not len(classes):
        return weights
    return {_typed_class(typed, classes, "--class-weight"): w for typed, w in weights.items()}


def _typed_class(typed: str, classes: np.ndarray, option: str) -> object:
    labels, numbers = classes.tolist(), _as_numbers(classes).tolist()
    if typed in map(str, labels):
        return labels[list(map(str, labels)).index(typed)]
    if is_number(typed) and numbers.count(float(typed)) == 1:
        return labels[numbers.index(float(typed))]
    raise ValueError(f"{option} names {typed!r}, but the classes are {labels}")


def _with_defaults(
    values: dict[str, list[Any]], data: Data, settings: Settings
) -> dict[str, list[Any]]:
    """Add the default values of C, gamma and epsilon where none are given."""
    if settings.task == "one_class":  # it often has no labels to choose by
        return values
    if settings.kernel == "precomputed":  # it is a linear kernel, in the space of its features
        kernel, spread = "linear", float(data.X.diagonal().mean() - data.X.mean())
    else:
        kernel, spread = str(settings.kernel), data.variance * data.X.shape[1]
    # A squared loss grows with the targets as the penalty does, so its C has no unit.
    unit = (data.y.std() or 1) if settings.loss == "epsilon_insensitive" else 1
    defaults = default_grid(kernel, 1 / (max(spread, 0) or 1), unit)
    if "reg" in values or settings.nu_svc:
        del defaults["C"]
    if settings.task == "regression" and "epsilon" not in values and settings.nu is None:
        defaults["epsilon"] = default_epsilon(data.y.std() or 1)
        click.echo(f"epsilon={defaults['epsilon'][0]}, from the spread of the targets")
    return defaults | values


def _report(found: Search, name: str) -> None:
    best = ", ".join(f"{key}={value}" for key, value in found.best_params.items())
    click.echo(f"{found.table()}\n\nBest: {best} (held-out {name} {found.best_score:.4f})")


def _scores(
    scoring: str | None, pos_label: str | None, classes: np.ndarray, targets: int
) -> dict[str, Score]:
    """Return the scores that --scoring and --pos-label name."""
    names: list[Any] = [name.strip() for name in scoring.split(",")] if scoring else []
    if pos_label is not None:
        if len(classes) != 2 or targets or not set(names) & set(ONE_SIDED):
            raise ValueError(
                f"--pos-label needs two classes, one to a row, and a --scoring among {ONE_SIDED}"
            )
        label = _typed_class(pos_label, classes, "--pos-label")
        names = [with_pos_label(name, label) if name in ONE_SIDED else name for name in names]
    return scorers(names or None, classes)


def _score(
    model: Model,
    table: Table,
    scores: dict[str, Score],
    decisions: np.ndarray,
    chances: np.ndarray | None,
) -> str:
    """Describe the score of the decisions, and any probabilities, of a model on a table's rows."""
    one_class, y = model.loss == "one_class", table.y
    classes = scored_classes(model.classes, one_class)
    if model.n_targets and len(classes) and y is not None and np.isin(y, (0, 1)).all():
        y = np.where(y == 1, classes[1], classes[0])  # the model's own no and yes, such as ±1
    y = check_truth(y, len(decisions), classes, model.n_targets)
    if len(classes) and len(unknown := y[~np.isin(y, classes)]):
        message = f"{len(unknown)} labels, such as {unknown[0].item()!r}, are not the model's"
        warnings.warn(f"{message} and count as errors", stacklevel=2)
    predicted = choose(decisions, classes, one_class)
    outcome = Outcome(y, predicted, decisions, np.ones(len(y)), classes, None, chances)
    parts = []
    for name, score in scores.items():
        try:
            parts.append(f"{name} {score(outcome):.4f}")
        except UndefinedScoreError:
            parts.append(f"{name} undefined")
    return f"{', '.join(parts)} on {len(y)} rows"


def _csv(rows: Iterable[Iterable[object]]) -> str:
    """Return rows as CSV. An apostrophe keeps a spreadsheet from running text as a formula."""

    def inert(cell: object) -> object:
        if isinstance(cell, str) and cell.lstrip().startswith(("=", "+", "-", "@")):
            return cell if len(cell) == 1 or is_number(cell) else f"'{cell}"
        return cell

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(map(inert, row) for row in rows)
    return text.getvalue()


def _check_plot(path: Path) -> None:
    if path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise ValueError(f"{path}: a plot's name must end in .png, .svg or .pdf")
    if importlib.util.find_spec("matplotlib") is None:
        raise ValueError("--plot needs matplotlib: install jaxsvm[plots]")


def _draw(found: Search, path: Path) -> None:
    from matplotlib.figure import Figure

    from jaxsvm.plots import grid_scores

    figure, picture = Figure(layout="constrained"), io.BytesIO()
    grid_scores(found, ax=figure.add_subplot())
    figure.savefig(picture, format=path.suffix[1:].lower(), dpi=150)
    write_whole(path, picture.getvalue())
