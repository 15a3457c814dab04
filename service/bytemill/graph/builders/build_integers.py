"""The nodes of dynamic quantization. Operators write them, and a rewrite looks for the very same ones to fuse them."""

import numpy as np

from bytemill.binding.packed import Weights
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import constant, make
from bytemill.graph.ir.nodes import INT32, Node
from bytemill.graph.primitives.along_axes import Extent
from bytemill.graph.primitives.elementwise import Quantize


def dynamically_quantized(x: Node) -> list[Node]:
    """The bytes, the scale and the zero point that DynamicQuantizeLinear gives."""
    extent = make(Extent(), x)
    low, high = (build.pick(extent, 0, i) for i in range(2))
    step = build.apply("div", build.apply("sub", high, low), 255)
    scale = build.apply("nonzero_or", step, 1)  # for a tensor of zeros
    zero_point = build.elementwise(Quantize(), build.apply("mul", low, -1), scale, constant(0, np.uint8))
    return [build.elementwise(Quantize(), x, scale, zero_point), scale, zero_point]


def zero_point_term(weights: Weights, zero_point: Node) -> Node:
    """What an input's zero point adds to each output of a layer that takes it to be 0."""
    assert weights.zero_point is not None
    rows = weights.values.reshape(len(weights.values), -1)
    sums = rows.sum(1, dtype=np.int64) - rows.shape[1] * weights.zero_point.astype(np.int64)
    return build.apply("mul", build.cast(zero_point, INT32), constant(sums.astype(np.int32)))
