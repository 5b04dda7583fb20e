"""A classifier of several labels a row."""

import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn import metrics
from sklearn.base import clone
from sklearn.model_selection import cross_val_predict, cross_val_score

import bonsai
from bonsai import BonsaiClassifier, BonsaiClassifierCV
from bonsai._metrics.multi_label import METRICS
from bonsai._model import container
from tests.support import FIXED, assert_identical, file_bytes, through
from tests.support.labels import make_labels
from tests.support.optional import polars as pl

X, Y = make_labels()
X_NEW, Y_NEW = make_labels(2000, seed=5)
NAMES = ["tall", "late", "cheap", "odd"]
WEIGHTS = 0.5 + np.random.RandomState(3).random_sample(len(X))
STRATEGIES = ["one_output_per_tree", "multi_output_tree"]


def short(**params):
    return BonsaiClassifier(**FIXED | {"n_estimators": 8, "learning_rate": 0.4} | params)


def log_loss(truth, shares, weights=None):
    losses = -np.log(np.where(truth == 1, shares, 1 - shares))
    return np.average(losses.mean(axis=1), weights=weights)


@pytest.mark.parametrize("offset", [None, X[:, :4] - 0.5], ids=["plain", "offsets"])
def test_separate_trees_give_each_label_its_binary_model(grower, device, offset):
    model = short(grower=grower, device=device)
    shares = clone(model).fit(X, Y, WEIGHTS, offset=offset).predict_proba(X, offset=offset)
    for k, own in enumerate([None] * 4 if offset is None else offset.T):
        alone = clone(model).fit(X, Y[:, k], WEIGHTS, offset=own).predict_proba(X, offset=own)
        np.testing.assert_allclose(shares[:, k], alone[:, 1], rtol=2e-3)


def test_the_outputs_have_a_column_a_label_and_agree():
    model = short().fit(X, Y.astype(bool))
    raw, shares, said = model.decision_function(X), model.predict_proba(X), model.predict(X)
    assert model.classes_.tolist() == [0, 1, 2, 3]
    np.testing.assert_allclose(shares, 1 / (1 + np.exp(-raw)))
    assert_identical(said, shares > 0.5)
    assert_identical(model.predict(X[:1]), said[:1])
    assert_identical(list(model.staged_predict_proba(X))[-1], shares)
    assert_identical(list(model.staged_predict(X))[-1], said)
    np.testing.assert_allclose(model.predict_contributions(X).sum(axis=2), raw, atol=1e-12)
    for truth in (Y, sparse.csr_matrix(Y), pd.DataFrame(Y).astype("Int8")):
        assert model.score(X, truth) == (said == Y).all(axis=1).mean()


@pytest.mark.parametrize(
    "convert",
    [
        np.ndarray.tolist,
        np.asfortranarray,
        sparse.csr_matrix,
        sparse.coo_array,
        lambda y: y.astype(np.float32),
        lambda y: pd.DataFrame(y).astype({0: bool, 1: "Int64", 2: float}),
        lambda y: pl.DataFrame(y, schema=NAMES),
        lambda y: pa.table(list(y.T), NAMES),
    ],
    ids=["list", "columns", "csr", "coo", "floats", "pandas", "polars", "arrow"],
)
def test_the_labels_may_come_in_any_container(convert):
    model = short().fit(X, convert(Y), X_val=X_NEW, y_val=convert(Y_NEW))
    assert_identical(model.predict_proba(X), short().fit(X, Y).predict_proba(X))
    assert model.history_["validation"][-1] == pytest.approx(
        log_loss(Y_NEW, model.predict_proba(X_NEW))
    )


@pytest.mark.parametrize(
    ("target", "message"),
    [
        (2 * Y, "only 0 and 1, but column . holds 2 .*MultiOutputClassifier"),
        (2 * Y - 1, "holds -1"),
        (Y / 2, "holds 0.5"),
        (np.where(Y, np.nan, 0), "holds nan"),
        (np.where(Y, "yes", "no"), "holds '(yes|no)'"),
        (pd.DataFrame(Y).astype("Int64").mask(Y == 1), "holds (<NA>|nan)"),
        (sparse.csr_array(3 * Y), "holds 3"),
        (sparse.csr_array(Y[:, :1]), "a column for each of several labels"),
        (Y[1:], "inconsistent numbers of samples"),
        (Y[:, :, None], "1d array"),
    ],
    ids=range(10),
)
def test_other_matrices_are_refused(target, message):
    with pytest.raises(ValueError, match=message):
        short().fit(X, target)


def test_validation_labels_must_be_those_of_y():
    named = pd.DataFrame(Y, columns=NAMES)
    for wrong, message in [
        (Y[:, :3], "y_val has 3 labels"),
        (Y[:, 0], "y_val should have a column for each"),
        (named.iloc[:, ::-1], "in their order"),
    ]:
        with pytest.raises(ValueError, match=message):
            short().fit(X, named, X_val=X, y_val=wrong)


@pytest.mark.parametrize("params", [{}, {"class_weight": "balanced", "early_stopping_rounds": 20}])
def test_constant_and_rare_labels_leave_the_others_alone(params):
    odd = np.column_stack([np.zeros(len(Y)), np.ones(len(Y)), np.eye(len(Y), 6)])
    params = params | {"n_estimators": 49}
    plain = BonsaiClassifier(**params).fit(X, Y).predict_proba(X_NEW)
    shares = BonsaiClassifier(**params).fit(X, np.c_[odd, Y]).predict_proba(X_NEW)
    assert 0 < shares[:, 0].max() < 0.002
    assert 0.998 < shares[:, 1].min() <= shares.max() < 1
    assert np.median(shares[:, 2:8]) < 0.05
    assert log_loss(Y_NEW, shares[:, 8:]) < 1.15 * log_loss(Y_NEW, plain)


def test_labels_that_are_all_constant_are_predicted():
    constant = np.tile([0, 1, 0], (len(X), 1))
    assert_identical(BonsaiClassifier().fit(X, constant).predict(X), constant)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_whole_weights_equal_repeated_rows(strategy, device):
    copies, labels = np.arange(len(X)) % 4, np.c_[Y, np.zeros(len(Y))]
    model = short(multi_strategy=strategy, min_data_in_leaf=1, device=device, max_bin=40)
    model.set_params(class_weight="balanced")
    repeated = clone(model).fit(X.repeat(copies, axis=0), labels.repeat(copies, axis=0))
    assert_identical(model.fit(X, labels, copies).predict_proba(X), repeated.predict_proba(X))


@pytest.mark.parametrize(
    "class_weight", ["balanced", {"odd": 7, 1: 0.25}], ids=["balanced", "dict"]
)
def test_class_weights_weigh_each_labels_ones(class_weight, device):
    ones = (1 - Y).sum(axis=0) / Y.sum(axis=0) if class_weight == "balanced" else [1, 0.25, 1, 7]
    factors = np.where(Y == 1, ones, 1.0)
    model = short(class_weight=class_weight, device=device, lambda_l2=1.0, min_child_hess=0.0)
    model.set_params(max_bin=1000).fit(X, pd.DataFrame(Y, columns=NAMES), X_val=X, y_val=Y)
    shares = model.predict_proba(X)
    alone = clone(model).set_params(class_weight=None, n_estimators=1)
    first = next(model.staged_predict_proba(X))
    for k in range(4):
        expected = alone.fit(X, Y[:, k], factors[:, k]).predict_proba(X)[:, 1]
        np.testing.assert_allclose(first[:, k], expected, rtol=2e-3)
    losses = -factors * np.log(np.where(Y == 1, shares, 1 - shares))
    assert model.history_["validation"][-1] == pytest.approx(losses.mean())
    with pytest.raises(ValueError, match=r"columns of y.*'odd' is none of"):
        short(class_weight={"odd": 2}).fit(X, Y)


@pytest.mark.parametrize("weights", [None, WEIGHTS], ids=["plain", "weighted"])
def test_compiled_metrics_equal_scikit_learns(weights, device):
    names = [*METRICS, metrics.make_scorer(metrics.hamming_loss, greater_is_better=False)]
    model = short(scoring=names, device=device, n_estimators=4)
    model.fit(X_NEW, Y_NEW, X_val=X, y_val=sparse.csr_array(Y), sample_weight_val=weights)
    shares, said = model.predict_proba(X), model.predict(X)
    expected = {
        "neg_log_loss": -log_loss(Y, shares, weights),
        "neg_brier_score": -np.average(((shares - Y) ** 2).mean(axis=1), weights=weights),
        len(METRICS): -metrics.hamming_loss(Y, said, sample_weight=weights),
    }
    for name in METRICS.keys() - expected.keys():
        scorer = metrics.get_scorer(name)
        if "average" in scorer._kwargs:
            scorer._kwargs["zero_division"] = 0
        expected[name] = scorer(model, X, Y, sample_weight=weights)
    found = {name: -model.history_[f"validation_{name}"][-1] for name in expected}
    assert found == pytest.approx(expected, rel=1e-9)


def test_areas_leave_out_a_label_that_no_watched_row_has():
    watched = Y * [1, 1, 1, 0]
    model = short(scoring="roc_auc").fit(X, Y, X_val=X, y_val=watched)
    expected = metrics.roc_auc_score(Y[:, :3], model.predict_proba(X)[:, :3])
    assert -model.history_["validation"][-1] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("scoring", "target"), [("f1", Y), ("balanced_accuracy", Y), ("f1_samples", Y[:, 0])], ids=str
)
def test_a_metric_of_the_other_kind_of_target_is_refused(scoring, target):
    with pytest.raises(ValueError, match=f"scoring='{scoring}' cannot score this fit.*labels"):
        short(scoring=scoring, early_stopping_rounds=2).fit(X, target)


def test_early_stopping_keeps_the_best_round():
    model = short(n_estimators=300, early_stopping_rounds=5).fit(X, Y)
    assert model.n_iter_ == model.history_["validation"].argmin() + 1 < 100


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_a_saved_or_pickled_model_predicts_and_continues_alike(strategy, grower, tmp_path):
    labels = pd.DataFrame(Y[:, :2], columns=NAMES[:2], dtype=np.uint8)
    model = short(multi_strategy=strategy, grower=grower, n_estimators=3).fit(X, labels)
    model.save(tmp_path / "model")
    whole = file_bytes(clone(model).set_params(n_estimators=8).fit(X, labels))
    for other in (bonsai.load(tmp_path / "model"), pickle.loads(pickle.dumps(model))):
        assert_identical(other.predict(X), model.predict(X))
        assert other.predict(X).dtype == np.uint8
        assert other.explain(X[:3]).output_names == NAMES[:2]
        other.set_params(warm_start=True, n_estimators=8)
        with pytest.raises(ValueError, match="cannot change the kind of y"):
            other.fit(X, Y[:, 0])
        with pytest.raises(ValueError, match="in their order"):
            other.fit(X, labels.iloc[:, ::-1])
        assert file_bytes(other.fit(X, labels)) == whole
    assert model.fit(X, Y[:, 0]).predict(X).shape == (len(X),)


@pytest.mark.parametrize(
    "labels",
    [{"dtype": "O", "names": None}, {"dtype": "i8", "names": ["a"]}, {"dtype": "i3"}, None],
    ids=str,
)
def test_a_file_with_an_impossible_record_of_labels_is_refused(labels, tmp_path):
    header, arrays = container.unpack(file_bytes(short().fit(X, Y)))
    (tmp_path / "model").write_bytes(container.pack(header | {"labels": labels}, arrays))
    with pytest.raises(ValueError, match="model"):
        bonsai.load(tmp_path / "model")


@pytest.mark.parametrize(
    "params",
    [{}, {"class_weight": "balanced", "sampler": "goss"}, {"dart_drop_rate": 0.2}],
    ids=["defaults", "weighted", "dart"],
)
def test_the_file_is_the_same_on_any_threads_and_device(params, device):
    rows, labels = make_labels(1500, missing=0.05)
    model, weights = BonsaiClassifier(n_estimators=50, **params), 0.5 + np.arange(1500) % 7 / 3
    through(model, instruction_set="baseline").set_params(n_jobs=1).fit(rows, labels, weights)
    expected = file_bytes(model)
    through(model).set_params(n_jobs=3, device=device).fit(rows, labels, weights)
    assert file_bytes(model) == expected


def test_ids_and_dates_are_learnt(device):
    rng = np.random.RandomState(0)
    shop, day = rng.randint(300, size=4000), rng.randint(700, size=4000)
    frame = pd.DataFrame({"shop": shop.astype(str), "day": pd.to_datetime(day, unit="D")})
    labels = np.column_stack([shop % 2, shop % 5 == 0, frame.day.dt.day_of_week > 4])
    model = BonsaiClassifier(n_estimators=40, device=device).fit(frame[:3000], labels[:3000])
    assert model.score(frame[3000:], labels[3000:]) > 0.97


def test_a_monotone_constraint_holds_for_every_label():
    grid = np.tile(X[:20], (30, 1))
    grid[:, 0] = np.linspace(0, 1, 30).repeat(20)
    model = BonsaiClassifier(n_estimators=20, monotone_constraints={0: 1}).fit(X, Y)
    steps = np.diff(model.predict_proba(grid).reshape(30, 20, 4), axis=0)
    assert steps.min() >= 0
    assert steps.max() > 0.05


@pytest.mark.parametrize("n_labels", [2, 4])
def test_scikit_learns_tools_take_it(n_labels):
    labels = Y[:, :n_labels]
    for scoring in ("roc_auc", "average_precision", "f1_micro"):
        assert cross_val_score(short(), X, labels, scoring=scoring, cv=2).min() > 0.7
    shares = cross_val_predict(short(), X, labels, method="predict_proba", cv=2)
    assert_identical(shares[300:], short().fit(X[:300], labels[:300]).predict_proba(X[300:]))


def test_the_cv_classifier_takes_labels_that_some_folds_lack(tmp_path):
    labels = pd.DataFrame(np.c_[Y, np.eye(len(Y), 1)], columns=[*NAMES, "once"]).astype(bool)
    inner = BonsaiClassifier(learning_rate=0.3, class_weight={"odd": 2})
    model = BonsaiClassifierCV(inner, cv=3).fit(X, labels)
    model.save(tmp_path / "model")
    loaded = bonsai.load(tmp_path / "model")
    assert_identical(loaded.predict(X_NEW), model.predict_proba(X_NEW) > 0.5)
    assert loaded.explain(X[:2]).output_names == list(labels)
    assert log_loss(Y_NEW, model.predict_proba(X_NEW)[:, :4]) < 0.25
    assert model.predict_proba(X_NEW)[:, 4].mean() < 0.01
