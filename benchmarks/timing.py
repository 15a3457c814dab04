"""Timing that is fair on a machine whose speed drifts: the contenders take short turns."""

import statistics
import time
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from bytemill.tensors import Array

from .settings import Settings

# Long enough for the worker threads of the previous contender to stop spinning.
SETTLE_SECONDS = 0.04
# Cold caches add little to a call that takes longer than the first, and work done once for a new shape to one that
# takes longer than the second.
CACHES_MATTER_SECONDS, FIRST_CALL_MATTERS_SECONDS = 0.1, 1.0
SLOW_ROUND_SECONDS = 0.8
CLOSE = 1.2  # a peer that takes this much longer than another in the heats will not be the fastest
Name = TypeVar("Name", bound=Hashable)


@dataclass(frozen=True)
class Contender:
    """One library's way to do a job."""

    run: Callable[[], Any]
    as_array: Callable[[Any], Array] = np.asarray  # never timed
    own_seconds: Callable[[], float] | None = None  # the library's profiler, in place of our clock

    def result(self) -> Array:
        return self.as_array(self.run())


def seconds_of(action: Callable[[], object]) -> float:
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def take_turn(contender: Contender, seconds: float) -> float:
    """Return the median time of a call, once a first call has warmed the caches."""
    if (first := seconds_of(contender.run)) > max(seconds, CACHES_MATTER_SECONDS) and not contender.own_seconds:
        return first
    samples = [seconds_of(contender.run)]
    remaining = seconds - samples[0]
    while remaining > 0:
        samples.append(seconds_of(contender.run))
        remaining -= samples[-1]
    return contender.own_seconds() if contender.own_seconds else statistics.median(samples)


def interleave(
    contenders: Mapping[Name, Contender], settings: Settings, turn_seconds: float = 0.01
) -> dict[Name, float]:
    """Return each contender's seconds per call: the median over its turns. A slow row takes half as many."""
    turns: dict[Name, list[float]] = {name: [] for name in contenders}
    start = time.monotonic()
    for done in range(1, settings.rounds + 1):
        for name, contender in contenders.items():
            if settings.threads > 1:
                time.sleep(SETTLE_SECONDS)
            turns[name].append(take_turn(contender, turn_seconds))
        if done >= max(3, settings.rounds // 2) and time.monotonic() - start > done * SLOW_ROUND_SECONDS:
            break
    return {name: statistics.median(seconds) for name, seconds in turns.items()}


class Heat(NamedTuple):
    seconds: float
    contender: Contender
    result: Any


def heat(*ways: Contender) -> Heat:
    """The fastest of one library's ways to do a job, by a single turn of each."""

    def tried(way: Contender) -> Heat:
        start, result = time.perf_counter(), way.run()
        first = time.perf_counter() - start
        return Heat(first if first > FIRST_CALL_MATTERS_SECONDS else take_turn(way, 0), way, result)

    return min(map(tried, ways), key=lambda one: one.seconds)


def final(heats: Mapping[Name, Heat], groups: Iterable[Collection[Name]], settings: Settings) -> dict[Name, float]:
    """Those that are close to the fastest of one of their groups take turns. The others keep their heat's time."""
    seconds = {name: one.seconds for name, one in heats.items()}
    close = {name for group in groups for name in group if seconds[name] <= CLOSE * min(map(seconds.get, group))}
    return seconds | interleave({name: heats[name].contender for name in heats if name in close}, settings, 0.05)
