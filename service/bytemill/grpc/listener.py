"""One worker's gRPC server, on the same event loop as its HTTP server: which call goes where, and how it stops."""

import asyncio
from collections.abc import Coroutine
from typing import Any

from bytemill.grpc.core import CoreCall, CoreServer
from bytemill.grpc.inference import infer
from bytemill.grpc.messages import HEALTH, INFERENCE
from bytemill.grpc.methods import METHODS, Method
from bytemill.grpc.rpc import Rpc
from bytemill.grpc.statuses import UnknownMethod
from bytemill.grpc.streaming import HealthWatch, InferStream
from bytemill.serving.service import Service
from bytemill.serving.settings import MIB, Settings

_METHODS = {f"/{INFERENCE}/ModelInfer": Method(infer), **METHODS}
_STREAM, _WATCH = f"/{INFERENCE}/ModelStreamInfer", f"/{HEALTH}/Watch"
_LULL_SECONDS, _MOST_LULLS = 0.05, 5
_LARGEST_OPTION = 2**31 - 1
# A message this far past --max-request-size is still read, so that its refusal is ours: counted, and naming the flag.
_READ_PAST_LIMIT = 16 * MIB


class Listener:
    """Answers on the running event loop from now on. Workers that listen on one `address` share its connections."""

    def __init__(self, service: Service, address: tuple[str, int]) -> None:
        self._service = service
        self._closing = asyncio.Event()
        self._shut_down: asyncio.Future[bool] | None = None
        self._held: list[CoreCall] | None = None
        self._answering: dict[asyncio.Task[None], Rpc] = {}
        host, port = address
        target = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
        self._server = CoreServer(target, _options(service.engine.settings), self._answer)

    def watch(self) -> None:
        """Drop the calls that have stalled. Call this about twice a second."""
        for rpc in self._answering.values():
            rpc.watch()

    async def retire(self) -> None:
        """Stop listening, and tell clients to take their next calls elsewhere. The calls that have arrived go on.

        gRPC cancels a call that crosses that notice on the wire, and clients do not retry those. So new calls are first
        held back for a moment, until the clients that wait for their answers have stopped sending.
        """
        held: list[CoreCall] = []
        self._held = held
        for _ in range(_MOST_LULLS):
            count = len(held)
            await asyncio.sleep(_LULL_SECONDS)
            if len(held) == count:
                break
        self._closing.set()
        self._shut_down, self._held = self._server.shut_down(), None
        for wire in held:
            self._answer(wire)
        await asyncio.sleep(0)  # in which they are admitted

    async def close(self, seconds: float) -> None:
        """After `retire`: cancel the requests that remain, and give their refusals this long to be sent."""
        assert self._shut_down is not None
        for task, rpc in self._answering.items():
            if rpc.call.ticket is not None and not rpc.reply_begun:
                task.cancel()
        await asyncio.wait((self._shut_down,), timeout=seconds)

    def _answer(self, wire: CoreCall) -> None:
        if self._held is not None:
            self._held.append(wire)
            return
        if wire.method == _WATCH:
            watch = HealthWatch(self._service, wire)
            self._start(watch, watch.follow(self._closing))
            return
        rpc = Rpc(self._service, wire)
        if wire.method == _STREAM:
            self._start(rpc, InferStream(rpc, self._start, self._closing).serve())
        else:
            answer, public = _METHODS.get(wire.method) or Method(_unknown)
            self._start(rpc, rpc.serve(answer, public=public))

    def _start(self, rpc: Rpc, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._answering[task] = rpc
        task.add_done_callback(self._answering.pop)
        return task


async def _unknown(rpc: Rpc) -> bytes:
    raise UnknownMethod(f"Bytemill does not serve the call {rpc.wire.method[:200]!r}")


def _options(settings: Settings) -> dict[str, int]:
    stall, idle = round(1000 * settings.stall_timeout), round(1000 * settings.keep_alive)
    options = {
        "grpc.so_reuseport": int(settings.workers > 1),
        "grpc.enable_channelz": 0,
        "grpc.max_receive_message_length": settings.max_request_size + _READ_PAST_LIMIT,
        "grpc.server_handshake_timeout_ms": stall,
        "grpc.max_connection_idle_ms": idle,
        "grpc.keepalive_time_ms": idle,  # finds the clients that have vanished with a stream open
        "grpc.http2.max_ping_strikes": 0,  # clients may ping as often as they like
        # Calls that wait for the event loop. Past these, gRPC would cancel them before admission could refuse them.
        "grpc.server.max_pending_requests": _LARGEST_OPTION,
        "grpc.server.max_pending_requests_hard_limit": _LARGEST_OPTION,
    }
    return {name: min(value, _LARGEST_OPTION) for name, value in options.items()}
