"""Normalizing along the last axis."""

from collections.abc import Sequence
from typing import Literal

from bytemill.binding import machine
from bytemill.binding.names import code
from bytemill.graph.ir.lowering import Listing, Planned, kernel_name, planned
from bytemill.graph.ir.nodes import FLOAT32, Node, Op, Type, check_operand
from bytemill.graph.sizes.dims import product

NormKind = Literal["layer", "rms", "l1", "l2"]


class Normalize(Op):
    """(x[, gain[, bias]]) -> normalized(x) * gain + bias, where gain and bias have one value for each column.

    "layer" subtracts a row's mean and divides by sqrt(variance + epsilon). "rms" does the same without the mean.
    "l1" and "l2" divide by the row's norm, and leave a row of zeros as it is.
    """

    kind: NormKind
    epsilon: float = 0.0

    def infer(self, inputs: Sequence[Node]) -> Type:
        x, *vectors = inputs
        for vector in vectors:
            check_operand("the gain or bias", vector, x.shape[-1:])
        return FLOAT32, x.shape

    def mixes_rows(self, node: Node, index: int) -> bool:
        return index > 0 or node.rank == 1

    def lower(self, node: Node) -> Planned:
        options = {"kind": code(f"norm_{self.kind}"), "rows": product(node.shape[:-1]), "width": node.shape[-1]}
        factors = {"epsilon": self.epsilon, "has_gain": len(node.inputs) > 1, "has_bias": len(node.inputs) > 2}
        return planned("norm", node, options | factors, machine.native_isa(), overwritable=node.inputs[:1])

    def describe(self, node: Node) -> Listing:
        return Listing(f"{self.kind} norm", kernel_name("norm"), in_float=True)
