"""One call on the wire, over grpcio's asyncio server: messages in and out, each of which the server may give up on."""

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from typing import Any, TypeVar

from grpc import StatusCode, aio

from bytemill.grpc.sockets import Sockets, peer_address
from bytemill.serving.errors import CallerLeft, Stalled

T = TypeVar("T")
Context = aio.ServicerContext[bytes, bytes]


class Wire:
    """At most one `receive` and one `send` may be unfinished at a time. Each is given `stall_timeout` seconds.

    `metadata` has the last value of a repeated key. `ended` completes when the call's handler does. grpcio then frees
    the call, and using `context` would crash the process.
    """

    def __init__(self, method: str, context: Context, sockets: Sockets, stall_timeout: float) -> None:
        self.method = method
        self.context = context
        self.metadata: dict[str, Any] = dict(context.invocation_metadata() or ())
        self.peer = peer_address(context.peer())
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[None] = self._loop.create_future()
        self.reply = b""
        self._sockets = sockets
        self._stall_timeout = stall_timeout

    async def receive(self, *, may_idle: bool = False) -> bytes | None:
        """The next message, or None if the client has no more or has left. Raises Overloaded if it has no room."""
        arrival = self._start(self.context.read)
        self._sockets.expect(arrival, self.peer, may_idle)
        alarm = None if may_idle else self._loop.call_later(self._stall_timeout, self._stall, arrival)
        try:
            message = await arrival
        finally:
            if alarm:
                alarm.cancel()
        if not isinstance(message, bytes):
            return None
        self._sockets.arrived(self.peer, len(message))
        return message

    async def send(self, message: bytes) -> None:
        """Send one message of a stream. As over HTTP, it counts as given whether or not its client stays to take it."""
        alarm = self._drop_if_stalled()
        try:
            with suppress(CallerLeft):
                await self._start(partial(self.context.write, message))
        finally:
            alarm.cancel()

    def answer(self, message: bytes, when_sent: Callable[[], None]) -> None:
        """Set the call's only reply, which leaves with its status when the handler returns."""
        self.reply, alarm = message, self._drop_if_stalled()

        def done(_: object) -> None:
            alarm.cancel()
            when_sent()

        self.context.add_done_callback(done)  # type: ignore[arg-type]

    def end_with(self, code: StatusCode, details: str) -> None:
        """Set the status, which is sent when the call's handler returns."""
        self.context.set_code(code)
        self.context.set_details(details)

    def _start(self, transfer: Callable[[], Awaitable[T]]) -> asyncio.Future[T]:
        """A transfer has a task that is never cancelled, since grpcio frees a message only if it is awaited."""
        outcome = self._loop.create_future()
        self._loop.create_task(self._transfer(transfer, outcome))
        return outcome

    async def _transfer(self, transfer: Callable[[], Awaitable[T]], outcome: asyncio.Future[T]) -> None:
        with suppress(aio.BaseError, asyncio.InvalidStateError):  # the call has ended, or nobody waits any more
            if not self.ended.done():
                outcome.set_result(await transfer())
        if not outcome.done():
            outcome.set_exception(CallerLeft("the call was cancelled"))

    def _drop_if_stalled(self) -> asyncio.TimerHandle:
        """grpcio cannot reset one call, and would keep its reply for as long as the client stays connected."""
        return self._loop.call_later(self._stall_timeout, self._sockets.disconnect, self.peer)

    def _stall(self, outcome: asyncio.Future[Any]) -> None:
        if not outcome.done():
            limit = f"--stall-timeout, which is {self._stall_timeout:g} s"
            outcome.set_exception(Stalled(f"the message did not arrive within {limit}"))
