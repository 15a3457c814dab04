"""Plans chained into one native call. A program has a formula for each size, and C binds it to a request's shape."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

from bytemill._native import ffi, lib
from bytemill.binding.plan import Plan, check, native_error
from bytemill.binding.sizes import Trace
from bytemill.binding.templates import Template
from bytemill.errors import InvalidArgument
from bytemill.tensors import Array

_PYTHON_BYTES_PER_OBJECT = 128

# The arrays of a `bm_program`, in its order.
ARRAY_TYPES = {
    "operations": "bm_size_operation[]",
    "templates": "uint8_t[]",
    "holes": "bm_hole[]",
    "steps": "bm_step[]",
    "operands": "bm_operand[]",
    "reported": "int32_t[]",
}

pointer_to = ffi.from_buffer
_run_schedule, _NULL = lib.bm_schedule_run, ffi.NULL  # looked up once, as the smallest runs take a microsecond


class Buffer(NamedTuple):
    """One of the buffers that each run brings. Buffer 0 is the arena, so these count from 1."""

    number: int


class Room(NamedTuple):
    """The room in the arena that step number `writer` takes for its output."""

    writer: int


Place = Buffer | Room | Template | Array


class Operand(NamedTuple):
    """`nbytes` at `offset` into a place. An array is a constant, contiguous and aligned.

    A room is free again after the step whose input `is_last_use`.
    """

    place: Place
    offset: int
    nbytes: int
    is_last_use: bool = False


class Step(NamedTuple):
    """One plan's run. `name` is for messages."""

    name: str
    plan: Plan
    inputs: Sequence[Operand]
    output: Operand


class Binding:
    """A program bound to one shape. `reported` has the sizes that the program was asked for."""

    __slots__ = ("arena_bytes", "handle", "nbytes", "program", "reported", "work")

    def __init__(self, program: "Program", result: Any, reported: list[int]) -> None:
        self.handle = ffi.gc(result.schedule, lib.bm_schedule_destroy)
        self.arena_bytes: int = result.arena_bytes
        self.nbytes: int = result.schedule_bytes
        self.work = int(result.work)
        self.reported = reported
        self.program = program

    def run(self, buffers: list[Any]) -> None:
        """Run every step, without the GIL. Each buffer is a `pointer_to` an array."""
        if status := _run_schedule(self.handle, buffers, _NULL):
            check(status)

    def time(self, buffers: list[Any]) -> list[float]:
        """Run, and return the seconds that each step took."""
        seconds = ffi.new("double[]", self.program.step_count)
        check(lib.bm_schedule_run(self.handle, buffers, seconds))
        return list(seconds)


class Program:
    """Steps to run in order, for every shape that passes the guards of the trace in which their sizes were computed.

    `nbytes` is the size of the program itself.
    """

    def __init__(self, arrays: dict[str, Any], names: list[str], keep: object, kept_bytes: int = 0) -> None:
        """From the arrays of a `bm_program`, the name of each step, and the memory that the arrays point into."""
        self.native = ffi.new("bm_program *", (*arrays.values(), *_counts(arrays)))
        self._keep, self._names = (keep, arrays), names
        self._reported_count = len(arrays["reported"])
        self.step_count = len(names)
        self.nbytes = kept_bytes + sum(map(ffi.sizeof, arrays.values()))

    @classmethod
    def of(cls, trace: Trace, steps: Sequence[Step], reported: Sequence[int]) -> "Program":
        """`reported` has the sizes that each binding is to give."""
        writer = Writer(trace)
        arrays = writer.arrays(steps, reported)
        return cls(arrays, [step.name for step in steps], writer.keep, writer.kept_bytes)

    def bind(self, axes: Sequence[int]) -> Binding | None:
        """The steps' plans and places for these sizes of the free axes, or None if a guard fails for them."""
        result, reported = ffi.new("bm_binding *"), ffi.new("int64_t[]", self._reported_count)
        if status := lib.bm_program_bind(self.native, axes, reported, result):
            error = native_error(status)
            if isinstance(error, InvalidArgument):
                raise InvalidArgument(f"{self._names[result.failed_step]}: {error}")
            raise error
        return Binding(self, result, list(reported)) if result.schedule else None


def _counts(arrays: dict[str, Any]) -> list[int]:
    """The fields of a `bm_program` that follow its arrays."""
    return [len(arrays[name]) for name in ("templates", "operations", "holes", "steps", "operands", "reported")]


class Writer:
    """Gathers the arrays of a `bm_program`, and in `keep` the memory outside them that they point into."""

    def __init__(self, trace: Trace) -> None:
        self.trace, self.slot_of = trace, trace.slot_of
        self.templates = bytearray()
        self.holes: list[tuple[int, int, int]] = []
        self.operands: list[tuple[int, int, int, int, bool]] = []
        self.keep: list[object] = []
        self.kept_bytes = 0
        self._offsets: dict[int, int] = {}  # of the templates so far, by their `id`

    def arrays(self, steps: Sequence[Step], reported: Sequence[int]) -> dict[str, Any]:
        native_steps = []
        for step in steps:
            native_steps.append((*self.plan_fields(step), len(self.operands), len(step.inputs)))
            self.operands += map(self._operand, (*step.inputs, step.output))
        slots = list(map(self.slot_of, reported))
        contents = self.trace.operations, self.templates, self.holes, native_steps, self.operands, slots
        return {
            name: ffi.from_buffer(ctype, content) if content is self.templates else ffi.new(ctype, content)
            for (name, ctype), content in zip(ARRAY_TYPES.items(), contents, strict=True)
        }

    def plan_fields(self, step: Step) -> tuple[Any, Any, int, int]:
        """The `plan`, `planner`, `isa` and `options` of its `bm_step`."""
        plan = step.plan
        self.keep += plan.keep
        self.kept_bytes += _PYTHON_BYTES_PER_OBJECT * (1 + len(plan.keep))
        if plan.template:
            return ffi.NULL, find_planner(plan.operator), plan.isa, self.add(plan.template)
        self.keep.append(plan.handle)
        self.kept_bytes += plan.nbytes
        return plan.handle, ffi.NULL, 0, 0

    def address(self, array: Array) -> int:
        self.keep.append(array)
        return address_of(array)

    def _operand(self, operand: Operand) -> tuple[int, int, int, int, bool]:
        place, offset, writer = operand.place, operand.offset, 0
        if isinstance(place, Room):
            buffer, writer = lib.BM_IN_ARENA, place.writer
        elif isinstance(place, Buffer):
            buffer = place.number
        elif isinstance(place, Template):
            buffer, offset = lib.BM_IN_TEMPLATES, offset + self.add(place)
        else:
            buffer, offset = lib.BM_IN_MEMORY, offset + self.address(place)
        return buffer, self.slot_of(offset), self.slot_of(operand.nbytes), writer, operand.is_last_use

    def add(self, template: Template) -> int:
        """The offset of a template, after adding it and those that it points to."""
        if id(template) not in self._offsets:
            start = self._offsets[id(template)] = len(self.templates)
            self.templates += ffi.buffer(template.memory)
            self.templates += bytes(-len(self.templates) % ffi.alignof("bm_value"))
            for at, kind, content in template.holes:
                value = self.add(content) if kind == lib.BM_HOLE_ADDRESS else content
                self.holes.append((start + at, kind, self.slot_of(value)))
        return self._offsets[id(template)]


def address_of(array: Array) -> int:
    return int(ffi.cast("intptr_t", pointer_to(array)))


@cache
def find_planner(operator: str) -> Any:
    return ffi.cast("bm_planner", ffi.addressof(lib, f"bm_{operator}_plan"))
