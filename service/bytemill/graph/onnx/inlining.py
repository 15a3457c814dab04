"""Moves a model's external weights into the model itself, as an upload needs.

onnx can do that too, but which links it follows and which lengths it checks depend on its release. Here the files are
found by the same rules as when a model is loaded.
"""

from collections.abc import Callable, Iterator
from functools import cache

from google.protobuf.message import Message  # type: ignore[import-untyped,unused-ignore]
from onnx import ModelProto, TensorProto

from bytemill.graph.onnx.files import Content
from bytemill.graph.onnx.framing import parse

BytesLike = bytes | bytearray | memoryview


def with_weights(content: Content, read: Callable[[str], bytes]) -> ModelProto:
    """`read` gives the file at a location, or refuses it. Raises ValueError for one that is too short."""
    model, lifted, _ = parse(content)
    read_once = cache(read)

    def read_file(location: str) -> BytesLike:
        return lifted.pop(location) if location in lifted else read_once(location)

    for tensor in tensors_in(model):
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.raw_data = bytes(external_bytes(tensor, read_file))
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
    return model


def tensors_in(message: Message) -> Iterator[TensorProto]:
    """At any depth: among the initializers, and in attributes, subgraphs and functions."""
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if isinstance(value, Message) else value:
                yield from [child] if isinstance(child, TensorProto) else tensors_in(child)


def external_bytes(tensor: TensorProto, read_file: Callable[[str], BytesLike]) -> BytesLike:
    """An external tensor's part of its weight file."""
    fields = external_fields(tensor)
    content = read_file(fields["location"])
    start = int(fields.get("offset", 0))
    stop = start + int(fields["length"]) if "length" in fields else len(content)
    if not 0 <= start <= stop <= len(content):
        raise ValueError(f"{fields['location']!r} is truncated, with {len(content)} bytes where {stop} are needed")
    return content[start:stop]


def external_fields(tensor: TensorProto) -> dict[str, str]:
    if tensor.data_location != TensorProto.EXTERNAL:
        return {}
    return {"location": "", **{entry.key: str(entry.value) for entry in tensor.external_data}}
