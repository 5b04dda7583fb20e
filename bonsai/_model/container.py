"""The bytes of a model file: a JSON header, named arrays and a checksum. See doc/file-format.md."""

import hashlib
import json
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAGIC = b"\x89bonsai\n"
VERSION = 2
_PREFIX = struct.Struct("<8sII")  # magic, version, header size
_CHECKSUM_SIZE = hashlib.sha256().digest_size
_TYPES = ("u1", "i4", "u4", "i8", "f8")

Header = dict[str, Any]
Arrays = dict[str, NDArray[Any]]


def pack(header: Header, arrays: Mapping[str, NDArray[Any]]) -> bytes:
    index = [[name, array.dtype.str[1:], len(array)] for name, array in arrays.items()]
    text = json.dumps(
        header | {"arrays": index}, sort_keys=True, separators=(",", ":"), allow_nan=False
    ).encode()
    parts = [_PREFIX.pack(MAGIC, VERSION, len(text)), text]
    for array in arrays.values():
        # Processors disagree on the sign of the NaN that arithmetic makes.
        plain = np.where(np.isnan(array), np.nan, array) if array.dtype.kind == "f" else array
        parts.append(plain.astype(array.dtype.newbyteorder("<"), copy=False).tobytes())
    body = b"".join(parts)
    return body + hashlib.sha256(body).digest()


@contextmanager
def reading(source: str) -> Iterator[None]:
    """Turn whatever impossible contents cause into one ValueError that names their source."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"Cannot load {source}: {error}.") from error
    except (LookupError, TypeError, AttributeError, ArithmeticError, RecursionError) as error:
        raise ValueError(f"Cannot load {source}: its header is malformed ({error!r}).") from error


def unpack(data: bytes) -> tuple[Header, Arrays]:
    """Return what `pack` was given. Call it inside `reading`."""
    if not data or not MAGIC.startswith(data[: len(MAGIC)]):
        raise ValueError("it is not a bonsai model" if data else "it is empty")
    if len(data) < _PREFIX.size + _CHECKSUM_SIZE:
        raise ValueError("it is cut short")
    _, version, header_size = _PREFIX.unpack_from(data)
    if version > VERSION:  # before the checksum, which a later format may place elsewhere
        raise ValueError(
            f"it has format version {version}, and this release reads up to {VERSION}; "
            "unless it is damaged, it needs a later release"
        )
    body = memoryview(data)[:-_CHECKSUM_SIZE]
    if hashlib.sha256(body).digest() != data[-_CHECKSUM_SIZE:]:
        raise ValueError("it is damaged or cut short, as its checksum does not match")
    if version < 1:
        raise ValueError(f"there is no format version {version}")
    position = _PREFIX.size + header_size
    header = json.loads(bytes(body[_PREFIX.size : position]))
    arrays = {}
    for name, kind, length in header.pop("arrays"):
        if kind not in _TYPES or type(length) is not int or not 0 <= length <= len(body):
            raise ValueError(f"its array {name!r} has an impossible type or length")
        arrays[name] = np.frombuffer(body, "<" + kind, length, position).astype(kind)
        position += arrays[name].nbytes
    if position != len(body):
        raise ValueError("its size does not match its header")
    return header, arrays


def version_of(data: bytes) -> int:
    """Return the format version of bytes that `unpack` takes."""
    return int(_PREFIX.unpack_from(data)[1])


def typed(arrays: Arrays, name: str, kind: str) -> NDArray[Any]:
    if name not in arrays or arrays[name].dtype != kind:
        raise ValueError(f"its array {name!r} is absent or has the wrong type")
    return arrays[name]
