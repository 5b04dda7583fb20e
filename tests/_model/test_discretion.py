"""A category that the model does not tell from an unseen one is written nowhere."""

import pickle

import pandas as pd
import pytest

import bonsai
from bonsai import BonsaiRegressor, BonsaiRegressorCV, Dataset
from bonsai.compat import HistGradientBoostingRegressor
from bonsai.export import to_lightgbm
from tests.support import FIXED, assert_identical, file_bytes, make_table

X, y = make_table(1000, 3)
FRAME = pd.DataFrame(
    {
        "x": X[:, 0],
        "mail": [f"person{row}@example.com" for row in range(1000)],
        "shop": [f"shop{int(60 * value):02}" for value in X[:, 1]],
    }
)


def short(**params):
    return BonsaiRegressor(**FIXED | {"n_estimators": 2, "max_leaves": 3} | params)


def reloaded(fitted, tmp_path):
    fitted.save(tmp_path / "model")
    return bonsai.load(tmp_path / "model")


def test_no_file_or_pickle_holds_the_categories_of_an_unused_column(tmp_path):
    seen, target = [], 1.0 * (X[:, 0] > 0.5)
    fitted = short(max_leaves=2).fit(FRAME, target, callbacks=seen.append)
    others = (
        BonsaiRegressorCV(fitted, cv=2),
        HistGradientBoostingRegressor(max_iter=2, max_leaf_nodes=2),
    )
    to_lightgbm(fitted, tmp_path / "text")
    written = [file_bytes(fitted), (tmp_path / "text").read_bytes()]
    written += map(
        pickle.dumps, [fitted, seen[0].model, *(own.fit(FRAME, target) for own in others)]
    )
    assert [data for data in written if b"example.com" in data or b"shop0" in data] == []


def test_exactly_the_categories_that_a_split_parts_from_unseen_ones_are_written(grower, tmp_path):
    fitted = short(grower=grower, max_depth=2).fit(FRAME, y)
    loaded, data = reloaded(fitted, tmp_path), file_bytes(fitted)
    assert_identical(loaded.predict(FRAME), fitted.predict(FRAME))
    assert file_bytes(loaded) == data
    unseen, told = fitted.apply(FRAME.assign(shop="new")), set()
    for shop in FRAME.shop.unique():
        if (fitted.apply(FRAME.assign(shop=shop)) != unseen).any():
            told.add(shop)
    assert 0 < len(told) < 60
    assert {shop for shop in FRAME.shop.unique() if shop.encode() in data} == told


@pytest.mark.parametrize("max_bin", [20, 255])
def test_a_loaded_model_continues_and_takes_its_dataset_as_if_nothing_were_forgotten(
    max_bin, tmp_path
):
    binned, expected = (
        Dataset(FRAME, max_bin=max_bin),
        short(n_estimators=9, max_bin=max_bin).fit(FRAME, y),
    )
    first = short(max_bin=max_bin).fit(binned, y)
    for rows in (FRAME, binned, Dataset(FRAME, reference=reloaded(first, tmp_path))):
        loaded = reloaded(first, tmp_path)
        assert_identical(loaded.predict(rows), first.predict(rows))
        loaded.set_params(warm_start=True, n_estimators=9).fit(rows, y)
        assert file_bytes(loaded) == file_bytes(expected)


def test_continuing_on_other_rows_keeps_the_old_trees_and_is_the_same_once_loaded(tmp_path):
    first, other = (
        short().fit(FRAME, y),
        FRAME[X[:, 1] > 0.4].replace({"shop": {"shop55": "shop54a"}}),
    )
    before, files = first.model_.predict_raw(FRAME), []
    for own in (reloaded(first, tmp_path), first):
        own.set_params(warm_start=True, n_estimators=9).fit(other, y[other.index])
        assert_identical(own.model_.predict_raw(FRAME, n_rounds=2), before)
        assert_identical(reloaded(own, tmp_path).predict(FRAME), own.predict(FRAME))
        files.append(file_bytes(own))
    assert files[0] == files[1]
