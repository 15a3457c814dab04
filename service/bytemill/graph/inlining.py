"""Moves a model's external weights into the model itself, as an upload needs.

onnx can do that too, but which links it follows and which lengths it checks depend on its release. Here the files are
found by the same rules as when a model is loaded.
"""

from collections.abc import Iterator
from functools import cache

from google.protobuf.message import Message  # type: ignore[import-untyped,unused-ignore]
from onnx import ModelProto, TensorProto

from bytemill.graph.files import ModelFiles
from bytemill.graph.reader import external_bytes


def inline_weights(model: ModelProto, files: ModelFiles) -> None:
    """Raises UnsupportedModel for a file that may not or cannot be read, and ValueError for one that is too short."""
    read_file = cache(files.read)
    for tensor in _tensors_in(model):
        if tensor.data_location == TensorProto.EXTERNAL:
            tensor.raw_data = external_bytes(tensor, read_file)
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")


def _tensors_in(message: Message) -> Iterator[TensorProto]:
    """At any depth: among the initializers, and in attributes, subgraphs and functions."""
    for field, value in message.ListFields():
        if field.message_type:
            for child in [value] if isinstance(value, Message) else value:
                yield from [child] if isinstance(child, TensorProto) else _tensors_in(child)
