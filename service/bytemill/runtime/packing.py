"""Turns the graph's convolutions and pools into packed layers."""

from typing import Any

import numpy as np

from bytemill.errors import Error, UnsupportedModel
from bytemill.graph.nodes import FLOAT32, Constant, Graph, Node
from bytemill.graph.primitives.windows import RELU, UNCLAMPED, Clamp, Conv, Pool, Quantization, Weights, Window
from bytemill.layers import conv, pool
from bytemill.layers.float_conv import FloatConv
from bytemill.layers.gemm_f16 import GemmF16
from bytemill.layers.layer import Layer
from bytemill.runtime.layer_op import LayerOp
from bytemill.tensors import Array

_REAL = Quantization(FLOAT32)


def pack(graph: Graph) -> Graph:
    """Also gives each remaining constant the form that kernels read."""
    new: dict[Node, Node] = {}
    problems = []
    for node in graph.nodes():
        op = node.op
        try:
            if isinstance(op, Conv):
                op = LayerOp(_conv_layer(op, has_residual=len(node.inputs) > 1), op.window)
            elif isinstance(op, Pool):
                op = LayerOp(_pool_layer(op, node.dtype), op.window)
            elif isinstance(op, Constant):
                op = Constant(np.require(op.values, node.dtype, ("C", "A")))
        except Error as error:
            problems.append(f"{node.name}: {error}")
        new[node] = Node(op, map(new.__getitem__, node.inputs), node.name)
    if problems:
        raise UnsupportedModel(f"the model cannot run: {'; '.join(problems)}")
    return graph.mapped(new)


def _window_arguments(window: Window) -> dict[str, Any]:
    pads = [pad if isinstance(pad, int) else 0 for pad in window.pads]
    return {"strides": window.strides, "pads": pads, "dilations": window.dilations}


def _quantization_arguments(role: str, quantization: Quantization) -> dict[str, Any]:
    return {f"{role}_{name}": value for name, value in vars(quantization).items()}


def _conv_layer(op: Conv, has_residual: bool) -> Layer:
    if op.input:
        return _int8_layer(op, op.input, has_residual)
    bias = op.bias.real() if op.bias else None
    stored = op.weights.values
    if op.arithmetic == "float16" and np.isfinite(stored).all():
        return GemmF16(stored, bias, beta=float(has_residual), transposed=True, relu=op.clamp == RELU)
    return FloatConv(
        stored if op.weights.scale is None else op.weights.real(),
        bias,
        groups=op.groups,
        add_residual=has_residual,
        clamp=None if op.clamp == UNCLAMPED else op.clamp,
        **_window_arguments(op.window),
    )


def _int8_layer(op: Conv, source: Quantization, has_residual: bool) -> Layer:
    weights, output = op.weights, op.output or _REAL
    assert weights.scale is not None and weights.zero_point is not None
    return conv.Conv(
        weights.values,
        _bias(op.bias, np.float32(source.scale) * weights.scale) if op.bias else None,
        weight_scale=weights.scale,
        weight_zero_point=weights.zero_point,
        groups=op.groups,
        post_ops=["sum"] if has_residual else [],
        clamp=_in_steps(op.clamp, output),
        clamp_before_sum=_in_steps(op.clamp_before_sum, output),
        **_quantization_arguments("input", source),
        **_quantization_arguments("output", output),
        **_quantization_arguments("residual", op.residual or _REAL),
        **_window_arguments(op.window),
    )


def _bias(bias: Weights, accumulator_unit: Array) -> Array:
    """Integers where the file counts the bias in the accumulator's units, as quantizers do; otherwise real numbers."""
    if bias.scale is not None and bias.values.dtype == np.int32 and not np.any(bias.zero_point):
        in_units = np.allclose(bias.scale, accumulator_unit, rtol=1e-6, atol=0)
        return bias.values if in_units else bias.real()
    return bias.real()


def _in_steps(clamp: Clamp, output: Quantization) -> list[float] | None:
    return None if clamp == UNCLAMPED else [float(np.float32(limit) / np.float32(output.scale)) for limit in clamp]


def _pool_layer(op: Pool, dtype: np.dtype[Any]) -> Layer:
    arguments = {"input_dtype": dtype, "ceil_mode": op.window.ceil_mode, **_window_arguments(op.window)}
    if op.kind == "max":
        return pool.MaxPool(op.window.kernel, **arguments)
    if op.input and op.output:
        arguments |= _quantization_arguments("input", op.input)
        arguments |= {"output_scale": op.output.scale, "output_zero_point": op.output.zero_point}
    return pool.AveragePool(op.window.kernel, count_include_pad=op.count_include_pad, **arguments)
