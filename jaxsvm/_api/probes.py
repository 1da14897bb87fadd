"""Record what a user's functions do now, so that a checkpoint notices any state that they read."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend.core import Literal

from jaxsvm._api.evaluation import Evaluator
from jaxsvm._api.fitting import Fitter
from jaxsvm._api.scoring import Outcome, Score, Source
from jaxsvm._core.multiclass import choose
from jaxsvm._data.kernel_checks import KernelError
from jaxsvm._runtime.thread_warnings import filtered
from jaxsvm._solvers.gradient.base import OptaxSolver
from jaxsvm._train.settings import Settings


def traced_programs(candidates: Sequence[Settings], n_features: int) -> list[object]:
    """Return the programs that JAX traces from the kernel functions and the optimisers."""
    row = jax.ShapeDtypeStruct((n_features,), np.float64)
    kernels = {id(one.kernel): one.kernel for one in candidates if callable(one.kernel)}
    solvers = {jax.tree.structure(one.optax): one.optax for one in candidates if one.optax}
    programs = [_traced(kernel, row, row) for kernel in kernels.values()]
    return programs + [_traced(partial(_optimiser_step, one), row) for one in solvers.values()]


def _optimiser_step(solver: OptaxSolver, params: jax.Array) -> object:
    optimiser = solver._build()
    return optimiser.step(jnp.sum, params.sum(), params, optimiser.init(params), params)


def _traced(function: Callable[..., object], *arguments: jax.ShapeDtypeStruct) -> object:
    try:
        with jax.enable_x64(True):
            jaxpr = jax.make_jaxpr(partial(function))(*arguments)  # a new object is traced anew
    except Exception as error:  # if it matters, the search reports it
        return type(error).__name__
    return str(jaxpr), list(_constants(jaxpr))


def _constants(jaxpr: Any) -> Iterator[object]:
    """Yield the arrays of a program and of those inside it, which its text leaves out."""
    literals = (var.val for eqn in jaxpr.eqns for var in eqn.invars if isinstance(var, Literal))
    for value in (*getattr(jaxpr, "consts", ()), *literals):
        yield value if isinstance(value, jax.Array) else np.asarray(value)
    for parameter in jax.tree.leaves([eqn.params for eqn in jaxpr.eqns]):
        if hasattr(parameter, "eqns"):
            yield from _constants(parameter)


def sample_scores(
    evaluator: Evaluator, fitter: Fitter, candidates: Sequence[Settings], calibrated: bool
) -> list[str]:
    """Return each score of fixed noisy predictions, against the true and against shuffled labels.

    A scorer that takes an estimator gets the first fold's models at both ends of the grid.
    """
    outcome, scores = _noisy_outcome(evaluator, calibrated), evaluator.scores.values()
    outcomes = [outcome]
    if any(score.needs_model for score in scores):
        weight = evaluator.folds[0].weight(evaluator.data.weight)
        rows = np.arange(len(outcome.y))
        for settings in candidates[0], candidates[-1]:
            with contextlib.suppress(KernelError):
                fits = fitter.train([settings], weight[None], [0], calibrated)
                source = Source(partial(fits.model, 0), evaluator.given[1], rows)
                outcomes.append(replace(outcome, source=source))
    shuffled = np.random.default_rng(0).permutation(outcome.y)
    outcomes += [replace(one, y=shuffled) for one in outcomes]
    return [_rounded(score, one) for score in scores for one in outcomes]


def _noisy_outcome(evaluator: Evaluator, calibrated: bool) -> Outcome:
    """Return predictions of the held-out labels that are mostly right."""
    y, classes, random = evaluator.y_held_out, evaluator.classes, np.random.default_rng(0)
    weight = np.ones(len(y))
    if not len(classes):
        predicted = (3 * y + random.permutation(y)) / 4
        return Outcome(y, predicted, predicted, weight, classes)
    is_class = y == classes[1] if len(classes) == 2 else y[:, None] == classes
    decisions = random.normal(np.where(is_class, 1, -1))
    proba = 1 / (1 + np.exp(-decisions))
    if y.ndim == 1:
        proba = np.c_[1 - proba, proba] if proba.ndim == 1 else proba / proba.sum(1, keepdims=True)
    predicted = choose(decisions, classes)
    return Outcome(y, predicted, decisions, weight, classes, None, proba if calibrated else None)


def _rounded(score: Score, outcome: Outcome) -> str:
    try:
        with filtered("ignore", Warning):
            return f"{score(outcome):.6g}"
    except Exception as error:  # if it matters, the search reports it
        return type(error).__name__
