"""The fused normalizations, activations and layers that ONNX Runtime's optimizer writes.

Each is taken apart into standard operators, which our own rewrites then fuse.
"""

from collections.abc import Mapping
from dataclasses import replace

from bytemill.errors import InvalidArgument
from bytemill.graph.builders import build
from bytemill.graph.builders.build_reductions import reduce
from bytemill.graph.builders.folding import constant
from bytemill.graph.ir.nodes import INT32, Node
from bytemill.graph.onnx.operators.normalization import normalized_with_statistics
from bytemill.graph.onnx.operators.onnx_node import MICROSOFT, OnnxNode, operator
from bytemill.graph.onnx.operators.quantizing import dequantized
from bytemill.graph.sizes.dims import show

_EPSILON = 1e-12
_CLAMPS = ("Relu", "LeakyRelu", "ThresholdedRelu", "Clip", "HardSigmoid", "HardSwish")
_CURVES = ("Tanh", "Sigmoid", "Elu", "Selu", "Softplus", "Softsign")


@operator("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def gelu(node: OnnxNode) -> Node:
    return build.apply("gelu_tanh" if node.op_type == "FastGelu" else "gelu", build.plus(node.real(), node.optional(1)))


@operator("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_normalization(node: OnnxNode) -> list[Node]:
    is_rms = "Simplified" in node.op_type
    # The bias comes first, so that it joins the product that it belongs to.
    total = build.plus(build.plus(node.real(), node.optional(3 if is_rms else 4)), node.real(1))
    inputs = [total, node.real(2), None if is_rms else node.optional(3)]
    plain = replace(node, inputs=inputs, attributes={"epsilon": node.attribute("epsilon", _EPSILON)})
    return [*normalized_with_statistics(plain, "rms" if is_rms else "layer"), total]


@operator("EmbedLayerNormalization", "QEmbedLayerNormalization", domain=MICROSOFT)
def embed_normalization(node: OnnxNode) -> list[Node]:
    ids, is_quantized = node.input(), node.op_type.startswith("Q")
    if ids.rank != 2:
        raise InvalidArgument(f"input_ids is {show(ids.shape)}; it must be [batch, tokens]")

    def weights(index: int, rows: Node | None = None) -> Node:
        x = node.standard("Gather", node.input(index), rows) if rows else node.input(index)
        return dequantized(x, node.real(index + 6), node.optional(index + 11)) if is_quantized else x

    positions = (None if is_quantized else node.optional(8)) or build.iota(ids.shape[1], 1, 2)
    total = build.plus(weights(2, ids), weights(3, positions))
    total = build.plus(total, weights(4, node.input(1))) if node.optional(1) else total
    epsilon = node.attribute("epsilon", _EPSILON)
    y = node.standard("LayerNormalization", total, weights(5), weights(6), epsilon=epsilon)
    mask = node.optional(7) or build.expand(constant(0, INT32), ids.shape)
    lengths = reduce("sum", build.cast(build.apply("equal", mask, 1), INT32), [1])
    return [y, build.reshape(lengths, mask.shape[:1]), total]


def _activated(node: OnnxNode, y: Node, parameters: Mapping[str, float]) -> Node:
    name = node.choice("activation", ("", *_CLAMPS, *_CURVES))
    return node.standard(name, y, **parameters) if name else y


@operator("FusedConv", domain=MICROSOFT)
def fused_conv(node: OnnxNode) -> Node:
    y = build.plus(node.standard("Conv", *node.inputs[:3], **node.attributes), node.optional(3))
    names = ("min", "max") if node.attribute("activation", "") == "Clip" else ("alpha", "beta")
    return _activated(node, y, dict(zip(names, node.attribute("activation_params", list[float]()), strict=False)))


@operator("FusedGemm", domain=MICROSOFT)
def fused_gemm(node: OnnxNode) -> Node:
    prefix = "activation_"
    parameters = {name.removeprefix(prefix): x for name, x in node.attributes.items() if name.startswith(prefix)}
    return _activated(node, node.standard("Gemm", *node.inputs, **node.attributes), parameters)


@operator("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_mat_mul(node: OnnxNode) -> Node:
    def operand(index: int, letter: str) -> Node:
        x = node.real(index)
        if node.attribute(f"transBatch{letter}", 0) and x.rank > 2:
            x = build.moved(x, 0, x.rank - 2)
        return build.swap_last_axes(x) if node.attribute(f"trans{letter}", 0) and x.rank > 1 else x

    return build.scaled(node.standard("MatMul", operand(0, "A"), operand(1, "B")), node.attribute("alpha", 1.0))
