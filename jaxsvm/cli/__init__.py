"""The `jaxsvm` command: its options and messages. `jobs` does the work, and alone loads JAX."""

import atexit
import gc
import io
import math
import os
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

_INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
_DATA = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)
_OUTPUT = click.Path(dir_okay=False, writable=True, readable=False, path_type=Path)
_KERNELS = ["rbf", "linear", "poly", "sigmoid", "precomputed"]

_scoring = click.option(
    "--scoring", metavar="NAMES", help="Such as f1, or roc_auc,recall.  [default: accuracy or r2]"
)
_pos_label = click.option("--pos-label", metavar="LABEL", help="The positive class of f1 and such.")


def _reading(function: Callable[..., None]) -> Callable[..., None]:
    """Add the options that say how to read data. Those not given are None or empty."""
    options = [
        click.option("--target", "-t", metavar="COLUMN", help="The column with the labels."),
        click.option(
            "--ignore", metavar="COLUMN", multiple=True, help="A column that is no feature."
        ),
        click.option(
            "--header/--no-header", default=None, help="Without one, CSV columns are 1, 2, …"
        ),
        click.option("--decimal", type=click.Choice([".", ","]), help="A CSV's decimal mark."),
        click.option(
            "--encoding", metavar="NAME", type=_encoding, help="If not UTF-8: cp1252, utf-16, …"
        ),
        click.option(
            "--index-base", "base", type=click.IntRange(0, 1), help="A LIBSVM file's first index."
        ),
    ]
    for option in reversed(options):
        function = option(function)
    return function


def _encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"{name!r} is no text encoding, as cp1252 and utf-16 are") from None
    return name


class _OneLineErrors(click.Group):
    """Writes UTF-8 whatever the locale, and shows bad input and warnings as one line each."""

    def main(self, *arguments: Any, **options: Any) -> Any:
        for stream in sys.stdout, sys.stderr:
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors="backslashreplace")
        return super().main(*arguments, **options)

    def invoke(self, ctx: click.Context) -> object:
        def show(message: Warning | str, *where: object, **more: object) -> None:
            click.echo(f"Warning: {message}", err=True)

        try:
            with warnings.catch_warnings():
                warnings.showwarning = show
                return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly, as `| head` expects
        except (ValueError, OSError, MemoryError, click.BadParameter) as error:
            text = error.format_message() if isinstance(error, click.BadParameter) else str(error)
            raise click.ClickException(" ".join(text.strip().splitlines())) from None


@click.group(cls=_OneLineErrors, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="jaxsvm")
def command() -> None:
    """Tune, train and apply support vector machines.

    Data is LIBSVM text, CSV or .arff (also as .gz, .bz2 or .xz), .parquet, or .npz with arrays X
    and y. With -, LIBSVM text or CSV is read from standard input.
    """


@command.command()
@click.argument("train", type=_DATA)
@click.option("--model", "-m", type=_OUTPUT, help="Write the best model to this file.")
@click.option(
    "--model-format",
    type=click.Choice(["safetensors", "libsvm"]),
    help="With libsvm, svm-predict reads the model.  [default: safetensors]",
)
@click.option("--results", type=_OUTPUT, help="Write the table of results as CSV.")
@click.option("--plot", type=_OUTPUT, help="Draw the scores: .png, .svg or .pdf.")
@click.option("--scale", is_flag=True, help="Scale each feature by its range in the training rows.")
@click.option("--standardize", is_flag=True, help="Or scale it to mean 0 and variance 1.")
@click.option("--probability", is_flag=True, help="Calibrate the model, for --probabilities.")
@click.option("--kernel", type=click.Choice(_KERNELS), default="rbf", show_default=True)
@click.option(
    "--loss",
    metavar="NAME",
    help="Such as squared_hinge, epsilon_insensitive or one_class.  [default: hinge]",
)
@click.option("-C", "C", metavar="VALUES", help="The values of C to try, such as 0.1,1,10 or 2^-5.")
@click.option("--gamma", metavar="VALUES", help="The values of gamma to try.")
@click.option("--nu", metavar="VALUES", help="The values of nu to try, in place of C or epsilon.")
@click.option(
    "--class-weight",
    "weights",
    metavar="LABEL=WEIGHT",
    multiple=True,
    help="Multiply C for a class. Or give 'balanced'.",
)
@click.option(
    "--set",
    "others",
    metavar="KEY=VALUES",
    multiple=True,
    help="Any other keyword of jaxsvm.fit, such as degree=2,3 or penalty=l1.",
)
@click.option("--cv", type=click.IntRange(2), help="The number of folds.  [default: 5]")
@click.option("--validation", type=_DATA, help="Score on this file, in place of folds.")
@_scoring
@_pos_label
@click.option(
    "--checkpoint",
    type=click.Path(file_okay=False, path_type=Path),
    help="Record finished points here, so that the same command resumes.",
)
@_reading
@click.option("--progress/--no-progress", default=None, help="By default, shown in a terminal.")
def search(
    C: str | None,
    gamma: str | None,
    nu: str | None,
    weights: Sequence[str],
    others: Sequence[str],
    standardize: bool,
    **options: Any,
) -> None:
    """Find the best settings for TRAIN by cross-validation.

    A grid of one point is a plain fit, unless --cv is given.
    """
    texts = {k: text for k, text in [("C", C), ("gamma", gamma), ("nu", nu)] if text is not None}
    for key, equals, text in (other.partition("=") for other in others):
        if not equals or key in texts or key in options:
            raise ValueError(f"--set {key}: give KEY=VALUES, once, for a key with no option")
        texts[key] = text
    values = {key: [_value(word) for word in text.split(",")] for key, text in texts.items()}
    if weights and "class_weight" in values:
        raise ValueError("give --class-weight or --set class_weight, not both")
    if options["model_format"] and not options["model"]:
        raise ValueError("--model-format needs --model, the file to write")
    if standardize and options["scale"]:
        raise ValueError("give --scale or --standardize, not both")
    options["scale"] = "standard" if standardize else "minmax" if options["scale"] else None
    _check_outputs(
        [options[name] for name in ("model", "results", "plot")],
        [options["train"], options["validation"]],
    )
    from jaxsvm.cli import jobs

    jobs.search(values=values, class_weight=_class_weight(weights), **options)


@command.command()
@click.argument("model", type=_INPUT)
@click.argument("data", type=_DATA)
@click.option("--output", "-o", type=_OUTPUT, help="Write the predictions here, not to the screen.")
@click.option("--decision-values", is_flag=True, help="Write each row's scores after its label.")
@click.option("--probabilities", is_flag=True, help="Write each class's probability after those.")
@_scoring
@_pos_label
@_reading
def predict(**options: Any) -> None:
    """Write MODEL's prediction for each row of DATA.

    Where DATA has labels, the score is reported too. DATA is read as the training file was, unless
    an option says otherwise.
    """
    _check_outputs([options["output"]], [options["model"], options["data"]])
    from jaxsvm.cli import jobs

    jobs.predict(**options)


@command.command()
def demo() -> None:
    """Run a grid search on scikit-learn's handwritten digits."""
    from jaxsvm.cli import jobs

    jobs.demo()


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command."""
    atexit.register(gc.freeze)  # Python's last search for cycles takes 0.15 s once JAX is loaded
    command(arguments)


def _value(word: str) -> float | str | None:
    word = word.strip()
    try:
        if power := re.fullmatch(r"([0-9.]+)\^(.+)", word):
            return math.pow(float(power[1]), float(power[2]))
        return int(word) if word.isdigit() else float(word)
    except ValueError, OverflowError:
        return {"true": True, "false": False, "none": None}.get(word.lower(), word)


def _class_weight(texts: Sequence[str]) -> dict[str, Any] | str | None:
    """Return "balanced", or the weight of each label as it was typed."""
    text = ",".join(texts)
    if text in ("", "balanced"):
        return text or None
    pairs = list(re.finditer(r"(.+?)=([^,=]+)(?:,|$)", text))
    if not pairs or pairs[-1].end() < len(text):
        raise ValueError(f"--class-weight {text}: give LABEL=WEIGHT for some classes, or balanced")
    return {pair[1].strip(): _value(pair[2]) for pair in pairs}


def _check_outputs(outputs: Sequence[Path | None], inputs: Sequence[Path | None]) -> None:
    """Refuse, before any work, an output that cannot be written or would replace another file."""
    taken = [path for path in inputs if path]
    for path in filter(None, outputs):
        for other in taken:
            linked = path.exists() and other.exists() and path.samefile(other)
            if linked or path.resolve() == other.resolve():
                raise ValueError(f"{path}: this output would overwrite {other}; name another file")
        folder = path.resolve().parent
        streamed = path.exists() and not path.is_file()
        if not streamed and not (folder.is_dir() and os.access(folder, os.W_OK)):
            raise ValueError(f"{path}: the folder {folder} does not exist or cannot be written")
        taken.append(path)
