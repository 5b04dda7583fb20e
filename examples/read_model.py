"""Predict from a model file without bonsai, by the rules of doc/file-format.md.

It takes rows of numbers and text, with dates as seconds, and trusts its input.
"""

import hashlib
import json
import struct
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

import numpy as np

Header = dict[str, Any]
Arrays = dict[str, Any]


def read(path: str | Path) -> tuple[Header, Arrays]:
    data = Path(path).read_bytes()
    magic, version, size = struct.unpack_from("<8sII", data)
    assert (magic, version) == (b"\x89bonsai\n", 2)
    assert hashlib.sha256(data[:-32]).digest() == data[-32:]
    header, arrays, position = json.loads(data[16 : 16 + size]), {}, 16 + size
    for name, kind, length in header["arrays"]:
        arrays[name] = np.frombuffer(data, "<" + kind, length, position)
        position += arrays[name].nbytes
    return header, arrays


def code_of(value: Any, category: Header) -> float:
    kept, pooled = (
        [float(own["float"]) if isinstance(own, dict) else own for own in category[key]]
        for key in ("kept", "pooled")
    )
    if value is None:
        return np.nan
    return kept.index(value) if value in kept else len(kept) if value in pooled else np.nan


def calendar_parts(seconds: float) -> dict[str, float]:
    time = datetime(1970, 1, 1) + timedelta(seconds=seconds)
    return {
        "year": time.year,
        "month": time.month,
        "day of year": time.replace(year=2000).timetuple().tm_yday,
        "day": time.day,
        "weekday": time.isoweekday(),
        "weekday of month": (time.day - 1) // 7 * 7 + time.isoweekday(),
        "hour": time.hour + time.minute // 15 / 4,
        "hour of week": 24 * time.weekday() + time.hour,
    }


def derived_features(schema: Header, table: Any, values: list[Any]) -> Iterator[float]:
    for date in schema["calendar"]:
        seconds = values[date["column"]]
        parts = {} if np.isnan(seconds) else calendar_parts(seconds)
        yield from (parts.get(name, np.nan) for name in date["parts"])
    for encoding in schema["encodings"]:
        value, n = values[encoding["column"]], len(encoding["categories"])
        code = code_of(value, {"kept": encoding["categories"], "pooled": []})
        entry = n + 1 if value is None or value != value else n if np.isnan(code) else code
        for _ in encoding["parts"]:
            yield table[entry]
            table = table[n + 2 :]


def raw_scores(header: Header, arrays: Arrays, row: Sequence[Any]) -> Any:
    schema = header["model"]["schema"]
    missing, limits = [float(schema["missing"])], np.finfo(np.float32)
    if float(limits.tiny) <= abs(missing[0]) <= float(limits.max):
        missing.append(float(np.float32(missing[0])))

    values = [np.nan if value in missing else value for value in row]
    values += list(derived_features(schema, arrays["encoded_values"], values))
    for category in schema["categories"]:
        values[category["column"]] = code_of(row[category["column"]], category)
    offset = 0 if schema["offset_column"] is None else values.pop(schema["offset_column"])

    def goes_right(split: int) -> int:
        value, size = float(values[arrays["feature"][split]]), arrays["set_size"][split]
        if np.isnan(value):
            return int(not arrays["missing_left"][split])
        if size:
            words = arrays["set_words"][arrays["set_size"][:split].sum() :][:size].tolist()
            word, bit = divmod(int(value), 32)
            return int(not (0 <= value < 32 * size and words[word] >> bit & 1))
        return int(value > arrays["threshold"][split])

    scores = arrays["base_scores"] + offset
    first_node = first_split = first_leaf = 0
    for tree, n_splits in enumerate(arrays["n_splits"].tolist()):
        if arrays["oblivious"][tree]:
            leaf, n_nodes, n_leaves = 0, 0, 2**n_splits
            for level in range(n_splits):
                leaf = 2 * leaf + goes_right(first_split + level)
        else:
            node, n_nodes, n_leaves = 0, 2 * n_splits + 1, n_splits + 1
            is_split = arrays["is_split"][first_node : first_node + n_nodes].tolist()
            while is_split[node]:
                split = sum(is_split[:node])
                node = 2 * split + 1 + goes_right(first_split + split)
            leaf = node - sum(is_split[:node])
        scores[tree % len(scores)] += arrays["value"][first_leaf + leaf]
        first_node += n_nodes
        first_split += n_splits
        first_leaf += n_leaves
    return scores
