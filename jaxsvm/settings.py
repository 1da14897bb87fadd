"""The keywords that describe a model, their checks, and the losses that they stand for."""

import math
import numbers
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import jax
import numpy as np

from jaxsvm.kernels import Kernel, KernelFunction
from jaxsvm.margins import Binary, CrammerSinger, Loss, OneClass, Regression, WestonWatkins
from jaxsvm.problem import Penalty
from jaxsvm.pytrees import Leaf
from jaxsvm.solvers.descent import Descent
from jaxsvm.solvers.dual_ascent import DualAscent

_TASKS = {
    "hinge": "classification",
    "squared_hinge": "classification",
    "epsilon_insensitive": "regression",
    "squared_epsilon_insensitive": "regression",
    "one_class": "one_class",
}
_CHOICES: dict[str, tuple[Any, ...]] = {
    "loss": tuple(_TASKS),
    "penalty": ("l2", "l1", "elastic_net"),
    "multiclass": (None, "weston_watkins", "crammer_singer", "ovr", "ovo"),
    "kernel": ("linear", "rbf", "poly", "precomputed"),
    "fit_intercept": (True, False),
}
_POSITIVE = "positive and finite", lambda value: 0 < value < math.inf
_RANGES: dict[str, tuple[str, Callable[[float], bool]]] = {
    "C": ("positive", lambda value: value > 0),
    "reg": _POSITIVE,
    "l1_ratio": ("between 0 and 1", lambda value: 0 <= value <= 1),
    "gamma": _POSITIVE,
    "degree": ("a whole number of at least 1", lambda value: value >= 1 and value % 1 == 0),
    "coef0": ("finite", math.isfinite),
    "delta": _POSITIVE,
    "epsilon": ("at least 0 and finite", lambda value: 0 <= value < math.inf),
    "nu": ("above 0 and at most 1", lambda value: 0 < value <= 1),
    "tol": _POSITIVE,
}


@dataclass(frozen=True)
class Settings:
    """The keywords that `fit`, `grid_search` and `solve` share. `fit` documents them."""

    C: Leaf = None
    reg: Leaf = None
    loss: str = "hinge"
    penalty: str = "l2"
    l1_ratio: Leaf = 0.5
    multiclass: str | None = None
    kernel: str | KernelFunction = "linear"
    gamma: Leaf = "scale"
    degree: int = 3
    coef0: Leaf = 0.0
    delta: Leaf = 1.0
    epsilon: Leaf = 0.1
    nu: Leaf = 0.5
    fit_intercept: bool = True
    class_weight: Mapping[Any, float] | str | None = None
    tol: Leaf = 1e-4
    solver: Descent | DualAscent | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            value = getattr(self, name)
            if value not in choices and not (name == "kernel" and callable(value)):
                raise ValueError(f"{name} must be one of {choices}, not {value!r}")
        for name in _RANGES:
            object.__setattr__(self, name, _number(name, getattr(self, name)))
        if self.solver is not None and not isinstance(self.solver, Descent | DualAscent):
            raise ValueError(f"solver must be None, a Descent or a DualAscent: {self.solver!r}")
        if self.C is not None and self.reg is not None:
            raise ValueError("give C or reg, not both: reg = 1 / (C × total weight)")

    def change(self, changes: Mapping[str, Any]) -> "Settings":
        """Return these settings with other values for some keywords, the solver's included.

        A name that both have, such as `gamma`, is the solver's unless the model can use it.
        """
        solver: Any = changes.get("solver", self.solver)
        options = solver.keywords if isinstance(solver, Descent | DualAscent) else []
        valid = list(dict.fromkeys([*KEYWORDS, *options]))
        if unknown := [name for name in changes if name not in valid]:
            raise ValueError(f"unknown keyword {unknown[0]!r}; the valid keys are {valid}")
        changed = replace(self, **{k: v for k, v in changes.items() if k not in options})
        rest = {name: value for name, value in changes.items() if name in options}
        if not rest:
            return changed
        own = {name: rest.pop(name) for name in changed._used(classes=3) if name in rest}
        return replace(changed, **own, solver=solver.replace(**rest))

    @property
    def task(self) -> str:
        return _TASKS[self.loss]

    @property
    def hard(self) -> bool:
        """Whether the margin is known to be hard."""
        return isinstance(self.C, float) and math.inf == self.C

    def strategy(self, classes: int) -> str | None:
        """Return how the classes are told apart, or None where there are at most two."""
        if classes <= 2:
            return None
        paired = self.kernel != "linear" or isinstance(self.solver, DualAscent)
        return self.multiclass or ("ovo" if paired else "weston_watkins")

    def effective(self, classes: int) -> list[str]:
        """Return the keywords that can change the model, the solver's included."""
        return self._used(classes) + (self.solver.keywords if self.solver else [])

    def _used(self, classes: int) -> list[str]:
        applies = {
            "C": self.task != "one_class",
            "reg": self.task != "one_class",
            "l1_ratio": self.penalty == "elastic_net",
            "multiclass": classes > 2,
            "gamma": self.kernel in ("rbf", "poly"),
            "degree": self.kernel == "poly",
            "coef0": self.kernel == "poly",
            "delta": self.strategy(classes) in ("weston_watkins", "crammer_singer"),
            "epsilon": self.task == "regression",
            "nu": self.task == "one_class",
            "class_weight": self.task == "classification",
        }
        return [name for name in KEYWORDS if applies.get(name, True)]

    def check(self, classes: int) -> None:
        """Refuse a combination that cannot work, and say what can."""
        strategy, linear, l2 = self.strategy(classes), self.kernel == "linear", self.penalty == "l2"
        descent, ascent = isinstance(self.solver, Descent), isinstance(self.solver, DualAscent)
        refusals = {
            "a kernel has no weights to make sparse: use penalty='l2' or kernel='linear'": (
                not linear and not l2
            ),
            "C=inf, the hard margin, is for classification: use a finite C": (
                self.hard and self.task != "classification"
            ),
            "Crammer–Singer has no squared form: use loss='hinge' or another multiclass": (
                strategy == "crammer_singer" and self.loss == "squared_hinge"
            ),
            "the one-class SVM needs fit_intercept=True and penalty='l2'": (
                self.task == "one_class" and not (self.fit_intercept and l2)
            ),
            "Descent needs kernel='linear', a finite C and a loss other than 'one_class': "
            "name no solver, or use DualAscent for kernels and hard margins": (
                descent and (not linear or self.hard or self.task == "one_class")
            ),
            "DualAscent needs a hinge loss, penalty='l2' and two classes, 'ovr' or 'ovo': "
            "name no solver for other problems": ascent
            and (self.task != "classification" or not l2 or strategy not in (None, "ovr", "ovo")),
        }
        for message, applies in refusals.items():
            if applies:
                raise ValueError(message)
        if self.solver:
            self.solver.check_complete()

    def make_loss(self, classes: int, total_weight: Leaf, positive: Leaf = 1.0) -> Loss:
        """Return the loss. `positive` is the class that a two-class problem scores as +1."""
        C = 1.0 if self.C is None else self.C
        C = C if self.reg is None else 1 / (self.reg * total_weight)
        squared, strategy = self.loss.startswith("squared"), self.strategy(classes)
        if self.task == "regression":
            return Regression(C, squared, self.epsilon)
        if self.task == "one_class":
            return OneClass(1.0, squared, self.nu)
        if strategy == "weston_watkins":
            return WestonWatkins(C, squared, self.delta, classes)
        if strategy == "crammer_singer":
            return CrammerSinger(C, squared, self.delta, classes)
        return Binary(C, squared, positive)

    def make_penalty(self) -> Penalty:
        if self.penalty == "l2":
            return Penalty()
        share = 1.0 if self.penalty == "l1" else self.l1_ratio
        return Penalty(ridge=1 - share, lasso=share)

    def make_kernel(self, width: int, variance: Callable[[], Leaf]) -> Kernel:
        """Return the kernel. The variance of the data's entries is asked for only if needed."""
        if self.kernel not in ("rbf", "poly"):
            return Kernel(self.kernel)
        gamma = self.gamma
        if isinstance(gamma, str):
            spread = variance() * width if gamma == "scale" else width
            gamma = 1 / (spread + (spread == 0))
        return Kernel(self.kernel, gamma, self.coef0, self.degree)

    @property
    def unit(self) -> Leaf:
        """The objective in the form that the user named, over the objective in the C form."""
        return 1.0 if self.reg is None else self.reg


KEYWORDS = tuple(field.name for field in fields(Settings))


def check_effective(
    keywords: Mapping[str, Any], among: Collection[Settings], classes: int, keys: Iterable[str] = ()
) -> None:
    """Refuse a keyword that was given, or a key of a grid, that changes none of these models.

    None stands for a keyword left out. Two classes satisfy any one `multiclass`.
    """
    given = [name for name, value in keywords.items() if value is not None]
    names = [*keys, *(name for name in given if name != "multiclass" or classes != 2)]
    valid = list(dict.fromkeys(name for one in among for name in one.effective(classes)))
    for name in names:
        if name not in valid:
            linear = all(one.kernel == "linear" for one in among)
            model = "this model" + " (kernel='linear')" * (
                linear and name in ("gamma", "degree", "coef0")
            )
            raise ValueError(f"{name!r} has no effect on {model}; the valid keys are {valid}")


def _number(name: str, value: Any) -> Any:
    words = {"C": (None,), "reg": (None,), "gamma": ("scale", "auto")}.get(name, ())
    if isinstance(value, jax.core.Tracer) or (isinstance(value, str | None) and value in words):
        return value
    if isinstance(value, np.ndarray | jax.Array) and value.ndim == 0:
        value = value.item()
    if isinstance(value, list | tuple | np.ndarray):
        raise ValueError(f"{name} must be one number, not {value!r}: a grid takes several")
    wanted, holds = _RANGES[name]
    if not isinstance(value, numbers.Real) or not holds(float(value)):
        others = "".join(f" or {word!r}" for word in words if word)
        raise ValueError(f"{name} must be {wanted}{others}, not {value!r}")
    return int(float(value)) if name == "degree" else float(value)
