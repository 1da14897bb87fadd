"""ν-SVC and ν-SVR, against a convex solver and against LIBSVM."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from oracle import assert_proven
from sklearn import svm

from jaxsvm import fit, grid_search

SVR = {"loss": "epsilon_insensitive", "C": 3}


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
@pytest.mark.parametrize(("data", "task"), [("two", {}), ("line", SVR)])
def test_the_gap_is_true(request, row_weights, data, task, kernel):
    X, y = request.getfixturevalue(data)
    keywords = task | {"nu": 0.6, "kernel": kernel, "sample_weight": row_weights}
    assert_proven(fit(X, y, **keywords), X, y, **keywords)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_scores_and_coefficients_are_those_of_libsvm(two, line, kernel):
    X, keywords = two[0], {"nu": 0.61, "kernel": kernel, "tol": 1e-9}
    for ours, theirs in [
        (fit(*two, **keywords), svm.NuSVC(**keywords).fit(*two)),
        (fit(*line, **SVR, **keywords), svm.NuSVR(C=3, **keywords).fit(*line)),
    ]:
        scores = getattr(theirs, "decision_function", theirs.predict)(X)
        assert_allclose(ours.decision_function(X), scores, atol=1e-4)
        order = theirs.support_.argsort()
        assert ours.support.tolist() == theirs.support_[order].tolist()
        assert_allclose(ours.dual_coef, theirs.dual_coef_[0, order], atol=1e-3)


def test_more_classes_go_by_pairs(three):
    keywords = {"nu": 0.61, "kernel": "rbf", "tol": 1e-9}
    theirs = svm.NuSVC(decision_function_shape="ovo", **keywords).fit(*three)
    ours = fit(*three, **keywords).outputs(three[0])
    assert_allclose(ours, -theirs.decision_function(three[0]), atol=1e-4)


def test_the_largest_nu_is_named_and_can_be_met(two):
    X, y = two[0], np.arange(60) < 9
    with pytest.raises(ValueError, match=r"largest possible nu is 0\.3$"):
        fit(X, y, nu=0.31, kernel="rbf")
    assert_proven(fit(X, y, nu=0.3, kernel="rbf"), X, y, nu=0.3, kernel="rbf")


def test_a_nu_below_the_overlap_has_no_margin(two):
    with pytest.raises(ValueError, match=r"no margin.*raise it"):
        fit(*two, nu=0.1)


def test_constant_targets_need_no_tube(two):
    model = fit(two[0], np.full(60, 2.5), nu=0.5, kernel="rbf", **SVR)
    assert model.converged
    assert_allclose(model.predict(two[0]), 2.5)


def test_a_grid_over_nu_equals_lone_fits_and_skips_what_is_infeasible(two):
    X, y = two[0], two[1] * (np.arange(60) < 40)
    keywords = {"kernel": "rbf", "tol": 1e-9}
    search = grid_search(X, y, {"nu": [0.3, 0.5, 0.99]}, validation=(X, y), **keywords)
    assert np.isnan(search.results["score"]).tolist() == [False, False, True]
    lone = fit(X, y, **search.best_params, **keywords)
    assert_allclose(search.out_of_fold, lone.decision_function(X), atol=1e-4)


@pytest.mark.parametrize(
    ("keywords", "cause"),
    [
        ({"C": 2}, "in place of C"),
        ({"loss": "squared_hinge"}, "not squared"),
        ({"fit_intercept": False}, "fit_intercept=True"),
        ({"multiclass": "crammer_singer"}, "two classes at a time"),
        ({"solver": "coordinate"}, "no nu"),
        ({"loss": "epsilon_insensitive", "epsilon": 0.2}, "'epsilon' has no effect"),
    ],
)
def test_what_nu_cannot_go_with_is_refused(three, keywords, cause):
    with pytest.raises(ValueError, match=cause):
        fit(*three, nu=0.5, **keywords)
