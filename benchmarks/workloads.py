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
        peers: The libraries that have been the ones to beat. They run by default.
        keywords: Keywords of `jaxsvm.fit`, which each peer translates.
        grid: The values to search, if this is a search.
        others: More libraries that can do it.
        folds: How many folds it has.
        sampled: Whether peers run one fold alone, from which their time is extrapolated.
        sampled_class: The one class that they run against the rest, if even a fold is too long.
        steps: If not 0, the job is so many SGD steps for each model, with a validation set.
        predicts: The row that reports the time to predict the test set, or one row without one.
        grows: Whether a tenth of the rows is timed too.
        through: "functions", "estimators", "command", or a key of `jobs.JOBS`.
        parts: How many shapes, permutations, data sets, days or fits such a job has.
        peer_parts: If not 0, peers run only so many, from which their time is extrapolated.
        gpu: Whether it runs on a GPU.
    """

    title: str
    load: Callable[[], Split]
    peers: tuple[str, ...]
    keywords: dict[str, Any] = field(default_factory=dict)
    grid: dict[str, list[float]] = field(default_factory=dict)
    others: tuple[str, ...] = ()
    folds: int = 5
    sampled: bool = False
    sampled_class: int | None = None
    steps: int = 0
    predicts: str | None = None
    grows: bool = False
    through: str = "functions"
    parts: int = 1
    peer_parts: int = 0
    gpu: bool = False

    @property
    def all_peers(self) -> list[str]:
        return list(dict.fromkeys(self.peers + self.others))

    @property
    def whole_process(self) -> bool:
        """Whether each call is a new process, with its imports."""
        return self.through in ("command", "script")

    @property
    def regression(self) -> bool:
        return "epsilon" in self.keywords.get("loss", "")


def powers(*exponents: int) -> list[float]:
    return [2.0**exponent for exponent in exponents]


def shirts() -> Split:
    return data.images("fashion").against_the_rest(6)


def adult(rows: int | None = None) -> Split:
    split = data.libsvm("a9a", "a9a.t", dense=True)
    return split._replace(X=split.X[:rows], y=split.y[:rows])


def svmguide1() -> Split:
    return data.libsvm("svmguide1", "svmguide1.t", dense=True).shuffled()


def w8a(rows: int | None = None) -> Split:
    return data.libsvm("w8a").shuffled().first(rows)


def plane(rows: int, features: int) -> Split:
    return data.noisy_plane(rows + 1000, features).tested_after(rows)


def on_gpu(work: Workload, *peers: str) -> Workload:
    return replace(work, peers=peers, others=(), sampled=False, predicts=None, gpu=True)


SVC, LINEAR_SVC, REHLINE, INTELEX = ("SVC",), ("LinearSVC",), ("ReHLine",), ("intelex",)
LINEAR = ("LinearSVC", "LIBLINEAR", "ReHLine")
OVR, RBF, SQUARED = {"multiclass": "ovr"}, {"kernel": "rbf"}, {"loss": "squared_hinge"}
JOINT = {"multiclass": "weston_watkins"}
TWELVE = {"C": powers(*range(-8, 4))}
ELEVEN = {"C": powers(*range(-10, 1))}
FOUR_BY_THREE = {"C": powers(-1, 1, 3, 5), "gamma": powers(-3, -1, 1)}
a9a = partial(data.libsvm, "a9a", "a9a.t")
ijcnn1 = partial(data.libsvm, "ijcnn1", "ijcnn1.t")
letter = partial(data.libsvm, "letter.scale", "letter.scale.t", dense=True)
fashion = partial(data.images, "fashion")


def daily(
    title: str, load: Callable[[], Split], peers: tuple[str, ...], **keywords: Any
) -> Workload:
    title = f"{title}, nine days of 2% more rows: a fit, and 4 C × 3 folds"
    grid = {"C": powers(-4, -2, 0, 2)}
    return Workload(title, load, peers, keywords, grid, folds=3, through="days", parts=9)


CPU = {
    "D1-dense": daily("a9a", adult, LINEAR_SVC),
    "D1-sparse": daily("10,000 IMDB tf-idf", lambda: data.imdb().first(10_000), LINEAR_SVC),
    "D1-rbf": daily("3,000 of a9a, RBF", partial(adult, 3000), SVC, **RBF),
    "D2": Workload(
        "active learning, 50 `LinearSVC` fits on 200 to 2,700 of 24,000 tf-idf rows",
        lambda: data.imdb().tested_after(24_000),
        LINEAR_SVC,
        through="active_learning",
        parts=50,
    ),
    "D3": Workload(
        "`GridSearchCV` of tf-idf + `LinearSVC`, 4,000 reviews, 3 `min_df` × 4 C × 5 folds",
        lambda: data.reviews().first(5000).tested_after(4000),
        LINEAR_SVC,
        grid={"tfidf__min_df": [1, 2, 5], "svc__C": [0.1, 0.3, 1, 3]},
        through="text_search",
    ),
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
    "L1": Workload("a9a, 12 C × 5 folds", a9a, LINEAR_SVC, {}, TWELVE, LINEAR),
    "L2": Workload("ijcnn1, 12 C × 5 folds", ijcnn1, LINEAR_SVC, {}, TWELVE, LINEAR),
    "L3": Workload("Fashion-MNIST shirts, C = 1", shirts, REHLINE, {"C": 1.0}, others=LINEAR),
    "L4": Workload("Fashion-MNIST shirts, C = 0.01", shirts, REHLINE, {"C": 0.01}, others=LINEAR),
    "L5-ovr": Workload(
        "Fashion-MNIST, one-vs-rest, 11 C × 3 folds",
        fashion,
        LINEAR_SVC,
        OVR,
        ELEVEN,
        others=LINEAR,
        folds=3,
        sampled=True,
        sampled_class=3,
    ),
    "L5-ww": Workload(
        "Fashion-MNIST, Weston–Watkins (peers: Crammer–Singer), 11 C × 3 folds",
        fashion,
        LINEAR_SVC,
        JOINT,
        ELEVEN,
        others=("LIBLINEAR",),
        folds=3,
        sampled=True,
    ),
    "L6": Workload(
        "a9a, squared hinge, 12 C × 5 folds", a9a, ("LIBLINEAR-C",), SQUARED, TWELVE, LINEAR
    ),
    "S1": Workload("IMDB tf-idf, 12 C × 5 folds", data.imdb, REHLINE, {}, TWELVE, LINEAR),
    "S2": Workload(
        "news20, one-vs-rest", partial(data.libsvm, "news20"), REHLINE, OVR, others=LINEAR
    ),
    "K1": Workload(
        "a9a, 8,000 rows, RBF, 10 C × 3 gamma × 5 folds",
        partial(adult, 8000),
        INTELEX,
        RBF,
        {"C": powers(*range(-2, 8)), "gamma": powers(-7, -5, -3)},
        others=SVC,
        sampled=True,
    ),
    "K2": Workload(
        "a9a, RBF", adult, INTELEX, RBF | {"C": 8.0, "gamma": 2.0**-5}, others=SVC, predicts="P1"
    ),
    "K3": Workload(
        "ijcnn1, RBF",
        partial(ijcnn1, dense=True),
        INTELEX,
        RBF | {"C": 32.0, "gamma": 2.0},
        others=SVC,
        predicts="P1",
    ),
    "K4": Workload(
        "MNIST, RBF",
        partial(data.images, "mnist"),
        INTELEX,
        RBF | {"C": 10.0, "gamma": 0.02},
        others=SVC,
        predicts="P1",
    ),
    "F1-linear": Workload(
        "a whole script, linear, 1,500 × 30",
        partial(plane, 1500, 30),
        LINEAR_SVC,
        through="script",
    ),
    "F1-rbf": Workload(
        "a whole script, RBF, 1,500 × 30", partial(plane, 1500, 30), SVC, RBF, through="script"
    ),
    "F2-script": Workload(
        "a whole script, RBF, 9,000 × 27", partial(plane, 9000, 27), SVC, RBF, through="script"
    ),
    "F2-svmguide1": Workload(
        "the command, svmguide1, RBF, 4 C × 3 gamma × 5 folds",
        lambda: svmguide1().scaled(),
        SVC,
        RBF,
        FOUR_BY_THREE,
        through="command",
    ),
    "F2-w8a": Workload("the command, w8a, linear", w8a, LINEAR_SVC, through="command"),
    "F3": Workload(
        "a whole script, linear, 30 shapes of 50–2,000 × 2–100",
        partial(plane, 2000, 100),
        LINEAR_SVC,
        through="script",
        parts=30,
    ),
    "F4": Workload(
        "`RFECV(LinearSVC())`, breast cancer, standardised",
        data.breast_cancer,
        LINEAR_SVC,
        through="elimination",
    ),
    "M1": Workload(
        "RBF one-vs-one, 120 classes of 25 rows",
        partial(data.clouds, 120 * 25, 64, classes=120, test_rows=1000),
        SVC,
        RBF | {"gamma": 2.0**-6},
        others=INTELEX,
    ),
    "M2": Workload(
        "RBF one-vs-one, 40 classes of 300 rows",
        partial(data.clouds, 40 * 300, 64, classes=40, test_rows=1000),
        SVC,
        RBF | {"gamma": 2.0**-6},
        others=INTELEX,
    ),
    "W1": Workload(
        "`GridSearchCV` of scaler + RBF, svmguide1, 4 C × 3 gamma × 5 folds, two scores",
        svmguide1,
        SVC,
        RBF,
        FOUR_BY_THREE,
        others=INTELEX,
        through="pipeline",
    ),
    "W2": Workload(
        "probabilities, RBF, a9a, 10,000 rows",
        lambda: adult().first(10_000),
        SVC,
        RBF | {"gamma": 2.0**-5},
        others=INTELEX,
        through="probabilities",
    ),
    "W3-rbf": Workload(
        "25 labels, RBF, 3,000 × 40",
        lambda: data.noisy_plane(4000, 40).tagged(25).tested_after(3000),
        SVC,
        RBF,
        others=INTELEX,
        through="labels",
    ),
    "W3-tfidf": Workload(
        "100 labels, tf-idf of 10,000 IMDB reviews",
        lambda: data.imdb().first(11_000).tagged(100).tested_after(10_000),
        LINEAR_SVC,
        through="labels",
    ),
    "W4": Workload(
        "1,000 permutations × 5 folds, 140 × 600",
        partial(data.noisy_plane, 140, 600),
        SVC,
        others=LINEAR_SVC,
        through="permutations",
        parts=1000,
        peer_parts=100,
    ),
    "W5": Workload(
        "searchlight, 1,000 data sets of 96 × 27, 6 folds",
        partial(data.clouds, 96, 1026, classes=2),
        SVC,
        others=LINEAR_SVC,
        folds=6,
        through="searchlight",
        parts=1000,
    ),
    "T1": Workload(
        "iris, Weston–Watkins (peers: Crammer–Singer)",
        data.iris,
        LINEAR_SVC,
        JOINT,
        others=("LIBLINEAR",),
        predicts="T1",
    ),
    "N1": Workload("Fashion-MNIST shirts, C = 0.01", shirts, (), {"C": 0.01}, grows=True),
    "N2": Workload("1,000,000 × 20", partial(data.noisy_plane, 1_000_000, 20), (), grows=True),
}

GPU = {
    "H100-1": replace(
        on_gpu(CPU["G1"]), title="24 models by SGD, 50,000 × 3,072", load=data.noisy_images
    ),
    "H100-2": Workload(
        "Fashion-MNIST, 12 C × 5 folds × 10 classes", fashion, (), OVR, TWELVE, gpu=True
    ),
    "H100-3": Workload(
        "a9a, 10,000 rows, RBF, 50 C × 10 folds",
        partial(adult, 10_000),
        ("TorchKM",),
        RBF | {"gamma": 2.0**-5},
        {"C": np.logspace(3, -3, 50).tolist()},
        folds=10,
        gpu=True,
    ),
    "H100-K1": on_gpu(CPU["K1"], "TorchKM"),
    **{f"H100-{name}": on_gpu(CPU[name]) for name in ("K2", "K3", "K4", "L1", "L3", "S2")},
    "H100-letter": Workload(
        "letter, RBF, C = 16, gamma = 1", letter, (), RBF | {"C": 16.0, "gamma": 1.0}, gpu=True
    ),
    "H100-tall": Workload(
        "5,000,000 × 100, C = 0.01",
        partial(data.noisy_plane, 5_000_000, 100),
        (),
        {"C": 0.01},
        gpu=True,
    ),
    "H100-embeddings": Workload(
        "100,000 × 768 embeddings, 100 classes, one-vs-rest",
        partial(data.embeddings, 100_000, 768, classes=100),
        (),
        OVR,
        gpu=True,
    ),
}

WORKLOADS = CPU | GPU
