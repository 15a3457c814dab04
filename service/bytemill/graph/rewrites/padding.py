"""Lets a convolution do the zero padding that precedes it."""

from dataclasses import replace

from bytemill.binding.product_forms import Quantization
from bytemill.graph.builders import build
from bytemill.graph.ir.nodes import Node
from bytemill.graph.primitives.movement import Transpose
from bytemill.graph.primitives.padding import Pad
from bytemill.graph.primitives.product import Product
from bytemill.graph.rewrites.driver import Users
from bytemill.graph.sizes.signs import never_negative


def pad_after_transposing(node: Node, users: Users) -> Node | None:
    """A network's input may be padded before it goes channels-last."""
    match node:
        case Node(Transpose(order), (Node(Pad() as pad, (x, value)) as padded,)) if users[padded] == 1:
            return Node(pad.permuted(order), [build.transpose(x, order), value], padded.name)
    return None


def fuse_padding(node: Node, users: Users) -> Node | None:
    match node:
        case Node(Product() as conv, (Node(Pad(widths, "constant"), (x, value)),)) if conv.window.kernel:
            zero = conv.input.zero_point if isinstance(conv.input, Quantization) else 0
            extra = [pair[side] for side in (0, 1) for pair in widths[1:-1]]
            only_adds = all(map(never_negative, extra))  # a layer cannot crop
            if widths[0] == widths[-1] == (0, 0) and only_adds and build.scalar_of(value) == zero:
                pads = tuple(own + more for own, more in zip(conv.window.pads, extra, strict=True))
                return Node(replace(conv, window=replace(conv.window, pads=pads)), [x])
    return None
