"""A table with several labels a row, and losses that a user might write for a classifier."""

import numpy as np

from bonsai._core import exact
from tests.support import make_table


def make_labels(n_rows=600, seed=0, missing=0.0):
    """Return a table and four labels, from common to rare, which partly share their causes."""
    X, y = make_table(n_rows, seed=seed)
    noise = 0.3 * np.random.RandomState(seed + 1).random_sample((3, n_rows))
    labels = [y > 14, X[:, 0] + noise[0] > 0.8, X[:, 3] + noise[1] < 0.4, X[:, 5] + noise[2] > 1.05]
    return make_table(n_rows, seed=seed, missing=missing)[0], np.column_stack(labels).astype(int)


def sigmoid(raw):
    """With the same bits on every machine."""
    return exact.binary_probabilities(raw.ravel())[:, 1].reshape(raw.shape)


def logistic(y, raw):
    p = sigmoid(raw)
    return p - y, p * (1 - p)


def softmax(y, raw):
    exact.apply_softmax(raw)
    return raw - np.eye(raw.shape[1])[y], raw * (1 - raw)


def focal(y, raw):
    """The exact derivatives at gamma = 2. The second is negative where the model is far wrong."""
    sign = 2 * y - 1
    p = sigmoid(sign * raw)
    q, log = 1 - p, np.log(p)
    return sign * q * q * (2 * p * log - q), p * q * q * (2 * (1 - 3 * p) * log + 5 * q)
