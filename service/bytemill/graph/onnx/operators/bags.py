"""PyTorch's EmbeddingBag, as `bag_loops` finds it in a file: a gather, and a reduction of each bag of its rows.

`rewrites/bags.py` then makes one step of the two.
"""

import math
from collections.abc import Callable, Mapping
from typing import get_args

import numpy as np

from bytemill.binding.bags import BagMode
from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.builders import build
from bytemill.graph.builders.build_reductions import reduce
from bytemill.graph.builders.folding import is_constant, is_known, make, sizes_of, value_of
from bytemill.graph.ir.nodes import FLOAT32, INT64, Node
from bytemill.graph.onnx import bag_loops
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator
from bytemill.graph.primitives.elementwise import Cast, Dequantize, Function
from bytemill.graph.primitives.indexing import Gather, Iota
from bytemill.graph.primitives.movement import Concat, Expand, Reshape, Slice
from bytemill.graph.primitives.pooling import SequencePool
from bytemill.graph.sizes.dims import Size, Sizes, may_equal, show

Pooling = Callable[[str, Node], Node]


@operator(bag_loops.OP_TYPE, domain=bag_loops.DOMAIN)
def embedding_bag(node: OnnxNode) -> Node:
    given = {role: node.input(index) for index, role in enumerate(node.attribute("roles", [""]))}
    mode, offsets = node.choice("mode", get_args(BagMode)), build.cast(given["offsets"], INT64)
    rows, weights = _rows_and_weights(given)
    if rows.dtype != FLOAT32:
        raise UnsupportedModel(f"its table is {rows.dtype}; it must be float32 or float16")
    if rows.rank != 2 or offsets.rank != 1:
        raise InvalidArgument(
            f"its rows are {show(rows.shape)} and offsets {show(offsets.shape)}; they need 2 axes and 1"
        )
    if not _visits_every_bag(given, rows.shape[0]):
        raise UnsupportedModel("its loop does not visit each bag once, as an EmbeddingBag's does")

    # Bags of one length keep the batch on axis 0 throughout, which lets the server merge requests.
    shape = _equal_bags(offsets, rows.shape[0])

    def laid_out(x: Node) -> Node:
        return _regrouped(x, shape) if shape else x

    def pool(mode: str, x: Node) -> Node:
        if not shape:
            return make(SequencePool(mode), x, offsets)
        return build.reshape(
            reduce("sum" if mode == "sum" else "max" if mode == "max" else "mean", x, [1]), x.shape[::2]
        )

    rows, weights = laid_out(rows), weights and laid_out(weights)
    if "padding" in given:
        indices = build.cast(laid_out(given["padded"]), INT64)
        return _without_padding(mode, pool, rows, weights, _is_kept(indices, given))
    return pool(mode, build.apply("mul", rows, weights) if weights else rows)


def _rows_and_weights(given: Mapping[str, Node]) -> tuple[Node, Node | None]:
    """The weights are a column. One exporter always multiplies, by ones if the model gives none."""
    if "table" in given:
        weights = given.get("weights")
        column = weights and build.reshape(weights, (*weights.shape, 1))
        return make(Gather(0), given["table"], given["indices"]), column
    match given["rows"]:
        case Node(Function("mul"), (rows, weights)) if weights.shape[1:] == (1,) and rows.rank == 2:
            filler = weights
            while isinstance(filler.op, Reshape | Expand):
                filler = filler.inputs[0]
            return rows, None if is_constant(filler) and (value_of(filler) == 1).all() else weights
    return given["rows"], None


def _sizes(x: Node) -> list[Size] | None:
    return list(sizes_of(x).flat) if is_known(x) else None


def _visits_every_bag(given: Mapping[str, Node], length: Size) -> bool:
    """What the pattern could not show, because it depends on shapes."""
    offsets, ends = given["offsets"], given.get("ends")
    bags = ends.shape[0] if ends else offsets.shape[0] - 1
    match ends:
        case None:
            pass
        case Node(Slice(((1, int(stop), 1),)), (whole,)) if whole is offsets and stop >= 2**31 - 1:
            pass
        case _ if not (bounds := _sizes(offsets)) or bounds[1:] != _sizes(ends):
            return False
    wanted = {"count": bags, "last": bags - 1, "length": length}
    found = {role: _sizes(given[role]) or [] for role in wanted if role in given}
    same = all(len(sizes) == 1 and may_equal(sizes[0], wanted[role]) for role, sizes in found.items())
    counted = given["counted"].shape[0] if "counted" in given else length
    return same and found["count"] == [bags] and may_equal(counted, length)


def _equal_bags(offsets: Node, total: Size) -> Sizes | None:
    """The number of bags and their length, if the offsets are evenly spaced, as they are for 2-D indices."""
    shape: tuple[Size, Size]
    match offsets:
        case Node(Concat(), (Node(Iota(count)), end)) if _sizes(end) == [count]:
            shape = count, 1
        case Node(Concat(), (Node(Function("mul"), (Node(Iota(count)), step)), end)) if length := _sizes(step):
            shape = count, length[0]
            if len(length) > 1 or _sizes(end) != [count * length[0]]:
                return None
        case _ if is_constant(offsets) and len(bounds := value_of(offsets)) > 1 and bounds[1] > 0:
            shape = len(bounds) - 1, int(bounds[1])
            if not np.array_equal(bounds, np.arange(len(bounds)) * bounds[1]):
                return None
        case _:
            return None
    return shape if may_equal(shape[0] * shape[1], total) else None


def _regrouped(x: Node, shape: Sizes) -> Node:
    """`x` with its first axis split into `shape`. Where x was looked up, it is the indices that are reshaped."""
    match x:
        case Node(Gather(0), (table, indices)) if indices.rank == 1:
            return make(x.op, table, build.reshape(indices, shape))
        case Node(Dequantize() | Cast(), (Node(Gather()) as looked_up, *others)) if not any(y.rank for y in others):
            return make(x.op, _regrouped(looked_up, shape), *others)
    return build.reshape(x, (*shape, *x.shape[1:]))


def _is_kept(indices: Node, given: Mapping[str, Node]) -> Node:
    """A column that is true where an index is not the padding's."""
    wrap, padding = (x and build.cast(x, INT64) for x in (given.get("wrap"), given["padding"]))
    if wrap:
        indices = build.where(build.apply("less", indices, 0), build.apply("add", indices, wrap), indices)
    assert padding
    kept = build.apply("xor", build.apply("equal", indices, padding), True)
    return build.reshape(kept, (*kept.shape, 1))


def _without_padding(mode: str, pool: Pooling, rows: Node, weights: Node | None, kept: Node) -> Node:
    ones = build.cast(kept, FLOAT32)
    counts = pool("sum", ones)
    if mode == "max":
        highest = pool("max", build.where(kept, build.apply("mul", rows, weights) if weights else rows, -math.inf))
        return build.where(build.apply("equal", counts, 0), 0, highest)
    total = pool("sum", build.apply("mul", rows, build.where(kept, weights, 0) if weights else ones))
    return total if mode == "sum" else build.apply("div", total, build.apply("at_least", counts, 1))
