"""Messages between the workers of one fit, carried by calls to Dask actors."""

import asyncio
import queue
import weakref
from collections import defaultdict, deque
from dataclasses import dataclass
from typing import Any

import numpy as np
from distributed.comm import connect
from distributed.core import send_recv
from distributed.protocol import to_serialize

CLIENT = -1  # as a sender
END = b""  # the last report of a fit
_POLL_SECONDS = 0.25
_CONFIRMED = object()
_INLINE_BYTES = 1 << 16  # up to here, a copy into the message is cheaper than a frame of its own


class CancelledFitError(Exception):
    """The client has given up this fit."""


def lost_worker(address: str) -> RuntimeError:
    return RuntimeError(
        f"The Dask worker {address} was lost during the fit, which cannot go on without its rows. "
        "The estimator is unchanged: call fit again. If the worker was only slow, raise Dask's "
        "distributed.scheduler.worker-ttl and distributed.comm.timeouts."
    )


class Mailbox:
    """The actor that takes in one worker's messages. A fit ends when its mailbox is released."""

    def __init__(self) -> None:
        self.arrivals: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self.reports: asyncio.Queue[bytes] = asyncio.Queue()

    async def deliver(self, sender: int, payload: Any) -> None:
        """As a coroutine, this runs on the worker's event loop and waits for no thread."""
        self.arrivals.put((sender, payload))

    async def confirm(self) -> None:
        """Answer, which shows that the caller's earlier deliveries have arrived."""

    async def exchange(self, answer: bytes | None) -> bytes | None:
        """Take the client's answer to the last report, and return the next if it comes soon."""
        if answer is not None:
            self.arrivals.put((CLIENT, answer))
        try:
            async with asyncio.timeout(_POLL_SECONDS):
                return await self.reports.get()
        except TimeoutError:
            return None


@dataclass
class Traffic:
    """The payloads that one worker has exchanged."""

    messages: int = 0
    bytes_sent: int = 0


class Copier:
    """Copies payloads into memory that it reuses once nothing refers to the copy.

    Dask has its workers hand freed memory straight back to the system, so a new buffer for each
    message would cost a page fault for every 4 kB.
    """

    def __init__(self) -> None:
        self._spare: list[Any] = []

    def copy(self, payload: memoryview) -> memoryview:
        buffer = self._spare.pop() if self._spare else np.empty(0, np.uint8)
        if len(buffer) < len(payload):
            buffer = np.empty(len(payload), np.uint8)
        used = buffer[: len(payload)]
        used[:] = payload
        weakref.finalize(used, self._spare.append, buffer)
        return used.data


class Channel:
    """One worker's end. Messages between two workers are received in the order sent.

    An `Actor` handle has every call answered, which doubles the cost of a message. So the calls to
    each peer go unanswered down one of Dask's connections, and are confirmed only when this worker
    has time to spare. A broken connection is thus still an error, and never a hang. Nothing here
    has a deadline of its own: a connection breaks by Dask's `distributed.comm.timeouts`.

    `mailboxes` has the worker's address and the actor's key of each rank.
    """

    def __init__(self, worker: Any, rank: int, mailboxes: list[tuple[str, str]]) -> None:
        self.rank, self.size, self.traffic = rank, len(mailboxes), Traffic()
        self._worker, self._mailboxes = worker, mailboxes
        self._outboxes: dict[int, asyncio.Queue[Any]] = {}
        self._unconfirmed: set[int] = set()
        self._n_confirming = 0
        self._copier = Copier()
        self._received: defaultdict[int, deque[Any]] = defaultdict(deque)
        mailbox = self.check()
        self._arrivals, self._reports = mailbox.arrivals, mailbox.reports

    def check(self) -> Mailbox:
        """Raise unless this worker still has its mailbox."""
        mailbox = self._worker.state.actors.get(self._mailboxes[self.rank][1])
        if mailbox is None or self._worker.status.name in ("closing", "closed", "failed"):
            raise CancelledFitError
        return mailbox

    def send(self, peer: int, payload: memoryview) -> None:
        """Return at once, and leave any failure to a later `receive` or `flush`.

        The caller may go on writing to the payload. A read-only one must never change.
        """
        self.traffic.messages += 1
        self.traffic.bytes_sent += len(payload)
        self._unconfirmed.add(peer)
        if len(payload) <= _INLINE_BYTES:
            body: Any = bytes(payload)
        else:
            body = to_serialize(payload if payload.readonly else self._copier.copy(payload))
        arguments = [self.rank, body]  # between threads, Dask unwraps a body in a list, not a tuple
        self._post(peer, {"function": "deliver", "args": arguments, "reply": False})

    def receive(self, peer: int) -> Any:
        """Wait for the peer's next message, and return it as a buffer."""
        while not self._received[peer]:
            self._wait()
        payload = self._received[peer].popleft()
        return payload

    def report(self, payload: bytes) -> None:
        """Leave a message for the client to fetch. Its answer is received from `CLIENT`."""
        self._worker.loop.add_callback(self._reports.put_nowait, payload)

    def flush(self) -> None:
        """Wait until every message sent has arrived."""
        self._ask_for_confirmations()
        while self._n_confirming:
            self._wait()

    def close(self) -> None:
        self.report(END)
        for peer in self._outboxes:
            self._post(peer, None)

    def _ask_for_confirmations(self) -> None:
        while self._unconfirmed:
            self._n_confirming += 1
            self._post(self._unconfirmed.pop(), {"function": "confirm", "reply": True})

    def _wait(self) -> None:
        """Take in one arrival, if it comes soon."""
        try:
            arrival = self._arrivals.get(timeout=_POLL_SECONDS)
        except queue.Empty:
            self.check()
            self._ask_for_confirmations()
            return
        if isinstance(arrival, Exception):
            self.check()
            raise arrival
        if arrival is _CONFIRMED:
            self._n_confirming -= 1
        else:
            self._received[arrival[0]].append(arrival[1])

    def _post(self, peer: int, call: dict[str, Any] | None) -> None:
        if peer not in self._outboxes:
            self._outboxes[peer] = asyncio.Queue()
            self._worker.loop.add_callback(self._carry, peer)
        self._worker.loop.add_callback(self._outboxes[peer].put_nowait, call)

    async def _carry(self, peer: int) -> None:
        """Make the calls in a peer's outbox, on the worker's event loop, until it holds None."""
        (address, key), comm = self._mailboxes[peer], None
        try:
            comm = await connect(address, **self._worker.connection_args)
            while call := await self._outboxes[peer].get():
                if await send_recv(comm, op="actor_execute", actor=key, **call):
                    self._arrivals.put(_CONFIRMED)
        except Exception as error:
            failure = lost_worker(address)
            failure.__cause__ = error
            self._arrivals.put(failure)
        finally:
            if comm is not None:
                comm.abort()
