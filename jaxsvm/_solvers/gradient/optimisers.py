"""One way to call every Optax optimiser, also those that ask for more than gradients.

Only the solvers' methods import this module, as Optax takes 0.2 s to load.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax import Array
from optax.contrib import SAMState, ScheduleFreeState, SophiaState, schedule_free_eval_params

from jaxsvm._core.pytrees import select


class Optimiser:
    """An Optax optimiser, built from a function such as `optax.sgd` unless it is built already."""

    def __init__(self, given: Any, options: dict[str, Any]) -> None:
        with _explained():
            built = given(**options) if callable(given) else given
            if isinstance(built, optax.MultiSteps):
                built = optax.GradientTransformationExtraArgs(built.init, built.update)  # type: ignore[arg-type]
            self._inner = optax.with_extra_args_support(built)
        self._looks_ahead = inspect.getmodule(built.init) is inspect.getmodule(optax.lookahead)

    def init(self, params: Any) -> tuple[Any, Any]:
        """Return Optax's state, and the slow parameters of `optax.lookahead` or None."""
        slow = params if self._looks_ahead else None
        with _explained():
            return self._inner.init(_paired(params, slow)), slow

    def step(
        self, objective: Callable[[Any], Array], value: Array, grad: Any, state: Any, params: Any
    ) -> tuple[Any, Any]:
        """Return the next parameters and state, given the objective's value and gradient."""
        inner, slow = state
        extras = {"value": value, "grad": grad, "value_fn": objective}
        if _find(SophiaState, inner):  # a line search would refuse this keyword
            extras["obj_fn"] = objective
        if _find(SAMState, inner):  # it refuses any keyword but its own
            extras = {"grad_fn": lambda params, _: jax.grad(objective)(params)}
        both = _paired(params, slow)
        with _explained():
            updates, inner = self._inner.update(grad, inner, both, **extras)
            # Waiting for the value lets XLA update the parameters in place.
            updates = jax.tree.map(lambda one: jnp.where(jnp.isnan(value), value, one), updates)
            moved: Any = optax.apply_updates(both, updates)
        params, slow = (moved, None) if slow is None else moved
        return params, (inner, slow)

    def evaluation_params(self, state: Any, params: Any) -> Any:
        """Return the model, which for some optimisers is not where they take their gradients."""
        inner, slow = state
        if slow is not None:
            return slow
        if (sam := _find(SAMState, inner)) and sam.cache is not None:
            params = select(sam.steps_since_sync == 0, params, sam.cache)
        if averaged := _find(ScheduleFreeState, inner):
            params = schedule_free_eval_params(averaged, params)
        return params


def _paired(fast: Any, slow: Any) -> Any:
    return fast if slow is None else optax.LookaheadParams(fast, slow)


def _find(kind: type, state: Any) -> Any:
    """Return the part of this kind in the state of a chained or wrapped optimiser, or None."""
    parts = jax.tree.leaves(state, is_leaf=lambda part: isinstance(part, kind))
    return next((part for part in parts if isinstance(part, kind)), None)


@contextmanager
def _explained() -> Iterator[None]:
    try:
        yield
    except jax.errors.ConcretizationTypeError as error:
        raise ValueError(
            "the optimiser branches on the value of a keyword, and keywords are traced so that a "
            "grid can sweep them. Pass it already built, like optax.sgd(0.1)"
        ) from error
    except (AttributeError, TypeError) as error:
        raise ValueError(
            f"the optimiser cannot be used here: {error}. It is given the gradient, the "
            "parameters and the objective, and optax.lookahead must be its outermost wrapper"
        ) from error
