"""uvicorn's HTTP connection, made to reply in one write, to give up on clients that stall, and to refuse in JSON."""

import time
from functools import partial
from typing import Any

import httptools
from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol, RequestResponseCycle

from bytemill.http.exchange import STALLED, Headers, error_body

_MAX_HEAD_BYTES = 64 * 1024
_PROGRESS_BYTES = 1024  # less than this in a whole stall timeout is a stall too


class Connection(HttpToolsProtocol):
    """The server calls `watch` about twice a second, which costs less than a timer for each request."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._received = self._head_bytes = 0
        self._watched: object = None
        self._progress = (0, 0)
        self._progress_at = time.monotonic()

    def data_received(self, data: bytes) -> None:
        self._received += len(data)
        request = self.scope
        while data:
            try:
                self.parser.feed_data(data)
                break
            except httptools.HttpParserUpgrade as upgrade:
                data = self._without_upgrade(data[upgrade.args[0] :])
            except httptools.HttpParserError as error:
                reason = "its target is not a path" if error.__context__ else error
                self._refuse(400, f"the request is not valid HTTP/1.1: {reason}")
                return
        self._head_bytes = self._head_bytes + len(data) if request is self.scope and self._in_head() else 0
        if self._head_bytes > _MAX_HEAD_BYTES:
            self._refuse(431, f"the request's headers must fit in {_MAX_HEAD_BYTES} bytes")

    def watch(self, stall_timeout: float) -> None:
        """Close the connection if its client has kept the server waiting for too long."""
        now, unsent = time.monotonic(), self.transport.get_write_buffer_size()
        progress = (self._received // _PROGRESS_BYTES, unsent)
        answering = self.cycle is not None and not self.cycle.response_complete
        reading = (
            answering and self.cycle.more_body and not (self.flow.read_paused or self.cycle.waiting_for_100_continue)
        )
        our_turn = answering and not reading and not unsent
        if our_turn or progress != self._progress or self.scope is not self._watched:
            self._watched, self._progress, self._progress_at = self.scope, progress, now
        waited = now - self._progress_at
        if unsent:
            if waited > stall_timeout:
                self.transport.abort()
        elif reading or self._in_head():
            if waited > stall_timeout:
                reason = f"the request stalled for {stall_timeout:g} seconds; send all of it"
                self.scope[STALLED] = reason  # type: ignore[literal-required]
                self._refuse(408, reason)
        elif waited > self.timeout_keep_alive + 1:  # the last reply may be newer than the last look
            self.transport.close()

    def on_response_complete(self) -> None:
        """As uvicorn's, without its keep-alive timer."""
        if not self.transport.is_closing():
            self.flow.resume_reading()
            if self.pipeline:
                self._start_asgi_task(*self.pipeline.pop())

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        super()._start_asgi_task(cycle, partial(app, write_whole=partial(_write_whole, cycle)))

    def _in_head(self) -> bool:
        return self.scope is not None and (self.cycle is None or self.cycle.scope is not self.scope)

    def _should_upgrade(self) -> bool:
        """Makes uvicorn leave a request with an `Upgrade` header to `_without_upgrade`."""
        return True

    def _without_upgrade(self, rest: bytes) -> bytes:
        """The request again, without the offer at which the parser stops. Java's client always offers HTTP/2."""
        if (method := self.parser.get_method()) == b"CONNECT":
            self._refuse(400, "CONNECT is for proxies; this is a model server")
            return b""
        headers = (b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade")
        self.parser = httptools.HttpRequestParser(self)
        return b"%b %b HTTP/1.1\r\n%b\r\n%b" % (method, self.url, b"".join(headers), rest)

    def _refuse(self, status: int, message: str) -> None:
        if self.transport.is_closing():
            return
        if self.cycle is None or self.cycle.response_complete or not self.cycle.response_started:
            body = error_body(message)
            head = b"content-type: application/json\r\ncontent-length: %d\r\nconnection: close\r\n\r\n" % len(body)
            self.transport.write(STATUS_LINE[status] + head + body)
        if self.cycle is not None:
            self.cycle.disconnected = True
        self.transport.close()


def _write_whole(cycle: RequestResponseCycle, status: int, headers: Headers, body: bytes) -> bool:
    """Send a reply in one packet, where ASGI takes two. False for any case that needs uvicorn's care."""
    if cycle.disconnected or cycle.flow.write_paused or not cycle.keep_alive or cycle.scope["method"] == "HEAD":
        return False
    lines = [b"%b: %b\r\n" % header for header in headers]
    cycle.transport.write(b"".join((STATUS_LINE[status], *lines, b"\r\n", body)))
    cycle.response_started = cycle.response_complete = True
    cycle.message_event.set()
    cycle.on_response()
    return True
