"""Writes a built graph as an ONNX file, without copying its weights."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import helper

from bytemill.conversion.building.builder import OWN_DOMAIN, Builder
from bytemill.errors import UnsupportedModel
from bytemill.graph.onnx.files import MAX_MODEL_BYTES
from bytemill.precisions import NARROWING_KEY
from bytemill.tensors import Array

# Fixed, so that the bytes do not depend on the version of onnx.
_IR_VERSION = 9
_OPSETS = {"": 20, OWN_DOMAIN: 1}

Chunks = list[bytes | memoryview]
"""A file, as pieces to be written one after another."""

Declared = Mapping[str, tuple[type[np.generic], Sequence[int | str] | None]]
"""The type and shape of inputs or outputs, by name. A free axis has a name."""


def serialize(graph: Builder, inputs: Declared, outputs: Declared, metadata: Mapping[str, str]) -> Chunks:
    """Of `inputs`, the file gets those that some node reads.

    One protobuf message would take two more copies of the weights, so the fields that hold them are framed here.
    """
    read = {name for node in graph.nodes for name in node.inputs}
    used = {name: form for name, form in inputs.items() if name in read}
    body: Chunks = [
        helper.make_graph(node_protos(graph), "model", declared(used), declared(outputs)).SerializeToString()
    ]
    for name, values in graph.constants.items():
        body += _field(onnx.GraphProto.INITIALIZER_FIELD_NUMBER, _tensor(name, values))
    model = onnx.ModelProto(
        ir_version=_IR_VERSION,
        producer_name="bytemill",
        opset_import=[helper.make_opsetid(domain, version) for domain, version in _OPSETS.items()],
    )
    # The builder has chosen which matrices are int8, so the other products of such a model are int16.
    narrowing = {NARROWING_KEY: "int16"} if graph.precision.startswith("int") else {}
    helper.set_model_props(model, {**metadata, **narrowing})
    chunks = [model.SerializeToString(), *_field(onnx.ModelProto.GRAPH_FIELD_NUMBER, body)]
    if (size := sum(map(len, chunks))) >= MAX_MODEL_BYTES:
        raise UnsupportedModel(
            f"in {graph.precision} the model takes {size / 2**30:.1f} GiB, and one ONNX file holds at most 2 GiB"
        )
    return chunks


def node_protos(graph: Builder) -> list[onnx.NodeProto]:
    return [helper.make_node(op, xs, ys, domain=domain or None, **rest) for op, xs, ys, domain, rest in graph.nodes]


def declared(tensors: Declared) -> list[onnx.ValueInfoProto]:
    return [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(kind)), shape)
        for name, (kind, shape) in tensors.items()
    ]


def _tensor(name: str, values: Array) -> Chunks:
    header = onnx.TensorProto(name=name, dims=values.shape, data_type=helper.np_dtype_to_tensor_dtype(values.dtype))
    content = np.ascontiguousarray(values).reshape(-1).view(np.uint8).data
    return [header.SerializeToString(), *_field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, [content])]


def _field(number: int, content: Chunks) -> Chunks:
    """A length-delimited field, in protobuf's wire format."""
    return [_varint(number << 3 | 2) + _varint(sum(map(len, content))), *content]


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
