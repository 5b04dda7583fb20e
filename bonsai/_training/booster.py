"""One round of boosting after another."""

import math
from dataclasses import replace
from fractions import Fraction

import numpy as np
from numpy.typing import NDArray

from bonsai._core import draws
from bonsai._data.binned import BinnedMatrix, bin_source
from bonsai._data.rows import Rows
from bonsai._data.sources import Placement
from bonsai._model.builder import ForestBuilder
from bonsai._model.ensemble import Ensemble
from bonsai._model.forest import Forest
from bonsai._objectives.base import Objective
from bonsai._runtime.aliases import Floats, Mask
from bonsai._runtime.vector_code import best_build
from bonsai._training import monotone, sampling
from bonsai._training.engines import make_engine, make_grower, make_host_scores
from bonsai._training.fading import Fading
from bonsai._training.settings import Purpose, Settings
from bonsai._training.tracking import add_trees, scores_of
from bonsai._training.vector_leaves import VectorLeaves


class Booster:
    """Adds rounds to an ensemble, which may have none yet.

    In a round, the objective gives the engine its gradients and the booster picks the rows. Then,
    for each output, the grower grows a tree. The booster turns its bins into thresholds, has its
    leaves refitted or constrained, and adds it to the engine's scores. No tree learns from the
    `hidden` rows, which are scored like the others.

    If the outputs share one tree, their scores and derivatives stay on the host. The engine then
    has a single output, and grows the tree on a sketch of those; see `VectorLeaves`.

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
        self._shown = None if hidden is None else (~hidden).view(np.uint8)
        self.rows, self._matrix, self._objective, self._settings = rows, matrix, objective, settings
        self._n_earlier, self._builder = start.n_rounds, ForestBuilder(start.forest)
        self._rounds: list[list[Forest]] = []  # this fit's again, if DART may drop them
        self._scores: Floats | None = None
        categories = start.schema.feature_categories
        self._forgotten = {f: own.forgotten for f, own in categories.items() if own.forgotten}
        self._fading = Fading(start.forest, start.n_rounds, settings)
        self._is_monotone = bool(settings.monotone.any())
        n_outputs, weights = objective.n_outputs, rows.weights
        self._shares_tree = settings.shares_tree(n_outputs)
        self._engine = make_engine(matrix, weights, 1 if self._shares_tree else n_outputs, settings)
        self._grower = make_grower(self._engine, settings)
        self._outputs = self._engine  # whichever holds the scores and derivatives
        if self._shares_tree:
            self._outputs = make_host_scores(matrix, weights, n_outputs, settings)
            self._last_round = start.forest[-n_outputs:]
        self._outputs.set_loss(objective.code, np.array(objective.parameters), rows.targets)
        self._outputs.set_scores(scores_of(start, rows, settings.n_threads))

    @property
    def n_rounds(self) -> int:
        return self._n_earlier + len(self._builder)

    def scores(self) -> Floats:
        if self._scores is None:  # a GPU sends them once a round, however many metrics ask
            self._scores = self._outputs.scores()
        return self._scores

    def derivatives(self) -> tuple[Floats, Floats]:
        """Return the unweighted gradients and hessians, valid until the next round."""
        self._objective.set_gradients(self._outputs, self.rows)
        return self._outputs.derivatives()

    def sum_losses(self) -> Fraction | None:
        if not self._shares_tree:
            return self._engine.sum_losses()
        objective, rows = self._objective, self.rows
        total: Fraction | None = best_build("evaluation").sum_losses(
            objective.code,
            np.array(objective.parameters),
            rows.targets,
            self.scores(),
            rows.weights,
            self._settings.n_threads,
        )
        return total

    def forest(self, n_rounds: int | None = None) -> Forest:
        """Return a view of the trees of the first `n_rounds`, by default all."""
        return self._builder.forest((n_rounds or self.n_rounds) - self._n_earlier)

    def add_round(self, factor: float = 1.0) -> list[Forest]:
        """Return the change: trees, an output after another, whose values the scores gained.

        Each is a forest of one tree, or else of a whole round whose trees have the same splits.
        `factor` multiplies the learning rate of a round that drops none.
        """
        self._scores, dropped = None, self._choose_dropped()
        trees, taken = self._replace(dropped) if dropped else (self._grow_round(factor), [])
        self._builder.add_round(trees)
        if self._settings.dart_drop_rate:
            self._rounds.append(trees)
        return taken + trees

    def _replace(self, dropped: list[int]) -> tuple[list[Forest], list[Forest]]:
        """DART: return new trees that take over a share of what some rounds did, and that share."""
        engine, rate, n_threads = (
            self._outputs,
            self._settings.learning_rate,
            self._settings.n_threads,
        )
        share = rate / (len(dropped) + rate)
        absent = [tree for index in dropped for tree in self._rounds[index]]
        self._matrix = bin_source(self._matrix, self._matrix.mapper, Placement(None, n_threads))
        withheld = np.zeros((self._objective.n_outputs, len(self.rows)))
        add_trees(absent, self._matrix, withheld, n_threads)
        engine.set_scores(engine.scores() - withheld)
        trees = self._grow_round(share / rate)
        engine.set_scores(engine.scores() + (1 - share) * withheld)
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
        selected = self._prepare_rows()
        if self._shares_tree:
            trees = [self._add_shared_tree(selected, factor)]
        else:
            trees = [self._add_tree(k, selected, factor) for k in range(self._objective.n_outputs)]
        self._fading.record(trees, factor)
        return trees

    def _prepare_rows(self) -> NDArray[np.uint8] | None:
        """Set this round's derivatives and rows. Return the rows if the host fills the leaves."""
        outputs, settings, objective = self._outputs, self._settings, self._objective
        objective.set_gradients(outputs, self.rows)
        if settings.overrides.host_gradients:
            outputs.set_gradients(*outputs.derivatives())

        if (shown := self._shown) is not None:
            if settings.subsample < 1:
                shown = shown & sampling.bernoulli_flags(
                    settings, self.n_rounds, len(shown), self.rows.communicator
                )
            self._engine.select_rows(shown)
            return shown
        if settings.sampler == "goss":
            gradients, hessians = outputs.derivatives()
            flags, factors = sampling.goss(gradients, self.rows.weights, settings, self.n_rounds)
            outputs.set_gradients(gradients * factors, hessians * factors)
            self._engine.select_rows(flags)
            return flags
        if settings.subsample < 1:
            self._engine.sample_rows(settings.key(Purpose.ROWS, self.n_rounds), settings.subsample)
            if objective.refits_leaves or self._shares_tree:
                own = self.rows.weights
                return sampling.bernoulli_flags(
                    settings, self.n_rounds, own.n_rows, own.communicator
                )
        return None

    def _add_tree(self, output: int, selected: NDArray[np.uint8] | None, factor: float) -> Forest:
        settings, tree = self._settings, self._grow_tree(output)
        value = tree.value
        if self._objective.refits_leaves:
            value = self._refit(output, self._engine.leaves(), selected, len(value))
        value = self._bounded(value)
        if self._is_monotone and settings.monotone[tree.feature].any():
            if settings.grower == "oblivious":
                value = monotone.project_oblivious(replace(tree, value=value), settings.monotone)
            elif self._objective.refits_leaves:
                value = monotone.clamp_dense(replace(tree, value=value), settings.monotone)
        value = _scaled(value, factor)
        self._engine.add_to_scores(output, value)
        return tree if value is tree.value else replace(tree, value=value)

    def _add_shared_tree(self, selected: NDArray[np.uint8] | None, factor: float) -> Forest:
        vectors = VectorLeaves(*self._outputs.derivatives(), self.rows.weights, self._settings)
        self._engine.set_gradients(*vectors.sketch(self.n_rounds, self._last_round))
        tree, leaves = self._grow_tree(0), self._engine.leaves()
        is_sampled = self._settings.sampler != "goss" and self._settings.subsample < 1
        if is_sampled and self._objective.couples_outputs:
            # A leaf has few rows of each class, and can spare none.
            weights, selected = self.rows.weights, self._shown
            if selected is None:
                tree = replace(tree, cover=weights.by_class(leaves, len(tree.value)) * weights.unit)
        values, gains = vectors.fill(tree, leaves, selected)
        if self._objective.refits_leaves:
            for output in range(len(values)):
                values[output] = self._refit(output, leaves, selected, len(tree.value))
        values = _scaled(self._bounded(values), factor)
        vectors.add(values, leaves, self._outputs.scores())
        self._last_round = tree.for_outputs(values, gains)
        return self._last_round

    def _refit(
        self,
        output: int,
        leaves: NDArray[np.int32],
        selected: NDArray[np.uint8] | None,
        n_leaves: int,
    ) -> Floats:
        settings, rows = self._settings, self.rows
        if settings.sampler == "goss":  # its rows lean towards large residuals, so take all
            selected = None
        residuals = rows.targets[output % len(rows.targets)] - self._outputs.scores()[output]
        return settings.learning_rate * self._objective.leaf_values(
            output, residuals, rows.weights, leaves, selected, n_leaves, settings.n_threads
        )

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
        is_split, feature, bins, missing_left, gain, value, cover = self._grower.grow(
            output, features, settings.key(Purpose.NODE_FEATURES, self.n_rounds, output)
        )
        set_size, set_words = self._grower.categories.sets(feature, bins)
        tree = Forest.single(
            oblivious=settings.grower == "oblivious",
            is_split=is_split,
            feature=feature,
            threshold=np.where(set_size, 0.0, self._matrix.mapper.thresholds(feature, bins)),
            missing_left=missing_left,
            set_size=set_size,
            set_words=set_words,
            gain=gain,
            value=value,
            cover=cover,
        )
        if self._forgotten:  # no row has such a code, so the scores are as they were
            tree = tree.with_missing(self._forgotten)
        return tree


def _scaled(values: Floats, factor: float) -> Floats:
    if factor != 1:
        values = values * factor
    if not np.isfinite(values).all():
        raise ValueError(
            "Training diverged: a leaf value is no longer finite. Lower learning_rate, "
            "or raise lambda_l2."
        )
    return values
