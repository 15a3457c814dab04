"""Constant folding. `make` is how a node comes to be: from constants it gives a constant.

The exception is a Dequantize, which stays a node so that a layer can still take its integers.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from bytemill.errors import UnsupportedModel
from bytemill.graph import dims
from bytemill.graph.dims import Dim, Size, known
from bytemill.graph.nodes import FLOAT16, Constant, DType, Measured, Node, Op
from bytemill.graph.primitives.elementwise import Cast, Dequantize, Elementwise, Function
from bytemill.graph.primitives.functions import FUNCTIONS
from bytemill.graph.primitives.gather import Gather
from bytemill.graph.primitives.movement import Concat, Slice
from bytemill.graph.primitives.padding import Pad
from bytemill.graph.primitives.parts import Bundle, Part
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


def value_of(node: Node) -> Array:
    """The values of a node that `is_constant`, in the node's dtype."""
    if isinstance(node.op, Constant):
        return node.op.values.astype(node.dtype, copy=False)
    return np.asarray(node.op.evaluate([value_of(source) for source in node.inputs]))


def sizes_of(node: Node) -> Array:
    """The values of a constant or Measured node, as an object array."""
    if isinstance(node.op, Measured):
        return np.array(node.op.sizes, object).reshape(node.op.shape)
    return value_of(node).astype(object)


def make(op: Op, *inputs: Node) -> Node:
    node = Node(op, inputs)
    folded = _fold(node)
    if folded is node:
        op.check_kernel(inputs)
    return folded


def make_parts(op: Bundle, *inputs: Node) -> list[Node]:
    """The results of a primitive that has several."""
    block = make(op, *inputs)
    return [Node(Part(index), [block]) for index in range(len(op.infer_parts(inputs)))]


def _fold(node: Node) -> Node:
    op, inputs = node.op, node.inputs
    if not op.foldable or not all(is_constant(x) or isinstance(x.op, Measured) for x in inputs):
        return node
    if any(isinstance(size, Dim) for size in node.shape) or _has_free_bounds(op):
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
    return constant(op.evaluate(_operands(op, inputs)))


def _has_free_bounds(op: Op) -> bool:
    bounds = op.bounds if isinstance(op, Slice) else op.widths if isinstance(op, Pad) else ()
    return any(isinstance(size, Dim) for group in bounds for size in group or ())


def _operands(op: Op, inputs: Sequence[Node]) -> list[Array]:
    """Float16 weights stay float16 when they are only moved."""
    stored = [node.op.values for node in inputs if isinstance(node.op, Constant)]
    only_moved = isinstance(op, Concat) or (len(inputs) == 1 and not isinstance(op, Elementwise))
    if only_moved and len(stored) == len(inputs) and all(x.dtype == FLOAT16 for x in stored):
        return stored
    return [value_of(node) for node in inputs]


def _fold_sizes(node: Node) -> Node:
    operands = [sizes_of(source) for source in node.inputs]
    match node.op:
        case Cast(to) if to.kind in "fi":
            truncates = to.kind == "i" and node.inputs[0].dtype.kind == "f"
            function = "truncate" if truncates else "identity"
        case Function(name) as op if op.definition.on_sizes:
            function = name
        case Gather() if is_constant(node.inputs[1]):
            moved = node.op.evaluate([operands[0], value_of(node.inputs[1])])
            return measured(np.asarray(moved, object), node.dtype)
        case Elementwise() | Gather() | Pad():
            return node
        case _:
            return measured(np.asarray(node.op.evaluate(operands), object), node.dtype)
    exact = node.inputs[-1].dtype.kind != "f"

    def apply(*sizes: Size) -> Size:
        if function == "identity":
            return sizes[0]
        if exact and function in _INTEGER_RULES:
            result: Size = _INTEGER_RULES[function](*sizes)
            return result
        return dims.formula("truncate" if function == "truncate" else FUNCTIONS[function].on_sizes or "", *sizes)

    return measured(np.asarray(np.frompyfunc(apply, len(operands), 1)(*operands), object), node.dtype)


def _equal(left: Size, right: Size) -> Size:
    # Exporters compare a shape with -1 to find the axes that Expand should keep.
    is_axis = isinstance(left, Dim) and left.factor > 0 and left.offset >= 0
    if is_axis and right == -1 and isinstance(left, Dim) and not left.terms[0].arguments:
        return False
    return dims.formula("equal", left, right)


_INTEGER_RULES: dict[str, Any] = {
    "add": lambda a, b: a + b,
    "sub": lambda a, b: a - b,
    "mul": lambda a, b: a * b,
    "div": dims.quotient,
    "equal": _equal,
    "where": lambda c, a, b: dims.formula("where", c, a, b) if isinstance(c, Dim) else a if c else b,
}
