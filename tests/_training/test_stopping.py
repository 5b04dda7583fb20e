"""The rule that ends a fit."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, make_scorer

from bonsai import BonsaiClassifier, BonsaiRegressor
from bonsai._training.stopping import EarlyStopping
from tests.support import as_classes, make_table

LOSSES = st.lists(st.sampled_from([0.0, 1.0, 1.1, 1.2, 2.0, 3.0, math.inf, math.nan]), max_size=40)


def rounds_run(stopping, losses):
    for count, loss in enumerate(losses, 1):
        stopping.add(loss)
        if stopping.is_over:
            return count
    return None


@given(LOSSES, st.integers(1, 6))
def test_it_is_over_so_many_rounds_after_the_first_best(losses, patience):
    losses, plain = [9.0, *losses], np.nan_to_num([9.0, *losses], nan=math.inf, posinf=math.inf)
    ends = [n for n in range(1, len(losses) + 1) if n - 1 - plain[:n].argmin() >= patience]
    stopping = EarlyStopping(patience, first_round=5)
    assert rounds_run(stopping, losses) == min(ends, default=None)
    assert stopping.best_round == 5 + plain[: min(ends, default=None)].argmin()


def test_a_tolerance_is_held_against_the_loss_before_the_last_rounds():
    crawling = [5.0, 4.0, 3.9, 3.8, 3.7, 3.6, 3.5]
    assert rounds_run(EarlyStopping(2, tolerance=0.25), crawling) == 4
    assert rounds_run(EarlyStopping(3, tolerance=0.25), crawling) is None


def test_the_count_waits_while_the_first_loss_is_unbeaten_and_the_fit_is_learning():
    stopping = EarlyStopping(2)
    for loss in [0.0, 0.0, 0.0, 0.5, 0.5, 0.5, -1.0, -1.0]:
        stopping.add(loss, learning=True)
        assert not stopping.is_over
    stopping.add(-1.0, learning=True)
    assert (stopping.is_over, stopping.best_round) == (True, 7)


@pytest.mark.parametrize("scoring", ["f1", "accuracy", make_scorer(f1_score)])
def test_a_score_that_has_not_moved_yet_does_not_end_the_fit(scoring):
    X, y = make_table(3000)
    labels = as_classes(y, 12) == 11
    estimator = BonsaiClassifier(scoring=scoring, early_stopping_rounds=5, learning_rate=0.02)
    losses = estimator.set_params(n_estimators=80).fit(X, labels).history_["validation"]
    assert len(set(losses[:10])) == 1
    assert estimator.n_iter_ > 10
    assert losses[estimator.n_iter_ - 1] < losses[0]
    assert f1_score(labels, estimator.predict(X)) > 0.1


def test_under_a_score_that_never_moves_the_loss_chooses_the_round():
    X, y = make_table(600)
    params = {"early_stopping_rounds": 5, "learning_rate": 0.5}
    by_loss = BonsaiRegressor(**params).fit(X, y)
    assert BonsaiRegressor(scoring=lambda *_: 1, **params).fit(X, y).n_iter_ == by_loss.n_iter_ > 1
