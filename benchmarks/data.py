"""The data sets, from the folder that `JAXSVM_DATA` names."""

from collections.abc import Callable
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from sklearn.datasets import load_iris, load_svmlight_files
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.utils import shuffle

from jaxsvm import datasets


class Split(NamedTuple):
    """Rows and class numbers to train on, and others to test on if there are any."""

    X: Any
    y: Any
    X_test: Any = None
    y_test: Any = None

    def first(self, rows: int | None) -> "Split":
        """Return at most so many rows of each part."""
        return Split(*(part if part is None or rows is None else part[:rows] for part in self))

    def against_the_rest(self, label: int) -> "Split":
        """Return the two-class problem of one class."""
        return self._replace(y=1 * (self.y == label), y_test=1 * (self.y_test == label))


def libsvm(*names: str, dense: bool = False) -> Split:
    """Return a training file in LIBSVM's format, with its test file if that is named too."""

    def parse() -> Split:
        parts = load_svmlight_files([datasets.data_folder() / f"{name}.bz2" for name in names])
        for X in parts[::2]:  # LIBLINEAR takes no other indices
            X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)
        parts[1::2] = [np.searchsorted(np.unique(parts[1]), y) for y in parts[1::2]]
        return Split(*parts)

    split = _cached("+".join(names), parse)
    return split._replace(X=split.X.toarray(), X_test=split.X_test.toarray()) if dense else split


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


def imdb() -> Split:
    """Return the tf-idf of 25,000 film reviews, shuffled."""

    def vectorise() -> Split:
        reviews = pd.read_csv(datasets.data_folder() / "reviews.csv").query("source == 'imdb'")
        reviews = reviews.sample(frac=1, random_state=0)
        X = TfidfVectorizer(min_df=2).fit_transform(reviews["text"]).sorted_indices()
        return Split(X, np.unique(reviews["label"], return_inverse=True)[1])

    return _cached("imdb", vectorise)


def iris() -> Split:
    """Return all of iris, in a fixed random order."""
    X, y = shuffle(*load_iris(return_X_y=True), random_state=0)
    return Split(X, y)


def noisy_plane(rows: int, features: int) -> Split:
    """Return Gaussian rows on two sides of a blurred hyperplane."""
    rng = np.random.default_rng(0)
    X = rng.standard_normal((rows, features), np.float32)
    return Split(X, 1 * (X.sum(axis=1) / features**0.5 + rng.normal(0, 0.5, rows) > 0))


def _cached(name: str, make: Callable[[], Split]) -> Split:
    path = datasets.data_folder() / f"{name}.parsed"
    if not path.exists():
        joblib.dump(tuple(make()), path)
    return Split(*joblib.load(path))
