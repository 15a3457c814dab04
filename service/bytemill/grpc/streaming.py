"""Triton's ModelStreamInfer. Each message is a request of its own; they run together, and are answered in order."""

import asyncio
from collections import deque

import grpc

from bytemill.grpc.inference import Response, infer_into
from bytemill.grpc.messages import message_class
from bytemill.grpc.outline import id_in
from bytemill.grpc.rpc import Context, Rpc
from bytemill.grpc.statuses import code_of, details_of
from bytemill.serving.errors import CallerLeft
from bytemill.serving.failures import Failure
from bytemill.serving.scheduler import BATCH_REQUESTS
from bytemill.serving.service import Service

_Reply = message_class("inference.ModelStreamInferResponse")
_FINAL = {"triton_final_response": {"bool_param": True}}  # Triton's clients count these to know when they are done
_ERRORS_END_THE_STREAM = "triton_grpc_error"


class Stream:
    """One stream. It stops reading once `closing` is set, and ends when what it has read is answered."""

    def __init__(self, service: Service, context: Context, method: str, closing: asyncio.Event) -> None:
        self._opening = Rpc(service, context, method)
        self._closing = closing
        self._pending: deque[asyncio.Task[None]] = deque()
        self._ended_by: Failure | None = None
        self._stop_reading = asyncio.Event()

    async def serve(self) -> None:
        """Answer messages until the client has no more, leaves, or must go to another replica."""
        opening = self._opening
        if not opening.service.allows(opening):
            await opening.respond(_infer)  # refused before anything is read
        reading = asyncio.create_task(self._read_all())
        stops = [asyncio.create_task(event.wait()) for event in (self._closing, self._stop_reading)]
        try:
            await asyncio.wait((reading, *stops), return_when=asyncio.FIRST_COMPLETED)
            reading.cancel()
            if self._pending:
                await asyncio.wait(self._pending)
        finally:
            for task in (reading, *stops, *self._pending):
                task.cancel()
        if self._ended_by is not None:
            await opening.context.abort(code_of(self._ended_by), details_of(self._ended_by))
        if self._closing.is_set():
            await opening.context.abort(grpc.StatusCode.UNAVAILABLE, "the server is shutting down; try another replica")

    async def send(self, reply: bytes, previous: asyncio.Task[None] | None, failure: Failure | None) -> None:
        """Write a reply once the request before it has been answered."""
        if previous is not None and not previous.done():
            await asyncio.wait((previous,))
        if self._ended_by is not None:
            return
        if failure is not None and str(self._opening.metadata.get(_ERRORS_END_THE_STREAM)).lower() == "true":
            self._ended_by = failure
            self._stop_reading.set()
            return
        try:
            await self._opening.context.write(reply)
        except (grpc.aio.BaseError, asyncio.InvalidStateError):
            if failure is None:
                raise CallerLeft("the client closed the stream") from None

    async def _read_all(self) -> None:
        """Past a full batch of unanswered requests, the rest wait in the client, held back by gRPC's flow control."""
        opening, pending = self._opening, self._pending
        while isinstance(body := await opening.context.read(), bytes):
            request = _StreamedRpc(opening, self, body, pending[-1] if pending else None)
            pending.append(asyncio.create_task(request.serve(_infer)))
            if len(pending) >= BATCH_REQUESTS:
                await asyncio.wait((pending[0],))
            while pending and pending[0].done():
                pending.popleft()


class _StreamedRpc(Rpc):
    """A request whose message has been read already, and whose outcome is one more message on the stream."""

    def __init__(self, opening: Rpc, stream: Stream, body: bytes, previous: asyncio.Task[None] | None) -> None:
        super().__init__(opening.service, opening.context, opening.method)
        self._stream = stream
        self._body = body
        self._previous = previous

    async def deliver(self, reply: bytes) -> None:
        self.reply, self._body = reply, b""
        await self._stream.send(reply, self._previous, None)

    async def refuse(self, failure: Failure) -> None:
        self.failure = failure
        identifier, self._body = self.call.id or id_in(self._body), b""  # it may be refused before it is parsed
        reply = _Reply(error_message=details_of(failure), infer_response=Response(id=identifier, parameters=_FINAL))
        await self._stream.send(reply.SerializeToString(), self._previous, failure)

    async def _message(self) -> bytes:
        return self._body


async def _infer(rpc: Rpc) -> bytes:
    reply = _Reply(infer_response={"parameters": _FINAL})
    return await infer_into(rpc, reply, reply.infer_response)
