"""Find the SVM in an estimator or a pipeline, and put jaxsvm's in the place of scikit-learn's."""

from typing import Any

from sklearn import svm
from sklearn.base import BaseEstimator, clone
from sklearn.pipeline import Pipeline

from jaxsvm.estimators import kernel, linear

_TWINS = {
    getattr(svm, name): kind
    for name, kind in (vars(kernel) | vars(linear)).items()
    if name in svm.__all__
}


def last_step(estimator: BaseEstimator) -> BaseEstimator:
    return estimator[-1] if isinstance(estimator, Pipeline) else estimator


def with_last_step(estimator: BaseEstimator, step: BaseEstimator) -> BaseEstimator:
    """Return a pipeline with its last step replaced in place, or for a lone estimator the step."""
    if not isinstance(estimator, Pipeline):
        return step
    estimator.steps = [*estimator.steps[:-1], (estimator.steps[-1][0], step)]
    return estimator


def is_subclassed(estimator: BaseEstimator) -> bool:
    """Say whether the SVM or its pipeline is a subclass, and so may work in its own way."""
    own_pipeline = isinstance(estimator, Pipeline) and type(estimator) is not Pipeline
    return own_pipeline or type(last_step(estimator)) not in _TWINS.values()


def at_point(estimator: BaseEstimator, point: dict[str, Any]) -> BaseEstimator:
    """Return an unfitted copy with these parameters, whose SVM is jaxsvm's or a subclass."""
    estimator = clone(estimator).set_params(**clone(point, safe=False))
    return with_last_step(estimator, _twin(last_step(estimator)))


def _twin(given: Any) -> BaseEstimator:
    if not issubclass(type(given), (*_TWINS, *_TWINS.values())):
        names = ", ".join(kind.__name__ for kind in _TWINS)
        raise ValueError(
            f"the estimator must be an SVM ({names}), alone or as the last step of a Pipeline, "
            f"not {type(given).__name__}: use sklearn.model_selection.GridSearchCV for that"
        )
    if type(given) not in _TWINS:
        return given
    twin = _TWINS[type(given)]()
    # LIBSVM's tolerance is no duality gap, and as one its default would be too loose.
    twin.set_params(**given.get_params(deep=False) | {"tol": min(given.tol, twin.tol)})
    if hasattr(given, "_metadata_request"):
        twin._metadata_request = given._metadata_request
    return twin
