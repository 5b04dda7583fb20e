"""What the folds' models predict for the rows that they did not train on."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bonsai._estimators.arguments import Sample
from bonsai._estimators.base import BaseBonsai
from bonsai._estimators.folds import Fold
from bonsai._runtime.aliases import Floats, Indices, Mask


class OutOfFold(NamedTuple):
    """Each row's raw scores, or NaN; and the last fold that held it out with weight, or -1."""

    scores: Floats
    folds: Indices


def predict_held_out(
    members: Sequence[BaseBonsai],
    folds: Sequence[Fold],
    whole: Sample,
    weighs: Mask,
    final: BaseBonsai,
) -> OutOfFold:
    """A row that several folds held out gets their mean. No model saw one of weight zero."""
    totals = np.zeros((len(weighs), final.model_.n_outputs))
    counts, last = np.zeros(len(weighs)), np.full(len(weighs), -1)
    unseen = [np.setdiff1d(validation, train) for train, validation in folds]
    for index, rows in enumerate(unseen):
        last[rows] = index
    for model, rows in zip([*members, final], [*unseen, np.flatnonzero(~weighs)], strict=True):
        if len(rows):
            own = whole.take(rows)
            totals[rows] += model._raw(own.X, own.offset)
            counts[rows] += 1
    return OutOfFold(totals / np.where(counts, counts, np.nan)[:, np.newaxis], last)
