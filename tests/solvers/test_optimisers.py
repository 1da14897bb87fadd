"""Optax's less usual optimisers, against the loops that its manual gives for them."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from optax import contrib

from jaxsvm import Descent, DualAscent, fit, grid_search

pytestmark = pytest.mark.filterwarnings("ignore::jaxsvm.ConvergenceWarning")

SGD = optax.sgd(0.003)
AHEAD = optax.lookahead(SGD, sync_period=4, slow_step_size=0.5)
SAM = contrib.sam(SGD, optax.sgd(0.001))


def by_hand(X, y, optimizer, steps, extra=None):
    def objective(params):
        violations = jax.nn.relu(1 - (2 * y - 1) * (X @ params[0] + params[1]))
        return params[0] @ params[0] / 2 + jnp.sum(violations**2)

    extras = {"grad_fn": lambda params, _: jax.grad(objective)(params)}

    def step(_, carry):
        params, state = carry
        gradient = jax.grad(objective)(getattr(params, "fast", params))
        keywords = {extra: extras[extra]} if extra else {}
        updates, state = optimizer.update(gradient, state, params, **keywords)
        return optax.apply_updates(params, updates), state

    params = jnp.zeros(4), jnp.zeros(())
    params = optax.LookaheadParams.init_synced(params) if optimizer is AHEAD else params
    return jax.lax.fori_loop(0, steps, step, (params, optimizer.init(params)))


def assert_reaches(params, X, y, optimizer, steps):
    model = fit(X, y, loss="squared_hinge", solver=Descent(optimizer, steps=steps))
    assert_allclose([*model.weights, model.bias], [*params[0], params[1]], atol=1e-5)


def test_a_schedule_free_model_is_the_evaluation_parameters(two):
    free = contrib.schedule_free_sgd(0.003)
    params, state = by_hand(*two, free, 10)
    wrapped = optax.chain(optax.identity(), free)
    assert_reaches(contrib.schedule_free_eval_params(state, params), *two, wrapped, 10)


def test_a_lookahead_model_is_the_slow_parameters(two):
    assert_reaches(by_hand(*two, AHEAD, 10)[0].slow, *two, AHEAD, 10)


def test_a_sam_model_is_never_the_adversarial_point(two):
    assert_reaches(by_hand(*two, SAM, 10)[0], *two, SAM, 11)


@pytest.mark.parametrize(
    ("optimizer", "extra"),
    [
        (optax.MultiSteps(SGD, 2), None),
        (contrib.sam(SGD, optax.sgd(0.001), opaque_mode=True), "grad_fn"),
    ],
    ids=["MultiSteps", "opaque sam"],
)
def test_wrappers_take_the_steps_of_optax(two, optimizer, extra):
    assert_reaches(by_hand(*two, optimizer, 10, extra)[0], *two, optimizer, 10)


@pytest.mark.parametrize(
    "solver",
    [
        Descent(contrib.sophia, learning_rate=0.003),
        Descent(optax.lbfgs, steps=30),
        DualAscent(AHEAD, steps=5000),
    ],
    ids=["sophia", "line search", "dual lookahead"],
)
@pytest.mark.slow
def test_other_optimisers_near_the_optimum(two, solver):
    assert fit(*two, loss="squared_hinge", solver=solver).gap < 0.01


@pytest.mark.parametrize(
    ("solver", "advice"),
    [
        (Descent(optax.chain(optax.clip(1), AHEAD)), "outermost"),
        (Descent(lambda rate: optax.sgd(max(rate, 0.1)), rate=0.2), "already built"),
    ],
)
def test_an_optimiser_that_cannot_work_says_why(two, solver, advice):
    with pytest.raises(ValueError, match=advice):
        fit(*two, solver=solver)


@pytest.mark.parametrize("number", [jnp.asarray, np.asarray, np.float32])
def test_rates_of_any_kind_share_one_program(number):
    solvers = [Descent(optax.sgd, learning_rate=number(rate)) for rate in (0.25, 0.5)]
    assert jax.tree.structure(solvers[0]) == jax.tree.structure(solvers[1])
    assert jax.tree.leaves(solvers[1]) == [0, 0.5]


def test_a_checkpoint_tells_random_keys_apart(two, tmp_path):
    def search(seed):
        noisy = Descent(optax.noisy_sgd, key=jax.random.key(seed), steps=5)
        grid = {"learning_rate": jnp.array([0.001, 0.002])}
        return grid_search(*two, grid, solver=noisy, validation=two, checkpoint=tmp_path)

    assert_array_equal(search(0).fold_scores, search(0).fold_scores)
    with pytest.raises(ValueError, match="other keywords"):
        search(1)
