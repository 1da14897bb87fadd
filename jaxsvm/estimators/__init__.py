"""Estimators with the names, parameters and fitted attributes of `sklearn.svm`."""

from jaxsvm.estimators.kernel import SVC, SVR, NuSVC, NuSVR, OneClassSVM
from jaxsvm.estimators.linear import LinearSVC, LinearSVR
from jaxsvm.estimators.search import GridSearchCV
from jaxsvm.estimators.tuned import SVCCV

__all__ = [
    "SVC",
    "SVCCV",
    "SVR",
    "GridSearchCV",
    "LinearSVC",
    "LinearSVR",
    "NuSVC",
    "NuSVR",
    "OneClassSVM",
]
