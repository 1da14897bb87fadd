"""What the user is told when a model falls short of a proof."""

import decimal
import math
import sys
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np

from jaxsvm._core.pytrees import Scalar
from jaxsvm._train.settings import Settings
from jaxsvm._train.trained import Trained

USEFUL_GAP = 0.1
"""A larger gap says too little of a model to be accepted."""


class ConvergenceWarning(UserWarning):
    """A solver stopped with a duality gap above the tolerance: (primal − dual) / primal > tol.

    The model is still returned, with `converged` false and its true `gap`.

    Example:
        >>> import jaxsvm, optax, warnings
        >>> slow = jaxsvm.Descent(optax.sgd, learning_rate=1e-6, steps=200)
        >>> with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
        ...     jaxsvm.fit([[-1.0], [1.0]], [0, 1], C=0.25, solver=slow).converged
        False
    """


_NO_TUBE = "C=inf needs all rows to fit within epsilon: raise it or use a finite C"
_category = ContextVar[type[Warning]]("category", default=ConvergenceWarning)


@contextmanager
def warning_as(category: type[ConvergenceWarning]) -> Iterator[None]:
    """Issue this thread's convergence warnings as a subclass."""
    token = _category.set(category)
    try:
        yield
    finally:
        _category.reset(token)


def failure(trained: Trained, run: int) -> str | None:
    """Say why a run gave no model at all, or return None if it gave one."""
    if reason := _nu_failure(trained, run):
        return reason
    solver, diverged = trained.settings[run].optax, math.isnan(trained.gap(run))
    if diverged and solver:
        return f"{solver!r} diverged: lower the learning rate or scale the features"
    if diverged:
        return (
            "the numbers overflow, or the kernel is not positive semidefinite: scale the features"
        )
    if math.isinf(trained.objective(run)):
        advice = (
            ", or take more steps if they do not"
            if solver or trained.settings[run].max_iter
            else ""
        )
        if trained.settings[run].task == "regression":
            return f"{_NO_TUBE}{advice}"
        return f"no hard margin separates the classes: they overlap, so use a finite C{advice}"
    return None


def infeasible_nu(nu: Scalar, largest: float) -> str:
    """Say that the classes cannot meet nu, and name one that they can."""
    return (
        f"at {nu:g}, the specified nu is infeasible: each of two classes needs a share nu / 2 of "
        f"their weight, so the largest possible nu is {_rounded_down(largest)}"
    )


def _rounded_down(share: float) -> str:
    return f"{float(decimal.Context(6, decimal.ROUND_DOWN).create_decimal(float(share))):g}"


def _nu_failure(trained: Trained, run: int) -> str | None:
    """Say why ν-SVC has no answer: nu is too large for a class, or too small for their overlap."""
    settings = trained.settings[run]
    if trained.largest_nu is None or settings.nu is None:
        return None
    largest = trained.largest_nu[run]
    if settings.nu > largest:
        return infeasible_nu(settings.nu, largest)
    objectives, stalled = trained.objectives[run], trained.gaps[run] > settings.tol
    if not settings.max_iter and ((objectives == 0) | ((objectives > 0) & stalled)).any():
        return (
            f"nu={settings.nu:g} leaves no margin that float64 can find, as the classes overlap "
            f"more than that: raise it, up to {_rounded_down(largest)}"
        )
    return None


def warn_unproven(settings: Settings, gap: float, which: str = "the model") -> None:
    """Warn about a gap above the tolerance, on behalf of the first caller outside the package."""
    rescale = "scale any raw features (scale='standard', or a StandardScaler) or "
    if settings.kernel == "precomputed":
        rescale = ""
    advice = f"float64 could prove no more: {rescale}{_softer(settings)}"
    advice += ", or accept it with a larger tol" if gap < USEFUL_GAP else ". The model may be poor"
    if settings.task == "one_class" and settings.kernel == "linear":
        advice = "a linear one-class SVM has no answer if the rows surround the origin: use 'rbf'"
    if settings.task == "regression" and settings.hard:
        advice = _NO_TUBE
    if isinstance(settings.solver, str):
        advice = f"solver={settings.solver!r} got no further: name no solver, and others follow it"
    if settings.max_iter:
        advice = f"raise max_iter={settings.max_iter}, or leave it out"
    if settings.optax:
        advice = (
            f"its {settings.optax.steps} steps ran out: take more, change the learning rate, "
            "or name no solver for a proven optimum"
        )
    where = "short of the optimality conditions" if math.isinf(gap) else f"at a gap of {gap:.2g}"
    message = f"{which} stopped {where}, above tol={settings.tol:g}; {advice}"
    warnings.warn(message, _category.get(), stacklevel=_outside())


def warn_if_constant(constant: np.ndarray, loss: str, which: str = "the model") -> None:
    """Warn if the best weights are 0, given whether they are in each of a model's problems."""
    if not constant.any():
        return
    where = "" if constant.all() else f" in {constant.sum()} of {constant.size} problems"
    advice = 'If a class is rare, try class_weight="balanced" or the squared hinge'
    if "hinge" not in loss:
        advice = 'If most targets are equal, try loss="squared_epsilon_insensitive"'
    warnings.warn(
        f"{which} is constant{where}, as no weights lower the objective. {advice}. "
        "Otherwise scale the features, or raise C",
        stacklevel=_outside(),
    )


def warn_if_flat(calibration: np.ndarray | None, targets: int) -> None:
    """Warn if a model's probabilities, or those of one of its many labels, ignore its scores."""
    if calibration is None:
        return
    flat = calibration[:, 0] == 0
    if flat.any() if targets else flat.all():
        where = f" for {flat.sum()} of {flat.size} labels" if targets else ""
        warnings.warn(
            f"every row gets the same probabilities{where}, as the held-out scores that calibrate "
            "them tell nothing of the class. Try other settings, or more rows or groups",
            stacklevel=_outside(),
        )


def _softer(settings: Settings) -> str:
    """Say which of its own keywords makes a model better conditioned."""
    if settings.task == "one_class" or settings.nu_svc:
        return "raise nu"
    return "lower C" if settings.reg is None else "raise reg"


def _outside() -> int:
    """Return the stack level of the first frame that is neither the package's nor a decorator's."""
    modules = (
        frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe(1))
    )
    return next(
        i for i, name in enumerate(modules, 1) if name.split(".")[0] not in ("jaxsvm", "contextlib")
    )
