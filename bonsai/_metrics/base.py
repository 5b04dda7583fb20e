"""What every metric is."""

from typing import Any

from bonsai._data.device_scores import Raw
from bonsai._data.rows import Rows
from bonsai._objectives.base import Objective


class Metric:
    """A number that says how far raw scores are from some rows' targets. Lower is better.

    Make one for an objective, which raises ValueError if the two do not go together. Then call it
    in each round, as `metric(raw, rows, n_threads)`, where `raw` has shape (n_outputs, n_rows) and
    includes the offsets, and may lie on a GPU. The result is scikit-learn's score of the same name,
    negated.

    It is computed from exact sums, so it has the same bits on any threads and device. On a cluster
    it covers the rows of all members, who must all make the call.

    Attributes
    ----------
    is_costly : bool
        It sorts the rows, so the training rows are stood in for by a sample.
    """

    is_costly = False

    def __call__(self, raw: Raw, rows: Rows, n_threads: int) -> float:
        raise NotImplementedError


class Loss(Metric):
    """The objective's own loss, which is the default. It alone counts class weights."""

    def __init__(self, objective: Objective) -> None:
        self.objective = objective

    def __call__(self, raw: Raw, rows: Rows, n_threads: int) -> float:
        return self.objective.mean_loss(raw, rows, rows.weights, n_threads)


class PerRows(dict[Rows, Any]):
    """Remembers what a function makes of each set of rows, since only scores change by round."""

    def __init__(self, compute: Any) -> None:
        self._compute = compute

    def __missing__(self, rows: Rows) -> Any:
        return self.setdefault(rows, self._compute(rows))
