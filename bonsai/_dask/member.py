"""One worker's part in a fit: the ordinary fit, on its own rows and with a communicator."""

from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from distributed import get_worker, secede
from scipy import sparse
from sklearn.base import is_classifier

from bonsai._dask import partitions
from bonsai._dask.callbacks import Reporter
from bonsai._dask.cards import choose_device
from bonsai._dask.channel import CancelledFitError, Channel, Traffic
from bonsai._dask.communicator import WorkerCommunicator
from bonsai._dask.placement import TRAINING_NAMES, VALIDATION_NAMES
from bonsai._data.checks import HELD_WARNINGS
from bonsai._estimators.access import train_here
from bonsai._estimators.arguments import VALIDATION, Arguments, Sample
from bonsai._estimators.base import BaseBonsai
from bonsai._estimators.parameters import Parameters
from bonsai._runtime.communicator import Communicator
from bonsai._runtime.devices import as_device_array, on_host
from bonsai._runtime.memory import check_memory

Layout = tuple[list[int], list[int], int]  # see `WorkerCommunicator`


@dataclass(frozen=True)
class FitRequest:
    """What every worker is told.

    Attributes
    ----------
    scalars : dict
        The weights and offsets that were given as one number.
    n_threads : dict
        Each worker's, by address.
    reports : bool
        Whether the client has callbacks to run.
    """

    estimator: BaseBonsai
    params: Parameters
    warm: bool
    scalars: dict[str, Any]
    mailboxes: list[tuple[str, str]]
    n_threads: dict[str, int]
    reports: bool


@dataclass(frozen=True)
class Outcome:
    """All workers reach the same `fitted` attributes, so only the first returns them."""

    fitted: dict[str, Any] | None
    warnings: list[str]
    traffic: Traffic


def fit_share(
    request: FitRequest, rank: int, layout: Layout, blocks: dict[str, list[Any]], validates: bool
) -> Outcome | None:
    """Fit on this worker's `blocks`. Return None if the client has cancelled the fit."""
    secede()  # or two fits could each hold the thread that the other waits for
    warnings: list[str] = []
    token = HELD_WARNINGS.set(warnings)
    try:
        worker = get_worker()
        run = {
            "n_jobs": request.params["n_jobs"] or request.n_threads[worker.address],
            "verbose": request.params["verbose"] if rank == 0 else 0,
        }
        with closing(Channel(worker, rank, request.mailboxes)) as channel:
            given = _arguments(channel, layout, blocks, request, validates)
            run["device"] = _device(request.params["device"], blocks["X"], given.train)
            if request.reports:
                rescales = bool(request.params["dart_drop_rate"])
                reporter = Reporter(channel, given.train.communicator, rescales)
                given = replace(given, callbacks=reporter)
            fitted = train_here(request.estimator, given, request.params | run, request.warm)
            channel.flush()
    except CancelledFitError:
        return None
    finally:
        HELD_WARNINGS.reset(token)
    fitted["params_"] |= {name: request.params[name] for name in run}
    return Outcome(fitted if rank == 0 else None, warnings, channel.traffic)


def _arguments(
    channel: Channel,
    layout: Layout,
    blocks: dict[str, list[Any]],
    request: FitRequest,
    validates: bool,
) -> Arguments:
    communicator = WorkerCommunicator(channel, *layout)
    _check_columns(blocks, communicator)
    values: dict[str, Any] = dict.fromkeys(TRAINING_NAMES + VALIDATION_NAMES) | request.scalars
    labels = ("groups", "y") if is_classifier(request.estimator) else ("groups",)
    for name, own in blocks.items():
        if name in ("X", "X_val"):
            values[name] = partitions.as_features(own)
        elif name.removesuffix(VALIDATION) in labels:
            values[name] = partitions.join([on_host(block, name) for block in own])
        else:
            values[name] = partitions.as_quantities([on_host(block, name) for block in own])
    train = Sample.of(values, communicator=communicator)
    if not validates:
        return Arguments(train, Sample(None, None))
    if communicator.any(values["X_val"] is None):
        _stand_in_for_validation(values, blocks)
    # Nothing is drawn for validation rows, so their order does not matter.
    n_own = partitions.length(values["X_val"])
    watching = WorkerCommunicator(channel, [channel.rank], [n_own], channel.size)
    return Arguments(train, Sample.of(values, VALIDATION, communicator=watching))


def _device(device: str, blocks: list[Any], sample: Sample) -> str:
    view = as_device_array(blocks[0], "X")
    device = choose_device(device, None if view is None else int(view.device), sample.communicator)
    if device != "cpu" and sparse.issparse(sample.X):
        n_rows, n_columns = sample.X.shape
        check_memory(
            n_rows * n_columns,
            f"Binning {n_rows:,} sparse rows of {n_columns:,} columns for a worker's GPU",
            'There every value takes a byte. Use device="cpu", which keeps only the entries.',
        )
    return device


def _check_columns(blocks: dict[str, list[Any]], communicator: Communicator) -> None:
    """Dask does not check that partitions have the columns that their collection declares."""
    own = {(name, partitions.columns(block)) for name in blocks for block in blocks[name]}
    seen: dict[str, str] = {}
    for name, columns in sorted(set().union(*communicator.gather(own))):
        if seen.setdefault(name, columns) != columns:
            raise ValueError(
                f"The partitions of {name} differ in their columns: {seen[name]} and {columns}."
            )


def _stand_in_for_validation(values: dict[str, Any], blocks: dict[str, list[Any]]) -> None:
    """Give a worker without validation rows one of weight zero. The others then need weights."""
    if values["X_val"] is None:
        for name, source in zip(VALIDATION_NAMES, TRAINING_NAMES, strict=True):
            if source != "sample_weight" and values[source] is not None:
                is_one = np.isscalar(values[source])
                values[name] = values[source] if is_one else partitions.cut(blocks[source][0], 0, 1)
        values["sample_weight_val"] = np.zeros(1)
    elif values["sample_weight_val"] is None:
        values["sample_weight_val"] = 1.0
