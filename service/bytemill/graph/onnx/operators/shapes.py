"""Operators that read a shape, make a constant, or change a shape without moving anything."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import constant, make
from bytemill.graph.ir.nodes import Node
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator
from bytemill.graph.primitives.movement import Expand
from bytemill.graph.sizes.dims import Dim, Size, Sizes, formula, may_equal, product, quotient, show


@operator("Constant")
def constant_node(node: OnnxNode) -> Node:
    for name, value in node.attributes.items():
        if name == "value":
            return constant(value)
        if name.startswith(("value_float", "value_int")):
            return constant(value, np.float32 if "float" in name else np.int64)
    raise UnsupportedModel("only dense numeric constants are supported")


@operator("ConstantOfShape")
def constant_of_shape(node: OnnxNode) -> Node:
    value = constant(node.attribute("value", np.zeros(1, np.float32)))
    return make(Expand(node.required_sizes("shape", 0)), build.reshape(value, ()))


@operator("Shape")
def shape(node: OnnxNode) -> Node:
    x = node.input()
    return build.size_tensor(x.shape[node.attribute("start", 0) : node.attribute("end", x.rank)])


@operator("Size")
def size(node: OnnxNode) -> Node:
    return build.size_tensor(product(node.input().shape))


@operator("Identity")
def identity(node: OnnxNode) -> Node:
    return node.inputs[0] or node.input()


@operator("Dropout")
def dropout(node: OnnxNode) -> list[Node]:
    x = node.input()
    training = node.optional(2) and node.constant(2, "training_mode").any()
    if training and (not node.optional(1) or node.constant(1, "ratio").any()):
        raise UnsupportedModel("training mode is not supported; export the model in eval mode")
    return [x, Node(Expand(x.shape), [constant(True)])][: node.output_count]


@operator("Reshape")
def reshape(node: OnnxNode) -> Node:
    x, asked = node.input(), node.required_sizes("shape", 1)
    sizes = list(asked)
    if not node.attribute("allowzero", 0):
        if 0 in sizes[x.rank :]:
            raise InvalidArgument(f"{show(asked)} copies an axis that {show(x.shape)} lacks")
        sizes = [x.shape[axis] if size == 0 else size for axis, size in enumerate(sizes)]
        sizes[: x.rank] = map(_or_if_zero, sizes, x.shape)
    if sizes.count(-1) == 1:
        rest = product(size for size in sizes if size != -1)
        sizes[sizes.index(-1)] = quotient(product(x.shape), rest)
    elif any(map(_is_fed, sizes)):  # any of those may turn out to be the -1, which makes their product negative
        inferred = quotient(product(x.shape), formula("magnitude", product(sizes)))
        sizes = [formula("where", formula("equal", n, -1), inferred, n) if _is_fed(n) else n for n in sizes]
    return build.reshape(x, sizes)


def _is_fed(size: Size) -> bool:
    """Whether the size is a number from a tensor, and so could be one of Reshape's special values."""
    return isinstance(size, Dim) and any(term.name == "value" for term in size.terms)


def _or_if_zero(size: Size, other: Size) -> Size:
    if not _is_fed(size):
        return size
    return formula("value", formula("where", formula("equal", size, 0), other, size))


@operator("Flatten")
def flatten(node: OnnxNode) -> Node:
    x = node.input()
    axis = x.rank if node.attribute("axis", 1) == x.rank else node.axis(x.rank, default=1)
    return build.reshape(x, (product(x.shape[:axis]), product(x.shape[axis:])))


@operator("Squeeze")
def squeeze(node: OnnxNode) -> Node:
    x = node.input()

    def without_ones(kept: Sizes, rest: Sizes) -> Sequence[Node]:
        """Each free axis is a branch, since the rank depends on it."""
        if not rest:
            return [build.reshape(x, kept)]
        dropped, stays = (partial(without_ones, start, rest[1:]) for start in (kept, (*kept, rest[0])))
        return node.decisions.either(formula("equal", rest[0], 1), dropped, stays)

    axes = node.axes(x.rank, 1)
    if axes is None:
        return without_ones((), x.shape)[0]
    if not all(may_equal(x.shape[axis], 1) for axis in axes):
        raise InvalidArgument(f"axes {list(axes)} of {show(x.shape)} must have size 1")
    return build.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@operator("Unsqueeze")
def unsqueeze(node: OnnxNode) -> Node:
    x = node.input()
    rank = x.rank + len(node.required_sizes("axes", 1))
    axes, sizes = node.axes(rank, 1) or (), iter(x.shape)
    return build.reshape(x, [1 if axis in axes else next(sizes) for axis in range(rank)])
