"""Waiting for workers that may never answer."""

import threading
from collections.abc import Collection, Mapping
from typing import Any

from distributed import Client, Future

from bonsai._dask.channel import lost_worker

_CHECK_SECONDS = 1.0  # between two checks that the workers are still there


def watch(client: Client, awaited: Collection[Future], needed: Mapping[str, Future | None]) -> None:
    """Wait for futures. Raise as soon as one fails, or a needed worker or its mailbox is gone.

    Dask itself would wait for a lost worker to return. Only the scheduler says that one is lost:
    when its connection closes, or it has been silent for `distributed.scheduler.worker-ttl`.

    `needed` has each worker's address, and its mailbox if it has one.
    """
    news = threading.Event()
    for future in awaited:
        future.add_done_callback(lambda _: news.set())
    while any(future.status != "finished" for future in awaited):
        _raise_failures(client, awaited, needed)
        if news.wait(_CHECK_SECONDS):
            news.clear()
        else:
            _check_workers(client, needed)


def result_of(
    client: Client, call: Any, running: Collection[Future], needed: Mapping[str, Future]
) -> Any:
    """Return the result of a future or of an actor's call, unless `check` raises first."""
    while True:
        try:
            return call.result(timeout=_CHECK_SECONDS)
        except TimeoutError:
            pass
        check(client, running, needed)


def check(client: Client, running: Collection[Future], needed: Mapping[str, Future]) -> None:
    """Raise what `watch` would, without waiting."""
    _raise_failures(client, running, needed)
    _check_workers(client, needed)


def _raise_failures(
    client: Client, running: Collection[Future], needed: Mapping[str, Future | None]
) -> None:
    for address, mailbox in needed.items():
        if mailbox is not None and mailbox.status not in ("pending", "finished"):
            raise lost_worker(address) from _failure(mailbox)
    for future in running:
        if future.status in ("error", "cancelled"):
            _check_workers(client, needed)  # a task is cancelled when its worker's rows are lost
            future.result()


def _check_workers(client: Client, needed: Collection[str]) -> None:
    workers = client.nthreads()
    for address in needed:
        if address not in workers:
            raise lost_worker(address)


def _failure(future: Future) -> BaseException | None:
    return future.exception() if future.status == "error" else None
