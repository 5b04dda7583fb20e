"""Everything that a fit knows about each of some rows, in one record."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, Self, TypeVar

import numpy as np

from bonsai._data.queries import Queries
from bonsai._data.sources import Source
from bonsai._data.weights import Weights
from bonsai._runtime.aliases import Floats, Indices, Mask
from bonsai._runtime.communicator import ALONE, Communicator

Made = TypeVar("Made")


@dataclass(frozen=True, eq=False, kw_only=True)
class Rows:
    """The rows that a fit learns from or watches, once its arguments are checked.

    Each array has an entry for every row along its last axis, and `take` cuts them all.

    Attributes
    ----------
    targets : array of shape (n_targets, n_rows)
        A classifier's are the indices of the labels, and a censored survival time is negated.
    sample_weight : array of shape (n_rows,), or None
        As given. Scorers use these.
    weight : array of shape (n_rows,), or None
        The same times the class weights. Training and the loss use these.
    offsets : array of shape (n_outputs, n_rows), or None
    queries : Queries or None
    features : Source or None
        None until the schema is learnt, which is from the training rows alone.
    origin : array of shape (n_rows,), or None
        Where each row stands in the arguments that it came from; None if these are all of them.
    may_repeat : bool
        Whether small whole weights stand for repeated rows; see `Weights`.
    communicator : Communicator
        Leads to the processes that hold the other rows.
    n_threads : int
        That may work out the `weights`.
    """

    targets: Floats
    sample_weight: Floats | None = None
    weight: Floats | None = None
    offsets: Floats | None = None
    queries: Queries | None = None
    features: Source | None = None
    origin: Indices | None = None
    may_repeat: bool = True
    communicator: Communicator = ALONE
    n_threads: int = 1

    def __len__(self) -> int:
        return self.targets.shape[1]

    def take(self, mask: Mask) -> Self:
        """Return the flagged rows. Every member of the communicator must call this together."""
        rows = np.flatnonzero(mask)
        taken: dict[str, Any] = {"origin": rows, "communicator": self.communicator.where(mask)}
        for name in (field.name for field in fields(self)):
            if isinstance(values := getattr(self, name), np.ndarray):
                taken[name] = values.take(rows, axis=-1)
        if self.queries is not None:
            taken["queries"] = self.queries.take(rows, taken["communicator"])
        return replace(self, **taken, features=self.features and self.features.take(rows))

    def draws(self, key: int) -> Floats:
        """Return a uniform draw for each row. The rows of a query share theirs."""
        if self.queries is not None:
            return self.queries.draws(key)
        return self.communicator.uniform(key, len(self))

    def of_positive_weight(self) -> Self:
        if self.weight is None or not self.communicator.any(not self.weight.all()):
            return self
        return self.take(self.weight > 0)

    def with_features(self, source: Source) -> Self:
        """Return these rows with their features, given those of all that they were taken from."""
        return replace(self, features=source if self.origin is None else source.take(self.origin))

    def with_bins(self, matrix: Source, *, may_repeat: bool) -> Self:
        """Return these rows with their bins. The `memo` is kept unless `may_repeat` changes."""
        rows = replace(self, features=matrix, may_repeat=may_repeat)
        if may_repeat == self.may_repeat:
            vars(rows).update(vars(self) | vars(rows))
        return rows

    @property
    def weights(self) -> Weights:
        """`weight`, which must be positive, in the forms that exact sums need."""
        return self._exact("weight")

    @property
    def sample_weights(self) -> Weights:
        """Likewise `sample_weight`."""
        return self._exact("sample_weight")

    def _exact(self, name: str) -> Weights:
        given = getattr(self, name), len(self), self.communicator, self.may_repeat, self.n_threads
        return self.memo(name, lambda: Weights.of(*given))

    def memo(self, key: Any, make: Callable[[], Made]) -> Made:
        """Return what `make` works out from these rows, which it does only once."""
        # Not a cached_property: before Python 3.12 that holds one lock for all instances, and
        # `make` may wait for the other members, which may be threads of the same process.
        made: dict[Any, Made] = vars(self).setdefault("_memo", {})
        if key not in made:
            made[key] = make()
        return made[key]

    def start_scores(self, base_scores: Floats) -> Floats:
        """Return the scores before any tree, of shape (n_outputs, n_rows); maybe read-only."""
        column = base_scores[:, np.newaxis]
        if self.offsets is None:
            return np.broadcast_to(column, (len(column), len(self)))
        return column + self.offsets
