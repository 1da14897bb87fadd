"""The one rule for padding the sizes that reach a program, so that new data finds it compiled.

A size is rounded up to a rung of a ladder. A compile takes seconds, so a job of milliseconds gets a
coarse ladder and seldom meets a new program, and a job of minutes gets a fine one and wastes
little. The rule depends on the job alone, and never on what has been compiled: the same call must
give the same result.

Each ladder has all the rungs of the coarser ones. So a larger size never gets a smaller rung.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count, takewhile

import numpy as np


@dataclass(frozen=True)
class Ladder:
    """The sizes 8 × share × factorᵏ, for each of some shares and every whole k."""

    factor: int
    shares: tuple[float, ...] = (1,)

    def above(self, size: float) -> int:
        """Return the lowest rung of at least this size. 1 stays 1, as it needs no `vmap`."""
        return next(rung for rung in self._rungs() if rung >= size)

    def below(self, size: float) -> int:
        """Return the highest rung of at most this size, or 1."""
        return max(takewhile(lambda rung: rung <= size, self._rungs()), default=1)

    def _rungs(self) -> Iterator[int]:
        yield 1
        for power in count(-2):
            for share in self.shares:
                yield int(8 * share * self.factor**power)


TWO_OCTAVES = Ladder(4)
OCTAVES = Ladder(2)
# With 20/16 and 25/16, round numbers such as 10,000 and 50,000 lie just below a rung.
HALF_OCTAVES = Ladder(2, (1, 25 / 16))
THIRD_OCTAVES = Ladder(2, (1, 20 / 16, 25 / 16))
FINE = Ladder(2, tuple(sixteenths / 16 for sixteenths in (16, 18, 20, 22, 24, 25, 28)))

LEAST_ROWS, LEAST_WIDTH = 64, 4
"""A smaller shape makes no program quicker."""

Ladders = tuple[tuple[float, Ladder], ...]
"""Ever finer ladders, each with the most seconds that a job may take on it."""

CHANGING: Ladders = (
    (8e-3, TWO_OCTAVES),
    (0.04, OCTAVES),
    (2, HALF_OCTAVES),
    (30, THIRD_OCTAVES),
)
"""For a size that changes from day to day, such as the rows or a vocabulary."""
SQUARED: Ladders = (8e-3, TWO_OCTAVES), (0.1, OCTAVES), (30, THIRD_OCTAVES)
"""For the side of a Gram matrix, whose time grows as its square."""
STEADY: Ladders = (5e-3, TWO_OCTAVES), (0.015, OCTAVES)
"""For a size that seldom changes, such as the width of dense rows. Padding spares few compiles."""


def padded(size: float, seconds_each: float, ladders: Ladders = CHANGING) -> int:
    """Return the size that a program gets in place of this one.

    Args:
        size: A number of rows, features, stored entries, classes, cells or the like.
        seconds_each: Roughly what each adds to the job's time on two cores, even if it is padding.
            With `SQUARED`, what each pair adds.
        ladders: The first on which the job is quick enough is taken, or else `FINE`.
    """
    power = 2 if ladders is SQUARED else 1
    for most_seconds, ladder in ladders:
        if seconds_each * (rung := ladder.above(size)) ** power <= most_seconds:
            return rung
    return FINE.above(size)


def with_zeros(array: np.ndarray, size: int, axis: int = -1) -> np.ndarray:
    """Lengthen an axis to a size with zeros. An array of that size is not copied."""
    if array.shape[axis] == size:
        return array
    shape = list(array.shape)
    shape[axis] = size
    result = np.zeros(shape, array.dtype)
    result[tuple(map(slice, array.shape))] = array
    return result
