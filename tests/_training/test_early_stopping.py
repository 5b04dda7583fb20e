"""Validation sets, early stopping, callbacks, the progress bar and interruption."""

import itertools
import signal
import threading

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import bonsai
from bonsai import BonsaiClassifier, BonsaiRegressor, Dataset
from bonsai._training.booster import Booster
from tests.support import FIXED, as_classes, assert_identical, file_bytes, make_table

(X, y), (X_VAL, y_VAL) = make_table(400), make_table(200, seed=1)
WATCHED = {"X_val": X_VAL, "y_val": y_VAL}
OVERFITS = {"n_estimators": 300, "learning_rate": 0.6, "early_stopping_rounds": 4}


@pytest.mark.parametrize("n_classes", [None, 2, 3])
def test_every_path_uses_the_best_round_and_reproduces_its_loss(
    n_classes, grower, device, tmp_path
):
    kind, method, metric = BonsaiRegressor, "predict", metrics.mean_squared_error
    target, watched = y, y_VAL
    if n_classes:
        kind, method, metric = BonsaiClassifier, "predict_proba", metrics.log_loss
        target, watched = as_classes(y, n_classes), as_classes(y_VAL, n_classes)
    stopped = kind(grower=grower, device=device, **FIXED | OVERFITS)
    losses = stopped.fit(X, target, X_val=X_VAL, y_val=watched).history_["validation"]
    best = losses.argmin() + 1
    assert stopped.n_iter_ == stopped.model_.n_rounds == best == len(losses) - 4

    plain = kind(grower=grower, n_estimators=best, **FIXED | {"learning_rate": 0.6}).fit(X, target)
    stopped.save(tmp_path / "model")
    for estimator in (stopped, bonsai.load(tmp_path / "model")):
        predicted = getattr(estimator, method)(X_VAL)
        assert metric(watched, predicted) == pytest.approx(losses[best - 1], rel=1e-12)
        assert_identical(predicted, getattr(plain, method)(X_VAL))
        assert_identical(estimator.predict_contributions(X), plain.predict_contributions(X))
        assert_identical(estimator.apply(X), plain.apply(X))
        assert_identical(estimator.feature_importances_, plain.feature_importances_)
        assert len(list(estimator.staged_predict(X))) == best


def test_the_best_round_is_kept_when_the_rounds_run_out_first():
    estimator = BonsaiRegressor(n_estimators=60, learning_rate=0.9, early_stopping_rounds=100)
    losses = estimator.fit(X, y, **WATCHED).history_["validation"]
    assert estimator.n_iter_ == losses.argmin() + 1 < len(losses) == 60


def test_an_equal_loss_is_no_improvement():
    estimator = BonsaiRegressor(early_stopping_rounds=3).fit(X, 0 * y, **WATCHED)
    assert (estimator.n_iter_, len(estimator.history_["validation"])) == (1, 4)


def test_dart_with_early_stopping_is_refused():
    with pytest.raises(ValueError, match=r"dart_drop_rate.*early_stopping_rounds"):
        BonsaiRegressor(dart_drop_rate=0.1, early_stopping_rounds=3).fit(X, y, **WATCHED)


@pytest.mark.parametrize("params", [{}, {"subsample": 0.5}, {"dart_drop_rate": 0.4}])
@pytest.mark.parametrize("n_targets", [1, 2])
def test_the_history_is_the_loss_of_each_rounds_model_and_changes_nothing(params, n_targets):
    target, watched = (np.column_stack([v, -2 * v][:n_targets]).squeeze() for v in (y, y_VAL))
    seen, estimator = [], BonsaiRegressor(n_estimators=8, **params)
    estimator.fit(X, target, X_val=X_VAL, y_val=watched, callbacks=seen.append)
    for part, rows, values in [("train", X, target), ("validation", X_VAL, watched)]:
        expected = [np.mean((p.model.predict_raw(rows) - values) ** 2) for p in seen]
        np.testing.assert_allclose(estimator.history_[part], expected, rtol=1e-12)
        assert [p.losses[part] for p in seen] == estimator.history_[part].tolist()
    unwatched = clone(estimator).fit(X, target)
    assert_identical(unwatched.predict(X), estimator.predict(X))
    assert {part: len(v) for part, v in unwatched.history_.items()} == {"train": 0, "validation": 0}


def test_validation_rows_of_weight_zero_are_not_watched():
    weights = np.arange(len(y_VAL)) % 2
    estimator = BonsaiRegressor(n_estimators=3)
    expected = file_bytes(estimator.fit(X, y, X_val=X_VAL[1::2], y_val=y_VAL[1::2]))
    wild = np.where(weights, y_VAL, 1e90)
    estimator.fit(X, y, X_val=X_VAL, y_val=wild, sample_weight_val=weights)
    assert file_bytes(estimator) == expected


def parts_of(estimator, target):
    """Return the training and held-out rows of a fit, as a scorer sees them."""
    seen = []

    def scorer(_, X, y):
        seen.append(X[:, 0].astype(int))
        assert_identical(y, target[seen[-1]])
        return 0

    estimator.set_params(n_estimators=1, early_stopping_rounds=1, scoring=scorer)
    estimator.fit(np.arange(len(target))[:, None], target)
    return seen


def test_the_hold_out_is_a_seeded_share_that_is_not_trained_on():
    estimator = BonsaiRegressor(validation_fraction=0.25)
    train, held = parts_of(estimator, y)
    assert len(held) == 100
    assert sorted([*train, *held]) == list(range(len(y)))
    assert set(held) != set(
        parts_of(BonsaiRegressor(validation_fraction=0.25, random_state=1), y)[1]
    )
    inner = BonsaiRegressor(validation_fraction=0.25, **OVERFITS).fit(X, y, y, offset=X[:, 0])
    outer = clone(inner).fit(
        *(X[train], y[train], y[train]),
        **{"X_val": X[held], "y_val": y[held], "sample_weight_val": y[held]},
        **{"offset": X[train, 0], "offset_val": X[held, 0]},
    )
    assert vars(outer).pop("_saw_all_rows")  # which tells a warm start, and is all that differs
    assert file_bytes(inner) == file_bytes(outer)


def test_the_hold_out_keeps_the_class_shares():
    labels = np.repeat([0, 1, 2], [300, 80, 20])
    assert np.bincount(labels[parts_of(BonsaiClassifier(), labels)[1]]).tolist() == [30, 8, 2]


@pytest.mark.parametrize("n_rare", [1, 2, 4])
@pytest.mark.parametrize(
    ("n_common", "scoring"),
    [(1, None), (1, "roc_auc"), (2, None), (2, "neg_log_loss"), (2, "roc_auc_ovr")],
)
def test_a_rare_class_does_not_break_the_hold_out(n_rare, n_common, scoring):
    labels = as_classes(y, n_common)
    labels[:n_rare] = 9
    estimator = BonsaiClassifier(n_estimators=5, early_stopping_rounds=2, scoring=scoring)
    estimator.fit(X, labels)
    assert np.isfinite(estimator.history_["validation"]).all()
    assert estimator.predict_proba(X)[:n_rare, -1].min() > 1e-4


def test_log_loss_as_a_scorer_copes_with_a_class_that_the_validation_set_lacks():
    labels = as_classes(y, 3)
    watched = {"X_val": X[labels > 0], "y_val": labels[labels > 0]}
    own = BonsaiClassifier(n_estimators=3).fit(X, labels, **watched)
    scored = BonsaiClassifier(n_estimators=3, scoring="neg_log_loss").fit(X, labels, **watched)
    np.testing.assert_allclose(scored.history_["validation"], own.history_["validation"])


def test_too_few_rows_to_hold_out_are_refused():
    assert len(BonsaiRegressor(early_stopping_rounds=1).fit(X[:2], y[:2]).history_["train"]) == 2
    with pytest.raises(ValueError, match=r"early_stopping_rounds.*X_val"):
        BonsaiRegressor(early_stopping_rounds=1).fit(X[:1], y[:1])


def test_early_stopping_works_inside_a_pipeline_in_a_grid_search():
    pipeline = make_pipeline(StandardScaler(), BonsaiRegressor(**OVERFITS))
    search = GridSearchCV(pipeline, {"bonsairegressor__max_leaves": [3, 8]}, cv=2).fit(X, y)
    assert 1 < search.best_estimator_[-1].n_iter_ < 296
    assert search.best_score_ > 0.6


@pytest.mark.parametrize("scoring", ["roc_auc", "accuracy", "neg_log_loss", "neg_brier_score"])
def test_a_scorer_is_negated_weighted_and_decides_the_best_round(scoring):
    labels, watched, weights = y > 13, y_VAL > 13, X_VAL[:, 5]
    estimator = BonsaiClassifier(scoring=scoring, **OVERFITS)
    estimator.fit(X, labels, X_val=X_VAL, y_val=watched, sample_weight_val=weights)
    scorer, history = metrics.get_scorer(scoring), estimator.history_
    found = history["validation"].min(), history["train"][estimator.n_iter_ - 1]
    expected = (
        -scorer(estimator, X_VAL, watched, sample_weight=weights),
        -scorer(estimator, X, labels),
    )
    assert found == pytest.approx(expected, rel=1e-12)  # scikit-learn's sums round


@pytest.mark.parametrize(
    "form", [np.ndarray.tolist, Dataset, lambda X: pd.DataFrame(X, X[:, 0], list("abcdef"))]
)
def test_a_scorer_gets_held_out_rows_in_the_form_they_were_given(form):
    def scorer(estimator, rows, target):
        assert type(rows) is type(given)
        assert_identical(estimator.predict(rows[:]), estimator.predict(rows))
        return estimator.score(rows, target)

    given, series = form(X), pd.Series(y, X[:, 0])
    assert BonsaiRegressor(scoring=scorer, **OVERFITS).fit(given, series).score(given, y) > 0.8


def test_a_scorer_sees_predictions_with_their_offsets():
    offsets = {"offset": 10 * X[:, 3], "offset_val": 10 * X_VAL[:, 3]}
    own, scored = (
        BonsaiRegressor(n_estimators=3, scoring=scoring).fit(X, y, **WATCHED, **offsets)
        for scoring in (None, "neg_mean_squared_error")
    )
    np.testing.assert_allclose(scored.history_["validation"], own.history_["validation"])


def test_a_scorer_may_keep_or_save_each_rounds_estimator():
    kept = []

    def scorer(estimator, rows, target):
        if rows is X_VAL:
            kept.append((estimator, file_bytes(estimator)))
        return 0

    fitted = BonsaiRegressor(n_estimators=3, scoring=scorer).fit(X, y, **WATCHED)
    assert_identical([own.predict(X_VAL) for own, _ in kept], list(fitted.staged_predict(X_VAL)))
    assert len({data for _, data in kept}) == 3


def test_a_callable_objective_stops_on_a_scorer():
    estimator = BonsaiRegressor(objective=lambda y, raw: (raw - y, 1), scoring="r2", **OVERFITS)
    estimator.fit(X, y, **WATCHED)
    assert estimator.score(X_VAL, y_VAL) == -estimator.history_["validation"].min() > 0.7


def test_a_score_that_is_never_defined_is_an_error_not_a_one_round_model():
    with pytest.raises(ValueError, match=r"never finite.*scoring"):
        BonsaiRegressor(scoring=lambda *_: np.nan, **OVERFITS).fit(X, y)


def test_callbacks_all_see_every_round_and_true_stops_the_fit():
    seen = []
    callbacks = [lambda progress: np.int64(progress.round) == 3, seen.append]
    stopped = BonsaiRegressor(n_estimators=9, **FIXED).fit(X, y, callbacks=callbacks)
    assert [(p.round, p.losses, p.model.n_rounds) for p in seen] == [(n, {}, n) for n in (1, 2, 3)]
    assert_identical(
        stopped.predict(X), BonsaiRegressor(n_estimators=3, **FIXED).fit(X, y).predict(X)
    )


def test_a_callback_that_returns_a_count_does_not_stop_the_fit(tmp_path):
    with (tmp_path / "log").open("w") as log:
        fitted = BonsaiRegressor(n_estimators=3).fit(X, y, callbacks=lambda p: log.write(repr(p)))
    assert fitted.n_iter_ == 3


def test_by_default_nothing_is_printed_or_written(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    BonsaiRegressor(**OVERFITS).fit(X, y).predict(X)
    assert tuple(capfd.readouterr()) == ("", "")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("watched", [{}, WATCHED])
def test_the_progress_bar_is_one_line_that_ends_on_the_last_round(watched, capfd):
    fitted = BonsaiRegressor(n_estimators=7, verbose=1).fit(X, y, **watched)
    out, err = capfd.readouterr()
    last = err.rpartition("\r")[2]
    assert (out, err.count("\n"), last[-1]) == ("", 1, "\n")
    assert "7/7" in last
    assert ("validation" in last) == bool(watched)
    for part, losses in fitted.history_.items():
        assert not watched or f"{part} {losses[-1]:.5g}" in last


@pytest.mark.parametrize("state", ["new", "fitted", "warm"])
def test_ctrl_c_stops_within_a_round_and_leaves_the_estimator_as_it_was(state, device, monkeypatch):
    estimator = BonsaiRegressor(n_estimators=2, device=device, warm_start=state == "warm")
    if state != "new":
        estimator.fit(X, y)
    before = dict(vars(estimator.set_params(n_estimators=20_000)))
    under_way, rounds, rounds_at_signal = threading.Event(), [], []
    add_rounds = Booster.add_rounds

    def factors(n_rounds):
        for _ in range(n_rounds):
            rounds.append(None)
            if len(rounds) == 3:
                under_way.set()
            yield 1.0

    def counted(booster, n_rounds, given=()):
        add_rounds(booster, n_rounds, factors(n_rounds) if n_rounds > 10_000 else given)

    def press():
        if under_way.wait(60):
            signal.raise_signal(signal.SIGINT)
            rounds_at_signal.append(len(rounds))

    monkeypatch.setattr(Booster, "add_rounds", counted)
    keyboard = threading.Thread(target=press)
    try:
        keyboard.start()
        with pytest.raises(KeyboardInterrupt):
            estimator.fit(X, -y)
    finally:
        keyboard.join()
    assert len(rounds) <= rounds_at_signal[0] + 1
    assert vars(estimator).keys() == before.keys()
    assert all(value is before[name] for name, value in vars(estimator).items())
    again = estimator.set_params(n_estimators=4).fit(X, y)
    assert file_bytes(again) == file_bytes(BonsaiRegressor(n_estimators=4).fit(X, y))


def test_an_error_in_a_scorer_reaches_the_caller_and_leaves_the_estimator_as_it_was():
    countdown = itertools.count(5, -1)
    estimator = BonsaiClassifier(n_estimators=9, scoring=lambda *_: 1 / next(countdown))
    before = file_bytes(estimator.fit(X, as_classes(y, 3)))
    with pytest.raises(ZeroDivisionError):
        estimator.fit(X[:, :2], y > 13, X_val=X[:, :2], y_val=y > 13)
    assert file_bytes(estimator) == before
