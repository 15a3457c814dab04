"""Traces the programs that a model's first requests are likely to need, for the packed cache to keep."""

from contextlib import suppress

from bytemill.binding import machine
from bytemill.binding.sizes import Trace
from bytemill.binding.stored_program import StoredProgram
from bytemill.errors import InvalidArgument, LimitExceeded
from bytemill.graph.ir.nodes import Graph
from bytemill.graph.sizes.dims import Dim, known
from bytemill.graph.stages import has_decisions
from bytemill.runtime.layout import Layout

# A program serves most sizes that are like the one it was traced on. But 1 is like no other, and 2 offsets are 1 text.
_FIRST_AXES = (1, 2, 5)
_OTHER_AXES = (224, 32)  # the first that suits the model
_MOST_NODES = 4096


@machine.standard_floats()
def likely_programs(graph: Graph) -> list[StoredProgram]:
    if has_decisions(graph) or len(graph.nodes()) > _MOST_NODES:
        return []
    free = [(axis, size) for x in graph.inputs for axis, size in enumerate(x.shape) if isinstance(size, Dim)]
    names = sorted({size.terms[0].name for _, size in free})
    firsts = {size.terms[0].name for axis, size in free if not axis}
    programs: list[StoredProgram] = []
    for first in _FIRST_AXES:
        for other in _OTHER_AXES:
            sizes = [first if name in firsts else other for name in names]
            with suppress(InvalidArgument, LimitExceeded):
                if not any(program.restored().bind(sizes) for program in programs):
                    programs.append(_traced(graph, dict(zip(names, sizes, strict=True))))
                break
    return programs


def _traced(graph: Graph, axes: dict[str, int]) -> StoredProgram:
    trace = Trace()
    try:
        graph = graph.bound({name: trace.axis(index, size) for index, (name, size) in enumerate(axes.items())})
        output_sizes = [size for node in graph.outputs.values() for size in known(node.shape)]
        return StoredProgram.of(trace, Layout(graph).steps, output_sizes)
    finally:
        trace.close()
