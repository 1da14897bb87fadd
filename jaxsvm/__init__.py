"""Support vector machines in JAX: a whole grid at once, each model with a proof of optimality."""

from jaxsvm.fitting import fit
from jaxsvm.losses import dual_objective, multiclass_hinge_loss, soft_hinge_loss
from jaxsvm.model import Model
from jaxsvm.projections import project_balanced
from jaxsvm.pure import Solved, solve
from jaxsvm.search import Search, grid_search
from jaxsvm.solvers.descent import Descent
from jaxsvm.solvers.dual_ascent import DualAscent
from jaxsvm.verdicts import ConvergenceWarning

__all__ = [
    "ConvergenceWarning",
    "Descent",
    "DualAscent",
    "Model",
    "Search",
    "Solved",
    "dual_objective",
    "fit",
    "grid_search",
    "multiclass_hinge_loss",
    "project_balanced",
    "soft_hinge_loss",
    "solve",
]
