"""Makes a program of a graph, by running its shape rules and lowerings once on sizes that remember their formulas."""

import gc
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import TypeVar

from bytemill.binding import machine
from bytemill.binding.program import Step
from bytemill.binding.sizes import Trace, as_slot
from bytemill.graph.ir.nodes import Graph
from bytemill.graph.sizes.dims import known
from bytemill.runtime.layout import Layout

Written = TypeVar("Written")

Axes = Mapping[str, int]
"""The size of each free axis by name, and of each size that earlier stages have found."""


@machine.standard_floats()
def trace_program(
    graph_for: Callable[[Axes], Graph], axes: Axes, write: Callable[[Trace, Sequence[Step], Sequence[int]], Written]
) -> tuple[Written, list[str]]:
    """What `write` makes of the steps and the outputs' sizes, and where a size was pinned. Bad shapes raise."""
    trace = Trace()
    with ExitStack() as afterwards:
        afterwards.callback(trace.close)
        # Nearly all that is made here lives to the end. Collections would find nothing, and grow with the graph.
        if gc.isenabled():
            gc.disable()
            afterwards.callback(gc.enable)
        traced = {name: trace.axis(index, axes[name]) for index, name in enumerate(sorted(axes))}
        graph = graph_for(traced).bound(traced)
        output_sizes = [size for node in graph.outputs.values() for size in known(node.shape)]
        return write(trace, Layout(graph).steps, output_sizes), trace.pinned_at


def slots_of(axes: Axes) -> list[int]:
    """The sizes as a program is bound to them."""
    return [as_slot(axes[name]) for name in sorted(axes)]
