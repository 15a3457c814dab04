"""A case as the ONNX model that a quantizer or an exporter would have written for it."""

from typing import Any

import numpy as np
from onnx import TensorProto

from bytemill.tensors import Array

from ..kernels.cases import ConvCase, GemmCase
from ..onnx_builder import GraphBuilder

Feeds = dict[str, Array]


def gemm_model(case: GemmCase) -> tuple[bytes, Feeds]:
    graph, a = GraphBuilder(), case.inputs[0]
    weight = graph.node("Cast", case.arguments["weight"], to=TensorProto.FLOAT)
    graph.node("MatMul", graph.input("a", a.dtype, a.shape), weight)
    return graph.model("y", np.float32, (case.rows, case.columns)).SerializeToString(), {"a": a}


def conv_model(case: ConvCase, requantize_inputs: bool) -> tuple[bytes, Feeds]:
    """Channels-last at both ends, like the other contenders.

    OpenVINO chooses int8 kernels only after a QuantizeLinear, hence `requantize_inputs`.
    """
    graph, arguments = GraphBuilder(), case.arguments
    axes = list(range(1, len(case.kernel) + 1))
    feeds: Feeds = {}

    def real_input(name: str, values: Array, *grid: Any) -> str:
        feeds[name] = values
        value = graph.input(name, values.dtype, values.shape)
        if axes:
            value = graph.node("Transpose", value, perm=[0, len(axes) + 1, *axes])
        real = graph.node("DequantizeLinear", value, *grid)
        return snapped(graph, real, grid) if requantize_inputs else real

    values, zero_point = case.unsigned_input()
    x = real_input("x", values, np.float32(arguments["input_scale"]), np.uint8(zero_point))
    y = multiplied(graph, x, case)
    grid = np.float32(arguments["output_scale"]), np.uint8(arguments["output_zero_point"])
    if case.residual:
        residual = real_input("residual", case.inputs[1], *grid)
        y = graph.node("Relu", graph.node("Add", snapped(graph, y, grid), residual))
    y = graph.node("QuantizeLinear", y, *grid)
    if axes:
        graph.node("Transpose", y, perm=[0, *(axis + 1 for axis in axes), 1])
    return graph.model("y", np.uint8, case.output_shape).SerializeToString(), feeds


def snapped(graph: GraphBuilder, real: str, grid: tuple[Any, ...]) -> str:
    return graph.node("DequantizeLinear", graph.node("QuantizeLinear", real, *grid), *grid)


def multiplied(graph: GraphBuilder, x: str, case: ConvCase) -> str:
    arguments = case.arguments
    scales = arguments["weight_scale"]
    zero_points = np.full(case.outputs, case.weight_zero_point, np.int8)
    weight = graph.node("DequantizeLinear", arguments["weight"], scales, zero_points, axis=0)
    bias_scales = scales * arguments["input_scale"]
    bias = graph.node("DequantizeLinear", arguments["bias"], bias_scales, axis=0)
    if not case.kernel:
        return graph.node("Gemm", x, weight, bias, transB=1)
    window = {name: arguments[name] for name in ("strides", "pads", "dilations")}
    return graph.node("Conv", x, weight, bias, group=case.groups, **window)
