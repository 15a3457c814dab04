"""The random operators. Their numbers are a function of the request's seed, the node and the element's place.

The generator is SplitMix64, whose n-th number is a hash of `key + n * step`. It has no state, and is written in
integer operators, so threads and instruction sets cannot change its bits. A model that has one takes the seed as a
hidden input. That has no rows, which keeps its requests from being merged.
"""

import math

import numpy as np

from bytemill.errors import InvalidArgument
from bytemill.graph.builders import build
from bytemill.graph.builders.build_reductions import reduce
from bytemill.graph.builders.folding import constant
from bytemill.graph.ir.nodes import FLOAT32, FLOAT64, INT32, INT64, UINT64, DType, Node
from bytemill.graph.onnx.operators.onnx_node import OnnxNode, operator
from bytemill.graph.primitives.indexing import Iota
from bytemill.graph.primitives.movement import BitCast
from bytemill.graph.sizes.dims import Sizes, product, show

_STEP = 0x9E3779B97F4A7C15


@operator("RandomUniform", "RandomUniformLike")
def uniform(node: OnnxNode) -> Node:
    shape, dtype = _result_type(node)
    low, high = node.attribute("low", 0.0), node.attribute("high", 1.0)
    return build.cast(build.apply("add", build.scaled(_fractions(node, shape, dtype), high - low), low), dtype)


@operator("RandomNormal", "RandomNormalLike")
def normal(node: OnnxNode) -> Node:
    """By the method of Box and Muller."""
    shape, dtype = _result_type(node)
    first, second = (_fractions(node, shape, dtype, draw) for draw in range(2))
    above_zero = build.apply("sub", constant(1, first.dtype), first)
    radius = build.apply("sqrt", build.scaled(build.apply("log", above_zero), -2))
    standard = build.apply("mul", radius, build.apply("cos", build.scaled(second, 2 * math.pi)))
    scaled = build.scaled(standard, node.attribute("scale", 1.0))
    return build.cast(build.apply("add", scaled, node.attribute("mean", 0.0)), dtype)


@operator("Bernoulli")
def bernoulli(node: OnnxNode) -> Node:
    chances = node.input()
    if chances.dtype.kind != "f":
        raise InvalidArgument(f"its probabilities are {chances.dtype}; they must be floats")
    drawn = build.apply("less", _fractions(node, chances.shape, chances.dtype), chances)
    return build.cast(drawn, node.dtype(chances.dtype))


@operator("Multinomial")
def multinomial(node: OnnxNode) -> Node:
    """A sample is the number of classes whose running total of probability does not pass a uniform number."""
    logits, samples = node.input(), node.attribute("sample_size", 1)
    if logits.rank != 2 or logits.dtype.kind != "f":
        raise InvalidArgument(
            f"its input is {logits.dtype} {show(logits.shape)}; it must be floats of [batch, classes]"
        )
    (batch, classes), logits = logits.shape, build.cast(logits, FLOAT64)
    weights = build.apply("exp", build.apply("sub", logits, reduce("max", logits, [1])))
    totals = build.reshape(node.standard("CumSum", weights, constant(1)), (batch, 1, classes))
    drawn = build.apply("mul", _fractions(node, (batch, samples, 1), FLOAT64), reduce("max", totals, [2]))
    passed = reduce("sum", build.cast(build.apply("less_equal", totals, drawn), INT64), [2])
    return build.cast(build.reshape(passed, (batch, samples)), node.dtype(INT32))


def _result_type(node: OnnxNode) -> tuple[Sizes, DType]:
    like = node.input() if node.op_type.endswith("Like") else None
    dtype = node.dtype(like.dtype if like else FLOAT32)
    if dtype.kind != "f":
        raise InvalidArgument(f"its result would be {dtype}; give it a dtype of floats")
    return like.shape if like else node.required_sizes("shape"), dtype


def _fractions(node: OnnxNode, shape: Sizes, dtype: DType, draw: int = 0) -> Node:
    """Uniform numbers from 0 up to 1, without it: float64 for that `dtype`, and otherwise float32."""
    dtype, digits = (FLOAT64, 53) if dtype == FLOAT64 else (FLOAT32, 24)
    # Nodes with one seed draw the same numbers, as in other runtimes. Each without a seed has a stream of its own.
    if "seed" in node.attributes:
        stream = int(np.float32(node.attribute("seed", 0.0)).view(np.uint32)) << 1 | draw
    else:
        stream = 2**33 + node.decisions.streams
    node.decisions.streams += 1
    key = _hashed(_hashed(node.decisions.seed, constant(0)), constant(stream))
    for turn in node.decisions.turns:
        key = _hashed(key, turn)
    places = Node(Iota(product(shape)))  # not folded, which would store eight bytes for each element
    whole = Node(BitCast(INT64), [build.apply("shift_right", _hashed(key, places), 64 - digits)])
    return build.reshape(build.scaled(build.cast(whole, dtype), 2.0**-digits), shape)


def _hashed(key: Node, places: Node) -> Node:
    """SplitMix64's numbers at these int64 places, when it starts from `key`."""
    x = build.apply("add", build.apply("mul", build.apply("add", build.cast(places, UINT64), 1), _STEP), key)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        x = build.scaled(build.apply("xor", x, build.apply("shift_right", x, shift)), factor)
    return x
