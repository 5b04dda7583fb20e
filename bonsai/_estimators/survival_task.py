"""Reading events and times."""

from typing import Any

import numpy as np

from bonsai._data.checks import as_row_values
from bonsai._data.rows import Rows
from bonsai._data.timeline import LEAST_TIME
from bonsai._estimators.hold_out import hold_out
from bonsai._estimators.parameters import Parameters
from bonsai._estimators.tasks import Task
from bonsai._objectives.survival import Aft, event_share, survival_objective
from bonsai._runtime.aliases import Floats
from bonsai._runtime.communicator import ALONE, Communicator

_FORM = (
    "must hold each row's event and time: scikit-survival's structured array, or two columns, "
    "of which the first is true or 1 where the event was seen"
)


class SurvivalTask(Task):
    """A time of zero has neither a sign nor a logarithm, so a positive one stands for it."""

    def __init__(
        self, params: Parameters, y: Any, n_rows: int, communicator: Communicator = ALONE
    ) -> None:
        self.objective, self._communicator = survival_objective(params), communicator
        self.targets = self.encode(y, n_rows, "y")

    def encode(self, y: Any, n_rows: int, name: str) -> Floats:
        events, times = _read_columns(y, n_rows, name)
        if not _are_flags(events):
            hint = " Swap the columns." if _are_flags(times) else ""
            stray = events[(events != 0) & (events != 1)][0]
            raise ValueError(f"{name} {_FORM}; but the first holds {stray:g}.{hint}")
        if times.min() < 0:
            raise ValueError(f"The times in {name} must not be negative, but one is {times.min()}.")
        least = LEAST_TIME
        if isinstance(self.objective, Aft):
            shortest = min(self._communicator.gather(times.min(initial=np.inf, where=times > 0)))
            least = 1.0 if np.isinf(shortest) else max(shortest / 2, least)
        times = np.maximum(times, least)
        return np.where(events == 1, times, -times)[np.newaxis]

    def to_learn_from(self, rows: Rows) -> Rows:
        _check_has_event(rows, "y")
        return rows

    def check_can_judge(self, validation: Rows) -> None:
        _check_has_event(validation, "y_val")

    def hold_out(self, rows: Rows, params: Parameters, key: int) -> tuple[Rows, Rows]:
        fraction = params["validation_fraction"]
        return hold_out(rows, fraction, key, rows.targets[0] > 0, every_class=True)


def _read_columns(y: Any, n_rows: int, name: str) -> tuple[Floats, Floats]:
    if any(
        getattr(own, "kind", "") in ("m", "M") for own in np.atleast_1d(getattr(y, "dtypes", ()))
    ):
        raise ValueError(f"The times in {name} must be numbers, such as days since the start.")
    if isinstance(y, np.ndarray) and y.dtype.names:
        if len(y.dtype.names) != 2:
            raise ValueError(f"{name} {_FORM}; but it has the fields {y.dtype.names}.")
        columns = [as_row_values(y[field], n_rows, name) for field in y.dtype.names]
    else:
        columns = list(as_row_values(y, n_rows, name, max_ndim=2).reshape(n_rows, -1).T)
    if len(columns) != 2:
        raise ValueError(f"{name} {_FORM}; but it has {len(columns)} column(s).")
    return columns[0], columns[1]


def _are_flags(values: Floats) -> bool:
    return bool(((values == 0) | (values == 1)).all())


def _check_has_event(rows: Rows, name: str) -> None:
    if not event_share(rows):
        weighs = "" if rows.sample_weight is None else " of positive weight"
        raise ValueError(
            f"{name} has no event: every row{weighs} is censored, so no row is known to come "
            "before another. Its first column must be true or 1 where the event was seen."
        )
