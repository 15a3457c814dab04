"""Narrows the weights of an ONNX graph in the ways that need no samples."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from bytemill.binding.product_forms import MAX_ROW_DEPTH
from bytemill.conversion.building.builder import OWN_DOMAIN, narrowed
from bytemill.conversion.int8_weights import quantize
from bytemill.conversion.progress import Progress
from bytemill.errors import InvalidArgument
from bytemill.graph.onnx.subgraphs import reads_of

LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")

_WEIGHT_READERS = (*LAYERS, "Gather", "Transpose", "Identity", "LSTM", "GRU", "RNN", "Einsum")
_QUANTIZED = (
    "DequantizeLinear",
    "DynamicQuantize",
    "QLinear",
    "QGemm",
    "MatMulInteger",
    "ConvInteger",
    "MatMulNBits",
    "dynamic_dense",
)
_LEAST_ELEMENTS = 64  # a smaller tensor is more likely a constant of the architecture than learned


def precision_of(model: onnx.ModelProto) -> str:
    """That of its narrowest weights."""
    if any(node.op_type.startswith(_QUANTIZED) for node in model.graph.node):
        return "int8"
    is_half = (tensor.data_type == TensorProto.FLOAT16 and len(tensor.dims) > 1 for tensor in _constants(model.graph))
    return "float16" if any(is_half) else "float32"


def is_transformer(model: onnx.ModelProto) -> bool:
    """Whether it has attention, and most of its weights are in matrix products.

    Calibrated ranges suit those badly: a few channels of each token are far larger than the rest.
    """
    sizes = {tensor.name: math.prod(tensor.dims) for tensor in model.graph.initializer}
    weights = dict.fromkeys(LAYERS, 0)
    has_attention = False
    for node in model.graph.node:
        if node.op_type in LAYERS and node.input[1:]:
            weights[node.op_type] += sizes.get(node.input[1], 0)
        has_attention |= node.op_type.endswith("Attention") or (
            node.op_type == "MatMul" and not sizes.keys() & node.input
        )
    return has_attention and weights["MatMul"] > weights["Conv"] + weights["ConvTranspose"]


def check_can_narrow(before: str, precision: str) -> None:
    if precision != before and (before == "int8" or precision == "float32"):
        raise InvalidArgument(
            f"the model is already {before}; for {precision}, convert the model that it was made from"
        )


def narrow(model: onnx.ModelProto, precision: str, progress: Progress) -> None:
    """To int8 or float16, without calibration."""
    if precision == "int8":
        quantize_products(model, progress)
    else:
        halve_weights(model)


def halve_weights(model: onnx.ModelProto) -> None:
    """Store weights as float16, with a Cast after each. Inputs, outputs and arithmetic stay float32."""
    graph = model.graph
    lift_constants(model)
    read = {name for node in graph.node if node.op_type in _WEIGHT_READERS for name in node.input}
    casts = []
    for tensor in graph.initializer:
        if tensor.name in read and _is_weight(tensor):
            name, values = tensor.name, narrowed(numpy_helper.to_array(tensor), "float16")
            if values.dtype == np.float16:
                tensor.CopyFrom(numpy_helper.from_array(values, f"{name}/float16"))
                casts.append(helper.make_node("Cast", [tensor.name], [name], to=TensorProto.FLOAT))
    _replace(graph.node, [*casts, *graph.node])


def quantize_products(model: onnx.ModelProto, progress: Progress) -> None:
    """Make each product with a constant matrix a `dynamic_dense`, as in a text model. Other weights are halved."""
    graph = model.graph
    lift_constants(model)
    tensors = {tensor.name: tensor for tensor in graph.initializer if _is_weight(tensor) and len(tensor.dims) == 2}
    products = [
        node
        for node in graph.node
        if node.op_type == "MatMul" and node.input[1] in tensors and tensors[node.input[1]].dims[0] <= MAX_ROW_DEPTH
    ]
    rotations: dict[str, int] = {}
    for done, node in enumerate(products, 1):
        x, name = node.input
        if name not in rotations:
            values, scale, rotations[name] = quantize(numpy_helper.to_array(tensors[name]).T)
            graph.initializer.extend(map(numpy_helper.from_array, (values, scale), (f"{name}/int8", f"{name}/scale")))
        inputs, rotation = [x, f"{name}/int8", f"{name}/scale"], int(rotations[name])
        node.CopyFrom(
            helper.make_node("dynamic_dense", inputs, node.output, node.name, domain=OWN_DOMAIN, rotation=rotation)
        )
        progress("converting to int8", done, len(products))
    needed = {name for node in graph.node for name in reads_of(node)} | {output.name for output in graph.output}
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name in rotations.keys() - needed:
            del graph.initializer[index]
    if all(entry.domain != OWN_DOMAIN for entry in model.opset_import):
        model.opset_import.append(helper.make_opsetid(OWN_DOMAIN, 1))
    halve_weights(model)


def _constants(graph: onnx.GraphProto) -> Iterable[TensorProto]:
    yield from graph.initializer
    yield from (node.attribute[0].t for node in graph.node if _holds_tensor(node))


def _holds_tensor(node: NodeProto) -> bool:
    return node.op_type == "Constant" and [attribute.name for attribute in node.attribute] == ["value"]


def _is_weight(tensor: TensorProto) -> bool:
    return tensor.data_type == TensorProto.FLOAT and len(tensor.dims) > 1 and math.prod(tensor.dims) >= _LEAST_ELEMENTS


def lift_constants(model: onnx.ModelProto) -> None:
    """Make every weight a plain initializer. Exporters also write Constant nodes, or list weights as inputs."""
    graph, others = model.graph, []
    for node in graph.node:
        if _holds_tensor(node) and _is_weight(node.attribute[0].t):
            graph.initializer.append(node.attribute[0].t)
            graph.initializer[-1].name = node.output[0]
        else:
            others.append(node)
    _replace(graph.node, others)
    names = {tensor.name for tensor in graph.initializer}
    _replace(graph.input, [entry for entry in graph.input if entry.name not in names])
    model.ir_version = max(model.ir_version, 4)  # the first in which an initializer need not be an input


def _replace(field: Any, items: list[Any]) -> None:
    del field[:]
    field.extend(items)
