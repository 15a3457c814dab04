"""Layers under many callers, across fork, and the pool at rest."""

import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest

from bytemill.binding import machine

from . import trials
from .harness import assert_same_bits, using
from .processes import in_a_fork
from .trials import LARGE

HEAVY = trials.conv((4, 30, 30, 64), 64, (3, 3), pads=1, output_dtype="int32")
UNWRITTEN = 2**31 - 1


def other_threads():
    """The /proc folders of this process's threads, but for the calling one."""
    return [task for task in Path("/proc/self/task").iterdir() if task.name != str(threading.get_native_id())]


def run_and_compare(layer, trial):
    assert_same_bits(layer(*trial.inputs), trial.expected)


@pytest.mark.parametrize("threads", [3, 7, 64])
@pytest.mark.parametrize("trial", LARGE.values(), ids=LARGE)
def test_any_number_of_threads_gives_the_same_bits(threads, trial):
    with using(threads=threads):
        run_and_compare(trial.build(), trial)


def test_many_callers_share_one_layer_across_shapes(isa):
    def serve(layer, trial, rows):
        assert_same_bits(layer(*(x[:rows] for x in trial.inputs)), trial.expected[:rows])

    with ThreadPoolExecutor(8) as callers:
        for name, trial in LARGE.items():
            if name != "sequence_pool":
                list(callers.map(partial(serve, trial.build(), trial), range(1, 25)))


def test_a_call_releases_the_gil():
    """Another Python thread gets to see the output half written."""
    with using("portable", threads=1):
        layer, out = HEAVY.build(), np.empty_like(HEAVY.expected)
        values, seen_half_written = out.reshape(-1), False
        for _ in range(200):
            out[...] = UNWRITTEN
            caller = threading.Thread(target=layer, args=HEAVY.inputs, kwargs={"out": out})
            caller.start()
            while caller.is_alive() and not seen_half_written:
                seen_half_written = values[0] != UNWRITTEN and values[-1] == UNWRITTEN
            caller.join()
            if seen_half_written:
                return
    pytest.fail("no Python code ran during a call")


@pytest.mark.parametrize(("threads", "limit", "workers"), [(1, 8, 0), (2, 8, 1), (4, 8, 3), (4, 2, 1), (4, 1, 0)])
def test_the_pool_starts_only_the_threads_it_may_use(threads, limit, workers):
    def count_workers():
        before = len(other_threads())
        with using(threads=threads), machine.limit_threads(limit):
            HEAVY.build()(*HEAVY.inputs)
        assert len(other_threads()) - before == workers

    in_a_fork(count_workers)


def test_tiny_work_wakes_nobody():
    def run_alone():
        trial = trials.gemm(1, 16, 16)
        with using(threads=4):
            trial.build()(*trial.inputs)
        assert not other_threads()

    in_a_fork(run_alone)


def test_an_idle_pool_sleeps_until_there_is_work():
    def is_asleep(worker):
        """Sleeping, and not once scheduled over a stretch of time."""
        status = (worker / "status").read_text()
        time.sleep(0.1)
        return "(sleeping)" in status and switches(status) == switches((worker / "status").read_text())

    def switches(status):
        return re.findall(r"ctxt_switches:\s+(\d+)", status)

    def rest_and_wake():
        with using(threads=2):
            layer, seen = HEAVY.build(), []
            for _ in range(2):
                layer(*HEAVY.inputs)
                (worker,) = other_threads()
                assert any(is_asleep(worker) for _ in range(100))
                seen.append(switches((worker / "status").read_text()))
        assert seen[0] != seen[1]

    in_a_fork(rest_and_wake)


def test_children_and_grandchildren_get_a_pool_of_their_own(isa):
    trial = LARGE["dense"]
    layer = trial.build()

    def descend(generations):
        run_and_compare(layer, trial)
        assert other_threads()
        if generations:
            in_a_fork(lambda: descend(generations - 1))

    descend(2)
    run_and_compare(layer, trial)


def test_a_fork_while_another_thread_is_inside_a_call():
    done = threading.Event()

    def keep_calling():
        while not done.is_set():
            layer(*HEAVY.inputs)

    with using(threads=2), ThreadPoolExecutor(1) as callers:
        layer = HEAVY.build()
        run_and_compare(layer, HEAVY)
        busy = callers.submit(keep_calling)
        try:
            for _ in range(10):
                in_a_fork(lambda: run_and_compare(layer, HEAVY))
        finally:
            done.set()
        busy.result()
