"""What `fit` is given, before any of it is checked."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

from scipy.sparse import issparse
from sklearn.utils import _safe_indexing

from bonsai._runtime.aliases import Indices
from bonsai._runtime.communicator import ALONE, Communicator
from bonsai._runtime.devices import on_host

ROW_ARGUMENTS = ("X", "y", "sample_weight", "offset", "groups")
VALIDATION = "_val"  # ends the names of the validation set's


@dataclass(frozen=True)
class Sample:
    """The arguments that have an entry for each row, in the user's own types.

    A worker of a cluster has its own rows of them, and a communicator that leads to the rest.
    """

    X: Any
    y: Any
    sample_weight: Any = None
    offset: Any = None
    groups: Any = None
    communicator: Communicator = field(default=ALONE, kw_only=True)

    @classmethod
    def of(cls, keywords: Mapping[str, Any], suffix: str = "", **others: Any) -> Self:
        named: dict[str, Any] = {name: keywords.get(name + suffix) for name in ROW_ARGUMENTS}
        return cls(**named, **others)

    def keywords(self, suffix: str = "") -> dict[str, Any]:
        """Return those that are set, by their names in `fit`."""
        named = {name + suffix: getattr(self, name) for name in ROW_ARGUMENTS}
        return {name: values for name, values in named.items() if values is not None}

    def take(self, rows: Indices) -> Self:
        return replace(self, **{name: _take(own, rows) for name, own in self.keywords().items()})

    def for_scorer(self, rows: Indices | None) -> Self:
        """Return X and y of some rows, or of all, with y on the host."""
        own = type(self)(self.X, on_host(self.y, "y"))
        return own if rows is None else own.take(rows)


@dataclass(frozen=True)
class Arguments:
    train: Sample
    validation: Sample
    callbacks: Any = None


def _take(values: Any, rows: Indices) -> Any:
    if type(values).__module__.startswith("pyarrow"):
        return values.take(rows)
    return _safe_indexing(values.tocsr() if issparse(values) else values, rows)
