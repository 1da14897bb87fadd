"""What every solver offers, and the one loop that drives them."""

from typing import Any, Protocol

import jax.numpy as jnp
from jax import Array, lax

from jaxsvm.problem import Problem, Solution
from jaxsvm.pytrees import Leaf
from jaxsvm.solvers.preconditioners import Geometry

LONGEST_ROUND = 512


class Solver(Protocol):
    """A pytree of hyperparameters with four pure methods, each written for a single problem."""

    def start(self, problem: Problem, geometry: Geometry, guess: Solution) -> Any:
        """Return the first state. The guess is a neighbouring solution, or blank."""

    def step(
        self, problem: Problem, geometry: Geometry, state: Any, clock: Array
    ) -> tuple[Any, Array]:
        """Return the next state and a value for the history. All lanes share the clock."""

    def finished(self, state: Any, clock: Array) -> Array:
        """Say whether more steps would be of no use."""

    def solution(self, problem: Problem, geometry: Geometry, state: Any) -> Solution:
        """Return the model that a state stands for, with its certificate."""


def blank(problem: Problem, numpy: Any = jnp, lanes: tuple[int, ...] = ()) -> Solution:
    """Return the guess that knows nothing, or one for each of several lanes."""
    (outputs, constraints), (rows, width) = problem.loss.shape, problem.features.shape
    shapes = (outputs, width), (outputs,), (constraints, rows), (outputs, rows), (outputs, rows)
    zeros = [numpy.zeros(lanes + shape, problem.y.dtype) for shape in (*shapes, (), (), (), ())]
    return Solution(*zeros)


def advance(
    solver: Solver, problem: Problem, geometry: Geometry, state: Any, clock: Leaf, steps: Leaf
) -> tuple[Any, Array, Array]:
    """Step until the solver has finished, at most `steps` ≤ `LONGEST_ROUND` times.

    Returns:
        The state, the history of these steps, and their number.
    """

    def step(carry: tuple[Any, Array, Array]) -> tuple[Any, Array, Array]:
        state, history, count = carry
        state, value = solver.step(problem, geometry, state, clock + count)
        return state, history.at[count].set(value * problem.unit), count + 1

    def going(carry: tuple[Any, Array, Array]) -> Array:
        return (carry[2] < steps) & ~solver.finished(carry[0], clock + carry[2])

    history = jnp.full(LONGEST_ROUND, jnp.nan, problem.y.dtype)
    return lax.while_loop(going, step, (state, history, jnp.int32(0)))
