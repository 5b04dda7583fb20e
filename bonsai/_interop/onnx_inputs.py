"""The inputs of an ONNX graph, and the nodes that make of them the matrix that trees read."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from bonsai._data.schema import Schema
from bonsai._data.values import Kind, missing_numbers
from bonsai._interop.categories import Codes, interval_spellings
from bonsai._interop.onnx_derived import calendar_features, encoded_features
from bonsai._interop.onnx_nodes import ML, Graph
from bonsai._runtime.aliases import Indices

_FLOAT, _INTEGER, _TEXT = np.dtype(np.float64), np.dtype(np.int64), np.dtype(object)
# What users fill gaps with, and what onnxruntime makes of None, NaN and pandas.NA.
_MISSING_TEXTS = ("", "None", "nan", "<NA>")
# What the trees read for code 0. onnxruntime 1.21 and 1.22 fold the members of a set that are up
# to 64 into a bit mask, and get it wrong.
FIRST_CODE = 65.0


def read_columns(
    graph: Graph, schema: Schema, categories: Mapping[int, Codes], missing_text: str | None
) -> str:
    """Return a matrix of the columns, then the derived features.

    In it, categories are codes and every missing value is NaN.
    """
    names = schema.titles()
    types = {column: _input_type(schema, column) for column in categories}
    if all(dtype == _FLOAT for dtype in types.values()):
        matrix = graph.input("X", TensorProto.DOUBLE, schema.n_columns)
        matrix = _blank_missing(graph, schema, matrix)
        if not (categories or schema.calendar):
            return matrix
        columns = [graph.apply("Gather", matrix, [c], axis=1) for c in range(schema.n_columns)]
    else:
        inputs = [
            graph.input(name, helper.np_dtype_to_tensor_dtype(types.get(column, _FLOAT)))
            for column, name in enumerate(names)
        ]
        columns = [
            graph.apply("Unsqueeze", own if c in types else _blank_missing(graph, schema, own), [1])
            for c, own in enumerate(inputs)
        ]
    derived = []
    for column, parts in schema.calendar.items():
        derived += calendar_features(graph, columns[column], parts)
    for encoding in schema.encodings:
        column, missing = encoding.column, len(encoding.categories.kept) + 1
        entries = _as_written(encoding.categories.codes, schema, column, missing_text)
        entries |= dict.fromkeys(_missing_keys(schema, types[column], missing_text), missing)
        derived += encoded_features(graph, columns[column], encoding, entries, types[column])
    for column, codes in categories.items():
        source, codes = columns[column], _as_written(codes, schema, column, missing_text)
        columns[column] = _encode(graph, source, codes, types[column])
        if (codes or column in schema.encoded) and schema.kind(column) is Kind.INTERVAL:
            columns[column] = _unless_times(graph, source, columns[column], names[column])
    return graph.apply("Concat", *columns, *derived, axis=1)


def positions(schema: Schema) -> Indices:
    """Return where each feature stands in that matrix."""
    return np.append(schema.own_columns, schema.n_columns + np.arange(len(schema.derived)))


def _as_written(codes: Codes, schema: Schema, column: int, missing_text: str | None) -> Codes:
    _check_missing_text(codes, schema.titles()[column], missing_text)
    if schema.kind(column) in (Kind.INTERVAL, Kind.UNKNOWN):
        return {text: codes[v] for v in codes for text in interval_spellings(v)} | codes
    return dict(codes)


def _missing_keys(schema: Schema, dtype: np.dtype[Any], missing_text: str | None) -> list[Any]:
    """Return the values of an input that are missing, other than NaN."""
    if dtype == _TEXT:
        return list(_MISSING_TEXTS) if missing_text is None else [missing_text]
    numbers = missing_numbers(schema.missing)
    return (
        numbers if dtype == _FLOAT else [int(n) for n in numbers if abs(n) < 2**63 and n % 1 == 0]
    )


def _input_type(schema: Schema, column: int) -> np.dtype[Any]:
    """Return the one type that holds all of a column's categories exactly."""
    values = schema.known_categories(column)
    kinds = set(map(type, values))
    if kinds == {str} or schema.kind(column) in (Kind.TEXT, Kind.INTERVAL):
        return _TEXT
    if str not in kinds:
        whole = [value for value in values if isinstance(value, int)]
        is_int64 = kinds == {int} and min(whole) >= -(2**63) and max(whole) < 2**63
        if is_int64 and max(map(abs, whole)) >= 2**53:
            return _INTEGER
        if all(abs(value) < 2**1023 and float(value) == value for value in whole):
            return _FLOAT
    fault = (
        "both text and numbers" if str in kinds else "numbers that fit neither float64 nor int64"
    )
    raise ValueError(
        f"The categories of column {schema.titles()[column]!r} are {fault}, and an ONNX input has "
        "one type. Convert the column to text and fit again."
    )


def _check_missing_text(codes: Codes, name: str, missing_text: str | None) -> None:
    for text in _MISSING_TEXTS if missing_text is None else [missing_text]:
        if text in codes:
            raise ValueError(
                f"Column {name!r} has the category {text!r}, and ONNX has no missing string, so a "
                "missing value could be read as that category. Choose a text that is no category, "
                "pass it to to_onnx as missing_text, and fill the gaps of each batch with it."
            )


def _encode(graph: Graph, values: str, codes: Codes, dtype: np.dtype[Any]) -> str:
    keys, numbers = list(codes), [FIRST_CODE + code for code in codes.values()]
    if not codes:  # an encoder needs a key
        keys, numbers = ["" if dtype == _TEXT else 0], [np.nan]
    return graph.apply(
        "LabelEncoder",
        values,
        domain=ML,
        keys_tensor=numpy_helper.from_array(np.array(keys, dtype)),
        values_tensor=numpy_helper.from_array(np.array(numbers)),
        default_tensor=numpy_helper.from_array(np.array([np.nan])),
    )


def _unless_times(graph: Graph, texts: str, codes: str, name: str) -> str:
    """Return `codes`, but fail the run if an interval's ends are written as dates or durations.

    The model knows those as seconds. ONNX has no assertion, so an index goes out of range, in a
    node whose name the runtime reports.
    """
    is_time = graph.apply("RegexFullMatch", texts, pattern=r"[(\[].*(:|\d-\d).*")
    zeros = graph.apply("Gather", [0.0], graph.apply("Cast", is_time, to=TensorProto.INT64))
    graph.nodes[-1].name = f"Write the ends of the intervals in {name} as seconds ({zeros})"
    return graph.apply("Add", codes, zeros)


def _blank_missing(graph: Graph, schema: Schema, values: str) -> str:
    for number in missing_numbers(schema.missing):
        values = graph.apply("Where", graph.apply("Equal", values, number), np.nan, values)
    return values
