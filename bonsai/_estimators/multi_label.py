"""Reading a target that gives each row several labels: a matrix of zeros and ones."""

from collections.abc import Mapping
from typing import Any, TypedDict

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from bonsai._data import limits
from bonsai._data.checks import check_length, check_unmasked
from bonsai._data.rows import Rows
from bonsai._estimators.parameters import Parameters
from bonsai._estimators.tasks import Task
from bonsai._objectives.custom_classes import with_function
from bonsai._objectives.multi_label import MultiLabel, label_totals
from bonsai._runtime.aliases import Floats
from bonsai._runtime.communicator import ALONE, Communicator
from bonsai._runtime.devices import on_host

_LEAST_BALANCED_ROWS = 10  # one of fewer would outweigh all else in the loss that is watched
_ONE_MODEL_EACH = "For several targets of other classes, use sklearn's MultiOutputClassifier."


class Indicator(TypedDict):
    """What a model remembers of its label matrix. Pickles and files hold it, so it is plain."""

    dtype: str  # of the predictions, without a byte order
    names: list[str] | None  # those of a frame's columns


def is_label_matrix(y: Any) -> bool:
    """Return whether y has several columns. One column holds classes."""
    if issparse(y):
        return True
    try:
        shape = y.shape if hasattr(y, "shape") else np.asarray(on_host(y, "y")).shape
    except ValueError:  # which reading it as classes reports
        return False
    return len(shape) == 2 and shape[1] > 1


class MultiLabelTask(Task):
    """No row has one class, so `classes` is None. `known` is from the fit that this continues."""

    def __init__(
        self,
        params: Parameters,
        y: Any,
        n_rows: int,
        sample_weight: Floats | None,
        known: Indicator | None,
        communicator: Communicator = ALONE,
    ) -> None:
        self.targets, found = _read(y, n_rows, "y")
        dtype = np.result_type(*communicator.gather(found["dtype"])).str[1:]
        self.indicator = known or Indicator(dtype=dtype, names=found["names"])
        self._check_names(found, "y")
        rows = Rows(targets=self.targets, weight=sample_weight, communicator=communicator)
        plain = MultiLabel(self._weigh_labels(params["class_weight"], rows))
        self.objective = with_function(params["objective"], plain)

    def attributes(self) -> dict[str, Any]:
        return {"classes_": np.arange(len(self.targets)), "_indicator": self.indicator}

    def encode(self, y: Any, n_rows: int, name: str) -> Floats:
        targets, found = _read(y, n_rows, name)
        if len(targets) != len(self.targets):
            raise ValueError(f"{name} has {len(targets)} labels, but y has {len(self.targets)}.")
        self._check_names(found, name)
        return targets

    def _check_names(self, found: Indicator, name: str) -> None:
        given, expected = found["names"], self.indicator["names"]
        if given and expected and given != expected:
            raise ValueError(
                f"The columns of {name} must be the model's labels in their order, "
                f"{expected[:10]}; got {given[:10]}."
            )

    def _weigh_labels(self, class_weight: Any, rows: Rows) -> list[float]:
        """Return the weight of each label's ones."""
        if isinstance(class_weight, str):
            totals = label_totals(rows.of_positive_weight()).tolist()
            return [own[0] / own[1] if min(own) >= _LEAST_BALANCED_ROWS else 1.0 for own in totals]
        weights = self.by_position(class_weight) or {}
        return [float(weights.get(label, 1)) for label in range(len(self.targets))]

    def by_position(self, class_weight: Any) -> Any:
        """Return `class_weight` with positions in place of any names."""
        if not isinstance(class_weight, Mapping):
            return class_weight
        positions, names = range(len(self.targets)), self.indicator["names"] or []
        places = dict(zip([*positions, *names], [*positions, *positions], strict=False))
        if unknown := [key for key in class_weight if key not in places]:
            raise ValueError(
                "With several labels, the keys of 'class_weight' are columns of y, by position or "
                f"by name, and {unknown[0]!r} is none of {list(places)[-len(positions) :][:10]}."
            )
        return {places[key]: weight for key, weight in class_weight.items()}


def _read(y: Any, n_rows: int, name: str) -> tuple[Floats, Indicator]:
    """Return the targets, of shape (n_labels, n_rows), and what they were given as."""
    check_unmasked(y, name)
    if issparse(y):
        limits.check_scores_fit(y.shape[0], y.shape[-1])
    try:
        matrix = y.toarray() if issparse(y) else np.asarray(on_host(y, name))
    except ValueError as error:
        raise ValueError(f"{name} should be a matrix of zeros and ones: {error}") from error
    if matrix.ndim != 2 or matrix.shape[1] < 2:
        raise ValueError(
            f"{name} should have a column for each of several labels, but has shape {matrix.shape}."
        )
    check_length(matrix, n_rows, name)
    targets = np.ascontiguousarray(_ones(matrix, name).T, np.float64)
    dtype = matrix.dtype if matrix.dtype.kind in "biuf" else np.dtype(np.int64)
    return targets, Indicator(dtype=dtype.str[1:], names=_column_names(y))


def _ones(matrix: NDArray[Any], name: str) -> NDArray[np.bool_]:
    if matrix.dtype.kind == "O":  # pandas' NA is neither equal nor unequal
        is_known = np.frompyfunc(lambda v: isinstance(v, int | float | np.number | np.bool_), 1, 1)
        values = np.where(is_known(matrix).astype(bool), matrix, np.nan).astype(np.float64)
    else:
        values = matrix if matrix.dtype.kind in "biuf" else np.full(matrix.shape, np.nan)
    ones = values == 1
    if (is_other := ~ones & (values != 0)).any():
        row, column = np.unravel_index(is_other.argmax(), matrix.shape)
        raise ValueError(
            f"{name} has {matrix.shape[1]} columns, so it is multi-label and must hold only 0 and "
            f"1, but column {column} holds {matrix[row].tolist()[column]!r} in row {row}. "
            + _ONE_MODEL_EACH
        )
    return ones


def _column_names(y: Any) -> list[str] | None:
    labels = list(y.column_names if hasattr(type(y), "column_names") else getattr(y, "columns", ()))
    return list(map(str, labels)) if any(isinstance(label, str) for label in labels) else None


def check_indicator(stored: Any, classes: NDArray[Any]) -> Indicator:
    """Return the record that a file holds, if it suits the file's classes."""
    dtype, names, n_labels = stored["dtype"], stored["names"], len(classes)
    if not (dtype[0] in "biuf" and dtype[1:].isdecimal() and np.dtype(dtype).itemsize):
        raise ValueError("its labels have an impossible type")
    has_names = isinstance(names, list) and all(isinstance(name, str) for name in names)
    if names is not None and not (has_names and len(names) == n_labels):
        raise ValueError("its labels' names do not match its outputs")
    if n_labels < 2 or classes.tolist() != list(range(n_labels)):
        raise ValueError("its classes do not number its labels")
    return Indicator(dtype=dtype, names=names)
