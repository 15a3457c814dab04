"""One request in progress: the model that it names, what it holds, how long it will wait, and where its time went."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Executor
from typing import Any, Literal, TypeVar

from bytemill.serving.clock import Clock
from bytemill.serving.errors import CallerLeft, DeadlineExceeded
from bytemill.serving.repository.version import Version
from bytemill.serving.scheduling.admission import Ticket
from bytemill.serving.scheduling.residency import Resident
from bytemill.serving.telemetry.ledger import ERROR_SLOTS, LATENCY, QUEUE_TIME, Count

T = TypeVar("T")
Step = Literal["decode", "load", "queue", "compute", "encode"]
_TIMING = b"decode;dur=%.3f, queue;dur=%.3f, compute;dur=%.3f, encode;dur=%.3f, total;dur=%.3f"


class Call:
    """A transport makes one when a request's headers arrive. What `departure` gives completes if the client leaves.

    Times are the clock's nanoseconds. They add up over the runs of a request that is cut into slices.
    """

    def __init__(self, departure: Callable[[], Awaitable[object]], clock: Clock) -> None:
        self.clock = clock
        self.began = clock.now()
        self._departure: Callable[[], Awaitable[object]] | None = departure
        self._deadline: int | None = None
        self._left: asyncio.Future[object] | None = None
        self.times = {"decode": 0, "queue": 0, "compute": 0, "encode": 0}
        self.timeline: list[tuple[str, int, int]] | None = None  # if it is traced: each step's name, start and end

        # Set by the transport or the route, as soon as it knows them.
        self.is_inference = False  # whether it counts in a model's metrics
        self.name = ""  # the model's
        self.asked: str | None = None  # the version, as the client wrote it
        self.id: str | None = None  # the one in its body
        self.request_bytes = self.response_bytes = 0

        # Set by the engine.
        self.ticket: Ticket | None = None
        self.version: Version | None = None  # the one that answers
        self.resident: Resident | None = None
        self.claimed_size = 0  # the size that it gave with its claim on `resident`
        self.items = self.batch_size = 0
        self.tokens = self.truncated = 0  # of a request to a text model; `truncated` counts texts

    @property
    def elapsed(self) -> int:
        """The time since its headers arrived."""
        return self.clock.now() - self.began

    def allow(self, microseconds: int) -> None:
        """Give up this long after the headers arrived. 0 sets no limit."""
        self._deadline = self.began + 1000 * microseconds if microseconds else None

    def hold(self, size: int) -> None:
        """Count `size` bytes in all against the queue's limit, or refuse the request. It has been admitted."""
        assert self.ticket is not None
        self.ticket.grow(size)

    def spent(self, step: Step, began: int, ended: int | None = None) -> None:
        """Note a step, which by default ends now. A wait for the model to `load` counts as time in the queue."""
        if ended is None:
            ended = self.clock.now()
        self.times["queue" if step == "load" else step] += ended - began
        if self.timeline is not None:
            self.timeline.append((step, began, ended))

    def ran(self, queued_at: int, started_at: int, run_time: int, batch_size: int, decode_time: int = 0) -> None:
        """Note a wait for a core, and then a run that `batch_size` requests shared. It may begin by decoding images."""
        self.spent("queue", queued_at, started_at)
        if decode_time:
            self.spent("decode", started_at, started_at + decode_time)
        self.spent("compute", started_at + decode_time, started_at + run_time)
        self.batch_size = batch_size

    def figures(self) -> dict[str, Any]:
        """What the log and a trace say of an inference request. A step that it did not reach is None."""
        figures = {f"{step}_ms": round(spent / 1e6, 3) if spent else None for step, spent in self.times.items()}
        model, version = (self.version.name, self.version.number) if self.version else (None, None)
        counts = {"batch_size": self.batch_size or None, "tokens": self.tokens or None}
        return {**figures, **counts, "model": model, "version": version, "id": self.id and self.id[:200]}

    def reply_headers(self) -> list[tuple[bytes, bytes]]:
        """What the reply to an inference request says besides its body: who answered, how soon, and what was cut."""
        decode, queue, compute, encode = self.times.values()
        timing = _TIMING % (decode / 1e6, queue / 1e6, compute / 1e6, encode / 1e6, self.elapsed / 1e6)
        headers = [(b"server-timing", timing)]
        if version := self.version:
            headers += (b"bytemill-model", version.name.encode()), (b"bytemill-model-version", b"%d" % version.number)
        if self.tokens:
            headers.append((b"bytemill-truncated", b"%d" % self.truncated))
        return headers

    def check_deadline(self) -> None:
        """Give up if the request's timeout has passed."""
        if self._deadline is not None and self.clock.now() >= self._deadline:
            raise self._too_late()

    async def result_of(self, own: asyncio.Future[T]) -> T:
        """Await a future that only this request waits for. It is cancelled if the request is given up first."""
        if self._left is None:  # only now, because a tiny request never waits and should not pay for a task
            assert self._departure is not None
            self._left = asyncio.ensure_future(self._departure())
        self._left.add_done_callback(own.cancel)
        if alarm := self._deadline and asyncio.create_task(self.clock.sleep_until(self._deadline)):
            alarm.add_done_callback(own.cancel)
        try:
            return await own
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
        finally:
            self._left.remove_done_callback(own.cancel)
            if alarm:
                alarm.cancel()
        raise CallerLeft("the client closed the connection") if self._left.done() else self._too_late()

    async def run_in(self, threads: Executor, function: Callable[..., T], *arguments: object) -> T:
        """Call a function on a thread, unless the request is given up before its turn comes."""
        return await self.result_of(asyncio.wrap_future(threads.submit(function, *arguments)))

    def close(self) -> None:
        """Give up its place in the queue, and stop watching the client."""
        if self.ticket is not None:
            self.ticket.release()
        if isinstance(self._left, asyncio.Task):  # a plain future is its connection's, and outlives the request
            self._left.cancel()
        self._departure = None  # it refers back to this call, and a cycle would keep the request's memory

    def record(self, row: memoryview, cause: str | None = None) -> None:
        """Count an inference request in its version's row. `cause`, one of the ledger's, is why it has no answer."""
        LATENCY.observe(row, elapsed := self.elapsed)
        row[Count.REQUEST_BYTES] += self.request_bytes
        if cause:
            row[Count.FAILURES] += 1
            row[Count.FAILURE_TIME] += elapsed
            row[ERROR_SLOTS[cause]] += 1
            return
        QUEUE_TIME.observe(row, self.times["queue"])
        row[Count.SUCCESSES] += 1
        row[Count.SUCCESS_TIME] += elapsed
        row[Count.ITEMS] += self.items
        if self.tokens:
            row[Count.TOKENS] += self.tokens
            row[Count.TRUNCATED_TEXTS] += self.truncated
        row[Count.DECODE_TIME] += self.times["decode"]
        row[Count.COMPUTE_TIME] += self.times["compute"]
        row[Count.ENCODE_TIME] += self.times["encode"]
        row[Count.RESPONSE_BYTES] += self.response_bytes
        row[Count.LAST_SUCCESS] = time.time_ns() // 1_000_000

    def _too_late(self) -> DeadlineExceeded:
        allowed = ((self._deadline or 0) - self.began) // 1000
        return DeadlineExceeded(f"the request's timeout of {allowed} microseconds passed; allow more, or send fewer")
