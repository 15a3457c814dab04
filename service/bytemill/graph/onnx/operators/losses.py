"""The losses, which a model that scores given labels ends in."""

from bytemill.errors import InvalidArgument
from bytemill.graph.builders import build
from bytemill.graph.builders.build_reductions import reduce
from bytemill.graph.builders.folding import constant, make
from bytemill.graph.ir.nodes import INT64, Node
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator
from bytemill.graph.onnx.operators.softmax import log_softmax_along
from bytemill.graph.primitives.indexing import Gather, GatherElements
from bytemill.graph.sizes.dims import show


def _loss(node: OnnxNode, log_probabilities: Node) -> Node:
    x, labels = log_probabilities, build.cast(node.input(1), INT64)
    if labels.rank != x.rank - 1 or not labels.rank:
        raise InvalidArgument(f"the labels are {show(labels.shape)}; they must be {show(x.shape)} without its axis 1")
    shape = x.shape[:1] + x.shape[2:]
    labels, ignored = build.reshape(labels, shape), constant(False)
    if "ignore_index" in node.attributes:
        ignored = build.apply("equal", labels, node.attribute("ignore_index", 0))
    labels = build.where(ignored, 0, labels)
    picked = build.reshape(make(GatherElements(1), x, build.reshape(labels, (shape[0], 1, *shape[1:]))), shape)
    weights = (
        make(Gather(0), given, labels) if (given := node.optional(2)) else build.expand(constant(1, x.dtype), shape)
    )
    losses = build.where(ignored, 0, build.apply("mul", build.apply("mul", picked, -1), weights))
    if (reduction := node.choice("reduction", ("mean", "sum", "none"))) == "none":
        return losses
    total, count = (
        build.reshape(reduce("sum", y, range(y.rank)), ()) for y in (losses, build.where(ignored, 0, weights))
    )
    return total if reduction == "sum" else build.apply("div", total, count)


@operator("NegativeLogLikelihoodLoss")
def negative_log_likelihood(node: OnnxNode) -> Node:
    return _loss(node, node.input())


@operator("SoftmaxCrossEntropyLoss")
def softmax_cross_entropy(node: OnnxNode) -> list[Node]:
    if node.input().rank < 2:
        raise InvalidArgument("the scores must have a batch and a class axis")
    log_probabilities = log_softmax_along(node.input(), 1)
    return [_loss(node, log_probabilities), log_probabilities]
