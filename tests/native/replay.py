"""Run layers and whole models on another architecture's build, through replay.c.

Weights are packed here, for the portable instruction set. The steps are planned and run there.
"""

import subprocess
from unittest import mock

import numpy as np

from bytemill._native import ffi
from bytemill.binding.program import Binding, Buffer, Program, Room
from tests.graph.onnx_files import load
from tests.layers.harness import assert_same_bits, using


def address_of(pointer):
    return int(ffi.cast("uintptr_t", pointer))


class Job:
    """An image of memory, and the steps to run on it. Each method that adds memory returns its offset."""

    def __init__(self, name):
        self.name = name
        self.image = bytearray()
        self.pointers = []  # where the image holds an offset that must become an address
        self.steps = []
        self.expected = []  # (offset, array)

    def add(self, content, pointers=()):
        start = len(self.image)
        self.image += bytes(content)
        self.image += bytes(-len(self.image) % 64)
        self.pointers += (start + 8 * word for word in pointers)
        return start

    def add_pointers(self, offsets):
        return self.add(np.array(offsets, np.int64).data, range(len(offsets)))

    def add_memory(self, memory, others):
        """A cffi array or struct, after whichever of the `others` its fields point to."""
        content, pointers = bytearray(ffi.buffer(memory)), []
        if ffi.typeof(memory).item.kind == "struct":
            words = np.frombuffer(content, np.int64, len(content) // 8)
            pointers = [index for index, word in enumerate(words.tolist()) if word in others]
            words[pointers] = [self.add_memory(others[word], others) for word in words[pointers].tolist()]
        return self.add(content, pointers)

    def add_step(self, plan, inputs, output):
        kept = {address_of(each): each for each in plan.keep if isinstance(each, ffi.CData) and each}
        values, pointers = [], []
        for ctype, argument in zip(ffi.typeof(plan.planner).args, plan.arguments, strict=False):
            if ctype.kind == "pointer" and argument:
                pointers.append(len(values))
                values.append({"integer": self.add_memory(argument, kept)})
            else:
                values.append({"real": argument} if ctype.cname in ("float", "double") else {"integer": argument or 0})
        arguments = self.add(ffi.buffer(ffi.new("bm_value[]", values)), pointers)
        self.steps += [self.add(plan.planner.__name__.encode() + b"\0"), arguments, output, self.add_pointers(inputs)]

    def finish(self):
        steps_at = self.add_pointers(self.steps)
        pointers_at = self.add(np.array(self.pointers, np.int64).data)
        head = len(self.image), steps_at, len(self.steps) // 4, pointers_at, len(self.pointers)
        return np.array(head, np.int64).tobytes() + self.image


def plan_job(name, plan, inputs, expected):
    job = Job(name)
    output = job.add(expected.nbytes)
    job.add_step(plan, [job.add(x.tobytes()) for x in inputs], output)
    job.expected = [(output, expected)]
    return job


def layer_job(trial):
    """It must give the reference's bits."""
    with using("portable"):
        layer = trial.build()
        plan = layer.plan(*(x.shape for x in trial.inputs))
    return plan_job(trial, plan, trial.inputs, trial.expected)


def model_job(name, model, feeds, **options):
    """It must give the bits that it gives here. The model's input shapes must be fixed."""
    with (
        using("portable"),
        mock.patch.object(Program, "of", side_effect=Program.of) as programmed,
        mock.patch.object(Binding, "run", autospec=True, side_effect=Binding.run) as ran,
    ):
        loaded = load(model, **options)
        outputs = loaded.run(feeds)
    job, steps, buffers = Job(name), programmed.call_args.args[1], ran.call_args.args[1]
    places = {(Buffer, 1 + index): job.add(ffi.buffer(x)) for index, x in enumerate(buffers[1 : -len(outputs)])}
    for y in outputs.values():
        job.expected.append((job.add(y.nbytes), y))
        places[Buffer, 1 + len(places)] = job.expected[-1][0]

    def offset_of(operand):
        if not isinstance(operand.place, Buffer | Room):
            return job.add(operand.place.tobytes()) + operand.offset
        key = type(operand.place), *operand.place
        if key not in places:  # the first step to name a room is the one that fills it
            places[key] = job.add(operand.offset + operand.nbytes)
        return places[key] + operand.offset

    for step in steps:
        job.add_step(step.plan, list(map(offset_of, step.inputs)), offset_of(step.output))
    return job


def check_in(command, jobs):
    images = subprocess.check_output(command, input=b"".join(job.finish() for job in jobs))
    start = 0
    for job in jobs:
        for at, expected in job.expected:
            output = np.frombuffer(images, expected.dtype, expected.size, start + at).reshape(expected.shape)
            assert_same_bits(output, expected, job.name)
        start += len(job.image)
