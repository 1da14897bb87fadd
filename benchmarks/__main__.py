"""Time jaxsvm beside its peers, and print the table of all results on record."""

import argparse
import json
import sys
from pathlib import Path

from benchmarks import report
from benchmarks.measure import Record, measure
from benchmarks.workloads import CPU, WORKLOADS


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="ROW", help=f"of {', '.join(WORKLOADS)}; or L5, P1 or H100")
    add("--only", nargs="+", metavar="LIBRARY", help="jaxsvm, peers, or the names of some peers")
    add("--limit", type=float, default=60, help="seconds for one call of a peer (default 60)")
    add("--rows", type=int, help="use only so many rows, to try the harness")
    add("--results", type=Path, default=Path(__file__).with_name("results.json"), metavar="FILE")
    add("--table", action="store_true", help="run nothing, and report what is on record")
    add("--plot", type=Path, metavar="FILE", help="draw the ratios as PNG or SVG")
    options = parser.parse_args()
    if unknown := [name for name in options.names if not _matching([name])]:
        parser.error(f"no row is named {unknown[0]}")
    libraries = {"jaxsvm", "peers"}.union(*(work.peers for work in WORKLOADS.values()))
    if not libraries.issuperset(options.only or []):
        parser.error(f"--only takes {', '.join(sorted(libraries))}")

    chosen, only = _matching(options.names), options.only or ["jaxsvm", "peers"]
    for name in [] if options.table else chosen or CPU:
        request = {"row": name, "rows": options.rows, "limit": 0}
        if "jaxsvm" in only:
            _run(request | {"library": "jaxsvm"}, options.results)
        for peer in WORKLOADS[name].peers:
            if "peers" in only or peer in only:
                record = _run(request | {"library": peer, "limit": options.limit}, options.results)
                if "problem" in record and not report.bound(record, _read(options.results)):
                    problem = {"library": "reference", "problem": record["problem"]}
                    _run(request | problem, options.results)
    records = [
        record for record in _read(options.results) if record["row"] in (chosen or WORKLOADS)
    ]
    print(report.table(records))
    if options.plot:
        report.plot(records, options.plot)


def _matching(names: list[str]) -> list[str]:
    return [
        name
        for name, work in WORKLOADS.items()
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


if __name__ == "__main__":
    main()
