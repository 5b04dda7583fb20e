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
from bonsai._training import monotone, sampling
from bonsai._training.engines import make_engine, make_grower
from bonsai._training.settings import Purpose, Settings
from bonsai._training.tracking import add_trees, scores_of


class Booster:
    """Adds rounds to an ensemble, which may have none yet.

    In a round, the objective gives the engine its gradients and the booster picks the rows. Then,
    for each output, the grower grows a tree. The booster turns its bins into thresholds, has its
    leaves refitted or constrained, and adds it to the engine's scores.
    No tree learns from the `hidden` rows, which are scored like the others.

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
        self._is_monotone = bool(settings.monotone.any())
        self._engine = make_engine(matrix, rows.weights, objective.n_outputs, settings)
        self._grower = make_grower(self._engine, settings)
        self._engine.set_loss(objective.code, np.array(objective.parameters), rows.targets)
        self._engine.set_scores(scores_of(start, rows, settings.n_threads))

    @property
    def n_rounds(self) -> int:
        return self._n_earlier + len(self._builder)

    def scores(self) -> Floats:
        if self._scores is None:  # a GPU sends them once a round, however many metrics ask
            self._scores = self._engine.scores()
        return self._scores

    def derivatives(self) -> tuple[Floats, Floats]:
        """Return the unweighted gradients and hessians, valid until the next round."""
        self._objective.set_gradients(self._engine, self.rows)
        return self._engine.derivatives()

    def sum_losses(self) -> Fraction | None:
        return self._engine.sum_losses()

    def forest(self, n_rounds: int | None = None) -> Forest:
        """Return a view of the trees of the first `n_rounds`, by default all."""
        return self._builder.forest((n_rounds or self.n_rounds) - self._n_earlier)

    def add_round(self, factor: float = 1.0) -> list[Forest]:
        """Return the change: trees, an output after another, whose values the scores gained.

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
            self._engine,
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
        trees = []
        for output in range(self._objective.n_outputs):
            tree = self._grow_tree(output, selected)
            trees.append(tree if factor == 1 else tree.scaled(factor))
            if not np.isfinite(trees[-1].value).all():
                raise ValueError(
                    "Training diverged: a leaf value is no longer finite. Lower learning_rate, "
                    "or raise lambda_l2."
                )
            self._engine.add_to_scores(output, trees[-1].value)
        return trees

    def _prepare_rows(self) -> NDArray[np.uint8] | None:
        """Give the engine this round's derivatives and rows; return those for a leaf refit."""
        engine, settings, objective = self._engine, self._settings, self._objective
        objective.set_gradients(engine, self.rows)
        if settings.overrides.host_gradients:
            engine.set_gradients(*engine.derivatives())

        if (shown := self._shown) is not None:
            if settings.subsample < 1:
                shown = shown & sampling.bernoulli_flags(
                    settings, self.n_rounds, len(shown), self.rows.communicator
                )
            engine.select_rows(shown)
            return shown
        if settings.sampler == "goss":
            gradients, hessians = engine.derivatives()
            flags, factors = sampling.goss(gradients, self.rows.weights, settings, self.n_rounds)
            engine.set_gradients(gradients * factors, hessians * factors)
            engine.select_rows(flags)
            return None  # its rows lean towards large residuals, so a refit takes all
        if settings.subsample < 1:
            engine.sample_rows(settings.key(Purpose.ROWS, self.n_rounds), settings.subsample)
            if objective.refits_leaves:
                own = self.rows.weights
                return sampling.bernoulli_flags(
                    settings, self.n_rounds, own.n_rows, own.communicator
                )
        return None

    def _grow_tree(self, output: int, selected: NDArray[np.uint8] | None) -> Forest:
        settings, rows = self._settings, self.rows
        features = np.zeros(len(settings.usable), np.uint8)
        features[settings.usable] = draws.random_subset(
            int(np.count_nonzero(settings.usable)),
            settings.feature_fraction,
            settings.key(Purpose.TREE_FEATURES, self.n_rounds, output),
        )
        is_split, feature, bins, missing_left, gain, value, cover = self._grower.grow(
            output, features, settings.key(Purpose.NODE_FEATURES, self.n_rounds, output)
        )
        if self._objective.refits_leaves:
            residuals = rows.targets[output % len(rows.targets)] - self._engine.scores()[output]
            value = settings.learning_rate * self._objective.leaf_values(
                output,
                residuals,
                rows.weights,
                self._engine.leaves(),
                selected,
                len(value),
                settings.n_threads,
            )
        if (bound := self._objective.step_bound) < math.inf:
            value = np.clip(value, -bound, bound)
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
        if self._is_monotone and settings.monotone[feature].any():
            if settings.grower == "oblivious":
                return replace(tree, value=monotone.project_oblivious(tree, settings.monotone))
            if self._objective.refits_leaves:
                return replace(tree, value=monotone.clamp_dense(tree, settings.monotone))
        return tree
