"""What the encodings of large and ordered categorical columns let a fit learn."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn import metrics
from sklearn.base import clone

from bonsai import BonsaiClassifier, BonsaiRegressor, Dataset
from bonsai._model.model import ensemble_of
from tests.support import FIXED, assert_identical, file_bytes
from tests.support.optional import polars as pl

QUICK = FIXED | {"n_estimators": 60}


def shops(n_rows, n_shops, seed, weight=1.0):
    """Return rows, and the target's part from the shop and from another column."""
    effects, rng = np.random.default_rng(9).standard_normal(n_shops), np.random.default_rng(seed)
    shop, other = rng.integers(0, n_shops, n_rows), rng.standard_normal(n_rows)
    X = pd.DataFrame({"shop": shop.astype(str), "other": other})
    return X, effects[shop] + weight * other


X, SIGNAL = shops(10_000, 500, 0, 0.5)
X_TEST, SIGNAL_TEST = shops(3000, 500, 1, 0.5)
NOISE = 0.3 * np.random.default_rng(2).standard_normal(len(X))


def derived(estimator):
    return [part for _, part in ensemble_of(estimator.model_).schema.derived]


def squared(y, scores):
    return scores - y, np.ones(len(y))


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"objective": "absolute_error"},
        {"objective": "huber"},
        {"quantile": [0.2, 0.8]},
        {"objective": "poisson"},
        {"objective": "gamma"},
        {"objective": "tweedie"},
        {"objective": squared},
        {"grower": "oblivious"},
        {"grower": "depthwise", "sampler": "goss"},
        {"early_stopping_rounds": 5},
        {"dart_drop_rate": 0.05, "learning_rate": 0.3},
    ],
    ids=lambda params: "-".join(getattr(v, "__name__", str(v)) for v in params.values()),
)
def test_every_shop_is_learnt_under_any_objective(params):
    y = SIGNAL + NOISE
    y = np.exp(y) if params.get("objective") in ("poisson", "gamma", "tweedie") else y
    scores = BonsaiRegressor(**QUICK | params).fit(X, y).model_.predict_raw(X_TEST)
    assert np.corrcoef(scores.reshape(len(X_TEST), -1)[:, -1], SIGNAL_TEST)[0, 1] > 0.96


def test_without_encoding_the_rarer_shops_are_pooled():
    fitted = BonsaiRegressor(**QUICK, encode_categories=False).fit(X, SIGNAL + NOISE)
    assert not derived(fitted)
    assert 0.3 < fitted.score(X_TEST, SIGNAL_TEST) < 0.8


@pytest.mark.parametrize("n_classes", [2, 5, 24])
def test_a_shop_decides_its_class(n_classes):
    labels, expected = (own.shop.astype(int) % n_classes for own in (X, X_TEST))
    fitted = BonsaiClassifier(**QUICK | {"n_estimators": 15}).fit(X, labels)
    assert fitted.score(X_TEST, expected) > 0.97
    assert len(derived(fitted)) <= 17


def test_a_small_effect_shows_beside_a_strong_column():
    (train, y), (test, y_test) = shops(10_000, 500, 0, 10), shops(3000, 500, 1, 10)
    errors = BonsaiRegressor().fit(train, y + NOISE).predict(test) - y_test
    assert np.median(np.abs(errors)) < 0.35  # without the shops, 0.67


def test_outliers_do_not_spoil_the_effects_of_a_robust_loss():
    y = SIGNAL + NOISE + 1000 * (np.arange(len(X)) % 20 == 0)
    fitted = BonsaiRegressor(**QUICK, objective="absolute_error").fit(X, y)
    assert fitted.score(X_TEST, SIGNAL_TEST) > 0.85


def test_effects_allow_for_exposure():
    rng = np.random.default_rng(3)
    exposure = np.exp(2 * rng.standard_normal(500))[X.shop.astype(int)]
    counts = rng.poisson(20 * exposure * np.exp(SIGNAL))
    fitted = BonsaiRegressor(**QUICK, objective="poisson").fit(X, counts, offset=np.log(exposure))
    assert np.corrcoef(fitted.model_.predict_raw(X_TEST), SIGNAL_TEST)[0, 1] > 0.95


def test_effects_follow_the_weights():
    is_sound = np.arange(len(X)) % 2 == 0
    y, weights = np.where(is_sound, SIGNAL, -SIGNAL), np.where(is_sound, 1, 0.001)
    assert BonsaiRegressor(**QUICK).fit(X, y, weights).score(X_TEST, SIGNAL_TEST) > 0.9


@pytest.mark.parametrize("n_ids", [30, 400, 2000, 10**9])
@pytest.mark.parametrize("class_weight", [None, {1: 12}])
def test_an_id_of_pure_noise_does_no_harm(n_ids, class_weight):
    rng = np.random.default_rng(4)
    frame = pd.DataFrame({"x": rng.standard_normal(12_000), "id": rng.integers(0, n_ids, 12_000)})
    frame["id"], y = frame.id.astype(str), frame.x + rng.standard_normal(12_000) > 1
    losses = []
    for own in (frame, frame[["x"]]):
        fitted = BonsaiClassifier(class_weight=class_weight).fit(own[:4000], y[:4000])
        weights = np.where(y[4000:], 12 if class_weight else 1, 1)
        probabilities = fitted.predict_proba(own[4000:])
        losses.append(metrics.log_loss(y[4000:], probabilities, sample_weight=weights))
    assert losses[0] < 1.02 * losses[1]


def test_an_unseen_category_goes_with_the_rare_ones_and_not_with_missing():
    names = [f"common {i % 20}" for i in range(2000)] + [f"rare {i}" for i in range(500)]
    frame = pd.DataFrame({"name": names + [None] * 500})
    fitted = BonsaiRegressor().fit(frame, np.repeat([0.0, 5, -5], [2000, 500, 500]))
    predicted = fitted.predict(pd.DataFrame({"name": ["new", None, "common 3", "rare 1"]}))
    assert predicted == pytest.approx([5, -5, 0, 5], abs=0.3)


def test_rows_of_weight_zero_and_the_missing_value_are_no_categories():
    ids = X.shop.astype(int).where(np.arange(len(X)) % 9 > 0, -1).to_numpy()
    weights = (np.arange(len(X)) % 4 > 0).astype(float)
    marked = np.c_[np.where(weights, ids, 10_000 + np.arange(len(X))), X.other]
    blank = np.where(marked == -1, np.nan, marked)
    params = QUICK | {"categorical_features": [0]}
    first = BonsaiRegressor(**params, missing=-1).fit(marked, SIGNAL, weights)
    second = BonsaiRegressor(**params).fit(blank[weights > 0], SIGNAL[weights > 0])
    assert_identical(first.predict(marked), second.predict(blank))


def test_arrays_sparse_matrices_and_retyped_batches_agree():
    array, params = X.to_numpy(float), QUICK | {"categorical_features": [0]}
    dense = BonsaiRegressor(**params).fit(array, SIGNAL)
    compressed = BonsaiRegressor(**params).fit(sparse.csr_array(array), SIGNAL)
    assert file_bytes(dense) == file_bytes(compressed)
    assert_identical(dense.predict(sparse.csc_array(array)), dense.predict(array))
    text = BonsaiRegressor(**QUICK).fit(X, SIGNAL)
    assert_identical(text.predict(X_TEST.astype({"shop": int})), text.predict(X_TEST))


def test_a_file_grows_with_the_categories_and_not_with_the_splits():
    frame, y = shops(60_000, 20_000, 0)
    short, long = (BonsaiRegressor(**QUICK | {"n_estimators": n}).fit(frame, y) for n in (10, 40))
    assert len(file_bytes(short)) < 40 * 20_000
    assert len(file_bytes(long)) < len(file_bytes(short)) + 30 * 31 * 80


def test_unique_ids_are_written_nowhere():
    frame = X.assign(mail=[f"person{row}@example.org" for row in range(len(X))])
    fitted = BonsaiRegressor(**QUICK).fit(frame, SIGNAL + NOISE)
    assert b"example.org" not in file_bytes(fitted) + pickle.dumps(fitted)


def test_a_view_of_a_dataset_learns_from_its_own_targets_alone():
    data, rows = Dataset(X), np.arange(0, len(X), 2)
    is_other = np.arange(len(X)) % 2 == 1
    first = BonsaiRegressor(**QUICK).fit(data[rows], NOISE[rows])
    BonsaiRegressor(**QUICK).fit(data, SIGNAL)
    assert file_bytes(clone(first).fit(data[rows], NOISE[rows])) == file_bytes(first)
    assert first.score(data[is_other], NOISE[is_other]) < 0.005


def test_the_validation_loss_is_honest_about_an_id():
    frame, y = shops(6000, 3000, 0, 0)
    y += np.random.default_rng(5).standard_normal(6000)
    fitted = BonsaiRegressor(**QUICK, early_stopping_rounds=10, validation_fraction=0.3)
    fitted.fit(frame[:4000], y[:4000])
    error = metrics.mean_squared_error(y[4000:], fitted.predict(frame[4000:]))
    assert fitted.history_["validation"].min() == pytest.approx(error, rel=0.1)


GRADES = [f"grade {(7 * rank) % 40}" for rank in range(40)]  # in no alphabetical order
RANKS = np.random.default_rng(6).choice(np.delete(np.arange(40), 25), 2000)


def graded(ranks):
    return pd.DataFrame({"grade": pd.Categorical.from_codes(ranks, GRADES, ordered=True)})


@pytest.mark.parametrize("library", [lambda frame: frame, pa.table, Dataset, "polars"])
def test_an_ordered_category_keeps_its_order_and_takes_a_constraint(grower, library):
    if library == "polars":
        frame = pl.DataFrame(
            {"grade": pl.Series(graded(RANKS).grade.tolist(), dtype=pl.Enum(GRADES))}
        )
    else:
        frame = library(graded(RANKS))
    y, params = RANKS + 60 * NOISE[:2000], QUICK | {"grower": grower, "monotone_constraints": [1]}
    fitted = pickle.loads(pickle.dumps(BonsaiRegressor(**params).fit(frame, y)))
    expected = BonsaiRegressor(**params).fit(RANKS[:, None], y).predict(np.arange(40)[:, None])
    assert_identical(fitted.predict(graded(np.arange(40))), expected)
    assert_identical(fitted.predict(pd.DataFrame({"grade": GRADES})), expected)
    assert np.diff(expected).min() >= 0


def test_a_few_ordered_categories_split_as_their_ranks_do():
    ranks, y = RANKS % 6, RANKS % 6 % 2 + NOISE[:2000]
    fitted = BonsaiRegressor(**QUICK).fit(graded(ranks), y)
    expected = BonsaiRegressor(**QUICK).fit(ranks[:, None], y).predict(np.arange(8)[:, None])
    assert_identical(fitted.predict(graded(np.arange(8))), expected)


def test_a_constraint_needs_an_order():
    with pytest.raises(ValueError, match=r"'grade': its categories have no order.* ordered"):
        BonsaiRegressor(monotone_constraints=[1]).fit(graded(RANKS).astype(str), RANKS)


@pytest.mark.parametrize(("n_rows", "is_adjusted"), [(5_000, True), (6_000, False)])
def test_categories_with_ample_rows_need_no_pilot(n_rows, is_adjusted):
    rng = np.random.default_rng(0)
    shops, x = np.arange(n_rows) % 20, rng.random(n_rows)
    fitted = BonsaiRegressor(n_estimators=1, learning_rate=0.1, categorical_features=[0])
    fitted.fit(np.column_stack([shops, x]), shops % 7 + x)
    (encoding,) = fitted.model_._ensemble.schema.encodings
    assert "effect" in encoding.parts
    assert ("adjusted effect" in encoding.parts) == is_adjusted
