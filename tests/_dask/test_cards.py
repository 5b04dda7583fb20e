"""Which GPU each worker gets."""

import pytest

import bonsai
from bonsai._dask.cards import Seen, deal_cards
from bonsai.dask import DaskBonsaiRegressor
from tests._dask.cluster import X, Y, check_recovery, spread

# Each worker's host, CUDA_VISIBLE_DEVICES, usable cards and the card of its rows; then its card.
CLUSTERS = {
    "one card each": ([("a", "0", [0], None), ("a", "1", [0], None)], [0, 0]),
    "dask-cuda": ([("a", "0,1", [0, 1], None), ("a", "1,0", [0, 1], None)], [0, 0]),
    "several cards": ([("a", None, [0, 1, 2], None)] * 4, [0, 1, 2, 0]),
    "one card for all": ([("a", None, [0], None)] * 3, [0, 0, 0]),
    "two hosts": ([(host, None, [0, 1], None) for host in "abab"], [0, 0, 1, 1]),
    "an old card": ([("a", None, [1, 2], None)] * 2, [1, 2]),
    "rows on a card": ([("a", None, [0, 1], None), ("a", None, [0, 1], 0)], [1, 0]),
    "a card by number": ([("a", None, [1], 0), ("a", None, [1], None)], [1, 1]),
}


@pytest.mark.parametrize("cluster", CLUSTERS)
def test_cards_are_dealt_out_whatever_the_ranks(cluster):
    listed, expected = CLUSTERS[cluster]
    workers = [
        Seen(f"worker {number}", (host, visible), usable, "", holding)
        for number, (host, visible, usable, holding) in enumerate(listed)
    ]
    assert deal_cards(workers) == expected
    assert deal_cards(workers[::-1]) == expected[::-1]


@pytest.mark.parametrize("device", ["cuda", "cuda:99"])
@pytest.mark.parametrize("callbacks", [None, print])
def test_workers_without_the_gpu_are_named(client, device, callbacks):
    if device == "cuda" and bonsai.cuda_available():
        pytest.skip("there is a GPU")
    first, second, idle = sorted(client.nthreads())
    data = spread(client, X, "two workers"), spread(client, Y, "two workers")
    with pytest.raises(RuntimeError, match=f"device='{device}': 2 of the 2 Dask workers") as caught:
        DaskBonsaiRegressor(device=device).fit(*data, callbacks=callbacks)
    assert [f"{own}," in str(caught.value) for own in (first, second, idle)] == [True, True, False]
    check_recovery(client)
