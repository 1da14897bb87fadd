"""A grid equals a loop over `fit`."""

import tracemalloc

import numpy as np
import optax
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from oracle import assert_proven
from sklearn import svm
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    LeaveOneOut,
    ParameterGrid,
    TimeSeriesSplit,
)

from jaxsvm import ConvergenceWarning, Descent, DualAscent, fit, grid_search, solve
from jaxsvm._data.kernel_checks import KernelError
from jaxsvm._runtime.progress import Progress
from jaxsvm._train.settings import Settings
from jaxsvm._train.trainer import Trainer

FOLDS = KFold(3, shuffle=True, random_state=0)
SGD = Descent(optax.sgd, learning_rate=0.01, steps=100, batch_size=16)
CS = {"C": [0.01, 1.0]}
quiet = pytest.mark.filterwarnings("ignore::jaxsvm.ConvergenceWarning")


def points(search, grid):
    columns = [search.results[key].tolist() for key in grid]
    return [dict(zip(grid, values, strict=True)) for values in zip(*columns, strict=True)]


def assert_equals_loop(X, y, grid, weights, scoring=None, **keywords):
    search = grid_search(X, y, grid, cv=FOLDS, sample_weight=weights, scoring=scoring, **keywords)
    scores = np.zeros((len(ParameterGrid(grid)), 2, 3))
    for i, point in enumerate(points(search, grid)):
        for fold, (train, test) in enumerate(FOLDS.split(X)):
            kept = weights * np.isin(np.arange(len(y)), train)
            model = fit(X, y, sample_weight=kept, **point, **keywords)
            scores[i, :, fold] = [
                model.score(X[r], y[r], weights[r], scoring) for r in (test, train)
            ]
    assert_allclose(search.fold_scores, scores[:, 0], atol=1e-4)
    assert_allclose(search.results["score"], scores[:, 0].mean(axis=1), atol=1e-4)
    assert_allclose(search.results["score_std"], scores[:, 0].std(axis=1), atol=1e-4)
    assert_allclose(search.results["train_score"], scores[:, 1].mean(axis=1), atol=1e-4)
    assert search.best_score == search.results["score"].max()
    assert search.best_params == points(search, grid)[search.results["score"].argmax()]
    refitted = fit(X, y, sample_weight=weights, **search.best_params, **keywords)
    assert_allclose(
        search.best_model.decision_function(X), refitted.decision_function(X), atol=1e-3
    )


@pytest.mark.parametrize(
    ("data", "grid", "keywords"),
    [
        ("two", CS, {"scoring": "roc_auc"}),
        ("two", {"reg": [0.01, 1.0], "class_weight": [None, "balanced"]}, {"scoring": "roc_auc"}),
        ("three", CS | {"multiclass": ["weston_watkins", "ovo"]}, {"scoring": "roc_auc"}),
        ("three", CS | {"gamma": [0.1, 1.0]}, {"kernel": "rbf", "scoring": "roc_auc"}),
        ("line", {"epsilon": [0.1, 1.0]}, {"loss": "epsilon_insensitive"}),
        ("two", CS | {"gamma": [0.1, 1.0]}, {"kernel": "rbf", "scoring": "roc_auc"}),
    ],
    ids=str,
)
def test_a_certified_grid_equals_a_loop(request, row_weights, data, grid, keywords):
    assert_equals_loop(*request.getfixturevalue(data), grid, row_weights, tol=1e-9, **keywords)


@quiet
def test_a_grid_of_descents_equals_a_loop(three, row_weights):
    grid = {"learning_rate": [0.01, 0.1], "momentum": [0.0, 0.5], "delta": [1.0, 3.0]}
    assert_equals_loop(*three, grid, row_weights, "roc_auc", reg=0.1, solver=SGD)


@quiet
@pytest.mark.slow
def test_a_grid_of_ascents_equals_a_loop(two, row_weights):
    ascent = DualAscent(optax.sgd, steps=100)
    assert_equals_loop(*two, CS | {"learning_rate": [1e-3, 5e-3]}, row_weights, solver=ascent)


def test_a_search_agrees_with_scikit_learn(two):
    grid = {"C": [0.3, 3.0], "gamma": [0.1, 1.0]}
    theirs = GridSearchCV(svm.SVC(tol=1e-9), grid, cv=FOLDS).fit(*two)
    ours = grid_search(*two, grid, kernel="rbf", cv=FOLDS, tol=1e-9)
    assert_allclose(ours.results["score"], theirs.cv_results_["mean_test_score"])
    assert ours.best_params == theirs.best_params_


def test_a_validation_set_scores_models_of_all_training_rows(two):
    X, y = two
    search = grid_search(X[:40], y[:40], CS, validation=(X[40:], y[40:]))
    assert_allclose(
        search.results["score"], [fit(X[:40], y[:40], C=C).score(X[40:], y[40:]) for C in CS["C"]]
    )
    assert_proven(search.best_model, X[:40], y[:40], **search.best_params)


def test_a_grid_too_large_for_memory_runs_in_chunks(line):
    grid = {"C": np.logspace(-2, 1, 10)}
    whole, chunked = (
        grid_search(*line, grid, cv=FOLDS, loss="epsilon_insensitive", tol=1e-9, memory=memory)
        for memory in (None, 60_000)
    )
    assert_allclose(chunked.fold_scores, whole.fold_scores, atol=1e-4)


def test_several_grids_make_one_table(two):
    search = grid_search(*two, [CS, {"kernel": ["rbf"], "gamma": [0.1, 1.0]}], cv=FOLDS)
    table = pd.DataFrame(search.results)
    figures = ["score", "score_std", "train_score", "gap", "converged"]
    assert list(table) == ["C", "kernel", "gamma", *figures]
    assert table["kernel"].notna().tolist() == [False, False, True, True]
    assert table["converged"].all()
    assert table["gap"].between(0, 1e-4).all()
    starred = [line.endswith("*") for line in search.table().splitlines()[1:]]
    assert np.flatnonzero(starred).tolist() == [table["score"].idxmax()]


def test_groups_reach_the_splitter(two):
    groups = np.arange(60) // 10
    given = grid_search(*two, CS, cv=GroupKFold(3), groups=groups)
    listed = grid_search(*two, CS, cv=GroupKFold(3).split(*two, groups))
    assert_allclose(given.fold_scores, listed.fold_scores)


def test_a_number_of_folds_is_stratified(two):
    y = np.repeat([0, 1], [10, 3])
    search = grid_search(two[0][:13], y, {"C": [1.0]}, cv=4, scoring=lambda true, _: true.sum())
    assert sorted(search.fold_scores[0]) == [0, 1, 1, 1]


def test_a_training_fold_with_one_class_is_named(two):
    with pytest.raises(ValueError, match=r"fold 3 .* class 'common'"):
        grid_search(two[0][:13], np.repeat(["common", "rare"], [10, 3]), CS, cv=KFold(4))


def test_a_rate_that_diverges_is_marked_and_spares_the_others(two):
    with pytest.warns(ConvergenceWarning):
        calm, wild = (
            grid_search(*two, {"learning_rate": [first, 0.01]}, solver=SGD, cv=FOLDS)
            for first in (0.001, 100.0)
        )
    assert np.isnan(wild.results["score"][0])
    assert not wild.results["converged"][0]
    assert wild.best_params == {"learning_rate": 0.01}
    assert_allclose(wild.fold_scores[1], calm.fold_scores[1])
    with pytest.raises(ValueError, match="diverged"):
        grid_search(*two, {"learning_rate": [100.0, 200.0]}, solver=SGD, cv=FOLDS)


def test_a_hard_margin_that_does_not_exist_cannot_win(two):
    search = grid_search(*two, {"C": [np.inf, 1.0]}, cv=FOLDS)
    assert search.results["converged"].tolist() == [False, True]
    assert search.best_params == {"C": 1}


@pytest.mark.parametrize(
    ("grid", "keywords", "cause"),
    [
        ({"c": [1]}, {}, r"'c'.*valid keys.*'C'"),
        ({"gamma": [1]}, {}, r"'gamma' has no effect.*valid keys.*'C'"),
        ({"delta": [1, 2]}, {}, "'delta' has no effect"),
        ({"learning_rate": [1]}, {}, "'learning_rate'"),
        ({"C": []}, {}, "'C'.*empty"),
        ({"C": 1}, {}, "list"),
        ({"C": [1, 0]}, {}, "C must be positive"),
        ({}, {}, "empty"),
        ({"loss": ["hinge", "epsilon_insensitive"]}, {}, "different tasks"),
        (CS, {"C": 1}, "give it once"),
        (CS, {"cv": 1}, "cv must be between"),
        (CS, {"cv": [([0, 99], [1])]}, "cv must be"),
        (CS, {"groups": np.arange(60)}, "splitter"),
        (CS, {"groups": np.arange(60), "validation": (np.ones((2, 4)), [0, 1])}, "groups has no"),
        (CS, {"epsilon": 0.5}, "'epsilon' has no effect"),
        (CS, {"scoring": "r2"}, "scoring.*'accuracy'"),
        (CS, {"validation": (np.ones((2, 3)), [0, 1])}, "3 features"),
        (CS, {"validation": (np.ones((2, 4)), [0, 1]), "cv": 3}, "either cv"),
    ],
)
def test_a_bad_search_is_refused_before_any_compile(two, compiles, grid, keywords, cause):
    with pytest.raises(ValueError, match=cause):
        grid_search(*two, grid, **keywords)
    assert not compiles


def test_the_bar_counts_every_model_when_asked(two, capsys):
    grid_search(*two, CS, cv=FOLDS)
    assert capsys.readouterr() == ("", "")
    grid_search(*two, CS, cv=FOLDS, progress=True)
    assert "7/7 models" in capsys.readouterr().err


def test_the_bar_ends_though_work_that_counted_as_a_share_fails(capsys):
    with Progress(2, True) as bar:
        with pytest.raises(KernelError), bar.part(1 / 6):
            raise KernelError("no model")
        bar.add(2)
    assert "2/2 models" in capsys.readouterr().err


@pytest.mark.parametrize("train", [fit, solve])
@pytest.mark.parametrize(
    "keyword",
    [{"l1_ratio": 0.5}, {"epsilon": 0.1}, {"gamma": "scale"}, {"delta": 1.0}],
    ids=str,
)
def test_a_keyword_without_effect_is_refused_even_at_its_default(two, train, keyword):
    with pytest.raises(ValueError, match=f"{next(iter(keyword))}' has no effect"):
        train(*two, **keyword)


def test_gamma_is_the_optimisers_unless_the_kernel_has_one():
    descent = Descent(optax.noisy_sgd, learning_rate=0.01)
    assert "gamma=0.0" in repr(Settings().change({"solver": descent, "gamma": 0.0}).solver)
    ascent = DualAscent(optax.noisy_sgd, learning_rate=0.01)
    settings = Settings().change({"solver": ascent, "kernel": "rbf", "gamma": 2})
    assert settings.gamma == 2
    assert "gamma" not in repr(settings.solver)


def test_a_kernel_that_overflows_spoils_only_its_own_point(two):
    search = grid_search(*two, {"degree": [150, 2]}, kernel="poly", gamma=1, cv=FOLDS)
    assert np.isnan(search.results["score"]).tolist() == [True, False]
    assert search.best_params == {"degree": 2}
    with pytest.raises(ValueError, match="overflows"):
        grid_search(*two, {"degree": [150]}, kernel="poly", gamma=1, cv=FOLDS)


def test_a_class_may_appear_late_in_a_time_series(three):
    order = np.argsort((three[1] == 2) * 0.7 + np.linspace(0, 1, 60))
    X, y, cv = three[0][order], three[1][order], TimeSeriesSplit(3)
    assert 2 not in y[:15]
    grid = {"C": [3.0, 10.0], "gamma": [0.1, 1.0]}
    ours = grid_search(X, y, grid, kernel="rbf", cv=cv, tol=1e-9)
    theirs = GridSearchCV(svm.SVC(tol=1e-9, break_ties=True), grid, cv=cv).fit(X, y)
    assert_allclose(ours.results["score"], theirs.cv_results_["mean_test_score"])
    assert np.isnan(ours.out_of_fold).any(axis=1).tolist() == [True] * 15 + [False] * 45
    assert 2 not in ours.out_of_fold[15:30].argmax(axis=1)


def test_folds_in_several_batches_give_the_same_scores(line):
    whole, batched = (
        grid_search(*line, CS, cv=11, loss="epsilon_insensitive", tol=1e-9, memory=memory)
        for memory in (None, 60_000)
    )
    assert_allclose(batched.out_of_fold, whole.out_of_fold, atol=1e-3)
    assert_allclose(batched.best_model.weights, whole.best_model.weights, atol=1e-3)


def test_leave_one_out_holds_no_matrix_of_folds_by_rows(monkeypatch):
    rows = 3000
    X, y = np.random.default_rng(0).normal(size=(rows, 2)), np.arange(rows) % 2

    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(Trainer, "train", stop)
    tracemalloc.start()
    with pytest.raises(KeyboardInterrupt):
        grid_search(X, y, CS, cv=LeaveOneOut(), memory=1e7)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < rows * rows
