"""Where each feature's values are cut into bins."""

import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from bonsai._core.binning import assign_bins
from bonsai._core.matrix import Table
from bonsai._data.mixed_bins import MixedBins
from bonsai._runtime import disk
from bonsai._runtime.aliases import Floats, Indices

MOST_BINS = 65_536

DenseBins = NDArray[np.uint8] | NDArray[np.uint16] | MixedBins


@dataclass(frozen=True, eq=False)
class BinMapper:
    """The bins of every feature: from a value to its bin, and from a bin to its threshold.

    Attributes
    ----------
    edges : array
        One value a bin, feature after feature: the cuts, then infinity, then NaN for the missing
        bin. A bin holds the values above the previous edge and up to its own. Every threshold is
        an edge, so a row of edges goes where its raw row goes. A categorical feature's edges are
        its codes, 0 to k - 1, then NaN, so a code is its own bin.
    first_edge : array of shape (n_features + 1,)
    max_bin : int
        The parameter that made them.
    """

    edges: Floats
    first_edge: Indices
    max_bin: int

    def __post_init__(self) -> None:
        self.edges.flags.writeable = self.first_edge.flags.writeable = False

    @classmethod
    def from_cuts(
        cls, cuts: Sequence[Floats], max_bin: int, n_codes: Mapping[int, int] | None = None
    ) -> Self:
        """Take each feature's cuts. Those of a feature that has `n_codes` are ignored."""
        ending = np.array([math.inf, math.nan])
        parts = [(own, ending) for own in cuts]
        for feature, count in (n_codes or {}).items():
            parts[feature] = (np.arange(float(count)), ending[1:])
        edges = np.concatenate([part for pair in parts for part in pair])
        first_edge = np.cumsum([0, *(len(a) + len(b) for a, b in parts)], dtype=np.int64)
        return cls(edges, first_edge, max_bin)

    @property
    def n_features(self) -> int:
        return len(self.first_edge) - 1

    @property
    def n_bins(self) -> NDArray[np.int32]:
        return np.diff(self.first_edge).astype(np.int32)

    @functools.cached_property
    def bin_type(self) -> Any:
        """The type that holds any feature's bins, as a GPU stores them."""
        return np.uint8 if self.n_bins.max() <= 256 else np.uint16

    @functools.cached_property
    def categorical(self) -> NDArray[np.uint8]:
        """A flag for each feature whose bins are category codes."""
        flags = (self.edges[self.first_edge[1:] - 2] != math.inf).view(np.uint8)
        flags.flags.writeable = False
        return flags

    def cuts(self, feature: int) -> Floats:
        return self.edges[self.first_edge[feature] : self.first_edge[feature + 1] - 2]

    def head(self, n_features: int) -> Self:
        """Return the bins of the first features."""
        if n_features == self.n_features:
            return self
        ends = self.first_edge[: n_features + 1]
        return type(self)(self.edges[: ends[-1]], ends, self.max_bin)

    def tail(self, first: int) -> Self:
        """Return the bins of the features from number `first` on."""
        start = self.first_edge[first]
        return type(self)(self.edges[start:], self.first_edge[first:] - start, self.max_bin)

    def extended(self, cuts: Sequence[Floats]) -> Self:
        """Return these bins, and those of some further numeric features."""
        more = self.from_cuts(cuts, self.max_bin)
        first_edge = np.append(self.first_edge, len(self.edges) + more.first_edge[1:])
        return type(self)(np.append(self.edges, more.edges), first_edge, self.max_bin)

    def replacing(self, features: Indices, other: "BinMapper") -> Self:
        """Return these bins, with all those of `other` in the place of some features'."""
        starts, sizes = self.first_edge[:-1].copy(), self.n_bins
        starts[features], sizes[features] = len(self.edges) + other.first_edge[:-1], other.n_bins
        first_edge = np.append(0, np.cumsum(sizes, dtype=np.int64))
        places = np.repeat(starts - first_edge[:-1], sizes) + np.arange(first_edge[-1])
        return type(self)(np.append(self.edges, other.edges)[places], first_edge, self.max_bin)

    def with_room_filled(self, more: Sequence[Floats]) -> Self:
        """Return these bins with more cuts of each numeric feature, as far as `max_bin` allows."""
        cuts, n_codes = [], {}
        for feature, (own, n_bins) in enumerate(zip(more, self.n_bins.tolist(), strict=True)):
            n_added = min(len(own), self.max_bin - n_bins)
            picks = (2 * np.arange(n_added) + 1) * len(own) // max(2 * n_added, 1)
            cuts.append(np.union1d(self.cuts(feature), own[picks]))
            if self.categorical[feature]:
                n_codes[feature] = n_bins - 1
        return self.from_cuts(cuts, self.max_bin, n_codes)

    def allocate(
        self, n_rows: int, one_width: bool = False, folder: str | None = None
    ) -> DenseBins:
        """Return room for bins: each feature at its own width, or all at the widest's."""
        is_wide = self.n_bins > 256
        if one_width or is_wide.all() or not is_wide.any():
            bins: DenseBins = disk.empty((self.n_features, n_rows), self.bin_type, folder)
            return bins
        return MixedBins.empty(is_wide, n_rows, folder)

    def write(self, table: Table, bins: DenseBins, first_row: int, n_threads: int) -> None:
        """Write the bin of every value into what `allocate` gave, from `first_row` on."""
        narrow: Any
        wide: Any
        if isinstance(bins, MixedBins):
            narrow, wide = bins.narrow, bins.wide
        elif bins.itemsize == 1:
            narrow, wide = bins, bins[:0].astype(np.uint16)
        else:
            narrow, wide = bins[:0].astype(np.uint8), bins
        assign_bins(table, self.edges, self.first_edge, narrow, wide, first_row, n_threads)

    def assign(self, table: Table, n_threads: int, one_width: bool = False) -> DenseBins:
        """Return the bin of every value, of shape (n_features, n_rows)."""
        bins = self.allocate(table.shape[0], one_width)
        self.write(table, bins, 0, n_threads)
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

    def same_as(self, other: "BinMapper") -> bool:
        return self is other or self.edges.tobytes() == other.edges.tobytes()

    def check(self, n_codes: Mapping[int, int]) -> None:
        """Raise ValueError unless a fit could have made these bins, given these category counts."""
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
        for feature, count in n_codes.items():
            codes = self.edges[self.first_edge[feature] : ends[feature] - 1]
            if not np.array_equal(codes, np.arange(count)):
                raise ValueError("its categories do not match its bins")
            rises[ends[feature] - 2] = True
        rises[ends - 1] = np.isnan(self.edges[ends - 1])
        if not rises.all():
            raise ValueError("its cuts do not rise")
