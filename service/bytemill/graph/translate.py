"""From a parsed ONNX model to a graph of primitives, or to one refusal that lists what is wrong."""

import numpy as np
from onnx import NodeProto, TensorProto, ValueInfoProto

from bytemill.errors import Error, UnsupportedModel
from bytemill.graph.budget import Budget
from bytemill.graph.free_axes import FreeAxes
from bytemill.graph.nodes import FLOAT16, FLOAT32, Constant, Graph, Input, Node, check_dtype, named
from bytemill.graph.onnx_ops import OPERATORS, OnnxNode
from bytemill.graph.onnx_ops.onnx_node import dtype_of
from bytemill.graph.opset_6 import in_opset_7
from bytemill.graph.primitives.elementwise import Cast
from bytemill.graph.problems import Problems
from bytemill.graph.reader import NEWEST_OPSET, Reader
from bytemill.graph.subgraphs import domain_of, name_of, op_type_of, running_order, title_of

# What a malformed node can provoke in NumPy or in an operator's own indexing.
_MALFORMED = (Error, ArithmeticError, LookupError, TypeError, ValueError)


def translate(reader: Reader) -> Graph:
    with np.errstate(all="ignore"):
        axes = FreeAxes()
        translator = _Translator(reader, axes)
        # Only a translation shows which axes the graph lines up. One that failed may have needed them to be equal.
        op_types = map(op_type_of, reader.graph.node)
        if axes.join_all() if translator.failed else axes.join_lined_up(translator.graph().nodes(), op_types):
            del translator  # it holds a copy of every weight
            translator = _Translator(reader, axes)
        return translator.graph()


class _Translator:
    """Making one translates the model."""

    def __init__(self, reader: Reader, axes: FreeAxes) -> None:
        self.reader, self.axes = reader, axes
        self.initializers = {tensor.name: tensor for tensor in reader.graph.initializer}
        self.values: dict[str, Node] = {}
        self.failed: set[str] = set()  # the results of bad nodes, and all that follows from them
        self.problems = Problems()
        self.budget = Budget(reader.stored_bytes)
        declared = reader.graph
        for role, entries in (("input", declared.input), ("output", declared.output)):
            names = [entry.name for entry in entries]
            if len(set(names)) < len(names) or not all(name and isinstance(name, str) for name in names):
                raise UnsupportedModel(f"each {role} needs a name of its own; the model has {names!r:.200}")
        self.inputs = tuple(self._input(entry) for entry in declared.input if entry.name not in self.initializers)
        for node in running_order(declared):
            self._node(node)

    def graph(self) -> Graph:
        self.problems.raise_any()
        return Graph(self.inputs, {entry.name: self._output(entry) for entry in self.reader.graph.output})

    def _input(self, entry: ValueInfoProto) -> Node:
        tensor = entry.type.tensor_type
        try:
            if not tensor.HasField("shape"):
                raise UnsupportedModel("it must be a tensor with a declared number of axes")
            check_dtype(dtype := dtype_of(tensor.elem_type))
            shape = tuple(
                dim.dim_value
                if dim.HasField("dim_value") and dim.dim_value >= 0
                else self.axes.size_of(entry.name, axis, dim.dim_param)
                for axis, dim in enumerate(tensor.shape.dim)
            )
            node = Node(Input(entry.name, dtype, shape), name=entry.name)
        except Error as error:
            self.problems.add(f"input {entry.name!r:.200}", str(error))
            self.failed.add(entry.name)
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
            self.budget.make([self.values[name]])
        return self.values[name]

    def _node(self, node: NodeProto) -> None:
        names = list(node.output)
        while not names[-1]:
            names.pop()
        results = None
        if (domain_of(node.domain), node.op_type) not in OPERATORS:
            self.problems.add_missing(op_type_of(node), name_of(node))
        elif self.failed.isdisjoint(node.input):  # an error after a bad node might only follow from it
            results = self._attempt(node, len(names))
        if results is None:
            self.failed.update(filter(None, names))
        else:
            self.values.update(zip(names, results, strict=True))

    def _attempt(self, node: NodeProto, count: int) -> list[Node] | None:
        inputs = [self._value(name) if name else None for name in node.input]
        self.budget.read(filter(None, inputs))
        try:
            with named(title_of(node)):
                results = self._results(node, inputs, count)
        except _MALFORMED as error:
            self.problems.add(title_of(node), str(error))
            return None
        self.budget.make(results)
        return results

    def _results(self, node: NodeProto, inputs: list[Node | None], count: int) -> list[Node]:
        domain = domain_of(node.domain)
        translation = OPERATORS[domain, node.op_type]
        opset = self.reader.opsets.get(domain, 1 if domain else NEWEST_OPSET)
        given = OnnxNode(node.op_type, opset, inputs, self.reader.attributes(node), count)
        made = translation(in_opset_7(given) if opset < 7 and not domain else given)
        results = [made] if isinstance(made, Node) else list(made)
        if len(results) < count:
            raise UnsupportedModel(f"it names {count} outputs, and has {len(results)}")
        return results[:count]
