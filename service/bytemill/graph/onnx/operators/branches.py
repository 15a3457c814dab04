"""If. With a constant condition it is just the branch that is taken, and the other is never read."""

from collections.abc import Sequence

from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.ir.nodes import BOOL, Node
from bytemill.graph.onnx.operators.onnx_node import Branch, OnnxNode, operator


@operator("If")
def branch(node: OnnxNode) -> Sequence[Node]:
    if node.input().dtype != BOOL:
        raise InvalidArgument(f"the condition is {node.input().dtype}; it must be bool")

    def results_of(name: str) -> Sequence[Node]:
        graph = node.attributes.get(name)
        results = graph.translate() if isinstance(graph, Branch) else []
        if len(results) < node.output_count:
            raise UnsupportedModel(f"it names {node.output_count} outputs, and its {name} has {len(results)}")
        return results[: node.output_count]

    condition = node.number("the condition", 0)
    return node.decisions.either(condition, lambda: results_of("then_branch"), lambda: results_of("else_branch"))
