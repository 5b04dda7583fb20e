"""When to end a fit early, and which round to keep."""

import math
from collections import deque


class EarlyStopping:
    """Give it the watched loss of each round, in order, and ask it whether the fit `is_over`.

    That is so once none of the last `patience` losses is below the one before them by more than
    `tolerance`. Without a tolerance, this is `patience` rounds after the best. NaN is never better.

    A score such as F1 stands still until probabilities reach a threshold. So while no loss has
    beaten the first, the fit `is_waiting`: a round that is `learning` by some other measure starts
    the count again, and is the best so far if its loss is as low as any.

    Attributes
    ----------
    best_round : int
        The first with the lowest loss, counting the first loss given as `first_round`.
    best_loss : float
    is_waiting : bool
    """

    def __init__(self, patience: int, tolerance: float = 0.0, first_round: int = 1) -> None:
        self._patience, self._tolerance, self._round = patience, tolerance, first_round - 1
        self.best_round, self.best_loss = first_round, math.inf
        self.is_waiting = True
        self._recent: deque[float] = deque()  # up to patience + 1 losses
        self._lowest: deque[tuple[int, float]] = deque()  # of the last `patience`, then of the rest

    def add(self, loss: float, learning: bool = False) -> None:
        loss = math.inf if math.isnan(loss) else loss
        self._round += 1
        if loss < self.best_loss:
            self.is_waiting = self.is_waiting and self.best_loss == math.inf
            self.best_round, self.best_loss = self._round, loss
        elif learning and self.is_waiting:
            self.best_round = self._round if loss == self.best_loss else self.best_round
            self._recent.clear()
            self._lowest.clear()
            loss = self.best_loss
        self._recent.append(loss)
        if len(self._recent) > self._patience + 1:
            self._recent.popleft()
        while self._lowest and self._lowest[-1][1] >= loss:
            self._lowest.pop()
        self._lowest.append((self._round, loss))
        if self._lowest[0][0] <= self._round - self._patience:
            self._lowest.popleft()

    @property
    def is_over(self) -> bool:
        is_full = len(self._recent) > self._patience
        return is_full and not self._lowest[0][1] < self._recent[0] - self._tolerance
