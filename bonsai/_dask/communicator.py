"""Reductions among a fit's workers, built from messages between pairs."""

import itertools
import pickle
from collections.abc import Sequence
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from bonsai._runtime.communicator import Array, Communicator, Item

_GATHERED_BYTES = 4096  # of all workers; up to here a gather is quicker, with half the messages


class Link(Protocol):
    """See `Channel`."""

    rank: int
    size: int

    def check(self) -> Any: ...
    def send(self, peer: int, payload: memoryview) -> None: ...
    def receive(self, peer: int) -> Any: ...


class WorkerCommunicator(Communicator):
    """Rows in numbered partitions, each held by one worker.

    Parameters
    ----------
    link : Link
    held, lengths : sequences of int
        The ascending numbers of this worker's partitions, and their rows.
    n_partitions : int
    """

    is_shared = True

    def __init__(
        self, link: Link, held: Sequence[int], lengths: Sequence[int], n_partitions: int
    ) -> None:
        self._link, self.rank, self.size = link, link.rank, link.size
        self._held, self._lengths = held, lengths
        # Halving, rounded up, from the size to 1. Each neighbouring pair is one step.
        spans = [self.size]
        while spans[-1] > 1:
            spans.append((spans[-1] + 1) // 2)
        self._steps = list(itertools.pairwise(spans))
        counts = np.zeros(n_partitions, np.int64)
        counts[list(held)] = lengths
        self._starts: list[int] = [0, *self.reduce(counts).cumsum().tolist()]

    def count(self, n_own: int) -> int:
        return self._starts[-1]

    def runs(self, n_own: int) -> list[tuple[int, int]]:
        if n_own != sum(self._lengths):  # kernels write as far as the runs reach
            raise RuntimeError("A partition of X changed its length during the fit.")
        return [(self._starts[p], n) for p, n in zip(self._held, self._lengths, strict=True)]

    def where(self, mask: NDArray[Any]) -> Self:
        parts = np.split(mask, np.cumsum(self._lengths[:-1], dtype=np.intp))
        lengths = [int(np.count_nonzero(part)) for part in parts]
        return type(self)(self._link, self._held, lengths, len(self._starts) - 1)

    def _pass(self, payload: bytes | NDArray[Any], distance: int) -> Any:
        """Send so many ranks ahead, round the ring, and receive from as far behind."""
        self._link.send((self.rank + distance) % self.size, np.frombuffer(payload, np.uint8).data)
        return self._link.receive((self.rank - distance) % self.size)

    def reduce(self, values: Array, combine: np.ufunc = np.add) -> Array:
        self._link.check()
        flat = values.reshape(-1)
        if self.size == 2:  # one exchange moves no more than the two halves would
            combine(flat, np.frombuffer(self._pass(flat, 1), flat.dtype), out=flat)
        elif self.size * flat.nbytes <= _GATHERED_BYTES:
            combine.reduce(self.gather(flat), out=flat)
        elif self.size > 2:
            self._scatter_and_collect(flat, combine)
        return values

    def _scatter_and_collect(self, flat: NDArray[Any], combine: np.ufunc) -> None:
        """Reduce block r of the array at rank r, then spread the blocks by the same steps reversed.

        A worker lists the blocks starting from its own. In each step it passes on the far half of
        those it still has, which is the near half of the receiver's. It thus sends and receives
        under twice the array, in 2 log2(size) messages, however many workers there are.
        """
        bounds = np.arange(self.size + 1) * len(flat) // self.size
        first = bounds[self.rank]
        own = np.roll(flat, -first)
        ends = np.append(bounds[self.rank : -1], bounds[: self.rank + 1] + len(flat)) - first
        for span, half in self._steps:
            near = own[: ends[span - half]]
            received = self._pass(own[ends[half] : ends[span]], half)
            combine(near, np.frombuffer(received, flat.dtype), out=near)
        for span, half in reversed(self._steps):
            received = self._pass(own[: ends[span - half]], -half)
            own[ends[half] : ends[span]] = np.frombuffer(received, flat.dtype)
        flat[first:], flat[:first] = own[: len(flat) - first], own[len(flat) - first :]

    def gather(self, item: Item) -> list[Item]:
        self._link.check()
        items = [item]  # from this rank on
        for span, half in reversed(self._steps):
            items += pickle.loads(self._pass(pickle.dumps(items[: span - half], 5), -half))
        return items[self.size - self.rank :] + items[: self.size - self.rank]

    def deal(self, items: list[Item]) -> list[Item]:
        self._link.check()
        dealt = list(items)
        for distance in range(1, self.size):
            payload = pickle.dumps(items[(self.rank + distance) % self.size], 5)
            dealt[self.rank - distance] = pickle.loads(self._pass(payload, distance))
        return dealt
