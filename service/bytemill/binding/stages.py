"""The structs through which C runs stages, which bytemill_stages.h describes. Variables and sizes go by name here."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from bytemill._native import ffi, lib
from bytemill.binding.plan import check
from bytemill.binding.program import Program
from bytemill.tensors import Array

ENDED, NEED_STAGE = lib.BM_RUNNER_ENDED, lib.BM_RUNNER_NEED_STAGE


class Output(NamedTuple):
    """A stage's output, which becomes the variable of its name, or is appended to it. It `sets` the sizes named."""

    name: str
    dtype: np.dtype[Any]
    rank: int
    appends: bool
    sets: Sequence[str]
    title: str  # for messages


class Junction:
    """`native` is its `bm_junction`. It keeps its stages alive."""

    def __init__(self, sizes: list[Any]) -> None:
        self.keep: list[object] = [axes := ffi.new("bm_value *[]", sizes)]
        self.native = ffi.gc(ffi.new("bm_junction *", [axes, len(sizes)]), lib.bm_junction_finish)


class NativeRunner:
    """`state` is its `bm_runner`."""

    def __init__(self) -> None:
        self.state = ffi.gc(ffi.new("bm_runner *"), lib.bm_runner_destroy)
        self._variables: dict[str, Any] = {}
        self._sizes: dict[str, Any] = {}
        self._reals: set[str] = set()  # the sizes that are floats
        self._outputs: dict[object, Sequence[Output]] = {}  # by native stage

    def junction(self, sizes: Iterable[str]) -> Junction:
        return Junction(list(map(self._size, sizes)))

    def add_stage(
        self,
        junction: Junction,
        program: Program,
        inputs: Sequence[str],
        outputs: Sequence[Output],
        spent: Sequence[str],
        onward: tuple[str | None, Junction | None, Junction | None],
        is_timed: bool,
    ) -> Sequence[float]:
        """`onward` has its `condition`, `yes` and `no`. If it `is_timed`, the result will have its steps' seconds."""
        sets = [ffi.new("bm_value *[]", list(map(self._size, y.sets))) for y in outputs]
        titles = [ffi.new("char[]", y.title.encode(errors="replace")) for y in outputs]
        self._reals.update(name for y in outputs if y.dtype.kind == "f" for name in y.sets)
        described = [
            (self._variable(y.name), y.rank, y.dtype.itemsize, y.appends, y.dtype.kind == "f", len(y.sets), *rest)
            for y, *rest in zip(outputs, sets, titles, strict=True)
        ]
        condition, *junctions = onward
        seconds: Sequence[float] = ffi.new("double[]", program.step_count) if is_timed else ffi.NULL
        fields = [
            program.native,
            ffi.new("bm_variable *[]", list(map(self._variable, inputs))),
            ffi.new("bm_stage_output[]", described),
            ffi.new("bm_variable *[]", list(map(self._variable, spent))),
            *map(len, (inputs, outputs, spent)),
            ffi.new("void *[]", 1 + len(inputs) + len(outputs)),
            seconds,
            self._size(condition) if condition else ffi.NULL,
            *(one.native if one else ffi.NULL for one in junctions),
            junction.native.last_stage,
        ]
        junction.keep += program, sets, titles, fields, (stage := ffi.new("bm_stage *", fields))
        junction.native.last_stage, self._outputs[stage] = stage, outputs
        return seconds

    def start(self, junction: Junction, inputs: Iterable[tuple[str, object]], sizes: Mapping[str, int]) -> None:
        """Begin a run with a `pointer_to` each input, which must live until `finish`."""
        for name, pointer in inputs:
            self._variable(name).block.data = pointer
        for name, size in sizes.items():
            self._size(name).integer = size
        self.state.at = junction.native

    def sizes(self, names: Iterable[str]) -> dict[str, int]:
        return {name: self._sizes[name].real if name in self._reals else self._sizes[name].integer for name in names}

    def run(self) -> int:
        """Go on, without the GIL, and say why it stopped."""
        if status := lib.bm_runner_run(self.state):
            check(status)
        stop: int = self.state.stop
        return stop

    def outputs(self) -> dict[str, Array]:
        """Those of the stage that ended the run."""
        state, outputs = self.state, {}
        sizes = state.shapes
        for name, dtype, rank, *_ in self._outputs[state.ran]:
            variable = self._variables[name]
            memory = ffi.buffer(ffi.gc(lib.bm_runner_take(state, variable), lib.bm_free), variable.bytes)
            outputs[name] = np.ndarray(ffi.unpack(sizes, rank), dtype, memory)
            sizes += rank
        return outputs

    def forget(self) -> None:
        """The caller has dropped all junctions."""
        self._outputs.clear()
        self.state.bound_bytes = 0

    def finish(self) -> None:
        lib.bm_runner_finish(self.state)

    def _size(self, name: str) -> Any:
        return self._sizes.get(name) or self._sizes.setdefault(name, ffi.new("bm_value *"))

    def _variable(self, name: str) -> Any:
        if name not in self._variables:
            variable = ffi.new("bm_variable *", {"previous": self.state.last_variable})
            self.state.last_variable = self._variables[name] = variable
        return self._variables[name]
