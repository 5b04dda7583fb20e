"""Which columns the `categorical_features` and `offset_column` parameters choose."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from bonsai._data import rules


def reads_by_column(params: Mapping[str, Any]) -> bool:
    return lists_columns(params["categorical_features"]) or params["offset_column"] is not None


def choose_offset_column(choice: Any, n_columns: int, names: Sequence[str] | None) -> int | None:
    return None if choice is None else rules.find_column(choice, n_columns, names, "offset_column")


def lists_columns(categorical_features: Any) -> bool:
    return rules.is_sequence(categorical_features) and len(categorical_features) > 0


def choose_categorical(
    choice: Any, by_type: list[int], n_columns: int, names: Sequence[str] | None
) -> list[int]:
    """Return the ascending columns that a valid `categorical_features` stands for."""
    if isinstance(choice, str):
        return by_type
    if not lists_columns(choice):
        return []
    if not all(isinstance(entry, bool | np.bool_) for entry in choice):
        parameter = "categorical_features"
        return sorted({rules.find_column(key, n_columns, names, parameter) for key in choice})
    if len(choice) != n_columns:
        raise ValueError(
            "A mask in the 'categorical_features' parameter must have an entry for each of the "
            f"{n_columns} features; got {len(choice)}."
        )
    return np.flatnonzero(choice).tolist()
