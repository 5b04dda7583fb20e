"""The drop-in estimators, against scikit-learn's own."""

import inspect
import pickle
import re
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy import sparse
from sklearn import ensemble
from sklearn.base import clone
from sklearn.datasets import load_breast_cancer, load_diabetes
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import KFold, cross_val_score
from sklearn.utils import estimator_checks

from benchmarks import compat as benchmark
from benchmarks.tables import Table, hold_out
from bonsai import BonsaiClassifier, BonsaiRegressor, compat, load
from bonsai.compat import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from tests.support import as_classes, assert_identical, make_table
from tests.support.optional import polars as pl

KINDS = [HistGradientBoostingRegressor, HistGradientBoostingClassifier]
SMALL = {"max_iter": 8, "max_leaf_nodes": 6, "random_state": 3}


def original(kind):
    return getattr(ensemble, kind.__name__)


def coarse_table(n_classes=None, n_rows=500, seed=0):
    """Return columns of so few values that both libraries bin them alike."""
    X, y = make_table(n_rows, 5, seed=seed)
    return np.floor(X * 8), as_classes(y, n_classes) if n_classes else y


def fit_both(n_classes, X, y, settings, **arguments):
    kind = KINDS[bool(n_classes)]
    return [k(**SMALL | settings).fit(X, y, **arguments) for k in (kind, original(kind))]


def raw(estimator, X):
    return getattr(estimator, "decision_function", estimator.predict)(X)


def assert_alike(ours, theirs, X):
    assert (ours.n_iter_, ours.do_early_stopping_) == (theirs.n_iter_, theirs.do_early_stopping_)
    np.testing.assert_allclose(raw(ours, X), raw(theirs, X), atol=1e-3)
    for name in ("train_score_", "validation_score_"):
        np.testing.assert_allclose(getattr(ours, name), getattr(theirs, name), 1e-3, 1e-6)


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


def parameters(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


def test_the_module_exports_the_two_estimators_only():
    assert public(compat) == {kind.__name__ for kind in KINDS}


needs_x_val = pytest.mark.skipif(
    "X_val" not in inspect.signature(ensemble.HistGradientBoostingRegressor.fit).parameters,
    reason="this scikit-learn is too old to compare with: its fit takes no validation set",
)


@needs_x_val
@pytest.mark.parametrize("kind", KINDS)
def test_signatures_are_those_of_scikit_learn(kind):
    assert parameters(kind) == parameters(original(kind))
    for name in public(original(kind)):
        if callable(method := getattr(original(kind), name)):
            assert parameters(getattr(kind, name)) == parameters(method), name
    assert all(f"\n{name} : " in kind.__doc__ for name in kind().get_params())


@pytest.mark.parametrize("n_classes", [None, 2, 3])
@pytest.mark.parametrize("as_frame", [False, True])
def test_fitted_attributes_are_those_of_scikit_learn(n_classes, as_frame):
    X, y = coarse_table(n_classes)
    if as_frame:
        X = pd.DataFrame(X, columns=list("abcde")).astype({"c": "category"})
    ours, theirs = fit_both(n_classes, X, y, {})
    fitted = {name for name in public(theirs) if name.endswith("_")}
    assert {n for n in public(ours) if n.endswith("_") and hasattr(ours, n)} == {
        *fitted,
        "estimator_",
    }
    for name in fitted:
        np.testing.assert_array_equal(getattr(ours, name), getattr(theirs, name), strict=True)
        assert not hasattr(clone(ours), name)
    for name in (name for name in public(theirs) if name.startswith("staged_")):
        stages = list(getattr(ours, name)(X))
        assert len(stages) == ours.n_iter_
        assert_identical(stages[-1], getattr(ours, name.removeprefix("staged_"))(X))


@estimator_checks.parametrize_with_checks([kind(max_iter=30) for kind in KINDS])
def test_estimator_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize("kind", KINDS)
def test_weights_equal_repeated_rows_in_trees_that_split(kind):
    estimator = kind(max_iter=10, min_samples_leaf=1)
    estimator_checks.check_sample_weight_equivalence_on_dense_data(kind.__name__, estimator)


@pytest.mark.parametrize("kind", KINDS)
def test_the_column_name_check_passes(kind):
    estimator_checks.check_dataframe_column_names_consistency(kind.__name__, kind(max_iter=3))


@pytest.mark.parametrize(
    ("n_classes", "settings"),
    [
        (None, {}),
        (None, {"learning_rate": 0.4, "l2_regularization": 30.0, "min_samples_leaf": 45}),
        (None, {"max_depth": 2, "max_leaf_nodes": None}),
        (None, {"max_bins": 8}),
        (None, {"interaction_cst": "no_interactions"}),
        (None, {"interaction_cst": "pairwise"}),
        (None, {"interaction_cst": [{0, 3}]}),
        (2, {"class_weight": {0: 1, 1: 4}}),
        (3, {}),
    ],
    ids=str,
)
def test_parameters_mean_the_same(n_classes, settings):
    X, y = coarse_table(n_classes)
    assert_alike(*fit_both(n_classes, X, y, settings), X)


@pytest.mark.parametrize("n_classes", [None, 2, 3])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"validation_fraction": 120},
        {"validation_fraction": None},
        {"scoring": None},
        {"scoring": "neg_mean_absolute_error"},
        {"scoring": lambda estimator, X, y, sample_weight: -np.std(estimator.predict(X) - y)},
    ],
    ids=["loss", "count", "training rows", "score", "name", "callable"],
)
def test_early_stopping_scores_and_stops_the_same(n_classes, settings):
    X, y = coarse_table(n_classes)
    rule = {"early_stopping": True, "max_iter": 60, "n_iter_no_change": 3}
    rule["tol"] = 0.07 if n_classes else 0.9
    weights = 1 + np.random.RandomState(0).random_sample(len(y))
    ours, theirs = fit_both(n_classes, X, y, rule | settings, sample_weight=weights)
    assert len(ours.train_score_) - 1 == ours.n_iter_ < 60
    assert_alike(ours, theirs, X)


@pytest.mark.parametrize("loss", ["absolute_error", "quantile", "poisson", "gamma"])
def test_scores_are_on_the_scale_of_each_loss(loss):
    X, y = coarse_table()
    settings = {"loss": loss, "quantile": 0.8, "early_stopping": True}
    ours, theirs = fit_both(None, X, y, settings)
    np.testing.assert_allclose(ours.train_score_[0], theirs.train_score_[0], rtol=1e-3)
    np.testing.assert_allclose(ours.train_score_, theirs.train_score_, rtol=0.03)


@needs_x_val
def test_a_validation_set_is_watched_without_class_weights():
    (X, y), (X_val, y_val) = coarse_table(2), coarse_table(2, seed=1)
    rows = {"X_val": X_val, "y_val": y_val, "sample_weight_val": 1 + X_val[:, 0]}
    settings = {"early_stopping": True, "class_weight": {0: 3}}
    ours, theirs = fit_both(2, X, y, settings, **rows)
    assert_alike(ours, theirs, X)
    assert clone(ours).set_params(early_stopping="auto").fit(X, y, **rows).do_early_stopping_


@pytest.mark.parametrize("n_rows", [10_000, 10_001])
def test_early_stopping_starts_above_ten_thousand_rows(n_rows):
    X, y = coarse_table(2, n_rows)
    ours, theirs = fit_both(2, X, y, {"max_iter": 2})
    assert ours.do_early_stopping_ == (n_rows > 10_000)
    assert_alike(ours, theirs, X)


@pytest.mark.parametrize("class_weight", [{"no": 1, "yes": 4}, {0: 1, 1: 4}, "balanced"])
def test_class_weights_go_by_label_or_position(class_weight):
    X, y = coarse_table(5)
    labels = np.where(y == 4, "yes", "no")
    weights = np.where(y == 4, 4, 1) * (0.625 if class_weight == "balanced" else 1)
    by_class = HistGradientBoostingClassifier(**SMALL, class_weight=class_weight).fit(X, labels)
    by_row = HistGradientBoostingClassifier(**SMALL).fit(X, labels, weights)
    assert_identical(raw(by_class, X), raw(by_row, X))


def test_monotone_constraints_hold_by_name():
    X, y = coarse_table()
    frame = pd.DataFrame(X, columns=list("abcde"))
    fitted = HistGradientBoostingRegressor(max_iter=30, monotonic_cst={"c": 1}).fit(frame, y)
    steps = np.diff([fitted.predict(frame.assign(c=value)) for value in range(8)], axis=0)
    assert steps.min() == 0 < steps.max()


@pytest.mark.parametrize("mask", [np.arange(5) == 2, [False, False, True, False, False], {2: True}])
def test_a_mask_constrains_its_columns_to_rise(mask):
    X, y = coarse_table()
    by_mask, by_number = (
        HistGradientBoostingRegressor(max_iter=30, monotonic_cst=given).fit(X, y).predict(X)
        for given in (mask, [0, 0, 1, 0, 0])
    )
    assert_identical(by_mask, by_number)


def as_named_frame(X):
    return pd.DataFrame(X, columns=list("abcde"))


CONTAINERS = {
    "floats": lambda X: X.astype(np.float32),
    "integers": lambda X: X,
    "lists": np.ndarray.tolist,
    "masked": lambda X: np.ma.masked_equal(X, 7),
    "sparse": sparse.csr_matrix,
    "pandas": as_named_frame,
    "nullable": lambda X: as_named_frame(X).astype("Int64"),
    "polars": lambda X: pl.from_pandas(as_named_frame(X)),
    "arrow": lambda X: pa.table(as_named_frame(X)),
}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("container", CONTAINERS.values(), ids=CONTAINERS)
def test_a_negative_category_is_missing(kind, container):
    X = coarse_table()[0].astype(np.int64) - 1
    y = np.isin(X[:, 1], [-1, 2]) + 2 * (X[:, 0] < 0)
    given, gaps = container(X), np.where((X < 0) & (np.arange(5) == 1), np.nan, X)
    fitted, expected = (kind(**SMALL, categorical_features=[1]).fit(A, y) for A in (given, gaps))
    assert_identical(raw(fitted, given), raw(expected, gaps))
    for other in (-5, 30):  # a negative number that the fit did not have, and an unseen category
        rows = container(np.where(np.isnan(gaps), other, X))
        assert_identical(raw(fitted, rows), raw(expected, gaps))
    assert repr(given) == repr(container(X))


@pytest.mark.parametrize("name", ["integers", "pandas", "polars", "arrow"])
def test_large_ids_beside_a_negative_one_stay_apart(name):
    X = coarse_table()[0].astype(np.int64)
    y = X[:, 1] % 2
    X[:, 1] = np.where(X[:, 1] == 0, -1, 2**60 + X[:, 1])
    given = CONTAINERS[name](X)
    assert KINDS[1](**SMALL, categorical_features=[1]).fit(given, y).score(given, y) == 1


def test_several_negative_numbers_are_categories_only_by_their_type():
    frame = as_named_frame(coarse_table()[0] - 2)
    y, estimator = frame["b"] == -2, KINDS[1](**SMALL, categorical_features=["b"])
    with pytest.warns(UserWarning, match="column 'b', such as -2 and -1, all count as missing"):
        estimator.fit(frame, y)
    assert_identical(raw(estimator, frame.assign(b=-2)), raw(estimator, frame.assign(b=-1)))
    typed = frame.astype({"b": "category"})
    assert estimator.fit(typed, y).score(typed, y) == 1


@pytest.mark.parametrize("n_classes", [None, 3])
@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas, pa.table])
def test_text_that_spells_numbers_is_numbers(n_classes, convert):
    X, y = coarse_table(n_classes)
    numbers = as_named_frame(X).astype({"b": str}).astype({"b": "category"})
    numbers = numbers.assign(e=np.where(np.arange(len(y)) < 400, "1", "n/a"))
    numbers.loc[::7, "d"] = np.nan
    text = numbers.assign(d=numbers["d"].map(str, na_action="ignore"))
    estimator = KINDS[bool(n_classes)](**SMALL, early_stopping=True, warm_start=True)
    fitted, expected = (
        clone(estimator).fit(A, y, X_val=A, y_val=y).set_params(max_iter=9).fit(A, y)
        for A in (convert(text), numbers)
    )
    assert fitted.is_categorical_.tolist() == [False, True, False, False, True]
    later = numbers.assign(d=numbers["d"] + 0.25)
    rows = convert(later.assign(d=later["d"].map(str, na_action="ignore")))
    assert_identical(raw(pickle.loads(pickle.dumps(fitted)), rows), raw(expected, later))
    assert_identical(list(fitted.staged_predict(rows))[-1], expected.predict(later))
    with pytest.raises(TypeError, match="Column 'd' of X holds text"):
        fitted.predict(convert(text.assign(d="many")))
    listed = clone(estimator).set_params(categorical_features=["b", "d", "e"])
    assert listed.fit(convert(text), y).is_categorical_[3]


def test_max_features_rounds_up():
    X, y = coarse_table()
    fits = [
        HistGradientBoostingRegressor(**SMALL, max_features=share).fit(X, y).predict(X)
        for share in (0.2, 0.21, 0.4)
    ]
    assert not np.array_equal(fits[0], fits[1])
    assert_identical(fits[1], fits[2])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("early_stopping", [False, True])
def test_a_warm_start_through_a_pickle_equals_one_fit(kind, early_stopping):
    X, y = coarse_table(3)
    settings = {"max_features": 0.6, "early_stopping": early_stopping}
    first = kind(**settings, max_iter=4, warm_start=True, random_state=np.random.RandomState(1))
    pickled = pickle.dumps(first.fit(X, y))
    assert b"_compat" not in pickled
    resumed = pickle.loads(pickled).set_params(max_iter=9).fit(X, y)
    at_once = kind(**settings, max_iter=9, random_state=1).fit(X, y)
    for _ in range(2):
        assert_identical(raw(resumed, X), raw(at_once, X))
        assert_identical(resumed.validation_score_, at_once.validation_score_)
        resumed.fit(X, y)
    with pytest.raises(ValueError, match="max_iter is the new total"):
        resumed.set_params(max_iter=3).fit(X, y)
    assert resumed.n_iter_ == 9


@pytest.mark.parametrize(
    ("settings", "arguments", "message"),
    [
        ({"loss": "huber"}, {}, "'loss' parameter"),
        ({"loss": "quantile"}, {}, "'quantile' parameter"),
        ({"max_iter": "auto"}, {}, "'max_iter' parameter"),
        ({"max_bins": 256}, {}, "'max_bins' parameter"),
        ({"min_samples_leaf": 0}, {}, "'min_samples_leaf' parameter"),
        ({"scoring": "best"}, {}, "'scoring' parameter"),
        ({"monotonic_cst": [1]}, {}, "'monotonic_cst' parameter"),
        ({"interaction_cst": [[9]]}, {}, "'interaction_cst' parameter"),
        ({}, {"X_val": [[0] * 5]}, "X_val was given without y_val"),
        ({"early_stopping": False}, {"X_val": [[0] * 5], "y_val": [0]}, "early_stopping is False"),
    ],
    ids=str,
)
def test_errors_use_scikit_learns_names(settings, arguments, message):
    estimator = HistGradientBoostingRegressor(**settings)
    with pytest.raises(ValueError, match=message):
        estimator.fit(*coarse_table(), **arguments)
    with pytest.raises(NotFittedError):
        estimator.predict([[0] * 5])


def test_a_fault_in_a_held_out_row_is_not_blamed_on_y_val():
    X, y = coarse_table(n_rows=40)
    estimator = HistGradientBoostingRegressor(**SMALL, early_stopping=True)
    messages = set()
    for row in range(len(y)):
        with pytest.raises(ValueError, match="contains NaN") as caught:
            estimator.fit(X, np.where(np.arange(len(y)) == row, np.nan, y))
        messages.add(str(caught.value))
    assert messages == {"Input y contains NaN.", "Input y (its held-out rows) contains NaN."}
    with pytest.raises(ValueError, match="Input y_val contains NaN"):
        estimator.fit(X, y, X_val=X, y_val=y * np.nan)


def test_a_warm_start_with_other_bins_is_refused_in_the_callers_numbers():
    fitted = HistGradientBoostingRegressor(**SMALL, warm_start=True).fit(*coarse_table())
    with pytest.raises(ValueError, match="max_bins=20 differs from max_bins=255 of the warm"):
        fitted.set_params(max_bins=20).fit(*coarse_table())


def test_the_inner_estimator_saves(tmp_path):
    X, y = coarse_table(3)
    fitted = HistGradientBoostingClassifier(**SMALL, early_stopping=True, scoring=None).fit(X, y)
    fitted.estimator_.save(tmp_path / "model")
    assert_identical(load(tmp_path / "model").predict_proba(X), fitted.predict_proba(X))


@pytest.mark.parametrize(
    ("kind", "table", "scoring"),
    [
        (KINDS[0], load_diabetes, "neg_root_mean_squared_error"),
        (KINDS[1], load_breast_cancer, "roc_auc"),
    ],
)
def test_scores_on_real_tables_are_within_one_percent(kind, table, scoring):
    X, y = table(return_X_y=True)
    folds = KFold(4, shuffle=True, random_state=0)
    ours, theirs = (
        cross_val_score(k(max_iter=40), X, y, scoring=scoring, cv=folds).mean()
        for k in (kind, original(kind))
    )
    assert ours == pytest.approx(theirs, rel=0.01)


def test_the_benchmark_prints_the_table_of_scores(monkeypatch, capsys):
    X, y = coarse_table()
    frame = pd.DataFrame(X, columns=list("abcde")).assign(id=pd.Categorical(range(len(y))))
    monkeypatch.setattr(Table, "load", lambda _: (frame, y))
    monkeypatch.setattr(sys, "argv", ["compat", "concrete", "--seeds", "1"])
    benchmark.main()
    split = hold_out(X, y)
    loss = split.loss(HistGradientBoostingRegressor().fit(split.X_train, split.y_train))
    name, objective, ours, theirs, _ = capsys.readouterr().out.splitlines()[-1].split()[1::2]
    assert (name, objective) == ("concrete", "squared_error")
    assert [float(ours), float(theirs)] == pytest.approx([loss, loss], rel=1e-3)


def test_the_table_of_names_covers_every_parameter():
    page = (Path(__file__).parents[2] / "doc/switching.md").read_text(encoding="utf-8")
    first_column = " ".join(re.findall(r"^\|(.*?)\|", page.partition("## Parameter")[2], re.M))
    names = BonsaiRegressor().get_params() | BonsaiClassifier().get_params()
    assert names.keys() <= set(re.findall(r"`(\w+)", first_column))
