"""Lowers a graph whose sizes are numbers to steps, and says where each tensor lies and how long it is needed.

A run's buffers are the arena, then the inputs, then the outputs. Offsets within the arena are left to C, as they
differ with every shape.
"""

import math
from collections import Counter

from bytemill.binding.program import Buffer, Operand, Place, Room, Step
from bytemill.errors import InvalidArgument
from bytemill.graph.ir.lowering import Alias, Planned
from bytemill.graph.ir.nodes import Graph, Node
from bytemill.graph.primitives.movement import Expand
from bytemill.graph.sizes.dims import known


class Layout:
    """`planned` has the nodes that need a step, in the order of `steps`."""

    def __init__(self, graph: Graph) -> None:
        self.planned: dict[Node, Planned] = {}
        self._nbytes: dict[Node, int] = {}
        self._views: dict[Node, tuple[Node, int]] = {}  # so many bytes into another tensor
        self._places: dict[Node, Place] = {x: Buffer(1 + i) for i, x in enumerate(graph.inputs)}
        for node in graph.nodes()[len(graph.inputs) :]:
            self._add(node)
        for buffer, node in enumerate(graph.outputs.values(), 1 + len(graph.inputs)):
            owner = self._owner(node)
            if owner in self._places or owner.dtype != node.dtype or self.nbytes(owner) != self.nbytes(node):
                self._add(owner := Node(Expand(node.shape), [node], node.name))  # a plain copy
            self._places[owner] = Buffer(buffer)
        self.steps = self._steps()

    def nbytes(self, node: Node) -> int:
        if node not in self._nbytes:
            self._nbytes[node] = math.prod(known(node.shape)) * node.dtype.itemsize
        return self._nbytes[node]

    def _add(self, node: Node) -> None:
        try:
            lowered = node.op.lower(node)
        except InvalidArgument as error:
            raise InvalidArgument(f"{node.name}: {error}") from None
        if isinstance(lowered, Planned):
            self.planned[node] = lowered
        elif isinstance(lowered, Alias):
            owner, earlier = self._views.get(node.inputs[0], (node.inputs[0], 0))
            self._views[node] = owner, earlier + lowered.offset
        else:
            self._places[node] = lowered

    def _owner(self, node: Node) -> Node:
        return self._views[node][0] if node in self._views else node

    def _operand(self, node: Node, is_last_use: bool = False) -> Operand:
        owner, offset = self._views.get(node, (node, 0))
        return Operand(self._places[owner], offset, self.nbytes(node), is_last_use)

    def _steps(self) -> list[Step]:
        last_reader = {self._owner(x): node for node, lowered in self.planned.items() for x in lowered.inputs}
        steps: list[Step] = []
        for node, lowered in self.planned.items():
            reads = Counter(map(self._owner, lowered.inputs))
            dying = {x for x in reads if last_reader[x] is node and isinstance(self._places[x], Room)}
            if node not in self._places:
                reusable = (x for x in map(self._owner, lowered.overwritable) if x in dying and reads[x] == 1)
                reused = next((x for x in reusable if self.nbytes(x) == self.nbytes(node)), None)
                self._places[node] = self._places[reused] if reused else Room(len(steps))
                dying.discard(reused)
            inputs = []
            for x in lowered.inputs:
                inputs.append(self._operand(x, is_last_use=self._owner(x) in dying))
                dying.discard(self._owner(x))  # a room that is read twice is freed once
            steps.append(Step(node.name, lowered.plan, inputs, self._operand(node)))
        return steps
