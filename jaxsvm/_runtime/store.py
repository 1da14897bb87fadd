"""Executables on disk, so that a machine compiles each program once.

Loading an entry runs code. So only the user's own private files are read, and each must match its
checksum. Whatever goes wrong here costs a compile, and nothing more.
"""

import hashlib
import os
import pickle
import tempfile
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.stages import Compiled, Lowered

from jaxsvm._runtime.fingerprints import source_is_unchanged
from jaxsvm._runtime.loops import check_marks

MOST_BYTES = 2**29
SUFFIX = ".program"
CHECKSUM_BYTES = 32


def entry(key: str) -> Path | None:
    """Return the path for a key, or None if there is no private folder to keep it in."""
    with suppress(OSError, RuntimeError):  # the latter for a user without a home
        folder = _folder()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if _own(status := folder.stat()):
            if not _private(status):
                folder.chmod(0o700)
            return folder / (key + SUFFIX)
    return None


def load(path: Path, device: Any) -> Compiled | None:
    """Return the executable in an entry, or None unless that is whole and the user's own."""
    with suppress(Exception), path.open("rb") as file:
        checksum, content = file.read(CHECKSUM_BYTES), file.read()
        if _private(os.fstat(file.fileno())) and checksum == _checksum(path, content):
            if b"lapack_" in content:
                _link_lapack()
            with suppress(OSError):
                os.utime(path)  # pruning spares what was used last
            serialized, in_tree, out_tree = pickle.loads(content)
            return deserialize_and_load(serialized, in_tree, out_tree, device.client, [device])
    return None


def compile_into(path: Path, lowered: Lowered) -> Compiled:
    """Compile a program that JAX has not seen in this process, and keep it if that can be done."""
    _thread.reloaded = False
    executable = check_marks(lowered.compile())
    if not _thread.reloaded and source_is_unchanged():
        with suppress(Exception):  # a full disk, or a backend that cannot serialise
            _write(path, pickle.dumps(serialize(executable)))
            _prune(path.parent)
    return executable


def _folder() -> Path:
    named = jax.config.values["jax_compilation_cache_dir"]
    if named and "://" not in named:
        return Path(named) / "jaxsvm"
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "jaxsvm" / "compiled"


def _own(status: os.stat_result) -> bool:
    return os.name != "posix" or status.st_uid == os.geteuid()


def _private(status: os.stat_result) -> bool:
    return os.name != "posix" or (_own(status) and not status.st_mode & 0o077)


def _checksum(path: Path, content: bytes) -> bytes:
    """Cover the name too, so that no entry passes for another."""
    return hashlib.sha256(path.name.encode() + content).digest()


def _write(path: Path, content: bytes) -> None:
    """Write an entry whole or not at all. A draft that is left behind is pruned in its turn."""
    descriptor, draft = tempfile.mkstemp(SUFFIX, "draft-", path.parent)
    with open(descriptor, "wb") as file:
        file.write(_checksum(path, content) + content)
    os.replace(draft, path)


def _prune(folder: Path) -> None:
    """Delete the entries that were used longest ago, until the rest fit."""
    entries = {path: path.stat() for path in folder.glob("*" + SUFFIX)}
    excess = sum(status.st_size for status in entries.values()) - MOST_BYTES
    for path in sorted(entries, key=lambda path: entries[path].st_mtime):
        if excess <= 0:
            break
        path.unlink(missing_ok=True)
        excess -= entries[path].st_size


@cache
def _link_lapack() -> None:
    """JAX finds LAPACK when it first lowers a call to it. Until then a loaded call segfaults."""
    factorise = jax.jit(lambda matrix: jax.lax.linalg.cholesky(matrix, symmetrize_input=False))
    factorise.trace(np.eye(2, dtype=np.float32)).lower(lowering_platforms=("cpu",))


def _note_reload(event: str, **details: Any) -> None:
    """An executable out of JAX's own cache serialises without its machine code."""
    if event == "/jax/compilation_cache/cache_hits":
        _thread.reloaded = True


_thread = threading.local()
jax.monitoring.register_event_listener(_note_reload)
