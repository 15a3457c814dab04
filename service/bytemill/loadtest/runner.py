"""Runs each level of a test on as many processes as it needs."""

import multiprocessing
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from multiprocessing.connection import Connection, wait

from bytemill.errors import Error
from bytemill.loadtest.plan import Level, Period, Target
from bytemill.loadtest.results import Step, summarize
from bytemill.loadtest.sender import Update, send_share
from bytemill.loadtest.tally import Tally

Watcher = Callable[[Level, int, float, Tally], None]
"""Called as a level runs, with the process count, the seconds since its warm-up began and the tally so far."""


def sweep(target: Target, levels: Sequence[Level], window: Period, processes: range, watch: Watcher) -> Iterator[Step]:
    """Measure each level in turn. One that saturates the client is repeated with more of `processes`."""
    count = processes[0]
    for level in levels:
        step = measure(target, level, window, min(count, level.connections), watch)
        while step.saturated and step.processes < min(processes[-1], level.connections):
            count = min(2 * count, processes[-1])
            step = measure(target, level, window, min(count, level.connections), watch)
        yield step


def measure(target: Target, level: Level, window: Period, processes: int, watch: Watcher) -> Step:
    """Measure one level on a fixed number of processes."""
    tally = Tally()
    busy: list[float] = []
    try:
        with ExitStack() as stack:
            pipes = [_spawn(stack, target, level, window, index, processes) for index in range(processes)]
            start = _start_together(pipes)
            while pipes:
                ready = wait(pipes)
                for pipe in [pipe for pipe in pipes if pipe in ready]:
                    update: Update = pipe.recv()
                    tally.add(update.tally)
                    if update.busy is not None:
                        busy.append(update.busy)
                        pipes.remove(pipe)
                watch(level, processes, time.monotonic() - start, tally)
    except (EOFError, ConnectionError) as error:
        raise Error(f"a load process died at {level}: try fewer connections") from error
    return summarize(level, window, tally, busy)


def _spawn(stack: ExitStack, *share: object) -> Connection:
    context = multiprocessing.get_context("spawn")  # the progress display runs a thread, so fork is unsafe
    ours, theirs = context.Pipe()
    stack.enter_context(ours)
    with theirs:
        process = context.Process(target=send_share, args=(theirs, *share), daemon=True)
        process.start()
    stack.callback(process.join)
    stack.callback(process.terminate)
    return ours


def _start_together(pipes: Sequence[Connection]) -> float:
    for pipe in pipes:
        pipe.recv()
    start = time.monotonic()
    for pipe in pipes:
        pipe.send(start)
    return start
