"""One measurement, in a process of its own so that it starts cold and can be cut short."""

import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import jax
import numpy as np
import psutil
from sklearn.model_selection import ParameterGrid

from benchmarks import libraries, objectives, sgd
from benchmarks.cases import CASES
from benchmarks.data import Split
from benchmarks.workloads import WORKLOADS, Workload

Record = dict[str, Any]
SHORT = 2.0
"""A call under so many seconds is repeated three times, and the median counts."""
LONG = 8.0
"""A peer compiles nothing, so a first call over so many seconds stands for the second too.
So does one of jaxsvm that is eight times as long, which counts its compiling against it."""


def measure(request: Record) -> Record:
    """Return the record for a request: row, library, rows, limit, and a reference's problem."""
    environment = os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false", "PYTHONWARNINGS": "ignore"}
    with tempfile.TemporaryDirectory() as folder:
        notes, memory = Path(folder, "notes"), []
        notes.touch()
        environment["TMPDIR"] = folder  # so that a run that is cut short leaves no files
        command = [sys.executable, "-m", __name__, json.dumps(request), str(notes)]
        process = psutil.Popen(
            command, env=environment, stdout=subprocess.DEVNULL, start_new_session=True
        )
        try:
            while process.poll() is None:
                with contextlib.suppress(psutil.NoSuchProcess):
                    memory.append((time.time(), _resident(process)))
                time.sleep(0.1)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)  # with any workers that it left behind
        record = dict(request)
        for line in notes.read_text().splitlines():
            record |= json.loads(line)
    if "held" in record:
        start, end = record.pop("start"), record.pop("end", np.inf)
        sizes = [size for moment, size in memory if start < moment < end]
        record["memory"] = max(record.pop("held_after", 0), *sizes, 0) - record.pop("held")
    return record | {"failed": process.returncode not in (0, -signal.SIGALRM)}


def _resident(process: psutil.Process) -> int:
    return sum(one.memory_info().rss for one in [process, *process.children(recursive=True)])


def _clock(call: Callable[[], Any], limit: float) -> tuple[float, Any]:
    """Time a call. At the limit, if that is not 0, SIGALRM ends the process even inside C code."""
    signal.setitimer(signal.ITIMER_REAL, limit)
    start = time.perf_counter()
    result = call()
    seconds = time.perf_counter() - start
    signal.setitimer(signal.ITIMER_REAL, 0)
    return seconds, result


def _warm(call: Callable[[], Any]) -> float:
    first, _ = _clock(call, 0)
    repeats = 0 if first > SHORT else 2 if first > 0.01 else 100
    return statistics.median([first, *(_clock(call, 0)[0] for _ in range(repeats))])


def _notes(request: Record) -> Iterator[Record]:
    """Yield figures as soon as they are known, since the limit may strike at any call."""
    work, library, limit = (WORKLOADS | CASES)[request["row"]], request["library"], request["limit"]
    split, peer = work.load().first(request["rows"]), library != "jaxsvm"
    copies, one_class = 1, peer and work.sampled_class is not None
    if peer and work.steps:
        copies = len(ParameterGrid(work.grid))
    elif peer and work.sampled_class is not None:
        copies, split = len(np.unique(split.y)), split.against_the_rest(work.sampled_class)
    if library == "reference":
        yield {"bound": _clock(lambda: objectives.reference(request["problem"], split), limit)[1]}
        return

    prepare = (sgd if work.steps else libraries).LIBRARIES[library]
    job, sampled = prepare(work, split), peer and (work.sampled or copies > 1)
    # A fold that is cut short may have kept just one core busy.
    least = limit * copies * (work.folds / libraries.CORES if peer and work.sampled else 1)
    yield {
        "sampled": sampled,
        "over": least,
        "held": _resident(psutil.Process()),
        "start": time.time(),
    }
    cold, describe = _clock(job, limit)
    warm = cold if sampled or cold > (LONG if peer else 8 * LONG) else _warm(job)
    yield {"end": time.time(), "held_after": _resident(psutil.Process())}
    fitted = describe()
    warm = copies * fitted.figures.pop("warm", warm)
    yield fitted.figures | {"cold": warm if sampled else cold, "warm": warm, "over": None}
    yield objectives.evaluate(fitted, split)
    if not peer:
        yield _own_figures(work, split, warm)
    if work.predicts or (split.X_test is not None and not one_class):
        rows = split.X[:1] if split.X_test is None else split.X_test
        yield {"prediction": {"over": limit}}
        cold, predicted = _clock(lambda: fitted.predict(rows), limit)
        if split.X_test is not None:
            yield {"score": np.mean(predicted == split.y_test)}
        again = work.predicts and not (peer and cold > LONG)
        yield {
            "prediction": {
                "cold": cold,
                "warm": _warm(lambda: fitted.predict(rows)) if again else cold,
            }
        }


def _own_figures(work: Workload, split: Split, warm: float) -> Record:
    """Return what only jaxsvm is asked: its device, its growth with the rows, its training rate."""
    figures: Record = {"device": jax.devices()[0].device_kind, "cores": libraries.CORES}
    if work.grows:
        tenth = libraries.ours(work, split.first(len(split.y) // 10))
        tenth()
        figures["growth"] = warm / _warm(tenth)
    if work.steps:  # the difference from a short run leaves out checking, copying and scoring
        short = sgd.ours(replace(work, steps=work.steps // 10), split)
        short()
        step = (warm - _warm(short)) / (work.steps - work.steps // 10)
        figures |= {"rate": sgd.step_operations(work, split) / step, "matmul": sgd.matmul_rate()}
    return figures


if __name__ == "__main__":
    with open(sys.argv[2], "a", buffering=1) as file:
        for note in _notes(json.loads(sys.argv[1])):
            print(json.dumps(note, default=float), file=file)
