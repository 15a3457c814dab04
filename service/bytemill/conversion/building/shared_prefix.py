"""Lets a causal model's texts share the tokens that they start with. inputs/prefix.py decides which they do."""

import numpy as np

from bytemill.conversion.building.builder import Builder
from bytemill.conversion.building.onnx_file import Declared
from bytemill.inputs.prefix import PAST, PREFIX, PREFIX_ROWS, SHARED


def share_prefix(graph: Builder) -> tuple[Declared, Declared]:
    """Give each attention the prefix's keys and values: those of earlier runs, and those that this run adds.

    Gives the inputs and the outputs that this adds to a finished graph.
    """

    def columns(x: str, start: int, end: int) -> str:
        bounds = (graph.constant(f"index_{number}", np.array([number], np.int64)) for number in (start, end, 1))
        return graph.node("Slice", x, *bounds, name=f"{x}/{start}:{end}")

    nodes, graph.nodes, parts, total = graph.nodes, [], [], 0
    for node in nodes:
        if node.op == "attention":
            qkv, _, _, rotary = node.inputs
            size = graph.constants[rotary].shape[1]
            first, width = node.attributes["heads"] * size, 2 * node.attributes["key_heads"] * size
            added = columns(graph.node("Gather", qkv, PREFIX_ROWS, name=f"{qkv}/prefix"), first, first + width)
            parts.append(graph.node("Concat", columns(PAST, total, total + width), added, name=f"{qkv}/keys", axis=0))
            node, total = node._replace(inputs=[*node.inputs, "", parts[-1], SHARED]), total + width
        graph.nodes.append(node)
    graph.node("Concat", *parts, name=PREFIX, axis=1)
    inputs: Declared = {
        PAST: (np.float32, ["past_tokens", total]),
        PREFIX_ROWS: (np.int64, ["added_tokens"]),
        SHARED: (np.int64, ["texts"]),
    }
    return inputs, {PREFIX: (np.float32, ["prefix_tokens", total])}
