"""A program as plain data, which the packed cache keeps, so that a model that comes back need not be traced again.

A program that has just been traced holds native plans and addresses. Its stored form holds neither: every step is
planned from a template, and each address is a constant among the size operations, which is set when it is restored.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from bytemill._native import ffi, lib
from bytemill.binding import machine
from bytemill.binding.program import ARRAY_TYPES, Program, Step, Writer, address_of, find_planner
from bytemill.binding.sizes import Trace
from bytemill.binding.templates import Options
from bytemill.tensors import Array


@dataclass(frozen=True, eq=False)
class StoredProgram:
    """`arrays` are those of a `bm_program`. The address of `memory[i]` goes into operation `addresses[i]`."""

    arrays: list[bytes]
    planners: list[str]  # for each step, as are the names
    names: list[str]
    memory: list[Array]
    addresses: list[int]

    @classmethod
    def of(cls, trace: Trace, steps: Sequence[Step], reported: Sequence[int]) -> "StoredProgram":
        writer = _StoringWriter(trace)
        arrays = [bytes(ffi.buffer(array)) for array in writer.arrays(steps, reported).values()]
        planners = [step.plan.operator for step in steps]
        return cls(arrays, planners, [step.name for step in steps], writer.memory, writer.addresses)

    def restored(self) -> Program:
        machine.threads()  # settles the thread count that the native side plans for
        contents = zip(ARRAY_TYPES.items(), self.arrays, strict=True)
        arrays = {name: ffi.from_buffer(ctype, bytearray(content)) for (name, ctype), content in contents}
        for step, name in zip(arrays["steps"], self.planners, strict=True):
            step.planner = find_planner(name)
        for operation, array in zip(self.addresses, self.memory, strict=True):
            arrays["operations"][operation].left = address_of(array)
        return Program(arrays, self.names, keep=self.memory)


class _StoringWriter(Writer):
    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self.memory: list[Array] = []
        self.addresses: list[int] = []

    def plan_fields(self, step: Step) -> tuple[Any, Any, int, int]:
        template = Options(step.plan.operator, step.plan.options, self._address_in).template
        assert template
        self.keep.append(template)  # templates are known by their `id`
        return ffi.NULL, ffi.NULL, step.plan.isa, self.add(template)

    def address(self, array: Array) -> Any:
        # No other constant has such a second operand, so none shares the slot.
        address = self.trace.record(lib.BM_SIZE_CONSTANT, 0, 2 + len(self.memory), 0)
        self.memory.append(array)
        self.addresses.append(address.slot)
        return address

    def _address_in(self, pointer: Any) -> Any:
        ctype = ffi.typeof(pointer)
        if ctype.kind != "array" or ctype.item.kind != "primitive":
            raise TypeError(f"a planner was given a {ctype.cname}; give it a dict, a list or an array's buffer")
        return self.address(np.frombuffer(ffi.buffer(pointer), np.uint8))
