"""The clock that times requests and enforces their deadlines. Tests put one of their own in its place."""

import asyncio
import time


class Clock:
    """Times are in nanoseconds, from an arbitrary start."""

    now = staticmethod(time.monotonic_ns)

    async def sleep_until(self, moment: int) -> None:
        """Return once `now` has reached `moment`."""
        await asyncio.sleep((moment - self.now()) / 1e9)
