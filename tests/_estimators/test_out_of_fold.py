"""The CV estimators' out-of-fold predictions, and their metadata routing."""

import numpy as np
import pytest
import sklearn
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    KFold,
    RepeatedKFold,
    TimeSeriesSplit,
    cross_validate,
)
from sklearn.pipeline import make_pipeline

from tests._estimators.test_cross_validation import classifier, fit_by_hand, regressor
from tests.support import as_classes, assert_identical, file_bytes, make_table
from tests.support.labels import make_labels

X, y = make_table(300)
GROUPS = np.arange(300) % 20


@pytest.mark.parametrize(
    ("model", "target", "method"),
    [
        (regressor(), y, "predict"),
        (regressor(objective="poisson"), np.c_[y, y[::-1]], "predict"),
        (regressor(quantile=[0.8, 0.2]), y, "predict"),
        (classifier(), as_classes(y, 2), "predict_proba"),
        (classifier(), as_classes(y, 3), "predict_proba"),
        (classifier(), make_labels(300)[1], "predict_proba"),
    ],
    ids=["one", "two", "quantiles", "binary", "multiclass", "multi-label"],
)
def test_each_row_is_predicted_by_the_fold_that_held_it_out(model, target, method):
    cv, offset = KFold(3, shuffle=True, random_state=0), X[:, 5]
    model.set_params(cv=cv).fit(X, target, offset=offset)
    members = fit_by_hand(model, X, target, offset=offset)
    for member, (_, rows) in zip(members, cv.split(X), strict=True):
        expected = getattr(member, method)(X[rows], offset=offset[rows])
        assert_identical(model.oof_predictions_[rows], expected)


def test_rows_held_out_never_twice_or_without_weight():
    by_time = regressor(TimeSeriesSplit(2)).fit(X, y).oof_predictions_
    assert np.isnan(by_time).tolist() == [True] * 100 + [False] * 200
    twice = regressor(RepeatedKFold(n_splits=2, n_repeats=2, random_state=0)).fit(X, y)
    expected = np.zeros(300)
    for member, (_, rows) in zip(fit_by_hand(twice, X, y), twice.cv.split(X), strict=True):
        expected[rows] += member.predict(X[rows]) / 2
    np.testing.assert_allclose(twice.oof_predictions_, expected)
    weighted = regressor().fit(X, y, GROUPS > 0)
    assert_identical(weighted.oof_predictions_[GROUPS == 0], weighted.predict(X[GROUPS == 0]))
    assert np.isnan(classifier().fit(X[:3], [0, 1, 2]).oof_predictions_).all()


@pytest.fixture
def routing():
    with sklearn.config_context(enable_metadata_routing=True):
        yield


@pytest.mark.usefixtures("routing")
@pytest.mark.parametrize("cv", [3, GroupKFold(3)], ids=["integer", "splitter"])
@pytest.mark.parametrize("make", [regressor, classifier])
def test_groups_and_weights_are_routed_to_the_folds(make, cv):
    model = make(cv).set_fit_request(sample_weight=True).set_score_request(sample_weight=True)
    params, target = {"groups": GROUPS, "sample_weight": y}, as_classes(y, 2)
    found = cross_validate(
        model,
        X,
        target,
        params=params,
        cv=GroupKFold(2),
        return_estimator=True,
        return_indices=True,
    )
    rows = found["indices"]["train"][0]
    search = GridSearchCV(make_pipeline(model), {}, cv=GroupKFold(2), error_score="raise")
    search.fit(X, target, **params)
    with sklearn.config_context(enable_metadata_routing=False):
        expected = make(cv).fit(X[rows], target[rows], y[rows], groups=GROUPS[rows])
        whole = make(cv).fit(X, target, **params)
    assert file_bytes(found["estimator"][0]) == file_bytes(expected)
    assert file_bytes(search.best_estimator_[-1]) == file_bytes(whole)


def test_a_splitter_gets_just_the_metadata_that_it_asks_for():
    expected = file_bytes(regressor(GroupKFold(3)).fit(X, y, groups=GROUPS))
    with pytest.raises(TypeError, match=r"'shop'.*enable_metadata_routing"):
        regressor().fit(X, y, shop=GROUPS)
    with sklearn.config_context(enable_metadata_routing=True):
        model = regressor(GroupKFold(3).set_split_request(groups="shop"))
        assert file_bytes(model.fit(X, y, shop=GROUPS)) == expected
        with pytest.raises(TypeError, match="town"):
            model.fit(X, y, shop=GROUPS, town=GROUPS)
        listed = regressor(GroupKFold(3).split(X, y, GROUPS))
        assert file_bytes(listed.fit(X, y)) == expected
