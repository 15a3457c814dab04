"""One request and its reply, straight on ASGI: headers in, a bounded body in, bytes out."""

import re
from collections.abc import AsyncIterator, Awaitable, Sequence
from dataclasses import dataclass

from starlette.types import Message, Receive, Scope, Send

from bytemill.errors import InvalidArgument
from bytemill.http.compression import inflated
from bytemill.http.refusals import ErrorForm, headers_for
from bytemill.serving.access import is_loopback, is_own_program
from bytemill.serving.call import Call
from bytemill.serving.errors import CallerLeft
from bytemill.serving.failures import Failure
from bytemill.serving.limits import Limit
from bytemill.serving.service import Service
from bytemill.serving.telemetry.request_ids import request_id_for
from bytemill.serving.telemetry.trace_settings import SpanFacts

Headers = Sequence[tuple[bytes, bytes]]
_INLINE_JOIN = 4 * 2**20  # a larger body would keep the event loop for milliseconds
JSON = (b"content-type", b"application/json")
# `bytemill serve` puts a future in the scope under this key. Without that, watching a client takes a task a request.
CONNECTION_LOST = "bytemill.connection_lost"

_FORWARDING = (b"forwarded", b"x-forwarded", b"x-real-ip", b"via")
_HOST_AND_PORT = re.compile(r"(?:\[(.+)\]|([^:]+))(?::\d*)?")


@dataclass(slots=True)
class Reply:
    """A whole reply. `headers` has its Content-Type, and those that are particular to its route."""

    body: bytes
    headers: Headers = (JSON,)
    status: int = 200


class Exchange:
    """HTTP's side of a request: the `Caller` that the service answers.

    `route` is the path as it is declared. `headers` has lower-case names, and the last value of a repeated one.
    """

    def __init__(
        self, service: Service, scope: Scope, receive: Receive, send: Send, errors: ErrorForm, route: str | None
    ) -> None:
        self.service = service
        self.call = Call(self._departure, service.engine.clock)
        self.scope = scope
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.authorization = self.headers.get(b"authorization")
        self.status: int | None = None  # until the reply begins
        self._receive = receive
        self._send = send
        self._errors = errors
        self._route = route
        self.request_id = request_id_for(self.headers.get(b"x-request-id"))

    async def not_local_because(self) -> str | None:
        """Other users can reach loopback too, and so can a web page or a proxy, on a stranger's behalf."""
        host = self.headers.get(b"host", b"").lower()
        if not (parts := _HOST_AND_PORT.fullmatch(host.decode("latin-1"))) or not is_loopback(parts[1] or parts[2]):
            return "the request's Host is not a loopback address"
        if self.headers.get(b"origin", b"http://" + host).lower() != b"http://" + host:
            return "the request comes from another Origin"
        if any(name.startswith(_FORWARDING) for name in self.headers):
            return "the request came through a proxy"
        if self.scope["http_version"] == "1.0":  # the only trace that nginx's plain `proxy_pass` leaves
            return "the request is HTTP/1.0, as a proxy's is"
        if not await is_own_program(self.scope["client"], self.scope["server"]):
            return "the caller is not a program of the server's own user, or of root"
        return None

    def log_fields(self) -> dict[str, object]:
        """The request line, the status and the client's address."""
        scope, client = self.scope, self.scope.get("client")
        return {
            "method": scope["method"],
            "path": scope["path"][:300],
            "status": self.status,
            "client": client and client[0],
        }

    def span_facts(self) -> SpanFacts:
        """The request by OpenTelemetry's conventions for HTTP."""
        fields, route = self.log_fields(), self._route
        attributes = {
            "http.request.method": fields["method"],
            "http.route": route,
            "http.response.status_code": fields["status"],
            "url.path": fields["path"],
            "url.scheme": self.scope.get("scheme"),
            "client.address": fields["client"],
        }
        headers = {name.decode("latin-1"): value.decode("latin-1") for name, value in self.headers.items()}
        return SpanFacts(f"{fields['method']} {route or ''}".strip(), attributes, headers)

    def number(self, name: bytes) -> int | None:
        """A header that holds a count of bytes."""
        if (text := self.headers.get(name)) is None:
            return None
        if not text.isdigit() or len(text) > 20:
            raise InvalidArgument(f"{name.decode().title()} is {text[:40].decode('latin-1')!r}, but must be a number")
        return int(text)

    async def read(self, limit: Limit | None = None) -> bytes:
        """Take a place in the queue, and then read the whole body, inflated. The default limit is the server's."""
        engine, call = self.service.engine, self.call
        limit = limit or self.service.request_limit
        engine.admit(call, self._declared_size(limit))
        chunks, size = [], 0
        if b"content-encoding" in self.headers or b"content-length" not in self.headers:
            async for chunk in self._pieces(limit):
                size += len(chunk)
                call.hold(size)
                chunks.append(chunk)
        else:  # its whole length has passed the limit and admission already
            more = True
            while more:
                chunk, more = await self._next_chunk()
                chunks.append(chunk)
        is_large = len(chunks) > 1 and sum(map(len, chunks)) > _INLINE_JOIN
        body = await call.run_in(engine.codec, b"".join, chunks) if is_large else b"".join(chunks)
        call.request_bytes = len(body)
        return body

    def stream(self, limit: Limit) -> AsyncIterator[bytes]:
        """Take a place in the queue, and give the body a piece at a time, for a route that writes it to disk."""
        self._declared_size(limit)
        self.service.engine.admit(self.call, 0)
        return self._pieces(limit)

    async def send(self, message: Message) -> None:
        """ASGI's `send`, adding the header that every reply has."""
        if message["type"] == "http.response.start":
            self.status = message["status"]
            message["headers"] = [*message["headers"], (b"x-request-id", self.request_id.encode())]
        await self._send(message)

    async def deliver(self, reply: Reply | None) -> None:
        """Send a whole reply. None stands for one that FastAPI has sent already."""
        if reply is not None:
            body, self.status = reply.body, reply.status
            length, request_id = (b"content-length", b"%d" % len(body)), (b"x-request-id", self.request_id.encode())
            headers = [length, *reply.headers, request_id]
            await self._send({"type": "http.response.start", "status": self.status, "headers": headers})
            await self._send({"type": "http.response.body", "body": body})

    async def refuse(self, failure: Failure) -> None:
        """Send an error, in the form of the route's API."""
        status, body = self._errors.render(failure)
        await self.deliver(Reply(body, (JSON, *headers_for(failure, status)), status))

    def _declared_size(self, limit: Limit) -> int:
        size = self.number(b"content-length") or 0
        limit.check(size)
        return size

    def _pieces(self, limit: Limit) -> AsyncIterator[bytes]:
        coding = self.headers.get(b"content-encoding", b"").lower()
        return self._chunks(limit) if coding in (b"", b"identity") else inflated(self._chunks(limit), coding, limit)

    async def _chunks(self, limit: Limit) -> AsyncIterator[bytes]:
        size, more = 0, True
        while more:
            chunk, more = await self._next_chunk()
            limit.check(size := size + len(chunk))
            yield chunk

    async def _next_chunk(self) -> tuple[bytes, bool]:
        message = await self._receive()
        if message["type"] == "http.disconnect":
            raise CallerLeft("the client closed the connection before the body's end")
        return message.get("body", b""), message.get("more_body", False)

    def _departure(self) -> Awaitable[object]:
        """It completes once the client has closed the connection. The body must have been read."""
        return self.scope.get(CONNECTION_LOST) or self._until_disconnect()

    async def _until_disconnect(self) -> None:
        while (await self._receive())["type"] != "http.disconnect":
            pass
