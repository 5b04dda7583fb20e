"""BonsaiRanker, as its users meet it."""

import pickle
import uuid

import numpy as np
import pandas as pd
import pytest
import sklearn
from scipy import sparse
from sklearn.metrics import ndcg_score
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bonsai import BonsaiRanker, BonsaiRegressor, Dataset, load
from tests.support import assert_identical, file_bytes
from tests.support.optional import polars as pl
from tests.support.queries import QUICK, make_queries

X, Y, GROUPS = make_queries([12] * 60)
X_NEW, Y_NEW, GROUPS_NEW = make_queries([12] * 100, seed=1)
WATCHED = {"X_val": X_NEW, "y_val": Y_NEW, "groups_val": GROUPS_NEW}


def fit(X=X, y=Y, groups=GROUPS, sample_weight=None, **params):
    return BonsaiRanker(**QUICK | params).fit(X, y, sample_weight, groups=groups)


def test_the_default_ranks_new_queries_and_score_is_ndcg_at_10():
    model = BonsaiRanker().fit(X, Y, groups=GROUPS)
    grades, scores = Y_NEW.reshape(-1, 12), model.predict(X_NEW).reshape(-1, 12)
    judged = grades.any(axis=1)
    expected = ndcg_score(2 ** grades[judged] - 1, scores[judged], k=10)
    assert model.score(X_NEW, Y_NEW, groups=GROUPS_NEW) == pytest.approx(expected, 1e-12)
    assert expected > 0.85


def test_only_the_order_within_a_query_is_learnt():
    """Queries with a large feature have high grades, but within each the small one wins."""
    rng, groups = np.random.default_rng(0), np.repeat(np.arange(200), 2)
    level, is_large = rng.integers(0, 4, 200)[groups], np.tile([0, 1], 200)
    feature, grades = (level + is_large * 3.0)[:, None], 2 * level + 1 - is_large
    assert fit(feature, grades, groups, n_estimators=50).score(feature, grades, groups=groups) == 1


@pytest.mark.parametrize(
    "as_ids",
    [
        lambda g: 10**18 - g * 7919 % 1009,
        lambda g: g / 7,
        lambda g: [f"q{own * 37 % 101}" for own in g],
        lambda g: [own // 2 if own % 2 else str(own // 2) for own in g.tolist()],
        lambda g: [(own % 7, own // 7) for own in g],
        lambda g: [uuid.UUID(int=int(own)) for own in g],
        lambda g: pd.Series(g.astype(str), index=np.arange(len(g))[::-1], dtype="category"),
        lambda g: pd.Series(g, dtype="Int64"),
        lambda g: pd.DataFrame({"q": pd.to_datetime(g, unit="D", utc=True)}),
        lambda g: pl.Series(g).cast(pl.String),
        lambda g: g.astype("S"),
    ],
)
def test_ids_of_any_type_give_one_model(as_ids):
    assert file_bytes(fit(groups=as_ids(GROUPS), subsample=0.5)) == file_bytes(fit(subsample=0.5))


def test_the_rows_of_queries_may_be_interleaved():
    order = np.argsort(np.arange(len(Y)) % 12, kind="stable")
    params = {"subsample": 0.5, "early_stopping_rounds": 3}
    assert file_bytes(fit(X[order], Y[order], GROUPS[order], **params)) == file_bytes(fit(**params))


def test_rows_sorted_by_their_grades_give_no_advantage():
    order = np.lexsort((-Y, GROUPS))
    model = fit(np.zeros((len(Y), 1)), Y[order], GROUPS[order])
    scores = [model.score(X[:, :1], y, groups=GROUPS) for y in (Y, Y[order])]
    assert scores[0] == scores[1] < 0.8


def test_queries_of_one_row_or_one_grade_only_shape_the_bins():
    idle, grades, groups = X_NEW[:30], [3] * 10 + [0] * 15 + [1] * 5, [-1] * 10 + [-2] * 15
    groups += [-3, -4, -5, -6, -7]
    rows, grades, groups = np.r_[idle, X], np.r_[grades, Y], np.r_[groups, GROUPS]
    expected = file_bytes(fit(Dataset(rows)[30:], subsample=0.6))
    for own in (rows, Dataset(rows)):
        assert file_bytes(fit(own, grades, groups, subsample=0.6)) == expected


def test_nothing_but_such_queries_gives_a_constant_and_says_so():
    with pytest.warns(UserWarning, match="No query has rows with different labels"):
        model = BonsaiRanker().fit(X, Y, groups=np.arange(len(Y)))
    assert not model.predict(X).any()


def test_one_long_query_is_learnt():
    rows, grades, groups = make_queries([12_000])
    model = BonsaiRanker(n_estimators=50).fit(rows, grades, groups=groups)
    assert model.score(X_NEW, Y_NEW, groups=GROUPS_NEW) > 0.85


@pytest.mark.parametrize(
    "params", [{"subsample": 0.5}, {"sampler": "goss"}, {"early_stopping_rounds": 9}], ids=str
)
def test_samples_and_hold_outs_are_of_whole_queries(params):
    rows, grades, groups = make_queries([37] * 21)
    model = fit(rows, grades, groups, **params)
    covers = model.model_._ensemble.forest
    totals = [covers[i : i + 1].cover.sum() for i in range(len(covers))]
    assert all(total % 37 == 0 for total in totals)
    assert 0 < min(totals) < len(grades)


def test_history_holds_each_metric_and_stopping_keeps_the_best_round():
    def by_hand(estimator, X, y, groups):
        return estimator.score(X, y, groups=groups)

    scoring = ["ndcg@3", "map", None, "ndcg@10", by_hand]
    model = BonsaiRanker(**QUICK | {"n_estimators": 80}, scoring=scoring, early_stopping_rounds=3)
    history = model.fit(X, Y, groups=GROUPS, **WATCHED).history_
    assert model.n_iter_ == history["validation_ndcg@3"].argmin() + 1 == len(history["train"]) - 3
    score = model.score(X_NEW, Y_NEW, groups=GROUPS_NEW)
    assert history["validation_ndcg@10"][model.n_iter_ - 1] == -score
    assert history["validation_loss"][model.n_iter_ - 1] == 1 - score
    for part in ("train", "validation"):
        assert_identical(history[f"{part}_4"], history[f"{part}_ndcg@10"])


def test_weights_choose_between_queries_that_disagree():
    feature, groups = np.tile([0.0, 1.0], 40)[:, None], np.repeat(np.arange(40), 2)
    grades = np.where(groups < 20, feature[:, 0], 1 - feature[:, 0])
    for weights, sign in [(1.0 + (groups < 20), 1), (0.3 + (groups >= 20), -1)]:
        low, high = fit(feature, grades, groups, weights).predict([[0], [1]])
        assert np.sign(high - low) == sign


def test_rows_of_weight_zero_are_left_out():
    is_kept = np.arange(len(Y)) % 5 > 0
    expected = fit(X[is_kept], Y[is_kept], GROUPS[is_kept])
    assert file_bytes(fit(sample_weight=is_kept)) == file_bytes(expected)
    score = expected.score(X[is_kept], Y[is_kept], groups=GROUPS[is_kept])
    assert expected.score(X, Y, is_kept, groups=GROUPS) == score


def test_threads_sparse_rows_and_a_dataset_give_the_same_bytes(grower):
    rows, grades, groups = make_queries([3, 40, 700] * 9)
    rows = np.where(rows > 0.6, rows, 0)
    expected = file_bytes(fit(rows, grades, groups, grower=grower, subsample=0.8, n_jobs=1))
    for own in (rows, sparse.csr_array(rows), Dataset(rows)):
        assert (
            file_bytes(fit(own, grades, groups, grower=grower, subsample=0.8, n_jobs=3)) == expected
        )


def test_a_warm_start_goes_on_as_one_fit():
    params = {"subsample": 0.7, "feature_fraction": 1.0, "feature_fraction_bynode": 1.0}
    model = fit(n_estimators=3, warm_start=True, **params).set_params(n_estimators=6)
    assert_identical(model.fit(X, Y, groups=GROUPS).predict(X), fit(**params).predict(X))


def test_offsets_are_scores_to_improve_on():
    model = BonsaiRanker(**QUICK).fit(X, Y, groups=GROUPS, offset=50.0 * Y)
    assert np.abs(model.predict(X, offset=0)).max() < 1e-6
    assert model.score(X, Y, groups=GROUPS, offset=50.0 * Y) == pytest.approx(1)


def test_a_frame_with_ids_is_learnt_saved_and_explained(tmp_path):
    rng = np.random.default_rng(0)
    items, groups = rng.integers(0, 300, 6000), np.arange(6000) // 10
    merits = rng.normal(size=300)[items]
    frame = pd.DataFrame({"item": items.astype(str), "user": groups.astype(str), "x": X[0, 0]})
    grades = (merits + rng.normal(0, 0.5, 6000) > 0.8).astype(int)
    model = BonsaiRanker(n_estimators=60).fit(frame[:5000], grades[:5000], groups=groups[:5000])
    assert model.score(frame[5000:], grades[5000:], groups=groups[5000:]) > 0.87
    model.save(tmp_path / "m")
    for copy in (load(tmp_path / "m"), pickle.loads(pickle.dumps(model))):
        assert type(copy) is BonsaiRanker
        assert_identical(copy.predict(frame), model.predict(frame))
    values = model.predict_contributions(frame[:50])
    np.testing.assert_allclose(values.sum(axis=1), model.predict(frame[:50]), atol=1e-12)
    assert_identical(list(model.staged_predict(frame[:50]))[-1], model.predict(frame[:50]))


def test_a_search_routes_the_groups_to_the_folds_the_fit_and_the_score():
    folds, model = GroupKFold(3), BonsaiRanker(**QUICK)
    expected = [
        fit(X[a], Y[a], GROUPS[a]).score(X[b], Y[b], groups=GROUPS[b])
        for a, b in folds.split(X, Y, GROUPS)
    ]
    search = GridSearchCV(model, {"max_leaves": [8, 2]}, cv=folds, error_score="raise")
    with pytest.raises(ValueError, match="enable_metadata_routing=True"):
        search.fit(X, Y, groups=GROUPS)
    with sklearn.config_context(enable_metadata_routing=True):
        search.fit(X, Y, groups=GROUPS)
        piped = make_pipeline(StandardScaler(), model)
        scores = cross_val_score(piped, X, Y, cv=folds, params={"groups": GROUPS})
    assert [search.cv_results_[f"split{k}_test_score"][0] for k in range(3)] == expected
    assert scores == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"groups": None}, "needs groups=, a query id for each row"),
        ({"groups": [12] * 60}, "sizes of the queries"),
        ({"groups": GROUPS[1:]}, "groups has 719 rows"),
        ({"groups": np.c_[GROUPS, GROUPS]}, "one query id for each row"),
        ({"groups": np.where(GROUPS == 3, np.nan, GROUPS)}, "groups has a missing value"),
        ({"groups": [None, *map(str, GROUPS[1:])]}, "groups has a missing value"),
        ({"groups": pd.Series([None, *GROUPS[1:]], dtype="string")}, "groups has a missing value"),
        ({"y": Y - 1}, "y must not be negative"),
        ({"y": np.c_[Y, Y]}, "one grade a row"),
        (WATCHED | {"groups_val": None}, "without groups_val"),
        ({"groups_val": GROUPS}, "groups_val was given without X_val"),
        (WATCHED | {"y_val": 0 * Y_NEW}, "No query of groups_val"),
        ({"groups": 0 * GROUPS}, "needs a query to hold out"),
    ],
)
def test_bad_input_is_named(given, message):
    with pytest.raises(ValueError, match=message):
        BonsaiRanker(early_stopping_rounds=2).fit(**{"X": X, "y": Y, "groups": GROUPS} | given)


def test_metrics_of_another_kind_of_model_are_refused():
    with pytest.raises(ValueError, match="scoring='r2' cannot score this fit: a ranker takes"):
        fit(scoring="r2", early_stopping_rounds=2)
    with pytest.raises(ValueError, match="it is for BonsaiRanker"):
        BonsaiRegressor(scoring="map", early_stopping_rounds=2).fit(X, Y)
    with pytest.raises(ValueError, match="no row has a label above 0"):
        fit().score(X, 0 * Y, groups=GROUPS)
