"""From files to the arguments of an estimator's methods."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from bonsai._data.checks import warn
from bonsai._data.choices import choose_categorical, lists_columns
from bonsai._data.labels import Labels
from bonsai._data.schema import Schema
from bonsai._data.sources.raw import RawTable
from bonsai._data.weights import Weights
from bonsai._io import columns, targets
from bonsai._io.batches import Batches, read_table
from bonsai._io.conventions import Precedent, Reading
from bonsai._io.files import Data
from bonsai._io.libsvm import Libsvm
from bonsai._io.matching import as_classes, locate, read_features
from bonsai._io.sheet import Column, Sheet, any_true, listed
from bonsai._runtime.aliases import Floats


@dataclass(frozen=True)
class Roles:
    """The columns that the user named, by option."""

    target: tuple[str, ...] = ()
    weight: tuple[str, ...] = ()
    ignore: tuple[str, ...] = ()
    categorical: tuple[str, ...] = ()
    qid: tuple[str, ...] = ()


@dataclass(frozen=True)
class Examples:
    """Rows with their targets, and how they were read."""

    X: Any
    y: NDArray[Any]
    weights: Floats | None = None
    precedent: Precedent = field(default_factory=Precedent)
    groups: NDArray[Any] | None = None

    def keywords(self, suffix: str = "") -> dict[str, Any]:
        """Return the arguments of `fit`."""
        y = self.y if suffix else self._named_targets()
        named = {"X": self.X, "y": y, "sample_weight": self.weights, "groups": self.groups}
        return {name + suffix: values for name, values in named.items() if values is not None}

    def _named_targets(self) -> Any:
        """Return y, as a table if it is several labels, so that the model learns their names."""
        is_labels = self.y.ndim == 2 and self.y.dtype.kind == "i"
        return pa.table(list(self.y.T), list(self.precedent.target)) if is_labels else self.y

    def schema(self, params: Mapping[str, Any]) -> Schema:
        """Return what a fit will know of the columns, with no category pooled or dropped."""
        if not isinstance(self.X, Batches):
            return _schema_of(self.X, params)
        names = self.X.column_names
        tables = (pa.table({name: self.X.column(i)}) for i, name in enumerate(names))
        each = [_schema_of(table, params) for table in tables]
        return replace(
            each[0],
            n_columns=len(names),
            labels=Labels.of(names),
            kinds={i: own.kinds[0] for i, own in enumerate(each) if own.kinds},
            categories={i: own.categories[0] for i, own in enumerate(each) if own.categories},
            large=frozenset(i for i, own in enumerate(each) if own.large),
            ordered=frozenset(i for i, own in enumerate(each) if own.ordered),
        )


def _schema_of(X: Any, fitted_with: Mapping[str, Any]) -> Schema:
    table, weights = RawTable(X), Weights.of(None, X.shape[0])
    params = {name: fitted_with.get(name, True) for name in ("encode_categories", "encode_dates")}
    params |= {"categorical_features": "from_dtype", "missing": np.nan, "offset_column": None}
    params |= {"max_bin": X.shape[0] + 1}
    outline = table.outline(params, table.categorical_by_type(params))
    schema = table.learn_schema(outline, params, None, weights)
    if not schema.large:
        return schema
    with_rare = table.learn_schema(outline, params | {"encode_categories": False}, None, weights)
    return replace(schema, categories=with_rare.categories)


def for_training(
    data: Data, roles: Roles, task: str | None, categorical_features: Any
) -> tuple[str, Examples]:
    """Return the task and the rows to fit. The file decides what kind each column is."""
    if isinstance(data, Libsvm):
        _refuse_names(data, roles)
        if task == targets.SURVIVAL:
            raise ValueError(f"Survival takes two targets, and {data.source} is a libsvm file.")
        task = targets.RANKING if task is None and any(data.qids) else task
        task = task or targets.infer_task(data.targets(), f"The label of {data.source}")
        groups = data.queries() if task == targets.RANKING else None
        precedent = Precedent(first_index=data.first_index())
        return task, Examples(data.features(), data.targets(), None, precedent, groups)
    if not roles.target:
        raise ValueError(f"Name the column to predict with --target: {listed(data.names)}.")
    target, weight = _find_targets(data, roles)
    task = task or (targets.RANKING if roles.qid else None)
    qid = _find_qid(data, roles, task, [*target, *weight])
    others = {*target, *weight, *qid, *data.find_all(roles.ignore, "--ignore")}
    features = [data.find(data.names[i], "") for i in data.named if i not in others]
    if not features:
        raise ValueError(f"{data.source} has no column left to be a feature.")
    for index in sorted(set(range(len(data.names))) - {*data.named, *others}):
        if any_true(data.columns[index].is_valid()):
            warn(f"Left out column {index + 1} of {data.source}, which has no name.")
    names = [data.names[index] for index in features]
    categorical = data.find_all(roles.categorical, "--categorical")
    if categorical and categorical_features != "from_dtype":
        raise ValueError("Give --categorical or categorical_features, but not both.")
    if lists_columns(categorical_features):
        chosen = choose_categorical(categorical_features, [], len(names), names)
        categorical = [features[feature] for feature in chosen]
    task, y = targets.read_targets(data, target, task, categorical)

    def read(sheet: Sheet, index: int) -> Column:
        return (columns.as_categories if index in categorical else columns.as_detected)(
            sheet, index
        )

    X = read_table(data, features, names, read)
    weights = targets.read_weights(data, weight)
    groups = targets.read_queries(data, qid[0]) if qid else None
    precedent = data.as_precedent(target, weight, qid)
    return task, Examples(X, y, weights, precedent, groups)


def for_validation(data: Data, task: str, train: Examples, params: Mapping[str, Any]) -> Examples:
    """Return rows whose columns are read as a fit with `params` reads the training rows."""
    if isinstance(data, Libsvm) == isinstance(train.X, pa.Table | Batches):
        raise ValueError("Either both DATA and --valid are libsvm files, or neither is.")
    if task == targets.CLASSIFICATION and train.y.ndim == 2:
        return for_evaluation(data, Roles(), train.schema(params), None, task, train.y.shape[1])
    classes = None
    if task == targets.CLASSIFICATION:
        classes = np.unique(np.array(list(set(train.y.tolist())), train.y.dtype))
    return for_evaluation(data, Roles(), train.schema(params), classes, task)


def for_evaluation(
    data: Data,
    roles: Roles,
    schema: Schema,
    classes: NDArray[Any] | None,
    task: str,
    n_labels: int = 0,
) -> Examples:
    """A multi-label model has `n_labels`, and its `classes` are not read."""
    y: NDArray[Any]
    if isinstance(data, Libsvm):
        if n_labels:
            raise ValueError(f"The model has several labels, and {data.source} is a libsvm file.")
        X, y = for_prediction(data, roles, schema), data.targets()
        if task == targets.RANKING:
            return Examples(X, y, groups=data.queries())
        labels = Sheet(data.source, ["label"], [pa.chunked_array([y])], Reading())
        return Examples(X, y if classes is None else as_classes(labels, 0, classes))
    others = _find_unused(data, roles, schema)
    target, weight = _find_targets(data, roles if roles.target else _as_in_fit(data, roles, others))
    qid = _find_qid(data, roles, task, [*target, *weight])
    others += qid
    target = target or [_spare_column(data, schema, [*weight, *others])]
    fitted = [data.find(name, "") for name in data.precedent.target if data.has(name)]
    target = fitted if sorted(fitted) == sorted(target) else target
    features = locate(data, schema, [*target, *weight, *others])
    if used := [data.names[index] for index in target if index in features]:
        raise ValueError(f"{used[0]!r} is one of the model's features, so it is not its target.")
    if n_labels and len(target) != n_labels:
        raise ValueError(f"The model has {n_labels} labels. Give --target for each.")
    if not n_labels and classes is not None and len(target) > 1:
        raise ValueError("The model predicts one class a row, so it takes one --target.")
    X = read_features(data, schema, features)
    if n_labels:
        y = targets.read_labels(data, target)
    elif classes is None:
        y = targets.read_for(task, data, target)
    else:
        y = as_classes(data, target[0], classes)
    weights = targets.read_weights(data, weight)
    groups = targets.read_queries(data, qid[0]) if qid else None
    return Examples(X, y, weights, data.as_precedent(target, weight, qid), groups)


def for_prediction(data: Data, roles: Roles, schema: Schema) -> Any:
    if isinstance(data, Sheet):
        return read_features(data, schema, locate(data, schema, _find_unused(data, roles, schema)))
    _refuse_names(data, roles)
    if schema.names is not None:
        raise ValueError(
            f"The model finds its columns by name, and {data.source} is a libsvm file, without any."
        )
    return data.features(schema.n_columns)


def _as_in_fit(sheet: Sheet, roles: Roles, ignored: Sequence[int]) -> Roles:
    """Take the fit's target, and its weight unless the user names or ignores one."""
    target, weight = sheet.precedent.target, roles.weight or sheet.precedent.weight
    if absent := [name for name in target if not sheet.has(name)]:
        raise ValueError(
            f"{sheet.source} has no target: it lacks the column {absent[0]!r}. Rename the one that "
            "holds it, or give eval a --target."
        )
    if weight and not roles.weight:
        if not sheet.has(weight[0]):
            warn(f"{sheet.source} has no column {weight[0]!r}, so its rows weigh the same.")
        if not sheet.has(weight[0]) or sheet.find(weight[0], "") in ignored:
            weight = ()
    return replace(roles, target=target, weight=weight)


def _find_targets(sheet: Sheet, roles: Roles) -> tuple[list[int], list[int]]:
    target = sheet.find_all(roles.target, "--target")
    weight = sheet.find_all(roles.weight, "--weight")
    if len({*target, *weight}) < len(target) + len(weight):
        raise ValueError("--target and --weight must name different columns.")
    return target, weight


def _find_qid(sheet: Sheet, roles: Roles, task: str | None, taken: Sequence[int]) -> list[int]:
    """Return a ranker's column of queries: the one named, the fit's, or else "qid"."""
    if task != targets.RANKING:
        if roles.qid:
            raise ValueError(f"--qid is for ranking, but the task is {task}.")
        return []
    (name,) = roles.qid or sheet.precedent.qid or ("qid",)
    index = sheet.find(name, "for the rows' queries, which --qid names")
    if index in taken:
        raise ValueError("--qid must name another column than --target and --weight.")
    return [index]


def _find_unused(sheet: Sheet, roles: Roles, schema: Schema) -> list[int]:
    ignored = sheet.find_all(roles.ignore, "--ignore")
    if ignored and schema.names and (used := set(ignored) & set(locate(sheet, schema, ignored))):
        raise ValueError(
            f"Cannot --ignore {sheet.names[min(used)]!r}: it is one of the model's features."
        )
    return ignored


def _spare_column(sheet: Sheet, schema: Schema, others: Sequence[int]) -> int:
    """Return the target of a model that does not record one."""
    if schema.names is None:
        raise ValueError("The model's features have no names, so name the target with --target.")
    taken = {*locate(sheet, schema, others), *others}
    spare = [index for index in sheet.named if index not in taken]
    if not spare:
        raise ValueError(f"{sheet.source} has no target: the model uses each of its columns.")
    if len(spare) > 1:
        raise ValueError(
            "This model does not record its target's name, and several columns of "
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
