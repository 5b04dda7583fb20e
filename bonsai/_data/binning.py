"""Learning from a table how to bin it: its schema first, and then its cuts."""

import contextlib
import functools
import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from bonsai._core import cutting, draws
from bonsai._core.binning import read_columns
from bonsai._core.matrix import Table
from bonsai._data.bin_mapper import BinMapper
from bonsai._data.schema import Schema
from bonsai._data.sources import Placement, Source
from bonsai._data.sources.columns import Column, totals_by_code
from bonsai._data.sources.device import DeviceSource
from bonsai._data.sources.host import HostSource
from bonsai._data.sources.raw import RawTable
from bonsai._data.sparse_cuts import by_column, cut_sparse, shown_entries
from bonsai._data.storage import without_zeros
from bonsai._data.weights import Weights
from bonsai._runtime.aliases import Floats, Indices
from bonsai._runtime.communicator import Communicator
from bonsai._runtime.devices import cuda

SAMPLE_ROWS = 200_000
MANY_FEATURES = 1000  # beyond these, nearly constant ones get fewer bins; see cuts.h
_FEATURES_A_MEMBER = 8  # that one member of a cluster cuts at a time
_SAMPLE_KEY = 0  # not the seed: a Dataset has none, and must give the cuts that a fit would


class Binning(NamedTuple):
    """The whole way from a user's columns to bins. A Dataset and a model each have one."""

    schema: Schema
    mapper: BinMapper

    def without_encodings(self) -> "Binning":
        """Return the part that no target has shaped, which is all that a Dataset has."""
        if not self.schema.encodings:
            return self
        schema = replace(self.schema, encodings=())
        return Binning(schema, self.mapper.head(schema.n_features))


def learn_binning(
    table: RawTable,
    outline: Schema,
    params: Mapping[str, Any],
    rows: Indices | None,
    weights: Weights,
    placement: Placement,
) -> tuple[Binning, Source]:
    """Learn from some `rows` of a table, or from all, which have these `weights`.

    `outline` comes from `RawTable.outline`.

    Returns
    -------
    binning : Binning
    source : Source
        Every row of the table; as a copy on the GPU, if finding the cuts uploaded them all.
    """
    schema, max_bin = table.learn_schema(outline, params, rows, weights), int(params["max_bin"])
    source, is_sparse = table.source(schema), table.is_sparse
    is_local = placement.gpu is None and not weights.communicator.is_shared
    if is_local and isinstance(source, HostSource) and (entries := without_zeros(source.table)):
        source, is_sparse = HostSource(entries), True
    is_sample = rows is None and weights.n_all_rows <= SAMPLE_ROWS
    if is_sparse and is_sample and placement.gpu is not None:
        source = HostSource(by_column(source.on_host()))
    own = source if rows is None else source.take(rows)
    sample, sample_weights = _take_sample(own, weights)
    thins = schema.n_features > MANY_FEATURES
    if all(weights.communicator.gather(is_sparse)):
        whole = None if sample is own else functools.partial(shown_entries, own.on_host())
        parts = schema.n_codes, max_bin, thins, placement.n_threads, weights.communicator
        return Binning(schema, cut_sparse(sample.on_host(), sample_weights, whole, *parts)), source
    cuts, uploaded = None, None
    if weights.communicator.is_shared:
        cuts = _cut_together(
            sample.on_host(), sample_weights, max_bin, placement, weights.communicator, thins
        )
    elif placement.gpu is not None:
        with contextlib.suppress(MemoryError):  # the host can do it instead
            if (uploaded := sample.floats_on_gpu(placement)) is not None:
                cuts = cuda().find_cuts(uploaded, sample_weights, max_bin - 1, thins)
    if cuts is None:
        cuts = cutting.find_cuts(
            sample.on_host(), sample_weights, max_bin - 1, placement.n_threads, thins
        )
    elif uploaded is not None and sample is source:
        source = DeviceSource(uploaded.T)
    if sample is not own:
        for feature in uncut(cuts, schema):
            values = distinct_values(own.on_host(), feature)
            cuts[feature] = cut_distinct(values, max_bin, weights.communicator)
    return Binning(schema, BinMapper.from_cuts(cuts, max_bin, schema.n_codes)), source


def learn_cuts(
    source: Source, weights: Weights, max_bin: int, placement: Placement
) -> list[Floats]:
    """Return the cuts of further features, of rows that have these `weights`."""
    sample, sample_weights = _take_sample(source, weights)
    table, communicator = sample.on_host(), weights.communicator
    if communicator.is_shared:
        return _cut_together(table, sample_weights, max_bin, placement, communicator)
    if placement.gpu is not None and (uploaded := sample.floats_on_gpu(placement)) is not None:
        cuts: list[Floats] = cuda().find_cuts(uploaded, sample_weights, max_bin - 1)
        return cuts
    return cutting.find_cuts(table, sample_weights, max_bin - 1, placement.n_threads)


def cut_lookups(
    columns: Sequence[Column], weights: Weights, max_bin: int, placement: Placement
) -> list[Floats]:
    """Return what `learn_cuts` would, of columns that each read a chunk of codes by a `lookup`.

    It sorts the entries of a lookup, each with the weight of its rows, in place of those rows.
    """
    if weights.communicator.is_shared:  # whose members may each have their own codes
        return learn_cuts(HostSource.of_columns(columns), weights, max_bin, placement)
    (rows, sample_weights), n_threads = _draw_sample(weights), placement.n_threads
    cuts: list[Floats] = []
    for _, alike in itertools.groupby(columns, lambda own: id(own.chunks[0].values)):
        first, *others = alike
        lookups: list[Any] = [own.lookup for own in (first, *others)]
        codes = first.chunks[0].values if rows is None else first.chunks[0].values.take(rows)
        totals = totals_by_code(codes, len(lookups[0]), sample_weights)
        seen = np.flatnonzero(totals)
        entries = Table(np.array([own[seen - 1] for own in lookups]).T)
        cuts += cutting.find_cuts(entries, totals[seen], max_bin - 1, n_threads)
    return cuts


def _cut_together(
    table: Table,
    weights: Indices | None,
    max_bin: int,
    placement: Placement,
    communicator: Communicator,
    thins: bool = False,
) -> list[Floats]:
    """Return the cuts of all members' samples.

    The features are dealt out among the members a few at a time, so the sample is never whole.
    """
    if weights is not None:
        weights = np.concatenate(communicator.gather(weights))
    (n_rows, n_features), step = table.shape, _FEATURES_A_MEMBER * communicator.size
    cuts: list[Floats] = []
    for first in range(0, n_features, step):
        read_columns(table, first, columns := np.empty((min(step, n_features - first), n_rows)))
        shares = list(map(_narrowed, np.array_split(columns, communicator.size)))
        sample, own = np.concatenate(communicator.deal(shares), axis=1), []
        if len(sample):
            n_threads = placement.n_threads
            own = cutting.find_cuts(Table(sample.T), weights, max_bin - 1, n_threads, thins)
        cuts += [feature for share in communicator.gather(own) for feature in share]
    return cuts


def _narrowed(values: Floats) -> NDArray[np.floating]:
    """Return the values as float32 if that changes none, which halves their traffic."""
    with np.errstate(over="ignore", under="ignore"):
        narrow = values.astype(np.float32)
    return narrow if np.array_equal(narrow, values, equal_nan=True) else values


def uncut(cuts: list[Floats], schema: Schema) -> list[int]:
    """Return the numeric features that have at most one value in the sample."""
    return [f for f, own in enumerate(cuts) if not len(own) and f not in schema.n_codes]


def distinct_values(table: Table, feature: int) -> Floats:
    column = np.empty((1, table.shape[0]))
    read_columns(table, feature, column)
    values = column[0][column[0] == column[0]]
    return np.unique(np.append(values[:1], values[1:][values[1:] != values[:-1]]))


def cut_distinct(own: Floats, max_bin: int, communicator: Communicator) -> Floats:
    """Cut a feature that is nearly constant, such as a rare flag, by its values in all rows."""
    distinct = np.append(np.unique(np.concatenate(communicator.gather(own))), np.nan)
    return cutting.find_cuts(Table(distinct[:, np.newaxis]), None, max_bin - 1, 1)[0]


def _take_sample(source: Source, weights: Weights) -> tuple[Source, Indices | None]:
    """Return this member's part of the rows that cuts come from, with their weights."""
    rows, sample_weights = _draw_sample(weights)
    return source if rows is None else source.take(rows), sample_weights


def _draw_sample(weights: Weights) -> tuple[Indices | None, Indices | None]:
    if weights.n_all_rows <= SAMPLE_ROWS:
        return None, weights.integers
    rows = sample_rows(weights.n_all_rows)
    if weights.communicator.is_shared:
        rows = weights.communicator.find(rows, weights.n_rows)
    return rows, None if weights.integers is None else weights.integers[rows]


def sample_rows(n_rows: int) -> Indices:
    return draws.one_from_each(_SAMPLE_KEY, n_rows, SAMPLE_ROWS)
