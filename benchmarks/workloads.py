"""The rows of the benchmark table."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from benchmarks import data
from benchmarks.data import Split


@dataclass(frozen=True)
class Workload:
    """One job, which jaxsvm and each peer do on the same data and the same folds.

    Attributes:
        title: What the table calls it.
        load: Returns the data.
        peers: The libraries that can do it.
        keywords: Keywords of `jaxsvm.fit`, which each peer translates.
        grid: The values to search, if this is a search.
        folds: How many folds it has.
        sampled: Whether peers run one fold alone, from which their time is extrapolated.
        sampled_class: The one class that they run against the rest, if even a fold is too long.
        steps: If not 0, the job is so many SGD steps for each model, with a validation set.
        predicts: The row that reports the time to predict the test set, or one row without one.
        grows: Whether a tenth of the rows is timed too.
        through: "functions", "estimators", or "command", for which peers run as a script.
    """

    title: str
    load: Callable[[], Split]
    peers: tuple[str, ...]
    keywords: dict[str, Any] = field(default_factory=dict)
    grid: dict[str, list[float]] = field(default_factory=dict)
    folds: int = 5
    sampled: bool = False
    sampled_class: int | None = None
    steps: int = 0
    predicts: str | None = None
    grows: bool = False
    through: str = "functions"

    @property
    def regression(self) -> bool:
        return "epsilon" in self.keywords


def powers(*exponents: int) -> list[float]:
    return [2.0**exponent for exponent in exponents]


def shirts() -> Split:
    return data.images("fashion").against_the_rest(6)


def adult(rows: int | None = None) -> Split:
    split = data.libsvm("a9a", "a9a.t", dense=True)
    return split._replace(X=split.X[:rows], y=split.y[:rows])


LINEAR = ("LinearSVC", "LIBLINEAR", "SnapML", "ReHLine")
CRAMMER_SINGER = ("LinearSVC", "LIBLINEAR")
KERNEL = ("intelex", "SVC")
TWELVE = {"C": powers(*range(-8, 4))}
ELEVEN = {"C": powers(*range(-10, 1))}
a9a = partial(data.libsvm, "a9a", "a9a.t")
ijcnn1 = partial(data.libsvm, "ijcnn1", "ijcnn1.t")
fashion = partial(data.images, "fashion")

CPU = {
    "G1": Workload(
        "CIFAR-10, 24 models by SGD",
        data.cifar10,
        ("NumPy",),
        grid={
            "learning_rate": [1.4e-7, 1.5e-7, 1.6e-7],
            "reg": [8e3, 9e3, 10e3, 11e3, 18e3, 19e3, 20e3, 21e3],
        },
        steps=2000,
    ),
    "L1": Workload("a9a, 12 C × 5 folds", a9a, LINEAR, grid=TWELVE),
    "L2": Workload("ijcnn1, 12 C × 5 folds", ijcnn1, LINEAR, grid=TWELVE),
    "L3": Workload("Fashion-MNIST shirts, C = 1", shirts, LINEAR, {"C": 1.0}),
    "L4": Workload("Fashion-MNIST shirts, C = 0.01", shirts, LINEAR, {"C": 0.01}),
    "L5-ovr": Workload(
        "Fashion-MNIST, one-vs-rest, 11 C × 3 folds",
        fashion,
        LINEAR,
        {"multiclass": "ovr"},
        ELEVEN,
        folds=3,
        sampled=True,
        sampled_class=3,
    ),
    "L5-ww": Workload(
        "Fashion-MNIST, Weston–Watkins (peers: Crammer–Singer), 11 C × 3 folds",
        fashion,
        CRAMMER_SINGER,
        {"multiclass": "weston_watkins"},
        ELEVEN,
        folds=3,
        sampled=True,
    ),
    "L6": Workload(
        "a9a, squared hinge, 12 C × 5 folds",
        a9a,
        (*LINEAR, "LIBLINEAR-C"),
        {"loss": "squared_hinge"},
        TWELVE,
    ),
    "S1": Workload("IMDB tf-idf, 12 C × 5 folds", data.imdb, LINEAR, grid=TWELVE),
    "S2": Workload(
        "news20, one-vs-rest", partial(data.libsvm, "news20"), LINEAR, {"multiclass": "ovr"}
    ),
    "K1": Workload(
        "a9a, 8,000 rows, RBF, 10 C × 3 gamma × 5 folds",
        partial(adult, 8000),
        KERNEL,
        {"kernel": "rbf"},
        {"C": powers(*range(-2, 8)), "gamma": powers(-7, -5, -3)},
        sampled=True,
    ),
    "K2": Workload(
        "a9a, RBF", adult, KERNEL, {"kernel": "rbf", "C": 8.0, "gamma": 2.0**-5}, predicts="P1"
    ),
    "K3": Workload(
        "ijcnn1, RBF",
        partial(ijcnn1, dense=True),
        KERNEL,
        {"kernel": "rbf", "C": 32.0, "gamma": 2.0},
        predicts="P1",
    ),
    "K4": Workload(
        "MNIST, RBF",
        partial(data.images, "mnist"),
        KERNEL,
        {"kernel": "rbf", "C": 10.0, "gamma": 0.02},
        predicts="P1",
    ),
    "T1": Workload(
        "iris, Weston–Watkins (peers: Crammer–Singer)",
        data.iris,
        CRAMMER_SINGER,
        {"multiclass": "weston_watkins"},
        predicts="T1",
    ),
    "N1": Workload("Fashion-MNIST shirts, C = 0.01", shirts, (), {"C": 0.01}, grows=True),
    "N2": Workload("1,000,000 × 20", partial(data.noisy_plane, 1_000_000, 20), (), grows=True),
}

GPU = {
    "H100-1": replace(CPU["G1"], peers=()),
    "H100-2": Workload(
        "Fashion-MNIST, 12 C × 5 folds × 10 classes", fashion, (), {"multiclass": "ovr"}, TWELVE
    ),
    "H100-3": Workload(
        "a9a, 10,000 rows, RBF, 50 C × 10 folds",
        partial(adult, 10_000),
        ("TorchKM",),
        {"kernel": "rbf", "gamma": 2.0**-5},
        {"C": np.logspace(3, -3, 50).tolist()},
        folds=10,
    ),
}

WORKLOADS = CPU | GPU
