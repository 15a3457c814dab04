"""Who runs next, with whom, and on how many cores.

Each model in memory has a queue, and the queues take turns. No request is delayed in the hope of a larger batch:
a batch is whatever had queued up by the time a core came free. The queues belong to the event loop's thread.

A text model has two queues, one for queries and one for longer requests, and its batches are slices (see texts.py).
A request that a slice did not finish goes to the back of its queue, and every waiting query is then served first.

Images queue as the tensors that they will become. The thread that takes a batch decodes them, and then runs it.
"""

import asyncio
import math
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial
from itertools import islice

from bytemill.binding.machine import limit_threads
from bytemill.inputs.text import SLICE_TOKENS
from bytemill.runtime import Cost, Model
from bytemill.runtime.stages import checking_costs
from bytemill.serving.call import Call
from bytemill.serving.clock import Clock
from bytemill.serving.scheduling.batching import Tensors, items_of, merge_key
from bytemill.serving.scheduling.inline import INLINE_REQUESTS, INLINE_WORK, InlineRunner
from bytemill.serving.scheduling.jobs import Batch, Job, Lane, Outcome
from bytemill.serving.scheduling.residency import Residency, Resident
from bytemill.serving.settings import MIB
from bytemill.serving.telemetry.ledger import BATCH_SIZE, Count, Ledger
from bytemill.serving.texts import TextWork

# Batches save on weight traffic and calls. Past these sizes they only push activations out of cache and add latency.
BATCH_REQUESTS = 64
_BATCH_WORK = 2**29
_BATCH_BYTES = 8 * MIB

# With every core taken, a request this many times smaller than each running batch starts anyway, on a spare thread.
_OVERTAKING_RATIO = 4
_SPARE_THREADS = 3

# The tokens of a slice are not known until it runs. It is given this much memory, which is ample, and keeps within it.
_SLICE_BYTES = 32 * MIB

# Where the event loop has no core of its own, it gets the core of a slice of queries that has ended, for this many of
# its turns: to reply, and to read the next queries. Taking turns keeps the CPU's cache warm, and the slices are fuller.
_TURNS_FOR_REPLIES = 4


class Scheduler:
    """Runs requests on `cores` cores, in at most `limit.memory_bytes` of tensors at a time.

    `check_cost` raises for a cost that is past `limit`.
    """

    def __init__(
        self,
        cores: int,
        limit: Cost,
        check_cost: Callable[[Cost], None],
        residency: Residency,
        ledger: Ledger,
        runner: Executor | None,
        clock: Clock,
        loop_needs_a_core: bool,
    ) -> None:
        self._cores, self._loop_needs_a_core = cores, loop_needs_a_core
        self._max_memory, self._max_work = limit
        self._check_cost = check_cost
        self._residency = residency
        self._ledger = ledger
        self._queues: dict[Lane, deque[Job]] = {}  # in turn order, and none empty
        self._running: set[Batch] = set()
        self._inline = InlineRunner(self._account, clock)
        self._turns_to_dispatch = 0
        self._runner = runner or ThreadPoolExecutor(cores + _SPARE_THREADS, "compute")
        self._now = clock.now

    async def run(
        self,
        resident: Resident,
        model: Model,
        feeds: Tensors,
        cost: Cost,
        call: Call,
        prepare: Callable[[], Tensors] | None = None,
    ) -> Tensors:
        """Run one request. The caller holds a claim on `resident`.

        With `prepare`, `feeds` only have the right shapes, and the compute thread calls it for the real ones.
        """
        call.check_deadline()
        items, key = items_of(model, feeds), merge_key(model, feeds)
        if cost.work < INLINE_WORK and cost.memory_bytes < _BATCH_BYTES and prepare is None:
            small = cost.memory_bytes * INLINE_REQUESTS <= min(_BATCH_BYTES, self._max_memory)
            outcome = await self._inline.run(resident, model, feeds, items, key if small else None, call)
        else:
            job = Job(call, feeds, items, cost, key, asyncio.get_running_loop().create_future(), self._now())
            job.prepare = prepare
            outcome = await self._run_in_turn(Lane(resident, "tensors"), job)
        if isinstance(outcome, Exception):
            raise outcome
        call.items += items
        return outcome

    async def run_texts(self, resident: Resident, work: TextWork, call: Call) -> Tensors:
        """Run a request to a text model, in as many slices as it takes. The caller holds a claim on `resident`."""
        call.check_deadline()
        future = asyncio.get_running_loop().create_future()
        job = Job(call, {}, len(work.items), self._guess_cost(work), None, future, self._now(), work)
        outcome = await self._run_in_turn(Lane(resident, "queries" if work.is_query else "texts"), job)
        if isinstance(outcome, Exception):
            raise outcome
        call.items += job.items
        call.tokens += work.tokens
        call.truncated += work.truncated
        return outcome

    async def _run_in_turn(self, lane: Lane, job: Job) -> Tensors | Exception:
        self._queues.setdefault(lane, deque()).append(job)
        try:
            if lane.holds == "queries":
                self._dispatch_soon()
            else:
                self._dispatch()
            return await job.call.result_of(job.outcome)
        except BaseException:
            self._withdraw(lane, job)
            raise

    def _withdraw(self, lane: Lane, job: Job) -> None:
        job.outcome.cancel()  # if it is in a slice now, it gets no other
        if job in (queue := self._queues.get(lane, deque())):
            job.call.gave_up(job.queued_at)
            queue.remove(job)
            if not queue:
                del self._queues[lane]
            self._dispatch()

    def _dispatch_soon(self, turns: int = 1) -> None:
        """Dispatch after this many turns of the event loop, so that the queries read in them share a slice."""
        if not self._turns_to_dispatch:
            self._turns_to_dispatch = turns
            asyncio.get_running_loop().call_soon(self._count_turn)

    def _count_turn(self) -> None:
        turns, self._turns_to_dispatch = self._turns_to_dispatch - 1, 0
        if turns:
            self._dispatch_soon(turns)
        else:
            self._dispatch()

    def _dispatch(self) -> None:
        while turn := self._next_in_turn():
            lane, first, passes = turn
            queue = self._queues[lane]
            keeps_its_turn = first is not queue[0]
            queue.remove(first)
            batch = (self._take_batch if lane.holds == "tensors" else self._take_slice)(lane, first, queue)
            batch.passed = passes
            if not keeps_its_turn:
                del self._queues[lane]
                if queue:
                    self._queues[lane] = queue
            self._start(batch)

    def _next_in_turn(self) -> tuple[Lane, Job, bool] | None:
        """The job to start now, if any, and whether it passes one that waits for memory.

        Such a one is passed only while batches that did not pass it are in its way, or small jobs would starve it.
        """
        if len(self._running) >= self._cores + _SPARE_THREADS:
            return None
        free_memory, most_work, passes = self._free_memory(), self._most_work(), False
        lent_memory = sum(batch.memory_bytes for batch in self._running if batch.passed)
        # Texts do not overtake a slice. It ends soon, and meanwhile they gather into a fuller one.
        texts_wait = most_work < math.inf and any(batch.lane.holds != "tensors" for batch in self._running)
        for lane, queue in self._queues.items():
            for job in queue:
                has_a_core = job.cost.work <= most_work and not (texts_wait and lane.holds != "tensors")
                if job.cost.memory_bytes <= free_memory or not self._running:
                    if has_a_core:
                        return lane, job, passes
                    break
                if not passes and has_a_core and job.cost.memory_bytes <= free_memory + lent_memory:
                    return None
                passes = True
        return None

    def _free_memory(self) -> int:
        return self._max_memory - sum(batch.memory_bytes for batch in self._running)

    def _most_work(self) -> float:
        """The largest batch that may start now."""
        if len(self._running) < self._cores:
            return math.inf
        return min(batch.work for batch in self._running) / _OVERTAKING_RATIO

    def _take_batch(self, lane: Lane, first: Job, queue: deque[Job]) -> Batch:
        """`first`, and those in its queue that merge with it, leaving the other cores their share."""
        most_requests = min(BATCH_REQUESTS, math.ceil((1 + len(queue)) / self._cores))
        most_work, most_bytes = min(_BATCH_WORK, self._most_work()), min(_BATCH_BYTES, self._free_memory())
        batch = Batch(lane, [first], first.cost.work, first.cost.memory_bytes)
        if first.key is not None:
            for job in [job for job in queue if job.key == first.key]:
                work, memory_bytes = batch.work + job.cost.work, batch.memory_bytes + job.cost.memory_bytes
                if len(batch.jobs) == most_requests or work > most_work or memory_bytes > most_bytes:
                    break
                queue.remove(job)
                batch.jobs.append(job)
                batch.work, batch.memory_bytes = work, memory_bytes
        return batch

    def _take_slice(self, lane: Lane, first: Job, queue: deque[Job]) -> Batch:
        """`first`, and as many of its queue as may fill a slice, leaving idle cores their share."""
        most_requests = min(BATCH_REQUESTS, math.ceil((1 + len(queue)) / max(1, self._cores - len(self._running))))
        batch, tokens = Batch(lane, [], 0, first.cost.memory_bytes), 0
        room = max(self._free_memory(), batch.memory_bytes)  # a job that was passed keeps its place
        for job in [first, *islice(queue, most_requests - 1)]:
            if tokens >= SLICE_TOKENS or (job.cost.memory_bytes > room):
                break
            if job is not first:
                queue.popleft()
            assert job.texts is not None
            batch.jobs.append(job)
            batch.work += job.cost.work
            tokens += job.texts.guessed_tokens
        return batch

    def _guess_cost(self, work: TextWork) -> Cost:
        """Each token meets most weights once. The guess at the work only decides who may overtake whom."""
        memory_bytes = max(min(_SLICE_BYTES, self._max_memory // self._cores), work.memory_needed)
        return Cost(memory_bytes, min(work.guessed_tokens, SLICE_TOKENS) * work.model.packed_bytes // 2)

    def _start(self, batch: Batch) -> None:
        others = len(self._running) + sum(map(len, self._queues.values()))
        self._running.add(batch)
        self._residency.share(batch.resident)  # its callers may leave while it runs
        running = asyncio.get_running_loop().run_in_executor(
            self._runner, self._run, batch, max(1, self._cores - others)
        )
        running.add_done_callback(partial(self._finish, batch))

    def _finish(self, batch: Batch, running: asyncio.Future[Sequence[Outcome]]) -> None:
        self._running.remove(batch)
        ended, unfinished = [], []
        for job, outcome in zip(batch.jobs, running.result(), strict=True):
            job.call.ran(job.queued_at, batch.started_at, batch.run_time, len(batch.jobs), batch.decode_time)
            if job.outcome.done():  # it has been given up
                continue
            if outcome is None:
                job.queued_at = batch.started_at + batch.run_time
                unfinished.append(job)
            else:
                ended.append((job, outcome))
        self._queue_again(batch.lane, unfinished)
        if batch.lane.holds == "texts":
            queries = {lane: queue for lane, queue in self._queues.items() if lane.holds == "queries"}
            self._queues = queries | self._queues
        for job, outcome in ended:
            job.outcome.set_result(outcome)
        if batch.lane.holds == "queries" and self._loop_needs_a_core and len(self._running) == self._cores - 1:
            self._dispatch_soon(_TURNS_FOR_REPLIES)
        else:
            self._dispatch()
        self._account(batch.resident, len(batch.jobs), batch.run_time)
        self._residency.release(batch.resident)

    def _queue_again(self, lane: Lane, jobs: list[Job]) -> None:
        """A request that has had its turn goes to the back. One for which the slice had no room keeps its place."""
        passed_over = []
        for job in jobs:
            assert job.texts is not None
            queue = self._queues.setdefault(lane, deque())
            had_turn = job.texts.turns > job.turns
            job.cost, job.turns = self._guess_cost(job.texts), job.texts.turns
            if had_turn and lane.holds == "texts":
                queue.append(job)
            else:
                passed_over.append(job)
        if passed_over:
            queue.extendleft(reversed(passed_over))

    def _account(self, resident: Resident, requests: int, run_time: int) -> None:
        row = self._ledger.row(resident.version.key)
        BATCH_SIZE.observe(row, requests)
        row[Count.RUN_TIME] += run_time
        self._residency.recount(resident)

    def _run(self, batch: Batch, threads: int) -> Sequence[Outcome]:
        """On a compute thread."""
        with limit_threads(threads), checking_costs(self._check_cost):
            return batch.run(self._max_work, self._check_cost, self._now)
