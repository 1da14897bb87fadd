"""One table gives the same arrays in every format, as other libraries write it."""

import arff
import numpy as np
import pandas as pd
import pytest
import scipy.sparse

from jaxsvm._io.readers import Layout, read


def write_arff(frame, path, sparse=False):
    nominal = frame.y.dtype.kind not in "if"
    frame = frame.astype({"y": str}) if nominal else frame
    attributes = [(name, "NUMERIC") for name in frame.columns[:-1]]
    attributes.append(("y", sorted(set(frame.y)) if nominal else "NUMERIC"))
    rows = frame.to_numpy(object).tolist()
    if sparse:
        rows = [{i: cell for i, cell in enumerate(row) if cell != 0} for row in rows]
    path.write_text(arff.dumps({"relation": "r", "attributes": attributes, "data": rows}), "utf-8")


def write_libsvm(frame, path):
    """scikit-learn writes 16 digits, which do not fix a float."""
    with path.open("w") as file:
        for *row, label in frame.to_numpy(object).tolist():
            entries = [f"{i}:{cell!r}" for i, cell in enumerate(row, 1) if cell]
            print(label, *reversed(entries), file=file)


WRITERS = {
    "data.csv": lambda frame, path: frame.to_csv(path, index=False),
    "data.tsv.gz": lambda frame, path: frame.to_csv(path, sep="\t", index=False),
    "comma.csv": lambda frame, path: frame.to_csv(path, sep=";", decimal=",", index=False),
    "data.parquet": lambda frame, path: frame.to_parquet(path),
    "dense.arff": write_arff,
    "sparse.arff": lambda frame, path: write_arff(frame, path, sparse=True),
    "data.npz": lambda frame, path: np.savez(path, X=frame.iloc[:, :-1], y=frame.y.tolist()),
}
NUMERIC_WRITERS = {
    "data.libsvm": write_libsvm,
    "savetxt.csv": lambda frame, path: np.savetxt(
        path, frame, delimiter=",", header=",".join(frame.columns)
    ),
}
LABELS = {
    "signs": [-1, 1],
    "whole": [0, 7, -12, 2**40],
    "booleans": [False, True],
    "text": ["Łódź", "007", "red, or 5% 'rosé'", 'a "b"', "NA", "=1+1"],
    "targets": np.random.default_rng(0).normal(size=50) * 1e-9,
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("kind", LABELS)
def test_every_format_gives_the_same_arrays(tmp_path, kind, seed):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(30, 6)) * 10.0 ** rng.integers(-30, 30, 6) * (rng.random((30, 6)) < 0.6)
    y = rng.permutation(np.resize(LABELS[kind], 30))
    frame = pd.DataFrame(X, columns=list("abcdeé")).assign(y=y)
    labels = "numbers" if kind == "targets" else "classes"
    for name, write in (WRITERS | (NUMERIC_WRITERS if y.dtype.kind in "if" else {})).items():
        write(frame, tmp_path / name)
        target, decimal = None if "libsvm" in name else "y", "," if "comma" in name else "."
        training = read(tmp_path / name, Layout(target, labels, decimal=decimal))
        for table in training, read(tmp_path / name, training.layout):
            rows = table.X.toarray() if scipy.sparse.issparse(table.X) else table.X
            np.testing.assert_array_equal(rows, X, name, strict=True)
            np.testing.assert_array_equal(table.y, y, name, strict=True)
