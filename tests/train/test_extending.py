"""A loss and a solver that follow the tour in docs/development.md."""

import jax.numpy as jnp
import pytest
from jax import Array
from oracle import assert_proven, optimum

from jaxsvm import fit
from jaxsvm._core.certificate import estimate
from jaxsvm._core.loss import Binary
from jaxsvm._core.pytrees import pytree
from jaxsvm._solvers.certified import Certified, Incumbent
from jaxsvm._train.plan import SOLVERS
from jaxsvm._train.settings import LOSSES


@pytree
class WideHinge(Binary):
    def violations(self, scores, y):
        return 2 - self.signs(y)[None] * scores


@pytree
class State:
    multipliers: Array
    incumbent: Incumbent


@pytree
class ProjectedGradient(Certified):
    name = "projected"
    needs = "explicit rows, penalty='l2' and no intercept"

    def supports(self, shape):
        return shape.width is not None and not shape.intercept and not shape.lasso

    def init(self, problem, geometry, warm_start):
        return State(problem.loss.project(warm_start.multipliers), Incumbent.first(problem))

    def step(self, problem, geometry, state, clock):
        weights = problem.operator.adjoint(problem.coefficients(state.multipliers))
        bias = jnp.zeros_like(weights[:, 0])
        scores = problem.scores(weights, bias)
        found = estimate(problem, weights, bias, state.multipliers, scores)
        rate = 1 / (problem.weight @ problem.operator.diagonal())
        multipliers = problem.loss.project(state.multipliers + rate * problem.violations(scores))
        incumbent = self.update(problem, state.incumbent, found)
        return State(multipliers, incumbent), incumbent.best.objective


def test_a_new_loss_takes_one_entry(monkeypatch, two):
    entry = "classification", lambda settings, C, classes: WideHinge(C, squared=False)
    monkeypatch.setitem(LOSSES, "wide_hinge", entry)
    model = fit(*two, loss="wide_hinge", C=2)
    assert model.converged
    assert model.objective == pytest.approx(4 * optimum(*two, C=1), rel=1e-4)  # twice the weights


def test_a_new_solver_takes_one_entry(monkeypatch, two):
    monkeypatch.setitem(SOLVERS, "projected", ProjectedGradient(patience=1000))
    model = fit(*two, solver="projected", fit_intercept=False, C=0.01)
    assert "projected" in model.plan
    assert_proven(model, *two, fit_intercept=False, C=0.01)
