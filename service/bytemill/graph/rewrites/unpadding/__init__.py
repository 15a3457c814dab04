"""Turns a graph for one text into a graph for any number of texts that lie end to end, without padding.

An export is given one text with a mask of ones, which is all that an unknown graph is sure to get right. This pass
proves, node by node, that each treats every token alone, or that it crosses tokens in a way that offsets can keep
within a text: attention, pooling or a running count. So each text gets the bits that it would get alone.
"""

from bytemill.errors import Error
from bytemill.graph.ir.nodes import Graph
from bytemill.graph.rewrites.unpadding.many_texts import ManyTexts


def unpad(graph: Graph) -> Graph:
    """Without a proof, the graph stays one for one text, and a remark says why."""
    try:
        return ManyTexts(graph, graph.one_text_limit).graph() if graph.one_text_limit else graph
    except Error as error:
        return graph.with_remarks(f"texts run one at a time, because of {error}")
