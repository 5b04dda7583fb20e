"""The benchmarks of several labels and of intervals measure what they say."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss

from benchmarks import intervals, labels
from tests.support import make_table
from tests.support.labels import make_labels


def test_the_loss_of_labels_is_the_mean_of_theirs():
    X, Y = make_labels(200)
    expected = np.mean([log_loss(Y[:, k], X[:, k]) for k in range(4)])
    assert labels.mean_log_loss(Y, X[:, :4]) == pytest.approx(expected)
    results = {
        "a": {"bonsai": (0.2, 1.0), "peer": (0.8, 3.0)},
        "b": {"bonsai": (0.3, 2.0), "peer": (0.3, 6.0)},
    }
    assert "| loss over bonsai's | 1 | 2 |" in " ".join(labels.comparison(results).split())


def test_intervals_are_judged_on_rows_that_no_method_trained_on(monkeypatch):
    def around_the_truth(X, y, train, test):
        assert (len(train), len(test), len(set(train) & set(test))) == (100, 300, 0)
        ends = np.c_[y[test] - 1, y[test] + np.arange(300) / 299]
        return ends + 5 * (np.arange(300) >= 270)[:, np.newaxis]

    monkeypatch.setattr(intervals, "_ours", around_the_truth)
    monkeypatch.setattr(intervals, "_mapie", lambda X, y, train, test: np.tile([0, 99], (300, 1)))
    X, y = make_table(400)
    ours, theirs = intervals.measure(pd.DataFrame(X), y, 100, 0)
    assert ours[:3] == pytest.approx((0.9, 0.5, 1.5))
    assert theirs[:3] == (1, 1, 99)
