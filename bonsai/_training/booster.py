"""One round of boosting after another."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from bonsai._core import draws
from bonsai._core.matrix import Table
from bonsai._core.predict import Predictor
from bonsai._data.checks import Floats
from bonsai._data.device_table import host_table
from bonsai._model.forest import Forest
from bonsai._model.model import Model
from bonsai._training import monotone, sampling
from bonsai._training.engines import make_engine, make_grower
from bonsai._training.objectives import Objective
from bonsai._training.rows import TrainingRows
from bonsai._training.settings import Purpose, Settings


@dataclass(frozen=True)
class Change:
    """What a round did: it added these trees' values to the scores."""

    trees: list[Forest]

    @property
    def forest(self) -> Forest:
        return self.trees[0] if len(self.trees) == 1 else Forest.join(self.trees)

    def apply(self, table: Table, scores: Floats, n_threads: int) -> None:
        """Do the same to scores of shape (n_rows, n_outputs)."""
        predictor = Predictor(self.forest, scores.shape[1])
        predictor.walk(table, 0, predictor.n_trees, n_threads, scores)


class Booster:
    """Adds rounds to a model, which may have none yet.

    Attributes
    ----------
    n_rounds : int
        Those of `start` included.
    """

    def __init__(
        self, start: Model, rows: TrainingRows, objective: Objective, settings: Settings
    ) -> None:
        self._start, self._rows, self._objective, self._settings = start, rows, objective, settings
        self._rounds: list[list[Forest]] = []
        self._is_monotone = bool(settings.monotone.any())
        self._engine = make_engine(rows, objective.n_outputs, settings)
        self._grower = make_grower(self._engine, settings)
        self._engine.set_loss(objective.code, np.array(objective.parameters), rows.targets)
        if start.n_rounds:
            self._engine.set_scores(rows.scores_of(start, settings.n_threads).T)
        else:
            self._engine.set_scores(rows.start_scores(start.base_scores).T)

    @property
    def n_rounds(self) -> int:
        return self._start.n_rounds + len(self._rounds)

    def scores(self) -> Floats:
        """Return the training scores, of shape (n_rows, n_outputs), valid until the next round."""
        return self._engine.scores().T

    def mean_loss(self) -> float:
        """Return the training loss. A GPU sums it without sending the scores."""
        objective = self._objective
        if self._settings.device == "cpu" or objective.can_cross:
            return objective.mean_loss(self._rows, self.scores(), self._settings.n_threads)
        return objective.scale * self._rows.weights.divide(self._engine.sum_losses())

    def trees(self, n_rounds: int | None = None) -> list[Forest]:
        """Return the parts of the forest after `n_rounds`, by default all."""
        rounds = self._rounds[: None if n_rounds is None else n_rounds - self._start.n_rounds]
        return [self._start._forest, *(tree for trees in rounds for tree in trees)]

    def add_round(self) -> Change:
        dropped = self._choose_dropped()
        if not dropped:
            self._rounds.append(self._grow_round(1.0))
            return Change(self._rounds[-1])

        # DART: the new trees take over a share of what the dropped ones did.
        share = self._settings.learning_rate / (len(dropped) + self._settings.learning_rate)
        absent = [tree for index in dropped for tree in self._rounds[index]]
        withheld = np.zeros((self._rows.weights.n_rows, self._objective.n_outputs))
        Change(absent).apply(host_table(self._rows.table), withheld, self._settings.n_threads)
        self._engine.set_scores(self._engine.scores() - withheld.T)
        self._rounds.append(self._grow_round(share / self._settings.learning_rate))
        self._engine.set_scores(self._engine.scores() + (1 - share) * withheld.T)
        for index in dropped:
            self._rounds[index] = [tree.scaled(1 - share) for tree in self._rounds[index]]
        return Change([tree.scaled(-share) for tree in absent] + self._rounds[-1])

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
        """Give the engine this round's derivatives and rows; return those that renewal may use."""
        engine, settings, objective = self._engine, self._settings, self._objective
        if objective.function is None:
            engine.compute_gradients()
        else:
            engine.set_gradients(*objective.derive(self._rows.targets, engine.scores()))
        if settings.overrides.host_gradients:
            engine.set_gradients(*engine.derivatives())

        if settings.sampler == "goss":
            gradients, hessians = engine.derivatives()
            flags, factors = sampling.goss(gradients, self._rows.weights, settings, self.n_rounds)
            engine.set_gradients(gradients * factors, hessians * factors)
            engine.select_rows(flags)
            return None  # its rows lean towards large residuals, so leaves are renewed from all
        if settings.subsample < 1:
            engine.sample_rows(settings.key(Purpose.ROWS, self.n_rounds), settings.subsample)
            if objective.renews:
                own = self._rows.weights
                return sampling.bernoulli_flags(
                    settings, self.n_rounds, own.n_rows, own.communicator
                )
        return None

    def _grow_tree(self, output: int, selected: NDArray[np.uint8] | None) -> Forest:
        settings, rows = self._settings, self._rows
        features = draws.random_subset(
            rows.cuts.n_features,
            settings.feature_fraction,
            settings.key(Purpose.TREE_FEATURES, self.n_rounds, output),
        )
        is_split, feature, bins, missing_left, gain, value, cover = self._grower.grow(
            output, features, settings.key(Purpose.NODE_FEATURES, self.n_rounds, output)
        )
        if self._objective.renews:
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
        set_size, set_words = self._grower.categories.sets(feature, bins)
        tree = Forest.single(
            oblivious=settings.grower == "oblivious",
            is_split=is_split,
            feature=feature,
            threshold=np.where(set_size, 0.0, rows.cuts.thresholds(feature, bins)),
            missing_left=missing_left,
            set_size=set_size,
            set_words=set_words,
            gain=gain,
            value=value,
            cover=cover,
        )
        if self._is_monotone and settings.monotone[feature].any():
            if settings.grower == "oblivious":
                return replace(tree, value=monotone.project_oblivious(tree, settings.monotone))
            if self._objective.renews:
                return replace(tree, value=monotone.clamp_dense(tree, settings.monotone))
        return tree
