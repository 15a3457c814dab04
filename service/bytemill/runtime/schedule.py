"""A graph fixed to one shape of request: its steps in order, and where each tensor lies.

A run's buffers are the arena, then the inputs, then the outputs.
"""

import math
from typing import NamedTuple

from bytemill.binding.plan import Plan
from bytemill.binding.program import POINTER_BYTES, Place, Program, Step
from bytemill.errors import InvalidArgument
from bytemill.graph.dims import known
from bytemill.graph.lowering import Alias, Task
from bytemill.graph.nodes import Graph, Node
from bytemill.graph.primitives.movement import Expand
from bytemill.runtime.arena import Arena
from bytemill.tensors import Array, Shape

_PYTHON_BYTES_PER_STEP = 2048


class Cost(NamedTuple):
    """What one run takes: memory beside the weights and inputs, and operations."""

    memory_bytes: int
    work: int


class Schedule:
    """`nodes` has the node that each step of `program` computes. `nbytes` is the size of the schedule itself."""

    __slots__ = ("arena_bytes", "cost", "nbytes", "nodes", "outputs", "program")

    def __init__(self, graph: Graph) -> None:
        layout = _Layout(graph)
        steps = layout.steps()
        self.program = Program(steps)
        self.nodes = list(layout.tasks)
        self.outputs = layout.outputs
        self.arena_bytes = layout.arena.size
        self.nbytes = sum(step.plan.nbytes + _PYTHON_BYTES_PER_STEP for step in steps)
        memory_bytes = self.arena_bytes + sum(map(nbytes_of, graph.outputs.values()))
        self.cost = Cost(memory_bytes, sum(step.plan.work for step in steps))


def nbytes_of(node: Node) -> int:
    return math.prod(known(node.shape)) * node.dtype.itemsize


class _Layout:
    def __init__(self, graph: Graph) -> None:
        self.arena = Arena()
        self.tasks: dict[Node, Task] = {}
        self.views: dict[Node, tuple[Node, int]] = {}  # so many bytes into another tensor
        self.places: dict[Node, Place | Array] = {x: Place(1 + i) for i, x in enumerate(graph.inputs)}
        self.outputs: list[tuple[str, Plan, Shape]] = []  # each with the plan that writes it
        for node in graph.nodes()[len(graph.inputs) :]:
            self._add(node)
        for buffer, (name, node) in enumerate(graph.outputs.items(), 1 + len(graph.inputs)):
            owner = self._owner(node)
            if owner in self.places or (owner.dtype, nbytes_of(owner)) != (node.dtype, nbytes_of(node)):
                self._add(owner := Node(Expand(node.shape), [node], node.name))  # a plain copy
            self.places[owner] = Place(buffer)
            self.outputs.append((name, self.tasks[owner].plan, known(node.shape)))

    def _add(self, node: Node) -> None:
        try:
            lowered = node.op.lower(node)
        except InvalidArgument as error:
            raise InvalidArgument(f"{node.name}: {error}") from None
        if isinstance(lowered, Task):
            self.tasks[node] = lowered
        elif isinstance(lowered, Alias):
            owner, earlier = self.views.get(node.inputs[0], (node.inputs[0], 0))
            self.views[node] = owner, earlier + lowered.offset
        else:
            self.places[node] = lowered

    def _owner(self, node: Node) -> Node:
        return self.views[node][0] if node in self.views else node

    def _place(self, node: Node) -> Place | Array:
        owner, offset = self.views.get(node, (node, 0))
        place = self.places[owner]
        if isinstance(place, Place):
            return Place(place.buffer, place.offset + offset)
        return place.reshape(-1)[offset // place.itemsize :]

    def steps(self) -> list[Step]:
        self.arena.take(POINTER_BYTES * max(len(task.inputs) for task in self.tasks.values()))
        last_reader = {self._owner(x): node for node, task in self.tasks.items() for x in task.inputs}
        offsets: dict[Node, int] = {}  # of the tensors now in the arena
        steps = []
        for node, task in self.tasks.items():
            owners = [self._owner(x) for x in task.inputs]
            dying = [x for x in dict.fromkeys(owners) if x in offsets and last_reader[x] is node]
            if node not in self.places:
                reusable = (x for x in map(self._owner, task.overwritable) if x in dying and owners.count(x) == 1)
                if reused := next((x for x in reusable if nbytes_of(x) == nbytes_of(node)), None):
                    dying.remove(reused)
                offsets[node] = offsets.pop(reused) if reused else self.arena.take(nbytes_of(node))
                self.places[node] = Place(0, offsets[node])
            output, scratch = self.places[node], self.arena.take(task.plan.scratch_bytes)
            assert isinstance(output, Place)
            steps.append(Step(task.plan, [self._place(x) for x in task.inputs], output, Place(0, scratch)))
            for offset in (scratch, *map(offsets.pop, dying)):
                self.arena.release(offset)
        return steps
