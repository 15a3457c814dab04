"""Writes a layer in its stored form."""

import os
from pathlib import Path

import onnx
from onnx import helper, numpy_helper

from bytemill.binding import machine
from bytemill.layers.stored import DOMAIN, OPSET, Storable
from bytemill.tensors import TensorSpec

# Fixed, so that the bytes do not depend on the version of onnx.
IR_VERSION = 8


@machine.standard_floats()
def to_model(layer: Storable) -> onnx.ModelProto:
    form = layer.stored_form()
    graph = helper.make_graph(
        [helper.make_node(form.op, form.node_inputs, ["y"], form.op, domain=DOMAIN, **form.attributes)],
        form.op,
        [_value_info(spec) for spec in form.inputs],
        [_value_info(form.output)],
        [numpy_helper.from_array(array, name) for name, array in form.arrays.items()],
    )
    opsets = [helper.make_opsetid(DOMAIN, OPSET)]
    return helper.make_model(graph, ir_version=IR_VERSION, producer_name="bytemill", opset_imports=opsets)


def save(layer: Storable, path: str | os.PathLike[str]) -> None:
    Path(path).write_bytes(to_model(layer).SerializeToString())


def _value_info(spec: TensorSpec) -> onnx.ValueInfoProto:
    shape = [None if size < 0 else size for size in spec.shape]
    return helper.make_tensor_value_info(spec.name, helper.np_dtype_to_tensor_dtype(spec.dtype), shape)
