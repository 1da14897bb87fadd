"""Support vector machines in JAX: a whole grid at once, each model with a proof of optimality."""

import importlib
import typing

from jaxsvm._runtime import forks as forks

if typing.TYPE_CHECKING:
    from jaxsvm._api.cross_validation import CrossValidation as CrossValidation
    from jaxsvm._api.cross_validation import cross_validate as cross_validate
    from jaxsvm._api.diagnostics import ConvergenceWarning as ConvergenceWarning
    from jaxsvm._api.fit import fit as fit
    from jaxsvm._api.model import Model as Model
    from jaxsvm._api.permutation import PermutationTest as PermutationTest
    from jaxsvm._api.permutation import permutation_test as permutation_test
    from jaxsvm._api.search import Search as Search
    from jaxsvm._api.search import grid_search as grid_search
    from jaxsvm._api.solve import Solved as Solved
    from jaxsvm._api.solve import solve as solve
    from jaxsvm._core.projections import project_balanced as project_balanced
    from jaxsvm._io.models import load as load
    from jaxsvm._io.models import save as save
    from jaxsvm._solvers.gradient.descent import Descent as Descent
    from jaxsvm._solvers.gradient.dual_ascent import DualAscent as DualAscent
    from jaxsvm.losses import dual_objective as dual_objective
    from jaxsvm.losses import multiclass_hinge_loss as multiclass_hinge_loss
    from jaxsvm.losses import soft_hinge_loss as soft_hinge_loss

# Each name loads at its first use, so that `jaxsvm --help` does not wait for JAX.
_HOMES = {
    "ConvergenceWarning": "_api.diagnostics",
    "CrossValidation": "_api.cross_validation",
    "Descent": "_solvers.gradient.descent",
    "DualAscent": "_solvers.gradient.dual_ascent",
    "Model": "_api.model",
    "PermutationTest": "_api.permutation",
    "Search": "_api.search",
    "Solved": "_api.solve",
    "cross_validate": "_api.cross_validation",
    "dual_objective": "losses",
    "fit": "_api.fit",
    "grid_search": "_api.search",
    "load": "_io.models",
    "multiclass_hinge_loss": "losses",
    "permutation_test": "_api.permutation",
    "project_balanced": "_core.projections",
    "save": "_io.models",
    "soft_hinge_loss": "losses",
    "solve": "_api.solve",
}

if not typing.TYPE_CHECKING:  # a type checker would take any misspelt name for a lazy one
    __all__ = list(_HOMES)

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'jaxsvm' has no attribute {name!r}")
        globals()[name] = getattr(importlib.import_module(f"jaxsvm.{_HOMES[name]}"), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return sorted({*globals(), *_HOMES})
