"""Hold another architecture's build to the reference, through replay.c. Weights are packed here and run there."""

import subprocess

import numpy as np

from bytemill._native import ffi
from tests.layers.harness import assert_same_bits, using


def job_for(trial):
    with using("portable"):
        plan = trial.build().plan(*(x.shape for x in trial.inputs))
    planner, arguments = plan.planner, plan.arguments
    values = [np.int64(each).tobytes() if isinstance(each, int) else bytes(ffi.buffer(each)) for each in arguments]
    inputs = [x.tobytes() for x in trial.inputs]
    name, output = planner.__name__.encode() + b"\0", bytes(trial.expected.nbytes)
    blocks = [name, *[*values, b""][:3], *[*inputs, b""][:2], output]
    return b"".join(np.int64(len(block)).tobytes() + block for block in blocks)


def check_in(command, trials):
    outputs = subprocess.check_output(command, input=b"".join(map(job_for, trials)))
    ends = np.cumsum([trial.expected.nbytes for trial in trials])
    for trial, output in zip(trials, np.split(np.frombuffer(outputs, np.uint8), ends[:-1]), strict=True):
        assert_same_bits(output.view(trial.expected.dtype).reshape(trial.expected.shape), trial.expected, trial)
