"""A worker's open connections: watched for stalls, and kept from using up its file descriptors."""

import asyncio
import os
import resource
from contextlib import suppress

from starlette.types import ASGIApp

from bytemill.server.connection import Connection
from bytemill.serving.settings import Settings
from bytemill.serving.telemetry import logs

# Descriptors that connections leave free, for reading the repository, loading models and accepting the next caller.
_RESERVE = 128


class Connections:
    """`accept` is the protocol factory for the event loop's server. Call `watch` about twice a second."""

    def __init__(self, app: ASGIApp, settings: Settings) -> None:
        self._app = app
        self._settings = settings
        self._open: dict[Connection, None] = {}  # in order of arrival
        self._answering: set[asyncio.Task[None]] = set()  # for clients that have left
        self._other_descriptors = 0
        self._count_other_descriptors()
        self._closed_for_room = 0
        self._retiring = False

    def accept(self) -> Connection:
        """The protocol for a new connection."""
        return Connection(self._app, self._opened, self._lost)

    def watch(self) -> None:
        """Close the connections that have stalled or been idle for too long, or that there is no longer room for."""
        for connection in list(self._open):
            connection.watch(self._settings.stall_timeout, self._settings.keep_alive)
        if len(self._open) > self._reserve():  # with fewer, they are not what uses the descriptors up
            self._count_other_descriptors()
            self._make_room()
        if self._closed_for_room:
            logs.warning(
                "idle connections closed, to keep descriptors free; raise ulimit -n", count=self._closed_for_room
            )
            self._closed_for_room = 0

    def retire(self) -> None:
        """From now on, each connection's next reply is its last."""
        self._retiring = True
        for connection in self._open:
            connection.retire()

    async def close(self, seconds: float) -> None:
        """Cancel the requests that remain, give their refusals this long to be sent, and close every connection."""
        tasks = self._answering | {connection.task for connection in self._open if connection.task}
        for task in tasks:
            task.cancel()
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                if tasks:
                    await asyncio.wait(tasks)
                for connection in list(self._open):
                    connection.transport.close()
                while self._open:
                    await asyncio.sleep(0.01)

    def _opened(self, connection: Connection) -> None:
        self._open[connection] = None
        if self._retiring:
            connection.retire()
        # A new socket gets the lowest free number, so at least that many descriptors are in use.
        if socket := connection.transport.get_extra_info("socket"):
            self._other_descriptors = max(self._other_descriptors, socket.fileno() + 1 - len(self._open))
        self._make_room()

    def _lost(self, connection: Connection) -> None:
        self._open.pop(connection, None)
        if task := connection.task:
            self._answering.add(task)
            task.add_done_callback(self._answering.discard)

    def _make_room(self) -> None:
        """Close the connections that have been idle the longest, and never one whose request is being answered.

        Those that have yet to send a request, and those that rest between requests, are two groups, and the larger one
        gives way. So silent connections cannot push out a client's pool, and a large pool cannot push out a new caller.
        """
        reserve = self._reserve()
        room = max(reserve, _descriptor_limit() - reserve - self._other_descriptors)
        if len(self._open) <= room:
            return
        idle = sorted((one for one in self._open if one.is_idle), key=lambda one: one.quiet_since, reverse=True)
        groups = [one for one in idle if not one.served], [one for one in idle if one.served]
        # Some more than are needed now, so that the next callers do not each pay for a search.
        for _ in range(min(len(idle), len(self._open) - room + min(room, len(idle)) // 32)):
            connection = max(groups, key=len).pop()
            connection.evict()
            self._closed_for_room += 1
            del self._open[connection]

    def _count_other_descriptors(self) -> None:
        with suppress(OSError):  # even this needs a descriptor
            self._other_descriptors = len(os.listdir("/proc/self/fd")) - len(self._open)  # noqa: PTH208

    def _reserve(self) -> int:
        """Also the fewest connections that are kept, so it is never 0."""
        return min(_RESERVE, _descriptor_limit() // 4 or 1)


def _descriptor_limit() -> int:
    """Asked each time, because an operator may change it while the server runs."""
    return resource.getrlimit(resource.RLIMIT_NOFILE)[0]
