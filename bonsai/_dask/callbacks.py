"""Callbacks run on the client. The first worker reports each round, and all wait for the answer."""

import pickle
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from distributed import Client, Future

from bonsai._dask.channel import CLIENT, END, Channel, lost_worker
from bonsai._dask.watch import check, result_of
from bonsai._model.builder import ForestBuilder
from bonsai._model.ensemble import Ensemble
from bonsai._model.forest import Forest
from bonsai._model.model import ensemble_of
from bonsai._runtime.aliases import Floats
from bonsai._runtime.communicator import Communicator
from bonsai._training.loop import Callback, asks_to_stop
from bonsai._training.progress import Progress

_STOP, _GO_ON = b"1", b"0"


class _Report(NamedTuple):
    """What one round has changed. The whole model would cost more to send in every round.

    Attributes
    ----------
    start : Ensemble or None
        The model without its trees, in the first report.
    trees : Forest
        Those that no earlier report had.
    leaves : array or None
        The values of all trees' leaves, if later rounds may rescale earlier ones.
    """

    round: int
    losses: dict[str, float]
    start: Ensemble | None
    trees: Forest
    leaves: Floats | None


class Reporter:
    """The callback of every worker. It returns what the client's callbacks did."""

    def __init__(self, channel: Channel, communicator: Communicator, rescales: bool) -> None:
        self._channel, self._communicator, self._rescales = channel, communicator, rescales
        self._sent: dict[str, int] = {}  # of each of the forest's arrays

    def __call__(self, progress: Progress) -> bool:
        if self._channel.rank:
            return self._communicator.any(False)
        self._channel.report(pickle.dumps(self._describe(progress), 5))
        return self._communicator.any(self._channel.receive(CLIENT) == _STOP)

    def _describe(self, progress: Progress) -> _Report:
        ensemble = ensemble_of(progress.model)
        start, arrays = None if self._sent else ensemble.without_trees(), ensemble.forest.arrays()
        trees = Forest(**{name: own[self._sent.get(name, 0) :] for name, own in arrays.items()})
        self._sent = {name: len(own) for name, own in arrays.items()}
        leaves = ensemble.forest.value if self._rescales else None
        return _Report(progress.round, progress.losses, start, trees, leaves)


class _Follower:
    """Keeps the client's copy of the model. A `Progress` stays valid when the fit has moved on."""

    def add(self, report: _Report) -> Progress:
        if report.start is None:
            self._builder.add_round([report.trees])
        else:
            self._start: Ensemble = report.start
            self._builder: ForestBuilder = ForestBuilder(report.trees)
        forest = self._builder.forest(len(self._builder))
        if report.leaves is not None:
            forest = replace(forest, value=report.leaves)
        return Progress(report.round, report.losses, lambda: replace(self._start, forest=forest))


def run_callbacks(
    client: Client,
    callbacks: Sequence[Callback],
    fits: Mapping[str, Future],
    mailboxes: Mapping[str, Future],
) -> None:
    """Call them in this thread after each round, until the first worker's fit has ended."""
    first, follower, answer = next(iter(fits)), _Follower(), None

    def ask(question: Any) -> Any:
        try:
            return result_of(client, question(), fits.values(), mailboxes)
        except (OSError, RuntimeError) as error:
            check(client, fits.values(), mailboxes)
            raise lost_worker(first) from error

    mailbox = ask(lambda: mailboxes[first])
    while fits[first].status != "finished":
        report, answer = ask(lambda own=answer: mailbox.exchange(own)), None
        if report == END:
            return
        if report is None:
            check(client, fits.values(), mailboxes)
        else:
            progress = follower.add(pickle.loads(report))
            answer = _STOP if asks_to_stop(callbacks, progress) else _GO_ON
