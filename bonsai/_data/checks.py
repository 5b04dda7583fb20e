"""Checks of the arrays that users pass. Each error names the argument."""

import inspect
import sys
import warnings
from contextvars import ContextVar
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import check_array

from bonsai._runtime.aliases import Floats
from bonsai._runtime.communicator import ALONE, Communicator
from bonsai._runtime.devices import on_host

# The most that a target, weight or offset may be. Up to here, training cannot overflow.
LARGEST = 1e100
_BLOCK_ROWS = 1 << 16

# Where a worker collects the warnings that its client is to give.
HELD_WARNINGS: ContextVar[list[str] | None] = ContextVar("HELD_WARNINGS", default=None)


def warn(message: str) -> None:
    """Warn, pointing at the first caller outside this package."""
    if (held := HELD_WARNINGS.get()) is not None:
        held.append(message)
        return
    level, frame = 1, inspect.currentframe()
    while frame is not None and frame.f_globals.get("__name__", "").startswith("bonsai."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, UserWarning, stacklevel=level)


def as_features(X: Any, name: str = "X") -> NDArray[np.floating]:
    """Return X as a float32 or float64 matrix, without a copy if it is one. Masked is missing."""
    if np.ma.is_masked(X):
        return np.where(X.mask, np.nan, as_features(X.data, name))
    if not (
        type(X) is np.ndarray
        and X.ndim == 2
        and X.size
        and X.dtype.char in "fd"
        and X.dtype.isnative
    ):
        X = _converted(X, name)
    return X if X.flags.aligned else X.copy()


def _converted(X: Any, name: str) -> NDArray[np.floating]:
    if isinstance(X, np.ndarray) and X.dtype.kind in "mM":
        raise TypeError(f"{name} must hold numbers, not {X.dtype}.")
    if isinstance(X, np.ndarray) and X.dtype == object and (pandas := sys.modules.get("pandas")):
        X = np.where(pandas.isna(X), np.nan, X)
    try:
        return check_array(
            X, dtype=[np.float64, np.float32], ensure_all_finite=False, input_name=name
        )
    except (ValueError, OverflowError) as error:
        has_text = "string" in str(error)
        if has_text and np.array(X, object).ndim == 1:
            raise ValueError(
                f"{name} must have rows and columns, but it has one dimension. For one row of a "
                "frame pass frame.iloc[[row]], and for one column frame[[column]]."
            ) from error
        remedy = ". List text columns in categorical_features." if has_text else ""
        raise ValueError(f"{name} is not a table of numbers: {error}{remedy}") from error
    except TypeError as error:
        raise TypeError(f"{name} is not a table of numbers: {error}") from error


def check_matrix_shape(shape: tuple[int, ...], name: str) -> None:
    if len(shape) != 2 or 0 in shape:
        raise ValueError(f"{name} must have at least 1 row and 1 column; its shape is {shape}.")


def check_width(n_features: int, expected: int, owner: str, name: str = "X") -> None:
    if n_features != expected:
        raise ValueError(
            f"{name} has {n_features} features, but {owner} is expecting {expected} features "
            "as input."
        )


def check_has_target(y: Any, owner: str) -> None:
    if y is None:
        raise ValueError(f"{owner} requires y to be passed, but the target y is None.")


def check_length(values: NDArray[Any], n_rows: int, name: str) -> None:
    if len(values) != n_rows:
        raise ValueError(
            f"Found input variables with inconsistent numbers of samples: {name} has "
            f"{len(values)} rows, and the features have {n_rows}."
        )


def check_unmasked(values: Any, name: str) -> None:
    """numpy drops a mask silently, and what lies under it would be taken for data."""
    if np.ma.is_masked(values):
        raise ValueError(f"Input {name} contains masked values.")


def as_row_values(values: Any, n_rows: int, name: str, max_ndim: int = 1) -> Floats:
    """Return finite numbers, one or one row of them for each row of the features."""
    return _read_row_values(values, n_rows, name, max_ndim)[0]


def _read_row_values(
    values: Any, n_rows: int, name: str, max_ndim: int
) -> tuple[Floats, float, float]:
    """Also return the lowest and the highest."""
    check_unmasked(values, name)
    values = on_host(values, name)
    try:
        values = np.asarray(values)
        if values.dtype.kind in "mM":
            raise ValueError(f"got {values.dtype}")
        if values.dtype.kind == "c":
            raise ValueError("Complex data not supported")
        array = np.require(values, np.float64, "A")
    except (TypeError, ValueError, OverflowError) as error:
        raise ValueError(f"{name} must hold real numbers: {error}") from error
    if not 1 <= array.ndim <= max_ndim or not array.size:
        shapes = "(n_rows,)" if max_ndim == 1 else "(n_rows,) or (n_rows, n_columns)"
        raise ValueError(f"{name} must have shape {shapes}, not {array.shape}.")
    check_length(array, n_rows, name)
    narrowest = values if values.dtype.kind == "f" else array
    low, high = _extremes(narrowest)
    size = max(high, -low)
    if np.isnan(size):
        raise ValueError(f"Input {name} contains NaN.")
    if size > LARGEST:
        raise ValueError(f"Input {name} contains infinity or a value beyond {LARGEST:g} in size.")
    return array, low, high


def _extremes(values: NDArray[np.floating]) -> tuple[float, float]:
    """Take a long array in blocks, so that the second pass finds each in the cache."""
    if len(values) <= _BLOCK_ROWS:
        return float(values.min()), float(values.max())
    blocks = (values[first : first + _BLOCK_ROWS] for first in range(0, len(values), _BLOCK_ROWS))
    ends = np.array([(block.min(), block.max()) for block in blocks])
    return float(ends.min()), float(ends.max())


def as_weights(
    weights: Any, n_rows: int, name: str, communicator: Communicator = ALONE
) -> Floats | None:
    """Return weights that are finite, not negative and not all zero."""
    if weights is None:
        return None
    if np.isscalar(weights):
        weights = np.full(n_rows, weights)
    array, low, high = _read_row_values(weights, n_rows, name, 1)
    if low < 0:
        raise ValueError(f"{name} must not be negative, but holds {low}.")
    if not communicator.any(high > 0):
        raise ValueError(f"{name} is zero for every row: at least one weight must be above zero.")
    return array


def as_offsets(offset: Any, n_rows: int, n_outputs: int, name: str) -> Floats | None:
    """Return offsets of shape (n_rows, n_outputs); one number or column serves them all."""
    if offset is None:
        return None
    if np.isscalar(offset):
        offset = np.full(n_rows, offset)
    array = as_row_values(offset, n_rows, name, max_ndim=2).reshape(n_rows, -1)
    if array.shape[1] not in (1, n_outputs):
        raise ValueError(
            f"{name} has {array.shape[1]} columns, but the model has {n_outputs} output(s)."
        )
    return np.broadcast_to(array, (n_rows, n_outputs))
