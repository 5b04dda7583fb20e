"""Messages between the workers of one fit, carried by calls to Dask actors."""

import queue
from collections import Counter
from dataclasses import dataclass
from typing import Any

from distributed.protocol import to_serialize

_POLL_SECONDS = 0.25
_INLINE_BYTES = 1 << 16  # up to here, a copy into the message is cheaper than a frame of its own


class CancelledFitError(Exception):
    """The client has given up this fit."""


def lost_worker(address: str) -> RuntimeError:
    return RuntimeError(
        f"The Dask worker {address} was lost during the fit, which cannot go on without its rows. "
        "The estimator is unchanged: call fit again."
    )


class Mailbox:
    """The actor that takes in one worker's messages. A fit ends when its mailbox is released."""

    def __init__(self) -> None:
        self.arrivals: queue.SimpleQueue[Any] = queue.SimpleQueue()

    async def deliver(self, sender: int, number: int, payload: Any) -> None:
        """As a coroutine, this runs on the worker's event loop and waits for no thread."""
        self.arrivals.put((sender, number, payload))


@dataclass
class Traffic:
    """The payloads that one worker has exchanged."""

    messages: int = 0
    bytes_sent: int = 0
    bytes_received: int = 0


class Channel:
    """One worker's end. Messages between two workers are received in the order sent.

    `mailboxes` has the worker's address and the actor's key of each rank.
    """

    def __init__(self, worker: Any, rank: int, mailboxes: list[tuple[str, str]]) -> None:
        self.rank, self.size, self.traffic = rank, len(mailboxes), Traffic()
        self._worker, self._mailboxes = worker, mailboxes
        self._n_sent: Counter[int] = Counter()
        self._n_received: Counter[int] = Counter()
        self._early: dict[tuple[int, int], Any] = {}
        self._arrivals = self.check().arrivals

    def check(self) -> Mailbox:
        """Raise unless this worker still has its mailbox."""
        mailbox = self._worker.state.actors.get(self._mailboxes[self.rank][1])
        if mailbox is None or self._worker.status.name in ("closing", "closed", "failed"):
            raise CancelledFitError
        return mailbox

    def send(self, peer: int, payload: bytes) -> None:
        """Return at once. A failure is raised by a later `receive`."""
        self._n_sent[peer] += 1
        self.traffic.messages += 1
        self.traffic.bytes_sent += len(payload)
        body = payload if len(payload) <= _INLINE_BYTES else to_serialize(memoryview(payload))
        self._worker.loop.add_callback(self._deliver, peer, self._n_sent[peer], body)

    async def _deliver(self, peer: int, number: int, body: Any) -> None:
        # This is the call that an `Actor` handle makes. A handle would also start a client on each
        # worker, and wait on it for ever if the connection failed.
        address, key = self._mailboxes[peer]
        try:
            reply = await self._worker.rpc(address).actor_execute(
                actor=key, function="deliver", args=(self.rank, number, body)
            )
            if reply["status"] != "OK":
                raise reply["exception"]
        except Exception as error:
            failure = lost_worker(address)
            failure.__cause__ = error
            self._arrivals.put(failure)

    def receive(self, peer: int) -> Any:
        """Wait for the peer's next message, and return it as a buffer."""
        self._n_received[peer] += 1
        wanted = peer, self._n_received[peer]
        while wanted not in self._early:
            try:
                arrival = self._arrivals.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                self.check()
                continue
            if isinstance(arrival, Exception):
                self.check()
                raise arrival
            self._early[arrival[:2]] = arrival[2]
        payload = self._early.pop(wanted)
        self.traffic.bytes_received += len(payload)
        return payload
