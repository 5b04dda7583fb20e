"""Where each feature's values are cut into bins."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bonsai._core import binning, cutting, draws
from bonsai._core.matrix import Table
from bonsai._data.checks import Floats, Indices
from bonsai._data.levels import Levels
from bonsai._runtime.communicator import ALONE, Communicator

SAMPLE_ROWS = 200_000
MOST_BINS = 65_536
_SAMPLE_KEY = 0  # not the seed: a Dataset has none, and must give the cuts that a fit would

Bins = NDArray[np.uint8] | NDArray[np.uint16]


@dataclass(frozen=True, eq=False)
class Cuts:
    """The bins of every feature.

    Attributes
    ----------
    edges : array
        One value a bin, feature after feature: the cuts, then infinity, then NaN for the missing
        bin. A bin holds the values above the previous edge and up to its own. Every threshold is
        an edge, so a row of edges goes where its raw row goes. A categorical feature's edges are
        its codes, 0 to k - 1, then NaN, so a code is its own bin.
    first_edge : array of shape (n_features + 1,)
    max_bin, missing
        The parameters that made them.
    levels : dict
        Of each categorical feature, in ascending order of feature.
    """

    edges: Floats
    first_edge: Indices
    max_bin: int
    missing: float
    levels: Mapping[int, Levels] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.edges.flags.writeable = self.first_edge.flags.writeable = False

    @classmethod
    def from_lists(
        cls,
        cuts: Sequence[Floats],
        max_bin: int,
        missing: float,
        levels: Mapping[int, Levels] | None = None,
    ) -> Self:
        """The `cuts` of a feature that has `levels` are ignored."""
        ending = np.array([math.inf, math.nan])
        parts = [(own, ending) for own in cuts]
        for feature, own in (levels or {}).items():
            parts[feature] = (np.arange(float(own.n_codes)), ending[1:])
        edges = np.concatenate([part for pair in parts for part in pair])
        first_edge = np.cumsum([0, *(len(a) + len(b) for a, b in parts)], dtype=np.int64)
        return cls(edges, first_edge, max_bin, missing, levels or {})

    @classmethod
    def find(
        cls,
        table: Table,
        weights: Indices | None,
        max_bin: int,
        missing: float,
        n_threads: int,
        levels: Mapping[int, Levels] | None = None,
    ) -> Self:
        """Cut each numeric feature at its weighted quantiles, taken from a sample of the rows."""
        table, weights = take_sample(table, weights)
        cuts = cutting.find_cuts(table, weights, max_bin - 1, n_threads)
        return cls.from_lists(cuts, max_bin, missing, levels)

    @classmethod
    def find_shared(
        cls,
        table: Table,
        weights: Indices | None,
        max_bin: int,
        missing: float,
        n_threads: int,
        levels: Mapping[int, Levels],
        communicator: Communicator,
    ) -> Self:
        """Return what `find` would for a group's sample. Each member cuts some of the features."""
        columns: Any = np.empty(table.shape[::-1], np.float32 if table.is_float32 else np.float64)
        binning.read_columns(table, 0, columns)
        sample = np.concatenate(
            communicator.deal(np.array_split(columns, communicator.size)), axis=1
        )
        if weights is not None:
            weights = np.concatenate(communicator.gather(weights))
        own = []
        if len(sample):
            own = cutting.find_cuts(Table(sample.T), weights, max_bin - 1, n_threads)
        cuts = [feature for share in communicator.gather(own) for feature in share]
        return cls.from_lists(cuts, max_bin, missing, levels)

    @property
    def n_features(self) -> int:
        return len(self.first_edge) - 1

    @property
    def n_bins(self) -> NDArray[np.int32]:
        return np.diff(self.first_edge).astype(np.int32)

    @functools.cached_property
    def bin_type(self) -> Any:
        return np.uint8 if self.n_bins.max() <= 256 else np.uint16

    @functools.cached_property
    def categorical(self) -> NDArray[np.uint8]:
        """A flag for each feature."""
        flags = np.zeros(self.n_features, np.uint8)
        flags[list(self.levels)] = 1
        flags.flags.writeable = False
        return flags

    def of_feature(self, feature: int) -> Floats:
        return self.edges[self.first_edge[feature] : self.first_edge[feature + 1] - 2]

    def assign(self, table: Table, n_threads: int) -> Bins:
        """Return the bin of every value, of shape (n_features, n_rows)."""
        bins = np.empty(table.shape[::-1], self.bin_type)
        binning.assign_bins(table, self.edges, self.first_edge, bins, n_threads)
        return bins

    def thresholds(self, features: NDArray[np.int32], bins: NDArray[np.int32]) -> Floats:
        """Return the raw thresholds that send `bins` and the bins below them left."""
        return self.edges[self.first_edge[features] + bins]

    def are_edges(self, features: NDArray[np.int32], values: Floats) -> bool:
        """Return whether each value is an edge of its feature."""
        owners = np.repeat(np.arange(self.n_features), self.n_bins)
        # Complex numbers compare as pairs, so these ascend once the missing bins are left out.
        known = np.column_stack([owners, self.edges]).view(complex)[~np.isnan(self.edges), 0]
        wanted = np.column_stack([features, values]).view(complex)[:, 0]
        return bool((known.take(known.searchsorted(wanted), mode="clip") == wanted).all())

    def same_as(self, other: "Cuts") -> bool:
        return self is other or (
            same_value(self.missing, other.missing)
            and self.edges.tobytes() == other.edges.tobytes()
            and self.levels == other.levels
        )

    def check(self) -> None:
        """Raise ValueError unless these are cuts that `find` could have made."""
        ends = self.first_edge[1:]
        if not (
            len(ends)
            and self.first_edge[0] == 0
            and ends[-1] == len(self.edges)
            and (self.first_edge >= 0).all()
            and np.diff(self.first_edge).min() >= 2
            and np.diff(self.first_edge).max() <= self.max_bin <= MOST_BINS
        ):
            raise ValueError("its bin counts are impossible")
        rises = np.append(self.edges[:-1] < self.edges[1:], True)
        rises[ends - 2] = self.edges[ends - 2] == math.inf
        for feature, own in self.levels.items():
            if type(feature) is not int or not 0 <= feature < self.n_features:
                raise ValueError("its categorical features are out of range")
            codes = self.edges[self.first_edge[feature] : ends[feature] - 1]
            if not np.array_equal(codes, np.arange(own.n_codes)):
                raise ValueError("its category levels do not match its bins")
            rises[ends[feature] - 2] = True
        rises[ends - 1] = np.isnan(self.edges[ends - 1])
        if not rises.all():
            raise ValueError("its cuts do not rise")


def same_value(a: float, b: float) -> bool:
    return bool(a == b or (a != a and b != b))


def take_sample(
    table: Any, weights: Indices | None, communicator: Communicator = ALONE
) -> tuple[Any, Indices | None]:
    """Return this member's part of the rows that cuts come from, with their weights."""
    n_own = table.shape[0]
    if communicator.count(n_own) <= SAMPLE_ROWS:
        return table, weights
    rows = communicator.find(sample_rows(communicator.count(n_own)), n_own)
    return table.take(rows), None if weights is None else weights[rows]


def sample_rows(n_rows: int) -> Indices:
    """Draw one row from each of SAMPLE_ROWS equal stretches."""
    starts = np.arange(SAMPLE_ROWS + 1, dtype=np.int64) * n_rows // SAMPLE_ROWS
    within = draws.uniform(_SAMPLE_KEY, SAMPLE_ROWS) * np.diff(starts)
    return starts[:-1] + within.astype(np.int64)
