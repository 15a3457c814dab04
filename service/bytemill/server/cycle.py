"""One request and its reply on an HTTP/1.1 connection, as ASGI's `receive` and `send`."""

import asyncio
import json
from collections.abc import Callable
from http import HTTPStatus

from starlette.types import Message, Scope

from bytemill.errors import Error

_STATUS_LINES = {status.value: f"HTTP/1.1 {status.value} {status.phrase}\r\n".encode() for status in HTTPStatus}
_WITHOUT_BODY = (204, 304)
_CLOSE = (b"connection", b"close")


class Cycle:
    """The connection adds the body as it arrives. `on_collected` is called when the app has taken some of it.

    `writable` is clear while the client is behind with reading.
    """

    def __init__(
        self,
        scope: Scope,
        transport: asyncio.Transport,
        keep_alive: bool,
        writable: asyncio.Event,
        on_collected: Callable[[], None],
    ) -> None:
        self.scope = scope
        self.keep_alive = keep_alive
        self._transport = transport
        self._writable = writable
        self._on_collected = on_collected
        self._chunks: list[bytes] = []
        self.buffered = 0  # bytes of the body that the app has not collected
        self._more_body = self._more_messages = True
        self._asked_for_body = self._disconnected = self._replied = self._chunked = self._bodiless = False
        self._error: Error | None = None
        self._head = b""  # of the reply: held back, to go in one packet with the start of its body
        self._arrival: asyncio.Event | None = None

    @property
    def awaits_continue(self) -> bool:
        """Whether the client is holding its body back until the server asks for it."""
        if self._asked_for_body or not self._more_body:
            return False
        return any(name == b"expect" and value.lower() == b"100-continue" for name, value in self.scope["headers"])

    def add_body(self, chunk: bytes) -> None:
        """The rest of a body that has been answered already is discarded."""
        if not self._replied:
            self._chunks.append(chunk)
            self.buffered += len(chunk)
            self._wake()

    def end_body(self) -> None:
        """The body is complete."""
        self._more_body = False
        self._wake()

    def fail(self, error: Error) -> None:
        """The body will never be complete. `receive` raises `error`."""
        self._error, self.keep_alive = error, False
        self._wake()

    def disconnect(self) -> None:
        """The client has gone."""
        self._disconnected, self.keep_alive = True, False
        self._wake()

    def finish(self) -> None:
        """The app has returned. If it left its reply incomplete, only closing the connection can tell the client."""
        self.keep_alive &= self._replied
        self._chunks, self.buffered = [], 0

    async def receive(self) -> Message:
        """The body so far. After its end, this waits until the client leaves or the reply is complete."""
        if self._more_body and self.awaits_continue and not (self._disconnected or self._replied):
            self._transport.write(b"HTTP/1.1 100 Continue\r\n\r\n")
        self._asked_for_body = True
        while not (self._disconnected or self._replied):
            if self._error is not None:
                raise self._error
            if self._chunks or (self._more_messages and not self._more_body):
                body, self._chunks, self.buffered = b"".join(self._chunks), [], 0
                self._more_messages = self._more_body
                if self._more_body:
                    self._on_collected()
                return {"type": "http.request", "body": body, "more_body": self._more_body}
            self._arrival = self._arrival or asyncio.Event()
            await self._arrival.wait()
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        """For a piece of a body, this returns only when the client has taken nearly all of it."""
        if message["type"] == "http.response.start":
            self._head = self._head_of(message["status"], list(message.get("headers", ())))
            return
        body, more = b"" if self._bodiless else message.get("body", b""), message.get("more_body", False)
        if self._chunked:
            body = (b"%x\r\n%b\r\n" % (len(body), body) if body else b"") + (b"" if more else b"0\r\n\r\n")
        if not self._transport.is_closing():
            self._transport.writelines((self._head, body))
        self._head = b""
        if not more:
            self._replied = True
            self._wake()
        if not self._writable.is_set():
            await self._writable.wait()

    def _head_of(self, status: int, headers: list[tuple[bytes, bytes]]) -> bytes:
        named = dict(headers)
        # A client that was never asked for its body may or may not send it now, so what follows cannot be trusted.
        if named.get(b"connection") == b"close" or (self._more_body and self.awaits_continue):
            self.keep_alive = False
        self._bodiless = self.scope["method"] == "HEAD" or status in _WITHOUT_BODY
        if b"content-length" not in named and not self._bodiless and self.scope["http_version"] == "1.1":
            self._chunked = True
            headers.append((b"transfer-encoding", b"chunked"))
        if not self.keep_alive and b"connection" not in named:
            headers.append(_CLOSE)
        fields = b"\r\n".join([*map(b": ".join, headers), b""])
        if not fields.count(b"\n") == fields.count(b"\r") == len(headers):
            raise ValueError("a header of the reply contains a line break")
        return b"%b%b\r\n" % (_STATUS_LINES.get(status) or b"HTTP/1.1 %d \r\n" % status, fields)

    def _wake(self) -> None:
        if self._arrival is not None:
            self._arrival.set()
            self._arrival = None


def refusal(status: int, message: str) -> bytes:
    """A whole reply that ends the connection, for a request that never reaches the app."""
    body = json.dumps({"error": message}).encode()
    head = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n" % len(body)
    return b"%b%b%b\r\n%b" % (_STATUS_LINES[status], head, b"retry-after: 1\r\n" * (status == 503), body)
