"""Telling Dask's collections from other data, and reading their partitions."""

import sys
from typing import Any

import dask.array
import numpy as np
from scipy import sparse


def is_frame(values: Any) -> bool:
    """Return whether this is a Dask DataFrame or Series. Neither needs to be importable."""
    frames = sys.modules.get("dask.dataframe")
    return frames is not None and isinstance(values, frames.DataFrame | frames.Series)


def is_collection(values: Any) -> bool:
    return isinstance(values, dask.array.Array) or is_frame(values)


def by_rows(values: Any, name: str) -> Any:
    """Return a collection whose partitions are whole rows."""
    if not is_collection(values):
        raise TypeError(
            f"{name} must be a Dask array, DataFrame or Series, not {type(values).__name__}. "
            "Wrap it with dask.array.from_array or dask.dataframe.from_pandas; for data that fit "
            "on one machine, BonsaiRegressor and BonsaiClassifier give the same model."
        )
    if values.ndim not in ((2,) if name in ("X", "X_val") else (1, 2)):
        raise ValueError(f"{name} cannot be a Dask collection of {values.ndim} dimension(s).")
    if is_frame(values) or values.ndim == 1 or values.numblocks[1] == 1:
        return values
    return values.rechunk({1: -1})


def known_lengths(values: Any) -> list[int] | None:
    """Return the rows of each partition, if the collection says."""
    if is_frame(values) or np.isnan(values.shape[0]):
        return None
    return list(values.chunks[0])


def length(partition: Any) -> int:
    return int(partition.shape[0])


def cut(partition: Any, start: int, end: int) -> Any:
    if sparse.issparse(partition):
        partition = partition.tocsr()
    return getattr(partition, "iloc", partition)[start:end]


def join(partitions: list[Any]) -> Any:
    """Lay partitions end to end, as computing their collection would."""
    if len(partitions) == 1:
        return partitions[0]
    if hasattr(partitions[0], "iloc"):
        from dask.dataframe.dispatch import concat

        return concat(partitions, uniform=True, ignore_index=True, ignore_order=True)
    if sparse.issparse(partitions[0]):
        return sparse.vstack(partitions, format="csr")
    masked = any(map(np.ma.isMaskedArray, partitions))
    return (np.ma.concatenate if masked else np.concatenate)(partitions)
