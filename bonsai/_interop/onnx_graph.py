"""An estimator as an ONNX graph: read the columns, walk the trees, apply the link."""

import json
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper

from bonsai._estimators.access import Fitted
from bonsai._interop.categories import deciding_codes
from bonsai._interop.onnx_inputs import FIRST_CODE, positions, read_columns
from bonsai._interop.onnx_nodes import ML, Graph
from bonsai._model.ensemble import Ensemble
from bonsai._model.linked import LinkedTree, linked_trees
from bonsai._objectives.links import IDENTITY, LOG, Link, Sorted

_OPSETS, _IR_VERSION = {"": 21, ML: 5}, 10  # the oldest that have TreeEnsemble
_AT_MOST, _MEMBER = 0, 6  # TreeEnsemble's node modes
# Up to 1.23, onnxruntime takes a root for a leaf if its two children have the same index, though
# one is a leaf and the other a split. With these in front, a root's leaf has the higher index.
_UNUSED_LEAVES = 2
# Beyond this, a file states the next IR version, so that onnxruntime 1.21 and 1.22 refuse it
# instead of running out of memory.
_MOST_COPIED_LEAVES = 1_000_000
_LARGEST_EXPONENT = 708.0
_MOST_BYTES = 2**31 - 1  # of a protocol buffer
_BYTES_A_LEAF = 40  # with its split, in a forest large enough for this to matter


def build(fitted: Fitted, missing_text: str | None) -> onnx.ModelProto:
    model, graph = fitted.ensemble, Graph()
    _check_size(len(model.forest.value) * _BYTES_A_LEAF)
    trees = list(linked_trees(model))
    matrix = read_columns(graph, model.schema, deciding_codes(model.schema, trees), missing_text)
    scores = _walk_trees(graph, model, trees, matrix)
    if (column := model.schema.offset_column) is not None:
        scores = graph.apply("Add", scores, graph.apply("Gather", matrix, [column], axis=1))
    if fitted.is_multi_label:
        _label(graph, scores, model.n_outputs)
    elif fitted.classes is not None:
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
        ir_version=_IR_VERSION + (sum(map(_n_copied_leaves, trees)) > _MOST_COPIED_LEAVES),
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


def _n_copied_leaves(tree: LinkedTree) -> int:
    """onnxruntime 1.21 and 1.22 load a split's left subtree once for each member of its set."""
    sizes = [0] * len(tree.feature) + [1] * len(tree.value)  # so that ~leaf finds a leaf
    for split, (left, right) in reversed(list(enumerate(tree.children.tolist()))):
        flags = tree.members[split]
        n_copies = 1 if flags is None else max(int(flags.sum()), 1)
        sizes[split] = n_copies * sizes[left] + sizes[right]
    return sizes[0] - len(tree.value)


def _walk_trees(graph: Graph, model: Ensemble, trees: list[LinkedTree], matrix: str) -> str:
    trees = [tree if len(tree.feature) else _with_a_split(tree) for tree in trees]
    n_splits = np.array([len(tree.feature) for tree in trees])
    first_split = np.cumsum(n_splits) - n_splits
    first_leaf = first_split + np.arange(len(trees)) + _UNUSED_LEAVES

    def joined(name: str) -> NDArray[Any]:
        return np.concatenate([getattr(tree, name) for tree in trees])

    children = joined("children").T
    is_leaf = children < 0
    targets = np.where(
        is_leaf, ~children + first_leaf.repeat(n_splits), children + first_split.repeat(n_splits)
    )
    members = [flags for tree in trees for flags in tree.members]
    modes = np.array([_AT_MOST if flags is None else _MEMBER for flags in members], np.uint8)
    outputs = (np.arange(len(trees)) % model.n_outputs).repeat(n_splits + 1)
    return graph.apply(
        "TreeEnsemble",
        matrix,
        domain=ML,
        n_targets=model.n_outputs,
        tree_roots=first_split.tolist(),
        nodes_featureids=positions(model.schema)[joined("feature")].tolist(),
        nodes_modes=numpy_helper.from_array(modes),
        nodes_splits=numpy_helper.from_array(joined("threshold")),
        nodes_missing_value_tracks_true=joined("missing_left").astype(int).tolist(),
        nodes_truenodeids=targets[0].tolist(),
        nodes_trueleafs=is_leaf[0].astype(int).tolist(),
        nodes_falsenodeids=targets[1].tolist(),
        nodes_falseleafs=is_leaf[1].astype(int).tolist(),
        membership_values=_sets([flags for flags in members if flags is not None]),
        leaf_targetids=np.pad(outputs, (_UNUSED_LEAVES, 0)).tolist(),
        leaf_weights=numpy_helper.from_array(np.pad(joined("value"), (_UNUSED_LEAVES, 0))),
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
    codes = (FIRST_CODE + np.flatnonzero(flags) for flags in members)
    sets = [np.append(own if len(own) else -1, np.nan) for own in codes]
    return numpy_helper.from_array(np.concatenate(sets))


def _link(graph: Graph, scores: str, link: Link) -> str:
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


def _classify(graph: Graph, scores: str, classes: NDArray[Any]) -> None:
    if len(classes) == 2:  # the logistic link is a softmax whose first score is zero
        scores = graph.apply("Pad", scores, [0, 1, 0, 0])
    labels = _labels(classes)
    chosen = graph.apply("Gather", labels, graph.apply("ArgMax", scores, axis=1, keepdims=0))
    graph.output("label", chosen, helper.np_dtype_to_tensor_dtype(labels.dtype))
    probabilities = graph.apply("Softmax", scores, axis=1)
    graph.output("probabilities", probabilities, TensorProto.DOUBLE, len(classes))


def _label(graph: Graph, scores: str, n_labels: int) -> None:
    is_set = graph.apply("Cast", graph.apply("Greater", scores, 0.0), to=TensorProto.INT64)
    graph.output("label", is_set, TensorProto.INT64, n_labels)
    # onnxruntime's Sigmoid rounds the lower tail to zero.
    odds_against = _link(graph, graph.apply("Neg", scores), LOG)
    probabilities = graph.apply("Reciprocal", graph.apply("Add", odds_against, 1.0))
    graph.output("probabilities", probabilities, TensorProto.DOUBLE, n_labels)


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
