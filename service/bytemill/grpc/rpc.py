"""One request and its reply over gRPC: metadata in, a bounded message in, bytes and a status out."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, TypeVar

from grpc import StatusCode

from bytemill.errors import InvalidArgument
from bytemill.grpc.core import CoreCall
from bytemill.grpc.statuses import code_of, details_of
from bytemill.serving.call import Call
from bytemill.serving.errors import CallerLeft, DeadlineExceeded, Stalled
from bytemill.serving.failures import Failure
from bytemill.serving.limits import Limit
from bytemill.serving.service import Service
from bytemill.serving.telemetry.request_ids import request_id_for
from bytemill.serving.telemetry.trace_settings import SpanFacts

Answer = Callable[["Rpc"], Awaitable[bytes]]
T = TypeVar("T")

# How far apart the signs of a call's end may be. A client, for one, starts the clock of its deadline before we do.
_SLACK_SECONDS = 0.05


class Rpc:
    """gRPC's side of a request: the `Caller` that the service answers."""

    def __init__(self, service: Service, wire: CoreCall) -> None:
        self.service = service
        self.wire = wire
        self.call = Call(wire.cancelled.wait, service.engine.clock)
        self.request_id = request_id_for(self._metadata("x-request-id"))
        self.status: StatusCode | None = None  # until the reply begins
        self._transfer: asyncio.Future[Any] | None = None  # the message that is arriving or leaving
        self._transfer_began = 0

    @property
    def authorization(self) -> bytes | None:
        """The metadata that carries a token."""
        return self._metadata("authorization")

    @property
    def reply_begun(self) -> bool:
        """Whether it has its status."""
        return self.status is not None

    async def not_local_because(self) -> str:
        """A proxy on this machine leaves no sure trace in a call, so gRPC is never trusted without a token."""
        return "gRPC cannot tell a program on this machine from a proxy"

    def log_fields(self) -> dict[str, object]:
        """The method, the status and the client's address."""
        status = self.status and self.status.name
        return {"method": "gRPC", "path": self.wire.method[:300], "status": status, "client": self.wire.client}

    def span_facts(self) -> SpanFacts:
        """The call by OpenTelemetry's conventions for gRPC."""
        name = self.wire.method.removeprefix("/")[:300]
        service, _, method = name.partition("/")
        attributes = {
            "rpc.system": "grpc",
            "rpc.service": service,
            "rpc.method": method,
            "rpc.grpc.status_code": self.status and self.status.value[0],
            "client.address": self.wire.client,
        }
        return SpanFacts(name, attributes, self.wire.metadata)

    async def serve(self, answer: Answer, *, public: bool = False) -> None:
        """Take the request through the service."""

        async def answer_in_time() -> bytes:
            try:
                return await answer(self)
            except CallerLeft:  # the core cancels a call at its deadline, just as when its client leaves
                if self.wire.seconds_left > _SLACK_SECONDS:
                    raise
                raise DeadlineExceeded("the call's deadline passed; allow more, or send fewer") from None

        await self.service.serve(self, answer_in_time, public=public)

    async def read(self, limit: Limit | None = None, *, queued: bool = True) -> bytes:
        """Take a place in the queue, if it is to be `queued`, and then wait for the request's message."""
        engine, call = self.service.engine, self.call
        if queued:
            engine.admit(call, 0)  # gRPC tells a message's size only once all of it is here
        body = await self._receive()
        (limit or Limit(engine.settings.max_request_size, "--max-request-size")).check(len(body), "the message")
        if queued:
            call.hold(len(body))
        call.request_bytes = len(body)
        return body

    async def deliver(self, reply: bytes) -> None:
        """Send the reply, and end the call."""
        call, trailers = self.call, [("x-request-id", self.request_id)]
        if call.is_inference:
            trailers += [(name.decode(), value.decode()) for name, value in call.reply_headers()]
        self.status = StatusCode.OK
        await self._sent(self.wire.finish(self.status, "", trailers, reply))

    async def refuse(self, failure: Failure) -> None:
        """End the call with an error."""
        self.status = code_of(failure)
        await self._sent(self.wire.finish(self.status, details_of(failure), [("x-request-id", self.request_id)]))

    def watch(self) -> None:
        """Give up on a message that has been arriving or leaving for too long. Call this about twice a second."""
        seconds, transfer = self.service.engine.settings.stall_timeout, self._transfer
        if (
            transfer is not None
            and not transfer.done()
            and self.call.clock.now() - self._transfer_began > seconds * 1e9
        ):
            transfer.set_exception(
                Stalled(f"the message did not arrive within --stall-timeout, which is {seconds:g} s")
            )

    async def _receive(self) -> bytes:
        if (body := await self._watched(self.wire.receive())) is not None:
            return body
        with suppress(TimeoutError):  # a call that is cancelled reads as empty first
            await asyncio.wait_for(self.wire.cancelled.wait(), _SLACK_SECONDS)
            raise CallerLeft("the call was cancelled before its message arrived, or the message was far too large")
        raise InvalidArgument("the call ended without a message")

    async def _sent(self, sending: asyncio.Future[bool]) -> None:
        """As over HTTP, a reply counts as given whether or not its client stays to take it."""
        try:
            await self._watched(sending)
        except Stalled:
            self.wire.cancel()

    async def _watched(self, transfer: asyncio.Future[T]) -> T:
        self._transfer, self._transfer_began = transfer, self.call.clock.now()
        try:
            return await transfer
        finally:
            self._transfer = None

    def _metadata(self, key: str) -> bytes | None:
        text = self.wire.metadata.get(key)
        return None if text is None else str(text).encode(errors="replace")
