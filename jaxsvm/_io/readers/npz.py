"""NumPy's `.npz`, with the arrays X and y."""

from pathlib import Path

import numpy as np

from jaxsvm._io.readers.base import Layout, Table


def read_npz(path: Path, layout: Layout) -> Table:
    with open(path, "rb") as file, np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
        keys = {key.lower(): key for key in archive}
        if "x" not in keys:
            raise ValueError(f"it has the arrays {list(archive)}, and needs X, and y for labels")
        X, y = (np.asarray(archive[keys[key]]) if key in keys else None for key in "xy")
    assert X is not None
    if X.ndim != 2 or X.dtype.kind not in "biuf":
        raise ValueError(f"X must be numbers of shape (rows, features), not {X.dtype} {X.shape}")
    if len(bad := np.argwhere(~np.isfinite(X))):
        raise ValueError(f"X[{bad[0, 0]}, {bad[0, 1]}] is not a finite number")
    if layout.width not in (None, X.shape[1]):
        raise ValueError(f"X has {X.shape[1]} features, but training had {layout.width}")
    if y is not None and y.dtype.kind in "SM":  # bytes and dates are text, as in other files
        y = y.astype(str)
    return Table(X, y, layout)
