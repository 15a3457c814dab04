"""A packed layer as a node of the graph."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from bytemill.binding.plan import Plan
from bytemill.errors import InvalidArgument
from bytemill.graph.dims import may_equal, show
from bytemill.graph.nodes import Node, Op, Type
from bytemill.graph.primitives.movement import known
from bytemill.graph.primitives.windows import Window
from bytemill.layers.layer import Layer
from bytemill.tensors import Shape


@dataclass(frozen=True, eq=False)
class LayerOp(Op):
    """`window` is None for a sequence pool. Its pads, which may depend on the request, overrule the layer's."""

    layer: Layer
    window: Window | None

    def infer(self, inputs: Sequence[Node]) -> Type:
        x, *others = inputs
        first, output = self.layer.inputs[0], self.layer.output
        if self.window is None:
            if others[0].shape == (0,):
                raise InvalidArgument("offsets is empty; it must hold 0 and then the end of each sequence")
            return output.dtype, (others[0].shape[0] - 1, x.shape[1])
        shape = self.window.output_shape(x.shape, x.shape[-1] if output.shape[-1] < 0 else output.shape[-1])
        if first.shape[-1] >= 0 and not may_equal(x.shape[-1], first.shape[-1]):
            raise InvalidArgument(f"{first.name} has {x.shape[-1]} channels; the weights take {first.shape[-1]}")
        for spec, addend in zip(self.layer.inputs[1:], others, strict=True):
            if not all(map(may_equal, addend.shape, shape)):
                raise InvalidArgument(f"{spec.name} has shape {show(addend.shape)}; it must be {show(shape)}")
        return output.dtype, shape

    def mixes_rows(self, inputs: Sequence[Node]) -> bool:
        return self.window is None

    def plan(self, shapes: Sequence[Shape]) -> Plan:
        layer = self.layer
        if self.window and not self.window.kernel:  # a matrix product, over any number of leading axes
            shapes = [(math.prod(shape[:-1]), shape[-1]) for shape in shapes]
        elif self.window and (pads := list(known(self.window.pads))) != layer.arguments["pads"]:
            layer = layer.from_packed({**layer.arguments, "pads": pads}, layer.packed)
        return layer.plan(*shapes)
