"""The training and validation parts of what `fit` is given."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn.utils import _safe_indexing

from bonsai._data import selection
from bonsai._data.checks import Floats, Indices
from bonsai._data.device_table import AnyTable
from bonsai._data.weights import Weights
from bonsai._runtime.communicator import ALONE, Communicator
from bonsai._runtime.devices import on_host
from bonsai._training.rows import Rows


@dataclass(frozen=True)
class Part:
    """Some rows of one set of arguments. The fields before `rows` cover all of their rows."""

    X: Any
    y: Any
    sample_weight: Floats | None
    table: AnyTable
    targets: Floats
    weights: Floats | None  # with the class weights
    offsets: Floats | None
    rows: Indices | None = None  # None is all
    communicator: Communicator = ALONE

    def __len__(self) -> int:
        return self.table.shape[0] if self.rows is None else len(self.rows)

    def where(self, mask: Any) -> Self:
        chosen = np.flatnonzero(mask)
        rows = chosen if self.rows is None else self.rows[chosen]
        return replace(self, rows=rows, communicator=self.communicator.where(mask))

    def without_weightless_rows(self) -> Self:
        if self.weights is None or not self.communicator.any(not self.weights.all()):
            return self
        return self.where(self.weights)

    def own_targets(self) -> Floats:
        return self.targets if self.rows is None else self.targets.take(self.rows, axis=1)

    def own_weights(self) -> Weights:
        return Weights.of(self._own(self.weights), len(self), self.communicator)

    def to_rows(self) -> Rows:
        return Rows(
            self.table if self.rows is None else self.table.take(self.rows),
            self.own_targets(),
            self.own_weights(),
            self._own(self.offsets),
        )

    def for_scorer(self) -> tuple[Any, Any, dict[str, Floats]]:
        """Return X, y and the keyword arguments of a scorer's call."""
        weights = {} if self.sample_weight is None else {"sample_weight": self.sample_weight}
        X, y = self._own(self.X), self._own(on_host(self.y, "y"))
        return X, y, {k: self._own(v) for k, v in weights.items()}

    def _own(self, values: Any) -> Any:
        if values is None or self.rows is None:
            return values
        if type(values).__module__.startswith("pyarrow"):
            return values.take(self.rows)
        return _safe_indexing(values.tocsr() if issparse(values) else values, self.rows)


def hold_out(
    part: Part, fraction: float, key: int, *, stratify: bool, every_class: bool
) -> tuple[Part, Part]:
    """Split into training and validation rows. Every class keeps a row for training.

    Many scorers are undefined unless they meet `every_class`. Each then gives a row to validation
    too, and a class of one row is in both parts.
    """
    strata = part.own_targets()[0].astype(np.intp) if stratify else np.zeros(len(part), np.intp)
    communicator = part.communicator
    sizes = selection.totals(
        strata, None, 1 + max(communicator.gather(strata.max(initial=0))), communicator
    )
    quotas = np.maximum(np.floor(fraction * sizes + 0.5), every_class)
    quotas = np.minimum(quotas, np.maximum(sizes - 1, 0)).astype(np.int64)
    if not quotas.any():
        if sizes.max() < 2:
            raise ValueError(
                f"early_stopping_rounds needs rows to hold out, and {sizes.sum()} sample(s) leave "
                "none for validation_fraction. Pass X_val and y_val, or more rows."
            )
        quotas[sizes.argmax()] = 1
    held = selection.lowest(communicator.uniform(key, len(part)), strata, quotas, communicator)
    return part.where(~held), part.where(held | (every_class & (sizes[strata] == 1)))
