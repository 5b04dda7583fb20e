"""A worker reads its partitions where they lie, and gets the model of their join."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from distributed import wait

from bonsai import BonsaiRegressor
from bonsai._dask import partitions
from bonsai.dask import DaskBonsaiRegressor
from tests._dask.cluster import QUICK, X, Y, check_same_bytes, spread
from tests.support import file_bytes, peak_memory
from tests.support.batches import FEW, cut, make_frame


def shifted(block, shift=3):
    """Return a copy that is not aligned, as a block that crossed the network may be."""
    moved = np.empty(block.nbytes + shift, np.uint8)[shift:].view(block.dtype).reshape(block.shape)
    moved[:] = block
    return moved


def test_a_worker_makes_no_copy_of_its_arrays(client):
    X, layout = np.random.default_rng(0).random((1_000_000, 20)), ([0.3], [0, 0])
    features = spread(client, X, layout).map_blocks(shifted, meta=X[:0])
    features = client.persist(features, workers=sorted(client.nthreads())[:1])
    y = spread(client, X[:, 0].copy(), layout)
    wait(features)
    client.run(tracemalloc.start)
    try:
        model = DaskBonsaiRegressor(n_estimators=1, **QUICK).fit(features, y)
        peak = max(peak for _, peak in client.run(tracemalloc.get_traced_memory).values())
    finally:
        client.run(tracemalloc.stop)
    assert X.size < peak < X.nbytes  # the bins, but not the values
    assert file_bytes(model) == file_bytes(BonsaiRegressor(**model.get_params()).fit(X, X[:, 0]))


@pytest.mark.parametrize(
    ("form", "params"),
    [
        (np.copy, {"dart_drop_rate": 0.5}),
        (shifted, {}),
        (shifted, {"categorical_features": [1], "offset_column": 2}),
        (lambda block: shifted(block.astype(np.int64)), {}),
        (lambda block: pd.DataFrame(shifted(block), copy=False), {}),
        (lambda block: pd.DataFrame(block).astype("Float64"), {}),
    ],
    ids=["dart", "shifted", "categories", "integers", "frame", "nullable"],
)
@pytest.mark.parametrize("ends", [[], [1, 9000]], ids=["one", "three"])
def test_partitions_are_not_joined(form, params, ends):
    X = np.random.default_rng(0).integers(0, 12, (30_000, 90)).astype(float)
    parts, y = list(map(form, cut(X, ends)())), X[:, :4].sum(axis=1)
    model = BonsaiRegressor(**FEW | {"n_estimators": 3}, **params, n_jobs=1)
    assert peak_memory(lambda: model.fit(partitions.as_features(parts), y)) < 0.75 * X.nbytes
    assert file_bytes(model) == file_bytes(model.fit(X, y))


def test_each_column_of_frames_is_joined_by_its_own_types():
    frame, y = make_frame(900)
    frame["zoned"], frame["half"] = frame["time"].dt.tz_localize("Asia/Tokyo"), y.astype("f2")
    frame["whole"] = np.where(np.arange(900) < 300, 1, y)
    parts = list(cut(frame, [300, 301])())
    parts[0] = parts[0].astype({"whole": int, "region": object})
    model = BonsaiRegressor(**FEW)
    assert file_bytes(model.fit(partitions.as_features(parts), y)) == file_bytes(
        model.fit(frame, y)
    )


@pytest.mark.parametrize("form", [np.asarray, pd.DataFrame])
def test_workers_with_one_partition_or_several_agree(client, form):
    wide = form(np.nan_to_num(np.hstack([9 * X**k for k in range(1, 8)])[:, :51] * 30).astype(int))
    local = BonsaiRegressor(n_estimators=3, categorical_features=[6], **QUICK)
    check_same_bytes(client, local, wide, Y, X_val=wide, y_val=Y)
