"""Runs a model whose sizes, branches or loops depend on values, one stage after another.

C chains the stages, and comes back only for a program that it lacks, or to have the run's cost checked. The cost of a
stage is known once the stage before it has run, and is checked before anything is allocated for it.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import NamedTuple

from bytemill.binding.stages import ENDED, NEED_STAGE, Junction, NativeRunner, Output
from bytemill.runtime.schedule import Cost, Planner, Schedule, Stage, most_schedule_bytes
from bytemill.tensors import Array

# A run is checked before it adds this much work, which takes about 10 ms, and before it grows past this much memory.
_WORK_BETWEEN_CHECKS, _UNCHECKED_BYTES = 2**30, 2**20
_WORK_TO_TRACE_A_NODE = 2**23  # in operations that would take as long
_BYTES_PER_JUNCTION = 4096

_check: ContextVar[Callable[[Cost], None]] = ContextVar("check", default=lambda _: None)


@contextmanager
def checking_costs(check: Callable[[Cost], None]) -> Iterator[None]:
    """As a run in stages goes on this thread, call `check` with its cost so far. That raises to end the run."""
    token = _check.set(check)
    try:
        yield
    finally:
        _check.reset(token)


class _Place(NamedTuple):
    """What remains of the model or a body. `within` has the stage that starts each loop around it, outermost first."""

    planner: Planner
    within: tuple[Stage, ...] = ()


class StageRunner:
    """Does one run at a time, and keeps its working memory and what C has bound for the next.

    If it `is_timed`, then `timed` lists each stage that has run, with the seconds that its steps took in all turns.
    """

    def __init__(self, planner: Planner, is_timed: bool = False) -> None:
        self._native, self._first, self._is_timed = NativeRunner(), _Place(planner), is_timed
        self._input_names = [name for name, _ in planner.inputs]
        self._most_bytes = most_schedule_bytes(planner.node_count)
        self._junctions: dict[_Place, Junction] = {}
        self._places: dict[object, _Place] = {}  # by their native junctions
        self._kept_bytes = 0
        self.timed: list[tuple[Schedule, Sequence[float]]] = []

    @property
    def nbytes(self) -> int:
        state = self._native.state
        return self._kept_bytes + int(state.bound_bytes + state.arena.capacity)

    def run(self, inputs: Sequence[object], axes: Mapping[str, int]) -> tuple[dict[str, Array], Cost]:
        """From a `pointer_to` each input to the outputs, and the cost: the most memory of any stage, and all work."""
        native, state, check = self._native, self._native.state, _check.get()
        try:
            native.start(self._junction(self._first), zip(self._input_names, inputs, strict=True), axes)
            state.allowed_work, state.allowed_bytes = _WORK_BETWEEN_CHECKS, _UNCHECKED_BYTES
            while (stop := native.run()) != ENDED:
                check(Cost(state.wanted_bytes, int(work := max(state.work, state.wanted_work))))
                state.allowed_work = work + _WORK_BETWEEN_CHECKS
                state.allowed_bytes = max(state.allowed_bytes, state.wanted_bytes)
                place = self._places[state.at]
                if self._forget_if_full() or stop == NEED_STAGE:
                    self._add_stage(place)
            check(cost := Cost(state.wanted_bytes, int(state.work)))
            return native.outputs(), cost
        finally:
            native.finish()
            self._forget_if_full()

    def _add_stage(self, place: _Place) -> None:
        native, junction, (planner, within) = self._native, self._junction(place), place
        axes = native.sizes(planner.size_names)
        if not (schedule := planner.bind(axes)):
            schedule = planner.trace(axes)
            if within:  # where it might happen in every turn
                native.state.work += _WORK_TO_TRACE_A_NODE * planner.node_count
        stage, program = schedule.stage, schedule.binding.program
        inputs, readings, lists, spent = [name for name, _ in stage.inputs], stage.readings, tuple[str, ...](), []
        if stage.rest:
            onward = self._onward(stage, within)
            later = {name for name, _ in stage.rest.inputs}.union(stage.loop.names if stage.loop else ())
            spent = [] if within else [name for name in inputs if name not in later]
        elif within and (loop := within[-1].loop):
            readings, lists, onward = dict(loop.readings), loop.lists, self._onward(within[-1], within[:-1])
        else:
            onward = None, None, None
        made = stage.graph().outputs
        outputs = [
            Output(name, y.dtype, y.rank, name in lists, readings.get(name, ()), y.name) for name, y in made.items()
        ]
        seconds = native.add_stage(junction, program, inputs, outputs, spent, onward, self._is_timed)
        native.state.at = junction.native
        self._kept_bytes += program.nbytes
        if self._is_timed:
            self.timed.append((schedule, seconds))

    def _onward(self, stage: Stage, within: tuple[Stage, ...]) -> tuple[str | None, Junction | None, Junction | None]:
        """If the stage starts a loop: the size that asks for a turn, and where a turn begins. Then what follows."""
        assert stage.rest
        after = self._junction(_Place(stage.rest, within))
        if stage.loop and stage.body:
            return stage.loop.go, self._junction(_Place(stage.body, (*within, stage))), after
        return None, None, after

    def _junction(self, place: _Place) -> Junction:
        if not (junction := self._junctions.get(place)):
            junction = self._native.junction(place.planner.size_names)
            self._places[junction.native], self._junctions[place] = place, junction
            self._kept_bytes += _BYTES_PER_JUNCTION
        return junction

    def _forget_if_full(self) -> bool:
        is_full: bool = self._kept_bytes + self._native.state.bound_bytes > self._most_bytes
        if is_full:
            self._junctions, self._places, self._kept_bytes = {}, {}, 0
            self._native.forget()
        return is_full
