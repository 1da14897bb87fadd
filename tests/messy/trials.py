"""Seeds become records, in a worker that may hang or crash without ending the run."""

import faulthandler
import multiprocessing
import time
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor

from . import bounds, peers, problems, verdicts

SLOWER = 3
"""A fit is slow where scikit-learn is so many times faster."""


def records(seeds, race, limit):
    """Yield each seed's record. A call that lasts `limit` seconds prints its stack and ends."""
    worker = None
    for seed in seeds:
        worker = worker or ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
        try:
            found = worker.submit(_trial, seed, race, limit).result()
        except BrokenProcessPool:
            worker, found = None, {"verdict": "hang or crash"}
        except Exception as error:
            found = {"verdict": "error", "message": repr(error)}
        yield {"seed": seed, "recipe": problems.recipe_of(seed), "paths": []} | found


def _trial(seed, race, limit):
    start, problem = time.process_time(), problems.generate(seed)
    try:
        trained, seconds = _timed(problem, limit)
    except ValueError as error:
        if "no margin" in str(error) and bounds.has_no_margin(problem):
            return {"verdict": "rightly refused"}
        raise
    record = {
        "verdict": verdicts.verdict(trained),
        "traits": problem.traits,
        "gap": max(float(model.gap) for _, model in trained),
        "paths": verdicts.paths(trained),
        "seconds": seconds,
    }
    cells, objectives = zip(*[(cell, float(one.objective)) for cell, one in trained], strict=True)
    if race and (peer := peers.race(cells, objectives, seconds / SLOWER)):
        record["seconds"] = min(seconds, _timed(problem, limit)[1])  # now with nothing to compile
        if record["seconds"] > SLOWER * peer[1]:
            record["peer"], record["peer seconds"] = peer
    return record | {"total": time.process_time() - start}


def _timed(problem, limit):
    faulthandler.dump_traceback_later(limit, exit=True)
    try:
        start = time.process_time()
        return verdicts.train(problem), time.process_time() - start
    finally:
        faulthandler.cancel_dump_traceback_later()
