"""The rule that ends a fit."""

import math

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bonsai._training.stopping import EarlyStopping

LOSSES = st.lists(st.sampled_from([0.0, 1.0, 1.1, 1.2, 2.0, 3.0, math.inf, math.nan]), max_size=40)


def rounds_run(stopping, losses):
    for count, loss in enumerate(losses, 1):
        stopping.add(loss)
        if stopping.is_over:
            return count
    return None


@given(LOSSES, st.integers(1, 6))
def test_it_is_over_so_many_rounds_after_the_first_best(losses, patience):
    losses, plain = [9.0, *losses], np.nan_to_num([9.0, *losses], nan=math.inf, posinf=math.inf)
    ends = [n for n in range(1, len(losses) + 1) if n - 1 - plain[:n].argmin() >= patience]
    stopping = EarlyStopping(patience, first_round=5)
    assert rounds_run(stopping, losses) == min(ends, default=None)
    assert stopping.best_round == 5 + plain[: min(ends, default=None)].argmin()


def test_a_tolerance_is_held_against_the_loss_before_the_last_rounds():
    crawling = [5.0, 4.0, 3.9, 3.8, 3.7, 3.6, 3.5]
    assert rounds_run(EarlyStopping(2, tolerance=0.25), crawling) == 4
    assert rounds_run(EarlyStopping(3, tolerance=0.25), crawling) is None
