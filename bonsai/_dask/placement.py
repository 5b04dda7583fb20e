"""Which worker trains on which rows: the one that already holds their features."""

import bisect
import itertools
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from typing import Any

from distributed import Client, Future, futures_of, wait

from bonsai._dask import partitions
from bonsai._dask.collections import in_step, is_frame
from bonsai._dask.watch import watch
from bonsai._estimators.arguments import ROW_ARGUMENTS, VALIDATION

TRAINING_NAMES = ROW_ARGUMENTS
VALIDATION_NAMES = tuple(name + VALIDATION for name in ROW_ARGUMENTS)
_LOST = "A Dask worker was lost with some of the rows. Call fit again."


@dataclass
class Share:
    """One worker's rows of a set of arguments.

    Attributes
    ----------
    held, lengths : lists of int
        The numbers of its partitions of the features, and their rows.
    blocks : dict
        For each argument, the futures that hold those rows, in order.
    """

    n_partitions: int
    held: list[int] = field(default_factory=list)
    lengths: list[int] = field(default_factory=list)
    blocks: dict[str, list[Future]] = field(default_factory=dict)


@dataclass(frozen=True)
class _Argument:
    futures: list[Future]
    starts: list[int]  # of each partition, and the number of rows last

    def between(self, client: Client, start: int, end: int) -> list[Future]:
        """Return the futures of a range of rows. A partition is cut only if it has others."""
        blocks = []
        for index in range(bisect.bisect(self.starts, start) - 1, len(self.futures)):
            first, last, block = self.starts[index], self.starts[index + 1], self.futures[index]
            if first >= end:
                break
            if first < start or last > end:
                block = client.submit(partitions.cut, block, max(start - first, 0), end - first)
            if first < last:
                blocks.append(block)
        return blocks


def place(client: Client, given: dict[str, Any]) -> tuple[dict[str, Share], dict[str, Share]]:
    """Compute the collections on the cluster, and return the workers' shares by address.

    Returns
    -------
    training, validation : dicts
        A worker without training rows is in neither.
    """
    collections = in_step(given)
    for of_frames in (False, True):  # Dask shares work only among collections of one kind
        alike = {n: c for n, c in collections.items() if is_frame(c) == of_frames}
        if alike:
            collections.update(zip(alike, client.persist(list(alike.values())), strict=True))
    arguments = {name: _measure(client, values) for name, values in collections.items()}
    training = _share_out(client, arguments, TRAINING_NAMES, None)
    if "X_val" not in arguments:
        return training, {}
    return training, _share_out(client, arguments, VALIDATION_NAMES, list(training))


def _measure(client: Client, values: Any) -> _Argument:
    """Count the rows: an array's chunks can be wrong, as after a `map_blocks` that filters."""
    futures = sorted(futures_of(values), key=lambda future: future.key[1:])
    _finish(futures)
    holders, held = client.who_has(futures), defaultdict(list)
    for future in futures:
        if not holders[future.key]:
            raise RuntimeError(_LOST)
        held[min(holders[future.key])].append(future)
    # Unless it is tied to the holder, a count may be stolen by a worker that then fetches the rows.
    counts = {
        address: client.submit(partitions.lengths, own, workers=[address], pure=False)
        for address, own in held.items()
    }
    watch(client, counts.values(), dict.fromkeys(counts))
    lengths: dict[Future, int] = {}
    for address, own in client.gather(counts).items():
        lengths.update(zip(held[address], own, strict=True))
    return _Argument(futures, [0, *itertools.accumulate(map(lengths.__getitem__, futures))])


def _finish(futures: list[Future]) -> None:
    """Wait without fetching any result, and raise what a failed partition raised."""
    wait(futures)
    for future in futures:
        if future.status == "error":
            future.result()


def _share_out(
    client: Client,
    arguments: dict[str, _Argument],
    names: tuple[str, ...],
    members: list[str] | None,
) -> dict[str, Share]:
    """Give each partition of the features, and the same rows of the others, to its holder.

    If `members` are given and none of them holds it, it goes to the one with the fewest rows.
    """
    features = arguments[names[0]]
    present = {name: arguments[name] for name in names if name in arguments}
    if not features.starts[-1]:
        raise ValueError(f"{names[0]} has 0 rows, while at least 1 is required.")
    for name, argument in present.items():
        if argument.starts[-1] != features.starts[-1]:
            raise ValueError(
                f"Found input variables with inconsistent numbers of samples: {name} has "
                f"{argument.starts[-1]} rows, and the features have {features.starts[-1]}."
            )
    holders, n_partitions = client.who_has(features.futures), len(features.futures)
    shares = {address: Share(n_partitions) for address in members or ()}
    loads: Counter[str] = Counter()
    for number, (start, end) in enumerate(itertools.pairwise(features.starts)):
        if start == end:
            continue
        own = [a for a in holders[features.futures[number].key] if not members or a in shares]
        if not (own or members):
            raise RuntimeError(_LOST)
        address = min(own or shares, key=loads.__getitem__)
        loads[address] += end - start
        share = shares.setdefault(address, Share(n_partitions))
        share.held.append(number)
        share.lengths.append(end - start)
        for name, argument in present.items():
            share.blocks.setdefault(name, []).extend(argument.between(client, start, end))
    return shares
