"""From a parsed ONNX model to a graph of primitives, or to one refusal that lists what is wrong."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import islice, product

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, TensorShapeProto, ValueInfoProto

from bytemill.errors import Error, InvalidArgument, UnsupportedModel
from bytemill.graph.ir.nodes import FLOAT16, FLOAT32, HIDDEN, Constant, Graph, Input, Node, check_dtype, named
from bytemill.graph.ir.problems import Problems
from bytemill.graph.onnx.budget import Budget
from bytemill.graph.onnx.decisions import MALFORMED, Decisions
from bytemill.graph.onnx.free_axes import FreeAxes
from bytemill.graph.onnx.operators import OPERATORS, OnnxNode
from bytemill.graph.onnx.operators.onnx_node import Body, Branch, dtype_of
from bytemill.graph.onnx.opset_6 import in_opset_7
from bytemill.graph.onnx.reader import NEWEST_OPSET, Reader
from bytemill.graph.onnx.subgraphs import (
    domain_of,
    name_of,
    nodes_in,
    op_type_of,
    origins_of,
    outer_reads_of,
    reads_of,
    running_order,
    title_of,
)
from bytemill.graph.primitives.elementwise import Cast

# For an input that declares no number of axes, the likeliest first. Inputs that differ get only the first four.
_RANKS = (2, 4, 3, 1, 5, 0)


def translate(reader: Reader) -> Graph:
    with np.errstate(all="ignore"):
        weights = {tensor.name for tensor in reader.graph.initializer}
        names = [x.name for x in reader.graph.input if _declared_rank(x) is None and x.name not in weights]
        return _with_names_joined(reader, _fitting_ranks(reader, names) if names else {}).graph()


def _with_names_joined(reader: Reader, ranks: Mapping[str, int]) -> "_Translator":
    axes = FreeAxes()
    translator = _Translator(reader, axes, ranks)
    # Only a translation shows which axes the graph lines up. One that failed may have needed them to be equal.
    op_types = map(op_type_of, reader.graph.node)
    if axes.join_all() if translator.failed else axes.join_lined_up(translator.graph().nodes(), op_types):
        del translator  # it holds a copy of every weight
        translator = _Translator(reader, axes, ranks)
    return translator


def _fitting_ranks(reader: Reader, names: Sequence[str]) -> dict[str, int]:
    """The first ranks for these inputs that suit every node and the outputs' declared ranks, or else the nearest."""
    mixed = islice(product(_RANKS[:4], repeat=len(names)), 16)
    misfits = {}
    for ranks in dict.fromkeys([*((rank,) * len(names) for rank in _RANKS), *mixed]):
        misfits[ranks] = _with_names_joined(reader, dict(zip(names, ranks, strict=True))).misfits()
        if not any(misfits[ranks]):
            break
    return dict(zip(names, min(misfits, key=misfits.__getitem__), strict=True))


def _declared_rank(entry: ValueInfoProto) -> int | None:
    tensor = entry.type.tensor_type
    return len(tensor.shape.dim) if tensor.HasField("shape") else None


class _Scope:
    """The tensors of one graph by name. A branch also sees those of the graphs around it."""

    def __init__(self, graph: GraphProto, outer: "_Scope | None" = None) -> None:
        self.initializers = {tensor.name: tensor for tensor in graph.initializer}
        self.values: dict[str, Node] = {}
        self.outer = outer

    def owner_of(self, name: object) -> "_Scope | None":
        return self if name in self.values or name in self.initializers else self.outer and self.outer.owner_of(name)

    def __contains__(self, name: object) -> bool:
        return self.owner_of(name) is not None


class _Translator:
    """Making one translates the model."""

    def __init__(self, reader: Reader, axes: FreeAxes, ranks: Mapping[str, int]) -> None:
        self.reader, self.axes, self.ranks = reader, axes, ranks
        declared = reader.graph
        self.scope = _Scope(declared)
        self.failed: set[str] = set()  # the results of bad nodes, and all that follows from them
        self.problems = Problems()
        self.budget = Budget(reader.stored_bytes)
        self.decisions = Decisions(self.budget)
        for role, entries in (("input", declared.input), ("output", declared.output)):
            names = [entry.name for entry in entries]
            if len(set(names)) < len(names) or not all(isinstance(x, str) and x[:1] not in HIDDEN for x in names):
                raise UnsupportedModel(f"each {role} needs a name of its own; the model has {names!r:.200}")
        self.inputs = tuple(self._input(entry) for entry in declared.input if entry.name not in self.scope.initializers)
        for node in running_order(declared):
            self._attempt(node)

    def graph(self) -> Graph:
        self.problems.raise_any()
        outputs = {entry.name: self._output(entry) for entry in self.reader.graph.output}
        seed = (self.decisions.seed,) if self.decisions.streams else ()
        return Graph(self.inputs + seed, outputs | self.decisions.hidden)

    def misfits(self) -> tuple[int, int]:
        """How many tensors could not be made, and how many outputs have another rank than the file declares."""
        outputs = (entry for entry in self.reader.graph.output if entry.name not in self.failed)
        fits = [_declared_rank(entry) in (None, self._value(entry.name, self.scope).rank) for entry in outputs]
        return len(self.failed), fits.count(False)

    def _input(self, entry: ValueInfoProto) -> Node:
        tensor = entry.type.tensor_type
        try:
            if not entry.type.HasField("tensor_type"):
                raise UnsupportedModel("it must be a tensor")
            check_dtype(dtype := dtype_of(tensor.elem_type))
            declared = tensor.shape.dim or [TensorShapeProto.Dimension()] * self.ranks.get(entry.name, 0)
            shape = tuple(
                dim.dim_value
                if dim.HasField("dim_value") and dim.dim_value >= 0
                else self.axes.size_of(entry.name, axis, dim.dim_param)
                for axis, dim in enumerate(declared)
            )
            node = Node(Input(entry.name, dtype, shape), name=entry.name)
        except Error as error:
            self.problems.add(f"input {entry.name!r:.200}", str(error))
            self.failed.add(entry.name)
            node = Node(Input(entry.name, FLOAT32, ()))
        self.scope.values[entry.name] = Node(Cast(FLOAT32), [node], entry.name) if node.dtype == FLOAT16 else node
        return node

    def _output(self, entry: ValueInfoProto) -> Node:
        def finished(inputs: list[Node | None]) -> list[Node]:
            (node,) = filter(None, inputs)
            check_dtype(node.dtype)
            is_half = entry.type.tensor_type.elem_type == TensorProto.FLOAT16 and node.dtype == FLOAT32
            return [Node(Cast(FLOAT16), [node], entry.name) if is_half else node]

        return self.decisions.for_each_split([self._value(entry.name, self.scope)], finished)[0]

    def _value(self, name: str, scope: _Scope) -> Node:
        owner = scope.owner_of(name)
        assert owner is not None, "the nodes are in running order"
        if name not in owner.values:
            owner.values[name] = Node(Constant(self.reader.array(owner.initializers[name])), name=name)
            self.budget.make([owner.values[name]])
        return owner.values[name]

    def _attempt(self, node: NodeProto) -> None:
        """Translate a node of the main graph, or note what is wrong with it."""
        results = None
        # An error after a bad node might only follow from it.
        if self._is_supported(node) and self.failed.isdisjoint(reads_of(node)):
            inputs = self._inputs(node, self.scope)
            try:
                results = self._translated(node, inputs, self.scope)
            except MALFORMED as error:
                self.budget.make([])
                self.problems.add(title_of(node), str(error))
        if results is None:
            self.failed.update(filter(None, node.output))

    def _is_supported(self, node: NodeProto) -> bool:
        if (domain_of(node.domain), node.op_type) not in OPERATORS:
            self.problems.add_missing(op_type_of(node), name_of(node))
            return False
        return True

    def _inputs(self, node: NodeProto, scope: _Scope) -> list[Node | None]:
        outer = [name for entry in node.attribute if entry.name == "body" for name in outer_reads_of(entry.g)]
        return [self._value(name, scope) if name else None for name in (*node.input, *outer)]

    def _translated(self, node: NodeProto, inputs: list[Node | None], scope: _Scope) -> Sequence[Node]:
        """The node's results, which also enter the scope."""
        names = list(node.output)
        while not names[-1]:
            names.pop()
        domain = domain_of(node.domain)
        opset = self.reader.opsets.get(domain, 1 if domain else NEWEST_OPSET)
        attributes = {
            name: self._subgraph(name, value, scope) if isinstance(value, GraphProto) else value
            for name, value in self.reader.attributes(node).items()
        }

        def translate_once(inputs: list[Node | None]) -> list[Node]:
            self.budget.read(filter(None, inputs))
            given = OnnxNode(node.op_type, opset, inputs, attributes, len(names), self.decisions)
            made = OPERATORS[domain, node.op_type](in_opset_7(given) if opset < 7 and not domain else given)
            results = [made] if isinstance(made, Node) else list(made)
            if len(results) < len(names):
                raise UnsupportedModel(f"it names {len(names)} outputs, and has {len(results)}")
            self.budget.make(results[: len(names)])
            return results[: len(names)]

        with named(title_of(node)):
            results = self.decisions.for_each_split(inputs, translate_once)
        scope.values.update(zip(names, results, strict=True))
        return results

    def _subgraph(self, attribute: str, graph: GraphProto, outer: _Scope) -> Branch | Body:
        if attribute != "body":
            return Branch(partial(self._outputs_of, graph, outer, (), ()))
        weights, outer_names = {tensor.name for tensor in graph.initializer}, outer_reads_of(graph)
        inputs = [entry for entry in graph.input if entry.name not in weights]
        places = {entry.name: place for place, entry in enumerate(inputs)}
        translate = partial(self._outputs_of, graph, outer, [entry.name for entry in inputs] + outer_names)
        passed_on = {(places[name], place) for place, name in enumerate(origins_of(graph)) if name in places}
        return Body(translate, [_declared_rank(entry) or 0 for entry in inputs], len(outer_names), passed_on)

    def _outputs_of(self, graph: GraphProto, outer: _Scope, names: Sequence[str], given: Sequence[Node]) -> list[Node]:
        """The outputs of a subgraph, in which these names have the `given` values. Its first problem is raised."""
        scope = _Scope(graph, outer)
        scope.values.update(zip(names, given, strict=True))
        self.budget.repeat(len(graph.initializer) // 10 + sum(1 + len(x.input) // 10 for x in nodes_in(graph.node)))
        if any(scope.owner_of(entry.name) is not scope for entry in graph.input):
            raise UnsupportedModel("a branch cannot have inputs")
        nodes = running_order(graph, outer)
        if not all(list(map(self._is_supported, nodes))):
            raise UnsupportedModel("a graph within it has an operator that is not supported")
        for node in nodes:
            try:
                self._translated(node, self._inputs(node, scope), scope)
            except MALFORMED as error:
                kind = InvalidArgument if isinstance(error, InvalidArgument) else UnsupportedModel
                raise kind(f"{title_of(node)}: {error}") from None
        return [self._value(entry.name, scope) for entry in graph.output]
