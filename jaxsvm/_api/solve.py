"""`solve`: any solver as a pure function, for use under `jit`, `vmap` and `grad`."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from jaxsvm._api.diagnostics import infeasible_nu
from jaxsvm._core.kernels import Kernel
from jaxsvm._core.multiclass import decide
from jaxsvm._core.nu import largest_nu
from jaxsvm._core.operators import Dense
from jaxsvm._core.problem import Solution
from jaxsvm._core.pytrees import pytree, static
from jaxsvm._core.sparse import Coordinates
from jaxsvm._core.traced import Rows, as_rows, outputs, variance
from jaxsvm._runtime.devices import host_device
from jaxsvm._runtime.hosts import default_devices
from jaxsvm._runtime.isolation import tracing
from jaxsvm._runtime.precision import emulates_float64
from jaxsvm._runtime.programs import compiled
from jaxsvm._solvers.cells import Cell
from jaxsvm._train import plan
from jaxsvm._train.job import Job
from jaxsvm._train.pure import Inputs, Setup, solve_purely
from jaxsvm._train.settings import Settings, check_effective

UNSOUND_KERNEL = (
    "the kernel is not finite, symmetric and positive semidefinite; "
    "solver='smo' needs only the first two"
)

Conditions = dict[str, Array]
"""Whether each condition on values holds, by the message for when it does not."""

_variance = compiled(variance, work="slight")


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
        model = self.kernel.afresh(), self.X, terms, self.bias
        rows = as_rows(X, self.bias.dtype)
        return _decisions(rows, *model, multiclass=self.multiclass, classes=self.classes)


@compiled
def _decisions(rows: Rows, *model: Any, multiclass: str | None, classes: int) -> Array:
    return decide(outputs(rows, *model), multiclass, classes)


def solve(
    X: Any, y: Any = None, *, classes: int = 2, sample_weight: Any = None, **keywords: Any
) -> Solved:
    """Solve an SVM to a proven gap, inside any JAX transformation.

    It works in float64, and proves the model after rounding it to the precision of X. A TPU
    only emulates float64, so there it runs on the host's CPU. Inside a transformation it cannot
    leave the TPU, and proves nothing: `gap` is infinite.

    Derivatives in X, the targets, the weights of rows, C, gamma and any number that a kernel
    function closes over come from the optimality conditions, and are NaN where those cannot be
    solved. So they are those of the optimum, whatever the solver. With `Descent` or `DualAscent`
    they do not follow the steps: they hold once it has converged, and are 0 in its learning rate.

    Args:
        X: An array or a JAX sparse matrix, shape (rows, features).
        y: Two labels of which the larger is +1, class numbers from 0, or targets.
        classes: The number of classes, which must be known while tracing.
        sample_weight: Weight k counts as k copies of a row. Use 0 for padding.
        **keywords: Those of `fit`, less `class_weight`. Numbers may be traced, a solver's too.

    Raises:
        ValueError: For bad shapes or keywords, and outside a transformation for bad values.
            Inside one, bad values give NaN, and `converged` is false.

    Example:
        >>> X, y = jnp.array([[-1.0], [1.0]]), jnp.array([-1, 1])
        >>> slope = jax.grad(lambda C: solve(X, y, C=C).weights[0])(0.25)
        >>> round(float(slope), 3)
        2.0
    """
    arguments = X, y, sample_weight, keywords
    if not _moves_to_host(arguments):
        return _solve(X, y, sample_weight, keywords, classes)
    with jax.default_device(host_device()):
        X, y, sample_weight, keywords = jax.tree.map(_fetched, arguments)
        return _solve(X, y, sample_weight, keywords, classes)


def _moves_to_host(arguments: Any) -> bool:
    """Say whether the call would run on emulated float64, and is free to run elsewhere."""
    arrays = [leaf for leaf in jax.tree.leaves(arguments) if isinstance(leaf, jax.Array)]
    if tracing() or not all(array.is_fully_addressable for array in arrays):
        return False
    placed = [device for array in arrays if array.committed for device in array.devices()]
    return any(map(emulates_float64, placed or default_devices()))


def _fetched(leaf: Any) -> Any:
    return jax.device_get(leaf) if isinstance(leaf, jax.Array) else leaf


def _solve(X: Any, y: Any, sample_weight: Any, keywords: dict[str, Any], classes: int) -> Solved:
    settings = Settings().change(keywords)
    if settings.class_weight:
        raise ValueError("solve takes no class_weight: use sample_weight, or fit")
    classes = classes if settings.task == "classification" else 0
    settings.check(classes)
    check_effective(keywords, [settings], classes)

    rows = _represented(as_rows(X), settings)
    y, weight = _columns(rows, y, sample_weight, settings)
    y, conditions = _encoded(rows, y, weight, classes=classes)
    _require(conditions)
    kernel = settings.make_kernel(rows.width, partial(_variance, rows, weight))
    cell = settings.cell(classes, 1.0 if settings.reg is None else weight.sum())
    setup = _setup(settings, classes, rows, cell)
    cell, kernel = jax.tree.map(lambda leaf: jnp.asarray(leaf, y.dtype), (cell, kernel))
    if settings.nu_svc:
        cell = _with_feasible_nu(cell, y, weight, setup)
    found, (sound, convex) = solve_purely(setup, Inputs(rows, kernel.afresh(), y, weight), cell)
    conditions[UNSOUND_KERNEL] = sound
    _require(conditions)
    vectors = None if kernel.kind in ("linear", "precomputed") else rows
    weights, bias, dual_coef, objective, gap, converged = _joined(found, cell, conditions, convex)
    return Solved(
        weights,
        bias,
        dual_coef,
        objective,
        gap,
        converged,
        kernel,
        vectors,
        setup.strategy,
        classes,
    )


def _represented(rows: Rows, settings: Settings) -> Rows:
    """Make sparse rows dense where that is quicker, or where a solver visits them one by one."""
    count, width = rows.matrix.shape
    if settings.kernel == "precomputed" and count != width:
        raise ValueError(f"a precomputed kernel matrix must be square, not {(count, width)}")
    if isinstance(rows, Dense):
        return rows
    visited = settings.named_solver is not None and settings.named_solver.sequential
    quicker = plan.densified(count, width, rows.matrix.nse, settings.kernel == "linear")
    return Dense(rows.dense()) if visited or quicker else rows


def _columns(
    rows: Rows, y: ArrayLike | None, weight: ArrayLike | None, settings: Settings
) -> tuple[Array, Array]:
    """Return the labels and the weights, in the precision of the rows."""
    count, dtype = rows.matrix.shape[0], rows.matrix.dtype
    if y is None and settings.task != "one_class":
        raise ValueError("y is missing: only loss='one_class' needs none")
    y = jnp.zeros(count, dtype) if y is None else jnp.asarray(y, dtype)
    weight = jnp.ones(count, dtype) if weight is None else jnp.asarray(weight, dtype)
    if y.shape != (count,) or weight.shape != (count,):
        raise ValueError(f"X has {count} rows, y {y.shape} and sample_weight {weight.shape}")
    return y, weight


@partial(compiled, work="slight")
def _encoded(rows: Rows, y: Array, weight: Array, *, classes: int) -> tuple[Array, Conditions]:
    """Return class numbers or targets, and the conditions on the data."""
    entries, present = (rows.matrix if isinstance(rows, Dense) else rows.matrix.data), weight > 0
    usable = (jnp.isfinite(weight) & (weight >= 0)).all() & present.any()
    conditions = {
        "X holds NaN or infinity": jnp.isfinite(entries).all(),
        "y holds NaN or infinity": jnp.isfinite(y).all(where=present),
        "sample_weight must be finite, at least 0, and not all 0": usable,
    }
    y = jnp.where(jnp.isfinite(y), y, 0)
    if classes == 2:
        low, high = y.min(where=present, initial=jnp.inf), y.max(where=present, initial=-jnp.inf)
        two = ((y == low) | (y == high)).all(where=present) & (low < high)
        conditions["y must hold two labels: for more, give classes= and count from 0"] = two
        y = (y == high).astype(y.dtype)
    elif classes:
        numbered = jnp.isin(y, jnp.arange(classes, dtype=y.dtype)).all(where=present)
        conditions[f"y must hold the class numbers 0 to {classes - 1}"] = numbered
    return y, conditions


def _with_feasible_nu(cell: Any, y: Array, weight: Array, setup: Setup) -> Cell:
    """Keep rounding from lifting nu above what the classes allow. A larger one gives NaN."""
    totals = jnp.zeros(setup.classes, weight.dtype).at[y.astype(jnp.int32)].add(weight)
    nu, largest = cell.loss.nu, lax.stop_gradient(largest_nu(totals, setup.strategy))
    rounding = 4 * jnp.finfo(weight.dtype).eps * largest
    if not tracing() and nu > largest + rounding:
        raise ValueError(infeasible_nu(nu, float(largest + rounding)))
    nu = jnp.where(jnp.abs(nu - largest) <= rounding, nu - 2 * rounding, nu)
    return replace(cell, loss=replace(cell.loss, nu=nu))


def _require(conditions: Conditions) -> None:
    """Outside a transformation, raise for a condition that fails."""
    for message, holds in conditions.items():
        if not tracing() and not holds:
            raise ValueError(message)


def _setup(settings: Settings, classes: int, rows: Rows, cell: Cell) -> Setup:
    """Choose the solver, and the form in which it gets the data."""
    count, linear = rows.matrix.shape[0], settings.kernel == "linear"
    known = not isinstance(settings.coef0, jax.core.Tracer)
    kernel = Kernel(settings.kernel, coef0=settings.coef0 if known else 0, degree=settings.degree)
    by_smo = kernel.indefinite and settings.allows_smo(classes)
    job = Job(
        loss=cell.loss,
        lasso=settings.penalty != "l2",
        intercept=settings.fit_intercept,
        linear=linear,
        solver=plan.SOLVERS["smo"] if by_smo else settings.named_solver,
        rows=count,
        features=rows.width,
        stored=rows.matrix.nse / count if isinstance(rows, Coordinates) else None,
    )
    solver, gram = plan.traced_solver(job)
    return Setup(
        solver=None if settings.optax else solver,
        strategy=settings.strategy(classes),
        classes=classes,
        gram=gram,
        intercept=settings.fit_intercept,
        centres_rows=linear and isinstance(rows, Dense) and settings.centres_rows(sparse=False),
        centres_targets=settings.centres_targets,
        tests_kernel=not (known and kernel.proven),
    )


@partial(compiled, work="slight")
def _joined(
    found: Solution, cell: Cell, conditions: Conditions, convex: Array
) -> tuple[Array | None, Array, Array, Array, Array, Array]:
    """Return the arrays of `Solved` from the solutions of its cells, or NaN for bad values."""

    def outputs_last(part: Array) -> Array:
        part = part.reshape(-1, *part.shape[2:])
        return part[0] if len(part) == 1 else part.T

    valid = jnp.stack(list(conditions.values())).all()
    found = jax.tree.map(lambda leaf: jnp.where(valid, leaf, jnp.nan), found)
    weights, bias, dual_coef = jax.tree.map(
        outputs_last, (found.weights, found.bias, found.coefficients)
    )
    gap = lax.stop_gradient(found.gap).max()
    proven = jnp.where(convex | jnp.isnan(gap), gap, jnp.inf)
    return weights, bias, dual_coef, cell.unit * found.objective.sum(), proven, gap <= cell.tol
