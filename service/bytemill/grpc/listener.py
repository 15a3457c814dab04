"""One worker's gRPC server, on the same event loop as its HTTP server: which call goes where, and how it stops."""

import asyncio
import logging
from functools import partial

import grpc

from bytemill.grpc.inference import infer
from bytemill.grpc.messages import HEALTH, INFERENCE
from bytemill.grpc.methods import METHODS, Method
from bytemill.grpc.rpc import Rpc
from bytemill.grpc.sockets import Sockets
from bytemill.grpc.streaming import REFLECTION, InferStream, reflect, watch_health
from bytemill.grpc.wire import Context, Wire
from bytemill.serving.errors import NoRoute
from bytemill.serving.service import Service
from bytemill.serving.settings import KIB, MIB, Settings

_STREAM = f"/{INFERENCE}/ModelStreamInfer"
_LULL_SECONDS, _MOST_LULLS = 0.05, 5
_LARGEST_OPTION = 2**31 - 1
# A message this far past --max-request-size is still read, so that its refusal is ours: counted, and naming the flag.
_READ_PAST_LIMIT = 16 * MIB
# What a client may send of a message that nothing reads or counts yet. By default gRPC lets that grow to megabytes.
_WINDOW_BYTES = 256 * KIB


class Listener(grpc.GenericRpcHandler):
    """Workers that listen on one `address` share its connections."""

    def __init__(self, service: Service, address: tuple[str, int]) -> None:
        self._service = service
        self._closing = asyncio.Event()
        self._methods = {
            f"/{INFERENCE}/ModelInfer": Method(infer),
            f"/{HEALTH}/Watch": Method(partial(watch_health, self._closing), public=True, streams=True),
            **{f"/{name}/ServerReflectionInfo": Method(reflect, streams=True) for name in REFLECTION},
            **METHODS,
        }
        self._stopping: asyncio.Task[None] | None = None
        self._held: int | None = None  # how many calls wait for `_closing`, once it is near
        self._answering: dict[Rpc, asyncio.Task[None]] = {}
        host, port = address
        self._sockets = Sockets(port, service.engine.admission)
        self._server = grpc.aio.server(handlers=[self], options=list(_options(service.engine.settings).items()))
        self._server.add_insecure_port(f"[{host}]:{port}" if ":" in host else f"{host}:{port}")

    async def start(self) -> None:
        """Answer on the running event loop from now on."""
        for handler in logging.getLogger().handlers:
            handler.addFilter(_is_worth_logging)
        await self._server.start()

    def service(self, handler_call_details: grpc.HandlerCallDetails) -> "grpc.RpcMethodHandler[bytes, bytes]":
        """To grpcio every request is a stream, so that its message is read only once the call has been let in."""
        path = handler_call_details.method
        method = self._methods.get(path) or Method(_unknown, streams=path == _STREAM)
        kind = grpc.stream_stream_rpc_method_handler if method.streams else grpc.stream_unary_rpc_method_handler
        return kind(partial(self._handle, path, method))

    async def retire(self) -> None:
        """Stop listening, and tell clients to take their next calls elsewhere. The calls that have arrived go on.

        gRPC cancels a call that crosses that notice on the wire, and clients do not retry those. So new calls are first
        held back for a moment, until the clients that wait for their answers have stopped sending.
        """
        self._held = 0
        for _ in range(_MOST_LULLS):
            count = self._held
            await asyncio.sleep(_LULL_SECONDS)
            if self._held == count:
                break
        self._stopping = asyncio.create_task(self._server.stop(_LARGEST_OPTION))
        self._closing.set()
        await asyncio.sleep(0)  # in which they are admitted

    async def close(self, seconds: float) -> None:
        """After `retire`: cancel the requests that remain, and give their refusals this long to be sent."""
        assert self._stopping is not None
        for rpc, task in self._answering.items():
            if rpc.call.ticket is not None and rpc.status is None:
                task.cancel()
        await asyncio.wait((self._stopping,), timeout=seconds)

    async def _handle(self, path: str, method: Method, _: object, context: Context) -> bytes:
        if self._held is not None:
            self._held += 1
            await self._closing.wait()
        wire = Wire(path, context, self._sockets, self._service.engine.settings.stall_timeout)
        rpc = Rpc(self._service, wire)
        try:
            if path == _STREAM:
                await InferStream(rpc, self._serve, self._closing).serve()
            else:
                await self._serve(rpc, method)
        finally:
            wire.ended.set_result(None)
        reply, wire.reply = wire.reply, b""
        return reply

    async def _serve(self, rpc: Rpc, method: Method) -> None:
        task = asyncio.current_task()
        assert task is not None
        self._answering[rpc] = task
        try:
            await rpc.serve(method.answer, public=method.public)
        finally:
            del self._answering[rpc]


async def _unknown(rpc: Rpc) -> bytes:
    raise NoRoute(f"Bytemill does not serve the call {rpc.wire.method[:200]!r}")


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """grpcio logs an error, with a traceback, whenever a client leaves while its reply is being sent."""
    error = record.exc_info and record.exc_info[1]
    return not (record.name.startswith("grpc") and isinstance(error, grpc.aio.InternalError))


def _options(settings: Settings) -> dict[str, int]:
    stall, idle = round(1000 * settings.stall_timeout), round(1000 * settings.keep_alive)
    options = {
        "grpc.so_reuseport": int(settings.workers > 1),
        "grpc.enable_channelz": 0,
        "grpc.max_receive_message_length": settings.max_request_size + _READ_PAST_LIMIT,
        "grpc.server_handshake_timeout_ms": stall,
        "grpc.max_connection_idle_ms": idle,
        "grpc.keepalive_time_ms": idle,  # finds the clients that have vanished with a stream open
        "grpc.http2.bdp_probe": 0,
        "grpc.http2.lookahead_bytes": _WINDOW_BYTES,
        "grpc.http2.max_frame_size": _WINDOW_BYTES,
        "grpc.http2.max_ping_strikes": 0,  # clients may ping as often as they like
        # Calls that wait for the event loop. Past these, gRPC would cancel them before admission could refuse them.
        "grpc.server.max_pending_requests": _LARGEST_OPTION,
        "grpc.server.max_pending_requests_hard_limit": _LARGEST_OPTION,
    }
    return {name: min(value, _LARGEST_OPTION) for name, value in options.items()}
