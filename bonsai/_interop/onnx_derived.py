"""The nodes that make calendar parts and encodings, the features after the columns' own."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import TensorProto, numpy_helper

from bonsai._data.dates import calendar_parts
from bonsai._data.encoding import Encoding
from bonsai._interop.categories import Codes
from bonsai._interop.onnx_nodes import ML, Graph


@dataclass(frozen=True)
class _Tensor:
    """Doubles in a graph, whose arithmetic adds nodes."""

    graph: Graph
    name: str

    def _apply(self, operator: str, *others: "_Tensor | float") -> "_Tensor":
        operands = [own.name if isinstance(own, _Tensor) else float(own) for own in others]
        return _Tensor(self.graph, self.graph.apply(operator, self.name, *operands))

    def __add__(self, other: "_Tensor | float") -> "_Tensor":
        return self._apply("Add", other)

    def __sub__(self, other: "_Tensor | float") -> "_Tensor":
        return self._apply("Sub", other)

    def __mul__(self, other: float) -> "_Tensor":
        return self._apply("Mul", other)

    def __truediv__(self, other: float) -> "_Tensor":
        return self._apply("Div", other)

    def floor(self) -> "_Tensor":
        return self._apply("Floor")


def calendar_features(graph: Graph, seconds: str, names: Sequence[str]) -> list[str]:
    parts = calendar_parts(_Tensor(graph, seconds), _Tensor.floor)
    return [parts[name].name for name in names]


def encoded_features(
    graph: Graph, values: str, encoding: Encoding, entries: Codes, dtype: np.dtype[Any]
) -> list[str]:
    """`entries` has the place in the encoding of each value that is not unseen, NaN aside."""
    unseen = len(encoding.categories.kept)
    entries = entries or {"" if dtype.kind == "O" else 0: unseen}  # an encoder needs a key
    places = graph.apply(
        "LabelEncoder",
        values,
        domain=ML,
        keys_tensor=numpy_helper.from_array(np.array(list(entries), dtype)),
        values_tensor=numpy_helper.from_array(np.array(list(entries.values()), np.float64)),
        default_tensor=numpy_helper.from_array(np.array([float(unseen)])),
    )
    if dtype.kind == "f":
        places = graph.apply("Where", graph.apply("IsNaN", values), unseen + 1.0, places)
    places = graph.apply("Cast", places, to=TensorProto.INT64)
    return [graph.apply("Gather", table, places) for table in encoding.values]
