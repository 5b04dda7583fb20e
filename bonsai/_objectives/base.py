"""What training, prediction and export ask of a loss."""

import math
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from bonsai._core import exact
from bonsai._core.engine import Engine
from bonsai._data.device_scores import DeviceScores, Raw
from bonsai._data.rows import Rows
from bonsai._data.weights import Weights
from bonsai._objectives.leaf_refit import refit_leaves
from bonsai._objectives.links import IDENTITY, Link
from bonsai._runtime.aliases import Floats
from bonsai._runtime.vector_code import best_build

NO_WEIGHT_SCORE = -100.0  # the log of a share of zero: far enough down to leave others' bits alone


class Objective:
    """A loss with its parameters. The boosting loop does not know which loss it is.

    A fit uses one in this order:

    1. `check_targets` and `check_offsets` refuse what the loss is not defined for.
    2. `start_scores` gives the constant that the trees add to.
    3. In each round, `set_gradients` gives the engine the derivatives at its scores.
    4. If it `refits_leaves`, the `statistic` of each leaf's residuals replaces its value.
    5. `mean_loss` is the metric that is watched by default.

    Afterwards, its `link` turns raw scores into predictions.

    Attributes
    ----------
    formula : str
        The name of its row of `EACH_LOSS` in losses.h, which both engines compile.
    parameters : tuple
        The formula's parameter for each output.
    title : str
        What people call `mean_loss`.
    scale : float
        What turns the formula's mean into that.
    step_bound : float
        The most that a leaf may add to a score, learning rate included.
    boosting : float
        A factor on how much boosting the automatic values choose.
    slow_gain : float
        How much more of it suits all rows at a low rate than a probe's rows at a high one.
    couples_outputs : bool
        A row's loss is no sum over its outputs.
    has_one_unit : bool
        The outputs' losses are of one kind, so a shared tree need not make them count alike.
    """

    formula: str
    title: ClassVar[str]
    scale: ClassVar[float] = 1.0
    step_bound: ClassVar[float] = math.inf
    boosting: ClassVar[float] = 1.0
    slow_gain: ClassVar[float] = 1.5
    refits_leaves: ClassVar[bool] = False
    has_loss: ClassVar[bool] = True
    couples_outputs: bool = False
    has_one_unit: bool = False
    parameters: tuple[float, ...]
    link: Link = IDENTITY

    @property
    def n_outputs(self) -> int:
        return len(self.parameters)

    @property
    def code(self) -> int:
        """The formula's number in the kernels."""
        return exact.LOSS_CODES[self.formula]

    def check_targets(self, targets: Floats, name: str) -> None:
        pass

    def check_offsets(self, offsets: Floats, name: str) -> None:
        pass

    def start_scores(self, rows: Rows, n_threads: int) -> Floats:
        """Return the constant scores that fit best, given the offsets."""
        raise NotImplementedError

    def curvature(self, rows: Rows, base_scores: Floats) -> float:
        """Return the unit of the hessian on these targets. The default penalties follow it."""
        return 1.0

    def strata(self, targets: Floats) -> Floats:
        """Return a number for each row, which a probe's folds should each get their share of."""
        return targets[0]

    def scout(self) -> "Objective | None":
        """Return a loss whose short fit gives the residuals that `calibrated` needs, if it does."""
        return None

    def calibrated(self, residuals: Floats, weights: Weights) -> dict[str, Any]:
        """Return the estimator's parameters that were left to the data."""
        return {}

    def for_effects(self, rows: Rows) -> "Objective | None":
        """Return the loss that categories' effects are learnt under, if not this one."""
        return None

    def shift(self, seen: Rows, unseen: Rows) -> Floats:
        """Return what to add to each output, to make up for the noise that trees have learnt.

        The offsets of the rows are their scores, from trees that did or did not learn from them.
        """
        return np.zeros(self.n_outputs)

    @property
    def shifts(self) -> bool:
        """Whether `shift` can be other than zero."""
        return type(self).shift is not Objective.shift

    def set_gradients(self, engine: Engine, rows: Rows) -> None:
        engine.compute_gradients()

    @property
    def leaves_all_to_engine(self) -> bool:
        """Whether a round needs neither gradients nor leaves from this class."""
        return type(self).set_gradients is Objective.set_gradients and not self.refits_leaves

    def statistic(self, output: int) -> tuple[float, float]:
        """Return the `quantile` and `delta` of `refit_leaves` that minimise the loss."""
        raise NotImplementedError

    def leaf_values(
        self,
        output: int,
        residuals: Floats,
        weights: Weights,
        leaves: NDArray[np.int32],
        selected: NDArray[np.uint8] | None,
        n_leaves: int,
        n_threads: int,
    ) -> Floats:
        """Return the best constant for each leaf's residuals, of the `selected` rows or of all."""
        quantile, delta = self.statistic(output)
        return refit_leaves(
            residuals, weights, leaves, selected, n_leaves, quantile, delta, n_threads
        )

    def noise_share(self, before: float, after: float) -> float:
        """Turn the losses before and after a fit into the share of the variance that it leaves."""
        return after / before

    @property
    def loss_reads_raw_scores(self) -> bool:
        """Whether `mean_loss` is the formula at the raw scores, and not at the predictions."""
        return True

    def mean_loss(self, scores: Raw, rows: Rows, weights: Weights, n_threads: int) -> float:
        """Return the weighted mean loss of raw scores of shape (n_outputs, n_rows)."""
        if not self.loss_reads_raw_scores:
            scores = self.link.apply(scores)
        mean = mean_formula(self.formula, self.parameters, rows.targets, scores, weights, n_threads)
        return self.scale * mean

    def output_losses(self, scores: Raw, rows: Rows, n_threads: int) -> list[float]:
        """Return the formula's mean for each output, or for all together if they are coupled."""
        if self.couples_outputs:
            return [self.mean_loss(scores, rows, rows.weights, n_threads)]
        targets, weights = np.broadcast_to(rows.targets, (len(scores), len(rows))), rows.weights
        return [
            mean_formula(self.formula, (parameter,), y[None], scores[k : k + 1], weights, n_threads)
            for k, (parameter, y) in enumerate(zip(self.parameters, targets, strict=True))
        ]


# From scores, it writes the unweighted gradients and hessians, on the host or all on a GPU.
Derive = Callable[[Raw, Any, Any], None]


class CoupledObjective(Objective):
    """A loss of one output, in which a row's derivatives depend on other rows' scores.

    No engine compiles it. Its `deriver` takes the place of `set_gradients`.
    """

    formula, parameters = "squared", (0.0,)  # an engine needs some, and never evaluates these

    @property
    def leaves_all_to_engine(self) -> bool:
        return False

    def deriver(self, rows: Rows, n_threads: int) -> Derive:
        """Return a function for one booster. All members of a cluster call both together."""
        raise NotImplementedError


def mean_formula(
    formula: str,
    parameters: tuple[float, ...],
    targets: Floats,
    scores: Raw,
    weights: Weights,
    n_threads: int,
    cap: float = math.inf,
) -> float:
    """Return the mean of a formula of losses.h over all members' rows; NaN if it is not finite."""
    given = exact.LOSS_CODES[formula], np.array(parameters), targets
    if isinstance(scores, DeviceScores):
        own = scores.sum_losses(*given, weights, cap)
    else:
        own = best_build("evaluation").sum_losses(*given, scores, weights, n_threads, cap)
    return weights.divide(weights.communicator.add_exact(own))
