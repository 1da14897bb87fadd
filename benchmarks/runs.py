"""What the table and the sweep share: their options, the order of runs, and the file of records."""

import argparse
import json
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path

from benchmarks import report
from benchmarks.measure import Record, measure
from benchmarks.workloads import Workload


def parser(
    module: str, about: str | None, names: str, results: str, limit: float
) -> argparse.ArgumentParser:
    """Return the common options. `results` is the name of a file in this folder."""
    parser = argparse.ArgumentParser(prog=f"python -m {module}", description=about)
    add = parser.add_argument
    add("names", nargs="*", metavar="ROW", help=f"of {names}")
    add("--only", nargs="+", metavar="LIBRARY", help="jaxsvm, peers, or the names of some peers")
    add("--limit", type=float, default=limit, help=f"seconds for a peer's call (default {limit})")
    add("--rows", type=int, help="use only so many rows, to try the harness")
    add("--results", type=Path, default=Path(__file__).with_name(results), metavar="FILE")
    add("--table", action="store_true", help="run nothing, and report what is on record")
    return parser


def collect(
    parser: argparse.ArgumentParser,
    workloads: Mapping[str, Workload],
    default: Iterable[str],
    own_limit: float = 0,
) -> list[Record]:
    """Run the rows that the command line names, or else `default`, and return their records.

    `own_limit`, if not 0, is the most seconds that a call of jaxsvm may take.
    """
    options = parser.parse_args()
    if unknown := [name for name in options.names if not _matching([name], workloads)]:
        parser.error(f"no row is named {unknown[0]}")
    libraries = {"jaxsvm", "peers"}.union(*(work.peers for work in workloads.values()))
    if not libraries.issuperset(options.only or []):
        parser.error(f"--only takes {', '.join(sorted(libraries))}")

    chosen, only = _matching(options.names, workloads), options.only or ["jaxsvm", "peers"]
    for name in [] if options.table else chosen or default:
        request = {"row": name, "rows": options.rows, "limit": own_limit}
        if "jaxsvm" in only:
            _run(request | {"library": "jaxsvm"}, options.results)
        for peer in workloads[name].peers:
            if "peers" in only or peer in only:
                record = _run(request | {"library": peer, "limit": options.limit}, options.results)
                if "problem" in record and not report.bound(record, _read(options.results)):
                    problem = {"library": "reference", "problem": record["problem"]}
                    _run(request | problem, options.results)
    return [record for record in _read(options.results) if record["row"] in (chosen or workloads)]


def _matching(names: list[str], workloads: Mapping[str, Workload]) -> list[str]:
    return [
        name
        for name, work in workloads.items()
        if {name, name.partition("-")[0], work.predicts} & set(names)
    ]


def _read(path: Path) -> list[Record]:
    return json.loads(path.read_text()) if path.exists() else []


def _run(request: Record, path: Path) -> Record:
    """Measure, and replace the earlier record of the same thing."""
    print(request["row"], request["library"], file=sys.stderr)
    record, keys = measure(request), request.keys() - {"limit", "rows"}
    records = [old for old in _read(path) if any(old.get(key) != record[key] for key in keys)]
    path.write_text("[\n" + ",\n".join(map(json.dumps, [*records, record])) + "\n]\n")
    return record
