"""An estimator as an ONNX graph: read the columns, walk the trees, apply the link."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from bonsai._data.categories import Categories
from bonsai._data.values import missing_numbers
from bonsai._estimators.access import Fitted
from bonsai._model.ensemble import Ensemble
from bonsai._model.linked import LinkedTree, linked_trees
from bonsai._objectives.links import IDENTITY, LOG, Link, Sorted

_ML = "ai.onnx.ml"
_OPSETS, _IR_VERSION = {"": 21, _ML: 5}, 10  # the oldest that have TreeEnsemble
_OUTPUTS = ("prediction", "label", "probabilities", "raw_score")
_AT_MOST, _MEMBER = 0, 6  # TreeEnsemble's node modes
_LARGEST_EXPONENT = 708.0
_MOST_BYTES = 2**31 - 1  # of a protocol buffer
_BYTES_A_LEAF = 40  # with its split, in a forest large enough for this to matter


class _Graph:
    """Nodes and constants, with names that never clash."""

    def __init__(self) -> None:
        self.inputs: list[onnx.ValueInfoProto] = []
        self.outputs: list[onnx.ValueInfoProto] = []
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []
        self._taken = {"", *_OUTPUTS}

    def _name(self, wanted: str) -> str:
        while wanted in self._taken:
            wanted += "_"
        self._taken.add(wanted)
        return wanted

    def input(self, name: str, kind: int, *width: int) -> str:
        self.inputs.append(helper.make_tensor_value_info(self._name(name), kind, ["rows", *width]))
        return self.inputs[-1].name

    def output(self, name: str, source: str, kind: int, *width: int) -> None:
        self.nodes.append(helper.make_node("Identity", [source], [name]))
        self.outputs.append(helper.make_tensor_value_info(name, kind, ["rows", *width]))

    def apply(self, operator: str, *operands: Any, n_results: int = 1, **attributes: Any) -> str:
        """Add a node and return its first result. An operand that is no name is a constant."""
        names = [name if isinstance(name, str) else self._constant(name) for name in operands]
        results = [self._name(f"{operator}.{len(self.nodes)}") for _ in range(n_results)]
        self.nodes.append(helper.make_node(operator, names, results, **attributes))
        return results[0]

    def _constant(self, value: Any) -> str:
        name = self._name(f"constant.{len(self.constants)}")
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name


def build(fitted: Fitted) -> onnx.ModelProto:
    model, graph = fitted.ensemble, _Graph()
    if model.schema.offset_column is not None:
        raise ValueError("to_onnx cannot add an offset_column. Fit with offset= instead.")
    _check_size(len(model.forest.value) * _BYTES_A_LEAF)
    scores = _walk_trees(graph, model, _read_columns(graph, model))
    if fitted.classes is not None:
        _classify(graph, scores, fitted.classes)
    else:
        graph.output(
            "prediction",
            _link(graph, scores, fitted.objective.link),
            TensorProto.DOUBLE,
            model.n_outputs,
        )
    graph.output("raw_score", scores, TensorProto.DOUBLE, model.n_outputs)
    result = helper.make_model(
        helper.make_graph(graph.nodes, "bonsai", graph.inputs, graph.outputs, graph.constants),
        opset_imports=[helper.make_opsetid(*opset) for opset in _OPSETS.items()],
        ir_version=_IR_VERSION,
        producer_name="bonsai",
    )
    helper.set_model_props(result, {"feature_names": json.dumps(model.schema.titles())})
    _check_size(result.ByteSize())
    return result


def _check_size(n_bytes: int) -> None:
    if n_bytes > _MOST_BYTES:
        raise ValueError(
            f"This model would take about {n_bytes / 2**30:.1f} GiB in ONNX, whose files hold "
            "2 GiB. An oblivious tree is written out node by node: lower max_depth or n_estimators."
        )


def _read_columns(graph: _Graph, model: Ensemble) -> str:
    """Return a matrix in which categories are codes and every missing value is NaN."""
    names, categories = model.schema.titles(), model.schema.categories
    keys = {feature: _keys(own, names[feature]) for feature, own in categories.items()}
    if all(own.dtype == np.float64 for own in keys.values()):
        matrix = graph.input("X", TensorProto.DOUBLE, model.schema.n_columns)
        matrix = _blank_missing(graph, model, matrix)
        if not categories:
            return matrix
        columns = [
            graph.apply("Gather", matrix, [f], axis=1) for f in range(model.schema.n_columns)
        ]
    else:
        types = [keys[f].dtype if f in keys else np.dtype(float) for f in range(len(names))]
        inputs = [
            graph.input(name, helper.np_dtype_to_tensor_dtype(dtype))
            for name, dtype in zip(names, types, strict=True)
        ]
        columns = [
            graph.apply("Unsqueeze", own if f in keys else _blank_missing(graph, model, own), [1])
            for f, own in enumerate(inputs)
        ]
    for feature, own in categories.items():
        if len(keys[feature]):
            codes = np.array(list(own.codes.values()), np.float64)
            columns[feature] = graph.apply(
                "LabelEncoder",
                columns[feature],
                domain=_ML,
                keys_tensor=numpy_helper.from_array(keys[feature]),
                values_tensor=numpy_helper.from_array(codes),
                default_tensor=numpy_helper.from_array(np.array([np.nan])),
            )
    return graph.apply("Concat", *columns, axis=1)


def _keys(categories: Categories, column: str) -> NDArray[Any]:
    """Return a column's categories, kept ones first, in one type that holds all exactly."""
    values = list(categories.codes)
    kinds = set(map(type, values))
    if kinds == {str}:
        return np.array(values, object)
    if str not in kinds:
        whole = [value for value in values if isinstance(value, int)]
        is_int64 = kinds == {int} and min(whole) >= -(2**63) and max(whole) < 2**63
        if is_int64 and max(map(abs, whole)) >= 2**53:
            return np.array(values, np.int64)
        if all(abs(value) < 2**1023 and float(value) == value for value in whole):
            return np.array(values, np.float64)
    fault = (
        "both text and numbers" if str in kinds else "numbers that fit neither float64 nor int64"
    )
    raise ValueError(
        f"The categories of column {column!r} are {fault}, and an ONNX input has one type. "
        "Convert the column to text and fit again."
    )


def _blank_missing(graph: _Graph, model: Ensemble, values: str) -> str:
    for number in missing_numbers(model.schema.missing):
        values = graph.apply("Where", graph.apply("Equal", values, number), np.nan, values)
    return values


def _walk_trees(graph: _Graph, model: Ensemble, matrix: str) -> str:
    trees = [tree if len(tree.feature) else _with_a_split(tree) for tree in linked_trees(model)]
    n_splits = np.array([len(tree.feature) for tree in trees])
    first_split = np.cumsum(n_splits) - n_splits
    first_leaf = first_split + np.arange(len(trees))

    def joined(name: str) -> NDArray[Any]:
        return np.concatenate([getattr(tree, name) for tree in trees])

    children = joined("children").T
    is_leaf = children < 0
    targets = np.where(
        is_leaf, ~children + first_leaf.repeat(n_splits), children + first_split.repeat(n_splits)
    )
    members = [flags for tree in trees for flags in tree.members]
    modes = np.array([_AT_MOST if flags is None else _MEMBER for flags in members], np.uint8)
    return graph.apply(
        "TreeEnsemble",
        matrix,
        domain=_ML,
        n_targets=model.n_outputs,
        tree_roots=first_split.tolist(),
        nodes_featureids=joined("feature").tolist(),
        nodes_modes=numpy_helper.from_array(modes),
        nodes_splits=numpy_helper.from_array(joined("threshold")),
        nodes_missing_value_tracks_true=joined("missing_left").astype(int).tolist(),
        nodes_truenodeids=targets[0].tolist(),
        nodes_trueleafs=is_leaf[0].astype(int).tolist(),
        nodes_falsenodeids=targets[1].tolist(),
        nodes_falseleafs=is_leaf[1].astype(int).tolist(),
        membership_values=_sets([flags for flags in members if flags is not None]),
        leaf_targetids=(np.arange(len(trees)) % model.n_outputs).repeat(n_splits + 1).tolist(),
        leaf_weights=numpy_helper.from_array(joined("value")),
    )


def _with_a_split(leaf: LinkedTree) -> LinkedTree:
    """A tree's root must be a split, so give a lone leaf one that changes nothing."""
    return LinkedTree(
        feature=np.zeros(1, np.int32),
        threshold=np.zeros(1),
        missing_left=np.zeros(1, bool),
        gain=np.zeros(1),
        children=np.array([[~0, ~1]]),
        members=[None],
        value=leaf.value.repeat(2),
        cover=leaf.cover.repeat(2),
    )


def _sets(members: Sequence[NDArray[np.bool_]]) -> TensorProto | None:
    """Return the codes of each set, ended by NaN. A set may not be empty, and no code is -1."""
    if not members:
        return None
    _check_size(8 * sum(map(np.count_nonzero, members)))
    sets = [np.append(np.flatnonzero(flags) if flags.any() else -1, np.nan) for flags in members]
    return numpy_helper.from_array(np.concatenate(sets))


def _link(graph: _Graph, scores: str, link: Link) -> str:
    if link is LOG:
        return graph.apply(
            "Exp", graph.apply("Clip", scores, -_LARGEST_EXPONENT, _LARGEST_EXPONENT)
        )
    if isinstance(link, Sorted):
        rising = graph.apply("TopK", scores, [len(link.quantiles)], n_results=2, largest=0)
        return graph.apply("Gather", rising, link.ranks, axis=1)
    if link is not IDENTITY:
        raise ValueError(f"to_onnx cannot write the {type(link).__name__.lower()} link.")
    return scores


def _classify(graph: _Graph, scores: str, classes: NDArray[Any]) -> None:
    if len(classes) == 2:  # the logistic link is a softmax whose first score is zero
        scores = graph.apply("Pad", scores, [0, 1, 0, 0])
    labels = _labels(classes)
    chosen = graph.apply("Gather", labels, graph.apply("ArgMax", scores, axis=1, keepdims=0))
    graph.output("label", chosen, helper.np_dtype_to_tensor_dtype(labels.dtype))
    probabilities = graph.apply("Softmax", scores, axis=1)
    graph.output("probabilities", probabilities, TensorProto.DOUBLE, len(classes))


def _labels(classes: NDArray[Any]) -> NDArray[Any]:
    listed = classes.tolist()
    if isinstance(listed[0], str):
        return np.array(listed, object)
    labels = np.array(listed) if classes.dtype == object else classes
    if labels.dtype == object or labels.itemsize > 8 or labels.tolist() != listed:
        raise ValueError(
            f"No ONNX type holds the class labels {listed[:5]}. Convert them to text and fit again."
        )
    return labels.astype(labels.dtype.newbyteorder("="))
