"""A Dataset of batches is that of the whole table."""

import errno
import gc
import os
import pickle
import re
import weakref
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.dataset
import pytest
from hypothesis import given, settings
from scipy import sparse
from sklearn.base import clone
from sklearn.model_selection import cross_val_score

from bonsai import BonsaiClassifier, BonsaiRanker, BonsaiRegressor, BonsaiSurvival, Dataset
from bonsai._data import batch_binning, binning
from bonsai._runtime import disk
from tests.support import assert_identical, file_bytes, make_table, peak_memory
from tests.support.batches import FEW, assert_whole_model, cut, make_frame
from tests.support.harness import pick, rngs, weights_of
from tests.support.optional import duckdb
from tests.support.optional import polars as pl

X, Y = make_table(900, 7, missing=0.05)
FRAME, TARGET = make_frame(900)
SMAPS = Path("/proc/self/smaps")


@pytest.fixture(params=[False, True], ids=["all rows", "sampled"])
def sampled(request, monkeypatch):
    for module in (binning, batch_binning) if request.param else ():
        monkeypatch.setattr(module, "SAMPLE_ROWS", 200)


def draw_ends(rng):
    return np.sort(rng.integers(0, 901, pick(rng, 0, 1, 5, 20)))


@settings(max_examples=15)
@given(rngs)
def test_arrays_give_the_whole_tables_model(sampled, device, rng):
    rows = X.astype(pick(rng, np.float32, np.float64), order=pick(rng, "C", "F"))
    rows[:, 5], rows[:, 6] = np.arange(900) == 451, np.floor(40 * rows[:, 6])
    params = pick(rng, {}, {"categorical_features": [6]}, {"offset_column": 5, "missing": 3.0})
    params |= {"max_bin": pick(rng, 255, 12, 600), "device": device}
    weights = weights_of(pick(rng, None, "whole", "spread"), rng, 900)
    assert_whole_model(cut(rows, draw_ends(rng)), rows, Y, weights, **params)


@settings(max_examples=15)
@given(rngs)
def test_frames_give_the_whole_tables_model(sampled, device, rng):
    table = pick(rng, FRAME, pl.from_pandas(FRAME), pa.Table.from_pandas(FRAME))
    params = pick(rng, {}, {"max_bin": 8}, {"encode_categories": False, "max_bin": 20})
    params = pick(rng, params, params | {"encode_dates": False}) | {"device": device}
    weights = weights_of(pick(rng, None, "whole", "spread"), rng, 900)
    assert_whole_model(cut(table, draw_ends(rng)), table, TARGET, weights, **params)


@settings(max_examples=15)
@given(rngs)
def test_sparse_batches_give_the_whole_tables_model(sampled, device, rng):
    wide = sparse.random_array((900, pick(rng, 3, 1200)), density=0.004, rng=rng)
    own = np.c_[np.arange(900) // 40, np.where(X > 0.8, X, 0)]
    rows = sparse.hstack([sparse.csr_array(own), wide], pick(rng, "csr", "csc"))
    params = pick(rng, {}, {"categorical_features": [0]}, {"offset_column": 0}) | {"device": device}
    weights = weights_of(pick(rng, None, "whole"), rng, 900)
    assert_whole_model(cut(rows, draw_ends(rng)), rows, Y, weights, **params)


def test_a_csv_read_in_chunks_gives_its_model_though_each_guesses_its_types(tmp_path):
    frame = FRAME[["shop", "written", "count", "x"]].copy()
    frame.loc[:299, ["shop", "written"]] = None
    frame["code"] = ["2020-01-01"] * 899 + ["n/k"]
    frame.to_csv(path := tmp_path / "d.csv", index=False)
    assert_whole_model(lambda: pd.read_csv(path, chunksize=100), pd.read_csv(path), TARGET)


@pytest.mark.parametrize("dtype", [object, "string", float, "datetime64[s]"])
@pytest.mark.parametrize("column", ["size", "shop", "time", "written", "count"])
def test_the_type_of_a_batch_without_values_does_not_count(column, dtype):
    frame = FRAME[[column, "x"]].copy()
    frame.loc[:299, column] = None
    first = frame[:300].assign(**{column: pd.Series([None] * 300, dtype=dtype)})
    assert_whole_model([first, frame[300:]], frame, TARGET)


@pytest.mark.parametrize(("later", "ranks"), [("smlx", [0, 1, 2, 3]), ("msl", None)])
def test_ordered_dictionaries_keep_their_order_if_they_agree(later, ranks):
    def part(levels, x):
        codes = (x * len(levels)).astype(np.int32)
        return pa.table({"c": pa.DictionaryArray.from_arrays(codes, list(levels), ordered=True)})

    x = FRAME["x"].to_numpy()
    parts = [part("sm", x[:300]), part(later, x[300:])]
    assert_whole_model(parts, pa.concat_tables(parts), x)
    schema = BonsaiRegressor(**FEW).fit(Dataset.from_batches(parts), x).model_._ensemble.schema
    assert bool(schema.ordered) == bool(ranks)
    for own in schema.encodings:
        assert own.values[0, [own.categories.codes[c] for c in later]].argsort().tolist() == ranks


@pytest.mark.parametrize(
    ("model", "y", "keywords"),
    [
        (BonsaiRanker(**FEW), (TARGET > 1) * 1, {"groups": np.arange(900) // 10}),
        (BonsaiSurvival(**FEW), np.c_[TARGET > 1, np.exp(TARGET / 3)], {}),
        (BonsaiClassifier(**FEW), np.c_[TARGET > 1, TARGET > 2] * 1, {}),
        (BonsaiRegressor(**FEW, dart_drop_rate=0.3), TARGET, {"sample_weight": np.arange(900) % 3}),
    ],
    ids=["ranker", "survival", "labels", "dart"],
)
def test_every_task_continues_and_explains_from_bins_on_disk(tmp_path, model, y, keywords):
    fits = []
    for data in (Dataset.from_batches(cut(FRAME, [1, 1, 400]), folder=tmp_path), Dataset(FRAME)):
        own = clone(model).fit(data, y, **keywords).set_params(warm_start=True, n_estimators=15)
        fits.append(file_bytes(own.fit(data, y, **keywords)))
        assert_identical(*(own.predict_contributions(rows[:9]) for rows in (data, FRAME)))
    assert fits[0] == fits[1]


@pytest.mark.parametrize("source", ["dataset", "scanner", "lazy", "duckdb", "reader", "list"])
def test_the_sources_that_people_have(source, tmp_path):
    frame = FRAME.drop(columns="size")
    table = pa.Table.from_pandas(frame)
    for number, part in enumerate(cut(frame.set_axis(TARGET.argsort().argsort()), [100, 500])()):
        part.to_parquet(tmp_path / f"{number}.parquet", row_group_size=150)
    folder = pa.dataset.dataset(tmp_path)
    batches = {
        "dataset": lambda: folder,
        "scanner": lambda: folder.scanner(batch_size=64),
        "lazy": lambda: pl.scan_parquet(tmp_path),
        "duckdb": lambda: duckdb.read_parquet(str(tmp_path / "*.parquet")),
        "reader": lambda: lambda: table.to_reader(max_chunksize=70),
        "list": lambda: table.to_batches(200),
    }[source]()
    assert_whole_model(batches, table, TARGET)
    if source not in ("reader", "list"):
        with pytest.raises(TypeError, match=r"Dataset\.from_batches\(X\)"):
            BonsaiRegressor().fit(batches, TARGET)


def test_a_reference_bins_new_batches_for_prediction_and_validation():
    model = BonsaiRegressor(**FEW).fit(FRAME[:600], TARGET[:600])
    new = Dataset.from_batches(cut(FRAME[600:], [7, 200]), reference=model)
    assert_identical(model.predict(new), model.predict(FRAME[600:]))
    histories = [
        BonsaiRegressor(**FEW)
        .fit(FRAME[:600], TARGET[:600], X_val=own, y_val=TARGET[600:])
        .history_
        for own in (new, FRAME[600:])
    ]
    assert_identical(histories[0]["validation"], histories[1]["validation"])
    with pytest.raises(ValueError, match="feature names"):
        Dataset.from_batches(cut(FRAME.iloc[:, ::-1], [5]), reference=model)


@pytest.mark.parametrize("table", [X, FRAME, sparse.csr_array(X)], ids=["array", "frame", "sparse"])
def test_one_batch_is_held_at_a_time_and_none_in_the_end(table):
    alive, n_passes = [], 0

    def fresh(part):
        assert not any(ref() is not None for ref in alive)
        alive.append(weakref.ref(own := part.copy()))
        return own

    def batches():
        nonlocal n_passes
        n_passes += 1
        return map(fresh, cut(table, [300, 600])())

    gc.disable()
    try:
        data = Dataset.from_batches(batches)
        assert (len(data), n_passes, [ref() for ref in alive].count(None)) == (900, 3, 9)
    finally:
        gc.enable()


@pytest.mark.parametrize("params", [{}, {"early_stopping_rounds": 3}, {"max_bin": 400}], ids=str)
def test_bins_on_disk_give_the_same_model_and_leave_no_file(tmp_path, params, grower):
    binned = {"max_bin": params.get("max_bin", 255)}
    data = Dataset.from_batches(cut(FRAME, [400]), folder=tmp_path, **binned)
    model = BonsaiClassifier(**FEW, **params, grower=grower, subsample=0.7)
    expected = file_bytes(model.fit(Dataset(FRAME, **binned), TARGET > 1))
    for own in (data, pickle.loads(pickle.dumps(data))):
        assert file_bytes(model.fit(own, TARGET > 1)) == expected
    assert_identical(model.predict_proba(data[::3]), model.predict_proba(FRAME[::3]))
    assert not os.listdir(tmp_path)


def test_a_search_in_other_processes_takes_bins_on_disk(tmp_path):
    rows, y = make_table(60_000, 20)
    data, model = Dataset.from_batches([rows], folder=tmp_path), BonsaiRegressor(**FEW)
    expected = cross_val_score(model, Dataset(rows), y, cv=2)
    assert_identical(cross_val_score(model, data, y, cv=2, n_jobs=2), expected)


@pytest.mark.measures_memory
def test_a_fit_on_disk_keeps_no_copy_of_the_bins_in_memory(tmp_path):
    block = np.random.default_rng(0).integers(0, 12, (1000, 600)).astype(np.float32)
    block[:, 0] = np.arange(1000) % 50
    y, params = np.tile(block[:, :3].sum(axis=1), 100), {"categorical_features": [0]}
    model = BonsaiRegressor(**FEW, **params, early_stopping_rounds=9, n_jobs=1)

    def fit():
        model.fit(Dataset.from_batches([block] * 100, folder=tmp_path, n_jobs=1, **params), y)

    assert peak_memory(fit) < 100 * block.size / 2


def mapped_bytes(folder):
    """Return how much of the files in a folder this process has in memory."""
    maps = re.findall(rf"{re.escape(str(folder))}.*?^Rss: +(\d+)", SMAPS.read_text(), re.S | re.M)
    assert maps
    return 1024 * sum(map(int, maps))


@pytest.mark.skipif(not SMAPS.exists(), reason="only Linux lists a process's pages")
def test_bins_on_disk_leave_memory_once_they_are_used(tmp_path):
    rows, y = make_table(5000, 70)
    data, seen = Dataset.from_batches([rows], folder=tmp_path), []
    assert mapped_bytes(tmp_path) == 0
    BonsaiRegressor(**FEW).fit(data, y, callbacks=lambda _: seen.append(mapped_bytes(tmp_path)))
    assert seen == [0] * FEW["n_estimators"]


@pytest.mark.parametrize(("n_columns", "max_bin"), [(19, 255), (84, 255), (26, 400)])
def test_every_width_of_panel_on_disk_gives_the_same_model(tmp_path, grower, n_columns, max_bin):
    rows = np.random.default_rng(0).random((3000, n_columns))
    model, y = (
        BonsaiRegressor(**FEW, max_bin=max_bin, grower=grower, n_jobs=3),
        rows[:, ::-3].sum(1),
    )
    data = Dataset.from_batches([rows], folder=tmp_path, max_bin=max_bin)
    assert file_bytes(model.fit(data, y)) == file_bytes(model.fit(rows, y))


def changing(*versions):
    passes = iter([*versions, *versions[-1:] * 3])
    return lambda: cut(next(passes), [300])()


def edited(table, row, column, value):
    table = table.copy()
    getattr(table, "iloc", table)[row, column] = value
    return table


@pytest.mark.parametrize(
    ("batches", "message"),
    [
        (lambda: changing(X, X[:-1]), "They had 900 rows, and now have 899"),
        (lambda: changing(X[:-1], X), "They had 899 rows, and now have more"),
        (lambda: changing(X, X, edited(X, 77, 2, 0.5)), "values or their order changed"),
        (lambda: changing(X, X[:, ::-1]), "values or their order changed"),
        (lambda: changing(FRAME, FRAME[::-1]), "values or their order changed"),
        (lambda: changing(FRAME, edited(FRAME, 5, 0, "new")), "values or their order changed"),
        (lambda: changing(sparse.csr_array(X), 2 * sparse.csr_array(X)), "their order changed"),
        (lambda: (lambda once: lambda: once)(iter([X])), "opens the source anew"),
        (lambda: [X, X[:, 1:]], "Batch 2 has 6 columns, where the first has 7"),
        (lambda: [FRAME, FRAME.rename(columns={"x": "z"})], r"lacks \['x'\] and adds \['z'\]"),
        (lambda: [FRAME, FRAME.iloc[:, ::-1]], "Batch 2 has the first one's columns in another"),
        (lambda: [X, sparse.csr_array(X)], "only one is sparse"),
        (lambda: [pd.DataFrame({"c": own}) for own in ([1], ["1"])], "'c' of batch 2 differs"),
        (lambda: [X[:0]], "have 0 rows"),
        (lambda: [pd.DataFrame({"id": 2**60 + np.arange(n, n + 9)}) for n in (0, 9)], "too close"),
    ],
)
def test_batches_that_differ_or_change_are_named_and_leave_no_file(batches, message, tmp_path):
    folder = None if "sparse" in message or message == "their order changed" else tmp_path
    with pytest.raises(ValueError, match=message):
        Dataset.from_batches(batches(), folder=folder)
    assert not os.listdir(tmp_path)


def test_other_mistakes_are_named(tmp_path):
    for wrong in (iter([X]), X, pa.Table.from_pandas(FRAME).to_reader(), "file.parquet"):
        with pytest.raises(TypeError, match="a function that returns a fresh iterator"):
            Dataset.from_batches(wrong)
    with pytest.raises(TypeError, match="must return an iterator of batches, not a ndarray"):
        Dataset.from_batches(lambda: X)
    with pytest.raises(TypeError, match=r"Batch 1 is a tuple.*features alone"):
        Dataset.from_batches(lambda: iter([(X, Y)]))
    with pytest.raises(TypeError, match="Batch 1 is a path"):
        Dataset.from_batches(["a.parquet"])
    for lazy in (pl.from_numpy(X).lazy(), pa.Table.from_pandas(FRAME).to_reader()):
        with pytest.raises(TypeError, match="Batch 1 is a lazy"):
            Dataset.from_batches([lazy])
    with pytest.raises(TypeError, match="Batch 2 is None"):
        Dataset.from_batches([X, None])
    with pytest.raises(ValueError, match="sample_weight has 899 rows"):
        Dataset.from_batches([X], sample_weight=Y[1:])
    with pytest.raises(ValueError, match="folder cannot be used with sparse"):
        Dataset.from_batches([sparse.csr_array(X)], folder=tmp_path)
    with pytest.raises(FileNotFoundError, match=r"Cannot keep .* of bins in this folder"):
        Dataset.from_batches([X], folder=tmp_path / "absent")


def test_a_full_disk_is_an_error_in_binning_and_in_a_fit(tmp_path, monkeypatch):
    def claim(file, size):
        if size > 100:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        os.ftruncate(file, size)

    data = Dataset.from_batches([X], folder=tmp_path)
    monkeypatch.setattr(disk, "_claim", claim)
    for action in (
        lambda: Dataset.from_batches([X], folder=tmp_path),
        lambda: BonsaiRegressor().fit(data, Y),
    ):
        with pytest.raises(OSError, match="bins in this folder: No space left"):
            action()
    assert not os.listdir(tmp_path)


def test_a_million_rows_whose_last_panel_is_not_padded_give_the_trees_of_their_weights():
    block = np.random.default_rng(0).integers(0, 40, (2**16, 100)).astype(np.float32)
    y, model = (
        block[:, [3, 70, 95, 96, 99]].sum(axis=1),
        BonsaiRegressor(**FEW | {"n_estimators": 2}),
    )
    expected = model.fit(block, y, np.full(2**16, 16)).predict(block)
    model.fit(Dataset.from_batches([block] * 16), np.tile(y, 16))
    assert model.feature_importances_[[3, 70, 95, 96, 99]].all()
    assert_identical(model.predict(block), expected)
