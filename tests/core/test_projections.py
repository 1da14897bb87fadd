"""The projection on {0 ≤ α ≤ upper, y·α = 0}."""

import cvxpy as cp
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from scipy.optimize import bisect

from jaxsvm import project_balanced

points = arrays(float, 12, elements=st.floats(-100, 100).map(lambda value: round(value, 3)))
signs = arrays(float, 12, elements=st.sampled_from([-1.0, 1.0]))
bounds = arrays(float, 12, elements=st.sampled_from([0, 0.01, 1, 30, np.inf]))


def project(z, y, upper):
    with jax.enable_x64(True):
        return np.asarray(project_balanced(z, y, upper))


@given(points, signs, bounds)
def test_the_result_is_feasible_and_stays_put(z, y, upper):
    alpha = project(z, y, upper)
    assert ((alpha >= 0) & (alpha <= upper)).all()
    assert abs(y @ alpha) < 1e-11
    assert_allclose(project(alpha, y, upper), alpha, atol=1e-11)


@given(points, points, signs, bounds)
def test_every_feasible_point_lies_behind_the_projection(z, other, y, upper):
    alpha = project(z, y, upper)
    assert (z - alpha) @ (project(other, y, upper) - alpha) < 1e-8


@pytest.mark.parametrize("upper", [0.05, 1.0, 50.0])
def test_it_agrees_with_a_convex_solver(upper):
    rng = np.random.default_rng(0)
    z, y, alpha = rng.normal(0.5, 2, 12), rng.choice([-1.0, 1.0], 12), cp.Variable(12)
    feasible = [alpha >= 0, alpha <= upper, y @ alpha == 0]
    cp.Problem(cp.Minimize(cp.sum_squares(alpha - z)), feasible).solve(
        cp.CLARABEL, tol_gap_abs=1e-12, tol_gap_rel=1e-12
    )
    assert_allclose(project(z, y, np.full(12, upper)), alpha.value, atol=1e-7)


def test_many_rows_in_float32_agree_with_bisection():
    rng = np.random.default_rng(0)
    z, y = rng.normal(size=20_000), rng.choice([-1.0, 1.0], 20_000, p=[0.9, 0.1])
    shift = bisect(lambda t: y @ np.clip(z - t * y, 0, 1), -10, 10)
    assert_allclose(project_balanced(z, y, 1.0), np.clip(z - shift * y, 0, 1), atol=1e-5)
