"""One worker's gRPC server, on the same event loop as its HTTP server: which call goes where, and how it stops."""

import asyncio
from contextlib import suppress
from functools import partial
from typing import Any

import grpc

from bytemill.grpc.inference import infer
from bytemill.grpc.messages import HEALTH, INFERENCE, message_class, parse
from bytemill.grpc.methods import METHODS, Method, health_of
from bytemill.grpc.rpc import Context, Rpc
from bytemill.grpc.statuses import UnknownMethod
from bytemill.grpc.streaming import Stream
from bytemill.serving.limits import SMALL_BODY
from bytemill.serving.service import Service
from bytemill.serving.settings import MIB, Settings

_STREAM, _WATCH = f"/{INFERENCE}/ModelStreamInfer", f"/{HEALTH}/Watch"
_WATCH_SECONDS = 0.2
_LARGEST_OPTION = 2**31 - 1
# A message this far past --max-request-size is still read, so that its refusal is ours: counted, and naming the flag.
_READ_PAST_LIMIT = 16 * MIB


class Listener(grpc.GenericRpcHandler):
    """Make it on the running event loop. Workers that listen on one `address` share its connections."""

    def __init__(self, service: Service, address: tuple[str, int]) -> None:
        self._service = service
        self._closing = asyncio.Event()
        self._stopping: asyncio.Task[None] | None = None
        self._answering: set[asyncio.Task[Any]] = set()
        methods = {f"/{INFERENCE}/ModelInfer": Method(infer), **METHODS}
        self._handlers = {path: self._handler(path, method) for path, method in methods.items()}
        self._handlers[_STREAM] = grpc.stream_stream_rpc_method_handler(self._stream)
        self._handlers[_WATCH] = grpc.stream_stream_rpc_method_handler(self._watch)
        self._server = grpc.aio.server(handlers=[self], options=_options(service.engine.settings))
        host, port = address
        self._server.add_insecure_port(f"[{host}]:{port}" if ":" in host else f"{host}:{port}")

    def service(self, details: grpc.HandlerCallDetails) -> Any:
        """grpcio asks this for each call's handler."""
        return self._handlers.get(details.method) or self._handler(details.method, Method(_unknown))

    async def start(self) -> None:
        """Begin to answer."""
        await self._server.start()

    def retire(self) -> None:
        """Stop listening, and tell clients to take their next calls elsewhere. The calls that have begun go on."""
        self._closing.set()
        self._stopping = asyncio.create_task(self._server.stop(grace=_LARGEST_OPTION))

    async def close(self, seconds: float) -> None:
        """After `retire`: cancel the calls that remain, and give their refusals this long to be sent."""
        assert self._stopping is not None
        for task in self._answering:
            task.cancel()
        await asyncio.wait((self._stopping,), timeout=seconds)

    def _handler(self, path: str, method: Method) -> Any:
        """On the wire a single request is a stream of one. Taken as that, it can be refused before it is read."""
        return grpc.stream_unary_rpc_method_handler(partial(self._respond, path, method))

    async def _respond(self, path: str, method: Method, _: object, context: Context) -> bytes:
        task = asyncio.current_task()
        assert task is not None
        self._answering.add(task)
        try:
            return await Rpc(self._service, context, path).respond(method.answer, public=method.public)
        finally:
            self._answering.remove(task)

    async def _stream(self, _: object, context: Context) -> None:
        await Stream(self._service, context, _STREAM, self._closing).serve()

    async def _watch(self, _: object, context: Context) -> None:
        """The health check's stream. Readiness lives in memory that all workers share, and so has to be polled."""
        name, sent = "", None

        async def read_name(rpc: Rpc) -> bytes:
            nonlocal name
            body = await rpc.read(SMALL_BODY, queued=False)
            name = parse(message_class("grpc.health.v1.HealthCheckRequest"), body).service
            return b""

        await Rpc(self._service, context, _WATCH).respond(read_name, public=True)
        while True:
            if (status := health_of(self._service.engine, name)) != sent:
                response = message_class("grpc.health.v1.HealthCheckResponse")(status=(sent := status))
                await context.write(response.SerializeToString())
            if self._closing.is_set():
                return
            with suppress(TimeoutError):
                await asyncio.wait_for(self._closing.wait(), _WATCH_SECONDS)


async def _unknown(rpc: Rpc) -> bytes:
    raise UnknownMethod(f"Bytemill does not serve the call {rpc.method[:200]!r}")


def _options(settings: Settings) -> list[tuple[str, int]]:
    stall, idle = round(1000 * settings.stall_timeout), 1000 * settings.keep_alive
    options = {
        "grpc.so_reuseport": int(settings.workers > 1),
        "grpc.max_receive_message_length": settings.max_request_size + _READ_PAST_LIMIT,
        "grpc.max_connection_idle_ms": idle,
        # A client that has stopped reading answers no ping, and is dropped with whatever its calls hold.
        "grpc.keepalive_time_ms": stall,
        "grpc.keepalive_timeout_ms": stall,
        "grpc.http2.ping_timeout_ms": stall,
        "grpc.http2.max_pings_without_data": 0,
        "grpc.server_handshake_timeout_ms": stall,
        # Clients may ping as often as they like.
        "grpc.http2.max_ping_strikes": 0,
        # Calls that wait for the event loop. Past these, gRPC would cancel them before admission could refuse them.
        "grpc.server.max_pending_requests": _LARGEST_OPTION,
        "grpc.server.max_pending_requests_hard_limit": _LARGEST_OPTION,
    }
    return [(name, min(value, _LARGEST_OPTION)) for name, value in options.items()]
