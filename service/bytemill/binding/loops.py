"""The structs through which C runs loops, which bytemill_loops.h describes. Variables and sizes go by name here."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bytemill._native import ffi, lib
from bytemill.binding.plan import check
from bytemill.binding.program import Program
from bytemill.tensors import Array

ENDED, NEED_STAGE = lib.BM_LOOPS_ENDED, lib.BM_LOOPS_NEED_STAGE


class Output(NamedTuple):
    """A stage's output, which becomes the variable of its name, or is appended to it. It `sets` the sizes named."""

    name: str
    dtype: np.dtype[Any]
    rank: int
    appends: bool
    sets: Sequence[str]


class Junction:
    """`native` is its `bm_junction`. It keeps its stages alive."""

    def __init__(self, sizes: list[Any]) -> None:
        self.keep: list[object] = [axes := ffi.new("bm_value *[]", sizes)]
        self.native = ffi.gc(ffi.new("bm_junction *", [axes, len(sizes)]), lib.bm_junction_finish)


class NativeLoops:
    """`state` is its `bm_loops`."""

    def __init__(self) -> None:
        self.state = ffi.new("bm_loops *")
        self._variables: dict[str, Any] = {}
        self._sizes: dict[str, Any] = {}
        self._reals: set[str] = set()  # the sizes that are floats

    def junction(self, sizes: Iterable[str]) -> Junction:
        return Junction(list(map(self._size, sizes)))

    def add_stage(
        self,
        junction: Junction,
        program: Program,
        inputs: Sequence[str],
        outputs: Sequence[Output],
        onward: tuple[str | None, Junction | None, Junction | None],
        is_timed: bool,
    ) -> Sequence[float]:
        """`onward` has its `condition`, `yes` and `no`. If it `is_timed`, the result will have its steps' seconds."""
        sets = [ffi.new("bm_value *[]", list(map(self._size, y.sets))) for y in outputs]
        self._reals.update(name for y in outputs if y.dtype.kind == "f" for name in y.sets)
        described = [
            (self._variable(y.name), y.rank, y.dtype.itemsize, y.appends, y.dtype.kind == "f", len(y.sets), sizes)
            for y, sizes in zip(outputs, sets, strict=True)
        ]
        condition, *junctions = onward
        seconds: Sequence[float] = ffi.new("double[]", program.step_count) if is_timed else ffi.NULL
        fields = [
            program.native,
            ffi.new("bm_variable *[]", list(map(self._variable, inputs))),
            ffi.new("bm_stage_output[]", described),
            len(inputs),
            len(outputs),
            ffi.new("void *[]", 1 + len(inputs) + len(outputs)),
            seconds,
            self._size(condition) if condition else ffi.NULL,
            *(one.native if one else ffi.NULL for one in junctions),
            junction.native.last_stage,
        ]
        junction.native.last_stage = stage = ffi.new("bm_stage *", fields)
        junction.keep += program, sets, fields, stage
        return seconds

    def lend(self, name: str, tensor: Array) -> Array:
        """Set a variable to an array, or to the copy of it that is returned, which must stay alive until `finish`."""
        if not (isinstance(tensor, np.ndarray) and tensor.flags.c_contiguous and tensor.flags.aligned):
            tensor = np.array(tensor, order="C")
        variable = self._variable(name)
        variable.block.data, variable.bytes = ffi.from_buffer(tensor), tensor.nbytes
        return tensor

    def elements(self, name: str, dtype: np.dtype[Any]) -> Array:
        """A flat copy of a variable."""
        variable = self._variables[name]
        return np.frombuffer(ffi.buffer(variable.block.data, variable.bytes), dtype).copy()

    def set_sizes(self, sizes: Mapping[str, float]) -> None:
        for name, number in sizes.items():
            if type(number) is float:
                self._size(name).real = number
                self._reals.add(name)
            else:
                self._size(name).integer = number

    def sizes(self, names: Iterable[str]) -> dict[str, int]:
        return {name: self._sizes[name].real if name in self._reals else self._sizes[name].integer for name in names}

    def run(self) -> int:
        """Go on, without the GIL, and say why it stopped."""
        check(lib.bm_loops_run(self.state))
        return int(self.state.stop)

    def finish(self) -> None:
        lib.bm_loops_finish(self.state)

    def _size(self, name: str) -> Any:
        return self._sizes.get(name) or self._sizes.setdefault(name, ffi.new("bm_value *"))

    def _variable(self, name: str) -> Any:
        if name not in self._variables:
            variable = ffi.new("bm_variable *", {"previous": self.state.last_variable})
            self.state.last_variable = self._variables[name] = variable
        return self._variables[name]
