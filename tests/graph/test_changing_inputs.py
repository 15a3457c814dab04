"""Offsets and indices belong to the caller, whose other threads may write to them during a run.

The answer is then open, but no value may lead outside a buffer, even one that changed just after it was checked.
"""

import contextlib
import threading

import numpy as np
import pytest

import bytemill
from tests.graph.onnx_files import load
from tests.graph.test_attention import attention
from tests.graph.test_elementwise import model_for
from tests.layers.guarded import read_only_copy
from tests.layers.processes import in_a_fork

COUNT = 20_000
FAR_OUTSIDE = 2**40


def ones(*shape):
    return np.ones(shape, np.float32)


def network(body, **others):
    def start(i):
        model = load(model_for(body, feeds := {"i": i, **others}, 21))
        return lambda: model.run(feeds)

    return start


def attending(offsets):
    model, feeds = load(attention(2, 1)), {"qkv": ones(len(offsets) - 1, 6), "offsets": offsets}
    return lambda: model.run(feeds)


def layer(kind, argument, *before, after=()):
    def start(i):
        built = kind(argument)
        return lambda: built(*before, i, *after)

    return start


OFFSETS, ZEROS = np.arange(COUNT + 1), read_only_copy(np.zeros(COUNT, np.int64), "end")
BOXES = np.resize(np.float32([0, 0, 2, 2]), (2000, 4))
CASES = {
    "sequence pooling": (OFFSETS, layer(bytemill.SequencePool, "sum", ones(COUNT, 3))),
    "sequence pooling of wide rows": (OFFSETS[:2001], layer(bytemill.SequencePool, "max", ones(2000, 130))),
    "a bag's offsets": (OFFSETS, layer(bytemill.EmbeddingBag, ones(2, 3), ZEROS)),
    "a bag's indices": (ZEROS, layer(bytemill.EmbeddingBag, ones(2, 3), after=[OFFSETS])),
    "attention": (OFFSETS[:2001], attending),
    "Gather": (ZEROS, network("y = Gather(x, i)", x=ones(2, 3))),
    "GatherElements": (ZEROS, network("y = GatherElements(x, i)", x=ones(2))),
    "ScatterElements": (ZEROS, network("y = ScatterElements(x, i, u)", x=ones(2), u=ones(COUNT))),
    "MaxUnpool": (ZEROS[None, None], network("y = MaxUnpool<kernel_shape=[1]>(x, i)", x=ones(1, 1, COUNT))),
    "RoiAlign": (ZEROS[:2000], network("y = RoiAlign(x, boxes, i)", x=ones(1, 1, 2, 2), boxes=BOXES)),
}


@pytest.mark.parametrize(("good", "start"), CASES.values(), ids=CASES)
def test_a_value_that_changes_during_a_run_never_leads_outside_a_buffer(good, start):
    values = good.copy()
    run, done = start(values), threading.Event()
    run()

    def flip():
        # Without the GIL, NumPy writes each of these in turn to the one element.
        turns = np.resize([FAR_OUTSIDE, good.flat[-2], -FAR_OUTSIDE, good.flat[-2]], 100_000)
        element = np.lib.stride_tricks.as_strided(values.reshape(-1)[-2:], turns.shape, [0])
        while not done.is_set():
            element[:] = turns

    def race():
        threading.Thread(target=flip, daemon=True).start()
        for _ in range(200):
            with contextlib.suppress(bytemill.InvalidArgument):
                run()
        done.set()

    in_a_fork(race)
