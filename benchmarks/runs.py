"""What the table and the sweep share: their options, the order of runs, and the file of records."""

import argparse
import json
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from importlib.metadata import distributions
from pathlib import Path

from benchmarks import manual, report
from benchmarks.libraries import PACKAGES
from benchmarks.measure import Record, measure
from benchmarks.workloads import Workload


def parser(
    module: str, about: str | None, names: str, results: Path, limit: float
) -> argparse.ArgumentParser:
    """Return the common options. `results` is the file that the manual is written from."""
    parser = argparse.ArgumentParser(prog=f"python -m {module}", description=about)
    add = parser.add_argument
    add("names", nargs="*", metavar="ROW", help=f"of {names}")
    add("--only", nargs="+", metavar="LIBRARY", help="jaxsvm, peers, or the names of some peers")
    add("--all-peers", action="store_true", help="time every peer, not only the one to beat")
    add("--limit", type=float, default=limit, help=f"seconds for a peer's call (default {limit})")
    add("--rows", type=int, help="use only so many rows and parts, to try the harness")
    add("--results", type=Path, default=results, metavar="FILE")
    add("--table", action="store_true", help="run nothing, and write the records into the manual")
    return parser


def collect(
    parser: argparse.ArgumentParser,
    workloads: Mapping[str, Workload],
    default: Iterable[str],
    own_limit: float = 0,
) -> tuple[list[Record], dict[str, Workload]]:
    """Run the rows that the command line names, or else `default`. Return the records and rows.

    `own_limit`, if not 0, is the most seconds that a call of jaxsvm may take.
    """
    options = parser.parse_args()
    if unknown := [name for name in options.names if not _matching([name], workloads)]:
        parser.error(f"no row is named {unknown[0]}")
    libraries = {"jaxsvm", "peers"}.union(*(work.all_peers for work in workloads.values()))
    if not libraries.issuperset(options.only or []):
        parser.error(f"--only takes {', '.join(sorted(libraries))}")

    chosen, path = _matching(options.names, workloads), options.results
    published = path == parser.get_default("results")
    if options.rows and published:
        parser.error("--rows is for trials: name a scratch file with --results")
    names = [] if options.table else chosen or list(default)
    if any(workloads[name].gpu for name in names) and not options.rows and not _has_gpu():
        parser.error("the H100 rows need a GPU, and JAX finds none")
    for name in names:
        request = {"row": name, "rows": options.rows, "limit": own_limit}
        if not options.only or "jaxsvm" in options.only:
            _run(request | {"library": "jaxsvm"}, path)
        for peer in _peers(workloads[name], options):
            record = _run(request | {"library": peer, "limit": options.limit}, path)
            if "problem" in record and not report.bound(record, report.read(path)):
                _run(request | {"library": "reference", "problem": record["problem"]}, path)
    if options.table and published:
        manual.write()
    return report.read(path), {name: workloads[name] for name in chosen or default}


def _matching(names: list[str], workloads: Mapping[str, Workload]) -> list[str]:
    """Return the rows that these names stand for, in their order."""
    rows = (
        row
        for name in names
        for row, work in workloads.items()
        if name in (row, row.partition("-")[0], work.predicts)
    )
    return list(dict.fromkeys(rows))


def _peers(work: Workload, options: argparse.Namespace) -> Iterator[str]:
    """Yield the peers that were asked for and are installed."""
    only = options.only or ["peers"]
    for peer in work.all_peers:
        if peer in only or ("peers" in only and (options.all_peers or peer in work.peers)):
            if any(distributions(name=PACKAGES[peer])):
                yield peer
            else:
                print(f"{peer} is skipped: {PACKAGES[peer]} is not installed", file=sys.stderr)


def _has_gpu() -> bool:
    """Ask in another process, so that this one holds none of its memory."""
    question = "import jax; raise SystemExit(jax.default_backend() != 'gpu')"
    return subprocess.run([sys.executable, "-c", question]).returncode == 0


def _run(request: Record, path: Path) -> Record:
    """Measure, and replace the earlier record of the same thing."""
    start = time.perf_counter()
    record, keys = measure(request), request.keys() - {"limit", "rows"}
    records = [old for old in report.read(path) if any(old.get(key) != record[key] for key in keys)]
    path.write_text("[\n" + ",\n".join(map(json.dumps, [*records, record])) + "\n]\n")
    spent = f"(took {time.perf_counter() - start:.0f} s)"
    print(request["row"], request["library"], report.summary(record), spent, file=sys.stderr)
    return record
