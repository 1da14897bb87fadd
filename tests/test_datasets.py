import hashlib
import io
import tarfile

import numpy as np
import pytest

from jaxsvm import datasets

ARCHIVE = "cifar-10-binary.tar.gz"
RANDOM = np.random.default_rng(0)
IMAGES = RANDOM.integers(256, size=(12, 32, 32, 3), dtype=np.uint8)
LABELS = RANDOM.integers(10, size=12, dtype=np.uint8)
ARRAYS = {
    "x_train": IMAGES[:10],
    "y_train": LABELS[:10],
    "x_test": IMAGES[10:],
    "y_test": LABELS[10:],
}


@pytest.fixture(autouse=True)
def source(tmp_path, monkeypatch):
    """A small archive in the official layout, which stands in for the real one and its address."""
    records = [
        bytes([label]) + b"".join(image[:, :, colour].tobytes() for colour in range(3))
        for image, label in zip(IMAGES, LABELS, strict=True)
    ]
    files = {f"data_batch_{i + 1}.bin": records[2 * i : 2 * i + 2] for i in (3, 0, 4, 2, 1)}
    files = {"test_batch.bin": records[10:], "readme.html": [b"<html>"], **files}
    path = tmp_path / ARCHIVE
    with tarfile.open(path, "w:gz") as archive:
        for name, parts in files.items():
            member = tarfile.TarInfo(f"cifar-10-batches-bin/{name}")
            member.size = sum(map(len, parts))
            archive.addfile(member, io.BytesIO(b"".join(parts)))
    monkeypatch.setattr(datasets, "CIFAR10_URL", path.as_uri())
    monkeypatch.setattr(datasets, "CIFAR10_SHA256", hashlib.sha256(path.read_bytes()).hexdigest())
    monkeypatch.setenv("JAXSVM_DATA", str(tmp_path / "data"))
    return path


def assert_whole(images):
    for name, expected in ARRAYS.items():
        np.testing.assert_array_equal(getattr(images, name), expected, strict=True)


def test_reads_the_archive_in_a_named_folder(source):
    assert_whole(datasets.cifar10(str(source.parent), download=False))


def test_downloads_once(source, tmp_path):
    assert_whole(datasets.cifar10())
    source.unlink()
    assert_whole(datasets.cifar10())
    assert [path.name for path in (tmp_path / "data").iterdir()] == [ARCHIVE]


def test_a_bad_download_leaves_nothing_behind(source, tmp_path):
    source.write_bytes(source.read_bytes()[:-100])
    with pytest.raises(ValueError, match=r"checksum.*cut short"):
        datasets.cifar10()
    assert not list((tmp_path / "data").iterdir())


def test_a_damaged_archive_is_refused_and_kept(source):
    source.write_bytes(b"other")
    with pytest.raises(ValueError, match=r"checksum.*delete it"):
        datasets.cifar10(source.parent)
    assert source.read_bytes() == b"other"


def test_downloading_can_be_forbidden():
    with pytest.raises(FileNotFoundError, match=ARCHIVE):
        datasets.cifar10(download=False)


def test_the_default_folder_is_in_the_cache(monkeypatch, tmp_path):
    monkeypatch.delenv("JAXSVM_DATA")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert datasets.data_folder() == tmp_path / ".cache" / "jaxsvm"


def test_reads_arrays(source, tmp_path):
    source.unlink()
    np.savez(tmp_path / "cifar10.npz", **ARRAYS)
    assert_whole(datasets.cifar10(tmp_path))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"x_train": IMAGES}, "y_train is not a file"),
        (ARRAYS | {"y_test": LABELS}, r"labels \(12,\)"),
        (ARRAYS | {"y_test": np.array([{}, {}])}, "allow_pickle"),
    ],
)
def test_refuses_other_arrays(tmp_path, arrays, cause):
    np.savez(tmp_path / "cifar10.npz", **arrays)
    with pytest.raises(ValueError, match=cause):
        datasets.cifar10(tmp_path)


def test_refuses_a_file_that_is_no_npz(tmp_path):
    (tmp_path / "cifar10.npz").write_text("text")
    with pytest.raises(ValueError, match="does not hold the arrays"):
        datasets.cifar10(tmp_path)
