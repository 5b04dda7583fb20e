"""Dividing rows into folds on which every model can be trained and stopped."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.model_selection import check_cv

from bonsai._core import draws
from bonsai._data import rules
from bonsai._data.checks import check_length
from bonsai._estimators.multi_label import MultiLabelTask
from bonsai._estimators.tasks import Task
from bonsai._objectives.links import LOG
from bonsai._runtime.aliases import Indices, Mask

CV = (
    rules.integer(2)
    | rules.Rule(lambda cv: hasattr(cv, "split") and not isinstance(cv, str), "a splitter")
    | rules.Rule(
        lambda cv: isinstance(cv, Iterable) and not isinstance(cv, str),
        "an iterable of (train, test) indices",
    )
)
_MISSED_SHARE = 0.01


class Fold(NamedTuple):
    train: Indices
    validation: Indices


def make_folds(
    cv: Any,
    X: Any,
    y: Any,
    groups: Any,
    task: Task,
    weighs: Mask,
    seed: int,
    scored: bool,
    routed: Mapping[str, Any] | None,
) -> list[Fold]:
    """Return the folds that have weight in both parts.

    `weighs` marks the rows of positive weight. The others join every training part, where they
    change nothing but keep their labels among the classes. `scored` says that a scorer watches.
    A splitter gets the `routed` keywords, if there are any, in place of the groups.
    """
    rows, weightless = np.flatnonzero(weighs), np.flatnonzero(~weighs)
    if rules.is_integer(cv):
        proposed = _dealt(int(cv), rows, _group_codes(groups, weighs), task, seed)
    else:
        proposed = _from_splitter(cv, X, y, groups, weighs, routed)
    kinds = _needed_kinds(task, weighs)
    folds = [_with_every_kind(fold, kinds) for fold in proposed if len(fold.train)]
    folds = [fold for fold in folds if len(fold.validation)]
    if not folds:
        if not rules.is_integer(cv):
            raise ValueError(
                "The 'cv' parameter gave no fold with rows of positive weight both to train on "
                "and to watch."
            )
        folds = [Fold(rows, rows)]  # One row, or one of each class: none can be spared.
    if scored and task.classes is not None:
        folds = [_watching_every_kind(fold, kinds) for fold in folds]
    return [Fold(np.append(train, weightless), validation) for train, validation in folds]


def leaves_rows_out(folds: list[Fold], weighs: Mask) -> bool:
    """Return whether the folds' models together would have learnt too little of some rows.

    Random splits miss a few rows by chance. Splits in time miss the last rows by design, however
    few those are, and each of their training parts ends before its validation part does.
    """
    is_missed = weighs.copy()
    for fold in folds:
        is_missed[fold.train] = False
    last = np.flatnonzero(weighs)[-1]
    is_forward = all(fold.validation.max() > fold.train[weighs[fold.train]].max() for fold in folds)
    return bool(is_missed.sum() > _MISSED_SHARE * weighs.sum() or (is_forward and is_missed[last]))


def _group_codes(groups: Any, weighs: Mask) -> Indices:
    """Number the groups of the rows that weigh, from 0. Without groups, each row is one."""
    if groups is None:
        return np.arange(np.count_nonzero(weighs))
    labels = np.asarray(groups)
    if labels.ndim != 1:
        raise ValueError(f"groups must have shape (n_rows,), not {labels.shape}.")
    check_length(labels, len(weighs), "groups")
    try:
        distinct, codes = np.unique(labels[weighs], return_inverse=True)
    except TypeError as error:
        raise ValueError(
            f"groups holds a missing label, or labels of several types: {error}."
        ) from error
    if len(distinct) < 2:
        raise ValueError("groups must name at least 2 groups of positive weight; it names 1.")
    return codes


def _dealt(n_folds: int, rows: Indices, groups: Indices, task: Task, seed: int) -> Iterator[Fold]:
    """Shuffle the groups, sort them by their rarest class or label, and deal them out in turn.

    scikit-learn's splitters refuse or warn when there are fewer rows of a class than folds.
    """
    n_groups = int(groups.max()) + 1
    strata = np.zeros(n_groups, np.intp)
    if task.classes is not None:
        labels = task.targets[0, rows].astype(np.intp)
        rarity = np.argsort(np.argsort(-np.bincount(labels), kind="stable"))
        np.maximum.at(strata, groups, rarity[labels])
    elif isinstance(task, MultiLabelTask):
        ones = task.targets[:, rows] > 0
        rarity = 1 + np.argsort(np.argsort(-ones.sum(axis=1), kind="stable"))
        np.maximum.at(strata, groups, (ones * rarity[:, np.newaxis]).max(axis=0))
    order = np.lexsort((draws.uniform(draws.derive_key(seed), n_groups), strata))
    n_folds = min(n_folds, n_groups)
    homes = (np.argsort(order) % n_folds)[groups]
    return (Fold(rows[homes != fold], rows[homes == fold]) for fold in range(n_folds))


def _from_splitter(
    cv: Any, X: Any, y: Any, groups: Any, weighs: Mask, routed: Mapping[str, Any] | None
) -> Iterator[Fold]:
    every_row = np.arange(len(weighs))
    splitter = cv if hasattr(cv, "split") else check_cv(cv)
    for parts in splitter.split(X, y, groups) if routed is None else splitter.split(X, y, **routed):
        try:
            train, validation = (every_row[np.asarray(part)] for part in parts)
        except (IndexError, ValueError) as error:
            raise ValueError(
                f"The 'cv' parameter must give (train, test) indices of the {len(weighs)} rows: "
                f"{error}"
            ) from error
        yield Fold(train[weighs[train]], validation[weighs[validation]])


def _needed_kinds(task: Task, weighs: Mask) -> list[Mask]:
    """Mark each class; under a log link, the positive targets.

    A model that met no row of such a kind has a raw score far below any other's, which would
    swamp the average.
    """
    if task.classes is not None:
        kinds = [task.targets[0] == label for label in range(len(task.classes))]
    else:
        kinds = list(task.targets > 0) if task.objective.link is LOG else []
    return [kind & weighs for kind in kinds]


def _with_every_kind(fold: Fold, kinds: list[Mask]) -> Fold:
    """Move every other row of a kind that the training part lacks into it."""
    for kind in kinds:
        if not kind[fold.train].any():
            moved = np.flatnonzero(kind)[::2]
            fold = Fold(np.append(fold.train, moved), np.setdiff1d(fold.validation, moved))
    return fold


def _watching_every_kind(fold: Fold, kinds: list[Mask]) -> Fold:
    """Also watch one row of each kind that validation lacks, as many scorers need them all."""
    added = [np.flatnonzero(kind)[-1:] for kind in kinds if not kind[fold.validation].any()]
    return Fold(fold.train, np.concatenate([fold.validation, *added]))
