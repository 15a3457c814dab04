"""Long loops on the event loop, such as one over every model, cut into pieces so that requests are not held up.

A thread would be worse: it holds the GIL, and the event loop would wait for that after each of its system calls.
"""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

_SHORTEST_PIECE, _LONGEST_PIECE = 0.0005, 0.005  # seconds

T = TypeVar("T")


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """The items, with a pause for other tasks every so often. `items` must stay valid across a pause."""
    until = time.monotonic() + _SHORTEST_PIECE
    for item in items:
        yield item
        if (paused := time.monotonic()) > until:
            await asyncio.sleep(0)
            # When the server is busy the pieces grow, so that the loop keeps about a fifth of the time and does end.
            resumed = time.monotonic()
            until = resumed + min(max((resumed - paused) / 4, _SHORTEST_PIECE), _LONGEST_PIECE)


class ForOneTurn(dict[object, T]):
    """What the requests of one turn of the event loop may share, such as a look at the disk: all arrived before it."""

    def keep(self, key: object, value: T) -> T:
        if not self:
            asyncio.get_running_loop().call_soon(self.clear)
        self[key] = value
        return value
