"""Classes whose rows all have weight zero."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bonsai._data.rows import Rows
from bonsai._model.ensemble import Ensemble
from bonsai._model.forest import Forest
from bonsai._objectives.base import NO_WEIGHT_SCORE
from bonsai._objectives.classification import LogLoss, log_loss
from bonsai._runtime.aliases import Mask
from bonsai._training.loop import Training


def check_classes_were_learnt(classes: NDArray[Any], earlier: Ensemble, rows: Rows) -> None:
    """Refuse to continue on a class that had no weight: from so low a score, training diverges."""
    absent = log_loss(len(classes)).unlearnt(earlier.base_scores)
    if not absent.any():
        return
    new = classes[absent & (rows.weights.by_class(rows.targets[0], len(classes)) > 0)].tolist()
    if new:
        raise ValueError(
            f"warm_start cannot learn new classes, {new[:5]}: they had no weight in the first fit. "
            "Fit again with warm_start=False."
        )


def without_absent_classes(
    training: Training, classes: NDArray[Any]
) -> tuple[Training, NDArray[Any]]:
    """Return a fit of the other classes, as if those rows had not been given, and its classes."""
    rows, validation, start = training.rows, training.validation, training.start
    is_plain = isinstance(training.objective, LogLoss)  # a callable expects every class's score
    if len(classes) < 3 or rows.offsets is not None or not is_plain:
        return training, classes
    flags = np.zeros(len(classes), bool)
    for part in (rows,) if validation is None else (rows, validation):
        flags[part.targets[0].astype(np.intp)] = True
    rows.communicator.reduce(flags, np.logical_or)
    if flags.all() or flags.sum() < 2:
        return training, classes
    present = _PresentClasses(flags)
    if (inner := present.withdraw(start) if start.n_rounds else start) is None:
        return training, classes
    return replace(
        training,
        start=inner,
        objective=present.objective,
        rows=present.renumber(rows),
        validation=None if validation is None else present.renumber(validation),
        publish=present.publish,
    ), classes[flags]


class _PresentClasses:
    """The published model has every class; the absent ones have trees that add nothing."""

    def __init__(self, present: Mask) -> None:
        self._present, self.objective = present, log_loss(int(present.sum()))
        self._is_trained = np.zeros(len(present), bool)
        self._is_trained[np.flatnonzero(present)[-self.objective.n_outputs :]] = True

    def renumber(self, rows: Rows) -> Rows:
        numbers = np.cumsum(self._present, dtype=np.float64) - 1
        return replace(rows, targets=numbers[rows.targets.astype(np.intp)])

    def publish(self, ensemble: Ensemble) -> Ensemble:
        base_scores = np.where(self._present, 0, NO_WEIGHT_SCORE)
        base_scores[self._is_trained] = ensemble.base_scores
        is_trained = np.tile(self._is_trained, ensemble.n_rounds)
        forest = ensemble.forest.with_stumps(np.cumsum(is_trained)[~is_trained])
        return replace(ensemble, base_scores=base_scores, forest=forest)

    def withdraw(self, ensemble: Ensemble) -> Ensemble | None:
        """Undo `publish`, or return None if it did not make this ensemble."""
        trained = np.flatnonzero(np.tile(self._is_trained, ensemble.n_rounds))
        inner = replace(
            ensemble,
            base_scores=ensemble.base_scores[self._is_trained],
            forest=Forest.join([ensemble.forest[tree : tree + 1] for tree in trained]),
        )
        again = self.publish(inner)
        pairs = zip(again.forest.arrays().values(), ensemble.forest.arrays().values(), strict=True)
        is_same = np.array_equal(again.base_scores, ensemble.base_scores)
        return inner if is_same and all(np.array_equal(*pair) for pair in pairs) else None
