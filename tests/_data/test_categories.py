"""Which columns are categorical, and how their levels are learnt, coded and matched."""

import pickle
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import cross_val_score

import bonsai
from bonsai import BonsaiClassifier, BonsaiRegressor, Dataset
from bonsai._data.categories import Categories
from bonsai._model.forest import Forest
from tests.support import as_values, assert_identical, file_bytes, make_table

N = 360
WORDS = np.array(["Zürich", "a", "e\u0301", "zebra", "é", "東京"], object)  # ascending
X, NOISE = make_table(N, 2)
CODES = np.random.RandomState(1).randint(7, size=N)  # the last stands for missing
TEXT = np.append(WORDS, None)[CODES]
y = np.array([3, -5, 8, 0, -2, 6, 12])[CODES] + NOISE / 10
FRAME = pd.DataFrame({"x": X[:, 0], "city": TEXT})


def small(**params):
    return BonsaiRegressor(**{"n_estimators": 4, "min_data_in_leaf": 2} | params)


def codes_of(fitted, rows):
    return as_values(fitted.model_._inference.read(rows).source)


def levels_of(fitted):
    return fitted.model_._ensemble.schema.categories


def copies_of(fitted, path):
    fitted.save(path / "model")
    return fitted, bonsai.load(path / "model"), pickle.loads(pickle.dumps(fitted))


def test_a_level_is_coded_by_its_rank_and_its_code_is_its_bin():
    dataset = Dataset(FRAME)
    cuts = dataset._contents.matrix.mapper
    assert dataset._contents.schema.categories == {1: Categories(tuple(WORDS))}
    assert_identical(cuts.categorical, np.array([0, 1], np.uint8))
    np.testing.assert_array_equal(cuts.edges[cuts.first_edge[1] :], [0, 1, 2, 3, 4, 5, np.nan])
    assert dataset._contents.matrix.bins[1].tolist() == CODES.tolist()
    fitted = small().fit(dataset, y)
    for rows in (FRAME, dataset):
        np.testing.assert_array_equal(
            codes_of(fitted, rows)[:, 1], np.where(CODES < 6, CODES, np.nan)
        )


def test_categories_are_matched_by_value_in_any_order_also_after_saving(grower, tmp_path):
    fitted = small(grower=grower, n_estimators=20).fit(FRAME.astype({"city": "category"}), y)
    expected = fitted.predict(FRAME)
    assert fitted.score(FRAME, y) > 0.5
    reordered = FRAME.astype({"city": pd.CategoricalDtype(["new", *WORDS[::-1]], ordered=True)})
    for estimator in copies_of(fitted, tmp_path):
        assert_identical(estimator.predict(reordered), expected)
        for row in np.unique(CODES, return_index=True)[1]:
            alone = pd.DataFrame({"x": [X[row, 0]], "city": [TEXT[row]]})
            for frame in (alone, alone.astype({"city": "category"}), reordered[row : row + 1]):
                assert_identical(estimator.predict(frame), expected[row : row + 1])


@pytest.mark.parametrize("max_bin", [4, 255])
def test_a_category_never_seen_is_missing(max_bin, grower, tmp_path):
    fitted = small(grower=grower, max_bin=max_bin).fit(FRAME, y)
    expected = fitted.predict(FRAME.assign(city=None))
    for estimator in copies_of(fitted, tmp_path):
        for rows in (FRAME.assign(city="Atlantis"), FRAME.assign(city=np.nan)):
            assert_identical(estimator.predict(rows), expected)
            assert_identical(estimator.predict(Dataset(rows, reference=estimator)), expected)
    assert all((fitted.predict(FRAME.assign(city=word)) != expected).any() for word in WORDS)


@pytest.mark.parametrize("max_bin", [4, 255])
def test_the_order_of_rows_and_unused_categories_do_not_matter(max_bin):
    shuffled = FRAME.astype({"city": pd.CategoricalDtype(["b", *WORDS[::-1], "c"])})[::-1]
    expected = file_bytes(small(max_bin=max_bin).fit(FRAME, y))
    assert file_bytes(small(max_bin=max_bin).fit(shuffled, y[::-1])) == expected


@pytest.mark.parametrize("max_bin", [4, 255])
@pytest.mark.parametrize("params", [{}, {"early_stopping_rounds": 2}])
def test_levels_in_rows_of_weight_zero_change_nothing(max_bin, params, grower):
    weights = np.where(np.arange(N) % 3, X[:, 1] + 0.5, 0)
    kept = weights > 0
    wild = FRAME.assign(city=np.where(kept, TEXT, "A common level"))
    estimator = small(grower=grower, max_bin=max_bin, **params)
    expected = file_bytes(estimator.fit(FRAME[kept], y[kept], weights[kept]))
    assert file_bytes(estimator.fit(wild, y, weights)) == expected
    binned = Dataset(wild, sample_weight=weights, max_bin=max_bin)
    assert binned._contents.matrix.mapper.same_as(
        small(max_bin=max_bin).fit(wild, y, weights).model_._ensemble.mapper
    )


def test_validation_rows_add_no_levels():
    names = pd.DataFrame({"name": [f"row {i}" for i in range(100)]})
    held = small(early_stopping_rounds=1, validation_fraction=0.25, encode_categories=False).fit(
        names, y[:100]
    )
    assert len(levels_of(held)[0].kept) == 75
    given = small(encode_categories=False).fit(
        names[:60], y[:60], X_val=names[60:], y_val=y[60:100]
    )
    assert set(levels_of(given)[0].kept) == set(names["name"][:60])


@pytest.mark.parametrize(
    ("max_bin", "weights", "kept"),
    [
        (6, None, "abcde"),
        (5, None, "bde"),
        (4, None, "bd"),
        (3, None, "d"),
        (2, None, ""),
        (4, [9, 1, 1, 1, 1, 1, 1, 1, 1], "de"),
        (4, [0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 0.1, 1.5, 2.5], "ac"),
    ],
)
def test_past_max_bin_the_rarest_levels_share_the_last_code(max_bin, weights, kept, tmp_path):
    frame = pd.DataFrame({"c": list("eedddbbca")})
    fitted = small(max_bin=max_bin, lambda_l2=0).fit(frame, y[:9], weights)
    expected = [kept.index(level) if level in kept else len(kept) for level in frame["c"]]
    assert codes_of(fitted, frame)[:, 0].tolist() == expected
    for estimator in copies_of(fitted, tmp_path):
        assert_identical(estimator.apply(frame), fitted.apply(frame))
        assert estimator.model_._ensemble.mapper.n_bins.tolist() == [max_bin]


def test_more_than_255_levels_take_two_byte_bins(grower, device):
    levels = np.arange(3_000) % 300
    frame, target = pd.DataFrame({"c": [f"{level:03}" for level in levels]}), levels // 30
    dataset = Dataset(frame, max_bin=301)
    assert_identical(dataset._contents.matrix.bins[0], levels.astype(np.uint16))
    expected = small(grower=grower, max_bin=301).fit(frame, target)
    on_device = small(grower=grower, max_bin=301, device=device).fit(dataset, target)
    assert file_bytes(on_device) == file_bytes(expected)
    assert_identical(expected.predict(dataset), expected.predict(frame))


def test_levels_come_from_every_row_not_from_the_sample_for_cuts():
    values = np.zeros((450_000, 1), np.float32)
    values[:40, 0] = np.arange(40)
    data = Dataset(values, categorical_features=[0], encode_categories=False)
    assert data._contents.schema.categories[0].kept == tuple(range(40))


NUMBERS = np.array([-7, 0, 2, 30, 400, 5000, np.nan])[CODES]


@pytest.mark.parametrize(
    "choice", [["n"], ("n", 1), [1], np.array([1]), [False, True], np.array([False, True])]
)
def test_names_indices_and_masks_choose_the_same_columns(choice):
    frame = pd.DataFrame({"x": X[:, 0], "n": NUMBERS})
    expected = small().fit(frame.astype({"n": "category"}), y).model_
    estimator = small(categorical_features=choice)
    for rows in (frame, Dataset(frame, categorical_features=choice)):
        assert pickle.dumps(estimator.fit(rows, y).model_) == pickle.dumps(expected)


@pytest.mark.parametrize("choice", [FRAME.columns[1:], FRAME.dtypes != "float64"])
def test_a_pandas_index_or_mask_is_saved_as_a_list(choice):
    expected = file_bytes(small(categorical_features=choice.tolist()).fit(FRAME, y))
    for rows in (FRAME, Dataset(FRAME, categorical_features=choice)):
        assert file_bytes(small(categorical_features=choice).fit(rows, y)) == expected


@pytest.mark.parametrize(
    "form",
    [
        lambda values: values.astype("f4"),
        lambda values: values.astype(object),
        lambda values: np.ma.masked_equal(np.nan_to_num(values, nan=9).astype(int), 9),
        np.ndarray.tolist,
        lambda values: pd.DataFrame(values).astype("Int32"),
    ],
)
def test_numeric_levels_are_matched_by_value_in_any_type(form):
    values = np.column_stack([np.floor(9 * X[:, 0]), NUMBERS])
    expected = small(categorical_features=[1]).fit(values, y)
    assert levels_of(expected) == {1: Categories((-7, 0, 2, 30, 400, 5000))}
    assert file_bytes(small(categorical_features=[1]).fit(form(values), y)) == file_bytes(expected)
    assert_identical(expected.predict(form(values)), expected.predict(values))


@pytest.mark.parametrize(
    "levels",
    [
        np.array([2**53, 2**53 + 1, 2**53 + 2]),
        np.array([2**64 - 3, 2**64 - 2, 2**64 - 1], np.uint64),
        np.array([-np.inf, 0.1, np.inf]),
        np.array([1, 2.5, "1"], object),
        np.array(["a", "b", "é"]),
    ],
    ids=lambda levels: str(levels.dtype),
)
def test_levels_that_floats_would_merge_or_json_lacks_survive_saving(levels, tmp_path):
    values = levels[CODES % 3, None]
    with np.errstate(invalid="ignore"):  # pandas 2.2 tries huge floats as integers
        nullable = pd.DataFrame(values).convert_dtypes()
    # Missing values have a target of their own, so that the model tells every category from them.
    with_gaps = np.ma.masked_array(values, np.arange(len(y)) % 2)
    fitted = small(categorical_features=[0]).fit(with_gaps, np.arange(len(y)) % 2)
    for estimator in copies_of(fitted, tmp_path):
        for rows in (values, pd.DataFrame(values), nullable):
            assert codes_of(estimator, rows)[:, 0].tolist() == (CODES % 3).tolist()


def test_an_object_array_holds_text_only_in_listed_columns():
    rows = FRAME.to_numpy(object)
    expected = small().fit(FRAME, y).predict(FRAME)
    assert_identical(small(categorical_features=[1]).fit(rows, y).predict(rows), expected)
    with pytest.raises(ValueError, match="categorical_features"):
        small().fit(rows, y)
    with pytest.raises(TypeError, match=r"Column 1 of X holds text.*categorical_features"):
        small(categorical_features=[0]).fit(rows, y)


@pytest.mark.parametrize("choice", [None, [], ["x"]])
def test_an_unlisted_category_column_is_numbers_or_is_refused_by_name(choice):
    estimator, plain = small(categorical_features=choice), FRAME.assign(city=NUMBERS)
    expected = file_bytes(estimator.fit(plain, y))
    assert file_bytes(estimator.fit(plain.astype({"city": "category"}), y)) == expected
    for use in (estimator.predict, lambda frame: estimator.fit(frame, y)):
        with pytest.raises(TypeError, match=r"Column 'city' of X holds text.*categorical_features"):
            use(FRAME)


@pytest.mark.parametrize(
    ("choice", "message"),
    [(["town"], "'town'"), ([2], "0 to 1.*got 2"), ([-1], "got -1"), ([True], "2 features; got 1")],
)
def test_a_choice_that_does_not_fit_the_columns_is_refused(choice, message):
    with pytest.raises(ValueError, match=f"'categorical_features'.*{message}"):
        small(categorical_features=choice).fit(FRAME, y)
    with pytest.raises(ValueError, match=f"'categorical_features'.*{message}"):
        Dataset(FRAME, categorical_features=choice)


@pytest.mark.parametrize("missing", [0, 0.1, -999])
def test_the_missing_value_is_no_level_and_touches_no_code(missing):
    values = np.array([np.float32(missing), missing, 5, 6, 7] * 20)[:, None]
    fitted = small(categorical_features=[0], missing=missing).fit(values, y[:100])
    np.testing.assert_array_equal(codes_of(fitted, values)[:5, 0], [np.nan, np.nan, 0, 1, 2])


def test_numbers_in_place_of_text_categories_are_refused():
    fitted = small().fit(FRAME, y)
    with pytest.raises(TypeError, match="Column 'city' of X holds numbers, but held text"):
        fitted.predict(FRAME.assign(city=CODES))
    with warnings.catch_warnings(action="error"):
        fitted.predict(FRAME.assign(city=np.nan))
        fitted.predict(FRAME.assign(city="Atlantis"))


@pytest.mark.parametrize("constraints", [{"city": 1}, [0, -1]])
def test_a_monotone_constraint_on_a_categorical_column_is_refused_by_name(constraints):
    for rows in (FRAME, Dataset(FRAME)):
        with pytest.raises(ValueError, match=r"monotone_constraints.*categorical column 'city'"):
            small(monotone_constraints=constraints).fit(rows, y)


def test_a_warm_start_keeps_the_levels_and_new_ones_are_missing(grower, tmp_path):
    first = small(grower=grower, n_estimators=2).fit(FRAME, y)
    first.save(tmp_path / "model")

    def resumed(frame):
        loaded = bonsai.load(tmp_path / "model").set_params(warm_start=True, n_estimators=4)
        return file_bytes(loaded.fit(frame, y))

    assert resumed(FRAME) == file_bytes(small(grower=grower).fit(FRAME, y))
    renamed, blank = (FRAME.assign(city=np.where(CODES == 1, new, TEXT)) for new in ("A", None))
    assert resumed(renamed) == resumed(blank) != resumed(FRAME)


def test_another_choice_of_columns_than_the_cuts_have_is_refused():
    values = np.column_stack([X[:, 0], NUMBERS])
    dataset = Dataset(values, categorical_features=[1])
    fitted = small(categorical_features=[1], warm_start=True).fit(dataset, y)
    for use in (
        lambda: small().fit(dataset, y),
        lambda: small(categorical_features=[0, 1]).fit(dataset, y),
        lambda: small(categorical_features=[1]).fit(Dataset(values), y),
        lambda: Dataset(values, reference=dataset, categorical_features=None),
        lambda: fitted.set_params(categorical_features=None).fit(values, y),
    ):
        with pytest.raises(ValueError, match=r"categorical_features=.* differs.*reference="):
            use()


def test_a_dataset_with_as_many_other_levels_is_refused_naming_reference():
    other = Dataset(FRAME.assign(city=np.where(CODES == 1, "b", TEXT)))
    with pytest.raises(ValueError, match=r"other cuts.*reference="):
        small().fit(FRAME, y).predict(other)


def test_cross_validation_takes_text_as_it_is():
    labels = np.where(CODES % 2, "odd", "even")
    estimator = BonsaiClassifier(n_estimators=20, learning_rate=0.3, min_data_in_leaf=2)
    assert cross_val_score(estimator, FRAME, labels, cv=2).min() > 0.95


def test_the_dump_names_the_levels_of_a_set():
    model = small(max_bin=6).fit(FRAME, y).model_
    kept = model._ensemble.schema.categories[1].kept
    tree = Forest.single(
        oblivious=True,
        **{"feature": [1], "threshold": [0], "missing_left": [1], "value": [1, 2]},
        **{"set_size": [1], "set_words": [0b10010]},
    )
    text = bonsai.Model(replace(model._ensemble, forest=tree)).dump()
    assert f"city in [{kept[1]!r}, '(rare)'] or missing" in text
    assert "city in [" in model.dump()
    assert "city <=" not in model.dump()


def test_explain_shows_levels_and_its_values_add_up(grower):
    fitted = small(grower=grower).fit(FRAME, y)
    assert fitted.feature_importances_[1] > 0.9
    for rows in (FRAME, Dataset(FRAME)):
        explanation = fitted.explain(rows)
        shown = explanation.display_data[:, 1]
        assert shown[CODES < 6].tolist() == TEXT[CODES < 6].tolist()
        assert pd.isna(shown[CODES == 6]).all()
        total = explanation.values.sum(axis=1) + explanation.base_values
        np.testing.assert_allclose(total, fitted.predict(FRAME), atol=1e-12)
