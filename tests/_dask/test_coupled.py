"""Rankers and survival models on a cluster."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

from bonsai import BonsaiRanker, BonsaiSurvival
from bonsai.dask import DaskBonsaiRanker, DaskBonsaiSurvival
from tests._dask.cluster import LAYOUTS, spread
from tests.support import assert_identical, file_bytes
from tests.support.queries import QUICK, make_queries, make_survival

X, Y, GROUPS = make_queries([1, 4, 40, 15] * 20)


def fit_both(client, kind, twin, params, layout="interleaved", **given):
    model = twin(**params).fit(**{name: spread(client, a, layout) for name, a in given.items()})
    local = kind(**params).fit(**given)
    assert file_bytes(model) == file_bytes(local)
    return model, local


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_queries_are_ranked_whole_wherever_their_rows_lie(client, layout, is_shuffled):
    rng = np.random.default_rng(0)
    order = rng.permutation(len(Y)) if is_shuffled else np.arange(len(Y))
    params = QUICK | {"subsample": 0.7, "early_stopping_rounds": 3, "scoring": [None, "map"]}
    given = {"X": X[order], "y": Y[order], "groups": pd.Series(GROUPS[order]).astype(str)}
    given["sample_weight"] = rng.random(len(Y)) * (Y != 1)
    model, local = fit_both(client, BonsaiRanker, DaskBonsaiRanker, params, layout, **given)
    lazy = {name: spread(client, own, layout) for name, own in given.items()}
    assert model.score(**lazy) == local.score(**given)


def test_a_ranker_probes_encodes_and_watches_as_it_does_alone(client):
    frame = pd.DataFrame(X).add_prefix("x").assign(item=(40 * X[:, 0]).round().astype(str))
    given = {"X": frame, "y": Y, "groups": GROUPS}
    given |= {f"{name}_val": own[100:500] for name, own in given.items()}
    fit_both(
        client,
        BonsaiRanker,
        DaskBonsaiRanker,
        {"n_estimators": 50, "grower": "oblivious"},
        "two workers",
        **given,
    )
    fit_both(client, BonsaiRanker, DaskBonsaiRanker, QUICK | {"sampler": "goss"}, **given)


@pytest.mark.parametrize("step", ["none", "shuffle"])
def test_a_ranker_on_the_columns_of_parquet_files(client, tmp_path, step):
    frame = pd.DataFrame(X).add_prefix("x").assign(kind=np.where(X[:, 0] > 0.5, "ad", "page"))
    names, frame = list(frame), frame.assign(grade=Y, query=[f"q{own}" for own in GROUPS])
    dd.from_pandas(frame, 5).to_parquet(tmp_path)
    table = dd.read_parquet(tmp_path)
    table = table.shuffle("query").persist() if step == "shuffle" else table

    def arguments(table, suffix=""):
        given = {"X": names, "y": "grade", "groups": "query"}
        return {name + suffix: table[columns] for name, columns in given.items()}

    params = QUICK | {"scoring": ["ndcg@3", "ndcg", "map@5", "map"], "early_stopping_rounds": 3}
    whole, seen, expected = table.compute(), [], []
    local = BonsaiRanker(**params).fit(
        **arguments(whole), **arguments(whole[whole.x1 > 0.3], "_val"), callbacks=expected.append
    )
    model = DaskBonsaiRanker(**params).fit(
        **arguments(table), **arguments(table[table.x1 > 0.3], "_val"), callbacks=seen.append
    )
    assert file_bytes(model) == file_bytes(local)
    assert [own.losses for own in seen] == [own.losses for own in expected]
    assert model.score(**arguments(table)) == local.score(**arguments(whole))
    for method in ("predict", "predict_contributions"):
        lazy = getattr(model, method)(table[names])
        assert_identical(lazy.compute(), getattr(local, method)(whole[names]))
    with pytest.raises(ValueError, match=r"DaskBonsaiRanker\.fit needs groups="):
        model.fit(table[names], table["grade"])
    with pytest.raises(TypeError, match="groups must be a Dask array"):
        model.fit(table[names], table["grade"], groups=GROUPS)


def test_aft_gives_the_local_file_and_lazy_curves_and_cox_is_refused(client):
    rows, y, _ = make_survival(600)
    y[5, 1] = 0
    params = QUICK | {"objective": "aft", "scoring": "concordance", "early_stopping_rounds": 3}
    model, local = fit_both(client, BonsaiSurvival, DaskBonsaiSurvival, params, X=rows, y=y)
    features, times = spread(client, rows), [1, 5, 9]
    assert_identical(
        model.predict_survival(features, times).compute(), local.predict_survival(rows, times)
    )
    assert model.score(features, spread(client, y)) == local.score(rows, y)
    with pytest.raises(ValueError, match="does not take objective='cox'"):
        DaskBonsaiSurvival().fit(features, spread(client, y))
