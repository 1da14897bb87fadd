"""What the user is told when a model falls short of a proof."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from jaxsvm.candidates import Trained
from jaxsvm.settings import Settings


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


_category = ContextVar[type[Warning]]("category", default=ConvergenceWarning)


@contextmanager
def warning_as(category: type[ConvergenceWarning]) -> Iterator[None]:
    """Issue this thread's convergence warnings as a subclass."""
    token = _category.set(category)
    try:
        yield
    finally:
        _category.reset(token)


def failure(trained: Trained) -> str | None:
    """Say why a candidate is no model at all, or return None if it is one."""
    settings = trained.settings
    if math.isnan(trained.gap) and settings.solver:
        return f"{settings.solver!r} diverged: lower the learning rate or scale the features"
    if math.isnan(trained.gap):
        return (
            "the numbers overflow, or the kernel is not positive semidefinite: scale the features"
        )
    if math.isinf(trained.objective):
        advice = ", or take more steps if they do not" if settings.solver else ""
        return f"no hard margin separates the classes: they overlap, so use a finite C{advice}"
    return None


def warn_unproven(settings: Settings, gap: float, which: str = "the model") -> None:
    """Warn about a gap above the tolerance, on behalf of the caller's caller."""
    advice = (
        "it is the best that float64 could prove in time: raise tol, lower C or scale the features"
    )
    if settings.task == "one_class" and settings.kernel == "linear":
        advice = "a linear one-class SVM has no answer if the rows surround the origin: use 'rbf'"
    if settings.solver:
        advice = (
            f"its {settings.solver.steps} steps ran out: take more, change the learning rate, "
            "or name no solver for a proven optimum"
        )
    message = f"{which} stopped at a gap of {gap:.2g}, above tol={settings.tol:g}; {advice}"
    warnings.warn(message, _category.get(), stacklevel=3)
