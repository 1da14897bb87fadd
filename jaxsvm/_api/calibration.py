"""Probabilities from scores. A calibration holds Platt's (A, B) for each output of a model.

exp(−(A·score + B)) is the odds of an output's positive class. One-vs-one couples the pairs'
probabilities, and the other ways with many classes normalise the classes' odds.

References:
    Platt, "Probabilistic outputs for support vector machines", 1999.
    Wu, Lin and Weng, "Probability estimates for multi-class classification by pairwise coupling",
    2004: their second method.
"""

from typing import Any

import numpy as np

from jaxsvm._core.multiclass import pairs

NEWTON_STEPS, HALVINGS = 100, 30
SETTLED = 1e-13
"""The fall in the mean log loss that is no longer worth a step."""
RIDGE = 1e-12
"""Keeps Newton's equations regular where all scores are equal."""
LEAST_PAIRWISE = 1e-7
"""No pair is surer than this, as in LIBSVM, so that coupling gives every class some chance."""


def fit_sigmoids(
    scores: np.ndarray, positive: np.ndarray, weight: np.ndarray, output: np.ndarray, outputs: int
) -> np.ndarray:
    """Return the (A, B) of least log loss for each output, shape (outputs, 2).

    The arrays broadcast against each other, and `output` says whose each score is. A is never
    positive: where held-out scores point the wrong way, the probability is the base rate.
    """
    arrays = np.broadcast_arrays(scores, positive, weight, output)
    scores, positive, weight, output = (array.ravel() for array in arrays)

    def total(values: np.ndarray) -> np.ndarray:
        return np.bincount(output, weight * values, outputs)

    up, down = total(positive), total(~positive)
    # Platt's targets stop short of 0 and 1, which keeps A finite where the classes are apart.
    target = np.where(positive, ((up + 1) / (up + 2))[output], (1 / (down + 2))[output])
    weight = weight / (up + down + (up + down == 0))[output]
    centre = total(scores)
    spread = np.sqrt(total((scores - centre[output]) ** 2))
    spread[spread <= 1e-12 * abs(centre)] = np.inf
    z = (scores - centre[output]) / spread[output]
    z *= (total(z * target) > 0)[output]

    def evaluate(line: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        logit = line[0][output] * z + line[1][output]
        softplus = np.maximum(logit, 0) + np.log1p(np.exp(-abs(logit)))
        return total(softplus - target * logit), np.exp(logit - softplus)

    line = np.stack([np.zeros(outputs), np.log((up + 1) / (down + 1))])
    loss, p = evaluate(line)
    for _ in range(NEWTON_STEPS):
        error, curvature = p - target, p * (1 - p)
        slope = np.stack([total(error * z), total(error)])
        a, b, c = total(curvature * z * z) + RIDGE, total(curvature * z), total(curvature) + RIDGE
        step = np.stack([c * slope[0] - b * slope[1], a * slope[1] - b * slope[0]]) / (a * c - b**2)
        if ((step * slope).sum(axis=0) < SETTLED).all():
            break
        for _ in range(HALVINGS):
            trial, p = evaluate(line - step)
            if not (worse := trial > loss + SETTLED).any():
                break
            step[:, worse] /= 2
        line, loss = line - step, trial
    return -np.stack([line[0] / spread, line[1] - line[0] * centre / spread], axis=1)


def fit_softmax(scores: np.ndarray, y: np.ndarray, weight: np.ndarray) -> np.ndarray:
    """Return one A for all classes, and each one's B, from scores of shape (rows, classes).

    A shared A makes the probabilities depend only on differences of scores, as the labels do.
    """
    from scipy.optimize import minimize
    from scipy.special import log_softmax

    classes, share = scores.shape[1], weight / weight.sum()
    doubt = 1 / (np.bincount(y, weight, classes)[y, None] + 2)  # as in Platt's targets
    target = np.where(y[:, None] == np.arange(classes), 1 - doubt, doubt / (classes - 1))
    centre = share @ scores
    spread = np.sqrt(share @ (scores - centre).var(axis=1))
    spread = spread if spread > 1e-12 * abs(centre).max() else np.inf
    z = (scores - centre) / spread

    def loss(line: np.ndarray) -> tuple[float, np.ndarray]:
        logs = log_softmax(line[0] * z + line[1:], axis=1)
        error = share[:, None] * (np.exp(logs) - target)
        return -share @ (target * logs).sum(axis=1), np.r_[np.sum(error * z), error.sum(axis=0)]

    bounds = [(0, None)] + [(None, None)] * classes
    line = minimize(loss, np.zeros(1 + classes), jac=True, bounds=bounds, tol=SETTLED).x
    slope = line[0] / spread
    return -np.stack([np.full(classes, slope), line[1:] - slope * centre], axis=1)


def probabilities(outputs: Any, calibration: Any, multiclass: str | None, classes: int) -> Any:
    """Turn raw scores (rows, outputs), in NumPy or JAX, into probabilities.

    There is a column for each class, or with many targets one for each target's positive class.
    """
    xp = outputs.__array_namespace__()
    logits = -(outputs * calibration[None, :, 0] + calibration[None, :, 1])
    if multiclass == "ovo":
        return _coupled(_sigmoid(logits), classes)
    if multiclass is not None:
        odds = xp.exp(logits - logits.max(axis=1, keepdims=True))
        return odds / odds.sum(axis=1, keepdims=True)
    return _sigmoid(logits if logits.shape[1] > 1 else xp.concat([-logits, logits], axis=1))


def _sigmoid(logits: Any) -> Any:
    xp = logits.__array_namespace__()
    odds = xp.exp(-abs(logits))  # of the less likely side, so that nothing overflows
    return xp.where(logits >= 0, 1, odds) / (1 + odds)


def _coupled(second: Any, classes: int) -> Any:
    """Minimise Σ (rⱼᵢpᵢ − rᵢⱼpⱼ)² over p that sums to 1, where rᵢⱼ is the chance that i beats j."""
    xp, numbers = second.__array_namespace__(), np.zeros((classes, classes), int)
    numbers[pairs(classes)] = np.arange(second.shape[1])
    second = second.clip(LEAST_PAIRWISE, 1 - LEAST_PAIRWISE)[:, numbers + numbers.T]
    same = np.eye(classes, dtype=bool)[None]
    beats = xp.where(same, 0, xp.where(np.tri(classes, dtype=bool)[None], second, 1 - second))
    form = xp.where(same, (beats**2).sum(axis=1, keepdims=True), -beats * beats.mT)
    # Adding 1 to each entry makes the form regular, and changes it by a constant where Σp = 1.
    p = xp.linalg.solve(form + 1, xp.ones_like(form[..., :1]))[..., 0].clip(0)
    return p / p.sum(axis=1, keepdims=True)
