"""Operators that read a shape, make a constant, or change a shape without moving anything."""

import numpy as np

from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph import build
from bytemill.graph.dims import may_equal, product, quotient, show
from bytemill.graph.folding import constant, make, measured
from bytemill.graph.nodes import INT64, Node
from bytemill.graph.operators.call import Call, operator
from bytemill.graph.ops.movement import Expand


@operator("Constant")
def constant_node(call: Call) -> Node:
    for name, value in call.attributes.items():
        if name == "value":
            return constant(value)
        if name.startswith(("value_float", "value_int")):
            return constant(value, np.float32 if "float" in name else np.int64)
    raise UnsupportedModel("only dense numeric constants are supported")


@operator("ConstantOfShape")
def constant_of_shape(call: Call) -> Node:
    value = constant(call.attribute("value", np.zeros(1, np.float32)))
    return make(Expand(call.required_sizes("shape", 0)), build.reshape(value, ()))


@operator("Shape")
def shape(call: Call) -> Node:
    x = call.input()
    sizes = x.shape[call.attribute("start", 0) : call.attribute("end", x.rank)]
    return measured(np.array(sizes, object), INT64)


@operator("Size")
def size(call: Call) -> Node:
    return measured(np.array(product(call.input().shape), object), INT64)


@operator("Identity")
def identity(call: Call) -> Node:
    return call.input()


@operator("Dropout")
def dropout(call: Call) -> list[Node]:
    x = call.input()
    training = call.optional(2) and call.constant(2, "training_mode").any()
    if training and (not call.optional(1) or call.constant(1, "ratio").any()):
        raise UnsupportedModel("training mode is not supported; export the model in eval mode")
    return [x, Node(Expand(x.shape), [constant(True)])][: call.output_count]


@operator("Reshape")
def reshape(call: Call) -> Node:
    x, asked = call.input(), call.required_sizes("shape", 1)
    sizes = list(asked)
    if not call.attribute("allowzero", 0):
        if 0 in sizes[x.rank :]:
            raise InvalidArgument(f"{show(asked)} copies an axis that {show(x.shape)} lacks")
        sizes = [x.shape[axis] if size == 0 else size for axis, size in enumerate(sizes)]
    if sizes.count(-1) == 1:
        rest = product(size for size in sizes if size != -1)
        sizes[sizes.index(-1)] = quotient(product(x.shape), rest)
    return build.reshape(x, sizes)


@operator("Flatten")
def flatten(call: Call) -> Node:
    x = call.input()
    axis = x.rank if call.attribute("axis", 1) == x.rank else call.axis(x.rank, default=1)
    return build.reshape(x, (product(x.shape[:axis]), product(x.shape[axis:])))


@operator("Squeeze")
def squeeze(call: Call) -> Node:
    x = call.input()
    axes = call.axes(x.rank, 1)
    if axes is None:
        if not all(isinstance(size, int) for size in x.shape):
            raise UnsupportedModel(f"without axes, the rank of {show(x.shape)} squeezed would vary")
        axes = tuple(axis for axis, size in enumerate(x.shape) if size == 1)
    if not all(may_equal(x.shape[axis], 1) for axis in axes):
        raise InvalidArgument(f"axes {list(axes)} of {show(x.shape)} must have size 1")
    return build.reshape(x, [size for axis, size in enumerate(x.shape) if axis not in axes])


@operator("Unsqueeze")
def unsqueeze(call: Call) -> Node:
    x = call.input()
    rank = x.rank + len(call.required_sizes("axes", 1))
    axes, sizes = call.axes(rank, 1) or (), iter(x.shape)
    return build.reshape(x, [1 if axis in axes else next(sizes) for axis in range(rank)])
