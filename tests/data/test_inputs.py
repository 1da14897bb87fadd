"""Inputs that break SVM libraries."""

import datetime
import math

import jax.numpy as jnp
import numpy as np
import optax
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import assert_proven
from sklearn.datasets import load_diabetes

from jaxsvm import Descent, DualAscent, cross_validate, fit, grid_search
from jaxsvm._data.validation import check_discrete
from jaxsvm.estimators import SVC, LinearSVC

TIGHT = {"tol": 1e-9}
SGD = Descent(optax.sgd, learning_rate=0.1)
ASCENT = DualAscent(optax.sgd, learning_rate=0.1)


def changed(array, place, value):
    array = np.array(array, type(value) if isinstance(value, float | complex) else object)
    array[place] = value
    return array


@pytest.mark.parametrize(
    "labels", [(-1, 1), (False, True), ("cat", "dog"), (2**40, 2**40 + 1), (-0.5, 0.5)], ids=str
)
def test_any_labels_in_any_order_give_the_same_model(two, labels):
    X, y = two
    order, labels = np.random.default_rng(0).permutation(len(y)), np.array(labels)
    plain, model = fit(X, y, **TIGHT), fit(X[order], labels[y[order]], **TIGHT)
    assert_allclose(model.decision_function(X), plain.decision_function(X), atol=1e-3)
    assert_array_equal(model.classes, labels, strict=True)
    assert_array_equal(model.predict(X), labels[plain.predict(X)], strict=True)


def test_columns_follow_the_sorted_classes(three):
    X, y = three
    model = fit(X, pd.Series(np.array(["c", "a", "b"])[y], dtype="category"), **TIGHT)
    assert model.classes.tolist() == ["a", "b", "c"]
    assert_allclose(model.weights, fit(X, y, **TIGHT).weights[:, [1, 2, 0]], atol=1e-3)


@pytest.mark.parametrize("convert", [np.ndarray.tolist, np.asfortranarray, pd.DataFrame, jnp.array])
def test_any_container_gives_the_optimum(two, convert):
    X, y = two
    assert_proven(fit(convert(X), convert(y)), X, y)


@pytest.mark.parametrize("keywords", [{}, {"kernel": "rbf"}, {"reg": 0.01}], ids=str)
def test_a_weight_equals_copies(two, keywords):
    X, y, counts = two[0][:20], two[1][:20], np.repeat([50, 1], [3, 17])
    weighted = fit(X, y, sample_weight=counts, **TIGHT, **keywords)
    copied = fit(X.repeat(counts, axis=0), y.repeat(counts), **TIGHT, **keywords)
    assert weighted.objective == pytest.approx(copied.objective, rel=2e-9)
    assert_allclose(weighted.decision_function(X), copied.decision_function(X), atol=1e-3)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_rows_of_weight_zero_leave_no_trace(two, kernel):
    X, y = two
    kept = np.arange(len(y)) % 3 > 0
    wild = np.where(kept[:, None], X, 1e6 * X)
    weighted = fit(wild, y, sample_weight=kept, kernel=kernel, **TIGHT)
    without = fit(X[kept], y[kept], kernel=kernel, **TIGHT)
    assert_allclose(weighted.decision_function(X), without.decision_function(X), atol=1e-3)
    assert_array_equal(weighted.support, np.flatnonzero(kept)[without.support])


@pytest.mark.parametrize("multiclass", ["weston_watkins", "crammer_singer", "ovr", "ovo"])
def test_a_class_without_weight_keeps_its_column(three, multiclass):
    X, y = three
    model = fit(X, y, sample_weight=y != 1, multiclass=multiclass)
    assert model.decision_function(X).shape == (len(X), 3)
    assert set(model.predict(X)) == {0, 2}


def test_a_huge_offset_moves_only_the_intercept(two):
    X, y = two
    far = X + np.array([1e8, 0, 0, 0])
    plain, moved = fit(X, y), fit(far, y)
    assert_allclose(moved.weights, plain.weights, atol=1e-3)
    assert_allclose(moved.decision_function(far), plain.decision_function(X), atol=1e-2)
    assert_proven(moved, far, y)


AWKWARD = {
    "uint8": lambda X: np.clip(40 * X + 100, 0, 255).astype(np.uint8),
    "booleans": lambda X: X > 1,
    "float16": lambda X: (1000 * X).astype(np.float16),
    "a constant column": lambda X: np.c_[X[:, :3], np.full(len(X), 7.0)],
    "only constant columns": np.ones_like,
    "equal columns": lambda X: X[:, [0, 0, 1, 1]],
    "equal rows with opposite labels": lambda X: X[np.arange(len(X)) % 10],
    "columns of all sizes": lambda X: X * [1e-4, 1e4, 1, 100],
    "more features than rows": lambda X: np.random.default_rng(0).normal(size=(len(X), 300)),
}


@pytest.mark.parametrize("change", AWKWARD.values(), ids=AWKWARD)
def test_awkward_features_give_the_optimum(two, change):
    X, y = change(two[0]), two[1]
    assert_proven(fit(X, y), X, y)


X, Y = np.arange(12.0).reshape(6, 2), np.arange(6) % 2


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"X": changed(X, (4, 1), np.nan)}, "row 4, column 1"),
        ({"X": changed(X, (2, 0), np.inf)}, "row 2, column 0"),
        ({"X": changed(X, (2, 0), "word")}, "numbers only"),
        ({"X": changed(X, (2, 0), 1j)}, "complex"),
        ({"X": X[:0], "y": Y[:0]}, "empty"),
        ({"X": X[:, :0]}, "empty"),
        ({"X": X[:, 0]}, r"\(rows, features\)"),
        ({"y": None}, "y is missing"),
        ({"y": Y[1:]}, "6 rows"),
        ({"y": 0 * Y}, "one class"),
        ({"y": changed(Y, 3, np.nan)}, "missing label.*row 3"),
        ({"y": changed(Y, 3, None)}, "missing label.*row 3"),
        ({"y": ["a", "b", "a", np.nan, "a", "b"]}, "missing label.*row 3"),
        ({"y": changed(Y, 3, "a")}, "mixes"),
        ({"y": np.linspace(0, 1, 6)}, "continuous"),
        ({"y": changed(Y, 3, np.inf), "loss": "epsilon_insensitive"}, "row 3"),
        ({"sample_weight": np.zeros(6)}, "sample_weight is all zero"),
        ({"sample_weight": changed(np.ones(6), 2, -1.0)}, "sample_weight.*negative"),
        ({"sample_weight": np.ones(5)}, "sample_weight.*6 rows"),
        ({"class_weight": {7: 2}}, r"class_weight names \[7\]"),
        ({"class_weight": "even"}, "class_weight"),
        ({"C": 0}, "C must be positive"),
        ({"C": np.nan}, "C must be positive"),
        ({"C": "1"}, "C must be positive"),
        ({"C": 1, "reg": 1}, "not both"),
        ({"tol": 0}, "tol"),
        ({"loss": "log"}, "loss must be one of"),
        ({"gama": 1}, "'gama'.*valid keys"),
        ({"gamma": 1}, "no effect"),
        ({"kernel": "rbf", "penalty": "l1"}, "penalty='l2'"),
        ({"kernel": "poly", "degree": 1.5}, "degree"),
        ({"loss": "one_class", "nu": 0}, "nu"),
        ({"loss": "squared_epsilon_insensitive", "C": math.inf}, "finite C"),
        ({"y": np.arange(6) % 3, "multiclass": "crammer_singer", "loss": "squared_hinge"}, "hinge"),
        ({"solver": SGD, "kernel": "rbf"}, "kernel='linear'.*name no solver.*DualAscent"),
        ({"solver": ASCENT, "penalty": "l1"}, "name no solver"),
        ({"solver": "sgd"}, "solver"),
        ({"memory": -1}, "memory"),
    ],
)
def test_bad_input_is_named_before_any_compile(compiles, arguments, cause):
    with pytest.raises(ValueError, match=cause):
        fit(**{"X": X, "y": Y} | arguments)
    assert not compiles


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_rows_to_predict_are_never_misread(two, kernel):
    frame = pd.DataFrame(two[0], columns=list("abcd"))
    model = fit(frame, two[1], kernel=kernel)
    with pytest.raises(ValueError, match="row 5"):
        model.predict(changed(two[0], (5, 0), np.nan))
    with pytest.raises(ValueError, match=r"3 features.*4"):
        model.predict(two[0][:, :3])
    with pytest.raises(ValueError, match=r"column 1 .*'c'.*'b'"):
        model.predict(frame[list("acbd")])
    assert model.predict(frame[:0]).shape == (0,)


def test_amounts_are_not_taken_for_classes(compiles):
    X, y = load_diabetes(return_X_y=True)
    with pytest.raises(ValueError, match=r"214 values.*'epsilon_insensitive'.*'hinge'"):
        fit(X, y)
    with pytest.raises(ValueError, match="amounts"):
        grid_search(X, y.astype(int), {"C": [1, 2]})
    assert not compiles


def test_few_or_repeated_or_worded_labels_are_classes():
    repeated = np.r_[np.arange(24), np.arange(18)]
    for labels in np.arange(20), np.r_[repeated, 18], np.arange(99).astype(str):
        check_discrete(labels)
    with pytest.raises(ValueError, match="6 of their 24"):
        check_discrete(repeated)


@pytest.mark.parametrize(
    "train",
    [
        lambda X, y: fit(X, y, loss="hinge"),
        lambda X, y: grid_search(X, y, {"loss": ["hinge"]}, validation=(X, y)),
        SVC().fit,
        LinearSVC().fit,
    ],
)
@pytest.mark.filterwarnings("ignore:The number of unique classes")
def test_a_named_loss_takes_any_whole_numbers_for_classes(monkeypatch, two, train):
    monkeypatch.delattr("jaxsvm._train.trainer.Trainer.train")
    with pytest.raises(AttributeError, match="train"):
        train(two[0], np.arange(len(two[0])) % 40)


def test_masked_entries_are_refused(two):
    with pytest.raises(ValueError, match="masked"):
        fit(np.ma.masked_greater(two[0], 2), two[1])


def test_numbered_columns_in_another_order_are_refused(two):
    frame = pd.DataFrame(two[0])
    with pytest.raises(ValueError, match="column 0"):
        fit(frame, two[1]).predict(frame[[1, 0, 2, 3]])


FRAMES = [pd.DataFrame, pl.DataFrame, pa.table, pa.record_batch]


@pytest.mark.parametrize("frame", FRAMES)
def test_a_frame_of_any_library_gives_its_names(two, frame):
    X, y = two
    model = fit(frame(dict(zip("abcd", X.T, strict=True))), y)
    assert model.feature_names == ("a", "b", "c", "d")
    later = model.decision_function(frame(dict(zip("abcd", X[:5].T + 1, strict=True))))
    assert_allclose(later, fit(X, y).decision_function(X[:5] + 1))
    with pytest.raises(ValueError, match="column 1 of X is 'c'"):
        model.predict(frame(dict(zip("acbd", X.T, strict=True))))


@pytest.mark.parametrize("frame", FRAMES)
@pytest.mark.parametrize("others", [{}, {"a": [1.0, 2.0]}], ids=["alone", "among numbers"])
@pytest.mark.parametrize(
    "value", ["text", None, datetime.datetime(2020, 1, 1), datetime.timedelta(1)], ids=str
)
def test_a_column_that_holds_no_numbers_is_named(frame, others, value):
    with pytest.raises(ValueError, match=r"'b'"):
        fit(frame(others | {"b": [value, value]}), [0, 1])


def test_a_missing_category_of_arrow_is_not_filled_in():
    column = pa.chunked_array([pa.array([1, None, 2]).dictionary_encode()])
    with pytest.raises(ValueError, match="missing label in row 1"):
        fit(np.eye(3), column)
    with pytest.raises(ValueError, match="column 'a' of X"):
        fit(pa.table({"a": column}), [0, 1, 1])


def test_a_lazy_frame_is_refused():
    with pytest.raises(ValueError, match="collect"):
        fit(pl.LazyFrame({"a": [1, 2]}), [0, 1])


@pytest.mark.parametrize("frame", FRAMES)
def test_a_scorer_gets_its_rows_of_any_frame(two, frame):
    def accuracy(model, X, y):
        return (model.predict(X) == y).mean()

    X = frame(dict(zip("abcd", two[0].T, strict=True)))
    found = cross_validate(X, two[1], cv=2, scoring=accuracy)
    assert found.scores == pytest.approx(cross_validate(*two, cv=2).scores)
