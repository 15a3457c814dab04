"""A model that takes tensors: immutable weights, and the schedules and working memory that its runs leave behind."""

from collections.abc import Mapping, Sequence
from operator import attrgetter
from typing import Any

import numpy as np

from bytemill.binding.plan import ALIGNED_OUTPUT_BYTES, CONTIGUOUS_AND_ALIGNED, aligned_array, aligned_bytes
from bytemill.binding.program import pointer_to
from bytemill.errors import InvalidArgument, LimitExceeded
from bytemill.graph.ir.nodes import SEED, UINT64, Graph, Node
from bytemill.runtime.compiled import Compiled, public_shape
from bytemill.runtime.feeds import free_axes_of
from bytemill.runtime.model import Model
from bytemill.runtime.schedule import PYTHON_BYTES_PER_NODE, Cost, Planner, Schedule
from bytemill.runtime.stages import StageRunner
from bytemill.tensors import Array, TensorSpec

# Binding a larger graph than this takes more than a few milliseconds.
MAX_QUICK_NODES = 4096

# A later stage may have to be traced, or turn out large, so such a run must never pass for a tiny one.
LEAST_WORK_OF_STAGES = 2**20

_traits_of = attrgetter("__class__", "dtype", "shape")
_CACHE_BYTES = 2 * 2**20


class Network(Model):
    """A compiled graph, ready to run."""

    def __init__(self, compiled: Compiled) -> None:
        self._compiled, outline = compiled, compiled.outline
        self._inputs = {x.name: x for x in outline.inputs if x.name != SEED}
        self._is_random = len(self._inputs) < len(outline.inputs)
        inputs = tuple(TensorSpec(x.name, x.dtype, public_shape(x)) for x in self._inputs.values())
        outputs = tuple(TensorSpec(*output) for output in outline.outputs)
        super().__init__(inputs, outputs, compiled.batching, outline.packed_bytes, False, outline.precision)
        self.remarks = outline.remarks
        self._fixed_bytes = self.packed_bytes + PYTHON_BYTES_PER_NODE * outline.node_count
        # A batch reads the weights once for all its rows, which pays only until its activations outweigh them.
        self._most_arena_bytes = max(self.packed_bytes // 2, _CACHE_BYTES)
        self._planner = Planner(compiled)
        self._cost_of_stages = Cost(0, 0)
        self._idle_arenas: list[Any] = []
        self._idle_runners: list[StageRunner] = []

    @property
    def graph(self) -> Graph:
        return self._compiled.graph()

    def run(self, feeds: Mapping[str, Array], seed: int = 0) -> dict[str, Array]:
        schedule = self._schedule(feeds)
        if self._is_random:
            feeds = _seeded(feeds, seed)
        if schedule.stage.rest:
            return self._run_in_stages(schedule, feeds)
        if schedule.arena_bytes <= self._most_arena_bytes or self.batching != "rows":
            return self._run(schedule, feeds)
        return self._run_in_pieces(schedule, feeds)

    def steps(self, feeds: Mapping[str, Array]) -> list[Node]:
        first = self._schedule(feeds)
        stages = self._timed_stages(first, feeds) if first.stage.rest else [(first, ())]
        return [node for schedule, _ in stages for node in schedule.steps()]

    def profile(self, feeds: Mapping[str, Array]) -> list[float]:
        if (first := self._schedule(feeds)).stage.rest:
            return [taken for _, seconds in self._timed_stages(first, feeds) for taken in seconds]
        self._run(first, _seeded(feeds), seconds := list[float]())
        return seconds

    def cost(self, feeds: Mapping[str, Array]) -> Cost:
        return self._cost(self._schedule(feeds))

    def quick_cost(self, feeds: Mapping[str, Array]) -> Cost | None:
        """None where `cost` would have to trace the graph in Python, or bind a huge one."""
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
        idle_bytes = sum(map(len, self._idle_arenas)) + sum(runner.nbytes for runner in self._idle_runners)
        return self._fixed_bytes + self._planner.nbytes + idle_bytes

    def trim(self) -> None:
        self._planner = Planner(self._compiled)
        self._idle_arenas.clear()
        self._idle_runners.clear()

    def _cost(self, schedule: Schedule) -> Cost:
        if not schedule.stage.rest:
            return schedule.cost
        (memory_bytes, work), latest = schedule.cost, self._cost_of_stages
        return Cost(max(memory_bytes, latest.memory_bytes), max(work, latest.work, LEAST_WORK_OF_STAGES))

    def _run_in_stages(self, first: Schedule, feeds: Mapping[str, Array]) -> dict[str, Array]:
        try:
            runner = self._idle_runners.pop()
        except IndexError:
            runner = StageRunner(self._planner)
        outputs, self._cost_of_stages = runner.run(_pointers(first, feeds), first.axes)
        self._idle_runners.append(runner)
        return outputs

    def _timed_stages(self, first: Schedule, feeds: Mapping[str, Array]) -> list[tuple[Schedule, Sequence[float]]]:
        runner = StageRunner(self._planner, is_timed=True)
        runner.run(_pointers(first, _seeded(feeds)), first.axes)
        return runner.timed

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
            buffers = [arena, *_pointers(schedule, feeds)]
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


def _pointers(schedule: Schedule, feeds: Mapping[str, Array]) -> list[Any]:
    """To each input, or to a copy of it that kernels can read."""
    pointers = []
    for name, dtype in schedule.stage.inputs:
        tensor = feeds[name]
        is_laid_out = tensor.flags.num & CONTIGUOUS_AND_ALIGNED == CONTIGUOUS_AND_ALIGNED
        is_ready = is_laid_out and (tensor.dtype is dtype or tensor.dtype == dtype)
        pointers.append(pointer_to(tensor if is_ready else np.array(tensor, dtype, order="C")))
    return pointers


def _seeded(feeds: Mapping[str, Array], seed: int = 0) -> dict[str, Array]:
    if not isinstance(seed, int | np.integer) or not 0 <= seed < 2**64:
        raise InvalidArgument(f"seed is {seed!r:.60}; it must be a whole number from 0 to 2^64 - 1")
    return {**feeds, SEED: np.array(seed, UINT64)}


def _key_of(feeds: Mapping[str, Array]) -> object:
    """All that `free_axes_of` checks, so that feeds whose key is known need no checking."""
    return *feeds, *map(_traits_of, feeds.values())
