"""Writes a built graph as an ONNX file, without copying its weights."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import helper

from bytemill.conversion.building.builder import Builder
from bytemill.graph.onnx.files import Chunks as Chunks
from bytemill.graph.onnx.framing import field, framed
from bytemill.layers.stored import DOMAIN, OPSET
from bytemill.precisions import NARROWING_KEY
from bytemill.tensors import Array

# Fixed, so that the bytes do not depend on the version of onnx.
_VERSIONS = 9, 20  # of the IR, and the opset
_LATER_VERSIONS = {"DequantizeLinear": (10, 21), "RMSNormalization": (11, 23)}  # the first that have what we use

Declared = Mapping[str, tuple[type[np.generic], Sequence[int | str] | None]]
"""The type and shape of inputs or outputs, by name. A free axis has a name."""


def serialize(graph: Builder, inputs: Declared, outputs: Declared, metadata: Mapping[str, str]) -> Chunks:
    """Of `inputs`, the file gets those that some node reads."""
    read = {name for node in graph.nodes for name in node.inputs}
    used = {name: form for name, form in inputs.items() if name in read}
    body = helper.make_graph(node_protos(graph), "model", declared(used), declared(outputs))
    ir_version, opset = max(_LATER_VERSIONS.get(node.op, _VERSIONS) for node in graph.nodes)
    model = onnx.ModelProto(
        ir_version=ir_version,
        producer_name="bytemill",
        opset_import=[helper.make_opsetid("", opset), helper.make_opsetid(DOMAIN, OPSET)],
    )
    # The builder has chosen which matrices are int8, so the other products of such a model are int16.
    narrowing = {NARROWING_KEY: "int16"} if graph.precision.startswith("int") else {}
    helper.set_model_props(model, {**metadata, **narrowing})
    return framed(model, body, (_tensor(name, values) for name, values in graph.constants.items()))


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
    return [header.SerializeToString(), *field(onnx.TensorProto.RAW_DATA_FIELD_NUMBER, [content])]
