"""Rows on their way to a GPU, and rows that are already there."""

import ctypes
import importlib
import itertools
import math
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import joblib
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.model_selection import GridSearchCV

from bonsai import BonsaiClassifier, BonsaiRegressor, BonsaiRegressorCV, Dataset
from bonsai._core.matrix import Table
from bonsai._data.binned import bin_source
from bonsai._data.binning import learn_binning
from bonsai._data.schema import Schema
from bonsai._data.sources import Placement
from bonsai._data.sources.device import download
from bonsai._data.sources.raw import RawTable
from bonsai._data.weights import Weights
from bonsai._runtime.devices import as_device_array, cuda
from tests.support import FIXED, as_classes, assert_identical, file_bytes, make_table, traffic_of
from tests.support.harness import pick, plain, rngs, weights_of

pytestmark = pytest.mark.gpu

LAYOUTS = {
    "by row": np.ascontiguousarray,
    "by column": np.asfortranarray,
    "every other column": lambda X: np.repeat(X, 2, axis=1)[:, ::2],
    "reversed rows": lambda X: X[::-1],
    "reversed, by column": lambda X: np.asfortranarray(X)[::-1],
}
AWKWARD = [-np.inf, -1, -0.0, 0.0, 1e-40, 1, np.inf, np.nan, -np.nan, -999.1]


def assert_bins_equal_the_hosts(X, rows, max_bin, missing, chunk_bytes, kind=None):
    on_gpu, outline = Placement(0, 3, chunk_bytes), Schema(X.shape[1], missing=missing)
    params = plain(max_bin=max_bin).get_params()
    n_rows = len(X if rows is None else rows)
    weights = Weights.of(weights_of(kind, np.random.default_rng(0), n_rows), n_rows)
    (expected, source), (found, uploaded) = (
        learn_binning(RawTable(X), outline, params, rows, weights, placement)
        for placement in (Placement(None, 1), on_gpu)
    )
    assert_identical(found.mapper.edges, expected.mapper.edges)
    assert_identical(found.mapper.first_edge, expected.mapper.first_edge)
    bins = expected.mapper.assign(Table(X, rows, missing), 1)
    for whole in (source, uploaded):
        matrix = bin_source(whole if rows is None else whole.take(rows), found.mapper, on_gpu)
        assert_identical(matrix.bins.to_host(3), bins)


@pytest.mark.parametrize("max_bin", [255, 1000])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("drops_rows", [False, True])
def test_device_cuts_and_bins_equal_the_hosts(layout, dtype, max_bin, drops_rows):
    X, _ = make_table(3001, 70, missing=0.05)
    X[:, 1] = np.random.default_rng(0).choice(AWKWARD, len(X))
    X[:, 40], X[:, 41] = X[:, 40].round(1), np.nan
    rows = np.flatnonzero(np.arange(len(X)) % 3) if drops_rows else None
    for kind in (None, "spread"):
        given = LAYOUTS[layout](X.astype(dtype))
        assert_bins_equal_the_hosts(given, rows, max_bin, -999.1, 20_000, kind)


@given(rngs, st.sampled_from([1, 2, 20, 33, 2049, 5000]), st.sampled_from([1, 2, 31, 70, 1100]))
def test_any_shape_and_any_ties_bin_as_on_the_host(rng, n_rows, n_features):
    X = rng.normal(size=(n_rows, n_features)) ** pick(rng, 1, 3)
    X = np.where(rng.random(X.shape) < rng.random(n_features), X.round(), X)
    layout, kind = LAYOUTS[pick(rng, *LAYOUTS)], pick(rng, None, "whole", "spread")
    X = layout(X.astype(pick(rng, np.float32, np.float64)))
    assert_bins_equal_the_hosts(X, None, pick(rng, 2, 3, 16, 256, 65_536), math.nan, 5000, kind)


@pytest.mark.parametrize("kind", [None, "spread"])
def test_the_rare_features_of_a_wide_table_get_the_hosts_few_bins(kind):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2000, 1100)) * (rng.random((2000, 1100)) < rng.random(1100) / 2)
    X[:, 7] = np.nan
    assert_bins_equal_the_hosts(X, None, 255, math.nan, None, kind)


def test_many_rows_are_sampled_and_streamed_by_several_threads():
    X = np.random.default_rng(0).random((250_000, 33), np.float32)
    assert_bins_equal_the_hosts(X, None, 255, math.nan, None)


@pytest.mark.parametrize("shape", [(1, 1), (1, 9), (9, 1), (33, 7), (5001, 3), (300_000, 4)])
@pytest.mark.parametrize("dtype", ["u1", "f8"])
def test_matrices_of_any_layout_cross_the_bus_unchanged(shape, dtype):
    values = np.random.default_rng(0).integers(0, 256, shape).astype(dtype)
    layouts = [values, np.asfortranarray(values), np.repeat(values, 2, axis=1)[:, ::2]]
    for source, by_row, order in itertools.product(layouts, (True, False), "CF"):
        on_gpu = cuda().DeviceArray.empty(shape if by_row else shape[::-1], dtype, 0)
        cuda().copy(source, on_gpu := on_gpu if by_row else on_gpu.T, 3)
        np.testing.assert_array_equal(download(on_gpu, None, order), values)


class Exposed:
    """An array that has nothing but `__cuda_array_interface__`, with some entries changed."""

    def __init__(self, array, **changes):
        self.array, self.__cuda_array_interface__ = array, array.__cuda_array_interface__ | changes

    def __getitem__(self, index):
        return Exposed(self.array[index])


@pytest.fixture(params=["cupy", "torch", "jax", "interface"])
def to_gpu(request, monkeypatch):
    if request.param == "interface":
        return lambda values: Exposed(pytest.importorskip("cupy").array(values))
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    library = pytest.importorskip(request.param)
    if request.param == "torch":
        return lambda values: library.as_tensor(values, device="cuda")
    return importlib.import_module("jax.numpy").asarray if request.param == "jax" else library.array


def test_arrays_on_a_gpu_are_read_in_place_and_give_the_hosts_results(to_gpu):
    X, y = (array.astype(np.float32) for array in make_table(100_000, 60, missing=0.1))
    labels, weights = as_classes(y, 3).astype(np.int32), np.abs(y)
    model = BonsaiClassifier(n_estimators=3, missing=0.5, **FIXED)
    expected = file_bytes(model.fit(X[:, ::2], labels, weights))
    probabilities, score = model.predict_proba(X[:, ::2]), model.score(X[:, ::2], labels)
    given = to_gpu(X)[:, ::2], to_gpu(labels), to_gpu(weights)
    for device in ("cpu", "cuda"):
        assert file_bytes(model.set_params(device=device).fit(*given)) == expected
        assert_identical(model.predict_proba(given[0]), probabilities)
    assert model.score(*given[:2]) == score
    moved = traffic_of(lambda: model.fit(*given[:2]))
    assert moved["bytes_up"] + moved["bytes_down"] < X[:, ::2].nbytes / 4


@pytest.mark.parametrize(
    "extra",
    [
        {"dart_drop_rate": 0.5},
        {"early_stopping_rounds": 2},
        {"early_stopping_rounds": 2, "scoring": "r2"},
        {"categorical_features": [5]},
        {"objective": "huber"},
    ],
    ids=str,
)
def test_what_needs_the_host_still_takes_arrays_on_a_gpu(extra):
    cupy = pytest.importorskip("cupy")
    X, y = make_table(2000, missing=0.1)
    X[:, 5] = (9 * X[:, 5]).round()
    model = BonsaiRegressor(n_estimators=6, **extra)
    expected = file_bytes(model.fit(X, y)), model.apply(X), list(model.staged_predict(X))
    rows = cupy.asfortranarray(cupy.array(X))
    assert file_bytes(model.set_params(device="cuda").fit(rows, cupy.array(y))) == expected[0]
    assert_identical(model.apply(rows), expected[1])
    assert_identical(list(model.staged_predict(rows)), expected[2])


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "extra",
    [{}, {"offset_column": 7}, {"early_stopping_rounds": 2}, {"max_bin": 400, "missing": 3}],
    ids=str,
)
def test_only_the_categorical_columns_of_an_array_on_a_gpu_visit_the_host(extra, dtype):
    cupy = pytest.importorskip("cupy")
    X, y = make_table(210_000 if "max_bin" in extra else 30_000, 60, missing=0.05)
    X[:, 0], X[:, 5], X[:, 6] = (300 * X[:, 0]).round(), (9 * X[:, 5]).round(), X[:, 6] > 0.5
    X[:, 7] = np.nan_to_num(X[:, 7])
    X, params = X.astype(dtype), FIXED | {"n_estimators": 3, "categorical_features": [0, 5, 6]}
    model, rows = BonsaiRegressor(**params | extra), cupy.array(X)
    watched = {} if extra else {"X_val": X[:9000], "y_val": y[:9000]}
    expected, history = file_bytes(model.fit(X, y, **watched)), model.history_
    predictions = model.predict(X)
    watched |= {"X_val": rows[:9000]} if watched else {}
    for device in ("cpu", "cuda"):
        moved = traffic_of(partial(model.set_params(device=device).fit, rows, y, **watched))
        assert file_bytes(model) == expected
        for key, losses in history.items():
            assert_identical(model.history_[key], losses)
        assert_identical(model.predict(rows), predictions)
    assert moved["bytes_down"] < X.nbytes / 2
    assert traffic_of(model.predict, rows)["bytes_down"] < X.nbytes / 8
    data = Dataset(rows, reference=model, device="cuda")
    assert_identical(model.predict(data), predictions)


@pytest.mark.parametrize("wrap", [lambda rows: rows, Exposed], ids=["dlpack", "interface"])
def test_work_queued_on_another_stream_is_waited_for(wrap):
    cupy = pytest.importorskip("cupy")
    X, y = make_table(2000)
    model = BonsaiRegressor(n_estimators=3, device="cuda").fit(X, y)
    with cupy.cuda.Stream(non_blocking=True):
        source, rows, busy = cupy.array(X), cupy.zeros(X.shape), cupy.ones(1 << 26)
        for _ in range(200):
            busy += 1
        rows += source
        assert_identical(model.predict(wrap(rows)), model.predict(X))


def test_an_arrays_gpu_is_current_while_it_is_exported():
    rows, driver, seen = pytest.importorskip("cupy").ones((9, 2)), ctypes.CDLL("libcuda.so.1"), []

    def note_device():
        index = ctypes.c_int(-1)
        driver.cuCtxGetDevice(ctypes.byref(index))
        seen.append(index.value)

    class Watched:
        def __dlpack_device__(self):
            return 2, 0

        def __dlpack__(self, stream):
            note_device()
            return rows.__dlpack__(stream=stream)

    with ThreadPoolExecutor(1) as pool:  # a new thread has no current device
        pool.submit(
            lambda: (note_device(), as_device_array(Watched(), "X"), note_device())
        ).result()
    assert seen == [-1, 0, -1]


def test_an_interface_that_cannot_be_followed_is_refused_by_name():
    X, y = make_table(300)
    rows = pytest.importorskip("cupy").array(X)
    for changes, message in [
        ({"mask": rows}, "mask"),
        ({"typestr": ">f8"}, "type"),
        ({"shape": (2, 2, 2)}, "has 3"),
        ({"strides": (44, 8)}, "aligned"),
        ({"data": (X.ctypes.data, False)}, "address"),
    ]:
        with pytest.raises(ValueError, match=f"X cannot be read.*{message}"):
            BonsaiRegressor(device="cuda").fit(Exposed(rows, **changes), y)


def test_other_types_on_a_gpu_are_converted_or_refused_by_name():
    torch = pytest.importorskip("torch")
    X, y = make_table(300)
    whole, model = (100 * X).astype(np.int16), BonsaiRegressor(n_estimators=2, device="cuda")
    assert file_bytes(model.fit(torch.tensor(whole).cuda(), y)) == file_bytes(model.fit(whole, y))
    rows = torch.tensor(X).cuda()
    for bad, message in [
        (rows.bfloat16(), "X cannot be read.*bfloat16"),
        (rows[None], "X cannot be read.*has 3"),
        (rows.clone().requires_grad_(), "X cannot be read.*detach"),
        (rows[:, 0], "X is not a table"),
        (rows[:0], "X is not a table"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fit(bad, y)


def test_a_dataset_on_a_gpu_uploads_once_for_many_fits(grower):
    X, y = make_table(50_000, 100)
    data = Dataset(X, device="cuda")
    model = BonsaiRegressor(grower=grower, n_estimators=2, max_depth=3, device="cuda")
    for rows in (slice(None), slice(None, None, 2), slice(1, None, 2)):
        assert traffic_of(model.fit, data[rows], y[rows])["bytes_up"] < X.size / 2
        on_gpu = file_bytes(model)
        for source in (Dataset(X), data):
            on_host = model.set_params(device="cpu").fit(source[rows], y[rows])
            assert file_bytes(on_host) == on_gpu
        model.set_params(device="cuda")


def test_fits_leave_the_categories_of_a_dataset_on_a_gpu_alone():
    X, y = make_table(3000)
    frame = pd.DataFrame(X).assign(text=(40 * X[:, 3]).astype(int).astype(str))
    data, model = Dataset(frame, device="cuda"), BonsaiRegressor(n_estimators=5, **FIXED)
    expected = file_bytes(model.fit(frame, y))
    for _ in range(2):
        assert file_bytes(model.set_params(device="cuda").fit(data, y)) == expected
    assert_identical(model.predict(data), model.predict(frame))


def test_a_dataset_on_a_gpu_serves_threads_and_refuses_processes():
    X, y = make_table(2000)
    data = Dataset(X, device="cuda")
    with pytest.raises(TypeError, match="Use threads"):
        pickle.dumps(data[:10])
    search = GridSearchCV(BonsaiRegressor(n_estimators=5), {"max_leaves": [4, 9]}, n_jobs=2)
    with joblib.parallel_config(backend="threading"):
        expected = search.fit(Dataset(X), y).cv_results_["mean_test_score"]
        search.set_params(estimator__device="cuda").fit(data, y)
    assert_identical(search.cv_results_["mean_test_score"], expected)


def test_cross_validation_on_a_gpu_gives_the_hosts_model():
    X, y = make_table(2000)
    fits = [
        BonsaiRegressorCV(BonsaiRegressor(n_estimators=30, device=device)).fit(X, y)
        for device in ("cpu", "cuda")
    ]
    assert file_bytes(fits[0]) == file_bytes(fits[1])


def test_memory_that_the_gpu_lacks_is_named():
    with pytest.raises(MemoryError, match=r'needs 8388608\.0 MiB.*are free.*device="cpu"'):
        cuda().DeviceArray.empty((1 << 20, 1 << 20), np.float64, 0)
    assert_identical(cuda().to_device(np.arange(5), 0, 1).to_host(), np.arange(5))
