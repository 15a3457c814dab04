"""A message body: a JSON object that lists tensors, then the bytes of those sent in binary."""

import math
import re
import reprlib
from collections.abc import Container, Mapping
from typing import Any, NamedTuple

import numpy as np
import orjson

from bytemill.errors import InvalidArgument
from bytemill.tensors import Array, Shape
from bytemill.wire.binary_data import read_binary, write_binary
from bytemill.wire.datatypes import datatype_of, dtype_of
from bytemill.wire.json_data import read_list, read_text, write_text
from bytemill.wire.json_objects import KEY_END, MAX_OUTLINE_BYTES, STRING, parse_object, parse_texts

HEADER_LENGTH = "Inference-Header-Content-Length"

MAX_STRINGS = MAX_OUTLINE_BYTES // 16
MAX_AXES = 32
_MAX_ELEMENTS = 2**56

_DATA_START = re.compile(rb'"data"(?<!\\"data")\s*:\s*\[')  # a pattern that starts with plain text is found sooner
_MEMBER_END = re.compile(rb'\s*+(?:\}|,\s*+"(?:[^"\\]|\\.)*+"\s*:)')
_NEXT_STRING = re.compile(rb"[\s,\[\]]{0,256}+(%b)" % STRING.pattern, re.DOTALL)
_SPAN = "\0data"  # stands in the outline for a numeric `data` array, and holds its index in the list of spans


class Message(NamedTuple):
    """A decoded body: its JSON members other than the tensor list, and the tensors by name, in order."""

    fields: dict[str, Any]
    tensors: dict[str, Array]


def decode_message(body: bytes, header_length: int | None, key: str, *, reply: bool = False) -> Message:
    """Decode a body whose tensors are listed under `key`: `inputs`, `outputs` or `tensors`.

    `header_length` is the value of the HEADER_LENGTH header, if there was one. A `reply` may hold NaN, infinities
    and any amount of text; a request may not. Binary tensors are read-only views of `body`.
    """
    json_end = len(body) if header_length is None else header_length
    if not 0 <= json_end <= len(body):
        raise InvalidArgument(f"{HEADER_LENGTH} is {json_end}, but the body has {len(body)} bytes")
    outline, spans = outline_of(body, json_end, math.inf if reply else MAX_OUTLINE_BYTES)
    fields = parse_object(outline) if reply else parse_texts(outline)
    entries = fields.pop(key, [])
    if not isinstance(entries, list):
        raise InvalidArgument(f"{key} is {reprlib.repr(entries)}, but must be an array of tensors")
    reader = _TensorReader(body, json_end, spans, reply)
    tensors: dict[str, Array] = {}
    for entry in entries:
        if not isinstance(entry, dict) or not isinstance(name := entry.get("name"), str):
            raise InvalidArgument(f"each of {key} must be an object with a name, a datatype, a shape and data")
        if name in tensors:
            raise InvalidArgument(f"tensor {name[:200]!r} is repeated in {key}, but must appear once")
        try:
            tensors[name] = reader.read(entry)
        except InvalidArgument as error:
            raise InvalidArgument(f"tensor {name[:200]!r}: {error}") from None
    if leftover := len(body) - reader.position:
        raise InvalidArgument(f"{leftover} bytes are left over after the last tensor's binary_data_size")
    return Message(fields, tensors)


def encode_message(
    fields: Mapping[str, Any], key: str, tensors: Mapping[str, Array], binary: Container[str]
) -> tuple[bytes, int | None]:
    """Encode `fields`, with `tensors` listed under `key` and those named in `binary` sent as bytes.

    Returns the body and the value for the HEADER_LENGTH header, which is None when the body is all JSON.
    """
    # Only the last join copies large data, and it lets other threads have the interpreter meanwhile.
    members = {name: value for name, value in fields.items() if name != key}
    header = [orjson.dumps(members | {key: []}, option=orjson.OPT_SERIALIZE_NUMPY).removesuffix(b"]}")]
    parts: list[bytes | memoryview] = []
    for name, tensor in tensors.items():
        entry = orjson.dumps({"name": name, "datatype": datatype_of(tensor.dtype), "shape": tensor.shape})
        header += b"," * (len(header) > 1), entry[:-1]
        if name in binary:
            parts.append(write_binary(tensor))
            header.append(b',"parameters":{"binary_data_size":%d}}' % len(parts[-1]))
        else:
            header += b',"data":', *write_text(tensor), b"}"
    header.append(b"]}")
    return b"".join((*header, *parts)), sum(map(len, header)) if parts else None


def parameters_of(owner: Mapping[str, Any]) -> Mapping[str, Any]:
    """The `parameters` of a request, an input or a requested output."""
    parameters = owner.get("parameters")
    if parameters is None:
        return {}
    if not isinstance(parameters, dict):
        raise InvalidArgument(f"parameters is {reprlib.repr(parameters)}, but must be an object")
    for name in parameters:
        if name.startswith("shared_memory"):
            raise InvalidArgument(f"parameter {name[:40]} is not supported: send tensors in the body")
    return parameters


def outline_of(body: bytes, end: int, limit: float = MAX_OUTLINE_BYTES) -> tuple[bytes, list[tuple[int, int]]]:
    """The JSON in `body[:end]` without its numeric `data` arrays, and where those are."""
    parts: list[bytes] = []
    spans: list[tuple[int, int]] = []
    position = copied = size = 0
    # The search holds the interpreter, so it looks no further than the limit allows an outline to reach.
    while match := _DATA_START.search(body, position, int(min(end, copied + limit - size))):
        position = match.end()
        if stop := _numeric_array_end(body, position, end):
            parts += body[copied : match.start()], b'"\\u0000data":%d' % len(spans)
            size += len(parts[-2]) + len(parts[-1])
            spans.append((position - 1, stop))
            position = copied = stop
        elif end > limit:
            position, text_bytes = _pass_strings(body, position, end)
            size -= text_bytes
    if size + end - copied > limit:
        raise InvalidArgument(
            f"the JSON has more than {limit} bytes besides tensor data: data must hold only numbers or only "
            f"strings, and binary data needs the {HEADER_LENGTH} header"
        )
    return b"".join((*parts, body[copied:end])), spans


def _numeric_array_end(body: bytes, start: int, end: int) -> int | None:
    """Where the array that opens just before `start` ends, unless it holds a string or an object."""
    for delimiter in b'"}':
        if (found := body.find(delimiter, start, end)) >= 0:
            end = found
    stop = body.rfind(b"]", start, end) + 1
    return stop if stop and _MEMBER_END.match(body, stop) else None


def _pass_strings(body: bytes, position: int, end: int) -> tuple[int, int]:
    """Where the strings of an array end, and how many bytes they hold. Only so many are passed."""
    text_bytes = 0
    for _ in range(MAX_STRINGS):
        if not (match := _NEXT_STRING.match(body, position, end)) or KEY_END.match(body, match.end(), end):
            break
        position = match.end()
        text_bytes += max(0, position - match.start(1) - 2)
    return position, text_bytes


class _TensorReader:
    """Reads one body's tensors in order, each from its JSON data or from the next binary bytes."""

    def __init__(self, body: bytes, position: int, spans: list[tuple[int, int]], reply: bool) -> None:
        self.body = body
        self.position = position
        self.spans = dict(enumerate(spans))
        self.reply = reply

    def read(self, entry: dict[str, Any]) -> Array:
        dtype, shape = dtype_of(entry.get("datatype")), checked_shape(entry.get("shape"))
        if not self.reply:
            check_strings(dtype, shape)
        size = parameters_of(entry).get("binary_data_size")
        if (size is not None) == (_SPAN in entry or "data" in entry):
            raise InvalidArgument("it must have either data or the parameter binary_data_size")
        if size is not None:
            return read_binary(self._take(size), dtype, shape)
        if type(index := entry.get(_SPAN)) is int and index in self.spans:
            return read_text(self.body, *self.spans.pop(index), dtype, shape, self.reply)
        return read_list(entry.get("data"), dtype, shape)

    def _take(self, size: object) -> memoryview:
        left = len(self.body) - self.position
        if type(size) is not int or not 0 <= size <= left:
            raise InvalidArgument(
                f"binary_data_size is {reprlib.repr(size)}, but {left} bytes are left after {HEADER_LENGTH}"
            )
        self.position += size
        return memoryview(self.body)[self.position - size : self.position]


def check_strings(dtype: np.dtype[Any], shape: Shape) -> None:
    """Refuse a request's BYTES tensor if it has too many elements, each of which would become a Python object."""
    if dtype.hasobject and math.prod(shape) > MAX_STRINGS:
        raise InvalidArgument(f"a BYTES tensor may have at most {MAX_STRINGS} elements")


def checked_shape(shape: object) -> Shape:
    """A tensor's shape, from the list that a message gives."""
    if isinstance(shape, list) and len(shape) <= MAX_AXES:
        elements = 1
        for axis, size in enumerate(shape):
            if type(size) is float and size.is_integer():  # as languages without an integer type write it
                shape[axis] = size = int(size)
            if type(size) is not int or size < 0:
                break
            elements *= size or 1
        else:
            if elements > _MAX_ELEMENTS:
                raise InvalidArgument(f"shape {reprlib.repr(shape)} is too large for any tensor")
            return tuple(shape)
    raise InvalidArgument(f"shape is {reprlib.repr(shape)}, but must be up to {MAX_AXES} integers, none negative")
