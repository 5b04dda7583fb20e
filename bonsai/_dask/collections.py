"""Telling Dask's collections from other data, and bringing them into partitions of whole rows."""

import itertools
import sys
from collections.abc import Iterable
from typing import Any

import dask.array
import numpy as np
from dask.base import collections_to_expr

from bonsai._dask.row_order import check_one_order
from bonsai._estimators.arguments import VALIDATION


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
