"""An ONNX graph under construction."""

from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

ML = "ai.onnx.ml"
_OUTPUTS = ("prediction", "label", "probabilities", "raw_score")


class Graph:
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
