"""`predict_interactions` with each kind of table and of estimator."""

import numpy as np
import pytest
from scipy import sparse

import bonsai
from bonsai import (
    BonsaiClassifier,
    BonsaiRanker,
    BonsaiRegressor,
    BonsaiRegressorCV,
    BonsaiSurvival,
    Dataset,
)
from bonsai._data.sources.host import HostSource
from bonsai._model import inference
from tests.support import FIXED, assert_identical, make_table
from tests.support.harness import model_of, trees_of
from tests.support.queries import make_queries, make_survival
from tests.support.shops import make_sales, with_strangers

X, y = make_table(400, missing=0.1)
QUICK = FIXED | {"n_estimators": 10}


def assert_adds_up(estimator, rows, **offset):
    values = estimator.predict_interactions(rows, **offset)
    assert_identical(values, np.ascontiguousarray(values.swapaxes(-1, -2)))
    expected = estimator.predict_contributions(rows, **offset)
    np.testing.assert_allclose(values.sum(axis=-1), expected, atol=1e-11)
    assert not values[..., -1, :-1].any()
    return values


def test_derived_features_count_under_their_columns(grower, tmp_path):
    frame, sales = make_sales(gaps=0.05)
    estimator = BonsaiRegressor(**QUICK, grower=grower).fit(frame, sales)
    rows = with_strangers(frame[:90])
    values = assert_adds_up(estimator, rows)

    schema, table = estimator.model_._ensemble.schema, estimator._features(rows).source.on_host()
    assert schema.n_features > schema.n_columns + 3
    ungrouped = model_of(trees_of(estimator), schema.n_features, estimator.model_.base_scores)
    by_feature = ungrouped._inference.interactions(HostSource(table), None, 1)[:, 0]
    owners = np.eye(5)[np.append(schema.feature_columns, 4)]
    np.testing.assert_allclose(values, owners.T @ by_feature @ owners, atol=1e-12)

    estimator.save(tmp_path / "model")
    assert_identical(bonsai.load(tmp_path / "model").predict_interactions(rows), values)


def test_features_that_never_share_a_path_do_not_interact():
    estimator = BonsaiRegressor(**QUICK, interaction_constraints=[[0, 1], [2], [3], [4], [5]])
    sizes = np.abs(estimator.fit(X, y).predict_interactions(X)).sum(axis=0)
    assert np.argwhere(np.triu(sizes, 1)).tolist() == [[0, 1]]


def test_an_offset_is_part_of_the_base_value():
    offset, wide = y / 3, np.insert(X, 2, y / 3, axis=1)
    values = assert_adds_up(BonsaiRegressor(**QUICK).fit(X, y, offset=offset), X, offset=offset)
    by_column = BonsaiRegressor(**QUICK, offset_column=2).fit(wide, y)
    expected = np.insert(np.insert(values, 2, 0, axis=1), 2, 0, axis=2)
    assert_identical(by_column.predict_interactions(wide), expected)


def test_sparse_and_binned_rows_give_the_values_of_dense_ones():
    dense = np.where(X > 0.6, X, 0)
    estimator = BonsaiRegressor(**QUICK).fit(dense, np.c_[y, -y * y])
    values = assert_adds_up(estimator, dense)
    assert values.shape == (400, 2, 7, 7)
    for rows in (sparse.csr_array(dense), sparse.csc_array(dense), Dataset(dense)):
        assert_identical(estimator.predict_interactions(rows), values)


def test_the_folds_average_has_them():
    assert_adds_up(BonsaiRegressorCV(BonsaiRegressor(**QUICK), cv=3).fit(X, y), X)


def test_a_model_without_splits_has_only_its_base_value():
    estimator = BonsaiRegressor(**QUICK).fit(X[:, :1], np.full(len(y), 7.0))
    assert estimator.predict_interactions(X[:1, :1]).tolist() == [[[0, 0], [0, 7]]]


def test_a_result_that_cannot_fit_is_refused_before_any_work(monkeypatch):
    rows = sparse.hstack(
        [sparse.csr_array(X > 0.5), sparse.csr_array((400, 199_994))], "csr", float
    )
    estimator = BonsaiRegressor(**QUICK).fit(rows, y)
    monkeypatch.setattr(inference.Inference, "contributions", lambda *_: pytest.fail("it began"))
    with pytest.raises(MemoryError, match=r"400 rows and 200,000 columns needs .* fewer rows"):
        estimator.predict_interactions(rows)


def test_a_ranker_a_survival_model_and_several_labels_have_them():
    rows, grades, groups = make_queries([12] * 20)
    assert_adds_up(BonsaiRanker(n_estimators=5).fit(rows, grades, groups=groups), rows)
    rows, outcomes, _ = make_survival(300)
    assert_adds_up(BonsaiSurvival(n_estimators=5).fit(rows, outcomes), rows)
    labels = np.c_[y > 12, y > 16, X[:, 5] > 0.5]
    assert assert_adds_up(BonsaiClassifier(**QUICK).fit(X, labels), X).shape == (400, 3, 7, 7)
