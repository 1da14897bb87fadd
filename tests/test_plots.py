"""The pictures, read back from their axes. Models are mostly written out, so little is fitted."""

from dataclasses import replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from matplotlib.contour import ContourSet

from jaxsvm import Model, Search, fit, plots
from jaxsvm._core.kernels import Kernel

X = np.array([[-2.0, -2.0], [-1.0, 0.5], [1.0, 0.0], [2.0, 2.0]])
Y = np.array([0, 0, 1, 1])
AWKWARD = (r"$\oops{$", "_hidden")


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


def linear(weights, bias=0.0, labels=(0, 1), **changes):
    model = Model(
        weights=np.array(weights, float),
        bias=np.array(bias),
        support=np.array([1, 2]),
        coefficients=np.array([-1.0, 1.0]),
        support_classes=None,
        support_vectors=None,
        kernel=None,
        objective=1.0,
        gap=0.0,
        converged=True,
        history=np.array([3.0, 2.0, 1.0]),
        loss="hinge",
        multiclass=None,
        labels=labels,
        label_dtype=np.array(labels).dtype.str,
        n_features=len(weights),
        feature_names=None,
        double=False,
    )
    return replace(model, **changes)


def searched(scores, **keys):
    scores = np.array(scores)
    results = {key: np.array(values) for key, values in keys.items()}
    results |= {"score": scores, "train_score": scores + 0.05, "gap": scores / 1e5}
    best = int(np.nanargmax(scores))
    return Search({}, scores[best], linear([1, 0]), results, scores[:, None], best, np.empty(0))


def contours(ax, filled=False):
    """Return the paths of the regions, or of the lines: class by class, solid and then dashed."""
    sets = [one for one in ax.collections if isinstance(one, ContourSet) and one.filled == filled]
    return [one.get_paths()[0] for one in sets]


def markers(ax):
    return [one.get_offsets().data for one in ax.collections if not isinstance(one, ContourSet)]


def texts(items):
    return [item.get_text() for item in items]


def test_lines_lie_where_the_score_is_minus_one_zero_and_one():
    _, given = plt.subplots()
    ax = plots.decision_regions(linear([1, 0.5], 0.25), X, Y, test=([[5, 5]], [1]), ax=given)
    assert ax is given
    for line, level in zip(contours(ax), [0, -1, 0, 1], strict=True):
        assert len(line.vertices) > 100
        np.testing.assert_allclose(line.vertices @ [1, 0.5] + 0.25, level, atol=1e-5)
    for drawn, rows in zip(markers(ax), [X[:2], [*X[2:], [5, 5]], X[1:3], [[5, 5]]], strict=True):
        np.testing.assert_array_equal(drawn, rows)
    assert ax.get_xlim()[1] > 5


def test_one_class_kernel_boundary_is_its_circle():
    kernel = {"kernel": Kernel("rbf", 1.0), "weights": None, "support_vectors": X[2:3]}
    ball = {"support": np.array([2]), "coefficients": np.ones(1), "loss": "one_class"}
    model = replace(linear([0, 0], -np.exp(-1), labels=()), **kernel, **ball)
    ax = plots.decision_regions(model, scipy.sparse.csr_array(X))
    radii = [np.linalg.norm(line.vertices - X[2], axis=1) for line in contours(ax)]
    np.testing.assert_allclose(np.concatenate(radii), 1, atol=1e-3)
    np.testing.assert_array_equal(markers(ax)[1], X[2:3])


@pytest.mark.parametrize(
    ("multiclass", "margin_of_last"),
    [
        ("weston_watkins", lambda s: s[:, 2] - s[:, :2].max(axis=1)),
        ("ovr", lambda s: s[:, 2]),
        ("ovo", lambda s: s[:, 1:].min(axis=1)),
    ],
)
def test_multiclass_regions_and_margins(multiclass, margin_of_last):
    weights = np.array([[-1, 1, 0.2], [0, -0.3, 1]])
    model = linear(weights, np.zeros(3), (0, 1, 2), multiclass=multiclass)
    ax = plots.decision_regions(model, X, [0, 0, 1, 2], margin=0.5)
    probes = np.random.default_rng(0).uniform(-2, 2, (40, 2))
    inside = np.array([region.contains_points(probes) for region in contours(ax, filled=True)])
    np.testing.assert_array_equal(inside.T, np.eye(3)[model.predict(probes)])
    np.testing.assert_allclose(margin_of_last(contours(ax)[-1].vertices @ weights), 0.5, atol=0.01)


def test_names_stay_plain_text():
    model = linear([1, 0], labels=AWKWARD, feature_names=AWKWARD)
    regions = plots.decision_regions(model, pd.DataFrame(X, columns=AWKWARD), model.classes[Y])
    curves = plots.loss_curves(dict.fromkeys(AWKWARD, model))
    line = plots.grid_scores(searched([0.1, 0.2], kernel=AWKWARD))
    images = plots.weight_images(model, (1, 2))
    for ax in (regions, curves, line, images):
        ax.figure.canvas.draw()  # parsing the first name as a formula would raise
    assert texts(regions.get_legend().get_texts()) == [*AWKWARD, "support vector"]
    assert (regions.get_xlabel(), regions.get_ylabel()) == AWKWARD
    assert texts(curves.get_legend().get_texts()) == texts(line.get_xticklabels()) == [*AWKWARD]


@pytest.mark.parametrize(
    ("history", "scale"), [([3, 2], "linear"), ([400, 5], "log"), ([0, 50], "linear")]
)
def test_loss_curve(history, scale):
    ax = plots.loss_curves(linear([1, 0], history=np.array(history)))
    assert (ax.lines[0].get_ydata().tolist(), ax.get_yscale()) == (history, scale)


def test_one_varying_key_is_a_sorted_line():
    ax = plots.grid_scores(searched([0.7, 0.5, 0.9], tol=[0.1] * 3, C=[10, 0.1, 1]))
    assert ax.lines[0].get_ydata().tolist() == [0.5, 0.9, 0.7]
    assert ax.lines[1].get_xydata().tolist() == [[1, 0.9]]
    assert (ax.get_xlabel(), texts(ax.get_xticklabels())) == ("C", ["0.1", "1", "10"])


def test_two_varying_keys_are_a_heat_map_with_gaps():
    search = searched([0.1, 0.2, np.nan, 0.4], C=[1, 1, 1, 2], gamma=[0.3, 0.1, 0.2, 0.1])
    ax = plots.grid_scores(search, "train_score")
    table = ax.images[0].get_array().filled(-1)
    np.testing.assert_allclose(table, [[0.25, -1, 0.15], [0.45, -1, -1]])
    assert (ax.get_ylabel(), ax.get_xlabel()) == ("C", "gamma")
    assert ax.patches[0].get_center().tolist() == [0, 1]
    assert texts(ax.texts) == ["0.25", "0.15", "0.45"]


def test_keys_of_any_kind_and_grids_of_any_size():
    ax = plots.grid_scores(searched([0.1, 0.2, 0.3], class_weight=[None, {0: 2}, "balanced"]))
    assert texts(ax.get_xticklabels()) == ["None", "{0: 2}", "balanced"]
    assert plots.grid_scores(searched([0.5], C=[1])).lines[0].get_ydata().tolist() == [0.5]
    ax = plots.grid_scores(searched(np.arange(100.0), C=np.arange(100) + 1))
    assert texts(ax.get_xticklabels()) == [str(int(place) + 1) for place in ax.get_xticks()]
    assert len(ax.get_xticks()) == 10


def test_weight_images_put_zero_in_the_middle():
    weights = np.array([[0, 1, -2, 2, 0, 0], [0] * 6, [5] * 6]).T
    model = linear(weights, np.zeros(3), (0, 1, 2), multiclass="ovr")
    ax = plots.weight_images(model, (2, 3), "abc")
    assert ax.images[0].get_array().tolist() == [[0.5, 0.75, 0], [1, 0.5, 0.5]]
    assert (ax.images[1].get_array() == 0.5).all()
    assert texts(ax.texts) == ["a", "b", "c"]
    ax = plots.weight_images(replace(model, multiclass="ovo"), (1, 2, 3))
    assert ax.images[0].get_array().shape == (1, 2, 3)
    assert texts(ax.texts) == ["1 vs 0", "2 vs 0", "2 vs 1"]


@pytest.mark.parametrize(
    ("draw", "cause"),
    [
        (lambda: plots.decision_regions(linear([1, 0, 0]), X, Y), "has 3"),
        (lambda: plots.decision_regions(linear([1, 0], labels=()), X, Y), "regression"),
        (lambda: plots.decision_regions(linear([1, 0]), X[:2], Y[:2]), "training rows"),
        (lambda: plots.decision_regions(linear([1, 0]), X, Y + 1), r"y holds \[2\]"),
        (lambda: plots.loss_curves({}), "no models"),
        (lambda: plots.grid_scores(searched([1, 2], a=[1, 2], b=[1, 2], c=[1, 2])), "one or two"),
        (lambda: plots.grid_scores(searched([1], C=[1]), "C"), "column must be"),
        (lambda: plots.weight_images(linear([1, 0]), (2, 2)), "2 features"),
        (lambda: plots.weight_images(linear([1, 0]), (1, 2), ["a"]), "1 names for 2"),
        (lambda: plots.weight_images(replace(linear([1, 0]), weights=None), (1, 2)), "kernel"),
    ],
)
def test_bad_input_names_its_cause_and_opens_no_figure(draw, cause):
    with pytest.raises(ValueError, match=cause):
        draw()
    assert not plt.get_fignums()


def test_each_of_many_labels_has_an_image_but_they_have_no_regions(two):
    X, Y = two[0], np.c_[two[1], two[0][:, :3] > 0.7]
    model = fit(X, Y)
    ax = plots.weight_images(model, (2, 2), names=list("abcd"))
    assert [text.get_text() for text in ax.texts] == list("abcd")
    last = model.weights[:, -1]
    np.testing.assert_allclose(ax.images[-1].get_array().ravel(), 0.5 + last / abs(last).max() / 2)
    with pytest.raises(ValueError, match="one label at a time"):
        plots.decision_regions(model, X, Y)
