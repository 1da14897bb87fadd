import jax
import numpy as np
import pytest
from oracle import optimum

from jaxsvm._core.loss import CrammerSinger, WestonWatkins
from jaxsvm._core.problem import Penalty
from jaxsvm._solvers.cells import Cell, Shared
from jaxsvm._solvers.lagrangian.lbfgs import Memory
from jaxsvm._train.fallback import constant_intercepts


def test_the_memory_is_the_bfgs_update_by_its_latest_pairs_of_positive_curvature(float64):
    rng = np.random.default_rng(0)
    steps, gradient, diagonal = rng.normal(size=(6, 8)), rng.normal(size=8), rng.random(8)
    changes = steps * rng.uniform(0.5, 3, steps.shape)
    changes[3] *= -1

    @jax.jit
    def solve():
        memory = Memory.empty(4, gradient)
        for pair in zip(steps, changes, strict=True):
            memory = memory.add(*pair)
        return memory.solve(gradient, lambda rest: diagonal * rest)

    inverse = np.diag(diagonal)
    for s, y in zip(steps[[2, 4, 5]], changes[[2, 4, 5]], strict=True):
        left = np.eye(8) - np.outer(s, y) / (s @ y)
        inverse = left @ inverse @ left.T + np.outer(s, s) / (s @ y)
    np.testing.assert_allclose(solve(), inverse @ gradient, rtol=1e-10)


@pytest.mark.parametrize(
    ("name", "loss"), [("weston_watkins", WestonWatkins), ("crammer_singer", CrammerSinger)]
)
def test_rounding_sends_no_step_along_the_flat_directions_of_a_constant_model(float64, name, loss):
    cell = Cell(loss(1.0, False, 1.0, 3), Penalty(), 0.0, 0.0, 1.0, None)
    solve, rng = jax.jit(constant_intercepts), np.random.default_rng(0)
    for _ in range(30):
        y = np.r_[0, 1, 2, rng.choice(3, 61, p=rng.dirichlet(np.ones(3)))]
        bias = np.asarray(solve(Shared(None, None, 1.0 * y[None], np.ones((1, 64)), True), cell))
        hinges = np.maximum(bias - bias[y, None] + 1, 0) * (np.arange(3) != y[:, None])
        reached = (hinges.sum(axis=1) if loss is WestonWatkins else hinges.max(axis=1)).sum()
        assert reached == pytest.approx(optimum(np.zeros((64, 1)), y, multiclass=name), rel=1e-6)
