"""A cluster whose workers are threads. It does not import Dask."""

import queue
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from bonsai._dask.communicator import WorkerCommunicator
from bonsai._estimators.access import rule_of, train_here
from bonsai._estimators.arguments import Arguments, Sample
from bonsai._estimators.parameters import resolve


class PeerFailedError(Exception):
    pass


class QueueLink:
    def __init__(self, rank, size, queues):
        self.rank, self.size, self.queues = rank, size, queues
        self.received, self.n_messages = Counter(), 0

    def check(self):
        pass

    def send(self, peer, payload):
        self.queues[self.rank, peer].put(bytes(payload))

    def receive(self, peer):
        payload = self.queues[peer, self.rank].get(timeout=60)
        if payload is None:
            raise PeerFailedError
        self.received[peer] += len(payload)
        self.n_messages += 1
        return payload


def on_workers(size, work, n_rows=0):
    """Return each worker's `work(communicator, rows)`. Uneven partitions are dealt out in turn."""
    queues = {pair: queue.SimpleQueue() for pair in np.ndindex(size, size)}
    bounds = np.sort(np.random.default_rng(size).integers(0, n_rows + 1, 2 * size))
    parts = np.split(np.arange(n_rows), bounds)

    def run(rank):
        held = range(rank, len(parts), size)
        link = QueueLink(rank, size, queues)
        try:
            communicator = WorkerCommunicator(link, held, [len(parts[p]) for p in held], len(parts))
            return work(communicator, np.concatenate([parts[p] for p in held]))
        finally:
            for peer in range(size):  # so that nobody waits for a worker that has ended
                queues[rank, peer].put(None)

    with ThreadPoolExecutor(size) as pool:
        futures = [pool.submit(run, rank) for rank in range(size)]
    for future in sorted(futures, key=lambda each: isinstance(each.exception(), PeerFailedError)):
        future.result()
    return [future.result() for future in futures]


def fit_share(estimator, X, y, weights, communicator, rows, **run):
    """Return the attributes that a worker fits, given its own `weights` and `rows` of X and y."""
    given = Arguments(
        Sample(X[rows], y[rows], weights, communicator=communicator), Sample(None, None)
    )
    params = resolve(estimator.get_params() | run, rule_of(type(estimator), "objective"), None)
    return train_here(estimator, given, params, False)
