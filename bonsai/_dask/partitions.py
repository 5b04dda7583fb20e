"""Telling Dask's collections from other data, and reading their partitions."""

import functools
import itertools
import sys
from collections.abc import Iterable
from typing import Any

import dask.array
import numpy as np
from dask.base import collections_to_expr
from scipy import sparse

from bonsai._dask.row_order import check_one_order
from bonsai._estimators.arguments import VALIDATION
from bonsai._runtime.devices import as_device_array, on_host


def is_frame(values: Any) -> bool:
    """Return whether this is a Dask DataFrame or Series. Neither needs to be importable."""
    frames = sys.modules.get("dask.dataframe")
    return frames is not None and isinstance(values, frames.DataFrame | frames.Series)


def is_collection(values: Any) -> bool:
    return isinstance(values, dask.array.Array) or is_frame(values)


def has_rows(values: Any) -> bool:
    """Return whether an argument is neither absent nor one number for all rows."""
    return values is not None and not np.isscalar(values)


def in_step(given: dict[str, Any], in_memory: Iterable[str] = ()) -> dict[str, Any]:
    """Return the named collections in their final partitions, which are whole rows.

    Dask partitions a frame to suit the columns that are read, and a join or a shuffle then orders
    its rows by those partitions. Only frames that are optimised together keep their rows in step.
    Arguments that may not are refused, as are those `in_memory` beside rows in an unknown order.
    """
    collections = {name: _by_rows(values, name) for name, values in given.items()}
    frames = {name: values for name, values in collections.items() if is_frame(values)}
    if frames:
        plan = collections_to_expr(list(frames.values())).optimize()
        for name, own in zip(frames, plan.operands, strict=True):
            collections[name] = type(frames[name])(own)
    for is_validation in (False, True):
        names = [name for name in given if name.endswith(VALIDATION) == is_validation]
        # A column may draw on a shuffle that the others lack, as when it looks up group totals.
        for first, second in itertools.combinations([n for n in names if n in frames], 2):
            if second in names and _are_of_one_frame(frames[first], frames[second]):
                names.remove(second)
        check_one_order({name: collections[name] for name in names}, in_memory)
    return collections


def _are_of_one_frame(first: Any, second: Any) -> bool:
    from dask.dataframe.dask_expr._expr import are_co_aligned

    return bool(are_co_aligned(first.expr, second.expr))


def _by_rows(values: Any, name: str) -> Any:
    if not is_collection(values):
        raise TypeError(
            f"{name} must be a Dask array, DataFrame or Series, not {type(values).__name__}. "
            "Wrap it with dask.array.from_array or dask.dataframe.from_pandas; for data that fit "
            "on one machine, the ordinary estimators give the same model."
        )
    if values.ndim not in ((2,) if name in ("X", "X_val") else (1, 2)):
        raise ValueError(f"{name} cannot be a Dask collection of {values.ndim} dimension(s).")
    if is_frame(values) or values.ndim == 1 or values.numblocks[1] == 1:
        return values
    return values.rechunk({1: -1})


def as_delayed(values: Any) -> list[Any]:
    """Return the partitions of a collection from `in_step`.

    Optimising an array's graph would let go of its futures, and so of any persisted rows.
    """
    blocks = values.to_delayed(optimize_graph=False)
    return list(blocks if is_frame(values) else blocks.flat)


def known_lengths(values: Any) -> list[int] | None:
    """Return the rows of each partition, if the collection says."""
    if is_frame(values) or np.isnan(values.shape[0]):
        return None
    return list(values.chunks[0])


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
        return values.cat.rename_categories(values.cat.categories.astype(object))
    values = values.copy(deep=False)
    for position in np.flatnonzero(values.dtypes == "category"):
        values.isetitem(position, _with_object_categories(values.iloc[:, position]))
    return values
