"""From files to the arguments of an estimator's methods."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bonsai._cli import targets
from bonsai._cli.config import CLASSIFICATION
from bonsai._cli.matching import Matcher, as_classes
from bonsai._data.checks import warn
from bonsai._data.sources.raw import choose_categorical, lists_columns
from bonsai._data.values import as_category
from bonsai._estimators.parameters import Parameters
from bonsai._io import columns
from bonsai._io.files import Data
from bonsai._io.libsvm import Libsvm
from bonsai._io.sheet import Reading, Sheet, any_true, is_text, listed
from bonsai._runtime.aliases import Floats


@dataclass(frozen=True)
class Roles:
    """The columns that the user named, by option."""

    target: tuple[str, ...] = ()
    weight: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()


@dataclass(frozen=True)
class Examples:
    X: Any
    y: NDArray[Any]
    weights: Floats | None = None
    inferred_target: str | None = None


def for_training(
    data: Data, roles: Roles, task: str | None, params: Parameters
) -> tuple[str, Examples]:
    """Return the task and the rows to fit. The file decides what kind each column is."""
    if isinstance(data, Libsvm):
        _refuse_names(data, roles)
        task = task or targets.infer_task(data.labels, f"The label of {data.source}")
        return task, Examples(data.features(), data.labels)
    if not roles.target:
        raise ValueError(f"Name the column to predict with --target: {listed(data.names)}.")
    target, weight = _find_targets(data, roles)
    others = {*target, *weight, *data.find_all(roles.ignore, "--ignore")}
    features = [data.find(data.names[i], "") for i in data.named if i not in others]
    if not features:
        raise ValueError(f"{data.source} has no column left to be a feature.")
    for index in sorted(set(range(len(data.names))) - {*data.named, *others}):
        if any_true(data.columns[index].is_valid()):
            warn(f"Left out column {index + 1} of {data.source}, which has no name.")
    names = tuple(data.names[index] for index in features)
    categorical = data.find_all(roles.categorical, "--categorical")
    if "categorical_features" in params and params["categorical_features"] != "from_dtype":
        if categorical:
            raise ValueError("Give --categorical or categorical_features, but not both.")
        if lists_columns(choice := params["categorical_features"]):
            categorical = [features[f] for f in choose_categorical(choice, [], len(names), names)]
    task, y = targets.read_targets(data, target, task, categorical)
    read = columns.for_each(
        data,
        features,
        lambda i: (columns.as_categories if i in categorical else columns.as_detected)(data, i),
    )
    return task, Examples(pa.table(read, list(names)), y, targets.read_weights(data, weight))


def for_validation(data: Data, roles: Roles, task: str, train: Examples) -> Examples:
    """Return rows whose columns are read as those of the training rows were."""
    schema = Matcher(train.X.shape[1], None, {})
    if isinstance(train.X, pa.Table):
        categories = {
            feature: [
                category
                for v in column.unique().to_pylist()
                if (category := as_category(v)) is not None
            ]
            for feature, column in enumerate(train.X.columns)
            if is_text(column) or pa.types.is_dictionary(column.type)
        }
        schema = replace(schema, names=tuple(train.X.column_names), categories=categories)
    if isinstance(data, Libsvm) == (schema.names is not None):
        raise ValueError("Either both DATA and --valid are libsvm files, or neither is.")
    if isinstance(data, Sheet) and not all(map(data.has, roles.weight)):
        warn(f"{data.source} has no column {roles.weight[0]!r}, so its rows weigh the same.")
        roles = replace(roles, weight=())
    classes = None
    if task == CLASSIFICATION:
        classes = np.unique(np.array(list(set(train.y.tolist())), train.y.dtype))
    rows = for_evaluation(data, Roles(roles.target, roles.weight), schema, classes)
    if isinstance(rows.X, pa.Table):
        _refuse_other_scales(train.X, rows.X, data.source)
    return rows


def _refuse_other_scales(train: Any, valid: Any, source: str) -> None:
    for name, *pair in zip(train.column_names, train.columns, valid.columns, strict=True):
        filled = [c for c in pair if c.null_count < len(c) and not pa.types.is_dictionary(c.type)]
        if len({pa.types.is_temporal(column.type) for column in filled}) > 1:
            raise ValueError(
                f"Column {name!r} holds dates in one of DATA and {source}, and numbers in the "
                "other. Write it in the same way in both, or give --date-format."
            )


def for_evaluation(
    data: Data, roles: Roles, schema: Matcher, classes: NDArray[Any] | None
) -> Examples:
    if isinstance(data, Libsvm):
        X = for_prediction(data, roles, schema)
        if classes is None:
            return Examples(X, data.labels)
        labels = Sheet(data.source, ["label"], [pa.chunked_array([data.labels])], Reading())
        return Examples(X, as_classes(labels, 0, classes))
    target, weight = _find_targets(data, roles)
    others = [*weight, *_find_unused(data, roles, schema)]
    target = target or [_infer_target(data, schema, others)]
    features = schema.locate(data, [*target, *others])
    if used := [data.names[index] for index in target if index in features]:
        raise ValueError(f"{used[0]!r} is one of the model's features, so it is not its target.")
    if classes is not None and len(target) > 1:
        raise ValueError("Classification takes one --target.")
    y = (
        targets.read_numbers(data, target)
        if classes is None
        else as_classes(data, target[0], classes)
    )
    inferred = None if roles.target else data.names[target[0]]
    return Examples(schema.read(data, features), y, targets.read_weights(data, weight), inferred)


def for_prediction(data: Data, roles: Roles, schema: Matcher) -> Any:
    if isinstance(data, Sheet):
        return schema.read(data, schema.locate(data, _find_unused(data, roles, schema)))
    _refuse_names(data, roles)
    if schema.names is not None:
        raise ValueError(
            f"The model finds its columns by name, and {data.source} is a libsvm file, without any."
        )
    return data.features(schema.n_features)


def _find_targets(sheet: Sheet, roles: Roles) -> tuple[list[int], list[int]]:
    target, weight = (
        sheet.find_all(roles.target, "--target"),
        sheet.find_all(roles.weight, "--weight"),
    )
    if len({*target, *weight}) < len(target) + len(weight):
        raise ValueError("--target and --weight must name different columns.")
    return target, weight


def _find_unused(sheet: Sheet, roles: Roles, schema: Matcher) -> list[int]:
    ignored = sheet.find_all(roles.ignore, "--ignore")
    if schema.names is not None and (used := set(ignored) & set(schema.locate(sheet))):
        raise ValueError(
            f"Cannot --ignore {sheet.names[min(used)]!r}: it is one of the model's features."
        )
    return ignored


def _infer_target(sheet: Sheet, schema: Matcher, others: Sequence[int]) -> int:
    if schema.names is None:
        raise ValueError("The model's features have no names, so name the target with --target.")
    taken = {*schema.locate(sheet), *others}
    spare = [index for index in sheet.named if index not in taken]
    if not spare:
        raise ValueError(f"{sheet.source} has no target: the model uses each of its columns.")
    if len(spare) > 1:
        raise ValueError(
            "A model does not record its target's name, and several columns of "
            f"{sheet.source} could be it: {listed([sheet.names[i] for i in spare])}. Give --target."
        )
    return spare[0]


def _refuse_names(data: Libsvm, roles: Roles) -> None:
    for option, names in vars(roles).items():
        if names:
            raise ValueError(
                f"--{option} names a column, but {data.source} is a libsvm file, which has no "
                "names and starts each line with its target."
            )
