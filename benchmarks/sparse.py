"""Sparse data for a binary target: generated words and one-hot codes, and real tweets."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.model_selection import train_test_split

from benchmarks.split import Split
from benchmarks.synthetic import MAX_TEST_ROWS, MIN_ROWS
from benchmarks.tables import read_r

_TELLING_WORDS, _COMMON_WORDS = 400, 3000  # the target's, and those that they are drawn from


def _zipf(rng: np.random.Generator, n_values: int, size: int) -> np.ndarray:
    """Draw values whose frequency falls with their rank, as that of words does."""
    return (8 * (1 + n_values / 8) ** rng.random(size) - 8).astype(np.int32)


def _split(X: sparse.csr_matrix, score: np.ndarray, n_train: int) -> Split:
    y = (score > np.median(score)).astype(np.int64)
    return Split(X[:n_train], X[n_train:], y[:n_train], y[n_train:])


@dataclass(frozen=True)
class Words:
    """Documents of log-normal length, whose class follows from which of 400 words they have.

    Attributes
    ----------
    n_rows, n_columns : int
    length : int
        The mean words of a document, repeats included.
    is_weighted : bool
        TF-IDF weights in place of counts, so that nearly all values are distinct.
    """

    n_rows: int
    n_columns: int
    length: int
    is_weighted: bool = False

    def __call__(self, scale: float = 1.0) -> Split:
        rng, n_train = np.random.default_rng(0), max(round(self.n_rows * scale), MIN_ROWS)
        n = n_train + min(n_train, MAX_TEST_ROWS)
        lengths = np.ceil(rng.lognormal(np.log(self.length) - 0.32, 0.8, n)).astype(np.int64)
        by_rank = rng.permutation(self.n_columns).astype(np.int32)
        words = by_rank[_zipf(rng, self.n_columns, lengths.sum())]
        parts = np.ones(len(words), np.float32), words, np.append(0, lengths.cumsum())
        X = sparse.csr_matrix(parts, shape=(n, self.n_columns))
        X.sum_duplicates()
        telling = rng.choice(by_rank[:_COMMON_WORDS], _TELLING_WORDS)
        score = (X[:, telling] > 0) @ rng.normal(0, 3, _TELLING_WORDS) + rng.logistic(size=n)
        return _split(
            TfidfTransformer().fit_transform(X) if self.is_weighted else X, score, n_train
        )


@dataclass(frozen=True)
class OneHot:
    """A column for each level of some categories, each of which has an effect.

    `n_numbers` full columns come first, and make the table an array, as ``get_dummies`` leaves it.
    """

    n_rows: int
    levels: tuple[int, ...]
    n_numbers: int = 0

    def __call__(self, scale: float = 1.0) -> Split:
        rng, n_train = np.random.default_rng(0), max(round(self.n_rows * scale), MIN_ROWS)
        n, firsts = n_train + min(n_train, MAX_TEST_ROWS), np.cumsum([0, *self.levels])
        codes = np.column_stack([_zipf(rng, size, n) for size in self.levels]) + firsts[:-1]
        parts = np.ones(codes.size, np.float32), codes.ravel(), np.arange(n + 1) * len(self.levels)
        X = sparse.csr_matrix(parts, shape=(n, firsts[-1]))
        if self.n_numbers:
            X = np.hstack([rng.standard_normal((n, self.n_numbers), np.float32), X.toarray()])
        return _split(X, X @ rng.standard_normal(X.shape[1]) + rng.logistic(size=n), n_train)


def tweets(scale: float = 1.0) -> Split:
    """Whether a tweet came from Android, by the TF-IDF weights of its words and pairs of words.

    The table is trump_tweets of the R package dslabs, from the Trump Twitter Archive.
    """
    frame = read_r("dslabs/trump_tweets")
    vectorizer = TfidfVectorizer(min_df=2, ngram_range=(1, 2), dtype=np.float32)
    X = vectorizer.fit_transform(frame["text"].fillna(""))
    y = (frame["source"] == "Twitter for Android").to_numpy(np.int64)
    X_train, X_test, y_train, y_test = train_test_split(X, y, random_state=0)
    rows = slice(max(round(len(y_train) * scale), MIN_ROWS))
    return Split(X_train[rows], X_test, y_train[rows], y_test)
