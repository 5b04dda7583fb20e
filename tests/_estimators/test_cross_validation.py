"""The estimators that average one early-stopped model a fold."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import mean_squared_error
from sklearn.model_selection import GridSearchCV, GroupKFold, KFold, TimeSeriesSplit
from sklearn.utils import estimator_checks

import bonsai
from bonsai import BonsaiClassifier, BonsaiClassifierCV, BonsaiRegressor, BonsaiRegressorCV, Dataset
from bonsai._data.bin_mapper import BinMapper
from bonsai._estimators.cross_validation import _fold_estimator
from tests.support import as_classes, assert_identical, file_bytes, make_table

QUICK = {
    "n_estimators": 60,
    "learning_rate": 0.5,
    "early_stopping_rounds": 3,
    "min_data_in_leaf": 1,
    "max_leaves": 8,
    "subsample": 1.0,
    "feature_fraction": 1.0,
    "feature_fraction_bynode": 1.0,
}


def regressor(cv=3, **params):
    return BonsaiRegressorCV(BonsaiRegressor(**QUICK | params), cv=cv)


def classifier(cv=3, **params):
    return BonsaiClassifierCV(BonsaiClassifier(**QUICK | params), cv=cv)


def problem(n_classes, n_rows=300):
    X, y = make_table(n_rows, missing=0.05)
    return (classifier, X, as_classes(y, n_classes)) if n_classes else (regressor, X, y)


def fit_by_hand(model, X, y, weights=None, offset=None):
    """Return the fold models of an estimator whose `cv` is a splitter."""

    def take(values, rows):
        return None if values is None else values[rows]

    data, inner = Dataset(X, sample_weight=weights), model.estimator
    return [
        _fold_estimator(inner, inner.random_state, index).fit(
            data[train],
            y[train],
            take(weights, train),
            offset=take(offset, train),
            X_val=data[test],
            y_val=y[test],
            sample_weight_val=take(weights, test),
            offset_val=take(offset, test),
        )
        for index, (train, test) in enumerate(model.cv.split(X))
    ]


@pytest.fixture
def folds(monkeypatch):
    """Collect the training and validation rows of each fit."""
    seen = []
    for kind in (BonsaiRegressor, BonsaiClassifier):

        def fit(self, X, *args, plain=kind.fit, **keywords):
            if "X_val" in keywords:  # which a refit on all rows lacks
                seen.append((X._contents.matrix.rows, keywords["X_val"]._contents.matrix.rows))
            return plain(self, X, *args, **keywords)

        monkeypatch.setattr(kind, "fit", fit)
    # The intervals fit small models of their own, which are no folds.
    monkeypatch.setattr("bonsai._estimators.cross_validation.calibrate", lambda *_: None)
    return seen


def expected_failures(model):
    if model.estimator is not None:
        return {}
    reason = "the default floor on a leaf counts rows, whatever their weights"
    return {f"check_sample_weight_equivalence_on_{on}_data": reason for on in ("dense", "sparse")}


@estimator_checks.parametrize_with_checks(
    [regressor(5), classifier(5), BonsaiRegressorCV(), BonsaiClassifierCV()],
    expected_failed_checks=expected_failures,
)
def test_estimator_checks_pass(estimator, check):
    check(estimator)


@pytest.mark.parametrize("make", [regressor, classifier])
def test_the_column_name_check_passes(make):
    estimator_checks.check_dataframe_column_names_consistency(type(make()).__name__, make())


@pytest.mark.parametrize("n_classes", [None, 2, 3])
def test_raw_scores_are_the_mean_of_the_fold_models(n_classes, grower, device):
    make, X, y = problem(n_classes)
    rng = np.random.RandomState(1)
    weights, offset = rng.uniform(0.5, 2, len(y)), rng.uniform(-1, 1, len(y))
    model = make(KFold(3), grower=grower, device=device, subsample=0.8)
    model.fit(X, y, weights, offset=offset)
    members = fit_by_hand(model, X, y, weights, offset)
    expected = np.mean([member.model_.predict_raw(X) for member in members], axis=0)
    np.testing.assert_allclose(model.model_.predict_raw(X), expected, atol=1e-12)
    assert model.n_iter_ == sum(member.n_iter_ for member in members) < 3 * QUICK["n_estimators"]


def test_stages_and_history_take_the_folds_in_turn():
    _, X, y = problem(None)
    model = regressor(KFold(3)).fit(X, y)
    members, stages = fit_by_hand(model, X, y), list(model.staged_predict(X))
    rounds = [member.n_iter_ for member in members]
    assert len(set(rounds)) > 1
    for step in range(1, max(rounds) + 1):
        reached = np.minimum(rounds, step)
        raw = [each.model_.predict_raw(X, n) for each, n in zip(members, reached, strict=True)]
        np.testing.assert_allclose(stages[reached.sum() - 1], np.mean(raw, axis=0))
        held_out = [
            mean_squared_error(y[test], scores[test])
            for scores, (_, test) in zip(raw, model.cv.split(X), strict=True)
        ]
        assert model.history_["validation"][reached.sum() - 1] == pytest.approx(np.mean(held_out))
    assert len(model.history_["train"]) == len(stages) == model.params_["n_estimators"]


@pytest.mark.parametrize("n_classes", [None, 2, 3])
def test_the_average_is_an_ordinary_estimator(n_classes, tmp_path):
    make, X, y = problem(n_classes)
    frame = pd.DataFrame(X, columns=list("abcdef"))
    model = make().fit(frame, np.array(list("xyz"))[y] if n_classes else y)
    model.save(tmp_path / "model")
    loaded = bonsai.load(tmp_path / "model")
    assert type(loaded) is type(model.estimator_) is type(model.estimator)
    methods = ["predict", "apply", "predict_contributions"]
    methods += ["predict_proba", "decision_function"] if n_classes else []
    for twin in (loaded, pickle.loads(pickle.dumps(model))):
        for name in methods:
            assert_identical(getattr(twin, name)(frame), getattr(model, name)(frame))
        assert twin.feature_names_in_.tolist() == list("abcdef")
        assert_identical(twin.feature_importances_, model.feature_importances_)
        assert_identical(twin.history_["validation"], model.history_["validation"])
    raw = model.model_.predict_raw(frame)
    np.testing.assert_allclose(model.predict_contributions(frame).sum(axis=-1), raw, atol=1e-9)
    assert_identical(model.predict(Dataset(frame, reference=model)), model.predict(frame))


def test_offsets_reach_every_method_that_takes_them():
    _, X, y = problem(2)
    model, offset = classifier().fit(X, y), np.linspace(-9, 9, len(y))
    for name in ("predict", "predict_proba", "decision_function"):
        expected = getattr(model.estimator_, name)(X, offset=offset)
        assert_identical(getattr(model, name)(X, offset=offset), expected)
        assert_identical(list(getattr(model, f"staged_{name}")(X, offset=offset))[-1], expected)
    right = model.predict(X, offset=offset) == y
    assert model.score(X, y, offset=offset) == right.mean() < model.score(X, y)
    explanation = model.explain(X, offset=offset)
    np.testing.assert_allclose(explanation.base_values + explanation.values.sum(axis=1), expected)


def test_averaging_beats_each_fold_on_new_rows():
    (X, y), (X_new, y_new) = make_table(), make_table(seed=1)
    model = regressor(KFold(5)).fit(X, y)
    assert model.score(X_new, y_new) > max(m.score(X_new, y_new) for m in fit_by_hand(model, X, y))


def test_features_are_binned_once_as_the_estimator_says(monkeypatch):
    _, X, y = problem(None)
    calls, assign = [], BinMapper.assign
    monkeypatch.setattr(BinMapper, "assign", lambda *args: calls.append(args) or assign(*args))
    coded = np.nan_to_num(X, nan=-9)
    model = regressor(max_bin=16, missing=-9).fit(coded, y)
    assert len(calls) == 1
    data = Dataset(coded, max_bin=16, missing=-9)
    assert file_bytes(clone(model).fit(data, y)) == file_bytes(model)
    with pytest.raises(ValueError, match="max_bin"):
        regressor(missing=-9).fit(data, y)


def test_integer_folds_are_shuffled_by_the_seed_and_stratified(folds):
    X, _ = make_table(200)
    y = np.repeat([0, 1, 2], [150, 40, 10])
    for seed in (0, 0, 1):
        classifier(5, random_state=seed).fit(X, y)
    for train, test in folds:
        assert np.bincount(y[test]).tolist() == [30, 8, 2]
        assert sorted([*train, *test]) == list(range(200))
    first, again, other = (np.concatenate([t for _, t in folds[k : k + 5]]) for k in (0, 5, 10))
    assert sorted(first) == list(range(200))
    assert first.tolist() == again.tolist() != other.tolist()


@pytest.mark.parametrize("n_classes", [None, 3])
@pytest.mark.parametrize("cv", [4, GroupKFold(4)])
def test_no_group_is_on_both_sides(n_classes, cv, folds):
    make, X, y = problem(n_classes)
    groups = np.array([f"shop {row % 23}" for row in range(len(y))])
    make(cv).fit(X, y, groups=groups)
    assert sorted(row for _, test in folds for row in test) == list(range(len(y)))
    assert [set(groups[train]) & set(groups[test]) for train, test in folds] == [set()] * 4


def test_groups_that_hold_a_rare_class_are_spread_over_the_folds(folds):
    X, _ = make_table(400)
    y = np.isin(np.arange(400), [3, 57, 201, 399, 140])
    classifier(5).fit(X, y, groups=np.arange(400) // 10)
    assert [y[test].sum() for _, test in folds] == [1] * 5


def test_a_splitter_and_its_list_of_indices_are_followed(folds):
    _, X, y = problem(None)
    splits = list(TimeSeriesSplit(3).split(X))
    model = regressor(TimeSeriesSplit(3)).fit(X, y)
    np.testing.assert_equal(folds, splits)
    assert file_bytes(regressor(splits).fit(X, y)) == file_bytes(model)


@pytest.mark.parametrize("cv", [5, KFold(3)])
@pytest.mark.parametrize(
    "params", [{}, {"class_weight": "balanced"}, {"scoring": "roc_auc_ovr"}], ids=str
)
def test_a_class_of_one_row_is_learnt_by_every_fold(cv, params):
    _, X, y = problem(2)
    y[0], X[0] = 2, 5.0
    model = classifier(cv, **params).fit(X, y)
    assert model.classes_.tolist() == [0, 1, 2]
    assert model.model_.base_scores[2] > -7
    assert model.score(X, y) > 0.85


def test_unshuffled_folds_of_sorted_labels_still_learn_every_class():
    _, X, y = problem(3)
    order = np.argsort(y)
    assert classifier(KFold(3)).fit(X[order], y[order]).score(X, y) > 0.75


def test_one_positive_count_does_not_sink_the_average():
    X, _ = make_table(100)
    model = regressor(objective="poisson").fit(X, np.arange(100) == 7)
    assert np.exp(model.model_.base_scores[0]) == pytest.approx(0.015, rel=0.05)


@pytest.mark.parametrize("n_rows", [1, 2, 3, 4])
def test_fewer_rows_than_folds(n_rows):
    X, labels = make_table(n_rows)[0], list("abcd"[:n_rows])
    assert_identical(regressor(5).fit(X, [0.1] * n_rows).predict(X), [0.1] * n_rows)
    assert classifier(5).fit(X, labels).predict(X).tolist() == labels


@pytest.mark.parametrize("n_classes", [None, 3])
def test_rows_of_weight_zero_change_nothing(n_classes):
    make, X, y = problem(n_classes)
    kept = np.arange(len(y)) % 3 > 0
    X[~kept] *= 100
    assert file_bytes(make().fit(X, y, kept)) == file_bytes(make().fit(X[kept], y[kept]))


def test_a_class_without_weight_is_listed_but_never_predicted():
    _, X, y = problem(3)
    for model in (classifier().fit(X, y, y != 1), classifier(class_weight={1: 0}).fit(X, y)):
        assert model.classes_.tolist() == [0, 1, 2]
        assert set(model.predict(X)) == {0, 2}


@pytest.mark.parametrize("class_weight", [{0: 9, 2: 0.5}, {1: 0}])
def test_class_weights_act_as_row_weights_also_on_the_cuts(class_weight):
    _, X, y = problem(3)
    by_class = classifier(class_weight=class_weight, max_bin=16).fit(X, y)
    by_row = classifier(max_bin=16).fit(X, y, [class_weight.get(label, 1) for label in y])
    assert_identical(by_class.model_._ensemble.mapper.edges, by_row.model_._ensemble.mapper.edges)
    assert_identical(by_class.predict_proba(X), by_row.predict_proba(X))


def test_a_fold_with_no_weight_to_watch_is_left_out(folds):
    _, X, y = problem(None)
    regressor(KFold(3)).fit(X, y, np.arange(300) >= 100)
    assert [test[0] for _, test in folds] == [100, 200]


def test_several_outputs_and_constraints_survive_averaging():
    _, X, y = problem(None)
    assert regressor().fit(X, np.c_[y, -y]).score(X, np.c_[y, -y]) > 0.8
    quantiles = regressor(objective="quantile", quantile=[0.1, 0.9]).fit(X, y)
    assert quantiles.score(X, y) == quantiles.estimator_.score(X, y) > 0.4
    line = np.tile(np.full(6, 0.5), (200, 1))
    line[:, 2] = np.linspace(0, 1, 200)
    assert np.diff(regressor().fit(X, y).predict(line)).min() < 0
    assert np.diff(regressor(monotone_constraints={2: 1}).fit(X, y).predict(line)).min() >= 0


def test_patience_is_40_unless_given_and_the_inner_estimator_is_untouched():
    _, X, y = problem(None)
    model = regressor(early_stopping_rounds=None)
    before = dict(vars(model.estimator))
    assert model.fit(X, y).params_["early_stopping_rounds"] == 40
    assert vars(model.estimator) == before
    assert regressor().fit(X, y).params_["early_stopping_rounds"] == 3


def test_a_search_reaches_the_inner_parameters():
    _, X, y = problem(None)
    grid = {"estimator__learning_rate": [1e-4, 0.3]}
    search = GridSearchCV(regressor(), grid, cv=2, error_score="raise").fit(Dataset(X), y)
    assert search.best_estimator_.params_["learning_rate"] == 0.3


@pytest.mark.parametrize("kind", [BonsaiRegressorCV, BonsaiClassifierCV])
def test_a_search_reaches_the_parameters_of_the_default_estimator(kind):
    _, X, y = problem(2)
    grid = {"estimator__n_estimators": [1, 20], "estimator__learning_rate": [0.2]}
    search = GridSearchCV(kind(cv=2), grid, cv=2, error_score="raise").fit(X, y)
    expected = kind._inner(n_estimators=20, learning_rate=0.2)
    assert file_bytes(search.best_estimator_) == file_bytes(kind(expected, cv=2).fit(X, y))
    assert search.estimator.estimator is None
    assert kind().set_params(cv=3).estimator is None


@pytest.mark.parametrize(
    ("params", "arguments", "message"),
    [
        ({"estimator": BonsaiRegressor(dart_drop_rate=0.1)}, {}, "CV cannot use dart_drop_rate"),
        ({"estimator__dart_drop_rate": 0.1}, {}, "dart_drop_rate cannot be used"),
        ({"estimator__max_bin": 1}, {}, "'max_bin'"),
        ({"estimator": BonsaiClassifier()}, {}, "'estimator' parameter must be a BonsaiRegressor"),
        ({"cv": 1}, {}, "'cv'"),
        ({"cv": "five"}, {}, "'cv'"),
        ({"cv": []}, {}, "'cv' parameter gave no fold"),
        ({"cv": [([0], [300])]}, {}, "'cv' .* indices of the 300 rows"),
        ({}, {"groups": [1] * 300}, "at least 2 groups"),
        ({}, {"groups": [1, 2]}, "groups has 2 rows"),
        ({}, {"groups": ["a", None] * 150}, "groups holds a missing label"),
        ({}, {"offset": [0.0] * 301}, "offset has 301 rows"),
    ],
)
def test_a_refused_fit_names_the_cause_and_keeps_the_model(params, arguments, message):
    _, X, y = problem(None)
    model = regressor().fit(X, y)
    fitted = model.estimator_
    with pytest.raises(ValueError, match=message):
        model.set_params(**params).fit(X, y, **arguments)
    assert model.estimator_ is fitted


def test_nothing_is_passed_on_before_a_fit(tmp_path):
    assert not hasattr(BonsaiClassifierCV(), "classes_")
    with pytest.raises(NotFittedError, match="BonsaiRegressorCV"):
        BonsaiRegressorCV().save(tmp_path / "model")


@pytest.mark.parametrize(
    "cv",
    [
        TimeSeriesSplit(3),
        TimeSeriesSplit(2, test_size=4, gap=3),
        [(np.arange(100, 1000), np.arange(100))],
    ],
    ids=["time", "short horizon", "one hold-out"],
)
def test_rows_that_no_fold_trains_on_are_learnt_by_a_refit(cv):
    X, y = make_table(1000, 3)
    X[:, 0] = np.arange(1000)
    y += X[:, 0] / 5
    found = BonsaiRegressorCV(BonsaiRegressor(n_estimators=60), cv=cv).fit(X, y)
    single = BonsaiRegressor(**found.params_ | {"early_stopping_rounds": None}).fit(X, y)
    assert_identical(found.predict(X), single.predict(X))
    assert len(found.history_["validation"]) == found.n_iter_
    plain, ends = BonsaiRegressor(n_estimators=60).fit(X, y), [*range(50), *range(950, 1000)]
    error, plain_error = (np.abs(own.predict(X) - y)[ends].mean() for own in (found, plain))
    assert error < 1.5 * plain_error
