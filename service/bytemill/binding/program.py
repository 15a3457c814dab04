"""Plans chained into one native call, on buffers that each run brings."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from bytemill._native import ffi, lib
from bytemill.binding.plan import Plan, check
from bytemill.tensors import Array

POINTER_BYTES = ffi.sizeof("void *")

pointer_to = ffi.from_buffer


class Place(NamedTuple):
    """Where a tensor lies: `offset` bytes into one of a run's buffers."""

    buffer: int
    offset: int = 0


class Step(NamedTuple):
    """One plan's run. An input given as an array is a constant, contiguous and aligned."""

    plan: Plan
    inputs: Sequence[Place | Array]
    output: Place
    scratch: Place


class Program:
    """Steps to run in order. Buffer 0 must start with `POINTER_BYTES` of room for each input of any one step."""

    def __init__(self, steps: Sequence[Step]) -> None:
        self._steps = tuple(steps)  # keeps the plans and constants alive
        self._inputs = [ffi.new("bm_place[]", list(map(_native_place, step.inputs))) for step in steps]
        fields = [
            (step.plan.handle, len(inputs), inputs, step.output, step.scratch)
            for step, inputs in zip(steps, self._inputs, strict=True)
        ]
        self._native = ffi.new("bm_step[]", fields)
        self._count = len(steps)

    def run(self, buffers: list[Any]) -> None:
        """Run every step, without the GIL. Each buffer is a `pointer_to` an array."""
        if status := lib.bm_program_run(self._native, self._count, buffers, ffi.NULL):
            check(status)

    def time(self, buffers: list[Any]) -> list[float]:
        """Run, and return the seconds that each step took."""
        seconds = ffi.new("double[]", self._count)
        check(lib.bm_program_run(self._native, self._count, buffers, seconds))
        return list(seconds)


def _native_place(place: Place | Array) -> Place:
    return place if isinstance(place, Place) else Place(-1, int(ffi.cast("uintptr_t", pointer_to(place))))
