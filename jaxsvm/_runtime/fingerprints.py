"""A digest of all that an executable depends on, found without tracing its function."""

import dataclasses
import hashlib
import inspect
import os
import platform
import sys
from functools import cache, partial
from itertools import takewhile
from operator import attrgetter
from pathlib import Path
from types import FunctionType
from typing import Any

import jax
import jaxlib
import numpy as np

from jaxsvm._runtime import limits

PACKAGE = Path(__file__).parents[1]
CPU_FACTS = "vendor_id", "model", "flags", "CPU implementer", "CPU part", "Features"


class _Foreign(Exception):
    """A value, such as a user's function, whose meaning the package's source does not fix."""


def fingerprint(description: Any, device: Any) -> str | None:
    """Return the key of a program on a device, or None if anything in it is foreign."""
    try:
        program = _spelt(description)
    except _Foreign:
        return None
    settings = sorted(item for item in jax.config.values.items() if "cache" not in item[0])
    hardware = device.platform, device.id, device.device_kind, device.client.platform_version
    text = repr((_SOURCE, _machine(), os.environ.get("XLA_FLAGS"), settings, hardware, program))
    return hashlib.sha256(text.encode()).hexdigest() if _SOURCE else None


def source_is_unchanged() -> bool:
    """Say whether the files are still those that this process began with."""
    return _source() == _SOURCE


def _source() -> list[bytes]:
    return [hashlib.sha256(path.read_bytes()).digest() for path in sorted(PACKAGE.rglob("*.py"))]


_SOURCE = _source()


@cache
def _machine() -> tuple[Any, ...]:
    versions = sys.version, jax.__version__, jaxlib.__version__, np.__version__
    try:
        with open("/proc/cpuinfo") as file:
            cpu = [line for line in takewhile(str.strip, file) if line.startswith(CPU_FACTS)]
    except OSError:
        cpu = []
    return versions, platform.machine(), cpu or platform.node(), limits.cores()


def _spelt(value: Any) -> Any:
    """Return a value as nested lists of text, the same in every process."""
    match value:
        case None | bool() | int() | float() | str() | np.generic() | np.dtype():
            return repr(value)
        case tuple() | list():
            return [_spelt(type(value)), *map(_spelt, value)]
        case dict():
            return ["dict", *map(_spelt, value.items())]
        case jax.tree_util.PyTreeDef():
            return ["tree", _spelt(value.node_data()), *map(_spelt, value.children())]
        case partial():
            return ["partial", *map(_spelt, (value.func, value.args, value.keywords))]
        case type() if _home(value) in ("builtins", "jax", "jaxsvm"):
            return [value.__module__, value.__qualname__]
        case FunctionType() if _home(value) == "jaxsvm" and _is_global(value):
            return [value.__module__, value.__qualname__, value.__code__.co_firstlineno]
        case _ if dataclasses.is_dataclass(value) and _home(type(value)) == "jaxsvm":
            return [_spelt(type(value)), _spelt(vars(value))]
    raise _Foreign


def _home(value: Any) -> str:
    return str(value.__module__).partition(".")[0]


def _is_global(function: FunctionType) -> bool:
    """Say whether a function is the one that its module defines, and no closure or wrapper."""
    if function.__qualname__ == "<lambda>":
        return not hasattr(function, "__wrapped__")
    try:
        named = attrgetter(function.__qualname__)(sys.modules[function.__module__])
    except AttributeError:
        return False
    return inspect.unwrap(named, stop=lambda link: link is function) is function
