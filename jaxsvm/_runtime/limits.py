"""The cores and the memory that this process may use, within the limits of its container."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import cache
from pathlib import Path

import psutil

ROOT = Path("/")


def cores() -> int:
    """Return the number of cores that the process may run on, or its CPU quota if that is less."""
    visible = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    quotas = [*_limits("cpu", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([visible or 1, *(math.ceil(quota / period) for quota, period in quotas)])


def memory() -> int:
    """Return the bytes of the machine, or what a container or `ulimit` leaves if that is less."""
    return min([_physical_memory(), *_left_by_ulimit()])


@cache
def _physical_memory() -> int:
    limits = [*_limits("memory", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([psutil.virtual_memory().total, *(limit for (limit,) in limits)])


def _left_by_ulimit() -> Iterator[int]:
    """Yield the bytes that `ulimit -v` and `ulimit -d` leave, on systems that enforce them.

    They count all that is mapped, of which libraries and threads alone take over a gigabyte.
    """
    if not hasattr(psutil, "RLIMIT_AS"):
        return
    process = psutil.Process()
    for resource, usage in (psutil.RLIMIT_AS, "vms"), (psutil.RLIMIT_DATA, "data"):
        limit, _ = process.rlimit(resource)
        if limit != psutil.RLIM_INFINITY:
            yield max(limit - getattr(process.memory_info(), usage), 1)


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
