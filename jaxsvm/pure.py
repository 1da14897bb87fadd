"""`solve`: the certified solver as a pure function, for use under `jit`, `vmap` and `grad`."""

import itertools
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.experimental import sparse

from jaxsvm.blocks import interleaved
from jaxsvm.certificate import feasible, prove
from jaxsvm.decisions import decide
from jaxsvm.features import Dense, Rows, Table, Widened, split
from jaxsvm.kernels import Kernel
from jaxsvm.precision import in_float64
from jaxsvm.problem import Problem, Solution
from jaxsvm.programs import compiled
from jaxsvm.pytrees import NOTHING, Leaf, pytree, static
from jaxsvm.roundoff import EPS, Magnitudes, measure
from jaxsvm.settings import Settings, check_effective
from jaxsvm.solvers.base import blank
from jaxsvm.solvers.implicit import differentiable
from jaxsvm.solvers.preconditioners import survey
from jaxsvm.solvers.stages import Stage, kernel_stages, linear_stages
from jaxsvm.sparse_rows import Sparse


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

    weights: Leaf
    bias: Leaf
    dual_coef: Leaf
    objective: Leaf
    gap: Leaf
    converged: Leaf
    kernel: Kernel
    X: Leaf
    multiclass: str | None = static()
    classes: int = static()

    @jax.default_matmul_precision("highest")
    def decision_function(self, X: Any) -> Array:
        """Return the scores of new rows, as `Model.decision_function` does."""
        rows, weights = _rows(X, self.bias.dtype), self.weights
        if weights is None:
            rows, weights = Dense(_kernel_matrix(self.kernel, rows, self.X)), self.dual_coef
        outputs = rows.scores(weights.reshape(len(weights), -1).T).T + self.bias.reshape(1, -1)
        return decide(outputs, self.multiclass, self.classes)


def solve(
    X: Any, y: Any = None, *, classes: int = 2, sample_weight: Any = None, **keywords: Any
) -> Solved:
    """Solve an SVM to a proven gap, inside any JAX transformation.

    Derivatives in X, the targets, the weights of rows, C, gamma and any number that a kernel
    function closes over come from the optimality conditions. They are NaN where those cannot be
    solved. The work runs in the precision of X, and nothing raises on values: read `converged`.

    Args:
        X: An array or a JAX sparse matrix, shape (rows, features).
        y: Two labels of which the larger is +1, class numbers from 0, or targets.
        classes: The number of classes, which must be known while tracing.
        sample_weight: Weight k counts as k copies of a row. Use 0 for padding.
        **keywords: Those of `fit`, less `solver` and `class_weight`. Numbers may be traced.

    Example:
        >>> X, y = jnp.array([[-1.0], [1.0]]), jnp.array([-1, 1])
        >>> slope = jax.grad(lambda C: solve(X, y, C=C).weights[0])(0.25)
        >>> round(float(slope), 3)
        2.0
    """
    settings = Settings().change(keywords)
    if settings.solver or settings.class_weight:
        raise ValueError("solve takes no solver and no class_weight: use sample_weight, or fit")
    classes = classes if settings.task == "classification" else 0
    settings.check(classes)
    check_effective(keywords, [settings], classes)
    features = _rows(X, None)
    (rows, width), dtype = features.shape, features.matrix.dtype
    if y is None and settings.task != "one_class":
        raise ValueError("y is missing: only loss='one_class' needs none")
    labels = jnp.zeros(rows, dtype) if y is None else jnp.asarray(y, dtype)
    weight = jnp.ones(rows, dtype) if sample_weight is None else jnp.asarray(sample_weight, dtype)
    if labels.shape != (rows,) or weight.shape != (rows,):
        raise ValueError(f"X has {rows} rows, y {labels.shape} and sample_weight {weight.shape}")
    valid = (weight >= 0).all()
    if classes == 2:
        low, high = (
            extreme(jnp.where(weight > 0, labels, jnp.nan)) for extreme in (jnp.nanmin, jnp.nanmax)
        )
        valid &= ((labels == low) | (labels == high) | (weight == 0)).all() & (low < high)
        labels = (labels == high).astype(dtype)
    elif classes:
        valid &= (jnp.isin(labels, jnp.arange(classes, dtype=dtype)) | (weight == 0)).all()

    kernel = settings.make_kernel(width, partial(_variance, features, weight))
    linear, strategy = kernel.kind == "linear", settings.strategy(classes)
    source: Rows | Table = features
    back: Any = slice(None)
    if not linear:
        order = interleaved(np.arange(rows))
        source = Table(_kernel_matrix(kernel, features, features)[order][:, order])
        labels, weight, back = labels[order], weight[order], np.argsort(order)
    offset = jnp.zeros(width, dtype)
    if isinstance(source, Dense) and settings.fit_intercept and settings.task != "one_class":
        offset = lax.stop_gradient(weight @ source.matrix / weight.sum())
        source = Dense(source.matrix - offset[None])

    # One-vs-rest and one-vs-one are further lanes, each with its +1 class and its rows.
    pairs = np.array(list(itertools.combinations(range(classes), 2)), dtype)
    positives = (
        pairs[:, 1] if strategy == "ovo" else np.arange(classes) if strategy == "ovr" else [1]
    )
    members = (
        (labels[None, :, None] == pairs[:, None]).any(axis=2)
        if strategy == "ovo"
        else np.ones((len(positives), 1))
    )

    def problem(positive: Array, member: Array) -> Problem:
        loss = settings.make_loss(classes, weight.sum(), positive)
        whole = Problem(
            features=NOTHING,
            y=labels,
            weight=weight * member,
            loss=loss,
            penalty=settings.make_penalty(),
            magnitudes=NOTHING,
            intercept=settings.fit_intercept,
        )
        return jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), whole)

    problems = jax.vmap(problem)(jnp.asarray(positives, dtype), jnp.asarray(members, dtype))
    numbers = jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), kernel)
    exact = None if linear else lax.stop_gradient((numbers, features, order))
    found = _solve(source, problems, jnp.asarray(settings.tol, dtype), exact)
    weights, bias, coefficients = (
        jnp.where(valid, part, jnp.nan).reshape(-1, *part.shape[2:])
        for part in (found.weights, found.bias, found.coefficients)
    )
    bias -= jnp.matmul(weights, offset, precision="highest") if linear else 0
    bias -= bias.mean() * (found.bias.shape[1] > 1)
    column = (..., 0) if len(bias) == 1 else (..., slice(None))
    gap = jnp.where(valid, lax.stop_gradient(found.gap).max(), jnp.nan)
    return Solved(
        weights=weights.T[column] if linear else None,
        bias=bias[column],
        dual_coef=coefficients.T[back][column],
        objective=jnp.where(valid, settings.unit * found.objective.sum(), jnp.nan),
        gap=gap,
        converged=gap <= settings.tol,
        kernel=kernel,
        X=None if linear or kernel.kind == "precomputed" else features,
        multiclass=strategy,
        classes=classes,
    )


@compiled
def _solve(source: Rows | Table, problems: Problem, tol: Array, exact: Any) -> Solution:
    """Solve problems that share their data, with the first stage that an accelerator would use."""
    rows, outputs, lasso = (
        problems.y.shape[1],
        problems.loss.shape[0],
        problems.penalty.lasso is not None,
    )
    if isinstance(source, Table):
        stages = kernel_stages(rows, outputs, True, False, newton=True)
        features, remainder = split(lax.stop_gradient(source), stages[0].rank or 0)
        shared: dict[str, Any] = {
            "features": features,
            "magnitudes": lax.stop_gradient(_table_magnitudes(source, 0.0)),
            "remainder": replace(remainder, source=source),
        }
    else:
        stages = linear_stages(rows, source.shape[1], outputs, lasso, False, newton=True)
        shared = {"features": source, "magnitudes": measure(lax.stop_gradient(source))}
    stage: Stage = replace(stages[0], patience=max(stages[0].patience, 200))

    geometry = survey(
        lax.stop_gradient(shared["features"]),
        lax.stop_gradient(shared.get("remainder")),
        intercept=problems.intercept,
        rotate=stage.rotate,
    )

    def one(problem: Problem) -> Solution:
        problem = replace(problem, **shared)
        fixed = lax.stop_gradient(problem)
        solver: Any = stage.solver(lax.stop_gradient(0.8 * tol))
        state = lax.while_loop(
            lambda state: ~solver.finished(state, None),
            lambda state: solver.step(fixed, geometry, state, None)[0],
            solver.start(fixed, geometry, blank(fixed)),
        )
        found = state.standing.best
        proven = in_float64(_prove, fixed, found, exact)
        gap = jnp.where(jnp.isnan(found.gap), jnp.nan, proven.gap)
        return differentiable(
            problem,
            replace(
                proven,
                weights=found.weights if isinstance(source, Table) else proven.weights,
                gap=gap,
            ),
        )

    return jax.vmap(one)(problems)


def _table_magnitudes(table: Table, error: Leaf) -> Magnitudes:
    lengths = jnp.abs(table.diagonal()) ** 0.5
    return Magnitudes(lengths, lengths[:0], jnp.asarray(error, lengths.dtype))


def _prove(problem: Problem, found: Solution, exact: Any) -> Solution:
    proven = _in_double(problem, found, exact)
    return jax.tree.map(lambda new, old: new.astype(old.dtype), proven, found)


def _in_double(problem: Problem, found: Solution, exact: Any) -> Solution:
    """Prove a solution in float64. With a kernel, `exact` is that with its rows and their order."""
    features = problem.features
    problem = _widened(replace(problem, features=NOTHING, remainder=None))
    if exact is None:
        wide = Widened(features.matrix, 1024) if isinstance(features, Dense) else _widened(features)
        return prove(replace(problem, features=wide), found, None, polish=True)
    (kernel, rows), order = _widened(exact[:2]), exact[2]
    table = Table(_kernel_matrix(kernel, rows, rows)[order][:, order])
    sizes = _table_magnitudes(table, kernel.error(rows.shape[1]) * EPS)
    problem = replace(problem, features=Dense(table.matrix[:, :0]), magnitudes=sizes)
    products = table.inner(problem.coefficients(feasible(problem, found.multipliers)))
    return prove(problem, replace(found, weights=found.weights[:, :0]), products, polish=True)


def _widened(tree: Any) -> Any:
    return jax.tree.map(lambda leaf: leaf.astype(float) if leaf.dtype.kind == "f" else leaf, tree)


def _rows(X: Any, dtype: Any) -> Rows:
    X = X.to_bcoo() if isinstance(X, sparse.BCSR) else X
    X = sparse.BCOO.from_scipy_sparse(X) if hasattr(X, "tocoo") else X
    X = X if isinstance(X, sparse.BCOO) else jnp.asarray(X)
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(f"X must have shape (rows, features) and not be empty: {X.shape}")
    X = X.astype(
        dtype
        or (
            jnp.promote_types(X.dtype, "float32") if X.dtype.kind == "f" else jnp.result_type(float)
        )
    )
    return Sparse(X.sum_duplicates(nse=X.nse)) if isinstance(X, sparse.BCOO) else Dense(X)


def _variance(features: Rows, weight: Array) -> Array:
    share = weight / (weight.sum() * features.shape[1])
    mean = features.adjoint(share[None]).sum()
    if isinstance(features, Dense):
        return jnp.sum(share[:, None] * (features.matrix - mean) ** 2)
    return jnp.sum(share * features.squares(axis=1)) - mean**2


@jax.default_matmul_precision("highest")
def _kernel_matrix(kernel: Kernel, A: Rows, B: Rows) -> Array:
    if kernel.kind == "precomputed":
        return A.dense()
    if callable(kernel.kind) or (isinstance(A, Dense) and isinstance(B, Dense)):
        return kernel.matrix(A.dense(), B.dense())
    units = jnp.eye(A.shape[0], dtype=A.matrix.dtype)[:, None]
    products = lax.map(lambda unit: B.scores(A.adjoint(unit))[0], units, batch_size=16)
    return kernel.from_products(products, A.squares(1), B.squares(1))
