"""The graph: every node is one typed tensor, and holds the op and the nodes that make it."""

from __future__ import annotations

import dataclasses
import re
from abc import ABCMeta, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextvars import ContextVar
from dataclasses import dataclass
from operator import attrgetter
from types import MappingProxyType
from typing import Any, ClassVar, NoReturn, Self, dataclass_transform

import numpy as np

from bytemill.binding.plan import MAX_ELEMENTS, on_cache_line
from bytemill.binding.sizes import larger
from bytemill.binding.templates import Template, size_tensor
from bytemill.errors import InvalidArgument, LimitExceeded, UnsupportedModel
from bytemill.graph.ir.lowering import Alias, Listing, Planned
from bytemill.graph.sizes.dims import Dim, Size, Sizes, Substitution, known, may_match, show
from bytemill.graph.sizes.records import bound, dims_in
from bytemill.tensors import Array

DType = np.dtype[Any]
Type = tuple[DType, Sizes]
Order = tuple[int, ...]

FLOAT16, FLOAT32 = np.dtype(np.float16), np.dtype(np.float32)
BOOL, FLOAT64 = np.dtype(np.bool), np.dtype(np.float64)
INT32, INT64, UINT64 = np.dtype(np.int32), np.dtype(np.int64), np.dtype(np.uint64)
SEQUENCE = np.dtype([("tensors", "V0")])  # of a node that only lists tensors while a file is translated
BYTE_TYPES = (np.dtype(np.uint8), np.dtype(np.int8))

MAX_RANK = 8

HIDDEN = "\0"  # starts the name of an output that the runtime needs, and the caller never sees
SEED = f"{HIDDEN}seed"  # the input of a model with random operators, which the runtime feeds

_DTYPES = {np.dtype(code) for code in ("?", "u1", "u2", "u4", "u8", "i1", "i2", "i4", "i8", "f2", "f4", "f8")}


def check_dtype(dtype: DType) -> None:
    if dtype == SEQUENCE:
        raise UnsupportedModel("a sequence or an optional is not supported here; it must be a tensor")
    if dtype not in _DTYPES:
        raise UnsupportedModel(f"tensors of {'string' if dtype.hasobject else dtype} are not supported")


@dataclass_transform(eq_default=False, frozen_default=True)
class _OpType(ABCMeta):
    """Makes every op a frozen dataclass that is equal only to itself."""

    def __init__(cls: Any, *arguments: Any) -> None:
        super().__init__(*arguments)
        dataclass(frozen=True, eq=False)(cls)

    # Rewrites test an op's class for every node and rule. ABCMeta's own test is slow, to allow for `register`.
    __instancecheck__ = type.__instancecheck__


class Op(metaclass=_OpType):
    """A primitive operation. Its fields are its attributes, in which any size may be a Dim.

    The fields are also what the packed cache stores of it, so each must be a number, a string, a dtype, an array,
    or a tuple or frozen dataclass of those.
    """

    # Whether constant inputs give a constant. If so, the kernel's time must be about linear in the elements.
    foldable: ClassVar[bool] = False

    @abstractmethod
    def infer(self, inputs: Sequence[Node]) -> Type:
        """The result's dtype and shape. Raises InvalidArgument if the inputs do not fit."""

    @abstractmethod
    def mixes_rows(self, node: Node, index: int) -> bool:
        """False only if each row (position on axis 0) of the result is made in the same way from the same row of
        input `index`, or from its only row if it is broadcast. True for an input that is read whole, as a table is.

        The server merges requests on the strength of this answer, so a wrong False shows one caller's data to another.
        """

    @abstractmethod
    def lower(self, node: Node) -> Planned | Alias | Array | Template:
        """How to get the node's value at run time: by a plan, from within its input, or as a ready tensor."""

    def describe(self, node: Node) -> Listing | None:
        """The step as `bytemill inspect` lists it, by default as its name and its modes. None if it never runs."""
        words = [word.lower() for word in re.findall("[A-Z][a-z]*", type(self).__name__)]
        modes = [value for value in vars(self).values() if isinstance(value, str)]
        return Listing(" ".join(words + modes), "_".join(words), node.dtype.kind == "f")

    def attributes(self, *left_out: str) -> dict[str, Any]:
        """The op's fields, as the options of a planner that has the same names for them."""
        return {name: value for name, value in vars(self).items() if name not in left_out}

    def evaluate(self, inputs: Sequence[Array]) -> Array | None:
        """The result for constant inputs, if NumPy has it sooner than the kernel, and with the same bits."""
        return None

    def check_kernel(self, inputs: Sequence[Node]) -> None:
        """Raise UnsupportedModel unless a kernel can do this, for inputs that are not constant."""
        for node in inputs:
            check_dtype(node.dtype)

    def permuted(self, order: Order) -> Op | None:
        """This op for inputs transposed by `order`, giving its result transposed alike."""
        return None

    def packed(self, node: Node) -> Op:
        """The op that runs in its place, with the weights in the kernel's layout. It is asked after all rewrites."""
        return self

    @property
    def weight_bytes(self) -> int:
        """The size of the arrays that the op holds once it is packed."""
        return sum(getattr(value, "nbytes", 0) for value in vars(self).values())

    def piece_count(self, node: Node) -> int:
        """About how many separate pieces `lower` has to describe, which counts toward the limit on a model's size."""
        return len(node.inputs)

    def dims(self) -> list[Dim]:
        """The sizes within its attributes that depend on the request."""
        return dims_in(self)

    def bound(self, put_in: Callable[[Dim], Size]) -> Self:
        """This op with the sizes of the free axes put in, or this very op if it names none of them."""
        result: Self = bound(self, put_in)
        return result


class KeepsRows(Op):
    """An op that treats each row of every input by itself, whatever its attributes and shapes."""

    def mixes_rows(self, node: Node, index: int) -> bool:
        return False


class MixesRows(Op):
    """An op for which that never holds."""

    def mixes_rows(self, node: Node, index: int) -> bool:
        return True


class AlongAxis(Op):
    """An op that combines the elements along `axis`, and treats all positions on the other axes alike."""

    axis: int

    def permuted(self, order: Order) -> Op:
        return dataclasses.replace(self, axis=order.index(self.axis))

    def mixes_rows(self, node: Node, index: int) -> bool:
        return self.axis == 0


class AlongLastAxis(Op):
    """An op from float32 rows to rows as long. Any further inputs are the same for every row."""

    def infer(self, inputs: Sequence[Node]) -> Type:
        return FLOAT32, inputs[0].shape

    def mixes_rows(self, node: Node, index: int) -> bool:
        return index > 0 or node.rank == 1


class Intermediate(Op):
    """An op that never runs itself, because a rewrite or `packed` always puts another in its place."""

    def lower(self, node: Node) -> NoReturn:
        raise TypeError(f"{type(self).__name__} has no kernel, and nothing took its place")

    def describe(self, node: Node) -> Listing | None:
        return None


class Source(Op):
    """An op without inputs, whose tensor is there before the first step runs."""

    def mixes_rows(self, node: Node, index: int) -> NoReturn:
        raise IndexError(index)

    def describe(self, node: Node) -> None:
        return None


class Input(Source):
    """A tensor that the caller feeds."""

    name: str
    dtype: DType
    shape: Sizes

    def infer(self, inputs: Sequence[Node]) -> Type:
        return self.dtype, self.shape

    def lower(self, node: Node) -> NoReturn:
        raise TypeError(f"{self.name!r} is not among the graph's inputs")


class Stored(Source):
    """A tensor that the model holds."""

    values: Array

    def __post_init__(self) -> None:
        values = self.values.view()
        values.flags.writeable = False
        object.__setattr__(self, "values", values)

    def packed(self, node: Node) -> Op:
        return type(self)(on_cache_line(self.values.astype(node.dtype, copy=False)))

    def lower(self, node: Node) -> Array:
        return self.values


class Constant(Stored):
    """A known tensor. Float16 values keep their size here, and count as float32 in the graph."""

    def infer(self, inputs: Sequence[Node]) -> Type:
        return FLOAT32 if self.values.dtype == FLOAT16 else self.values.dtype, self.values.shape


class HalfTable(Stored):
    """A float16 table that stays float16 at run time, where a `Constant` would be widened to twice the memory."""

    def infer(self, inputs: Sequence[Node]) -> Type:
        return self.values.dtype, self.values.shape


class Measured(Source):
    """A small tensor computed from shapes alone, so constant for one shape of request. Float16 counts as float32."""

    sizes: Sizes
    dtype: DType
    shape: tuple[int, ...]

    def infer(self, inputs: Sequence[Node]) -> Type:
        return FLOAT32 if self.dtype == FLOAT16 else self.dtype, self.shape

    def lower(self, node: Node) -> Template:
        return size_tensor(known(self.sizes), node.dtype)


_current_name = ContextVar("current_name", default="")


class named:
    """Give this name to the nodes that are made meanwhile without one, so that operators and rewrites need not."""

    __slots__ = ("_name", "_token")

    def __init__(self, name: str) -> None:
        self._name = name

    def __enter__(self) -> None:
        self._token = _current_name.set(self._name)

    def __exit__(self, *exception: object) -> None:
        _current_name.reset(self._token)


@dataclass(frozen=True, eq=False, init=False, repr=False, slots=True)
class Node:
    """One tensor, which never changes. `name` is that of the ONNX node it stands for."""

    op: Op
    inputs: tuple[Node, ...]
    name: str
    dtype: DType
    shape: Sizes

    def __init__(self, op: Op, inputs: Iterable[Node] = (), name: str = "") -> None:
        inputs = tuple(inputs)
        dtype, shape = op.infer(inputs)
        check_shape(shape)
        self._assign(op, inputs, name or _current_name.get(), dtype, shape)

    def with_inputs(self, inputs: Iterable[Node]) -> Node:
        """This node on inputs that hold the same values. If their types are written alike too, so is its own."""
        if (inputs := tuple(inputs)) == self.inputs:
            return self
        for new, old in zip(inputs, self.inputs, strict=True):
            if new is not old and (new.shape != old.shape or new.dtype != old.dtype):
                return Node(self.op, inputs, self.name)
        node = object.__new__(Node)
        node._assign(self.op, inputs, self.name, self.dtype, self.shape)
        return node

    def _assign(self, op: Op, inputs: tuple[Node, ...], name: str, dtype: DType, shape: Sizes) -> None:
        assign = object.__setattr__
        assign(self, "op", op)
        assign(self, "inputs", inputs)
        assign(self, "name", name)
        assign(self, "dtype", dtype)
        assign(self, "shape", shape)

    @property
    def rank(self) -> int:
        return len(self.shape)


def check_shape(shape: Sizes) -> None:
    elements = 1
    for size in shape:
        if not isinstance(size, Dim):
            if size < 0:
                raise InvalidArgument(f"the shape {show(shape)} has a negative size")
            elements *= (size or 1) if type(size) is int else larger(size, 1)
    if len(shape) > MAX_RANK:
        raise InvalidArgument(f"the shape {show(shape)} is past the limit of {MAX_RANK} axes")
    if elements > MAX_ELEMENTS:
        raise LimitExceeded(f"the shape {show(shape)} is past the limit of 2^44 elements")


def check_operand(role: str, x: Node, shape: Sequence[Size], dtype: DType | None = None) -> None:
    """Refuse an operand that certainly has another shape, or another dtype if one is given."""
    if not may_match(x.shape, shape) or (dtype is not None and x.dtype != dtype):
        given, wanted = ("", "") if dtype is None else (f"{x.dtype} ", f"{dtype} ")
        raise InvalidArgument(f"{role} is {given}{show(x.shape)}; it must be {wanted}{show(shape)}")


@dataclass(frozen=True, eq=False)
class Graph:
    """`remarks` say what the rewrites could not do, and why.

    A graph with a `one_text_limit` takes a single text, of at most so many tokens.
    """

    inputs: tuple[Node, ...]
    outputs: Mapping[str, Node]
    remarks: tuple[str, ...] = ()
    one_text_limit: int | None = None
    _ordered: tuple[Node, ...] = dataclasses.field(default=(), init=False, repr=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "outputs", MappingProxyType(dict(self.outputs)))

    @property
    def results(self) -> dict[str, Node]:
        """The outputs that are not hidden."""
        return {name: node for name, node in self.outputs.items() if not name.startswith(HIDDEN)}

    def nodes(self) -> list[Node]:
        """The inputs, then each node that an output needs, depth first and after its inputs."""
        if not self._ordered:
            ordered = dict.fromkeys([*self.inputs, *behind(self.outputs.values())])
            object.__setattr__(self, "_ordered", tuple(ordered))
        return list(self._ordered)

    def readers(self) -> dict[Node, list[Node]]:
        """For each node, those that take it as an input."""
        readers: dict[Node, list[Node]] = {node: [] for node in self.nodes()}
        for node in readers:
            for source in node.inputs:
                readers[source].append(node)
        return readers

    def rebuilt(self, make: Callable[[Node, tuple[Node, ...]], Node]) -> Graph:
        """The graph in which `make(node, inputs)` stands for each node, given what stands for that node's inputs."""
        new: dict[Node, Node] = {}
        for node in self.nodes():
            new[node] = make(node, tuple(map(new.__getitem__, node.inputs)))
        return self.mapped(new)

    def bound(self, axes: Mapping[str, Size]) -> Graph:
        """The graph with the sizes of the free axes put in, and every shape checked again."""
        put_in = Substitution(axes)

        def bind(node: Node, inputs: tuple[Node, ...]) -> Node:
            try:
                op = node.op.bound(put_in)
                return node if op is node.op and inputs == node.inputs else Node(op, inputs, node.name)
            except InvalidArgument as error:
                raise InvalidArgument(f"{node.name}: {error}" if node.name else error) from None

        return self.rebuilt(bind) if axes else self

    def mapped(self, new: Mapping[Node, Node]) -> Graph:
        outputs = {name: new[node] for name, node in self.outputs.items()}
        return dataclasses.replace(self, inputs=tuple(new[node] for node in self.inputs), outputs=outputs)

    def with_remarks(self, *remarks: str) -> Graph:
        return dataclasses.replace(self, remarks=self.remarks + remarks) if remarks else self


def behind(roots: Iterable[Node], sources_of: Callable[[Node], Sequence[Node]] = attrgetter("inputs")) -> list[Node]:
    """The roots and all that lies behind them, depth first, and each after its sources."""
    ordered: dict[Node, None] = {}
    pending = [(node, False) for node in reversed(list(roots))]
    while pending:
        node, is_ready = pending.pop()
        if is_ready or not node.inputs:
            ordered[node] = None
        elif node not in ordered:
            pending.append((node, True))
            pending += [(source, False) for source in reversed(sources_of(node))]
    return list(ordered)
