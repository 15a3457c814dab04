"""Recognizes the Gelu, LayerNorm, RMSNorm and Softmax that exporters spell out in arithmetic.

A search starts at the one unusual function in each: an erf, a tanh or a square root. The next few nodes after it are
expanded to polynomials, and one that has the right terms is replaced.
"""

import math
from collections.abc import Callable
from functools import partial

import numpy as np

from bytemill.graph.builders import build
from bytemill.graph.builders.folding import constant
from bytemill.graph.ir.nodes import FLOAT32, Graph, Node
from bytemill.graph.primitives.along_axes import Reduce, Softmax
from bytemill.graph.primitives.elementwise import Function
from bytemill.graph.primitives.movement import Expand, Reshape
from bytemill.graph.primitives.normalization import Normalize, NormKind
from bytemill.graph.rewrites.driver import Users, rewrite
from bytemill.graph.rewrites.matching import SQUARE_ROOTS, function_of, with_vector
from bytemill.graph.rewrites.polynomials import (
    Expansion,
    Monomial,
    has_form,
    is_arithmetic,
    is_variance,
    operands_behind,
    symbol,
)

Matcher = Callable[[Node], Node | None]

_FARTHEST = 7  # nodes from the start of a search to the end of its pattern
_ROUNDING = 3e-4  # of a constant that was stored in float16
_WIDEST_FROM_ONE_NUMBER = 2**11  # a gain or bias is repeated for each column, which the load's budget has not counted
_SLOPE = math.sqrt(2 / math.pi)
# By the function at its heart: which Gelu it is, and that function's argument.
_GELUS: dict[str, tuple[str, dict[Monomial, float]]] = {
    "erf": ("gelu", {("x",): math.sqrt(0.5)}),
    "tanh": ("gelu_tanh", {("x",): _SLOPE, ("x",) * 3: 0.044715 * _SLOPE}),
}


def recognize_spelled_out(graph: Graph) -> Graph:
    searches: dict[Node, tuple[Matcher, int]] = {}  # those under way, with how far each has come

    def search(node: Node, users: Users) -> Node | None:
        if node.dtype == FLOAT32 and (matcher := _search_from(node)):
            searches[node] = matcher, 0
        reaching = [searches[x] for x in node.inputs if x in searches]
        if not reaching or not is_arithmetic(node):
            return None
        matcher, distance = min(reaching, key=lambda search: search[1])
        if distance < _FARTHEST:
            searches[node] = matcher, distance + 1
        return matcher(node)

    return rewrite(graph, search, _recognize_softmax)


def _search_from(node: Node) -> Matcher | None:
    if (function := function_of(node)) in _GELUS:
        return _gelu_around(node, function)
    return norm_around(node) if function in SQUARE_ROOTS else None


def _gelu_around(heart: Node, function: str) -> Matcher | None:
    """Both functions are odd, and JAX negates the argument to call erfc."""
    name, argument = _GELUS[function]
    readings = []
    for x in operands_behind(heart.inputs[0]):
        expansion = Expansion(x)
        for sign in (1, -1):
            wanted = {term: sign * value for term, value in argument.items()}
            if has_form(expansion.of(heart.inputs[0]), wanted, _ROUNDING):
                expansion.symbols[heart] = symbol("heart")
                readings.append((expansion, sign))
    return partial(_gelu, name, readings) if readings else None


def _gelu(name: str, readings: list[tuple[Expansion, int]], node: Node) -> Node | None:
    for expansion, sign in readings:
        fits = has_form(expansion.of(node), {("x",): 0.5, ("heart", "x"): 0.5 * sign}, 1e-6)
        if fits and node.shape == expansion.x.shape:
            return build.apply(name, expansion.x)
    return None


def norm_around(root: Node) -> Matcher | None:
    """A LayerNorm is also the RMSNorm of its centred input, so that reading comes second."""
    total = next((node for node in operands_behind(root.inputs[0]) if isinstance(node.op, Reduce)), None)
    if not total or not isinstance(total.op, Reduce):
        return None
    squares = total.inputs[0]
    expansions = [Expansion(x, total.op.axes[0]) for x in operands_behind(squares) if x.shape == squares.shape]
    kinds: tuple[NormKind, ...] = ("layer", "rms")
    for kind in kinds:
        for expansion in expansions:
            terms = dict(expansion.of(root.inputs[0]) or {})
            epsilon = terms.pop((), np.zeros(()))
            if not (is_variance(terms) if kind == "layer" else terms.keys() == {("mean of x x",)}):
                continue
            factor = terms["mean of x x",]
            if not epsilon.ndim and not factor.ndim and factor > 0 and epsilon >= 0:
                expansion.symbols[root] = {("root",): np.sqrt(factor)}
                return partial(_norm, expansion, Normalize(kind, float(epsilon / factor)))
    return None


def _norm(expansion: Expansion, op: Normalize, node: Node) -> Node | None:
    x, terms = expansion.x, dict(expansion.of(node) or {})
    gain, bias = terms.pop(("1/root", "x"), None), terms.pop((), None)
    if gain is None or node.shape != x.shape or expansion.axis is None:
        return None
    if op.kind == "layer" and not np.allclose(terms.pop(("1/root", "mean of x"), 0), -gain, rtol=1e-6, atol=0):
        return None
    if terms:
        return None
    y = build.along_last_axis(op, x, expansion.axis)
    y = y if np.all(gain == 1) else build.apply("mul", y, constant(gain, FLOAT32))
    return y if bias is None else build.apply("add", y, constant(bias, FLOAT32))


def fuse_gain_and_bias(node: Node, users: Users) -> Node | None:
    """The kernel multiplies and then adds, so the bits do not change."""
    match with_vector(node, "mul", "add"):
        case function, Node(Normalize() as op, (x, *vectors)) as y, values if users[y] == 1:
            is_one_number = not values.strides[0]
            if len(vectors) > (function == "add") or (is_one_number and len(values) > _WIDEST_FROM_ONE_NUMBER):
                return None
            if function == "add" and not vectors:
                vectors = [constant(np.ones(len(values)), FLOAT32)]
            return Node(op, [x, *vectors, constant(values)], y.name)
    return None


def without_highest(node: Node, axis: int) -> Node:
    """x, if the node is x less its maximum along `axis`, which a softmax does not feel. Otherwise the node."""
    match node:
        case Node(Function("sub"), (x, highest)) if _reduces(highest, "max", x, axis):
            return x
    return node


def _reduces(node: Node, kind: str, x: Node, axis: int) -> bool:
    match node:
        case Node(Expand(), (inner,)) if node.shape == x.shape:
            node = inner
    shape = node.shape
    for _ in range(4):  # JAX drops the axis, applies the initial value of a maximum, and puts the axis back
        match node:
            case Node(Reduce(found, axes), (source,)):
                return (found, axes, source, node.shape) == (kind, (axis,), x, shape)
            case Node(Function("at_least"), (inner, low)) if build.scalar_of(low) == -math.inf:
                node = inner
            case Node(Reshape(), (inner,)):
                node = inner
    return False


def _recognize_softmax(node: Node, users: Users) -> Node | None:
    match node:
        case Node(Function("div"), (Node(Function("exp"), (shifted,)) as powers, total)) if node.dtype == FLOAT32:
            for axis in range(powers.rank):
                if _reduces(total, "sum", powers, axis) and (x := without_highest(shifted, axis)) is not shifted:
                    return build.along_last_axis(Softmax(), x, axis)
    return None
