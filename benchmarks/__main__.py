"""Time jaxsvm beside its peers, and print the table of those rows."""

from benchmarks import manual, report, runs
from benchmarks.workloads import CPU, WORKLOADS


def main() -> None:
    names = f"{', '.join(WORKLOADS)}; or the first word of some, such as F1 or H100; or P1"
    parser = runs.parser("benchmarks", __doc__, names, manual.RESULTS, limit=60)
    print(report.table(*runs.collect(parser, WORKLOADS, CPU)))


if __name__ == "__main__":
    main()
