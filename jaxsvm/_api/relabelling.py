"""How a permutation test moves labels, and whether the weights move with them.

An order gives, for each row, the row from which it takes its label.
"""

import warnings
from collections.abc import Iterator
from itertools import chain, islice

import numpy as np

FEWEST_LABELLINGS = 20
"""With fewer distinct labellings than this, no p-value can reach 0.05."""
LEAST_CHANGE = 0.2
"""A permutation must change this share of the labels that a shuffle of all rows would change."""
DRAWS = 200
"""The permutations from which those two, and the p-value below, are estimated."""
DEPENDENCE_LEVEL = 1e-3
"""Weights clearly depend on y where permutations give their ranks a p-value below this."""
TARGET_BINS = 4
"""For that test, regression targets are cut into this many quantiles."""


class Relabelling:
    """The permutations of the rows with weight: within each group, or of whole groups.

    Args:
        y: The labels or targets, with a column for each of many.
        weight: The sample weights.
        groups: The group of each row, or None for one group.
        whole_groups: Whether groups swap labels. Otherwise the rows of each group do.
    """

    def __init__(
        self, y: np.ndarray, weight: np.ndarray, groups: np.ndarray | None, whole_groups: bool
    ) -> None:
        self._y, self._weight, self._whole_groups = y, weight, whole_groups
        self._labels = _numbered(y)
        self._rows = rows = np.flatnonzero(weight)
        self._groups = np.zeros(len(rows), int) if groups is None else _numbered(groups[rows])
        self._sizes = np.bincount(self._groups)
        by_group = rows[np.argsort(self._groups, kind="stable")]
        self._members = np.split(by_group, np.cumsum(self._sizes)[:-1])
        self._mixed = np.array([np.ptp(self._labels[own]) > 0 for own in self._members])

    def orders(self, seed: int) -> Iterator[np.ndarray]:
        """Yield permutations without end. Those of rows are scikit-learn's for this seed."""
        random = np.random.RandomState(seed)
        while True:
            order = np.arange(len(self._y))
            if self._whole_groups:
                for own, donor in zip(self._members, self._donors(random), strict=True):
                    order[own] = np.resize(self._members[donor], len(own))
            else:
                for own in self._members:
                    order[own] = random.permutation(own)
            yield order

    def _donors(self, random: np.random.RandomState) -> np.ndarray:
        """Return the group whose labels each group takes, with all choices equally likely.

        Mixed labels go to any group of their size. The single labels then go to the groups left.
        """
        donors = np.full(len(self._sizes), -1)
        for size in np.unique(self._sizes[self._mixed]):
            alike = np.flatnonzero(self._sizes == size)
            mixed = alike[self._mixed[alike]]
            donors[random.permutation(alike)[: len(mixed)]] = mixed
        donors[donors < 0] = random.permutation(np.flatnonzero(~self._mixed))
        return donors

    def check_room(self) -> None:
        """Refuse groups that leave the labels so little room that the null holds the signal."""
        labels, seen, changes = self._labels, set(), np.zeros(len(self._labels))
        for order in islice(self.orders(seed=0), DRAWS):
            seen.add(hash(labels[order].tobytes()))
            changes += labels[order] != labels
        rows = len(self._rows)
        changed_by_shuffle = rows - np.sum(np.bincount(labels[self._rows]) ** 2) / rows
        if changes.sum() / DRAWS < LEAST_CHANGE * changed_by_shuffle:
            cause = f"only {np.count_nonzero(changes)} of the {rows} labels can move"
        elif len(seen) < FEWEST_LABELLINGS:
            cause = (
                f"the {np.count_nonzero(changes)} labels that can move have only {len(seen)} "
                "arrangements"
            )
        else:
            return
        if self._whole_groups:
            raise ValueError(
                f'with permute="groups", {cause}, so the test could find nothing: it needs more '
                'groups, or permute="rows" if the labels vary within them'
            )
        raise ValueError(
            f"within their groups, {cause}, so the test could find nothing. y is constant within "
            f"{np.sum(~self._mixed)} of the {len(self._mixed)} groups: to let whole groups swap "
            'labels, pass permute="groups"'
        )

    def moves_weights(self, regression: bool) -> bool:
        """Say whether the weights depend on y, and warn if they depend on more than its class.

        If such weights stayed with their rows, only the true labels would match them, and so beat
        the permutations on noise.
        """
        labels, weight = self._labels[self._rows], self._weight[self._rows]
        within = np.zeros_like(self._groups) if self._whole_groups else self._groups
        if _determines(within, weight):  # moving them would change nothing
            return False
        if _determines(labels, weight) or _determines(np.c_[within, labels], weight):
            return True
        if not self._weights_depend_on_y(regression):
            return False
        advice = "" if regression else " To weigh the classes, use class_weight."
        warnings.warn(
            "sample_weight depends in part on y, so each weight moves with its label. The p-value "
            f"holds only if the weights do not depend on X as well.{advice}",
            stacklevel=4,
        )
        return True

    def _weights_depend_on_y(self, regression: bool) -> bool:
        """Say whether some class's weights rank far higher or lower than under the permutations."""
        from scipy.stats import norm, rankdata

        y, ranks = self._y.reshape(len(self._y), -1), rankdata(self._weight[self._rows])
        if regression:  # weights may well rise towards both ends
            y = rankdata(y, "min", axis=0) * TARGET_BINS // (len(y) + 1)
        columns, centred = [_numbered(column) for column in y.T], ranks - ranks.mean()
        orders = chain([np.arange(len(y))], islice(self.orders(seed=0), DRAWS))

        def rank_sums(column: np.ndarray, order: np.ndarray) -> np.ndarray:
            labels: np.ndarray = column[order[self._rows]]
            return np.bincount(labels, centred, int(column.max()) + 1)

        true, *null = (
            np.concatenate([rank_sums(one, order) for one in columns]) for order in orders
        )
        limit = norm.isf(DEPENDENCE_LEVEL / 2 / len(true)) * np.std(null, axis=0)
        return bool((abs(true - np.mean(null, axis=0)) > limit).any())


def _numbered(values: np.ndarray) -> np.ndarray:
    """Number the distinct entries of a vector, or the distinct rows of a matrix."""
    return np.unique(values, return_inverse=True, axis=0 if values.ndim > 1 else None)[1].ravel()


def _determines(keys: np.ndarray, weight: np.ndarray) -> bool:
    """Say whether equal keys have equal weights, where enough keys are equal for that to tell."""
    numbers = _numbered(keys)
    of_key = np.zeros(numbers.max() + 1)
    of_key[numbers] = weight
    return 2 * len(of_key) <= len(weight) and np.allclose(weight, of_key[numbers], atol=0)
