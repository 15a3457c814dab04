"""One serving process: uvicorn and the engine on one event loop, from start to the end of its drain."""

import asyncio
import gc
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING, Any, cast

import uvicorn
import uvloop

from bytemill.binding import machine
from bytemill.http.app import create_app
from bytemill.server.connection import guarded
from bytemill.server.connections import Connections
from bytemill.server.start import BACKLOG
from bytemill.server.supervisor import STOP_SIGNALS
from bytemill.serving.access import is_loopback
from bytemill.serving.engine import Engine
from bytemill.serving.repository.layout import Repository
from bytemill.serving.scheduling.memory import tune_allocator
from bytemill.serving.service import Service
from bytemill.serving.settings import Settings
from bytemill.serving.telemetry import logs
from bytemill.serving.telemetry.ledger import Ledger

if TYPE_CHECKING:
    from bytemill.grpc.listener import Listener

_WATCH_SECONDS = 0.5
_LAST_REPLIES_SECONDS = 1
# At Python's default of 700 new objects, a dozen requests in flight start a collection, which finds nothing.
# The second number is lowered to match, so that older objects are looked at as often as before.
_COLLECTION_THRESHOLDS = (3500, 2)


def run_worker(
    settings: Settings,
    repository: Repository,
    ledger: Ledger,
    listener: socket.socket,
    grpc_address: tuple[str, int] | None,
    supervisor: int | None,
) -> None:
    """Serve until told to stop, or until the process `supervisor` is gone. STOP_SIGNALS are blocked on entry."""
    tune_allocator()
    machine.set_threads(settings.per_worker(settings.threads))
    sys.setswitchinterval(0.001)  # how long a thread that parses JSON may keep the event loop waiting
    service = Service(Engine(settings, repository, ledger), local=is_loopback(listener.getsockname()[0]))
    # Not `uvloop.run`, which would wait for threads that still work for abandoned requests.
    uvloop.new_event_loop().run_until_complete(_Worker(service, supervisor).serve(listener, grpc_address))
    service.flush()


class _Uvicorn(uvicorn.Server):
    def capture_signals(self) -> Any:
        """The worker takes them. uvicorn would stop listening at once, and then die of the signal."""
        return nullcontext()


class _Worker:
    def __init__(self, service: Service, supervisor: int | None) -> None:
        self._service = service
        self._engine = service.engine
        self._supervisor = supervisor
        self._connections = Connections(service.engine.settings)
        self._grpc: Listener | None = None
        self._stopping = asyncio.Event()
        self._impatient = False

    async def serve(self, listener: socket.socket, grpc_address: tuple[str, int] | None) -> None:
        loop = asyncio.get_running_loop()
        if grpc_address is not None:  # first, so that a server which says it is ready also answers gRPC
            from bytemill.grpc.listener import Listener  # only now: gRPC's threads would not survive the fork

            self._grpc = Listener(self._service, grpc_address)
            await self._grpc.start()
        server = _Uvicorn(self._configuration())
        stopping, watching = asyncio.create_task(self._stop_when_told(server)), asyncio.create_task(self._watch())
        gc.freeze()  # or every full collection would walk all the imported modules, between two requests
        gc.set_threshold(*_COLLECTION_THRESHOLDS)
        for number in STOP_SIGNALS:
            loop.add_signal_handler(number, self._on_signal, number)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)
        await server.serve([listener])
        await stopping
        watching.cancel()

    def _configuration(self) -> uvicorn.Config:
        return uvicorn.Config(
            guarded(create_app(self._service), lambda: self._engine.draining),
            http=cast(type[asyncio.Protocol], self._connections.accept),
            interface="asgi3",
            ws="none",
            lifespan="on",
            backlog=BACKLOG,
            timeout_keep_alive=self._connections.idle_seconds,
            timeout_graceful_shutdown=_LAST_REPLIES_SECONDS,
            proxy_headers=False,  # or a header could stand in for the client's address
            server_header=False,
            access_log=False,  # the service writes that, and counts and logs refusals
            log_config=None,
            log_level="error",
        )

    async def _stop_when_told(self, server: uvicorn.Server) -> None:
        await self._stopping.wait()
        try:
            await self._drain()
        finally:
            server.should_exit = True
        for task in server.server_state.tasks:
            task.cancel()  # which its request answers with a refusal
        if self._grpc is not None:
            await self._grpc.close(_LAST_REPLIES_SECONDS)

    def _on_signal(self, number: int) -> None:
        """A second Ctrl-C skips the drain. The terminal sends those to the supervisor too, which then decides."""
        if number == signal.SIGINT and self._supervisor:
            return
        self._impatient |= self._stopping.is_set() and number == signal.SIGINT
        self._engine.draining = True
        self._stopping.set()

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            self._connections.watch()
            if self._supervisor not in (None, os.getppid()):
                self._on_signal(signal.SIGTERM)

    async def _drain(self) -> None:
        """HTTP keeps listening throughout, so that probes get an answer and late requests a 503."""
        settings, admission = self._engine.settings, self._engine.admission
        logs.info("draining", requests=admission.in_flight)
        await self._wait(settings.drain_delay, until=lambda: False)
        if self._grpc is not None:
            await self._grpc.retire()
        admission.closed = True
        await self._wait(settings.drain_timeout, until=lambda: not admission.in_flight)
        if admission.in_flight:
            logs.warning("stopping with requests unfinished", requests=admission.in_flight)

    async def _wait(self, seconds: float, until: Callable[[], bool]) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not (until() or self._impatient):
            await asyncio.sleep(0.02)
