"""The reductions and selections of a communicator, with threads for workers."""

import math

import numpy as np
import pytest

from bonsai._core import draws
from bonsai._core.leaf_refit import leaf_statistics
from bonsai._dask.channel import Copier
from bonsai._data import selection
from bonsai._data.weights import Weights
from bonsai._objectives.leaf_refit import refit_leaves
from bonsai._runtime.communicator import ALONE
from tests.support import assert_identical
from tests.support.cluster import on_workers
from tests.support.harness import weights_of


@pytest.mark.parametrize("size", [1, 2, 3, 4, 5, 7, 8, 13])
@pytest.mark.parametrize("length", [1, 5, 1001])
def test_every_worker_gets_the_reduction(size, length):
    parts = np.random.default_rng(0).integers(-(2**58), 2**58, (size, length))

    def work(communicator, _):
        own = parts[communicator.rank]
        return communicator.reduce(own.copy()), communicator.reduce(own.astype(float), np.minimum)

    for total, least in on_workers(size, work):
        assert_identical(total, parts.sum(axis=0))
        assert_identical(least, parts.min(axis=0).astype(float))


@pytest.mark.parametrize("size", [1, 2, 3, 6])
def test_objects_are_gathered_and_dealt_by_rank(size):
    def work(communicator, _):
        return communicator.gather(communicator.rank), communicator.deal(
            [(communicator.rank, to) for to in range(size)]
        )

    for rank, (gathered, dealt) in enumerate(on_workers(size, work)):
        assert gathered == list(range(size))
        assert dealt == [(sender, rank) for sender in range(size)]


@pytest.mark.parametrize("size", [3, 8, 100])
def test_no_worker_receives_every_histogram(size):
    def work(communicator, _):
        link = communicator._link
        link.received.clear()
        link.n_messages = 0
        histogram = communicator.reduce(np.ones(12_000, np.int64))
        assert (histogram == size).all()
        return link.received.total(), link.n_messages

    for n_bytes, n_messages in on_workers(size, work):
        assert n_bytes == 2 * 8 * 12_000 * (size - 1) // size
        assert n_messages == 2 * math.ceil(math.log2(size))


def test_rows_draw_by_their_position_among_those_kept():
    kept = np.random.default_rng(0).random(500) < 0.7
    expected = np.zeros(500)
    expected[kept] = draws.uniform(9, kept.sum())

    def work(communicator, rows):
        rows, communicator = rows[kept[rows]], communicator.where(kept[rows])
        assert communicator.count(len(rows)) == kept.sum()
        assert_identical(communicator.uniform(9, len(rows)), expected[rows])
        return rows[communicator.find(np.arange(0, kept.sum(), 7), len(rows))]

    found = np.sort(np.concatenate(on_workers(3, work, 500)))
    assert_identical(found, np.flatnonzero(kept)[::7])


@pytest.mark.parametrize("n_rows", [9, 11])
def test_runs_cover_exactly_the_rows_that_are_there(n_rows):
    with pytest.raises(RuntimeError, match="changed its length"):
        on_workers(1, lambda communicator, _: communicator.runs(n_rows), 10)


def awkward_values(rng, n):
    special = [-0.0, 0.0, 5e-324, -5e-324, 1.0, np.nextafter(1, 2), -1.0, 1e100, -1e100]
    return np.where(rng.random(n) < 0.5, rng.choice(special, n), rng.normal(size=n))


def test_value_at_is_the_sorted_value():
    values = awkward_values(np.random.default_rng(0), 60)

    def work(communicator, rows):
        return [selection.value_at(values[rows], index, communicator) for index in range(0, 60, 3)]

    assert on_workers(3, work, 60) == [np.sort(values)[::3].tolist()] * 3


def test_lowest_breaks_ties_by_position():
    rng = np.random.default_rng(0)
    values, segments = awkward_values(rng, 400), rng.integers(0, 5, 400)
    quotas = np.array([0, 1, 30, 41, np.count_nonzero(segments == 4)])
    expected = np.zeros(400, bool)
    for segment, quota in enumerate(quotas):
        rows = np.flatnonzero(segments == segment)
        expected[rows[np.argsort(values[rows], kind="stable")[:quota]]] = True

    def work(communicator, rows):
        return rows, selection.lowest(values[rows], segments[rows], quotas, communicator)

    assert_identical(selection.lowest(values, segments, quotas, ALONE), expected)
    for rows, flags in on_workers(3, work, 400):
        assert_identical(flags, expected[rows])


@pytest.mark.parametrize("kind", [None, "whole", "spread"])
@pytest.mark.parametrize(("quantile", "delta"), [(0.5, 0.0), (0.25, 0.0), (0.999, 0.0), (0.5, 0.7)])
def test_leaves_are_refitted_as_in_one_process(kind, quantile, delta):
    rng = np.random.default_rng(1)
    residuals, weights = awkward_values(rng, 600), weights_of(kind, rng, 600)
    leaves = rng.geometric(0.1, 600).clip(0, 49).astype(np.int32)
    selected = (rng.random(600) < 0.8).view(np.uint8)
    integers = Weights.of(weights, 600).integers
    expected = leaf_statistics(residuals, integers, leaves, selected, 50, quantile, delta, 1)

    def work(communicator, rows):
        own = Weights.of(None if weights is None else weights[rows], len(rows), communicator)
        return refit_leaves(
            residuals[rows], own, leaves[rows], selected[rows], 50, quantile, delta, 1
        )

    for values in on_workers(3, work, 600):
        assert_identical(values, expected)


def test_a_sent_copy_is_reused_only_once_nothing_refers_to_it():
    def address(view):
        return np.frombuffer(view, np.uint8).ctypes.data

    copier = Copier()
    tail = copier.copy(memoryview(b"first"))[1:]
    second = copier.copy(memoryview(b"other"))
    assert (bytes(tail), bytes(second)) == (b"irst", b"other")
    start = address(tail) - 1
    del tail
    third = copier.copy(memoryview(b"new"))
    assert (address(third), bytes(third), bytes(second)) == (start, b"new", b"other")
    del third
    assert bytes(copier.copy(memoryview(b"a longer one"))) == b"a longer one"
