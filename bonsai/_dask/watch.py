"""Waiting for workers that may never answer."""

import threading
import time
from collections.abc import Collection, Mapping

from distributed import Client, Future

from bonsai._dask.channel import lost_worker

SILENCE_SECONDS = 20.0  # without a heartbeat, after which a worker counts as lost
_ROLL_CALL_SECONDS = 1.0


def watch(client: Client, awaited: Collection[Future], needed: Mapping[str, Future | None]) -> None:
    """Wait for futures. Raise as soon as one fails, or a needed worker or its mailbox is gone.

    Dask itself would wait for a lost worker to return, and gives a silent one five minutes.

    `needed` has each worker's address, and its mailbox if it has one.
    """
    heartbeats: dict[str, tuple[float, float]] = {}  # the scheduler's time, and ours on seeing it
    news = threading.Event()
    for future in awaited:
        future.add_done_callback(lambda _: news.set())
    while any(future.status != "finished" for future in awaited):
        for address, mailbox in needed.items():
            if mailbox is not None and mailbox.status not in ("pending", "finished"):
                raise lost_worker(address) from _failure(mailbox)
        for future in awaited:
            if future.status in ("error", "cancelled"):
                future.result()
        if news.wait(_ROLL_CALL_SECONDS):
            news.clear()
            continue
        workers = client.sync(client.scheduler.identity, n_workers=-1)["workers"]
        now = time.monotonic()
        for address in needed:
            if address not in workers:
                raise lost_worker(address)
            beat = workers[address]["last_seen"]
            if address not in heartbeats or heartbeats[address][0] != beat:
                heartbeats[address] = beat, now
            elif now - heartbeats[address][1] > SILENCE_SECONDS:
                raise lost_worker(address)


def _failure(future: Future) -> BaseException | None:
    return future.exception() if future.status == "error" else None
