"""What a permutation test moves: labels, whole groups' labels, and weights."""

from collections import Counter

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn import model_selection as peer
from sklearn.metrics import balanced_accuracy_score
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.class_weight import compute_sample_weight

from jaxsvm import permutation_test
from jaxsvm._api.relabelling import Relabelling

RBF = {"kernel": "rbf", "gamma": 0.2, "C": 3.0, "tol": 1e-9}
ROWS, FOLDS = np.arange(60), peer.KFold(4)
RARE = (ROWS % 5 == 0).astype(int)
BALANCED = compute_sample_weight("balanced", RARE)
UNEVEN = np.random.default_rng(0).uniform(0.5, 1.5, 60)


def loop(X, y, weight, scale):
    scores = []
    for train, test in FOLDS.split(X):
        Z = StandardScaler().fit(X[train], sample_weight=weight[train]).transform(X) if scale else X
        svc = SVC(**RBF).fit(Z[train], y[train], weight[train])
        predicted = svc.predict(Z[test])
        scores.append(balanced_accuracy_score(y[test], predicted, sample_weight=weight[test]))
    return np.mean(scores)


def assert_equals_loop(X, weight, moves, scale=None):
    options = {"cv": FOLDS, "scoring": "balanced_accuracy", "sample_weight": weight, "scale": scale}
    test = permutation_test(X, RARE, permutations=3, seed=1, **options, **RBF)
    random = np.random.RandomState(1)
    orders = [ROWS] + [random.permutation(60) for _ in range(3)]
    expected = [loop(X, RARE[o], weight[o] if moves else weight, scale) for o in orders]
    assert_allclose([test.score, *test.null_scores], expected)


@pytest.mark.filterwarnings("error:sample_weight")
@pytest.mark.parametrize("scale", [None, "standard"])
def test_weights_of_classes_move_and_those_of_rows_stay(two, scale):
    assert_equals_loop(two[0], BALANCED, moves=True, scale=scale)
    assert_equals_loop(two[0], UNEVEN, moves=False, scale=scale)


def test_weights_that_depend_on_the_class_in_part_are_named(two):
    with pytest.warns(UserWarning, match="depends in part on y.*class_weight") as caught:
        assert_equals_loop(two[0], BALANCED * UNEVEN, moves=True)
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("y", "weight", "options", "moves"),
    [
        (ROWS - 29.5, UNEVEN * abs(ROWS - 29.5), {"loss": "epsilon_insensitive"}, True),
        (ROWS // 3 % 5 < 2, UNEVEN[ROWS // 3], {"groups": ROWS // 3, "permute": "groups"}, False),
        (ROWS % 20 < 2 + ROWS // 20 * 8, UNEVEN + ROWS // 20, {"groups": ROWS // 20}, False),
    ],
    ids=["both ends of a target", "whole groups", "a group's level"],
)
def test_weights_are_judged_against_the_tests_own_permutations(y, weight, options, moves, recwarn):
    relabelling = Relabelling(y, weight, options.get("groups"), "permute" in options)
    assert relabelling.moves_weights("loss" in options) == moves == bool(recwarn)


def labellings(X, y, count, **options):
    """Return the labels and weights of the true labelling and of some permutations."""
    seen = []

    def record(y, predicted, sample_weight=None):
        seen.append((y, sample_weight))
        return 0.0

    permutation_test(X, y, permutations=count, cv=[(ROWS, ROWS)], scoring=record, **options, **RBF)
    return seen


@pytest.mark.filterwarnings("error:sample_weight")
def test_weights_that_balance_each_group_move_within_it(two):
    groups, y = ROWS // 20, np.r_[ROWS[:20] < 3, ROWS[:20] < 6, ROWS[:20] < 12].astype(int)

    def balanced(y):
        return np.concatenate([compute_sample_weight("balanced", own) for own in y.reshape(3, -1)])

    for labels, weight in labellings(two[0], y, 15, groups=groups, sample_weight=balanced(y)):
        assert_allclose(weight, balanced(labels))


def test_whole_groups_swap_labels(two):
    patterns = [(0, 1, 1), (0,) * 3, (1,) * 3, (1, 0, 0, 0, 1), (0,) * 5]
    patterns += [(1,) * 7, (0,) * 9, (1,) * 11, (0, 1) * 7]
    sizes = [len(one) for one in patterns]
    groups, y = np.repeat(list("abcdefghi"), sizes), np.concatenate(patterns)

    def summary(pattern):
        return pattern if len(set(pattern)) > 1 else pattern[:1]

    places = Counter()
    for labels, _ in labellings(two[0], y, 299, groups=groups, permute="groups"):
        dealt = [summary(tuple(own)) for own in np.split(labels, np.cumsum(sizes)[:-1])]
        assert Counter(dealt) == Counter(map(summary, patterns))
        places.update(enumerate(dealt))
    shares = [places[place] / 300 for place in [(1, (0, 1, 1)), (4, patterns[3]), (6, (1,))]]
    assert shares == pytest.approx([1 / 3, 1 / 2, 1 / 2], abs=0.08)


def test_swapped_groups_tell_a_signal_from_what_only_marks_a_group():
    rng, groups = np.random.default_rng(0), ROWS // 3
    y, X = groups % 2, rng.normal(size=(20, 4))[groups] + 0.01 * rng.normal(size=(60, 4))
    options = {"groups": groups, "permute": "groups", "permutations": 19, **RBF}
    noise, signal = (
        permutation_test(X, y, **options),
        permutation_test(X + 3 * y[:, None], y, **options),
    )
    assert noise.null_scores.mean() == pytest.approx(0.5, abs=0.1)  # near 1 if folds split groups
    assert noise.p_value > 0.05 == signal.p_value


@pytest.mark.parametrize(
    ("groups", "flipped", "permute", "message"),
    [
        (ROWS // 3, [0], "rows", 'only 3 of the 60 labels can move.*permute="groups"'),
        (ROWS // 3, [0, 3, 6, 9], "rows", 'only 12 of the 60 labels can move.*permute="groups"'),
        (ROWS // 6, [], "groups", 'only 0 of the 60 labels can move.*permute="rows"'),
        (ROWS % 12 // 3, [], "groups", "only 6 arrangements.*more groups"),
    ],
)
def test_a_null_with_no_room_is_refused(two, groups, flipped, permute, message):
    y = (ROWS // 3 % 2) ^ np.isin(ROWS, flipped)
    with pytest.raises(ValueError, match=message):
        permutation_test(two[0], y, groups=groups, permute=permute)
