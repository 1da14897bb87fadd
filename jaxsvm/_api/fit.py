"""Train one model."""

from collections.abc import Sequence
from typing import Any

from jax.sharding import Mesh

from jaxsvm._api.diagnostics import warn_unproven
from jaxsvm._api.fitting import Fitter
from jaxsvm._api.inputs import prepare
from jaxsvm._api.model import Model
from jaxsvm._runtime.devices import Placement
from jaxsvm._runtime.isolation import isolated
from jaxsvm._runtime.progress import Progress


@isolated()
def fit(
    X: Any,
    y: Any = None,
    *,
    scale: str | None = None,
    probability: bool = False,
    sample_weight: Any = None,
    progress: bool | None = None,
    devices: Sequence[Any] | Mesh | None = None,
    memory: float | None = None,
    **keywords: Any,
) -> Model:
    """Minimise penalty(w) + C Σ weightᵢ·lossᵢ, with an intercept that is not penalised.

    Args:
        X: Shape (rows, features): an array, a data frame, or a SciPy or JAX sparse matrix.
        y: Labels of any one kind, or regression targets. A one-class model needs none. Many 0/1
            labels or many targets have shape (rows, targets), and may be sparse.
        scale: "standard" gives each feature mean 0 and variance 1, and "minmax" the range [−1, 1].
            The model keeps the scaling, and takes raw rows.
        probability: Whether to calibrate `predict_proba`, on the held-out scores of five folds.
        sample_weight: Weight k counts as k copies of a row.
        progress: Whether to show a bar. By default, on long work in a terminal or notebook.
        devices: A list of JAX devices or a mesh. By default, all local devices.
        memory: The bytes to use on each device. By default, what it can spare.
        **keywords: Any of the following.

    Keyword Args:
        C (float): The price of the loss, 1 by default. `math.inf` asks for a hard margin, or
            for a tube that holds every row.
        reg (float): In place of C: the objective becomes mean loss + reg × penalty.
        loss (str): "hinge" (the default), "squared_hinge", "epsilon_insensitive",
            "squared_epsilon_insensitive" or "one_class".
        penalty (str): "l2" (the default, ½‖w‖²), "l1" (‖w‖₁) or "elastic_net".
        l1_ratio (float): The elastic net is l1_ratio ‖w‖₁ + (1 − l1_ratio) ½‖w‖². Default 0.5.
        multiclass (str): "weston_watkins" (the default when linear), "ovo" (the default with a
            kernel or `DualAscent`), "ovr" or "crammer_singer".
        kernel (str | Callable): "linear" (the default), "rbf", "poly", "sigmoid",
            "precomputed", or a JAX function of two rows.
        gamma (float | str): A number, "scale" (the default) or "auto", as in scikit-learn.
        degree (int): The degree of "poly", 3 by default.
        coef0 (float): The constant of "poly" and "sigmoid", 0 by default.
        delta (float): The margin of Weston–Watkins and Crammer–Singer, 1 by default.
        epsilon (float): The half-width of the regression tube, 0.1 by default.
        nu (float): In place of C, or in regression of epsilon: at most this share of the rows
            violates the margin or the tube, and at least this share are support vectors. For
            "one_class" it bounds the outliers, and is 0.5 by default.
        fit_intercept (bool): True by default.
        class_weight (dict | str): A weight for each label, or "balanced".
        tol (float): The relative duality gap to prove, 1e-4 by default.
        max_iter (int): The most steps, as `history` counts them. By default there is no limit.
        solver (str | Descent | DualAscent): "lagrangian", "coordinate" or "smo" runs that solver
            alone. By default a plan chooses among them, with nothing to tune.

    Raises:
        ValueError: For bad input, classes that no hard margin separates, or steps that diverge.
        MemoryError: Where the job cannot fit the budget.

    Example:
        >>> model = fit([[0.0], [1.0], [3.0], [4.0]], [0, 0, 1, 1], C=10)
        >>> round(model.objective, 3), model.converged
        (0.5, True)
    """
    placement = Placement.choose(devices, memory, X)
    (settings,), data = prepare(X, y, sample_weight, [{}], keywords, scale, probability, placement)
    with Progress(1, progress) as bar:
        fits = Fitter(data, placement, bar, scale).fit(settings, bool(probability))
    if reason := fits.failures[0]:
        raise ValueError(reason)
    model = fits.model(0)
    if not model.converged:
        warn_unproven(settings, model.gap)
    return model
