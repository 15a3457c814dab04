"""What an operator's function is given, and the table in which it registers.

A function raises UnsupportedModel for a feature that we lack, and InvalidArgument for a node that
contradicts itself.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

import numpy as np
import onnx

from bytemill.errors import InvalidArgument, UnsupportedModel
from bytemill.graph.builders import build
from bytemill.graph.builders.folding import MAX_MEASURED_ELEMENTS, is_constant, value_of
from bytemill.graph.ir.nodes import FLOAT32, SEQUENCE, DType, Node
from bytemill.graph.onnx.decisions import Decisions
from bytemill.graph.sizes.dims import Dim, Size, Sizes, arguments_of, formula, known, may_equal, product, show
from bytemill.tensors import Array

MICROSOFT = "com.microsoft"
_OPSET = 23  # in which one operator is written in terms of others
T = TypeVar("T")


def dtype_of(element_type: int) -> DType:
    """NumPy's name for an ONNX element type."""
    try:
        return np.dtype(onnx.helper.tensor_dtype_to_np_dtype(element_type))
    except KeyError:
        raise InvalidArgument(f"{element_type} is not an ONNX element type") from None


@dataclass(frozen=True)
class Branch:
    """An attribute that holds a graph. `translate` gives that graph's outputs."""

    translate: Callable[[], Sequence[Node]]


@dataclass(frozen=True)
class Body:
    """A loop's graph. The last `outer_count` inputs of its node are the values that it takes from around the loop.

    `translate` gives its outputs, from its own inputs and then those. For each output that only passes an input on,
    `passed_on` has the places of the input and the output.
    """

    translate: Callable[[Sequence[Node]], Sequence[Node]]
    input_ranks: Sequence[int]
    outer_count: int
    passed_on: Container[tuple[int, int]]


@dataclass(frozen=True)
class OnnxNode:
    """One ONNX node, with its inputs already translated. An input left out is None."""

    op_type: str
    opset: int
    inputs: Sequence[Node | None]
    attributes: Mapping[str, Any]
    output_count: int
    decisions: Decisions

    def standard(self, op_type: str, /, *inputs: Node | None, **attributes: Any) -> Node:
        """The first result of a standard operator, as a part of this one."""
        return replace(self, op_type=op_type, opset=_OPSET, inputs=inputs, attributes=attributes).as_standard()

    def as_standard(self) -> Node:
        made = OPERATORS["", self.op_type](replace(self, output_count=1))
        return made if isinstance(made, Node) else made[0]

    def optional(self, index: int) -> Node | None:
        node = self.inputs[index] if index < len(self.inputs) else None
        if node and node.dtype == SEQUENCE:
            raise InvalidArgument(f"input {index} is a sequence or an optional; it must be a tensor")
        return node

    def input(self, index: int = 0) -> Node:
        node = self.optional(index)
        if node is None:
            raise InvalidArgument(f"input {index} is missing")
        return node

    def all_inputs(self) -> list[Node]:
        return [self.input(index) for index in range(len(self.inputs))]

    def real(self, index: int = 0) -> Node:
        """An input that must be float32, or float16 in the file."""
        node = self.input(index)
        if node.dtype != FLOAT32:
            raise UnsupportedModel(f"input {index} is {node.dtype}; it must be float32 or float16")
        return node

    def constant(self, index: int, role: str) -> Array:
        node = self.input(index)
        if not is_constant(node):
            raise UnsupportedModel(f"its {role} must be a constant")
        return value_of(node)

    def attribute(self, name: str, default: T) -> T:
        """An attribute of the same type as its default."""
        value: T = self.attributes.get(name, default)
        if not isinstance(value, type(default)):
            raise InvalidArgument(f"{name} is {value!r:.60}; it must be {type(default).__name__}")
        return value

    def dtype(self, default: DType) -> DType:
        """The type that the attribute `dtype` asks for."""
        return dtype_of(self.attribute("dtype", 0)) if "dtype" in self.attributes else default

    def flag(self, name: str, default: bool = False) -> bool:
        return bool(self.attribute(name, int(default)))

    def choice(self, name: str, choices: Sequence[str]) -> str:
        """An attribute that must be one of `choices`, of which the first is the default."""
        value = self.attribute(name, choices[0])
        if value not in choices:
            raise InvalidArgument(f"{name} is {value!r:.60}; it must be one of {list(choices)}")
        return value

    def sizes(self, name: str, index: int | None = None) -> Sizes | None:
        """A list of sizes: input `index`, or the attribute that older opsets use for it.

        Those that depend on a tensor's values are Dims too, so an operator that needs a plain number uses `known`.
        """
        node = None if index is None else self.optional(index)
        if node and node.rank == 1 and (most := _most_of(node.shape[0])) is not None:
            self.decisions.require(formula("equal", node.shape[0], most), f"a slice gives too few {name}")
            node = build.reshape(node, [most])
        if node is None:
            values = self.attributes.get(name)
        elif isinstance(product(node.shape), Dim):
            raise UnsupportedModel(f"the number of its {name} must not depend on the request")
        elif node.dtype.kind not in "iu" or node.rank > 1:
            raise InvalidArgument(f"{name} is {node.dtype} {show(node.shape)}, not a list of sizes")
        elif sum(known(node.shape)) > max(MAX_MEASURED_ELEMENTS, self.output_count):
            raise InvalidArgument(f"{name} has {node.shape[0]} entries, too many for a shape")
        else:
            return tuple(self.decisions.numbers_in(node).flat)
        if values is None:
            return None
        if not isinstance(values, list) or not all(isinstance(value, int) for value in values):
            raise InvalidArgument(f"{name} is {values!r:.60}; it must be a list of integers")
        return tuple(values)

    def number(self, name: str, index: int) -> Size:
        """An input of one element, of any numeric type."""
        node = self.input(index)
        if not all(may_equal(size, 1) for size in node.shape):
            raise InvalidArgument(f"{name} is {show(node.shape)}; it must be one number")
        number: Size = self.decisions.numbers_in(build.reshape(node, ())).item()
        return number

    def size(self, name: str, index: int) -> Size:
        """A `number` that must be an integer."""
        if self.input(index).dtype.kind not in "iu":
            raise InvalidArgument(f"{name} is {self.input(index).dtype}; it must be an integer")
        return self.number(name, index)

    def required_sizes(self, name: str, index: int | None = None) -> Sizes:
        sizes = self.sizes(name, index)
        if sizes is None:
            raise InvalidArgument(f"{name} is missing")
        return sizes

    def axis(self, rank: int, default: int) -> int:
        return positive_axis(self.attribute("axis", default), rank)

    def axes(self, rank: int, index: int | None = None) -> tuple[int, ...] | None:
        listed = self.sizes("axes", index)
        if listed is None:
            return None
        axes = tuple(positive_axis(axis, rank) for axis in known(listed))
        if len(set(axes)) != len(axes):
            raise InvalidArgument(f"axes {list(listed)} name an axis twice")
        return axes


def _most_of(length: Size) -> int | None:
    """n, if the length is that of `x[i : i + n]`, which is how a loop's body takes its sizes from a list."""
    match arguments_of(length, "slice_length"):
        case _, start, stop, 1 if isinstance(most := stop - start, int) and most > 0:
            return most
    return None


def positive_axis(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise InvalidArgument(f"there is no axis {axis} among {rank}")
    return axis % rank


Translation = Callable[[OnnxNode], Node | Sequence[Node]]
F = TypeVar("F", bound=Translation)
OPERATORS: dict[tuple[str, str], Translation] = {}


def operator(*op_types: str, domain: str = "") -> Callable[[F], F]:
    """Register the decorated function as the meaning of these ONNX operators."""

    def register(function: F) -> F:
        OPERATORS.update({(domain, op_type): function for op_type in op_types})
        return function

    return register
