"""Recognizes attention: a product, any scaling and masking of its scores, a softmax, and a second product."""

import math
from typing import NamedTuple

from bytemill.graph.builders import build
from bytemill.graph.ir.nodes import FLOAT32, Node
from bytemill.graph.primitives.along_axes import Softmax
from bytemill.graph.primitives.attention import Attention
from bytemill.graph.primitives.elementwise import Function
from bytemill.graph.primitives.movement import Expand, Reshape, Transpose
from bytemill.graph.primitives.on_matrices import MatMul
from bytemill.graph.rewrites.driver import Users
from bytemill.graph.rewrites.matching import number_of, with_number
from bytemill.graph.rewrites.spelled_out import without_highest
from bytemill.graph.sizes.dims import Sizes

_DEEPEST = 8
# Adding so low a number to a score gives that number, as replacing the score by it does.
SWALLOWS = -1e30


class _Scores(NamedTuple):
    """scale * queries @ keys + bias. Where the bias is +infinity, the score is `fill`, if there is one."""

    queries: Node
    keys: Node
    scale: float = 1.0
    bias: Node | None = None
    fill: float | None = None

    def scaled(self, factor: float) -> "_Scores":
        bias = self.bias and build.apply("mul", self.bias, factor)
        return self._replace(scale=self.scale * factor, bias=bias, fill=self.fill and self.fill * factor)

    def shifted(self, term: Node) -> "_Scores":
        return self._replace(bias=build.apply("add", self.bias, term) if self.bias else term)

    def filled(self, kept: Node, fill: float) -> "_Scores":
        """With `fill` in place of each score that is not `kept`."""
        if fill <= SWALLOWS:
            return self._replace(bias=build.where(kept, self.bias or 0, fill))
        # A score of infinity makes NaN of its row, as NaN does.
        bias = self.bias and build.where(build.apply("equal", self.bias, math.inf), math.nan, self.bias)
        return self._replace(bias=build.where(kept, bias or 0, math.inf), fill=fill)

    def regrouped(self, before: Sizes, after: Sizes) -> "_Scores":
        """After a reshape of the leading axes. The nodes are not folded, since they will become views."""
        queries, keys = (Node(Reshape(after[:-2] + x.shape[-2:]), [x]) for x in (self.queries, self.keys))
        bias = self.bias and Node(Expand((*before[:-2], 1, 1)), [build.with_rank(self.bias, len(before))])
        bias = bias and Node(Reshape(after[:-2] + bias.shape[-2:]), [bias])
        return self._replace(queries=queries, keys=keys, bias=bias)


def fuse_attention(node: Node, users: Users) -> Node | None:
    if not isinstance(node.op, MatMul) or node.dtype != FLOAT32:
        return None
    weights, values = node.inputs
    softmax, zero_for_nan, regrouped = softmax_behind(weights, users)
    if not softmax or not (scores := scores_behind(softmax, users)):
        return None
    if regrouped:
        scores = scores.regrouped(softmax.shape, weights.shape)
    (queries, query_scale), (keys, key_scale) = _unscaled(scores.queries), _unscaled(scores.keys)
    operands = [queries, build.swap_last_axes(keys), values]
    if scores.bias:
        bias = build.with_rank(scores.bias, node.rank)
        is_by_key = bias.shape[-1] == softmax.shape[-1]
        operands.append(bias if is_by_key else build.expand(bias, softmax.shape[-1:]))
    op = Attention(scale=scores.scale * query_scale * key_scale, zero_for_nan=zero_for_nan, fill=scores.fill)
    return build.reshape(Node(op, operands, softmax.name), node.shape)


def scores_behind(softmax: Node, users: Users) -> _Scores | None:
    given = without_highest(softmax.inputs[0], softmax.rank - 1)
    return scores_of(given, users, 0) if users[given] == 1 + (given is not softmax.inputs[0]) else None


def _keeps_size(operand: Node, node: Node) -> bool:
    """False if the operand is certainly broadcast."""
    pairs = zip(operand.shape, node.shape, strict=False)
    return operand.rank == node.rank and all(size != 1 or wanted == 1 for size, wanted in pairs)


def _regroups(node: Node) -> bool:
    return isinstance(node.op, Reshape) and node.rank > 1 and node.shape[-2:] == node.inputs[0].shape[-2:]


def softmax_behind(node: Node, users: Users) -> tuple[Node | None, bool, bool]:
    """Also whether its NaNs become zeros, which is how PyTorch treats a query that sees no key, and whether its
    leading axes are reshaped."""
    readers, zero_for_nan, regrouped = 1, False, False
    for _ in range(_DEEPEST):
        if users[node] > readers:
            break
        readers = 1
        match node:
            case Node(Softmax(logarithm=False)):
                return node, zero_for_nan, regrouped
            case Node(Function("where"), (Node(Function("is_nan"), (tested,)), zero, x)):
                if tested is not x or build.scalar_of(zero) != 0:
                    break
                node, readers, zero_for_nan = x, 2, True
            case Node(Expand(), (x,)) if _keeps_size(x, node) and not regrouped:
                node = x
            case Node(Reshape(), (x,)) if _regroups(node):
                node, regrouped = x, True
            case _:
                x, factor = _scaling(node)
                if x is node or factor != 1:
                    break
                node = x
    return None, False, False


def _scaling(node: Node) -> tuple[Node, float]:
    """The node as a tensor times a number, which is the node itself times 1 if there is no other way."""
    match with_number(node, "mul", "div"):
        case function, x, factor if 1e-9 < factor < 1e9:
            return x, factor if function == "mul" else 1 / factor
    return node, 1.0


def _unscaled(node: Node, depth: int = 0) -> tuple[Node, float]:
    x, factor = _scaling(node)
    if x is node and depth < _DEEPEST and isinstance(node.op, Reshape | Transpose | Expand):
        x, factor = _unscaled(node.inputs[0], depth + 1)
        return node if x is node.inputs[0] else Node(node.op, [x], node.name), factor
    return x, factor


def scores_of(node: Node, users: Users, depth: int) -> _Scores | None:
    def behind(x: Node, keeps_fill: bool = False) -> _Scores | None:
        fits = depth < _DEEPEST and users[x] == 1 and (isinstance(node.op, Reshape) or _keeps_size(x, node))
        scores = scores_of(x, users, depth + 1) if fits else None
        return scores if scores and (keeps_fill or scores.fill is None) else None

    match node:
        case Node(MatMul(), (queries, keys)) if node.dtype == FLOAT32:
            return _Scores(queries, keys)
        case Node(Reshape(), (x,)) if _regroups(node) and (scores := behind(x, keeps_fill=True)):
            return scores.regrouped(x.shape, node.shape)
        case Node(Function("add"), (a, b)):
            return next((scores.shifted(term) for x, term in ((a, b), (b, a)) if (scores := behind(x))), None)
        case Node(Function("sub"), (x, term)) if scores := behind(x):
            return scores.shifted(build.apply("mul", term, -1))
        case Node(Function("where"), (condition, yes, no)):
            for x, other in ((yes, no), (no, yes)):
                if (fill := number_of(other)) < math.inf and (scores := behind(x)):
                    return scores.filled(condition if x is yes else build.apply("xor", condition, True), fill)
        case Node(Function("at_least"), (x, low)) if number_of(low) <= SWALLOWS and (scores := behind(x)):
            return scores._replace(bias=scores.bias and build.apply("at_least", scores.bias, number_of(low)))
    x, factor = _scaling(node)
    if x is not node and (scores := behind(x, keeps_fill=True)):
        return scores.scaled(factor)
    return None
