"""One request and its reply on grpcio: metadata in, a bounded message in, bytes out."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, cast

import grpc

from bytemill.errors import InvalidArgument
from bytemill.grpc.statuses import code_of, details_of
from bytemill.serving.call import Call
from bytemill.serving.errors import DeadlineExceeded, Stalled
from bytemill.serving.failures import Failure
from bytemill.serving.limits import Limit
from bytemill.serving.request_ids import request_id_for
from bytemill.serving.service import Service
from bytemill.serving.trace_settings import SpanFacts

Context = grpc.aio.ServicerContext[bytes, bytes]

# How far apart the signs of a call's end may be. A client, for one, times its deadline from before we do.
_SLACK_SECONDS = 0.05


class Rpc:
    """gRPC's side of a request: the `Caller` that the service answers.

    `metadata` has the last value of a repeated key. The outcome is left in `reply` or `failure`.
    """

    def __init__(self, service: Service, context: Context, method: str) -> None:
        self.service = service
        self.context = context
        self.method = method
        self.call = Call(_never, service.engine.clock)
        self.metadata: dict[str, Any] = dict(cast(Any, context.invocation_metadata()))
        self.request_id = request_id_for(self._bytes_of("x-request-id"))
        self.reply: bytes | None = None
        self.failure: Failure | None = None

    @property
    def authorization(self) -> bytes | None:
        """The metadata that carries a token."""
        return self._bytes_of("authorization")

    @property
    def reply_begun(self) -> bool:
        """Whether it has its outcome."""
        return self.reply is not None or self.failure is not None

    def not_local_because(self) -> str:
        """A proxy on this machine leaves no sure trace in a call, so gRPC is never trusted without a token."""
        return "gRPC cannot tell a program on this machine from a proxy"

    def log_fields(self) -> dict[str, object]:
        """The method, the status and the client's address."""
        return {"method": "gRPC", "path": self.method[:300], "status": self._status().name, "client": self._client()}

    def span_facts(self) -> SpanFacts:
        """The call by OpenTelemetry's conventions for gRPC."""
        name = self.method.removeprefix("/")[:300]
        service, _, method = name.partition("/")
        attributes = {
            "rpc.system": "grpc",
            "rpc.service": service,
            "rpc.method": method,
            "rpc.grpc.status_code": self._status().value[0],
            "client.address": self._client(),
        }
        return SpanFacts(name, attributes, self.metadata)

    async def respond(self, answer: Callable[["Rpc"], Awaitable[bytes]], *, public: bool = False) -> bytes:
        """Take the request through the service, and return its reply or else abort the call."""
        await self.serve(answer, public=public)
        self.context.set_trailing_metadata(self._trailers())
        if self.failure is not None:
            await self.context.abort(code_of(self.failure), details_of(self.failure))
        assert self.reply is not None
        return self.reply

    async def serve(self, answer: Callable[["Rpc"], Awaitable[bytes]], *, public: bool = False) -> None:
        """Take the request through the service. grpcio cancels this if the client leaves or its deadline passes."""

        async def answer_in_time() -> bytes:
            try:
                return await answer(self)
            except asyncio.CancelledError:
                if (left := self.context.time_remaining()) is None or left > _SLACK_SECONDS:
                    raise
                raise DeadlineExceeded("the call's deadline passed; allow more, or send fewer") from None

        await self.service.serve(self, answer_in_time, public=public)

    async def read(self, limit: Limit | None = None, *, queued: bool = True) -> bytes:
        """Take a place in the queue, if it is to be `queued`, and then wait for the request's message."""
        engine, call = self.service.engine, self.call
        if queued:
            engine.admit(call, 0)  # gRPC tells a message's size only once all of it is here
        body = await self._message()
        (limit or Limit(engine.settings.max_request_size, "--max-request-size")).check(len(body), "the message")
        if queued:
            call.hold(len(body))
        call.request_bytes = len(body)
        return body

    async def deliver(self, reply: bytes) -> None:
        """grpcio sends the reply after the handler returns, so the place in the queue is kept until the call ends."""
        self.reply = reply
        if (ticket := self.call.ticket) is not None:
            self.call.ticket = None
            self.context.add_done_callback(lambda _: ticket.release())  # type: ignore[arg-type]

    async def refuse(self, failure: Failure) -> None:
        """Note the error that the call will end with."""
        self.failure = failure

    async def _message(self) -> bytes:
        seconds = self.service.engine.settings.stall_timeout
        try:
            async with asyncio.timeout(seconds):
                body = await self.context.read()
        except TimeoutError:
            raise Stalled(f"the message did not arrive within --stall-timeout, which is {seconds:g} s") from None
        if not isinstance(body, bytes):
            await asyncio.sleep(_SLACK_SECONDS)  # a call that is cancelled reads as empty first
            raise InvalidArgument("the call ended without a message")
        return body

    def _status(self) -> grpc.StatusCode:
        if self.failure is not None:
            return code_of(self.failure)
        return grpc.StatusCode.CANCELLED if self.reply is None else grpc.StatusCode.OK

    def _trailers(self) -> tuple[tuple[str, str], ...]:
        call, request_id = self.call, ("x-request-id", self.request_id)
        if self.reply is None or not call.is_inference:
            return (request_id,)
        timing = ("server-timing", call.server_timing().decode())
        return (
            (request_id, timing, ("bytemill-truncated", str(call.truncated))) if call.tokens else (request_id, timing)
        )

    def _bytes_of(self, key: str) -> bytes | None:
        text = self.metadata.get(key)
        return None if text is None else str(text).encode(errors="replace")

    def _client(self) -> str:
        """A peer is written as `ipv4:10.0.0.1:5000` or `ipv6:%5B::1%5D:5000`."""
        return self.context.peer().partition(":")[2].rpartition(":")[0].removeprefix("%5B").removesuffix("%5D")


def _never() -> asyncio.Future[object]:
    """A call needs no watch for its client's departure, because grpcio then cancels its task."""
    return asyncio.get_running_loop().create_future()
