"""Reading Universal Binary JSON, in which XGBoost saves its models."""

import io
import struct
from typing import Any

import numpy as np

_NUMBERS = {b"i": ">b", b"U": ">B", b"I": ">h", b"l": ">i", b"L": ">q", b"d": ">f", b"D": ">d"}
_CONSTANTS = {b"Z": None, b"T": True, b"F": False}


def loads(data: bytes) -> Any:
    """Return what `json.loads` would, but numpy arrays for arrays of one numeric type."""
    reader = _Reader(data)
    value = reader.value(reader.take(1))
    if reader.read(1):
        raise ValueError("it goes on after its end")
    return value


class _Reader(io.BytesIO):
    def take(self, size: int) -> bytes:
        if not 0 <= size < 2**62 or len(data := self.read(size)) < size:
            raise ValueError("it is cut short")
        return data

    def value(self, marker: bytes) -> Any:
        if marker in _NUMBERS:
            layout = _NUMBERS[marker]
            return struct.unpack(layout, self.take(struct.calcsize(layout)))[0]
        if marker in _CONSTANTS:
            return _CONSTANTS[marker]
        if marker == b"S":
            return self.text(self.take(1))
        if marker == b"[":
            return self.array()
        if marker != b"{":
            raise ValueError(f"it has the unknown marker {marker!r}")
        members = {}
        while (marker := self.take(1)) != b"}":
            key = self.text(marker)
            members[key] = self.value(self.take(1))
        return members

    def count(self, marker: bytes) -> int:
        if marker not in b"iUIlL":
            raise ValueError("it has a length that is no integer")
        return int(self.value(marker))

    def text(self, marker: bytes) -> str:
        return self.take(self.count(marker)).decode()

    def array(self) -> Any:
        marker = self.take(1)
        if marker == b"$":
            dtype = np.dtype(_NUMBERS[self.take(1)])
            if self.take(1) != b"#":
                raise ValueError("it has a typed array without a length")
            return np.frombuffer(self.take(self.count(self.take(1)) * dtype.itemsize), dtype)
        if marker == b"#":
            return [self.value(self.take(1)) for _ in range(self.count(self.take(1)))]
        items = []
        while marker != b"]":
            items.append(self.value(marker))
            marker = self.take(1)
        return items
