"""The fused normalizations, activations and layers that ONNX Runtime's optimizer writes.

Each is taken apart into standard operators, which our own rewrites then fuse.
"""

from collections.abc import Mapping
from dataclasses import replace

from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.builders import build
from bytemill.graph.builders.build_reductions import reduce
from bytemill.graph.builders.folding import constant
from bytemill.graph.ir.nodes import FLOAT32, INT32, Node
from bytemill.graph.onnx.operators.delegating import standard
from bytemill.graph.onnx.operators.normalization import layer_normalization, rms_normalization
from bytemill.graph.onnx.operators.onnx_node import MICROSOFT, OnnxNode, operator
from bytemill.graph.onnx.operators.quantizing import dequantized
from bytemill.graph.sizes.dims import show

_EPSILON = 1e-12
_ACTIVATIONS: tuple[str, ...] = (
    "Relu",
    "Tanh",
    "Sigmoid",
    "LeakyRelu",
    "HardSigmoid",
    "HardSwish",
    "Clip",
    "Elu",
    "Selu",
)
_ACTIVATIONS += ("Softplus", "Softsign", "ThresholdedRelu")


def _plus(x: Node, term: Node | None) -> Node:
    return build.apply("add", x, term) if term else x


@operator("Gelu", "BiasGelu", "FastGelu", domain=MICROSOFT)
def gelu(node: OnnxNode) -> Node:
    return build.apply("gelu_tanh" if node.op_type == "FastGelu" else "gelu", _plus(node.real(), node.optional(1)))


@operator("QuickGelu", domain=MICROSOFT)
def quick_gelu(node: OnnxNode) -> Node:
    x, alpha = node.real(), node.attribute("alpha", 1.702)
    return build.apply("mul", x, build.apply("sigmoid", x if alpha == 1 else build.apply("mul", x, alpha)))


@operator("SimplifiedLayerNormalization")
def simplified_layer_normalization(node: OnnxNode) -> list[Node]:
    """ONNX Runtime's RMSNormalization. It lies in the standard domain, though it is no part of the standard."""
    x = node.real()
    squares = reduce("mean", build.apply("mul", x, x), range(node.axis(x.rank, default=-1), x.rank))
    root = build.apply("sqrt", build.apply("add", squares, node.attribute("epsilon", 1e-5)))
    return [rms_normalization(node), build.apply("div", constant(1, FLOAT32), root)]


@operator("SkipLayerNormalization", "SkipSimplifiedLayerNormalization", domain=MICROSOFT)
def skip_normalization(node: OnnxNode) -> list[Node]:
    is_rms = "Simplified" in node.op_type
    # The bias comes first, so that it joins the product that it belongs to.
    total = _plus(_plus(node.real(), node.optional(3 if is_rms else 4)), node.real(1))
    inputs = [total, node.real(2), None if is_rms else node.optional(3)]
    plain = replace(node, inputs=inputs, attributes={"epsilon": node.attribute("epsilon", _EPSILON)})
    if not is_rms:
        return [*layer_normalization(plain), total]
    y, inverse_root = simplified_layer_normalization(plain)
    return [y, build.expand(constant(0, FLOAT32), inverse_root.shape), inverse_root, total]


@operator("EmbedLayerNormalization", "QEmbedLayerNormalization", domain=MICROSOFT)
def embed_normalization(node: OnnxNode) -> list[Node]:
    ids, is_quantized = node.input(), node.op_type.startswith("Q")
    if ids.rank != 2:
        raise InvalidArgument(f"input_ids is {show(ids.shape)}; it must be [batch, tokens]")

    def weights(index: int, rows: Node | None = None) -> Node:
        x = standard(node, "Gather", node.input(index), rows) if rows else node.input(index)
        return dequantized(x, node.real(index + 6), node.optional(index + 11)) if is_quantized else x

    positions = (None if is_quantized else node.optional(8)) or build.iota(ids.shape[1], 1, 2)
    total = _plus(weights(2, ids), weights(3, positions))
    total = _plus(total, weights(4, node.input(1))) if node.optional(1) else total
    epsilon = node.attribute("epsilon", _EPSILON)
    y = standard(node, "LayerNormalization", total, weights(5), weights(6), epsilon=epsilon)
    mask = node.optional(7) or build.expand(constant(0, INT32), ids.shape)
    lengths = reduce("sum", build.cast(build.apply("equal", mask, 1), INT32), [1])
    return [y, build.reshape(lengths, mask.shape[:1]), total]


def _activated(node: OnnxNode, y: Node, parameters: Mapping[str, float]) -> Node:
    name = node.attribute("activation", "")
    if name and name not in _ACTIVATIONS:
        raise UnsupportedModel(f"the activation {name!r:.60} is not supported; it must be one of {list(_ACTIVATIONS)}")
    return standard(node, name, y, **parameters) if name else y


@operator("FusedConv", domain=MICROSOFT)
def fused_conv(node: OnnxNode) -> Node:
    y = _plus(standard(node, "Conv", *node.inputs[:3], **node.attributes), node.optional(3))
    names = ("min", "max") if node.attribute("activation", "") == "Clip" else ("alpha", "beta")
    return _activated(node, y, dict(zip(names, node.attribute("activation_params", list[float]()), strict=False)))


@operator("FusedGemm", domain=MICROSOFT)
def fused_gemm(node: OnnxNode) -> Node:
    prefix = "activation_"
    parameters = {name.removeprefix(prefix): x for name, x in node.attributes.items() if name.startswith(prefix)}
    return _activated(node, standard(node, "Gemm", *node.inputs, **node.attributes), parameters)


@operator("FusedMatMul", "TransposeMatMul", domain=MICROSOFT)
def fused_mat_mul(node: OnnxNode) -> Node:
    def operand(index: int, letter: str) -> Node:
        x = node.real(index)
        if node.attribute(f"transBatch{letter}", 0) and x.rank > 2:
            x = build.transpose(x, (*range(1, x.rank - 1), 0, x.rank - 1))
        return build.swap_last_axes(x) if node.attribute(f"trans{letter}", 0) and x.rank > 1 else x

    y, alpha = standard(node, "MatMul", operand(0, "A"), operand(1, "B")), node.attribute("alpha", 1.0)
    return y if alpha == 1 else build.apply("mul", y, alpha)
