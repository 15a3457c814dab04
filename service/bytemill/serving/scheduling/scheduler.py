"""Who runs next, with whom, and on how many cores.

The queues of the models in memory take turns. No request is delayed in the hope of a larger batch:
a batch is whatever had queued up by the time a core came free. The queues belong to the event loop's thread.

A model has a queue for each pace of work (see runtime/work/). A work that a turn did not finish goes to the back of its
queue, and after a slice of bulk work, all urgent work that is waiting is served first.
"""

import asyncio
import math
from collections import deque
from collections.abc import Hashable
from concurrent.futures import Executor, ThreadPoolExecutor
from functools import partial

from bytemill.binding.machine import limit_threads, usable_cpus
from bytemill.runtime import Cost
from bytemill.runtime.stages import checking_costs
from bytemill.runtime.work import Work
from bytemill.serving.call import Call
from bytemill.serving.clock import Clock
from bytemill.serving.errors import CallerLeft, Overloaded
from bytemill.serving.scheduling.jobs import Batch, Job, Lane
from bytemill.serving.scheduling.residency import Residency, Resident
from bytemill.serving.settings import MIB, Settings
from bytemill.serving.telemetry.ledger import BATCH_SIZE, Count, Ledger

# Batches save on weight traffic and calls. Past these sizes they only push activations out of cache and add latency.
BATCH_REQUESTS = 64
_BATCH_WORK = 2**29
_BATCH_BYTES = 8 * MIB

# Below this much work, the trip to a thread and back would take about as long as the run, so the event loop does it.
# Tiny requests that one turn of the loop has read run together, up to this many. Any more run alone, at once.
_TINY_WORK, _TINY_REQUESTS = 2**20, 32

# With every core taken, a request this many times smaller than each running batch starts anyway, on a spare thread.
_OVERTAKING_RATIO = 4
_SPARE_THREADS = 3

# The cost of a slice is not known until it runs. It is given this much memory, which is ample, and keeps within it.
_SLICE_BYTES = 32 * MIB

# Where the event loop has no core of its own, it gets the core of an urgent slice that has ended, for this many of
# its turns: to reply, and to read the next requests. Taking turns keeps the CPU's cache warm, and slices are fuller.
_TURNS_FOR_REPLIES = 4


class Scheduler:
    """Runs requests on a worker's share of the cores, in at most --max-request-memory of tensors at a time."""

    def __init__(
        self, settings: Settings, residency: Residency, ledger: Ledger, runner: Executor | None, clock: Clock
    ) -> None:
        self._cores = settings.per_worker(settings.threads)
        self._loop_needs_a_core = settings.threads >= usable_cpus()
        self._max_memory, self._max_work = settings.request_limit
        self._check_cost = settings.check_cost
        self._residency = residency
        self._ledger = ledger
        self._queues: dict[Lane, deque[Job]] = {}  # in turn order, and none empty
        self._running: set[Batch] = set()
        self._gathering: dict[tuple[Resident, Hashable], Batch] = {}  # tiny requests, which skip the queues
        self._gathered = 0
        self._turns_to_dispatch = 0
        self._runner = runner or ThreadPoolExecutor(self._cores + _SPARE_THREADS, "compute")
        self._now = clock.now

    async def run(self, resident: Resident, work: Work, call: Call) -> None:
        """Give a planned work its turns, until it has an outcome. The caller holds a claim on `resident`."""
        call.check_deadline()
        memory_bytes, operations = work.cost
        if operations < _TINY_WORK and memory_bytes < _BATCH_BYTES and work.pace == "fixed" and not work.decodes:
            await self._run_tiny(resident, work, call)
            return
        lane = Lane(resident, work.pace)
        job = Job(call, work, asyncio.get_running_loop().create_future(), self._now(), self._cost_of(work))
        self._queues.setdefault(lane, deque()).append(job)
        try:
            if lane.pace == "urgent":
                self._dispatch_soon()
            else:
                self._dispatch()
            await call.result_of(job.done)
        except BaseException:
            self._withdraw(lane, job)
            raise

    async def _run_tiny(self, resident: Resident, work: Work, call: Call) -> None:
        """Run a tiny request on the event loop, merged with those that arrived in the same turn of the loop.

        Each joins the batch and then yields once, which lets the others get this far. The first to resume runs it.
        """
        queued_at, key = self._now(), (resident, work.key)
        is_small = work.cost.memory_bytes * _TINY_REQUESTS <= min(_BATCH_BYTES, self._max_memory)
        gathers = is_small and work.key is not None and self._gathered < _TINY_REQUESTS
        batch = (self._gathering.get(key) if gathers else None) or Batch(Lane(resident, "fixed"), work.cost)
        batch.works.append(work)
        if gathers:
            self._gathering[key] = batch
            self._gathered += 1
            try:
                await asyncio.sleep(0)
            finally:
                self._gathered -= 1
                if work is batch.works[0]:
                    del self._gathering[key]
        if work.outcome is None:
            with limit_threads(1):
                batch.run(batch.cost, self._now)
            self._account(resident, len(batch.works), batch.run_time)
        call.ran(queued_at, batch.started_at, batch.run_time, len(batch.works))

    def _withdraw(self, lane: Lane, job: Job) -> None:
        job.done.cancel()  # if it is in a turn now, it gets no other
        if job in (queue := self._queues.get(lane, deque())):
            job.call.spent("queue", job.queued_at)
            queue.remove(job)
            if not queue:
                del self._queues[lane]
            self._dispatch()

    def _dispatch_soon(self, turns: int = 1) -> None:
        """Dispatch after this many turns of the event loop, so that the requests read in them share a slice."""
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
        while self._queues and (turn := self._next_in_turn()):
            lane, first, passes = turn
            queue = self._queues[lane]
            keeps_its_turn = first is not queue[0]
            queue.remove(first)
            jobs, cost = (self._take_batch if lane.pace == "fixed" else self._take_slice)(first, queue)
            if not keeps_its_turn:
                del self._queues[lane]
                if queue:
                    self._queues[lane] = queue
            self._start(Batch(lane, cost, [job.work for job in jobs], passes), jobs)

    def _next_in_turn(self) -> tuple[Lane, Job, bool] | None:
        """The job to start now, if any, and whether it passes one that waits for memory.

        Such a one is passed only while batches that did not pass it are in its way, or small jobs would starve it.
        """
        if len(self._running) >= self._cores + _SPARE_THREADS:
            return None
        free_memory, most_work, passes = self._free_memory(), self._most_work(), False
        lent_memory = sum(batch.cost.memory_bytes for batch in self._running if batch.passed)
        # One slice does not overtake another. That ends soon, and meanwhile this one grows fuller.
        slices_wait = most_work < math.inf and any(batch.lane.pace != "fixed" for batch in self._running)
        for lane, queue in self._queues.items():
            for job in queue:
                has_a_core = job.cost.work <= most_work and not (slices_wait and lane.pace != "fixed")
                if job.cost.memory_bytes <= free_memory or not self._running:
                    if has_a_core:
                        return lane, job, passes
                    break
                if not passes and has_a_core and job.cost.memory_bytes <= free_memory + lent_memory:
                    return None
                passes = True
        return None

    def _free_memory(self) -> int:
        return self._max_memory - sum(batch.cost.memory_bytes for batch in self._running)

    def _most_work(self) -> float:
        """The largest batch that may start now."""
        if len(self._running) < self._cores:
            return math.inf
        return min(batch.cost.work for batch in self._running) / _OVERTAKING_RATIO

    def _take_batch(self, first: Job, queue: deque[Job]) -> tuple[list[Job], Cost]:
        """`first`, and those in its queue that merge with it, leaving the other cores their share."""
        most_requests = min(BATCH_REQUESTS, math.ceil((1 + len(queue)) / self._cores))
        most_work, most_bytes = min(_BATCH_WORK, self._most_work()), min(_BATCH_BYTES, self._free_memory())
        jobs, cost = [first], first.cost
        if first.work.key is not None:
            for job in [job for job in queue if job.work.key == first.work.key]:
                more = Cost(cost.memory_bytes + job.cost.memory_bytes, cost.work + job.cost.work)
                if len(jobs) == most_requests or more.work > most_work or more.memory_bytes > most_bytes:
                    break
                queue.remove(job)
                jobs.append(job)
                cost = more
        return jobs, cost

    def _take_slice(self, first: Job, queue: deque[Job]) -> tuple[list[Job], Cost]:
        """`first`, and as many of its queue as may fill a slice, leaving idle cores their share."""
        most_requests = min(BATCH_REQUESTS, math.ceil((1 + len(queue)) / max(1, self._cores - len(self._running))))
        jobs, fill = [first], first.work.fill
        room = max(self._free_memory(), first.cost.memory_bytes)  # a job that was passed keeps its place
        while len(jobs) < most_requests and fill < 1 and queue[0].cost.memory_bytes <= room:
            jobs.append(queue.popleft())
            fill += jobs[-1].work.fill
        return jobs, Cost(first.cost.memory_bytes, sum(job.cost.work for job in jobs))

    def _cost_of(self, work: Work) -> Cost:
        if work.pace == "fixed":
            return work.cost
        return Cost(max(min(_SLICE_BYTES, self._max_memory // self._cores), work.cost.memory_bytes), work.cost.work)

    def _start(self, batch: Batch, jobs: list[Job]) -> None:
        others = len(self._running) + sum(map(len, self._queues.values()))
        self._running.add(batch)
        self._residency.share(batch.lane.resident)  # its callers may leave while it runs
        running = asyncio.get_running_loop().run_in_executor(
            self._runner, self._run, batch, jobs, max(1, self._cores - others)
        )
        running.add_done_callback(partial(self._finish, batch, jobs))

    def _finish(self, batch: Batch, jobs: list[Job], _: object) -> None:
        self._running.remove(batch)
        lane, passed_over = batch.lane, []
        for job in jobs:
            job.call.ran(job.queued_at, batch.started_at, batch.run_time, len(jobs), batch.decode_time)
            if job.done.done():  # it has been given up
                continue
            if job.work.outcome is not None or not _may_go_on(job):
                job.done.set_result(None)
                continue
            had_turn = job.work.turns > job.turns
            job.queued_at = batch.started_at + batch.run_time
            job.cost, job.turns = self._cost_of(job.work), job.work.turns
            if had_turn and lane.pace != "urgent":
                self._queues.setdefault(lane, deque()).append(job)
            else:  # the slice had no room for it, so it keeps its place
                passed_over.append(job)
        if passed_over:
            self._queues.setdefault(lane, deque()).extendleft(reversed(passed_over))
        if lane.pace == "bulk":
            self._queues = {one: queue for one, queue in self._queues.items() if one.pace == "urgent"} | self._queues
        if lane.pace == "urgent" and self._loop_needs_a_core and len(self._running) == self._cores - 1:
            self._dispatch_soon(_TURNS_FOR_REPLIES)
        else:
            self._dispatch()
        self._account(lane.resident, len(jobs), batch.run_time)
        self._residency.release(lane.resident)

    def _account(self, resident: Resident, requests: int, run_time: int) -> None:
        row = self._ledger.row(resident.version.key)
        BATCH_SIZE.observe(row, requests)
        row[Count.RUN_TIME] += run_time
        self._residency.recount(resident)

    def _run(self, batch: Batch, jobs: list[Job], threads: int) -> None:
        """On a compute thread."""

        def check(cost: Cost) -> None:
            self._check_cost(cost)
            if all(job.done.done() for job in jobs):  # each is past its deadline, or its client has left
                raise CallerLeft("nobody waits for the answer")

        with limit_threads(threads), checking_costs(check):
            batch.run(Cost(batch.cost.memory_bytes, self._max_work), self._now)


def _may_go_on(job: Job) -> bool:
    """What a work holds between its turns counts against the queue's limit."""
    try:
        job.call.hold(job.call.request_bytes + job.work.held_bytes)
    except Overloaded as error:
        job.work.outcome = error
    return job.work.outcome is None
