"""The cases of the sweep, on data that no row of the main table uses."""

from functools import partial

from benchmarks import data
from benchmarks.data import Split, noisy_plane
from benchmarks.workloads import KERNEL, Workload, powers


def svmguide1() -> Split:
    return data.libsvm("svmguide1", dense=True).shuffled().scaled()


def w8a(rows: int | None = None) -> Split:
    return data.libsvm("w8a").shuffled().first(rows)


dna = partial(data.libsvm, "dna.scale", dense=True)
letter = partial(data.libsvm, "letter.scale", "letter.scale.t", dense=True)
housing = partial(data.libsvm, "housing_scale", dense=True, regression=True)

LINEAR, INTELEX = ("LinearSVC",), ("intelex",)
EIGHT = {"C": powers(*range(-7, 1))}
OVR, RBF, SQUARED = {"multiclass": "ovr"}, {"kernel": "rbf"}, {"loss": "squared_hinge"}
TUBE = {"loss": "epsilon_insensitive", "epsilon": 0.1}

CASES = {
    "dense-tiny": Workload("100 × 2", partial(noisy_plane, 100, 2), LINEAR),
    "dense-tall": Workload(
        "2,000,000 × 10, squared hinge", partial(noisy_plane, 2_000_000, 10), LINEAR, SQUARED
    ),
    "dense-soft": Workload(
        "200,000 × 50, C = 0.01", partial(noisy_plane, 200_000, 50), LINEAR, {"C": 0.01}
    ),
    "dense-hard": Workload(
        "10,000 × 30, C = 100", partial(noisy_plane, 10_000, 30), LINEAR, {"C": 100.0}
    ),
    "dense-wide": Workload("1,000 × 10,000", partial(noisy_plane, 1000, 10_000), LINEAR),
    "dense-classes": Workload(
        "100 classes, 10,000 × 64, one-vs-rest, C = 0.01",
        partial(data.clouds, 10_000, 64, classes=100, test_rows=200_000),
        LINEAR,
        OVR | {"C": 0.01},
        predicts="predict",
    ),
    "dense-digits": Workload(
        "digits, Weston–Watkins (peer: Crammer–Singer), 8 C × 5 folds",
        data.digits,
        LINEAR,
        {"multiclass": "weston_watkins"},
        EIGHT,
    ),
    "dense-dna": Workload("dna, one-vs-rest, 8 C × 5 folds", dna, LINEAR, OVR, EIGHT),
    "dense-regression": Workload(
        "100,000 × 30, C = 0.1",
        partial(noisy_plane, 100_000, 30, regression=True),
        ("LinearSVR",),
        TUBE | {"C": 0.1},
    ),
    "sparse-w8a": Workload("w8a", w8a, (*LINEAR, "LIBLINEAR")),
    "sparse-grid": Workload("w8a, 8 C × 5 folds", w8a, LINEAR, grid=EIGHT),
    "sparse-words": Workload("100,000 × 100,000", partial(data.topics, 100_000, 100_000), LINEAR),
    "sparse-classes": Workload(
        "20 classes, 20,000 × 30,000, one-vs-rest",
        partial(data.topics, 20_000, 30_000, classes=20),
        LINEAR,
        OVR,
    ),
    "kernel-dna": Workload("dna, C = 8", dna, KERNEL, RBF | {"C": 8.0, "gamma": 2.0**-6}),
    "kernel-letter": Workload(
        "letter, 26 classes, C = 16",
        letter,
        KERNEL,
        RBF | {"C": 16.0, "gamma": 2.0},
        predicts="predict",
    ),
    "kernel-hard": Workload(
        "20,000 × 2, C = 1,000",
        partial(data.chessboard, 20_000),
        KERNEL,
        RBF | {"C": 1000.0, "gamma": 1.0},
    ),
    "kernel-sparse": Workload(
        "w8a, 15,000 rows, C = 1", partial(w8a, 15_000), INTELEX, RBF | {"C": 1.0, "gamma": 2.0**-4}
    ),
    "kernel-regression": Workload(
        "housing, 4 C × 3 gamma × 5 folds",
        housing,
        KERNEL,
        RBF | TUBE,
        {"C": powers(1, 3, 5, 7), "gamma": powers(-4, -2, 0)},
    ),
    "estimator-linear": Workload(
        "letter, `LinearSVC`", letter, LINEAR, OVR | SQUARED, through="estimators"
    ),
    "estimator-grid": Workload(
        "digits, `SVCCV`, 4 C × 3 gamma × 5 folds",
        data.digits,
        KERNEL,
        RBF,
        {"C": powers(-1, 1, 3, 5), "gamma": powers(-6, -4, -2)},
        through="estimators",
    ),
    "command-linear": Workload("w8a, linear", w8a, LINEAR, through="command"),
    "command-grid": Workload(
        "svmguide1, RBF, 4 C × 3 gamma × 5 folds",
        svmguide1,
        ("SVC",),
        RBF,
        {"C": powers(-1, 1, 3, 5), "gamma": powers(-3, -1, 1)},
        through="command",
    ),
}
