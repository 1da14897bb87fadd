"""What every solver offers, and the one loop that drives them."""

from dataclasses import dataclass
from typing import Any, ClassVar

import jax.numpy as jnp
from jax import Array, lax

from jaxsvm._core.loss import Loss
from jaxsvm._core.operators import Operator
from jaxsvm._core.problem import Problem, Solution
from jaxsvm._core.pytrees import Scalar


@dataclass(frozen=True)
class Shape:
    """What a solver must know to say whether it can solve a problem, and at what cost.

    Attributes:
        loss: The loss.
        lasso: Whether the penalty has an L1 term.
        intercept: Whether the model has one.
        rows: The number of rows.
        width: The number of explicit features, or None for a Gram matrix.
        entries: How many numbers one product reads.
        ridge: Whether the penalty has an L2 term.
    """

    loss: Loss
    lasso: bool
    intercept: bool
    rows: int
    width: int | None
    entries: float
    ridge: bool = True


@dataclass(frozen=True)
class Cost:
    """Rough sizes for one cell.

    Attributes:
        operations: The floating-point operations in a step.
        held: The numbers that it holds.
        shared: The numbers that all cells share, besides the data.
        factorised: The size of the largest matrix that a step factorises.
    """

    operations: float
    held: float
    shared: float = 0
    factorised: int = 0


class Solver:
    """A pytree with pure methods. A state is any pytree, and so is a geometry."""

    name: ClassVar[str]
    needs: ClassVar[str] = "nothing"
    """What `supports` asks for, in words."""
    invariant: ClassVar[bool] = True
    """Whether the result stays the same if rows are shifted, or left out for having no weight."""

    def __str__(self) -> str:
        return self.name

    @property
    def steps(self) -> int | None:
        """A fixed number of steps, which all cells take together from cold, or None."""
        return None

    @property
    def sequential(self) -> bool:
        """Whether cells take turns on a core, so that only threads run them side by side."""
        return False

    def supports(self, shape: Shape) -> bool:
        """Say whether it can solve such a problem."""
        return True

    def ignores_padding(self, rows: int, padded: int) -> bool:
        """Say whether its result stays the same if so many rows are padded to so many."""
        return self.steps is None

    def cost(self, shape: Shape) -> Cost:
        """Estimate its needs. By default a step takes two products."""
        outputs, constraints = shape.loss.shape
        values = constraints * shape.rows + outputs * (shape.width or 0)
        return Cost(
            operations=4 * outputs * shape.entries + 100 * values,
            held=10 * values,
            factorised=outputs * (outputs > 1),
        )

    def prepare(self, operator: Operator, intercept: bool) -> Any:
        """Return a geometry: what it learns from the rows, once for all cells."""
        return None

    def init(self, problem: Problem, geometry: Any, warm_start: Solution) -> Any:
        """Return the first state. The warm start is a neighbouring solution, or blank."""
        raise NotImplementedError

    def step(self, problem: Problem, geometry: Any, state: Any, clock: Array) -> tuple[Any, Array]:
        """Return the next state, and a value for the history. All cells share the clock."""
        raise NotImplementedError

    def effort(self, problem: Problem, state: Any) -> Scalar:
        """Say how many steps of the usual cost the next one may be worth."""
        return 1

    def done(self, problem: Problem, state: Any, clock: Array) -> Array:
        """Say whether more steps would be of no use."""
        raise NotImplementedError

    def solution(self, problem: Problem, geometry: Any, state: Any) -> Solution:
        """Return the model that a state stands for. It is proven afterwards."""
        raise NotImplementedError

    def gap(self, state: Any) -> Array:
        """Return the gap so far, for the progress bar, or NaN."""
        return jnp.array(jnp.nan)


def advance(
    solver: Solver,
    problem: Problem,
    geometry: Any,
    state: Any,
    clock: Array,
    steps: Array,
    kept: int,
) -> tuple[Any, Array, Array]:
    """Step until the solver is done, or has spent the effort of so many usual steps.

    Returns:
        The state; the history of the first `kept` steps, and then NaN; and the number of steps.
    """

    def step(carry: tuple[Any, Array, Array, Array]) -> tuple[Any, Array, Array, Array]:
        state, history, count, left = carry
        left -= jnp.int32(solver.effort(problem, state))
        state, value = solver.step(problem, geometry, state, clock + count)
        return state, jnp.where(places == count, value * problem.unit, history), count + 1, left

    def going(carry: tuple[Any, Array, Array, Array]) -> Array:
        return (carry[3] > 0) & ~solver.done(problem, carry[0], clock + carry[2])

    places, history = jnp.arange(kept, dtype=jnp.int32), jnp.full(kept, jnp.nan, problem.y.dtype)
    return lax.while_loop(going, step, (state, history, jnp.int32(0), steps))[:3]
