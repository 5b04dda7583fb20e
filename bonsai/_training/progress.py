"""What a fit tells the outside while it runs."""

import functools
import sys
import time
from collections.abc import Callable, Mapping

from bonsai._model.ensemble import Ensemble
from bonsai._model.model import Model
from bonsai._training.evaluation import PARTS


class Progress:
    """What a callback receives after each round.

    Attributes
    ----------
    round : int
        The number of rounds in the model so far, so 1 after the first.
    losses : dict
        This round's entries of `history_`; empty without a validation set.
    model : Model
        The model so far. It is built when first read.
    """

    def __init__(
        self, n_rounds: int, losses: Mapping[str, float], snapshot: Callable[[], Ensemble]
    ) -> None:
        self.round, self.losses, self._snapshot = n_rounds, dict(losses), snapshot

    @functools.cached_property
    def model(self) -> Model:
        return Model(self._snapshot())

    def __repr__(self) -> str:
        return f"Progress(round={self.round}, losses={self.losses})"


class ProgressBar:
    """One line on standard error, redrawn in place."""

    WIDTH = 30
    PAUSE = 0.2  # seconds between drawings

    def __init__(self, n_rounds: int) -> None:
        self._n_rounds, self._started = n_rounds, time.monotonic()
        self._drawn_at, self._line = -self.PAUSE, ""

    def __call__(self, progress: Progress) -> None:
        elapsed = time.monotonic() - self._started
        bar = "#" * (self.WIDTH * progress.round // self._n_rounds)
        line = f"[{bar:.<{self.WIDTH}}] {progress.round}/{self._n_rounds} rounds, {elapsed:.1f} s"
        line += "".join(
            f", {part} {progress.losses[part]:.5g}" for part in PARTS if progress.losses
        )
        self._line = line.ljust(len(self._line))
        if elapsed - self._drawn_at >= self.PAUSE:
            self._drawn_at = elapsed
            print("\r" + self._line, end="", file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._line:
            print("\r" + self._line, file=sys.stderr, flush=True)
