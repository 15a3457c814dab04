"""Lets products and attention read and write in place, so that the transposes and slices around them need no copy."""

from dataclasses import replace

from bytemill.graph.builders import build
from bytemill.graph.ir.nodes import MAX_RANK, Node
from bytemill.graph.ir.strided import Strided
from bytemill.graph.primitives.indexing import Gather
from bytemill.graph.primitives.movement import Expand, Reshape, Slice, Transpose
from bytemill.graph.primitives.on_matrices import OnMatrices
from bytemill.graph.rewrites.driver import Users

_LONGEST_CHAIN = 10


def _moved(view: Strided, node: Node) -> Strided | None:
    """What `node` makes of a view of its input."""
    moved: Strided | None = view
    match node.op:
        case Reshape():
            return view.reshaped(node.shape)
        case Transpose(order):
            return view.transposed(order)
        case Expand():
            return view.expanded(node.shape)
        case Slice(bounds):
            for axis, chosen in enumerate(bounds):
                moved = moved.sliced(axis, *chosen) if moved and chosen else moved
            return moved
        case Gather(axis) if (index := build.scalar_of(node.inputs[1])) is not None:
            moved = view.sliced(axis, int(index), int(index) + 1 or build.END, 1)
            return moved and moved.reshaped(node.shape)
    return None


def _is_matrices(view: Strided) -> bool:
    loops = sum(max(len(axis), 1) for axis in view.axes[:-2])
    return loops <= MAX_RANK and all(len(axis) <= 1 for axis in view.axes[-2:])


def _as_view(x: Node, op: OnMatrices, index: int) -> tuple[Node, Strided]:
    """The earliest tensor from which the op can read its operand `x`, and how."""
    chain = [x]
    while len(chain) < _LONGEST_CHAIN and isinstance(chain[0].op, Reshape | Transpose | Expand | Slice | Gather):
        chain.insert(0, chain[0].inputs[0])
    for start, source in enumerate(chain[:-1]):
        view: Strided | None = Strided.of(source.shape)
        for node in chain[start + 1 :]:
            view = view and _moved(view, node)
        if view and _is_matrices(view := view.with_joined_loops()):
            row_stride, column_stride = (axis[0][1] if axis else 1 for axis in view.axes[-2:])
            if op.takes(index, row_stride, column_stride):
                return source, view
    return x, Strided.of(x.shape)


def read_in_place(node: Node, users: Users) -> Node | None:
    if not isinstance(op := node.op, OnMatrices) or op.views:
        return None
    count = op.matrix_count(node.inputs)
    sources, views = zip(*(_as_view(x, op, index) for index, x in enumerate(node.inputs[:count])), strict=True)
    sources += node.inputs[count:]
    if sources == node.inputs:
        return None
    fused = Node(replace(op, views=views), sources, node.name)
    return fused if fused.shape == node.shape else None


def write_in_place(node: Node, users: Users) -> Node | None:
    if not isinstance(node.op, Transpose):
        return None
    y = node.inputs[0]
    y = y.inputs[0] if isinstance(y.op, Reshape) and users[y] == 1 else y
    if not isinstance(y.op, OnMatrices) or y.op.target or users[y] > 1:
        return None
    target = Strided.of(node.shape).transposed(build.inverse(node.op.order)).reshaped(y.shape)
    if not target or not _is_matrices(target := target.with_joined_loops()) or target.stride(-1) != 1:
        return None
    return Node(replace(y.op, target=target, target_shape=node.shape), y.inputs, y.name)
