"""One request, as the queues see it: how long it will wait, and where its time went."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from typing import Any, TypeVar

from bytemill.serving.errors import CallerLeft, DeadlineExceeded
from bytemill.serving.ledger import ERROR_SLOTS, LATENCY, NO_MODEL, QUEUE_TIME, Count, Key, Ledger
from bytemill.serving.repository.catalog import Version

T = TypeVar("T")


class Call:
    """Times are nanoseconds of `time.monotonic_ns`. `departure` completes if the client leaves."""

    id: str | None = None  # the one in its body
    deadline: int | None = None
    version: Version | None = None
    items = request_bytes = response_bytes = 0
    decode_time = queue_time = compute_time = encode_time = 0

    def __init__(self, departure: Callable[[], Awaitable[object]]) -> None:
        self._departure = departure
        self.began = time.monotonic_ns()

    @property
    def elapsed(self) -> int:
        """The time since its headers arrived."""
        return time.monotonic_ns() - self.began

    def check_deadline(self) -> None:
        """Give up if the request's timeout has passed."""
        if self.deadline is not None and time.monotonic_ns() >= self.deadline:
            raise self._too_late()

    async def wait_for(self, work: asyncio.Future[Any]) -> None:
        """Wait until `work` is done, unless the deadline passes or the client leaves first. It is not cancelled."""
        timeout = None if self.deadline is None else (self.deadline - time.monotonic_ns()) / 1e9
        departure = asyncio.ensure_future(self._departure())
        try:
            done, _ = await asyncio.wait((work, departure), timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
        finally:
            departure.cancel()
        if work not in done:
            raise CallerLeft("the client closed the connection") if done else self._too_late()

    async def run_in(self, threads: Executor, function: Callable[..., T], *arguments: object) -> T:
        """Call a function on a thread, unless the request is given up before its turn comes."""
        work = asyncio.wrap_future(threads.submit(function, *arguments))
        try:
            await self.wait_for(work)
        finally:
            work.cancel()
        return work.result()

    def record_failure(self, ledger: Ledger, key: Key, cause: str) -> None:
        """Count an inference request that was refused or dropped. `cause` is one of the ledger's CAUSES."""
        row, elapsed = ledger.row(key), self.elapsed
        LATENCY.observe(row, elapsed)
        row[Count.REQUEST_BYTES] += self.request_bytes
        row[Count.FAILURES] += 1
        row[Count.FAILURE_TIME] += elapsed
        row[ERROR_SLOTS[cause]] += 1

    def record(self, ledger: Ledger) -> None:
        """Count an inference request that has its answer."""
        row, elapsed = ledger.row(self.version.key if self.version else NO_MODEL), self.elapsed
        LATENCY.observe(row, elapsed)
        row[Count.REQUEST_BYTES] += self.request_bytes
        QUEUE_TIME.observe(row, self.queue_time)
        row[Count.SUCCESSES] += 1
        row[Count.SUCCESS_TIME] += elapsed
        row[Count.ITEMS] += self.items
        row[Count.DECODE_TIME] += self.decode_time
        row[Count.COMPUTE_TIME] += self.compute_time
        row[Count.ENCODE_TIME] += self.encode_time
        row[Count.RESPONSE_BYTES] += self.response_bytes
        row[Count.LAST_SUCCESS] = time.time_ns() // 1_000_000

    def _too_late(self) -> DeadlineExceeded:
        allowed = ((self.deadline or 0) - self.began) // 1000
        return DeadlineExceeded(f"the request's timeout of {allowed} microseconds passed; allow more, or send fewer")
