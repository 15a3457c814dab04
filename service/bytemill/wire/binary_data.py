"""Tensor elements in binary: row-major, little-endian and unpadded."""

import math
from typing import Any

import numpy as np

from bytemill.errors import InvalidArgument
from bytemill.tensors import Array, Shape

_PREFIX_BYTES = 4  # the length before each BYTES element
_QUICKER_COPIED = 4096  # up to this many bytes, making a view takes longer than a copy


def read_binary(data: memoryview, dtype: np.dtype[Any], shape: Shape, size_name: str = "binary_data_size") -> Array:
    """View `data` as a tensor. Numbers are not copied, so the result may be unaligned. `size_name` is for errors."""
    count = math.prod(shape)
    if dtype.hasobject:
        return _read_strings(data, count).reshape(shape)
    if len(data) != count * dtype.itemsize:
        raise InvalidArgument(
            f"{size_name} is {len(data)}, but shape {list(shape)} takes {count * dtype.itemsize} bytes"
        )
    if dtype.kind == "b":
        return np.frombuffer(data, np.uint8).astype(bool).reshape(shape)
    return np.ndarray(shape, dtype, data)


def write_binary(tensor: Array) -> bytes | memoryview:
    """The bytes of a tensor, as a view of it where it is large and already laid out so."""
    if tensor.dtype.kind in "OSUT":
        strings = [as_bytes(element) for element in tensor.ravel().tolist()]
        return b"".join(len(string).to_bytes(_PREFIX_BYTES, "little") + string for string in strings)
    if tensor.dtype.byteorder == ">":
        tensor = tensor.astype(tensor.dtype.newbyteorder("<"))
    return tensor.tobytes() if tensor.nbytes <= _QUICKER_COPIED else tensor.ravel().view(np.uint8).data


def as_bytes(element: object) -> bytes:
    """One element of a BYTES tensor."""
    return element if isinstance(element, bytes) else str(element).encode()


def _read_strings(data: memoryview, count: int) -> Array:
    strings: list[bytes] = []
    position = 0
    while len(strings) < count and position + _PREFIX_BYTES <= len(data):
        start = position + _PREFIX_BYTES
        position = start + int.from_bytes(data[position:start], "little")
        strings.append(bytes(data[start:position]))
    if len(strings) != count or position != len(data):
        raise InvalidArgument(f"its {len(data)} bytes are not {count} strings, each after a 4-byte length")
    return np.array(strings, dtype=object)
