"""Runs a large max pool one axis at a time: a 9x9 window then takes 18 comparisons in place of 81."""

import math

from bytemill.binding.window import WHOLE_AXIS
from bytemill.graph.ir.nodes import Node
from bytemill.graph.primitives.pooling import Pool
from bytemill.graph.primitives.windows import Window
from bytemill.graph.rewrites.driver import Users

_TAPS_PER_PASS = 4  # what one more pass over the image costs


def separate_max_pool(node: Node, users: Users) -> Node | None:
    """Only at stride 1, where neighbouring windows overlap most."""
    if not isinstance(node.op, Pool) or node.op.average:
        return None
    window, (x,) = node.op.window, node.inputs
    rank, taps = len(window.kernel), math.prod(window.kernel)
    if set(window.strides) != {1} or WHOLE_AXIS in window.kernel or sum(window.kernel) + _TAPS_PER_PASS * rank >= taps:
        return None
    for axis in range(rank):
        kernel = tuple(size if i == axis else 1 for i, size in enumerate(window.kernel))
        pads = tuple(pad if i % rank == axis else 0 for i, pad in enumerate(window.pads))
        x = Node(Pool(Window(kernel, window.strides, pads, window.dilations, window.ceil_mode)), [x])
    return x
