"""Arguments that Dask reorders apart are refused, and those that stay in step are taken."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from bonsai import BonsaiRegressor
from tests._dask.cluster import N_ROWS, QUICK, X, Y, distributed_twin
from tests.support import file_bytes

NAMES, ROWS = list("abcdefgh"), np.arange(N_ROWS)
WHOLE = pd.DataFrame(X, columns=NAMES).assign(row=ROWS, tie=ROWS % 5, y=Y, w=1.0 + ROWS % 3)
LOOKUP = pd.DataFrame({"tie": [3, 1, 4, 0, 2], "name": 1.0})
REORDERING = {
    "merge": lambda table, other: table.merge(other, on="row"),
    "merge by tasks": lambda table, other: table.merge(other, on="row", shuffle_method="tasks"),
    "merge on disk": lambda table, other: table.merge(other, on="row", shuffle_method="disk"),
    "broadcast": lambda table, other: table.merge(other, on="row", broadcast=True),
    "small left side": lambda table, _: dd.from_pandas(LOOKUP, 1).merge(table, on="tie"),
    "shuffle": lambda table, _: table.shuffle("tie"),
    "set_index": lambda table, _: table.set_index("tie"),
    "sort_values": lambda table, _: table.sort_values("tie"),
    "drop_duplicates": lambda table, _: table.drop_duplicates("row"),
}


@pytest.fixture(scope="module")
def tables(client, tmp_path_factory):
    """Parquet files, which Dask partitions by the share of their columns that it reads."""
    folder = tmp_path_factory.mktemp("tables")
    dd.from_pandas(WHOLE, 9).to_parquet(folder / "table")
    dd.from_pandas(WHOLE[["row"]][::-1].assign(z=1), 3).to_parquet(folder / "other")
    return dd.read_parquet(folder / "table"), dd.read_parquet(folder / "other")


@pytest.fixture(scope="module")
def local():
    """Without sampling, it is the same for any order of the rows."""
    return BonsaiRegressor(n_estimators=2, **QUICK).fit(X, Y)


def refused(first, second):
    return pytest.raises(ValueError, match=f"rows of {first} and {second} may be in different")


@pytest.mark.parametrize("step", REORDERING.values(), ids=REORDERING)
def test_arrays_of_a_reordered_frame_are_refused_until_it_is_persisted(tables, local, step):
    table, model = step(*tables), distributed_twin(local)
    with refused("X", "y"):
        model.fit(table[NAMES].values, table["y"].values)
    with refused("X", "y"):
        model.fit(table[NAMES], table["y"].to_dask_array())
    table = table.persist()
    model.fit(table[NAMES].values, table["y"].to_dask_array(lengths=True))
    assert file_bytes(model) == file_bytes(local)


def test_every_argument_is_checked(tables, local):
    table, model = REORDERING["merge"](*tables), distributed_twin(local)
    features, y, array = table[NAMES], table["y"], table["w"].values
    for name in ("sample_weight", "offset"):
        with refused("X", name):
            model.fit(features, y, **{name: array})
    with refused("X_val", "y_val"):
        model.fit(features, y, X_val=features.values, y_val=y.values)
    with refused("X", "y"):
        model.fit(features, tables[0]["y"])  # in the order from before the join
    with refused("X", "y"):
        model.fit(*dask.persist(features.values, y.values))
    with refused("X", "y"):
        model.fit(features.persist(), y.persist())

    model.fit(features, y, X_val=tables[0][NAMES], y_val=tables[0]["y"].values)
    with refused("X", "offset"):
        model.predict(features, offset=array)
    with refused("X", "sample_weight"):
        model.score(features, y, array)
    for targets in (y.values, Y):
        with refused("X", "y"):
            model.score(features, targets)
    with refused("y", "X"):
        model.score(WHOLE[NAMES], y)
    expected = model.score(WHOLE[NAMES], Y)
    assert model.score(features, y) == pytest.approx(expected, 1e-12)
    assert model.score(WHOLE[NAMES], tables[0]["y"]) == expected


def test_arrays_that_stay_in_step_are_taken(tables, local):
    table, merged = tables[0], REORDERING["merge"](*tables)
    looked_up, both = table.merge(LOOKUP, on="tie"), merged[[*NAMES, "y"]].values
    order, persisted = np.random.default_rng(0).permutation(N_ROWS), merged.persist()
    for features, y in [
        (table[NAMES].values, table["y"].values),
        (looked_up[NAMES].values, looked_up["y"].values),
        (both[:, :-1], both[:, -1]),
        (persisted[NAMES].values, da.from_array(persisted["y"].compute().to_numpy())),
        (da.from_array(X, (400, -1))[order], da.from_array(Y, 700)[order]),
    ]:
        assert file_bytes(distributed_twin(local).fit(features, y)) == file_bytes(local)


def test_a_column_may_draw_on_a_shuffle_of_its_own(tables, local):
    table = tables[0].assign(a=tables[0]["a"] + tables[0]["row"].nunique())
    model = distributed_twin(local).fit(table[NAMES], table["y"])
    whole = WHOLE.assign(a=WHOLE["a"] + N_ROWS)[NAMES]
    assert file_bytes(model) == file_bytes(BonsaiRegressor(**model.get_params()).fit(whole, Y))
