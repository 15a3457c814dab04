"""Tiny requests, which skip the queues and run on the event loop."""

import asyncio
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field

from bytemill.binding.machine import limit_threads
from bytemill.runtime import Model
from bytemill.serving.call import Call
from bytemill.serving.clock import Clock
from bytemill.serving.scheduling.batching import Tensors, run_batch
from bytemill.serving.scheduling.residency import Resident

# Below this much work, the trip to a thread and back would take about as long as the run.
INLINE_WORK = 2**20
# Tiny requests that one turn of the event loop has read run together, up to this many. Any more run alone, at once.
INLINE_REQUESTS = 32


@dataclass(slots=True)
class _InlineBatch:
    requests: list[Tensors] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    outcomes: list[Tensors | Exception] | None = None
    started_at: int = 0
    run_time: int = 0


class InlineRunner:
    """`account` is told each batch's model, its number of requests and its time."""

    def __init__(self, account: Callable[[Resident, int, int], None], clock: Clock) -> None:
        self._account = account
        self._now = clock.now
        self._gathering: dict[tuple[Resident, Hashable], _InlineBatch] = {}
        self._gathered = 0

    async def run(
        self, resident: Resident, model: Model, feeds: Tensors, items: int, key: Hashable | None, call: Call
    ) -> Tensors | Exception:
        """Run a tiny request on the event loop, merged with those that arrived in the same turn of the loop.

        Each joins the batch and then yields once, which lets the others get this far. The first to resume runs it.
        """
        queued_at = self._now()
        gathers = key is not None and self._gathered < INLINE_REQUESTS
        batch = (self._gathering.get((resident, key)) if gathers else None) or _InlineBatch()
        place = len(batch.requests)
        batch.requests.append(feeds)
        batch.counts.append(items)
        if gathers:
            self._gathering[resident, key] = batch
            self._gathered += 1
            try:
                await asyncio.sleep(0)
            finally:
                self._gathered -= 1
                if not place:
                    del self._gathering[resident, key]
        if batch.outcomes is None:
            batch.started_at = self._now()
            with limit_threads(1):
                batch.outcomes = run_batch(model, batch.requests, batch.counts)
            batch.run_time = self._now() - batch.started_at
            self._account(resident, len(batch.requests), batch.run_time)
        call.ran(queued_at, batch.started_at, batch.run_time, len(batch.requests))
        return batch.outcomes[place]
