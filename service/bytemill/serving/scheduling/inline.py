"""Tiny requests, which skip the queues and run on the event loop."""

import asyncio
from collections.abc import Callable, Hashable

from bytemill.binding.machine import limit_threads
from bytemill.runtime.work import Work
from bytemill.serving.call import Call
from bytemill.serving.clock import Clock
from bytemill.serving.scheduling.jobs import Batch, Lane
from bytemill.serving.scheduling.residency import Resident

# Below this much work, the trip to a thread and back would take about as long as the run.
INLINE_WORK = 2**20
# Tiny requests that one turn of the event loop has read run together, up to this many. Any more run alone, at once.
INLINE_REQUESTS = 32


class InlineRunner:
    """`account` is told each batch's model, its number of requests and its time."""

    def __init__(self, account: Callable[[Resident, int, int], None], clock: Clock) -> None:
        self._account = account
        self._now = clock.now
        self._gathering: dict[tuple[Resident, Hashable], Batch] = {}
        self._gathered = 0

    async def run(self, resident: Resident, work: Work, key: Hashable | None, call: Call) -> None:
        """Run a tiny request on the event loop, merged with those that arrived in the same turn of the loop.

        Each joins the batch and then yields once, which lets the others get this far. The first to resume runs it.
        """
        queued_at = self._now()
        gathers = key is not None and self._gathered < INLINE_REQUESTS
        batch = (self._gathering.get((resident, key)) if gathers else None) or Batch(Lane(resident, "fixed"), work.cost)
        place = len(batch.works)
        batch.works.append(work)
        if gathers:
            self._gathering[resident, key] = batch
            self._gathered += 1
            try:
                await asyncio.sleep(0)
            finally:
                self._gathered -= 1
                if not place:
                    del self._gathering[resident, key]
        if work.outcome is None:
            with limit_threads(1):
                batch.run(batch.cost, self._now)
            self._account(resident, len(batch.works), batch.run_time)
        call.ran(queued_at, batch.started_at, batch.run_time, len(batch.works))
