"""CIFAR-10, by Alex Krizhevsky, Vinod Nair and Geoffrey Hinton."""

import hashlib
import os
import shutil
import tarfile
import tempfile
import urllib.request
import zipfile
import zlib
from pathlib import Path
from typing import NamedTuple

import numpy as np

CIFAR10_URL = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
CIFAR10_SHA256 = "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd"
CIFAR10_CLASSES = (
    *("airplane", "automobile", "bird", "cat", "deer"),
    *("dog", "frog", "horse", "ship", "truck"),
)
"""The name of each class number."""


class Images(NamedTuple):
    """Images of shape (rows, 32, 32, 3) and class numbers of shape (rows,), all uint8.

    Example:
        >>> x, y = np.zeros((2, 32, 32, 3), np.uint8), np.array([3, 5], np.uint8)
        >>> [CIFAR10_CLASSES[number] for number in Images(x, y, x, y).y_test]
        ['cat', 'dog']
    """

    x_train: np.ndarray
    y_train: np.ndarray
    x_test: np.ndarray
    y_test: np.ndarray


def data_folder() -> Path:
    """Return the folder for data sets: `$JAXSVM_DATA`, or else `~/.cache/jaxsvm`.

    Example:
        >>> from unittest import mock
        >>> with mock.patch.dict(os.environ, JAXSVM_DATA="/data"):
        ...     data_folder().as_posix()
        '/data'
    """
    return Path(os.environ.get("JAXSVM_DATA") or "~/.cache/jaxsvm").expanduser()


def cifar10(folder: str | os.PathLike[str] | None = None, *, download: bool = True) -> Images:
    """Return the 50,000 training and 10,000 test images of CIFAR-10, in their original order.

    Args:
        folder: Holds the official `cifar-10-binary.tar.gz`, or `cifar10.npz` with the four arrays
            of `Images`. By default, `data_folder()`.
        download: Whether to fetch the archive (170 MB) into a folder that holds neither.

    Raises:
        FileNotFoundError: If the data is missing and `download` is false.
        ValueError: If the archive fails its checksum, or a file is damaged.

    Example:
        With two blank images in place of the real ones:

        >>> x, y = np.zeros((2, 32, 32, 3), np.uint8), np.array([3, 5], np.uint8)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     np.savez(f"{folder}/cifar10.npz", x_train=x, y_train=y, x_test=x, y_test=y)
        ...     cifar10(folder, download=False).x_train.shape
        (2, 32, 32, 3)
    """
    folder = data_folder() if folder is None else Path(folder).expanduser()
    arrays, archive = folder / "cifar10.npz", folder / "cifar-10-binary.tar.gz"
    if arrays.exists():
        return _read_arrays(arrays)
    if archive.exists():
        _verify(archive, f"{archive} is damaged or another file: delete it to download it again")
    elif download:
        _download(archive)
    else:
        raise FileNotFoundError(f"{folder} holds neither {archive.name} nor {arrays.name}")
    return _read_archive(archive)


def _download(archive: Path) -> None:
    """Fetch the archive, which gets its name only once it is whole and verified."""
    archive.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
        partial = Path(scratch, archive.name)
        with urllib.request.urlopen(CIFAR10_URL, timeout=60) as source, partial.open("wb") as file:
            shutil.copyfileobj(source, file)
        _verify(partial, f"the download from {CIFAR10_URL} was cut short or altered")
        partial.replace(archive)


def _verify(path: Path, complaint: str) -> None:
    with path.open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() != CIFAR10_SHA256:
            raise ValueError(f"wrong checksum: {complaint}")


def _read_archive(path: Path) -> Images:
    """Read the batches in memory. A record is a label, then the red, green and blue planes."""
    batches = {}
    with tarfile.open(path) as archive:
        for member in archive:
            if member.name.endswith(".bin") and (file := archive.extractfile(member)):
                batches[Path(member.name).stem] = np.frombuffer(file.read(), np.uint8)

    def split(*names: str) -> tuple[np.ndarray, np.ndarray]:
        records = np.concatenate([batches[name] for name in names]).reshape(-1, 1 + 3 * 32 * 32)
        planes = records[:, 1:].reshape(-1, 3, 32, 32)
        return planes.transpose(0, 2, 3, 1).copy(), records[:, 0].copy()

    return Images(*split(*(f"data_batch_{i}" for i in range(1, 6))), *split("test_batch"))


def _read_arrays(path: Path) -> Images:
    try:
        with path.open("rb") as file, np.lib.npyio.NpzFile(file) as arrays:
            images = Images(*(arrays[name] for name in Images._fields))
    except (EOFError, KeyError, ValueError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"{path} does not hold the arrays {Images._fields}: {error}") from error
    for x, y in (images[:2], images[2:]):
        if y.ndim != 1 or x.shape != (len(y), 32, 32, 3):
            raise ValueError(
                f"{path} holds images {x.shape} and labels {y.shape}, "
                "not (rows, 32, 32, 3) and (rows,)"
            )
    return images
