"""Timing that is fair on a machine whose speed drifts: the contenders take short turns."""

import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from bytemill.tensors import Array

from .settings import Settings

# Long enough for the worker threads of the previous contender to stop spinning.
SETTLE_SECONDS = 0.04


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
    contender.run()
    samples = [seconds_of(contender.run)]
    remaining = seconds - samples[0]
    while remaining > 0:
        samples.append(seconds_of(contender.run))
        remaining -= samples[-1]
    return contender.own_seconds() if contender.own_seconds else statistics.median(samples)


def interleave(contenders: Mapping[str, Contender], settings: Settings, turn_seconds: float = 0.01) -> dict[str, float]:
    """Return each contender's seconds per call: the median over its turns."""
    turns: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(settings.rounds):
        for name, contender in contenders.items():
            if settings.threads > 1:
                time.sleep(SETTLE_SECONDS)
            turns[name].append(take_turn(contender, turn_seconds))
    return {name: statistics.median(seconds) for name, seconds in turns.items()}
