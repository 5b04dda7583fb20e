"""Features binned once."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, cross_val_predict, train_test_split

import bonsai
from bonsai import BonsaiClassifier, BonsaiRegressor, Dataset
from bonsai._data.bin_mapper import BinMapper
from tests.support import as_classes, assert_identical, file_bytes, make_table

(X, y), (X_NEW, y_NEW) = make_table(missing=0.1), make_table(200, missing=0.1, seed=1)


@pytest.mark.parametrize("max_bin", [16, 256, 257, 65_536])
@pytest.mark.parametrize("n_classes", [None, 3])
def test_binned_rows_predict_as_raw_rows_do(max_bin, n_classes, grower):
    kind, target = (BonsaiClassifier, as_classes(y, 3)) if n_classes else (BonsaiRegressor, y)
    fitted = kind(grower=grower, n_estimators=4, max_bin=max_bin).fit(X, target)
    on_cuts = np.column_stack(
        [np.resize(fitted.model_._ensemble.mapper.cuts(j), 600) for j in range(6)]
    )
    extremes = np.repeat([[-np.inf], [np.inf], [np.nan], [-1e308], [1e308]], 6, axis=1)
    raw = np.vstack([X_NEW, extremes, on_cuts, np.nextafter(on_cuts, 2)])
    binned = Dataset(raw, reference=fitted)
    for method in (
        fitted.predict,
        fitted.apply,
        fitted.predict_contributions,
        fitted.model_.predict_raw,
        fitted.model_.trees[1].predict,
        lambda rows: list(fitted.staged_predict(rows)),
    ):
        assert_identical(method(binned), method(raw))
        assert_identical(method(binned[::-3]), method(raw[::-3]))


@pytest.mark.parametrize("binning", [{}, {"max_bin": 1000}, {"max_bin": 20, "missing": X[0, 0]}])
@pytest.mark.parametrize("weights", [None, np.arange(600) % 3, np.where(y > 10, y / 13, 0)])
def test_a_fit_on_a_dataset_writes_the_file_of_a_fit_on_its_rows(binning, weights, grower):
    estimator = BonsaiRegressor(grower=grower, n_estimators=4, dart_drop_rate=0.5, **binning)
    expected = file_bytes(estimator.fit(X, y, weights, X_val=X_NEW, y_val=y_NEW))
    train = Dataset(X, sample_weight=weights, **binning)
    for watched in (X_NEW, Dataset(X_NEW, reference=train)):
        assert file_bytes(estimator.fit(train, y, weights, X_val=watched, y_val=y_NEW)) == expected


def test_a_datasets_weights_shape_its_cuts_and_nothing_else():
    weighted = Dataset(X, sample_weight=y**4, max_bin=8)
    assert not weighted._contents.matrix.mapper.same_as(
        Dataset(X, max_bin=8)._contents.matrix.mapper
    )
    estimator = BonsaiRegressor(n_estimators=3, max_bin=8)
    expected = file_bytes(estimator.fit(Dataset(X, reference=weighted), y))
    assert file_bytes(estimator.fit(weighted, y)) == expected


def test_a_dataset_with_other_cuts_is_refused_naming_reference():
    fitted, other = BonsaiRegressor(n_estimators=2).fit(X, y), Dataset(X_NEW)
    for use in (
        fitted.predict,
        fitted.staged_predict,
        fitted.apply,
        fitted.predict_contributions,
        fitted.model_.predict_raw,
        lambda other: fitted.fit(X, y, X_val=other, y_val=y_NEW),
    ):
        with pytest.raises(ValueError, match="reference="):
            use(other)


@pytest.mark.parametrize(("name", "value"), [("max_bin", 63), ("missing", -999)])
def test_binning_parameters_that_differ_from_the_datasets_are_refused(name, value):
    with pytest.raises(ValueError, match=f"{name}={value} differs.*reference="):
        BonsaiRegressor(**{name: value}).fit(Dataset(X), y)
    with pytest.raises(ValueError, match=f"differs from {name}={value}.*reference="):
        BonsaiRegressor().fit(Dataset(X, **{name: value}), y)
    with pytest.raises(ValueError, match=f"{name}={value} differs"):
        Dataset(X, reference=Dataset(X), **{name: value})


def test_a_reference_is_a_dataset_a_view_or_a_fitted_or_loaded_estimator(tmp_path):
    train = Dataset(X, max_bin=30, missing=-1)
    fitted = BonsaiRegressor(n_estimators=3, max_bin=30, missing=-1).fit(train, y)
    fitted.save(tmp_path / "model")
    for reference in (train, train[:5], fitted, bonsai.load(tmp_path / "model")):
        binned = Dataset(np.nan_to_num(X_NEW, nan=-1), reference=reference)
        assert_identical(fitted.predict(binned), fitted.predict(X_NEW))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"reference": BonsaiRegressor()}, "'reference'.*fitted"),
        ({"reference": X}, "'reference'.*Dataset"),
        ({"reference": Dataset(X[:, :5])}, "6 features.*expecting 5"),
        ({"max_bin": 1}, "'max_bin'.*2 to 65536; got 1"),
        ({"missing": None}, "'missing'.*got None"),
        ({"sample_weight": -y}, "sample_weight"),
        ({"sample_weight": y[:5]}, "sample_weight"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        Dataset(X, **arguments)


def test_a_dataset_keeps_column_names_and_no_tie_to_its_source():
    frame = pd.DataFrame(X.copy(), columns=list("abcdef"))
    estimator = BonsaiRegressor(n_estimators=3, monotone_constraints={"d": -1})
    expected, dataset = file_bytes(estimator.fit(frame, y)), Dataset(frame)
    frame.iloc[:] = 0.0
    assert file_bytes(estimator.fit(dataset[:], y)) == expected


def test_a_view_copies_no_bins():
    dataset = Dataset(make_table(2_000, 200)[0], max_bin=4)
    tracemalloc.start()
    try:
        view = dataset[np.arange(0, 2_000, 2)][::-1]
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert view.shape == (1_000, 200)
    assert peak < 1_000 * 200 / 4


@pytest.mark.parametrize("max_bin", [255, 400])
@pytest.mark.parametrize("params", [{}, {"early_stopping_rounds": 2, "subsample": 0.7}])
def test_fits_on_two_views_of_equal_size_each_give_their_own_model(max_bin, params, grower, device):
    dataset = Dataset(X, max_bin=max_bin)
    estimator = BonsaiRegressor(grower=grower, n_estimators=4, max_bin=max_bin, **params)
    halves, weights = np.random.RandomState(0).permutation(600).reshape(2, -1), np.arange(300) % 4
    expected = [
        file_bytes(clone(estimator).fit(Dataset(X[rows], reference=dataset), y[rows], weights))
        for rows in halves
    ]
    estimator.set_params(device=device)
    assert [file_bytes(estimator.fit(dataset[r], y[r], weights)) for r in halves] == expected
    assert expected[0] != expected[1]


@pytest.mark.parametrize(
    "key",
    [
        np.s_[10:50:3],
        [5, 5, -1, 0],
        np.array([3, 1], np.uint8),
        y > 13,
        pd.Series(y > 13),
        np.s_[[1, 2], ...],
        np.s_[4:9, :],
    ],
)
def test_a_view_shows_the_rows_that_numpy_would(key):
    dataset = Dataset(X)
    fitted = BonsaiRegressor(n_estimators=3).fit(dataset, y)
    assert dataset[key].shape == X[key].shape
    assert_identical(fitted.predict(dataset[key]), fitted.predict(X[key]))
    assert_identical(fitted.predict(dataset[::-1][key]), fitted.predict(X[::-1][key]))


@pytest.mark.parametrize(
    "key", [3, [600], [0.5], [[0]], np.s_[:, 1:], np.s_[:, 0], y[1:] > 13, "a"]
)
def test_an_index_that_is_not_rows_is_refused(key):
    with pytest.raises(IndexError):
        Dataset(X)[key]


def test_a_dataset_does_not_pass_for_values():
    dataset = Dataset(X)
    for use in (np.asarray, list, Dataset):
        with pytest.raises(TypeError, match="Dataset"):
            use(dataset)
    with pytest.raises(ValueError, match="0 rows"):
        BonsaiRegressor().fit(dataset[:0], y[:0])


def test_a_grid_search_over_a_dataset_bins_once(monkeypatch):
    calls = []
    for name in ("from_cuts", "assign"):
        step = getattr(BinMapper, name)
        monkeypatch.setattr(BinMapper, name, lambda *a, n=name, f=step: calls.append(n) or f(*a))
    estimator = BonsaiClassifier(n_estimators=10, early_stopping_rounds=3)
    search = GridSearchCV(estimator, {"max_leaves": [2, 8]}, cv=3, error_score="raise")
    search.fit(Dataset(X), as_classes(y, 2))
    assert calls == ["from_cuts", "assign"]
    assert search.best_params_ == {"max_leaves": 8}


def test_splitters_pickles_and_joblibs_workers_take_a_dataset():
    features, target = make_table(6_000, 200)  # over 1 MB of bins, which joblib maps read-only
    dataset, estimator = Dataset(features, max_bin=8), BonsaiRegressor(n_estimators=2, max_bin=8)
    serial = cross_val_predict(estimator, dataset, target, cv=2)
    assert_identical(cross_val_predict(estimator, dataset, target, cv=2, n_jobs=2), serial)
    train, test, train_y, _ = train_test_split(dataset, target, test_size=0.5, shuffle=False)
    train, test = pickle.loads(pickle.dumps((train, test)))
    assert_identical(estimator.fit(train, train_y).predict(test), serial[3_000:])


def test_two_byte_bins_tell_apart_what_one_byte_cannot(grower):
    values = np.arange(1000.0)[:, None]
    target = values[:, 0] > 701

    def errors(max_bin):
        estimator = BonsaiClassifier(grower=grower, n_estimators=20, max_bin=max_bin)
        dataset = Dataset(values, max_bin=max_bin)
        return dataset._contents.matrix.bins.itemsize, (
            estimator.fit(dataset, target).predict(values) != target
        ).any()

    assert errors(256) == (1, True)
    assert errors(1001) == (2, False)
