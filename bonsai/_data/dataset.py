"""Features binned once, for many fits."""

import copy
import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bonsai._core.binning import read_columns
from bonsai._core.matrix import Table
from bonsai._data import limits, rules
from bonsai._data.binner import Binner
from bonsai._data.checks import Floats, Indices, Names, as_weights, check_names, check_width
from bonsai._data.cuts import Bins, Cuts, same_value
from bonsai._data.device_table import AnyTable, DeviceTable, host_table
from bonsai._data.features import Features, choose_categorical, lists_columns
from bonsai._data.weights import Weights
from bonsai._runtime.devices import DeviceArray, gpu_index
from bonsai._runtime.threads import resolve_threads

DEFAULT_MAX_BIN = 255


class Dataset:
    """Features binned once. Pass it as `X` to `fit`, to the predict methods or to a search.

    ``dataset[rows]`` is a view that copies no bins. A Dataset pickles so that joblib's workers can
    receive it; that is not a storage format. One on a GPU does not pickle.

    Parameters
    ----------
    X : array, GPU array, frame, Arrow table or sparse matrix of shape (n_rows, n_features)
    sample_weight : array-like of shape (n_rows,), optional
        Shapes the cuts and the category levels, and nothing else: pass them to `fit` as well.
    reference : Dataset or fitted estimator, optional
        Use its cuts, category levels, `max_bin` and `missing`. A model predicts only from a
        Dataset with its cuts.
    max_bin : int, default=255
        The most bins of a feature, the missing bin included. It must equal the estimator's.
    missing : float, default=nan
        A further value that means missing. It must equal the estimator's.
    categorical_features : "from_dtype", list or None, default="from_dtype"
        Text and category columns; or names, indices or a mask. It must choose the same columns as
        the estimator's.
    device : str, default="cpu"
        With "cuda" or "cuda:N", the bins stay on that GPU for every fit and prediction there.
    n_jobs : int or None, default=None
        The threads to bin with, as in the estimators.

    Attributes
    ----------
    shape : tuple
        (n_rows, n_features).
    device : str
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
        categorical_features: Any = "from_dtype",
        device: str = "cpu",
        n_jobs: int | None = None,
    ) -> None:
        rules.DEVICE.check("device", device)
        rules.N_JOBS.check("n_jobs", n_jobs)
        rules.MAX_BIN.check("max_bin", max_bin)
        rules.MISSING.check("missing", missing)
        rules.CATEGORICAL_FEATURES.check("categorical_features", categorical_features)
        categorical_features = rules.unwrapped(categorical_features)
        if isinstance(X, Dataset):
            raise TypeError("X is already a Dataset. To bin it differently, pass the raw rows.")
        cuts, names = (None, None) if reference is None else _cuts_and_names(reference)
        has_categories = bool(cuts.levels) if cuts else lists_columns(categorical_features)
        features = Features(X, "X", has_categories)
        self._names: Names = features.names
        n_rows, n_features = features.shape
        limits.check_shape(n_rows, n_features)
        if device == "cpu":
            limits.check_bins_fit(n_rows, n_features)
        weights = as_weights(sample_weight, n_rows, "sample_weight")
        binner = Binner(gpu_index(device), resolve_threads(n_jobs, n_rows * n_features))
        if cuts is None:
            by_type = features.categorical_by_type()
            categorical = choose_categorical(categorical_features, by_type, n_features, self._names)
            cuts, table = _find_cuts(
                features, categorical, weights, int(max_bin), float(missing), binner
            )
        else:
            check_names(self._names, names, "the reference")
            check_width(n_features, cuts.n_features, "the reference")
            check_binning(
                cuts,
                cuts.max_bin if max_bin == DEFAULT_MAX_BIN else max_bin,
                cuts.missing if math.isnan(missing) else missing,
                "the reference",
            )
            check_categorical(cuts, categorical_features, list(cuts.levels), names, "the reference")
            by_type = getattr(reference, "_categorical_by_type", list(cuts.levels))
            table = features.table(cuts.levels, cuts.missing)
        self.device = device
        self._cuts: Cuts = cuts
        self._categorical_by_type: list[int] = by_type  # what "from_dtype" means for these rows
        self._bins: Bins | DeviceArray = binner.assign(table, cuts)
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

    def _table(self) -> AnyTable:
        kind = Table if self.device == "cpu" else DeviceTable
        return kind(self._bins.T, self._rows, cuts=self._cuts)

    def _training_bins(self, rows: Indices | None) -> Bins:
        """Return the host's bins of some of these rows, or of all, next to each other."""
        if self._rows is not None:
            rows = self._rows if rows is None else self._rows[rows]
        return self._bins if rows is None else self._bins.take(rows, axis=1)


def _is_whole_slice(key: Any) -> bool:
    return isinstance(key, slice) and key == slice(None)


def _find_cuts(
    features: Features,
    categorical: list[int],
    weights: Floats | None,
    max_bin: int,
    missing: float,
    binner: Binner,
) -> tuple[Cuts, AnyTable]:
    """Return the cuts, and the table of all rows to bin by them."""
    rows = None if weights is None else np.flatnonzero(weights)
    n_rows = features.shape[0] if rows is None else len(rows)
    integers = Weights.of(None if weights is None else weights[rows], n_rows).integers
    levels = features.find_levels(categorical, rows, integers, max_bin, missing)
    table = features.table(levels, missing)
    if rows is None:
        return binner.find_cuts(table, None, max_bin, missing, levels)
    return binner.find_cuts(table.take(rows), integers, max_bin, missing, levels)[0], table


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
        if not same_value(float(value), own):
            raise ValueError(
                f"{name}={value!r} differs from {name}={own!r} of {owner}. Set the two alike; "
                "a Dataset built with reference= takes both from its reference."
            )


def check_categorical(
    cuts: Cuts, choice: Any, by_type: list[int], names: Names, owner: str
) -> None:
    """Raise unless `choice`, a `categorical_features` parameter, agrees with existing cuts."""
    if choose_categorical(choice, by_type, cuts.n_features, names) != list(cuts.levels):
        own = [names[feature] if names else feature for feature in cuts.levels]
        raise ValueError(
            f"categorical_features={choice!r} differs from categorical_features={own!r} of "
            f"{owner}. Set the two alike; a Dataset built with reference= takes its reference's."
        )


def read_features(X: Any, cuts: Cuts, names: Names, owner: str, name: str = "X") -> AnyTable:
    """Check raw or binned rows against a model's columns and cuts, and return a view of them."""
    if not isinstance(X, Dataset):
        features = Features(X, name, bool(cuts.levels))
        check_names(features.names, names, owner, name)
        check_width(features.shape[1], cuts.n_features, owner, name)
        return features.table(cuts.levels, cuts.missing)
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


def as_values(table: AnyTable) -> Floats:
    """Return a copy of a table, with NaN if missing, codes for levels and edges for bins."""
    columns = np.empty(table.shape[::-1])
    read_columns(host_table(table), 0, columns)
    return columns.T


def with_level_names(values: Floats, cuts: Cuts) -> NDArray[np.object_]:
    """Return a copy of `as_values`, with levels in place of their codes."""
    shown = values.astype(object)
    for feature, levels in cuts.levels.items():
        present = ~np.isnan(values[:, feature])
        codes = values[present, feature].astype(np.intp)
        shown[present, feature] = np.array(levels.by_code(), object)[codes]
    return shown
