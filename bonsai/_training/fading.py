"""Offering the statistics of categories to fewer trees once they have had their say.

The first trees learn what a statistic tells. It then still has many distinct values, and each is
tied to the targets of a few rows, so later trees would spend their splits on its noise.
"""

import numpy as np

from bonsai._model.forest import Forest
from bonsai._runtime.aliases import Mask
from bonsai._training.settings import Settings


class Fading:
    """The features that each round may use.

    A feature's age is the shrinkage since its first split. The trees tell it, so a warm start goes
    on as one longer fit would.
    """

    period = 8  # in rounds: what is left of an effect may matter once the larger errors are gone

    def __init__(self, earlier: Forest, n_earlier: int, settings: Settings) -> None:
        self._usable = settings.usable
        self.lives = np.full(len(self._usable), np.inf)  # in rounds, like the ages
        for feature, shrinkage in settings.lifetimes.items():
            self.lives[feature] = shrinkage / settings.learning_rate
        self.ages = np.zeros(len(self._usable))
        self._fades = bool(settings.lifetimes)
        if self._fades and n_earlier:
            features, firsts = np.unique(earlier.feature, return_index=True)
            trees = np.searchsorted(earlier.starts["split"], firsts, side="right") - 1
            self.ages[features] = n_earlier - trees // (len(earlier) // n_earlier)

    def offered(self, round_index: int) -> Mask:
        if self._fades and round_index % self.period:
            return self._usable & (self.ages < self.lives)
        return self._usable

    def record(self, trees: list[Forest], factor: float) -> None:
        """Take a round's trees, and the factor on its learning rate."""
        if self._fades:
            is_begun = self.ages > 0
            for tree in trees:
                is_begun[tree.feature] = True
            self.ages += factor * is_begun
