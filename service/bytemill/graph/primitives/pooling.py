"""Max and average pooling: as rewrites see it, and once it has its layer."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

from bytemill.graph.ir.lowering import Description, Task
from bytemill.graph.ir.nodes import Intermediate, Node, Op, Type
from bytemill.graph.primitives.windows import Quantization, Window, WindowLayer
from bytemill.graph.sizes.dims import known
from bytemill.layers.layer import Layer
from bytemill.layers.pool import AveragePool, MaxPool


@dataclass(frozen=True, eq=False)
class Pool(Intermediate):
    kind: Literal["max", "average"]
    window: Window
    count_include_pad: bool = False
    input: Quantization | None = None
    output: Quantization | None = None

    def infer(self, inputs: Sequence[Node]) -> Type:
        (x,) = inputs
        return x.dtype, self.window.output_shape(x.shape, x.shape[-1])

    def mixes_rows(self, node: Node, index: int) -> bool:
        return False

    def packed(self, node: Node) -> Op:
        window = self.window
        arguments = {"input_dtype": node.dtype, "ceil_mode": window.ceil_mode, **window.arguments()}
        if self.kind == "max":
            return PackedPool(MaxPool(window.kernel, **arguments), window)
        if self.input and self.output:
            arguments |= self.input.arguments("input")
            arguments |= {"output_scale": self.output.scale, "output_zero_point": self.output.zero_point}
        return PackedPool(AveragePool(window.kernel, count_include_pad=self.count_include_pad, **arguments), window)


@dataclass(frozen=True, eq=False)
class PackedPool(WindowLayer):
    runs = (MaxPool, AveragePool)

    @classmethod
    def of(cls, layer: Layer) -> Self:
        return cls(layer, Window.of(layer.arguments["kernel"], layer))

    def infer(self, inputs: Sequence[Node]) -> Type:
        (x,) = inputs
        return self.layer.output.dtype, self.window.output_shape(x.shape, x.shape[-1])

    def mixes_rows(self, node: Node, index: int) -> bool:
        return False

    def lower(self, node: Node) -> Task:
        return Task(self.padded_layer().plan(known(node.inputs[0].shape)), node.inputs)

    def describe(self, node: Node) -> Description:
        kernel, steps = self.window.words()
        return Description(" ".join([self.layer.op, kernel, *steps]), self.layer.kernel_name, node.dtype.kind == "f")
