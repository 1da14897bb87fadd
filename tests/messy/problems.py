"""A problem for each seed.

Its recipe fixes all that shapes a compiled program, so that a thousand problems share a few dozen
sets of them. The seed then draws the numbers, and what makes the table messy.
"""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import scipy.sparse

TRAITS = "codes", "timestamps", "heavy tails", "one-hot", "sorted", "rare", "weights"
ONE_HOT = 8
"""The columns of a dense table that may stand for one category."""
NUMERIC, CATEGORIES = 4, 8
"""A sparse row holds so many numbers, and a one for each of so many categories."""
NEW_ROWS = 64


@dataclass(frozen=True)
class Recipe:
    """The shape of a problem, and how often it is drawn."""

    share: int
    rows: int
    keywords: dict[str, Any] = field(default_factory=dict)
    width: int = 16
    sparse: bool = False
    classes: int = 2
    targets: int = 1
    call: str = "fit"
    dtype: type = np.float64


RBF, SQUARED = {"kernel": "rbf"}, {"loss": "squared_hinge"}
SVR, NU = {"loss": "epsilon_insensitive"}, {"nu": None}

RECIPES = {
    "linear": Recipe(80, 5000),
    "linear, 100,000 rows": Recipe(60, 100_000),
    "linear, 96 features": Recipe(30, 5000, width=96),
    "linear, 256 features": Recipe(10, 3000, width=256, dtype=np.float32),
    "squared hinge": Recipe(50, 10_000, SQUARED),
    "squared hinge, 100,000 rows": Recipe(40, 100_000, SQUARED, dtype=np.float32),
    "L1": Recipe(40, 5000, SQUARED | {"penalty": "l1"}),
    "elastic net": Recipe(20, 5000, {"penalty": "elastic_net", "l1_ratio": 0.5}),
    "regression": Recipe(50, 10_000, SVR),
    "squared regression, 100,000 rows": Recipe(
        20, 100_000, {"loss": "squared_epsilon_insensitive"}
    ),
    "nu": Recipe(30, 5000, NU),
    "nu regression": Recipe(20, 5000, SVR | NU),
    "Weston–Watkins": Recipe(30, 5000, {"multiclass": "weston_watkins"}, classes=5),
    "Crammer–Singer": Recipe(20, 3000, {"multiclass": "crammer_singer"}, classes=3),
    "one-vs-rest, 100 classes": Recipe(5, 3000, SQUARED | {"multiclass": "ovr"}, classes=100),
    "many labels": Recipe(20, 5000, targets=8),
    "many targets": Recipe(15, 3000, SVR, targets=4),
    "grid": Recipe(25, 5000, call="grid_search"),
    "solve": Recipe(40, 5000, call="solve"),
    "solve, regression": Recipe(20, 5000, SVR, call="solve"),
    "sparse": Recipe(30, 10_000, width=600, sparse=True),
    "sparse, wide": Recipe(25, 5000, width=20_000, sparse=True),
    "sparse, wide, tight": Recipe(10, 5000, SQUARED | {"tol": 1e-7}, width=20_000, sparse=True),
    "sparse, wide, few rows": Recipe(15, 3000, width=20_000, sparse=True),
    "sparse, L1": Recipe(5, 3000, SQUARED | {"penalty": "l1"}, width=2000, sparse=True),
    "RBF": Recipe(90, 3000, RBF),
    "RBF, working sets": Recipe(40, 7000, RBF),
    "RBF, 20,000 rows": Recipe(4, 20_000, RBF),
    "RBF, squared hinge": Recipe(20, 3000, RBF | SQUARED),
    "RBF, no intercept": Recipe(8, 3000, RBF | {"fit_intercept": False}),
    "RBF, regression": Recipe(25, 3000, RBF | SVR),
    "RBF, nu": Recipe(25, 3000, RBF | NU),
    "RBF, one class": Recipe(15, 7000, RBF | NU | {"loss": "one_class"}),
    "RBF, 5 classes": Recipe(15, 3000, RBF | {"multiclass": "ovo"}, classes=5),
    "RBF, 200 classes": Recipe(5, 3000, RBF | {"multiclass": "ovo"}, classes=200),
    "RBF, many labels": Recipe(10, 3000, RBF, targets=3),
    "RBF, grid": Recipe(10, 3000, RBF, call="grid_search"),
    "RBF, solve": Recipe(5, 3000, RBF, call="solve"),
    "polynomial": Recipe(15, 3000, {"kernel": "poly", "degree": 3, "coef0": 1.0}),
}


@dataclass(frozen=True)
class Problem:
    """The arguments of a call, and new rows to predict. Classes are numbered from 0."""

    call: str
    X: Any
    y: np.ndarray
    weight: np.ndarray
    keywords: dict[str, Any]
    new: Any
    traits: list[str]

    def grid(self):
        """Return the values of C that a search tries, and its folds as (train, test) rows."""
        fold = np.arange(len(self.y)) % 3
        folds = [(np.flatnonzero(fold != k), np.flatnonzero(fold == k)) for k in range(3)]
        return [self.keywords["C"] / factor for factor in (100, 10, 1)], folds

    def cell(self, C, rows=slice(None)):
        """Return the problem that a search solves for one C on some rows."""
        weight = np.zeros_like(self.weight)
        weight[rows] = self.weight[rows]
        return replace(self, call="fit", weight=weight, keywords=self.keywords | {"C": C})


def recipe_of(seed):
    """Return the name of a seed's recipe."""
    shares = np.array([recipe.share for recipe in RECIPES.values()])
    return str(np.random.default_rng([0, seed]).choice(list(RECIPES), p=shares / shares.sum()))


def generate(seed, recipe=None):
    """Return the problem of a seed, by default to its own recipe."""
    rng, recipe = np.random.default_rng(seed), recipe or RECIPES[recipe_of(seed)]
    traits, rows = [name for name in TRAITS if rng.random() < 0.3], recipe.rows
    numbers, ones = _columns(rng, recipe, traits)
    y = _targets(rng, recipe, traits, _table(numbers, ones)[:rows])
    if "timestamps" in traits:
        numbers[:, 0] = 1.7e9 + 1e6 * numbers[:, 0].clip(-10, 10)
    if "codes" in traits:
        numbers[[*rng.integers(rows, size=5), -1], rng.integers(1, NUMERIC, size=6)] = -9999
    X, weight = _table(numbers, ones).astype(recipe.dtype), np.ones(rows)
    if "weights" in traits:
        weight = 10 ** rng.uniform(-1, 1, rows)
    order = np.arange(rows)
    if "sorted" in traits:
        order = np.argsort(y.reshape(rows, -1)[:, 0], kind="stable")
    keywords = _keywords(rng, recipe, X, y, weight)
    return Problem(recipe.call, X[order], y[order], weight[order], keywords, X[rows:], traits)


def _columns(rng, recipe, traits):
    """Return the columns of numbers, and those of ones, for the old rows and then the new."""
    rows, freedom = recipe.rows + NEW_ROWS, 2 if "heavy tails" in traits else 100
    if not recipe.sparse:
        levels = ONE_HOT * ("one-hot" in traits)
        ones = rng.integers(ONE_HOT, size=(rows, 1)) == np.arange(levels)
        return rng.standard_t(freedom, (rows, recipe.width - levels)), ones
    levels = (recipe.width - NUMERIC) // CATEGORIES
    drawn = (levels ** rng.random((rows, CATEGORIES))).astype(int)  # by Zipf's law
    places = np.arange(rows).repeat(CATEGORIES), (drawn + levels * np.arange(CATEGORIES)).ravel()
    ones = scipy.sparse.coo_array((np.ones(drawn.size), places), (rows, recipe.width - NUMERIC))
    return rng.standard_t(freedom, (rows, NUMERIC)), ones


def _table(numbers, ones):
    if not scipy.sparse.issparse(ones):
        return np.hstack([numbers, ones])
    X = scipy.sparse.csr_array(scipy.sparse.hstack([numbers, ones]))
    X.indices, X.indptr = X.indices.astype(np.int32), X.indptr.astype(np.int32)  # for LIBSVM
    return X


def _targets(rng, recipe, traits, X):
    """Return noisy linear targets, or the classes that such scores pick."""
    outputs = recipe.classes if recipe.classes > 2 else recipe.targets
    scores = X @ rng.normal(size=(recipe.width, outputs))
    scores /= np.median(np.abs(scores))
    scores += rng.choice([0.1, 0.7]) * rng.normal(size=scores.shape)
    if "epsilon" in recipe.keywords.get("loss", ""):
        return scores.squeeze() + rng.choice([0, 1000])
    if recipe.classes == 2:
        level = np.quantile(scores, 0.995 if "rare" in traits else 0.5, axis=0)
        return (scores > level).astype(int).squeeze()
    if "rare" in traits:
        scores[:, 0] = -np.inf
    y = scores.argmax(axis=1)
    y[: 2 * outputs] = np.arange(2 * outputs) % outputs  # every class has two rows at least
    return y


def _keywords(rng, recipe, X, y, weight):
    """Return the recipe's keywords, with numbers for C, gamma, epsilon and nu."""
    keywords = {"loss": "hinge", "C": 10 ** rng.uniform(-2, 1.5)} | recipe.keywords
    regression = "epsilon" in keywords["loss"]
    if "kernel" in keywords:
        usual = keywords["kernel"] == "poly" or rng.random() < 0.5  # as gamma="scale" gives
        keywords["gamma"] = 1 / (recipe.width * X.var()) if usual else 10 ** rng.uniform(-2, -1)
    if "nu" not in keywords:
        return keywords | {"epsilon": rng.uniform(0.01, 0.5)} if regression else keywords
    keywords["nu"] = rng.uniform(0.05, 0.6)
    if keywords["loss"] == "hinge":  # more than the classes overlap, and less than they allow
        keywords["nu"] = rng.uniform(0.7, 0.95) * 2 * np.bincount(y, weight).min() / weight.sum()
    if not regression:
        del keywords["C"]
    return keywords
