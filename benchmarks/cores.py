"""One request on 2 to 64 threads: modelled from the times of its tasks, and measured on as many CPUs as there are."""

import ctypes
import os
import statistics
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path

import numpy as np

import bytemill
from bytemill import _native
from bytemill.binding import machine
from bytemill.tensors import Array

from .networks import images, network_file
from .report import Table, figure
from .settings import Settings
from .text import converted, downloaded
from .timing import SETTLE_SECONDS, Contender, take_turn

THREADS = (1, 2, 4, 8, 16, 32, 64)
TOKENS, TURN_SECONDS, MOST_LOOPS, HAND_OVERS = 256, 0.3, 4096, 20_000
USUAL_HAND_OVER = 1000  # nanoseconds, where it cannot be measured
NOTE = (
    "Efficiency is the speed-up divided by the threads, and counts the request's Python and tokenizing. The model runs "
    "each real task on one thread, hands the tasks out as the pool would, and gives each imagined thread a clock. A "
    "hand-over costs it {hand_over:.2f} µs ({source}), and more with more threads. It leaves out memory bandwidth, "
    "traffic between the cores' caches, and clocks that fall as more cores work, so a real machine gets less. CPU time "
    "is that of all tasks against one thread's: what the finer cut costs a busy server."
)
Request = Callable[[], object]


@cache
def replay_library() -> ctypes.CDLL:
    """cores.c, with a copy of the pool for it to time."""
    native = Path(__file__).parents[1] / "native"
    sources = [Path(__file__).with_suffix(".c"), native / "base/float_mode.c", *native.glob("runtime/threads/*.c")]
    flags = ["-O2", "-shared", "-fPIC", "-pthread", "-D_GNU_SOURCE", f"-I{native}", f"-I{native}/include"]
    with tempfile.TemporaryDirectory() as folder:
        library = Path(folder, "cores.so")
        subprocess.run([*os.environ.get("CC", "cc").split(), *flags, *sources, "-o", library], check=True)
        return ctypes.CDLL(str(library))


def hand_over_nanoseconds() -> float | None:
    """None unless a second CPU is free."""
    extra = np.empty(HAND_OVERS)
    shared = replay_library().time_hand_overs(ctypes.c_void_p(extra.ctypes.data), HAND_OVERS)
    return float(np.median(extra[:shared])) if shared > HAND_OVERS / 10 else None


def replay(request: Request, hand_over: float) -> Array:
    """A row of nanoseconds for each loop: those before it, its own on all its threads, and those of its tasks."""
    library, log = replay_library(), np.empty((MOST_LOOPS, 3))
    divert = ctypes.CDLL(_native.__file__).bm_divert_loops
    divert(library.replay_loop)
    try:
        library.start_replay(ctypes.c_double(hand_over), ctypes.c_void_p(log.ctypes.data), ctypes.c_int64(len(log)))
        request()
        return log[: library.end_replay()]
    finally:
        divert(None)


def rows_for(name: str, load: Callable[[], Request], hand_over: float, settings: Settings) -> Iterator[dict[str, str]]:
    requests, logs, measured = {}, dict[int, list[Array]](), dict[int, list[float]]()
    for threads in THREADS:
        machine.set_threads(threads)
        replay(requests.setdefault(threads, load()), hand_over)  # the first run makes the plans
    for _ in range(settings.rounds):
        for threads, request in requests.items():
            machine.set_threads(threads)
            logs.setdefault(threads, []).extend([replay(request, hand_over) for _ in range(2)][1:])
            if threads <= machine.usable_cpus():
                measured.setdefault(threads, []).append(take_turn(Contender(request), TURN_SECONDS))
                time.sleep(SETTLE_SECONDS)

    totals = {threads: np.median(runs, axis=0).sum(axis=0) for threads, runs in logs.items()}
    alone = totals[1][0]
    for threads in THREADS[1:]:
        serial, spans, work = totals[threads]
        speed_up = alone / (serial + spans)
        cells = {"Row": name, "Threads": str(threads), "Modelled speed-up": figure(speed_up)}
        cells |= {"Modelled efficiency": f"{speed_up / threads:.0%}", "CPU time": f"{(serial + work) / alone:.2f}"}
        if threads in measured:
            speed_up = statistics.median(np.divide(measured[1], measured[threads]))
            cells |= {"Measured speed-up": figure(speed_up), "Measured efficiency": f"{speed_up / threads:.0%}"}
        yield cells


def networks(settings: Settings) -> Iterator[tuple[str, Path, dict[str, object]]]:
    if settings.wants(name := f"bert-base.int8, {TOKENS} tokens") and (source := downloaded("bert-base")):
        text = " ".join(["the quick brown fox jumps over the dog"] * TOKENS).split()[: TOKENS - 2]
        converted(source, "int8", path := settings.output / "bert-base.int8.onnx")
        yield name, path, {"text": [" ".join(text)]}
    if settings.wants(name := "resnet50.int8"):
        yield name, network_file("resnet50", "int8", settings.output), {"image": images(1)}


def run(settings: Settings) -> Iterator[Table]:
    def load(path: Path, feeds: dict[str, object]) -> Request:
        return partial(bytemill.load(path).run, feeds)

    try:
        with settings.on_all_cpus():
            measured = hand_over_nanoseconds()
            hand_over, source = (measured, "measured between two CPUs") if measured else (USUAL_HAND_OVER, "assumed")
            table = Table("cores", NOTE.format(hand_over=hand_over / 1e3, source=source))
            for name, path, feeds in networks(settings):
                for cells in rows_for(name, partial(load, path, feeds), hand_over, settings):
                    table.add(cells)
    finally:
        machine.set_threads(settings.threads)
    yield table
