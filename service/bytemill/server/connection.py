"""One HTTP/1.1 connection: httptools parses its bytes, and each request goes to an ASGI app in turn.

A general server would do, but this one sends a small reply in one packet, keeps no timer for a request, bounds the size
of headers, gives up on clients that stall, and refuses in JSON.
"""

import asyncio
import contextvars
import time
from collections import deque
from collections.abc import Callable
from typing import cast
from urllib.parse import unquote

import httptools
from starlette.types import ASGIApp, Scope

from bytemill.errors import Error, InvalidArgument
from bytemill.http.exchange import CONNECTION_LOST
from bytemill.server.cycle import Cycle, refusal
from bytemill.serving.errors import Stalled
from bytemill.serving.telemetry import logs

MAX_HEAD_BYTES = 64 * 1024
_FRAME_BYTES = len(b"GET  HTTP/1.1\r\n\r\n")  # what a head has besides its target and its fields
_READ_AHEAD_BYTES = 64 * 1024  # reading pauses while the app has more of a body than this to collect
_PROGRESS_BYTES = 1024  # less than this in a whole stall timeout is a stall too
# Closing a socket with unread bytes resets it, which can destroy a reply that the client has yet to read. So a
# connection that ends in the middle of a request first discards what still arrives, within these bounds.
_LINGER_BYTES, _LINGER_SECONDS = 2**20, 2
_ASGI = {"version": "3.0", "spec_version": "2.3"}

_Listener = Callable[["Connection"], None]


class Connection(asyncio.Protocol):
    """The owner calls `watch` about twice a second, which costs less than a timer for each request."""

    def __init__(self, app: ASGIApp, on_open: _Listener, on_loss: _Listener) -> None:
        self.served = False  # whether any request has been answered
        self.quiet_since = time.monotonic()
        self.task: asyncio.Task[None] | None = None  # runs the app, while there are requests to answer
        self._app = app
        self._on_open, self._on_loss = on_open, on_loss
        self._loop = asyncio.get_running_loop()
        self._lost = self._loop.create_future()
        self._parser: httptools.HttpRequestParser | None = httptools.HttpRequestParser(self)  # None once it has failed
        self._cycles: deque[Cycle] = deque()  # the first is being answered, and the others were pipelined behind it
        self._incoming: Cycle | None = None  # the one whose body is arriving
        self._last_words = b""  # the refusal of a broken request, to be sent after the replies before it
        self._writable = asyncio.Event()
        self._writable.set()
        self._retiring = self._in_head = self._paused = False
        self._linger_bytes: int | None = None
        self._url, self._headers = b"", list[tuple[bytes, bytes]]()
        self._head_bytes = 0  # of the request line and the fields that have been parsed
        self._unparsed_bytes = 0  # that have arrived since the last complete head or piece of a body
        self._received = self._begun = 0
        self._progress = (0, 0, 0)

    @property
    def is_idle(self) -> bool:
        """Whether no request is being answered, and every reply has been sent."""
        return self.task is None and not self.transport.get_write_buffer_size()

    def retire(self) -> None:
        """Make the next reply the last."""
        self._retiring = True
        for cycle in self._cycles:
            cycle.keep_alive = False

    def evict(self) -> None:
        """Close an idle connection at once, to free its descriptor. A caller that has had no reply yet is told why."""
        if not (self.served or self.transport.is_closing()) and self._linger_bytes is None:
            self.transport.write(refusal(503, "the server is overloaded: it has too many connections; retry shortly"))
        self.transport.abort()

    def watch(self, stall_timeout: float, keep_alive: float) -> None:
        """Close the connection if its client has kept the server waiting for too long."""
        now, unsent = time.monotonic(), self.transport.get_write_buffer_size()
        progress = (self._begun, self._received // _PROGRESS_BYTES, unsent)
        reading = self._incoming is not None and not (self._paused or self._incoming.awaits_continue)
        our_turn = bool(self._cycles) and not (reading or unsent)
        if our_turn or progress != self._progress:
            self._progress, self.quiet_since = progress, now
        waited = now - self.quiet_since
        if unsent:
            if waited > stall_timeout:
                self.transport.abort()
        elif self._linger_bytes is not None:
            if waited > _LINGER_SECONDS:
                self.transport.close()
        elif reading or self._in_head:
            if waited > stall_timeout:
                self._fail(408, Stalled(f"the request stalled for {stall_timeout:g} seconds; send all of it"))
        elif waited > keep_alive + 1:  # a client with the same setting gets to close first
            self.transport.close()

    # The transport calls these.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)
        self._client, self._server = (
            (address := transport.get_extra_info(end)) and address[:2] for end in ("peername", "sockname")
        )
        self._on_open(self)

    def connection_lost(self, exc: Exception | None) -> None:
        self._parser = None
        for cycle in self._cycles:
            cycle.disconnect()
        self._lost.set_result(None)
        self._writable.set()
        self._on_loss(self)

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def data_received(self, data: bytes) -> None:
        if self._linger_bytes is not None:
            self._linger_bytes += len(data)
            if self._linger_bytes > _LINGER_BYTES:
                self.transport.close()
            return
        self._received += len(data)
        self._unparsed_bytes += len(data)
        while data and self._parser is not None:
            try:
                self._parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                data = self._without_upgrade(self._parser.get_method(), data[upgrade.args[0] :])
            except httptools.HttpParserError as error:
                if self._head_bytes <= MAX_HEAD_BYTES:
                    reason = "its target is not a path" if error.__context__ else error
                    self._fail(400, InvalidArgument(f"the request is not valid HTTP/1.1: {reason}"))
                break
        # The second count catches what never reaches a callback: an unfinished field, padding, a chunk's extension.
        if self._head_bytes > MAX_HEAD_BYTES or self._unparsed_bytes > MAX_HEAD_BYTES:
            self._fail(431, InvalidArgument(f"the request's headers must fit in {MAX_HEAD_BYTES} bytes"))
        if self._incoming is not None or len(self._cycles) > 1:
            self._regulate()

    # The parser calls these.

    def on_message_begin(self) -> None:
        self._url, self._headers, self._in_head = b"", [], True
        self._head_bytes = _FRAME_BYTES
        self._begun += 1

    def on_url(self, url: bytes) -> None:
        self._url += url
        self._head_bytes += len(url)

    def on_header(self, name: bytes, value: bytes) -> None:
        self._head_bytes += len(name) + len(value) + 4
        if self._head_bytes > MAX_HEAD_BYTES:
            raise OverflowError  # stops the parser
        if self._in_head:  # the fields after a chunked body count against the limit, but mean nothing
            self._headers.append((name.lower(), value.rstrip(b" \t")))

    def on_headers_complete(self) -> None:
        parser = self._parser
        assert parser is not None
        if self._head_bytes > MAX_HEAD_BYTES:
            raise OverflowError
        if parser.should_upgrade():
            return
        url, version = httptools.parse_url(self._url), parser.get_http_version()
        path = url.path.decode("ascii")
        scope: Scope = {
            "type": "http",
            "asgi": _ASGI,
            "http_version": version,
            "method": parser.get_method().decode(),
            "scheme": "http",
            "path": unquote(path) if "%" in path else path,
            "raw_path": url.path,
            "query_string": url.query or b"",
            "headers": self._headers,
            "client": self._client,
            "server": self._server,
            CONNECTION_LOST: self._lost,
        }
        keep_alive = version == "1.1" and parser.should_keep_alive() and not self._retiring
        self._incoming = Cycle(scope, self.transport, keep_alive, self._writable, self._regulate)
        self._in_head, self._unparsed_bytes = False, 0
        self._cycles.append(self._incoming)
        if self.task is None:
            self.task = self._loop.create_task(self._answer(), context=contextvars.Context())

    def on_body(self, body: bytes) -> None:
        self._unparsed_bytes = 0
        if self._incoming is not None:
            self._incoming.add_body(body)

    def on_message_complete(self) -> None:
        self._unparsed_bytes = 0
        if self._incoming is not None:
            self._incoming.end_body()
            self._incoming = None

    async def _answer(self) -> None:
        """Answer the requests that have arrived, in order."""
        cycles = self._cycles
        try:
            while cycles:
                cycle = cycles[0]
                await self._app(cycle.scope, cycle.receive, cycle.send)
                cycle.finish()
                cycles.popleft()
                self.served, self.quiet_since = True, time.monotonic()
                if not cycle.keep_alive:
                    self._close()
                    return
                self._regulate()
                if cycles:  # or a long pipeline of quick requests would keep the event loop to itself
                    await asyncio.sleep(0)
            if self._last_words:
                self._close(self._last_words)
        except Exception as error:
            logs.fault("unexpected failure", error)
            self.transport.abort()
        finally:
            self.task = None

    def _regulate(self) -> None:
        """Stop reading while the app is behind, so that a client cannot fill the server's memory."""
        incoming = self._incoming
        behind = len(self._cycles) > 1 or (incoming is not None and incoming.buffered > _READ_AHEAD_BYTES)
        if behind != self._paused and not self.transport.is_closing():
            self._paused = behind
            if behind:
                self.transport.pause_reading()
            else:
                self.transport.resume_reading()

    def _without_upgrade(self, method: bytes, rest: bytes) -> bytes:
        """The request again, without the offer at which the parser stops. Java's client always offers HTTP/2."""
        if method == b"CONNECT":
            self._fail(400, InvalidArgument("CONNECT is for proxies; this is a model server"))
            return b""
        headers = (b"%b: %b\r\n" % header for header in self._headers if header[0] != b"upgrade")
        self._parser = httptools.HttpRequestParser(self)
        return b"%b %b HTTP/1.1\r\n%b\r\n%b" % (method, self._url, b"".join(headers), rest)

    def _fail(self, status: int, error: Error) -> None:
        """Read no further, and refuse the request that was arriving."""
        if self._parser is None:
            return
        self._parser = None
        if self._incoming is None:
            self._last_words = refusal(status, str(error))
        else:  # the app has this request, and so can count the refusal and word it as the route's API does
            self._incoming.fail(error)
        if self.task is None:
            self._close(self._last_words)

    def _close(self, last_words: bytes = b"") -> None:
        unread = self._parser is None or self._incoming is not None or self._in_head or bool(self._cycles)
        self._parser = self._incoming = None
        self._cycles.clear()
        if self.transport.is_closing():
            return
        self.transport.write(last_words)
        if unread:
            self._linger_bytes, self.quiet_since = 0, time.monotonic()
            self.transport.write_eof()
            self._regulate()
        else:
            self.transport.close()
