"""The `jaxsvm` command: its options and messages. `jobs` does the work, and alone loads JAX."""

import os
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

_INPUT = click.Path(exists=True, dir_okay=False, path_type=Path)
_OUTPUT = click.Path(dir_okay=False, writable=True, readable=False, path_type=Path)
_LOSSES = "hinge squared_hinge epsilon_insensitive squared_epsilon_insensitive one_class".split()  # noqa: SIM905

_target = click.option("--target", "-t", metavar="COLUMN", help="The CSV column with the labels.")
_decimal = click.option(
    "--decimal", type=click.Choice([".", ","]), default=".", help="A CSV's decimal mark."
)
_index_base = click.option(
    "--index-base", "base", type=click.IntRange(0, 1), help="A LIBSVM file's first index."
)


class _OneLineErrors(click.Group):
    """Shows bad input and warnings as one line each."""

    def invoke(self, ctx: click.Context) -> Any:
        def show(message: Any, *where: Any, **more: Any) -> None:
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

    Data is LIBSVM text, CSV with a header (both also as .gz or .bz2), or .npz with arrays X and y.
    """


@command.command()
@click.argument("train", type=_INPUT)
@click.option("--model", "-m", type=_OUTPUT, help="Write the best model to this file.")
@click.option("--results", type=_OUTPUT, help="Write the table of results as CSV.")
@click.option("--plot", type=_OUTPUT, help="Draw the scores: .png, .svg or .pdf.")
@click.option("--scale", is_flag=True, help="Scale each feature by its range in TRAIN.")
@click.option(
    "--kernel", type=click.Choice(["rbf", "linear", "poly"]), default="rbf", show_default=True
)
@click.option("--loss", type=click.Choice(_LOSSES), default="hinge", show_default=True)
@click.option("-C", "C", metavar="VALUES", help="The values of C to try, such as 0.1,1,10.")
@click.option("--gamma", metavar="VALUES", help="The values of gamma to try.")
@click.option(
    "--set",
    "others",
    metavar="KEY=VALUES",
    multiple=True,
    help="Any other keyword of jaxsvm.fit, such as degree=2,3 or class_weight=balanced.",
)
@click.option("--cv", type=click.IntRange(2), help="The number of folds.  [default: 5]")
@click.option("--validation", type=_INPUT, help="Score on this file, in place of folds.")
@click.option("--scoring", metavar="NAME", help="Such as f1 or roc_auc.  [default: accuracy or r2]")
@click.option(
    "--checkpoint",
    type=click.Path(file_okay=False, path_type=Path),
    help="Record finished points here, so that the same command resumes.",
)
@_target
@click.option("--ignore", metavar="COLUMN", multiple=True, help="A CSV column that is no feature.")
@_decimal
@_index_base
@click.option("--progress/--no-progress", default=None, help="By default, shown in a terminal.")
def search(C: str | None, gamma: str | None, others: Sequence[str], **options: Any) -> None:
    """Find the best settings for TRAIN by cross-validation.

    A grid of one point is a plain fit.
    """
    texts = {key: text for key, text in [("C", C), ("gamma", gamma)] if text is not None}
    for key, equals, text in (other.partition("=") for other in others):
        if not equals or key in texts or key in options:
            raise ValueError(f"--set {key}: give KEY=VALUES, once, for a key with no option")
        texts[key] = text
    values = {key: [_value(word) for word in text.split(",")] for key, text in texts.items()}
    _check_outputs(
        [options[name] for name in ("model", "results", "plot")],
        [options["train"], options["validation"]],
    )
    from jaxsvm import jobs

    jobs.search(values=values, **options)


@command.command()
@click.argument("model", type=_INPUT)
@click.argument("data", type=_INPUT)
@click.option("--output", "-o", type=_OUTPUT, help="Write the predictions here, not to the screen.")
@click.option("--scoring", metavar="NAME", help="Such as f1 or roc_auc.  [default: accuracy or r2]")
@_target
@_decimal
@_index_base
def predict(**options: Any) -> None:
    """Write MODEL's prediction for each row of DATA.

    Where DATA has labels, the score is reported too.
    """
    _check_outputs([options["output"]], [options["model"], options["data"]])
    from jaxsvm import jobs

    jobs.predict(**options)


@command.command()
def demo() -> None:
    """Run a grid search on scikit-learn's handwritten digits."""
    from jaxsvm import jobs

    jobs.demo()


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the command, with compiled programs kept on disk for the next run."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache / "jaxsvm" / "compiled"))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    command(arguments)


def _value(word: str) -> Any:
    word = word.strip()
    try:
        return int(word) if word.isdigit() else float(word)
    except ValueError:
        return {"true": True, "false": False, "none": None}.get(word.lower(), word)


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
