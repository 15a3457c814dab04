"""Traces the programs that a model's first requests are likely to need, for the packed cache to keep."""

from contextlib import suppress

from bytemill.binding.stored_program import StoredProgram
from bytemill.errors import InvalidArgument, LimitExceeded
from bytemill.graph.ir.nodes import Graph
from bytemill.graph.sizes.dims import Dim
from bytemill.graph.stages import has_decisions
from bytemill.runtime.tracing import slots_of, trace_program

# A program serves most sizes that are like the one it was traced on. But 1 is like no other, and 2 offsets are 1 text.
_FIRST_AXES = (1, 2, 5)
_OTHER_AXES = (224, 32)  # the first that suits the model
_MOST_NODES = 4096


def likely_programs(graph: Graph) -> list[StoredProgram]:
    if has_decisions(graph) or len(graph.nodes()) > _MOST_NODES:
        return []
    free = [(axis, size) for x in graph.inputs for axis, size in enumerate(x.shape) if isinstance(size, Dim)]
    firsts = {size.terms[0].name for axis, size in free if not axis}
    programs: list[StoredProgram] = []
    for first in _FIRST_AXES:
        for other in _OTHER_AXES:
            axes = {name: first if name in firsts else other for _, size in free for name in size.names}
            with suppress(InvalidArgument, LimitExceeded):
                if not any(program.restored().bind(slots_of(axes)) for program in programs):
                    programs.append(trace_program(lambda _: graph, axes, StoredProgram.of)[0])
                break
    return programs
