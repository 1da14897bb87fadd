"""Files that are whole or absent, and arrays in safetensors files with a checksum."""

import hashlib
import json
import os
import secrets
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import safetensors.numpy

FilePath = str | os.PathLike[str]
Arrays = dict[str, np.ndarray]


def write_whole(path: FilePath, content: bytes) -> None:
    """Write a file, so that a failure or a kill leaves the old one as it was."""
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device is not replaced
        Path(path).write_bytes(content)
        return
    final = Path(path).resolve()
    draft = final.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        with open(draft, "xb") as file:
            if final.exists():
                shutil.copymode(final, draft)
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, final)
    except OSError as error:
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def write_arrays(
    path: FilePath, kind: str, version: int, arrays: Mapping[str, Any], facts: Any
) -> None:
    """Write arrays, and facts that JSON can hold, as one safetensors file."""
    arrays = {name: _plain(array) for name, array in arrays.items()}
    metadata = {"format": kind, "version": str(version), "facts": json.dumps(facts)}
    metadata["sha256"] = _checksum(metadata["facts"], arrays)
    write_whole(path, safetensors.numpy.save(arrays, metadata))


def read_arrays(path: FilePath, kind: str, version: int) -> tuple[Arrays, Any]:
    """Return what `write_arrays` wrote, or raise a `ValueError` that says what is wrong."""
    open(path, "rb").close()  # for Python's own errors, which name the file
    try:
        with safetensors.safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != kind:
                raise ValueError(f"{path} is a safetensors file, but not a {kind}")
            if metadata.get("version") not in [str(known) for known in range(1, version + 1)]:
                raise ValueError(
                    f"{path} has format version {metadata.get('version')}, and this jaxsvm reads "
                    f"up to version {version}: upgrade jaxsvm"
                )
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except (safetensors.SafetensorError, TypeError) as error:
        raise ValueError(f"{path} is cut short, or is not a {kind} ({error})") from None
    if metadata.get("sha256") != _checksum(metadata.get("facts", ""), arrays):
        raise ValueError(f"{path} is damaged: its content does not match its checksum")
    return arrays, json.loads(metadata["facts"])


def _plain(array: Any) -> np.ndarray:
    """Return an array in the file's own layout, as safetensors ignores strides."""
    array = np.asarray(array)
    return np.asarray(array, array.dtype.newbyteorder("<"), order="C")


def _checksum(facts: str, arrays: Mapping[str, np.ndarray]) -> str:
    digest = hashlib.sha256(facts.encode())
    for name, array in sorted(arrays.items()):
        digest.update(json.dumps([name, array.dtype.name, array.shape]).encode())
        digest.update(array.reshape(-1).view(np.uint8).data)
    return digest.hexdigest()
