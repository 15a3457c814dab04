"""Gives an ONNX file a precision that needs no samples.

The file only stores its weights compactly and names the precision. Loading it narrows the graph, after the rewrites.
"""

from typing import Any

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper, numpy_helper

from bytemill.binding.packed import Weights
from bytemill.conversion.progress import Progress
from bytemill.graph.int8_weights import quantize
from bytemill.graph.onnx.subgraphs import nodes_in, reads_of
from bytemill.graph.precision import suits_int8_rows
from bytemill.graph.primitives.product import Product
from bytemill.layers.stored import DOMAIN, OPSET
from bytemill.precisions import NARROWING_KEY, are_weights, halved

LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul")

_WEIGHT_READERS = (*LAYERS, "Gather", "Transpose", "Identity", "LSTM", "GRU", "RNN", "Einsum", "Loop", "Scan")


def default_precision(gives_labels: bool, can_be_int8: bool = True) -> str:
    """For a Hugging Face model. int8 would flip the close decisions of one whose answer is a label."""
    return "int8" if can_be_int8 and not gives_labels else "int16"


def narrow(model: onnx.ModelProto, precision: str, progress: Progress) -> None:
    """For int16 the weights stay as they are, so the file gives the bits of its source loaded in int16."""
    if precision == "int8":
        _store_int8_matrices(model, progress)
    if precision != "int16":
        halve_weights(model)
    if precision != "float16":
        model.metadata_props.add(key=NARROWING_KEY, value=precision)


def halve_weights(model: onnx.ModelProto) -> None:
    """Store weights as float16, with a Cast after each. Inputs, outputs and arithmetic stay float32."""
    graph = model.graph
    lift_constants(model)
    read = {name for node in nodes_in(graph.node) if node.op_type in _WEIGHT_READERS for name in node.input}
    casts = []
    for tensor in graph.initializer:
        if tensor.name in read and _is_weight(tensor):
            name, values = tensor.name, halved(numpy_helper.to_array(tensor))
            if values.dtype == np.float16:
                tensor.CopyFrom(numpy_helper.from_array(values, f"{name}/float16"))
                casts.append(helper.make_node("Cast", [tensor.name], [name], to=TensorProto.FLOAT))
    _replace(graph.node, [*casts, *graph.node])


def _store_int8_matrices(model: onnx.ModelProto, progress: Progress) -> None:
    """Store the matrices that loading would quantize as it would leave them, for a small file that loads fast."""
    graph = model.graph
    lift_constants(model)
    tensors = {tensor.name: tensor for tensor in graph.initializer if _is_weight(tensor) and len(tensor.dims) == 2}
    products = [node for node in graph.node if node.op_type == "MatMul" and node.input[1] in tensors]
    rotations: dict[str, int] = {}
    for done, node in enumerate(products, 1):
        name = node.input[1]
        stored = f"{name}/int8", f"{name}/scale"
        if name not in rotations:
            weights = Weights(halved(numpy_helper.to_array(tensors[name]).T))
            if suits_int8_rows(Product(weights)):
                values, scale, rotations[name] = quantize(weights.values)
                graph.initializer.extend(map(numpy_helper.from_array, (values, scale), stored))
        if name in rotations:
            node.op_type, node.domain, node.input[1:] = "dynamic_dense", DOMAIN, stored
            node.attribute.append(helper.make_attribute("rotation", rotations[name]))
        progress("converting to int8", done, len(products))
    unread = (
        rotations.keys() - {name for node in graph.node for name in reads_of(node)} - {y.name for y in graph.output}
    )
    for index in reversed(range(len(graph.initializer))):
        if graph.initializer[index].name in unread:
            del graph.initializer[index]
    if all(entry.domain != DOMAIN for entry in model.opset_import):
        model.opset_import.append(helper.make_opsetid(DOMAIN, OPSET))


def _holds_tensor(node: NodeProto) -> bool:
    return node.op_type == "Constant" and [attribute.name for attribute in node.attribute] == ["value"]


def _is_weight(tensor: TensorProto) -> bool:
    return tensor.data_type == TensorProto.FLOAT and are_weights(np.float32, tensor.dims)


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
