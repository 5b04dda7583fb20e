"""What a round does to the rows besides growing trees, on the host or on a GPU."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bonsai._core.engine import Engine
from bonsai._data.binned import BinnedMatrix
from bonsai._data.device_scores import DeviceScores, Raw
from bonsai._data.rows import Rows
from bonsai._model.forest import Forest
from bonsai._objectives.base import CoupledObjective, Objective
from bonsai._runtime.aliases import Floats, Indices, Mask
from bonsai._runtime.devices import DeviceArray
from bonsai._training import sampling
from bonsai._training.engines import make_engine, make_host_scores
from bonsai._training.settings import Purpose, Settings
from bonsai._training.tracking import add_trees, binned_forest
from bonsai._training.vector_leaves import HostOutputs, Outputs


class Steps:
    """Selects rows, refits leaves and drops trees, with the arrays of a CPU engine.

    Attributes
    ----------
    engine : Engine
        Grows the trees.
    outputs : Engine
        Holds the scores and derivatives. It is `engine`, unless the outputs share a tree on a CPU:
        that engine has a single output, which is the sketch.
    """

    def __init__(
        self,
        rows: Rows,
        matrix: BinnedMatrix,
        objective: Objective,
        settings: Settings,
        hidden: Mask | None,
    ) -> None:
        self._rows, self._matrix, self._objective = rows, matrix, objective
        self._settings, self._shown = settings, None if hidden is None else (~hidden).view(np.uint8)
        self._selected: NDArray[np.uint8] | None = None  # if the host fills the leaves
        self.engine, self.outputs = self._make_engines()
        self.outputs.set_loss(objective.code, np.array(objective.parameters), rows.targets)
        self._derive = None
        if isinstance(objective, CoupledObjective):
            self._derive = objective.deriver(rows, settings.n_threads)

    def _make_engines(self) -> tuple[Engine, Engine]:
        matrix, weights, settings = self._matrix, self._rows.weights, self._settings
        n_outputs = self._objective.n_outputs
        if not settings.shares_tree(n_outputs):
            engine = make_engine(matrix, weights, n_outputs, settings)
            return engine, engine
        engine = make_engine(matrix, weights, 1, settings)
        return engine, make_host_scores(matrix, weights, n_outputs, settings)

    def raw(self) -> Raw:
        return self.outputs.scores()

    def derive(self) -> None:
        """Set the derivatives at the current scores."""
        if self._derive is None:
            self._objective.set_gradients(self.outputs, self._rows)
        else:
            self._derive(self.outputs.scores(), *self.outputs.derivatives())

    def copy_derivatives(self) -> tuple[Floats | DeviceArray, Floats | DeviceArray]:
        gradients, hessians = self.outputs.derivatives()
        return gradients.copy(), hessians.copy()

    def select_rows(self, round_index: int) -> None:
        """Choose the rows of a round whose derivatives are set."""
        settings, weights = self._settings, self._rows.weights
        if self._shown is not None:
            self._selected = self._shown
            if settings.subsample < 1:
                self._selected = self._shown & self._draw(round_index)
            self.engine.select_rows(self._selected)
        elif settings.sampler == "goss":
            gradients, hessians = self.outputs.derivatives()
            self._selected, factors = (
                sampling.goss(gradients, weights, settings, round_index)
                if self._rows.queries is None
                else sampling.goss_by_query(gradients, self._rows, settings, round_index)
            )
            self.outputs.set_gradients(gradients * factors, hessians * factors)
            self.engine.select_rows(self._selected)
        elif settings.subsample < 1 and self._rows.queries is not None:
            self.engine.select_rows(self._draw(round_index))
        elif settings.subsample < 1:
            self.engine.sample_rows(settings.key(Purpose.ROWS, round_index), settings.subsample)
            if self._objective.refits_leaves or self.outputs is not self.engine:
                self._selected = self._draw(round_index)

    def _draw(self, round_index: int) -> NDArray[np.uint8]:
        rows = self._rows
        if rows.queries is not None:
            return sampling.bernoulli_flags(self._settings, round_index, rows.queries.count).take(
                rows.queries.numbers
            )
        return sampling.bernoulli_flags(self._settings, round_index, len(rows), rows.communicator)

    @property
    def _refits_all_rows(self) -> bool:
        return self._settings.sampler == "goss"  # whose rows lean towards large residuals

    def refit(self, output: int, n_leaves: int) -> Floats:
        """Return the objective's `leaf_values` for the last tree."""
        rows, selected = self._rows, None if self._refits_all_rows else self._selected
        residuals = rows.targets[output % len(rows.targets)] - self.outputs.scores()[output]
        leaves, n_threads = self.engine.leaves(), self._settings.n_threads
        return self._objective.leaf_values(
            output, residuals, rows.weights, leaves, selected, n_leaves, n_threads
        )

    def shared_outputs(self) -> Outputs:
        """Return this round's derivatives, for a tree that they share."""
        weights = self._rows.weights
        self._shared = HostOutputs(
            self.outputs, self.engine, weights, self._selected, self._settings
        )
        return self._shared

    def take_all_rows(self, tree: Forest) -> Forest:
        """Undo the sampling for a shared tree's leaves. Return it with the covers that follow."""
        self._select_shown()
        if self._shown is not None:
            return tree
        weights = self._rows.weights
        sums = weights.communicator.reduce(self._weigh_leaves(len(tree.value)))
        return replace(tree, cover=sums.astype(np.float64) * weights.unit)

    def _select_shown(self) -> None:
        self._shared.selected = self._shown

    def _weigh_leaves(self, n_leaves: int) -> Indices:
        sums = np.bincount(self.engine.leaves(), self._rows.weights.integers, n_leaves)
        return sums.astype(np.int64)

    def withhold(self, trees: Sequence[Forest]) -> None:
        """Take some whole rounds off the scores."""
        self._withheld = np.zeros((self._objective.n_outputs, len(self._rows)))
        add_trees(trees, self._matrix, self._withheld, self._settings.n_threads)
        self.outputs.set_scores(self.outputs.scores() - self._withheld)

    def restore(self, share: float) -> None:
        """Give back a share of what was withheld."""
        self.outputs.set_scores(self.outputs.scores() + share * self._withheld)


class DeviceSteps(Steps):
    """Has the CUDA engine take the same steps, so that nothing by row crosses the bus.

    In a cluster, the host selects rows and refits leaves: their ranks need every member's counts.
    """

    def __init__(
        self,
        rows: Rows,
        matrix: BinnedMatrix,
        objective: Objective,
        settings: Settings,
        hidden: Mask | None,
    ) -> None:
        super().__init__(rows, matrix, objective, settings, hidden)
        gpu: Any = self.engine  # with the methods that only that class has
        self._gpu, self._is_member = gpu, rows.communicator.is_shared
        self._raw = DeviceScores(gpu.view_scores(), gpu.kernels(), settings.n_threads)
        on_host = rows.targets, rows.weights.factors, rows.weights.integers
        self._raw.remember(zip(on_host, (gpu.targets, *gpu.view_weights()), strict=True))
        if self._shown is not None:
            gpu.show_only(self._shown)

    def _make_engines(self) -> tuple[Engine, Engine]:
        n_outputs = self._objective.n_outputs
        engine = make_engine(self._matrix, self._rows.weights, n_outputs, self._settings)
        return engine, engine

    def raw(self) -> Raw:
        return self._raw

    def derive(self) -> None:
        if self._derive is None:
            super().derive()
        elif self._is_member:
            derivatives = np.empty((2, 1, len(self._rows)))
            self._derive(self.outputs.scores(), *derivatives)
            self.outputs.set_gradients(*derivatives)
        else:
            self._derive(self._raw, *self._gpu.view_derivatives())

    def copy_derivatives(self) -> tuple[DeviceArray, DeviceArray]:
        gradients, hessians = self._gpu.copy_derivatives()
        return gradients, hessians

    def select_rows(self, round_index: int) -> None:
        settings, queries = self._settings, self._rows.queries
        if self._is_member:
            super().select_rows(round_index)
        elif settings.sampler == "goss" and self._shown is None:
            self._sample_by_gradient(round_index)
        elif queries is not None and settings.subsample < 1:
            key, numbers = settings.key(Purpose.ROWS, round_index), queries.numbers
            self._gpu.sample_queries(key, settings.subsample, self._raw.uploaded(numbers))
        elif settings.subsample < 1 or self._shown is not None:
            self.engine.sample_rows(settings.key(Purpose.ROWS, round_index), settings.subsample)

    def _sample_by_gradient(self, round_index: int) -> None:
        rows, queries = self._rows, self._rows.queries
        goss = sampling.Goss.of(
            self._settings, queries.count if queries else len(rows), round_index
        )
        if queries is None:
            self._gpu.sample_by_gradient(goss)
        else:
            numbers, weights = map(self._raw.uploaded, (queries.numbers, rows.weight))
            self._gpu.sample_queries_by_gradient(goss, numbers, queries.count, weights)

    def refit(self, output: int, n_leaves: int) -> Floats:
        if self._is_member:
            return super().refit(output, n_leaves)
        statistic = self._objective.statistic(output)
        values: Floats = self._gpu.refit_leaves(output, self._refits_all_rows, *statistic)
        return values

    def shared_outputs(self) -> Outputs:
        outputs: Outputs = self._gpu
        return outputs

    def _select_shown(self) -> None:
        self.engine.sample_rows(0, 1.0)

    def _weigh_leaves(self, n_leaves: int) -> Indices:
        weights: Indices = self._gpu.weigh_last_leaves()
        return weights

    def withhold(self, trees: Sequence[Forest]) -> None:
        self._gpu.withhold(binned_forest(trees, self._objective.n_outputs, self._matrix.mapper))

    def restore(self, share: float) -> None:
        self._gpu.restore(share)
