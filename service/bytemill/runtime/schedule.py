"""Fixes a graph to one shape of request, in C alone if one of the programs traced so far serves that shape."""

import math
from collections.abc import Mapping
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from bytemill.binding import machine
from bytemill.binding.program import Binding, Program
from bytemill.binding.sizes import Trace
from bytemill.graph.dims import known
from bytemill.graph.nodes import Graph, Node
from bytemill.runtime.layout import Layout
from bytemill.tensors import Shape

# Most models need two or three programs, since an axis of size 1 changes what is broadcast.
MAX_PROGRAMS, MAX_PROGRAM_BYTES = 32, 8 * 2**20

_PYTHON_BYTES_PER_SCHEDULE = 1024


class Cost(NamedTuple):
    """What one run takes: memory beside the weights and inputs, and operations."""

    memory_bytes: int
    work: int


class Schedule:
    """A native plan for each step and a place for each tensor. `nbytes` is the size of the schedule itself."""

    __slots__ = ("arena_bytes", "binding", "cost", "nbytes", "outputs")

    def __init__(self, graph: Graph, binding: Binding) -> None:
        sizes, memory_bytes = iter(binding.reported), binding.arena_bytes
        self.outputs: list[tuple[str, Shape, np.dtype[Any], int]] = []  # the last is the size in bytes
        for name, node in graph.outputs.items():
            shape = tuple(islice(sizes, node.rank))
            nbytes = math.prod(shape) * node.dtype.itemsize
            self.outputs.append((name, shape, node.dtype, nbytes))
            memory_bytes += nbytes
        self.binding, self.arena_bytes = binding, binding.arena_bytes
        self.nbytes = binding.nbytes + _PYTHON_BYTES_PER_SCHEDULE
        self.cost = Cost(memory_bytes, binding.work)


class Planner:
    """Makes one graph's schedules, from any number of threads. `axes` gives the size of each free axis by name."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.programs: tuple[Program, ...] = ()  # the newest first; replaced whole, so that no lock is needed
        self.pinned_at: list[str] = []  # where the newest program lost a formula; see `Trace`

    @property
    def nbytes(self) -> int:
        return sum(program.nbytes for program in self.programs)

    def bind(self, axes: Mapping[str, int]) -> Schedule | None:
        """The schedule, if a program's guards hold. This takes about a microsecond a step."""
        sizes = [axes[name] for name in sorted(axes)]
        for program in self.programs:
            if binding := program.bind(sizes):
                return Schedule(self.graph, binding)
        return None

    @machine.standard_floats()
    def trace(self, axes: Mapping[str, int]) -> Schedule:
        """The schedule, from a new program. The shape rules run in Python, and raise whatever error the shape has."""
        names, trace = sorted(axes), Trace()
        try:
            graph = self._bound({name: trace.axis(index, axes[name]) for index, name in enumerate(names)})
            output_sizes = [size for node in graph.outputs.values() for size in known(node.shape)]
            program = Program(trace, Layout(graph).steps, output_sizes)
        finally:
            trace.close()
        binding = program.bind([axes[name] for name in names])
        assert binding, "a program's guards hold for the shape that it was traced on"
        count = min(max(MAX_PROGRAM_BYTES // program.nbytes, 2), MAX_PROGRAMS)
        self.programs, self.pinned_at = (program, *self.programs)[:count], trace.pinned_at
        return Schedule(self.graph, binding)

    @machine.standard_floats()
    def steps(self, axes: Mapping[str, int]) -> list[Node]:
        """The node that each step of the schedule computes, with plain numbers for its sizes."""
        return list(Layout(self._bound(axes)).tasks)

    def _bound(self, axes: Mapping[str, int]) -> Graph:
        return self.graph.bound(axes) if axes else self.graph
