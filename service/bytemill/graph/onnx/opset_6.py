"""Rewrites a node of opset 6 as opset 7 has it. Only here are ranks known, which its rule for broadcasting needs."""

from dataclasses import replace

from bytemill.errors import InvalidArgument
from bytemill.graph.builders import build
from bytemill.graph.onnx.operators.onnx_node import OnnxNode
from bytemill.graph.sizes.dims import show


def in_opset_7(node: OnnxNode) -> OnnxNode:
    if node.attribute("broadcast", 0) and "axis" in node.attributes:
        return _lined_up(node, node.axis(node.input().rank, default=0))
    if node.op_type == "PRelu" and node.input(1).rank == 1 < node.input().rank:  # one slope for each channel
        return _lined_up(node, 1)
    if node.op_type == "Upsample" and "height_scale" in node.attributes:
        scales = [1.0, 1.0, node.attribute("height_scale", 1.0), node.attribute("width_scale", 1.0)]
        mode = node.attribute("mode", "nearest").replace("bilinear", "linear")
        return replace(node, attributes={"scales": scales, "mode": mode})
    return node


def _lined_up(node: OnnxNode, axis: int) -> OnnxNode:
    """With the second input's first axis against that axis of the first input."""
    a, b = node.input(0), node.input(1)
    if axis + b.rank > a.rank:
        raise InvalidArgument(f"{show(b.shape)} does not fit {show(a.shape)} from axis {axis} on")
    return replace(node, inputs=[a, build.reshape(b, b.shape + (1,) * (a.rank - axis - b.rank))])
