"""Fitting an estimator to examples, which may be too large for memory."""

import itertools
from dataclasses import replace
from typing import Any

import pyarrow as pa
from scipy.sparse import issparse

from bonsai._cli.config import Estimator
from bonsai._data.dataset import Dataset
from bonsai._estimators.access import dataset_keywords
from bonsai._estimators.arguments import VALIDATION, Sample
from bonsai._io.batches import Batches, tables_of
from bonsai._io.examples import Examples


def fit(
    estimator: Estimator, train: Examples, valid: Examples | None = None, folder: str | None = None
) -> None:
    """The model is the same whether X is binned here, a batch at a time, or by the estimator."""
    if folder is not None and issparse(train.X):
        raise ValueError("--folder is not for a libsvm file, whose entries are held in memory.")
    if folder is not None or any(isinstance(own.X, Batches) for own in (train, valid) if own):
        sample = Sample.of(train.keywords())
        keywords = dataset_keywords(estimator, sample, len(train.y), holds_out=valid is None)
        train = _binned(train, folder=folder, **keywords)
        if valid is not None and isinstance(valid.X, Batches):
            keywords |= {"sample_weight": None, "reference": train.X}
            valid = _binned(valid, folder=folder, **keywords)
        pa.default_memory_pool().release_unused()  # training cannot reuse Arrow's free memory
    estimator.fit(**train.keywords(), **(valid.keywords(VALIDATION) if valid else {}))


def _binned(rows: Examples, **keywords: Any) -> Examples:
    labels = (f"Binning {number}" for number in itertools.count(1))
    X = Dataset.from_batches(lambda: tables_of(rows.X, next(labels)), **keywords)
    return replace(rows, X=X)
