"""Several workers: forked from one process, replaced when they die, and stopped together."""

import os
import signal
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress

from bytemill.serving.telemetry import logs

STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}
_EVENTS = {*STOP_SIGNALS, signal.SIGCHLD}
_LEAST_LIFE_SECONDS = 1  # a worker that dies at once is not restarted in a tight loop


def supervise(listeners: Sequence[socket.socket], work: Callable[[int], None]) -> None:
    """Run `work(index)` in a process for each listener, until a stop signal has ended them all.

    This process keeps the listeners open, so connections wait for a dead worker's replacement.
    """
    signal.pthread_sigmask(signal.SIG_BLOCK, _EVENTS)
    workers = {_fork(listeners, index, work): (index, time.monotonic()) for index in range(len(listeners))}
    stopping = False
    while workers:
        if (received := signal.sigwait(_EVENTS)) in STOP_SIGNALS:
            impatient = stopping and received == signal.SIGINT
            stopping = True
            for listener in listeners:
                listener.close()
            for pid in workers:
                os.kill(pid, signal.SIGKILL if impatient else signal.SIGTERM)
        for pid, status in _ended(list(workers)):
            index, started = workers.pop(pid)
            if not stopping:
                logs.warning("worker died, and is being replaced", worker=pid, status=status)
                time.sleep(max(0, started + _LEAST_LIFE_SECONDS - time.monotonic()))
                workers[_fork(listeners, index, work)] = (index, time.monotonic())


def _ended(pids: list[int]) -> list[tuple[int, int]]:
    results = (os.waitpid(pid, os.WNOHANG) for pid in pids)
    return [(pid, os.waitstatus_to_exitcode(status)) for pid, status in results if pid]


def _fork(listeners: Sequence[socket.socket], index: int, work: Callable[[int], None]) -> int:
    if pid := os.fork():
        return pid
    status = 1
    try:
        for listener in (*listeners[:index], *listeners[index + 1 :]):
            listener.close()
        work(index)
        status = 0
    except Exception as error:
        logs.fault("worker failed", error)
    finally:
        with suppress(Exception):
            logs.flush()
        os._exit(status)
