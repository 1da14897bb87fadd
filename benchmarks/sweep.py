"""Time jaxsvm on many shapes of problem beside the fastest peer, and print the worst first."""

from benchmarks import manual, report, runs
from benchmarks.cases import CASES


def main() -> None:
    names = f"{', '.join(CASES)}; or the first word of some, or predict"
    parser = runs.parser("benchmarks.sweep", __doc__, names, manual.SWEEP, limit=20)
    print(report.ranking(*runs.collect(parser, CASES, CASES, own_limit=60)))


if __name__ == "__main__":
    main()
