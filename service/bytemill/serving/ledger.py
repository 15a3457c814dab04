"""Counters in memory that all workers share. Each worker writes its own section, and any can add them up.

Counting is one integer store, with no lock and no system call. A worker that replaces a dead one
carries on in its section, so totals never go down.
"""

import mmap
import os
from bisect import bisect_left
from collections import defaultdict
from enum import IntEnum, auto
from typing import NamedTuple

import numpy as np

from bytemill.tensors import Array

CAUSES = (
    "invalid",
    "unauthorized",
    "not_found",
    "too_large",
    "unavailable",
    "overloaded",
    "timeout",
    "client_left",
    "storage",
    "internal",
)


class Gauge(IntEnum):
    """A worker's present state."""

    PID = 0
    ROWS = auto()
    READY = auto()
    RESIDENT_BYTES = auto()
    RESIDENT_MODELS = auto()
    REQUESTS_IN_FLIGHT = auto()
    BYTES_IN_FLIGHT = auto()


class Count(IntEnum):
    """A running total for one version of a model. Times are in nanoseconds."""

    SUCCESSES = 0
    SUCCESS_TIME = auto()
    FAILURES = auto()
    FAILURE_TIME = auto()
    ITEMS = auto()
    RUN_TIME = auto()  # once for each batch
    DECODE_TIME = auto()
    COMPUTE_TIME = auto()  # once for each request in a batch
    ENCODE_TIME = auto()
    REQUEST_BYTES = auto()
    RESPONSE_BYTES = auto()
    HITS = auto()
    MISSES = auto()
    LOADS = auto()
    LOADS_FROM_CACHE = auto()
    LOAD_FAILURES = auto()
    LOAD_TIME = auto()
    EVICTIONS = auto()
    LAST_SUCCESS = auto()  # milliseconds since 1970: the one slot that is not a total


class Histogram(NamedTuple):
    """The slots of a histogram: one for each upper bound, one for the rest, and the sum."""

    first: int
    bounds: tuple[int, ...]

    @property
    def sum_slot(self) -> int:
        """Where the observed values are added up."""
        return self.first + len(self.bounds) + 1

    def observe(self, row: memoryview, value: int) -> None:
        """Count one value."""
        first, bounds = self
        row[first + bisect_left(bounds, value)] += 1
        row[first + len(bounds) + 1] += value


_TIME_BOUNDS = (*(int(step * 10**power) for power in range(5, 10) for step in (1, 2.5, 5)), 10**10)  # 0.1 ms to 10 s
ERROR_SLOTS = {cause: len(Count) + index for index, cause in enumerate(CAUSES)}
LATENCY = Histogram(len(Count) + len(CAUSES), _TIME_BOUNDS)
QUEUE_TIME = Histogram(LATENCY.sum_slot + 1, _TIME_BOUNDS)
BATCH_SIZE = Histogram(QUEUE_TIME.sum_slot + 1, (1, 2, 4, 8, 16, 32, 64))
SLOTS = BATCH_SIZE.sum_slot + 1

Key = tuple[str, int]  # a model's name and version
NO_MODEL: Key = ("", 0)
_KEY_BYTES = 152
_ROW_BYTES = _KEY_BYTES + 8 * SLOTS
# Past the first limit new versions share their model's row, and past the second new models share NO_MODEL's.
_VERSION_ROWS, _ROWS = 3072, 4096
_GAUGE_BYTES = 8 * len(Gauge)
_SECTION_BYTES = _GAUGE_BYTES + _ROWS * _ROW_BYTES


class Ledger:
    """Made before the workers fork. Each then calls `open_section` once."""

    def __init__(self, workers: int) -> None:
        memory = memoryview(mmap.mmap(-1, workers * _SECTION_BYTES))
        self._sections = [memory[index * _SECTION_BYTES :][:_SECTION_BYTES] for index in range(workers)]
        self.open_section(0)

    def open_section(self, index: int) -> None:
        """Become the writer of one section."""
        self._section = self._sections[index]
        self._rows = dict(_rows_in(self._section))
        self.gauges = _gauges_in(self._section)
        self.gauges[Gauge.PID] = os.getpid()
        for gauge in Gauge:
            if gauge > Gauge.READY:  # one worker's restart does not make the server unready
                self.gauges[gauge] = 0
        self.row(NO_MODEL)

    def row(self, key: Key) -> memoryview:
        """This worker's counters for a version, indexed by `Count`."""
        if (row := self._rows.get(key)) is not None:
            return row
        name, number = key
        used = self.gauges[Gauge.ROWS]
        if used >= (_VERSION_ROWS if number else _ROWS):
            return self.row((name, 0) if number else NO_MODEL)
        start = _GAUGE_BYTES + used * _ROW_BYTES
        self._section[start : start + _KEY_BYTES] = f"{name}/{number}".encode().ljust(_KEY_BYTES)
        self.gauges[Gauge.ROWS] = used + 1
        row = self._rows[key] = self._section[start + _KEY_BYTES : start + _ROW_BYTES].cast("q")
        return row

    def every_worker(self, gauge: Gauge) -> list[int]:
        """One gauge of each worker."""
        return [_gauges_in(section)[gauge] for section in self._sections]

    def totals(self) -> dict[Key, Array]:
        """Each version's counters, over all workers."""
        totals: dict[Key, Array] = defaultdict(lambda: np.zeros(SLOTS, np.int64))
        for section in self._sections:
            for key, row in _rows_in(section):
                latest = max(totals[key][Count.LAST_SUCCESS], row[Count.LAST_SUCCESS])
                totals[key] += np.asarray(row)
                totals[key][Count.LAST_SUCCESS] = latest
        return totals


def _gauges_in(section: memoryview) -> memoryview:
    return section[:_GAUGE_BYTES].cast("q")


def _rows_in(section: memoryview) -> list[tuple[Key, memoryview]]:
    rows = []
    for index in range(_gauges_in(section)[Gauge.ROWS]):
        row = section[_GAUGE_BYTES + index * _ROW_BYTES :][:_ROW_BYTES]
        name, _, number = bytes(row[:_KEY_BYTES]).decode().partition("/")
        rows.append(((name, int(number)), row[_KEY_BYTES:].cast("q")))
    return rows
