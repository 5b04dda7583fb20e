"""Rows that lie on a GPU, but for the features that the host works out, such as category codes."""

import functools
import itertools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from bonsai._core.matrix import Table
from bonsai._data.bin_mapper import BinMapper
from bonsai._data.sources import Placement
from bonsai._data.sources.columns import Column, Numbers
from bonsai._data.storage import Bins
from bonsai._runtime.aliases import Indices
from bonsai._runtime.devices import DeviceArray, cuda


@dataclass(frozen=True, eq=False)
class PatchedSource:
    """A `Source` of some `rows`, or of all, whose features come in runs from a GPU and the host.

    Attributes
    ----------
    runs : tuple of DeviceArray or Table
        Each has some neighbouring features of all rows.
    values : DeviceArray
        The matrix of floats that the GPU's runs are views of.
    whole : callable
        Returns all features of all rows on the host, and copies them there only once.
    """

    runs: tuple[DeviceArray | Table, ...]
    values: DeviceArray
    missing: float
    whole: Callable[[], Table]
    rows: Indices | None = None

    @classmethod
    def of(
        cls,
        values: DeviceArray,
        columns: Indices,
        patches: Mapping[int, Numbers],
        missing: float,
        whole: Callable[[], Table],
    ) -> Self:
        """The features are those `columns`, with `patches` in the place of some or after them."""

        def shift_of(feature: int) -> int | None:
            return None if feature in patches else int(columns[feature]) - feature

        runs = []
        for shift, run in itertools.groupby(sorted({*range(len(columns)), *patches}), shift_of):
            features = list(run)
            if shift is None:
                own = dict(enumerate(patches[feature] for feature in features))
                runs.append(Table(None, None, missing, None, own))
            else:
                runs.append(values.T[features[0] + shift : features[-1] + shift + 1].T)
        return cls(tuple(runs), values, missing, whole)

    @property
    def shape(self) -> tuple[int, int]:
        n_rows = len(self.values if self.rows is None else self.rows)
        return n_rows, sum(run.shape[1] for run in self.runs)

    @property
    def gpu(self) -> int:
        return int(self.values.device)

    def take(self, rows: Indices) -> Self:
        return replace(self, rows=rows if self.rows is None else self.rows[rows])

    def widened(self, columns: list[Column]) -> Self:
        """Return these features and some further ones, which have all rows."""
        more = Table(None, None, self.missing, None, dict(enumerate(columns)))
        whole = functools.cache(lambda: self.whole().widened(columns))
        return replace(self, runs=(*self.runs, more), whole=whole)

    def on_host(self) -> Table:
        return self.whole() if self.rows is None else self.whole().take(self.rows)

    def floats_on_gpu(self, placement: Placement) -> DeviceArray | None:
        dtype = self.values.dtype
        types = [cuda().float_type(run) for run in self.runs if isinstance(run, Table)]
        if placement.gpu != self.gpu or np.result_type(dtype, *types) != dtype:
            return None
        return self._pack(placement, dtype, None)

    def to_bins(self, mapper: BinMapper, placement: Placement) -> Bins | DeviceArray:
        if placement.gpu != self.gpu:
            return placement.bin_on_host(self.on_host(), mapper)
        return self._pack(placement, mapper.bin_type, mapper)

    def _pack(self, placement: Placement, dtype: Any, mapper: BinMapper | None) -> DeviceArray:
        """Without a mapper, copy the floats."""
        packed, first = cuda().DeviceArray.empty(self.shape[::-1], dtype, self.gpu), 0
        for run in self.runs:
            coding: dict[str, Any] = {"cuts": mapper.tail(first)} if mapper else {"hides": True}
            if not isinstance(run, Table):
                coding |= {"rows": self.rows, "missing": self.missing}
            shown = run.take(self.rows) if isinstance(run, Table) and self.rows is not None else run
            cuda().copy(
                shown, packed[first : first + run.shape[1]].T, placement.n_threads, **coding
            )
            first += run.shape[1]
        return packed
