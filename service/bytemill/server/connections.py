"""A worker's open connections: watched for stalls, and kept from using up its file descriptors."""

import math
import os
import resource
from contextlib import suppress
from typing import Any

from bytemill.server.connection import Connection
from bytemill.serving.settings import Settings
from bytemill.serving.telemetry import logs

# Descriptors that connections leave free, for reading the repository, loading models and accepting the next caller.
_RESERVE = 128


class Connections:
    """`accept` is uvicorn's protocol factory. Call `watch` about twice a second."""

    def __init__(self, settings: Settings) -> None:
        self.idle_seconds = math.ceil(settings.keep_alive) + 1  # a client with the same setting gets to close first
        self._settings = settings
        self._open: dict[Connection, None] = {}  # in order of arrival
        self._other_descriptors = 0
        self._count_other_descriptors()
        self._closed_for_room = 0

    def accept(self, **options: Any) -> Connection:
        """The protocol for a new connection."""
        return Connection(self._opened, lambda lost: self._open.pop(lost, None), **options)

    def watch(self) -> None:
        """Close the connections that have stalled or been idle for too long, or that there is no longer room for."""
        for connection in list(self._open):
            connection.watch(self._settings.stall_timeout, self.idle_seconds)
        if len(self._open) > self._reserve():  # with fewer, they are not what uses the descriptors up
            self._count_other_descriptors()
            self._make_room()
        if self._closed_for_room:
            logs.warning(
                "idle connections closed, to keep descriptors free; raise ulimit -n", count=self._closed_for_room
            )
            self._closed_for_room = 0

    def _opened(self, connection: Connection) -> None:
        self._open[connection] = None
        # A new socket gets the lowest free number, so at least that many descriptors are in use.
        if socket := connection.wire.get_extra_info("socket"):
            self._other_descriptors = max(self._other_descriptors, socket.fileno() + 1 - len(self._open))
        self._make_room()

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
        groups = [one for one in idle if not one.answered], [one for one in idle if one.answered]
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
