"""Time jaxsvm beside its peers, and print the table of all results on record."""

from pathlib import Path

from benchmarks import report, runs
from benchmarks.workloads import CPU, WORKLOADS


def main() -> None:
    names = f"{', '.join(WORKLOADS)}; or L5, P1 or H100"
    parser = runs.parser("benchmarks", __doc__, names, "results.json", limit=60)
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the ratios as PNG or SVG")
    records = runs.collect(parser, WORKLOADS, CPU)
    print(report.table(records))
    if path := parser.parse_args().plot:
        report.plot(records, path)


if __name__ == "__main__":
    main()
