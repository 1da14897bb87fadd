"""Time scikit-learn on a problem, in a process that is ended once it can no longer win."""

import multiprocessing
import signal
import time
import warnings

import numpy as np
import scipy.sparse
from sklearn import svm

from .bounds import Answer, bounds

SAME_OBJECTIVE = 1e-3
"""A peer this little above our objective has reached it."""


def race(cells, objectives, seconds):
    """Return the name and CPU time of a peer that reaches each problem's objective in time."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])
    for library in (liblinear, libsvm):
        if (estimator := library(cells[0].keywords)) is None:
            continue
        receiver, sender = context.Pipe(duplex=False)
        peer = context.Process(target=_run, args=(library, cells, seconds, sender))
        with receiver:
            with sender:
                peer.start()
            try:
                taken, answers = receiver.recv()
            except EOFError:
                continue
            finally:
                peer.join()
                assert peer.exitcode in (0, -signal.SIGPROF), f"{estimator} failed"
        reached = np.array([bounds(*both)[0].sum() for both in zip(cells, answers, strict=True)])
        if (reached - objectives <= SAME_OBJECTIVE * np.abs(objectives)).all():
            return type(estimator).__name__, taken
    return None


def _run(library, cells, seconds, sender):
    warnings.simplefilter("ignore")
    start = time.process_time()
    signal.setitimer(signal.ITIMER_PROF, seconds)
    fitted = [fit(library, cell) for cell in cells]
    signal.setitimer(signal.ITIMER_PROF, 0)
    sender.send((time.process_time() - start, list(map(answer, cells, fitted, strict=True))))


def fit(library, cell):
    """Return a fitted estimator for each target."""
    rows = slice(None) if cell.weight.all() else cell.weight > 0
    X, Y, weight = cell.X[rows], cell.y.reshape(len(cell.y), -1)[rows], cell.weight[rows]
    return [library(cell.keywords).fit(X, y, weight) for y in Y.T]


def answer(cell, estimators):
    """Join the models of each target. LIBSVM's pairs of classes have the other sign."""
    sign = -1 if cell.keywords.get("multiclass") == "ovo" else 1
    bias = sign * np.hstack([one.intercept_ for one in estimators])
    weights = None
    if "kernel" not in cell.keywords:
        weights = sign * np.vstack([_dense(one.coef_) for one in estimators]).T
    coefficients = np.hstack([_coefficients(cell, one) for one in estimators])
    return Answer(weights, bias, sign * coefficients)


def _coefficients(cell, estimator):
    """Return those of all rows. LIBLINEAR keeps none, and its primal value needs none."""
    if not hasattr(estimator, "support_"):
        return np.zeros((len(cell.y), np.size(estimator.intercept_)))
    spread = np.zeros((len(cell.y), estimator.dual_coef_.shape[0]))
    spread[np.flatnonzero(cell.weight)[estimator.support_]] = _dense(estimator.dual_coef_).T
    return spread


def _dense(array):
    return array.toarray() if scipy.sparse.issparse(array) else array


def liblinear(keywords):
    """It penalises the intercept, and so reaches our objective only where that costs little."""
    own = dict(keywords)
    form, penalty = own.pop("multiclass", "ovr"), own.get("penalty", "l2")
    if own.keys() & {"kernel", "nu", "l1_ratio"} or form not in ("ovr", "crammer_singer"):
        return None
    if "epsilon" in own["loss"]:
        return svm.LinearSVR(**own, random_state=0)
    possible = penalty == "l2" or own["loss"] == "squared_hinge"
    return svm.LinearSVC(**own, multi_class=form, random_state=0) if possible else None


def libsvm(keywords):
    own = {"kernel": "linear"} | keywords
    loss, form = own.pop("loss"), own.pop("multiclass", "ovo")
    if own.keys() & {"penalty", "fit_intercept"} or form != "ovo" or "squared" in loss:
        return None
    if loss == "one_class":
        return svm.OneClassSVM(**own)
    plain, with_nu = (svm.SVC, svm.NuSVC) if loss == "hinge" else (svm.SVR, svm.NuSVR)
    return (with_nu if "nu" in own else plain)(**own)
