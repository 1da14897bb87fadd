"""Fit the steps of a pipeline that come before its SVM: here, or if they are slow in a worker.

Workers import this module, so it must not import JAX.
"""

import time
from dataclasses import dataclass
from typing import Any, Self

from sklearn.base import BaseEstimator
from sklearn.utils.parallel import Parallel, delayed

WORKER_START = 3.0
"""The seconds of work that repay starting the workers."""


class Tap(BaseEstimator):
    """Stands in for the SVM at the end of a pipeline, and shows what would reach it."""

    routing: Any = None

    def get_metadata_routing(self) -> Any:
        return self.routing or super().get_metadata_routing()

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        self.given_ = X, y, sample_weight
        return self

    def predict(self, X: Any) -> Any:
        return X


@dataclass
class StepFitter:
    """Fits pipelines that end in a `Tap`. Steps such as a vectoriser gain nothing from threads.

    Attributes:
        n_jobs: As in scikit-learn.
        left: How many fits are still to come.
        slow: Whether those repay workers, going by a fit that is done.
    """

    n_jobs: int | None
    left: int
    slow: bool = False

    def fit(
        self, steps: BaseEstimator, X: Any, y: Any, params: dict[str, Any], others: list[Any]
    ) -> tuple[BaseEstimator, list[Any]]:
        """Return the fitted steps, and what they make of some other sets of rows."""
        started, job = time.thread_time(), (steps, X, y, params, others)
        (result,) = Parallel(self.n_jobs)([delayed(_fit)(*job)]) if self.slow else [_fit(*job)]
        self.left -= 1
        self.slow |= (time.thread_time() - started) * self.left > WORKER_START
        if isinstance(result, Exception):
            raise result
        return result


def _fit(
    steps: BaseEstimator, X: Any, y: Any, params: dict[str, Any], others: list[Any]
) -> tuple[BaseEstimator, list[Any]] | Exception:
    """An error is returned: raised in a worker, it would end the fits of all the others."""
    try:
        steps.fit(X, y, **params)
        return steps, [steps.predict(rows) for rows in others]
    except Exception as error:
        return error
