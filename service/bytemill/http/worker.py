"""One serving process: an event loop with its engine, from start to the end of its drain."""

import asyncio
import gc
import os
import signal
import socket
import sys
import time
from collections.abc import Callable
from types import FrameType

import uvicorn

from bytemill.binding import machine
from bytemill.http.access import Access, is_loopback
from bytemill.http.app import create_app
from bytemill.http.connection import Connection
from bytemill.serving import logs
from bytemill.serving.engine import Engine
from bytemill.serving.ledger import Ledger
from bytemill.serving.memory import tune_allocator
from bytemill.serving.repository.layout import Repository
from bytemill.serving.settings import Settings
from bytemill.serving.upkeep import keep_up

STOP_SIGNALS = {signal.SIGTERM, signal.SIGINT}
_LAST_REPLIES_SECONDS = 1


def run_worker(
    settings: Settings, repository: Repository, ledger: Ledger, listener: socket.socket, supervisor: int | None
) -> None:
    """Serve until told to stop, or until the process `supervisor` is gone. STOP_SIGNALS are blocked on entry."""
    tune_allocator()
    machine.set_threads(settings.per_worker(settings.threads))
    sys.setswitchinterval(0.001)  # how long a thread that parses JSON may keep the event loop waiting
    engine = Engine(settings, repository, ledger)
    config = uvicorn.Config(
        create_app(engine, Access(settings, local=is_loopback(listener.getsockname()[0]))),
        interface="asgi3",
        loop="uvloop",
        http=Connection,
        ws="none",
        lifespan="off",
        log_config=None,
        access_log=False,
        proxy_headers=False,
        server_header=False,
        date_header=False,
        timeout_keep_alive=settings.keep_alive,
        timeout_graceful_shutdown=_LAST_REPLIES_SECONDS,
    )
    _Server(config, engine, supervisor).run([listener])


class _Server(uvicorn.Server):
    def __init__(self, config: uvicorn.Config, engine: Engine, supervisor: int | None) -> None:
        super().__init__(config)
        self._engine = engine
        self._supervisor = supervisor

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        self._upkeep = asyncio.create_task(keep_up(self._engine))
        await super().startup(sockets)
        gc.freeze()  # or every full collection would walk all the imported modules, between two requests
        signal.pthread_sigmask(signal.SIG_UNBLOCK, STOP_SIGNALS)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """A second Ctrl-C skips the drain. The terminal sends those to the supervisor too, which then decides."""
        if sig == signal.SIGINT and self._supervisor:
            return
        self.force_exit = self.should_exit and sig == signal.SIGINT
        self.should_exit = self._engine.draining = True

    async def on_tick(self, counter: int) -> bool:
        if counter % 5 == 0:
            self._watch_connections()
            if self._supervisor not in (None, os.getppid()):
                self.handle_exit(signal.SIGTERM, None)
        return await super().on_tick(counter)

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """Keep listening throughout, so that probes get an answer and late requests a 503."""
        settings, admission = self._engine.settings, self._engine.admission
        logs.info("draining", requests=admission.in_flight)
        self.server_state.lame_duck = True  # each connection's next reply is its last
        for connection in list(self.server_state.connections):
            connection.retire(within=settings.drain_delay)
        await self._wait(settings.drain_delay, until=lambda: False)
        admission.closed = True
        await self._wait(settings.drain_timeout, until=lambda: not admission.in_flight)
        if admission.in_flight:
            logs.warning("stopping with requests unfinished", requests=admission.in_flight)
        for task in (self._upkeep, *self.server_state.tasks):
            task.cancel()
        await super().shutdown(sockets)

    async def _wait(self, seconds: float, until: Callable[[], bool]) -> None:
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and not (until() or self.force_exit):
            self._watch_connections()
            await asyncio.sleep(0.02)

    def _watch_connections(self) -> None:
        for connection in list(self.server_state.connections):
            if isinstance(connection, Connection):
                connection.watch(self._engine.settings.stall_timeout)
