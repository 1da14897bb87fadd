"""What the solvers that follow an Optax optimiser have in common."""

import inspect
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, Self

import jax
import numpy as np
from jax import Array

from jaxsvm._core.problem import Problem
from jaxsvm._solvers.base import Solver

if TYPE_CHECKING:
    from optax import GradientTransformation, MultiSteps

    from jaxsvm._solvers.gradient.optimisers import Optimiser

type Optimizer = Callable[..., Any] | GradientTransformation | MultiSteps
_NUMBER = float, jax.core.Tracer


@dataclass(frozen=True, eq=False)
class _Constant:
    """An array, such as a random key, that is compared by identity and so can be static."""

    array: Any


class OptaxSolver(Solver):
    """A fixed number of steps with an Optax optimiser.

    Its real-valued keywords are the leaves of the pytree, so a grid sweeps them under `vmap`.
    Everything else, such as a schedule or the number of steps, shapes the compiled program.
    """

    OWN: ClassVar[tuple[str, ...]]
    """The keywords that are the solver's, and not the optimiser's."""

    def __init__(self, optimizer: Optimizer, **keywords: Any) -> None:
        if not callable(optimizer) and not all(hasattr(optimizer, m) for m in ("init", "update")):
            raise ValueError(f"optimizer must be like optax.sgd or optax.sgd(0.1): {optimizer!r}")
        keywords = {name: _checked(name, value) for name, value in keywords.items()}
        self._optimizer = optimizer
        self._numbers = {k: v for k, v in keywords.items() if isinstance(v, _NUMBER)}
        self._fixed = {k: v for k, v in keywords.items() if k not in self._numbers}

    def __init_subclass__(cls) -> None:
        jax.tree_util.register_pytree_node_class(cls)

    def __repr__(self) -> str:
        keywords = self._options | {name: self._values[name] for name in self.OWN}
        listed = ", ".join(f"{name}={value!r}" for name, value in keywords.items())
        return (
            f"{type(self).__name__}({getattr(self._optimizer, '__name__', 'optimizer')}, {listed})"
        )

    __str__ = __repr__

    @property
    def steps(self) -> int:
        return self._fixed["steps"]

    @property
    def keywords(self) -> list[str]:
        """The names that a grid may vary."""
        if not callable(self._optimizer):
            return list(self.OWN)
        parameters = inspect.signature(self._optimizer).parameters.values()
        named = [p.name for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
        return list(dict.fromkeys([*self.OWN, *self._options, *named]))

    def replace(self, **changes: Any) -> Self:
        """Return a copy with other values for some keywords."""
        other = object.__new__(type(self))
        OptaxSolver.__init__(other, self._optimizer, **self._numbers | self._fixed | changes)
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

    def done(self, problem: Problem, state: Any, clock: Array) -> Array:
        return clock >= self.steps

    def tree_flatten(self) -> tuple[list[Any], Any]:
        return [self._numbers], (self._optimizer, tuple(sorted(self._fixed.items())))

    @classmethod
    def tree_unflatten(cls, structure: Any, children: list[Any]) -> Self:
        self = object.__new__(cls)
        self._optimizer, self._fixed, self._numbers = structure[0], dict(structure[1]), children[0]
        return self

    @property
    def _values(self) -> dict[str, Any]:
        fixed = {k: v.array if isinstance(v, _Constant) else v for k, v in self._fixed.items()}
        return self._numbers | fixed

    @property
    def _options(self) -> dict[str, Any]:
        return {name: value for name, value in self._values.items() if name not in self.OWN}

    def _build(self) -> Optimiser:
        from jaxsvm._solvers.gradient.optimisers import Optimiser

        return Optimiser(self._optimizer, self._options)


def _checked(name: str, value: Any) -> Any:
    """Return a keyword's value, with a number of any kind as a Python number."""
    if isinstance(value, np.generic | np.ndarray | jax.Array):
        if value.ndim or jax.dtypes.issubdtype(value.dtype, jax.dtypes.prng_key):
            value = _Constant(value)
        elif not isinstance(value, jax.core.Tracer):
            value = value.item()
    if name in ("steps", "seed") or (name == "batch_size" and value is not None):
        least = 0 if name == "seed" else 1
        if not (isinstance(value, int) and value >= least):
            raise ValueError(f"{name} must be a whole number of at least {least}: {value!r}")
    if name in ("learning_rate", "init_scale") and isinstance(value, numbers.Real):
        value = float(value)
        if name == "learning_rate" and not 0 < value < np.inf:
            raise ValueError(f"learning_rate must be positive and finite: {value!r}")
    return value
