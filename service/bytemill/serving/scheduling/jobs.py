"""What the scheduler queues, and what a thread does with a batch of it."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from bytemill.runtime import Cost
from bytemill.runtime.work import Pace, Work
from bytemill.serving.call import Call
from bytemill.serving.scheduling.residency import Resident


class Lane(NamedTuple):
    """Names one queue."""

    resident: Resident
    pace: Pace


@dataclass(eq=False, slots=True)
class Job:
    """A request's work in a queue. `cost` is what its next turn is given, and `turns` is the work's when it queued."""

    call: Call
    work: Work
    done: asyncio.Future[None]
    queued_at: int
    cost: Cost
    turns: int = 0


@dataclass(eq=False, slots=True)
class Batch:
    """Works of one model that take a turn together, within `cost`."""

    lane: Lane
    cost: Cost
    works: list[Work] = field(default_factory=list)
    passed: bool = False  # whether it started ahead of a job that waits for memory
    started_at: int = 0
    run_time: int = 0
    decode_time: int = 0  # the first part of `run_time`

    def run(self, allowed: Cost, now: Callable[[], int]) -> None:
        """A work that cannot be decoded drops out. Any other failure is the outcome of all."""
        self.started_at, works = now(), self.works
        try:
            if works[0].decodes:
                for work in works:
                    work.decode()
                self.decode_time = now() - self.started_at
                works = [work for work in works if work.outcome is None]
            if works:
                works[0].run(works, allowed)
        except Exception as error:
            for work in works:
                work.outcome = error
        self.run_time = now() - self.started_at
