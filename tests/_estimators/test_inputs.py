"""What `fit` and the predict methods accept, and how they refuse the rest."""

import pickle
import tracemalloc
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError
from sklearn.utils.class_weight import compute_sample_weight

import bonsai
from bonsai import BonsaiClassifier, BonsaiRegressor, Dataset
from bonsai._data import checks
from bonsai._objectives.regression import BY_NAME
from bonsai._training.booster import Booster
from tests.support import as_classes, assert_identical, file_bytes, make_table

X, y = make_table(300)
LABELS = as_classes(y, 3)
ONES = np.ones(len(y))
FRAME = pd.DataFrame(X, columns=list("abcdef"))
KINDS = [BonsaiRegressor, BonsaiClassifier]


def spoiled(values, value, dtype=float):
    values = np.array(values, dtype)
    values[7] = value
    return values


def masked(values):
    return np.ma.array(values, mask=spoiled(np.zeros(values.shape), True, bool))


BAD_FEATURES = [X[:0], X[:, :0], X[:, 0], X[None], X + 1j, spoiled(X, "a", object), [[1], [1, 2]]]
BAD_NUMBERS = [
    *(spoiled(LABELS, value) for value in (np.nan, np.inf, -np.inf)),
    *(spoiled(LABELS, value, object) for value in (None, pd.NA, "a")),
    pd.Series(spoiled(LABELS, np.nan)).astype("Int64"),
    masked(LABELS),
    LABELS[:-1],
    LABELS + 1j,
    LABELS.astype("datetime64[D]"),
    np.ones((len(y), 2, 2)),
    [[1], [1, 2]],
    [],
]
BAD_WEIGHTS = [*BAD_NUMBERS, spoiled(ONES, -1e-9), 0 * ONES, X, spoiled(ONES, 10**400, object)]
BAD = {"X": BAD_FEATURES, "y": BAD_NUMBERS, "sample_weight": BAD_WEIGHTS}
BAD["offset"] = [*BAD_NUMBERS, X]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("suffix", ["", "_val"])
@pytest.mark.parametrize("argument", BAD)
def test_a_bad_argument_is_refused_by_name_before_training(kind, argument, suffix, monkeypatch):
    monkeypatch.setattr(Booster, "__init__", lambda *_: pytest.fail("training started"))
    good = {"X": X, "y": LABELS, "sample_weight": ONES, "offset": ONES}
    good |= {f"{name}_val": values for name, values in good.items()}
    for bad in BAD[argument]:
        with pytest.raises(ValueError, match=rf"\b{argument}{suffix}\b"):
            kind().fit(**good | {argument + suffix: bad})


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"y": None}, "requires y"),
        ({"y": y * 1e200}, r"y .*1e\+100"),
        ({"X_val": X}, "X_val was given without y_val"),
        ({"y_val": y}, "y_val was given without X_val"),
        ({"sample_weight_val": ONES}, "sample_weight_val was given without X_val"),
        ({"X_val": X, "y_val": y, "offset": ONES}, "offset and offset_val"),
        ({"X_val": X[:, :5], "y_val": y}, "X_val has 5 features"),
        ({"X_val": X, "y_val": X}, "y_val has 6 columns"),
        ({"callbacks": [print, 3]}, "callbacks"),
    ],
)
def test_arguments_that_do_not_go_together_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        BonsaiRegressor().fit(**{"X": X, "y": y} | arguments)


@pytest.mark.parametrize(
    "method",
    [
        *("predict", "predict_proba", "decision_function", "apply", "predict_contributions"),
        *("staged_predict", "staged_predict_proba", "staged_decision_function"),
        "predict_interactions",
    ],
)
def test_every_predict_method_checks_its_input_when_called(method):
    estimator = BonsaiClassifier(n_estimators=2)
    with pytest.raises(NotFittedError):
        getattr(estimator, method)(X)
    estimator.fit(X, LABELS)
    for bad in [*BAD_FEATURES, X[:, :5]]:
        with pytest.raises(ValueError, match=r"\bX\b"):
            getattr(estimator, method)(bad)
    with pytest.raises(TypeError, match="datetime64"):
        getattr(estimator, method)(np.zeros(X.shape, "datetime64[s]"))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize(
    "layout", [np.ascontiguousarray, np.asfortranarray, lambda X: X[::-1], pd.DataFrame]
)
def test_float_input_is_not_copied(dtype, layout):
    values, target = make_table(8_000, 200)
    values = values.astype(dtype)
    size, values = values.nbytes, layout(values)
    weights = np.append(0, np.ones(len(target) - 1))
    estimator = BonsaiRegressor(n_estimators=1, max_leaves=2, max_bin=4, n_jobs=1)
    tracemalloc.start()
    try:
        estimator.fit(values, target, weights).predict(values)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < size


def test_weights_and_offsets_are_aligned_before_native_code_reads_them():
    values = unaligned(np.ones(5))
    assert not values.flags.aligned
    assert checks.as_weights(values, 5, "sample_weight").flags.aligned
    assert checks.as_offsets(values, 5, 1, "offset").flags.aligned


def unaligned(values):
    shifted = np.zeros(values.nbytes + 1, np.uint8)[1:].view(values.dtype).reshape(values.shape)
    shifted[:] = values
    return shifted


def read_only(values):
    return np.frombuffer(values.tobytes(), values.dtype).reshape(values.shape)


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        unaligned,
        read_only,
        np.ndarray.tolist,
        np.ma.array,
        lambda values: values.repeat(2, axis=0)[::2],
        lambda values: values[::-1].copy()[::-1],
        *(lambda values, t=t: values.astype(t) for t in ("f4", "f2", ">f8", "g", "i2", "u8", "O")),
        lambda values: (pd.DataFrame if values.ndim == 2 else pd.Series)(values),
    ],
)
def test_every_form_of_the_same_numbers_gives_the_same_file(form):
    def fitted(X, y, weights):
        return BonsaiRegressor(n_estimators=3).fit(
            X, y, weights, offset=weights, X_val=X, y_val=y, offset_val=weights
        )

    plain = np.floor(100 * X), np.floor(y), LABELS + 1.0
    expected, actual = fitted(*plain), fitted(*map(form, plain))
    assert file_bytes(actual) == file_bytes(expected)
    assert_identical(actual.predict(form(plain[0]), offset=0), expected.predict(plain[0], offset=0))


def test_masked_features_are_missing():
    hidden = np.ma.array(X, mask=X > 0.8)
    estimator = BonsaiRegressor(n_estimators=3)
    expected = file_bytes(estimator.fit(hidden.filled(np.nan), y))
    assert file_bytes(estimator.fit(hidden, y)) == expected


@pytest.mark.parametrize(
    "labels",
    [
        np.array(["été", "冬", ""]),
        np.array(["b", "a", "c"], object),
        np.array([letter * 40 for letter in "bac"], "T" if np.__version__ >= "2" else "U"),
        np.array([True, False]),
        np.array([True, False], object),
        np.array([7, -1, 3], np.int8),
        np.array([127, -128], np.int8),
        np.array([2**14 - 1, -(2**14), 0]),
        np.array([2**15, 0, 1], np.uint16),
        np.array([3, 1, 2], np.uint64),
        np.array([7.0, -1.0, 3.0], np.float32),
        np.array([2**53 + 1, 2**53, 2**53 + 2]),
        np.array([2**64 - 1, 2**64 - 2], np.uint64),
        np.array([2**70 + 1, 2**70, -1], object),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_come_back_in_their_own_type(labels, tmp_path):
    codes = np.arange(120) % len(labels)
    features, target = codes[:, None], labels[codes]
    fitted = BonsaiClassifier(n_estimators=5).fit(features, target, X_val=features, y_val=target)
    fitted.save(tmp_path / "model")
    for estimator in (fitted, bonsai.load(tmp_path / "model"), pickle.loads(pickle.dumps(fitted))):
        predicted = estimator.predict(features)
        assert predicted.dtype == estimator.classes_.dtype == labels.dtype
        assert list(map(repr, predicted.tolist())) == list(map(repr, target.tolist()))
        assert estimator.classes_.tolist() == sorted(labels.tolist())
    a_sixth_wrong = np.concatenate([labels[codes - 1][:20], target[20:]])
    assert fitted.score(features, a_sixth_wrong) == 5 / 6
    assert fitted.score(features, a_sixth_wrong.astype(object), np.arange(120) < 40) == 0.5


@pytest.mark.parametrize("dtype", ["?", "u1", "u2", ">u4", "u8", ">i2", "f2", ">f4", ">f8", "g"])
def test_small_labels_of_any_type_give_the_same_model(dtype):
    X, y = make_table(200)
    flags = y > np.median(y)
    labels = flags.astype(dtype)
    if dtype == "?":  # any byte but zero is true
        labels = (flags * (1 + np.arange(len(y)))).astype(np.uint8).view(bool)
    model, expected = (BonsaiClassifier(n_estimators=2).fit(X, own) for own in (labels, 1 * flags))
    assert model.classes_.tolist() == [0, 1]
    assert_identical(model.predict_proba(X), expected.predict_proba(X))


@pytest.mark.parametrize(
    "labels",
    [
        [2**63 + 1, 2**63, -1] * 40,
        pd.Series(["b", "a", "c"] * 40),
        pd.Series(["b", "a", "c"] * 40, dtype=pd.CategoricalDtype(["c", "unused", "b", "a"])),
        pd.Series([2**53 + 1, 2**53, 5] * 40, dtype="Int64"),
    ],
)
def test_labels_in_lists_and_series_keep_their_values(labels):
    features = np.arange(120)[:, None] % 3
    predicted = BonsaiClassifier(n_estimators=5).fit(features, labels).predict(features)
    assert predicted.tolist() == list(labels)


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (y, "y is continuous.*BonsaiRegressor"),
        (["a", "b", np.nan] * 100, "y holds a missing label"),
        (["a", "1", 1] * 100, "y holds.*several types"),
        (2 * np.eye(2)[LABELS % 2], "multi-label and must hold only 0 and 1"),
    ],
)
def test_labels_that_are_not_classes_are_refused(labels, message):
    with pytest.raises(ValueError, match=message):
        BonsaiClassifier().fit(X, labels)


def test_one_class_and_one_row_give_the_constant_model(grower):
    classifier = BonsaiClassifier(grower=grower, n_estimators=3).fit(X, ["only"] * len(X))
    assert set(classifier.predict(X)) == {"only"}
    assert_identical(classifier.predict_proba(X), ONES[:, None])
    regressor = BonsaiRegressor(grower=grower, n_estimators=3).fit(X[:1], y[:1])
    assert_identical(regressor.predict(X), y[0] * ONES)


@pytest.mark.parametrize("objective", BY_NAME)
def test_a_constant_target_gives_its_value_under_every_objective_and_the_defaults(objective):
    fitted = BonsaiRegressor(objective=objective, n_estimators=30).fit(X, 0.1 * ONES)
    (predicted,) = set(fitted.predict(X))
    is_linked = objective in ("poisson", "gamma", "tweedie")
    np.testing.assert_allclose(predicted, 0.1, rtol=1e-14 if is_linked else 0)


def test_every_power_of_two_scales_the_predictions_under_automatic_values():
    estimator = BonsaiRegressor(n_estimators=30, early_stopping_rounds=2, categorical_features=[3])
    rows = np.floor(30 * X[:230])
    expected = estimator.fit(rows, y[:230]).predict(rows)
    assert estimator.params_["subsample"] < 1
    for k in range(-66, 134):
        predicted = estimator.fit(rows, np.ldexp(y[:230], k)).predict(rows)
        assert_identical(predicted, np.ldexp(expected, k))


def test_validation_rows_of_weight_zero_change_nothing_whatever_their_values():
    kept, estimator = X[:, 5] > 0.3, BonsaiRegressor(n_estimators=9, early_stopping_rounds=2)
    expected = file_bytes(estimator.fit(X, y, X_val=X[kept], y_val=y[kept]))
    wild = {"X_val": np.where(kept[:, None], X, np.inf), "y_val": np.where(kept, y, 1e90)}
    assert file_bytes(estimator.fit(X, y, sample_weight_val=kept, **wild)) == expected


@pytest.mark.parametrize(
    "params",
    [
        {"subsample": 0.6, "feature_fraction": 0.5},
        {"objective": "quantile", "sampler": "goss"},
        {"early_stopping_rounds": 2, "scoring": "r2"},
    ],
)
def test_rows_of_weight_zero_change_nothing_whatever_their_values(params, grower):
    weights = np.where(np.arange(len(y)) % 3, X[:, 5] + 0.5, 0)
    kept = weights > 0
    wild_X, wild_y = np.where(kept[:, None], X, -np.inf), np.where(kept, y, 1e90)
    wild_X[0] = np.nan
    estimator = BonsaiRegressor(grower=grower, n_estimators=5, max_bin=30, **params)
    expected = file_bytes(estimator.fit(X[kept], y[kept], weights[kept]))
    assert file_bytes(estimator.fit(wild_X, wild_y, weights)) == expected


@pytest.mark.parametrize(("n_classes", "absent"), [(3, 0), (3, 1), (3, 2), (4, 1)])
@pytest.mark.parametrize("params", [{"feature_fraction": 0.5}, {"early_stopping_rounds": 2}])
def test_a_class_of_weight_zero_is_listed_and_changes_nothing(n_classes, absent, params):
    labels = as_classes(y, n_classes)
    kept = labels != absent
    weighted = BonsaiClassifier(n_estimators=5, **params).fit(X, labels, kept)
    without = BonsaiClassifier(n_estimators=5, **params).fit(X[kept], labels[kept])
    assert weighted.classes_.tolist() == list(range(n_classes))
    assert_identical(weighted.predict(X), without.predict(X))
    assert_identical(np.delete(weighted.predict_proba(X), absent, 1), without.predict_proba(X))


@pytest.mark.parametrize("kind", KINDS)
def test_tiny_weights_beside_a_stated_penalty_warn(kind):
    with pytest.warns(UserWarning, match="rescale the weights") as caught:
        kind(n_estimators=1, lambda_l2=1).fit(X, LABELS, ONES / len(y))
    assert [warning.filename for warning in caught] == [__file__]
    with warnings.catch_warnings(action="error"):
        kind(n_estimators=1, lambda_l2=1).fit(X, LABELS, X[:, 5])
        kind(n_estimators=1).fit(X, LABELS, ONES / len(y))
        kind(n_estimators=1, lambda_l2=0).fit(X, LABELS, ONES / len(y))


def test_class_weights_multiply_row_weights_in_both_sets():
    names, factors = np.array(["a", "b", "c"])[LABELS], np.array([3, 1, 0.5])[LABELS]
    weights, watched = X[:, 5] + 0.5, {"X_val": X[::2], "y_val": names[::2]}
    by_class = BonsaiClassifier(n_estimators=5, class_weight={"a": 3, "c": 0.5})
    by_class.fit(X, names, weights, **watched)
    by_row = BonsaiClassifier(n_estimators=5)
    by_row.fit(X, names, weights * factors, sample_weight_val=factors[::2], **watched)
    assert_identical(by_class.predict_proba(X), by_row.predict_proba(X))
    assert_identical(by_class.history_["validation"], by_row.history_["validation"])


def test_balanced_class_weights_give_every_class_the_same_total():
    labels = np.digitize(y, np.quantile(y, [0.7, 0.95]))
    balanced = BonsaiClassifier(n_estimators=5, class_weight="balanced")
    by_row = BonsaiClassifier(n_estimators=5)
    by_row.fit(X, labels, compute_sample_weight("balanced", labels))
    assert_identical(balanced.fit(X, labels).predict_proba(X), by_row.predict_proba(X))
    np.testing.assert_allclose(np.exp(balanced.fit(X, labels, y).model_.base_scores), 1 / 3)


@pytest.mark.parametrize("missing", [-999, 0.0, -99.9, np.inf])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_missing_value_is_nan_in_fit_and_predict_alike(missing, dtype, tmp_path):
    holed, target = make_table(missing=0.2)
    holed = holed.astype(dtype)
    coded = holed.copy()
    coded[::2][np.isnan(holed[::2])] = missing
    plain = BonsaiRegressor(n_estimators=5).fit(holed, target)
    fitted = BonsaiRegressor(n_estimators=5, missing=missing).fit(coded, target)
    fitted.save(tmp_path / "model")
    for estimator in (fitted, bonsai.load(tmp_path / "model")):
        for rows in (coded, holed, Dataset(coded, missing=missing)):
            assert_identical(estimator.predict(rows), plain.predict(holed))
        assert_identical(estimator.predict_contributions(coded), plain.predict_contributions(holed))


def test_a_missing_value_that_float64_rounds_still_matches_its_own_cuts():
    holed, missing = np.where(X < 0.2, np.nan, np.floor(99 * X)), 2**63 - 1
    coded = np.where(X < 0.2, missing, (99 * X).astype(np.int64))
    plain = BonsaiRegressor(n_estimators=2, warm_start=True)
    fitted = BonsaiRegressor(n_estimators=2, warm_start=True, missing=missing)
    for estimator, rows in [(plain, holed), (fitted, Dataset(coded, missing=missing))]:
        estimator.fit(rows, y).set_params(n_estimators=4).fit(rows, y)
    assert_identical(fitted.predict(coded), plain.predict(holed))


def test_one_row_or_column_of_text_is_told_to_be_a_table():
    frame = FRAME.assign(e=np.array(["p", "q", "r"])[LABELS])
    fitted = BonsaiRegressor(n_estimators=2).fit(frame, y)
    for flat in (frame.iloc[0], frame.iloc[0].tolist(), frame["e"]):
        for use in (fitted.predict, Dataset):
            with pytest.raises(ValueError, match=r"X .* one dimension.*frame.iloc\[\[row\]\]"):
                use(flat)
    with pytest.raises(ValueError, match="List text columns in categorical_features"):
        Dataset(frame.to_numpy())


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (FRAME.rename(columns={"b": "bee"}), "unseen at fit time:\n- bee\n.*missing:\n- b\n"),
        (FRAME.rename(columns={"b": 1}), "unseen at fit time:\n- 1\n.*missing:\n- b\n"),
        (FRAME[list("acbdef")], "c stands where b was\n- b stands where c was"),
        (FRAME[list("abcde")], "missing:\n- f\n"),
        (FRAME[list("abcdeff")], "repeat:\n- f\n"),
    ],
)
def test_renamed_or_reordered_columns_are_refused_by_name(frame, message, tmp_path):
    fitted = BonsaiRegressor(n_estimators=2).fit(FRAME, y)
    fitted.save(tmp_path / "model")
    for use in (
        fitted.predict,
        fitted.model_.predict_raw,
        bonsai.load(tmp_path / "model").predict,
        lambda frame: Dataset(frame, reference=fitted),
        lambda frame: fitted.fit(FRAME, y, X_val=frame, y_val=y),
    ):
        with pytest.raises(ValueError, match=message):
            use(frame)


def test_names_on_one_side_only_warn_at_the_callers_line():
    estimator = BonsaiRegressor(n_estimators=2).fit(FRAME, y)
    assert estimator.feature_names_in_.tolist() == list("abcdef")
    with pytest.warns(UserWarning, match="X does not have valid feature names") as first:
        estimator.predict(X)
    with pytest.warns(UserWarning, match="X_val has feature names") as second:
        estimator.fit(X, y, X_val=FRAME, y_val=y)
    assert not hasattr(estimator, "feature_names_in_")
    assert {warning.filename for warning in [*first, *second]} == {__file__}
