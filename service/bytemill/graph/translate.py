"""From a parsed ONNX model to a graph of primitives, or to one refusal that lists every bad node."""

import math

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto

from bytemill.errors import Error, UnsupportedModel
from bytemill.graph.dims import Size, free_axis, known
from bytemill.graph.folding import constant, is_constant
from bytemill.graph.nodes import FLOAT16, FLOAT32, Constant, Graph, Input, Node, check_dtype, named
from bytemill.graph.onnx_ops import OPERATORS, OnnxNode
from bytemill.graph.onnx_ops.onnx_node import dtype_of
from bytemill.graph.primitives.elementwise import Cast
from bytemill.graph.reader import NEWEST_OPSET, Reader, domain_of, title_of

# All nodes together may read and make this many constant elements, plus so many for each byte of the files.
BASE_ALLOWANCE, ALLOWANCE_PER_BYTE = 2**26, 16

# What a malformed node can provoke in NumPy or in an operator's own indexing.
_MALFORMED = (Error, ArithmeticError, LookupError, TypeError, ValueError)


def translate(reader: Reader) -> Graph:
    with np.errstate(all="ignore"):
        return _Translator(reader).graph()


class _Translator:
    def __init__(self, reader: Reader) -> None:
        self.reader = reader
        self.initializers = {tensor.name: tensor for tensor in reader.graph.initializer}
        self.values: dict[str, Node] = {}
        self.guessed: set[str] = set()  # stand-ins for the results of bad nodes, and what follows from them
        self.problems: list[str] = []
        self.free_axes: dict[object, Size] = {}
        self.allowance = BASE_ALLOWANCE + ALLOWANCE_PER_BYTE * reader.stored_bytes
        self.spent = 0

    def graph(self) -> Graph:
        declared = self.reader.graph
        for role, entries in (("input", declared.input), ("output", declared.output)):
            names = [entry.name for entry in entries]
            if len(set(names)) < len(names) or not all(name and isinstance(name, str) for name in names):
                raise UnsupportedModel(f"each {role} needs a name of its own; the model has {names!r:.200}")
        inputs = tuple(self._input(entry) for entry in declared.input if entry.name not in self.initializers)
        for node in self.reader.nodes():
            self._node(node)
        if self.problems:
            raise UnsupportedModel(f"the model cannot run: {'; '.join(self.problems)}")
        return Graph(inputs, {entry.name: self._output(entry) for entry in declared.output})

    def _input(self, entry: ValueInfoProto) -> Node:
        tensor = entry.type.tensor_type
        try:
            if not tensor.HasField("shape"):
                raise UnsupportedModel("it must be a tensor with a declared number of axes")
            check_dtype(dtype := dtype_of(tensor.elem_type))
            shape: list[Size] = []
            for axis, dim in enumerate(tensor.shape.dim):
                # Inputs that give axis 0 one name share it. Other axes often all have a name like "?".
                key = dim.dim_param if axis == 0 and dim.dim_param else (entry.name, axis)
                fixed = dim.HasField("dim_value") and dim.dim_value >= 0
                shape.append(dim.dim_value if fixed else self.free_axes.setdefault(key, free_axis(len(self.free_axes))))
            node = Node(Input(entry.name, dtype, tuple(shape)), name=entry.name)
        except Error as error:
            self.problems.append(f"input {entry.name!r}: {error}")
            self.guessed.add(entry.name)
            node = Node(Input(entry.name, FLOAT32, ()))
        self.values[entry.name] = Node(Cast(FLOAT32), [node], entry.name) if node.dtype == FLOAT16 else node
        return node

    def _output(self, entry: ValueInfoProto) -> Node:
        node = self._value(entry.name)
        check_dtype(node.dtype)
        if entry.type.tensor_type.elem_type == TensorProto.FLOAT16 and node.dtype == FLOAT32:
            return Node(Cast(FLOAT16), [node], entry.name)
        return node

    def _value(self, name: str) -> Node:
        if name not in self.values:
            self.values[name] = Node(Constant(self.reader.array(self.initializers[name])), name=name)
            self._spend(self.values[name])
        return self.values[name]

    def _node(self, node: NodeProto) -> None:
        inputs = [self._value(name) if name else None for name in node.input]
        self._spend(*inputs)
        names = list(node.output)
        while not names[-1]:
            names.pop()
        is_guess = not self.guessed.isdisjoint(node.input)
        try:
            with named(title_of(node)):
                results = self._results(node, inputs, len(names))
        except _MALFORMED as error:
            # Shapes after a bad node are guesses, so there only a missing feature is worth listing.
            if isinstance(error, UnsupportedModel) or not is_guess:
                self.problems.append(f"{title_of(node)}: {error}")
            results, is_guess = [next(filter(None, inputs), constant(0, FLOAT32))] * len(names), True
        else:
            self._spend(*(result for result in results if result not in inputs))
        self.values.update(zip(names, results, strict=True))
        self.guessed.update(names if is_guess else ())

    def _results(self, node: NodeProto, inputs: list[Node | None], count: int) -> list[Node]:
        domain = domain_of(node.domain)
        translation = OPERATORS.get((domain, node.op_type))
        if translation is None:
            raise UnsupportedModel("this operator is not supported")
        opset = self.reader.opsets.get(domain, 1 if domain else NEWEST_OPSET)
        made = translation(OnnxNode(node.op_type, opset, inputs, self.reader.attributes(node), count))
        results = [made] if isinstance(made, Node) else list(made)
        if len(results) < count:
            raise UnsupportedModel(f"it names {count} outputs, and has {len(results)}")
        return results[:count]

    def _spend(self, *nodes: Node | None) -> None:
        self.spent += sum(math.prod(known(node.shape)) for node in nodes if node and is_constant(node))
        if self.spent > self.allowance:
            raise UnsupportedModel(
                f"folding and packing its constants would pass the limit of {self.allowance:,} elements "
                f"for a model of {self.reader.stored_bytes:,} bytes"
            )
