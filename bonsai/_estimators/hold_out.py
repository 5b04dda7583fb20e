"""Setting rows aside for early stopping."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from bonsai._core import draws
from bonsai._data import selection
from bonsai._data.rows import Rows


def hold_out(
    rows: Rows, fraction: float, key: int, classes: NDArray[Any] | None, *, every_class: bool
) -> tuple[Rows, Rows]:
    """Split into training and validation rows. Every class keeps a row for training.

    Many scorers are undefined unless they meet `every_class`. Each then gives a row to validation
    too, and a class of one row is in both parts.
    """
    strata = np.zeros(len(rows), np.intp) if classes is None else classes.astype(np.intp)
    communicator = rows.communicator
    sizes = selection.totals(
        strata, None, 1 + max(communicator.gather(strata.max(initial=0))), communicator
    )
    quotas = np.maximum(np.floor(fraction * sizes + 0.5), every_class)
    quotas = np.minimum(quotas, np.maximum(sizes - 1, 0)).astype(np.int64)
    if not quotas.any():
        if sizes.max() < 2:
            raise ValueError(
                f"early_stopping_rounds needs rows to hold out, and {sizes.sum()} sample(s) leave "
                "none for validation_fraction. Pass X_val and y_val, or more rows."
            )
        quotas[sizes.argmax()] = 1
    held = selection.lowest(communicator.uniform(key, len(rows)), strata, quotas, communicator)
    return rows.take(~held), rows.take(held | (every_class & (sizes[strata] == 1)))


def hold_out_queries(rows: Rows, fraction: float, key: int) -> tuple[Rows, Rows]:
    """Split likewise, by whole queries."""
    queries = rows.queries
    assert queries is not None
    if queries.count < 2:
        raise ValueError(
            "early_stopping_rounds needs a query to hold out, and there is only one whose labels "
            "differ. Pass X_val, y_val and groups_val, or more queries."
        )
    quota = min(max(int(fraction * queries.count + 0.5), 1), queries.count - 1)
    held = np.zeros(queries.count, bool)
    held[np.argsort(draws.uniform(key, queries.count), kind="stable")[:quota]] = True
    return rows.take(~held[queries.numbers]), rows.take(held[queries.numbers])


def check_hold_out_is_unseen(
    params: Mapping[str, Any], earlier: Mapping[str, Any], saw_all_rows: bool
) -> None:
    """A warm start would stop at once if it watched rows that the earlier trees have learnt."""
    if not params["early_stopping_rounds"]:
        return
    if saw_all_rows or not earlier["early_stopping_rounds"]:
        cause = "that one held none out"
    elif params["random_state"] != earlier["random_state"]:
        cause = "random_state has changed"
    elif params["validation_fraction"] > earlier["validation_fraction"]:
        cause = "validation_fraction has grown"
    else:
        return
    raise ValueError(
        "With early_stopping_rounds, this warm start would hold out rows that the earlier fit "
        f"may have trained on, since {cause}. Pass X_val and y_val, or early_stopping_rounds=None."
    )
