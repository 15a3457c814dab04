"""Writes a layer in its stored form."""

import os
from pathlib import Path

import onnx
from onnx import helper, numpy_helper

from bytemill.layers import machine
from bytemill.layers.layer import Layer, PackedLayer
from bytemill.layers.stored import DOMAIN, OPSET, node_inputs
from bytemill.tensors import TensorSpec

# Fixed, so that the bytes do not depend on the version of onnx.
IR_VERSION = 8


@machine.standard_floats()
def to_model(layer: Layer) -> onnx.ModelProto:
    # Only `None` and empty lists are left to their defaults; ONNX has no good way to write either.
    arguments = {
        name: value
        for name, value in layer.arguments.items()
        if name not in ("weight_shape", "weight_dtype") and value is not None and not _is_empty_list(value)
    }
    if isinstance(layer, PackedLayer):
        arguments["weight"] = layer.unpack()
    arrays = {name: arguments.pop(name) for name in layer.array_names if name in arguments}
    present = {*arrays, *(spec.name for spec in layer.inputs)}
    inputs = [name if name in present else "" for name in node_inputs(type(layer))]
    graph = helper.make_graph(
        [helper.make_node(layer.op, inputs, ["y"], layer.op, domain=DOMAIN, **arguments)],
        layer.op,
        [_value_info(spec) for spec in layer.inputs],
        [_value_info(layer.output)],
        [numpy_helper.from_array(array, name) for name, array in arrays.items()],
    )
    opsets = [helper.make_opsetid(DOMAIN, OPSET)]
    return helper.make_model(graph, ir_version=IR_VERSION, producer_name="bytemill", opset_imports=opsets)


def save(layer: Layer, path: str | os.PathLike[str]) -> None:
    Path(path).write_bytes(to_model(layer).SerializeToString())


def _is_empty_list(value: object) -> bool:
    return isinstance(value, list) and not value


def _value_info(spec: TensorSpec) -> onnx.ValueInfoProto:
    shape = [None if size < 0 else size for size in spec.shape]
    return helper.make_tensor_value_info(spec.name, helper.np_dtype_to_tensor_dtype(spec.dtype), shape)
