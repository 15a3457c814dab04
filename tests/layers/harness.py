"""Hold a layer to the reference, bit for bit, on every instruction set and thread count."""

from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pytest

import bytemill
from bytemill._native import ffi, lib
from bytemill.binding import machine

from . import reference
from .guarded import Guarded, read_only_copy


@contextmanager
def using(isa=None, threads=None):
    usual_isa, usual_threads = machine.isa(), machine.threads()
    machine.set_isa(isa or usual_isa)
    machine.set_threads(threads or usual_threads)
    try:
        yield
    finally:
        machine.set_isa(usual_isa)
        machine.set_threads(usual_threads)


def brief(value):
    is_large = isinstance(value, np.ndarray) and value.size > 4
    return f"{value.dtype}{list(value.shape)}" if is_large else repr(value)


@dataclass(frozen=True, repr=False)
class Trial:
    """A layer's class name and constructor arguments, and the inputs of one call."""

    kind: str
    arguments: dict
    inputs: tuple

    def __repr__(self):
        arguments = ", ".join(f"{name}={brief(value)}" for name, value in self.arguments.items())
        return f"{self.kind}({arguments})({', '.join(map(brief, self.inputs))})"

    def build(self):
        return getattr(bytemill, self.kind)(**self.arguments)

    def changed(self, **arguments):
        return replace(self, arguments=self.arguments | arguments)

    def fed(self, *inputs):
        return replace(self, inputs=inputs)

    @cached_property
    def expected(self):
        return getattr(reference, self.kind)(**self.arguments)(*self.inputs)


def assert_same_bits(actual, expected, context=""):
    """Zeros must have the same sign; any NaN equals any other."""
    __tracebackhide__ = True
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), context
    bits = f"u{expected.itemsize}"
    differs = (actual.view(bits) != expected.view(bits)) & ~(np.isnan(actual) & np.isnan(expected))
    if differs.any():
        where = np.argwhere(differs)
        first, last = tuple(where[0].tolist()), tuple(where[-1].tolist())
        pytest.fail(
            f"{len(where)} of {differs.size} values differ, from {first} to {last} of {expected.shape}: "
            f"the first is {actual[first]} and should be {expected[first]}. {context}"
        )


def call(layer, inputs, out):
    layer(*inputs, out=out)


def run_plan(layer, inputs, out):
    """Run as a whole network does, on scratch that is dirty and no larger than the plan asks for."""
    plan = layer.plan(*(x.shape for x in inputs))
    assert (plan.output_shape, plan.output_dtype) == (out.shape, out.dtype)
    inputs = [x.astype(spec.dtype, copy=False) for x, spec in zip(inputs, layer.inputs, strict=True)]
    scratch = Guarded([plan.scratch_bytes], np.uint8, "end", alignment=64)
    *sources, target, spare = (ffi.cast("void *", x.ctypes.data) for x in (*inputs, out, scratch.array))
    assert lib.bm_plan_run(plan.handle, sources, target, spare) == lib.BM_OK
    assert scratch.margins_are_untouched()


def check(trial):
    """Run on every instruction set with 1 and 2 threads, with a guard page at each edge of the tensors in turn."""
    __tracebackhide__ = True
    for threads, edge, run in ((1, "start", call), (2, "end", run_plan)):
        inputs = [read_only_copy(x, edge) for x in trial.inputs]
        for isa in bytemill.available_isas():
            output = Guarded(trial.expected.shape, trial.expected.dtype, edge)
            with using(isa, threads):
                layer = trial.build()
                run(layer, inputs, output.array)
            context = f"{layer.kernel_name} with {threads} threads: {trial}"
            assert_same_bits(output.array, trial.expected, context)
            assert output.margins_are_untouched(), context


def refused(*words):
    """Expect an InvalidArgument whose message holds each of the words."""
    return pytest.raises(bytemill.InvalidArgument, match="(?s)" + "".join(f"(?=.*{word})" for word in words))
