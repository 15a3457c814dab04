"""What the scheduler queues, and what a compute thread does with a batch of it."""

import asyncio
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

from bytemill.runtime import Cost, Model
from bytemill.runtime.image_model import ImageModel
from bytemill.serving.call import Call
from bytemill.serving.scheduling.batching import Tensors, prepared, run_batch
from bytemill.serving.scheduling.residency import Resident
from bytemill.serving.texts import TextWork, run_slice

Outcome = Tensors | Exception | None  # None for a request that needs more slices


class Lane(NamedTuple):
    """Names one queue."""

    resident: Resident
    holds: Literal["tensors", "queries", "texts"]


@dataclass(eq=False, slots=True)
class Job:
    """One request, or one part of it, in a queue."""

    call: Call
    feeds: Tensors
    items: int
    cost: Cost
    key: Hashable | None
    outcome: asyncio.Future[Tensors | Exception]
    queued_at: int
    texts: TextWork | None = None  # in place of `feeds`; `cost` is then a guess at its next slice
    turns: int = 0  # those of `texts`, when it was queued
    prepare: Callable[[], Tensors] | None = None  # makes the real `feeds`, of which only the shapes are known


@dataclass(eq=False, slots=True)
class Batch:
    """Jobs from one queue that run together. For a text model it is a slice."""

    lane: Lane
    jobs: list[Job]
    work: int
    memory_bytes: int
    passed: bool = False  # whether it started ahead of a job that waits for memory
    started_at: int = 0
    run_time: int = 0
    decode_time: int = 0  # the first part of `run_time`

    @property
    def resident(self) -> Resident:
        return self.lane.resident

    def run(self, max_work: int, check_cost: Callable[[Cost], None], now: Callable[[], int]) -> Sequence[Outcome]:
        """An outcome for each job. A slice keeps within `max_work`, and within the memory that it was given."""
        model, jobs = self.resident.model, self.jobs
        assert model is not None
        self.started_at = now()
        try:
            if jobs[0].prepare:
                return self._prepare_and_run(model, now)
            if self.lane.holds == "tensors":
                return run_batch(model, [job.feeds for job in jobs], [job.items for job in jobs])
            works = [job.texts for job in jobs if job.texts]
            run_slice(works, Cost(self.memory_bytes, max_work), check_cost)
            return [work.error or (work.outputs if work.done else None) for work in works]
        except Exception as error:  # every request must get an answer, whatever went wrong
            return [error] * len(jobs)
        finally:
            self.run_time = now() - self.started_at

    def _prepare_and_run(self, model: Model, now: Callable[[], int]) -> Sequence[Outcome]:
        """A request whose image is damaged drops out, and the others still run together."""
        assert isinstance(model, ImageModel)
        inputs = [prepared(job.prepare) for job in self.jobs if job.prepare]
        self.decode_time = now() - self.started_at
        sound = [(feeds, job.items) for feeds, job in zip(inputs, self.jobs, strict=True) if isinstance(feeds, dict)]
        outcomes = iter(run_batch(model.network, [feeds for feeds, _ in sound], [items for _, items in sound]))
        return [next(outcomes) if isinstance(feeds, dict) else feeds for feeds in inputs]
