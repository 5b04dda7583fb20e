"""Several metrics at once, the sample for costly ones, and what a round costs."""

import pickle
import sys

import numpy as np
import pytest
from sklearn import metrics

import bonsai
from bonsai import BonsaiClassifier, BonsaiClassifierCV, BonsaiRegressor
from bonsai._training.evaluation import SAMPLE_ROWS
from tests.support import FIXED, as_classes, assert_identical, make_table, peak_memory

(X, y), (X_VAL, y_VAL) = make_table(400), make_table(200, seed=1)
WATCHED = {"X_val": X_VAL, "y_val": y_VAL > 13}
OVERFITS = {"n_estimators": 200, "learning_rate": 0.6, "early_stopping_rounds": 4}


def share_positive(estimator, X, y):
    return estimator.predict(X).mean()


def test_a_list_records_every_scorer_and_stops_on_the_first(tmp_path):
    scorers = {"roc_auc": "roc_auc", "loss": None, "2": share_positive, "rand_score": "rand_score"}
    seen, fitted = [], BonsaiClassifier(scoring=list(scorers.values()), **OVERFITS)
    history = fitted.fit(X, y > 13, **WATCHED, callbacks=seen.append).history_
    first = BonsaiClassifier(scoring="roc_auc", **OVERFITS).fit(X, y > 13, **WATCHED)
    assert_identical(fitted.predict_proba(X), first.predict_proba(X))
    assert len(history) == 10
    assert seen[-1].losses == {key: losses[-1] for key, losses in history.items()}
    for name, scorer in scorers.items():
        alone = BonsaiClassifier(
            **fitted.params_ | {"scoring": scorer, "early_stopping_rounds": None}
        )
        alone.set_params(n_estimators=len(seen)).fit(X, y > 13, **WATCHED)
        for part, losses in alone.history_.items():
            assert_identical(history[f"{part}_{name}"], losses)
            assert_identical(history[part], first.history_[part])
    fitted.save(tmp_path / "model")
    loaded = bonsai.load(tmp_path / "model")
    for restored in (loaded, pickle.loads(pickle.dumps(fitted))):
        np.testing.assert_equal(list(restored.history_.items()), list(history.items()))
    with pytest.raises(ValueError, match=r"set_params\(scoring=\.\.\.\)"):
        loaded.fit(X, y > 13)


def test_a_warm_start_pads_the_metrics_that_one_of_its_fits_lacked():
    fitted = BonsaiClassifier(n_estimators=2, scoring=["f1"], warm_start=True).fit(
        X, y > 13, **WATCHED
    )
    fitted.set_params(n_estimators=5, scoring=["accuracy"]).fit(X, y > 13, **WATCHED)
    assert np.isnan(fitted.history_["validation_f1"]).tolist() == [False] * 2 + [True] * 3
    assert np.isnan(fitted.history_["train_accuracy"]).tolist() == [True] * 2 + [False] * 3


def test_folds_average_every_metric_of_a_list():
    inner = BonsaiClassifier(n_estimators=5, scoring=["roc_auc", "accuracy"])
    history = BonsaiClassifierCV(inner, cv=2).fit(X, y > 13).history_
    assert_identical(history["validation"], history["validation_roc_auc"])
    assert history["validation"][-1] < history["validation_accuracy"][-1] < -0.6


def test_a_costly_metric_samples_the_training_rows_and_keeps_a_rare_class_whole(device):
    rows, target = make_table(5 * SAMPLE_ROWS)
    labels, names = as_classes(target, 200) == 150, ["roc_auc", "average_precision", "f1"]
    fitted = BonsaiClassifier(n_estimators=10, scoring=names, device=device, **FIXED)
    history = fitted.fit(rows, labels, X_val=rows, y_val=labels).history_
    exact = metrics.roc_auc_score(labels, fitted.decision_function(rows))
    assert history["validation"][-1] == pytest.approx(-exact, rel=1e-12)
    assert 0 < abs(history["train"][-1] + exact) < 0.005
    precisions = [history[f"{part}_average_precision"][-1] for part in ("train", "validation")]
    assert precisions[0] == pytest.approx(precisions[1], rel=0.3)
    assert_identical(history["train_f1"], history["validation_f1"])


@pytest.mark.parametrize(
    "params",
    [
        {"max_leaves": 128, "min_data_in_leaf": 1},
        {"max_leaves": 129, "min_data_in_leaf": 1},
        {"grower": "oblivious", "max_depth": 8},
        {"grower": "oblivious", "max_depth": 9},
        {"categorical_features": [0, 3], "max_bin": 40},
        {"categorical_features": [0, 3], "max_bin": 700},
    ],
    ids=str,
)
def test_validation_scores_have_the_bits_of_predictions_for_any_tree(params, device):
    (rows, target), (watched, _) = (make_table(5000, missing=0.1, seed=seed) for seed in (0, 1))
    for own in (rows, watched):
        own[:, 0], own[:, 3] = np.floor(9 * own[:, 0]), np.floor(400 * own[:, 3])
    kept = []

    def scorer(estimator, given, _):
        kept.append(estimator.predict(given))
        return 0

    fitted = BonsaiRegressor(n_estimators=3, scoring=scorer, device=device, **FIXED | params)
    fitted.fit(rows, np.c_[target, -target], X_val=watched, y_val=np.c_[target, target])
    assert_identical(kept[1::2], list(fitted.staged_predict(watched)))


@pytest.mark.parametrize("scoring", [None, "roc_auc", "rand_score", share_positive])
def test_a_late_round_takes_no_more_steps_than_an_early_one(scoring):
    """Python's calls are counted, which no other process can disturb."""
    calls, marks = [0], []

    def count(*_):
        calls[0] += 1

    def mark(progress):
        marks.append((progress.model.n_rounds, calls[0]))
        sys.setprofile(count if 10 <= progress.round < 20 or 290 <= progress.round < 300 else None)

    estimator = BonsaiClassifier(
        n_estimators=300, scoring=scoring, **FIXED | {"learning_rate": 0.01}
    )
    estimator.fit(X, y > 13, **WATCHED, callbacks=mark)
    after = dict(marks)
    assert 0 < after[300] - after[290] < 1.05 * (after[20] - after[10])


def test_the_model_of_a_late_round_copies_no_trees():
    seen = []
    BonsaiRegressor(n_estimators=300, **FIXED).fit(X, y, callbacks=seen.append)
    assert peak_memory(lambda: seen[-1].model) < len(pickle.dumps(seen[-2].model)) / 20


def test_the_models_of_earlier_rounds_stay_as_they_were_under_dart():
    seen, params = [], FIXED | {"dart_drop_rate": 0.5}
    BonsaiRegressor(n_estimators=9, **params).fit(X, y, callbacks=seen.append)
    shorter = BonsaiRegressor(n_estimators=5, **params).fit(X, y)
    assert pickle.dumps(seen[4].model) == pickle.dumps(shorter.model_)
