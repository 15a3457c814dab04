"""A model's steps in words, for `bytemill inspect`."""

from collections.abc import Mapping
from typing import NamedTuple

from bytemill.graph.ir.lowering import Listing
from bytemill.graph.ir.nodes import Node
from bytemill.graph.primitives.loops import every_node
from bytemill.graph.sizes.dims import show
from bytemill.runtime.model import Model
from bytemill.tensors import Array


class StepReport(NamedTuple):
    """`operations` counts the multiplies and adds of a layer with weights, once shapes are known."""

    name: str
    action: str
    result: str
    kernel: str
    packed_bytes: int = 0
    operations: int = 0
    in_float: bool = False


def report_steps(model: Model, feeds: Mapping[str, Array] | None = None) -> list[StepReport]:
    """The steps for these `feeds`, or without them for any request."""
    nodes = every_node(model.graph) if feeds is None else model.steps(feeds)
    return [_report(node, listing) for node in nodes if (listing := node.op.describe(node))]


def _report(node: Node, listing: Listing) -> StepReport:
    action, kernel, in_float, operations = listing
    result = f"{node.dtype} {show(node.shape)}"
    return StepReport(node.name, action, result, kernel, node.op.weight_bytes, operations, in_float)
