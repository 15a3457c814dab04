"""Gives attention a window in place of a mask that only hides keys by their distance, as a causal one does.

The mask is then never built, and the hidden keys are never multiplied.
"""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from bytemill.graph.builders import build
from bytemill.graph.builders.folding import is_constant, value_of
from bytemill.graph.ir.nodes import Node
from bytemill.graph.primitives.attention import Attention
from bytemill.graph.primitives.elementwise import Function
from bytemill.graph.primitives.movement import Expand, Reshape
from bytemill.graph.rewrites.attention import SWALLOWS
from bytemill.graph.rewrites.driver import Users
from bytemill.graph.rewrites.matching import function_of, number_of
from bytemill.graph.rewrites.ramps import difference_in
from bytemill.graph.sizes.dims import Size, Sizes, known
from bytemill.graph.sizes.signs import never_negative
from bytemill.tensors import Array

_DEEPEST = 6
_ORDINARY = 1e20  # beside a bias within this, a key whose own is at most SWALLOWS gets no weight


class _Condition(NamedTuple):
    node: Node
    holds: bool


def use_window(node: Node, users: Users) -> Node | None:
    if not isinstance(op := node.op, Attention) or op.views or op.tables or len(node.inputs) < 4:
        return None
    *operands, given = node.inputs
    bias, scores = _unwrapped(given), (operands[0].shape[-2], operands[1].shape[-2])
    rest: Node | None = given
    if is_constant(bias) and bias.shape[-2:] == scores:
        queries, keys = map(np.arange, known(scores))
        op, is_needed = with_window_of(op, value_of(bias), keys - queries[:, None])
        rest = given if is_needed else None
    elif is_constant(bias) and not value_of(bias).any():  # as an exporter's mask is when the caller has none
        rest = None
    elif function_of(bias) == "where":
        op, rest = _with_conditions_of(op, bias, scores) or (op, given)
    if op is node.op and rest is given:
        return None
    if rest:
        rest = build.with_rank(rest, node.rank)
        operands.append(rest if rest.shape[-1] == scores[1] else build.expand(rest, scores[1:]))
    fused = Node(op, operands)
    return fused if fused.shape == node.shape else None


def with_window_of(op: Attention, bias: Array, distances: Array) -> tuple[Attention, bool]:
    """The op with the narrowest window outside which a constant bias hides every key, and whether that bias is still
    needed within it. `distances` has key - query for its last two axes, or for its last axis alone."""
    always_there = np.ones(distances.shape, bool) if distances.ndim == 2 else distances == 0
    each_query_sees = (always_there & (np.abs(bias) < _ORDINARY)).any(-1).all()
    seen = np.broadcast_to(distances, bias.shape)[~(bias <= (SWALLOWS if each_query_sees else -math.inf))]
    if not seen.size:
        return op, True
    low, high = int(seen.min()), int(seen.max())
    op = replace(op, look_back=-low) if low > distances.min() else op
    op = replace(op, look_ahead=high) if high < distances.max() else op
    return op, bool(bias[..., (low <= distances) & (distances <= high)].any())


def _with_conditions_of(op: Attention, bias: Node, scores: Sizes) -> tuple[Attention, Node | None] | None:
    """For a bias that chooses between a number that hides a key and anything else. Also what is left of it."""
    condition, yes, no = bias.inputs
    holds = number_of(no) <= SWALLOWS
    kept, hidden = (yes, number_of(no)) if holds else (no, number_of(yes))
    limits: dict[str, Any] = {}
    others = []
    for part in _parts_of(_Condition(condition, holds)):
        if (limit := _limit_in(part, scores)) and limit[0] not in limits:
            limits.update([limit])
        else:
            others.append(part)
    # A query that sees no key spreads its weight over all of them, unless they are hidden by an infinity.
    sees_itself = scores[0] == scores[1] and all(map(never_negative, limits.values()))
    sees_a_key = sees_itself and not others and _is_ordinary(kept)
    if not limits or not hidden <= (SWALLOWS if sees_a_key else -math.inf):
        return None
    for other in others:
        kept = build.where(other.node, kept, hidden) if other.holds else build.where(other.node, hidden, kept)
    return replace(op, **limits), None if number_of(kept) == 0 else kept


def _unwrapped(x: Node) -> Node:
    """Without the reshapes that only put axes of size 1 in front, and without any broadcasting."""
    while isinstance(x.op, Expand) or (isinstance(x.op, Reshape) and _only_adds_axes(x)):
        x = x.inputs[0]
    return x


def _only_adds_axes(node: Node) -> bool:
    return node.shape == (1,) * (node.rank - node.inputs[0].rank) + node.inputs[0].shape


def _parts_of(whole: _Condition, depth: int = 0) -> list[_Condition]:
    """The conditions that must all hold for this one to."""
    node, holds = _unwrapped(whole.node), whole.holds
    match node:
        case _ if number_of(node) == holds:
            return []
        case Node(Function("and" | "or" as function), pair) if holds == (function == "and"):
            parts = [_Condition(x, holds) for x in pair]
        case Node(Function("xor"), (x, one)) if number_of(one) == 1:
            parts = [_Condition(x, not holds)]
        case Node(Function("less" | "less_equal"), (Node(Function("at_least"), pair), limit)) if holds:  # a magnitude
            parts = [_Condition(Node(node.op, [x, limit]), holds) for x in pair]
        case _:
            parts = []
    if not parts or depth == _DEEPEST:
        return [_Condition(node, holds)]
    return [condition for part in parts for condition in _parts_of(part, depth + 1)]


def _limit_in(condition: _Condition, scores: Sizes) -> tuple[str, Size] | None:
    """The field of Attention that says the same as a comparison of a query's position with a key's."""
    node, sign = condition.node, 1 if condition.holds else -1
    is_comparison = function_of(node) in ("less", "less_equal") and node.shape[-2:] == scores
    if not is_comparison or not (gap := difference_in(node)) or gap.steps[-2:] not in ((-1, 1), (1, -1)):
        return None
    is_strict = (function_of(node) == "less") == condition.holds
    name = "look_ahead" if gap.steps[-1] == sign else "look_back"
    return None if any(gap.steps[:-2]) else (name, gap.start * -sign - int(is_strict))


def _is_ordinary(bias: Node) -> bool:
    return all(abs(number_of(x)) < _ORDINARY for x in (bias.inputs[1:] if function_of(bias) == "where" else [bias]))
