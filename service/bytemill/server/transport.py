"""A connection's transport as uvicorn sees it: it joins writes, bounds pipelining, and closes without a reset."""

import asyncio
from collections.abc import Callable
from typing import Any

# Closing a socket with unread bytes resets it, which can destroy a reply that the client has yet to read. So a
# connection that ends in the middle of a request first discards what still arrives, within these bounds.
_LINGER_BYTES, _LINGER_SECONDS = 2**20, 2


class Transport:
    """Whatever it does not define is the `real` transport's."""

    def __init__(
        self, real: asyncio.Transport, has_backlog: Callable[[], bool], has_unread_input: Callable[[], bool]
    ) -> None:
        self.is_lingering = False
        self._real = real
        self._has_backlog, self._has_unread_input = has_backlog, has_unread_input
        self._corked: list[bytes] | None = None
        self._pause_asked = self._paused = False
        self._discarded = 0

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def cork(self) -> None:
        """Hold writes back until `uncork`."""
        self._corked = []

    def uncork(self) -> None:
        held, self._corked = self._corked, None
        if held and not self.is_closing():
            self._real.writelines(held)

    def write(self, data: bytes) -> None:
        if self._corked is not None:
            self._corked.append(data)
        elif not self.is_closing():
            self._real.write(data)

    def pause_reading(self) -> None:
        self._pause_asked = True
        self.regulate()

    def resume_reading(self) -> None:
        self._pause_asked = False
        self.regulate()

    def regulate(self) -> None:
        """Stay paused while pipelined requests wait. uvicorn resumes after each reply, and would pile them up."""
        paused = (self._pause_asked or (self._paused and self._has_backlog())) and not self.is_lingering
        if paused != self._paused and not self._real.is_closing():
            self._paused = paused
            (self._real.pause_reading if paused else self._real.resume_reading)()

    def is_closing(self) -> bool:
        return self.is_lingering or self._real.is_closing()

    def close(self) -> None:
        self.uncork()
        if self.is_closing():
            return
        if not self._has_unread_input():
            self._real.close()
            return
        self.is_lingering = True
        self._real.write_eof()
        self.regulate()
        asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._real.close)

    def discard(self, size: int) -> None:
        """Note input that nobody will read."""
        self._discarded += size
        if self._discarded > _LINGER_BYTES:
            self._real.close()
