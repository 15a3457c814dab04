"""The calls that stream: Triton's ModelStreamInfer, the health check's Watch, and reflection."""

import asyncio
from collections import deque
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import suppress
from typing import Any

from grpc import StatusCode
from grpc_reflection.v1alpha import reflection, reflection_pb2

from bytemill.grpc.inference import infer_into
from bytemill.grpc.messages import HEALTH, INFERENCE, POOL, Message, message_class, parse
from bytemill.grpc.methods import Method, health_of
from bytemill.grpc.outline import id_in
from bytemill.grpc.rpc import Rpc, details_of
from bytemill.serving.errors import CallerLeft, Overloaded
from bytemill.serving.failures import Failure, failure_of
from bytemill.serving.limits import SMALL_BODY
from bytemill.serving.scheduling.scheduler import BATCH_REQUESTS

Serve = Callable[[Rpc, Method], Coroutine[Any, Any, None]]  # answers a request, which it cancels if the server stops

REFLECTION = "grpc.reflection.v1.ServerReflection", reflection.SERVICE_NAME  # two names for one protocol

_Reply = message_class("inference.ModelStreamInferResponse")
_ERRORS_END_THE_STREAM = "triton_grpc_error"
_WATCH_SECONDS = 0.2


class InferStream:
    """Each message is a request of its own. They run together, and are answered in order."""

    def __init__(self, opening: Rpc, serve: Serve, closing: asyncio.Event) -> None:
        self.opening = opening
        self.ended_by: Failure | None = None
        self.is_silent = False
        self._serve = serve
        self._closing = closing
        self._pending: deque[asyncio.Task[None]] = deque()
        self._reading: asyncio.Task[None] | None = None

    async def serve(self) -> None:
        """Answer messages until the client has no more, leaves, or must go to another replica."""
        opening = self.opening
        if not opening.service.access.allows_use(opening):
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
            opening.wire.end_with(StatusCode.UNAVAILABLE, "the server is shutting down; try another replica")

    def end_with(self, failure: Failure) -> None:
        """Read and send nothing more, but this failure's status."""
        assert self._reading is not None
        if not self.is_silent:
            self.ended_by, self.is_silent = failure, True
        self._reading.cancel()

    async def _read_all(self) -> None:
        """Past a full batch of unanswered requests, the rest wait in the client, held back by gRPC's flow control."""
        pending = self._pending
        while (body := await self._next_message()) is not None:
            request = _StreamedRpc(self, body, pending[-1] if pending else None)
            pending.append(asyncio.create_task(self._serve(request, Method(_infer))))
            if len(pending) >= BATCH_REQUESTS:
                await asyncio.wait((pending[0],))
            while pending and pending[0].done():
                pending.popleft()

    async def _next_message(self) -> bytes | None:
        try:
            return await self.opening.wire.receive(may_idle=True)
        except (Overloaded, CallerLeft) as error:  # the rest of a stream cannot be read without this message
            self.ended_by = failure_of(error)
            return None


class _StreamedRpc(Rpc):
    """A request whose message has been read already, and whose outcome is one more message on the stream."""

    def __init__(self, stream: InferStream, body: bytes, previous: asyncio.Task[None] | None) -> None:
        super().__init__(stream.opening.service, stream.opening.wire)
        self._stream = stream
        self._body = body
        self._previous = previous

    async def deliver(self, reply: bytes | None) -> None:
        assert reply is not None
        self.status = StatusCode.OK
        await self._wait_for_turn()
        await self._send(reply)

    async def refuse(self, failure: Failure) -> None:
        self.status = StatusCode[failure.grpc_status]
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
        if not self._stream.is_silent:
            await self.wire.send(message)


def _new_reply() -> Message:
    reply = _Reply()
    reply.infer_response.parameters["triton_final_response"].bool_param = True  # Triton's clients may wait for this
    return reply


async def _infer(rpc: Rpc) -> bytes:
    reply = _new_reply()
    return await infer_into(rpc, reply, reply.infer_response)


async def watch_health(closing: asyncio.Event, rpc: Rpc) -> None:
    """Send a status at once and whenever it changes, until the client leaves or `closing` is set."""
    name = parse(message_class("grpc.health.v1.HealthCheckRequest"), await rpc.read(SMALL_BODY, queued=False)).service
    rpc.status, sent = StatusCode.OK, None
    while (status := health_of(rpc.service.engine, name)) != sent or not closing.is_set():
        if status != sent:
            response = message_class("grpc.health.v1.HealthCheckResponse")(status=(sent := status))
            await rpc.wire.send(response.SerializeToString())
        with suppress(TimeoutError):  # readiness lives in memory that all workers share, and so has to be polled
            async with asyncio.timeout(_WATCH_SECONDS):
                await closing.wait()


async def reflect(rpc: Rpc) -> None:
    """Describe the services, for a client such as grpcurl that has no .proto file."""

    async def questions() -> AsyncIterator[Message]:
        while (body := await rpc.wire.receive(may_idle=True)) is not None:
            SMALL_BODY.check(len(body), "the message")
            yield parse(reflection_pb2.ServerReflectionRequest, body)

    servicer: Any = reflection.aio.ReflectionServicer((HEALTH, INFERENCE), POOL)
    with suppress(asyncio.CancelledError):  # which is how many clients end the stream
        async for answer in servicer.ServerReflectionInfo(questions(), rpc.wire.context):
            await rpc.wire.send(answer.SerializeToString())
