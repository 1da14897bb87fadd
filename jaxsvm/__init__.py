"""Support vector machines in JAX: a whole grid at once, each model with a proof of optimality."""

import importlib
import typing

from jaxsvm import forks as forks

if typing.TYPE_CHECKING:
    from jaxsvm.fitting import fit as fit
    from jaxsvm.losses import dual_objective as dual_objective
    from jaxsvm.losses import multiclass_hinge_loss as multiclass_hinge_loss
    from jaxsvm.losses import soft_hinge_loss as soft_hinge_loss
    from jaxsvm.model import Model as Model
    from jaxsvm.projections import project_balanced as project_balanced
    from jaxsvm.pure import Solved as Solved
    from jaxsvm.pure import solve as solve
    from jaxsvm.search import Search as Search
    from jaxsvm.search import grid_search as grid_search
    from jaxsvm.solvers.descent import Descent as Descent
    from jaxsvm.solvers.dual_ascent import DualAscent as DualAscent
    from jaxsvm.storage import load as load
    from jaxsvm.storage import save as save
    from jaxsvm.verdicts import ConvergenceWarning as ConvergenceWarning

# Each name loads at its first use, so that `jaxsvm --help` does not wait for JAX.
_HOMES = {
    "ConvergenceWarning": "verdicts",
    "Descent": "solvers.descent",
    "DualAscent": "solvers.dual_ascent",
    "Model": "model",
    "Search": "search",
    "Solved": "pure",
    "dual_objective": "losses",
    "fit": "fitting",
    "grid_search": "search",
    "load": "storage",
    "multiclass_hinge_loss": "losses",
    "project_balanced": "projections",
    "save": "storage",
    "soft_hinge_loss": "losses",
    "solve": "pure",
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
