"""Whether threads hurt on a shared machine: one thread against all, alone and beside a process that never rests."""

import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

import bytemill
from bytemill.binding import machine

from .networks import images, network_file
from .report import Table, figure
from .settings import Settings
from .timing import seconds_of

TURNS, TURN_SECONDS = 2, 2.5
NOTE = (
    "The time for one image on int8 MobileNetV2, called without a pause, as a multiple of one thread's median beside "
    "as many busy processes. To see the effect of a CPU quota, run this part under one, as with "
    "`systemd-run --scope -p CPUQuota=100%`."
)


@contextmanager
def busy_processes(count: int) -> Iterator[None]:
    processes = [subprocess.Popen([sys.executable, "-c", "while True: pass"]) for _ in range(count)]
    try:
        yield
    finally:
        for process in processes:
            process.kill()
            process.wait()


def seconds_by_threads(path: Path, settings: Settings) -> dict[int, list[float]]:
    """Each thread count takes turns. They are long, since the pool takes up to two seconds to try a thread again."""
    samples: dict[int, list[float]] = {threads: [] for threads in (1, len(settings.cpus))}
    for _ in range(TURNS):
        for threads, taken in samples.items():
            machine.set_threads(threads)
            call = partial(bytemill.load(path).run, {"image": images(1)})
            call()
            end = time.monotonic() + TURN_SECONDS
            while time.monotonic() < end:
                taken.append(seconds_of(call))
    return samples


def run(settings: Settings) -> Iterator[Table]:
    table, path = Table("crowding", NOTE), network_file("mobilenetv2", "int8", settings.output)
    try:
        for busy in (0, 1):
            with settings.on_all_cpus(), busy_processes(busy):
                samples = seconds_by_threads(path, settings)
                for threads, taken in samples.items():
                    times = {"Mean": np.mean(taken), "p50": np.median(taken), "p99": np.percentile(taken, 99)}
                    cells = {name: figure(value / np.median(samples[1])) for name, value in times.items()}
                    table.add({"Busy processes": str(busy), "Threads": str(threads), **cells})
    finally:
        machine.set_threads(settings.threads)
    yield table
