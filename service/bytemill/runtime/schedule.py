"""Fixes a graph to one shape of request, in C alone if one of the programs traced so far serves that shape."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from operator import attrgetter
from typing import NamedTuple
from weakref import WeakValueDictionary

from bytemill.binding import machine
from bytemill.binding.program import Binding, Program
from bytemill.caches import SharedCache
from bytemill.graph.ir.nodes import DType, Graph, Node
from bytemill.graph.primitives.loops import Loop, sizes_needed
from bytemill.graph.stages import Cut, Outcomes, cut, has_decisions, outcomes_for
from bytemill.runtime.compiled import Compiled
from bytemill.runtime.layout import Layout
from bytemill.runtime.tracing import Axes, slots_of, trace_program
from bytemill.tensors import Shape

# Most models need two or three programs, since an axis of size 1 changes what is broadcast.
MAX_PROGRAMS, MAX_PROGRAM_BYTES = 32, 8 * 2**20
# A server may merge requests into batches of many sizes, so small models keep more schedules than large ones.
MAX_SCHEDULES, MAX_SCHEDULE_BYTES = 64, 8 * 2**20

PYTHON_BYTES_PER_NODE = 2048
_PYTHON_BYTES_PER_SCHEDULE = 1024
_SCHEDULE_BYTES_PER_NODE = 32 * 2**10  # enough that a huge graph still keeps a schedule


class Cost(NamedTuple):
    """What one run takes: memory beside the weights and inputs, and operations."""

    memory_bytes: int
    work: int

    @staticmethod
    def in_turn(costs: "list[Cost]") -> "Cost":
        """The work of all, and the memory of the largest."""
        return Cost(max((cost.memory_bytes for cost in costs), default=0), sum(cost.work for cost in costs))


@dataclass(frozen=True, eq=False)
class Stage:
    """What one program runs: for most models, the whole graph. `rest` plans what follows, if anything does.

    If a `loop` runs between the two, then `body` plans its turns.
    """

    graph: Callable[[], Graph]
    inputs: list[tuple[str, DType]]
    outputs: list[tuple[str, DType, int]]  # the last is the rank
    readings: dict[str, tuple[str, ...]] = field(default_factory=dict)
    rest: "Planner | None" = None
    body: "Planner | None" = None
    loop: Loop | None = None

    @classmethod
    def of(cls, parts: Cut) -> "Stage":
        graph, readings, rest, loop = parts
        inputs = [(x.name, x.dtype) for x in graph.inputs]
        outputs = [(name, y.dtype, y.rank) for name, y in graph.outputs.items()]
        later, body = (Planner(Compiled(x, None, {})) if x else None for x in (rest, loop.body if loop else None))
        return cls(lambda: graph, inputs, outputs, readings, later, body, loop)


class Schedule:
    """A native plan for each step and a place for each tensor. `nbytes` is the size of the schedule itself."""

    __slots__ = ("arena_bytes", "axes", "binding", "cost", "nbytes", "outputs", "stage")

    def __init__(self, stage: Stage, axes: Axes, binding: Binding) -> None:
        sizes, memory_bytes = iter(binding.reported), binding.arena_bytes
        self.outputs: list[tuple[str, Shape, DType, int]] = []  # the last is the size in bytes
        for name, dtype, rank in stage.outputs:
            shape = tuple(islice(sizes, rank))
            nbytes = math.prod(shape) * dtype.itemsize
            self.outputs.append((name, shape, dtype, nbytes))
            memory_bytes += nbytes
        self.stage, self.axes, self.binding, self.arena_bytes = stage, axes, binding, binding.arena_bytes
        self.nbytes = binding.nbytes + _PYTHON_BYTES_PER_SCHEDULE
        self.cost = Cost(memory_bytes, binding.work)

    @machine.standard_floats()
    def steps(self) -> list[Node]:
        """The node that each step computes, with plain numbers for its sizes."""
        return list(Layout(self.stage.graph().bound(self.axes)).planned)


class Planner:
    """Makes one graph's schedules, from any number of threads, and keeps the newest under keys of the caller's choice.

    Threads share it without waiting for a lock, which a fork could leave held.
    """

    def __init__(self, compiled: Compiled) -> None:
        outline = compiled.outline
        self.graph, self.node_count = compiled.graph, outline.node_count
        self.inputs = [(x.name, x.dtype) for x in outline.inputs]
        whole = Stage(self.graph, self.inputs, [(name, dtype, len(shape)) for name, dtype, shape in outline.outputs])
        self.programs = tuple((program.restored(), whole) for program in compiled.programs)  # replaced whole
        self.schedules = self._no_schedules()
        self.latest: tuple[object, Schedule | None] = None, None  # the key that was last found, and its schedule
        self.pinned_at: list[str] = []  # where the newest program lost a formula; see `Trace`
        self._stages: WeakValueDictionary[Outcomes, Stage] = WeakValueDictionary()

    @cached_property
    def size_names(self) -> list[str]:
        """Those that its programs are bound to."""
        return sizes_needed(self.graph())

    @property
    def nbytes(self) -> int:
        """The size of its programs and schedules, and of those of later stages."""
        total, pending = 0, [self]
        while pending:
            planner = pending.pop()
            total += int(planner.schedules.currsize) + sum(program.nbytes for program, _ in planner.programs)
            later = {part for _, stage in planner.programs for part in (stage.rest, stage.body) if part}
            total += PYTHON_BYTES_PER_NODE * sum(rest.node_count for rest in later)
            pending += later
        return total

    def schedule(self, key: object, axes: Axes) -> Schedule:
        """A new schedule, which is kept under the key."""
        schedule = self.bind(axes) or self.trace(axes)  # tracing may replace the cache
        return self.schedules.keep(key, schedule)

    def bind(self, axes: Axes) -> Schedule | None:
        """The schedule, if a program's guards hold. This takes about a microsecond a step."""
        sizes = slots_of(axes)
        for program, stage in self.programs:
            if binding := program.bind(sizes):
                return Schedule(stage, axes, binding)
        return None

    def trace(self, axes: Axes) -> Schedule:
        """The schedule, from a new program. The shape rules run in Python, and raise whatever error the shape has."""
        stages = []

        def graph_for(traced: Axes) -> Graph:
            stages.append(self._stage(traced))
            return stages[0].graph()

        program, self.pinned_at = trace_program(graph_for, axes, Program.of)
        (stage,), binding = stages, program.bind(slots_of(axes))
        assert binding, "a program's guards hold for the shape that it was traced on"
        count = min(max(MAX_PROGRAM_BYTES // program.nbytes, 2), MAX_PROGRAMS)
        if len(self.programs) >= count:  # one is dropped, which its schedules would keep alive
            self.schedules, self.latest = self._no_schedules(), (None, None)
        self.programs = ((program, stage), *self.programs)[:count]
        return Schedule(stage, axes, binding)

    def _stage(self, axes: Axes) -> Stage:
        """With traced sizes, each choice leaves a guard, so a program serves only requests that take its branches."""
        graph = self.graph()
        if not has_decisions(graph):
            return Stage.of(Cut(graph, {}, None))
        outcomes = outcomes_for(graph, axes)
        return self._stages.get(outcomes) or self._stages.setdefault(outcomes, Stage.of(cut(graph, outcomes)))

    def _no_schedules(self) -> SharedCache[object, Schedule]:
        return SharedCache(MAX_SCHEDULES, most_schedule_bytes(self.node_count), attrgetter("nbytes"))


def most_schedule_bytes(node_count: int) -> int:
    return max(MAX_SCHEDULE_BYTES, _SCHEDULE_BYTES_PER_NODE * node_count)
