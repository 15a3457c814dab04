"""Tensor elements as JSON arrays.

Numbers are read by native code, straight into the tensor. They are written a piece at a time, so that other threads get
the interpreter between pieces.
"""

import json
import math
import reprlib
from typing import Any, NoReturn

import numpy as np
import orjson

from bytemill.binding.json_numbers import BadElement, read_array
from bytemill.errors import InvalidArgument
from bytemill.tensors import Array, Shape
from bytemill.wire.binary_data import as_bytes

_PIECE_ELEMENTS = 16 * 1024
_NOT_STRUCTURE = bytes(set(range(256)) - set(b"[],"))
_BRACKETS_TO_SPACES = bytes.maketrans(b"[]", b"  ")
# The smallest magnitude that rounds to infinity, by the float's size in bytes.
_OVERFLOW = {2: 65520.0, 4: 2.0**128 - 2.0**103, 8: math.inf}


def read_text(body: bytes, start: int, stop: int, dtype: np.dtype[Any], shape: Shape, non_finite: bool) -> Array:
    """Parse `body[start:stop]`, a flat or nested JSON array with no string in it."""
    count = math.prod(shape)
    nested = body.find(b"[", start + 1, stop) >= 0
    # Every element takes two characters, so a false shape allocates nothing.
    tensor = np.empty(count if 2 * count < stop - start else 0, dtype)
    found = 0
    if count or body[start:stop].translate(None, b"[], \t\r\n"):
        try:
            found = read_array(body, start, stop, tensor, nested, non_finite)
        except BadElement as bad:
            comma = body.find(b",", bad.position, stop)
            element = body[bad.position : stop - 1 if comma < 0 else comma]
            _refuse(element.translate(_BRACKETS_TO_SPACES) if nested else element, dtype, non_finite)
    _check_count(found, shape)
    if nested and count:
        _check_nesting(body[start:stop].translate(None, _NOT_STRUCTURE), shape)
    return tensor.reshape(shape)


def read_list(data: object, dtype: np.dtype[Any], shape: Shape) -> Array:
    """Convert `data` that is already parsed, which is how strings arrive."""
    if not isinstance(data, list):
        raise InvalidArgument(f"data is {reprlib.repr(data)}, but must be an array")
    while data and all(isinstance(row, list) for row in data):
        data = [element for row in data for element in row]
    values = _convert(data, dtype, non_finite=False)
    _check_count(len(values), shape)
    return values.reshape(shape)


def write_text(tensor: Array) -> list[bytes]:
    """The pieces of a flat JSON array. Floats that are not finite become `NaN`, `Infinity` and `-Infinity`."""
    flat = tensor.ravel()
    if flat.dtype.kind in "OSUT":
        return [orjson.dumps([as_bytes(element).decode(errors="replace") for element in flat.tolist()])]
    if len(flat) <= _PIECE_ELEMENTS:
        return [_write_piece(flat)]
    pieces: list[bytes] = []
    for start in range(0, len(flat), _PIECE_ELEMENTS):
        pieces += b"," if start else b"[", _write_piece(flat[start : start + _PIECE_ELEMENTS])[1:-1]
    return [*pieces, b"]"]


def _write_piece(values: Array) -> bytes:
    if not (values.dtype.isnative and values.flags.aligned):
        values = values.astype(values.dtype.newbyteorder("="))
    text = orjson.dumps(values, option=orjson.OPT_SERIALIZE_NUMPY)
    if b"n" in text:  # orjson wrote null
        return json.dumps(values.tolist(), separators=(",", ":")).encode()
    return text


def _refuse(element: bytes, dtype: np.dtype[Any], non_finite: bool) -> NoReturn:
    """Say what is wrong with the text between two commas."""
    try:
        parsed = json.loads(f"[{element.decode()}]")
    except (ValueError, RecursionError) as error:
        raise InvalidArgument(f"data is not valid JSON: {getattr(error, 'msg', error)}") from None
    _convert(parsed, dtype, non_finite)
    raise InvalidArgument("data is not valid JSON: a comma has no value beside it") from None


def _convert(elements: list[Any], dtype: np.dtype[Any], non_finite: bool) -> Array:
    if dtype.kind == "f":
        return np.array([_as_float(element, dtype, non_finite) for element in elements], dtype)
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        allowed = range(limits.min, limits.max + 1)
        return np.array([_as_integer(element, allowed) for element in elements], dtype)
    kind, wanted = (str | bytes, "strings") if dtype.hasobject else (bool, "true or false")
    for element in elements:
        if not isinstance(element, kind):
            raise _bad_element(element, wanted)
    return np.array([as_bytes(element) for element in elements] if dtype.hasobject else elements, dtype)


def _as_float(element: Any, dtype: np.dtype[Any], non_finite: bool) -> float:
    if type(element) is float and not math.isfinite(element):
        if non_finite:
            return element
        raise _bad_element(element, "finite numbers: send NaN and infinities as binary data")
    if type(element) not in (int, float):
        raise _bad_element(element, "numbers (send NaN and infinities as binary data)")
    if abs(element) >= min(_OVERFLOW[dtype.itemsize], 2**1024 - 2**970):
        raise _bad_element(element, f"numbers within the range of {dtype}: send infinities as binary data")
    return float(element)


def _as_integer(element: Any, allowed: range) -> int:
    whole = type(element) is int or (type(element) is float and element.is_integer() and abs(element) <= 2**53)
    if not whole or int(element) not in allowed:
        raise _bad_element(element, f"integers from {allowed[0]} to {allowed[-1]}")
    return int(element)


def _bad_element(element: object, wanted: str) -> InvalidArgument:
    shown = reprlib.repr(element) if isinstance(element, list | dict) else json.dumps(element)[:40]
    return InvalidArgument(f"data holds {shown}, but must hold {wanted}")


def _check_count(found: int, shape: Shape) -> None:
    if found != math.prod(shape):
        raise InvalidArgument(f"data has {found} elements, but shape {list(shape)} takes {math.prod(shape)}")


def _check_nesting(structure: bytes, shape: Shape) -> None:
    """Refuse brackets and commas that are ragged, or that group the elements across the shape's axes."""
    depth = len(structure) - len(structure.lstrip(b"["))
    group_sizes = {math.prod(shape[axis:]) for axis in range(len(shape) + 1)}
    expected, inner_size = b"", 1
    for level in range(1, min(depth, max(len(shape), 1)) + 1):
        size = math.prod(shape) // (structure.count(b"]" * level + b",") + 1)
        if size not in group_sizes:
            break
        expected = b"[" + (expected + b",") * (size // inner_size - 1) + expected + b"]"
        inner_size = size
    if structure != expected:
        raise InvalidArgument(f"data must be flat, or nested as shape {list(shape)} is")
