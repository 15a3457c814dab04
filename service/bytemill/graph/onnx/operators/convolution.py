"""Conv, and what it shares with the pools and the quantized convolutions."""

from dataclasses import replace

import numpy as np

from bytemill.binding.packed import Weights
from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import constant, is_constant, make, value_of
from bytemill.graph.ir.nodes import Constant, Node
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator
from bytemill.graph.primitives.on_matrices import MatMul
from bytemill.graph.primitives.padding import Pad
from bytemill.graph.primitives.patches import Unfold
from bytemill.graph.primitives.product import Product
from bytemill.graph.primitives.windows import Window
from bytemill.graph.sizes.dims import Dim, Size, Sizes, formula, known, may_equal, may_match, product, show


def weights_of(node: Node, role: str = "weights") -> Weights:
    """A constant whose axis 0 is the output channels, still in integers where it can be."""
    if not is_constant(node):
        raise UnsupportedModel(f"its {role} must be constant")
    if not node.rank or 0 in node.shape:
        raise InvalidArgument(f"its {role} cannot have the shape {show(node.shape)}")
    if isinstance(node.op, Constant):
        return Weights(node.op.values)
    values, *parameters = map(value_of, node.inputs)
    if values.shape != node.shape or any(x.size != len(np.atleast_1d(x)) for x in parameters):
        return Weights(value_of(node))
    scale, zero_point = (np.broadcast_to(x.ravel(), len(values)) for x in parameters)
    return Weights(values, scale, zero_point)


def window_of(node: OnnxNode, sizes: Sizes, kernel: tuple[int, ...]) -> Window:
    """The window that a node's attributes describe, over spatial axes of these sizes."""
    rank = len(kernel)
    if rank > 3:
        raise UnsupportedModel(f"it has {rank} spatial axes; at most 3 are supported")
    if len(sizes) != rank or not rank:
        raise InvalidArgument(f"a kernel of {show(kernel)} does not fit an input of {len(sizes) + 2} axes")

    def listed(name: str, count: int, least: int, default: tuple[int, ...]) -> tuple[int, ...]:
        values = known(node.sizes(name) or default)
        if len(values) != count or not all(least <= value < 2**31 for value in values):
            raise InvalidArgument(f"{name} is {show(values)}, not {count} sizes of {least} or more")
        return values

    if listed("kernel_shape", rank, 1, kernel) != kernel:
        raise InvalidArgument(f"kernel_shape contradicts the weights' kernel of {show(kernel)}")
    strides, dilations = (listed(name, rank, 1, (1,) * rank) for name in ("strides", "dilations"))
    auto_pad = node.attribute("auto_pad", "NOTSET")
    if auto_pad in ("NOTSET", ""):
        pads = listed("pads", 2 * rank, 0, (0,) * 2 * rank)
        return Window(kernel, strides, pads, dilations, bool(node.attribute("ceil_mode", 0)))
    axes = zip(sizes, kernel, strides, dilations, strict=True)
    totals = [_same_padding(*axis) for axis in axes]
    return Window(kernel, strides, _split_padding(auto_pad, totals), dilations)


def _same_padding(size: Size, kernel: int, stride: int, dilation: int) -> Size:
    in_last_stride = 1 if stride == 1 else formula("remainder", size - 1, stride) + 1
    return formula("max", (kernel - 1) * dilation + 1 - in_last_stride, 0)


def _split_padding(auto_pad: str, totals: list[Size]) -> Sizes:
    smaller = tuple(total // 2 for total in totals)
    larger = tuple((total + 1) // 2 for total in totals)
    splits: dict[str, Sizes] = {
        "SAME_UPPER": smaller + larger,
        "SAME_LOWER": larger + smaller,
        "VALID": (0,) * 2 * len(totals),
    }
    if auto_pad not in splits:
        raise InvalidArgument(f"auto_pad is {auto_pad!r:.40}; it must be one of {list(splits)}")
    return splits[auto_pad]


def spatial_input(x: Node) -> Node:
    if x.rank < 3:
        raise InvalidArgument(f"the input is {show(x.shape)}; it needs a spatial axis")
    return build.channels_last(x)


def groups_of(node: OnnxNode) -> int:
    groups = node.attribute("group", 1)
    if groups < 1:
        raise InvalidArgument(f"group is {groups}; it must be positive")
    return groups


def conv_of(node: OnnxNode, x: Node, weights: Weights, bias: Weights | None = None) -> Product:
    return Product(weights, bias, groups_of(node), window=window_of(node, x.shape[1:-1], weights.shape[2:]))


def add_bias(y: Node, bias: Node | None) -> Node:
    """For a channels-first y, and a bias that no layer could take."""
    if bias and not may_match(bias.shape, y.shape[1:2]):
        raise InvalidArgument(f"the bias is {show(bias.shape)}, not {show(y.shape[1:2])}")
    return build.apply("add", y, build.reshape(bias, (y.shape[1], *(1,) * (y.rank - 2)))) if bias else y


def by_product(node: OnnxNode, x: Node, weights: Node, as_integers: bool = False) -> Node:
    """For weights that are data: each group's filters, as a matrix, times the patches of its channels."""
    if any(isinstance(size, Dim) for size in weights.shape[2:]):
        raise UnsupportedModel("the size of its kernel must not depend on the request")
    window, groups = window_of(node, x.shape[2:], known(weights.shape[2:])), groups_of(node)
    rank, (filters, per_group) = x.rank - 2, weights.shape[:2]
    if not may_equal(x.shape[1], per_group * groups):
        raise InvalidArgument(f"the input has {x.shape[1]} channels; the weights take {per_group * groups}")
    if any(pad != 0 for pad in window.pads):
        widths = ((0, 0), (0, 0), *zip(window.pads[:rank], window.pads[rank:], strict=True))
        x = make(Pad(widths), x, constant(0, x.dtype))
    patches = make(Unfold(replace(window, pads=(0,) * 2 * rank, ceil_mode=False)), x)
    batch, positions, depth = x.shape[0], patches.shape[2:], product(weights.shape[1:])
    matrices = build.expand(build.reshape(weights, (groups, filters // groups, depth)), (batch, 1, 1, 1))
    y = make(
        MatMul(as_integers=as_integers), matrices, build.reshape(patches, (batch, groups, depth, product(positions)))
    )
    return build.reshape(y, (batch, filters, *positions))


def convolve(node: OnnxNode, x: Node, weights: Node, bias: Node | None) -> Node:
    """The convolution that the node's attributes describe. Any operand may be data."""
    last = spatial_input(x)
    if not is_constant(weights):
        return add_bias(by_product(node, x, weights), bias)
    fixed_bias = weights_of(bias, "bias") if bias and is_constant(bias) else None
    y = build.channels_first(make(conv_of(node, last, weights_of(weights), fixed_bias), last))
    return y if fixed_bias else add_bias(y, bias)


@operator("Conv")
def conv(node: OnnxNode) -> Node:
    return convolve(node, node.real(), node.real(1), node.optional(2) and node.real(2))
