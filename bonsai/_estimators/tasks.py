"""What differs between the kinds of estimator in reading y and weights."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.utils import column_or_1d

from bonsai._core import counting
from bonsai._data.checks import as_row_values, check_length, check_unmasked
from bonsai._data.rows import Rows
from bonsai._data.weights import Weights
from bonsai._estimators.hold_out import hold_out
from bonsai._estimators.parameters import Parameters
from bonsai._objectives.base import Objective
from bonsai._objectives.classification import log_loss
from bonsai._objectives.custom import regression_class
from bonsai._objectives.custom_classes import with_function
from bonsai._runtime.aliases import Floats
from bonsai._runtime.communicator import ALONE, Communicator
from bonsai._runtime.devices import on_host
from bonsai._runtime.threads import resolve_threads


class Task:
    """The targets of one fit.

    Attributes
    ----------
    targets : array of shape (n_targets, n_rows)
    objective : Objective
    classes : array or None
    """

    targets: Floats
    objective: Objective
    classes: NDArray[Any] | None = None

    def encode(self, y: Any, n_rows: int, name: str) -> Floats:
        """Check more targets of the same kind, and return them like `targets`."""
        raise NotImplementedError

    def weigh(self, targets: Floats, sample_weight: Floats | None) -> Floats | None:
        """Return the rows' whole weights."""
        return sample_weight

    def to_learn_from(self, rows: Rows) -> Rows:
        """Check the rows of positive weight, and return those that can teach anything."""
        return rows

    def check_can_judge(self, validation: Rows) -> None:
        pass

    def hold_out(self, rows: Rows, params: Parameters, key: int) -> tuple[Rows, Rows]:
        """Split into training and validation rows."""
        strata = None if self.classes is None else rows.targets[0]
        every_class = strata is not None and params["scoring"] is not None
        return hold_out(rows, params["validation_fraction"], key, strata, every_class=every_class)

    def attributes(self) -> dict[str, Any]:
        """Return the fitted attributes that come from y."""
        return {} if self.classes is None else {"classes_": self.classes, "_indicator": None}


class RegressionTask(Task):
    def __init__(self, params: Parameters, y: Any, n_rows: int) -> None:
        self.targets = self._read(y, n_rows, "y")
        self.objective = regression_class(params["objective"])(params, len(self.targets))
        self.objective.check_targets(self.targets, "y")

    def encode(self, y: Any, n_rows: int, name: str) -> Floats:
        targets = self._read(y, n_rows, name)
        if len(targets) != len(self.targets):
            raise ValueError(f"{name} has {len(targets)} columns, but y has {len(self.targets)}.")
        self.objective.check_targets(targets, name)
        return targets

    def attributes(self) -> dict[str, Any]:
        return {"_calibration": None}  # which was of other trees

    @staticmethod
    def _read(y: Any, n_rows: int, name: str) -> Floats:
        columns = as_row_values(y, n_rows, name, max_ndim=2).reshape(n_rows, -1)
        return np.require(columns.T, requirements=["C", "A"])


class ClassificationTask(Task):
    classes: NDArray[Any]

    def __init__(
        self,
        params: Parameters,
        y: Any,
        n_rows: int,
        sample_weight: Floats | None,
        known: NDArray[Any] | None,
        communicator: Communicator = ALONE,
    ) -> None:
        self._communicator = communicator
        self._n_threads = resolve_threads(params["n_jobs"], n_rows)
        distinct, positions = factorize(_read_labels(y, n_rows, "y"), "y", self._n_threads)
        self.classes = distinct if known is None else known
        if known is None and communicator.is_shared:
            self.classes = _distinct(np.concatenate(communicator.gather(distinct)), "y")
        self.targets = self._indices(distinct, positions, "y")
        self.objective = with_function(params.get("objective"), log_loss(len(self.classes)))
        self._class_weights = self._weigh_classes(params["class_weight"], sample_weight)

    def encode(self, y: Any, n_rows: int, name: str) -> Floats:
        return self._indices(*factorize(_read_labels(y, n_rows, name), name, self._n_threads), name)

    def weigh(self, targets: Floats, sample_weight: Floats | None) -> Floats | None:
        if self._class_weights is None:
            return sample_weight
        weights = self._class_weights[targets[0].astype(np.intp)]
        weights = weights if sample_weight is None else weights * sample_weight
        if not self._communicator.any(weights.any()):
            raise ValueError("class_weight leaves every row with a weight of zero.")
        return weights

    def _indices(self, distinct: NDArray[Any], positions: NDArray[Any], name: str) -> Floats:
        """Match by value in Python, where 1 is not "1" and large integers stay exact."""
        index_of = {label: index for index, label in enumerate(self.classes.tolist())}
        if new := [label for label in distinct.tolist() if label not in index_of]:
            raise ValueError(
                f"{name} has new classes, {new[:5]}; the model's classes are "
                f"{self.classes.tolist()[:10]}."
            )
        indices = np.array([index_of[label] for label in distinct.tolist()], np.float64)
        return counting.look_up(indices, positions, self._n_threads)[np.newaxis]

    def _weigh_classes(self, class_weight: Any, sample_weight: Floats | None) -> Floats | None:
        if class_weight is None:
            return None
        if isinstance(class_weight, str):
            labels, communicator = self.targets[0], self._communicator
            if sample_weight is not None:
                rows = sample_weight > 0
                labels, sample_weight, communicator = (
                    labels[rows],
                    sample_weight[rows],
                    communicator.where(rows),
                )
            weights = Weights.of(sample_weight, len(labels), communicator)
            totals = weights.by_class(labels, len(self.classes))
            return totals.sum() / (np.count_nonzero(totals) * np.maximum(totals, 1))
        classes = self.classes.tolist()
        # A fold may lack a class, so spare keys are an error only if they look like misspellings.
        spare = [label for label in class_weight if label not in classes]
        if spare and not all(label in class_weight for label in classes):
            raise ValueError(
                f"The 'class_weight' parameter has the keys {spare}, which are not among the "
                f"classes, {classes[:10]}."
            )
        return np.array([class_weight.get(label, 1) for label in classes], np.float64)


def _read_labels(y: Any, n_rows: int, name: str) -> NDArray[Any]:
    check_unmasked(y, name)
    y = on_host(y, name)
    try:
        labels = np.asarray(y)
    except ValueError as error:
        raise ValueError(f"{name} should be a 1d array: {error}") from error
    if isinstance(y, Sequence) and labels.dtype.kind in "Uf":
        # numpy writes a NaN among strings as "nan", and rounds large integers of both signs.
        as_given = np.array(y, object)
        labels = labels if (as_given == labels.astype(object)).all() else as_given
    if labels.ndim == 2 and labels.shape[1] == 1:
        labels = column_or_1d(labels, warn=True)
    if labels.ndim != 1:
        raise ValueError(f"{name} should be a 1d array, got an array of shape {labels.shape}.")
    check_length(labels, n_rows, name)
    return labels


def factorize(
    labels: NDArray[Any], name: str, n_threads: int = 1
) -> tuple[NDArray[Any], NDArray[Any]]:
    """Return the sorted classes, and each label's position among them."""
    if labels.dtype.kind in "biuf" and (counted := _factorize_small_numbers(labels, n_threads)):
        return counted
    if labels.dtype.kind not in "OT":
        distinct = _distinct(labels, name)
        return distinct, np.searchsorted(distinct, labels)
    listed = labels.tolist()  # hashing objects is far cheaper than sorting them
    try:
        unsorted = np.fromiter(dict.fromkeys(listed), object).astype(labels.dtype)
    except TypeError as error:
        raise ValueError(f"Unknown label type in {name}: {error}.") from error
    distinct = _distinct(unsorted, name)
    position_of = {label: position for position, label in enumerate(distinct.tolist())}
    return distinct, np.fromiter(map(position_of.__getitem__, listed), np.intp, len(listed))


def _factorize_small_numbers(
    labels: NDArray[Any], n_threads: int
) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """Count in place of sorting, if all labels are whole and small, as they mostly are."""
    if labels.dtype.char == "g":
        return None
    kind, size = labels.dtype.kind, labels.itemsize
    readable = f"i{size}" if kind == "i" else "u1" if size == 1 else "f8" if size == 8 else "f4"
    own = np.require(labels, readable, "A")
    if (small := counting.as_small_integers(own, n_threads)) is None:
        return None
    steps, low, high = small
    if low:
        steps -= low
    found = np.arange(high - low + 1)
    if high - low > 1:
        found = np.flatnonzero(counting.sum_by_index(steps, None, len(found), 0, n_threads))
    distinct = (found + low).astype(labels.dtype)
    if len(found) == high - low + 1:
        return distinct, steps
    return distinct, np.searchsorted(found, np.arange(high - low + 1))[steps]


def _distinct(labels: NDArray[Any], name: str) -> NDArray[Any]:
    """Return the sorted labels, which must be strings or whole numbers."""
    if labels.dtype.kind == "c":
        raise ValueError(f"Complex data not supported in {name}.")
    if labels.dtype.kind not in "biufUTO":
        raise ValueError(f"Unknown label type in {name}: {labels.dtype}.")
    try:
        distinct = np.unique(labels)
    except TypeError as error:
        raise ValueError(
            f"{name} holds a missing label, or labels of several types: {error}."
        ) from error
    for label in distinct.tolist():
        if isinstance(label, str):
            continue
        if not isinstance(label, Real | np.bool_):
            raise ValueError(f"Unknown label type in {name}: {label!r} is no string or number.")
        if label != label:
            raise ValueError(f"Input {name} contains NaN.")
        if label in (np.inf, -np.inf):
            raise ValueError(f"Input {name} contains infinity.")
        if label % 1:
            raise ValueError(
                f"Unknown label type: {name} is continuous, with values such as {label}. "
                "A classifier needs discrete classes; BonsaiRegressor predicts numbers."
            )
    return distinct
