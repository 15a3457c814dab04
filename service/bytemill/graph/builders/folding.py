"""Constant folding. `make` is how a node comes to be: from constants it gives a constant.

The exception is a Dequantize, which stays a node so that a layer can still take its integers.
"""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from bytemill.errors import UnsupportedModel
from bytemill.graph.builders import size_arithmetic
from bytemill.graph.ir.lowering import Planned
from bytemill.graph.ir.nodes import FLOAT16, FLOAT32, Constant, DType, Measured, Node, Op
from bytemill.graph.primitives.elementwise import Cast, Dequantize, Elementwise, Function
from bytemill.graph.primitives.indexing import Gather
from bytemill.graph.primitives.maps import Fused, Member
from bytemill.graph.primitives.movement import Concat, Copy, Expand, Reshape, Slice, Transpose
from bytemill.graph.sizes.dims import Dim, Size, known
from bytemill.tensors import Array

# How many more elements than its operands one folded node may have.
MAX_GROWTH = 2**24
MAX_MEASURED_ELEMENTS = 64


def constant(values: Any, dtype: Any = None) -> Node:
    return Node(Constant(np.asarray(values, dtype)))


def measured(sizes: Array, dtype: DType) -> Node:
    """A tensor from an object array of numbers and Dims."""
    if not any(isinstance(size, Dim) for size in sizes.flat):
        return constant(sizes.astype(dtype))
    return Node(Measured(tuple(sizes.flat), dtype, sizes.shape))


def is_constant(node: Node) -> bool:
    if isinstance(node.op, Dequantize):
        return all(isinstance(source.op, Constant) for source in node.inputs)
    return isinstance(node.op, Constant)


def is_known(node: Node) -> bool:
    """Whether its values follow from the request's shapes alone."""
    return is_constant(node) or isinstance(node.op, Measured)


def value_of(node: Node) -> Array:
    """The values of a node that `is_constant`, in the node's dtype."""
    if isinstance(node.op, Constant):
        return node.op.values.astype(node.dtype, copy=False)
    return np.asarray(node.op.evaluate([value_of(source) for source in node.inputs]))


def sizes_of(node: Node) -> Array:
    """The values of a node that `is_known`, as an object array."""
    if isinstance(node.op, Measured):
        return np.array(node.op.sizes, object).reshape(node.op.shape)
    return value_of(node).astype(object)


def make(op: Op, *inputs: Node) -> Node:
    node = Node(op, inputs)
    folded = _fold(node)
    if folded is node:
        op.check_kernel(inputs)
    return folded


def _fold(node: Node) -> Node:
    op, inputs = node.op, node.inputs
    if not op.foldable or not all(map(is_known, inputs)):
        return node
    if any(isinstance(size, Dim) for size in node.shape) or op.dims():
        return node
    elements = math.prod(known(node.shape))
    operand_elements = sum(math.prod(known(source.shape)) for source in set(inputs))
    if elements > operand_elements + MAX_GROWTH:
        raise UnsupportedModel(
            f"it would make a constant of {elements:,} elements from {operand_elements:,}; "
            f"the limit is {MAX_GROWTH:,} more than its operands"
        )
    if not all(map(is_constant, inputs)):
        small = max(elements, operand_elements) <= MAX_MEASURED_ELEMENTS
        return _fold_sizes(node) if small else node
    if isinstance(op, Dequantize):
        return Node(op, (constant(value_of(source)) for source in inputs))
    values = op.evaluate(_operands(op, inputs))
    return constant(_run(node) if values is None else values)


def _run(node: Node) -> Array:
    """Compute a node of constants with its own kernel."""
    op = node.op
    op.check_kernel(node.inputs)
    if isinstance(op, Elementwise):
        op = Fused((Member(op, tuple(range(len(node.inputs))), node.dtype),))
    lowered = op.lower(Node(op, node.inputs))
    assert isinstance(lowered, Planned)
    return lowered.plan.run_once([value_of(x) for x in lowered.inputs])


def _operands(op: Op, inputs: Sequence[Node]) -> list[Array]:
    """Float16 weights stay float16 when they are only moved."""
    stored = [node.op.values for node in inputs if isinstance(node.op, Constant)]
    if isinstance(op, Reshape | Copy) and len(stored) == len(inputs) and all(x.dtype == FLOAT16 for x in stored):
        return stored
    return [value_of(node) for node in inputs]


def _fold_sizes(node: Node) -> Node:
    operands = [sizes_of(source) for source in node.inputs]
    # The graph calls float16 float32. Sizes keep the difference, since one rounding can move an edge by a pixel.
    is_half = any(isinstance(x.op, Measured) and x.op.dtype == FLOAT16 for x in node.inputs)
    source, result = (FLOAT16 if is_half and x.dtype == FLOAT32 else x.dtype for x in (node.inputs[-1], node))
    function: Callable[..., Size]
    match node.op:
        case Cast(to) if to.kind in "fib":
            function, result = partial(size_arithmetic.cast, source=source, to=to), to
        case Function(name) as op if op.definition.on_sizes and op.definition.code_for(node.inputs[-1].dtype):
            function = partial(size_arithmetic.apply, name, source)
        case Gather() if is_constant(node.inputs[1]):
            moved = node.op.evaluate([operands[0], value_of(node.inputs[1])])
            return measured(np.asarray(moved, object), result)
        case Reshape() | Expand() | Transpose() | Slice() | Concat():
            return measured(np.asarray(node.op.evaluate(operands), object), result)
        case _:
            return node
    return measured(np.asarray(np.frompyfunc(function, len(operands), 1)(*operands), object), result)
