"""One tree for all outputs, with a vector in each leaf.

The grower searches the splits on a sketch: the derivatives along one direction among the outputs,
drawn anew in each round (after SketchBoost, arXiv 2211.12858). Each output then gets its own Newton
step in every leaf. So a round builds the histograms of one tree, however many outputs there are.

The direction is partly random, and mostly a random mix of the last round's leaf vectors. Those lie
where the features could still explain the gradients, so the search wastes less on noise.
"""

import math
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from bonsai._core import draws
from bonsai._core.engine import Engine
from bonsai._data.weights import Weights
from bonsai._model.forest import Forest
from bonsai._runtime.aliases import Floats, Indices
from bonsai._runtime.vector_code import best_build
from bonsai._training.settings import Purpose, Settings

_HUGE_PENALTY = 2.0**300  # as in the growers
_LEAD = 3.0  # the weight of the last round's leaves in a direction, beside 1 for chance


class Outputs(Protocol):
    """The passes over one round's derivatives of all outputs, and over their scores.

    Sizes, units and sums have two rows, for the gradients and the hessians, and a column for each
    output. They cover this member's rows. vector_leaves.pyx defines the passes.
    """

    def largest_sizes(self) -> Floats: ...

    def sum_moments(self, units: Floats) -> Indices:
        """Sum the squared gradients, and the hessians."""

    def set_sketch(self, direction: Floats) -> None:
        """Have the next tree grow on the derivatives along a direction."""

    def sum_by_leaf(self, units: Floats, n_leaves: int) -> Indices:
        """Sum the selected rows in each leaf of that tree."""

    def add_by_leaf(self, values: Floats) -> None: ...


class HostOutputs:
    """The `Outputs` that one CPU engine holds, for another that grows their tree."""

    def __init__(
        self,
        outputs: Engine,
        engine: Engine,
        weights: Weights,
        selected: NDArray[np.uint8] | None,
        settings: Settings,
    ) -> None:
        self._outputs, self._engine, self._derivatives = outputs, engine, outputs.derivatives()
        self._weights, self.selected, self._n_threads = weights, selected, settings.n_threads
        self._kernels = best_build("vector_leaves", settings.overrides.instruction_set)

    def largest_sizes(self) -> Floats:
        find, weights = self._kernels.largest_sizes, self._weights
        return np.array([find(part, weights, self._n_threads) for part in self._derivatives])

    def sum_moments(self, units: Floats) -> Indices:
        sums = [
            self._kernels.sum_rounded(part, self._weights, own, squares, self._n_threads)
            for part, own, squares in zip(self._derivatives, units, (True, False), strict=True)
        ]
        return np.array(sums)

    def set_sketch(self, direction: Floats) -> None:
        sketch = np.empty((2, self._weights.n_rows))
        for part, factors, result in zip(
            self._derivatives, (direction, direction * direction), sketch, strict=True
        ):
            self._kernels.project(part, factors, result, self._n_threads)
        self._engine.set_gradients(*sketch)

    def sum_by_leaf(self, units: Floats, n_leaves: int) -> Indices:
        rows = self._weights, self._engine.leaves(), self.selected
        sums: Indices = self._kernels.sum_by_leaf(
            *self._derivatives, units, *rows, n_leaves, self._n_threads
        )
        return sums

    def add_by_leaf(self, values: Floats) -> None:
        leaves, scores = self._engine.leaves(), self._outputs.scores()
        self._kernels.add_by_leaf(values, leaves, scores, self._n_threads)


class VectorLeaves:
    """Decides one round's direction and leaves, from sums over its `Outputs`."""

    def __init__(self, outputs: Outputs, weights: Weights, settings: Settings) -> None:
        self._outputs, self._weights, self._settings = outputs, weights, settings
        self._kernels = best_build("vector_leaves", settings.overrides.instruction_set)
        sizes = outputs.largest_sizes()
        weights.communicator.reduce(sizes.view(np.int64), np.maximum)
        if not np.isfinite(sizes).all():
            raise ValueError(
                "Training diverged: a gradient or hessian is no longer finite. "
                "Lower learning_rate, or rescale y and sample_weight."
            )
        self._exponents = np.frexp(sizes)[1]
        self._n_terms = weights.n_repeated_rows
        self._bits = min(50, 62 - self._n_terms.bit_length())  # of the largest term of a sum

    def _shifts(self, bits: int) -> NDArray[np.intc]:
        """Return the powers of two that give each output's largest derivatives so many bits."""
        return np.minimum(bits - self._exponents, 1020)

    def direction(self, round_index: int, last_round: Forest, has_one_unit: bool) -> Floats:
        """Return the direction among the outputs that this round's sketch lies along.

        Each output's gradients are measured by their own spread, so its unit does not matter. Not
        so if they have one unit: a label that hardly varies would draw the splits to its noise.
        """
        spreads, curvatures = self._moments()
        evenness = np.zeros(len(spreads))
        if (moves := spreads > 0).any():
            evenness[moves] = 1.0 if has_one_unit else spreads[moves].min() / spreads[moves]
        key = self._settings.key(Purpose.SKETCH, round_index)
        direction = _unit_vector(draws.uniform(key, len(spreads)) - 0.5)
        led = self._mix_leaves(last_round, draws.derive_key(key, 0)) * curvatures * evenness
        direction = _unit_vector((direction + _LEAD * _unit_vector(led)) * evenness)
        # Its length gives the sketch the mean hessian of an output, which the penalties suit.
        if along := math.fsum(direction * direction * curvatures):
            direction *= math.sqrt(math.fsum(curvatures) / len(curvatures) / along)
        return direction

    def _moments(self) -> tuple[Floats, Floats]:
        """Return in proportion each output's root mean squared gradient, and its mean hessian."""
        shifts = np.array([self._shifts(self._bits // 2)[0], self._shifts(self._bits)[1]])
        sums = self._outputs.sum_moments(np.ldexp(1.0, shifts))
        squares, hessians = self._weights.communicator.reduce(sums) / self._n_terms
        curvatures = np.ldexp(hessians, -shifts[1])
        return np.ldexp(np.sqrt(squares), -shifts[0]), curvatures / (curvatures.max() or 1.0)

    def _mix_leaves(self, last_round: Forest, key: int) -> Floats:
        """Return a random mix of a round's leaf vectors, or zeros if its trees share no leaves."""
        mix, n_leaves = np.zeros(self._exponents.shape[1]), len(last_round.value)
        if n_leaves and last_round.has_statistics and n_leaves % len(mix) == 0:
            covers = last_round.cover.reshape(len(mix), -1)
            if (covers == covers[0]).all():
                shares = covers[0] / (covers[0].max() or 1.0)
                factors = np.sqrt(shares) * (draws.uniform(key, len(shares)) - 0.5) / len(shares)
                vectors = np.ascontiguousarray(last_round.value.reshape(covers.shape).T)
                self._kernels.project(vectors, factors, mix, 1)
        return mix

    def fill(self, tree: Forest) -> tuple[Floats, Floats]:
        """Return each output's leaf values and gains in the tree that grew on the sketch."""
        settings, shifts = self._settings, self._shifts(self._bits)
        sums = self._outputs.sum_by_leaf(np.ldexp(1.0, shifts), len(tree.value))
        is_split = tree.is_split
        if tree.oblivious[0]:
            is_split = (np.arange(2 * len(tree.value) - 1) < len(tree.value) - 1).view(np.uint8)
        g, h = self._kernels.sum_by_node(self._weights.communicator.reduce(sums), is_split)
        g_shift, h_shift = shifts[:, :, np.newaxis]
        with np.errstate(over="ignore"):
            if settings.lambda_l1:
                l1 = np.ldexp(float(settings.lambda_l1), g_shift)
                g = g - np.clip(g, -l1, l1)
            curvature = h + np.minimum(np.ldexp(float(settings.lambda_l2), h_shift), _HUGE_PENALTY)
            steps = g / np.maximum(curvature, 1.0) * (curvature > 0)
            scores = steps * g
            gains = scores[:, 1::2] + scores[:, 2::2] - scores[:, is_split == 1]
            if tree.oblivious[0] and gains.size:
                gains = _sum_by_level(gains)
            values = -settings.learning_rate * np.ldexp(steps[:, is_split == 0], h_shift - g_shift)
            return np.ascontiguousarray(values + 0.0), np.ldexp(
                np.maximum(gains, 0.0), h_shift - 2 * g_shift
            )


def _unit_vector(vector: Floats) -> Floats:
    if not (largest := np.abs(vector).max()):
        return vector
    vector = vector / largest
    return vector / math.sqrt(math.fsum(vector * vector))


def _sum_by_level(gains: Floats) -> Floats:
    """Add up the nodes of each level of a complete tree, from left to right."""
    levels = np.split(gains, 2 ** np.arange(1, gains.shape[1].bit_length()) - 1, axis=1)
    return np.column_stack([np.cumsum(level, axis=1)[:, -1] for level in levels])
