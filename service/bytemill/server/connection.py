"""uvicorn's HTTP/1.1 connection, with the limits that it lacks: on the size of headers, and on clients that stall.

This wraps the three interfaces around uvicorn's protocol, which are asyncio's, httptools' and ASGI. uvicorn still does
all the parsing and writing.
"""

import asyncio
import json
import re
import sys
import time
from collections.abc import Awaitable, Callable
from email.utils import formatdate
from http import HTTPStatus
from typing import Any, cast

from starlette.types import ASGIApp, Message, Receive, Scope, Send
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from bytemill.errors import Error, InvalidArgument
from bytemill.http.exchange import CONNECTION_LOST
from bytemill.server.transport import Transport
from bytemill.serving.errors import Stalled

MAX_HEAD_BYTES = 64 * 1024
_FRAME_BYTES = len(b"GET  HTTP/1.1\r\n\r\n")  # what a head has besides its target and its fields
_PROGRESS_BYTES = 1024  # less than this in a whole stall timeout is a stall too
_UPGRADE = re.compile(rb"\r\nupgrade:[^\r\n]*", re.IGNORECASE)
_CLOSE = (b"connection", b"close")
_CONNECTION = "bytemill.connection"  # its key in the state that uvicorn gives each of its requests

_Listener = Callable[["Connection"], None]
_Question = Callable[[], bool]


class Connection(HttpToolsProtocol):
    """The owner calls `watch` about twice a second, which costs less than a timer for each request."""

    def __init__(self, on_open: _Listener, on_loss: _Listener, *, app_state: dict[str, Any], **options: Any) -> None:
        super().__init__(app_state=app_state | {_CONNECTION: self}, **options)
        self.quiet_since = time.monotonic()
        # How many requests have begun to arrive, have all of their head and body, and have entered and left the app.
        self._begun = self._heads = self._bodies = self._started = self.answered = 0
        self._on_open, self._on_loss = on_open, on_loss
        self._lost = asyncio.get_running_loop().create_future()
        self._writable = asyncio.Event()
        self._writable.set()
        self._failure: tuple[int, Error] | None = None  # of the request that was arriving; nothing more is parsed
        self._reader: asyncio.Task[Any] | None = None  # the app, while it waits for more of a body
        self._head_bytes = 0  # of the request line and the fields that have been parsed
        self._unparsed_bytes = 0  # that have arrived since the last complete head or piece of a body
        self._received, self._progress = 0, (0, 0, 0)

    @property
    def is_idle(self) -> bool:
        """Whether no request is being answered, and every reply has been sent."""
        return self._heads == self.answered and not self.wire.get_write_buffer_size()

    def evict(self) -> None:
        """Close an idle connection at once, to free its descriptor. A caller that has had no reply yet is told why."""
        if not self.answered:
            self.wire.write(_refusal(503, "the server is overloaded: it has too many connections; retry shortly"))
        self.wire.abort()

    def watch(self, stall_timeout: float, keep_alive: float) -> None:
        """Close the connection if its client has kept the server waiting for too long."""
        now, unsent = time.monotonic(), self.wire.get_write_buffer_size()
        progress = (self._begun + self.answered, self._received // _PROGRESS_BYTES, unsent)
        our_turn = self._started > self.answered and not (self._reader or unsent)
        if our_turn or progress != self._progress:
            self._progress, self.quiet_since = progress, now
        waited = now - self.quiet_since
        if unsent:
            if waited > stall_timeout:
                self.wire.abort()
        elif self._begun > self._bodies:
            if waited > stall_timeout:
                self._fail(408, Stalled(f"the request stalled for {stall_timeout:g} seconds; send all of it"))
        elif waited > keep_alive:  # uvicorn times only the wait after a reply
            self.wire.close()

    # asyncio calls these.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.wire = Transport(cast(asyncio.Transport, transport), self._has_backlog, self._has_unread_input)
        super().connection_made(cast(asyncio.Transport, self.wire))
        self._on_open(self)

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self._lost.set_result(None)
        self._writable.set()
        self._on_loss(self)

    def pause_writing(self) -> None:
        super().pause_writing()
        self._writable.clear()

    def resume_writing(self) -> None:
        super().resume_writing()
        self._writable.set()

    def data_received(self, data: bytes) -> None:
        if self._failure or self.wire.is_lingering:
            self.wire.discard(len(data))
            return
        self._received += len(data)
        self._unparsed_bytes += len(data)
        # Java's client always offers HTTP/2, and uvicorn would drop the body of a request that makes an offer.
        if self._heads == self._bodies and _UPGRADE.search(data, 0, end := data.find(b"\r\n\r\n") % len(data)):
            data = _UPGRADE.sub(b"", data[:end]) + data[end:]
        super().data_received(data)
        # The second count catches what never reaches a callback: an unfinished field, padding, a chunk's extension.
        if self._head_bytes > MAX_HEAD_BYTES or self._unparsed_bytes > MAX_HEAD_BYTES:
            self._fail(431, InvalidArgument(f"the request's headers must fit in {MAX_HEAD_BYTES} bytes"))

    # httptools calls these. An exception stops it, and uvicorn then calls `send_400_response`.

    def on_message_begin(self) -> None:
        self._begun += 1
        self._head_bytes = _FRAME_BYTES
        super().on_message_begin()

    def on_url(self, url: bytes) -> None:
        self._head_bytes += len(url)
        super().on_url(url)

    def on_header(self, name: bytes, value: bytes) -> None:
        self._head_bytes += len(name) + len(value) + 4
        if self._head_bytes > MAX_HEAD_BYTES or name.lower() == b"upgrade":
            raise InvalidArgument("it has an Upgrade header")
        if self._begun > self._heads:  # the fields after a chunked body count against the limit, but mean nothing
            super().on_header(name, value)

    def on_headers_complete(self) -> None:
        if self._head_bytes > MAX_HEAD_BYTES:
            raise OverflowError
        super().on_headers_complete()
        self._heads, self._unparsed_bytes = self._heads + 1, 0

    def on_body(self, body: bytes) -> None:
        self._unparsed_bytes = 0
        super().on_body(body)

    def on_message_complete(self) -> None:
        self._bodies, self._unparsed_bytes = self._bodies + 1, 0
        super().on_message_complete()
        self.flow.resume_reading()  # a large body's end pauses it, and a client that left would go unnoticed

    def send_400_response(self, msg: str) -> None:
        if self._head_bytes <= MAX_HEAD_BYTES and (error := sys.exception()):
            cause = error.__context__
            reason = cause if isinstance(cause, Error) else "its target is not a path" if cause else error
            self._fail(400, InvalidArgument(f"the request is not valid HTTP/1.1: {reason}"))

    # uvicorn calls this, through `guarded`.

    async def answer(self, app: ASGIApp, is_last: _Question, scope: Scope, receive: Receive, send: Send) -> None:
        """Run the app on this connection's next request."""
        number = self._started = self._started + 1
        scope[CONNECTION_LOST] = self._lost
        # A client that is never asked for its body may or may not send it, so what follows cannot be trusted.
        withheld = self._bodies < number and any(name == b"expect" for name, _ in scope["headers"])

        async def receive_in_time() -> Message:
            nonlocal withheld
            withheld = False
            return await (self._more_of_the_body(receive) if self._bodies < number else receive())

        async def send_whole(message: Message) -> None:
            """A head goes in one packet with its body, and the request stays in flight until the client takes that."""
            if message["type"] == "http.response.start":
                self.wire.cork()
                if is_last() or (self._bodies < number and (withheld or self._failure)):
                    message["headers"] = [*message["headers"], _CLOSE]
                await send(message)
                return
            await send(message)
            self.wire.uncork()
            if not self._writable.is_set():
                await self._writable.wait()

        try:
            await app(scope, receive_in_time if self._bodies < number else receive, send_whole)
        finally:
            self.answered += 1
            self.wire.regulate()
            if self._failure:
                self._end_if_answered()

    async def _more_of_the_body(self, receive: Receive) -> Message:
        """The app raises a failure as its own, and so counts the refusal and words it as the route's API does."""
        if self._failure is None:
            reader = self._reader = cast(asyncio.Task[Any], asyncio.current_task())
            try:
                return await receive()
            except asyncio.CancelledError:
                if self._failure is None:
                    raise
                reader.uncancel()
            finally:
                self._reader = None
        raise self._failure[1]

    def _fail(self, status: int, error: Error) -> None:
        """Read no further, and refuse the request that was arriving, once those before it have their replies."""
        if self._failure is None:
            self._failure = status, error
            if self._reader and self._bodies < self._started:
                self._reader.cancel()
            self._end_if_answered()

    def _end_if_answered(self) -> None:
        if self._failure and self.answered == self._heads:
            if self._heads == self._bodies:  # it never reached the app
                self.wire.write(_refusal(self._failure[0], str(self._failure[1])))
            self.wire.close()

    def _has_backlog(self) -> bool:
        return self._heads > self.answered + 1

    def _has_unread_input(self) -> bool:
        return self._failure is not None or self._begun > min(self._bodies, self._started)


def guarded(app: ASGIApp, is_draining: _Question) -> ASGIApp:
    """The app that uvicorn is to run over these connections. In a drain, each one's next reply is its last."""

    def run(scope: Scope, receive: Receive, send: Send) -> Awaitable[None]:
        if scope["type"] != "http":
            return app(scope, receive, send)
        connection: Connection = scope["state"][_CONNECTION]
        return connection.answer(app, is_draining, scope, receive, send)

    return run


def _refusal(status: int, message: str) -> bytes:
    """A whole reply that ends the connection, for a request that never reaches the app."""
    body = json.dumps({"error": message})
    head = [
        f"HTTP/1.1 {status} {HTTPStatus(status).phrase}",
        f"date: {formatdate(usegmt=True)}",
        "content-type: application/json",
        f"content-length: {len(body)}",
        "connection: close",
        *["retry-after: 1"] * (status == 503),
    ]
    return "\r\n".join([*head, "", body]).encode()
