"""One measurement, in new processes so that it starts afresh and can be cut short."""

import contextlib
import json
import os
import platform
import re
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any, Literal
from unittest import mock

import numpy as np
import psutil
from sklearn.model_selection import ParameterGrid

from benchmarks import jobs, libraries, objectives
from benchmarks.cases import CASES
from benchmarks.data import Split
from benchmarks.workloads import WORKLOADS, Workload

Record = dict[str, Any]
Role = Literal["cold", "filling", "timed"]
"""What a process is for: a call with an empty store of programs, one on other data that fills a
store, or the calls that follow that."""
SHORT = 2.0
"""A call under so many seconds is repeated three times, and the median counts."""
LONG = 8.0
"""A peer's first call of over so many seconds stands for the warm one too.
So does one of jaxsvm that is twice as long, which counts the loading of its programs against it."""


def measure(request: Record) -> Record:
    """Return the record for a request: row, library, rows, limit, and a reference's problem."""
    with tempfile.TemporaryDirectory() as folder:
        if request["library"] != "jaxsvm":
            return _in_new_process(request, folder, "timed")
        cold = _in_new_process(request, folder, "cold")
    if cold["failed"] or "first" not in cold:
        return cold | {"first": None}
    with tempfile.TemporaryDirectory() as folder:
        if _in_new_process(request, folder, "filling")["failed"]:
            return cold | {"first": None, "failed": True}
        record = _in_new_process(request, folder, "timed") | {"cold": cold["first"]}
    if "prediction" in record and "prediction" in cold:
        record["prediction"]["cold"] = cold["prediction"].get("first")
    return record


def _workload(request: Record) -> Workload:
    work = (WORKLOADS | CASES)[request["row"]]
    return replace(work, parts=min(work.parts, request["rows"] or work.parts))


def _in_new_process(request: Record, folder: str, role: Role) -> Record:
    """Run a request with its temporary files and its store of programs in a folder."""
    environment = os.environ | {
        "TMPDIR": folder,  # so that a run that is cut short leaves no files
        "XDG_CACHE_HOME": folder,
        "JAX_ENABLE_COMPILATION_CACHE": "true",
        "PYTHONWARNINGS": "ignore",
    }
    environment.pop("JAX_COMPILATION_CACHE_DIR", None)  # it would turn on JAX's own cache too
    if not _workload(request).gpu:
        environment["JAX_PLATFORMS"] = "cpu"
    notes, memory = Path(folder, "notes"), []
    notes.write_text("")
    command = [sys.executable, "-m", __name__, json.dumps([request, role]), str(notes)]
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


def _notes(request: Record, role: Role) -> Iterator[Record]:
    """Yield figures as soon as they are known, since the limit may strike at any call.

    Only the timed process repeats a call, and judges its result.
    """
    work, library, limit = _workload(request), request["library"], request["limit"]
    split, peer = work.load().first(request["rows"]), library != "jaxsvm"
    timed, split = role == "timed", split.earlier() if role == "filling" else split
    work, split, copies = _peer_share(work, split) if peer else (work, split, 1)
    if library == "reference":
        yield {"bound": _clock(lambda: objectives.reference(request["problem"], split), limit)[1]}
        return
    yield _machine(library, work)
    job, one_fold = _job(library, work, split), peer and work.sampled
    yield {
        "sampled": one_fold or copies > 1,
        # A fold that is cut short may have kept just one core busy.
        "over": limit * copies * (work.folds / libraries.CORES if one_fold else 1),
        "held": _resident(psutil.Process()),
        "start": time.time(),
    }
    first, describe = _clock(job, limit)
    once = not timed or one_fold or (peer and work.steps) or first > (LONG if peer else 2 * LONG)
    warm = first if once else _warm(job)
    yield {"end": time.time(), "held_after": _resident(psutil.Process())}
    start_up, fitted = 0 if work.whole_process and peer else first - warm, describe()
    warm = copies * fitted.figures.pop("warm", warm)
    yield fitted.figures | {"first": start_up + warm, "warm": warm, "over": None}
    if timed:
        yield objectives.evaluate(fitted, split)
        yield {} if peer else _own_figures(work, split, warm)
    tested = split.X_test is not None and timed and not (peer and work.sampled_class is not None)
    if fitted.predict and (work.predicts or tested):
        rows = split.X[:1] if split.X_test is None else split.X_test
        yield {"prediction": {"over": limit}}
        first, predicted = _clock(lambda: fitted.predict(rows), limit)
        if tested:
            yield {"score": np.mean(predicted == split.y_test)}
        again = work.predicts and timed and not (peer and first > LONG)
        warm = _warm(lambda: fitted.predict(rows)) if again else first
        yield {"prediction": {"first": first, "warm": warm}}


def _peer_share(work: Workload, split: Split) -> tuple[Workload, Split, float]:
    """Return the share of a job that a peer does, and how many such shares make the whole."""
    if work.steps:
        return work, split, len(ParameterGrid(work.grid))
    if work.sampled_class is not None:
        return work, split.against_the_rest(work.sampled_class), len(np.unique(split.y))
    parts = min(work.peer_parts or work.parts, work.parts)
    return replace(work, parts=parts), split, work.parts / parts


def _job(library: str, work: Workload, split: Split) -> libraries.Job:
    if work.steps:
        from benchmarks import sgd  # no other row should find Optax imported

        return sgd.LIBRARIES[library](work, split)
    if work.through in jobs.JOBS:
        return jobs.JOBS[work.through](library, work, split)
    return libraries.LIBRARIES[library](work, split)


def _machine(library: str, work: Workload) -> Record:
    """Return the hardware and the versions. This starts a GPU, which is no part of any time."""
    processor, package = platform.processor(), libraries.PACKAGES[library]
    if sys.platform == "linux":
        facts = Path("/proc/cpuinfo").read_text()
        named = re.search(r"model name\s*: (.*)", facts)
        processor = named[1] if named else platform.machine()
        processor += " (AVX-512)" if "avx512f" in facts else " (AVX2)" if "avx2" in facts else ""
    versions = {"Python": platform.python_version(), package: version(package)}
    machine = {"processor": processor, "cores": libraries.CORES, "versions": versions}
    if library == "jaxsvm":
        git = subprocess.run(["git", "describe", "--always"], capture_output=True, text=True)
        versions["jaxsvm"], machine["commit"] = version("jaxsvm"), git.stdout.strip()
        if work.gpu:
            import jax

            machine["device"] = jax.device_put(0).block_until_ready().device.device_kind
    return machine


def _own_figures(work: Workload, split: Split, warm: float) -> Record:
    """Return what only jaxsvm is asked: its growth with the rows or shapes, its training rate."""
    figures: Record = {}
    if work.grows:
        tenth = libraries.ours(work, split.first(len(split.y) // 10))
        tenth()
        figures["growth"] = warm / _warm(tenth)
    if work.whole_process and work.parts > 1:
        with mock.patch.dict(os.environ, XDG_CACHE_HOME=tempfile.mkdtemp()):
            figures["one_shape"], _ = _clock(_job("jaxsvm", replace(work, parts=1), split), 0)
    if work.steps:  # the difference from a short run leaves out checking, copying and scoring
        from benchmarks import sgd

        short = sgd.ours(replace(work, steps=work.steps // 10), split)
        short()
        step = (warm - _warm(short)) / (work.steps - work.steps // 10)
        operations = sgd.step_operations(work, split)
        figures |= {"rate": operations / step, "operations": operations * work.steps}
        figures["matmul"] = sgd.matmul_rate()
    return figures


if __name__ == "__main__":
    with open(sys.argv[2], "a", buffering=1) as file:
        for note in _notes(*json.loads(sys.argv[1])):
            print(json.dumps(note, default=float), file=file)
