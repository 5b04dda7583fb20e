"""Features binned once, for many fits."""

import copy
import math
from typing import Any, Self

import numpy as np

from bonsai._core.binning import read_columns
from bonsai._core.matrix import Table
from bonsai._data import rules
from bonsai._data.checks import (
    Floats,
    Indices,
    Names,
    as_features,
    as_weights,
    check_names,
    check_width,
    column_names,
)
from bonsai._data.cuts import Bins, Cuts, same_value
from bonsai._data.weights import Weights
from bonsai._runtime.threads import resolve_threads

DEFAULT_MAX_BIN = 255


class Dataset:
    """Features binned once. Pass it as `X` to `fit`, to the predict methods or to a search.

    ``dataset[rows]`` is a view that copies no bins. A Dataset pickles so that joblib's workers can
    receive it; that is not a storage format.

    Parameters
    ----------
    X : array-like of shape (n_rows, n_features)
    sample_weight : array-like of shape (n_rows,), optional
        Shapes the cuts, and nothing else: pass the weights to `fit` as well.
    reference : Dataset or fitted estimator, optional
        Use its cuts, `max_bin` and `missing`. A model predicts only from a Dataset with its cuts.
    max_bin : int, default=255
        The most bins of a feature, the missing bin included. It must equal the estimator's.
    missing : float, default=nan
        A further value that means missing. It must equal the estimator's.

    Attributes
    ----------
    shape : tuple
        (n_rows, n_features).
    """

    __module__ = "bonsai"
    ndim = 2
    __iter__ = None  # or Python would iterate by index, and find no rows

    def __init__(
        self,
        X: Any,
        *,
        sample_weight: Any = None,
        reference: Any = None,
        max_bin: int = DEFAULT_MAX_BIN,
        missing: float = math.nan,
    ) -> None:
        rules.MAX_BIN.check("max_bin", max_bin)
        rules.MISSING.check("missing", missing)
        if isinstance(X, Dataset):
            raise TypeError("X is already a Dataset. To bin it differently, pass the raw rows.")
        self._names: Names = column_names(X)
        values = as_features(X)
        weights = as_weights(sample_weight, len(values), "sample_weight")
        n_threads = resolve_threads(None, values.size)
        if reference is None:
            table = Table(values, None, missing)
            if weights is not None:
                table, weights = table.take(np.flatnonzero(weights)), weights[weights > 0]
            integers = Weights.of(weights, table.shape[0]).integers
            self._cuts = Cuts.find(table, integers, int(max_bin), float(missing), n_threads)
        else:
            self._cuts, names = _cuts_and_names(reference)
            check_names(self._names, names, "the reference")
            check_width(values.shape[1], self._cuts.n_features, "the reference")
            check_binning(
                self._cuts,
                self._cuts.max_bin if max_bin == DEFAULT_MAX_BIN else max_bin,
                self._cuts.missing if math.isnan(missing) else missing,
                "the reference",
            )
        self._bins: Bins = self._cuts.assign(Table(values, None, self._cuts.missing), n_threads)
        self._rows: Indices | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self._cuts.n_features

    def __len__(self) -> int:
        return self._bins.shape[1] if self._rows is None else len(self._rows)

    def __getitem__(self, key: Any) -> Self:
        """Return a view of the rows given by a slice, indices or a mask."""
        if isinstance(key, tuple):
            if len(key) != 2 or not (key[1] is Ellipsis or _is_whole_slice(key[1])):
                raise IndexError("A Dataset is indexed by rows alone; it cannot select columns.")
            key = key[0]
        rows = (np.arange(len(self)) if self._rows is None else self._rows)[key]
        if np.ndim(rows) != 1:
            raise IndexError("Index a Dataset with a slice, a list of rows or a mask.")
        view = copy.copy(self)
        view._rows = np.array(rows, np.int64)
        return view

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("A Dataset holds bins, not values: only bonsai's estimators can read it.")

    def __repr__(self) -> str:
        return "Dataset({:,} rows, {:,} features)".format(*self.shape)

    def _table(self) -> Table:
        return Table(self._bins.T, self._rows, cuts=self._cuts)

    def _training_bins(self, rows: Indices | None) -> Bins:
        """Return the bins of some of these rows, or of all, next to each other."""
        if self._rows is not None:
            rows = self._rows if rows is None else self._rows[rows]
        return self._bins if rows is None else self._bins.take(rows, axis=1)


def _is_whole_slice(key: Any) -> bool:
    return isinstance(key, slice) and key == slice(None)


def _cuts_and_names(reference: Any) -> tuple[Cuts, Names]:
    source = getattr(reference, "model_", reference)
    if not isinstance(getattr(source, "_cuts", None), Cuts):
        raise ValueError(
            "The 'reference' parameter must be a Dataset or a fitted bonsai estimator; "
            f"got {reference!r}."
        )
    return source._cuts, source._names


def check_binning(cuts: Cuts, max_bin: int, missing: float, owner: str) -> None:
    """Raise unless existing cuts were made with these parameters."""
    for name, value, own in [
        ("max_bin", max_bin, cuts.max_bin),
        ("missing", missing, cuts.missing),
    ]:
        if not same_value(value, own):
            raise ValueError(
                f"{name}={value!r} differs from {name}={own!r} of {owner}. Set the two alike; "
                "a Dataset built with reference= takes both from its reference."
            )


def read_features(X: Any, cuts: Cuts, names: Names, owner: str, name: str = "X") -> Table:
    """Check raw or binned rows against a model's columns and cuts, and return a view of them."""
    if not isinstance(X, Dataset):
        check_names(column_names(X), names, owner, name)
        values = as_features(X, name)
        check_width(values.shape[1], cuts.n_features, owner, name)
        return Table(values, None, cuts.missing)
    check_names(X._names, names, owner, name)
    check_width(X.shape[1], cuts.n_features, owner, name)
    if not X._cuts.same_as(cuts):
        raise ValueError(
            f"{name} is a Dataset with other cuts than those of {owner}. Build it with "
            "reference= the fitted estimator or its training Dataset, or pass the raw rows."
        )
    if not len(X):
        raise ValueError(f"{name} is a Dataset with 0 rows, while at least 1 is required.")
    return X._table()


def as_values(table: Table) -> Floats:
    """Return a copy of a table, with NaN for missing values and upper edges for bins."""
    columns = np.empty(table.shape[::-1])
    read_columns(table, 0, columns)
    return columns.T
