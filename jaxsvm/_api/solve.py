"""`solve`: any solver as a pure function, for use under `jit`, `vmap` and `grad`."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from jaxsvm._core.certificate import candidate, prove
from jaxsvm._core.kernels import Kernel, centred, contrast
from jaxsvm._core.multiclass import decide
from jaxsvm._core.operators import Dense, Gram
from jaxsvm._core.problem import Solution
from jaxsvm._core.pytrees import cast, index, pytree, static
from jaxsvm._core.roundoff import UNIT, Magnitudes
from jaxsvm._core.sparse import Coordinates
from jaxsvm._core.traced import Rows, as_rows, kernel_matrix, outputs
from jaxsvm._runtime.isolation import tracing
from jaxsvm._runtime.precision import in_float64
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
from jaxsvm._train import plan
from jaxsvm._train.settings import Settings, check_effective


@pytree
class Solved:
    """What `solve` returns. All shapes are static, so `dual_coef` covers every row.

    The last axis of `weights`, `dual_coef` and `bias` is that of `Model`.

    Attributes:
        weights: Shape (features, outputs). None with a kernel.
        bias: Shape (outputs,).
        dual_coef: αᵢyᵢ, shape (rows, outputs).
        objective: The primal value.
        gap: The relative duality gap. It has no derivative.
        converged: Whether `gap` is within the tolerance.

    Example:
        >>> X, y = jnp.array([[-1.0], [1.0]]), jnp.array([-1, 1])
        >>> solved = solve(X, y, C=0.25)
        >>> [round(score, 2) for score in solved.decision_function(X).tolist()]
        [-0.5, 0.5]
    """

    weights: Array | None
    bias: Array
    dual_coef: Array
    objective: Array
    gap: Array
    converged: Array
    kernel: Kernel
    X: Rows | None
    multiclass: str | None = static()
    classes: int = static()

    def decision_function(self, X: Any) -> Array:
        """Return the scores of new rows, as `Model.decision_function` does."""
        terms = self.dual_coef if self.weights is None else self.weights
        scores = outputs(as_rows(X, self.bias.dtype), self.kernel, self.X, terms, self.bias)
        return decide(scores, self.multiclass, self.classes)


def solve(
    X: Any, y: Any = None, *, classes: int = 2, sample_weight: Any = None, **keywords: Any
) -> Solved:
    """Solve an SVM to a proven gap, inside any JAX transformation.

    Derivatives in X, the targets, the weights of rows, C, gamma and any number that a kernel
    function closes over come from the optimality conditions. They are NaN where those cannot be
    solved. The result has the precision of X. Inside a transformation nothing raises on values:
    read `converged`.

    Args:
        X: An array or a JAX sparse matrix, shape (rows, features).
        y: Two labels of which the larger is +1, class numbers from 0, or targets.
        classes: The number of classes, which must be known while tracing.
        sample_weight: Weight k counts as k copies of a row. Use 0 for padding.
        **keywords: Those of `fit`, less `class_weight`. Numbers may be traced.

    Example:
        >>> X, y = jnp.array([[-1.0], [1.0]]), jnp.array([-1, 1])
        >>> slope = jax.grad(lambda C: solve(X, y, C=C).weights[0])(0.25)
        >>> round(float(slope), 3)
        2.0
    """
    settings = Settings().change(keywords)
    if settings.class_weight:
        raise ValueError("solve takes no class_weight: use sample_weight, or fit")
    classes = classes if settings.task == "classification" else 0
    settings.check(classes)
    check_effective(keywords, [settings], classes)
    rows = as_rows(X)
    (count, width), dtype = rows.matrix.shape, rows.matrix.dtype
    if y is None and settings.task != "one_class":
        raise ValueError("y is missing: only loss='one_class' needs none")
    labels = jnp.zeros(count, dtype) if y is None else jnp.asarray(y, dtype)
    weight = jnp.ones(count, dtype) if sample_weight is None else jnp.asarray(sample_weight, dtype)
    if labels.shape != (count,) or weight.shape != (count,):
        raise ValueError(f"X has {count} rows, y {labels.shape} and sample_weight {weight.shape}")
    labels, valid = _encoded(labels, weight, classes)

    stored = rows.matrix.nse if isinstance(rows, Coordinates) else None
    if stored and plan.densified(count, width, stored, settings.kernel == "linear"):
        rows, stored = Dense(rows.dense()), None
    kernel = settings.make_kernel(width, partial(_variance, rows, weight))
    cell, strategy = settings.cell(classes, weight.sum()), settings.strategy(classes)
    linear, lasso, named = kernel.kind == "linear", settings.penalty != "l2", settings.named_solver
    job = plan.Job(
        cell.loss,
        lasso,
        settings.fit_intercept,
        linear,
        named,
        count,
        width,
        stored and stored / count,
    )
    solver, gram = plan.traced_solver(job)
    numbers = jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), (cell, kernel))
    cells = split_classes(index(numbers[0], None), strategy, classes)
    setup = Setup(
        None if settings.optax else solver,
        gram,
        settings.fit_intercept,
        linear and settings.centres_rows(sparse=False) and stored is None,
        settings.centres_targets,
    )
    found = _solve(setup, rows, numbers[1].afresh(), labels, weight, index(cells, 0))

    weights, bias, coefficients = (
        None if part is None else jnp.where(valid, part, jnp.nan).reshape(-1, *part.shape[2:])
        for part in (found.weights, found.bias, found.coefficients)
    )
    assert bias is not None
    assert coefficients is not None
    column = (..., 0) if len(bias) == 1 else (..., slice(None))
    gap = jnp.where(valid, lax.stop_gradient(found.gap).max(), jnp.nan)
    return Solved(
        weights=None if weights is None else weights.T[column],
        bias=bias[column],
        dual_coef=coefficients.T[column],
        objective=jnp.where(valid, cell.unit * found.objective.sum(), jnp.nan),
        gap=gap,
        converged=gap <= settings.tol,
        kernel=kernel,
        X=None if linear or kernel.kind == "precomputed" else rows,
        multiclass=strategy,
        classes=classes,
    )


@pytree
class Setup:
    """The choices that shape the program.

    Attributes:
        solver: The solver, unless each cell has its own.
        gram: Whether it is given the Gram matrix.
        intercept: Whether the model has one.
        centres_rows: Whether linear rows are centred.
        centres_targets: Whether the targets are.
    """

    solver: Solver | None
    gram: bool = static()
    intercept: bool = static()
    centres_rows: bool = static()
    centres_targets: bool = static()


@compiled
def _solve(
    setup: Setup, rows: Rows, kernel: Kernel, y: Array, weight: Array, cells: Cell
) -> Solution:
    """Return each cell's solution in the user's coordinates, with its derivatives attached."""
    found = in_float64(partial(_solve_and_prove, setup), rows, kernel, y, weight, cells)
    # Derivatives are taken in centred coordinates too, where their equations are better posed.
    shared, offset, level = _shared(
        setup, rows, kernel, y, weight, setup.gram and kernel.kind != "linear"
    )

    def attach(cell: Cell, found: Solution) -> Solution:
        centred = _shifted(found, -offset, -level)
        moved = _shifted(differentiable(cell.problem(shared), centred), offset, level)
        return _with_derivatives(found, moved)

    return jax.vmap(attach)(cells, found)


@jax.custom_jvp
def _with_derivatives(value: Solution, like: Solution) -> Solution:
    """Return a solution exactly as it was proven, with the derivatives of one that is like it."""
    return value


_with_derivatives.defjvp(lambda primals, tangents: (primals[0], tangents[1]))


def _solve_and_prove(setup: Setup, *arguments: Any) -> Solution:
    """Solve in float64, round the models to the precision of the rows, and prove those."""
    dtype = arguments[2].dtype
    rows, kernel, y, weight, cells = cast(arguments, jnp.float64)
    shared, offset, level = _shared(setup, rows, kernel, y, weight, setup.gram)
    if not cells.loss.nonnegative:
        few = rows.take(jnp.arange(0, len(y), -(-len(y) // 64)))
        sample = shared.operator.matrix if setup.gram else kernel_matrix(kernel, few, few)
        cells = replace(cells, tol=one_class_tol(cells.tol, contrast(sample)))
    solver = setup.solver or index(cells.solver, 0)
    found, _ = solve_cells(solver, shared, cells, np.iinfo(np.int32).max, kept=1)
    rounded_to = float(jnp.finfo(dtype).eps) * (dtype != jnp.float64)
    shared = replace(shared, magnitudes=replace(shared.magnitudes, rounded_to=rounded_to))
    plain = replace(setup, centres_rows=False, centres_targets=False)
    exact, *_ = _shared(plain, rows, kernel, y, weight, kernel.kind != "linear")

    def finish(cell: Cell, found: Solution) -> Solution:
        model = prove_cell(shared, cell, found)
        if setup.gram and kernel.kind == "linear":
            centred = _shared(setup, rows, kernel, y, weight, gram=False)[0].operator
            model = replace(model, weights=centred.adjoint(model.coefficients))
        model = cast(_shifted(model, offset, level), dtype)
        if dtype == jnp.float64:
            return model
        problem = cell.problem(exact)
        returned = candidate(problem, model.weights, model.bias, model.multipliers)
        if model.weights is None:
            returned = replace(returned, coefficients=model.coefficients.astype(float))
        proof = cast(prove(problem, returned, polish=False), dtype)
        gap = jnp.where(jnp.isnan(model.gap), jnp.nan, proof.gap)
        return replace(model, objective=proof.objective, dual=proof.dual, gap=gap)

    return jax.vmap(finish)(cells, found)


@jax.default_matmul_precision("highest")
def _shared(
    setup: Setup, rows: Rows, kernel: Kernel, y: Array, weight: Array, gram: bool
) -> tuple[Shared, Array, Array]:
    """Return the data as the solver sees it, and what was subtracted from the rows and targets."""
    share = lax.stop_gradient(weight / weight.sum())
    offset = lax.stop_gradient(rows.adjoint(share[None])[0]) * setup.centres_rows
    level = lax.stop_gradient(share @ y) * setup.centres_targets
    operator: Any = Dense(rows.matrix - offset[None]) if setup.centres_rows else rows
    errors = (rows.width + 2) * UNIT * jnp.abs(offset)
    if not gram:
        sizes = replace(Magnitudes.of(operator), offset=errors)
    else:
        squares, matrix = operator.diagonal(), kernel_matrix(kernel, operator, operator)
        if kernel.kind == "rbf" and isinstance(rows, Dense):
            squares = jnp.sum(centred(rows.matrix, rows.matrix)[0] ** 2, axis=1)
        elif kernel.kind not in ("linear", "rbf", "poly"):
            squares = matrix.diagonal()
        operator, sizes = (
            Gram(matrix),
            kernel.magnitudes(squares, rows.width + len(y) * (kernel.kind == "linear")),
        )
        sizes = replace(sizes, offset=jnp.linalg.norm(errors))
    sizes = lax.stop_gradient(replace(sizes, level=2 * UNIT * jnp.abs(level)))
    return Shared(operator, sizes, (y - level)[None], weight[None], setup.intercept), offset, level


@jax.default_matmul_precision("highest")
def _shifted(solution: Solution, offset: Array, level: Array) -> Solution:
    """Return a model of centred data in the coordinates from before the centring."""
    shift = 0 if solution.weights is None else solution.weights @ offset
    return replace(solution, bias=solution.bias - shift + level, scores=solution.scores + level)


def _encoded(labels: Array, weight: Array, classes: int) -> tuple[Array, Array]:
    """Return class numbers or targets, and whether they and the weights are valid."""
    present, weighed = weight > 0, (weight >= 0).all()
    labelled, advice = jnp.array(True), f"y must hold the class numbers 0 to {classes - 1}"
    if classes == 2:
        low = labels.min(where=present, initial=jnp.inf)
        high = labels.max(where=present, initial=-jnp.inf)
        labelled = ((labels == low) | (labels == high) | ~present).all() & (low < high)
        labels = (labels == high).astype(labels.dtype)
        advice = "y must hold two labels: for more, give classes= and number them from 0"
    elif classes:
        labelled = (jnp.isin(labels, jnp.arange(classes, dtype=labels.dtype)) | ~present).all()
    if not tracing() and not (weighed & labelled):
        raise ValueError(advice if weighed else "sample_weight must not be negative or NaN")
    return labels, weighed & labelled


def _variance(rows: Rows, weight: Array) -> Array:
    share = weight / (weight.sum() * rows.width)
    mean = rows.adjoint(share[None]).sum()
    if isinstance(rows, Dense):
        return jnp.sum(share[:, None] * (rows.matrix - mean) ** 2)
    return jnp.sum(share * rows.diagonal()) - mean**2
