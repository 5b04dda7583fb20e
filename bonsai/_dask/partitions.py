"""Measuring, cutting and joining computed partitions: arrays, frames and sparse matrices."""

import functools
import sys
from typing import Any

import numpy as np
from scipy import sparse

from bonsai._data.sources.batches import BatchSource
from bonsai._data.sources.device_batches import DeviceBatchSource
from bonsai._data.sources.frames import of_pandas_parts
from bonsai._runtime.devices import as_device_array, on_host


def length(partition: Any) -> int:
    return int(partition.shape[0])


def lengths(partitions: list[Any]) -> list[int]:
    return [length(partition) for partition in partitions]


def columns(partition: Any) -> str:
    """Describe a partition's columns: by their labels, or else by their number."""
    if hasattr(partition, "columns"):
        return str(partition.columns.tolist())
    return " x ".join(map(str, partition.shape[1:])) or "a vector"


def cut(partition: Any, start: int, end: int) -> Any:
    if sparse.issparse(partition):
        partition = partition.tocsr()
    return getattr(partition, "iloc", partition)[start:end]


def as_features(partitions: list[Any]) -> Any:
    """Return partitions as one X. They are joined only if they cannot be read where they lie."""
    if (pandas := sys.modules.get("pandas")) and isinstance(partitions[0], pandas.DataFrame):
        return of_pandas_parts(partitions, join)
    is_one = len(partitions) == 1
    if BatchSource.can_hold(partitions):
        is_plain = partitions[0].flags.aligned and partitions[0].dtype.kind == "f"
        return partitions[0] if is_one and is_plain else BatchSource(partitions)
    if not is_one and DeviceBatchSource.can_hold(partitions):
        return DeviceBatchSource(partitions)
    return join(partitions)


def as_quantities(partitions: list[Any]) -> Any:
    """Join targets, weights or offsets. A fit needs float64, so it is spared a copy in float32."""
    joined = join(partitions)
    return joined.astype(np.float64) if getattr(joined, "dtype", None) == np.float32 else joined


def join(partitions: list[Any]) -> Any:
    """Lay partitions end to end, as computing their collection would."""
    if len(partitions) == 1:
        return partitions[0]
    if hasattr(partitions[0], "iloc"):
        return _join_pandas(partitions)
    if any(map(sparse.issparse, partitions)):
        return sparse.vstack([sparse.csr_array(own) for own in partitions], format="csr")
    views = [as_device_array(own, "A partition") for own in partitions]
    if len({None if view is None else view.device for view in views}) > 1:
        partitions = [on_host(own, "A partition") for own in partitions]
    masked = any(map(np.ma.isMaskedArray, partitions))
    return (np.ma.concatenate if masked else np.concatenate)(partitions)


def _join_pandas(partitions: list[Any]) -> Any:
    from dask.dataframe.dispatch import concat

    types = [[own.dtype] if own.ndim == 1 else list(own.dtypes) for own in partitions]
    if all(own == types[0] for own in types):  # and then an ordered category stays so
        return sys.modules["pandas"].concat(partitions, ignore_index=True)
    join = functools.partial(concat, uniform=True, ignore_index=True, ignore_order=True)
    try:
        return join(partitions)
    except TypeError:  # categories of several types, as where a partition has none
        return join(list(map(_with_object_categories, partitions)))


def _with_object_categories(values: Any) -> Any:
    if values.ndim == 1:
        values = values.astype("category")
        return values.cat.rename_categories(values.cat.categories.astype(object))
    values = values.copy(deep=False)
    for position in np.flatnonzero(values.dtypes == "category"):
        values.isetitem(position, _with_object_categories(values.iloc[:, position]))
    return values
