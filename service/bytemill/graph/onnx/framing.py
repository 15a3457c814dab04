"""Reads and writes the protobuf fields that hold a model's weights, and leaves all others to the protobuf library.

That library takes no message past 2 GiB, though its wire format has no such limit, and it copies every weight twice.
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError, EncodeError  # type: ignore[import-untyped,unused-ignore]
from onnx import GraphProto, ModelProto, TensorProto

from bytemill.binding.plan import aligned_bytes
from bytemill.errors import UnsupportedModel
from bytemill.graph.onnx.files import Chunks, Content

MAX_PARSED_BYTES = 2**31 - 1

_TO_WEIGHTS = (ModelProto.GRAPH_FIELD_NUMBER, GraphProto.INITIALIZER_FIELD_NUMBER, TensorProto.RAW_DATA_FIELD_NUMBER)
_VARINT, _LENGTH_DELIMITED, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}
_LEAST_LIFTED_BYTES, _MOST_LIFTED_BYTES = 2**16, 2**40  # of one tensor
_MOST_FIELDS = 200_000  # Python steps over fields slowly, so the library gets whatever comes after these


class Parsed(NamedTuple):
    """Each large initializer stands in `model` as if it had a file of its own, and `lifted` has those by location."""

    model: ModelProto
    lifted: dict[str, memoryview]
    file_bytes: int


def parse(content: Content) -> Parsed:
    splitter = _Splitter([content] if isinstance(content, bytes) else content)
    try:
        return Parsed(ModelProto.FromString(splitter.message(_TO_WEIGHTS, None)), splitter.lifted, splitter.position)
    except DecodeError:
        raise UnsupportedModel("the file is not an ONNX model, or is truncated or damaged") from None


def chunks_of(model: ModelProto) -> Chunks:
    """The file of a model that holds its weights."""
    try:
        return [model.SerializeToString()]
    except (EncodeError, ValueError):
        pass
    try:
        tensors: list[Chunks] = [[tensor.SerializeToString()] for tensor in model.graph.initializer]
        return framed(_without(model, "graph"), _without(model.graph, "initializer"), tensors)
    except (EncodeError, ValueError):
        raise _too_large() from None


def framed(model: ModelProto, graph: GraphProto, initializers: Iterable[Chunks]) -> Chunks:
    """The file of a model that lacks its graph, of that graph without initializers, and of those."""
    body: Chunks = [graph.SerializeToString()]
    for tensor in initializers:
        body += field(GraphProto.INITIALIZER_FIELD_NUMBER, tensor)
    return [model.SerializeToString(), *field(ModelProto.GRAPH_FIELD_NUMBER, body)]


def field(number: int, content: Chunks) -> Chunks:
    """A length-delimited field."""
    return [_varint(number << 3 | _LENGTH_DELIMITED) + _varint(sum(map(len, content))), *content]


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _without(message: Any, name: str) -> Any:
    return type(message)(**{kind.name: value for kind, value in message.ListFields() if kind.name != name})


def _too_large() -> UnsupportedModel:
    return UnsupportedModel("only the raw data of a graph's initializers can take an ONNX file past 2 GiB")


class _Splitter:
    """Goes through a file once, so that no more of it is in memory than what is kept."""

    def __init__(self, chunks: Iterable[bytes | memoryview]) -> None:
        self.lifted: dict[str, memoryview] = {}
        self._chunks, self._chunk = filter(len, chunks), memoryview(b"")
        self.position = self._lifted_bytes = self._fields = 0

    def message(self, path: Sequence[int], end: int | None) -> bytes:
        """The message that ends at this position, or with the file, less the data at the end of a path of fields."""
        kept: Chunks = []
        stand_in = b""
        while self._has_more(end) and self._fields < _MOST_FIELDS:
            self._fields += 1
            if not (number := (tag := self._varint()) >> 3):
                raise DecodeError
            if tag & 7 == _VARINT:
                kept += _varint(tag), _varint(self._varint())
            elif tag & 7 != _LENGTH_DELIMITED:
                if tag & 7 not in _FIXED_BYTES:
                    raise DecodeError
                kept += _varint(tag), self._take(_FIXED_BYTES[tag & 7])
            elif (size := self._varint()) and end is not None and self.position + size > end:
                raise DecodeError
            elif number == path[0] and not path[1:]:
                stand_in = self._lift(size)
            elif number == path[0] and size >= _LEAST_LIFTED_BYTES:
                kept += field(number, [self.message(path[1:], self.position + size)])
            else:
                kept += field(number, [self._take(size)])
        while self._has_more(end):
            kept.append(self._take(len(self._chunk) if end is None else end - self.position))
        if end not in (None, self.position):
            raise DecodeError
        return b"".join([*kept, stand_in])

    def _lift(self, size: int) -> bytes:
        """Gives the fields that make the tensor external. They come last, to overrule any that it has."""
        if size > _MOST_LIFTED_BYTES:
            raise DecodeError
        values, done = aligned_bytes(size), 0  # pages that a short file never fills cost nothing
        for piece in self._pieces(size):
            values[done : (done := done + len(piece))] = np.frombuffer(piece, np.uint8)
        location = f"\0{len(self.lifted)}"  # no file can have this name
        self.lifted[location] = values.data
        self._lifted_bytes += size
        tensor = TensorProto(data_location=TensorProto.EXTERNAL)
        for key, value in {"location": location, "offset": 0, "length": size}.items():
            tensor.external_data.add(key=key, value=str(value))
        return bytes(tensor.SerializeToString())

    def _has_more(self, end: int | None) -> bool:
        if not self._chunk:
            self._chunk = memoryview(next(self._chunks, b""))
        return bool(self._chunk) and (end is None or self.position < end)

    def _pieces(self, size: int) -> Iterator[memoryview]:
        end = self.position + size
        while self.position < end:
            if not self._has_more(end):
                raise DecodeError
            piece = self._chunk[: end - self.position]
            self._chunk, self.position = self._chunk[len(piece) :], self.position + len(piece)
            yield piece

    def _take(self, size: int) -> bytes:
        if self.position + size - self._lifted_bytes > MAX_PARSED_BYTES:
            raise _too_large()
        return b"".join(self._pieces(size))

    def _varint(self) -> int:
        value = 0
        for shift in range(0, 70, 7):
            (byte,) = self._take(1)
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise DecodeError
