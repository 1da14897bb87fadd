"""The cases of the sweep: other shapes and other data than those of the main table."""

from functools import partial

from benchmarks import data
from benchmarks.data import noisy_plane
from benchmarks.workloads import (
    CPU,
    INTELEX,
    JOINT,
    LINEAR_SVC,
    OVR,
    RBF,
    SQUARED,
    SVC,
    Workload,
    adult,
    fashion,
    ijcnn1,
    letter,
    powers,
    svmguide1,
    w8a,
)

dna = partial(data.libsvm, "dna.scale", dense=True)
housing = partial(data.libsvm, "housing_scale", dense=True, regression=True)

EIGHT = {"C": powers(*range(-7, 1))}
TUBE = {"loss": "epsilon_insensitive", "epsilon": 0.1}

CASES = {
    "dense-tiny": Workload("100 × 2", partial(noisy_plane, 100, 2), LINEAR_SVC),
    "dense-tall": Workload(
        "2,000,000 × 10, squared hinge", partial(noisy_plane, 2_000_000, 10), LINEAR_SVC, SQUARED
    ),
    "dense-soft": Workload(
        "200,000 × 50, C = 0.01", partial(noisy_plane, 200_000, 50), LINEAR_SVC, {"C": 0.01}
    ),
    "dense-hard": Workload(
        "10,000 × 30, C = 100", partial(noisy_plane, 10_000, 30), LINEAR_SVC, {"C": 100.0}
    ),
    "dense-wide": Workload("1,000 × 10,000", partial(noisy_plane, 1000, 10_000), LINEAR_SVC),
    "dense-classes": Workload(
        "100 classes, 10,000 × 64, one-vs-rest, C = 0.01",
        partial(data.clouds, 10_000, 64, classes=100, test_rows=200_000),
        LINEAR_SVC,
        OVR | {"C": 0.01},
        predicts="predict",
    ),
    "dense-digits": Workload(
        "digits, Weston–Watkins (peer: Crammer–Singer), 8 C × 5 folds",
        data.digits,
        LINEAR_SVC,
        JOINT,
        EIGHT,
    ),
    "dense-dna": Workload("dna, one-vs-rest, 8 C × 5 folds", dna, LINEAR_SVC, OVR, EIGHT),
    "dense-regression": Workload(
        "100,000 × 30, C = 0.1",
        partial(noisy_plane, 100_000, 30, regression=True),
        ("LinearSVR",),
        TUBE | {"C": 0.1},
    ),
    "dense-narrow": Workload(
        "200,000 × 6, 8 C × 5 folds", partial(noisy_plane, 200_000, 6), LINEAR_SVC, SQUARED, EIGHT
    ),
    "sparse-lasso": Workload(
        "IMDB tf-idf, L1, squared hinge", data.imdb, LINEAR_SVC, SQUARED | {"penalty": "l1"}
    ),
    "sparse-w8a": Workload("w8a", w8a, ("LIBLINEAR",), others=LINEAR_SVC),
    "sparse-grid": Workload("w8a, 8 C × 5 folds", w8a, LINEAR_SVC, grid=EIGHT),
    "sparse-words": Workload(
        "100,000 × 100,000", partial(data.topics, 100_000, 100_000), LINEAR_SVC
    ),
    "sparse-classes": Workload(
        "20 classes, 20,000 × 30,000, one-vs-rest",
        partial(data.topics, 20_000, 30_000, classes=20),
        LINEAR_SVC,
        OVR,
    ),
    "kernel-dna": Workload(
        "dna, C = 8", dna, SVC, RBF | {"C": 8.0, "gamma": 2.0**-6}, others=INTELEX
    ),
    "kernel-letter": Workload(
        "letter, 26 classes, C = 16",
        letter,
        SVC + INTELEX,  # the one fits faster, and the other predicts faster
        RBF | {"C": 16.0, "gamma": 2.0},
        predicts="predict",
    ),
    "kernel-hard": Workload(
        "20,000 × 2, C = 1,000",
        partial(data.chessboard, 20_000),
        INTELEX,
        RBF | {"C": 1000.0, "gamma": 1.0},
        others=SVC,
    ),
    "kernel-sparse": Workload(
        "w8a, 15,000 rows, C = 1", partial(w8a, 15_000), INTELEX, RBF | {"C": 1.0, "gamma": 2.0**-4}
    ),
    "kernel-regression": Workload(
        "housing, 4 C × 3 gamma × 5 folds",
        housing,
        INTELEX,
        RBF | TUBE,
        {"C": powers(1, 3, 5, 7), "gamma": powers(-4, -2, 0)},
        others=SVC,
    ),
    "kernel-images": Workload(
        "Fashion-MNIST, 6,000 rows, 10 classes, C = 10",
        lambda: fashion().first(6000),
        INTELEX,
        RBF | {"C": 10.0, "gamma": 0.01},
        others=SVC,
    ),
    "nu-small": Workload(
        "svmguide1, ν = 0.2",
        lambda: svmguide1().scaled(),
        SVC + INTELEX,
        RBF | {"nu": 0.2, "gamma": 2.0},
    ),
    "nu-large": Workload(
        "a9a, 20,000 rows, ν = 0.4",
        partial(adult, 20_000),
        INTELEX,
        RBF | {"nu": 0.4, "gamma": 2.0**-5},
        others=SVC,
    ),
    "nu-regression": Workload(
        "15,000 × 10, ν = 0.5",
        partial(noisy_plane, 15_000, 10, regression=True),
        INTELEX,
        RBF | {"loss": "epsilon_insensitive", "nu": 0.5, "gamma": 0.1},
        others=SVC,
    ),
    "probabilities-small": Workload(
        "svmguide1",
        lambda: svmguide1().scaled(),
        SVC + INTELEX,
        RBF | {"gamma": 2.0},
        through="probabilities",
    ),
    "probabilities-large": Workload(
        "ijcnn1, 25,000 rows, C = 32",
        lambda: ijcnn1(dense=True).first(25_000),
        INTELEX,
        RBF | {"C": 32.0, "gamma": 2.0},
        others=SVC,
        through="probabilities",
    ),
    "estimator-linear": Workload(
        "letter, `LinearSVC`", letter, LINEAR_SVC, OVR | SQUARED, through="estimators"
    ),
    "estimator-grid": Workload(
        "digits, `SVCCV`, 4 C × 3 gamma × 5 folds",
        data.digits,
        SVC,
        RBF,
        {"C": powers(-1, 1, 3, 5), "gamma": powers(-6, -4, -2)},
        others=INTELEX,
        through="estimators",
    ),
    "command-linear": CPU["F2-w8a"],
    "command-grid": CPU["F2-svmguide1"],
}
