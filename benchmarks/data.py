"""The data sets, from the folder that `JAXSVM_DATA` names."""

from collections.abc import Callable
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
import scipy.sparse
from sklearn.datasets import load_breast_cancer, load_digits, load_iris, load_svmlight_files
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.preprocessing import minmax_scale, normalize, scale
from sklearn.utils import shuffle

from jaxsvm import datasets

EARLIER_ROWS, EARLIER_COLUMNS = 0.94, 0.97
"""The share of the rows, and of sparse columns, in the data that fills the store of programs."""


class Split(NamedTuple):
    """Rows and class numbers or targets to train on, and others to test on if there are any."""

    X: Any
    y: Any
    X_test: Any = None
    y_test: Any = None

    def first(self, rows: int | None) -> Split:
        """Return at most so many rows of each part."""
        return Split(*(part if part is None or rows is None else part[:rows] for part in self))

    def earlier(self) -> Split:
        """Return other data of the same kind: fewer rows, and if they are sparse fewer columns."""
        if self.X_test is not None:
            tests = Split(self.X_test, self.y_test).earlier()
            return Split(*Split(self.X, self.y).earlier()[:2], *tests[:2])
        count = int(EARLIER_ROWS * len(self.y))
        rows = np.sort(np.random.default_rng(0).permutation(len(self.y))[:count])
        X = self.X[rows]
        if scipy.sparse.issparse(X):
            X = X[:, : int(EARLIER_COLUMNS * X.shape[1])]
        return Split(X, self.y[rows])

    def without_empty_columns(self) -> Split:
        """Return sparse training rows with the vocabulary that they alone would have."""
        if not scipy.sparse.issparse(self.X):
            return self
        return Split(self.X[:, np.unique(self.X.indices)], self.y)

    def shuffled(self) -> Split:
        """Return the training rows in a fixed random order."""
        return Split(*shuffle(self.X, self.y, random_state=0), self.X_test, self.y_test)

    def tested_after(self, rows: int) -> Split:
        """Return so many of the training rows to train on, and the rest to test on."""
        return Split(self.X[:rows], self.y[:rows], self.X[rows:], self.y[rows:])

    def tagged(self, labels: int) -> Split:
        """Return the training rows with many labels, each on the top tenth of a blurred score."""
        rng = np.random.default_rng(0)
        scores = scale(self.X @ rng.standard_normal((self.X.shape[1], labels)))
        scores += rng.normal(0, 0.5, scores.shape)
        return Split(self.X, 1 * (scores > np.quantile(scores, 0.9, axis=0)))

    def scaled(self) -> Split:
        """Return the training rows alone, with each feature mapped to [−1, 1]."""
        return Split(minmax_scale(self.X, (-1, 1)), self.y)

    def against_the_rest(self, label: int) -> Split:
        """Return the two-class problem of one class."""
        return self._replace(y=1 * (self.y == label), y_test=1 * (self.y_test == label))


def libsvm(*names: str, dense: bool = False, regression: bool = False) -> Split:
    """Return a training file in LIBSVM's format, with its test file if that is named too."""

    def parse() -> Split:
        parts = load_svmlight_files([datasets.data_folder() / f"{name}.bz2" for name in names])
        for X in parts[::2]:  # LIBLINEAR takes no other indices
            X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
        if not regression:
            parts[1::2] = [np.searchsorted(np.unique(parts[1]), y) for y in parts[1::2]]
        return Split(*parts)

    split = _cached("+".join(names), parse)
    return Split(*(p.toarray() if dense and scipy.sparse.issparse(p) else p for p in split))


def images(name: str) -> Split:
    """Return MNIST or Fashion-MNIST, with pixels between 0 and 1."""
    with np.load(datasets.data_folder() / f"{name}.npz") as file:
        X, X_test = (file[key].reshape(-1, 784) / np.float32(255) for key in ("x_train", "x_test"))
        return Split(X, file["y_train"].astype(int), X_test, file["y_test"].astype(int))


def cifar10() -> Split:
    """Return CIFAR-10 less the mean of its first 49,000 images, with 1,000 test images."""
    train, y, test, y_test = datasets.cifar10()
    X, X_test = (part.reshape(len(part), -1).astype(np.float32) for part in (train, test[:1000]))
    mean = X[:49_000].mean(axis=0, dtype=np.float64).astype(np.float32)
    return Split(X - mean, y.astype(int), X_test - mean, y_test[:1000].astype(int))


def reviews() -> Split:
    """Return the texts of 25,000 film reviews, shuffled."""
    table = pd.read_csv(datasets.data_folder() / "reviews.csv").query("source == 'imdb'")
    table = table.sample(frac=1, random_state=0)
    return Split(table["text"].to_numpy(object), np.unique(table["label"], return_inverse=True)[1])


def imdb() -> Split:
    """Return their tf-idf."""

    def vectorise() -> Split:
        texts, y, *_ = reviews()
        return Split(TfidfVectorizer(min_df=2).fit_transform(texts).sorted_indices(), y)

    return _cached("imdb", vectorise)


def iris() -> Split:
    """Return all of iris, in a fixed random order."""
    return Split(*load_iris(return_X_y=True)).shuffled()


def breast_cancer() -> Split:
    """Return scikit-learn's breast cancer data, standardised."""
    X, y = load_breast_cancer(return_X_y=True)
    return Split(scale(X), y)


def digits() -> Split:
    """Return scikit-learn's handwritten digits, with pixels between 0 and 1."""
    X, y = load_digits(return_X_y=True)
    return Split(X / 16, y)


def noisy_plane(rows: int, features: int, regression: bool = False) -> Split:
    """Return Gaussian rows, with their side of a blurred hyperplane or their distance from it."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, features), np.float32)
    distance = X.sum(axis=1) / features**0.5 + rng.normal(0, 0.5, rows)
    return Split(X, distance if regression else 1 * (distance > 0))


def clouds(rows: int, features: int, classes: int, test_rows: int = 0) -> Split:
    """Return Gaussian classes of equal size that overlap a little."""
    rng = np.random.default_rng(0)
    y = np.arange(rows + test_rows) % classes
    X = rng.normal(0, 0.5, (classes, features))[y] + rng.standard_normal((len(y), features))
    return Split(X, y).tested_after(rows) if test_rows else Split(X, y)


def embeddings(rows: int, features: int, classes: int) -> Split:
    """Return such classes as float32 rows of length 1."""
    X, y, *_ = clouds(rows, features, classes)
    return Split(normalize(X).astype(np.float32), y)


def noisy_images() -> Split:
    """Return float32 noise with the shape and the spread of `cifar10`, about ten faint patterns."""
    rng = np.random.default_rng(0)
    y = np.arange(51_000) % 10
    X = 64 * rng.standard_normal((len(y), 3072), np.float32)
    X += 2 * rng.standard_normal((10, 3072), np.float32)[y]
    return Split(X, y).tested_after(50_000)


def chessboard(rows: int) -> Split:
    """Return points on a 4 × 4 board, with the colour of their blurred square."""
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 4, (rows, 2))
    return Split(X + rng.normal(0, 0.03, X.shape), X.astype(int).sum(axis=1) % 2)


def topics(rows: int, features: int, classes: int = 2) -> Split:
    """Return the tf-idf of texts of 50 words by Zipf's law. A fifth follow their class's order."""
    rng = np.random.default_rng(0)
    y, ranks = rng.integers(classes, size=rows), (features ** rng.random((rows, 50))).astype(int)
    orders = np.array([rng.permutation(features) for _ in range(classes)])
    words = np.where(rng.random(ranks.shape) < 0.2, orders[y[:, None], ranks], ranks)
    places = np.indices(words.shape)[0].ravel(), words.ravel()
    counts = scipy.sparse.csr_matrix((np.ones(words.size), places), (rows, features))
    return Split(TfidfTransformer().fit_transform(counts).sorted_indices(), y)


def _cached(name: str, make: Callable[[], Split]) -> Split:
    path = datasets.data_folder() / f"{name}.parsed"
    if not path.exists():
        joblib.dump(tuple(make()), path)
    return Split(*joblib.load(path))
