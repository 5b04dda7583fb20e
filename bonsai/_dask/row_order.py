"""Refusing arguments whose rows Dask puts in different orders.

After a join or a shuffle, the order of a frame's rows depends on its partitions, which Dask chooses
to suit the columns that are read. So two parts of one frame that are planned apart, as `values`
plans them at once, each get a shuffle and an order of their own. The rows do not show that, but the
tasks that make them do.
"""

import itertools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from dask.task_spec import Task
from dask.utils import key_split
from distributed import futures_of, wait

# A task that each way of shuffling or joining frames has, and that is never fused with another.
_SHUFFLING = re.compile(
    r"(shuffle-transfer|hash-join-transfer|zpartd|inter-broadcastjoin|group-(task|simple)shuffle)-"
)


class _Steps(NamedTuple):
    """The names of the steps that reorder a collection's rows, and those of them yet to run."""

    every: frozenset[str] = frozenset()
    pending: frozenset[str] = frozenset()


def check_one_order(collections: Mapping[str, Any], others: Iterable[str] = ()) -> None:
    """Raise unless the optimised collections, and the `others` in memory, are reordered alike.

    Persisted rows have an order that the user can see, so rows that were not reordered, or fewer
    times, may be set beside them.
    """
    steps = dict.fromkeys(others, _Steps())
    if len(collections) + len(steps) < 2:
        return
    steps = {name: _steps_of(values) for name, values in collections.items()} | steps
    for (first, a), (second, b) in itertools.combinations(steps.items(), 2):
        is_nested = a.every <= b.every or b.every <= a.every
        if not is_nested or a.pending - b.every or b.pending - a.every:
            raise ValueError(
                f"The rows of {first} and {second} may be in different orders: they do not come "
                "from one and the same join, sort or shuffle. Dask runs that anew for each array "
                "made by values or to_dask_array, and for each part that is persisted alone. Pass "
                "columns of one DataFrame as they are, or persist that frame before taking them."
            )


def _steps_of(values: Any) -> _Steps:
    graph = dict(values.__dask_graph__())
    pending, futures = _reorderings(graph), futures_of(values)
    if not futures:
        return _Steps(pending, pending)
    wait(futures)  # `persist` returns before the scheduler has heard of the tasks
    past = futures[0].client.run_on_scheduler(_past_reorderings, [own.key for own in futures])
    return _Steps(pending | frozenset(past), pending)


def _past_reorderings(keys: list[Any], dask_scheduler: Any) -> list[str]:
    """The scheduler keeps the tasks that a result came from, in case it must make it again."""
    graph, stack = {}, [dask_scheduler.tasks[key] for key in keys if key in dask_scheduler.tasks]
    while stack:
        task = stack.pop()
        if task.key not in graph:
            graph[task.key] = task.run_spec
            stack.extend(task.dependencies)
    return list(_reorderings(graph))


def _reorderings(graph: Mapping[Any, Any]) -> frozenset[str]:
    names = {key[0] if isinstance(key, tuple) else key for key in graph}
    shuffles = {name for name in names if isinstance(name, str) and _SHUFFLING.match(name)}
    # An inner join keeps the order of its left side. If that is one table, joined to each partition
    # of the right side, then the order depends on the number of those.
    uses = Counter(left for task in graph.values() for left in _left_sides(task))
    return frozenset(shuffles | {f"join in {n} parts" for n in uses.values() if n > 1})


def _left_sides(task: Any) -> Iterator[Any]:
    """Yield the left table of each inner join in a task, which may hold several fused ones."""
    if not isinstance(task, Task):
        return
    if getattr(task.func, "__name__", None) == "merge_chunk" and task.kwargs.get("how") == "inner":
        yield key_split(task.key), getattr(task.args[0], "key", None)
    for argument in task.args:
        for inner in argument.values() if isinstance(argument, dict) else [argument]:
            yield from _left_sides(inner)
