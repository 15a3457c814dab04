"""The graph: every node is one typed tensor, and holds the op and the nodes that make it."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bytemill.errors import InvalidArgument, LimitExceeded, UnsupportedModel
from bytemill.graph.dims import Dim, Size, Sizes, show, substitute
from bytemill.tensors import Array

DType = np.dtype[Any]
Type = tuple[DType, Sizes]
Order = tuple[int, ...]

FLOAT16, FLOAT32 = np.dtype(np.float16), np.dtype(np.float32)
INT32, INT64 = np.dtype(np.int32), np.dtype(np.int64)
BYTE_TYPES = (np.dtype(np.uint8), np.dtype(np.int8))

MAX_RANK = 8
MAX_ELEMENTS = 2**44

_DTYPES = {np.dtype(code) for code in ("?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8")}


def check_dtype(dtype: DType) -> None:
    if dtype not in _DTYPES:
        raise UnsupportedModel(f"tensors of {'string' if dtype.hasobject else dtype} are not supported")


@dataclass(frozen=True, eq=False)
class Op:
    """A primitive operation and its attributes, in which any size may be a Dim."""

    def infer(self, inputs: Sequence[Node]) -> Type:
        """The result's dtype and shape. Raises InvalidArgument if the inputs do not fit."""
        raise NotImplementedError

    @property
    def foldable(self) -> bool:
        """Whether `evaluate` exists. It must give the same bits on every CPU."""
        return type(self).evaluate is not Op.evaluate

    def evaluate(self, inputs: Sequence[Array]) -> Array:
        """The result for constant inputs."""
        raise NotImplementedError

    def check_kernel(self, inputs: Sequence[Node]) -> None:
        """Raise UnsupportedModel unless a kernel can do this, for inputs that are not constant."""
        for node in inputs:
            check_dtype(node.dtype)

    def permuted(self, order: Order) -> Op | None:
        """This op for inputs transposed by `order`, giving its result transposed alike."""
        return None

    def mixes_rows(self, inputs: Sequence[Node]) -> bool:
        """Whether a row of the result reads other rows although axis 0 keeps its size."""
        return False

    def bound(self, axes: Mapping[str, Size]) -> Self:
        """This op with the sizes of the free axes put in."""
        result: Self = _bound(self, axes)
        return result


def _bound(value: Any, axes: Mapping[str, Size]) -> Any:
    if isinstance(value, Dim):
        return substitute(value, axes)
    if isinstance(value, tuple):
        items = tuple(_bound(item, axes) for item in value)
        return value if all(new is old for new, old in zip(items, value, strict=True)) else items
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        fields = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
        changes = {name: new for name, old in fields.items() if (new := _bound(old, axes)) is not old}
        return dataclasses.replace(value, **changes) if changes else value
    return value


@dataclass(frozen=True, eq=False)
class Input(Op):
    """A tensor that the caller feeds."""

    name: str
    dtype: DType
    shape: Sizes

    def infer(self, inputs: Sequence[Node]) -> Type:
        return self.dtype, self.shape


@dataclass(frozen=True, eq=False)
class Constant(Op):
    """A known tensor. Float16 values keep their size here, and count as float32 in the graph."""

    values: Array

    def infer(self, inputs: Sequence[Node]) -> Type:
        return FLOAT32 if self.values.dtype == FLOAT16 else self.values.dtype, self.values.shape


@dataclass(frozen=True, eq=False)
class Measured(Op):
    """A small tensor computed from shapes alone, so constant for one shape of request."""

    sizes: Sizes
    dtype: DType
    shape: tuple[int, ...]

    def infer(self, inputs: Sequence[Node]) -> Type:
        return self.dtype, self.shape


class Node:
    """One tensor. `name` is that of the ONNX node it stands for; `users` guides fusion."""

    __slots__ = ("dtype", "inputs", "name", "op", "shape", "users")
    __match_args__ = ("op", "inputs")

    def __init__(self, op: Op, inputs: Iterable[Node] = (), name: str = "") -> None:
        self.op = op
        self.inputs = tuple(inputs)
        self.name = name
        self.users = 1
        self.dtype, self.shape = op.infer(self.inputs)
        _check_shape(self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    def label(self, name: str) -> Node:
        """Name this node and those behind it, as far back as they have no name yet."""
        pending = [self]
        while pending and name:
            node = pending.pop()
            if not node.name:
                node.name = name
                pending.extend(node.inputs)
        return self


def _check_shape(shape: Sizes) -> None:
    elements = 1
    for size in shape:
        if not isinstance(size, Dim):
            if size < 0:
                raise InvalidArgument(f"the shape {show(shape)} has a negative size")
            elements *= max(size, 1)
    if len(shape) > MAX_RANK:
        raise InvalidArgument(f"the shape {show(shape)} is past the limit of {MAX_RANK} axes")
    if elements > MAX_ELEMENTS:
        raise LimitExceeded(f"the shape {show(shape)} is past the limit of 2^44 elements")


@dataclass(frozen=True, eq=False)
class Graph:
    inputs: tuple[Node, ...]
    outputs: Mapping[str, Node]

    def nodes(self) -> list[Node]:
        """The inputs, then each node that an output needs, depth first and after its inputs."""
        ordered = dict.fromkeys(self.inputs)
        pending = [(node, False) for node in reversed(list(self.outputs.values()))]
        while pending:
            node, ready = pending.pop()
            if ready:
                ordered[node] = None
            elif node not in ordered:
                pending.append((node, True))
                pending.extend((source, False) for source in reversed(node.inputs))
        return list(ordered)

    def bound(self, axes: Mapping[str, Size]) -> Graph:
        """The graph with the sizes of the free axes put in, and every shape checked again."""
        new: dict[Node, Node] = {}
        for node in self.nodes():
            try:
                new[node] = Node(node.op.bound(axes), map(new.__getitem__, node.inputs), node.name)
            except InvalidArgument as error:
                raise InvalidArgument(f"{node.name}: {error}" if node.name else error) from None
        return self.mapped(new)

    def mapped(self, new: Mapping[Node, Node]) -> Graph:
        outputs = {name: new[node] for name, node in self.outputs.items()}
        return Graph(tuple(new[node] for node in self.inputs), outputs)
