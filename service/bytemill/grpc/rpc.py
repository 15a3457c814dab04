"""One request and its reply over gRPC: metadata in, a bounded message in, bytes and a status out."""

import asyncio
from collections.abc import Awaitable, Callable

from grpc import StatusCode

from bytemill.errors import InvalidArgument
from bytemill.grpc.wire import Wire
from bytemill.serving.call import Call
from bytemill.serving.errors import CallerLeft, DeadlineExceeded
from bytemill.serving.failures import Failure
from bytemill.serving.limits import Limit
from bytemill.serving.service import Service
from bytemill.serving.telemetry.request_ids import request_id_for
from bytemill.serving.telemetry.trace_settings import SpanFacts

Answer = Callable[["Rpc"], Awaitable[bytes | None]]

# How far apart the signs of a call's end may be. A client, for one, starts the clock of its deadline before we do.
_SLACK_SECONDS = 0.05
# A status travels in the trailers, and clients drop a reply whose trailers pass 8 KiB. A byte may take three there.
_DETAILS_BYTES = 2000


class Rpc:
    """gRPC's side of a request: the `Caller` that the service answers."""

    def __init__(self, service: Service, wire: Wire) -> None:
        self.service = service
        self.wire = wire
        self.call = Call(lambda: wire.ended, service.engine.clock)
        self.request_id = request_id_for(self._metadata("x-request-id"))
        self.authorization = self._metadata("authorization")
        self.status: StatusCode | None = None  # until the reply begins

    async def not_local_because(self) -> str:
        """A proxy on this machine leaves no sure trace in a call, so gRPC is never trusted without a token."""
        return "gRPC cannot tell a program on this machine from a proxy"

    def log_fields(self) -> dict[str, object]:
        """The method, the status and the client's address."""
        status = self.status and self.status.name
        return {"method": "gRPC", "path": self.wire.method[:300], "status": status, "client": self.wire.peer[0]}

    def span_facts(self) -> SpanFacts:
        """The call by OpenTelemetry's conventions for gRPC."""
        name = self.wire.method.removeprefix("/")[:300]
        service, _, method = name.partition("/")
        attributes = {
            "rpc.system": "grpc",
            "rpc.service": service,
            "rpc.method": method,
            "rpc.grpc.status_code": self.status and self.status.value[0],
            "client.address": self.wire.peer[0],
        }
        return SpanFacts(name, attributes, self.wire.metadata)

    async def serve(self, answer: Answer, *, public: bool = False) -> None:
        """Take the request through the service."""

        async def answer_in_time() -> bytes | None:
            try:
                return await answer(self)
            except (CallerLeft, asyncio.CancelledError):  # a deadline cancels a call, just as its client's leaving does
                if self.status is not None:  # that is how a client ends a stream of replies
                    return None
                if self.service.engine.admission.closed:
                    raise
                if (seconds_left := self.wire.context.time_remaining()) is None or seconds_left > _SLACK_SECONDS:
                    raise CallerLeft("the call was cancelled, or its message was far too large") from None
                raise DeadlineExceeded("the call's deadline passed; allow more, or send fewer") from None

        await self.service.serve(self, answer_in_time, public=public)

    async def read(self, limit: Limit | None = None, *, queued: bool = True) -> bytes:
        """Take a place in the queue, if it is to be `queued`, and then wait for the request's message."""
        engine, call = self.service.engine, self.call
        if queued:
            engine.admit(call, 0)  # gRPC tells a message's size only once all of it is here
        body = await self._receive()
        (limit or self.service.request_limit).check(len(body), "the message")
        if queued:
            call.hold(len(body))
        call.request_bytes = len(body)
        return body

    async def deliver(self, reply: bytes | None) -> None:
        """Send the reply. None stands for a stream of them, which has been sent already."""
        call, trailers = self.call, [("x-request-id", self.request_id)]
        if call.is_inference:
            trailers += [(name.decode(), value.decode()) for name, value in call.reply_headers()]
        self.status = StatusCode.OK
        self.wire.context.set_trailing_metadata(tuple(trailers))
        if reply is not None:
            ticket, call.ticket = call.ticket, None  # its place is kept until the reply has gone
            self.wire.answer(reply, ticket.release if ticket else lambda: None)

    async def refuse(self, failure: Failure) -> None:
        """End the call with an error."""
        self.status = StatusCode[failure.grpc_status]
        self.wire.context.set_trailing_metadata((("x-request-id", self.request_id),))
        self.wire.end_with(self.status, details_of(failure))

    async def _receive(self) -> bytes:
        if (body := await self.wire.receive()) is not None:
            return body
        await asyncio.sleep(_SLACK_SECONDS)  # a call that is cancelled reads as empty first
        raise InvalidArgument("the call ended without a message")

    def _metadata(self, key: str) -> bytes | None:
        text = self.wire.metadata.get(key)
        return None if text is None else str(text).encode(errors="replace")


def details_of(failure: Failure) -> str:
    """Its message as valid Unicode, and short enough to arrive."""
    return failure.message.encode(errors="backslashreplace")[:_DETAILS_BYTES].decode(errors="ignore")
