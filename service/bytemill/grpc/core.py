"""gRPC's C core, driven from the event loop. No other module touches grpcio's private binding, `cygrpc`.

The core does HTTP/2, compression and deadlines. An operation is started with a tag, and the tag comes back on a
completion queue when the operation is done. grpcio's public asyncio server takes one new call at a time and passes each
completion through a second thread, which alone costs as much as Triton's whole answer to a small request. Here the loop
reads the queue itself for as long as it is busy, so calls that arrive together are also read, and merged, together.
"""

import asyncio
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from importlib import import_module
from typing import Any

from grpc import StatusCode

_core: Any = import_module("grpc._cython.cygrpc")  # it has no type stubs

_OPEN_ACCEPTS = 64  # how many new calls one turn of the loop can find
_EVENTS_A_TURN = 256
_NO_FLAGS = 0


class CoreCall:
    """One call on the wire. At most one `receive` and one `send` may be unfinished at a time.

    `metadata` has the last value of a repeated key. `cancelled` is set if the client leaves or its deadline passes.
    """

    __slots__ = ("_call", "_deadline", "_loop", "_reply_begun", "cancelled", "metadata", "method")

    def __init__(self, accepted: Any, loop: asyncio.AbstractEventLoop) -> None:
        details = accepted.call_details
        self.method: str = details.method.decode(errors="replace")
        self.metadata: dict[str, Any] = dict(accepted.invocation_metadata)
        self.cancelled = asyncio.Event()
        self._call = accepted.call
        self._deadline: float = details.deadline
        self._loop = loop
        self._reply_begun = False
        self._call.start_server_batch((_core.ReceiveCloseOnServerOperation(_NO_FLAGS),), self._closed)

    @property
    def seconds_left(self) -> float:
        """Until the client's deadline, which is ages away if it set none."""
        return self._deadline - time.time()

    @property
    def client(self) -> str:
        """The client's address. The core writes a peer as `ipv4:10.0.0.1:5000` or `ipv6:%5B::1%5D:5000`."""
        peer: str = self._call.peer().decode()
        return peer.partition(":")[2].rpartition(":")[0].removeprefix("%5B").removesuffix("%5D")

    def receive(self) -> asyncio.Future[bytes | None]:
        """The next message, or None if the client has no more or has left."""
        return self._start([_core.ReceiveMessageOperation(_NO_FLAGS)], _received)

    def send(self, message: bytes) -> asyncio.Future[bool]:
        """Send one message of a stream. The result is whether it went out."""
        if self.cancelled.is_set():
            (unsent := self._loop.create_future()).set_result(False)
            return unsent
        return self._send([_core.SendMessageOperation(message, _NO_FLAGS)])

    def finish(
        self,
        code: StatusCode,
        details: str = "",
        trailers: Sequence[tuple[str, str]] = (),
        message: bytes | None = None,
    ) -> asyncio.Future[bool]:
        """End the call with this status, after any last message. The result is whether they went out."""
        status = _core.SendStatusFromServerOperation(tuple(trailers), code.value[0], details.encode(), _NO_FLAGS)
        return self._send([status] if message is None else [_core.SendMessageOperation(message, _NO_FLAGS), status])

    def cancel(self) -> None:
        """Reset the call, which fails its unfinished operations."""
        self._call.cancel()
        self.cancelled.set()

    def _send(self, operations: list[Any]) -> asyncio.Future[bool]:
        if not self._reply_begun:
            self._reply_begun = True
            operations.insert(0, _core.SendInitialMetadataOperation(None, _NO_FLAGS))
        return self._start(operations, _sent)

    def _start(
        self, operations: list[Any], complete: Callable[[asyncio.Future[Any], Any], None]
    ) -> asyncio.Future[Any]:
        future = self._loop.create_future()
        if error := self._call.start_server_batch(operations, partial(complete, future)):
            raise RuntimeError(f"gRPC's core refused an operation, with error {error}")
        return future

    def _closed(self, event: Any) -> None:
        if event.batch_operations[0].cancelled():
            self.cancelled.set()


def _received(future: asyncio.Future[bytes | None], event: Any) -> None:
    if not future.done():
        future.set_result(event.batch_operations[0].message())


def _sent(future: asyncio.Future[bool], event: Any) -> None:
    if not future.done():
        future.set_result(bool(event.success))


class CoreServer:
    """Listens on `address` from now on, and calls `on_call` on the running loop when a call's metadata has arrived."""

    def __init__(self, address: str, options: Mapping[str, int], on_call: Callable[[CoreCall], None]) -> None:
        self._loop = asyncio.get_running_loop()
        self._on_call = on_call
        self._accepting = True
        self._queue = _core.CompletionQueue()
        self._server = _core.Server(tuple(options.items()), False)  # without xDS
        self._server.register_completion_queue(self._queue)
        if not self._server.add_http2_port(address.encode()):
            raise OSError(f"gRPC cannot listen on {address}")
        self._server.start()
        for _ in range(_OPEN_ACCEPTS):
            self._accept()
        self._loop_is_idle = threading.Lock()
        threading.Thread(target=self._wake_the_loop, name="grpc", daemon=True).start()

    def shut_down(self) -> asyncio.Future[bool]:
        """Stop listening, and send clients a GOAWAY. This completes once the calls that have begun have ended."""
        self._accepting = False
        done = self._loop.create_future()
        self._server.shutdown(self._queue, partial(_sent, done))
        return done

    def _accept(self) -> None:
        self._server.request_call(self._queue, self._queue, self._accepted)

    def _accepted(self, event: Any) -> None:
        if self._accepting:
            self._accept()
        if event.success:
            self._on_call(CoreCall(event, self._loop))

    def _wake_the_loop(self) -> None:
        """The queue has no descriptor for the loop to watch, so this thread waits on it whenever the loop does not."""
        while self._loop_is_idle.acquire():
            self._loop.call_soon_threadsafe(self._read_queue, self._queue.poll())

    def _read_queue(self, first: Any = None) -> None:
        """Look again on the loop's next turn, until a look finds nothing. Looking for longer measured slower."""
        found = 0
        try:
            event = first or self._queue.poll(0)
            while event.tag is not None:  # an event with no tag says that the queue is empty
                found += 1
                event.tag(event)
                if found == _EVENTS_A_TURN:
                    break
                event = self._queue.poll(0)
        finally:
            if found:
                self._loop.call_soon(self._read_queue)
            else:
                self._loop_is_idle.release()
