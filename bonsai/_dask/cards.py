"""Which GPU each worker uses."""

import os
import socket
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from distributed import get_worker

from bonsai._runtime.communicator import Communicator
from bonsai._runtime.devices import REMEDY, cuda_status, gpu_fault

_MOST_NAMED = 3
_CHOSEN: dict[str, str] = {}  # by address, the device of each worker in this process


class Seen(NamedTuple):
    """The GPUs as one worker sees them.

    Attributes
    ----------
    view : tuple
        Its host and `CUDA_VISIBLE_DEVICES`. Within one view, a number means one card.
    usable : list of int
        The cards that it may train on. `fault` says why there is none.
    holding : int or None
        The card that its rows lie on.
    """

    address: str
    view: tuple[str, str | None]
    usable: list[int]
    fault: str = ""
    holding: int | None = None


def choose_device(device: str, holding: int | None, communicator: Communicator) -> str:
    """Return this worker's device. If any worker has no GPU, all raise."""
    if device == "cpu":
        return device
    if number := device.partition(":")[2]:
        fault = gpu_fault(int(number))
        usable = [] if fault else [int(number)]
    else:
        usable, fault = cuda_status()
    address = get_worker().address
    view = socket.gethostname(), os.environ.get("CUDA_VISIBLE_DEVICES")
    workers = communicator.gather(Seen(address, view, usable, fault, holding))
    _check_all_have_one(workers, device)
    _CHOSEN[address] = f"cuda:{deal_cards(workers)[communicator.rank]}"
    return _CHOSEN[address]


def deal_cards(workers: Sequence[Seen]) -> list[int]:
    """Return each worker's card: the one with its rows, or else the least used of its view.

    dask-cuda gives every worker a view of its own, whose first card is the one meant for it.
    """
    cards = {own.address: card for own in workers for card in own.usable if card == own.holding}
    loads = Counter((own.view, cards[own.address]) for own in workers if own.address in cards)
    for own in sorted(workers, key=lambda own: own.address):  # ranks differ from fit to fit
        if own.address not in cards:
            _, cards[own.address] = min((loads[own.view, card], card) for card in own.usable)
            loads[own.view, cards[own.address]] += 1
    return [cards[own.address] for own in workers]


def _check_all_have_one(workers: Sequence[Seen], device: str) -> None:
    faults = [f"On the worker {own.address}, {own.fault}." for own in workers if not own.usable]
    if faults:
        raise RuntimeError(
            f"Cannot use device={device!r}: {len(faults)} of the {len(workers)} Dask workers that "
            f"hold rows of X cannot train on a GPU. {' '.join(faults[:_MOST_NAMED])} {REMEDY} Or "
            "keep the rows on workers with a GPU, by client.persist(X, workers=...)."
        )


def device_to_predict_on(device: str) -> str:
    """Within a worker, "cuda" is the card that it last trained on."""
    try:
        return _CHOSEN.get(get_worker().address, device) if device == "cuda" else device
    except ValueError:  # one of Dask's local schedulers runs this task
        return device
