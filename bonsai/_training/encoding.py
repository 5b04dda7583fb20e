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
from bonsai._data.bin_mapper import BinMapper
from bonsai._data.binned import bin_source, widened
from bonsai._data.binning import learn_cuts
from bonsai._data.categories import Categories
from bonsai._data.encoding import RANK, Encoding, entries
from bonsai._data.rows import Rows
from bonsai._data.sources import Placement
from bonsai._data.sources.columns import Chunk, Coded, Column
from bonsai._data.sources.host import HostSource
from bonsai._data.values import Category, missing_numbers
from bonsai._model.ensemble import Ensemble
from bonsai._objectives.base import Objective
from bonsai._objectives.regression import AbsoluteError
from bonsai._runtime.aliases import Floats
from bonsai._training.booster import Booster
from bonsai._training.effects import Grouping
from bonsai._training.loop import Training
from bonsai._training.settings import Purpose, Settings
from bonsai._training.slopes import Contrast, slopes

_MOST_EFFECTS = 16  # of a column; more outputs are mixed into so many, with random signs
_PILOT_ROUNDS, _ADJUSTED = 24, "adjusted effect"
_MOST_CONTRASTS, _MOST_LEVELS = 12, 4  # that slopes are tried on, in all and of one column
_LIFETIME = 4.0  # of a weak column's statistics, as a shrinkage for each output
_CLIPPED_BEYOND = 4  # median errors, under a loss that resists outliers

Derivatives = tuple[Floats, Floats]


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
        source = HostSource.of_columns(learnt.features)
        cuts = learn_cuts(source, rows.weights, start.mapper.max_bin, settings.placement)
        first = _earlier_place(start, learnt.encoding, cuts)
        if first is None:
            first, start = start.mapper.n_features, start.with_encoding(learnt.encoding, cuts)
        else:
            start = start.with_encoding_at(first, learnt.encoding)
        columns[first - n_plain : first - n_plain + len(cuts)] = _compact(source, cuts, training)
        for feature, part in enumerate(learnt.encoding.parts, first):
            fresh[feature] = math.inf if part == RANK else learnt.lifetime
    if not columns:
        return training, fresh
    matrix = bin_source(widened(training.matrix, columns), start.mapper, settings.placement)
    return replace(training, start=start, matrix=matrix, rows=replace(rows, features=matrix)), fresh


def _compact(source: HostSource, cuts: list[Floats], training: Training) -> list[Column]:
    """Return features as bins that read as their upper edges, which take less memory."""
    mapper = BinMapper.from_cuts(cuts, training.start.mapper.max_bin)
    bins = mapper.assign(source.table, training.settings.n_threads)
    edges = np.split(mapper.edges, mapper.first_edge[1:-1])
    return [Column([Chunk(bins[k])], None, own, is_category=True) for k, own in enumerate(edges)]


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
    present = list(itertools.compress(coded.values, np.bincount(coded.codes[coded.codes >= 0])))
    categories = Categories.of(set(order).union(*communicator.gather(present)) - absent)
    of_rows = entries(categories, coded, schema.kind(column), schema.missing)[coded.codes]
    n_entries, parts, share = len(categories.kept) + 2, {}, 0.0
    if order:
        ranks = np.full(n_entries, math.nan)
        for rank, category in enumerate(order):
            if category not in absent:
                ranks[categories.codes[category]] = rank
        parts[RANK] = ranks, ranks[of_rows]
    if column in schema.large and not settings.monotone[schema.feature_of(column)]:
        grouping = Grouping.of(
            of_rows, n_entries, settings.key(Purpose.CATEGORY_FOLDS), communicator
        )
        counts = grouping.counts.astype(np.float64)
        if np.ptp(counts[counts > 0]):
            parts["count"] = counts, counts[of_rows] - 1  # a new row is not among them either
        for name, derivatives in pilot.derivatives():
            if effects := grouping.effects(*derivatives):
                parts[name], share = effects[:2], max(share, effects.share)
            if name == _ADJUSTED:
                key = settings.key(Purpose.SLOPE_ROWS)
                found = slopes(grouping, derivatives, pilot.contrasts, key)
                parts |= {slope: own[:2] for slope, own in found}
    if not parts:
        return None
    values = np.array([table for table, _ in parts.values()])
    features = [Column([Chunk(by_row)], is_category=True) for _, by_row in parts.values()]
    lifetime = _LIFETIME * training.objective.n_outputs / (1 - share) if share < 1 else math.inf
    return _Learnt(Encoding(column, categories, tuple(parts), values), features, lifetime)


def _agreed_order(coded: Coded, training: Training) -> list[Category]:
    """Return the categories in their stated order; none unless all members state the same."""
    own = [coded.order() if coded.order else []] if len(coded.codes) else []
    first, *others = (order for each in training.rows.communicator.gather(own) for order in each)
    return [own for own in first if own is not None] if all(o == first for o in others) else []


class _Pilot:
    """The derivatives that effects are made of: at the start, and after a short fit.

    Attributes
    ----------
    contrasts : list
        Those of the features that gained most in that fit, once it has run.
    """

    def __init__(self, training: Training) -> None:
        self._training = training
        self._found: dict[str, Derivatives] = {}
        self.contrasts: list[Contrast] = []

    def derivatives(self) -> Iterator[tuple[str, Derivatives]]:
        """Yield each effect's name with its rows' weighted gradients and hessians."""
        weight = self._training.rows.weight
        self._found = self._found or self._unweighted()
        for name, (gradients, hessians) in self._found.items():
            if weight is not None:
                gradients, hessians = gradients * weight, hessians * weight
            yield name, (gradients, hessians)

    def _unweighted(self) -> dict[str, Derivatives]:
        training = self._training
        rows, objective, start = training.rows, training.objective, training.start.plain()
        if objective.refits_leaves:  # whatever its quantile or delta, which may not be known yet
            objective = AbsoluteError({}, len(rows.targets))
            offsets = None if rows.offsets is None else rows.offsets[: objective.n_outputs]
            rows = replace(rows, offsets=offsets)
            base_scores = objective.start_scores(rows, training.settings.n_threads)
            start = replace(start, base_scores=base_scores)
        settings = _pilot_settings(training)
        booster = Booster(start, rows, training.matrix, objective, settings)
        gradients, hessians = _derivatives(booster, objective)
        if len(gradients) > _MOST_EFFECTS:
            return {
                f"effect {k}": (
                    _mixed(gradients, settings.key(Purpose.EFFECT_SIGNS, k)),
                    np.ones(len(rows)),
                )
                for k in range(_MOST_EFFECTS)
            }
        if len(gradients) > 1:
            pairs = zip(gradients, hessians, strict=True)
            return {f"effect {output}": pair for output, pair in enumerate(pairs)}
        found = {"effect": (gradients[0], hessians[0])}
        if settings.usable.any():
            for _ in range(_PILOT_ROUNDS):
                booster.add_round()
            gradients, hessians = _derivatives(booster, objective)
            found[_ADJUSTED], forest = (gradients[0], hessians[0]), booster.forest()
            gains = np.bincount(forest.feature, forest.gain, len(settings.usable))
            ranked = [f for f in np.argsort(-gains, kind="stable").tolist() if settings.usable[f]]
            self.contrasts = list(itertools.islice(_contrasts(training, ranked), _MOST_CONTRASTS))
        return found


def _contrasts(training: Training, features: list[int]) -> Iterator[Contrast]:
    """Yield a number's rank, or else a flag for each of a column's commonest categories."""
    matrix, schema = training.matrix, training.start.schema
    bins = bin_source(matrix, matrix.mapper, Placement(None, training.settings.n_threads)).bins
    titles = schema.feature_titles()
    for feature in features:
        own, n_bins = bins[feature], int(matrix.mapper.n_bins[feature])  # the last is for missing
        if (categories := schema.feature_categories.get(feature)) is None:
            ranks = (2 * np.arange(n_bins - 1) - (n_bins - 2)) / n_bins
            yield Contrast(titles[feature], own, np.append(ranks, 0.0))
            continue
        counts = np.bincount(own, minlength=n_bins).astype(np.int64)
        counts = training.rows.communicator.reduce(counts)[: len(categories.kept)]
        codes = np.argsort(-counts, kind="stable")[: 1 if len(counts) == 2 else _MOST_LEVELS]
        for code in codes.tolist():
            flags = (np.arange(n_bins) == code).astype(np.float64)
            yield Contrast(titles[feature], own, flags)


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


def _derivatives(booster: Booster, objective: Objective) -> Derivatives:
    """The gradients of a loss that refits its leaves are mere signs, so take clipped errors."""
    if not objective.refits_leaves:
        gradients, hessians = booster.derivatives()
        return gradients.copy(), hessians.copy()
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
