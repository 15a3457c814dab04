"""The calls that stream: Triton's ModelStreamInfer, and the health check's Watch."""

import asyncio
from collections import deque
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

from grpc import StatusCode

from bytemill.grpc.inference import infer_into
from bytemill.grpc.messages import Message, message_class, parse
from bytemill.grpc.methods import health_of
from bytemill.grpc.outline import id_in
from bytemill.grpc.rpc import Rpc
from bytemill.grpc.statuses import code_of, details_of
from bytemill.serving.failures import Failure
from bytemill.serving.limits import SMALL_BODY
from bytemill.serving.scheduling.scheduler import BATCH_REQUESTS

# Runs a request's coroutine as a task, which the listener watches for stalls and cancels when it stops.
Start = Callable[[Rpc, Coroutine[Any, Any, None]], asyncio.Task[None]]

_Reply = message_class("inference.ModelStreamInferResponse")
_ERRORS_END_THE_STREAM = "triton_grpc_error"
_WATCH_SECONDS = 0.2


class InferStream:
    """Each message is a request of its own. They run together, and are answered in order."""

    def __init__(self, opening: Rpc, start: Start, closing: asyncio.Event) -> None:
        self.opening = opening
        self.ended_by: Failure | None = None
        self._start = start
        self._closing = closing
        self._pending: deque[asyncio.Task[None]] = deque()
        self._reading: asyncio.Task[None] | None = None

    async def serve(self) -> None:
        """Answer messages until the client has no more, leaves, or must go to another replica."""
        opening = self.opening
        if not opening.service.allows(opening):
            await opening.serve(_infer)  # which refuses it, before anything is read
            return
        self._reading, closing = asyncio.create_task(self._read_all()), asyncio.create_task(self._closing.wait())
        try:
            await asyncio.wait((self._reading, closing), return_when=asyncio.FIRST_COMPLETED)
        finally:
            self._reading.cancel()
            closing.cancel()
        if self._pending:
            await asyncio.wait(self._pending)
        if self.ended_by is not None:
            await opening.refuse(self.ended_by)
        elif self._closing.is_set():
            await opening.wire.finish(StatusCode.UNAVAILABLE, "the server is shutting down; try another replica")
        else:
            await opening.wire.finish(StatusCode.OK)

    def end_with(self, failure: Failure) -> None:
        """Read and send nothing more, but this failure's status."""
        assert self._reading is not None
        self.ended_by = self.ended_by or failure
        self._reading.cancel()

    async def _read_all(self) -> None:
        """Past a full batch of unanswered requests, the rest wait in the client, held back by gRPC's flow control."""
        pending = self._pending
        while (body := await self.opening.wire.receive()) is not None:
            request = _StreamedRpc(self, body, pending[-1] if pending else None)
            pending.append(self._start(request, request.serve(_infer)))
            if len(pending) >= BATCH_REQUESTS:
                await asyncio.wait((pending[0],))
            while pending and pending[0].done():
                pending.popleft()


class _StreamedRpc(Rpc):
    """A request whose message has been read already, and whose outcome is one more message on the stream."""

    def __init__(self, stream: InferStream, body: bytes, previous: asyncio.Task[None] | None) -> None:
        super().__init__(stream.opening.service, stream.opening.wire)
        self._stream = stream
        self._body = body
        self._previous = previous

    async def deliver(self, reply: bytes) -> None:
        self.status = StatusCode.OK
        await self._wait_for_turn()
        await self._send(reply)

    async def refuse(self, failure: Failure) -> None:
        self.status = code_of(failure)
        reply = _new_reply()
        reply.error_message = details_of(failure)
        reply.infer_response.id = self.call.id or id_in(self._body)  # it may not have been parsed
        await self._wait_for_turn()
        if str(self.wire.metadata.get(_ERRORS_END_THE_STREAM)).lower() == "true":
            self._stream.end_with(failure)
        await self._send(reply.SerializeToString())

    async def _receive(self) -> bytes:
        return self._body

    async def _wait_for_turn(self) -> None:
        previous, self._previous, self._body = self._previous, None, b""
        if previous is not None and not previous.done():
            await asyncio.wait((previous,))

    async def _send(self, message: bytes) -> None:
        if self._stream.ended_by is None:
            await self._sent(self.wire.send(message))


def _new_reply() -> Message:
    reply = _Reply()
    reply.infer_response.parameters["triton_final_response"].bool_param = True  # Triton's clients may wait for this
    return reply


async def _infer(rpc: Rpc) -> bytes:
    reply = _new_reply()
    return await infer_into(rpc, reply, reply.infer_response)


class HealthWatch(Rpc):
    """Sends a status at once and whenever it changes, until the client leaves or `closing` is set."""

    async def follow(self, closing: asyncio.Event) -> None:
        """Readiness lives in memory that all workers share, and so has to be polled."""
        name, sent = "", None

        async def read_name(rpc: Rpc) -> bytes:
            nonlocal name
            body = await rpc.read(SMALL_BODY, queued=False)
            name = parse(message_class("grpc.health.v1.HealthCheckRequest"), body).service
            return b""

        await self.serve(read_name, public=True)
        while self.status is StatusCode.OK and not self.wire.cancelled.is_set():
            if (status := health_of(self.service.engine, name)) != sent:
                response = message_class("grpc.health.v1.HealthCheckResponse")(status=(sent := status))
                await self._sent(self.wire.send(response.SerializeToString()))
            elif closing.is_set():
                await self.wire.finish(StatusCode.OK)
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(closing.wait(), _WATCH_SECONDS)

    async def deliver(self, reply: bytes) -> None:
        """The request is taken, and the call stays open."""
        self.status = StatusCode.OK
