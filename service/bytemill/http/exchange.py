"""One request and its reply, straight on ASGI: headers in, a bounded body in, bytes out."""

import asyncio
import itertools
import json
import os
import re
import secrets
from collections.abc import AsyncIterator, Callable, Sequence
from typing import NamedTuple

from starlette.types import Message, Receive, Scope, Send

from bytemill.errors import Error, InvalidArgument, LimitExceeded
from bytemill.http.compression import Inflater
from bytemill.http.statuses import Refusal, Stalled
from bytemill.serving.admission import Ticket
from bytemill.serving.errors import CallerLeft
from bytemill.serving.settings import format_size

Headers = Sequence[tuple[bytes, bytes]]
WriteWhole = Callable[[int, Headers, bytes], bool]  # sends a status, headers and body at once, if it can
JSON = (b"content-type", b"application/json")
STALLED = "bytemill.stalled"  # the scope's key for why the connection gave up on the body

_CLIENT_ID = re.compile(rb"[!-~]{1,128}")
_SOCKET_TAKES = 64 * 1024  # a reply up to this size does not wait for its reader

_id_prefix, _id_numbers = b"", itertools.count(1)


def _new_id_prefix() -> None:
    global _id_prefix
    _id_prefix = secrets.token_hex(6).encode()


_new_id_prefix()
os.register_at_fork(after_in_child=_new_id_prefix)


class Limit(NamedTuple):
    """The most bytes that a body may have, and what the refusal calls that limit."""

    size: int
    name: str

    def check(self, size: int, what: str = "the body") -> None:
        """Refuse a body of this size, if it is too large."""
        if size > self.size:
            raise LimitExceeded(f"{what} is larger than {self.name}, which is {format_size(self.size)}")


class Exchange:
    """`headers` has lower-case names, and the last value of a repeated one."""

    __slots__ = ("_body_asked", "_receive", "_send", "_write_whole", "headers", "id", "scope", "status")

    def __init__(self, scope: Scope, receive: Receive, send: Send, write_whole: WriteWhole) -> None:
        self.scope = scope
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.status = 0  # until the reply begins
        self._receive = receive
        self._send = send
        self._write_whole = write_whole
        self._body_asked = False
        given = self.headers.get(b"x-request-id")
        self.id = given if given and _CLIENT_ID.fullmatch(given) else b"%b-%d" % (_id_prefix, next(_id_numbers))

    def number(self, name: bytes) -> int | None:
        """A header that holds a count of bytes."""
        if (text := self.headers.get(name)) is None:
            return None
        if not text.isdigit() or len(text) > 20:
            raise InvalidArgument(f"{name.decode().title()} is {text[:40].decode('latin-1')!r}, but must be a number")
        return int(text)

    def declared_size(self, limit: Limit) -> int:
        """The body's size as far as the headers tell, once checked against the limit."""
        size = self.number(b"content-length") or 0
        limit.check(size)
        return size

    async def read(self, limit: Limit, ticket: Ticket) -> bytes:
        """The whole body, inflated. The ticket grows with it."""
        chunks, size = [], 0
        if b"content-encoding" in self.headers or b"content-length" not in self.headers:
            async for chunk in self.stream(limit):
                size += len(chunk)
                ticket.grow(size)
                chunks.append(chunk)
        else:  # the ticket and the limit have been held against its length already
            more = True
            while more:
                chunk, more = await self._next_chunk()
                chunks.append(chunk)
        return b"".join(chunks)

    async def stream(self, limit: Limit) -> AsyncIterator[bytes]:
        """The body, inflated, a piece at a time."""
        inflater = Inflater.for_coding(self.headers.get(b"content-encoding", b""))
        received, inflated, more = 0, 0, True
        while more:
            chunk, more = await self._next_chunk()
            limit.check(received := received + len(chunk))
            if inflater is None:
                yield chunk
                continue
            for piece in inflater.feed(chunk):
                limit.check(inflated := inflated + len(piece), "the body, once inflated,")
                yield piece
                await asyncio.sleep(0)
        if inflater and received:
            inflater.finish()

    async def departure(self) -> None:
        """Return once the client has closed the connection. The body must have been read."""
        while (await self._receive())["type"] != "http.disconnect":
            pass

    async def send(self, message: Message) -> None:
        """ASGI's `send`, adding the headers that every reply has."""
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = headers = [*message["headers"], (b"x-request-id", self.id)]
            if b"expect" in self.headers and not self._body_asked:
                # The client may or may not send the body now, so nothing more on this connection can be trusted.
                headers.append((b"connection", b"close"))
        await self._send(message)

    async def reply(self, status: int, body: bytes, headers: Headers) -> None:
        """Send a whole reply. This returns only when the client has taken nearly all of it."""
        length = (b"content-length", b"%d" % len(body))
        plain = len(body) <= _SOCKET_TAKES and b"expect" not in self.headers
        if plain and self._write_whole(status, (length, *headers, (b"x-request-id", self.id)), body):
            self.status = status
            return
        await self.send({"type": "http.response.start", "status": status, "headers": (length, *headers)})
        if len(body) > _SOCKET_TAKES:
            await self._send({"type": "http.response.body", "body": body, "more_body": True})
            body = b""
        await self._send({"type": "http.response.body", "body": body})

    async def refuse(self, refusal: Refusal) -> None:
        """Send an error."""
        await self.reply(refusal.status, error_body(refusal.message), (JSON, *refusal.headers))

    async def _next_chunk(self) -> tuple[bytes, bool]:
        self._body_asked = True
        message = await self._receive()
        if message["type"] == "http.disconnect":
            raise self._cut_short()
        return message["body"], message["more_body"]

    def _cut_short(self) -> Error:
        if reason := self.scope.get(STALLED):
            return Stalled(reason)
        return CallerLeft("the client closed the connection before the body's end")


def error_body(message: str) -> bytes:
    """In ASCII, since a message may quote a file's name that is not valid Unicode."""
    return json.dumps({"error": message}).encode()
