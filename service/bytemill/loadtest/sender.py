"""One process's share of a load.

Callers are threads rather than asyncio tasks: httpx's blocking transport costs less a request,
and an event loop's timers are a millisecond coarse, which would be counted as latency.
"""

import itertools
import re
import signal
import threading
import time
from collections import deque
from multiprocessing.connection import Connection
from typing import NamedTuple

import httpx

from bytemill.client.errors import refusal
from bytemill.loadtest.plan import Level, Period, Target
from bytemill.loadtest.tally import STAGES, Tally

REPORT_SECONDS = 0.2
LATE_SECONDS = 0.005  # a sleeping caller that wakes later than this was starved of CPU

_VERSION = re.compile(rb'"model_version"\s*:\s*"([\w.-]{1,64})"')
_VERSION_WITHIN_BYTES = 1024  # servers name it before the outputs, and parsing whole replies would slow the client
_STAGE = re.compile(rf"(?:^|[ ,])({'|'.join(STAGES)});dur=(\d{{1,9}}(?:\.\d+)?)")


def version_in(reply: httpx.Response) -> str | None:
    """The version of the model that gave an inference reply, if the server says."""
    found = _VERSION.search(reply.content, 0, _VERSION_WITHIN_BYTES)
    return found[1].decode() if found else None


class Success(NamedTuple):
    """A reply with status 200."""

    version: str | None
    stages: list[tuple[str, str]]  # the names and milliseconds in its Server-Timing header


class Failure(NamedTuple):
    """Why a request did not succeed."""

    cause: str
    message: str


_UNANSWERED = Failure("timeout", "no reply within --timeout")
_UNSENT: Success | Failure = Failure("timeout", "still unsent when --timeout had passed")


class Update(NamedTuple):
    """What a process tells its parent: the tally since its last update and, in the final one, its use of a core."""

    tally: Tally
    busy: float | None = None


class Connections:
    """Sends the target's request, reusing the most recently used connection.

    Each has a transport of its own, since httpx's pool does work for every connection on every request.
    """

    def __init__(self, target: Target) -> None:
        timeouts = {"timeout": httpx.Timeout(target.timeout).as_dict()}
        self._request = httpx.Request(
            "POST", target.url, headers=target.headers, content=target.body, extensions=timeouts
        )
        self._tls = httpx.create_ssl_context()
        # The first transport imports httpcore, which must not count as a request's latency.
        self._idle = deque([httpx.HTTPTransport(verify=self._tls)])

    def send(self) -> Success | Failure:
        """Send one request and read the whole reply."""
        try:
            transport = self._idle.pop()
        except IndexError:
            transport = httpx.HTTPTransport(verify=self._tls)
        try:
            response = transport.handle_request(self._request)
            response.read()
        except httpx.TimeoutException:
            return _UNANSWERED
        except httpx.ConnectError as error:
            return Failure("cannot connect", str(error))
        except httpx.RequestError as error:
            return Failure("connection lost", str(error))
        finally:
            self._idle.append(transport)
        if response.status_code == 200:
            return Success(version_in(response), _STAGE.findall(response.headers.get("server-timing", "")))
        return Failure(f"HTTP {response.status_code}", refusal(response).message)


class Callers:
    """The threads of process `index` out of `processes`, which takes every `processes`-th arrival."""

    def __init__(self, target: Target, level: Level, window: Period, index: int, processes: int) -> None:
        self._connections = Connections(target)
        self._timeout = target.timeout
        self._rate = level.rate
        self._window = window
        self._arrivals = itertools.count(index, processes)
        self._lock = threading.Lock()
        self._tally = Tally()
        self._start = 0.0
        self._started = threading.Event()
        self.threads = [
            threading.Thread(target=self._call, daemon=True) for _ in range(index, level.connections, processes)
        ]
        for thread in self.threads:
            thread.start()

    def start(self, moment: float) -> None:
        """Begin the warm-up at `moment` on the monotonic clock, which processes share."""
        self._start = moment
        self._started.set()

    def take_tally(self) -> Tally:
        """What has been observed since the last call."""
        with self._lock:
            tally, self._tally = self._tally, Tally()
        return tally

    def _now(self) -> float:
        return time.monotonic() - self._start

    def _call(self) -> None:
        self._started.wait()
        end = self._window.warmup + self._window.duration
        while (due := next(self._arrivals) / self._rate if self._rate else self._now()) < end:
            early = due - self._now()
            if early > 0:
                time.sleep(early)
            delay = self._now() - due
            if delay > self._timeout:
                sent, outcome = None, _UNSENT
            else:
                sent, outcome = due + delay, self._connections.send()
            behind = self._rate is not None and delay > LATE_SECONDS
            self._record(due, sent, outcome, late=behind and early > 0, held=behind and early <= 0)

    def _record(self, due: float, sent: float | None, outcome: Success | Failure, *, late: bool, held: bool) -> None:
        finished = self._now()
        with self._lock:
            tally = self._tally
            if isinstance(outcome, Success) and sent is not None:
                tally.completed += 0 <= finished - self._window.warmup < self._window.duration
                tally.fastest = min(tally.fastest, finished - sent)
            if due < self._window.warmup:
                return
            tally.late += late
            tally.held += held
            if sent is not None:
                tally.sent += 1
                tally.unanswered += outcome is _UNANSWERED
                tally.seconds_in_flight += finished - sent
            if isinstance(outcome, Success):
                # From when it was due, not when it was sent: a stalled server must not hide the queue that it causes.
                tally.latencies.append(finished - due)
                if outcome.version:
                    tally.versions.add(outcome.version)
                tally.timed += bool(outcome.stages)
                for stage, milliseconds in outcome.stages:
                    tally.server_ms[stage] += float(milliseconds)
            else:
                tally.errors[outcome.cause] += 1
                tally.messages.setdefault(*outcome)


def send_share(parent: Connection, target: Target, level: Level, window: Period, index: int, processes: int) -> None:
    """A process's whole life: say that it is ready, receive the start time, then send Updates until done."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us
    callers = Callers(target, level, window, index, processes)
    parent.send(None)
    start = parent.recv()
    cpu_before = time.process_time()
    callers.start(start)
    for thread in callers.threads:
        while thread.is_alive():
            thread.join(REPORT_SECONDS)
            parent.send(Update(callers.take_tally()))
    elapsed = max(time.monotonic() - start, window.warmup + window.duration)
    parent.send(Update(callers.take_tally(), busy=(time.process_time() - cpu_before) / elapsed))
