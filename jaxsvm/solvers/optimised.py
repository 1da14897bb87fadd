"""What the solvers that follow an Optax optimiser have in common."""

import copy
import inspect
import numbers
from collections.abc import Callable
from typing import Any, Self, TypeAlias

import jax
import numpy as np
import optax
from jax import Array

Optimizer: TypeAlias = Callable[..., optax.GradientTransformation] | optax.GradientTransformation


class Optimised:
    """A fixed number of steps with an Optax optimiser.

    Its real-valued options are the leaves of the pytree, so a grid sweeps them under `vmap`.
    Everything else, such as a schedule or the number of steps, shapes the compiled program.
    """

    def __init__(self, optimizer: Optimizer, own: dict[str, Any], options: dict[str, Any]) -> None:
        if not callable(optimizer) and not isinstance(optimizer, optax.GradientTransformation):
            raise ValueError(f"optimizer must be like optax.sgd or optax.sgd(0.1): {optimizer!r}")
        self._optimizer, self._own, self._options = optimizer, own, options
        self._check()

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node_class(cls)

    def __repr__(self) -> str:
        keywords = ", ".join(f"{k}={v!r}" for k, v in (self._options | self._own).items())
        name = getattr(self._optimizer, "__name__", "optimizer")
        return f"{type(self).__name__}({name}, {keywords})"

    @property
    def steps(self) -> int:
        return self._own["steps"]

    @property
    def keywords(self) -> list[str]:
        """The names that a grid may vary."""
        if not callable(self._optimizer):
            return list(self._own)
        parameters = inspect.signature(self._optimizer).parameters.values()
        named = [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        return list(dict.fromkeys([*self._own, *self._options, *named]))

    def replace(self, **changes: Any) -> Self:
        """Return a copy with other values for some keywords."""
        other = copy.copy(self)
        other._own = {name: changes.pop(name, value) for name, value in self._own.items()}
        other._options = self._options | changes
        other._check()
        return other

    def check_complete(self) -> None:
        """Raise `ValueError` unless the optimiser accepts the options as they stand."""
        try:
            if callable(self._optimizer):
                inspect.signature(self._optimizer).bind(**self._options)
            elif self._options:
                raise TypeError("an optimiser that is already built takes no keywords")
        except TypeError as error:
            raise ValueError(f"{self!r}: {error}. Valid keywords: {self.keywords}") from None

    def finished(self, state: Any, clock: Array) -> Array:
        return clock >= self.steps

    def _transformation(self) -> optax.GradientTransformationExtraArgs:
        built = self._optimizer(**self._options) if callable(self._optimizer) else self._optimizer
        return optax.with_extra_args_support(built)

    def _check(self) -> None:
        for name, value in self._own.items():
            least = 0 if name == "seed" else 1
            counted = name in ("steps", "seed") or (name == "batch_size" and value is not None)
            if counted and not (isinstance(value, numbers.Integral) and int(value) >= least):
                raise ValueError(f"{name} must be a whole number of at least {least}: {value!r}")
        rate = self._options.get("learning_rate")
        if isinstance(rate, numbers.Real):
            if not 0 < float(rate) < np.inf:
                raise ValueError(f"learning_rate must be positive and finite: {rate!r}")
            self._options = self._options | {"learning_rate": float(rate)}

    def tree_flatten(self) -> tuple[list[Any], Any]:
        swept = [
            (group, name)
            for group, values in (("_own", self._own), ("_options", self._options))
            for name, value in values.items()
            if isinstance(value, float | np.floating)
        ]
        names = getattr(self, "_swept", None) or tuple(swept)
        fixed = tuple(
            (group, name, value)
            for group in ("_own", "_options")
            for name, value in getattr(self, group).items()
            if (group, name) not in names
        )
        return [getattr(self, group)[name] for group, name in names], (
            self._optimizer,
            names,
            fixed,
        )

    @classmethod
    def tree_unflatten(cls, structure: Any, leaves: list[Any]) -> Self:
        self = object.__new__(cls)
        self._optimizer, names, fixed = structure
        vars(self).update(_own={}, _options={}, _swept=names)
        for group, name, value in (*fixed, *((*n, v) for n, v in zip(names, leaves, strict=True))):
            getattr(self, group)[name] = value
        return self
