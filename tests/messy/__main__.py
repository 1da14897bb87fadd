"""Check a range of seeds that are not in the log yet, then summarise the log.

The log has a line of JSON for each seed. Times are CPU seconds.
"""

import argparse
import collections
import itertools
import json
import time
from pathlib import Path

from .problems import recipe_of
from .trials import SLOWER, records


def main():
    parser = argparse.ArgumentParser("python -m tests.messy", description=__doc__)
    parser.add_argument("log", type=Path)
    parser.add_argument("first", type=int, nargs="?", default=0)
    parser.add_argument("stop", type=int, nargs="?", default=0)
    parser.add_argument("--race", action="store_true", help="time scikit-learn too")
    parser.add_argument("--limit", type=float, default=60, help="seconds that count as a hang")
    parser.add_argument("--pause", type=float, default=float("inf"), help="seconds to stop after")
    options = parser.parse_args()
    options.log.touch()
    seeds = set(range(options.first, options.stop)) - {one["seed"] for one in read(options.log)}
    deadline = time.monotonic() + options.pause
    in_order = sorted(seeds, key=lambda seed: (recipe_of(seed), seed))  # programs stay in memory
    in_time = itertools.takewhile(lambda _: time.monotonic() < deadline, in_order)
    for record in records(in_time, options.race, options.limit):
        with options.log.open("a") as log:
            print(json.dumps(record, ensure_ascii=False), file=log)
    summarise(read(options.log))


def read(log):
    return sorted(map(json.loads, log.read_text().splitlines()), key=lambda one: one["seed"])


def summarise(log):
    """Print the verdicts of each path and of all problems, then the seeds that need a look."""
    counts = collections.defaultdict(collections.Counter)
    for one in log:
        for path in [*one["paths"], "all"]:
            counts[path][one["verdict"]] += 1
    for path, verdicts in sorted(counts.items()):
        print(f"{path:62}", ", ".join(f"{n} {name}" for name, n in verdicts.most_common()))
    for one in log:
        if one["verdict"] != "proven":
            print(one)
    slow = [one for one in log if "peer" in one]
    print(f"{len(slow)} took over {SLOWER} times as long as scikit-learn")
    for one in slow:
        print(
            "seed {seed} ({recipe}, {traits}): {seconds:.3f} s, {peer} {peer seconds:.3f} s".format(
                **one
            )
        )


if __name__ == "__main__":
    main()
