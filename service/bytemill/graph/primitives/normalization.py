"""Normalizing along the last axis."""

from collections.abc import Sequence
from typing import Literal

from bytemill.graph.ir.lowering import Listing, Planned, kernel_name, planned
from bytemill.graph.ir.nodes import FLOAT32, AlongLastAxis, Node, Type, check_operand
from bytemill.graph.sizes.dims import product

NormKind = Literal["layer", "rms", "l1", "l2"]


class Normalize(AlongLastAxis):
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

    def lower(self, node: Node) -> Planned:
        sizes = {"rows": product(node.shape[:-1]), "width": node.shape[-1]}
        factors = {"has_gain": len(node.inputs) > 1, "has_bias": len(node.inputs) > 2}
        return planned("norm", node, self.attributes() | sizes | factors, overwritable=node.inputs[:1])

    def describe(self, node: Node) -> Listing:
        return Listing(f"{self.kind} norm", kernel_name("norm"), in_float=True)
