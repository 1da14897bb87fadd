"""The primal value of a model and the dual value of its coefficients, from the formulas.

The optimum lies between the two, so they prove a model of any size with no second solver. This
shares no code with jaxsvm.
"""

import itertools
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import numpy as np
from scipy.optimize import linprog
from scipy.spatial.distance import cdist

DEFAULTS = {
    "C": 1.0,
    "penalty": "l2",
    "l1_ratio": None,
    "kernel": None,
    "multiclass": None,
    "epsilon": 0.0,
    "nu": None,
    "fit_intercept": True,
}
BLOCK_ENTRIES = 2**17


@dataclass(frozen=True)
class Answer:
    """A model's numbers in float64, from either library.

    Attributes:
        weights: Shape (features, outputs), or None with a kernel.
        bias: Shape (outputs,).
        coefficients: αᵢyᵢ, shape (rows, outputs), or for one-vs-one (rows, classes − 1).
        polynomial: Where that is the model, a `Model.polynomial`. Only its arrays are read.
    """

    weights: np.ndarray | None
    bias: np.ndarray
    coefficients: np.ndarray
    polynomial: Any = None


def bounds(problem, answer):
    """Return the primal and the dual value of each independent part, shape (2, parts)."""
    return np.transpose([_bounds(part) for part in _parts(problem, answer)])


def scores(problem, answer, rows):
    """Return the raw scores of any rows, shape (rows, outputs)."""
    return np.hstack([_scores(p, rows) for p in _parts(problem, answer)])


def has_no_margin(problem):
    """Say whether ν-SVC has the optimum w = 0: whether feasible multipliers can cancel.

    With a kernel they cancel on its leading directions, and must leave no more than the rounding
    of a float64 sum over the whole matrix.
    """
    X, y, weight, p = problem.X, problem.y, problem.weight, SimpleNamespace(**problem.keywords)
    if kernel := "kernel" in problem.keywords:
        columns = _kernel(p, X, X[:: len(X) // 64])
        directions, sizes, _ = np.linalg.svd(columns - columns.mean(axis=0), full_matrices=False)
        X = directions[:, sizes > 1e-12 * np.linalg.norm(columns)]
    pulls = (X - X.mean(axis=0)).T / X.std(axis=0)[:, None] * (2 * y - 1)
    half = problem.keywords["nu"] * weight.sum() / 2
    equations, sums = np.vstack([pulls, y, 1 - y]), [*np.zeros(len(pulls)), half, half]
    found = linprog(0 * weight, A_eq=equations, b_eq=sums, bounds=np.c_[0 * weight, weight])
    if not (kernel and found.success):
        return found.success
    point, matrix = found.x * (2 * y - 1), _kernel(p, problem.X, problem.X)
    return point @ matrix @ point <= len(y) * 2.0**-53 * (found.x @ np.abs(matrix) @ found.x)


def _parts(problem, answer):
    """Yield each independent problem with its keywords, rows and share of the model."""
    keywords, X = DEFAULTS | problem.keywords, problem.X.astype(float)
    y, weight, form = problem.y, problem.weight, keywords["multiclass"]
    keywords["lasso"] = {"l2": 0, "l1": 1}.get(keywords["penalty"], keywords["l1_ratio"])
    keywords["power"] = 2 if keywords["loss"].startswith("squared") else 1

    def part(outputs, y, coefficients, rows=slice(None)):
        own = coefficients if answer.weights is None else answer.weights[:, outputs]
        model = {"own": own, "bias": answer.bias[outputs], "coefficients": coefficients}
        model |= {"polynomial": answer.polynomial, "outputs": outputs}
        return SimpleNamespace(**keywords, **model, X=X[rows], y=y, weight=weight[rows, None])

    if form == "ovo":
        members = [np.flatnonzero(y == k) for k in range(y.max() + 1)]
        for output, (a, b) in enumerate(itertools.combinations(range(len(members)), 2)):
            rows = np.concatenate([members[a], members[b]])
            second = y[rows, None] == b
            coefficients = answer.coefficients[rows[:, None], np.where(second, a, b - 1)]
            yield part([output], 2.0 * second - 1, coefficients, rows)
    elif form in ("weston_watkins", "crammer_singer"):
        yield part(slice(None), y[:, None] == np.arange(y.max() + 1), answer.coefficients)
    else:
        Y = y[:, None] == np.arange(y.max() + 1) if form == "ovr" else y.reshape(len(y), -1)
        Y = 2.0 * Y - 1 if keywords["loss"].endswith("hinge") else Y
        for k in range(Y.shape[1]):
            yield part([k], Y[:, [k]], answer.coefficients[:, [k]])


def _scores(p, rows):
    if p.polynomial is None:
        return _products(p, rows, p.own) + p.bias
    about = p.polynomial.monomials
    z = np.c_[np.ones(len(rows)), (rows - about.centre) / about.spread]
    return z[:, _factors(p)].prod(axis=2) @ p.polynomial.weights[:, p.outputs]


def _factors(p):
    return np.array([*itertools.combinations_with_replacement(range(p.X.shape[1] + 1), p.degree)])


def _polynomial_penalty(p):
    """Return ½‖w‖² of one output, where w is the symmetric tensor on u = (√coef0, √gamma x)."""
    about, size = p.polynomial.monomials, p.X.shape[1] + 1
    w = np.zeros((size,) * p.degree, np.longdouble)
    w[tuple(_factors(p).T)] = p.polynomial.weights[:, p.outputs].ravel()
    w = np.mean([w.transpose(axes) for axes in itertools.permutations(range(p.degree))], axis=0)
    from_u = np.diag(np.r_[0, 1 / (about.spread * p.gamma**0.5)])
    from_u[:, 0] = np.r_[1, -about.centre / about.spread] / p.coef0**0.5
    for _ in range(p.degree):
        w = np.tensordot(w, from_u, (0, 0))
    return float(np.sum(w.ravel()[p.fit_intercept :] ** 2) / 2)


def _products(p, rows, terms):
    """Return rows times weights, or the kernel's values on them times coefficients."""
    if not p.kernel:
        return rows.astype(float, copy=False) @ terms
    used = terms.any(axis=1)
    vectors, terms = p.X[used], terms[used]
    size = BLOCK_ENTRIES // (len(vectors) + 1) + 1
    return np.vstack(
        [_kernel(p, rows[i : i + size], vectors) @ terms for i in range(0, len(rows), size)]
    )


def _kernel(p, A, B):
    if p.kernel == "rbf":
        return np.exp(-(p.gamma * cdist(A, B, "sqeuclidean")).clip(max=200))  # no subnormals
    return (p.gamma * A @ B.T + p.coef0) ** p.degree


def _bounds(p):
    """Return a part's primal and dual value. A loss gives the dual point and the terms in it."""
    form = _margins if p.loss.endswith("hinge") else _tube if "epsilon" in p.loss else _one_class
    form = _classes if p.y.shape[1] > 1 else _nu_margins if p.nu and form is _margins else form
    point, gain, primal = form(p)
    if p.kernel:
        point = point.astype(float)
        own, pulled = np.hsplit(_products(p, p.X, np.hstack([p.own, point])), 2)
        model = own + p.bias, np.sum(p.own * own) / 2
        model = model if p.polynomial is None else (_scores(p, p.X), _polynomial_penalty(p))
        return primal(*model), gain(1) - np.sum(point * pulled) / 2
    used = point.any(axis=1)
    pull = np.abs(p.X[used].T @ point[used]).astype(float)  # in long doubles, for the timestamps
    penalty = (1 - p.lasso) * np.sum(p.own**2) / 2 + p.lasso * np.abs(p.own).sum()
    if p.lasso == 1:
        dual = gain(1 / max(pull.max(), 1))
    else:
        dual = gain(1) - np.sum((pull - p.lasso).clip(0) ** 2) / (2 * (1 - p.lasso))
    return primal(p.X @ p.own + p.bias, penalty), dual


# Each loss returns three things: feasible coefficients near the model's own; the dual's terms in a
# share of them, besides the penalty's; and the primal value of some scores with a penalty.


def _margins(p):
    point = _balanced(p, p.y * _boxed(p, p.y * p.coefficients))
    return point, _gain(p, point, point * p.y), lambda s, penalty: penalty + _price(p, 1 - p.y * s)


def _tube(p):
    point = _balanced(p, np.sign(p.coefficients) * _boxed(p, np.abs(p.coefficients)))
    budget = p.nu * p.C * p.weight.sum() if p.nu else 0
    if p.nu and np.abs(point).sum() > budget:
        point *= budget / np.abs(point).sum()

    def primal(scores, penalty):
        errors, epsilon = np.abs(p.y - scores), p.epsilon
        if p.nu:  # the best tube leaves a share nu outside
            epsilon = np.quantile(errors, 1 - p.nu, method="inverted_cdf", weights=p.weight)
        return penalty + budget * epsilon + _price(p, errors - epsilon)

    return point, _gain(p, point, point * p.y - p.epsilon * np.abs(point)), primal


def _nu_margins(p):
    """The model is in units of its margin ρ, so the primal takes the best ρ."""
    budget, alpha = p.nu * p.weight.sum(), (p.y * p.coefficients).clip(0)
    point = sum(
        k * _with_sum(alpha * (p.y == k), p.weight * (p.y == k), budget / 2) for k in (1, -1)
    )

    def primal(scores, penalty):
        return -(max(budget - _price(p, 1 - p.y * scores), 0) ** 2) / (4 * penalty)

    return point, lambda share: 0, primal


def _one_class(p):
    budget = p.nu * p.weight.sum()
    point = _with_sum(p.coefficients.clip(0), p.weight, budget)
    return point, lambda share: 0, lambda s, penalty: penalty + _price(p, -s) + budget * p.bias[0]


def _classes(p):
    """Weston–Watkins or Crammer–Singer. Here y marks each row's own class."""
    alpha, shared = _boxed(p, -p.coefficients * ~p.y), p.multiclass == "crammer_singer"
    if shared:
        alpha *= p.C * p.weight / np.maximum(alpha.sum(axis=1, keepdims=True), p.C * p.weight)
    point = p.y * alpha.sum(axis=1, keepdims=True) - alpha
    # Coefficients that pull on an intercept by more than their rounding prove nothing.
    balanced = np.abs(point.sum(axis=0)).max() <= 1e-12 * alpha.sum()

    def primal(scores, penalty):
        violations = (1 + scores - scores[p.y][:, None]) * ~p.y
        return penalty + _price(p, violations.max(axis=1, keepdims=True) if shared else violations)

    return point * balanced, _gain(p, alpha * balanced, alpha * balanced), primal


def _price(p, violations):
    return p.C * np.sum(p.weight * violations.clip(0) ** p.power)


def _gain(p, alpha, linear):
    squares = np.sum(alpha**2 / np.where(p.weight, p.weight, 1)) * (p.power - 1) / (4 * p.C)
    return lambda share: float(share * linear.sum() - share**2 * squares)


def _boxed(p, alpha):
    upper = p.C * p.weight if p.power == 1 else np.where(p.weight, np.inf, 0)
    return alpha.clip(0, upper).astype(np.longdouble)


def _balanced(p, point):
    """Scale down the side that pulls harder on the intercept."""
    if not p.fit_intercept:
        return point
    up, down = point.clip(0).sum(), -point.clip(None, 0).sum()
    return point * min(up, down) / np.where(point > 0, up or 1, down or 1)


def _with_sum(alpha, upper, total):
    """Scale multipliers to a sum. What their bounds cut off goes to those that have room."""
    alpha = np.minimum(alpha.astype(np.longdouble) * total / alpha.sum(), upper)
    room = (upper - alpha) * (alpha > 0)
    room = room if room.sum() > total - alpha.sum() > 0 else upper - alpha
    return alpha + room * (total - alpha.sum()) / room.sum()
