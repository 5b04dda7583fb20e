"""Features binned once, for many fits."""

import copy
import functools
import math
import os
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import issparse

from bonsai._data import limits, rules
from bonsai._data.batch_binning import BatchedTable
from bonsai._data.batch_bins import BatchBins
from bonsai._data.binned import BinnedMatrix, bin_source
from bonsai._data.binning import Binning, learn_binning
from bonsai._data.checks import as_weights, check_width
from bonsai._data.choices import choose_categorical, choose_offset_column, reads_by_column
from bonsai._data.labels import Labels, check_labels
from bonsai._data.schema import Schema, same_number
from bonsai._data.sources import Placement
from bonsai._data.sources.columns import Coded
from bonsai._data.sources.raw import RawTable
from bonsai._data.sources.streams import Passes, as_batches
from bonsai._data.weights import Weights
from bonsai._runtime import disk
from bonsai._runtime.aliases import Floats
from bonsai._runtime.devices import gpu_index
from bonsai._runtime.threads import resolve_threads

DEFAULT_MAX_BIN = 255
_RULES = {
    "max_bin": rules.MAX_BIN,
    "missing": rules.MISSING,
    "categorical_features": rules.CATEGORICAL_FEATURES,
    "offset_column": rules.OFFSET_COLUMN,
    "encode_categories": rules.FLAG,
    "encode_dates": rules.FLAG,
}


class Contents(NamedTuple):
    """What a Dataset holds. `categorical_by_type` is what "from_dtype" means for its rows.

    `coded` has each row's category in the columns that every fit encodes from its own targets.
    """

    schema: Schema
    matrix: BinnedMatrix
    offsets: Floats | None
    coded: Mapping[int, Coded]
    categorical_by_type: list[int]
    was_sparse: bool


class Dataset:
    """Features binned once. Pass it as `X` to `fit`, to the predict methods or to a search.

    ``dataset[rows]`` is a view that copies no bins. A Dataset pickles so that joblib's workers can
    receive it; that is not a storage format. One on a GPU does not pickle.

    Parameters
    ----------
    X : array, GPU array, frame, Arrow table or sparse matrix of shape (n_rows, n_features)
        The rows to bin, in any form that an estimator's `fit` takes.
    sample_weight : array-like of shape (n_rows,), optional
        Shapes the cuts and the categories, and nothing else: pass them to `fit` as well.
    reference : Dataset or fitted estimator, optional
        Use its cuts, categories, `max_bin` and `missing`. A model predicts only from a
        Dataset with its cuts.
    max_bin : int, default=255
        The most bins of a feature, the missing bin included. It must equal the estimator's.
    missing : float, default=nan
        A further value that means missing. It must equal the estimator's.
    categorical_features : "from_dtype", list or None, default="from_dtype"
        Text and category columns; or names, indices or a mask. It must choose the same columns as
        the estimator's.
    offset_column : str, int or None, default=None
        A column whose values are kept as offsets, and not binned. It must equal the estimator's.
    encode_categories, encode_dates : bool, default=True
        As in the estimators. Where one is False there, it must be False here too.
    device : str, default="cpu"
        With "cuda" or "cuda:N", the bins stay on that GPU for every fit and prediction there.
    n_jobs : int or None, default=None
        The threads to bin with, as in the estimators.

    Attributes
    ----------
    shape : tuple
        (n_rows, n_features).
    ndim : int
        Always 2.
    device : str
        Where the bins lie.
    """

    __module__ = "bonsai"
    _contents: Contents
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
        offset_column: int | str | None = None,
        encode_categories: bool = True,
        encode_dates: bool = True,
        device: str = "cpu",
        n_jobs: int | None = None,
    ) -> None:
        params, reference_binning = _checked(locals())
        if isinstance(X, Dataset):
            raise TypeError("X is already a Dataset. To bin it differently, pass the raw rows.")
        table = RawTable(X, "X", _reads_by_column(params, reference_binning))
        n_rows, n_columns = table.shape
        limits.check_shape(n_rows, n_columns)
        if device == "cpu" and not table.is_sparse:
            limits.check_bins_fit(n_rows, n_columns)
        weight = as_weights(sample_weight, n_rows, "sample_weight")
        rows = None if weight is None else np.flatnonzero(weight)
        weights = Weights.of_positive(weight, n_rows)
        placement = Placement(gpu_index(device), resolve_threads(n_jobs, n_rows * n_columns))
        if reference_binning is None:
            by_type = table.categorical_by_type(params)
            outline = table.outline(params, by_type)
            (schema, mapper), source = learn_binning(
                table, outline, params, rows, weights, placement
            )
        else:
            by_type = _check_reference(table, params, reference, reference_binning)
            schema, mapper = reference_binning
            schema = table.recall_categories(schema, rows, weights, mapper.max_bin)
            schema, source = replace(schema, labels=table.labels), table.source(schema)
        self.device = device
        matrix = bin_source(source, mapper, placement)
        coded = {column: own.detached() for column, own in table.coded(schema).items()}
        self._contents = Contents(
            schema, matrix, table.offsets(schema), coded, by_type, table.is_sparse
        )

    @classmethod
    def from_batches(
        cls,
        batches: Any,
        *,
        folder: str | os.PathLike[str] | None = None,
        sample_weight: Any = None,
        reference: Any = None,
        max_bin: int = DEFAULT_MAX_BIN,
        missing: float = math.nan,
        categorical_features: Any = "from_dtype",
        offset_column: int | str | None = None,
        encode_categories: bool = True,
        encode_dates: bool = True,
        device: str = "cpu",
        n_jobs: int | None = None,
    ) -> Self:
        """Return the Dataset of a table that is read a batch at a time, up to four times over.

        It is the Dataset of the whole table, however that is cut.

        Parameters
        ----------
        batches : callable, or a source that can be read more than once
            A function that returns a fresh iterator of anything that `X` may be, or an Arrow
            stream. Or a pyarrow Dataset or Scanner, a polars LazyFrame or a DuckDB relation.
        folder : str or path, optional
            Keep the bins there, and the copies that a fit makes of them, in place of memory. The
            files have no names, and go when they are no longer needed.
        sample_weight : array-like of shape (n_rows,), optional
            As in `Dataset`, for the rows of all batches.
        reference, max_bin, missing, categorical_features, offset_column : optional
            As in `Dataset`.
        encode_categories, encode_dates, device, n_jobs : optional
            As in `Dataset`.

        Raises
        ------
        ValueError
            If the batches differ in their columns, or change from one reading to the next.
        OSError
            If the folder cannot hold the bins.
        """
        params, binning = _checked(locals())
        passes = Passes(as_batches(batches), _reads_by_column(params, binning))
        gpu, kept_in = gpu_index(device), _checked_folder(folder, device)
        table = BatchedTable(passes, params, sample_weight)
        survey, (n_rows, n_columns) = table.survey, table.survey.shape
        if table.is_sparse and kept_in is not None:
            raise ValueError(
                "folder cannot be used with sparse batches: their bins take memory only for the "
                "stored entries, and are trained on there."
            )
        if gpu is None and kept_in is None and not table.is_sparse:
            limits.check_bins_fit(n_rows, n_columns)
        placement = Placement(gpu, resolve_threads(n_jobs, n_rows * n_columns), None, kept_in)
        if binning is None:
            by_type = survey.categorical_by_type(params)
            binning = table.learn(survey.outline(params, by_type), placement)
        else:
            by_type = _check_reference(survey, params, reference, binning)
            binning = binning._replace(schema=table.recall(binning.schema, binning.mapper.max_bin))
        bins = BatchBins(binning, n_rows, table.is_sparse, placement)
        passes.read(bins.add)
        dataset, schema = cls.__new__(cls), replace(binning.schema, labels=survey.labels)
        dataset.device, coded = device, bins.coded(survey)
        dataset._contents = Contents(
            schema, bins.matrix(), bins.offsets, coded, by_type, table.is_sparse
        )
        return dataset

    @property
    def shape(self) -> tuple[int, int]:
        return len(self), self._contents.schema.n_columns

    def __len__(self) -> int:
        return self._contents.matrix.shape[0]

    def __getitem__(self, key: Any) -> Self:
        """Return a view of the rows given by a slice, indices or a mask."""
        if isinstance(key, tuple):
            if len(key) != 2 or not (key[1] is Ellipsis or _is_whole_slice(key[1])):
                raise IndexError("A Dataset is indexed by rows alone; it cannot select columns.")
            key = key[0]
        rows = np.arange(len(self))[key]
        if np.ndim(rows) != 1:
            raise IndexError("Index a Dataset with a slice, a list of rows or a mask.")
        view = copy.copy(self)
        _, matrix, offsets, coded, *_ = self._contents
        view._contents = self._contents._replace(
            matrix=matrix.take(rows.copy()),
            offsets=None if offsets is None else offsets[rows],
            coded={column: own.take(rows) for column, own in coded.items()},
        )
        return view

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise TypeError("A Dataset holds bins, not values: only bonsai's estimators can read it.")

    def __repr__(self) -> str:
        return "Dataset({:,} rows, {:,} features)".format(*self.shape)


def _checked(given: Mapping[str, Any]) -> tuple[dict[str, Any], Binning | None]:
    """Return the parameters that shape the bins, and the binning of any reference."""
    rules.DEVICE.check("device", given["device"])
    rules.N_JOBS.check("n_jobs", given["n_jobs"])
    for name, rule in _RULES.items():
        rule.check(name, given[name])
    params, reference = {name: given[name] for name in _RULES}, given["reference"]
    params["categorical_features"] = rules.unwrapped(params["categorical_features"])
    if reference is None:
        return params, None
    return params, binning_of(getattr(reference, "model_", reference)).without_encodings()


def _checked_folder(folder: Any, device: str) -> str | None:
    if folder is None:
        return None
    if device != "cpu":
        raise ValueError(f"folder cannot be used with device={device!r}, which holds the bins.")
    path = os.path.abspath(folder)
    disk.empty((1,), np.uint8, path)  # before the batches are read
    return str(path)


def _reads_by_column(params: Mapping[str, Any], reference: Binning | None) -> bool:
    return not reference.schema.is_plain if reference else reads_by_column(params)


def _check_reference(
    table: RawTable, params: Mapping[str, Any], reference: Any, binning: Binning
) -> list[int]:
    """Return what "from_dtype" means for a table that is binned like a reference."""
    schema, by_type = binning.schema, list(binning.schema.categories)
    check_columns(table.labels, table.shape[1], schema, "the reference")
    own = dict(params)
    if own["max_bin"] == DEFAULT_MAX_BIN:
        own["max_bin"] = binning.mapper.max_bin
    if math.isnan(own["missing"]):
        own["missing"] = schema.missing
    if own["offset_column"] is None:
        own["offset_column"] = schema.offset_column
    check_binning(binning, own, by_type, "the reference")
    return reference._contents.categorical_by_type if isinstance(reference, Dataset) else by_type


def _is_whole_slice(key: Any) -> bool:
    return isinstance(key, slice) and key == slice(None)


def contents_of(dataset: Dataset) -> Contents:
    return dataset._contents


def without_offsets(dataset: Dataset) -> Dataset:
    """Return a view whose offset column, if it has one, holds zeros."""
    view, contents = copy.copy(dataset), dataset._contents
    if contents.offsets is not None:
        view._contents = contents._replace(offsets=np.zeros(len(dataset)))
    return view


def is_sparse(X: Any) -> bool:
    """Return whether X is a sparse matrix, or a Dataset of one."""
    return X._contents.was_sparse if isinstance(X, Dataset) else bool(issparse(X))


@functools.singledispatch
def binning_of(reference: Any) -> Binning:
    """Return how a Dataset or a model bins its columns. `Model` registers itself."""
    if not isinstance(reference, Dataset):
        raise ValueError(
            "The 'reference' parameter must be a Dataset or a fitted bonsai estimator; "
            f"got {reference!r}. For a drop-in estimator, pass its estimator_."
        )
    return Binning(reference._contents.schema, reference._contents.matrix.mapper)


def check_binning(
    binning: Binning, params: Mapping[str, Any], by_type: list[int], owner: str
) -> None:
    """Raise unless an existing binning is what the parameters that make one ask for."""
    schema, choice = binning.schema, params["categorical_features"]
    for name, own in [("max_bin", binning.mapper.max_bin), ("missing", schema.missing)]:
        if not same_number(float(params[name]), own):
            raise ValueError(
                f"{name}={params[name]!r} differs from {name}={own!r} of {owner}. Set the two "
                "alike; a Dataset built with reference= takes both from its reference."
            )
    for name, columns in [("encode_categories", schema.encoded), ("encode_dates", schema.calendar)]:
        if columns and not params[name]:
            raise ValueError(
                f"{name}=False differs from {name}=True of {owner}. Set the two alike."
            )
    names = schema.names
    if (
        choose_offset_column(params["offset_column"], schema.n_columns, names)
        != schema.offset_column
    ):
        raise ValueError(
            f"offset_column={params['offset_column']!r} differs from "
            f"offset_column={schema.offset_column!r} of {owner}. Set the two alike."
        )
    if choose_categorical(choice, by_type, schema.n_columns, names) != list(schema.categories):
        listed = [names[column] if names else column for column in schema.categories]
        raise ValueError(
            f"categorical_features={choice!r} differs from categorical_features={listed!r} of "
            f"{owner}. Set the two alike; a Dataset built with reference= takes its reference's."
        )


def check_columns(
    labels: Labels, n_columns: int, schema: Schema, owner: str, name: str = "X"
) -> None:
    check_labels(labels, schema.labels, owner, name, is_complete=schema.is_complete)
    check_width(n_columns, schema.n_columns, owner, name)
