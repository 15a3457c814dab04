"""A loaded model: immutable weights, and the schedules and working memory that its runs leave behind."""

from collections.abc import Mapping
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any

import numpy as np

from bytemill.binding.plan import ALIGNED_OUTPUT_BYTES, aligned_array, aligned_bytes
from bytemill.binding.program import pointer_to
from bytemill.errors import LimitExceeded
from bytemill.graph.ir.nodes import Graph, Node
from bytemill.runtime.compiled import Compiled, public_shape
from bytemill.runtime.feeds import free_axes_of
from bytemill.runtime.schedule import PYTHON_BYTES_PER_NODE, Cost, Planner, Schedule
from bytemill.runtime.stages import run_stages
from bytemill.tensors import Array, TensorSpec

if TYPE_CHECKING:  # it imports pydantic
    from bytemill.inputs.labels import Labels

# Binding a larger graph than this takes more than a few milliseconds.
MAX_QUICK_NODES = 4096

# A later stage may have to be traced, or turn out large, so such a run must never pass for a tiny one.
LEAST_WORK_OF_STAGES = 2**20

_traits_of = attrgetter("__class__", "dtype", "shape")
_CACHE_BYTES = 2 * 2**20
_CONTIGUOUS_AND_ALIGNED = 0x101  # of NumPy's flags


class Model:
    """What `bytemill.load` returns. Any number of threads may run it at once.

    `inputs` and `outputs` describe its tensors. `batching` says whether requests may be joined along axis 0 ("rows")
    or by their offsets ("sequences"), each still getting the bits that it would get alone.
    """

    labels: "Labels | None" = None  # the names of its classes, if its file holds them

    def __init__(self, compiled: Compiled, from_cache: bool = False) -> None:
        self._compiled, outline = compiled, compiled.outline
        self.batching, self.from_cache, self.packed_bytes = compiled.batching, from_cache, outline.packed_bytes
        self._inputs = {x.name: x for x in outline.inputs}
        self.inputs = tuple(TensorSpec(x.name, x.dtype, public_shape(x)) for x in outline.inputs)
        self.outputs = tuple(TensorSpec(*output) for output in outline.outputs)
        self._fixed_bytes = self.packed_bytes + PYTHON_BYTES_PER_NODE * outline.node_count
        # A batch reads the weights once for all its rows, which pays only until its activations outweigh them.
        self._most_arena_bytes = max(self.packed_bytes // 2, _CACHE_BYTES)
        self._planner = Planner(compiled)
        self._cost_of_stages = Cost(0, 0)
        self._idle_arenas: list[Any] = []

    def __repr__(self) -> str:
        inputs, outputs = (", ".join(spec.name for spec in specs) for specs in (self.inputs, self.outputs))
        return f"<bytemill.Model ({inputs}) -> ({outputs})>"

    @property
    def graph(self) -> Graph:
        return self._compiled.graph()

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """Every output by name, as new arrays, for every input by name."""
        schedule = self._schedule(feeds)
        if schedule.stage.rest:
            outputs, self._cost_of_stages = run_stages(schedule, feeds, self._run)
            return outputs
        if schedule.arena_bytes <= self._most_arena_bytes or self.batching != "rows":
            return self._run(schedule, feeds)
        return self._run_in_pieces(schedule, feeds)

    def steps(self, feeds: Mapping[str, Array]) -> list[Node]:
        """The node that each step of a run on `feeds` computes. All stages but the last have to run for that."""
        steps: list[Node] = []

        def list_and_run(schedule: Schedule, tensors: Mapping[str, Array]) -> dict[str, Array]:
            steps.extend(schedule.steps())
            return self._run(schedule, tensors) if schedule.stage.rest else {}

        run_stages(self._schedule(feeds), feeds, list_and_run)
        return steps

    def profile(self, feeds: Mapping[str, Array]) -> list[float]:
        """Run once, and give the seconds that each of `steps` took."""
        seconds: list[float] = []
        run_stages(self._schedule(feeds), feeds, partial(self._run, seconds=seconds))
        return seconds

    def cost(self, feeds: Mapping[str, Array]) -> Cost:
        """Check `feeds`, and say what running them would take, without allocating any of it.

        Where sizes depend on values, that is exact for the first stage, and otherwise a guess from the latest run.
        """
        return self._cost(self._schedule(feeds))

    def quick_cost(self, feeds: Mapping[str, Array]) -> Cost | None:
        """`cost` for an event loop: None where that would have to trace the graph in Python, or bind a huge one."""
        planner = self._planner
        try:
            return self._cost(planner.schedules[key := _key_of(feeds)])
        except KeyError:
            pass
        except (AttributeError, TypeError):
            return None
        schedule = planner.bind(self._axes_of(feeds)) if planner.node_count <= MAX_QUICK_NODES else None
        return self._cost(planner.schedules.keep(key, schedule)) if schedule else None

    @property
    def resident_bytes(self) -> int:
        """The memory held between runs: weights, programs, schedules and working memory."""
        return self._fixed_bytes + self._planner.nbytes + sum(map(len, self._idle_arenas))

    def truncating(self) -> "Model":
        """This model, but cutting a text that is past its token limit instead of refusing it."""
        return self

    def trim(self) -> None:
        """Free the programs, schedules and working memory. Later runs make them again."""
        self._planner = Planner(self._compiled)
        self._idle_arenas.clear()

    def _cost(self, schedule: Schedule) -> Cost:
        if not schedule.stage.rest:
            return schedule.cost
        (memory_bytes, work), latest = schedule.cost, self._cost_of_stages
        return Cost(max(memory_bytes, latest.memory_bytes), max(work, latest.work, LEAST_WORK_OF_STAGES))

    def _run_in_pieces(self, whole: Schedule, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """A few rows at a time, so that one layer's results are still in cache for the next."""
        rows, *other_counts = {len(x) for x in feeds.values()}
        step = max(1, rows * self._most_arena_bytes // whole.arena_bytes)
        costly_to_join = whole.cost.memory_bytes > 1.25 * whole.arena_bytes
        if step >= rows or other_counts or costly_to_join:
            return self._run(whole, feeds)
        pieces = ({name: x[first : first + step] for name, x in feeds.items()} for first in range(0, rows, step))
        results = [self._run(self._schedule(piece), piece) for piece in pieces]
        return {name: np.concatenate([result[name] for result in results]) for name in results[0]}

    def _run(
        self, schedule: Schedule, feeds: Mapping[str, Array], seconds: list[float] | None = None
    ) -> dict[str, Array]:
        try:
            arena = self._idle_arenas.pop()
        except IndexError:
            arena = ()
        try:
            if len(arena) < schedule.arena_bytes:
                arena = pointer_to(aligned_bytes(schedule.arena_bytes))
            buffers = [arena]
            for name, dtype in schedule.stage.inputs:
                tensor = feeds[name]
                is_laid_out = tensor.flags.num & _CONTIGUOUS_AND_ALIGNED == _CONTIGUOUS_AND_ALIGNED
                if not (is_laid_out and (tensor.dtype is dtype or tensor.dtype == dtype)):
                    tensor = np.array(tensor, dtype, order="C")
                buffers.append(pointer_to(tensor))
            outputs = {}
            for name, shape, dtype, nbytes in schedule.outputs:
                is_small = nbytes < ALIGNED_OUTPUT_BYTES
                tensor = outputs[name] = np.empty(shape, dtype) if is_small else aligned_array(shape, dtype, nbytes)
                buffers.append(pointer_to(tensor))
        except MemoryError:
            raise LimitExceeded(
                f"there is no room for the {schedule.cost.memory_bytes:,} bytes that this run needs"
            ) from None
        if seconds is None:
            schedule.binding.run(buffers)
        else:
            seconds += schedule.binding.time(buffers)
        self._idle_arenas.append(arena)
        return outputs

    def _schedule(self, feeds: Mapping[str, Array]) -> Schedule:
        planner = self._planner
        try:
            key, (latest_key, schedule) = _key_of(feeds), planner.latest
            if schedule and key == latest_key:  # comparing is quicker than hashing
                return schedule
            schedule = planner.schedules[key]
        except (AttributeError, KeyError, TypeError):
            schedule = None
        if schedule is None:
            axes = self._axes_of(feeds)  # raises whatever kept a key from being made
            return planner.schedule(key, axes)
        planner.latest = key, schedule
        return schedule

    def _axes_of(self, feeds: Mapping[str, Array]) -> dict[str, int]:
        return free_axes_of(self._inputs, feeds, self._compiled.outline.offsets)


def _key_of(feeds: Mapping[str, Array]) -> object:
    """All that `free_axes_of` checks, so that feeds whose key is known need no checking."""
    return *feeds, *map(_traits_of, feeds.values())
