"""Offsets that cannot be forgotten: as an argument, and as a column."""

import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn import metrics
from sklearn.model_selection import KFold, cross_val_score

import bonsai
from bonsai import BonsaiClassifier, BonsaiRegressor, BonsaiRegressorCV, Dataset
from tests.support import as_classes, assert_identical, file_bytes, make_table

X, y = make_table(400, 4)
X[:, 3] = np.floor(5 * X[:, 3])
OFFSET = np.log(1 + np.arange(400) % 7)
COUNTS = np.floor(y * np.exp(OFFSET))
FORMS = {
    "array": np.asarray,
    "frame": lambda values: pd.DataFrame(values, columns=list("abcde")),
    "sparse": sparse.csr_array,
    "list": np.ndarray.tolist,
}


def poisson(**params):
    return BonsaiRegressor(**{"objective": "poisson", "n_estimators": 30} | params)


def test_a_model_fitted_with_offsets_predicts_and_scores_only_with_some(tmp_path):
    fitted = poisson().fit(X, COUNTS, offset=OFFSET)
    fitted.save(tmp_path / "model")
    for own in (fitted, bonsai.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        for call in (own.predict, own.staged_predict, own.predict_contributions, own.explain):
            for rows in (X, X[:1]):
                with pytest.raises(ValueError, match=r"offset=0.*offset_column"):
                    call(rows)
        with pytest.raises(ValueError, match="offset=0"):
            own.score(X, COUNTS)
        with pytest.raises(ValueError, match="offset=0"):
            own.set_params(warm_start=True, n_estimators=31).fit(X, COUNTS)
        np.testing.assert_allclose(own.predict(X, offset=0), np.exp(own.model_.predict_raw(X)))
        assert own.apply(X).shape == (400, 30)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("column", [0, 2, 4])
def test_an_offset_column_gives_the_model_of_the_argument(form, column, grower, device, tmp_path):
    def shifted(feature):
        return feature + (feature >= column)

    shared = {"grower": grower, "device": device, "early_stopping_rounds": 30}
    expected = poisson(categorical_features=[3], monotone_constraints={2: 1}, **shared)
    expected.fit(X, COUNTS, offset=OFFSET)
    rows = FORMS[form](np.insert(X, column, OFFSET, axis=1))
    found = poisson(
        offset_column="abcde"[column] if form == "frame" else column,
        categorical_features=[shifted(3)],
        monotone_constraints={shifted(2): 1},
        **shared,
    ).fit(rows, COUNTS)
    found.save(tmp_path / "model")
    for own in (found, bonsai.load(tmp_path / "model")):
        for given in (rows, Dataset(rows, reference=own)):
            assert_identical(own.predict(given), expected.predict(X, offset=OFFSET))
            values = expected.predict_contributions(X, offset=OFFSET)
            assert_identical(own.predict_contributions(given), np.insert(values, column, 0, axis=1))
        assert_identical(own.predict(rows[:1]), expected.predict(X[:1], offset=OFFSET[:1]))
        assert_identical(
            own.model_.importance("gain"), np.insert(expected.model_.importance("gain"), column, 0)
        )
    np.testing.assert_equal(found.history_, expected.history_)
    np.testing.assert_allclose(found.model_.predict_raw(rows), values.sum(axis=1))
    assert (
        f"{'abcde'[shifted(3)] if form == 'frame' else f'x{shifted(3)}'} in ["
        in found.model_.dump()
    )


def test_an_offset_column_travels_through_scikit_learns_tools_and_datasets():
    rows, scoring = np.c_[X, OFFSET], "neg_mean_poisson_deviance"
    expected = [
        -metrics.mean_poisson_deviance(
            COUNTS[test],
            poisson()
            .fit(X[own], COUNTS[own], offset=OFFSET[own])
            .predict(X[test], offset=OFFSET[test]),
        )
        for own, test in KFold(2).split(X)
    ]
    estimator = poisson(offset_column=4)
    assert cross_val_score(estimator, rows, COUNTS, cv=2, scoring=scoring).tolist() == expected
    binned = Dataset(rows, offset_column=4)
    assert file_bytes(estimator.fit(binned, COUNTS)) == file_bytes(estimator.fit(rows, COUNTS))
    assert_identical(estimator.predict(binned[::3]), estimator.predict(rows[::3]))
    assert_identical(estimator.explain(rows).data, rows)
    by_column = BonsaiRegressorCV(estimator, cv=2).fit(rows, COUNTS).predict(rows)
    by_argument = BonsaiRegressorCV(poisson(), cv=2).fit(X, COUNTS, offset=OFFSET)
    assert_identical(by_column, by_argument.predict(X, offset=OFFSET))


@pytest.mark.parametrize("n_classes", [2, 3])
def test_a_classifier_takes_an_offset_column_in_validation_and_warm_starts(n_classes):
    rows, labels = np.c_[OFFSET, X], as_classes(y, n_classes)
    found = BonsaiClassifier(n_estimators=2, offset_column=0, warm_start=True, scoring="rand_score")
    expected = BonsaiClassifier(n_estimators=2, warm_start=True, scoring="rand_score")
    for n_rounds in (2, 4):
        found.set_params(n_estimators=n_rounds).fit(
            rows, labels, X_val=rows[:99], y_val=labels[:99]
        )
        watched = {"X_val": X[:99], "y_val": labels[:99], "offset_val": OFFSET[:99]}
        expected.set_params(n_estimators=n_rounds).fit(X, labels, offset=OFFSET, **watched)
    assert_identical(found.predict_proba(rows), expected.predict_proba(X, offset=OFFSET))
    np.testing.assert_equal(found.history_, expected.history_)


@pytest.mark.parametrize(
    ("params", "rows", "keywords", "message"),
    [
        ({}, X, {"offset": OFFSET}, "beside offset_column"),
        ({}, X[:, :1], {}, "no column to be a feature"),
        ({}, np.c_[np.full(400, np.nan), X], {}, "offset_column of X contains NaN"),
        ({"missing": 0}, np.c_[OFFSET, X], {}, "offset_column of X contains NaN"),
        ({}, np.c_[1000 + OFFSET, X], {}, "logarithm"),
        ({}, Dataset(X), {}, "offset_column=0 differs"),
        ({"offset_column": 9}, X, {}, "'offset_column' parameter"),
        ({"categorical_features": [0]}, X, {}, "categorical.*offset_column"),
        ({"monotone_constraints": {0: 1}}, X, {}, "monotone_constraints.*offset_column"),
    ],
)
def test_a_misused_offset_column_is_refused(params, rows, keywords, message):
    with pytest.raises(ValueError, match=message):
        poisson(**{"offset_column": 0} | params).fit(rows, COUNTS, **keywords)


@pytest.mark.parametrize(("dtype", "kind"), [("M8[s]", "dates"), ("m8[s]", "durations")])
def test_times_are_no_offsets(dtype, kind):
    frame = pd.DataFrame({"x": np.arange(50.0), "t": np.arange(50).astype(dtype)})
    with pytest.raises(TypeError, match=f"Column 't' of X, the offset_column, holds {kind}"):
        BonsaiRegressor(offset_column="t").fit(frame, frame.x)
