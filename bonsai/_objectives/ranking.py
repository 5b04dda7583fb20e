"""The ranker's loss. Targets are grades of relevance, which are compared within a query."""

import numpy as np

from bonsai._data.device_scores import DeviceScores, Raw
from bonsai._data.rows import Rows
from bonsai._data.weights import Weights
from bonsai._objectives.base import CoupledObjective, Derive
from bonsai._objectives.relevance import relevance_of
from bonsai._runtime.aliases import Floats
from bonsai._runtime.devices import DeviceArray, cuda
from bonsai._runtime.vector_code import best_build

CUTOFF = 10


class LambdaRank(CoupledObjective):
    """LambdaMART; see ranking.h. It has derivatives but no loss, so NDCG stands in for one."""

    name, title = "lambdarank", f"1 - NDCG@{CUTOFF}"
    step_bound = 2.0  # as under the logistic loss

    def check_targets(self, targets: Floats, name: str) -> None:
        if targets.min() < 0:
            raise ValueError(
                f"{name} must not be negative, but holds {targets.min()}. It is a grade of "
                "relevance: 0 for none, and higher for better."
            )

    def start_scores(self, rows: Rows, n_threads: int) -> Floats:
        return np.zeros(1)

    def curvature(self, rows: Rows, base_scores: Floats) -> float:
        """Return the mean hessian at the start."""
        g, h = np.empty((2, 1, len(rows)))
        self.deriver(rows, 1)(np.ascontiguousarray(rows.start_scores(base_scores)), g, h)
        return rows.weights.mean(h[0]) or 1.0

    def deriver(self, rows: Rows, n_threads: int) -> Derive:
        relevance, kernels = relevance_of(rows), best_build("ranking")
        lists, listing = relevance.for_training(n_threads), relevance.listing

        def derive(raw: Raw, g: Floats | DeviceArray, h: Floats | DeviceArray) -> None:
            if isinstance(raw, DeviceScores):
                cuda().derive_lambdas(raw.kernels, raw.record(lists), raw.array, g, h)
            elif listing.is_split:
                listed = np.empty((2, 1, len(lists.rows)))
                kernels.derive(lists, listing.collect(raw[0]), *listed[:, 0], n_threads)
                g[:], h[:] = listing.spread(listed)
            else:
                kernels.derive(lists, raw[0], g[0], h[0], n_threads)

        return derive

    def mean_loss(self, scores: Raw, rows: Rows, weights: Weights, n_threads: int) -> float:
        return 1 - relevance_of(rows).judge(scores, False, CUTOFF, n_threads)
