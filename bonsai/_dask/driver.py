"""The client's part in a fit: it starts the workers, watches them and ends them together."""

import contextlib
import uuid
from typing import Any

import numpy as np
from distributed import Client, Future, get_client, get_worker, worker_client

from bonsai._dask.callbacks import run_callbacks
from bonsai._dask.channel import Mailbox, Traffic, lost_worker
from bonsai._dask.member import FitRequest, fit_share
from bonsai._dask.placement import place
from bonsai._dask.watch import watch
from bonsai._data.checks import warn
from bonsai._estimators.arguments import VALIDATION, Arguments
from bonsai._estimators.base import BaseBonsai
from bonsai._estimators.parameters import Parameters
from bonsai._estimators.preparation import as_callbacks

_MAY_BE_SCALAR = ("sample_weight", "offset")


def fit_on_cluster(
    estimator: BaseBonsai, given: Arguments, params: Parameters, warm: bool
) -> tuple[dict[str, Any], list[Traffic]]:
    """Return the fitted attributes, and what each worker sent and received."""
    with _current_client() as client:
        return _fit(client, estimator, given, params, warm)


def _fit(
    client: Client, estimator: BaseBonsai, given: Arguments, params: Parameters, warm: bool
) -> tuple[dict[str, Any], list[Traffic]]:
    callbacks = as_callbacks(given.callbacks)
    values = given.train.keywords() | given.validation.keywords(VALIDATION)
    scalars = {n: v for n, v in values.items() if n.startswith(_MAY_BE_SCALAR) and np.isscalar(v)}
    training, validation = place(client, {n: v for n, v in values.items() if n not in scalars})
    name = uuid.uuid4().hex
    keys = {address: f"bonsai-mailbox-{name}-{rank}" for rank, address in enumerate(training)}
    request = FitRequest(
        estimator, params, warm, scalars, list(keys.items()), client.nthreads(), bool(callbacks)
    )
    mailboxes: dict[str, Future] = {}
    fits: dict[str, Future] = {}
    try:
        for address, key in keys.items():
            mailboxes[address] = client.submit(Mailbox, key=key, workers=[address], actor=True)
        watch(client, mailboxes.values(), mailboxes)
        for rank, (address, share) in enumerate(training.items()):
            fits[address] = client.submit(
                fit_share,
                request,
                rank,
                (share.held, share.lengths, share.n_partitions),
                share.blocks | (validation[address].blocks if validation else {}),
                bool(validation),
                key=f"bonsai-fit-{name}-{rank}",
                workers=[address],
            )
        if callbacks:
            run_callbacks(client, callbacks, fits, mailboxes)
        watch(client, fits.values(), mailboxes)
        outcomes = client.gather(list(fits.values()))
    finally:
        with contextlib.suppress(Exception):  # a closed client has released them already
            client.cancel([*fits.values(), *mailboxes.values()])
    for address, outcome in zip(fits, outcomes, strict=True):
        if outcome is None:
            raise lost_worker(address)
    for message in dict.fromkeys(message for each in outcomes for message in each.warnings):
        warn(message)
    return outcomes[0].fitted, [outcome.traffic for outcome in outcomes]


def _current_client() -> contextlib.AbstractContextManager[Client]:
    """Within a task, as under joblib's Dask backend, give up the thread that the fit needs."""
    with contextlib.suppress(ValueError):
        get_worker()
        return worker_client()
    try:
        client = get_client()
    except ValueError:
        raise RuntimeError(
            "There is no Dask cluster to fit on: create a distributed.Client first."
        ) from None
    if client.asynchronous:
        raise RuntimeError("fit blocks, so it needs a Client that is not asynchronous.")
    return contextlib.nullcontext(client)
