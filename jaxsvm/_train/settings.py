"""The keywords that describe a model, their checks, and the losses that they stand for."""

import math
import numbers
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass, fields, replace
from typing import Any

import jax
import numpy as np

from jaxsvm._core.kernels import NAMED_KERNELS, Kernel, KernelFunction, numbers_of
from jaxsvm._core.loss import Binary, CrammerSinger, Loss, OneClass, Pair, Regression, WestonWatkins
from jaxsvm._core.nu import NuBinary, NuPair, NuRegression
from jaxsvm._core.problem import Penalty
from jaxsvm._core.pytrees import Scalar
from jaxsvm._solvers.base import Shape, Solver
from jaxsvm._solvers.cells import Cell
from jaxsvm._solvers.gradient.base import OptaxSolver
from jaxsvm._solvers.gradient.descent import Descent
from jaxsvm._solvers.gradient.dual_ascent import DualAscent
from jaxsvm._train.plan import SOLVERS

MakeLoss = Callable[["Settings", Scalar, int], Loss]
"""Makes a loss from the settings, C and the number of classes."""


def _hinge(settings: Settings, C: Scalar, classes: int) -> Loss:
    squared, strategy = settings.loss == "squared_hinge", settings.strategy(classes)
    if settings.nu is not None:
        return (NuPair if strategy == "ovo" else NuBinary)(1.0, False, nu=settings.nu)
    if strategy in _JOINT:
        return _JOINT[strategy](C, squared, settings.delta, classes)
    return Pair(C, squared) if strategy == "ovo" else Binary(C, squared)


def _tube(settings: Settings, C: Scalar, classes: int) -> Loss:
    if settings.nu is not None:
        return NuRegression(C, False, 0.0, nu=settings.nu)
    return Regression(C, settings.loss.startswith("squared"), settings.epsilon)


def _one_class(settings: Settings, C: Scalar, classes: int) -> Loss:
    return OneClass(1.0, False, 0.5 if settings.nu is None else settings.nu)


_JOINT = {"weston_watkins": WestonWatkins, "crammer_singer": CrammerSinger}
LOSSES: dict[str, tuple[str, MakeLoss]] = {
    "hinge": ("classification", _hinge),
    "squared_hinge": ("classification", _hinge),
    "epsilon_insensitive": ("regression", _tube),
    "squared_epsilon_insensitive": ("regression", _tube),
    "one_class": ("one_class", _one_class),
}
"""The task of each loss, and what makes it."""

_CHOICES: dict[str, Collection[object]] = {
    "loss": LOSSES,
    "penalty": ("l2", "l1", "elastic_net"),
    "multiclass": (None, "weston_watkins", "crammer_singer", "ovr", "ovo"),
    "kernel": NAMED_KERNELS,
    "fit_intercept": (True, False),
}
_POSITIVE = "positive and finite", lambda value: 0 < value < math.inf
_WHOLE = "a whole number of at least 1", lambda value: value >= 1 and value % 1 == 0
_RANGES: dict[str, tuple[str, Callable[[float], bool]]] = {
    "C": ("positive", lambda value: value > 0),
    "reg": _POSITIVE,
    "l1_ratio": ("between 0 and 1", lambda value: 0 <= value <= 1),
    "gamma": _POSITIVE,
    "degree": _WHOLE,
    "coef0": ("finite", math.isfinite),
    "delta": _POSITIVE,
    "epsilon": ("at least 0 and finite", lambda value: 0 <= value < math.inf),
    "nu": ("above 0 and at most 1", lambda value: 0 < value <= 1),
    "tol": _POSITIVE,
    "max_iter": _WHOLE,
}


@dataclass(frozen=True)
class Settings:
    """The keywords that `fit`, `grid_search` and `solve` share. `fit` documents them."""

    C: Scalar | None = None
    reg: Scalar | None = None
    loss: str = "hinge"
    penalty: str = "l2"
    l1_ratio: Scalar = 0.5
    multiclass: str | None = None
    kernel: str | KernelFunction = "linear"
    gamma: Scalar | str = "scale"
    degree: int = 3
    coef0: Scalar = 0.0
    delta: Scalar = 1.0
    epsilon: Scalar = 0.1
    nu: Scalar | None = None
    fit_intercept: bool = True
    class_weight: Mapping[Any, float] | str | None = None
    tol: Scalar = 1e-4
    max_iter: int | None = None
    solver: OptaxSolver | str | None = None

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            value = getattr(self, name)
            if value not in tuple(choices) and not (name == "kernel" and callable(value)):
                raise ValueError(f"{name} must be one of {tuple(choices)}, not {value!r}")
        for name in _RANGES:
            object.__setattr__(self, name, _number(name, getattr(self, name)))
        if not self.optax and self.solver not in (None, *SOLVERS):
            kinds = f"a Descent, a DualAscent or one of {tuple(SOLVERS)}"
            raise ValueError(f"solver must be None, {kinds}: {self.solver!r}")
        if self.C is not None and self.reg is not None:
            raise ValueError("give C or reg, not both: reg = 1 / (C × total weight)")
        if self.nu_svc and (self.C is not None or self.reg is not None):
            raise ValueError("a classifier takes nu in place of C or reg: give only one of them")

    def change(self, changes: Mapping[str, Any]) -> Settings:
        """Return these settings with other values for some keywords, the solver's included.

        A name that both have, such as `gamma`, is the solver's unless the model can use it.
        """
        solver: Any = changes.get("solver", self.solver)
        options = solver.keywords if isinstance(solver, OptaxSolver) else []
        valid = list(dict.fromkeys([*KEYWORDS, *options]))
        if unknown := [name for name in changes if name not in valid]:
            raise ValueError(
                f"unknown keyword {unknown[0]!r}; the valid keys of a model or a grid are {valid}. "
                "Others, such as scale, probability and sample_weight, belong to the call itself"
            )
        changed = replace(self, **{k: v for k, v in changes.items() if k not in options})
        rest = {name: value for name, value in changes.items() if name in options}
        if not rest:
            return changed
        own = {name: rest.pop(name) for name in changed._used(classes=3) if name in rest}
        return replace(changed, **own, solver=solver.replace(**rest))

    @property
    def task(self) -> str:
        return LOSSES[self.loss][0]

    @property
    def nu_svc(self) -> bool:
        """Whether this is a classifier with nu in place of C."""
        return self.task == "classification" and self.nu is not None

    @property
    def optax(self) -> OptaxSolver | None:
        """The solver, if it is one that follows an Optax optimiser."""
        return self.solver if isinstance(self.solver, OptaxSolver) else None

    @property
    def named_solver(self) -> Solver | None:
        """The solver that the user chose, if any."""
        return SOLVERS[self.solver] if isinstance(self.solver, str) else self.solver

    @property
    def hard(self) -> bool:
        """Whether the margin is known to be hard."""
        return isinstance(self.C, float) and math.inf == self.C

    def strategy(self, classes: int) -> str | None:
        """Return how the classes are told apart, or None where there are at most two."""
        if classes <= 2:
            return None
        paired = self.kernel != "linear" or isinstance(self.solver, DualAscent) or self.nu_svc
        return self.multiclass or ("ovo" if paired else "weston_watkins")

    def effective(self, classes: int) -> list[str]:
        """Return the keywords that can change the model, the solver's included."""
        return self._used(classes) + (self.optax.keywords if self.optax else [])

    def _used(self, classes: int) -> list[str]:
        applies = {
            "C": self.task != "one_class" and not self.nu_svc,
            "reg": self.task != "one_class" and not self.nu_svc,
            "l1_ratio": self.penalty == "elastic_net",
            "multiclass": classes > 2,
            **{name: name in numbers_of(self.kernel) for name in ("gamma", "degree", "coef0")},
            "delta": self.strategy(classes) in _JOINT,
            "epsilon": self.task == "regression" and self.nu is None,
            "class_weight": self.task == "classification",
            "max_iter": not self.optax,
        }
        return [name for name in KEYWORDS if applies.get(name, True)]

    def check(self, classes: int) -> None:
        """Refuse a combination that cannot work, and say what can."""
        strategy, linear, l2 = self.strategy(classes), self.kernel == "linear", self.penalty == "l2"
        refusals = {
            "a kernel has no weights to make sparse: use penalty='l2' or kernel='linear'": (
                not linear and not l2
            ),
            "C=inf needs a classifier, or 'epsilon_insensitive' without nu: use a finite C": (
                self.hard
                and self.task != "classification"
                and (self.loss != "epsilon_insensitive" or self.nu is not None)
            ),
            "Crammer–Singer has no squared form: use loss='hinge' or another multiclass": (
                strategy == "crammer_singer" and self.loss == "squared_hinge"
            ),
            "nu needs fit_intercept=True, penalty='l2' and a loss that is not squared": (
                self.nu is not None
                and (self.loss.startswith("squared") or not (self.fit_intercept and l2))
            ),
            "nu needs two classes at a time: use multiclass='ovo' or 'ovr'": (
                self.nu_svc and strategy in _JOINT
            ),
            "the one-class SVM needs fit_intercept=True and penalty='l2'": (
                self.task == "one_class" and not (self.fit_intercept and l2)
            ),
        }
        for message, applies in refusals.items():
            if applies:
                raise ValueError(message)
        if (solver := self.named_solver) is None:
            return
        cell = self.cell(classes, 1.0)
        # A linear problem can be given by its features or by its Gram matrix.
        ridge = isinstance(cell.penalty.ridge, jax.core.Tracer) or bool(cell.penalty.ridge)
        shapes = [Shape(cell.loss, not l2, self.fit_intercept, 1, w, 1, ridge) for w in (None, 1)]
        if not any(map(solver.supports, shapes[: 1 + linear])):
            advice = "name no solver for this problem"
            if isinstance(solver, Descent) and (self.hard or not linear):
                advice += ", or use DualAscent, which takes kernels and hard margins"
            raise ValueError(f"{solver.name} needs {solver.needs}: {advice}")
        if self.optax:
            self.optax.check_complete()

    def allows_smo(self, classes: int) -> bool:
        """Say whether SMO may run: no other solver copes with a kernel that is not semidefinite."""
        shape = Shape(self.cell(classes, 1.0).loss, False, self.fit_intercept, 1, None, 1)
        return self.solver in (None, "smo") and SOLVERS["smo"].supports(shape)

    def cell(self, classes: int, total_weight: Scalar) -> Cell:
        """Return the problem that the settings stand for, on rows of this total weight."""
        C = 1.0 if self.C is None else self.C
        C = C if self.reg is None else 1 / (self.reg * total_weight)
        share = 1.0 if self.penalty == "l1" else self.l1_ratio
        return Cell(
            loss=LOSSES[self.loss][1](self, C, classes),
            penalty=Penalty() if self.penalty == "l2" else Penalty(ridge=1 - share, lasso=share),
            tol=self.tol,
            max_iter=math.inf if self.max_iter is None else 1.0 * self.max_iter,
            unit=1.0 if self.reg is None else self.reg,
            solver=self.optax,
        )

    def centres_rows(self, sparse: bool) -> bool:
        """Say whether the rows may be shifted without changing the model, and stay as sparse."""
        if self.kernel != "linear":
            return self.kernel == "rbf" and not sparse
        invariant = not self.optax or self.optax.invariant
        return self.fit_intercept and self.task != "one_class" and invariant

    @property
    def centres_targets(self) -> bool:
        """Whether the targets may be shifted without changing the model."""
        return self.task == "regression" and self.fit_intercept and not self.optax

    def make_kernel(self, width: int, variance: Callable[[], Scalar]) -> Kernel:
        """Return the kernel. The variance of the data's entries is asked for only if needed."""
        if not numbers_of(self.kernel):
            return Kernel(self.kernel)
        gamma = self.gamma
        if isinstance(gamma, str):
            spread = variance() * width if gamma == "scale" else width
            gamma = 1 / (spread + (spread == 0))
        return Kernel(self.kernel, gamma, self.coef0, self.degree)


NEEDS_SMO = (
    "the kernel is not positive semidefinite, and then only SMO can train it: that needs "
    "fit_intercept=True, no other solver, and two classes, 'ovr' or 'ovo'"
)
KEYWORDS = tuple(field.name for field in fields(Settings))


def check_effective(
    keywords: Mapping[str, object],
    among: Collection[Settings],
    classes: int,
    keys: Iterable[str] = (),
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
    optional = name in ("C", "reg", "nu", "max_iter")
    words = ("scale", "auto") if name == "gamma" else (None,) * optional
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
    return int(float(value)) if _RANGES[name] is _WHOLE else float(value)
