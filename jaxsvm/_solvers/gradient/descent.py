"""Gradient descent on the primal: `jax.grad` of the objective, and any Optax optimiser."""

import math
from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array

from jaxsvm._core.problem import Problem, Solution
from jaxsvm._core.pytrees import pytree
from jaxsvm._solvers.base import Cost, Shape
from jaxsvm._solvers.gradient.base import OptaxSolver, Optimizer


@pytree
class State:
    """The weights and intercepts, the optimiser's state, and a running mean of the slopes."""

    params: tuple[Array, Array]
    optimizer: Any
    slopes: Array | None


class Descent(OptaxSolver):
    """Full-batch or minibatch descent on the primal.

    Args:
        optimizer: An Optax optimiser such as `optax.sgd`, or one that is already built.
        steps: The number of updates.
        batch_size: Rows in a batch, drawn with replacement. None, or at least the number of
            rows, means all of them.
        seed: Fixes the batches and the first weights.
        init_scale: The first weights are this times standard normal noise.
        **options: Keywords of the optimiser, such as `learning_rate` or `momentum`.

    Example:
        >>> import jaxsvm, optax
        >>> sgd = jaxsvm.Descent(optax.sgd, learning_rate=0.1, steps=200)
        >>> jaxsvm.fit([[-1.0], [1.0]], [0, 1], C=0.25, solver=sgd).weights.round(3)
        array([0.5])
    """

    OWN = "steps", "batch_size", "seed", "init_scale"
    name = "Descent"
    needs = "kernel='linear', a finite C, no nu, and a loss other than 'one_class'"
    invariant = False

    def __init__(
        self,
        optimizer: Optimizer,
        *,
        steps: int = 1000,
        batch_size: int | None = None,
        seed: int = 0,
        init_scale: float = 0.0,
        **options: Any,
    ) -> None:
        own = {"steps": steps, "batch_size": batch_size, "seed": seed}
        super().__init__(optimizer, **own, init_scale=init_scale, **options)

    def supports(self, shape: Shape) -> bool:
        hard = isinstance(shape.loss.C, float) and math.isinf(shape.loss.C)
        plain = shape.loss.nonnegative and not shape.loss.has_rho
        return shape.width is not None and plain and not hard

    def cost(self, shape: Shape) -> Cost:
        whole = super().cost(shape)
        share = self.batch_size(shape.rows) / shape.rows
        return replace(whole, operations=1e5 + share * whole.operations)

    def ignores_padding(self, rows: int, padded: int) -> bool:
        return (self.batch_size(rows) == rows) == (self.batch_size(padded) == padded)

    def batch_size(self, rows: int) -> int:
        """Return how many of so many rows one step reads."""
        return min(self._fixed["batch_size"] or rows, rows)

    def init(self, problem: Problem, geometry: None, warm_start: Solution) -> State:
        assert warm_start.weights is not None
        noise = jax.random.normal(self._key(self.steps), warm_start.weights.shape, jnp.float32)
        weights = self._numbers["init_scale"] * noise.astype(problem.y.dtype)
        params = weights, jnp.zeros_like(warm_start.bias)
        rows = len(problem.y)
        slopes = jnp.zeros_like(warm_start.multipliers) if self.batch_size(rows) == rows else None
        return State(params, self._build().init(params), slopes)

    def step(
        self, problem: Problem, geometry: None, state: State, clock: Array
    ) -> tuple[State, Array]:
        slopes = state.slopes
        if slopes is None:
            problem = self._batch(problem, clock)
        else:  # rows on the margin hop across it, and the mean of their slopes is their multiplier
            rate = 1 / (1 + clock.astype(slopes.dtype) / 10)
            slopes += rate * (
                problem.slopes(problem.violations(problem.scores(*state.params))) - slopes
            )

        def objective(params: tuple[Array, Array]) -> Array:
            return problem.unit * problem.objective(*params)

        value, gradient = jax.value_and_grad(objective)(state.params)
        params, optimizer = self._build().step(
            objective, value, gradient, state.optimizer, state.params
        )
        return State(params, optimizer, slopes), value / problem.unit

    @jax.default_matmul_precision("highest")
    def solution(self, problem: Problem, geometry: None, state: State) -> Solution:
        weights, bias = self._build().evaluation_params(state.optimizer, state.params)
        slopes = state.slopes
        if slopes is None or problem.loss.squared:
            slopes = problem.slopes(problem.violations(problem.scores(weights, bias)))
        # A mean never quite forgets: rows that left the margin long ago keep a trace.
        multipliers = problem.loss.project(jnp.where(slopes > 1e-3 * slopes.max(), slopes, 0))
        return replace(problem.blank(), weights=weights, bias=bias, multipliers=multipliers)

    def _key(self, clock: Array | int) -> Array:
        return jax.random.fold_in(jax.random.key(self._fixed["seed"]), clock)

    def _batch(self, problem: Problem, clock: Array) -> Problem:
        """Return the problem on a batch, weighted to estimate the whole without bias."""
        rows = len(problem.y)
        numbers, count = problem.population or (jnp.arange(rows), jnp.int32(rows))
        size = self.batch_size(rows)
        batch = problem.take(
            numbers[jax.random.randint(self._key(clock), (size,), 0, count, jnp.int32)]
        )
        return replace(batch, weight=batch.weight * (count.astype(batch.weight.dtype) / size))
