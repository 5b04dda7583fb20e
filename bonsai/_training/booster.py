"""One round of boosting after another."""

import itertools
import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bonsai._core import draws
from bonsai._core.rounds import DIVERGED, Rounds, run_side_by_side
from bonsai._data.binned import BinnedMatrix
from bonsai._data.device_scores import Raw
from bonsai._data.rows import Rows
from bonsai._model.builder import ForestBuilder
from bonsai._model.ensemble import Ensemble
from bonsai._model.forest import Forest
from bonsai._objectives.base import Objective
from bonsai._runtime.aliases import Floats, Mask
from bonsai._runtime.devices import DeviceArray
from bonsai._training import monotone
from bonsai._training.engines import make_grower
from bonsai._training.fading import Fading
from bonsai._training.settings import Purpose, Settings
from bonsai._training.steps import DeviceSteps, Steps
from bonsai._training.tracking import scores_of
from bonsai._training.vector_leaves import VectorLeaves

if TYPE_CHECKING:
    from bonsai._core.tree_log import Trees


def is_compiled(rows: Rows, objective: Objective, settings: Settings) -> bool:
    """Return whether `Rounds` can do all that a fit's rounds need."""
    return objective.leaves_all_to_engine and not (
        rows.communicator.is_shared
        or settings.shares_tree(objective.n_outputs)
        or settings.sampler == "goss"
        or settings.dart_drop_rate
        or (settings.grower == "oblivious" and settings.monotone.any())
        or settings.overrides.host_gradients
        or settings.overrides.interpreted
    )


class Booster:
    """Adds rounds to an ensemble, which may have none yet.

    In a round, the objective gives the engine its gradients and the booster picks the rows. Then,
    for each output, the grower grows a tree. The booster turns its bins into thresholds, has its
    leaves refitted or constrained, and adds it to the engine's scores. No tree learns from the
    `hidden` rows, which are scored like the others.

    If the outputs share one tree, it is grown on a sketch of their derivatives; see `VectorLeaves`.

    Attributes
    ----------
    n_rounds : int
        Those of `start` included.
    """

    def __init__(
        self,
        start: Ensemble,
        rows: Rows,
        matrix: BinnedMatrix,
        objective: Objective,
        settings: Settings,
        hidden: Mask | None = None,
    ) -> None:
        self.rows, self._mapper, self._objective = rows, matrix.mapper, objective
        self._settings = settings
        self._n_earlier, self._builder = start.n_rounds, ForestBuilder(start.forest)
        self.n_rounds = start.n_rounds
        self._rounds: list[list[Forest]] = []  # this fit's again, if DART may drop them
        self._scores: Floats | None = None
        categories = start.schema.feature_categories
        self._forgotten = {f: own.forgotten for f, own in categories.items() if own.forgotten}
        self._fading = Fading(start.forest, start.n_rounds, settings)
        self._is_monotone = bool(settings.monotone.any())
        self._shares_tree = settings.shares_tree(objective.n_outputs)
        steps = Steps if settings.gpu is None else DeviceSteps
        self._steps = steps(rows, matrix, objective, settings, hidden)
        self._outputs = self._steps.outputs
        self._grower = make_grower(self._steps.engine, settings)
        if self._shares_tree:
            self._last_round = start.forest[-objective.n_outputs :]
        self._outputs.set_scores(scores_of(start, rows, settings.n_threads))
        self._compiled: Rounds | None = None
        if is_compiled(rows, objective, settings):
            purposes = Purpose.ROWS, Purpose.TREE_FEATURES, Purpose.NODE_FEATURES
            keys = [settings.key(purpose) for purpose in purposes]
            shown = None if hidden is None else (~hidden).view(np.uint8)
            self._compiled = Rounds(
                self._grower, settings, keys, self._fading, shown, objective.step_bound
            )

    def scores(self) -> Floats:
        if self._scores is None:  # a GPU sends them once a round, however many metrics ask
            self._scores = self._outputs.scores()
        return self._scores

    def raw(self) -> Raw:
        return self._steps.raw()

    def derivatives(self) -> tuple[Floats, Floats]:
        """Return the unweighted gradients and hessians, valid until the next round."""
        self._steps.derive()
        return self._outputs.derivatives()

    def copy_derivatives(self) -> tuple[Floats | DeviceArray, Floats | DeviceArray]:
        """Return a copy of them, where the fit runs."""
        self._steps.derive()
        return self._steps.copy_derivatives()

    def forest(self, n_rounds: int | None = None) -> Forest:
        """Return a view of the trees of the first `n_rounds`, by default all."""
        self._collect()
        return self._builder.forest((n_rounds or self.n_rounds) - self._n_earlier)

    def _collect(self) -> None:
        """Take over the trees that compiled rounds have logged."""
        if self._compiled and (n_logged := self.n_rounds - self._n_earlier - len(self._builder)):
            self._builder.add_rounds(self._forest_of(self._compiled.log.take()), n_logged)

    def add_rounds(self, n_rounds: int, factors: Iterable[float] = ()) -> None:
        """Do what so many calls of `add_round` do, with a factor for each or with none."""
        each = factors or itertools.repeat(1.0, n_rounds)
        if self._compiled is None:
            for factor in each:
                self.add_round(factor)
        else:
            self._compiled.run(self.n_rounds, each)
            self._scores, self.n_rounds = None, self.n_rounds + n_rounds

    def add_round(self, factor: float = 1.0) -> list[Forest]:
        """Return the change: trees, an output after another, whose values the scores gained.

        Each is a forest of one tree, or else of a whole round whose trees have the same splits.
        `factor` multiplies the learning rate of a round that drops none.
        """
        self._collect()
        self._scores, dropped = None, self._choose_dropped()
        trees, taken = self._replace(dropped) if dropped else (self._grow_round(factor), [])
        self._builder.add_round(trees)
        self.n_rounds += 1
        if self._settings.dart_drop_rate:
            self._rounds.append(trees)
        return taken + trees

    def _replace(self, dropped: list[int]) -> tuple[list[Forest], list[Forest]]:
        """DART: return new trees that take over a share of what some rounds did, and that share."""
        rate = self._settings.learning_rate
        share = rate / (len(dropped) + rate)
        absent = [tree for index in dropped for tree in self._rounds[index]]
        self._steps.withhold(absent)
        trees = self._grow_round(share / rate)
        self._steps.restore(1 - share)
        self._builder.scale_rounds(dropped, 1 - share)
        for index in dropped:
            self._rounds[index] = [tree.scaled(1 - share) for tree in self._rounds[index]]
        return trees, [tree.scaled(-share) for tree in absent]

    def _choose_dropped(self) -> list[int]:
        """Draw among this fit's own rounds: a warm start keeps the old trees as they are."""
        if not self._settings.dart_drop_rate:
            return []
        draw = draws.uniform(self._settings.key(Purpose.DROPOUT, self.n_rounds), len(self._rounds))
        return np.flatnonzero(draw < self._settings.dart_drop_rate).tolist()

    def _grow_round(self, factor: float) -> list[Forest]:
        outputs, objective = self._outputs, self._objective
        self._steps.derive()
        if self._settings.overrides.host_gradients:
            outputs.set_gradients(*outputs.derivatives())
        self._steps.select_rows(self.n_rounds)
        if self._shares_tree:
            trees = [self._add_shared_tree(factor)]
        else:
            trees = [self._add_tree(output, factor) for output in range(objective.n_outputs)]
        self._fading.record(trees, factor)
        return trees

    def _add_tree(self, output: int, factor: float) -> Forest:
        settings, tree = self._settings, self._grow_tree(output)
        value = tree.value
        if self._objective.refits_leaves:
            value = self._refit(output, len(value))
        value = self._bounded(value)
        if self._is_monotone and settings.monotone[tree.feature].any():
            if settings.grower == "oblivious":
                value = monotone.project_oblivious(replace(tree, value=value), settings.monotone)
            elif self._objective.refits_leaves:
                value = monotone.clamp_dense(replace(tree, value=value), settings.monotone)
        value = _scaled(value, factor)
        self._outputs.add_to_scores(output, value)
        return tree if value is tree.value else replace(tree, value=value)

    def _add_shared_tree(self, factor: float) -> Forest:
        settings, outputs = self._settings, self._steps.shared_outputs()
        vectors = VectorLeaves(outputs, self.rows.weights, settings)
        has_one_unit = self._objective.has_one_unit
        outputs.set_sketch(vectors.direction(self.n_rounds, self._last_round, has_one_unit))
        tree = self._grow_tree(0)
        is_sampled = settings.sampler != "goss" and settings.subsample < 1
        if is_sampled and self._objective.couples_outputs:
            # A leaf has few rows of each class, and can spare none.
            tree = self._steps.take_all_rows(tree)
        values, gains = vectors.fill(tree)
        if self._objective.refits_leaves:
            for output in range(len(values)):
                values[output] = self._refit(output, len(tree.value))
        values = _scaled(self._bounded(values), factor)
        outputs.add_by_leaf(values)
        self._last_round = tree.for_outputs(values, gains)
        return self._last_round

    def _refit(self, output: int, n_leaves: int) -> Floats:
        return self._settings.learning_rate * self._steps.refit(output, n_leaves)

    def _bounded(self, values: Floats) -> Floats:
        bound = self._objective.step_bound
        return np.clip(values, -bound, bound) if bound < math.inf else values

    def _grow_tree(self, output: int) -> Forest:
        """Return the grower's tree for one of the engine's outputs, with thresholds for bins."""
        settings, offered = self._settings, self._fading.offered(self.n_rounds)
        features = np.zeros(len(offered), np.uint8)
        features[offered] = draws.random_subset(
            int(np.count_nonzero(offered)),
            settings.feature_fraction,
            settings.key(Purpose.TREE_FEATURES, self.n_rounds, output),
        )
        key = settings.key(Purpose.NODE_FEATURES, self.n_rounds, output)
        return self._forest_of(self._grower.grow(output, features, key))

    def _forest_of(self, trees: "Trees") -> Forest:
        is_split, feature, bins, missing_left, gain, n_splits, set_size, set_words, value, cover = (
            trees
        )
        forest = Forest(
            oblivious=np.full(len(n_splits), self._settings.grower == "oblivious", np.uint8),
            n_splits=n_splits,
            is_split=is_split,
            feature=feature,
            threshold=np.where(set_size, 0.0, self._mapper.thresholds(feature, bins)),
            missing_left=missing_left,
            set_size=set_size,
            set_words=set_words,
            gain=gain,
            value=value,
            cover=cover,
        )
        if self._forgotten:  # no row has such a code, so the scores are as they were
            forest = forest.with_missing(self._forgotten)
        return forest


def add_side_by_side(
    boosters: Sequence[Booster], factors: Sequence[Sequence[float]], n_threads: int
) -> None:
    """Give each booster a few rounds, one for each of its equally many factors.

    Compiled boosters share out `n_threads`, each taking one. With 1, they take turns, and each
    uses the threads of its own settings.
    """
    fits = [own._compiled for own in boosters if own._compiled]
    if len(fits) < len(boosters) or min(n_threads, len(fits)) == 1:
        for booster, own in zip(boosters, factors, strict=True):
            booster.add_rounds(len(own), own)
        return
    run_side_by_side(fits, [own.n_rounds for own in boosters], factors, n_threads)
    for booster in boosters:
        booster._scores, booster.n_rounds = None, booster.n_rounds + len(factors[0])


def _scaled(values: Floats, factor: float) -> Floats:
    if factor != 1:
        values = values * factor
    if not np.isfinite(values).all():
        raise ValueError(DIVERGED)
    return values
