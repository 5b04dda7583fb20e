"""Learning the encodings of a fit's large and ordered categorical columns.

They depend on the training rows and their targets, so each fit learns its own, also from a Dataset.
An ordered column offers each category's rank. A large one offers:

- its count of training rows;
- its effect on the target, for each output;
- its adjusted effect: that on what a short fit of the other columns leaves. It shows a small effect
  that those columns would drown;
- up to three slopes: how it changes the effects of other columns.
"""

import itertools
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from bonsai._core import draws
from bonsai._data import selection
from bonsai._data.binned import with_features
from bonsai._data.binning import cut_lookups
from bonsai._data.categories import Categories
from bonsai._data.device_scores import DeviceScores
from bonsai._data.encoding import RANK, Encoding, entries
from bonsai._data.rows import Rows
from bonsai._data.sources.columns import Chunk, Coded, Column, code_type
from bonsai._data.sources.device import download
from bonsai._data.values import Category, missing_numbers
from bonsai._model.ensemble import Ensemble
from bonsai._objectives.base import Objective
from bonsai._objectives.regression import AbsoluteError
from bonsai._runtime.aliases import Floats, Indices
from bonsai._runtime.devices import DeviceArray, cuda
from bonsai._training.booster import Booster
from bonsai._training.effects import N_FOLDS, Contrast, DeviceGrouping, Grouping
from bonsai._training.loop import Training
from bonsai._training.settings import Purpose, Settings
from bonsai._training.slopes import slopes

_MOST_EFFECTS = 16  # of a column; more outputs are mixed into so many, with random signs
_PILOT_ROUNDS, _ADJUSTED = 24, "adjusted effect"
_MOST_CONTRASTS, _MOST_LEVELS = 12, 4  # that slopes are tried on, in all and of one column
_LIFETIME = 4.0  # of a weak column's statistics, as a shrinkage for each output
_AMPLE_ROWS = 300  # for each category of a column
_FETCHED_ROWS = 1 << 19  # up to which a GPU sends a whole column sooner than a sample of it
_CLIPPED_BEYOND = 4  # median errors, under a loss that resists outliers

Derivatives = tuple[Floats | DeviceArray, Floats | DeviceArray]


class _Learnt(NamedTuple):
    """An encoding, with what the training rows read in place of its table."""

    encoding: Encoding
    features: list[Column]
    lifetime: float


def encode(training: Training, coded: Mapping[int, Coded]) -> tuple[Training, dict[int, float]]:
    """Add encodings to a fit whose matrix has none. `coded` has the training rows' categories.

    A warm start keeps its earlier encodings for its earlier trees. It reuses one only if these rows
    give it again: otherwise they may be the rows whose targets it holds.

    Returns
    -------
    training : Training
    features : dict
        Those of the encodings that new trees may split on, with their `Settings.lifetimes`.
    """
    start, rows, settings = training.start, training.rows, training.settings
    schema, columns = start.schema, start.schema.encoded_features(coded)
    fresh: dict[int, float] = {}
    n_plain, pilot = training.matrix.shape[1], _Pilot(training)
    for column in schema.encoded:
        if (learnt := _learn(column, coded[column], training, pilot)) is None:
            continue
        cuts = cut_lookups(learnt.features, rows.weights, start.mapper.max_bin, settings.placement)
        first = _earlier_place(start, learnt.encoding, cuts)
        if first is None:
            first, start = start.mapper.n_features, start.with_encoding(learnt.encoding, cuts)
        else:
            start = start.with_encoding_at(first, learnt.encoding)
        columns[first - n_plain : first - n_plain + len(cuts)] = learnt.features
        for feature, part in enumerate(learnt.encoding.parts, first):
            fresh[feature] = math.inf if part == RANK else learnt.lifetime
    if not columns:
        return training, fresh
    matrix = with_features(training.matrix, columns, start.mapper, settings.placement)
    return replace(training, start=start, matrix=matrix, rows=replace(rows, features=matrix)), fresh


def _earlier_place(start: Ensemble, encoding: Encoding, cuts: list[Floats]) -> int | None:
    """Return the first feature of an encoding for which this one can stand in every tree."""
    for first, earlier in start.schema.placed_encodings():
        if (
            (earlier.column, earlier.parts) == (encoding.column, encoding.parts)
            and all(np.array_equal(start.mapper.cuts(first + k), own) for k, own in enumerate(cuts))
            and start.discreet_encoding(first, encoding).same_as(earlier)
        ):
            return first
    return None


def _learn(column: int, coded: Coded, training: Training, pilot: "_Pilot") -> _Learnt | None:
    schema, settings, communicator = (
        training.start.schema,
        training.settings,
        training.rows.communicator,
    )
    order = _agreed_order(coded, training) if column in schema.ordered else []
    absent = {None, *missing_numbers(schema.missing)}
    present = list(itertools.compress(coded.values, coded.totals(None, settings.n_threads)))
    categories = Categories.of(set(order).union(*communicator.gather(present)) - absent)
    of_codes = entries(categories, coded, schema.kind(column), schema.missing)
    n_entries, parts, share = len(categories.kept) + 2, {}, 0.0
    if order:
        ranks = np.full(n_entries, math.nan)
        for rank, category in enumerate(order):
            if category not in absent:
                ranks[categories.codes[category]] = rank
        parts[RANK] = ranks, coded.codes, ranks[of_codes]
    if column in schema.large and not settings.monotone[schema.feature_of(column)]:
        key = settings.key(Purpose.CATEGORY_FOLDS)
        if pilot.is_on_gpu:
            placement = settings.placement
            grouping = DeviceGrouping.of_codes(coded.codes, of_codes, n_entries, key, placement)
        else:
            grouping = Grouping.of(
                of_codes[coded.codes], n_entries, training.rows.draws(key), communicator
            )
        counts = grouping.counts.astype(np.float64)
        cells = grouping.cells.astype(code_type(N_FOLDS * n_entries), copy=False)
        if np.ptp(counts[counts > 0]):  # a row is not among the others, and nor is a new one
            parts["count"] = counts, cells, np.repeat(counts - 1, N_FOLDS)
        # Given enough rows of each category, the trees find by sets what the pilot would tell.
        n_kept = len(categories.kept)
        is_ample = (
            n_kept < training.start.mapper.max_bin - 1 and counts.sum() >= _AMPLE_ROWS * n_kept
        )
        adjusted = None if is_ample else pilot.adjusted()
        later = {_ADJUSTED: adjusted.derivatives} if adjusted else {}
        for name, (gradients, hessians) in (pilot.first() | later).items():
            if effects := grouping.effects(gradients, hessians, training.rows.weight):
                parts[name] = effects.by_category, cells, effects.by_cell
                share = max(share, effects.share)
        if adjusted:
            key, weight = settings.key(Purpose.SLOPE_ROWS), training.rows.weight
            for name, own in slopes(grouping, *adjusted, key, weight):
                parts[name] = own.by_category, cells, own.by_cell
    if not parts:
        return None
    values = np.array([table for table, _, _ in parts.values()])
    features = [Column([Chunk(keys)], None, own, True) for _, keys, own in parts.values()]
    lifetime = _LIFETIME * training.objective.n_outputs / (1 - share) if share < 1 else math.inf
    return _Learnt(Encoding(column, categories, tuple(parts), values), features, lifetime)


def _agreed_order(coded: Coded, training: Training) -> list[Category]:
    """Return the categories in their stated order; none unless all members state the same."""
    own = [coded.order() if coded.order else []] if len(coded.codes) else []
    first, *others = (order for each in training.rows.communicator.gather(own) for order in each)
    return [own for own in first if own is not None] if all(o == first for o in others) else []


class _Adjusted(NamedTuple):
    """What is left after the pilot's fit."""

    derivatives: Derivatives
    contrasts: list[Contrast]  # of the features that gained most


class _Pilot:
    """The unweighted derivatives that effects are made of: at the start, and after a short fit.

    Each is made when first asked for. The members make them together, so cached_property will not
    do: before Python 3.12 it takes one lock for all threads.
    """

    def __init__(self, training: Training) -> None:
        self._training, self._objective = training, training.objective
        self._first: dict[str, Derivatives] = {}
        self._adjusted: _Adjusted | None = None
        is_alone = not training.rows.communicator.is_shared and training.rows.queries is None
        self.is_on_gpu = training.settings.gpu is not None and is_alone

    def _start(self) -> None:
        training = self._training
        rows, start = training.rows, training.start.plain()
        if self._objective.refits_leaves:  # whatever its quantile or delta, which may not be known
            self._objective = AbsoluteError({}, len(rows.targets))
            offsets = None if rows.offsets is None else rows.offsets[: len(rows.targets)]
            rows = replace(rows, offsets=offsets)
            base_scores = self._objective.start_scores(rows, training.settings.n_threads)
            start = replace(start, base_scores=base_scores)
        elif (own := self._objective.for_effects(rows)) is not None:
            self._objective = own
            start = replace(start, base_scores=own.start_scores(rows, training.settings.n_threads))
        self._settings = _pilot_settings(training)
        self._booster = Booster(start, rows, training.matrix, self._objective, self._settings)

    def _derive(self) -> Derivatives:
        is_mixed = self._objective.n_outputs > _MOST_EFFECTS
        to_host = self._settings.gpu is not None and (is_mixed or not self.is_on_gpu)
        return _derivatives(self._booster, self._objective, to_host)

    def first(self) -> dict[str, Derivatives]:
        """Return those at the start, by the name of their effect."""
        if self._first:
            return self._first
        self._start()
        gradients, hessians = self._derive()
        if len(gradients) > _MOST_EFFECTS:
            ones = np.ones(len(self._training.rows))
            for k in range(_MOST_EFFECTS):
                key = self._settings.key(Purpose.EFFECT_SIGNS, k)
                self._first[f"effect {k}"] = _mixed(gradients, key), ones
        elif len(gradients) > 1:
            pairs = zip(gradients, hessians, strict=True)
            self._first = {f"effect {output}": pair for output, pair in enumerate(pairs)}
        else:
            self._first = {"effect": (gradients[0], hessians[0])}
        return self._first

    def adjusted(self) -> _Adjusted | None:
        """Return None with several outputs, or with no other column."""
        if self._adjusted or len(self.first()) > 1 or not self._settings.usable.any():
            return self._adjusted
        self._booster.add_rounds(_PILOT_ROUNDS)
        gradients, hessians = self._derive()
        forest, usable = self._booster.forest(), self._settings.usable
        gains = np.bincount(forest.feature, forest.gain, len(usable))
        ranked = [f for f in np.argsort(-gains, kind="stable").tolist() if usable[f]]
        contrasts = list(itertools.islice(_contrasts(self._training, ranked), _MOST_CONTRASTS))
        self._adjusted = _Adjusted((gradients[0], hessians[0]), contrasts)
        return self._adjusted


def _contrasts(training: Training, features: list[int]) -> Iterator[Contrast]:
    """Yield a number's rank, or else a flag for each of a column's commonest categories."""
    matrix, schema = training.matrix, training.start.schema
    titles = schema.feature_titles()
    stays_on_gpu = len(training.rows) > _FETCHED_ROWS and not training.rows.communicator.is_shared
    for feature in features:
        own = matrix.bins[feature]
        if matrix.gpu is not None and not stays_on_gpu:
            own = download(own, None)
        n_bins = int(matrix.mapper.n_bins[feature])  # the last is for missing
        if (categories := schema.feature_categories.get(feature)) is None:
            ranks = (2 * np.arange(n_bins - 1) - (n_bins - 2)) / n_bins
            yield Contrast(titles[feature], own, np.append(ranks, 0.0))
            continue
        counts = training.rows.communicator.reduce(_count_bins(own, n_bins))[: len(categories.kept)]
        codes = np.argsort(-counts, kind="stable")[: 1 if len(counts) == 2 else _MOST_LEVELS]
        for code in codes.tolist():
            flags = (np.arange(n_bins) == code).astype(np.float64)
            yield Contrast(titles[feature], own, flags)


def _count_bins(bins: DeviceArray, n_bins: int) -> Indices:
    """The bins may also be on the host."""
    if isinstance(bins, np.ndarray):
        return np.bincount(bins, minlength=n_bins).astype(np.int64)
    counts: Indices
    _, counts = cuda().Kernels(bins.device).deal_cells(bins, np.arange(n_bins), n_bins, 1, 0)
    return counts


def _pilot_settings(training: Training) -> Settings:
    """None of the fit's own choices counts, so a warm start on the same rows learns the same."""
    schema, n_features = training.start.schema, training.matrix.shape[1]
    usable = np.ones(n_features, bool)
    usable[[schema.feature_of(column) for column in schema.large]] = False
    return replace(
        training.settings,
        n_estimators=_PILOT_ROUNDS,
        learning_rate=0.3,
        grower="leafwise",
        max_depth=None,
        max_leaves=8,
        min_data_in_leaf=20,
        lambda_l1=0.0,
        min_gain_to_split=0.0,
        feature_fraction=1.0,
        feature_fraction_bynode=1.0,
        sampler="bernoulli",
        subsample=1.0,
        dart_drop_rate=0.0,
        usable=usable,
        lifetimes={},
        monotone=np.zeros(n_features, np.int8),
        interaction_groups=np.zeros((0, n_features), np.uint8),
    )


def _derivatives(booster: Booster, objective: Objective, to_host: bool) -> Derivatives:
    """The gradients of a loss that refits its leaves are mere signs, so take clipped errors."""
    if not objective.refits_leaves:
        return booster.derivatives() if to_host else booster.copy_derivatives()
    if not to_host and isinstance(raw := booster.raw(), DeviceScores):
        return raw.clipped_errors(booster.rows.targets, _CLIPPED_BEYOND)
    errors = booster.scores() - booster.rows.targets
    for own in errors:
        limit = _CLIPPED_BEYOND * _median_size(own, booster.rows)
        np.clip(own, -limit, limit, out=own)
    return errors, np.ones_like(errors)


def _median_size(errors: Floats, rows: Rows) -> float:
    """Errors of zero are left out, as a target that is mostly one value has little else."""
    sizes = np.abs(errors[errors != 0])
    n_all = sum(rows.communicator.gather(len(sizes)))
    return selection.value_at(sizes, n_all // 2, rows.communicator) if n_all else 0.0


def _mixed(gradients: Floats, key: int) -> Floats:
    total = np.zeros(gradients.shape[1])
    for own, draw in zip(gradients, draws.uniform(key, len(gradients)), strict=True):
        total += own if draw < 0.5 else -own
    return total
