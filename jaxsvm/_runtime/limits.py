"""The cores and the memory that this process may use, within the limits of its container."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

ROOT = Path("/")
ASSUMED_MEMORY = 16e9
"""The bytes of a machine that does not say how many it has."""


def cores() -> int:
    """Return the number of cores that the process may run on, or its CPU quota if that is less."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [*_limits("cpu", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([visible or 1, *(math.ceil(quota / period) for quota, period in quotas)])


@cache
def memory() -> float:
    """Return the bytes of the machine, or the process's limit if that is less."""
    posix = os.name == "posix"
    whole = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if posix else ASSUMED_MEMORY
    limits = [*_limits("memory", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([whole, *(limit for (limit,) in limits)])


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """Yield the numbers in these files, for each control group that sets a limit in them."""
    for group in _groups(controller):
        with suppress(OSError, ValueError):  # no limit is no file, "max" or −1
            numbers = [int(word) for name in names for word in (group / name).read_text().split()]
            if min(numbers) > 0:
                yield numbers


def _groups(controller: str) -> Iterator[Path]:
    """Yield the process's control group and those above it, for cgroups v1 and v2."""
    with suppress(OSError):
        for line in (ROOT / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                mount, own = ROOT / "sys/fs/cgroup" / controllers, Path(path.lstrip("/"))
                yield from (mount / group for group in (own, *own.parents))
