"""Runs loops. C takes the turns, and comes back only for a program that it lacks, or to have its cost checked."""

from collections.abc import Sequence
from typing import NamedTuple

from bytemill.binding.loops import ENDED, NEED_STAGE, Junction, NativeLoops, Output
from bytemill.graph.primitives.loops import sizes_needed
from bytemill.runtime.schedule import Cost, Planner, Schedule, Stage, most_schedule_bytes
from bytemill.runtime.stages import Check
from bytemill.tensors import Array

# A loop's cost is checked after this much work, which takes about 10 ms, and before it passes its largest size so far.
_WORK_BETWEEN_CHECKS, _UNCHECKED_BYTES = 2**30, 2**20
_WORK_TO_TRACE_A_NODE = 2**23  # in operations that would take as long
_BYTES_PER_JUNCTION = 4096


class _Place(NamedTuple):
    """What remains to be done of a body. `within` has the stage that starts each loop around it, outermost first."""

    planner: Planner
    within: tuple[Stage, ...]


class Looper:
    """Runs one loop at a time, and keeps what C has bound for the next run.

    If it `is_timed`, then `timed` lists each stage that has run, with the seconds that its steps took in all turns.
    """

    def __init__(self, node_count: int, is_timed: bool = False) -> None:
        self._native, self._is_timed = NativeLoops(), is_timed
        self._most_bytes = most_schedule_bytes(node_count)
        self._junctions: dict[_Place, Junction] = {}
        self._places: dict[object, _Place] = {}  # by their native junctions
        self._kept_bytes = 0
        self.timed: list[tuple[Schedule, Sequence[float]]] = []

    @property
    def nbytes(self) -> int:
        return self._kept_bytes + int(self._native.state.bound_bytes)

    def run(self, stage: Stage, tensors: dict[str, Array], axes: dict[str, int], check: Check) -> Cost:
        """Run the loop that a stage starts, and put its results, flat, into `tensors`, and its sizes into `axes`."""
        loop, native, state = stage.loop, self._native, self._native.state
        assert loop and stage.body and stage.rest
        if not axes[loop.go]:
            return Cost(0, 0)
        try:
            for name in loop.names:
                tensors[name] = native.lend(name, tensors[name])
            native.set_sizes(axes)
            state.at = self._junction(_Place(stage.body, (stage,))).native
            state.work = state.wanted_work = state.wanted_bytes = 0
            state.allowed_work, state.allowed_bytes = _WORK_BETWEEN_CHECKS, _UNCHECKED_BYTES
            while (stop := native.run()) != ENDED:
                check(Cost(state.wanted_bytes, int(work := max(state.work, state.wanted_work))))
                state.allowed_work = work + _WORK_BETWEEN_CHECKS
                state.allowed_bytes = max(state.allowed_bytes, state.wanted_bytes)
                if stop == NEED_STAGE or self.nbytes > self._most_bytes:
                    self._add_stage(self._places[state.at])
            axes |= native.sizes(loop.found)
            tensors |= {name: native.elements(name, dtype) for name, dtype in stage.rest.inputs if name in loop.changed}
            return Cost(state.wanted_bytes, int(state.work))
        finally:
            native.finish()
            if self.nbytes > self._most_bytes:
                self._forget()

    def _add_stage(self, place: _Place) -> None:
        native, (planner, within) = self._native, place
        if self.nbytes > self._most_bytes:
            self._forget()
        junction = self._junction(place)
        axes = native.sizes(sizes_needed(planner.graph()))
        if not (schedule := planner.bind(axes)):
            schedule = planner.trace(axes)
            native.state.work += _WORK_TO_TRACE_A_NODE * planner.node_count
        stage, program = schedule.stage, schedule.binding.program
        readings, lists = stage.readings, tuple[str, ...]()
        if stage.loop:
            onward = self._into_loop(stage, within)
        elif stage.rest:
            onward = None, self._junction(_Place(stage.rest, within)), None
        else:
            loop = within[-1].loop
            assert loop
            readings, lists, onward = dict(loop.readings), loop.lists, self._into_loop(within[-1], within[:-1])
        outputs = [Output(*y, y[0] in lists, readings.get(y[0], ())) for y in stage.outputs]
        inputs = [name for name, _ in stage.inputs]
        seconds = native.add_stage(junction, program, inputs, outputs, onward, self._is_timed)
        native.state.at = junction.native
        self._kept_bytes += program.nbytes
        if self._is_timed:
            self.timed.append((schedule, seconds))

    def _into_loop(
        self, start: Stage, within: tuple[Stage, ...]
    ) -> tuple[str | None, Junction | None, Junction | None]:
        """The size that asks for a turn of the loop, where a turn begins, and what follows it within another loop."""
        assert start.loop and start.body and start.rest
        after = self._junction(_Place(start.rest, within)) if within else None
        return start.loop.go, self._junction(_Place(start.body, (*within, start))), after

    def _junction(self, place: _Place) -> Junction:
        if place not in self._junctions:
            junction = self._junctions[place] = self._native.junction(sizes_needed(place.planner.graph()))
            self._places[junction.native] = place
            self._kept_bytes += _BYTES_PER_JUNCTION
        return self._junctions[place]

    def _forget(self) -> None:
        self._junctions, self._places = {}, {}
        self._kept_bytes = self._native.state.bound_bytes = 0
