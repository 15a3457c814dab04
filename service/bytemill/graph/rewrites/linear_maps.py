"""Reorders float32 layers that are linear, so that they multiply less. The result changes only in its rounding.

A segmenter's or detector's head enlarges several feature maps, joins them, and mixes their channels with a 1x1
convolution. Mixing and enlarging commute, so each map can be mixed while it is still small.
"""

from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate

import numpy as np

from bytemill.binding.packed import Weights
from bytemill.binding.pools import Average
from bytemill.binding.product_forms import UNCLAMPED
from bytemill.binding.products import multiply
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import constant, is_constant, value_of
from bytemill.graph.ir.nodes import Node
from bytemill.graph.primitives.elementwise import Cast, Function
from bytemill.graph.primitives.indexing import Gather
from bytemill.graph.primitives.movement import Concat, Reshape
from bytemill.graph.primitives.pooling import Pool
from bytemill.graph.primitives.product import MOST_FOLDS, Product
from bytemill.graph.primitives.resize import CROP, Resize
from bytemill.graph.rewrites.clamps import with_epilogue
from bytemill.graph.rewrites.driver import Users
from bytemill.graph.rewrites.matching import function_of
from bytemill.graph.rewrites.resizing import enlarges
from bytemill.tensors import Array

# Enlarging and adding an output takes about as long as multiplying this many inputs for it.
_LEAST_CHANNELS = 32
_MOST_MERGING_PRODUCTS = 2**30  # bounds the time that merging two layers adds to a load


def mix_before_enlarging(node: Node, users: Users) -> Node | None:
    conv = _pointwise(node)
    if not conv or users[x := node.inputs[0]] > 1:
        return None
    parts = x.inputs if isinstance(x.op, Concat) and x.op.axis == x.rank - 1 else (x,)
    widths = [width for part in parts if isinstance(width := part.shape[-1], int)]
    early = [_is_enlarged(part, users) for part in parts]
    if len(widths) < len(parts) or not any(early):
        return None
    blocks = np.split(conv.weights.values, list(accumulate(widths))[:-1], axis=1)
    rest = [index for index, is_early in enumerate(early) if not is_early]
    terms, bias = list(node.inputs[1:]), None if rest else conv.bias
    for index in np.flatnonzero(early):
        mixed = Node(Product(Weights(blocks[index]), bias, window=conv.window), parts[index].inputs, node.name)
        terms.append(Node(parts[index].op, [mixed], parts[index].name))
        bias = None
    total = reduce(partial(build.apply, "add"), terms)
    if not rest:
        return with_epilogue(total, (), conv.epilogue.clamp)
    joined = parts[rest[0]] if len(rest) == 1 else Node(x.op, [parts[index] for index in rest], x.name)
    weights = Weights(np.concatenate([blocks[index] for index in rest], axis=1))
    return Node(replace(conv, weights=weights).then(addend="after_bias"), [joined, total], node.name)


def pool_before_mixing(node: Node, users: Users) -> Node | None:
    """An average that shrinks the image, as between DenseNet's blocks, leaves the layer fewer pixels to multiply."""
    match node:
        case Node(Pool(window, Average()) as pool, (Node(_, (x,)) as y,)) if users[y] == 1:
            conv, shrinks = _pointwise(y), max(window.strides) > 1
            # Padding that counts in the average would dilute the bias.
            if conv and conv.epilogue.clamp == UNCLAMPED and shrinks and all(pad == 0 for pad in window.pads):
                return Node(conv, [Node(pool, [x], node.name)], y.name)
    return None


def merge_layers(node: Node, users: Users) -> Node | None:
    """Two products in a row are one, if that has fewer weights. Low-rank pairs stay as they are."""
    second, y = _pointwise(node), node.inputs[0]
    if isinstance(y.op, Reshape) and users[y] == 1 and y.inputs[0].shape[-1:] == y.shape[-1:]:
        y = y.inputs[0]
    first = _pointwise(y)
    if not second or not first or users[y] > 1 or len(y.inputs) > 1 or first.epilogue.clamp != UNCLAMPED:
        return None
    if first.folds >= MOST_FOLDS:
        return None
    outer, inner = _matrix(second), _matrix(first)
    (outputs, between), depth = outer.shape, inner.shape[1]
    if outputs * depth > outer.size + inner.size or outputs * between * depth > _MOST_MERGING_PRODUCTS:
        return None
    weights = multiply(inner.T, outer, None).T.reshape(outputs, depth, *second.window.kernel)
    bias = second.bias
    if first.bias:
        bias = Weights(multiply(first.bias.real()[None], outer, bias.real() if bias else None)[0])
    if not np.isfinite(weights).all():
        return None
    x = build.reshape(y.inputs[0], (*node.shape[:-1], depth))
    merged = replace(second, weights=Weights(weights), bias=bias, folds=first.folds + 1)
    return Node(merged, [x, *node.inputs[1:]], node.name)


def look_up_one_hot(node: Node, users: Users) -> Node | None:
    """A product with one-hot rows picks rows of its weights. JAX and Keras write an embedding that way."""
    conv = _pointwise(node)
    indices = conv and _hot_indices(node.inputs[0])
    if not conv or not indices or not np.isfinite(conv.weights.values).all():
        return None
    rows = _matrix(conv).T
    # An index that matches no position gives a row of zeros, which is the table's last.
    table = np.concatenate([rows, np.zeros_like(rows[:1])]) + (conv.bias.real() if conv.bias else np.float32(0))
    within = build.apply("at_most", build.apply("at_least", indices, -1), len(rows))
    picked = Node(Gather(0), [constant(table), build.reshape(within, node.shape[:-1])], node.name)
    return with_epilogue(picked, node.inputs[1:], conv.epilogue.clamp)


def _pointwise(node: Node) -> Product | None:
    conv = node.op
    return conv if isinstance(conv, Product) and conv.is_float32_matrix else None


def _matrix(conv: Product) -> Array:
    return conv.weights.values.reshape(conv.weights.values.shape[:2])


def _is_enlarged(x: Node, users: Users) -> bool:
    resize, channels = x.op, x.shape[-1]
    if not isinstance(resize, Resize) or resize.coordinates == CROP or resize.input or users[x] > 1:
        return False
    grows = all(each.axis < x.rank - 1 and enlarges(each, x.inputs[0].shape[each.axis]) for each in resize.scalings)
    return grows and isinstance(channels, int) and channels >= _LEAST_CHANNELS


def _hot_indices(x: Node) -> Node | None:
    """The integers that x compares with 0, 1, 2 and so on along its last axis, to give 1 at the match and else 0."""
    match x:
        case Node(Cast(), (matches,)):
            pass
        case Node(Function("where"), (matches, on, off)) if (build.scalar_of(on), build.scalar_of(off)) == (1, 0):
            pass
        case _:
            return None
    if function_of(matches) != "equal" or matches.shape != x.shape:
        return None
    indices, positions = sorted(matches.inputs, key=is_constant)
    if indices.dtype not in (np.int32, np.int64) or indices.shape != (*x.shape[:-1], 1) or not is_constant(positions):
        return None
    values = value_of(positions)
    return indices if values.shape[-1:] == x.shape[-1:] and (values == np.arange(values.shape[-1])).all() else None
