"""Training as one pure function: solve in float64, round, prove, and attach the derivatives."""

from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsvm._core.certificate import candidate, prove
from jaxsvm._core.kernels import Kernel, contrast
from jaxsvm._core.loss import Loss, OneClass
from jaxsvm._core.operators import Dense, Gram, Operator
from jaxsvm._core.problem import Problem, Solution
from jaxsvm._core.pytrees import cast, index, pytree, static
from jaxsvm._core.roundoff import UNIT, Magnitudes
from jaxsvm._core.traced import Rows, kernel_magnitudes, kernel_matrix, kernel_tests
from jaxsvm._runtime.precision import in_float64, lowered_to_emulation
from jaxsvm._runtime.programs import compiled
from jaxsvm._solvers.base import Solver
from jaxsvm._solvers.cells import (
    Cell,
    Shared,
    one_class_tol,
    prove_cell,
    solve_cells,
    split_classes,
)
from jaxsvm._solvers.implicit import differentiable
from jaxsvm._solvers.smo import SMO

KernelStatus = tuple[Array, Array]
"""Whether the solver can take the kernel, and whether the problem is convex with it."""

SAMPLE = 64
"""The rows from which a kernel's contrast is estimated."""
AIM_BEFORE_ROUNDING = 0.25
"""The share of the tolerance to aim for, where the model is rounded to float32 afterwards."""


@pytree
class Inputs:
    """The rows and their kernel, with class numbers or targets and weights of shape (rows,)."""

    rows: Rows
    kernel: Kernel
    y: Array
    weight: Array


@pytree
class Setup:
    """The choices that shape the program.

    Attributes:
        solver: The solver, unless the cell has its own.
        strategy: How more than two classes are told apart.
        classes: Their number, or 0.
        gram: Whether the solver is given the Gram matrix.
        intercept: Whether the model has one.
        centres_rows: Whether dense, linear rows are centred.
        centres_targets: Whether the targets are.
        tests_kernel: Whether the kernel might not be positive semidefinite.
    """

    solver: Solver | None
    strategy: str | None = static()
    classes: int = static()
    gram: bool = static()
    intercept: bool = static()
    centres_rows: bool = static()
    centres_targets: bool = static()
    tests_kernel: bool = static()


@pytree
class Centred:
    """Inputs less an offset of the rows, shape (features,), and a level of the targets."""

    inputs: Inputs
    offset: Array
    level: Array

    @classmethod
    def of(cls, inputs: Inputs, rows: bool = False, targets: bool = False) -> Centred:
        share = lax.stop_gradient(inputs.weight / inputs.weight.sum())
        offset, level = jnp.zeros(inputs.rows.width, share.dtype), jnp.zeros((), share.dtype)
        if rows:
            offset = lax.stop_gradient(inputs.rows.adjoint(share[None])[0])
            inputs = replace(inputs, rows=Dense(inputs.rows.matrix - offset[None]))
        if targets:
            level = lax.stop_gradient(share @ inputs.y)
        return cls(replace(inputs, y=inputs.y - level), offset, level)

    def shared(self, intercept: bool, gram: bool, rounded_to: float = 0.0) -> Shared:
        """Return the data as a solver sees it: explicit rows, or their Gram matrix."""
        rows, kernel, y = self.inputs.rows, self.inputs.kernel, self.inputs.y
        operator: Operator = rows
        errors = (rows.width + 2) * UNIT * jnp.abs(self.offset)
        if gram:
            matrix = kernel_matrix(kernel, rows, rows)
            operator, errors = Gram(matrix), jnp.linalg.norm(errors)
        sizes = kernel_magnitudes(kernel, rows, matrix) if gram else Magnitudes.of(rows)
        level = 2 * UNIT * jnp.abs(self.level)
        sizes = lax.stop_gradient(replace(sizes, offset=errors, level=level, rounded_to=rounded_to))
        return Shared(operator, sizes, y[None], self.inputs.weight[None], intercept)

    def restored(self, model: Solution, sign: int = 1) -> Solution:
        """Take a model to the coordinates from before the centring, or with a sign of −1 back."""
        shift = self.level - (0 if model.weights is None else model.weights @ self.offset)
        scores = model.scores + sign * self.level
        return replace(model, bias=model.bias + sign * shift, scores=scores)


def solve_purely(setup: Setup, inputs: Inputs, cell: Cell) -> tuple[Solution, KernelStatus]:
    """Return the solutions that make up a model, and what the kernel turned out to be."""
    # `compiled` refuses a sequential loop that may be slow, and here no other solver can step in.
    sequential = setup.solver is not None and setup.solver.sequential
    return (jax.jit if sequential else compiled)(_solve_differentiably)(setup, inputs, cell)


@jax.default_matmul_precision("highest")
def _solve_differentiably(
    setup: Setup, inputs: Inputs, cell: Cell
) -> tuple[Solution, KernelStatus]:
    cells = index(split_classes(index(cell, None), setup.strategy, setup.classes), 0)
    found, status = in_float64(partial(_solve, setup), inputs, cells)
    # Derivatives are taken in centred coordinates too, where their equations are better posed.
    data = Centred.of(inputs, setup.centres_rows, setup.centres_targets)
    shared = data.shared(setup.intercept, gram=inputs.kernel.kind != "linear")

    def attach(cell: Cell, found: Solution) -> Solution:
        problem = replace(cell.problem(shared), rho=found.rho)
        moving = differentiable(problem, data.restored(_in_margins(cell.loss, found, -1), -1))
        return _with_derivatives(found, _in_margins(cell.loss, data.restored(moving)))

    found = jax.vmap(attach)(cells, found)
    unproven = jnp.where(lowered_to_emulation(), jnp.inf, 0.0)
    return replace(found, gap=found.gap + unproven), status


def _in_margins(loss: Loss, model: Solution, sign: int = 1) -> Solution:
    """Scale a ν-SVC model to a margin of 1, or with a sign of −1 back."""
    return model.scaled(model.unit**-sign) if loss.homogeneous else model


@jax.custom_jvp
def _with_derivatives(value: Solution, like: Solution) -> Solution:
    """Return a solution exactly as it was proven, with the derivatives of one that is like it."""
    return value


_with_derivatives.defjvp(lambda primals, tangents: (primals[0], tangents[1]))


def _solve(setup: Setup, inputs: Inputs, cells: Cell) -> tuple[Solution, KernelStatus]:
    """Solve in float64, round the models to the precision of the inputs, and prove those."""
    dtype, linear = inputs.y.dtype, inputs.kernel.kind == "linear"
    rounds = dtype != jnp.float64
    inputs, cells = cast((inputs, cells), jnp.float64)
    data = Centred.of(inputs, setup.centres_rows, setup.centres_targets)
    shared = data.shared(setup.intercept, setup.gram, rounds * float(jnp.finfo(dtype).eps))
    plain = Centred.of(inputs).shared(setup.intercept, gram=False) if linear else shared

    def finish(cell: Cell, found: Solution) -> Solution:
        model = prove_cell(shared, cell, found)
        if setup.gram and linear:
            model = replace(model, weights=data.inputs.rows.adjoint(model.coefficients))
        model = cast(_in_margins(cell.loss, data.restored(model)), dtype)
        if not rounds:
            return model
        problem = replace(cell.problem(plain), y=inputs.y)
        return _proven_as_it_stands(problem, model)

    solver = setup.solver or index(cells.solver, 0)
    assert solver is not None
    aims = replace(cells, tol=_aim(inputs, cells) * (AIM_BEFORE_ROUNDING if rounds else 1))
    found, _ = solve_cells(solver, shared, aims, np.iinfo(np.int32).max, kept=1)
    sound = convex = jnp.array(True)
    if setup.tests_kernel:
        assert isinstance(shared.operator, Gram)
        by_smo = isinstance(solver, SMO)  # which keeps the coefficients' sum, and takes any kernel
        sound, convex = kernel_tests(shared.operator.matrix, inputs.weight > 0, centre=by_smo)
        sound, convex = sound & (convex | by_smo), convex & ~jnp.asarray(inputs.kernel.indefinite)
    return jax.vmap(finish)(cells, found), (sound, convex)


def _aim(inputs: Inputs, cells: Cell) -> Array:
    """Return the gap to aim for, which for one class is below the tolerance."""
    if not isinstance(cells.loss, OneClass):
        return jnp.asarray(cells.tol)
    count, kernel = len(inputs.y), inputs.kernel
    picked = jnp.arange(0, count, -(-count // SAMPLE))
    few = inputs.rows.take(picked)
    sample = kernel_matrix(kernel, few, few)
    sample = sample[:, picked] if kernel.kind == "precomputed" else sample
    return one_class_tol(cells.tol, contrast(sample))


def _proven_as_it_stands(problem: Problem, model: Solution) -> Solution:
    """Return a rounded model with the certificate of its very numbers."""
    problem = replace(problem, magnitudes=replace(problem.magnitudes, level=0.0, rounded_to=0.0))
    exact = _in_margins(problem.loss, cast(model, problem.y.dtype), -1)
    returned = candidate(problem, exact.weights, exact.bias, exact.multipliers)
    if model.weights is None:
        returned = replace(returned, coefficients=exact.coefficients)
    proof = cast(prove(problem, returned, polish=False), model.bias.dtype)
    gap = jnp.where(jnp.isnan(model.gap), jnp.nan, proof.gap)
    return replace(model, objective=proof.objective, dual=proof.dual, gap=gap)
