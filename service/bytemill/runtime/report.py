"""A model's steps in words, for `bytemill inspect`."""

import math
from collections.abc import Mapping
from itertools import groupby
from typing import NamedTuple

from bytemill.binding import machine
from bytemill.graph.dims import show
from bytemill.graph.nodes import Node
from bytemill.graph.primitives.elementwise import Function, Fused, WideArithmetic
from bytemill.graph.primitives.movement import Expand, Gather, Reshape, known
from bytemill.graph.primitives.reductions import Extent, MatMul, Softmax
from bytemill.runtime.layer_op import LayerOp
from bytemill.runtime.model import Model
from bytemill.tensors import Array


class StepReport(NamedTuple):
    """`operations` counts the multiplies and adds of a layer with weights, once shapes are known."""

    name: str
    action: str
    result: str
    kernel: str
    packed_bytes: int = 0
    operations: int = 0
    in_float: bool = False


def report_steps(model: Model, feeds: Mapping[str, Array] | None = None) -> list[StepReport]:
    """The steps for these `feeds`, or without them for any request."""
    if feeds is not None:
        return list(map(_report, model.steps(feeds)))
    return [_report(node) for node in model.graph.nodes() if node.inputs and not isinstance(node.op, Reshape)]


def _report(node: Node) -> StepReport:
    op, kind = node.op, type(node.op).__name__.lower()
    report = StepReport(node.name, kind, f"{node.dtype} {show(node.shape)}", f"copy_{machine.plain_isa()}")
    match op:
        case LayerOp(layer):
            weights = math.prod(layer.arguments.get("weight_shape", [0]))
            is_known = all(isinstance(size, int) for size in node.shape)
            return report._replace(
                action=_layer_action(op),
                kernel=layer.kernel_name,
                packed_bytes=layer.packed_bytes,
                operations=2 * weights * math.prod(known(node.shape[:-1])) if is_known else 0,
                in_float=layer.inputs[0].dtype.kind == "f",
            )
        case Fused(stages):
            names = [stage.op.name if isinstance(stage.op, Function) else type(stage.op).__name__ for stage in stages]
            tensors = [x for x in node.inputs if x.rank or x.inputs]
            is_table = len(tensors) == 1 and tensors[0].dtype.itemsize == node.dtype.itemsize == 1
            computes = any(isinstance(stage.op, Function) for stage in stages)
            return report._replace(
                action=f"map ({', '.join(name.lower() for name, _ in groupby(names))})",
                kernel=f"{'table' if is_table else 'map'}_{machine.plain_isa()}",
                in_float=computes and any(x.dtype.kind == "f" for x in (node, *tensors)),
            )
        case Softmax() | Extent() | MatMul():
            return report._replace(kernel=f"{kind}_{machine.plain_isa()}", in_float=True)
        case WideArithmetic(name):
            return report._replace(action=name, kernel="wide_arithmetic")
        case Gather():
            return report._replace(kernel=kind)
        case Expand() if node.inputs[0].shape == node.shape:
            return report._replace(action="copy")
    return report


def _layer_action(op: LayerOp) -> str:
    arguments, window = op.layer.arguments, op.window
    if window is None:
        return f"{op.layer.op} {arguments['mode']}"
    words = [op.layer.op if window.kernel else "matmul"]
    if window.kernel:
        words.append("global" if set(window.kernel) == {-1} else "x".join(map(str, window.kernel)))
    if "weight_shape" in arguments:
        words.append(f"from {op.layer.inputs[0].shape[-1]}")
    for label, values in (("stride", window.strides), ("dilation", window.dilations)):
        if max(values, default=1) > 1:
            words.append(f"{label} {'x'.join(str(value) for value, _ in groupby(values))}")
    if arguments.get("groups", 1) > 1:
        words.append(f"groups {arguments['groups']}")
    if len(op.layer.inputs) > 1:
        words.append("+ residual")
    if arguments.get("clamp") or arguments.get("relu") or "relu" in arguments.get("post_ops", ()):
        words.append("+ clamp")
    return " ".join(words)
