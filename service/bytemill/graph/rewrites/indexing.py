"""Runs PyTorch's `x[:, rows, columns]` on the axes where they lie.

Its exporter moves the indexed axes to the front, for GatherND, and back again. That costs two copies, and takes the
batch off axis 0, so that requests could not be merged.
"""

import math

import numpy as np

from bytemill.graph.builders import build
from bytemill.graph.builders.folding import constant, is_constant, value_of
from bytemill.graph.ir.nodes import INT64, Node
from bytemill.graph.primitives.indexing import Gather, GatherSlices
from bytemill.graph.primitives.movement import Transpose
from bytemill.graph.rewrites.driver import Users


def gather_in_place(node: Node, users: Users) -> Node | None:
    match node:
        case Node(GatherSlices(0), (Node(Transpose(order), (x,)), indices)) if is_constant(indices):
            coordinates = value_of(indices)
        case _:
            return None
    first, end = order[0], order[0] + coordinates.shape[-1]
    sizes = tuple(size for size in x.shape[first:end] if isinstance(size, int))
    if order != (*range(first, end), *range(first), *range(end, x.rank)) or len(sizes) < max(end - first, 1):
        return None
    if not ((coordinates >= np.negative(sizes)) & (coordinates < sizes)).all():
        return None  # the gather refuses these itself
    places = constant(np.ravel_multi_index(tuple(np.moveaxis(coordinates, -1, 0)), sizes, mode="wrap"), INT64)
    y = Node(Gather(first), [build.reshape(x, (*x.shape[:first], math.prod(sizes), *x.shape[end:])), places])
    after = first + places.rank
    return build.transpose(y, (*range(first, after), *range(first), *range(after, y.rank)))
