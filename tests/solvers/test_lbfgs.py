import jax
import numpy as np

from jaxsvm._solvers.lagrangian.lbfgs import Memory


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
