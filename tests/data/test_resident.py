"""Under a GPU's plan, rows go up once and never come down. NumPy on the host is the oracle."""

import jax
import numpy as np
import pandas as pd
import pytest
from counts import as_on_a_gpu, table
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import KFold
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import jaxsvm
from jaxsvm._api.scaling import scaled
from jaxsvm._data import blocks
from jaxsvm._data.resident import Resident
from jaxsvm._data.validation import check_data
from jaxsvm._runtime.devices import Placement

X, Y = table(64, 2500)


class Tensor:
    """Another library's array, which NumPy cannot read."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def on_gpu(memory=1e9):
    return Placement(tuple(jax.devices()[:1]), memory, "gpu")


def test_the_counts_see_both_ways():
    with as_on_a_gpu() as counts:
        np.asarray(jax.device_put(X))
    assert counts.up == counts.down == [X.nbytes]


@pytest.mark.parametrize("form", [np.asarray, jax.device_put, Tensor])
def test_rows_go_up_once_and_only_support_vectors_come_down(form):
    rows, y = np.tile(X, (8, 1)), np.tile(Y, 8)
    given, weight = form(rows), np.arange(len(y)) < len(Y)
    with as_on_a_gpu() as counts:
        model = jaxsvm.fit(given, y, sample_weight=weight, kernel="rbf", scale="standard")
    assert sum(counts.up) < (1.1 if form is np.asarray else 0.1) * rows.nbytes
    assert sum(counts.down) < 0.1 * rows.nbytes + 8 * X.size * (form is not np.asarray)
    assert len(counts.programs) <= 14
    expected = jaxsvm.fit(StandardScaler().fit_transform(X.astype(float)), Y, kernel="rbf")
    assert model.objective == pytest.approx(expected.objective, rel=1e-4)
    assert type(model.support_vectors) is np.ndarray

    with as_on_a_gpu() as counts:
        scores = model.decision_function(given)
    assert sum(counts.down) < 0.01 * rows.nbytes
    kernel = rbf_kernel(
        (rows - model.scaling[0]) * model.scaling[1], model.support_vectors, model.kernel.gamma
    )
    np.testing.assert_allclose(scores, kernel @ model.dual_coef + model.bias, atol=1e-9)


@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_a_large_fit_is_planned_without_fetching_rows(monkeypatch, kernel):
    def stop(*arguments):
        raise InterruptedError

    monkeypatch.setattr("jaxsvm._train.trainer.solve_in_stages", stop)
    rows, y = table(2100, 200)
    with as_on_a_gpu() as counts, pytest.raises(InterruptedError):
        jaxsvm.fit(jax.device_put(rows), y, kernel=kernel)
    assert sum(counts.down) < 0.1 * rows.nbytes


def test_a_linear_model_predicts_where_the_rows_lie(two):
    model, rows = jaxsvm.fit(*two), jax.device_put(two[0].astype(np.float32))
    with as_on_a_gpu() as counts:
        scores = model.decision_function(rows)
    assert max(counts.down) <= 8 * 64 < rows.nbytes
    np.testing.assert_allclose(scores, np.asarray(rows) @ model.weights + model.bias, atol=1e-12)


@pytest.mark.parametrize(
    ("scale", "scaler"), [("standard", StandardScaler()), ("minmax", MinMaxScaler((-1, 1)))]
)
def test_passes_over_blocks_keep_float64(monkeypatch, two, scale, scaler):
    monkeypatch.setattr(blocks, "RESIDENT_BLOCK_ENTRIES", 100)
    rows, weight = two[0] + 1e9, np.arange(60) % 3 > 0
    data = check_data(Tensor(rows), two[1], weight, "classification", near=on_gpu())
    assert isinstance(data.X, Resident)
    assert data.variance == pytest.approx(rows[weight].var(), rel=1e-6)
    expected = scaler.fit(rows[weight]).transform(rows)
    np.testing.assert_allclose(scaled(data, scale, data.weight).X, expected, atol=1e-6)


@pytest.mark.parametrize(("rows", "memory"), [(X[:8], 1e9), (X, 4 * X.nbytes)])
def test_few_rows_and_too_many_stay_on_the_host(rows, memory):
    assert check_data(rows, None, None, "one_class", near=on_gpu(memory)).X is rows


def test_a_bad_value_is_found_on_the_device_and_its_column_named():
    frame = pd.DataFrame(X.copy()).add_prefix("gene ")
    frame.iloc[40, 7] = np.inf
    with as_on_a_gpu(), pytest.raises(ValueError, match=r"row 40, column 7 \('gene 7'\)"):
        jaxsvm.fit(frame, Y)


@pytest.mark.parametrize("values", [["low", "high"], pd.array([1, None], "Int64")])
def test_a_column_that_holds_no_numbers_is_named(values):
    with pytest.raises(ValueError, match=r"column.* \(?'income'"):
        jaxsvm.fit(pd.DataFrame({"age": [30.0, 40.0], "income": values}), [0, 1])


def test_labels_and_weights_come_through_dlpack_too(two, row_weights):
    rows, y, weight = (Tensor(one.copy()) for one in (*two, row_weights))
    expected = jaxsvm.fit(*two, sample_weight=row_weights)
    assert jaxsvm.fit(rows, y, sample_weight=weight).objective == expected.objective


def test_a_splitter_gets_the_array_that_the_user_gave():
    class Watchful(KFold):
        def split(self, rows, *others):
            raise LookupError(rows is X)

    with as_on_a_gpu(), pytest.raises(LookupError, match="True"):
        jaxsvm.grid_search(X, Y, {"C": [1]}, cv=Watchful())
