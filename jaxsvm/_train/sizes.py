"""A job's padded sizes. `padding.padded` has the rule, and needs to know what each size costs.

The costs are seconds for a whole fit on two cores, and only their order of magnitude matters.
"""

from jaxsvm._data.padding import (
    CHANGING,
    FINE,
    LEAST_ROWS,
    LEAST_WIDTH,
    OCTAVES,
    SQUARED,
    STEADY,
    Ladders,
    padded,
)
from jaxsvm._data.tiles import FEATURE_SECONDS
from jaxsvm._solvers.base import Shape
from jaxsvm._solvers.coordinate.rows import RUN, SPARSE_COST
from jaxsvm._train.job import LARGEST_FACTOR, WIDE, Job

MULTIPLIER = 2.5e-7
"""For each multiplier of each cell."""
EMPTY_ROW = 3e-7
"""The same where the solver's loops never visit padding: on sparse rows and in working sets."""
DENSE_ENTRY = 16e-9
"""For each entry of dense rows, to copy it and to read it in every step."""
DENSE_PRODUCT = 2e-9
"""For each such entry and each output of each cell."""
GRAM_ENTRY = 10e-9
"""For each entry of a Gram matrix, to store it."""
GRAM_PRODUCT = 1e-9
"""For each such entry and each output of each cell."""
SPARSE_WEIGHT = 7e-8
"""For each weight of each cell on wide sparse rows."""
SPARSE_PRODUCT = 1e-6
"""For each stored entry, where every step multiplies all of them."""
COMMON_CELLS = 16
"""A search counts as having at least so many cells, so that small ones share a program."""
SMALL_SPARSE_ROWS, SMALL_SPARSE_WIDTH, SMALL_SPARSE_ENTRIES = 4096, 2**16, 2**21
"""The least shape of small sparse rows. It costs a few milliseconds, and most texts share it."""
SEARCH_CELLS = 64
"""A search of so many cells on sparse rows gets the shape of one fit, and shares its programs."""
WIDE_ROWS = 128, 512, 1024, 2048, 3200
"""The few sizes of a lone linear fit on wide dense rows, such as embeddings."""
NEWTON_WIDTH = 128
"""Above this width, padding costs most in Newton's method, where time grows as its cube."""
REGISTER = 16
"""The float32 numbers in a vector register. Dense rows fill whole ones, or halves if short."""


def gram_shape(job: Job) -> Shape:
    """Return the shape of a job on its Gram matrix."""
    seconds = GRAM_ENTRY + FEATURE_SECONDS * (
        SPARSE_COST * job.stored if job.stored else job.features
    )
    seconds += GRAM_PRODUCT * _cells(job) * job.loss.shape[0]
    return job.shape(_wide_rows(job, job.rows) or _rows(job, job.subsets * seconds, SQUARED), None)


def dense_shape(job: Job) -> Shape:
    """Return the shape of a job on dense rows."""
    outputs, constraints = (job.subsets * _cells(job) * size for size in job.loss.shape)
    entry = job.subsets * DENSE_ENTRY + outputs * DENSE_PRODUCT
    rows = _rows(job, constraints * MULTIPLIER + OCTAVES.above(job.features) * entry)
    if last_gram := _wide_rows(job, job.features):  # Gram matrices have the sizes up to that
        rows = _wide_rows(job, max(job.rows, last_gram + 1)) or rows
    if job.fixed:  # the optimiser's parameters are the weights, and it would see padding
        return job.shape(rows, job.features)
    width = padded(max(job.features, LEAST_WIDTH), rows * entry, STEADY)
    if width > NEWTON_WIDTH:
        width = FINE.above(job.features)
    unit = REGISTER if width > 4 * REGISTER else REGISTER // 2 if width > REGISTER else 1
    return job.shape(rows, -(-width // unit) * unit)


def sparse_shape(job: Job) -> Shape:
    """Return the shape of a job on sparse rows. Their padding is empty, and no loop visits it."""
    outputs, constraints = (-(-job.cells // SEARCH_CELLS) * size for size in job.loss.shape)
    rows = _rows(job, constraints * EMPTY_ROW)
    if job.fixed:
        return job.shape(rows, job.features)
    if job.features <= LARGEST_FACTOR and not job.wide:  # Newton's method may have to take over
        return job.shape(rows, padded(job.features, outputs * GRAM_ENTRY, SQUARED))
    return job.shape(rows, padded(job.features, outputs * SPARSE_WEIGHT))


def small_sparse_shape(job: Job) -> Shape:
    """Return the shape of a small job on wide sparse rows, whose cells take turns."""
    outputs = job.loss.shape[0]
    rows = OCTAVES.above(max(job.rows, SMALL_SPARSE_ROWS / outputs))
    return job.shape(rows, OCTAVES.above(max(job.features, SMALL_SPARSE_WIDTH / outputs)))


def rows_of_working_sets(job: Job) -> int:
    """Return the padded rows of a job on working sets, which computes no kernel for padding."""
    return padded(job.rows, job.cells * job.loss.shape[1] * EMPTY_ROW)


def table_rows(count: int, rows: int) -> int:
    """Return the padded number of folds, or of vectors of labels. Each cell reads only its own."""
    return padded(count, rows * MULTIPLIER)


def entries_by_row(rows: int, mean_length: float, small: bool) -> int:
    """Return the room for the entries of so many padded rows that are read one at a time.

    No loop visits what is left over. The room follows the rows, so both change at the same edges.
    """
    return max(rows * OCTAVES.above(mean_length + RUN - 1), SMALL_SPARSE_ENTRIES if small else 0)


def entries(stored: float) -> int:
    """Return the room for stored entries where a product reads all of it."""
    return padded(max(stored, LEAST_ROWS), SPARSE_PRODUCT)


def _wide_rows(job: Job, rows: int) -> int | None:
    """Return the first of `WIDE_ROWS` that holds so many rows, if they are for such a job."""
    lone = job.cells == job.subsets == 1 and job.solver is None and not job.lasso
    applies = lone and job.linear and job.stored is None and job.features > WIDE
    return next((size for size in WIDE_ROWS if size >= rows), None) if applies else None


def _cells(job: Job) -> int:
    return 1 if job.cells == 1 else max(OCTAVES.above(job.cells), COMMON_CELLS)


def _rows(job: Job, seconds_each: float, ladders: Ladders = CHANGING) -> int:
    rows = padded(max(job.rows, LEAST_ROWS), seconds_each, ladders)
    return rows if job.solver is None or job.solver.ignores_padding(job.rows, rows) else job.rows
