"""Operators that rearrange, repeat or frame whole blocks of an image."""

from bytemill.errors import InvalidArgument
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import constant, make
from bytemill.graph.ir.nodes import Node
from bytemill.graph.onnx.operators.convolution import window_of
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator
from bytemill.graph.primitives.movement import Tile
from bytemill.graph.primitives.padding import Pad
from bytemill.graph.primitives.patches import Fold
from bytemill.graph.sizes.dims import Dim, Size, formula, known, may_equal, product, show


def _image_and_block(node: OnnxNode) -> tuple[Node, int, bool]:
    """The input, the side of a block, and whether channels are ordered as [block, channel]."""
    x, block = node.input(), node.attribute("blocksize", 0)
    if x.rank != 4 or block < 1:
        raise InvalidArgument(f"it needs an input of 4 axes and a positive blocksize, not {show(x.shape)} and {block}")
    return x, block, node.choice("mode", ("DCR", "CRD")) == "DCR"


@operator("DepthToSpace")
def depth_to_space(node: OnnxNode) -> Node:
    x, block, block_first = _image_and_block(node)
    batch, depth, height, width = x.shape
    channels = depth // block**2
    split = (block, block, channels) if block_first else (channels, block, block)
    order = (0, 3, 4, 1, 5, 2) if block_first else (0, 1, 4, 2, 5, 3)
    moved = build.transpose(build.reshape(x, (batch, *split, height, width)), order)
    return build.reshape(moved, (batch, channels, height * block, width * block))


@operator("SpaceToDepth")
def space_to_depth(node: OnnxNode) -> Node:
    x, block, block_first = _image_and_block(node)
    batch, channels, height, width = x.shape
    blocks = build.reshape(x, (batch, channels, height // block, block, width // block, block))
    moved = build.transpose(blocks, (0, 3, 5, 1, 2, 4) if block_first else (0, 1, 3, 5, 2, 4))
    return build.reshape(moved, (batch, channels * block**2, height // block, width // block))


@operator("Tile")
def tile(node: OnnxNode) -> Node:
    x, repeats = node.input(), node.required_sizes("repeats", 1)
    if len(repeats) != x.rank or any(not isinstance(count, Dim) and count < 0 for count in repeats):
        raise InvalidArgument(f"repeats is {show(repeats)}; it must have {x.rank} counts of 0 or more")
    for axis, count in reversed(list(enumerate(repeats))):
        if count != 1 and x.shape[axis] != 1:
            x = make(Tile(axis, count), x)
    # Repeating one element is broadcasting, which arithmetic does for free.
    counts = [count if size == 1 else 1 for size, count in zip(node.input().shape, repeats, strict=True)]
    return x if all(count == 1 for count in counts) else build.expand(x, counts)


@operator("CenterCropPad")
def center_crop_pad(node: OnnxNode) -> Node:
    x, sizes = node.input(), node.required_sizes("shape", 1)
    axes = node.axes(x.rank) or range(x.rank)
    if len(sizes) != len(axes) or any(not isinstance(size, Dim) and size < 0 for size in sizes):
        raise InvalidArgument(f"shape is {show(sizes)}; it must have {len(axes)} sizes of 0 or more")
    bounds = {}
    widths: list[tuple[Size, Size]] = [(0, 0)] * x.rank
    shape = list(x.shape)
    for axis, size in zip(axes, sizes, strict=True):
        excess, missing = formula("max", x.shape[axis] - size, 0), formula("max", size - x.shape[axis], 0)
        if excess != 0:
            bounds[axis] = (excess // 2, excess // 2 + size, 1)
        widths[axis], shape[axis] = (missing // 2, missing - missing // 2), size
    y = build.sliced(x, bounds)
    if any(pair != (0, 0) for pair in widths):
        y = make(Pad(tuple(widths)), y, constant(0, x.dtype))
    return build.reshape(y, shape)


@operator("Col2Im")
def col_to_im(node: OnnxNode) -> Node:
    x, sizes, kernel = node.real(), node.required_sizes("image_shape", 1), node.required_sizes("block_shape", 2)
    if x.rank != 3 or len(sizes) != len(kernel):
        raise InvalidArgument(f"columns of {show(x.shape)} make no image of {show(sizes)} in blocks of {show(kernel)}")
    window = window_of(node, sizes, known(kernel))
    positions = window.output_shape((1, *sizes, 1), 1)[1:-1]
    if not may_equal(product(positions), x.shape[2]):
        raise InvalidArgument(f"it has {x.shape[2]} columns; the image has room for {show(positions)} blocks")
    return make(Fold(window, sizes), build.reshape(x, (*x.shape[:2], *positions)))
