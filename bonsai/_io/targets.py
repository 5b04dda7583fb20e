"""Targets, weights and queries, and which task a target calls for."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from bonsai._data.values import Kind
from bonsai._io import columns
from bonsai._io.sheet import Column, Sheet, any_true, is_text
from bonsai._runtime.aliases import Floats

REGRESSION, CLASSIFICATION = "regression", "classification"
RANKING, SURVIVAL = "ranking", "survival"
_MOST_CODED_CLASSES = 20


def read_targets(
    sheet: Sheet, indices: Sequence[int], task: str | None, categorical: Sequence[int]
) -> tuple[str, NDArray[Any]]:
    """Return the task, which is inferred if it is None, and y."""
    if task in (RANKING, SURVIVAL):
        return task, read_for(task, sheet, indices)
    if len(indices) > 1 and task == CLASSIFICATION:
        return task, read_labels(sheet, indices)
    if len(indices) > 1 or task == REGRESSION:
        return REGRESSION, read_numbers(sheet, indices)
    (index,) = indices
    if index in categorical:
        values = columns.as_categories(sheet, index, is_literal=True)
    else:
        values = columns.as_detected(sheet, index)
    if pa.types.is_dictionary(values.type):
        values, task = values.cast(values.type.value_type), CLASSIFICATION
    if pa.types.is_temporal(values.type):
        raise ValueError(f"{sheet.title(index)} holds dates or times, which cannot be a target.")
    if any_true(is_missing := values.is_null(nan_is_null=True)):
        remedy = "; if such a word is a class, give --categorical with the target" * is_text(values)
        raise sheet.fault(
            index, is_missing, f"leaves its row without a target. Delete the row{remedy}."
        )
    if is_text(values) or pa.types.is_boolean(values.type):
        return CLASSIFICATION, np.asarray(values)
    numbers = _finite(sheet, index, values)
    labels = np.asarray(columns.as_labels(sheet, index, values))
    # Integers above 2^53 differ as labels where they do not as floats.
    task = task or infer_task(labels if labels.dtype.kind in "iu" else numbers, sheet.title(index))
    if task == REGRESSION:
        return task, numbers
    if labels.dtype.kind == "f" and (is_fraction := labels != np.floor(labels)).any():
        raise sheet.fault(index, pa.array(is_fraction), "is not a class. Give --task regression.")
    return task, labels


def read_for(task: str, sheet: Sheet, indices: Sequence[int]) -> Floats:
    """Return the y of a task that has no classes."""
    if task == RANKING and len(indices) != 1:
        raise ValueError("Ranking takes one --target.")
    if task == SURVIVAL and len(indices) != 2:
        raise ValueError("Survival takes two targets: give --target EVENT --target TIME.")
    y = read_numbers(sheet, indices)
    if task == SURVIVAL and (is_bad := ~np.isin(y[:, 0], (0, 1))).any():
        problem = (
            "is not 0 or 1, for whether the event was seen. Give --target EVENT --target TIME."
        )
        raise sheet.fault(indices[0], pa.array(is_bad), problem)
    if task in (RANKING, SURVIVAL) and (is_bad := y.reshape(len(y), -1)[:, -1] < 0).any():
        what = "grade of relevance" if task == RANKING else "time"
        raise sheet.fault(indices[-1], pa.array(is_bad), f"is negative, so it is no {what}.")
    return y


def read_queries(sheet: Sheet, index: int) -> NDArray[Any]:
    """Return a number for each row's query."""
    ids = columns.as_categories(sheet, index, is_literal=True)
    ids = ids.cast(ids.type.value_type)
    if any_true(is_missing := ids.is_null(nan_is_null=True)):
        raise sheet.fault(index, is_missing, "leaves its row without a query. Delete the row.")
    return np.asarray(pc.index_in(ids, ids.unique()))


def infer_task(y: NDArray[Any], title: str) -> str:
    if (y != np.floor(y)).any():
        return REGRESSION
    n_distinct = len(np.unique(y))
    if n_distinct == 2:
        return CLASSIFICATION
    if 2 < n_distinct <= min(_MOST_CODED_CLASSES, len(y) // 2):
        raise ValueError(
            f"{title} holds {n_distinct} different whole numbers, which may be classes or amounts. "
            "Give --task classification or --task regression."
        )
    return REGRESSION


def read_numbers(sheet: Sheet, indices: Sequence[int]) -> Floats:
    """Return one column, or a matrix of several, with a finite number in each cell."""
    read = [_finite(sheet, i, columns.as_quantities(sheet, i, Kind.NUMBER)) for i in indices]
    return read[0] if len(read) == 1 else np.column_stack(read)


def read_labels(sheet: Sheet, indices: Sequence[int]) -> NDArray[np.int64]:
    """Return a matrix of zeros and ones, from those numbers or from true and false."""
    read = []
    for index in indices:
        values = columns.as_quantities(sheet, index, Kind.NUMBER).cast(pa.float64(), safe=False)
        if any_true(is_other := pc.invert(pc.is_in(values, pa.array([0.0, -0.0, 1.0])))):
            problem = "is neither 0 nor 1. In a classification, several targets are labels."
            raise sheet.fault(index, is_other, problem)
        read.append(np.asarray(values))
    return np.column_stack(read).astype(np.int64)


def read_weights(sheet: Sheet, indices: Sequence[int]) -> Floats | None:
    if not indices:
        return None
    weights = read_numbers(sheet, indices)
    if (weights < 0).any():
        raise sheet.fault(indices[0], pa.array(weights < 0), "is negative, so it is no weight.")
    return weights


def _finite(sheet: Sheet, index: int, values: Column) -> Floats:
    numbers = values.cast(pa.float64(), safe=False)
    if any_true(is_bad := pc.invert(pc.is_finite(numbers)).fill_null(True)):
        raise sheet.fault(index, is_bad, "is not a finite number. Correct it or delete the row.")
    return np.asarray(numbers)
