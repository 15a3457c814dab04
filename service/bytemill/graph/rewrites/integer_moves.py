"""Moves bytes rather than floats: a Dequantize goes after, and a Quantize before, each op that only selects elements.

That brings them next to the layers that can absorb them, or next to each other, where they cancel.
"""

from bytemill.graph.builders import build
from bytemill.graph.builders.folding import is_constant, make
from bytemill.graph.ir.nodes import Node, Op, named
from bytemill.graph.primitives.elementwise import Dequantize, Quantize
from bytemill.graph.primitives.indexing import Gather
from bytemill.graph.primitives.interleave import Interleave
from bytemill.graph.primitives.movement import Concat, Reshape, Slice, Tile, Transpose
from bytemill.graph.primitives.padding import Pad
from bytemill.graph.primitives.pooling import Pool
from bytemill.graph.primitives.resize import Resize
from bytemill.graph.rewrites.driver import Users


def sink_dequantize(node: Node, users: Users) -> Node | None:
    if not node.inputs or not isinstance(node.inputs[0].op, Dequantize):
        return None
    first, *others = node.inputs
    quantization = build.quantization_of(first)
    if not quantization:
        return None
    match node.op:
        case Reshape() | Transpose() | Slice() | Gather() | Tile() | Pool(average=None) | Resize(only_selects=True):
            pass
        case Concat() | Interleave() if all(
            isinstance(x.op, Dequantize) and build.quantization_of(x) == quantization for x in others
        ):
            others = [x.inputs[0] for x in others]
        case Pad() if build.scalar_of(others[0]) == 0:
            others = [build.quantize(others[0], quantization)]
        case _:
            return None
    return build.dequantize(make(node.op, first.inputs[0], *others), quantization)


def _only_moves(op: Op) -> bool:
    return isinstance(op, Reshape | Transpose | Concat | Pad | Tile) or (isinstance(op, Resize) and op.only_selects)


def hoist_quantize(node: Node, users: Users) -> Node | None:
    match node:
        case Node(Quantize(), (moved, *_)) if users[moved] == 1 and _only_moves(moved.op):
            if (quantization := build.quantization_of(node)) and not is_constant(moved):
                with named(moved.name):
                    return make(moved.op, *(build.quantize(x, quantization) for x in moved.inputs))
    return None


def cancel_requantize(node: Node, users: Users) -> Node | None:
    match node:
        case Node(Quantize(), (Node(Dequantize(), (x, *_)) as real, *_)):
            if (quantization := build.quantization_of(node)) and quantization == build.quantization_of(real):
                return x
    return None
