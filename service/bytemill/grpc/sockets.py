"""Counting the messages that are still arriving against --max-queue-size, by asking the kernel about their sockets.

grpcio tells a message's size only once it holds all of it, and cannot be made to pause one. Without this, many callers
with large messages would fill the memory before any of them could be refused.
"""

import asyncio
import os
import socket
import struct
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

from bytemill.serving.errors import Overloaded
from bytemill.serving.peers import Address
from bytemill.serving.scheduling.admission import Admission
from bytemill.serving.scheduling.memory import return_free_memory
from bytemill.serving.settings import KIB, MIB

_LOOK_SECONDS = 0.002  # small messages arrive sooner, and a fast link brings only a few megabytes meanwhile
_REST_PER_LOOK = 10  # with very many sockets, looking takes at most a tenth of the time
_BYTES_RECEIVED = struct.Struct("128xQ")  # tcpi_bytes_received, in Linux's struct tcp_info
_COPIES = 3  # grpcio copies a message twice as it hands it over
_WORTH_RETURNING = 8 * MIB  # a message arrives in small blocks, which glibc would keep once they are freed
# More than a call's headers and framing, so that those never add up to look like a message. Less is not counted.
_SLACK_BYTES = 16 * KIB


class _Read(NamedTuple):
    peer: Address
    may_idle: bool


@dataclass(slots=True)
class _Connection:
    received: int | None = None  # by the kernel's count, at the last look
    arriving: int = 0  # the part of that which is in unfinished messages


class Sockets:
    """The connections to one worker's gRPC `port`."""

    def __init__(self, port: int, admission: Admission) -> None:
        self._port = port
        self._admission = admission
        self._reads: dict[asyncio.Future[Any], _Read] = {}  # the oldest first
        self._connections: dict[Address, _Connection] = {}  # those with a read that was unfinished at the last look
        self._descriptors: dict[Address, int] = {}  # as of the last search
        self._looking: asyncio.TimerHandle | None = None

    def expect(self, arrival: asyncio.Future[Any], peer: Address, may_idle: bool) -> None:
        """Fail `arrival` with Overloaded, if its message outgrows the queue. A stream's next message `may_idle`."""
        self._reads[arrival] = _Read(peer, may_idle)
        arrival.add_done_callback(self._reads.pop)
        if self._looking is None:
            self._looking = arrival.get_loop().call_later(_LOOK_SECONDS, self._look)

    def arrived(self, peer: Address, size: int) -> None:
        """Stop counting a message, which is now its request's to count."""
        if connection := self._connections.get(peer):
            connection.arriving -= size + _SLACK_BYTES
        if size >= _WORTH_RETURNING:
            return_free_memory()

    def disconnect(self, peer: Address) -> None:
        """End a client's connection, and so all of its calls."""
        self._search()
        with suppress(OSError, KeyError), _borrowed(self._descriptors[peer]) as borrowed:
            borrowed.shutdown(socket.SHUT_RDWR)

    def _look(self) -> None:
        began, reads = time.thread_time(), defaultdict(list)
        for arrival, read in self._reads.items():
            if not arrival.done():
                reads[read.peer].append(arrival)
        if reads.keys() - self._descriptors.keys():
            self._search()
        self._connections = {peer: self._connections.get(peer) or _Connection() for peer in reads}
        room = self._admission.max_bytes - self._admission.held_bytes
        spared = not self._admission.held_bytes  # a message that is alone is bounded by --max-request-size instead
        for peer, connection in self._connections.items():
            self._count(peer, connection)
            # Which of a connection's calls the bytes belong to is unknown, but an idle stream is the least likely.
            arrivals = [one for one in reads[peer] if not self._reads[one].may_idle] or reads[peer]
            share = connection.arriving // len(arrivals)
            for arrival in arrivals if share > _SLACK_BYTES else ():
                if share * _COPIES <= room or spared:
                    room, spared = room - share * _COPIES, False
                else:
                    connection.arriving -= share
                    arrival.set_exception(Overloaded("the server is overloaded with large messages; retry shortly"))
        rest = max(_LOOK_SECONDS, _REST_PER_LOOK * (time.thread_time() - began))
        self._looking = asyncio.get_running_loop().call_later(rest, self._look) if reads else None

    def _count(self, peer: Address, connection: _Connection) -> None:
        with suppress(OSError, KeyError, struct.error), _borrowed(descriptor := self._descriptors.pop(peer)) as one:
            if self._peer_of(one) == peer:  # or else its number has gone to another socket, and it stays forgotten
                self._descriptors[peer] = descriptor
                (received,) = _BYTES_RECEIVED.unpack(
                    one.getsockopt(socket.SOL_TCP, socket.TCP_INFO, _BYTES_RECEIVED.size)
                )
                new = 0 if connection.received is None else received - connection.received
                connection.received, connection.arriving = received, max(0, connection.arriving + new)

    def _search(self) -> None:
        self._descriptors = {}
        with suppress(OSError):  # even this needs a descriptor
            for descriptor in map(int, os.listdir("/proc/self/fd")):  # noqa: PTH208
                with suppress(OSError), _borrowed(descriptor) as one:
                    if peer := self._peer_of(one):
                        self._descriptors[peer] = descriptor

    def _peer_of(self, one: socket.socket) -> Address | None:
        if one.family not in (socket.AF_INET, socket.AF_INET6) or one.getsockname()[1] != self._port:
            return None
        host, port, *_ = one.getpeername()
        return host.removeprefix("::ffff:"), port


def peer_address(peer: str) -> Address:
    """The host and port in grpcio's name for a client, such as `ipv4:10.0.0.1:5000` or `ipv6:%5B::1%5D:5000`."""
    host, _, port = peer.partition(":")[2].rpartition(":")
    return host.removeprefix("%5B").partition("%")[0], int(port or 0)


@contextmanager
def _borrowed(descriptor: int) -> Iterator[socket.socket]:
    borrowed = socket.socket(fileno=descriptor)
    try:
        yield borrowed
    finally:
        borrowed.detach()
